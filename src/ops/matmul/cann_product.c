/* The definitions and the inference of the family that ops/matmul/cann_product.h describes. */
#include "ops/matmul/cann_product.h"

#include "kernels/quant/quantize.h"

#define F32 DG_TYPE(DG_FLOAT32)
#define FLOATS DG_TYPES_AS_FLOAT32
#define E8M0 DG_TYPE(DG_FLOAT8_E8M0)
#define INTEGER_CODES (DG_TYPE(DG_INT8) | DG_TYPE(DG_INT4))
#define CODES (DG_TYPES_ROW_QUANT | DG_TYPE(DG_INT4) | DG_TYPE(DG_FLOAT4_E2M1))
#define RESULTS (FLOATS | DG_TYPE(DG_INT8) | DG_TYPE(DG_INT32))
// clang-format off
#define OPTIONAL(name, dtypes) {(name), (dtypes), .flags = DG_OPTIONAL}
// clang-format on

enum { GROUP_SIZE_BITS = 16 };

static bool has_float_rows(const dg_node *node)
{
    return dg_dtype_in(dg_input(node, 0)->type.dtype, FLOATS);
}

/* ---- Grids of scales ---- */

/* What the attributes say of the blocks along K (0), N (1) or M (2); 0 leaves it to the shapes. */
static int64_t given_block(const dg_node *node, int field)
{
    if (node->op == &dg_op_weight_quant_batch_matmul_v2) {
        int64_t depth = dg_attr_int(node, "antiquant_group_size");
        return field > 0 ? 1 : depth > 0 ? depth : DG_WHOLE_AXIS;
    }
    int64_t sizes = dg_max(dg_attr_int(node, "group_size"), 0);
    return sizes >> (field * GROUP_SIZE_BITS) & ((1 << GROUP_SIZE_BITS) - 1);
}

static int64_t block_by_shapes(dg_dim extent, dg_dim n_blocks, int64_t if_not_fixed)
{
    if (n_blocks == 1)
        return DG_WHOLE_AXIS;
    if (!dg_dim_is_number(extent) || !dg_dim_is_number(n_blocks))
        return if_not_fixed;
    if (n_blocks == extent)
        return 1;
    return n_blocks > 0 && extent % n_blocks == 0 ? extent / n_blocks : 0;
}

dg_scale_grid dg_scale_grid_of(const dg_node *node, int side, const dg_type *factor,
                               const dg_type *scale)
{
    bool k_is_last = !!dg_attr_int(node, dg_cann_product_of(node)->factors[side].flag) == side;
    dg_scale_grid grid = {factor->rank - 2 + k_is_last, factor->rank - 1 - k_is_last};

    if (!scale)
        return grid;
    grid.has_pairs = scale->rank > factor->rank;
    grid.k_block = given_block(node, 0);
    grid.outer_block = given_block(node, 2 - side);
    if (!grid.k_block && scale->dtype == DG_FLOAT8_E8M0)
        grid.k_block = DG_MX_RUN;
    if (!grid.k_block)
        grid.k_block = block_by_shapes(factor->dims[grid.k_axis], scale->dims[grid.k_axis], 0);
    if (!grid.outer_block)
        grid.outer_block =
            block_by_shapes(factor->dims[grid.outer_axis], scale->dims[grid.outer_axis], 1);
    return grid;
}

/* ---- Inference ---- */

static const char *port_name(const dg_infer *infer, int input)
{
    return infer->node->op->inputs[input].name;
}

static const dg_type *term_type(const dg_infer *infer, int input)
{
    return input > 0 ? infer->in[input].type : NULL;
}

static dg_dim count_blocks(const dg_infer *infer, dg_dim extent, int64_t block)
{
    return block >= DG_WHOLE_AXIS ? 1 : dg_dim_ceil_div(infer->symbols, extent, block);
}

static dg_status check_grid(const dg_infer *infer, int side, int input)
{
    const dg_type *factor = infer->in[side].type, *scale = infer->in[input].type;
    bool may_have_pairs = scale->dtype == DG_FLOAT8_E8M0 && !has_float_rows(infer->node);

    if (dg_dtype_in(scale->dtype, DG_TYPES_PACKED_SCALE))
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED, "%s is %s, and so must have rank 1",
                             port_name(infer, input), dg_dtype_name(scale->dtype));
    if (scale->rank != factor->rank && !(may_have_pairs && scale->rank == factor->rank + 1))
        return dg_infer_fail(infer, DG_ERR_SHAPE, "%s has rank %d, but %s has rank %d",
                             port_name(infer, input), scale->rank, port_name(infer, side),
                             factor->rank);

    dg_scale_grid grid = dg_scale_grid_of(infer->node, side, factor, scale);
    if (!grid.k_block || !grid.outer_block)
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "%s of shape %s does not evenly divide %s of shape %s, so group_size "
                             "must give its blocks",
                             port_name(infer, input), dg_shape_text(infer->symbols, scale).text,
                             port_name(infer, side), dg_shape_text(infer->symbols, factor).text);

    dg_type needed = *factor;
    dg_dim *depth = &needed.dims[grid.k_axis], *outer = &needed.dims[grid.outer_axis];
    *depth = count_blocks(infer, *depth, grid.k_block * (grid.has_pairs ? 2 : 1));
    *outer = count_blocks(infer, *outer, grid.outer_block);
    if (grid.has_pairs)
        needed.dims[needed.rank++] = 2;
    return dg_is_one_number(scale) && !grid.has_pairs
               ? DG_OK
               : dg_require_shape(infer, input, needed.rank, needed.dims);
}

/* Gives its number of rows or columns, and its depth. */
static dg_status check_factor(const dg_infer *infer, int side, dg_dim *outer, dg_dim *depth)
{
    const dg_cann_factor *terms = &dg_cann_product_of(infer->node)->factors[side];
    const dg_type *factor = infer->in[side].type, *scale = term_type(infer, terms->scale);
    const dg_type *offset = term_type(infer, terms->offset);

    if (factor->rank < 2)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "%s has shape %s, but needs a rank of 2 or more",
                             port_name(infer, side), dg_shape_text(infer->symbols, factor).text);

    dg_scale_grid axes = dg_scale_grid_of(infer->node, side, factor, NULL);
    *outer = factor->dims[axes.outer_axis];
    *depth = factor->dims[axes.k_axis];
    if (!scale)
        return DG_OK;
    if (scale->rank == DG_RANK_UNKNOWN || (offset && offset->rank == DG_RANK_UNKNOWN))
        return dg_infer_fail(
            infer, DG_ERR_SHAPE, "%s has an unknown rank",
            port_name(infer, scale->rank == DG_RANK_UNKNOWN ? terms->scale : terms->offset));
    if (offset && dg_require_shape(infer, terms->offset, scale->rank, scale->dims) != DG_OK)
        return infer->err->status;
    if (scale->rank > 1 || scale->dtype == DG_FLOAT8_E8M0)
        return check_grid(infer, side, terms->scale);
    return dg_is_one_number(scale) ? DG_OK : dg_require_shape(infer, terms->scale, 1, outer);
}

static dg_status infer_shape(const dg_infer *infer, dg_type *y)
{
    dg_type batches[2];
    dg_dim outer[2] = {0}, depth[2] = {0};

    for (int side = 0; side < 2; side++) {
        if (check_factor(infer, side, &outer[side], &depth[side]) != DG_OK)
            return infer->err->status;
        batches[side] =
            dg_type_make(y->dtype, infer->in[side].type->rank - 2, infer->in[side].type->dims);
    }
    if (dg_dims_provably_differ(depth[0], depth[1]))
        return dg_infer_fail(infer, DG_ERR_SHAPE, "K is %" PRId64 " in %s, but %" PRId64 " in %s",
                             depth[0], port_name(infer, 0), depth[1], port_name(infer, 1));
    *y = batches[0];
    if (dg_broadcast_into(infer, y, &batches[1]) != DG_OK)
        return infer->err->status;
    y->dims[y->rank++] = outer[0];
    y->dims[y->rank++] = outer[1];
    return DG_OK;
}

static dg_status infer_dtype(const dg_infer *infer, dg_dtype *dtype)
{
    const dg_node *node = infer->node;
    const dg_cann_product *product = dg_cann_product_of(node);

    if (has_float_rows(node)) {
        *dtype = term_type(infer, product->y_scale) ? DG_INT8 : infer->in[0].type->dtype;
        if (node->op == &dg_op_batch_matmul_v2)
            return dg_require_default(infer, "offset_x");
        return dg_attr_int(node, "dtype") == -1
                   ? DG_OK
                   : dg_read_cann_dtype(infer, "dtype", DG_TYPE(*dtype), dtype);
    }

    const dg_type *bias = term_type(infer, product->bias);
    bool has_integer_sums = !bias || bias->dtype == DG_INT32;
    for (int side = 0; side < 2; side++) {
        const dg_type *scale = term_type(infer, product->factors[side].scale);
        has_integer_sums &=
            dg_dtype_in(infer->in[side].type->dtype, INTEGER_CODES) && (!scale || scale->rank <= 1);
    }
    return dg_read_cann_dtype(infer, "dtype", has_integer_sums ? RESULTS : FLOATS, dtype);
}

static dg_status product_infer(const dg_infer *infer)
{
    const dg_cann_product *product = dg_cann_product_of(infer->node);
    const int terms[] = {product->bias, product->y_scale, product->y_offset};
    dg_type *y = &infer->out[0].type;

    if (infer_dtype(infer, &y->dtype) != DG_OK || infer_shape(infer, y) != DG_OK)
        return infer->err->status;
    for (size_t i = 0; i < DG_COUNT(terms); i++) {
        const dg_type *term = term_type(infer, terms[i]);
        if (term && dg_check_broadcasts_to(infer, port_name(infer, terms[i]), term, y) != DG_OK)
            return infer->err->status;
    }
    return DG_OK;
}

/* ---- Definitions ---- */

#define FAMILY(...)                                                             \
    .domain = DG_DOMAIN_DOUGONG, .since_opset = 1, .infer = product_infer,      \
    .decompose = dg_decompose_cann_product, .variant = &(const dg_cann_product) \
    {                                                                           \
        __VA_ARGS__                                                             \
    }

const dg_op_def dg_op_batch_matmul_v2 = {
    .name = "BatchMatMulV2",
    .summary = "Matmul: x1 @ x2 + bias, where either may be transposed",
    .inputs = DG_PORTS({"x1", FLOATS, 'T'}, {"x2", FLOATS, 'T', DG_TAKES_NZ},
                       OPTIONAL("bias", FLOATS), DG_REFUSED_PORT("offset_w")),
    .outputs = DG_PORTS({"y", FLOATS}),
    .attrs = DG_ATTRS({DG_INT("adj_x1", 0)}, {DG_INT("adj_x2", 0)}, {DG_INT("offset_x", 0)}),
    FAMILY({{"adj_x1"}, {"adj_x2"}}, .bias = 2),
};

const dg_op_def dg_op_quant_batch_matmul_v3 = {
    .name = "QuantBatchMatmulV3",
    .summary = "Matmul of two quantised matrices, with a scaled result",
    .inputs = DG_PORTS({"x1", CODES}, {"x2", CODES, .flags = DG_TAKES_NZ},
                       {"scale", F32 | DG_TYPE(DG_BFLOAT16) | E8M0 | DG_TYPES_PACKED_SCALE},
                       OPTIONAL("offset", F32), OPTIONAL("bias", FLOATS | DG_TYPE(DG_INT32)),
                       OPTIONAL("pertoken_scale", F32 | E8M0)),
    .outputs = DG_PORTS({"y", RESULTS}),
    .attrs = DG_ATTRS({DG_INT("dtype", 0), DG_REQUIRED}, {DG_INT("transpose_x1", 0)},
                      {DG_INT("transpose_x2", 0)}, {DG_INT("group_size", 0)}),
    FAMILY({{"transpose_x1", 5}, {"transpose_x2", 2}}, .bias = 4, .y_offset = 3),
};

const dg_op_def dg_op_quant_batch_matmul_v4 = {
    .name = "QuantBatchMatmulV4",
    .summary = "QuantBatchMatmulV3, with 16-bit scales for groups and a scale for the result",
    .inputs = DG_PORTS(
        {"x1", CODES}, {"x2", CODES, .flags = DG_TAKES_NZ},
        OPTIONAL("bias", FLOATS | DG_TYPE(DG_INT32)), OPTIONAL("x1_scale", F32 | E8M0),
        OPTIONAL("x2_scale", FLOATS | E8M0 | DG_TYPES_PACKED_SCALE),
        OPTIONAL("y_scale", DG_TYPES_PACKED_SCALE), DG_REFUSED_PORT("x1_offset"),
        OPTIONAL("x2_offset", F32), DG_REFUSED_PORT("y_offset"), DG_REFUSED_PORT("x2_table")),
    .outputs = DG_PORTS({"y", RESULTS}),
    .attrs = DG_ATTRS({DG_INT("dtype", 0), DG_REQUIRED}, {DG_INT("compute_type", -1)},
                      {DG_INT("transpose_x1", 0)}, {DG_INT("transpose_x2", 0)},
                      {DG_INT("group_size", -1)}),
    FAMILY({{"transpose_x1", 3}, {"transpose_x2", 4}}, .bias = 2, .y_scale = 5, .y_offset = 7),
};

const dg_op_def dg_op_weight_quant_batch_matmul_v2 = {
    .name = "WeightQuantBatchMatmulV2",
    .summary =
        "Matmul: x @ ((weight + offset) * scale) + bias, for 16-bit x and a quantised weight",
    .inputs = DG_PORTS({"x", DG_TYPES_HALF, 'T'},
                       {"weight", CODES & ~DG_TYPE(DG_FLOAT8_E5M2), .flags = DG_TAKES_NZ},
                       {"antiquant_scale", DG_TYPES_HALF | E8M0},
                       {"antiquant_offset", DG_TYPES_HALF, 'T', DG_OPTIONAL},
                       OPTIONAL("quant_scale", F32 | DG_TYPES_PACKED_SCALE),
                       OPTIONAL("quant_offset", F32), OPTIONAL("bias", FLOATS)),
    .outputs = DG_PORTS({"y", DG_TYPES_HALF | DG_TYPE(DG_INT8)}),
    .attrs = DG_ATTRS({DG_INT("transpose_x", 0)}, {DG_INT("transpose_weight", 0)},
                      {DG_INT("antiquant_group_size", 0)}, {DG_INT("dtype", -1)},
                      {DG_INT("inner_precise", 0)}),
    FAMILY({{"transpose_x"}, {"transpose_weight", 2, 3}}, .bias = 6, .y_scale = 4, .y_offset = 5),
};
