/* The nodes that upgrades, expansions and passes add most often. */
#include "graph/model.h"
#include "ops/common.h"

void dg_upgrade_attr_to_input(dg_edit *edit, dg_node *node, const char *name, int index)
{
    const dg_attr *attr = dg_find_attr(node, name);

    /* One of another kind stays, for the check of the node to refuse. */
    if (attr && attr->kind == DG_ATTR_INTS) {
        dg_edit_set_input(edit, node, index, dg_edit_int64s(edit, attr->ints, attr->count));
        dg_edit_remove_attr(edit, node, name);
    }
}

dg_value *dg_edit_int64(dg_edit *edit, int64_t number)
{
    return dg_edit_int64s(edit, &number, 1);
}

dg_value *dg_edit_size(dg_edit *edit, dg_value *value, int axis)
{
    if (value && axis < value->type.rank && dg_dim_is_number(value->type.dims[axis]))
        return dg_edit_int64(edit, value->type.dims[axis]);
    return dg_edit_add(
        edit,
        &(dg_node_spec){&dg_op_shape, {value}, {DG_INT("start", axis), DG_INT("end", axis + 1)}});
}

dg_value *dg_edit_count_up_to(dg_edit *edit, dg_value *count)
{
    dg_value *limit = dg_edit_binary(edit, &dg_op_squeeze, count, NULL);

    return dg_edit_add(edit, &(dg_node_spec){&dg_op_range,
                                             {dg_edit_scalar(edit, DG_INT64, 0), limit,
                                              dg_edit_scalar(edit, DG_INT64, 1)}});
}

dg_value *dg_edit_binary(dg_edit *edit, const dg_op_def *op, dg_value *a, dg_value *b)
{
    return dg_edit_add(edit, &(dg_node_spec){op, {a, b}});
}

dg_value *dg_edit_with_list(dg_edit *edit, const dg_op_def *op, dg_value *x, const int64_t *list,
                            int count)
{
    return dg_edit_binary(edit, op, x, dg_edit_int64s(edit, list, count));
}

dg_value *dg_edit_slice(dg_edit *edit, dg_value *x, int axis, dg_value *begin, dg_value *end)
{
    return dg_edit_add(edit,
                       &(dg_node_spec){&dg_op_slice, {x, begin, end, dg_edit_int64(edit, axis)}});
}

dg_value *dg_edit_as_dtype(dg_edit *edit, dg_value *value, dg_dtype dtype)
{
    if (!value || value->type.dtype == dtype)
        return value;
    return dg_edit_add(edit, &(dg_node_spec){&dg_op_cast, {value}, {DG_INT("to", dtype)}});
}

dg_value *dg_edit_widened(dg_edit *edit, dg_value *value)
{
    bool is_half = value && dg_dtype_in(value->type.dtype, DG_TYPES_HALF);
    return is_half ? dg_edit_as_dtype(edit, value, DG_FLOAT32) : value;
}

void dg_edit_replace_output(dg_edit *edit, const dg_node *node, int index, dg_value *value)
{
    if (dg_output_is_needed(node, index))
        dg_edit_replace(edit, node->outputs[index],
                        dg_edit_as_dtype(edit, value, node->outputs[index]->type.dtype));
}

dg_value *dg_edit_along_rows(dg_edit *edit, const dg_op_def *op, dg_value *value, int64_t axis)
{
    dg_value *shape = dg_edit_add(edit, &(dg_node_spec){&dg_op_shape, {value}});
    dg_value *matrix =
        dg_edit_add(edit, &(dg_node_spec){&dg_op_flatten, {value}, {DG_INT("axis", axis)}});
    dg_value *rows = dg_edit_add(edit, &(dg_node_spec){op, {matrix}});

    return dg_edit_add(edit,
                       &(dg_node_spec){&dg_op_reshape, {rows, shape}, {DG_INT("allowzero", 1)}});
}

dg_value *dg_edit_transpose(dg_edit *edit, dg_value *value, const int64_t *perm, int rank)
{
    return dg_edit_add(edit,
                       &(dg_node_spec){&dg_op_transpose, {value}, {DG_INTS("perm", perm, rank)}});
}

dg_value *dg_edit_constant_view(dg_edit *edit, const dg_constant *constant, const dg_type *type)
{
    if (!constant->source)
        return dg_edit_tensor(edit, type, constant->tensor.data);
    return dg_edit_constant(edit, dg_constant_refer(edit->graph->model, type, constant->source));
}
