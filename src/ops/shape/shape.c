/* Shape and Size. Inference gives their elements, so a plan seldom executes them. Of a tiled
 * value they give the logical shape. */
#include "ops/movement.h"

static int clamp_axis(int64_t axis, int rank)
{
    return (int)(axis < 0 ? dg_max(axis + rank, 0) : dg_min(axis, rank));
}

static dg_ints selected_dims(const dg_node *node, const dg_type *x)
{
    const dg_attr *end_attr = dg_find_attr(node, "end");
    int end = end_attr ? clamp_axis(end_attr->i, x->rank) : x->rank;
    dg_ints dims = {.known = true};

    for (int axis = clamp_axis(dg_attr_int(node, "start"), x->rank); axis < end; axis++)
        dims.at[dims.count++] = x->dims[axis];
    return dims;
}

static dg_status shape_infer(const dg_infer *infer)
{
    const dg_type *x = infer->in[0].type;
    dg_inferred *y = &infer->out[0];

    y->type = dg_type_of_rank(DG_INT64, 1);
    if (x->rank != DG_RANK_UNKNOWN) {
        y->ints = selected_dims(infer->node, x);
        y->type.dims[0] = y->ints.count;
    }
    return DG_OK;
}

static dg_status shape_reference(const dg_run *run)
{
    dg_ints dims = selected_dims(run->node, &run->in[0]->type);

    dg_ints_store(&dims, DG_INT64, run->out[0]->data);
    return DG_OK;
}

static dg_status size_infer(const dg_infer *infer)
{
    infer->out[0].type = dg_type_of_rank(DG_INT64, 0);
    infer->out[0].ints = (dg_ints){.known = true, .count = 1, .at = {dg_operand_count(infer, 0)}};
    return DG_OK;
}

static dg_status size_reference(const dg_run *run)
{
    *(int64_t *)run->out[0]->data = dg_type_count(&run->in[0]->type);
    return DG_OK;
}

static void measure_whole(dg_local_node *local)
{
    const dg_value *y = local->global->outputs[0];

    if (!y->ints.known ||
        dg_shapes_provably_equal(&local->in[0]->type, &dg_input(local->global, 0)->type))
        return;
    local->result = local->sizes(local, y->ints.at, y->ints.count);
    if (y->type.rank == 0)
        local->result = dg_edit_add(local->edit, &(dg_node_spec){&dg_op_squeeze, {local->result}});
}

static const dg_sharding_def sharding = {
    .summary = "-> 1. The result is that of the whole input, none of which is moved.",
    .build = dg_build_whole_rule,
    .type_only = DG_INPUT_BIT(0),
    .localise = measure_whole,
};

const dg_op_def dg_op_shape = {
    .name = "Shape",
    .summary = "The input's shape",
    .since_opset = 15,
    .oldest_opset = 1,
    .inputs = DG_PORTS({"data", DG_TYPES_ALL, .flags = DG_ANY_FORMAT}),
    .outputs = DG_PORTS({"shape", DG_TYPE(DG_INT64)}),
    .attrs = DG_ATTRS({DG_INT("start", 0)}, {DG_INT("end", 0), DG_NO_DEFAULT}),
    .sharding = &sharding,
    .infer = shape_infer,
    .reference = shape_reference,
};

const dg_op_def dg_op_size = {
    .name = "Size",
    .summary = "The number of the input's elements",
    .since_opset = 1,
    .inputs = DG_PORTS({"data", DG_TYPES_ALL, .flags = DG_ANY_FORMAT}),
    .outputs = DG_PORTS({"size", DG_TYPE(DG_INT64)}),
    .sharding = &sharding,
    .infer = size_infer,
    .reference = size_reference,
};
