/* ONNX Runtime's MultiHeadAttention, which is read as ONNX's Attention in float32. */
#include "ops/attention/heads.h"

#include <float.h>

enum { Q, K, V, BIAS, PADDING, SCORE_BIAS, PAST_KEY, PAST_VALUE };
enum { Y, PRESENT_KEY, PRESENT_VALUE, SCORES };

/* Keys and values of rank 4 come from a cache, with their bias already added. */
static bool has_cached_keys(const dg_node *node)
{
    return dg_input(node, K)->type.rank == DG_HEAD_RANK;
}

static dg_dim count_tokens(const dg_type *type)
{
    if (!type)
        return 0;
    return type->rank >= 3 ? type->dims[type->rank - 2] : DG_DIM_UNKNOWN;
}

/* A padding mask of rank 1 has each sequence's length, and may go on with what only GPUs read. */
static dg_status check_masks(const dg_infer *infer)
{
    const dg_operand *in = infer->in;
    const dg_type *padding = in[PADDING].type;
    dg_dim batch = in[Q].type->dims[0], queries = count_tokens(in[Q].type);
    dg_dim keys =
        dg_dim_add(infer->symbols, count_tokens(in[K].type), count_tokens(in[PAST_KEY].type));
    dg_dim scores[] = {DG_DIM_UNKNOWN, DG_DIM_UNKNOWN, DG_DIM_UNKNOWN, keys};

    if (dg_require_shape(infer, SCORE_BIAS, DG_HEAD_RANK, scores) != DG_OK)
        return infer->err->status;
    if (!padding)
        return DG_OK;
    if (padding->rank == 1) {
        dg_dim longer = dg_dim_add(infer->symbols, dg_dim_mul(infer->symbols, batch, 3), 2);
        return dg_dims_provably_differ(padding->dims[0], longer)
                   ? dg_require_shape(infer, PADDING, 1, &batch)
                   : DG_OK;
    }
    if (padding->rank == DG_RANK_UNKNOWN)
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED, "key_padding_mask must have a known rank");
    if (padding->rank == 3)
        return dg_require_shape(infer, PADDING, 3, (dg_dim[]){batch, queries, keys});
    return dg_require_shape(infer, PADDING, 2, (dg_dim[]){batch, keys});
}

static dg_status check_forms(const dg_infer *infer)
{
    const dg_operand *in = infer->in;
    int key_rank = in[K].type->rank;
    int64_t heads;

    if (in[Q].type->rank != 3 || (key_rank != 3 && key_rank != DG_HEAD_RANK))
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED,
                             "a query of shape %s with a key of shape %s is not supported",
                             dg_shape_text(infer->symbols, in[Q].type).text,
                             dg_shape_text(infer->symbols, in[K].type).text);
    if (in[BIAS].type && !dg_dim_is_number(in[Q].type->dims[2]))
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED, "a bias needs a query of fixed width");
    if (check_masks(infer) != DG_OK)
        return infer->err->status;
    return dg_read_head_count(infer, "num_heads", &heads);
}

static dg_value *wide_input(dg_edit *edit, const dg_node *node, int input)
{
    return dg_edit_widened(edit, dg_input(node, input));
}

static dg_value *binary(dg_edit *edit, const dg_op_def *op, dg_value *a, dg_value *b)
{
    return dg_edit_add(edit, &(dg_node_spec){op, {a, b}});
}

static dg_value *with_list(dg_edit *edit, const dg_op_def *op, dg_value *x, const int64_t *list,
                           int count)
{
    return binary(edit, op, x, dg_edit_int64s(edit, list, count));
}

static dg_value *swap_heads_and_tokens(dg_edit *edit, dg_value *x)
{
    static const int64_t perm[] = {0, 2, 1, 3};
    return dg_edit_transpose(edit, x, perm, DG_HEAD_RANK);
}

static dg_value *biased(dg_edit *edit, const dg_node *node, int input)
{
    dg_value *x = wide_input(edit, node, input);

    if (!dg_input(node, BIAS) || (input != Q && has_cached_keys(node)))
        return x;

    int64_t width = dg_input(node, Q)->type.dims[2];
    int64_t begin = input * width, end = input == V ? INT64_MAX : begin + width;
    dg_value *part =
        dg_edit_add(edit, &(dg_node_spec){&dg_op_slice,
                                          {dg_input(node, BIAS), dg_edit_int64(edit, begin),
                                           dg_edit_int64(edit, end)}});
    return binary(edit, &dg_op_add, x, dg_edit_widened(edit, part));
}

/* ---- What is added to the scores ---- */

static dg_value *count_keys(dg_edit *edit, const dg_node *node)
{
    return dg_edit_count_tokens(edit, dg_input(node, K), dg_input(node, PAST_KEY));
}

/* 0, 1... below `count`, a list of one number. */
static dg_value *count_up_to(dg_edit *edit, dg_value *count)
{
    dg_value *limit = dg_edit_add(edit, &(dg_node_spec){&dg_op_squeeze, {count}});

    return dg_edit_add(edit, &(dg_node_spec){&dg_op_range,
                                             {dg_edit_scalar(edit, DG_INT64, 0), limit,
                                              dg_edit_scalar(edit, DG_INT64, 1)}});
}

/* Attention would pad a mask of rank 4 that is too short. This Reshape refuses it. */
static dg_value *spanning_keys(dg_edit *edit, const dg_node *node, dg_value *mask)
{
    static const int64_t kept[DG_HEAD_RANK - 1] = {0};
    dg_value *keys = count_keys(edit, node);

    if (dg_mask_spans(mask, keys)) {
        dg_edit_prune(edit, keys->producer);
        return mask;
    }
    dg_node_spec shape = {
        &dg_op_concat, {dg_edit_int64s(edit, kept, DG_COUNT(kept)), keys}, {DG_INT("axis", 0)}};
    return binary(edit, &dg_op_reshape, mask, dg_edit_add(edit, &shape));
}

/* Of rank 4: which keys are no padding. */
static dg_value *find_tokens(dg_edit *edit, const dg_node *node)
{
    static const int64_t new_axes[] = {1, 2, 3};
    dg_value *padding = dg_input(node, PADDING);
    dg_value *spread =
        with_list(edit, &dg_op_unsqueeze, padding, new_axes, DG_HEAD_RANK - padding->type.rank);

    if (padding->type.rank > 1)
        return binary(edit, &dg_op_greater, spanning_keys(edit, node, spread),
                      dg_edit_scalar(edit, DG_INT32, 0));

    dg_value *batch = dg_edit_size(edit, dg_input(node, Q), 0);
    dg_value *lengths =
        dg_edit_add(edit, &(dg_node_spec){&dg_op_slice, {spread, dg_edit_int64(edit, 0), batch}});
    dg_value *keys = count_up_to(edit, count_keys(edit, node));
    return binary(edit, &dg_op_less, keys, dg_edit_as_dtype(edit, lengths, DG_INT64));
}

/* [queries, keys]: query i sees the past and the first i + 1 new keys, but the last sees all. */
static dg_value *find_earlier_keys(dg_edit *edit, const dg_node *node)
{
    dg_value *past = dg_input(node, PAST_KEY);
    dg_value *n_queries = dg_edit_count_tokens(edit, dg_input(node, Q), NULL);
    dg_value *queries =
        with_list(edit, &dg_op_unsqueeze, count_up_to(edit, n_queries), &(int64_t){1}, 1);
    dg_value *last = binary(edit, &dg_op_sub, n_queries, dg_edit_int64(edit, 1));
    dg_value *is_last = binary(edit, &dg_op_equal, queries, last);

    if (past)
        queries = binary(edit, &dg_op_add, queries, dg_edit_count_tokens(edit, past, NULL));
    dg_value *keys = count_up_to(edit, count_keys(edit, node));
    return binary(edit, &dg_op_or, binary(edit, &dg_op_less_or_equal, keys, queries), is_last);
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

static bool is_unidirectional(const dg_node *node)
{
    return dg_attr_int(node, "unidirectional") == 1;
}

/* Whether Attention's is_causal does the same. It hides by -infinity instead of the lowest float,
 * which shows in the scores, and beside a bias or filter that is as low. */
static bool is_plainly_causal(const dg_node *node)
{
    return is_unidirectional(node) && !dg_input(node, SCORE_BIAS) &&
           !dg_output_is_needed(node, SCORES) &&
           dg_attr_float(node, "mask_filter_value") > -FLT_MAX &&
           dg_dims_provably_equal(count_tokens(&dg_input(node, Q)->type),
                                  count_tokens(&dg_input(node, K)->type));
}

/* NULL for nothing. */
static dg_value *additive_mask(dg_edit *edit, const dg_node *node)
{
    dg_value *mask = NULL;

    if (dg_input(node, PADDING))
        mask =
            filtered(edit, find_tokens(edit, node), NULL, dg_attr_float(node, "mask_filter_value"));
    if (is_unidirectional(node) && !is_plainly_causal(node))
        mask = filtered(edit, find_earlier_keys(edit, node), mask, -FLT_MAX);
    if (!dg_input(node, SCORE_BIAS))
        return mask;

    dg_value *bias = spanning_keys(edit, node, wide_input(edit, node, SCORE_BIAS));
    return mask ? binary(edit, &dg_op_add, mask, bias) : bias;
}

/* ---- The whole ---- */

static dg_value *expand(dg_edit *edit, const dg_node *node)
{
    static const int64_t flat[] = {0, 0, -1};
    int64_t heads = dg_attr_int(node, "num_heads");
    int64_t split[] = {0, 0, heads, -1};
    dg_node_spec spec = {
        .op = &dg_op_attention,
        .attrs = {DG_INT("is_causal", is_plainly_causal(node))},
        .n_outputs = node->n_outputs,
    };
    dg_attr *next_attr = &spec.attrs[1];

    for (int i = Q; i <= V; i++)
        spec.in[i] = biased(edit, node, i);
    spec.in[V + 1] = additive_mask(edit, node);
    spec.in[V + 2] = wide_input(edit, node, PAST_KEY);
    spec.in[V + 3] = wide_input(edit, node, PAST_VALUE);
    if (dg_output_is_needed(node, SCORES))
        *next_attr++ = (dg_attr)DG_INT("qk_matmul_output_mode", DG_SCORES_MASKED);
    if (dg_attr_float(node, "scale") != 0)
        *next_attr++ = *dg_get_attr(node, "scale");
    if (has_cached_keys(node)) {
        spec.in[Q] = swap_heads_and_tokens(
            edit, with_list(edit, &dg_op_reshape, spec.in[Q], split, DG_COUNT(split)));
    } else {
        *next_attr++ = (dg_attr)DG_INT("q_num_heads", heads);
        *next_attr = (dg_attr)DG_INT("kv_num_heads", heads);
    }

    dg_node *attention = dg_edit_add_node(edit, &spec);
    dg_value *y = dg_output(attention, Y);
    for (int i = PRESENT_KEY; i < spec.n_outputs; i++)
        dg_edit_replace_output(edit, node, i, dg_output(attention, i));
    if (has_cached_keys(node))
        y = with_list(edit, &dg_op_reshape, swap_heads_and_tokens(edit, y), flat, DG_COUNT(flat));
    return dg_edit_as_dtype(edit, y, dg_input(node, Q)->type.dtype);
}

const dg_op_def dg_op_multi_head_attention = {
    .name = "MultiHeadAttention",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "Attention, with the projections' bias and a mask of padding",
    .since_opset = 1,
    .inputs = {{"query", DG_TYPES_AS_FLOAT32, 'T'},
               {"key", DG_TYPES_AS_FLOAT32, 'T'},
               {"value", DG_TYPES_AS_FLOAT32, 'T'},
               {"bias", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL},
               {"key_padding_mask", DG_TYPE(DG_INT32), .flags = DG_OPTIONAL},
               {"attention_bias", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL},
               {"past_key", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL},
               {"past_value", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL},
               DG_REFUSED_PORT("past_sequence_length"),
               DG_REFUSED_PORT("cache_indirection")},
    .outputs = {{"output", DG_TYPES_AS_FLOAT32},
                {"present_key", DG_TYPES_AS_FLOAT32, .flags = DG_OPTIONAL},
                {"present_value", DG_TYPES_AS_FLOAT32, .flags = DG_OPTIONAL},
                {"qk", DG_TYPES_AS_FLOAT32, .flags = DG_OPTIONAL}},
    .attrs = {{DG_INT("num_heads", 0), DG_REQUIRED},
              {DG_INT("unidirectional", 0)},
              {DG_FLOAT("scale", 0)},
              {DG_FLOAT("mask_filter_value", -10000)}},
    .expand = expand,
    .infer = check_forms,
};
