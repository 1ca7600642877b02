/* TransData: between a plain format and a tiled one. */
#include "kernels/move/relayout.h"
#include "ops/common.h"
#include "tensor/format.h"

struct conversion {
    dg_format plain, tiled;
    bool tiles; /* the source is the plain side */
};

static dg_status conversion_of(const dg_node *node, struct conversion *conversion, dg_error *err)
{
    dg_format from, to;

    *conversion = (struct conversion){0};
    if (dg_format_from_name(dg_attr_string(node, "src_format"), &from, err) != DG_OK ||
        dg_format_from_name(dg_attr_string(node, "dst_format"), &to, err) != DG_OK)
        return dg_node_blame(err, node);

    bool tiles = dg_format_is_tiled(to);
    *conversion = (struct conversion){tiles ? from : to, tiles ? to : from, tiles};
    if (dg_format_is_tiled(from) == tiles ||
        !dg_format_accepts_origin(conversion->tiled, conversion->plain))
        return dg_node_fail(err, DG_ERR_UNSUPPORTED, node, "there is no conversion from %s to %s",
                            dg_format_name(from), dg_format_name(to));
    if (dg_attr_int(node, "groups") != 1 || dg_attr_int(node, "src_subformat") != 0 ||
        dg_attr_int(node, "dst_subformat") != 0)
        return dg_node_fail(err, DG_ERR_UNSUPPORTED, node,
                            "groups other than 1, and subformats, are not supported");
    return DG_OK;
}

static dg_type tiled_type(const dg_type *logical, struct conversion conversion, int c0)
{
    dg_type plain = *logical;
    plain.format = conversion.plain;
    return dg_type_tiled(&plain, conversion.tiled, c0);
}

/* The attributes do not give C0, so it is the declared output's, or else the format's own. */
static dg_status infer_tiling(const dg_infer *infer, struct conversion conversion)
{
    const dg_type *src = infer->in[0].type;
    const dg_type *declared = infer->node->outputs[0]->declared;
    dg_type *dst = &infer->out[0].type;

    if (dg_format_is_tiled(src->format))
        return dg_fail(infer->err, DG_ERR_SHAPE, "src_format is %s, but the input is %s",
                       dg_format_name(conversion.plain), dg_format_text(src).text);

    *dst = tiled_type(src, conversion, dg_format_c0(conversion.tiled, src->dtype));
    if (declared && dg_format_is_tiled(declared->format)) {
        dst->c0 = declared->c0;
    } else if (declared && declared->rank > 0 &&
               dg_dim_is_number(declared->dims[declared->rank - 1])) {
        /* Only its C0 counts: its other dims may be names that mean nothing at bind. */
        dg_type storage = dg_type_of_rank(src->dtype, declared->rank);
        storage.dims[storage.rank - 1] = declared->dims[declared->rank - 1];
        return dg_type_adopt_storage(infer->symbols, dst, &storage, infer->err);
    }
    return dg_type_check_format(dst, infer->err);
}

/* Without the declared names: nothing has checked those. */
static dg_type declared_shape(const dg_type *declared, dg_dtype dtype)
{
    dg_type shape = dg_type_of_rank(dtype, declared->rank);
    for (int axis = 0; axis < shape.rank; axis++) {
        if (dg_dim_is_number(declared->dims[axis]))
            shape.dims[axis] = declared->dims[axis];
    }
    return shape;
}

/* Any other declared shape would crop the tensor, or read its padding as data. */
static dg_status keep_logical_shape(const dg_infer *infer)
{
    const dg_type *src = infer->in[0].type;
    const dg_type *declared = infer->node->outputs[0]->declared;
    dg_type shape = declared ? declared_shape(declared, src->dtype) : *src;

    if (dg_shapes_provably_differ(&shape, src))
        return dg_fail(
            infer->err, DG_ERR_SHAPE, "the output is declared as %s, but the input is %s",
            dg_shape_text(infer->symbols, declared).text, dg_type_text(infer->symbols, src).text);
    infer->out[0].type = dg_type_make(src->dtype, src->rank, src->dims);
    return DG_OK;
}

/* The input is a tiled value, which knows its logical shape, or a plain array of its storage. */
static dg_status infer_untiling(const dg_infer *infer, struct conversion conversion)
{
    const dg_type *src = infer->in[0].type;
    const dg_type *declared = infer->node->outputs[0]->declared;
    bool is_nz = dg_format_is_nz(src->format) && dg_format_is_nz(conversion.tiled);

    if (dg_format_is_tiled(src->format) && src->format != conversion.tiled && !is_nz)
        return dg_fail(infer->err, DG_ERR_SHAPE, "src_format is %s, but the input is %s",
                       dg_format_name(conversion.tiled), dg_format_text(src).text);
    if (is_nz || (dg_format_is_tiled(src->format) && src->origin == conversion.plain))
        return keep_logical_shape(infer);
    if (!declared || declared->rank == DG_RANK_UNKNOWN)
        return dg_fail(infer->err, DG_ERR_SHAPE,
                       "the output needs a declared shape, since padding hides the sizes");

    dg_type storage = dg_type_storage(infer->symbols, src);
    dg_type shape = declared_shape(declared, src->dtype);
    dg_type tiled = tiled_type(&shape, conversion, dg_format_c0(conversion.tiled, src->dtype));
    if (storage.rank != DG_RANK_UNKNOWN &&
        (dg_type_adopt_storage(infer->symbols, &tiled, &storage, infer->err) != DG_OK ||
         dg_type_fill_open_dims(&tiled, &storage, infer->err) != DG_OK))
        return infer->err->status;
    infer->out[0].type = dg_type_make(tiled.dtype, tiled.rank, tiled.dims);
    return DG_OK;
}

static dg_status trans_data_infer(const dg_infer *infer)
{
    struct conversion conversion;

    if (conversion_of(infer->node, &conversion, infer->err) != DG_OK)
        return infer->err->status;
    if ((conversion.tiles ? infer_tiling : infer_untiling)(infer, conversion) != DG_OK)
        return dg_node_blame(infer->err, infer->node);
    return DG_OK;
}

static dg_status trans_data_reference(const dg_run *run)
{
    const dg_tensor *src = run->in[0];
    dg_tensor *dst = run->out[0];
    struct conversion conversion;

    if (conversion_of(run->node, &conversion, run->err) != DG_OK)
        return run->err->status;
    if (conversion.tiles) {
        dg_layout layout = dg_type_layout(&dst->type);
        dg_layout_pack(run->machine, &layout, src->data, NULL, dst->data);
    } else {
        dg_type storage = dg_type_storage(NULL, &src->type);
        dg_type tiled = tiled_type(&dst->type, conversion, (int)storage.dims[storage.rank - 1]);
        tiled.format = dg_format_is_tiled(src->type.format) ? src->type.format : tiled.format;
        dg_layout layout = dg_type_layout(&tiled);
        dg_layout_unpack(run->machine, &layout, src->data, dst->data);
    }
    return DG_OK;
}

const dg_op_def dg_op_trans_data = {
    .name = "TransData",
    .domain = DG_DOMAIN_DOUGONG,
    .summary = "Converts between a plain format and a tiled one, such as ND and FRACTAL_NZ",
    .since_opset = 1,
    .inputs = DG_PORTS({"src", DG_TYPES_ALL, .flags = DG_ANY_FORMAT}),
    .outputs = DG_PORTS({"dst", DG_TYPES_ALL}),
    .attrs = DG_ATTRS({DG_STRING("src_format", ""), DG_REQUIRED},
                      {DG_STRING("dst_format", ""), DG_REQUIRED}, {DG_INT("src_subformat", 0)},
                      {DG_INT("dst_subformat", 0)}, {DG_INT("groups", 1)}),
    .why_no_sharding = "a block of a tiled tensor would cut through tiles",
    .infer = trans_data_infer,
    .reference = trans_data_reference,
};
