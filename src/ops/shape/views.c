/* Identity, Flatten, Squeeze and Unsqueeze: other shapes for the same bytes. */
#include "ops/movement.h"

static dg_status identity_infer(const dg_infer *infer)
{
    infer->out[0].type = *infer->in[0].type;
    dg_keep_ints(infer);
    return DG_OK;
}

static dg_status flatten_infer(const dg_infer *infer)
{
    const dg_type *x = infer->in[0].type;
    dg_type *y = &infer->out[0].type;
    int64_t axis = dg_attr_int(infer->node, "axis");
    int cut = x->rank;

    *y = dg_type_of_rank(x->dtype, 2);
    if (x->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (axis != x->rank && dg_resolve_axis(infer, axis, x->rank, &cut) != DG_OK)
        return infer->err->status;
    y->dims[0] = dg_dim_product(infer->symbols, x->dims, cut);
    y->dims[1] = dg_dim_product(infer->symbols, x->dims + cut, x->rank - cut);
    dg_keep_ints(infer);
    return DG_OK;
}

/* False if some dim may or may not be 1. */
static bool find_unit_axes(const dg_infer *infer, const dg_type *type, unsigned *mask)
{
    *mask = 0;
    for (int axis = 0; axis < type->rank; axis++) {
        dg_dim dim = type->dims[axis];
        if (dim == 1)
            *mask |= 1U << axis;
        else if (dim != 0 && !dg_dim_at_least(infer->symbols, dim, 2))
            return false;
    }
    return true;
}

static dg_status drop_axes(const dg_infer *infer, unsigned mask)
{
    const dg_type *x = infer->in[0].type;
    dg_type *y = &infer->out[0].type;

    y->rank = 0;
    for (int axis = 0; axis < x->rank; axis++) {
        if (!(mask & 1U << axis))
            y->dims[y->rank++] = x->dims[axis];
        else if (dg_dims_provably_differ(x->dims[axis], 1))
            return dg_infer_fail(infer, DG_ERR_SHAPE, "axis %d of shape %s is not 1", axis,
                                 dg_shape_text(infer->symbols, x).text);
    }
    dg_keep_ints(infer);
    return DG_OK;
}

/* An empty list is as good as none. */
static bool lists_no_axes(const dg_type *axes)
{
    return !axes || (dg_type_is_static(axes) && dg_type_count(axes) == 0);
}

static dg_status squeeze_infer(const dg_infer *infer)
{
    const dg_type *x = infer->in[0].type;
    dg_ints axes;
    unsigned mask;

    if (dg_read_list(infer, 1, &axes) != DG_OK)
        return infer->err->status;
    if (x->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (lists_no_axes(infer->in[1].type))
        return find_unit_axes(infer, x, &mask) ? drop_axes(infer, mask) : DG_OK;
    if (!axes.known)
        return DG_OK;
    if (!dg_ints_are_numbers(&axes)) { /* several may turn out to be one */
        if (axes.count == 1 && x->rank > 0)
            infer->out[0].type = dg_type_of_rank(x->dtype, x->rank - 1);
        return DG_OK;
    }
    if (dg_resolve_axis_set(infer, axes.at, axes.count, x->rank, &mask) != DG_OK)
        return infer->err->status;
    return drop_axes(infer, mask);
}

static dg_status unsqueeze_infer(const dg_infer *infer)
{
    const dg_type *x = infer->in[0].type;
    dg_type *y = &infer->out[0].type;
    dg_ints axes;
    unsigned mask;

    if (dg_read_list(infer, 1, &axes) != DG_OK)
        return infer->err->status;
    if (x->rank == DG_RANK_UNKNOWN || !axes.known)
        return DG_OK;
    if (dg_check_rank_limit(infer, x->rank + axes.count) != DG_OK)
        return infer->err->status;
    *y = dg_type_of_rank(x->dtype, x->rank + axes.count);
    if (!dg_ints_are_numbers(&axes))
        return DG_OK;
    if (dg_resolve_axes(infer, axes.at, axes.count, y->rank, &mask) != DG_OK)
        return infer->err->status;
    for (int axis = 0, next = 0; axis < y->rank; axis++)
        y->dims[axis] = mask & 1U << axis ? 1 : x->dims[next++];
    dg_keep_ints(infer);
    return DG_OK;
}

static void upgrade_axes(dg_edit *edit, dg_node *node, int opset)
{
    (void)opset;
    dg_upgrade_attr_to_input(edit, node, "axes", 1);
}

const dg_op_def dg_op_identity = {
    .name = "Identity",
    .summary = "The input, unchanged",
    .since_opset = 1,
    .inputs = DG_PORTS({"input", DG_TYPES_ANY_VALUE, .flags = DG_ANY_FORMAT}),
    .outputs = DG_PORTS({"output", DG_TYPES_ANY_VALUE}),
    .flags = DG_OP_VIEW,
    .sharding = &dg_elementwise_sharding,
    .infer = identity_infer,
};

static const dg_sharding_def flatten_sharding = {
    .summary = "abc -> (ab)c, as for Reshape.",
    .build = dg_build_reshape_rule,
    .depends_on = {"axis"},
    .is_light = true,
};

const dg_op_def dg_op_flatten = {
    .name = "Flatten",
    .summary = "The same elements as a matrix, whose columns start at a given axis",
    .since_opset = 11,
    .oldest_opset = 1,
    .inputs = DG_PORTS({"input", DG_TYPES_ALL}),
    .outputs = DG_PORTS({"output", DG_TYPES_ALL}),
    .attrs = DG_ATTRS({DG_INT("axis", 1)}),
    .flags = DG_OP_VIEW,
    .sharding = &flatten_sharding,
    .infer = flatten_infer,
};

static void build_squeeze_rule(dg_sharding_rule *rule)
{
    dg_rule_operand *x = rule->in;
    unsigned removed = lists_no_axes(dg_operand_of(dg_input(rule->node, 1)).type)
                           ? dg_unit_axes(x->type)
                           : dg_rule_listed_axes(rule, 1, x->rank);

    dg_rule_pass_other_axes(rule, removed);
    dg_name_axes(x, removed);
}

static const dg_sharding_def squeeze_sharding = {
    .summary = "a1c -> ac. The removed axes are 1.",
    .own_axes = "removed",
    .build = build_squeeze_rule,
    .parameters = DG_INPUT_BIT(1),
    .depends_on = {"axes"},
    .is_light = true,
    .localise = dg_localise_as_reshape,
};

const dg_op_def dg_op_squeeze = {
    .name = "Squeeze",
    .summary = "Removes axes of size 1",
    .since_opset = 13,
    .oldest_opset = 1,
    .inputs = DG_PORTS({"data", DG_TYPES_ALL}, {"axes", DG_TYPE(DG_INT64), .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"squeezed", DG_TYPES_ALL}),
    .flags = DG_OP_VIEW,
    .upgrade = upgrade_axes,
    .sharding = &squeeze_sharding,
    .infer = squeeze_infer,
};

static void build_unsqueeze_rule(dg_sharding_rule *rule)
{
    dg_rule_operand *x = rule->in, *y = rule->out;
    unsigned added = dg_rule_listed_axes(rule, 1, y->rank);

    dg_name_axes(x, 0);
    for (int axis = 0, next = 0; axis < y->rank; axis++) {
        if (!(added & 1U << axis))
            y->letters[axis] = x->letters[next++];
    }
}

static const dg_sharding_def unsqueeze_sharding = {
    .summary = "ab -> a1b. The new axes are 1.",
    .build = build_unsqueeze_rule,
    .parameters = DG_INPUT_BIT(1),
    .depends_on = {"axes"},
    .is_light = true,
};

const dg_op_def dg_op_unsqueeze = {
    .name = "Unsqueeze",
    .summary = "Inserts axes of size 1",
    .since_opset = 13,
    .oldest_opset = 1,
    .inputs = DG_PORTS({"data", DG_TYPES_ALL}, {"axes", DG_TYPE(DG_INT64)}),
    .outputs = DG_PORTS({"expanded", DG_TYPES_ALL}),
    .flags = DG_OP_VIEW,
    .upgrade = upgrade_axes,
    .sharding = &unsqueeze_sharding,
    .infer = unsqueeze_infer,
};
