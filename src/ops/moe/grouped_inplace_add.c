/* QuantGroupedMatmulInplaceAdd: y[e] += x1^T * x2, over the rows of both that group e covers.
 *
 * CANN reads x1 as [K, M] and an MX scale1 as [R, M, 2], but front ends put a Transpose before them
 * for a pass to remove. So that both graphs run, each of the two is marked with its axis order. */
#include "ops/moe/grouped.h"

#include "graph/model.h"

enum { X1, X2, SCALE2, GROUP_LIST, Y, SCALE1 };

#define F32 DG_TYPE(DG_FLOAT32)
#define FP8 DG_TYPES_FP8
#define HIF8 DG_TYPE(DG_HIFLOAT8)
#define E8M0 DG_TYPE(DG_FLOAT8_E8M0)

/* ---- The axis order ---- */

static int exchanged(int axis, int first)
{
    if (axis == first)
        return first + 1;
    return axis == first + 1 ? first : axis;
}

static bool perm_is_swap(const dg_attr *perm, int rank, int first)
{
    if (!perm) /* the axes are reversed */
        return rank == 2 && first == 0;
    for (int axis = 0; axis < perm->count; axis++) {
        if (perm->ints[axis] != exchanged(axis, first))
            return false;
    }
    return true;
}

static bool reshape_is_swap(const dg_type *from, const dg_type *to, int first)
{
    if (from->rank != to->rank)
        return false;
    for (int axis = 0; axis < to->rank; axis++) {
        if (!dg_dims_provably_equal(to->dims[axis], from->dims[exchanged(axis, first)]))
            return false;
    }
    return to->dims[first] == 1 || to->dims[first + 1] == 1;
}

dg_value *dg_swap_source(const dg_value *value, int axis)
{
    const dg_node *node = value->producer;
    bool is_swap = false;

    if (value->type.rank < axis + 2)
        return NULL;
    if (dg_produced_by(value, &dg_op_transpose) || dg_produced_by(value, &dg_op_transpose_d))
        is_swap = perm_is_swap(dg_find_attr(node, "perm"), value->type.rank, axis);
    else if (dg_produced_by(value, &dg_op_reshape))
        is_swap = reshape_is_swap(&dg_input(node, 0)->type, &value->type, axis);
    return is_swap ? dg_input(node, 0) : NULL;
}

static bool comes_from_swap(const dg_value *value)
{
    if (dg_produced_by(value, &dg_op_bitcast)) {
        const dg_value *bits = dg_input(value->producer, 0);
        if (dg_dtype_bits(bits->type.dtype) == dg_dtype_bits(value->type.dtype))
            value = bits;
    }
    return dg_swap_source(value, 0);
}

/* The node has not been checked yet, so an input may be missing or have any rank. */
static dg_dim dim_of(const dg_node *node, int input, int axis)
{
    const dg_value *value = dg_input(node, input);
    return value && axis < value->type.rank ? value->type.dims[axis] : DG_DIM_UNKNOWN;
}

/* Which of the input's first two axes has this size, if exactly one provably does; else -1. */
static int only_axis_of_size(const dg_node *node, int input, dg_dim size)
{
    bool first = dg_dims_provably_equal(dim_of(node, input, 0), size);
    bool second = dg_dims_provably_equal(dim_of(node, input, 1), size);
    return first == second ? -1 : second;
}

dg_axis_order dg_axis_order_by_sizes(const dg_node *node, int input)
{
    dg_dim depth = dim_of(node, X2, 0);
    if (input == SCALE1)
        depth = dg_split_depth_blocks(node->graph->model->symbols, depth, dim_of(node, Y, 0));

    int m_axis = only_axis_of_size(node, input, dim_of(node, Y, 1));
    int k_axis = only_axis_of_size(node, input, depth);
    if (m_axis >= 0)
        return m_axis == 0 ? DG_M_FIRST : DG_K_FIRST;
    if (k_axis >= 0)
        return k_axis == 0 ? DG_K_FIRST : DG_M_FIRST;
    return DG_ORDER_UNDECIDED;
}

/* A saved graph brings its marks along. */
static void fix_axis_order(dg_edit *edit, dg_node *node, int input)
{
    if (node->inputs[input].mark != DG_ORDER_UNDECIDED)
        return;

    dg_axis_order order = dg_axis_order_by_sizes(node, input);
    if (order == DG_ORDER_UNDECIDED)
        order = comes_from_swap(dg_input(node, input)) ? DG_M_FIRST : DG_K_FIRST;
    dg_edit_set_mark(edit, node, input, order);
}

static void fix_axis_orders(dg_edit *edit, dg_node *node)
{
    const dg_value *scale1 = dg_input(node, SCALE1);

    if (dg_input(node, X1))
        fix_axis_order(edit, node, X1);
    if (scale1 && scale1->type.dtype == DG_FLOAT8_E8M0)
        fix_axis_order(edit, node, SCALE1);
}

/* ---- The product ---- */

static const dg_grouped_form forms[] = {
    /* x1, x2, y, scale2, scale1 */
    {DG_SCALE_CHANNEL, {HIF8, HIF8, F32, F32, F32, DG_ABSENT, DG_ABSENT}},
    {DG_SCALE_MX, {FP8, FP8, F32, E8M0, E8M0, DG_ABSENT, DG_ABSENT}},
};

static dg_status read_attrs(const dg_infer *infer, dg_grouped *product)
{
    product->epilogue = DG_GROUPED_ACCUMULATE;
    product->weight_scale_first = true;
    product->y_dtype = DG_FLOAT32;

    for (int input = 0; input < infer->node->n_inputs; input++) {
        int mark = infer->node->inputs[input].mark;
        if ((input == X1 || input == SCALE1) && mark > DG_M_FIRST)
            return dg_infer_fail(infer, DG_ERR_MODEL,
                                 "%s is marked %d, but an axis order is 1 (K first) or 2 (M first)",
                                 infer->node->op->inputs[input].name, mark);
    }
    return DG_OK;
}

static dg_status read_shapes(const dg_infer *infer, dg_grouped *product)
{
    const dg_use *inputs = infer->node->inputs;
    bool is_mx = product->scaling == DG_SCALE_MX;
    const char *x1 = inputs[X1].mark == DG_M_FIRST ? "MK" : "KM";
    const char *mx_scale1 = inputs[SCALE1].mark == DG_M_FIRST ? "MR2" : "RM2";

    product->experts = dg_grouped_dim(infer, DG_ROLE_ADDEND, 0);
    product->m = dg_grouped_dim(infer, DG_ROLE_ADDEND, 1);
    product->n = dg_grouped_dim(infer, DG_ROLE_ADDEND, 2);
    product->k = dg_grouped_dim(infer, DG_ROLE_WEIGHT, 0);
    if (dg_grouped_expect(infer, product, DG_ROLE_ADDEND, "EMN") != DG_OK ||
        dg_grouped_expect(infer, product, DG_ROLE_WEIGHT, "KN") != DG_OK ||
        dg_grouped_expect(infer, product, DG_ROLE_X, x1) != DG_OK ||
        dg_grouped_expect(infer, product, DG_ROLE_X_SCALE, is_mx ? mx_scale1 : "E E1") != DG_OK)
        return infer->err->status;
    return dg_grouped_expect(infer, product, DG_ROLE_WEIGHT_SCALE, is_mx ? "RN2" : "E E1 EN");
}

static const dg_grouped_variant variant = {
    .roles = {[X1] = DG_ROLE_X,
              [X2] = DG_ROLE_WEIGHT,
              [SCALE2] = DG_ROLE_WEIGHT_SCALE,
              [GROUP_LIST] = DG_ROLE_GROUP_LIST,
              [Y] = DG_ROLE_ADDEND,
              [SCALE1] = DG_ROLE_X_SCALE},
    .fixed = {"group_size"},
    .forms = forms,
    .n_forms = DG_COUNT(forms),
    .read_attrs = read_attrs,
    .read_shapes = read_shapes,
};

static const dg_sharding_def sharding = {
    .summary = "km,kn,en,emn,e -> emn. The grouped axis k is whole. With MX scales, so is e.",
    .build = dg_build_grouped_rule,
    .parameters = DG_INPUT_BIT(GROUP_LIST),
    .localise = dg_localise_grouped,
};

const dg_op_def dg_op_quant_grouped_matmul_inplace_add = {
    .name = "QuantGroupedMatmulInplaceAdd",
    .domain = DG_DOMAIN_DOUGONG,
    .summary = "Adds to each expert's gradient the matmul over that expert's group of rows",
    .since_opset = 1,
    .inputs = DG_PORTS({"x1", FP8 | HIF8}, {"x2", FP8 | HIF8}, {"scale2", F32 | E8M0},
                       {"group_list", DG_TYPE(DG_INT64)}, {"y", F32}, {"scale1", F32 | E8M0}),
    .outputs = DG_PORTS({"y", F32, .flags = DG_MAY_REUSE(Y)}),
    .attrs = DG_ATTRS({DG_INT("group_list_type", DG_LIST_OF_ENDS)}, {DG_INT("group_size", 0)}),
    .variant = &variant,
    .on_load = fix_axis_orders,
    .sharding = &sharding,
    .infer = dg_grouped_infer,
    .reference = dg_grouped_op_reference,
    .tuned = dg_grouped_op_tuned,
    .count_work = dg_count_grouped,
};
