/* As in llama-bench, the tokens are random, and prefill and decode each start at the depth. Nothing
 * is sampled or drafted. */
#include "bench_tokens.h"

#include "dougong/language.h"
#include "job.h"
#include "measure.h"
#include "ranks.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { DEFAULT_RUNS = 3 };

/* Start with a zeroed one, and free it whether or not its steps succeed. */
typedef struct batch {
    dg_language_model *model;
    dg_language language;
    dg_extension *extensions; /* one for each sequence */
    size_t n_sequences;
    int32_t *tokens; /* for the longest step */
    float *logits;
    timings runs;
    unsigned short random[3];
} batch;

static bool open_batch(batch *work, const request *parsed)
{
    dg_error err;

    ranks_set_in(parsed->options);
    if (!succeeded(dg_language_model_open(parsed->operand, parsed->options, &work->model, &err),
                   &err))
        return false;
    tell_warnings(dg_language_model_session(work->model));
    dg_session_language(dg_language_model_session(work->model), &work->language);

    int64_t longer =
        parsed->prompt_tokens > parsed->new_tokens ? parsed->prompt_tokens : parsed->new_tokens;
    int64_t length = parsed->depth + longer;
    if (length > work->language.context)
        return fail("sequences of %" PRId64 " tokens do not fit the context of %" PRId64, length,
                    work->language.context);

    size_t count = (size_t)parsed->sequences;
    work->tokens = calloc(count, (size_t)length * sizeof *work->tokens);
    work->runs.count = parsed->runs ? (size_t)parsed->runs : DEFAULT_RUNS;
    work->runs.ms = calloc(work->runs.count, sizeof *work->runs.ms);
    work->extensions = calloc(count, sizeof *work->extensions);
    work->logits = calloc(count, (size_t)work->language.vocabulary * sizeof *work->logits);
    if (!allocated(work->tokens) || !allocated(work->runs.ms) || !allocated(work->extensions) ||
        !allocated(work->logits))
        return false;
    for (; work->n_sequences < count; work->n_sequences++) {
        dg_sequence **sequence = &work->extensions[work->n_sequences].sequence;
        if (!succeeded(dg_sequence_create(work->model, sequence, &err), &err))
            return false;
    }
    return true;
}

static void free_batch(batch *work)
{
    for (size_t i = 0; i < work->n_sequences; i++)
        dg_sequence_free(work->extensions[i].sequence);
    dg_language_model_free(work->model);
    free(work->extensions);
    free(work->tokens);
    free(work->logits);
    free(work->runs.ms);
}

/* Gives each sequence so many tokens, in one step. */
static bool extend(batch *work, size_t n_tokens)
{
    int32_t *tokens = work->tokens;
    dg_error err;

    for (size_t i = 0; i < work->n_sequences * n_tokens; i++)
        tokens[i] = (int32_t)(erand48(work->random) * (double)work->language.vocabulary);
    for (size_t i = 0; i < work->n_sequences; i++) {
        dg_extension *extension = &work->extensions[i];
        *extension = (dg_extension){extension->sequence, tokens + i * n_tokens, n_tokens, 1};
    }
    dg_status status = dg_language_model_step(work->model, work->extensions, work->n_sequences,
                                              work->logits, show_progress, NULL, &err);
    return succeeded(status, &err);
}

static bool time_steps(batch *work, size_t n_steps, size_t n_tokens, double *ms)
{
    size_t depth = dg_sequence_length(work->extensions->sequence);
    double start = now_ms();
    dg_error err;
    bool ok = true;

    for (size_t i = 0; ok && i < n_steps; i++)
        ok = extend(work, n_tokens);
    *ms = now_ms() - start;
    for (size_t i = 0; ok && i < work->n_sequences; i++)
        ok = succeeded(dg_sequence_truncate(work->extensions[i].sequence, depth, &err), &err);
    return ok && ranks_maximum(ms);
}

enum { PREFILL, DECODE, LOAD, PEAK_RSS, SENT_IN_PREFILL, SENT_IN_DECODE, N_FIGURES };

/* For all the sequences together: the median rate of the runs, and the bytes that the busiest rank
 * sent for a token. Both are NaN if there is nothing to time. */
static bool measure_rate(batch *work, int64_t n_steps, int64_t n_tokens, figure *rate, figure *sent)
{
    double tokens_per_run = (double)(n_steps * n_tokens) * (double)work->n_sequences;
    double sent_before = ranks_bytes_sent();

    rate->value = sent->value = NAN;
    if (tokens_per_run == 0)
        return true;
    for (size_t i = 0; i < work->runs.count; i++) {
        if (!time_steps(work, (size_t)n_steps, (size_t)n_tokens, &work->runs.ms[i]))
            return false;
    }
    sort_timings(&work->runs);
    rate->value = 1e3 * tokens_per_run / percentile(&work->runs, 50);
    sent->value = (ranks_bytes_sent() - sent_before) / tokens_per_run / (double)work->runs.count;
    return ranks_maximum(&sent->value);
}

static bool check_request(const request *parsed)
{
    if (parsed->given & INPUT_FLAGS)
        return fail("tokens a second are measured without inputs");
    return parsed->prompt_tokens > 0 || parsed->new_tokens > 0 ||
           fail("there is nothing to time; give --prompt-tokens or --new-tokens");
}

static bool measure(batch *work, const request *parsed, figure *figures)
{
    double start = now_ms();

    if (!check_request(parsed) || !open_batch(work, parsed))
        return false;
    figures[LOAD].value = now_ms() - start;
    return ranks_maximum(&figures[LOAD].value) &&
           (parsed->depth == 0 || extend(work, (size_t)parsed->depth)) &&
           measure_rate(work, 1, parsed->prompt_tokens, &figures[PREFILL],
                        &figures[SENT_IN_PREFILL]) &&
           measure_rate(work, parsed->new_tokens, 1, &figures[DECODE], &figures[SENT_IN_DECODE]) &&
           read_peak_rss(&figures[PEAK_RSS].value) && ranks_maximum(&figures[PEAK_RSS].value);
}

static void print_rate(const char *label, double tokens_per_s, double bytes_sent)
{
    if (isnan(tokens_per_s))
        return;
    printf("%-12s %10.1f tokens/s", label, tokens_per_s);
    if (!isnan(bytes_sent))
        printf(", %.1f KiB sent a token", bytes_sent / 1024);
    putchar('\n');
}

static bool print_table(const figure *figures)
{
    print_rate("prefill", figures[PREFILL].value, figures[SENT_IN_PREFILL].value);
    print_rate("decode", figures[DECODE].value, figures[SENT_IN_DECODE].value);
    printf("load         %10.1f ms\n", figures[LOAD].value);
    printf("peak memory  %10.1f MiB\n", figures[PEAK_RSS].value);
    return true;
}

bool bench_tokens(const request *parsed)
{
    figure figures[N_FIGURES] = {
        [PREFILL] = {"prefill_tokens_per_s"},
        [DECODE] = {"decode_tokens_per_s"},
        [LOAD] = {"load_ms"},
        [PEAK_RSS] = {"peak_rss_mib"},
        [SENT_IN_PREFILL] = {"prefill_sent_bytes_per_token"},
        [SENT_IN_DECODE] = {"decode_sent_bytes_per_token"},
    };
    size_t n_figures = parsed->given & SHARDING_FLAGS ? N_FIGURES : SENT_IN_PREFILL;
    batch work = {0};
    bool ok = measure(&work, parsed, figures);

    if (ok && ranks_is_first())
        ok = parsed->given & FLAG(JSON) ? print_figures(work.runs.count, figures, n_figures)
                                        : print_table(figures);
    free_batch(&work);
    return ok;
}
