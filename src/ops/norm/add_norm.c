/* AddLayerNorm and AddRmsNorm, and their in-place forms: a residual sum and its norm. */
#include "ops/norm/norm.h"

enum { X1, X2, GAMMA, BETA, BIAS };
enum { LAYER_Y, LAYER_MEAN, LAYER_RSTD, LAYER_X };
enum { RMS_Y, RMS_RSTD, RMS_X };

enum { MAX_RANK = 8 };

#define FLOAT32 DG_TYPE(DG_FLOAT32)

/* ---- Inference ---- */

static dg_status fail_on_shapes(const dg_infer *infer, int input, const char *relation, int other)
{
    const dg_port *ports = infer->node->op->inputs;

    return dg_infer_fail(
        infer, DG_ERR_SHAPE, "%s has shape %s, but must %s %s, which has shape %s",
        ports[input].name, dg_shape_text(infer->symbols, infer->in[input].type).text, relation,
        ports[other].name, dg_shape_text(infer->symbols, infer->in[other].type).text);
}

static bool might_be_last_axes(const dg_type *part, const dg_type *whole)
{
    if (part->rank == DG_RANK_UNKNOWN || whole->rank == DG_RANK_UNKNOWN)
        return true;
    if (part->rank == 0 || part->rank > whole->rank)
        return false;

    dg_type last_axes =
        dg_type_make(part->dtype, part->rank, whole->dims + whole->rank - part->rank);
    return !dg_shapes_provably_differ(part, &last_axes);
}

/* Checks x1, x2 and gamma, and gives the types of the sum and of the statistics. */
static dg_status infer_sum(const dg_infer *infer, dg_type *sum, dg_type *statistics)
{
    const dg_type *x1 = infer->in[X1].type;
    const dg_type *x2 = infer->in[X2].type;
    const dg_type *gamma = infer->in[GAMMA].type;

    if (x1->rank == 0 || x1->rank > MAX_RANK)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "x1 has rank %d, but must have rank 1 to %d",
                             x1->rank, MAX_RANK);
    if (dg_shapes_provably_differ(x1, x2))
        return fail_on_shapes(infer, X2, "be shaped like", X1);
    if (!might_be_last_axes(gamma, x1))
        return fail_on_shapes(infer, GAMMA, "match the last axes of", X1);

    *sum = *x1;
    if (x1->dtype != x2->dtype)
        sum->dtype = DG_FLOAT32;
    if (x1->rank == DG_RANK_UNKNOWN || gamma->rank == DG_RANK_UNKNOWN)
        *statistics = dg_type_of_rank(DG_FLOAT32, x1->rank);
    else
        *statistics = dg_norm_statistics_type(DG_FLOAT32, x1, x1->rank - gamma->rank);
    return DG_OK;
}

/* The ports have already tied beta to gamma and, in the in-place form, x2 to x1. */
static dg_status check_mixed_dtypes(const dg_infer *infer, dg_dtype sum)
{
    dg_dtype x1 = infer->in[X1].type->dtype;
    dg_dtype x2 = infer->in[X2].type->dtype;
    dg_dtype gamma = infer->in[GAMMA].type->dtype;
    const dg_type *bias = infer->in[BIAS].type;

    if (x1 != sum && x2 != sum)
        return dg_infer_fail(infer, DG_ERR_DTYPE,
                             "x1 is %s and x2 is %s, but if they differ, one must be float32",
                             dg_dtype_name(x1), dg_dtype_name(x2));
    if (gamma != sum && gamma != DG_FLOAT32)
        return dg_infer_fail(infer, DG_ERR_DTYPE, "gamma is %s, but must be %s",
                             dg_dtype_name(gamma), dg_dtype_set_text(DG_TYPE(sum) | FLOAT32).text);
    if (bias && bias->dtype != sum)
        return dg_infer_fail(infer, DG_ERR_DTYPE, "bias is %s, but must be %s, as x1 + x2 is",
                             dg_dtype_name(bias->dtype), dg_dtype_name(sum));
    return DG_OK;
}

static dg_status add_layer_norm_infer(const dg_infer *infer)
{
    const dg_type *gamma = infer->in[GAMMA].type;
    const dg_type *bias = infer->in[BIAS].type;
    dg_inferred *out = infer->out;

    if (infer_sum(infer, &out[LAYER_X].type, &out[LAYER_RSTD].type) != DG_OK ||
        check_mixed_dtypes(infer, out[LAYER_X].type.dtype) != DG_OK)
        return infer->err->status;
    if (dg_shapes_provably_differ(infer->in[BETA].type, gamma))
        return fail_on_shapes(infer, BETA, "be shaped like", GAMMA);
    if (bias && dg_shapes_provably_differ(bias, gamma) &&
        dg_shapes_provably_differ(bias, infer->in[X1].type))
        return fail_on_shapes(infer, BIAS, "be shaped like gamma or", X1);

    out[LAYER_Y].type = out[LAYER_X].type;
    out[LAYER_MEAN].type = out[LAYER_RSTD].type;
    return DG_OK;
}

static dg_status add_rms_norm_infer(const dg_infer *infer)
{
    dg_inferred *out = infer->out;

    if (infer_sum(infer, &out[RMS_X].type, &out[RMS_RSTD].type) != DG_OK)
        return infer->err->status;
    out[RMS_Y].type = out[RMS_X].type;
    return DG_OK;
}

/* ---- Execution ---- */

static dg_norm describe_inputs(const dg_run *run)
{
    return (dg_norm){
        .axis = run->in[X1]->type.rank - run->in[GAMMA]->type.rank,
        .epsilon = dg_attr_float(run->node, "epsilon"),
        .x1 = run->in[X1],
        .x2 = run->in[X2],
        .gamma = run->in[GAMMA],
    };
}

/* x is written whenever it is read, whatever `additional_output` says. */
static dg_norm describe_add_layer_norm(const dg_run *run)
{
    dg_norm norm = describe_inputs(run);

    norm.centred = true;
    norm.beta = run->in[BETA];
    norm.bias = run->in[BIAS];
    norm.y = run->out[LAYER_Y];
    norm.mean = run->out[LAYER_MEAN];
    norm.rstd = run->out[LAYER_RSTD];
    norm.sum = run->out[LAYER_X];
    return norm;
}

static dg_norm describe_add_rms_norm(const dg_run *run)
{
    dg_norm norm = describe_inputs(run);

    norm.y = run->out[RMS_Y];
    norm.rstd = run->out[RMS_RSTD];
    norm.sum = run->out[RMS_X];
    return norm;
}

static const dg_norm_variant layer_variant = {describe_add_layer_norm};
static const dg_norm_variant rms_variant = {describe_add_rms_norm};

static void build_rule(dg_sharding_rule *rule)
{
    const dg_value *bias = dg_input(rule->node, BIAS);
    int rank = rule->in[X1].rank;

    dg_rule_pass_other_axes(rule, dg_axes_from(rank - rule->in[GAMMA].rank, rank));
    dg_name_axes(&rule->in[X2], 0);
    if (bias && bias->type.rank == rank)
        dg_name_axes(&rule->in[BIAS], 0);
}

static const dg_sharding_def sharding = {
    .summary =
        "abc,abc,1 -> ab1. The axes that gamma covers are whole. All outputs are sharded alike.",
    .own_axes = "normalised",
    .build = build_rule,
};

const dg_op_def dg_op_add_layer_norm = {
    .name = "AddLayerNorm",
    .domain = DG_DOMAIN_DOUGONG,
    .summary = "The sum x1 + x2 + bias, and its layer norm",
    .since_opset = 1,
    .inputs = DG_PORTS({"x1", DG_TYPES_AS_FLOAT32}, {"x2", DG_TYPES_AS_FLOAT32},
                       {"gamma", DG_TYPES_AS_FLOAT32, 'G'}, {"beta", DG_TYPES_AS_FLOAT32, 'G'},
                       {"bias", DG_TYPES_AS_FLOAT32, .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"y", DG_TYPES_AS_FLOAT32}, {"mean", FLOAT32, .flags = DG_OPTIONAL},
                        {"rstd", FLOAT32, .flags = DG_OPTIONAL},
                        {"x", DG_TYPES_AS_FLOAT32, .flags = DG_OPTIONAL}),
    .attrs = DG_ATTRS({DG_FLOAT("epsilon", 1e-5F)}, {DG_INT("additional_output", 0)},
                      {DG_INT("continuous_output", 0)}),
    .variant = &layer_variant,
    .sharding = &sharding,
    .infer = add_layer_norm_infer,
    .reference = dg_norm_reference,
    .tuned = dg_norm_tuned,
};

const dg_op_def dg_op_inplace_add_layer_norm = {
    .name = "InplaceAddLayerNorm",
    .domain = DG_DOMAIN_DOUGONG,
    .summary = "AddLayerNorm that may put y in x1's memory and x in x2's",
    .since_opset = 1,
    .inputs = DG_PORTS({"x1", DG_TYPES_AS_FLOAT32, 'T'}, {"x2", DG_TYPES_AS_FLOAT32, 'T'},
                       {"gamma", DG_TYPES_AS_FLOAT32, 'G'}, {"beta", DG_TYPES_AS_FLOAT32, 'G'},
                       {"bias", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL}),
    .outputs =
        DG_PORTS({"y", DG_TYPES_AS_FLOAT32, .flags = DG_MAY_REUSE_0},
                 {"mean", FLOAT32, .flags = DG_OPTIONAL}, {"rstd", FLOAT32, .flags = DG_OPTIONAL},
                 {"x", DG_TYPES_AS_FLOAT32, .flags = DG_OPTIONAL | DG_MAY_REUSE_1}),
    .attrs = DG_ATTRS({DG_FLOAT("epsilon", 1e-5F)}, {DG_INT("additional_output", 0)}),
    .variant = &layer_variant,
    .sharding = &sharding,
    .infer = add_layer_norm_infer,
    .reference = dg_norm_reference,
    .tuned = dg_norm_tuned,
};

const dg_op_def dg_op_add_rms_norm = {
    .name = "AddRmsNorm",
    .domain = DG_DOMAIN_DOUGONG,
    .summary = "The sum x1 + x2, and its RMS norm",
    .since_opset = 1,
    .inputs = DG_PORTS({"x1", DG_TYPES_AS_FLOAT32, 'T'}, {"x2", DG_TYPES_AS_FLOAT32, 'T'},
                       {"gamma", DG_TYPES_AS_FLOAT32, 'T'}),
    .outputs = DG_PORTS({"y", DG_TYPES_AS_FLOAT32}, {"rstd", FLOAT32, .flags = DG_OPTIONAL},
                        {"x", DG_TYPES_AS_FLOAT32, .flags = DG_OPTIONAL}),
    .attrs = DG_ATTRS({DG_FLOAT("epsilon", 1e-6F)}),
    .variant = &rms_variant,
    .sharding = &sharding,
    .infer = add_rms_norm_infer,
    .reference = dg_norm_reference,
    .tuned = dg_norm_tuned,
};

const dg_op_def dg_op_inplace_add_rms_norm = {
    .name = "InplaceAddRmsNorm",
    .domain = DG_DOMAIN_DOUGONG,
    .summary = "AddRmsNorm that may put y in x1's memory and x in x2's",
    .since_opset = 1,
    .inputs = DG_PORTS({"x1", DG_TYPES_AS_FLOAT32, 'T'}, {"x2", DG_TYPES_AS_FLOAT32, 'T'},
                       {"gamma", DG_TYPES_AS_FLOAT32, 'T'}),
    .outputs = DG_PORTS({"y", DG_TYPES_AS_FLOAT32, .flags = DG_MAY_REUSE_0},
                        {"rstd", FLOAT32, .flags = DG_OPTIONAL},
                        {"x", DG_TYPES_AS_FLOAT32, .flags = DG_OPTIONAL | DG_MAY_REUSE_1}),
    .attrs = DG_ATTRS({DG_FLOAT("epsilon", 1e-6F)}),
    .variant = &rms_variant,
    .sharding = &sharding,
    .infer = add_rms_norm_infer,
    .reference = dg_norm_reference,
    .tuned = dg_norm_tuned,
};
