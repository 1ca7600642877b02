/* The family of ops/matmul/cann_product.h, in other operators. All but integer sums are float32,
 * and the result is rounded once. Lowering then takes the narrow weights into Linear. */
#include "ops/matmul/cann_product.h"

/* ---- Small steps ---- */

static dg_value *as_float32(dg_edit *edit, dg_value *value)
{
    return dg_edit_as_dtype(edit, value, DG_FLOAT32);
}

static dg_value *with_number(dg_edit *edit, const dg_op_def *op, dg_value *value, double number)
{
    return value ? dg_edit_binary(edit, op, value, dg_edit_scalar(edit, value->type.dtype, number))
                 : NULL;
}

/* `term` may be NULL, which leaves the value as it is. */
static dg_value *with_term(dg_edit *edit, const dg_op_def *op, dg_value *value, dg_value *term)
{
    return term ? dg_edit_binary(edit, op, value, as_float32(edit, term)) : value;
}

static dg_value *along_last_axis(dg_edit *edit, const dg_op_def *op, dg_value *value)
{
    return dg_edit_binary(edit, op, value, dg_edit_int64(edit, -1));
}

static dg_value *exchange_axes(dg_edit *edit, dg_value *value, int first)
{
    int64_t perm[DG_MAX_RANK];

    for (int axis = 0; axis < DG_MAX_RANK; axis++)
        perm[axis] = axis;
    perm[first] = first + 1;
    perm[first + 1] = first;
    return value ? dg_edit_transpose(edit, value, perm, value->type.rank) : NULL;
}

/* ---- Packed scales ---- */

static bool is_packed(const dg_value *scale)
{
    return scale && dg_dtype_in(scale->type.dtype, DG_TYPES_PACKED_SCALE);
}

static dg_value *unpacked_scale(dg_edit *edit, dg_value *scale)
{
    if (!is_packed(scale))
        return scale;

    dg_value *bits =
        with_number(edit, &dg_op_bitwise_and, dg_edit_as_dtype(edit, scale, DG_UINT32), 0xFFFFE000);
    return dg_edit_add(edit, &(dg_node_spec){&dg_op_bit_cast, {bits}, {DG_INT("to", DG_FLOAT32)}});
}

static dg_value *unpacked_offset(dg_edit *edit, dg_value *scale)
{
    dg_value *high =
        with_number(edit, &dg_op_div, dg_edit_as_dtype(edit, scale, DG_UINT64), 0x1p37);
    dg_value *field = with_number(edit, &dg_op_bitwise_and, high, 0x1FF);

    /* This extends the sign of nine bits. */
    dg_value *biased = with_number(edit, &dg_op_bitwise_xor, field, 0x100);
    return with_number(edit, &dg_op_sub, as_float32(edit, biased), 0x100);
}

/* ---- Grids of scales ---- */

static dg_value *scale_of(const dg_node *node, int side)
{
    return dg_cann_term(node, dg_cann_product_of(node)->factors[side].scale);
}

static bool is_grid(const dg_value *scale)
{
    return scale && scale->type.rank > 1;
}

/* For each position along an axis of the factor, the number of its block. */
static dg_value *block_numbers(dg_edit *edit, dg_value *factor, int axis, int64_t block)
{
    dg_value *positions = dg_edit_count_up_to(edit, dg_edit_size(edit, factor, axis));
    return with_number(edit, &dg_op_div, positions, (double)block);
}

/* Puts an MX scale's pairs into its K axis, without the spare one of an odd count. */
static dg_value *join_pairs(dg_edit *edit, dg_value *scale, dg_value *factor, dg_scale_grid grid)
{
    int last = factor->type.rank - 1;
    dg_dim n_pairs = scale->type.dims[grid.k_axis];
    int64_t target[DG_MAX_RANK] = {0};
    dg_value *depth = dg_edit_size(edit, factor, grid.k_axis);
    dg_value *n_blocks = with_number(edit, &dg_op_div,
                                     with_number(edit, &dg_op_add, depth, (double)grid.k_block - 1),
                                     (double)grid.k_block);

    target[last] = dg_dim_is_number(n_pairs) ? 2 * n_pairs : -1;
    if (grid.k_axis != last)
        scale = exchange_axes(edit, scale, last - 1);
    scale = dg_edit_with_list(edit, &dg_op_reshape, scale, target, last + 1);
    scale = dg_edit_slice(edit, scale, last, dg_edit_int64(edit, 0), n_blocks);
    return grid.k_axis != last ? exchange_axes(edit, scale, last - 1) : scale;
}

static dg_value *dequantise(dg_edit *edit, dg_value *codes, dg_value *scale, int axis,
                            int64_t block)
{
    return dg_edit_add(edit, &(dg_node_spec){&dg_op_dequantize_linear,
                                             {codes, scale},
                                             {DG_INT("axis", axis), DG_INT("block_size", block),
                                              DG_INT("output_dtype", DG_FLOAT32)}});
}

static dg_value *scaled_in_blocks(dg_edit *edit, const dg_node *node, int side)
{
    dg_value *codes = dg_input(node, side), *scale = scale_of(node, side);
    dg_scale_grid grid = dg_scale_grid_of(node, side, &codes->type, &scale->type);
    bool serves_several_lines = grid.outer_block > 1 && !dg_is_one_number(&scale->type);

    if (grid.has_pairs)
        scale = join_pairs(edit, scale, codes, grid);
    if (serves_several_lines) {
        dg_value *blocks = block_numbers(edit, codes, grid.outer_axis, grid.outer_block);
        scale = dg_edit_add(
            edit,
            &(dg_node_spec){&dg_op_gather, {scale, blocks}, {DG_INT("axis", grid.outer_axis)}});
    }
    return dequantise(edit, codes, scale, grid.k_axis, grid.k_block);
}

/* ---- The product ---- */

static bool is_transposed(const dg_node *node, int side)
{
    return dg_attr_int(node, dg_cann_product_of(node)->factors[side].flag);
}

static dg_value *upright(dg_edit *edit, const dg_node *node, int side, dg_value *factor)
{
    return is_transposed(node, side)
               ? exchange_axes(edit, factor, dg_input(node, side)->type.rank - 2)
               : factor;
}

/* In float32, as [M, K] or [K, N]. It has been scaled only if its scale is a grid. */
static dg_value *real_factor(dg_edit *edit, const dg_node *node, int side)
{
    dg_value *factor = dg_input(node, side);

    if (is_grid(scale_of(node, side)))
        factor = scaled_in_blocks(edit, node, side);
    else if (!dg_dtype_in(factor->type.dtype, DG_TYPES_AS_FLOAT32))
        factor = dequantise(edit, factor, dg_edit_scalar(edit, DG_FLOAT32, 1), 0, 0);
    return upright(edit, node, side, as_float32(edit, factor));
}

/* What x2's offsets add to the product: each, times the sum of its block of x1. Apart from the
 * weight, they let that stay narrow. NULL if there are none. */
static dg_value *sums_of_offsets(dg_edit *edit, const dg_node *node, dg_value *x1)
{
    dg_value *x2 = dg_input(node, 1), *scale = scale_of(node, 1);
    dg_value *offset = dg_cann_term(node, dg_cann_product_of(node)->factors[1].offset);
    if (!offset)
        return NULL;

    offset = with_term(edit, &dg_op_mul, as_float32(edit, offset), is_grid(scale) ? scale : NULL);
    if (!is_grid(scale) || dg_is_one_number(&scale->type))
        return dg_edit_binary(edit, &dg_op_mul, along_last_axis(edit, &dg_op_reduce_sum, x1),
                              offset);

    dg_scale_grid grid = dg_scale_grid_of(node, 1, &x2->type, &scale->type);
    dg_value *own =
        along_last_axis(edit, &dg_op_unsqueeze, block_numbers(edit, x2, grid.k_axis, grid.k_block));
    dg_value *all = dg_edit_count_up_to(edit, dg_edit_size(edit, scale, grid.k_axis));
    dg_value *members = as_float32(edit, dg_edit_binary(edit, &dg_op_equal, own, all));
    dg_value *block_sums = dg_edit_binary(edit, &dg_op_matmul, x1, members);
    return dg_edit_binary(edit, &dg_op_matmul, block_sums, upright(edit, node, 1, offset));
}

static bool has_integer_sums(const dg_node *node)
{
    for (int side = 0; side < 2; side++) {
        if (!dg_dtype_in(dg_input(node, side)->type.dtype, DG_TYPE(DG_INT8) | DG_TYPE(DG_INT4)) ||
            is_grid(scale_of(node, side)))
            return false;
    }
    return true;
}

static dg_value *int8_factor(dg_edit *edit, const dg_node *node, int side)
{
    return dg_edit_as_dtype(edit, dg_input(node, side), DG_INT8);
}

/* No scale takes part in an int32 result. */
static dg_value *int32_result(dg_edit *edit, const dg_node *node, dg_value *bias)
{
    dg_value *x1 = upright(edit, node, 0, int8_factor(edit, node, 0));
    dg_value *x2 = upright(edit, node, 1, int8_factor(edit, node, 1));
    dg_value *sums = dg_edit_binary(edit, &dg_op_matmul_integer, x1, x2);

    return bias ? dg_edit_binary(edit, &dg_op_add, sums, bias) : sums;
}

static dg_value *real_sums(dg_edit *edit, const dg_node *node)
{
    if (!has_integer_sums(node)) {
        dg_value *x1 = real_factor(edit, node, 0), *of_offsets = sums_of_offsets(edit, node, x1);
        dg_value *sums = dg_edit_binary(edit, &dg_op_matmul, x1, real_factor(edit, node, 1));
        return with_term(edit, &dg_op_add, sums, of_offsets);
    }

    dg_value *x1 = upright(edit, node, 0, int8_factor(edit, node, 0));
    /* No operator of ONNX takes a transposed weight of integers, which packing needs to see. */
    return dg_edit_add(edit, &(dg_node_spec){&dg_op_linear,
                                             {x1, int8_factor(edit, node, 1)},
                                             {DG_INT("transpose_b", is_transposed(node, 1))}});
}

/* ---- After the product ---- */

/* The scale for rows or columns; NULL if there is none, or it is a grid. */
static dg_value *line_scale(const dg_node *node, int side)
{
    dg_value *scale = scale_of(node, side);
    return is_grid(scale) ? NULL : scale;
}

/* The cube adds such a bias to its sums. The vector core adds any other after the scales. */
static bool bias_comes_first(const dg_node *node, const dg_value *bias)
{
    dg_dtype_set float_codes = DG_TYPES_FP8 | DG_TYPE(DG_HIFLOAT8) | DG_TYPE(DG_FLOAT4_E2M1);

    return bias &&
           (bias->type.dtype == DG_INT32 ||
            (dg_dtype_in(dg_input(node, 0)->type.dtype, float_codes) && !line_scale(node, 0)));
}

/* The nine bits in which CANN adds an offset. */
static dg_value *nine_bits(dg_edit *edit, dg_value *value)
{
    return dg_edit_add(edit, &(dg_node_spec){&dg_op_clip,
                                             {dg_edit_binary(edit, &dg_op_round, value, NULL),
                                              dg_edit_scalar(edit, DG_FLOAT32, -256),
                                              dg_edit_scalar(edit, DG_FLOAT32, 255)}});
}

static dg_value *with_offset(dg_edit *edit, const dg_node *node, dg_value *y)
{
    const dg_cann_product *product = dg_cann_product_of(node);
    dg_value *offset = dg_cann_term(node, product->y_offset);
    dg_value *y_scale = dg_cann_term(node, product->y_scale);
    dg_value *last_scale = y_scale ? y_scale : line_scale(node, 1);

    if (node->outputs[0]->type.dtype != DG_INT8)
        return with_term(edit, &dg_op_add, y, offset);
    if (offset)
        offset = nine_bits(edit, offset);
    else if (is_packed(last_scale))
        offset = unpacked_offset(edit, last_scale);
    return with_term(edit, &dg_op_add, nine_bits(edit, y), offset);
}

dg_value *dg_decompose_cann_product(dg_edit *edit, const dg_node *node)
{
    const dg_cann_product *product = dg_cann_product_of(node);
    dg_value *bias = dg_cann_term(node, product->bias), *row_scale = line_scale(node, 0);
    dg_dtype dtype = node->outputs[0]->type.dtype;

    if (dtype == DG_INT32)
        return int32_result(edit, node, bias);

    bool comes_first = bias_comes_first(node, bias);
    dg_value *y = with_term(edit, &dg_op_add, real_sums(edit, node), comes_first ? bias : NULL);
    y = with_term(edit, &dg_op_mul, y, unpacked_scale(edit, line_scale(node, 1)));
    if (row_scale)
        y = with_term(edit, &dg_op_mul, y, along_last_axis(edit, &dg_op_unsqueeze, row_scale));
    y = with_term(edit, &dg_op_add, y, comes_first ? NULL : bias);
    y = with_term(edit, &dg_op_mul, y, unpacked_scale(edit, dg_cann_term(node, product->y_scale)));
    return dg_edit_as_dtype(edit, with_offset(edit, node, y), dtype);
}
