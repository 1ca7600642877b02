/* ConstantOfShape, Expand and Tile: a small tensor repeated into a large one. */
#include "ops/movement.h"

static const dg_tensor *fill_value(const dg_node *node)
{
    static const float zero = 0;
    static const dg_tensor fallback = {{DG_FLOAT32}, (void *)&zero};
    const dg_attr *value = dg_find_attr(node, "value");

    return value ? &value->tensor->tensor : &fallback;
}

static dg_status constant_of_shape_infer(const dg_infer *infer)
{
    const dg_tensor *value = fill_value(infer->node);
    dg_inferred *y = &infer->out[0];

    if (dg_type_count(&value->type) != 1)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "value must have one element, but has shape %s",
                             dg_shape_text(NULL, &value->type).text);
    y->type.dtype = value->type.dtype;
    if (dg_read_shape(infer, 0, &y->type) != DG_OK)
        return infer->err->status;
    if (dg_type_check_size(&y->type, infer->err) != DG_OK)
        return dg_node_blame(infer->err, infer->node);
    if (!dg_type_holds_ints(&y->type))
        return DG_OK;

    y->ints = dg_ints_of_tensor(value);
    y->ints.count = (int)dg_type_count(&y->type);
    for (int i = 1; i < y->ints.count; i++)
        y->ints.at[i] = y->ints.at[0];
    return DG_OK;
}

static dg_status constant_of_shape_reference(const dg_run *run)
{
    dg_copy copy = dg_copy_filling(run->out[0], fill_value(run->node)->data);

    dg_copy_strided(&run->machine->team, &copy);
    return DG_OK;
}

static dg_status expand_infer(const dg_infer *infer)
{
    dg_type *y = &infer->out[0].type;
    dg_type request = *y;

    *y = *infer->in[0].type;
    if (dg_read_shape(infer, 1, &request) != DG_OK ||
        dg_broadcast_into(infer, y, &request) != DG_OK)
        return infer->err->status;
    return dg_move_ints(infer);
}

static dg_status expand_reference(const dg_run *run)
{
    dg_copy copy = dg_copy_filling(run->out[0], run->in[0]->data);

    dg_walk_set_dense(&copy.walk, DG_COPY_FROM, &run->in[0]->type);
    dg_copy_strided(&run->machine->team, &copy);
    return DG_OK;
}

static dg_status tile_infer(const dg_infer *infer)
{
    const dg_type *x = infer->in[0].type;
    dg_type *y = &infer->out[0].type;
    dg_type repeats = *y;

    if (dg_read_shape(infer, 1, &repeats) != DG_OK)
        return infer->err->status;
    *y = dg_type_of_rank(x->dtype, (int)dg_max(x->rank, repeats.rank));
    if (x->rank == DG_RANK_UNKNOWN || repeats.rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (x->rank != repeats.rank)
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "repeats has %d elements, but the input has rank %d", repeats.rank,
                             x->rank);

    for (int axis = 0; axis < y->rank; axis++)
        y->dims[axis] = dg_dim_mul(infer->symbols, x->dims[axis], repeats.dims[axis]);
    if (dg_type_is_static(x) && dg_type_is_static(&repeats) && !dg_type_is_static(y))
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "%s repeated %s times is above the limit of 2^48 elements",
                             dg_shape_text(NULL, x).text, dg_shape_text(NULL, &repeats).text);
    return dg_move_ints(infer);
}

/* The input goes into the output's first corner, which then grows along one axis after another.
 * A single copy would need a walk of twice the rank. */
static dg_status tile_reference(const dg_run *run)
{
    const dg_tensor *x = run->in[0], *y = run->out[0];
    dg_copy copy = dg_copy_filling(y, x->data);
    dg_walk_axis *axes = copy.walk.axes;
    int rank = x->type.rank;

    for (int axis = 0; axis < rank; axis++)
        axes[axis].extent = x->type.dims[axis];
    dg_walk_set_dense(&copy.walk, DG_COPY_FROM, &x->type);
    dg_copy_strided(&run->machine->team, &copy);

    copy.from = y->data;
    dg_walk_set_dense(&copy.walk, DG_COPY_FROM, &y->type);
    copy.walk.rank++;
    for (int axis = rank - 1; axis >= 0; axis--) {
        int64_t n_copies = y->type.dims[axis] / x->type.dims[axis] - 1;
        copy.to_offset = x->type.dims[axis] * axes[axis].strides[DG_COPY_TO];
        axes[rank] = (dg_walk_axis){n_copies, {[DG_COPY_TO] = copy.to_offset}};
        dg_copy_strided(&run->machine->team, &copy);
        axes[axis].extent = y->type.dims[axis];
    }
    return DG_OK;
}

const dg_op_def dg_op_constant_of_shape = {
    .name = "ConstantOfShape",
    .summary = "A tensor of a given shape, full of one value",
    .since_opset = 9,
    .inputs = DG_PORTS({"input", DG_TYPE(DG_INT64)}),
    .outputs = DG_PORTS({"output", DG_TYPES_ALL}),
    .attrs = DG_ATTRS({{"value", DG_ATTR_TENSOR}, DG_NO_DEFAULT}),
    .sharding = &dg_generator_sharding,
    .infer = constant_of_shape_infer,
    .reference = constant_of_shape_reference,
};

static void build_expand_rule(dg_sharding_rule *rule)
{
    if (dg_rule_knows_shape(rule))
        dg_build_elementwise_rule(rule);
}

static const dg_sharding_def expand_sharding = {
    .summary = "a1 -> ab. A rank fills only its own block of an expanded axis.",
    .build = build_expand_rule,
    .parameters = DG_INPUT_BIT(1),
    .depends_on = {"shape"},
    .is_light = true,
    .localise = dg_localise_shape_operand,
};

const dg_op_def dg_op_expand = {
    .name = "Expand",
    .summary = "Broadcasts the input to a shape",
    .since_opset = 8,
    .inputs = DG_PORTS({"input", DG_TYPES_BYTES}, {"shape", DG_TYPE(DG_INT64)}),
    .outputs = DG_PORTS({"output", DG_TYPES_BYTES}),
    .sharding = &expand_sharding,
    .infer = expand_infer,
    .reference = expand_reference,
};

static void build_tile_rule(dg_sharding_rule *rule)
{
    unsigned repeated = 0;

    for (int axis = 0; axis < rule->in->rank; axis++) {
        if (!dg_dims_provably_equal(rule->in->type->dims[axis], rule->out->type->dims[axis]))
            repeated |= 1U << axis;
    }
    dg_rule_pass_other_axes(rule, repeated);
}

static const dg_sharding_def tile_sharding = {
    .summary = "ab -> a1. The repeated axes are whole.",
    .own_axes = "repeated",
    .build = build_tile_rule,
    .parameters = DG_INPUT_BIT(1),
    .depends_on = {"repeats"},
    .is_light = true,
};

const dg_op_def dg_op_tile = {
    .name = "Tile",
    .summary = "Repeats the whole input along each axis",
    .since_opset = 6,
    .inputs = DG_PORTS({"input", DG_TYPES_BYTES}, {"repeats", DG_TYPE(DG_INT64)}),
    .outputs = DG_PORTS({"output", DG_TYPES_BYTES}),
    .sharding = &tile_sharding,
    .infer = tile_infer,
    .reference = tile_reference,
};
