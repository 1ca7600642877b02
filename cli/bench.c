/* dougong bench */
#include "bench_tokens.h"
#include "job.h"
#include "measure.h"
#include "ranks.h"

#include <stdio.h>
#include <stdlib.h>

enum { WARM_UP_MS = 200, TIMED_MS = 1000, FEWEST_RUNS = 5, MOST_RUNS = 10000 };

typedef struct measurements {
    double load_ms;
    double first_run_ms;
    timings runs;
    double peak_rss_mib;
} measurements;

static bool time_run(job *work, double *ms)
{
    double start = now_ms();
    bool ok = job_run(work);

    *ms = now_ms() - start;
    return ok;
}

/* Gives the time of the latest run as an estimate of the next. All ranks go by the same clock, or
 * they would not make the same number of runs. */
static bool warm_up(job *work, double *first_run_ms, double *estimate_ms)
{
    double start = now_ms();
    double elapsed_ms = 0;

    if (!time_run(work, first_run_ms))
        return false;
    while (elapsed_ms < WARM_UP_MS) {
        if (!time_run(work, estimate_ms))
            return false;
        elapsed_ms = now_ms() - start;
        if (!ranks_maximum(&elapsed_ms))
            return false;
    }
    return ranks_maximum(estimate_ms);
}

static size_t default_runs(double estimate_ms)
{
    if (estimate_ms * MOST_RUNS <= TIMED_MS)
        return MOST_RUNS;
    if (estimate_ms * FEWEST_RUNS >= TIMED_MS)
        return FEWEST_RUNS;
    return (size_t)(TIMED_MS / estimate_ms);
}

static bool measure(job *work, const request *parsed, measurements *m)
{
    double start = now_ms();
    if (!job_open(work, parsed))
        return false;
    m->load_ms = now_ms() - start;

    double estimate_ms;
    if (!job_prepare(work, parsed) || !warm_up(work, &m->first_run_ms, &estimate_ms))
        return false;
    m->runs.count = parsed->runs ? (size_t)parsed->runs : default_runs(estimate_ms);
    m->runs.ms = calloc(m->runs.count, sizeof *m->runs.ms);
    if (!allocated(m->runs.ms))
        return false;
    for (size_t i = 0; i < m->runs.count; i++) {
        if (!time_run(work, &m->runs.ms[i]))
            return false;
    }
    sort_timings(&m->runs);
    return read_peak_rss(&m->peak_rss_mib) && ranks_maximum(&m->peak_rss_mib);
}

static bool print_json(const measurements *m)
{
    const figure figures[] = {
        {"median_ms", percentile(&m->runs, 50)}, {"min_ms", percentile(&m->runs, 0)},
        {"p10_ms", percentile(&m->runs, 10)},    {"p90_ms", percentile(&m->runs, 90)},
        {"first_run_ms", m->first_run_ms},       {"load_ms", m->load_ms},
        {"peak_rss_mib", m->peak_rss_mib},
    };
    return print_figures(m->runs.count, figures, COUNT(figures));
}

static bool print_table(const measurements *m)
{
    printf("median       %10.3f ms over %zu runs\n", percentile(&m->runs, 50), m->runs.count);
    printf("10%% to 90%%   %10.3f to %.3f ms\n", percentile(&m->runs, 10),
           percentile(&m->runs, 90));
    printf("fastest      %10.3f ms\n", percentile(&m->runs, 0));
    printf("first run    %10.3f ms\n", m->first_run_ms);
    printf("load         %10.3f ms\n", m->load_ms);
    printf("peak memory  %10.1f MiB\n", m->peak_rss_mib);
    return true;
}

static bool bench(const request *parsed)
{
    if (parsed->given & TOKEN_FLAGS)
        return bench_tokens(parsed);

    job work = {0};
    measurements m = {0};
    bool ok = measure(&work, parsed, &m);

    if (ok && ranks_is_first())
        ok = parsed->given & FLAG(JSON) ? print_json(&m) : print_table(&m);
    free(m.runs.ms);
    job_free(&work);
    return ok;
}

const command bench_command = {
    .name = "bench",
    .operand = "MODEL",
    .summary = "Time a model",
    .details =
        "Warms up, then reports the median and spread of the runs, the load time and the\n"
        "peak memory. Under mpirun, with --mesh, the memory is that of the largest rank.\n"
        "With --prompt-tokens or --new-tokens, it reports a language model's tokens per second.",
    .examples = {"model.onnx --random --dim batch=1 --dim sequence=128 --threads 2",
                 "model.onnx -i inputs.npz --runs 100 --json",
                 "model.gguf --prompt-tokens 512 --new-tokens 128",
                 "model.gguf --new-tokens 64 --depth 2048 --sequences 8 --json"},
    .accepted =
        INPUT_FLAGS | TOKEN_FLAGS | FLAG(RUNS) | FLAG(JSON) | SESSION_FLAGS | SHARDING_FLAGS,
    .runs_on_ranks = true,
    .execute = bench,
};
