/* dougong bench */
#include "job.h"
#include "ranks.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { WARM_UP_MS = 200, TIMED_MS = 1000, FEWEST_RUNS = 5, MOST_RUNS = 10000 };

typedef struct measurements {
    double load_ms;
    double first_run_ms;
    double *run_ms; /* ascending */
    size_t n_runs;
    double peak_rss_mib;
} measurements;

static double now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

/* getrusage's peak survives exec, so it may be that of whichever program started this one. */
static bool read_peak_rss(double *mib)
{
    static const char key[] = "VmHWM:";
    FILE *status = fopen("/proc/self/status", "r");
    char line[256];

    if (!status)
        return fail("cannot read the peak memory from /proc/self/status");
    while (fgets(line, sizeof line, status)) {
        if (strncmp(line, key, strlen(key)) == 0)
            *mib = strtod(line + strlen(key), NULL) / 1024;
    }
    fclose(status);
    return true;
}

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

static int compare_doubles(const void *a, const void *b)
{
    double x = *(const double *)a;
    double y = *(const double *)b;
    return (x > y) - (x < y);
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
    m->n_runs = parsed->runs ? (size_t)parsed->runs : default_runs(estimate_ms);
    m->run_ms = calloc(m->n_runs, sizeof *m->run_ms);
    if (!allocated(m->run_ms))
        return false;
    for (size_t i = 0; i < m->n_runs; i++) {
        if (!time_run(work, &m->run_ms[i]))
            return false;
    }
    qsort(m->run_ms, m->n_runs, sizeof *m->run_ms, compare_doubles);
    return read_peak_rss(&m->peak_rss_mib) && ranks_maximum(&m->peak_rss_mib);
}

/* Interpolates between the two nearest runs. */
static double percentile(const measurements *m, int percent)
{
    double position = (double)(m->n_runs - 1) * percent / 100;
    size_t below = (size_t)position;
    size_t above = below + 1 < m->n_runs ? below + 1 : below;

    return m->run_ms[below] + (m->run_ms[above] - m->run_ms[below]) * (position - (double)below);
}

static bool print_json(const measurements *m)
{
    const struct {
        const char *key;
        double value;
    } figures[] = {
        {"median_ms", percentile(m, 50)},  {"min_ms", percentile(m, 0)},
        {"p10_ms", percentile(m, 10)},     {"p90_ms", percentile(m, 90)},
        {"first_run_ms", m->first_run_ms}, {"load_ms", m->load_ms},
        {"peak_rss_mib", m->peak_rss_mib},
    };
    json_t *object = json_pack("{s:I}", "runs", (json_int_t)m->n_runs);
    int failures = 0;

    for (size_t i = 0; i < COUNT(figures); i++)
        failures |= json_object_set_new(object, figures[i].key, json_real(figures[i].value));
    char *text = failures ? NULL : json_dumps(object, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
    json_decref(object);
    if (!allocated(text))
        return false;
    puts(text);
    free(text);
    return true;
}

static bool print_table(const measurements *m)
{
    printf("median       %10.3f ms over %zu runs\n", percentile(m, 50), m->n_runs);
    printf("10%% to 90%%   %10.3f to %.3f ms\n", percentile(m, 10), percentile(m, 90));
    printf("fastest      %10.3f ms\n", percentile(m, 0));
    printf("first run    %10.3f ms\n", m->first_run_ms);
    printf("load         %10.3f ms\n", m->load_ms);
    printf("peak memory  %10.1f MiB\n", m->peak_rss_mib);
    return true;
}

static bool bench(const request *parsed)
{
    job work = {0};
    measurements m = {0};
    bool ok = measure(&work, parsed, &m);

    if (ok && ranks_is_first())
        ok = parsed->given & FLAG(JSON) ? print_json(&m) : print_table(&m);
    free(m.run_ms);
    job_free(&work);
    return ok;
}

const command bench_command = {
    .name = "bench",
    .operand = "MODEL",
    .summary = "Time a model",
    .details =
        "Warms up, then reports the median and spread of the runs, the time to load,\n"
        "and the process's peak memory. Under mpirun, with --mesh, that is the largest rank's.",
    .examples = {"model.onnx --random --dim batch=1 --dim sequence=128 --threads 2",
                 "model.onnx -i inputs.npz --runs 100 --json"},
    .accepted = INPUT_FLAGS | FLAG(RUNS) | FLAG(JSON) | SESSION_FLAGS | SHARDING_FLAGS,
    .runs_on_ranks = true,
    .execute = bench,
};
