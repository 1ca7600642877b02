/* DequantizePacked: ONNX's own spelling of a tensor in one of GGUF's types. It is read as a
 * DequantizeBlocks, so a product keeps such a weight packed. */
#include "ops/quant/dequantize_blocks.h"

#include <strings.h>

/* NULL unless it is one that Dougong has. */
static const dg_quant_type *type_of(const dg_node *node)
{
    static const char prefix[] = "gguf:";
    const char *format = dg_attr_string(node, "format");

    for (int i = 0; strncmp(format, prefix, strlen(prefix)) == 0 && i < DG_N_QUANT_TYPES; i++) {
        if (strcasecmp(format + strlen(prefix), dg_quant_types[i].name) == 0)
            return &dg_quant_types[i];
    }
    return NULL;
}

static dg_status packed_infer(const dg_infer *infer)
{
    const dg_quant_type *type = type_of(infer->node);
    const dg_attr *shape = dg_get_attr(infer->node, "shape");
    dg_type *y = &infer->out[0].type;
    dg_dtype dtype;

    if (!type)
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED, "format \"%s\" is not supported",
                             dg_attr_string(infer->node, "format"));
    if (dg_read_dtype(infer, "output_dtype", DG_TYPES_FLOAT, &dtype) != DG_OK ||
        dg_check_rank_limit(infer, shape->count + 1) != DG_OK)
        return infer->err->status;

    *y = dg_type_make(dtype, shape->count, shape->ints);
    if (y->rank == 0 || !dg_type_is_static(y) || y->dims[y->rank - 1] % type->elements != 0)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "shape %s does not end in whole blocks of %d",
                             dg_shape_text(NULL, y).text, type->elements);
    if (dg_type_check_size(y, infer->err) != DG_OK)
        return dg_node_blame(infer->err, infer->node);
    return dg_require_shape(infer, 0, 1,
                            &(dg_dim){dg_type_count(y) / type->elements * type->bytes});
}

static dg_value *expand_packed(dg_edit *edit, const dg_node *node)
{
    const dg_quant_type *type = type_of(node);
    const dg_type *y = &node->outputs[0]->type;
    int64_t depth = y->dims[y->rank - 1];
    if (dg_type_count(y) == 0)
        return dg_edit_add(edit, &(dg_node_spec){&dg_op_identity, {dg_edit_filled(edit, y, 0)}});

    dg_type blocks = *y;
    blocks.dims[blocks.rank - 1] = depth / type->elements;
    blocks.dims[blocks.rank++] = type->bytes;
    dg_value *shape = dg_edit_int64s(edit, blocks.dims, blocks.rank);
    dg_value *records =
        dg_edit_add(edit, &(dg_node_spec){&dg_op_reshape, {dg_input(node, 0), shape}});
    return dg_edit_as_dtype(edit, dg_edit_dequantise(edit, records, type, depth), y->dtype);
}

const dg_op_def dg_op_dequantize_packed = {
    .name = "DequantizePacked",
    .summary = "Dequantises a flat list of bytes in one of GGUF's types",
    .since_opset = 29,
    .inputs = DG_PORTS({"x", DG_TYPE(DG_UINT8)}),
    .outputs = DG_PORTS({"y", DG_TYPES_FLOAT}),
    .attrs = DG_ATTRS({DG_STRING("format", ""), DG_REQUIRED},
                      {{"shape", DG_ATTR_INTS}, DG_REQUIRED}, {DG_INT("output_dtype", DG_FLOAT32)}),
    .infer = packed_infer,
    .expand = expand_packed,
};
