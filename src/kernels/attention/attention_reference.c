/* Attention as it is defined, a query at a time, with sums in double precision. */
#include "kernels/attention/attention.h"

#include <float.h>
#include <math.h>

static bool is_within(dg_key_range range, int64_t key)
{
    return key >= range.begin && key < range.end;
}

/* The steps after the softcap. They round to float32, where a huge mask swallows the product. */
static float mask_score(const dg_attention_head *head, int64_t query, int64_t key, float score)
{
    if (!is_within(dg_keys_in_window(head, 0, head->queries - 1), key))
        return -INFINITY;
    score = dg_add_masks(head, query, key, score);
    return is_within(dg_keys_in_window(head, query, query), key) ? score : score - INFINITY;
}

bool dg_attention_zeroes_row(const dg_attention_head *head, int64_t query, double total)
{
    if (total > 0 || head->zeroed_rows == DG_ZERO_NO_ROWS)
        return head->keys == 0;
    if (total == 0 || head->zeroed_rows == DG_ZERO_NAN_ROWS)
        return true;
    for (int64_t key = 0; key < head->keys; key++) {
        if (mask_score(head, query, key, 0) != -INFINITY)
            return false;
    }
    return true;
}

static void record(const dg_attention_head *head, dg_score_stage stage, int64_t query, int64_t key,
                   double score)
{
    if (head->scores.data && head->stage == stage)
        *dg_strided_at(&head->scores, query, key) = (float)score;
}

static float score_of(const dg_attention_head *head, int64_t query, int64_t key)
{
    double product = 0;

    for (int64_t d = 0; d < head->depth; d++)
        product += (double)*dg_strided_at(&head->q, query, d) * dg_strided_get(&head->kt, d, key);

    float score = head->scale * (float)product;
    record(head, DG_SCORES_SCALED, query, key, score);
    if (head->softcap != 0)
        score = head->softcap * tanhf(score / head->softcap);
    record(head, DG_SCORES_CAPPED, query, key, score);
    score = mask_score(head, query, key, score);
    record(head, DG_SCORES_MASKED, query, key, score);
    return score;
}

static void find_probabilities(const dg_attention_head *head, int64_t query, double *weights)
{
    double sink = head->sink.data ? *dg_strided_at(&head->sink, query, 0) : -INFINITY;
    double largest = fmax(sink, -FLT_MAX);

    for (int64_t key = 0; key < head->keys; key++) {
        weights[key] = score_of(head, query, key);
        largest = fmax(largest, weights[key]);
    }

    double total = exp(sink - largest);
    for (int64_t key = 0; key < head->keys; key++) {
        weights[key] = exp(weights[key] - largest);
        total += weights[key];
    }

    bool is_zeroed = dg_attention_zeroes_row(head, query, total);
    for (int64_t key = 0; key < head->keys; key++) {
        weights[key] = is_zeroed ? 0 : weights[key] / total;
        record(head, DG_SCORES_NORMALISED, query, key, weights[key]);
    }
}

struct job {
    const dg_attention *attention;
    double *weights; /* a row for each worker */
};

static void attend_query(void *context, int64_t index, int worker)
{
    const struct job *job = context;
    int64_t queries = job->attention->first.queries, query = index % queries;
    dg_attention_head head = dg_attention_head_at(job->attention, index / queries);
    dg_key_range seen = dg_keys_in_window(&head, 0, head.queries - 1);
    double *weights = job->weights + worker * job->attention->first.keys;

    if (query >= head.queries)
        return;
    find_probabilities(&head, query, weights);
    for (int64_t d = 0; d < head.value_depth; d++) {
        double sum = 0;
        for (int64_t key = seen.begin; key < seen.end; key++)
            sum += weights[key] * dg_strided_get(&head.v, key, d);
        *dg_strided_at(&head.y, query, d) = (float)sum;
    }
}

bool dg_attention_reference(const dg_machine *machine, const dg_attention *attention)
{
    size_t bytes = (size_t)(machine->team.size * attention->first.keys) * sizeof(double);
    struct job job = {attention, dg_scratch_take(machine->scratch, bytes)};

    if (!job.weights)
        return false;
    dg_parallel_for(&machine->team, dg_attention_count_heads(attention) * attention->first.queries,
                    attend_query, &job);
    return true;
}
