/* Images in either order of axes, with as few Transposes as will do. */
#include "passes/cpu/channels_last.h"
#include "passes/passes.h"

dg_perm dg_to_channels_last(int rank)
{
    dg_perm perm = dg_perm_identity(rank);

    for (int axis = 1; axis < rank; axis++)
        perm.at[axis] = axis < rank - 1 ? axis + 1 : 1;
    return perm;
}

dg_perm dg_to_channels_first(int rank)
{
    dg_perm perm = dg_perm_identity(rank);

    for (int axis = 1; axis < rank; axis++)
        perm.at[axis] = axis > 1 ? axis - 1 : rank - 1;
    return perm;
}

static bool is_own_transpose(const dg_node *node, dg_perm wanted)
{
    if (!node || node->op != &dg_op_transpose || node->made_by != dg_pass_channels_last.name)
        return false;

    dg_perm perm = dg_perm_of_transpose(node);
    return dg_perms_equal(&perm, &wanted);
}

/* Finds the value in this order of axes: before a Transpose that gave it, or after one that this
 * pass has added. If there is none, it leaves in the arguments what remains to be transposed. */
static dg_value *find_transposed(dg_value **value, dg_perm *perm)
{
    dg_perm identity = dg_perm_identity(perm->rank);

    if (dg_produced_by(*value, &dg_op_transpose) && !dg_has_control_edges((*value)->producer)) {
        dg_perm first = dg_perm_of_transpose((*value)->producer);
        *perm = dg_perm_compose(&first, perm);
        *value = dg_input((*value)->producer, 0);
    }
    if (dg_perms_equal(perm, &identity))
        return *value;
    for (const dg_use *use = *value ? (*value)->uses : NULL; use; use = use->next) {
        if (is_own_transpose(use->node, *perm))
            return dg_output(use->node, 0);
    }
    return NULL;
}

dg_value *dg_edit_transposed(dg_edit *edit, dg_value *value, dg_perm perm)
{
    dg_value *found = find_transposed(&value, &perm);

    return found ? found : dg_edit_transpose(edit, value, perm.at, perm.rank);
}

dg_value *dg_edit_channels_last(dg_edit *edit, dg_value *images)
{
    return dg_edit_transposed(edit, images, dg_to_channels_last(images->type.rank));
}

bool dg_has_channels_last_copy(dg_value *images)
{
    dg_perm perm = dg_to_channels_last(images->type.rank);

    return find_transposed(&images, &perm) != NULL;
}

bool dg_was_channels_last(const dg_value *value)
{
    return value->type.rank > 2 &&
           is_own_transpose(value->producer, dg_to_channels_first(value->type.rank));
}

int dg_result_rank(const dg_node *node)
{
    return dg_output(node, 0)->type.rank;
}

int64_t dg_moved_axis(const dg_node *node, int64_t axis)
{
    int rank = dg_input(node, 0)->type.rank;

    return dg_to_channels_first(rank).at[dg_wrap_axis(axis, rank)];
}

dg_node_spec dg_with_moved_images(dg_edit *edit, const dg_node *node)
{
    dg_node_spec spec = dg_spec_of(node);

    spec.in[0] = dg_edit_channels_last(edit, spec.in[0]);
    return spec;
}

void dg_replace_images(dg_edit *edit, const dg_node *node, int output, dg_value *images)
{
    dg_edit_replace(edit, dg_output(node, output),
                    dg_edit_transposed(edit, images, dg_to_channels_first(dg_result_rank(node))));
}

void dg_replace_moved(dg_edit *edit, const dg_node *node, const dg_node_spec *spec)
{
    dg_replace_images(edit, node, 0, dg_edit_add(edit, spec));
}
