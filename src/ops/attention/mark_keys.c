/* MarkKeys: what the masks of a FusedAttention over one sequence's own tokens say of each token.
 * It reads what they add to the scores, so it does not matter how the model computed that. */
#include "ops/attention/heads.h"
#include "ops/rows/rows.h"

#include <math.h>

enum { MARKS, MASK, BIAS, SELECTOR };
enum { GRAIN_TOKENS = 256 };

struct job {
    dg_attention attention;
    uint8_t *marks;
    float hidden; /* an addend of this or less hides a key, if another is above half of it */
    bool are_queries_alike;
};

static void mark_seen(const struct job *job, const dg_attention_head *head, uint8_t *marks)
{
    int64_t first_unseen = 0;

    /* The last query of a causal mask sees most. */
    for (int64_t query = job->are_queries_alike ? 0 : head->queries - 1; query >= 0; query--) {
        while (first_unseen < head->keys && marks[first_unseen] & DG_TOKEN_SEEN)
            first_unseen++;
        for (int64_t key = first_unseen; key < head->keys; key++) {
            if (!(marks[key] & DG_TOKEN_SEEN) &&
                !(dg_add_masks(head, query, key, 0) <= job->hidden))
                marks[key] |= DG_TOKEN_SEEN;
        }
    }
}

/* Whether a query is wild matters only if it is not computed. */
static int judge_query(const struct job *job, const dg_attention_head *head, int64_t query,
                       bool is_computed)
{
    float largest = -INFINITY;

    for (int64_t key = 0; key < head->keys; key++) {
        float addend = dg_add_masks(head, query, key, 0);
        if (!(addend < INFINITY))
            return DG_TOKEN_BLIND | DG_TOKEN_WILD;
        largest = addend > largest ? addend : largest;
        if (is_computed && largest > job->hidden / 2)
            break;
    }
    if (largest == -INFINITY && head->zeroed_rows == DG_ZERO_NO_ROWS)
        return DG_TOKEN_BLIND | DG_TOKEN_WILD;
    return largest > job->hidden / 2 ? 0 : DG_TOKEN_BLIND;
}

static void mark_queries(const struct job *job, const dg_attention_head *head, uint8_t *marks)
{
    int of_all = job->are_queries_alike ? judge_query(job, head, 0, false) : 0;

    for (int64_t query = 0; query < head->queries; query++)
        marks[query] |= job->are_queries_alike
                            ? of_all
                            : judge_query(job, head, query, marks[query] & DG_TOKEN_SEEN);
}

static void mark_sequences(void *context, int64_t begin, int64_t end, int worker)
{
    const struct job *job = context;
    int64_t n_heads = job->attention.axes[DG_HEADS].extent;

    (void)worker;
    for (int64_t index = begin * n_heads; index < end * n_heads; index++) {
        dg_attention_head head = dg_attention_head_at(&job->attention, index);
        uint8_t *marks = job->marks + index / n_heads * head.keys;
        mark_seen(job, &head, marks);
        mark_queries(job, &head, marks);
    }
}

static dg_status add_mask(const dg_run *run, struct job *job, int input)
{
    int operand = DG_ATTENTION_MASK + input - MASK;
    int64_t *n_heads = &job->attention.axes[DG_HEADS].extent;
    dg_tensor floats;

    if (!run->in[input])
        return DG_OK;
    if ((input == SELECTOR ? dg_copy_as_float32 : dg_additive_mask)(run, run->in[input], &floats))
        return run->err->status;
    dg_attention_set_per_score(&job->attention, operand, &floats);
    job->are_queries_alike &= job->attention.first.operands[operand].row_stride == 0;
    if (floats.type.rank >= 3 && floats.type.dims[floats.type.rank - 3] != 1)
        *n_heads = floats.type.dims[floats.type.rank - 3];
    return DG_OK;
}

static dg_status mark_keys(const dg_run *run)
{
    const dg_node *node = run->node;
    int64_t batch = run->in[MARKS]->type.dims[0], length = run->in[MARKS]->type.dims[1];
    struct job job = {
        .attention = {.first = {.queries = length,
                                .keys = length,
                                .fill = dg_attr_float(node, "fill"),
                                .fills_on = dg_attr_int(node, "fills_on") ? 1 : 0,
                                .zeroed_rows = (dg_zeroed_rows)dg_attr_int(node, "zeroed_rows")},
                      .rank = 2,
                      .axes = {{batch}, {1}}},
        .marks = dg_begin_marking(run),
        .hidden = dg_attr_float(node, "hidden"),
        .are_queries_alike = true,
    };

    for (int input = MASK; input <= SELECTOR; input++) {
        if (add_mask(run, &job, input) != DG_OK)
            return run->err->status;
    }
    dg_parallel_ranges(&run->machine->team, batch, GRAIN_TOKENS / length + 1, mark_sequences, &job);
    return DG_OK;
}

const dg_op_def dg_op_mark_keys = {
    .name = "MarkKeys",
    .domain = DG_DOMAIN_CPU,
    .summary = "Marks the tokens that some query attends to, and those that attend to no key",
    .since_opset = 1,
    .inputs = DG_PORTS({"marks", DG_TYPE(DG_UINT8)},
                       {"mask", DG_TYPE(DG_FLOAT32) | DG_TYPE(DG_BOOL), .flags = DG_OPTIONAL},
                       {"bias", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL},
                       {"selector", DG_TYPE(DG_BOOL), .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"y", DG_TYPE(DG_UINT8), .flags = DG_MAY_REUSE_0}),
    .attrs = DG_ATTRS({DG_FLOAT("fill", 0)}, {DG_INT("fills_on", 0)},
                      {DG_INT("zeroed_rows", DG_ZERO_NO_ROWS)}, {DG_FLOAT("hidden", 0)}),
    .infer = dg_infer_like_input,
    .reference = mark_keys,
};
