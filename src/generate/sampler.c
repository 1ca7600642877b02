/* Nothing is sorted. The candidates lie in blocks, and a search skips each block whose largest
 * score is too small. top_p is done by rejection: a draw is kept if the likelier tokens together
 * stay below top_p, and otherwise the next draw is among those. */
#include "generate/sampler.h"

#include "base/random.h"
#include "kernels/rows/fold.h"
#include "kernels/rows/softmax.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

enum { BLOCK = 128, LANES = 8 };

bool dg_sampler_init(dg_sampler *sampler, const dg_kernels *kernels, int64_t vocabulary)
{
    size_t n_blocks = (size_t)dg_ceil_div(vocabulary, BLOCK);

    *sampler = (dg_sampler){
        .kernels = kernels,
        .vocabulary = vocabulary,
        .scores = calloc(n_blocks * BLOCK, sizeof(float)),
        .tokens = calloc(n_blocks * BLOCK, sizeof(int32_t)),
        .heap = calloc(n_blocks * BLOCK, sizeof(float)),
        .largest = calloc(n_blocks + DG_FOLD_MAX_RESULTS, sizeof(float)),
        .masses = calloc(n_blocks, sizeof(float)),
    };
    return sampler->scores && sampler->tokens && sampler->heap && sampler->largest &&
           sampler->masses;
}

void dg_sampler_free(dg_sampler *sampler)
{
    free(sampler->scores);
    free(sampler->tokens);
    free(sampler->heap);
    free(sampler->largest);
    free(sampler->masses);
}

static bool is_within(float x, float least, float most)
{
    return x >= least && x <= most;
}

dg_status dg_check_sampling(const dg_sampling *sampling, dg_error *err)
{
    if (!is_within(sampling->repetition_penalty, FLT_MIN, FLT_MAX))
        return dg_fail(err, DG_ERR_ARGUMENT, "repetition_penalty must be above 0, not %g",
                       sampling->repetition_penalty);
    if (!is_within(sampling->temperature, 0, FLT_MAX))
        return dg_fail(err, DG_ERR_ARGUMENT, "temperature must be 0 or more, not %g",
                       sampling->temperature);
    if (sampling->top_k < 0)
        return dg_fail(err, DG_ERR_ARGUMENT, "top_k must be 0 or more, not %" PRId64,
                       sampling->top_k);
    if (!is_within(sampling->top_p, 0, 1))
        return dg_fail(err, DG_ERR_ARGUMENT, "top_p must be from 0 to 1, not %g", sampling->top_p);
    if (!is_within(sampling->min_p, 0, 1))
        return dg_fail(err, DG_ERR_ARGUMENT, "min_p must be from 0 to 1, not %g", sampling->min_p);
    return DG_OK;
}

/* ---- Candidates ---- */

/* Fills the last block with scores that are never chosen. */
static void set_count(dg_sampler *sampler, int64_t count)
{
    sampler->n_blocks = dg_ceil_div(count, BLOCK);
    while (count < sampler->n_blocks * BLOCK)
        sampler->scores[count++] = -INFINITY;
}

/* Notes each block's largest score, and gives the largest of all: NaN if any is. */
static float find_largest(dg_sampler *sampler)
{
    float overall = -INFINITY;

    for (int64_t first = 0; first < sampler->n_blocks; first += DG_FOLD_MAX_RESULTS) {
        dg_fold_tile tile = {.x = sampler->scores + first * BLOCK,
                             .n_results = dg_min(sampler->n_blocks - first, DG_FOLD_MAX_RESULTS),
                             .n_terms = BLOCK,
                             .stride = BLOCK,
                             .along = true};
        sampler->kernels->fold->fold_tile(DG_FOLD_MAX, &tile, NULL, sampler->largest + first);
    }
    for (int64_t block = 0; block < sampler->n_blocks; block++) {
        if (sampler->largest[block] > overall || isnan(sampler->largest[block]))
            overall = sampler->largest[block];
    }
    return overall;
}

/* Every token is a candidate. Gives the largest score. */
static float load_logits(dg_sampler *sampler, const float *logits, float penalty,
                         const int32_t *history, size_t n_history)
{
    memcpy(sampler->scores, logits, (size_t)sampler->vocabulary * sizeof *logits);
    set_count(sampler, sampler->vocabulary);
    for (size_t i = 0; penalty != 1 && i < n_history; i++) {
        float logit = logits[history[i]];
        sampler->scores[history[i]] = logit < 0 ? logit * penalty : logit / penalty;
    }

    float largest = find_largest(sampler);
    if (!isnan(largest))
        return largest;
    for (int64_t i = 0; i < sampler->vocabulary; i++)
        sampler->scores[i] = fmaxf(sampler->scores[i], -INFINITY);
    return find_largest(sampler);
}

static int32_t first_with_score(const dg_sampler *sampler, float largest)
{
    int32_t at = 0;

    while (sampler->largest[at / BLOCK] != largest)
        at += BLOCK;
    while (sampler->scores[at] != largest)
        at++;
    return at;
}

/* ---- top_k ---- */

/* -infinity if there are fewer than k. The heap holds the k largest so far, the least on top. */
static float kth_largest(const float *values, int64_t count, int64_t k, float *heap)
{
    for (int64_t i = 0; i < k; i++)
        heap[i] = -INFINITY;
    for (int64_t i = 0; i < count; i++) {
        if (values[i] <= heap[0])
            continue;
        int64_t hole = 0;
        for (int64_t child = 1; child < k; child = 2 * hole + 1) {
            child += child + 1 < k && heap[child + 1] < heap[child];
            if (heap[child] >= values[i])
                break;
            heap[hole] = heap[child];
            hole = child;
        }
        heap[hole] = values[i];
    }
    return heap[0];
}

/* Those that tie with the k-th stay too, as in transformers. */
static void keep_top_k(dg_sampler *sampler, int64_t k)
{
    float *scores = sampler->scores;
    float bound = kth_largest(sampler->largest, sampler->n_blocks, k, sampler->heap);
    int64_t n_above = 0;
    int64_t n_kept = 0;

    for (int32_t block = 0; block < sampler->n_blocks; block++) {
        if (sampler->largest[block] < bound)
            continue;
        for (int32_t token = block * BLOCK; token < (block + 1) * BLOCK; token++) {
            if (scores[token] >= bound) {
                sampler->tokens[n_above] = token;
                scores[n_above++] = scores[token];
            }
        }
    }
    float least = kth_largest(scores, n_above, k, sampler->heap);
    for (int64_t i = 0; i < n_above; i++) {
        if (scores[i] >= least) {
            sampler->tokens[n_kept] = sampler->tokens[i];
            scores[n_kept++] = scores[i];
        }
    }
    set_count(sampler, n_kept);
}

/* ---- Drawing ---- */

static void make_probabilities(dg_sampler *sampler, float largest, float temperature)
{
    float scale = fminf(1 / temperature, FLT_MAX);

    for (int64_t block = 0; block < sampler->n_blocks; block++) {
        float *scores = sampler->scores + block * BLOCK;
        for (int i = 0; i < BLOCK; i++)
            scores[i] = (scores[i] - largest) * scale;
    }
    dg_softmax softmax = {.dtype = DG_FLOAT32,
                          .outer = 1,
                          .length = sampler->n_blocks * BLOCK,
                          .inner = 1,
                          .x = sampler->scores,
                          .y = sampler->scores};
    sampler->kernels->softmax->rows(&softmax, 0, 1);
}

/* In lanes, which the compiler makes vectors of. */
static float block_mass_above(const float *scores, float floor)
{
    float lanes[LANES] = {0};
    float mass = 0;

    for (int i = 0; i < BLOCK; i += LANES) {
#pragma GCC unroll LANES
        for (int lane = 0; lane < LANES; lane++)
            lanes[lane] += scores[i + lane] * (float)(scores[i + lane] > floor);
    }
    for (int lane = 0; lane < LANES; lane++)
        mass += lanes[lane];
    return mass;
}

/* Notes each block's sum of the probabilities above `floor`, and gives their total. */
static double weigh_above(dg_sampler *sampler, float floor)
{
    double total = 0;

    for (int64_t block = 0; block < sampler->n_blocks; block++) {
        bool has_any = sampler->largest[block] > floor;
        sampler->masses[block] =
            has_any ? block_mass_above(sampler->scores + block * BLOCK, floor) : 0;
        total += sampler->masses[block];
    }
    return total;
}

/* The index at which the values above `floor` add up to more than `*mass`, which is left with its
 * share of that one. If rounding leaves them short, the last of them. */
static int64_t locate(const float *values, int64_t count, float floor, double *mass)
{
    int64_t found = 0;
    double before = 0;
    double sum = 0;

    for (int64_t i = 0; i < count && sum <= *mass; i++) {
        if (values[i] > floor) {
            found = i;
            before = sum;
            sum += values[i];
        }
    }
    *mass -= before;
    return found;
}

static int64_t draw(dg_sampler *sampler, const dg_sampling *sampling, uint64_t stream)
{
    float floor = nextafterf(sampling->min_p * find_largest(sampler), 0);
    double total = weigh_above(sampler, floor);

    for (;;) {
        double mass = (double)(dg_random_bits(&stream) >> 11) * 0x1p-53 * total;
        int64_t start = BLOCK * locate(sampler->masses, sampler->n_blocks, 0, &mass);
        int64_t drawn = start + locate(sampler->scores + start, BLOCK, floor, &mass);
        if (sampling->top_p == 1)
            return drawn;

        floor = sampler->scores[drawn];
        total = weigh_above(sampler, floor);
        if (total < sampling->top_p || total == 0)
            return drawn;
    }
}

dg_status dg_sample(dg_sampler *sampler, const dg_sampling *sampling, const float *logits,
                    const int32_t *history, size_t n_history, int32_t *token, dg_error *err)
{
    float largest = load_logits(sampler, logits, sampling->repetition_penalty, history, n_history);

    if (largest == -INFINITY)
        return dg_fail(err, DG_ERR_VALUE, "after %zu tokens, every logit is NaN or -infinity",
                       n_history);
    if (sampling->temperature == 0 || largest == INFINITY) {
        *token = first_with_score(sampler, largest);
        return DG_OK;
    }

    bool has_top_k = sampling->top_k > 0 && sampling->top_k < sampler->vocabulary;
    if (has_top_k)
        keep_top_k(sampler, sampling->top_k);
    make_probabilities(sampler, largest, sampling->temperature);
    int64_t drawn = draw(sampler, sampling, dg_random_stream(sampling->seed, n_history));
    *token = has_top_k ? sampler->tokens[drawn] : (int32_t)drawn;
    return DG_OK;
}
