/* Each rewrite makes a node work on channels-last images, and transposes its result back. The nodes
 * are visited in order, so those Transposes sink through a network until something needs them. */
#include "ops/sharding.h"
#include "passes/common.h"
#include "passes/passes.h"

static dg_perm to_channels_last(int rank)
{
    dg_perm perm = dg_perm_identity(rank);

    for (int axis = 1; axis < rank; axis++)
        perm.at[axis] = axis < rank - 1 ? axis + 1 : 1;
    return perm;
}

/* Entry i is also where axis i of an image lies when it is channels-last. */
static dg_perm to_channels_first(int rank)
{
    dg_perm perm = dg_perm_identity(rank);

    for (int axis = 1; axis < rank; axis++)
        perm.at[axis] = axis > 1 ? axis - 1 : rank - 1;
    return perm;
}

/* Merges with a Transpose that gave the value, and adds nothing if the two cancel. */
static dg_value *transposed(dg_edit *edit, dg_value *value, dg_perm perm)
{
    if (dg_produced_by(value, &dg_op_transpose) && !dg_has_control_edges(value->producer)) {
        dg_perm first = dg_perm_of_transpose(value->producer);
        perm = dg_perm_compose(&first, &perm);
        value = dg_input(value->producer, 0);
    }

    dg_perm identity = dg_perm_identity(perm.rank);
    if (dg_perms_equal(&perm, &identity))
        return value;
    return dg_edit_transpose(edit, value, perm.at, perm.rank);
}

static dg_value *channels_last(dg_edit *edit, dg_value *images)
{
    return transposed(edit, images, to_channels_last(images->type.rank));
}

/* Whether the value is one of this pass's results, transposed back. */
static bool was_channels_last(const dg_value *value)
{
    if (!dg_produced_by(value, &dg_op_transpose) ||
        value->producer->made_by != dg_pass_channels_last.name)
        return false;

    dg_perm perm = dg_perm_of_transpose(value->producer), back = to_channels_first(perm.rank);
    return dg_perms_equal(&perm, &back);
}

static int rank_of(const dg_node *node)
{
    return dg_output(node, 0)->type.rank;
}

static dg_value *add_and_transpose_back(dg_edit *edit, const dg_node_spec *spec, int rank)
{
    return transposed(edit, dg_edit_add(edit, spec), to_channels_first(rank));
}

/* ---- Convolutions and pools ---- */

static const dg_op_def *channels_last_form(const dg_op_def *op)
{
    static const dg_op_def *const forms[][2] = {
        {&dg_op_conv, &dg_op_fused_conv},
        {&dg_op_max_pool, &dg_op_channels_last_max_pool},
        {&dg_op_average_pool, &dg_op_channels_last_average_pool},
    };

    for (size_t i = 0; i < DG_COUNT(forms); i++) {
        if (forms[i][0] == op)
            return forms[i][1];
    }
    return NULL;
}

static bool is_window(const dg_node *node)
{
    const dg_op_def *form = channels_last_form(node->op);
    const dg_type *x = &dg_input(node, 0)->type;

    return form && dg_dtype_in(x->dtype, form->inputs[0].dtypes) && x->rank == rank_of(node);
}

static dg_value *move_window(dg_edit *edit, const dg_node *node)
{
    dg_node_spec spec = dg_spec_of(node);

    spec.op = channels_last_form(node->op);
    spec.in[0] = channels_last(edit, spec.in[0]);
    return add_and_transpose_back(edit, &spec, rank_of(node));
}

/* ---- Elementwise operators and Concat ---- */

/* Such an operand, as one with a value for each channel, is transposed by a Reshape. */
static bool is_line(const dg_type *type)
{
    int64_t longest = 1;

    for (int axis = 0; axis < type->rank; axis++)
        longest = dg_max(longest, type->dims[axis]);
    return dg_type_is_static(type) && longest == dg_type_count(type);
}

static bool is_image_operand(const dg_node *node, const dg_value *operand)
{
    return was_channels_last(operand) && operand->type.rank == rank_of(node);
}

static bool all_operands_can_move(const dg_node *node)
{
    bool has_images = false;

    for (int i = 0; i < node->n_inputs; i++) {
        const dg_value *operand = dg_input(node, i);
        if (is_image_operand(node, operand))
            has_images = true;
        else if (operand && (!is_line(&operand->type) || operand->type.rank > rank_of(node)))
            return false;
    }
    return has_images;
}

static bool is_elementwise(const dg_node *node)
{
    return node->op->sharding == &dg_elementwise_sharding && all_operands_can_move(node);
}

static bool is_concat(const dg_node *node)
{
    return node->op == &dg_op_concat && all_operands_can_move(node);
}

static dg_value *move_line(dg_edit *edit, dg_value *line, int rank)
{
    dg_perm position = to_channels_first(rank);
    int missing = rank - line->type.rank;
    int64_t shape[DG_MAX_RANK];

    for (int axis = 0; axis < rank; axis++)
        shape[position.at[axis]] = axis < missing ? 1 : line->type.dims[axis - missing];
    return dg_edit_add(edit,
                       &(dg_node_spec){&dg_op_reshape, {line, dg_edit_int64s(edit, shape, rank)}});
}

static dg_node_spec with_moved_operands(dg_edit *edit, const dg_node *node)
{
    dg_node_spec spec = dg_spec_of(node);

    for (int i = 0; i < node->n_inputs; i++) {
        if (is_image_operand(node, spec.in[i]))
            spec.in[i] = channels_last(edit, spec.in[i]);
        else if (spec.in[i] && dg_type_count(&spec.in[i]->type) > 1)
            spec.in[i] = move_line(edit, spec.in[i], rank_of(node));
    }
    return spec;
}

static dg_value *move_elementwise(dg_edit *edit, const dg_node *node)
{
    dg_node_spec spec = with_moved_operands(edit, node);
    return add_and_transpose_back(edit, &spec, rank_of(node));
}

static int64_t moved_axis(int64_t axis, int rank)
{
    return to_channels_first(rank).at[dg_wrap_axis(axis, rank)];
}

static dg_value *move_concat(dg_edit *edit, const dg_node *node)
{
    dg_node_spec spec = with_moved_operands(edit, node);
    int64_t axis = moved_axis(dg_attr_int(node, "axis"), rank_of(node));

    dg_spec_set_attr(&spec, (dg_attr)DG_INT("axis", axis));
    return add_and_transpose_back(edit, &spec, rank_of(node));
}

/* ---- Pad, which TensorFlow's networks have before each convolution ---- */

enum { PAD_AXES = 3 };

static bool is_pad(const dg_node *node)
{
    return node->op == &dg_op_pad && is_image_operand(node, dg_input(node, 0)) &&
           !dg_input(node, PAD_AXES);
}

static dg_value *move_pad(dg_edit *edit, const dg_node *node)
{
    dg_node_spec spec = dg_spec_of(node);
    dg_perm axes = to_channels_first(rank_of(node));

    spec.in[0] = channels_last(edit, spec.in[0]);
    spec.in[PAD_AXES] = dg_edit_int64s(edit, axes.at, axes.rank);
    return add_and_transpose_back(edit, &spec, axes.rank);
}

/* ---- Reductions ---- */

static bool is_global_pool(const dg_node *node)
{
    return (node->op == &dg_op_global_average_pool || node->op == &dg_op_global_max_pool) &&
           was_channels_last(dg_input(node, 0));
}

static dg_value *move_global_pool(dg_edit *edit, const dg_node *node)
{
    int rank = rank_of(node);
    dg_perm axes = dg_perm_identity(rank);
    dg_node_spec spec = {node->op == &dg_op_global_max_pool ? &dg_op_reduce_max
                                                            : &dg_op_reduce_mean};

    spec.in[0] = channels_last(edit, dg_input(node, 0));
    spec.in[1] = dg_edit_int64s(edit, &axes.at[1], rank - 2);
    return add_and_transpose_back(edit, &spec, rank);
}

static bool is_mean(const dg_node *node)
{
    const dg_value *axes = dg_input(node, 1);

    return node->op == &dg_op_reduce_mean && is_image_operand(node, dg_input(node, 0)) &&
           dg_attr_int(node, "keepdims") && axes && dg_ints_are_numbers(&axes->ints);
}

static dg_value *move_mean(dg_edit *edit, const dg_node *node)
{
    dg_node_spec spec = dg_spec_of(node);
    dg_ints axes = spec.in[1]->ints;

    for (int i = 0; i < axes.count; i++)
        axes.at[i] = moved_axis(axes.at[i], rank_of(node));
    spec.in[0] = channels_last(edit, spec.in[0]);
    spec.in[1] = dg_edit_int64s(edit, axes.at, axes.count);
    return add_and_transpose_back(edit, &spec, rank_of(node));
}

/* ---- The network's own Transposes ---- */

static bool is_transpose(const dg_node *node)
{
    return node->op == &dg_op_transpose && was_channels_last(dg_input(node, 0));
}

static dg_value *merge_transpose(dg_edit *edit, const dg_node *node)
{
    return transposed(edit, dg_input(node, 0), dg_perm_of_transpose(node));
}

/* ---- The pass ---- */

static const struct move {
    const char *name;
    bool (*applies)(const dg_node *node);
    dg_value *(*rewrite)(dg_edit *edit, const dg_node *node); /* gives the new result */
} moves[] = {
    {"window", is_window, move_window}, {"elementwise", is_elementwise, move_elementwise},
    {"concat", is_concat, move_concat}, {"global-pool", is_global_pool, move_global_pool},
    {"mean", is_mean, move_mean},       {"transpose", is_transpose, merge_transpose},
    {"pad", is_pad, move_pad},
};

static const struct move *find_move(const dg_node *node)
{
    if (!dg_input(node, 0) || node->n_inputs > DG_MAX_PORTS || rank_of(node) == DG_RANK_UNKNOWN ||
        dg_output_is_needed(node, 1) || dg_has_control_edges(node))
        return NULL;

    for (size_t i = 0; i < DG_COUNT(moves); i++) {
        if (moves[i].applies(node))
            return &moves[i];
    }
    return NULL;
}

static void move_channels(dg_pass_run *run)
{
    dg_edit *edit = run->edit;

    for (dg_node *node = edit->graph->first; node; node = node->next) {
        const struct move *move = find_move(node);
        if (!move)
            continue;
        if (!dg_pass_begin_rewrite(run, node, move->name))
            return;
        dg_edit_replace(edit, dg_output(node, 0), move->rewrite(edit, node));
        dg_edit_prune(edit, node);
    }
}

const dg_pass dg_pass_channels_last = {
    .name = "channels-last",
    .summary = "Keeps images channels-last from the first convolution or pool to the last",
    .details =
        "The kernels of convolutions and pools read a pixel's channels side by side. Without "
        "this pass, each such node transposes its input and its result.",
    .changed =
        "A float32 Conv, MaxPool or AveragePool becomes a FusedConv, ChannelsLastMaxPool or "
        "ChannelsLastAveragePool between two Transposes. The second sinks through "
        "elementwise operators, Concat, Pad, GlobalAveragePool, GlobalMaxPool and a ReduceMean "
        "that keeps its dims, and merges with the next Transpose.",
    .kept = "The order of the axes wherever any other node, or the caller, reads an image.",
    .never = "A MaxPool whose indices are read, and a node that a control edge orders. An "
             "elementwise node or Concat with another operand that has several axes longer than 1.",
    .run = move_channels,
};
