/* BatchNormalization, InstanceNormalization and GroupNormalization. X is [batch, channels, ...],
 * and every other input has an element for each channel. */
#include "kernels/elementwise/elementwise.h"
#include "ops/norm/norm.h"
#include "tensor/element.h"

#include <math.h>

enum { X, SCALE, BIAS, MEAN, VARIANCE };

/* A list is a batch of one channel. */
static dg_dim count_channels(const dg_type *x)
{
    if (x->rank == DG_RANK_UNKNOWN)
        return DG_DIM_UNKNOWN;
    return x->rank > 1 ? x->dims[1] : 1;
}

static dg_status infer_channel_norm(const dg_infer *infer, int least_rank)
{
    dg_type wanted = {.rank = 1, .dims = {count_channels(infer->in[X].type)}};

    if (dg_check_least_rank(infer, least_rank) != DG_OK)
        return infer->err->status;
    for (int i = SCALE; i < infer->node->n_inputs; i++) {
        if (dg_shapes_provably_differ(infer->in[i].type, &wanted))
            return dg_infer_fail(infer, DG_ERR_SHAPE,
                                 "%s has shape %s, but must list the channels of shape %s",
                                 infer->node->op->inputs[i].name,
                                 dg_shape_text(infer->symbols, infer->in[i].type).text,
                                 dg_shape_text(infer->symbols, infer->in[X].type).text);
    }
    return dg_infer_like_input(infer);
}

/* The axes from `first_whole` on are normalised together. */
static void name_channel_axes(dg_sharding_rule *rule, int first_whole)
{
    dg_rule_pass_other_axes(rule, dg_axes_from(first_whole, rule->in[X].rank));
    for (int i = SCALE; first_whole > 1 && i < rule->node->n_inputs; i++)
        dg_spell_axes(&rule->in[i], 0, "b");
}

/* ---- BatchNormalization ---- */

/* Before opset 14, a node was in training mode if it had more outputs than Y. */
static void batch_norm_upgrade(dg_edit *edit, dg_node *node, int opset)
{
    const dg_attr *spatial = opset < 9 ? dg_find_attr(node, "spatial") : NULL;

    if (node->n_outputs > 1)
        dg_edit_fail(edit, DG_ERR_UNSUPPORTED, "training mode is not supported");
    else if (spatial && spatial->kind == DG_ATTR_INT && spatial->i == 0)
        dg_edit_fail(edit, DG_ERR_UNSUPPORTED, "spatial 0 is not supported");
    else if (spatial)
        dg_edit_remove_attr(edit, node, "spatial");
}

static dg_status batch_norm_infer(const dg_infer *infer)
{
    if (dg_attr_int(infer->node, "training_mode") != 0)
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED, "training mode is not supported");
    return infer_channel_norm(infer, 1);
}

static double channel_value(const dg_run *run, int input, int64_t channel)
{
    return dg_load_double(run->in[input]->type.dtype, run->in[input]->data, channel);
}

/* With its statistics given, the norm is a factor and an offset for each channel. */
static dg_status run_batch_norm(const dg_run *run, bool use_reference)
{
    const dg_type *x = &run->in[X]->type;
    dg_dtype dtype = use_reference || x->dtype == DG_FLOAT64 ? DG_FLOAT64 : DG_FLOAT32;
    dg_type type = {dtype, x->rank - 1, {count_channels(x)}};

    for (int axis = 1; axis < type.rank; axis++)
        type.dims[axis] = 1;
    dg_tensor factors = {type, dg_run_scratch(run, dg_type_bytes(&type))};
    dg_tensor offsets = {type, dg_run_scratch(run, dg_type_bytes(&type))};
    if (!factors.data || !offsets.data)
        return run->err->status;

    double epsilon = dg_attr_float(run->node, "epsilon");
    for (int64_t c = 0; c < count_channels(x); c++) {
        double factor =
            channel_value(run, SCALE, c) / sqrt(channel_value(run, VARIANCE, c) + epsilon);
        dg_store_double(dtype, factors.data, c, factor);
        dg_store_double(dtype, offsets.data, c,
                        channel_value(run, BIAS, c) - channel_value(run, MEAN, c) * factor);
    }

    dg_elementwise job = {{DG_FN_MUL_ADD}, 3, {run->in[X], &factors, &offsets}, run->out[0]};
    if (use_reference)
        dg_elementwise_reference(&job);
    else
        dg_elementwise_tuned(run->machine, &job);
    return DG_OK;
}

static dg_status batch_norm_reference(const dg_run *run)
{
    return run_batch_norm(run, true);
}

static dg_status batch_norm_tuned(const dg_run *run)
{
    return run_batch_norm(run, false);
}

static void build_batch_rule(dg_sharding_rule *rule)
{
    name_channel_axes(rule, rule->in[X].rank);
}

static const dg_sharding_def batch_sharding = {
    .summary = "abc,b,b,b,b -> abc. Any axis can be sharded.",
    .build = build_batch_rule,
    .is_light = true,
};

const dg_op_def dg_op_batch_normalization = {
    .name = "BatchNormalization",
    .summary = "Normalises each channel by a given mean and variance; training mode is refused",
    .since_opset = 14,
    .oldest_opset = 7,
    .inputs =
        DG_PORTS({"X", DG_TYPES_FLOAT}, {"scale", DG_TYPES_FLOAT, 'S'}, {"B", DG_TYPES_FLOAT, 'S'},
                 {"input_mean", DG_TYPES_FLOAT, 'M'}, {"input_var", DG_TYPES_FLOAT, 'M'}),
    .outputs = DG_PORTS({"Y", DG_TYPES_FLOAT, .flags = DG_MAY_REUSE_0},
                        DG_REFUSED_PORT("running_mean"), DG_REFUSED_PORT("running_var")),
    .attrs = DG_ATTRS({DG_FLOAT("epsilon", 1e-5F)}, {DG_FLOAT("momentum", 0.9F)},
                      {DG_INT("training_mode", 0)}),
    .upgrade = batch_norm_upgrade,
    .sharding = &batch_sharding,
    .infer = batch_norm_infer,
    .reference = batch_norm_reference,
    .tuned = batch_norm_tuned,
};

/* ---- InstanceNormalization and GroupNormalization ---- */

static dg_tensor reshaped(const dg_tensor *tensor, int rank, const dg_dim *dims)
{
    return (dg_tensor){dg_type_make(tensor->type.dtype, rank, dims), tensor->data};
}

/* A layer norm of the last two axes of [batch, groups, channels of a group, positions]. An instance
 * norm has a group for each channel. */
static dg_status run_group_norm(const dg_run *run, bool use_reference)
{
    const dg_type *type = &run->in[X]->type;
    const dg_attr *num_groups = dg_find_attr(run->node, "num_groups");
    int64_t n_groups = num_groups ? num_groups->i : type->dims[1];
    dg_dim dims[] = {type->dims[0], n_groups, type->dims[1] / n_groups,
                     dg_type_count_axes(type, 2, type->rank)};
    dg_dim parameter_dims[] = {dims[1], dims[2], 1};

    dg_tensor x = reshaped(run->in[X], 4, dims), y = reshaped(run->out[0], 4, dims);
    dg_tensor gamma = reshaped(run->in[SCALE], 3, parameter_dims);
    dg_tensor beta = reshaped(run->in[BIAS], 3, parameter_dims);
    dg_norm norm = {
        .centred = true,
        .axis = 2,
        .epsilon = dg_attr_float(run->node, "epsilon"),
        .x1 = &x,
        .gamma = &gamma,
        .beta = &beta,
        .y = &y,
    };
    return dg_compute_norm(run, &norm, use_reference);
}

static dg_status group_norm_reference(const dg_run *run)
{
    return run_group_norm(run, true);
}

static dg_status group_norm_tuned(const dg_run *run)
{
    return run_group_norm(run, false);
}

static dg_status instance_norm_infer(const dg_infer *infer)
{
    return infer_channel_norm(infer, 2);
}

static void build_instance_rule(dg_sharding_rule *rule)
{
    name_channel_axes(rule, 2);
}

static const dg_sharding_def instance_sharding = {
    .summary = "abc,b,b -> ab1. The axes after the channels are whole.",
    .own_axes = "normalised",
    .build = build_instance_rule,
};

const dg_op_def dg_op_instance_normalization = {
    .name = "InstanceNormalization",
    .summary = "Normalises each channel of each item, then scales and shifts it",
    .since_opset = 6,
    .inputs = DG_PORTS({"input", DG_TYPES_FLOAT, 'T'}, {"scale", DG_TYPES_FLOAT, 'T'},
                       {"B", DG_TYPES_FLOAT, 'T'}),
    .outputs = DG_PORTS({"output", DG_TYPES_FLOAT, .flags = DG_MAY_REUSE_0}),
    .attrs = DG_ATTRS({DG_FLOAT("epsilon", 1e-5F)}),
    .sharding = &instance_sharding,
    .infer = instance_norm_infer,
    .reference = group_norm_reference,
    .tuned = group_norm_tuned,
};

/* Before opset 21, scale and bias had an element for each group. */
static void group_norm_upgrade(dg_edit *edit, dg_node *node, int opset)
{
    (void)opset;
    if (dg_check_node(node, &(dg_error){0}) != DG_OK || dg_attr_int(node, "num_groups") < 1)
        return; /* it stays as it is, to be refused */

    dg_value *n_channels = dg_edit_size(edit, dg_input(node, X), 1);
    dg_value *n_groups = dg_edit_int64(edit, dg_attr_int(node, "num_groups"));
    dg_value *copies = dg_edit_add(edit, &(dg_node_spec){&dg_op_div, {n_channels, n_groups}});
    for (int i = SCALE; i <= BIAS; i++) {
        dg_value *column = dg_edit_add(
            edit, &(dg_node_spec){&dg_op_unsqueeze, {dg_input(node, i), dg_edit_int64(edit, 1)}});
        dg_value *repeated = dg_edit_add(edit, &(dg_node_spec){&dg_op_expand, {column, copies}});
        dg_edit_set_input(edit, node, i,
                          dg_edit_add(edit, &(dg_node_spec){&dg_op_reshape,
                                                            {repeated, dg_edit_int64(edit, -1)}}));
    }
}

static dg_status group_norm_infer(const dg_infer *infer)
{
    int64_t n_groups = dg_attr_int(infer->node, "num_groups");
    dg_dim n_channels = count_channels(infer->in[X].type);

    if (n_groups < 1 || (dg_dim_is_number(n_channels) && n_channels % n_groups != 0))
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "num_groups %" PRId64 " does not divide the channels of shape %s",
                             n_groups, dg_shape_text(infer->symbols, infer->in[X].type).text);
    return infer_channel_norm(infer, 2);
}

static void build_group_rule(dg_sharding_rule *rule)
{
    name_channel_axes(rule, 1);
}

static const dg_sharding_def group_sharding = {
    .summary = "abc,1,1 -> a11. Only the batch can be sharded.",
    .own_axes = "normalised",
    .build = build_group_rule,
};

const dg_op_def dg_op_group_normalization = {
    .name = "GroupNormalization",
    .summary =
        "Normalises each group of channels of each item, then scales and shifts each channel",
    .since_opset = 21,
    .oldest_opset = 18,
    .inputs = DG_PORTS({"X", DG_TYPES_FLOAT, 'T'}, {"scale", DG_TYPES_FLOAT, 'T'},
                       {"bias", DG_TYPES_FLOAT, 'T'}),
    .outputs = DG_PORTS({"Y", DG_TYPES_FLOAT, .flags = DG_MAY_REUSE_0}),
    .attrs = DG_ATTRS({DG_INT("num_groups", 0), DG_REQUIRED}, {DG_FLOAT("epsilon", 1e-5F)},
                      {DG_INT("stash_type", DG_FLOAT32)}),
    .upgrade = group_norm_upgrade,
    .sharding = &group_sharding,
    .infer = group_norm_infer,
    .reference = group_norm_reference,
    .tuned = group_norm_tuned,
};
