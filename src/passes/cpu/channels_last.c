/* Each rewrite makes a node work on channels-last images, and transposes its result back. The nodes
 * are visited in order, so those Transposes sink through a network until something needs them. */
#include "graph/model.h"
#include "ops/image/conv.h"
#include "passes/common.h"
#include "passes/passes.h"
#include "tensor/element.h"

#include <math.h>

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

static dg_value *transposed(dg_edit *edit, dg_value *value, dg_perm perm)
{
    dg_value *found = find_transposed(&value, &perm);

    return found ? found : dg_edit_transpose(edit, value, perm.at, perm.rank);
}

static dg_value *channels_last(dg_edit *edit, dg_value *images)
{
    return transposed(edit, images, to_channels_last(images->type.rank));
}

static bool has_channels_last_copy(dg_value *images)
{
    dg_perm perm = to_channels_last(images->type.rank);

    return find_transposed(&images, &perm) != NULL;
}

/* Whether the value is one of this pass's results, transposed back. */
static bool was_channels_last(const dg_value *value)
{
    return value->type.rank > 2 &&
           is_own_transpose(value->producer, to_channels_first(value->type.rank));
}

static int rank_of(const dg_node *node)
{
    return dg_output(node, 0)->type.rank;
}

static bool reads_images(const dg_node *node)
{
    return was_channels_last(dg_input(node, 0));
}

static int64_t moved_axis(const dg_node *node, int64_t axis)
{
    int rank = dg_input(node, 0)->type.rank;

    return to_channels_first(rank).at[dg_wrap_axis(axis, rank)];
}

static dg_node_spec with_moved_images(dg_edit *edit, const dg_node *node)
{
    dg_node_spec spec = dg_spec_of(node);

    spec.in[0] = channels_last(edit, spec.in[0]);
    return spec;
}

static void replace_images(dg_edit *edit, const dg_node *node, int output, dg_value *images)
{
    dg_edit_replace(edit, dg_output(node, output),
                    transposed(edit, images, to_channels_first(rank_of(node))));
}

static void replace_node(dg_edit *edit, const dg_node *node, const dg_node_spec *spec)
{
    replace_images(edit, node, 0, dg_edit_add(edit, spec));
}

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
           x->type.rank == rank_of(node);
}

/* A pool is as fast in either order, so it keeps the one that it finds. */
static bool window_moves(const dg_node *node)
{
    bool is_pool = node->op == &dg_op_max_pool || node->op == &dg_op_average_pool;

    return is_window(node) && (!is_pool || has_channels_last_copy(dg_input(node, 0)));
}

/* A network's first layer reads its few planes where they are. */
static bool is_stem(const dg_node *node)
{
    enum { MOST_PLANES = 4 };
    dg_value *x = dg_input(node, 0);
    dg_dim channels = x->type.dims[1];

    return node->op == &dg_op_conv && dg_attr_int(node, "group") == 1 &&
           dg_dim_is_number(channels) && channels > 1 && channels <= MOST_PLANES &&
           !has_channels_last_copy(x);
}

static void move_window(dg_edit *edit, const dg_node *node)
{
    const bool is_planar = is_stem(node);
    dg_node_spec spec = is_planar ? dg_spec_of(node) : with_moved_images(edit, node);

    if (channels_last_form(node->op) == &dg_op_quantized_conv)
        dg_make_quantized_conv(&spec);
    spec.op = channels_last_form(node->op);
    if (is_planar)
        dg_spec_set_attr(&spec, (dg_attr)DG_INT("planar", 1));
    if (node->op == &dg_op_conv_transpose)
        dg_spec_set_attr(&spec, (dg_attr)DG_INT("transposed", 1));
    replace_node(edit, node, &spec);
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
            (operand->type.rank == DG_RANK_UNKNOWN || operand->type.rank > rank_of(node)))
            return false;
        if (!operand || operand->type.rank < rank_of(node) || is_broadcast(node, &operand->type))
            continue;
        if (was_channels_last(operand))
            n_moved++;
        else if (!is_line(&operand->type) && !dg_produced_by(operand, &dg_op_constant_of_shape))
            n_others += !has_channels_last_copy(operand);
    }
    return n_moved > n_others || (n_moved > 0 && n_moved == n_others && precedes_window(node));
}

/* It follows no other, and only the caller reads its result. It does better to transpose its own
 * images, a piece at a time. */
static bool is_lone_conv(const dg_node *node)
{
    if (channels_last_form(node->op) != &dg_op_fused_conv || !is_window(node) ||
        has_channels_last_copy(dg_input(node, 0)))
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
    dg_perm position = to_channels_first(rank);
    int missing = rank - line->type.rank;
    int64_t shape[DG_MAX_RANK];

    for (int axis = 0; axis < rank; axis++)
        shape[position.at[axis]] = axis < missing ? 1 : line->type.dims[axis - missing];
    return dg_edit_with_list(edit, &dg_op_reshape, line, shape, rank);
}

static dg_value *move_operand(dg_edit *edit, dg_value *operand, int rank)
{
    const dg_perm perm = to_channels_last(rank);
    const int missing = rank - operand->type.rank;

    if (missing == 0 && has_channels_last_copy(operand))
        return channels_last(edit, operand);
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
    return transposed(edit, operand, perm);
}

static void move_operands(dg_edit *edit, const dg_node *node)
{
    dg_node_spec spec = dg_spec_of(node);

    for (int i = 0; i < node->n_inputs; i++) {
        if (spec.in[i])
            spec.in[i] = move_operand(edit, spec.in[i], rank_of(node));
    }
    if (node->op == &dg_op_concat)
        dg_spec_set_attr(&spec,
                         (dg_attr)DG_INT("axis", moved_axis(node, dg_attr_int(node, "axis"))));
    replace_node(edit, node, &spec);
}

/* ---- Operators with an attribute "axis" ---- */

static bool is_quantiser(const dg_node *node)
{
    return node->op == &dg_op_quantize_linear || node->op == &dg_op_dequantize_linear;
}

static bool has_axis(const dg_node *node)
{
    bool is_softmax = node->op == &dg_op_softmax || node->op == &dg_op_log_softmax;
    if (!reads_images(node) || !(is_softmax || is_quantiser(node) || node->op == &dg_op_split))
        return false;

    int64_t axis = dg_attr_int(node, "axis");
    if (axis < -rank_of(node) || axis >= rank_of(node)) /* as a quantiser's unused one may be */
        return false;
    if (is_softmax)
        return dg_wrap_axis(axis, rank_of(node)) == 1;
    return !is_quantiser(node) || dg_attr_int(node, "block_size") == 0;
}

static void move_axis(dg_edit *edit, const dg_node *node)
{
    dg_node_spec spec = with_moved_images(edit, node);

    dg_spec_set_attr(&spec, (dg_attr)DG_INT("axis", moved_axis(node, dg_attr_int(node, "axis"))));
    spec.n_outputs = node->n_outputs;

    const dg_node *moved = dg_edit_add_node(edit, &spec);
    for (int i = 0; moved && i < node->n_outputs; i++) {
        if (dg_output_is_needed(node, i))
            replace_images(edit, node, i, dg_output(moved, i));
    }
}

/* ---- Operators with a list of axes ---- */

enum { SLICE_STARTS = 1, SLICE_AXES = 3, REDUCED_AXES = 1 }; /* Pad has its axes where Slice has */

/* The axes that the node lists, or else the first `count`; unknown unless all are numbers. */
static dg_ints moved_axes(const dg_node *node, int input, dg_dim count)
{
    const dg_value *given = dg_input(node, input);
    const int rank = dg_input(node, 0)->type.rank;
    dg_ints axes =
        given ? given->ints : (dg_ints){dg_dim_is_number(count) && count <= rank, (int)count};

    if (!axes.known || (given && !dg_ints_are_numbers(&axes)))
        return (dg_ints){0};
    for (int i = 0; i < axes.count; i++) {
        if (given && (axes.at[i] < -rank || axes.at[i] >= rank))
            return (dg_ints){0};
        axes.at[i] = moved_axis(node, given ? axes.at[i] : i);
    }
    return axes;
}

static dg_ints cut_axes(const dg_node *node)
{
    const dg_type *starts = &dg_input(node, SLICE_STARTS)->type;

    if (node->op == &dg_op_pad)
        return moved_axes(node, SLICE_AXES, rank_of(node));
    return moved_axes(node, SLICE_AXES, starts->rank == 1 ? starts->dims[0] : DG_DIM_UNKNOWN);
}

static bool is_slice_or_pad(const dg_node *node)
{
    return (node->op == &dg_op_slice || node->op == &dg_op_pad) && reads_images(node) &&
           cut_axes(node).known;
}

static void move_slice_or_pad(dg_edit *edit, const dg_node *node)
{
    dg_node_spec spec = with_moved_images(edit, node);
    dg_ints axes = cut_axes(node);

    spec.in[SLICE_AXES] = dg_edit_as_dtype(edit, dg_edit_int64s(edit, axes.at, axes.count),
                                           spec.in[SLICE_STARTS]->type.dtype);
    replace_node(edit, node, &spec);
}

static bool is_resize(const dg_node *node)
{
    return node->op == &dg_op_resize && reads_images(node);
}

static void move_resize(dg_edit *edit, const dg_node *node)
{
    dg_node_spec spec = with_moved_images(edit, node);
    const dg_attr *given = dg_find_attr(node, "axes");
    int64_t axes[DG_MAX_RANK];
    int count = given ? given->count : rank_of(node);

    for (int i = 0; i < count; i++)
        axes[i] = moved_axis(node, given ? given->ints[i] : i);
    dg_spec_set_attr(&spec, (dg_attr){"axes", DG_ATTR_INTS, .count = count, .ints = axes});
    replace_node(edit, node, &spec);
}

/* Without keepdims, the axes that remain must be in the same order either way. */
static bool is_reduction(const dg_node *node)
{
    if (node->op->sharding != dg_op_reduce_mean.sharding || !reads_images(node))
        return false;

    const int rank = dg_input(node, 0)->type.rank;
    const dg_ints axes = moved_axes(node, REDUCED_AXES, DG_DIM_UNKNOWN);
    unsigned kept = dg_axes_from(1, rank);
    for (int i = 0; i < axes.count; i++)
        kept &= ~(1U << axes.at[i]);
    return axes.count > 0 && (dg_attr_int(node, "keepdims") || kept <= 1U << (rank - 1));
}

static void move_reduction(dg_edit *edit, const dg_node *node)
{
    dg_node_spec spec = with_moved_images(edit, node);
    dg_ints axes = moved_axes(node, REDUCED_AXES, DG_DIM_UNKNOWN);

    spec.in[REDUCED_AXES] = dg_edit_int64s(edit, axes.at, axes.count);
    if (dg_attr_int(node, "keepdims"))
        replace_node(edit, node, &spec);
    else
        dg_edit_replace(edit, dg_output(node, 0), dg_edit_add(edit, &spec));
}

/* ---- Global pools and norms, which are spelled out ---- */

static dg_value *reduce_pixels(dg_edit *edit, const dg_op_def *op, dg_value *images, int rank)
{
    return dg_edit_with_list(edit, op, images, &dg_perm_identity(rank).at[1], rank - 2);
}

static bool is_global_pool(const dg_node *node)
{
    return (node->op == &dg_op_global_average_pool || node->op == &dg_op_global_max_pool) &&
           reads_images(node);
}

static void move_global_pool(dg_edit *edit, const dg_node *node)
{
    const dg_op_def *op =
        node->op == &dg_op_global_max_pool ? &dg_op_reduce_max : &dg_op_reduce_mean;

    replace_images(edit, node, 0,
                   reduce_pixels(edit, op, channels_last(edit, dg_input(node, 0)), rank_of(node)));
}

enum { NORM_SCALE = 1, NORM_SHIFT, NORM_MEAN, NORM_VARIANCE };

static bool is_norm(const dg_node *node)
{
    bool is_batch_norm = node->op == &dg_op_batch_normalization;
    if (is_batch_norm ? dg_attr_int(node, "training_mode")
                      : node->op != &dg_op_instance_normalization)
        return false;

    for (int i = 0; i < node->n_inputs; i++) {
        const dg_type *type = &dg_input(node, i)->type;
        if (type->dtype != DG_FLOAT32 || (i > 0 && !dg_value_tensor(dg_input(node, i))))
            return false;
    }
    return reads_images(node) && dg_dim_is_number(dg_input(node, 0)->type.dims[1]);
}

static dg_value *batch_norm_factors(dg_edit *edit, const dg_node *node)
{
    const dg_tensor *scale = dg_value_tensor(dg_input(node, NORM_SCALE));
    const float *variance = dg_value_tensor(dg_input(node, NORM_VARIANCE))->data;
    dg_constant *factors = dg_constant_create(edit->graph->model, &scale->type);

    for (int64_t i = 0; factors && i < dg_type_count(&scale->type); i++)
        dg_store_double(DG_FLOAT32, factors->tensor.data, i,
                        ((const float *)scale->data)[i] /
                            sqrt((double)variance[i] + dg_attr_float(node, "epsilon")));
    return dg_edit_constant(edit, factors);
}

static dg_value *instance_norm_factors(dg_edit *edit, const dg_node *node, dg_value *centred)
{
    dg_value *squares = dg_edit_binary(edit, &dg_op_mul, centred, centred);
    dg_value *variance = dg_edit_binary(
        edit, &dg_op_add, reduce_pixels(edit, &dg_op_reduce_mean, squares, rank_of(node)),
        dg_edit_scalar(edit, DG_FLOAT32, dg_attr_float(node, "epsilon")));

    return dg_edit_binary(edit, &dg_op_div, dg_input(node, NORM_SCALE),
                          dg_edit_binary(edit, &dg_op_sqrt, variance, NULL));
}

static void move_norm(dg_edit *edit, const dg_node *node)
{
    dg_value *x = channels_last(edit, dg_input(node, 0)), *mean = dg_input(node, NORM_MEAN);
    dg_value *centred =
        dg_edit_binary(edit, &dg_op_sub, x,
                       mean ? mean : reduce_pixels(edit, &dg_op_reduce_mean, x, rank_of(node)));
    dg_value *factors =
        mean ? batch_norm_factors(edit, node) : instance_norm_factors(edit, node, centred);

    replace_node(edit, node,
                 &(dg_node_spec){&dg_op_add,
                                 {dg_edit_binary(edit, &dg_op_mul, centred, factors),
                                  dg_input(node, NORM_SHIFT)}});
}

/* ---- Readers that need no Transpose of their own ---- */

static bool is_transpose(const dg_node *node)
{
    return node->op == &dg_op_transpose && reads_images(node);
}

static void merge_transpose(dg_edit *edit, const dg_node *node)
{
    dg_edit_replace(edit, dg_output(node, 0),
                    transposed(edit, dg_input(node, 0), dg_perm_of_transpose(node)));
}

static bool is_shape(const dg_node *node)
{
    return node->op == &dg_op_shape && reads_images(node);
}

static void move_shape(dg_edit *edit, const dg_node *node)
{
    const int rank = dg_input(node, 0)->type.rank;
    const int64_t start = dg_attr_int(node, "start"), count = dg_output(node, 0)->type.dims[0];
    const int64_t first = dg_min(dg_max(start < 0 ? start + rank : start, 0), rank);
    dg_value *shape =
        dg_edit_binary(edit, &dg_op_shape, channels_last(edit, dg_input(node, 0)), NULL);

    dg_edit_replace(edit, dg_output(node, 0),
                    dg_edit_with_list(edit, &dg_op_gather, shape,
                                      to_channels_first(rank).at + first, (int)count));
}

/* ---- The pass ---- */

static const struct move {
    const char *name;
    bool (*applies)(const dg_node *node);
    void (*rewrite)(dg_edit *edit, const dg_node *node);
} moves[] = {
    {"window", window_moves, move_window},
    {"axis", has_axis, move_axis},
    {"elementwise", is_elementwise, move_operands},
    {"concat", is_concat, move_operands},
    {"slice-or-pad", is_slice_or_pad, move_slice_or_pad},
    {"resize", is_resize, move_resize},
    {"reduction", is_reduction, move_reduction},
    {"global-pool", is_global_pool, move_global_pool},
    {"norm", is_norm, move_norm},
    {"transpose", is_transpose, merge_transpose},
    {"shape", is_shape, move_shape},
};

static const struct move *find_move(const dg_node *node)
{
    if (!dg_input(node, 0) || node->n_inputs > DG_MAX_PORTS || !dg_output(node, 0) ||
        rank_of(node) == DG_RANK_UNKNOWN || dg_has_control_edges(node) ||
        (node->op != &dg_op_split && dg_output_is_needed(node, 1)))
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
    /* Only a FusedConv is rounded. */
    const bool rounds = dg_pass_bfloat16_products.loss_is_wanted(run->settings, edit->graph);

    for (dg_node *node = edit->graph->first; node; node = node->next) {
        const struct move *move = find_move(node);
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
    .details = "The kernels of convolutions read a pixel's channels side by side. Without "
               "this pass, each such node transposes its input and its result.",
    .changed =
        "A float32 Conv or ConvTranspose becomes a FusedConv between two Transposes. A first layer "
        "with two to four channels needs none before it. The second Transpose sinks through "
        "MaxPool and AveragePool, which become ChannelsLastMaxPool and ChannelsLastAveragePool, "
        "elementwise operators, Concat, Split, Slice, Pad, Resize, reductions, global pools, a "
        "Softmax over the channels, QuantizeLinear and DequantizeLinear, and merges with the next "
        "Transpose. "
        "BatchNormalization and InstanceNormalization are spelled out to let it through.",
    .kept = "The order of the axes wherever any other node, or the caller, reads an image.",
    .never = "A convolution that follows no other and whose result only the caller reads. A "
             "MaxPool whose indices are read, and a node that a control edge orders. An "
             "elementwise node or Concat that would need more Transposes than it saves.",
    .run = move_channels,
};
