/* The nodes that a Transpose sinks through once their axes are renumbered, or they are spelled out.
 */
#include "graph/model.h"
#include "ops/sharding.h"
#include "passes/cpu/channels_last.h"
#include "tensor/element.h"

#include <math.h>

static bool reads_images(const dg_node *node)
{
    return dg_was_channels_last(dg_input(node, 0));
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
    if (axis < -dg_result_rank(node) ||
        axis >= dg_result_rank(node)) /* as a quantiser's unused one may be */
        return false;
    if (is_softmax)
        return dg_wrap_axis(axis, dg_result_rank(node)) == 1;
    return !is_quantiser(node) || dg_attr_int(node, "block_size") == 0;
}

static void move_axis(dg_edit *edit, const dg_node *node)
{
    dg_node_spec spec = dg_with_moved_images(edit, node);

    dg_spec_set_attr(&spec,
                     (dg_attr)DG_INT("axis", dg_moved_axis(node, dg_attr_int(node, "axis"))));
    spec.n_outputs = node->n_outputs;

    const dg_node *moved = dg_edit_add_node(edit, &spec);
    for (int i = 0; moved && i < node->n_outputs; i++) {
        if (dg_output_is_needed(node, i))
            dg_replace_images(edit, node, i, dg_output(moved, i));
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
        axes.at[i] = dg_moved_axis(node, given ? axes.at[i] : i);
    }
    return axes;
}

static dg_ints cut_axes(const dg_node *node)
{
    const dg_type *starts = &dg_input(node, SLICE_STARTS)->type;

    if (node->op == &dg_op_pad)
        return moved_axes(node, SLICE_AXES, dg_result_rank(node));
    return moved_axes(node, SLICE_AXES, starts->rank == 1 ? starts->dims[0] : DG_DIM_UNKNOWN);
}

static bool is_slice_or_pad(const dg_node *node)
{
    return (node->op == &dg_op_slice || node->op == &dg_op_pad) && reads_images(node) &&
           cut_axes(node).known;
}

static void move_slice_or_pad(dg_edit *edit, const dg_node *node)
{
    dg_node_spec spec = dg_with_moved_images(edit, node);
    dg_ints axes = cut_axes(node);

    spec.in[SLICE_AXES] = dg_edit_as_dtype(edit, dg_edit_int64s(edit, axes.at, axes.count),
                                           spec.in[SLICE_STARTS]->type.dtype);
    dg_replace_moved(edit, node, &spec);
}

static bool is_resize(const dg_node *node)
{
    return node->op == &dg_op_resize && reads_images(node);
}

static void move_resize(dg_edit *edit, const dg_node *node)
{
    dg_node_spec spec = dg_with_moved_images(edit, node);
    const dg_attr *given = dg_find_attr(node, "axes");
    int64_t axes[DG_MAX_RANK];
    int count = given ? given->count : dg_result_rank(node);

    for (int i = 0; i < count; i++)
        axes[i] = dg_moved_axis(node, given ? given->ints[i] : i);
    dg_spec_set_attr(&spec, (dg_attr){"axes", DG_ATTR_INTS, .count = count, .ints = axes});
    dg_replace_moved(edit, node, &spec);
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
    dg_node_spec spec = dg_with_moved_images(edit, node);
    dg_ints axes = moved_axes(node, REDUCED_AXES, DG_DIM_UNKNOWN);

    spec.in[REDUCED_AXES] = dg_edit_int64s(edit, axes.at, axes.count);
    if (dg_attr_int(node, "keepdims"))
        dg_replace_moved(edit, node, &spec);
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

    dg_replace_images(edit, node, 0,
                      reduce_pixels(edit, op, dg_edit_channels_last(edit, dg_input(node, 0)),
                                    dg_result_rank(node)));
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
        edit, &dg_op_add, reduce_pixels(edit, &dg_op_reduce_mean, squares, dg_result_rank(node)),
        dg_edit_scalar(edit, DG_FLOAT32, dg_attr_float(node, "epsilon")));

    return dg_edit_binary(edit, &dg_op_div, dg_input(node, NORM_SCALE),
                          dg_edit_binary(edit, &dg_op_sqrt, variance, NULL));
}

static void move_norm(dg_edit *edit, const dg_node *node)
{
    dg_value *x = dg_edit_channels_last(edit, dg_input(node, 0)), *mean = dg_input(node, NORM_MEAN);
    dg_value *centred = dg_edit_binary(
        edit, &dg_op_sub, x,
        mean ? mean : reduce_pixels(edit, &dg_op_reduce_mean, x, dg_result_rank(node)));
    dg_value *factors =
        mean ? batch_norm_factors(edit, node) : instance_norm_factors(edit, node, centred);

    dg_replace_moved(edit, node,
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
                    dg_edit_transposed(edit, dg_input(node, 0), dg_perm_of_transpose(node)));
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
        dg_edit_binary(edit, &dg_op_shape, dg_edit_channels_last(edit, dg_input(node, 0)), NULL);

    dg_edit_replace(edit, dg_output(node, 0),
                    dg_edit_with_list(edit, &dg_op_gather, shape,
                                      dg_to_channels_first(rank).at + first, (int)count));
}

const dg_move dg_reader_moves[] = {
    {"axis", has_axis, move_axis},
    {"slice-or-pad", is_slice_or_pad, move_slice_or_pad},
    {"resize", is_resize, move_resize},
    {"reduction", is_reduction, move_reduction},
    {"global-pool", is_global_pool, move_global_pool},
    {"norm", is_norm, move_norm},
    {"transpose", is_transpose, merge_transpose},
    {"shape", is_shape, move_shape},
    {0},
};
