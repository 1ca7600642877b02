/* ONNX Runtime's MultiHeadAttention, which is read as ONNX's Attention in float32. */
#include "ops/attention/multi_head.h"
#include "ops/movement.h"

enum { Q, K, V, BIAS, PADDING, SCORE_BIAS, PAST_KEY, PAST_VALUE, PAST_LENGTH, BEAMS };
enum { Y, PRESENT_KEY, PRESENT_VALUE, SCORES };
enum { PACKED_RANK = 5, PACKED_AXIS = 3 }; /* [batch, tokens, heads, 2 or 3, depth] */

/* The input that holds the queries, keys or values. */
static int holder_of(const dg_node *node, int input)
{
    while (!dg_input(node, input))
        input--;
    return input;
}

/* Keys and values of rank 4 come from a cache, with their bias already added. */
static bool has_cached_keys(const dg_node *node)
{
    return dg_input(node, holder_of(node, K))->type.rank == DG_HEAD_RANK;
}

/* Whether the past has room to spare, and the present is the same buffer with the new tokens. */
static bool has_buffers(const dg_node *node)
{
    return dg_input(node, PAST_KEY) && dg_input(node, PAST_LENGTH);
}

/* ---- Inference ---- */

static dg_status check_ranks(const dg_infer *infer, int64_t heads)
{
    const dg_operand *in = infer->in;
    int last = holder_of(infer->node, V);
    int key_rank = in[K].type ? in[K].type->rank : 0;
    dg_dim packed[] = {DG_DIM_UNKNOWN, DG_DIM_UNKNOWN, heads, V + 1 - last, DG_DIM_UNKNOWN};

    if (last == V && !in[K].type)
        return dg_infer_fail(infer, DG_ERR_MODEL, "a value needs a key");
    if ((last != Q && in[Q].type->rank != 3) ||
        (last == V && key_rank != 3 && key_rank != DG_HEAD_RANK))
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED,
                             "a query of shape %s with a key of shape %s is not supported",
                             dg_shape_text(infer->symbols, in[Q].type).text,
                             dg_shape_text(infer->symbols, in[K].type).text);
    return last == V ? DG_OK : dg_require_shape(infer, last, PACKED_RANK, packed);
}

static dg_dim tokens_of(const dg_infer *infer, int input)
{
    const dg_type *type = infer->in[holder_of(infer->node, input)].type;
    return type->rank == PACKED_RANK ? type->dims[1] : dg_count_tokens(type);
}

static dg_status check_forms(const dg_infer *infer)
{
    const dg_type *q = infer->in[Q].type;
    dg_dim past =
        has_buffers(infer->node) ? DG_DIM_UNKNOWN : dg_count_tokens(infer->in[PAST_KEY].type);
    dg_dim sizes[] = {q->rank > 0 ? q->dims[0] : DG_DIM_UNKNOWN, tokens_of(infer, Q),
                      dg_dim_add(infer->symbols, tokens_of(infer, K), past)};
    const dg_type any = dg_type_of_rank(DG_INT32, 3);
    int64_t heads;

    if (dg_read_head_count(infer, "num_heads", &heads) != DG_OK ||
        check_ranks(infer, heads) != DG_OK || dg_check_one_element(infer, PAST_LENGTH) != DG_OK ||
        dg_require_shape(infer, BEAMS, any.rank, any.dims) != DG_OK)
        return infer->err->status;
    if (!infer->in[PAST_KEY].type != !infer->in[PAST_VALUE].type)
        return dg_infer_fail(infer, DG_ERR_MODEL, "past_key and past_value must come together");
    return dg_check_multi_head_masks(infer, PADDING, SCORE_BIAS, sizes);
}

/* ---- Queries, keys and values ---- */

static dg_value *unpacked(dg_edit *edit, const dg_node *node, int input)
{
    static const int64_t flat[] = {0, 0, -1};
    int last = holder_of(node, V);

    if (last == V || input < last)
        return dg_input(node, input);

    dg_node_spec part = {&dg_op_gather,
                         {dg_input(node, last), dg_edit_scalar(edit, DG_INT64, input - last)},
                         {DG_INT("axis", PACKED_AXIS)}};
    return dg_edit_with_list(edit, &dg_op_reshape, dg_edit_add(edit, &part), flat, DG_COUNT(flat));
}

static void add_bias(dg_edit *edit, const dg_node *node, dg_value *qkv[V + 1])
{
    dg_value *begin = dg_edit_int64(edit, 0), *width = dg_edit_size(edit, qkv[Q], 2);

    for (int i = Q; i <= (has_cached_keys(node) ? Q : V); i++) {
        dg_value *end = i == V ? dg_edit_int64(edit, INT64_MAX)
                               : dg_edit_binary(edit, &dg_op_add, begin, width);
        dg_value *part = dg_edit_slice(edit, dg_input(node, BIAS), 0, begin, end);
        qkv[i] = dg_edit_binary(edit, &dg_op_add, qkv[i], dg_edit_widened(edit, part));
        begin = end;
    }
}

/* ---- Buffers ---- */

static dg_value *count_past(dg_edit *edit, const dg_node *node)
{
    dg_value *length = dg_edit_as_dtype(edit, dg_input(node, PAST_LENGTH), DG_INT64);
    return dg_edit_with_list(edit, &dg_op_reshape, length, &(int64_t){1}, 1);
}

/* [batch * beams, heads, past]: the row of the buffer that holds each past key or value. */
static dg_value *follow_beams(dg_edit *edit, const dg_node *node, dg_value *buffer)
{
    static const int64_t last_axis = 2;
    dg_value *zero = dg_edit_int64(edit, 0), *past = count_past(edit, node);
    dg_value *sources = dg_edit_slice(edit, dg_input(node, BEAMS), 2, zero, past);
    dg_value *shape = dg_edit_binary(edit, &dg_op_shape, sources, NULL);

    /* Each sequence's number, as [batch, beams, past], and then that of each token's source. */
    dg_value *numbers = dg_edit_count_up_to(edit, dg_edit_size(edit, buffer, DG_BATCH));
    numbers = dg_edit_binary(edit, &dg_op_reshape, numbers,
                             dg_edit_slice(edit, shape, 0, zero, dg_edit_int64(edit, last_axis)));
    numbers = dg_edit_with_list(edit, &dg_op_unsqueeze, numbers, &last_axis, 1);
    numbers = dg_edit_binary(edit, &dg_op_expand, numbers, shape);

    dg_value *rows = dg_edit_add(
        edit, &(dg_node_spec){&dg_op_gather_elements, {numbers, sources}, {DG_INT("axis", 1)}});
    rows = dg_edit_add(edit, &(dg_node_spec){&dg_op_flatten, {rows}, {DG_INT("axis", last_axis)}});
    rows = dg_edit_with_list(edit, &dg_op_unsqueeze, rows, &(int64_t){1}, 1);

    dg_value *n_heads = dg_edit_size(edit, buffer, DG_HEADS);
    dg_value *heads = dg_edit_count_up_to(edit, n_heads);
    heads = dg_edit_with_list(edit, &dg_op_unsqueeze, heads, &(int64_t){1}, 1);
    rows = dg_edit_binary(edit, &dg_op_add, dg_edit_binary(edit, &dg_op_mul, rows, n_heads), heads);
    rows = dg_edit_binary(edit, &dg_op_mul, rows, dg_edit_size(edit, buffer, DG_LENGTH));
    return dg_edit_binary(edit, &dg_op_add, rows, dg_edit_count_up_to(edit, past));
}

/* The tokens of a buffer that came before this step. */
static dg_value *past_in(dg_edit *edit, const dg_node *node, dg_value *buffer)
{
    if (!dg_input(node, BEAMS)) {
        dg_value *past = count_past(edit, node);
        return dg_edit_slice(edit, buffer, DG_LENGTH, dg_edit_int64(edit, 0), past);
    }

    dg_value *rows = follow_beams(edit, node, buffer);
    dg_value *all =
        dg_edit_add(edit, &(dg_node_spec){&dg_op_flatten, {buffer}, {DG_INT("axis", DG_DEPTH)}});
    return dg_edit_binary(edit, &dg_op_gather, all, rows);
}

static dg_value *with_new_tokens(dg_edit *edit, const dg_node *node, dg_value *buffer, dg_value *x)
{
    dg_value *past = count_past(edit, node);
    dg_value *starts =
        dg_edit_binary(edit, &dg_op_expand, past, dg_edit_size(edit, buffer, DG_BATCH));

    x = has_cached_keys(node) ? x : dg_edit_split_heads(edit, node, x);
    x = dg_edit_as_dtype(edit, x, buffer->type.dtype);
    return dg_edit_add(edit, &(dg_node_spec){&dg_op_tensor_scatter, {buffer, x, starts}});
}

/* ---- The whole ---- */

static dg_value *expand(dg_edit *edit, const dg_node *node)
{
    dg_value *qkv[V + 1], *outputs[SCORES + 1] = {0};

    for (int i = Q; i <= V; i++)
        qkv[i] = dg_edit_widened(edit, unpacked(edit, node, i));
    if (dg_input(node, BIAS))
        add_bias(edit, node, qkv);

    dg_multi_head parts = {node,
                           qkv[Q],
                           qkv[K],
                           qkv[V],
                           dg_input(node, PADDING),
                           .score_bias = dg_input(node, SCORE_BIAS),
                           .past = {dg_input(node, PAST_KEY), dg_input(node, PAST_VALUE)},
                           .n_outputs = node->n_outputs,
                           .gives_scores = dg_output_is_needed(node, SCORES)};
    for (int i = 0; i < 2 && has_buffers(node); i++)
        parts.past[i] = past_in(edit, node, parts.past[i]);
    dg_edit_multi_head(edit, &parts, outputs);
    for (int i = 0; i < 2 && has_buffers(node); i++)
        outputs[PRESENT_KEY + i] =
            with_new_tokens(edit, node, dg_input(node, PAST_KEY + i), qkv[K + i]);
    for (int i = PRESENT_KEY; i < node->n_outputs; i++)
        dg_edit_replace_output(edit, node, i, outputs[i]);
    return dg_edit_as_dtype(edit, outputs[Y], dg_input(node, Q)->type.dtype);
}

const dg_op_def dg_op_multi_head_attention = {
    .name = "MultiHeadAttention",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "Multi-head attention, with the projections' bias and a padding mask",
    .since_opset = 1,
    .inputs = DG_PORTS({"query", DG_TYPES_AS_FLOAT32, 'T'},
                       {"key", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL},
                       {"value", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL},
                       {"bias", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL},
                       {"key_padding_mask", DG_TYPE(DG_INT32), .flags = DG_OPTIONAL},
                       {"attention_bias", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL},
                       {"past_key", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL},
                       {"past_value", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL},
                       {"past_sequence_length", DG_TYPE(DG_INT32), .flags = DG_OPTIONAL},
                       {"cache_indirection", DG_TYPE(DG_INT32), .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"output", DG_TYPES_AS_FLOAT32},
                        {"present_key", DG_TYPES_AS_FLOAT32, .flags = DG_OPTIONAL},
                        {"present_value", DG_TYPES_AS_FLOAT32, .flags = DG_OPTIONAL},
                        {"qk", DG_TYPES_AS_FLOAT32, .flags = DG_OPTIONAL}),
    .attrs = DG_ATTRS(DG_MULTI_HEAD_ATTRS),
    .expand = expand,
    .infer = check_forms,
};
