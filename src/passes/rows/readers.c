/* The nodes that need only some rows of an input, though all of their result is needed. */
#include "passes/common.h"
#include "passes/rows/planner.h"

/* ---- At fixed positions ---- */

static bool read_pick(const dg_node *node, int *axis, int64_t bounds[2])
{
    dg_dim named = DG_DIM_UNKNOWN;

    if (node->op == &dg_op_gather) {
        named = dg_attr_int(node, "axis");
        bounds[0] = dg_only_int(dg_input(node, 1), DG_DIM_UNKNOWN);
        bounds[1] = bounds[0] == -1 || bounds[0] == INT64_MAX ? INT64_MAX : bounds[0] + 1;
    } else if (node->op == &dg_op_slice && dg_only_int(dg_input(node, 4), 1) == 1) {
        named = dg_only_int(dg_input(node, 3), 0);
        bounds[0] = dg_only_int(dg_input(node, 1), DG_DIM_UNKNOWN);
        bounds[1] = dg_only_int(dg_input(node, 2), DG_DIM_UNKNOWN);
    }
    if (!dg_dim_is_number(named) || !dg_dim_is_number(bounds[0]) || !dg_dim_is_number(bounds[1]))
        return false;

    const dg_type *x = &dg_input(node, 0)->type;
    *axis = dg_wrap_axis(named, x->rank);
    return x->rank > 0 && dg_dtype_in(x->dtype, DG_TYPES_FLOAT);
}

/* Leaving out a few rows would save less than it costs to copy the others. */
static bool picks_few(const int64_t bounds[2], dg_dim length)
{
    if (!dg_dim_is_number(length))
        return bounds[0] < 0 || (bounds[1] >= 0 && bounds[1] < INT32_MAX);

    dg_span span = dg_picked_span(bounds, length);
    return span.end - span.begin <= length / 2;
}

static void plan_picking(dg_rows_plan *plan, dg_node_rows *step)
{
    dg_selection wanted = {.is_pick = true, .node = step->node, .is_used = true};
    int axis;

    if (!read_pick(step->node, &axis, wanted.bounds))
        return;

    /* Any other axis would do as the batch, but only attention's own gets past attention. */
    const dg_value *x = dg_input(step->node, 0);
    dg_row_set source = dg_rows_of_value(plan, x)->source;
    bool picks_tokens = source.selection && source.axes.token == axis && source.axes.batch != axis;
    int batch = picks_tokens ? source.axes.batch : axis - 1;
    wanted.tokens = (dg_tokens){batch == DG_NO_AXIS ? 1 : x->type.dims[batch], x->type.dims[axis]};
    if (!picks_few(wanted.bounds, wanted.tokens.length))
        return;

    dg_selection *pick = dg_select_rows(plan, wanted);
    step->picks_in_vain = picks_tokens && pick && !pick->is_used;
    if (pick && pick->is_used) {
        dg_need_sizes(plan, pick);
        step->role = DG_PICKS;
        step->operands[0] = (dg_row_set){pick, dg_axes_for(pick->tokens, batch, axis)};
    }
}

/* ---- Where another input says ---- */

/* Each of these notes that input, and how to read it, if the node is of its kind. */

static bool weighs_elements(dg_rows_plan *plan, dg_node_rows *step, int input, dg_row_set rows)
{
    const dg_node *node = step->node;

    plan->axes[input] = rows.axes;
    if ((node->op != &dg_op_mul && node->op != &dg_op_where) ||
        !dg_follow_rows(plan->edit, node, rows.selection->tokens, input, plan->axes))
        return false;
    step->weights = node->op == &dg_op_mul ? 1 - input : 0;
    step->test = input == 2 ? DG_READ_IF_ZERO : DG_READ_UNLESS_ZERO;
    step->weight_axes = plan->axes[step->weights];
    return dg_has_rows(step->weight_axes);
}

/* [batch, any, length] @ [batch, length, width] */
static bool sums_rows(dg_node_rows *step, int input, dg_row_set rows)
{
    const dg_node *node = step->node;
    dg_tokens tokens = rows.selection->tokens;

    if (node->op != &dg_op_matmul || input != 1)
        return false;

    const dg_type *weights = &dg_input(node, 0)->type;
    step->weights = 0;
    step->test = DG_READ_UNLESS_ZERO;
    step->weight_axes = dg_axes_for(tokens, 0, 2);
    return weights->rank == 3 && dg_input(node, 1)->type.rank == 3 &&
           dg_same_axes(rows.axes, dg_axes_for(tokens, 0, 1)) &&
           dg_same_tokens(tokens, (dg_tokens){weights->dims[0], weights->dims[2]});
}

/* As exporters write x[range(batch), positions]. */
static bool indexes_rows(dg_node_rows *step, int input, dg_row_set rows)
{
    const dg_node *node = step->node;
    bool is_nd = node->op == &dg_op_gather_nd, is_gather = node->op == &dg_op_gather;

    if (input != 0 || (!is_nd && !is_gather && node->op != &dg_op_gather_elements))
        return false;

    const dg_type *indices = &dg_input(node, 1)->type;
    dg_tokens tokens = rows.selection->tokens;
    bool starts_with_rows = dg_same_axes(rows.axes, dg_axes_for(tokens, 0, 1));
    step->weights = 1;
    if (is_nd) {
        step->test = DG_READ_BY_PAIRS;
        return starts_with_rows && dg_attr_int(node, "batch_dims") == 0 && indices->rank > 0 &&
               indices->dims[indices->rank - 1] == 2;
    }
    if (dg_wrap_axis(dg_attr_int(node, "axis"), dg_input(node, 0)->type.rank) != rows.axes.token)
        return false;
    step->test = is_gather ? DG_READ_BY_INDEX : DG_READ_BY_POSITION;
    return is_gather ? rows.axes.batch == rows.axes.token || tokens.batch == 1
                     : starts_with_rows && indices->rank > 0 &&
                           dg_dims_provably_equal(indices->dims[0], tokens.batch);
}

static void plan_weighing(dg_rows_plan *plan, dg_node_rows *step, int input)
{
    const dg_value *x = dg_input(step->node, input);
    dg_row_set rows = x ? dg_rows_of_value(plan, x)->source : (dg_row_set){0};

    if (!rows.selection || !rows.selection->is_used ||
        !(weighs_elements(plan, step, input, rows) || sums_rows(step, input, rows) ||
          indexes_rows(step, input, rows)))
        return;

    const dg_value *weights = dg_input(step->node, step->weights);
    const dg_value_rows *notes = dg_rows_of_value(plan, weights);
    if (notes->feeds && !notes->follows_attention) {
        step->role = DG_WEIGHS;
        step->operands[input] = rows;
        dg_let_decide(plan, weights);
    }
}

void dg_plan_reading(dg_rows_plan *plan, dg_node_rows *step)
{
    plan_picking(plan, step);
    for (int i = 0; i < step->node->n_inputs && step->role == DG_COMPUTES_ALL; i++)
        plan_weighing(plan, step, i);
    step->could_read_some |= step->role != DG_COMPUTES_ALL;
}
