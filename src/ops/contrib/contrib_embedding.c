/* ONNX Runtime's EmbedLayerNormalization, which is all of BERT's embedding, and its 8-bit form. */
#include "ops/common.h"

enum { IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, GAMMA, BETA, MASK, POSITION_IDS };
/* In 8 bits the mask is followed by a scale for each of WORDS to BETA, and then by zero points. */
enum { SCALES = MASK + 1 - WORDS, ZERO_POINTS = SCALES + BETA + 1 - WORDS };
enum { Y, LENGTHS, SUM };

static bool is_quantised(const dg_node *node)
{
    return node->op == &dg_op_qembed_layer_normalization;
}

static dg_status embedding_infer(const dg_infer *infer)
{
    const dg_operand *in = infer->in;
    const dg_type any = dg_type_of_rank(DG_INT32, 2);
    const dg_dim *tokens = in[IDS].type->rank == 2 ? in[IDS].type->dims : any.dims;
    dg_dim width = in[WORDS].type->rank == 2 ? in[WORDS].type->dims[1] : DG_DIM_UNKNOWN;

    if (!in[SEGMENT_IDS].type != !in[SEGMENTS].type)
        return dg_infer_fail(infer, DG_ERR_MODEL, "segment_ids and their table must come together");
    for (int i = IDS; i <= MASK; i++) {
        const dg_dim table[] = {DG_DIM_UNKNOWN, width};
        bool is_row = i == GAMMA || i == BETA, is_table = i >= WORDS && i <= SEGMENTS;
        if (dg_require_shape(infer, i, 2 - is_row,
                             is_row     ? &width
                             : is_table ? table
                                        : tokens) != DG_OK)
            return infer->err->status;
    }
    if (is_quantised(infer->node))
        infer->out[Y].type.dtype = DG_FLOAT32;
    else
        infer->out[Y].type.dtype = infer->out[SUM].type.dtype = in[WORDS].type->dtype;
    return DG_OK;
}

/* In float32: a parameter, or the rows of it that `indices` names. */
static dg_value *parameter(dg_edit *edit, const dg_node *node, int input, dg_value *indices)
{
    dg_value *x = dg_input(node, input);

    if (indices)
        x = dg_edit_binary(edit, &dg_op_gather, x, indices);
    if (!is_quantised(node))
        return dg_edit_widened(edit, x);
    return dg_edit_add(edit, &(dg_node_spec){&dg_op_dequantize_linear,
                                             {x, dg_input(node, SCALES + input),
                                              dg_input(node, ZERO_POINTS + input)}});
}

static dg_value *add_embeddings(dg_edit *edit, const dg_node *node)
{
    dg_value *ids = dg_input(node, IDS), *segments = dg_input(node, SEGMENT_IDS);
    dg_value *positions = is_quantised(node) ? NULL : dg_input(node, POSITION_IDS);
    dg_value *sum = parameter(edit, node, WORDS, ids);

    if (!positions)
        positions = dg_edit_count_up_to(edit, dg_edit_size(edit, ids, 1));
    sum = dg_edit_binary(edit, &dg_op_add, sum, parameter(edit, node, POSITIONS, positions));
    if (segments)
        sum = dg_edit_binary(edit, &dg_op_add, sum, parameter(edit, node, SEGMENTS, segments));
    return sum;
}

/* The ones in each row of the mask. Without a mask, zeros. */
static dg_value *count_tokens(dg_edit *edit, const dg_node *node)
{
    dg_value *mask = dg_input(node, MASK);

    if (!mask) {
        dg_value *batch = dg_edit_size(edit, dg_input(node, IDS), 0);
        return dg_edit_binary(edit, &dg_op_expand, dg_edit_scalar(edit, DG_INT32, 0), batch);
    }

    dg_value *ones = dg_edit_binary(edit, &dg_op_equal, mask, dg_edit_scalar(edit, DG_INT32, 1));
    return dg_edit_add(
        edit, &(dg_node_spec){&dg_op_reduce_sum,
                              {dg_edit_as_dtype(edit, ones, DG_INT32), dg_edit_int64(edit, 1)},
                              {DG_INT("keepdims", 0)}});
}

static dg_value *expand_embedding(dg_edit *edit, const dg_node *node)
{
    dg_node_spec norm = {
        &dg_op_layer_normalization, {add_embeddings(edit, node)}, {*dg_get_attr(node, "epsilon")}};

    norm.in[1] = parameter(edit, node, GAMMA, NULL);
    norm.in[2] = parameter(edit, node, BETA, NULL);
    dg_edit_replace_output(edit, node, SUM, norm.in[0]);
    if (dg_output_is_needed(node, LENGTHS))
        dg_edit_replace(edit, node->outputs[LENGTHS], count_tokens(edit, node));
    return dg_edit_as_dtype(edit, dg_edit_add(edit, &norm), node->outputs[Y]->type.dtype);
}

#define INT32 DG_TYPE(DG_INT32)
#define FLOAT32 DG_TYPE(DG_FLOAT32)

const dg_op_def dg_op_embed_layer_normalization = {
    .name = "EmbedLayerNormalization",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "The layer norm of the sum of word, position and segment embeddings",
    .since_opset = 1,
    .inputs = DG_PORTS({"input_ids", INT32}, {"segment_ids", INT32, .flags = DG_OPTIONAL},
                       {"word_embedding", DG_TYPES_AS_FLOAT32, 'T'},
                       {"position_embedding", DG_TYPES_AS_FLOAT32, 'T'},
                       {"segment_embedding", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL},
                       {"gamma", DG_TYPES_AS_FLOAT32, 'T'}, {"beta", DG_TYPES_AS_FLOAT32, 'T'},
                       {"mask", INT32, .flags = DG_OPTIONAL},
                       {"position_ids", INT32, .flags = DG_OPTIONAL}),
    .outputs =
        DG_PORTS({"output", DG_TYPES_AS_FLOAT32}, {"mask_index", INT32, .flags = DG_OPTIONAL},
                 {"embedding_sum", DG_TYPES_AS_FLOAT32, .flags = DG_OPTIONAL}),
    /* The second only tells ONNX Runtime's own inference whether there is a mask_index. */
    .attrs = DG_ATTRS({DG_FLOAT("epsilon", 1e-12F)}, {DG_INT("mask_index_type", 1)}),
    .expand = expand_embedding,
    .infer = embedding_infer,
};

const dg_op_def dg_op_qembed_layer_normalization = {
    .name = "QEmbedLayerNormalization",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "EmbedLayerNormalization with parameters in 8 bits",
    .since_opset = 1,
    .inputs = DG_PORTS(
        {"input_ids", INT32}, {"segment_ids", INT32, .flags = DG_OPTIONAL},
        {"word_embedding_quant", DG_TYPES_8BIT_INT},
        {"position_embedding_quant", DG_TYPES_8BIT_INT},
        {"segment_embedding", DG_TYPES_8BIT_INT, .flags = DG_OPTIONAL},
        {"gamma_quant", DG_TYPES_8BIT_INT}, {"beta_quant", DG_TYPES_8BIT_INT},
        {"mask", INT32, .flags = DG_OPTIONAL}, {"word_embedding_scale", FLOAT32},
        {"position_embedding_scale", FLOAT32},
        {"segment_embedding_scale", FLOAT32, .flags = DG_OPTIONAL}, {"gamma_scale", FLOAT32},
        {"beta_scale", FLOAT32}, {"word_embedding_zero_point", DG_TYPES_8BIT_INT},
        {"position_embedding_zero_point", DG_TYPES_8BIT_INT},
        {"segment_embedding_zero_point", DG_TYPES_8BIT_INT, .flags = DG_OPTIONAL},
        {"gamma_zero_point", DG_TYPES_8BIT_INT}, {"beta_zero_point", DG_TYPES_8BIT_INT}),
    .outputs =
        DG_PORTS({"layernorm_out", FLOAT32}, {"mask_index_out", INT32, .flags = DG_OPTIONAL}),
    .attrs = DG_ATTRS({DG_FLOAT("epsilon", 1e-12F)}, {DG_INT("mask_index_type", 1)}),
    .expand = expand_embedding,
    .infer = embedding_infer,
};
