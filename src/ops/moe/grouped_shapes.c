/* The shapes of a grouped operator's inputs. A shape is written with a letter for each axis, and
 * gives the check, the message when it fails, and the strides:
 *
 *   E experts     M rows of x   K depth     N columns      G slices of K     S shared rows
 *   k K/2         n 2N          B MX blocks of K           R MX blocks, where the groups split K
 *   1 an axis of size 1         2 two neighbouring depths
 *   Q records of K        q a record's bytes */
#include "ops/moe/grouped.h"

#include <string.h>

const dg_type *dg_grouped_input(const dg_infer *infer, dg_grouped_role role)
{
    int port = dg_grouped_port(infer->node->op, role);
    return port < 0 ? NULL : infer->in[port].type;
}

dg_dim dg_grouped_dim(const dg_infer *infer, dg_grouped_role role, int axis)
{
    const dg_type *type = dg_grouped_input(infer, role);
    return type && axis < type->rank ? type->dims[axis] : DG_DIM_UNKNOWN;
}

dg_dim dg_split_depth_blocks(dg_symbols *symbols, dg_dim k, dg_dim experts)
{
    return dg_dim_add(symbols, dg_dim_div(symbols, k, DG_MX_BLOCK), experts);
}

/* ---- Shapes as words ---- */

typedef struct axis {
    const char *name;
    dg_dim size;
} axis;

static axis axis_of(dg_symbols *symbols, const dg_grouped *product, char letter)
{
    switch (letter) {
    case 'E':
        return (axis){"E", product->experts};
    case 'M':
        return (axis){"M", product->m};
    case 'K':
        return (axis){"K", product->k};
    case 'N':
        return (axis){"N", product->n};
    case 'G':
        return (axis){"G", product->slices};
    case 'S':
        return (axis){"S", product->combine.shared_rows};
    case 'k':
        return (axis){"K/2", dg_dim_div(symbols, product->k, 2)};
    case 'n':
        return (axis){"2N", dg_dim_mul(symbols, product->n, 2)};
    case 'B':
        return (axis){"ceil(K/64)", dg_dim_ceil_div(symbols, product->k, DG_MX_BLOCK)};
    case 'R':
        return (axis){"K/64 + E", dg_split_depth_blocks(symbols, product->k, product->experts)};
    case 'Q':
        return (axis){"blocks",
                      dg_dim_ceil_div(symbols, product->k, product->weight.quant->elements)};
    case 'q':
        return (axis){"bytes", product->weight.quant->bytes};
    case '1':
        return (axis){"1", 1};
    default:
        return (axis){"2", 2};
    }
}

static int rank_of(const char *shape)
{
    return (int)strcspn(shape, " ");
}

/* The next word; an empty one after the last. */
static const char *next_shape(const char *shape)
{
    shape += rank_of(shape);
    return *shape ? shape + 1 : shape;
}

static dg_type type_of(dg_symbols *symbols, const dg_grouped *product, const char *shape)
{
    dg_type type = {.rank = rank_of(shape)};

    for (int i = 0; i < type.rank; i++)
        type.dims[i] = axis_of(symbols, product, shape[i]).size;
    return type;
}

static bool might_fit(const dg_infer *infer, const dg_grouped *product, const dg_type *type,
                      const char *shape)
{
    dg_type expected = type_of(infer->symbols, product, shape);
    return !dg_shapes_provably_differ(type, &expected);
}

static void set_strides(dg_matrices *array, const dg_type *type, const char *shape)
{
    int64_t strides[DG_MAX_RANK];

    dg_type_strides(type, strides);
    for (int i = 0; i < type->rank; i++) {
        if (shape[i] == 'E')
            array->matrix_stride = strides[i];
        else if (strchr("KkBRG", shape[i]))
            array->depth_stride = strides[i];
        else if (strchr("MNn", shape[i]))
            array->line_stride = shape[i] == 'n' ? 2 * strides[i] : strides[i];
        array->is_paired = strchr("n2", shape[i]); /* the last axis says */
    }
}

static dg_status refuse_shape(const dg_infer *infer, const dg_grouped *product,
                              dg_grouped_role role, const char *shapes)
{
    const dg_op_def *op = infer->node->op;
    dg_text wanted = {0};

    for (const char *shape = shapes; *shape; shape = next_shape(shape)) {
        dg_type expected = type_of(infer->symbols, product, shape);
        dg_text_append(&wanted, "%s[", shape == shapes ? "" : " or ");
        for (int i = 0; i < expected.rank; i++)
            dg_text_append(&wanted, "%s%s", i > 0 ? ", " : "",
                           axis_of(infer->symbols, product, shape[i]).name);
        dg_text_append(&wanted, "] = %s", dg_shape_text(infer->symbols, &expected).text);
    }
    return dg_infer_fail(infer, DG_ERR_SHAPE, "%s has shape %s, but must be %s",
                         op->inputs[dg_grouped_port(op, role)].name,
                         dg_shape_text(infer->symbols, dg_grouped_input(infer, role)).text,
                         wanted.text);
}

dg_status dg_grouped_expect(const dg_infer *infer, dg_grouped *product, dg_grouped_role role,
                            const char *shapes)
{
    const dg_type *type = dg_grouped_input(infer, role);
    dg_matrices *array = dg_grouped_array_of(product, role);

    if (!type)
        return DG_OK;
    for (const char *shape = shapes; *shape; shape = next_shape(shape)) {
        if (!might_fit(infer, product, type, shape))
            continue;
        if (array && dg_type_is_static(type))
            set_strides(array, type, shape);
        return DG_OK;
    }
    return refuse_shape(infer, product, role, shapes);
}

/* ---- Groups that split the rows of x ---- */

static dg_dim better_known(dg_dim first, dg_dim second)
{
    bool takes_second =
        first == DG_DIM_UNKNOWN || (!dg_dim_is_number(first) && dg_dim_is_number(second));
    return takes_second ? second : first;
}

/* A float4 weight that is not transposed may be K-paired. N comes from its scale, which has one
 * shape either way. */
static dg_status read_float4_weight(const dg_infer *infer, dg_grouped *product)
{
    const dg_type *weight = dg_grouped_input(infer, DG_ROLE_WEIGHT);

    product->n = dg_grouped_dim(infer, DG_ROLE_WEIGHT_SCALE, 2);
    if (dg_grouped_expect(infer, product, DG_ROLE_WEIGHT, "EKN Ekn") != DG_OK)
        return infer->err->status;

    dg_dim depth = dg_grouped_dim(infer, DG_ROLE_WEIGHT, 1);
    if (!might_fit(infer, product, weight, "EKN")) {
        product->weight_order = DG_WEIGHT_K_PAIRED;
        product->k = better_known(product->k, dg_dim_mul(infer->symbols, depth, 2));
    } else if (!might_fit(infer, product, weight, "Ekn")) {
        product->k = better_known(product->k, depth);
    }
    return DG_OK;
}

static dg_status read_weight(const dg_infer *infer, dg_grouped *product)
{
    bool is_transposed = product->weight_order == DG_WEIGHT_NK;
    bool is_float4 = product->x.dtype == DG_FLOAT4_E2M1;

    if (is_float4 && dg_dim_is_number(product->k) && product->k % 2 != 0)
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "K is %" PRId64 ", but must be even for float4_e2m1", product->k);
    if (is_float4 && !is_transposed)
        return read_float4_weight(infer, product);

    product->n = dg_grouped_dim(infer, DG_ROLE_WEIGHT, is_transposed ? 1 : 2);
    if (product->weight.quant) {
        product->k = dg_attr_int(infer->node, "K");
        if (dg_grouped_expect(infer, product, DG_ROLE_X, "MK") != DG_OK)
            return infer->err->status;
        return dg_grouped_expect(infer, product, DG_ROLE_WEIGHT, "ENQq");
    }
    product->k =
        better_known(product->k, dg_grouped_dim(infer, DG_ROLE_WEIGHT, is_transposed ? 2 : 1));
    return dg_grouped_expect(infer, product, DG_ROLE_WEIGHT, is_transposed ? "ENK" : "EKN");
}

static dg_status read_slices(const dg_infer *infer, dg_grouped *product)
{
    if (dg_grouped_input(infer, DG_ROLE_WEIGHT_SCALE)->rank != 2)
        product->slices = dg_grouped_dim(infer, DG_ROLE_WEIGHT_SCALE, 1);
    if (dg_grouped_expect(infer, product, DG_ROLE_WEIGHT_SCALE, "EN EGN") != DG_OK)
        return infer->err->status;

    dg_dim slices = product->slices;
    bool are_known = dg_dim_is_number(slices) && dg_dim_is_number(product->k);
    if (are_known && (slices == 0 || product->k % slices != 0))
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "the weight's scale has %" PRId64
                             " slices, which do not divide K = %" PRId64 " evenly",
                             slices, product->k);
    return DG_OK;
}

static dg_status read_weight_scale(const dg_infer *infer, dg_grouped *product)
{
    /* FinalizeRouting takes CANN's [E, 1, N], and the [E, N, 1] that its transpose pass leaves. */
    const char *shapes = product->epilogue == DG_GROUPED_COMBINE ? "EN E1N EN1" : "EN";

    if (product->scaling == DG_SCALE_SLICES)
        return read_slices(infer, product);
    if (product->scaling == DG_SCALE_MX)
        shapes = product->weight_order == DG_WEIGHT_NK ? "ENB2" : "EBN2";
    return dg_grouped_expect(infer, product, DG_ROLE_WEIGHT_SCALE, shapes);
}

static dg_status read_blocks(const dg_infer *infer, dg_grouped *product)
{
    const char *shape = product->weight_order == DG_WEIGHT_NK ? "ENG" : "EGN";

    product->slices = dg_dim_ceil_div(infer->symbols, product->k, product->block_depth);
    if (dg_grouped_expect(infer, product, DG_ROLE_WEIGHT_SCALE, shape) != DG_OK)
        return infer->err->status;
    return dg_grouped_expect(infer, product, DG_ROLE_OFFSET, shape);
}

static dg_status read_scales(const dg_infer *infer, dg_grouped *product)
{
    if (product->scaling == DG_SCALE_NONE)
        return DG_OK;
    if (product->scaling == DG_SCALE_BLOCKS)
        return read_blocks(infer, product);
    if (read_weight_scale(infer, product) != DG_OK ||
        dg_grouped_expect(infer, product, DG_ROLE_OFFSET, "E1N") != DG_OK)
        return infer->err->status;
    return dg_grouped_expect(infer, product, DG_ROLE_X_SCALE,
                             product->scaling == DG_SCALE_MX ? "MB2" : "M");
}

dg_status dg_grouped_read_row_shapes(const dg_infer *infer, dg_grouped *product)
{
    product->m = dg_grouped_dim(infer, DG_ROLE_X, 0);
    product->k = dg_grouped_dim(infer, DG_ROLE_X, 1);
    product->experts = dg_grouped_dim(infer, DG_ROLE_WEIGHT, 0);

    if (dg_grouped_expect(infer, product, DG_ROLE_X, "MK") != DG_OK ||
        read_weight(infer, product) != DG_OK || read_scales(infer, product) != DG_OK)
        return infer->err->status;
    return dg_grouped_expect(infer, product, DG_ROLE_BIAS, "EN");
}
