/* LayerNormalization and RMSNormalization, and the execution of every norm. */
#include "ops/norm/norm.h"

#include "tensor/element.h"

#include <math.h>

enum { X, SCALE, B };
enum { Y, MEAN, INV_STD_DEV };

enum { ROWS_PER_TASK = 16 };

/* ---- Execution ---- */

static dg_norm describe(const dg_run *run)
{
    const dg_norm_variant *variant = run->node->op->variant;
    return variant->describe(run);
}

static double load_or_zero(const dg_tensor *tensor, int64_t index)
{
    return tensor ? dg_load_double(tensor->type.dtype, tensor->data, index) : 0;
}

static void store_if_wanted(dg_tensor *tensor, int64_t index, double value)
{
    if (tensor)
        dg_store_double(tensor->type.dtype, tensor->data, index, value);
}

struct reference_job {
    dg_norm norm;
    dg_walk walk;
    int64_t width;
};

/* x1 + x2 + bias. Below float64 each addition rounds to float32, as the operators define it. */
static double sum_at(const struct reference_job *job, int64_t index)
{
    const dg_norm *norm = &job->norm;
    double sum = load_or_zero(norm->x1, index);

    if (norm->x2)
        sum = (float)(sum + load_or_zero(norm->x2, index));
    if (norm->bias) {
        int64_t offsets[DG_WALK_OPERANDS];
        dg_walk_offsets(&job->walk, index, offsets);
        sum = (float)(sum + load_or_zero(norm->bias, offsets[DG_NORM_BIAS]));
    }
    return sum;
}

static void reference_row(const struct reference_job *job, int64_t row)
{
    const dg_norm *norm = &job->norm;
    int64_t begin = row * job->width;
    int64_t end = begin + job->width;
    double total = 0;
    double squares = 0;

    for (int64_t i = begin; i < end; i++)
        total += sum_at(job, i);
    double mean = norm->centred ? total / (double)job->width : 0;
    for (int64_t i = begin; i < end; i++) {
        double deviation = sum_at(job, i) - mean;
        squares += deviation * deviation;
    }
    double rstd = 1 / sqrt(squares / (double)job->width + norm->epsilon);

    for (int64_t i = begin; i < end; i++) {
        int64_t offsets[DG_WALK_OPERANDS];
        dg_walk_offsets(&job->walk, i, offsets);
        double sum = sum_at(job, i);
        double gamma = load_or_zero(norm->gamma, offsets[DG_NORM_GAMMA]);
        double beta = load_or_zero(norm->beta, offsets[DG_NORM_BETA]);
        store_if_wanted(norm->y, i, (sum - mean) * rstd * gamma + beta);
        store_if_wanted(norm->sum, i, sum);
    }
    store_if_wanted(norm->mean, row, mean);
    store_if_wanted(norm->rstd, row, rstd);
}

static void reference_rows(void *context, int64_t begin, int64_t end, int worker)
{
    (void)worker;
    for (int64_t row = begin; row < end; row++)
        reference_row(context, row);
}

static void compute_plainly(const dg_team *team, const dg_norm *norm)
{
    const dg_type *x = &norm->x1->type;
    struct reference_job job = {*norm, dg_norm_walk(norm),
                                dg_type_count_axes(x, norm->axis, x->rank)};

    dg_walk_simplify(&job.walk);
    dg_parallel_ranges(team, dg_type_count_axes(x, 0, norm->axis), ROWS_PER_TASK, reference_rows,
                       &job);
}

dg_status dg_compute_norm(const dg_run *run, const dg_norm *norm, bool use_reference)
{
    if (use_reference || !dg_norm_is_supported(norm))
        compute_plainly(&run->machine->team, norm);
    else if (!dg_norm_run(run->machine, norm))
        return dg_run_lacks_scratch(run);
    return DG_OK;
}

dg_status dg_norm_reference(const dg_run *run)
{
    dg_norm norm = describe(run);
    return dg_compute_norm(run, &norm, true);
}

dg_status dg_norm_tuned(const dg_run *run)
{
    dg_norm norm = describe(run);
    return dg_compute_norm(run, &norm, false);
}

/* ---- ONNX's operators ---- */

dg_type dg_norm_statistics_type(dg_dtype dtype, const dg_type *x, int axis)
{
    dg_type type = *x;

    type.dtype = dtype;
    for (int i = axis; i < type.rank; i++)
        type.dims[i] = 1;
    return type;
}

/* Checks what both operators have, and infers Y. */
static dg_status infer_y(const dg_infer *infer, int *axis)
{
    const dg_node *node = infer->node;
    const dg_type *x = infer->in[X].type;
    int64_t stash_type = dg_attr_int(node, "stash_type");

    infer->out[Y].type = *x;
    infer->out[Y].type.dtype = infer->in[SCALE].type->dtype;
    *axis = 0;
    if (stash_type != (int)stash_type || !dg_dtype_in((dg_dtype)stash_type, DG_TYPES_FLOAT))
        return dg_infer_fail(infer, DG_ERR_DTYPE, "stash_type %" PRId64 " is not the code of %s",
                             stash_type, dg_dtype_set_text(DG_TYPES_FLOAT).text);
    if (x->rank != DG_RANK_UNKNOWN &&
        dg_resolve_axis(infer, dg_attr_int(node, "axis"), x->rank, axis) != DG_OK)
        return infer->err->status;
    for (int i = SCALE; i < node->n_inputs; i++) {
        const dg_type *parameter = infer->in[i].type;
        if (parameter &&
            dg_check_broadcasts_to(infer, node->op->inputs[i].name, parameter, x) != DG_OK)
            return infer->err->status;
    }
    return DG_OK;
}

static dg_status layer_normalization_infer(const dg_infer *infer)
{
    int axis;

    if (infer_y(infer, &axis) != DG_OK)
        return infer->err->status;

    dg_dtype stash_type = (dg_dtype)dg_attr_int(infer->node, "stash_type");
    infer->out[MEAN].type = dg_norm_statistics_type(stash_type, infer->in[X].type, axis);
    infer->out[INV_STD_DEV].type = infer->out[MEAN].type;
    return DG_OK;
}

static dg_status rms_normalization_infer(const dg_infer *infer)
{
    int axis;
    return infer_y(infer, &axis);
}

static dg_norm describe_rms_normalization(const dg_run *run)
{
    return (dg_norm){
        .axis = dg_wrap_axis(dg_attr_int(run->node, "axis"), run->in[X]->type.rank),
        .epsilon = dg_attr_float(run->node, "epsilon"),
        .x1 = run->in[X],
        .gamma = run->in[SCALE],
        .y = run->out[Y],
    };
}

static dg_norm describe_layer_normalization(const dg_run *run)
{
    dg_norm norm = describe_rms_normalization(run);

    norm.centred = true;
    norm.beta = run->in[B];
    norm.mean = run->out[MEAN];
    norm.rstd = run->out[INV_STD_DEV];
    return norm;
}

static bool is_float(const dg_value *value)
{
    return value && dg_dtype_in(value->type.dtype, DG_TYPES_FLOAT);
}

/* Before opset 17 it was ONNX Runtime's own, where X may have another dtype than the rest. */
static void layer_normalization_upgrade(dg_edit *edit, dg_node *node, int opset)
{
    const dg_value *x = dg_input(node, X), *scale = dg_input(node, SCALE);

    (void)opset;
    if (!is_float(x) || !is_float(scale) || x->type.dtype == scale->type.dtype ||
        node->n_inputs > B + 1 || node->n_outputs < 1)
        return;

    dg_dtype result = scale->type.dtype;
    dg_dtype wide = x->type.dtype == DG_FLOAT64 || result == DG_FLOAT64 ? DG_FLOAT64 : DG_FLOAT32;
    dg_node_spec spec = {node->op, .n_outputs = node->n_outputs};
    for (int i = 0; i < node->n_inputs; i++)
        spec.in[i] = dg_edit_as_dtype(edit, dg_input(node, i), wide);
    for (int i = 0; i < node->n_attrs; i++)
        spec.attrs[i] = node->attrs[i];

    dg_node *norm = dg_edit_add_node(edit, &spec);
    dg_edit_replace(edit, node->outputs[Y], dg_edit_as_dtype(edit, dg_output(norm, Y), result));
    for (int i = MEAN; i < node->n_outputs; i++)
        dg_edit_replace(edit, node->outputs[i], dg_output(norm, i));
    dg_edit_move_control_edges(edit, node, norm);
}

static void build_rule(dg_sharding_rule *rule)
{
    int rank = rule->in[X].rank;
    int axis = dg_wrap_axis(dg_attr_int(rule->node, "axis"), rank);

    dg_rule_pass_other_axes(rule, dg_axes_from(axis, rank));
    dg_rule_broadcast_input(rule, SCALE);
    dg_rule_broadcast_input(rule, B);
}

static const dg_sharding_def sharding = {
    .summary = "abc,1 -> ab1. The axes from axis on are whole. The statistics are sharded as Y is.",
    .own_axes = "normalised",
    .build = build_rule,
    .depends_on = {"axis"},
};

const dg_op_def dg_op_layer_normalization = {
    .name = "LayerNormalization",
    .summary =
        "Normalises to a mean of 0 and a variance of 1 over the last axes, then scales and shifts",
    .since_opset = 17,
    .oldest_opset = 1,
    .inputs = DG_PORTS({"X", DG_TYPES_FLOAT, 'T'}, {"Scale", DG_TYPES_FLOAT, 'T'},
                       {"B", DG_TYPES_FLOAT, 'T', DG_OPTIONAL}),
    .outputs = DG_PORTS({"Y", DG_TYPES_FLOAT, .flags = DG_MAY_REUSE_0},
                        {"Mean", DG_TYPES_FLOAT, .flags = DG_OPTIONAL},
                        {"InvStdDev", DG_TYPES_FLOAT, .flags = DG_OPTIONAL}),
    .attrs = DG_ATTRS({DG_INT("axis", -1)}, {DG_FLOAT("epsilon", 1e-5F)},
                      {DG_INT("stash_type", DG_FLOAT32)}),
    .variant = &(const dg_norm_variant){describe_layer_normalization},
    .sharding = &sharding,
    .upgrade = layer_normalization_upgrade,
    .infer = layer_normalization_infer,
    .reference = dg_norm_reference,
    .tuned = dg_norm_tuned,
};

const dg_op_def dg_op_rms_normalization = {
    .name = "RMSNormalization",
    .summary = "Divides the last axes by their root mean square, then scales",
    .since_opset = 23,
    .inputs = DG_PORTS({"X", DG_TYPES_FLOAT}, {"scale", DG_TYPES_FLOAT}),
    .outputs = DG_PORTS({"Y", DG_TYPES_FLOAT, .flags = DG_MAY_REUSE_0}),
    .attrs = DG_ATTRS({DG_INT("axis", -1)}, {DG_FLOAT("epsilon", 1e-5F)},
                      {DG_INT("stash_type", DG_FLOAT32)}),
    .variant = &(const dg_norm_variant){describe_rms_normalization},
    .sharding = &sharding,
    .infer = rms_normalization_infer,
    .reference = dg_norm_reference,
    .tuned = dg_norm_tuned,
};
