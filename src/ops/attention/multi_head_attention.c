/* ONNX Runtime's MultiHeadAttention, which is read as ONNX's Attention. */
#include "ops/attention/heads.h"

enum { Q, K, V, BIAS, PADDING, SCORE_BIAS, PAST_KEY, PAST_VALUE };
enum { Y, PRESENT_KEY, PRESENT_VALUE };

/* Keys and values of rank 4 come from a cache, with their bias already added. */
static bool has_cached_keys(const dg_node *node)
{
    return dg_input(node, K)->type.rank == DG_HEAD_RANK;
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
    if (in[PADDING].type && in[PADDING].type->rank != 2 && in[PADDING].type->rank != 3)
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED,
                             "a key_padding_mask of shape %s is not supported",
                             dg_shape_text(infer->symbols, in[PADDING].type).text);
    if (in[BIAS].type && !dg_dim_is_number(in[Q].type->dims[2]))
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED, "a bias needs a query of fixed width");
    if (key_rank == DG_HEAD_RANK && dg_attr_int(infer->node, "unidirectional"))
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED,
                             "unidirectional is not supported with a key of rank 4");
    return dg_read_head_count(infer, "num_heads", &heads);
}

static dg_value *with_list(dg_edit *edit, const dg_op_def *op, dg_value *x, const int64_t *list,
                           int count)
{
    return dg_edit_add(edit, &(dg_node_spec){op, {x, dg_edit_int64s(edit, list, count)}});
}

static dg_value *swap_heads_and_tokens(dg_edit *edit, dg_value *x)
{
    static const int64_t perm[] = {0, 2, 1, 3};
    return dg_edit_transpose(edit, x, perm, DG_HEAD_RANK);
}

static dg_value *biased(dg_edit *edit, const dg_node *node, int input)
{
    dg_value *x = dg_input(node, input);

    if (!dg_input(node, BIAS) || (input != Q && has_cached_keys(node)))
        return x;

    int64_t width = dg_input(node, Q)->type.dims[2];
    int64_t begin = input * width, end = input == V ? INT64_MAX : begin + width;
    dg_value *part =
        dg_edit_add(edit, &(dg_node_spec){&dg_op_slice,
                                          {dg_input(node, BIAS), dg_edit_int64(edit, begin),
                                           dg_edit_int64(edit, end)}});
    return dg_edit_add(edit, &(dg_node_spec){&dg_op_add, {x, part}});
}

/* What is added to the scores; NULL for nothing. */
static dg_value *additive_mask(dg_edit *edit, const dg_node *node)
{
    static const int64_t new_axes[] = {1, 2};
    dg_value *padding = dg_input(node, PADDING), *bias = dg_input(node, SCORE_BIAS);
    dg_dtype dtype = dg_input(node, Q)->type.dtype;

    if (!padding)
        return bias;

    dg_value *flags =
        with_list(edit, &dg_op_unsqueeze, padding, new_axes, DG_HEAD_RANK - padding->type.rank);
    dg_value *is_token = dg_edit_add(
        edit, &(dg_node_spec){&dg_op_greater, {flags, dg_edit_scalar(edit, DG_INT32, 0)}});
    dg_value *filter = dg_edit_scalar(edit, dtype, dg_attr_float(node, "mask_filter_value"));
    dg_value *mask = dg_edit_add(
        edit, &(dg_node_spec){&dg_op_where, {is_token, dg_edit_scalar(edit, dtype, 0), filter}});
    return bias ? dg_edit_add(edit, &(dg_node_spec){&dg_op_add, {mask, bias}}) : mask;
}

static dg_value *expand(dg_edit *edit, const dg_node *node)
{
    static const int64_t flat[] = {0, 0, -1};
    int64_t heads = dg_attr_int(node, "num_heads");
    int64_t split[] = {0, 0, heads, -1};
    dg_node_spec spec = {
        .op = &dg_op_attention,
        .attrs = {DG_INT("is_causal", dg_attr_int(node, "unidirectional") != 0)},
        .n_outputs = (int)dg_min(node->n_outputs, PRESENT_VALUE + 1),
    };
    dg_attr *next_attr = &spec.attrs[1];

    for (int i = Q; i <= V; i++)
        spec.in[i] = biased(edit, node, i);
    spec.in[V + 1] = additive_mask(edit, node);
    spec.in[V + 2] = dg_input(node, PAST_KEY);
    spec.in[V + 3] = dg_input(node, PAST_VALUE);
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
        dg_edit_replace(edit, dg_output(node, i), dg_output(attention, i));
    if (!has_cached_keys(node))
        return y;
    return with_list(edit, &dg_op_reshape, swap_heads_and_tokens(edit, y), flat, DG_COUNT(flat));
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
                DG_REFUSED_PORT("qk")},
    .attrs = {{DG_INT("num_heads", 0), DG_REQUIRED},
              {DG_INT("unidirectional", 0)},
              {DG_FLOAT("scale", 0)},
              {DG_FLOAT("mask_filter_value", -10000)}},
    .expand = expand,
    .infer = check_forms,
};
