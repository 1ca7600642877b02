#include "ops/attention/multi_head.h"

#include "graph/model.h"

#include <float.h>

dg_dim dg_count_tokens(const dg_type *type)
{
    if (!type)
        return 0;
    return type->rank >= 3 ? type->dims[type->rank - 2] : DG_DIM_UNKNOWN;
}

/* A padding mask of rank 1 has each sequence's length, and may go on with what only GPUs read. */
static dg_status check_padding(const dg_infer *infer, int input, const dg_dim sizes[3])
{
    const dg_type *padding = infer->in[input].type;

    if (padding->rank == 1) {
        dg_dim longer = dg_dim_add(infer->symbols, dg_dim_mul(infer->symbols, sizes[0], 3), 2);
        return dg_dims_provably_differ(padding->dims[0], longer)
                   ? dg_require_shape(infer, input, 1, sizes)
                   : DG_OK;
    }
    if (padding->rank == DG_RANK_UNKNOWN)
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED, "%s must have a known rank",
                             infer->node->op->inputs[input].name);
    if (padding->rank == 3)
        return dg_require_shape(infer, input, 3, sizes);
    return dg_require_shape(infer, input, 2, (dg_dim[]){sizes[0], sizes[2]});
}

dg_status dg_check_multi_head_masks(const dg_infer *infer, int padding, int score_bias,
                                    const dg_dim sizes[3])
{
    dg_dim scores[] = {DG_DIM_UNKNOWN, DG_DIM_UNKNOWN, DG_DIM_UNKNOWN, sizes[2]};

    if (padding >= 0 && infer->in[padding].type && check_padding(infer, padding, sizes) != DG_OK)
        return infer->err->status;
    return score_bias >= 0 ? dg_require_shape(infer, score_bias, DG_HEAD_RANK, scores) : DG_OK;
}

/* ---- What is added to the scores ---- */

static dg_value *count_keys(dg_edit *edit, const dg_multi_head *parts)
{
    return dg_edit_count_tokens(edit, parts->k, parts->past[0]);
}

/* Attention would pad a mask of rank 4 that is too short. This Reshape refuses it. */
static dg_value *spanning_keys(dg_edit *edit, const dg_multi_head *parts, dg_value *mask)
{
    static const int64_t kept[DG_HEAD_RANK - 1] = {0};
    const dg_value *past = parts->past[0];
    dg_dim keys = dg_dim_add(edit->graph->model->symbols, dg_count_tokens(&parts->k->type),
                             dg_count_tokens(past ? &past->type : NULL));

    if (mask && mask->type.rank == DG_HEAD_RANK &&
        dg_dims_provably_equal(mask->type.dims[DG_HEAD_RANK - 1], keys))
        return mask;

    dg_node_spec shape = {&dg_op_concat,
                          {dg_edit_int64s(edit, kept, DG_COUNT(kept)), count_keys(edit, parts)},
                          {DG_INT("axis", 0)}};
    return dg_edit_binary(edit, &dg_op_reshape, mask, dg_edit_add(edit, &shape));
}

/* Gives it axes of 1 after the batch, up to rank 4. */
static dg_value *spread(dg_edit *edit, dg_value *mask, int rank)
{
    static const int64_t new_axes[] = {1, 2, 3};
    return dg_edit_with_list(edit, &dg_op_unsqueeze, mask, new_axes, DG_HEAD_RANK - rank);
}

static dg_value *compare_keys(dg_edit *edit, const dg_multi_head *parts, const dg_op_def *op,
                              dg_value *bounds)
{
    dg_value *keys = dg_edit_count_up_to(edit, count_keys(edit, parts));
    return dg_edit_binary(edit, op, keys,
                          dg_edit_as_dtype(edit, spread(edit, bounds, 1), DG_INT64));
}

/* Of rank 4: which keys are no padding. */
static dg_value *find_tokens(dg_edit *edit, const dg_multi_head *parts)
{
    int rank = parts->padding->type.rank;

    if (rank > 1) {
        dg_value *mask = spanning_keys(edit, parts, spread(edit, parts->padding, rank));
        return dg_edit_binary(edit, &dg_op_greater, mask, dg_edit_scalar(edit, DG_INT32, 0));
    }

    dg_value *batch = dg_edit_size(edit, parts->q, 0);
    dg_value *lengths = dg_edit_slice(edit, parts->padding, 0, dg_edit_int64(edit, 0), batch);
    dg_value *is_token = compare_keys(edit, parts, &dg_op_less, lengths);
    if (!parts->first_keys)
        return is_token;
    return dg_edit_binary(edit, &dg_op_and, is_token,
                          compare_keys(edit, parts, &dg_op_greater_or_equal, parts->first_keys));
}

/* [queries, keys]: query i sees the past and the first i + 1 new keys, but the last sees all. */
static dg_value *find_earlier_keys(dg_edit *edit, const dg_multi_head *parts)
{
    dg_value *n_queries = dg_edit_count_tokens(edit, parts->q, NULL);
    dg_value *queries = dg_edit_count_up_to(edit, n_queries);
    queries = dg_edit_with_list(edit, &dg_op_unsqueeze, queries, &(int64_t){1}, 1);
    dg_value *last = dg_edit_binary(edit, &dg_op_sub, n_queries, dg_edit_int64(edit, 1));
    dg_value *is_last = dg_edit_binary(edit, &dg_op_equal, queries, last);

    if (parts->past[0])
        queries = dg_edit_binary(edit, &dg_op_add, queries,
                                 dg_edit_count_tokens(edit, parts->past[0], NULL));
    dg_value *keys = dg_edit_count_up_to(edit, count_keys(edit, parts));
    return dg_edit_binary(edit, &dg_op_or,
                          dg_edit_binary(edit, &dg_op_less_or_equal, keys, queries), is_last);
}

/* `mask` where a key is seen, and elsewhere `filter`. A NULL mask is 0. */
static dg_value *filtered(dg_edit *edit, dg_value *is_seen, dg_value *mask, float filter)
{
    if (!mask)
        mask = dg_edit_scalar(edit, DG_FLOAT32, 0);
    return dg_edit_add(
        edit,
        &(dg_node_spec){&dg_op_where, {is_seen, mask, dg_edit_scalar(edit, DG_FLOAT32, filter)}});
}

static bool is_unidirectional(const dg_multi_head *parts)
{
    return dg_attr_int(parts->node, "unidirectional") == 1;
}

/* Whether Attention's is_causal does the same. It hides by -infinity instead of the lowest float,
 * which shows in the scores, and beside a bias or filter that is as low. */
static bool is_plainly_causal(const dg_multi_head *parts)
{
    return is_unidirectional(parts) && !parts->score_bias && !parts->gives_scores &&
           (!parts->padding || dg_attr_float(parts->node, "mask_filter_value") > -FLT_MAX) &&
           dg_dims_provably_equal(dg_count_tokens(&parts->q->type),
                                  dg_count_tokens(&parts->k->type));
}

/* NULL for nothing. */
static dg_value *additive_mask(dg_edit *edit, const dg_multi_head *parts)
{
    dg_value *mask = NULL;

    if (parts->padding)
        mask = filtered(edit, find_tokens(edit, parts), NULL,
                        dg_attr_float(parts->node, "mask_filter_value"));
    if (is_unidirectional(parts) && !is_plainly_causal(parts))
        mask = filtered(edit, find_earlier_keys(edit, parts), mask, -FLT_MAX);
    if (!parts->score_bias)
        return mask;

    dg_value *bias = spanning_keys(edit, parts, dg_edit_widened(edit, parts->score_bias));
    return mask ? dg_edit_binary(edit, &dg_op_add, mask, bias) : bias;
}

/* ---- The whole ---- */

static dg_value *swap_heads_and_tokens(dg_edit *edit, dg_value *x)
{
    static const int64_t perm[] = {0, 2, 1, 3};
    return dg_edit_transpose(edit, x, perm, DG_HEAD_RANK);
}

dg_value *dg_edit_split_heads(dg_edit *edit, const dg_node *node, dg_value *x)
{
    const int64_t split[] = {0, 0, dg_attr_int(node, "num_heads"), -1};

    return swap_heads_and_tokens(edit,
                                 dg_edit_with_list(edit, &dg_op_reshape, x, split, DG_HEAD_RANK));
}

void dg_edit_multi_head(dg_edit *edit, const dg_multi_head *parts, dg_value *outputs[4])
{
    static const int64_t flat[] = {0, 0, -1};

    if (edit->status != DG_OK)
        return;

    bool has_split_keys = parts->k->type.rank == DG_HEAD_RANK;
    int64_t heads = dg_attr_int(parts->node, "num_heads");
    dg_node_spec spec = {
        .op = &dg_op_attention,
        .in = {parts->q, parts->k, parts->v, additive_mask(edit, parts)},
        .attrs = {DG_INT("is_causal", is_plainly_causal(parts))},
        .n_outputs = parts->n_outputs,
    };
    dg_attr *next_attr = &spec.attrs[1];

    for (int i = 0; i < 2; i++)
        spec.in[4 + i] = dg_edit_widened(edit, parts->past[i]);
    if (parts->gives_scores)
        *next_attr++ = (dg_attr)DG_INT("qk_matmul_output_mode", DG_SCORES_MASKED);
    if (dg_attr_float(parts->node, "scale") != 0)
        *next_attr++ = *dg_get_attr(parts->node, "scale");
    if (has_split_keys) {
        spec.in[0] = dg_edit_split_heads(edit, parts->node, parts->q);
    } else {
        *next_attr++ = (dg_attr)DG_INT("q_num_heads", heads);
        *next_attr = (dg_attr)DG_INT("kv_num_heads", heads);
    }

    dg_node *attention = dg_edit_add_node(edit, &spec);
    for (int i = 0; i < spec.n_outputs; i++)
        outputs[i] = dg_output(attention, i);
    if (has_split_keys)
        outputs[0] = dg_edit_with_list(
            edit, &dg_op_reshape, swap_heads_and_tokens(edit, outputs[0]), flat, DG_COUNT(flat));
}
