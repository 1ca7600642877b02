/* Each rewrite makes a node work on channels-last images, and transposes its result back. The nodes
 * are visited in order, so those Transposes sink through a network until something needs them. */
#include "passes/cpu/channels_last.h"

#include "ops/image/conv.h"
#include "passes/passes.h"

/* ---- Convolutions and pools ---- */

static const dg_op_def *channels_last_form(const dg_op_def *op)
{
    static const dg_op_def *const forms[][2] = {
        {&dg_op_conv, &dg_op_fused_conv},
        {&dg_op_conv_transpose, &dg_op_fused_conv},
        {&dg_op_conv_integer, &dg_op_quantized_conv},
        {&dg_op_qlinear_conv, &dg_op_quantized_conv},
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
    const dg_value *x = form ? dg_input(node, 0) : NULL;

    return x && dg_dtype_in(x->type.dtype, form->inputs[0].dtypes & ~DG_TYPES_HALF) &&
           x->type.rank == dg_result_rank(node);
}

/* A pool is as fast in either order, so it keeps the one that it finds. */
static bool window_moves(const dg_node *node)
{
    bool is_pool = node->op == &dg_op_max_pool || node->op == &dg_op_average_pool;

    return is_window(node) && (!is_pool || dg_has_channels_last_copy(dg_input(node, 0)));
}

/* A network's first layer reads its few planes where they are. */
static bool is_stem(const dg_node *node)
{
    enum { MOST_PLANES = 4 };
    dg_value *x = dg_input(node, 0);
    dg_dim channels = x->type.dims[1];

    return node->op == &dg_op_conv && dg_attr_int(node, "group") == 1 &&
           dg_dim_is_number(channels) && channels > 1 && channels <= MOST_PLANES &&
           !dg_has_channels_last_copy(x);
}

static void move_window(dg_edit *edit, const dg_node *node)
{
    const bool is_planar = is_stem(node);
    dg_node_spec spec = is_planar ? dg_spec_of(node) : dg_with_moved_images(edit, node);

    if (channels_last_form(node->op) == &dg_op_quantized_conv)
        dg_make_quantized_conv(&spec);
    spec.op = channels_last_form(node->op);
    if (is_planar)
        dg_spec_set_attr(&spec, (dg_attr)DG_INT("planar", 1));
    if (node->op == &dg_op_conv_transpose)
        dg_spec_set_attr(&spec, (dg_attr)DG_INT("transposed", 1));
    dg_replace_moved(edit, node, &spec);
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

static bool is_broadcast(const dg_node *node, const dg_type *operand)
{
    const dg_type *result = &dg_output(node, 0)->type;

    return node->op != &dg_op_concat &&
           (operand->rank < result->rank || (dg_unit_axes(operand) & ~dg_unit_axes(result)));
}

/* A window is still to come, within the length of a block of layers. */
static bool precedes_window(const dg_node *node)
{
    enum { MOST_NODES = 64 };

    for (int i = 0; node && i < MOST_NODES; i++, node = node->next) {
        if (is_window(node))
            return true;
    }
    return false;
}

/* No more whole operands need transposing than are channels-last. If as many do, the result must be
 * likely to be wanted that way. */
static bool operands_should_move(const dg_node *node)
{
    int n_moved = 0, n_others = 0;

    for (int i = 0; i < node->n_inputs; i++) {
        dg_value *operand = dg_input(node, i);
        if (operand &&
            (operand->type.rank == DG_RANK_UNKNOWN || operand->type.rank > dg_result_rank(node)))
            return false;
        if (!operand || operand->type.rank < dg_result_rank(node) ||
            is_broadcast(node, &operand->type))
            continue;
        if (dg_was_channels_last(operand))
            n_moved++;
        else if (!is_line(&operand->type) && !dg_produced_by(operand, &dg_op_constant_of_shape))
            n_others += !dg_has_channels_last_copy(operand);
    }
    return n_moved > n_others || (n_moved > 0 && n_moved == n_others && precedes_window(node));
}

/* It follows no other, and only the caller reads its result. It does better to transpose its own
 * images, a piece at a time. */
static bool is_lone_conv(const dg_node *node)
{
    if (channels_last_form(node->op) != &dg_op_fused_conv || !is_window(node) ||
        dg_has_channels_last_copy(dg_input(node, 0)))
        return false;
    for (const dg_use *use = dg_output(node, 0)->uses; use; use = use->next) {
        if (use->node)
            return false;
    }
    return true;
}

static bool is_elementwise(const dg_node *node)
{
    return node->op->sharding == &dg_elementwise_sharding && operands_should_move(node);
}

static bool is_concat(const dg_node *node)
{
    return node->op == &dg_op_concat && operands_should_move(node);
}

static dg_value *move_line(dg_edit *edit, dg_value *line, int rank)
{
    dg_perm position = dg_to_channels_first(rank);
    int missing = rank - line->type.rank;
    int64_t shape[DG_MAX_RANK];

    for (int axis = 0; axis < rank; axis++)
        shape[position.at[axis]] = axis < missing ? 1 : line->type.dims[axis - missing];
    return dg_edit_with_list(edit, &dg_op_reshape, line, shape, rank);
}

static dg_value *move_operand(dg_edit *edit, dg_value *operand, int rank)
{
    const dg_perm perm = dg_to_channels_last(rank);
    const int missing = rank - operand->type.rank;

    if (missing == 0 && dg_has_channels_last_copy(operand))
        return dg_edit_channels_last(edit, operand);
    if (is_line(&operand->type))
        return dg_type_count(&operand->type) > 1 ? move_line(edit, operand, rank) : operand;
    if (missing > 0) {
        operand =
            dg_edit_with_list(edit, &dg_op_unsqueeze, operand, dg_perm_identity(rank).at, missing);
    } else if (dg_produced_by(operand, &dg_op_constant_of_shape) &&
               !dg_has_control_edges(operand->producer)) {
        dg_node_spec spec = dg_spec_of(operand->producer);

        spec.in[0] = dg_edit_with_list(edit, &dg_op_gather, spec.in[0], perm.at, rank);
        return dg_edit_add(edit, &spec);
    }
    return dg_edit_transposed(edit, operand, perm);
}

static void move_operands(dg_edit *edit, const dg_node *node)
{
    dg_node_spec spec = dg_spec_of(node);

    for (int i = 0; i < node->n_inputs; i++) {
        if (spec.in[i])
            spec.in[i] = move_operand(edit, spec.in[i], dg_result_rank(node));
    }
    if (node->op == &dg_op_concat)
        dg_spec_set_attr(&spec,
                         (dg_attr)DG_INT("axis", dg_moved_axis(node, dg_attr_int(node, "axis"))));
    dg_replace_moved(edit, node, &spec);
}

/* ---- The pass ---- */

static const dg_move moves[] = {
    {"window", window_moves, move_window},
    {"elementwise", is_elementwise, move_operands},
    {"concat", is_concat, move_operands},
    {0},
};

static const dg_move *first_that_applies(const dg_move *move, const dg_node *node)
{
    while (move->name && !move->applies(node))
        move++;
    return move->name ? move : NULL;
}

static const dg_move *find_move(const dg_node *node)
{
    if (!dg_input(node, 0) || node->n_inputs > DG_MAX_PORTS || !dg_output(node, 0) ||
        dg_result_rank(node) == DG_RANK_UNKNOWN || dg_has_control_edges(node) ||
        (node->op != &dg_op_split && dg_output_is_needed(node, 1)))
        return NULL;

    const dg_move *move = first_that_applies(dg_reader_moves, node);
    return move ? move : first_that_applies(moves, node);
}

static void move_channels(dg_pass_run *run)
{
    dg_edit *edit = run->edit;
    /* Only a FusedConv is rounded. */
    const bool rounds = dg_pass_bfloat16_products.loss_is_wanted(run->settings, edit->graph);

    for (dg_node *node = edit->graph->first; node; node = node->next) {
        const dg_move *move = find_move(node);
        if (!move || (!rounds && is_lone_conv(node)))
            continue;
        if (!dg_pass_begin_rewrite(run, node, move->name))
            return;
        move->rewrite(edit, node);
        dg_edit_prune(edit, node);
    }
}

const dg_pass dg_pass_channels_last = {
    .name = "channels-last",
    .summary = "Keeps images channels-last from the first convolution to the last",
    .details = "The convolution kernels need each pixel's channels to be contiguous (NHWC). "
               "Without this pass, every convolution transposes its input and its result.",
    .changed = "A float32 Conv or ConvTranspose becomes a FusedConv between two Transposes. A "
               "first layer with two to four channels needs no Transpose before it. The second "
               "Transpose then moves down the graph until it merges with the next Transpose. It "
               "passes through elementwise operators, Concat, Split, Slice, Pad, Resize, "
               "reductions, global pools, a Softmax over the channels, QuantizeLinear and "
               "DequantizeLinear. It also passes through MaxPool and AveragePool, which become "
               "ChannelsLastMaxPool and ChannelsLastAveragePool. BatchNormalization and "
               "InstanceNormalization are decomposed into simpler operators to let it through.",
    .kept = "All other nodes, and the caller, still see images in their original axis order.",
    .never = "A convolution stays as it is if it follows no other convolution and only the caller "
             "reads its result. A Transpose does not pass a MaxPool whose indices are read, a node "
             "with a control edge, or an elementwise node or Concat that would need more "
             "Transposes than it saves.",
    .run = move_channels,
};
