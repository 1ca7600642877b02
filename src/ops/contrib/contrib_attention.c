/* ONNX Runtime's Attention and QAttention: MultiHeadAttention after the projections, whose weights
 * lie side by side. They become three products, as an exporter writes them. */
#include "ops/attention/multi_head.h"
#include "ops/contrib/contrib.h"

enum { INPUT, WEIGHT, BIAS };
enum { INPUT_SCALE = 3, WEIGHT_SCALE, INPUT_ZERO_POINT = 6, WEIGHT_ZERO_POINT }; /* QAttention's */
enum { Y, PRESENT };
enum { PROJECTIONS = 3, PAST_RANK = 1 + DG_HEAD_RANK };

/* Where the two have the inputs that they share; -1 for none. */
struct ports {
    int mask, past, score_bias;
};

static const struct ports *ports_of(const dg_node *node)
{
    return node->op->variant;
}

/* The columns of the weight for the queries, the keys or the values. */
static int64_t width_of(const dg_node *node, int projection)
{
    const dg_attr *widths = dg_find_attr(node, "qkv_hidden_sizes");
    return widths ? widths->ints[projection] : dg_input(node, WEIGHT)->type.dims[1] / PROJECTIONS;
}

/* ---- Inference ---- */

static dg_status check_widths(const dg_infer *infer)
{
    const dg_type *weight = infer->in[WEIGHT].type;
    const dg_attr *widths = dg_find_attr(infer->node, "qkv_hidden_sizes");
    int64_t heads, left;

    if (weight->rank != 2 || !dg_dim_is_number(weight->dims[1]))
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED,
                             "the weight has shape %s, but must be a matrix of fixed width",
                             dg_shape_text(infer->symbols, weight).text);
    if (dg_read_head_count(infer, "num_heads", &heads) != DG_OK)
        return infer->err->status;
    if (widths && widths->count != PROJECTIONS)
        return dg_infer_fail(infer, DG_ERR_MODEL, "qkv_hidden_sizes has %d values, not 3",
                             widths->count);
    left = weight->dims[1];
    for (int i = 0; i < PROJECTIONS; i++) {
        int64_t width = width_of(infer->node, i);
        if (width < 1 || width > left || width % heads != 0 || (i == 2 && width != left))
            return dg_infer_fail(infer, DG_ERR_SHAPE,
                                 "the weight's %" PRId64 " columns do not make queries, keys and "
                                 "values%s for %" PRId64 " heads",
                                 weight->dims[1], widths ? " of qkv_hidden_sizes" : "", heads);
        left -= width;
    }
    return dg_require_shape(infer, BIAS, 1, &weight->dims[1]);
}

/* [batch or 1, 1] is there only to fill the input. */
static bool is_dummy_mask(const dg_type *mask)
{
    return mask->rank == 2 && mask->dims[1] == 1;
}

/* Whether it has one of the forms that MultiHeadAttention lacks. */
static bool is_own_mask(const dg_infer *infer, const dg_type *mask, dg_dim batch)
{
    if (mask->rank == 1)
        return !dg_dims_provably_differ(mask->dims[0], dg_dim_mul(infer->symbols, batch, 2));
    return is_dummy_mask(mask) || mask->rank == DG_HEAD_RANK;
}

static dg_status attention_infer(const dg_infer *infer)
{
    const struct ports *ports = ports_of(infer->node);
    const dg_type *x = infer->in[INPUT].type, *mask = infer->in[ports->mask].type;
    dg_type past = dg_type_of_rank(x->dtype, PAST_RANK), input = dg_type_of_rank(x->dtype, 3);

    past.dims[0] = 2;
    if (dg_require_default(infer, "do_rotary") != DG_OK ||
        dg_require_default(infer, "past_present_share_buffer") != DG_OK ||
        dg_require_shape(infer, INPUT, input.rank, input.dims) != DG_OK ||
        dg_require_shape(infer, ports->past, past.rank, past.dims) != DG_OK ||
        check_widths(infer) != DG_OK)
        return infer->err->status;
    if (dg_dtype_in(x->dtype, DG_TYPES_8BIT_INT))
        infer->out[Y].type.dtype = infer->out[PRESENT].type.dtype = infer->in[BIAS].type->dtype;

    dg_dim batch = x->rank == 3 ? x->dims[0] : DG_DIM_UNKNOWN, queries = dg_count_tokens(x);
    dg_dim keys = dg_dim_add(infer->symbols, queries, dg_count_tokens(infer->in[ports->past].type));
    return dg_check_multi_head_masks(infer,
                                     mask && is_own_mask(infer, mask, batch) ? -1 : ports->mask,
                                     ports->score_bias, (dg_dim[]){batch, queries, keys});
}

/* ---- Projections ---- */

/* One projection's part of an input that has an element for each column, or else one for all. */
static dg_value *part_of(dg_edit *edit, const dg_node *node, int input, int projection)
{
    dg_value *whole = dg_input(node, input);
    int64_t begin = 0;

    if (!whole || dg_is_one_number(&whole->type))
        return whole;
    for (int i = 0; i < projection; i++)
        begin += width_of(node, i);

    dg_value *first = dg_edit_int64(edit, begin);
    return dg_edit_slice(edit, whole, -1, first,
                         dg_edit_int64(edit, begin + width_of(node, projection)));
}

static dg_value *project(dg_edit *edit, const dg_node *node, dg_value *x, int projection)
{
    dg_value *weight = dg_edit_widened(edit, part_of(edit, node, WEIGHT, projection));
    dg_value *bias = dg_edit_widened(edit, part_of(edit, node, BIAS, projection));

    if (node->op == &dg_op_qattention) {
        dg_node_spec integers = {&dg_op_matmul_integer,
                                 {x, weight, dg_input(node, INPUT_ZERO_POINT),
                                  part_of(edit, node, WEIGHT_ZERO_POINT, projection)}};
        return dg_edit_scaled_product(edit, &integers, dg_input(node, INPUT_SCALE),
                                      part_of(edit, node, WEIGHT_SCALE, projection), bias);
    }

    dg_value *product = dg_edit_binary(edit, &dg_op_matmul, x, weight);
    return bias ? dg_edit_binary(edit, &dg_op_add, product, bias) : product;
}

/* ---- Masks ---- */

/* A list that is twice as long as the batch goes on with each sequence's first key. Only a run may
 * know whether it is. */
static dg_value *find_first_keys(dg_edit *edit, dg_value *x, dg_value *list)
{
    if (x->type.rank == 3 && dg_dims_provably_equal(list->type.dims[0], x->type.dims[0]))
        return NULL;

    dg_value *batch = dg_edit_size(edit, x, 0);
    dg_value *twice = dg_edit_binary(edit, &dg_op_add, batch, batch);
    dg_value *has_them = dg_edit_binary(edit, &dg_op_equal, dg_edit_size(edit, list, 0), twice);
    dg_value *long_enough =
        dg_edit_add(edit, &(dg_node_spec){&dg_op_concat, {list, list}, {DG_INT("axis", 0)}});
    dg_value *firsts = dg_edit_slice(edit, long_enough, 0, batch, twice);
    return dg_edit_binary(edit, &dg_op_mul, firsts, dg_edit_as_dtype(edit, has_them, DG_INT32));
}

/* [batch, 1, positions, positions] has room for the longest sequence. */
static dg_value *rows_of_step(dg_edit *edit, const dg_multi_head *parts, dg_value *mask)
{
    dg_value *zero = dg_edit_int64(edit, 0), *past = parts->past[0];
    dg_value *end = dg_edit_count_tokens(edit, parts->k, past);

    mask = dg_edit_with_list(edit, &dg_op_squeeze, mask, &(int64_t){1}, 1);
    mask = dg_edit_slice(edit, mask, 1, past ? dg_edit_count_tokens(edit, past, NULL) : zero, end);
    return dg_edit_slice(edit, mask, 2, zero, end);
}

static void set_masks(dg_edit *edit, const dg_node *node, dg_multi_head *parts)
{
    const struct ports *ports = ports_of(node);
    dg_value *mask = dg_input(node, ports->mask);

    if (ports->score_bias >= 0)
        parts->score_bias = dg_input(node, ports->score_bias);
    if (!mask || is_dummy_mask(&mask->type))
        return;
    parts->padding = mask->type.rank == DG_HEAD_RANK ? rows_of_step(edit, parts, mask) : mask;
    if (mask->type.rank == 1)
        parts->first_keys = find_first_keys(edit, dg_input(node, INPUT), mask);
}

/* ---- The whole. The past and the present are keys and values, stacked. ---- */

static dg_value *stack(dg_edit *edit, dg_value *const halves[2], dg_dtype dtype)
{
    dg_node_spec both = {&dg_op_concat, .attrs = {DG_INT("axis", 0)}};

    for (int i = 0; i < 2; i++)
        both.in[i] = dg_edit_with_list(edit, &dg_op_unsqueeze,
                                       dg_edit_as_dtype(edit, halves[i], dtype), &(int64_t){0}, 1);
    return dg_edit_add(edit, &both);
}

static dg_value *expand_attention(dg_edit *edit, const dg_node *node)
{
    const dg_dtype dtype = node->outputs[Y]->type.dtype;
    dg_value *x = dg_edit_widened(edit, dg_input(node, INPUT));
    dg_value *past = dg_input(node, ports_of(node)->past), *outputs[4] = {0};
    dg_multi_head parts = {node, .n_outputs = past || dg_output_is_needed(node, PRESENT) ? 3 : 1};

    parts.q = project(edit, node, x, 0);
    parts.k = project(edit, node, x, 1);
    parts.v = project(edit, node, x, 2);
    for (int i = 0; past && i < 2; i++)
        parts.past[i] =
            dg_edit_binary(edit, &dg_op_gather, past, dg_edit_scalar(edit, DG_INT64, i));
    set_masks(edit, node, &parts);
    dg_edit_multi_head(edit, &parts, outputs);
    if (dg_output_is_needed(node, PRESENT))
        dg_edit_replace(edit, node->outputs[PRESENT], stack(edit, outputs + 1, dtype));
    return dg_edit_as_dtype(edit, outputs[Y], dtype);
}

// clang-format off
#define ATTRS DG_MULTI_HEAD_ATTRS, {DG_INT("do_rotary", 0)}, {DG_INT("past_present_share_buffer", 0)}
#define OUTPUTS {"output", DG_TYPES_AS_FLOAT32}, {"present", DG_TYPES_AS_FLOAT32, .flags = DG_OPTIONAL}
// clang-format on

const dg_op_def dg_op_microsoft_attention = {
    .name = "Attention",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "Self-attention with its three projections, a padding mask and a KV cache",
    .since_opset = 1,
    .inputs = DG_PORTS({"input", DG_TYPES_AS_FLOAT32, 'T'}, {"weights", DG_TYPES_AS_FLOAT32, 'T'},
                       {"bias", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL},
                       {"mask_index", DG_TYPE(DG_INT32), .flags = DG_OPTIONAL},
                       {"past", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL},
                       {"attention_bias", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL},
                       DG_REFUSED_PORT("past_sequence_length")),
    .outputs = DG_PORTS(OUTPUTS),
    .attrs = DG_ATTRS(ATTRS, DG_LIST_ATTR("qkv_hidden_sizes"), {DG_INT("rotary_embedding_dim", 0)}),
    .variant = &(const struct ports){.mask = 3, .past = 4, .score_bias = 5},
    .expand = expand_attention,
    .infer = attention_infer,
};

const dg_op_def dg_op_qattention = {
    .name = "QAttention",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "ONNX Runtime's Attention, with projections in 8 bits",
    .since_opset = 1,
    .inputs =
        DG_PORTS({"input", DG_TYPES_8BIT_INT, 'A'}, {"weight", DG_TYPES_8BIT_INT, 'B'},
                 {"bias", DG_TYPES_AS_FLOAT32, 'T'}, {"input_scale", DG_TYPES_AS_FLOAT32, 'T'},
                 {"weight_scale", DG_TYPES_AS_FLOAT32, 'T'},
                 {"mask_index", DG_TYPE(DG_INT32), .flags = DG_OPTIONAL},
                 {"input_zero_point", DG_TYPES_8BIT_INT, 'A', DG_OPTIONAL},
                 {"weight_zero_point", DG_TYPES_8BIT_INT, 'B', DG_OPTIONAL},
                 {"past", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL}),
    .outputs = DG_PORTS(OUTPUTS),
    .attrs = DG_ATTRS(ATTRS),
    .variant = &(const struct ports){.mask = 5, .past = 8, .score_bias = -1},
    .expand = expand_attention,
    .infer = attention_infer,
};
