/* OneHot: a new axis that is "on" at each index and "off" elsewhere. */
#include "ops/index/indexing.h"
#include "tensor/element.h"

enum { INDICES, DEPTH, VALUES };
enum { OFF, ON };

/* A float is truncated. */
static int64_t integer_at(const dg_tensor *tensor, int64_t i)
{
    int64_t integer;

    if (dg_dtype_in(tensor->type.dtype, DG_TYPES_INDEX))
        return dg_index_at(tensor, i);
    dg_store_double(DG_INT64, &integer, 0, dg_load_double(tensor->type.dtype, tensor->data, i));
    return integer;
}

static dg_status read_depth(const dg_infer *infer, dg_dim *depth)
{
    const dg_tensor *known = infer->in[DEPTH].tensor;

    if (dg_check_one_element(infer, DEPTH) != DG_OK)
        return infer->err->status;
    *depth = known ? integer_at(known, 0) : dg_operand_int(infer, DEPTH, 0);
    if ((known || dg_dim_is_number(*depth)) && *depth < 0)
        return dg_infer_fail(infer, DG_ERR_VALUE, "depth is %" PRId64 ", below 0", *depth);
    return DG_OK;
}

static dg_status one_hot_infer(const dg_infer *infer)
{
    const dg_type *indices = infer->in[INDICES].type, *values = infer->in[VALUES].type;
    dg_type *y = &infer->out[0].type;
    dg_dim depth = DG_DIM_UNKNOWN;
    int axis;

    y->dtype = values->dtype;
    if (dg_dims_provably_differ(dg_operand_count(infer, VALUES), 2))
        return dg_infer_fail(infer, DG_ERR_SHAPE, "values must have two elements, but has shape %s",
                             dg_shape_text(infer->symbols, values).text);
    if (read_depth(infer, &depth) != DG_OK)
        return infer->err->status;
    if (indices->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (dg_check_rank_limit(infer, indices->rank + 1) != DG_OK ||
        dg_resolve_axis(infer, dg_attr_int(infer->node, "axis"), indices->rank + 1, &axis) != DG_OK)
        return infer->err->status;

    y->rank = indices->rank + 1;
    for (int i = 0; i < y->rank; i++)
        y->dims[i] = i == axis ? depth : indices->dims[i - (i > axis)];
    return DG_OK;
}

static dg_status one_hot_reference(const dg_run *run)
{
    const dg_tensor *indices = run->in[INDICES], *y = run->out[0];
    int axis = dg_wrap_axis(dg_attr_int(run->node, "axis"), y->type.rank);
    int64_t depth = y->type.dims[axis];
    int64_t inner = dg_type_count_axes(&y->type, axis + 1, y->type.rank);
    size_t bytes = dg_dtype_bytes(y->type.dtype, 1);
    dg_copy fill = dg_copy_filling(y, run->in[VALUES]->data);

    dg_copy_strided(&run->machine->team, &fill);
    for (int64_t first = 0, count = dg_type_count(&indices->type); first < count; first += inner) {
        for (int64_t i = 0; i < inner; i++) {
            int64_t index = dg_wrap_index(integer_at(indices, first + i), depth);
            if (index >= 0 && index < depth)
                dg_copy_element(y->data, first * depth + index * inner + i, run->in[VALUES]->data,
                                ON, bytes);
        }
    }
    return DG_OK;
}

/* Before opset 11, a negative index was out of range. */
static void one_hot_upgrade(dg_edit *edit, dg_node *node, int opset)
{
    (void)opset;
    if (dg_check_node(node, &(dg_error){0}) != DG_OK)
        return; /* it stays as it is, to be refused */

    dg_value *indices = dg_edit_as_dtype(edit, dg_input(node, INDICES), DG_INT64);
    dg_value *zero = dg_edit_scalar(edit, DG_INT64, 0);
    dg_value *too_large = dg_edit_scalar(edit, DG_INT64, (double)DG_MAX_ELEMENTS);
    dg_value *is_negative = dg_edit_add(edit, &(dg_node_spec){&dg_op_less, {indices, zero}});
    dg_edit_set_input(
        edit, node, INDICES,
        dg_edit_add(edit, &(dg_node_spec){&dg_op_where, {is_negative, too_large, indices}}));
}

static void build_rule(dg_sharding_rule *rule)
{
    int axis = dg_wrap_axis(dg_attr_int(rule->node, "axis"), rule->out->rank);

    dg_name_axes(rule->in, 0);
    dg_spell_axes(rule->out, 0, rule->in->letters);
    dg_spell_axes(rule->out, axis + 1, rule->in->letters + axis);
    rule->out->letters[axis] = DG_WHOLE;
}

static const dg_sharding_def sharding = {
    .summary = "ab -> ab1. The new axis is whole.",
    .build = build_rule,
    .parameters = DG_INPUT_BIT(1) | DG_INPUT_BIT(2),
    .depends_on = {"axis"},
};

const dg_op_def dg_op_one_hot = {
    .name = "OneHot",
    .summary = "Adds an axis that holds one value at each index and another elsewhere",
    .since_opset = 11,
    .oldest_opset = 9,
    .inputs = DG_PORTS({"indices", DG_TYPES_NUMBER}, {"depth", DG_TYPES_NUMBER},
                       {"values", DG_TYPES_BYTES}),
    .outputs = DG_PORTS({"output", DG_TYPES_BYTES}),
    .attrs = DG_ATTRS({DG_INT("axis", -1)}),
    .upgrade = one_hot_upgrade,
    .sharding = &sharding,
    .infer = one_hot_infer,
    .reference = one_hot_reference,
};
