/* Each rule finds a step after a Conv that is y = conv * factor + offset in each output channel. */
#include "graph/model.h"
#include "ops/image/conv.h"
#include "passes/common.h"
#include "passes/passes.h"
#include "tensor/element.h"

#include <float.h>
#include <math.h>

typedef struct affine {
    double factor, offset;
} affine;

static dg_filters filters_of(const dg_match *match)
{
    return dg_filters_of(dg_bound_node(match, "conv"), dg_bound_type(match, "w"));
}

static int64_t count_channels(const dg_match *match)
{
    dg_filters filters = filters_of(match);

    return filters.groups * filters.outputs;
}

/* Of a constant with one element, or one for each channel. 0 if the name matched nothing. */
static double value_for(const dg_match *match, const char *name, int64_t channel)
{
    const dg_tensor *values = dg_value_tensor(dg_bound(match, name));

    if (!values)
        return 0;
    return dg_load_double(values->type.dtype, values->data, channel % dg_type_count(&values->type));
}

static affine step_for(const dg_match *match, int64_t channel)
{
    const dg_node *root = dg_match_root(match);

    if (root->op != &dg_op_batch_normalization) {
        double operand = value_for(match, "operand", channel);
        if (root->op == &dg_op_add)
            return (affine){1, operand};
        return (affine){root->op == &dg_op_div ? 1 / operand : operand, 0};
    }

    double variance = value_for(match, "variance", channel) + dg_attr_float(root, "epsilon");
    double factor = value_for(match, "scale", channel) / sqrt(variance);
    return (affine){factor, value_for(match, "shift", channel) -
                                value_for(match, "mean", channel) * factor};
}

/* ---- Guards ---- */

/* Then every constant with a value for each channel is small enough to be loaded. */
static bool has_few_channels(dg_match *match)
{
    return count_channels(match) <= DG_SMALL_CONSTANT_BYTES / (int64_t)sizeof(double);
}

static bool bias_is_constant(dg_match *match)
{
    const dg_value *bias = dg_bound(match, "bias");

    if (bias && !bias->constant)
        return dg_refuse(match, "the bias \"%s\" is not a constant", bias->name);
    return true;
}

static bool weight_is_private(dg_match *match)
{
    return dg_match_root(match)->op == &dg_op_add ||
           dg_require_private(match, dg_bound(match, "w"));
}

static bool operand_is_per_channel(dg_match *match)
{
    const dg_type *operand = dg_bound_type(match, "operand");
    int channel_axis = operand->rank - dg_bound_type(match, "w")->rank + 1;
    int64_t count = dg_type_count(operand);
    bool lists_channels =
        channel_axis >= 0 && count == count_channels(match) && operand->dims[channel_axis] == count;

    if (channel_axis > 1 || !(count == 1 || lists_channels))
        return dg_refuse(match,
                         "the operand has shape %s, neither one number nor one for each of "
                         "%" PRId64 " channels",
                         dg_bound_shape_text(match, "operand").text, count_channels(match));
    return true;
}

static bool weights_stay_finite(const dg_match *match, double factor)
{
    const dg_constant *weight = dg_bound(match, "w")->constant;
    int64_t size = dg_type_count(&weight->tensor.type);
    float piece[4096];
    int n_overflows = 0;

    for (int64_t done = 0, count; factor > 1 && done < size && !n_overflows; done += count) {
        count = dg_min(size - done, DG_COUNT(piece));
        dg_constant_read(weight, (dg_element_range){done, count}, piece);
        for (int64_t i = 0; i < count; i++)
            n_overflows += fabs(piece[i] * factor) > FLT_MAX;
    }
    return n_overflows == 0;
}

static bool steps_are_finite(dg_match *match)
{
    double largest = 0;

    for (int64_t channel = 0, count = count_channels(match); channel < count; channel++) {
        affine step = step_for(match, channel);
        double bias = value_for(match, "bias", channel) * step.factor + step.offset;
        if (!isfinite((float)step.factor) || !isfinite((float)bias))
            return dg_refuse(match, "channel %" PRId64 " has the factor %g and the offset %g",
                             channel, step.factor, step.offset);
        largest = fmax(largest, fabs(step.factor));
    }
    return weights_stay_finite(match, largest) ||
           dg_refuse(match, "the factor %g would take a weight out of range", largest);
}

static const dg_guard few_channels = {NULL, has_few_channels,
                                      "There are at most 8192 output channels."};
static const dg_guard constant_bias = {"constant-bias", bias_is_constant,
                                       "The bias is absent or a constant."};
static const dg_guard own_weight = {"own-weight", weight_is_private,
                                    "If the weight must change, nothing else reads it."};
static const dg_guard per_channel = {
    "per-channel", operand_is_per_channel,
    "The operand is a scalar, or has one value per output channel."};
static const dg_guard finite_steps = {
    "finite", steps_are_finite,
    "Every channel's factor and new bias are finite in float32, and so is every weight times "
    "the largest factor."};

/* ---- The rewrite ---- */

static dg_constant *scaled_weight(dg_model *model, const dg_match *match)
{
    const dg_constant *old = dg_bound(match, "w")->constant;
    const dg_type *type = &old->tensor.type;
    const dg_filters filters = filters_of(match);
    const int64_t filter_size = filters.inputs * filters.taps;
    const int64_t input_stride = filters.taps * (filters.is_transposed ? filters.outputs : 1);
    dg_constant *scaled = dg_constant_create(model, type);
    if (!scaled || dg_type_count(type) == 0)
        return scaled;

    dg_constant_read_all(old, scaled->tensor.data);
    for (int64_t channel = 0; channel < filters.groups * filters.outputs; channel++) {
        double factor = step_for(match, channel).factor;
        int64_t output = channel % filters.outputs;
        float *weight = (float *)scaled->tensor.data + (channel - output) * filter_size +
                        output * (filters.is_transposed ? filters.taps : filter_size);

        for (int64_t input = 0; input < filters.inputs; input++, weight += input_stride) {
            for (int64_t tap = 0; tap < filters.taps; tap++)
                weight[tap] = (float)(weight[tap] * factor);
        }
    }
    return scaled;
}

static dg_constant *shifted_bias(dg_model *model, const dg_match *match)
{
    dg_type type = {DG_FLOAT32, 1, {count_channels(match)}};
    dg_constant *bias = dg_constant_create(model, &type);

    for (int64_t channel = 0; bias && channel < type.dims[0]; channel++) {
        affine step = step_for(match, channel);
        dg_store_double(DG_FLOAT32, bias->tensor.data, channel,
                        value_for(match, "bias", channel) * step.factor + step.offset);
    }
    return bias;
}

static void fold_step(dg_edit *edit, const dg_match *match)
{
    dg_model *model = edit->graph->model;
    dg_node_spec spec = dg_spec_of(dg_bound_node(match, "conv"));

    if (dg_match_root(match)->op != &dg_op_add)
        spec.in[DG_CONV_W] = dg_edit_constant(edit, scaled_weight(model, match));
    spec.in[DG_CONV_BIAS] = dg_edit_constant(edit, shifted_bias(model, match));
    dg_replace_root(edit, match, &spec);
}

#define CONV "conv = Conv|ConvTranspose(x, #w, bias?);"
#define FOLDED "y = Conv|ConvTranspose(x, #new_w, #new_bias)"
#define COMMON_GUARDS                                                                 \
    &dg_guard_float32, &constant_bias, &finite_steps, &own_weight, &dg_guard_private, \
        &dg_guard_no_control_edges

static const dg_rule rules[] = {
    {
        .name = "batch-norm",
        .pattern = CONV "y = BatchNormalization(conv, #scale, #shift, #mean, #variance)",
        .result = FOLDED,
        .guards = {&few_channels, COMMON_GUARDS},
        .rewrite = fold_step,
    },
    {
        .name = "arithmetic",
        .pattern = CONV "y = Mul|Div|Add(conv, #operand)",
        .result = FOLDED,
        .guards = {&few_channels, &per_channel, COMMON_GUARDS},
        .rewrite = fold_step,
    },
};

const dg_pass dg_pass_conv_constants = {
    .name = "conv-constants",
    .summary =
        "Folds a BatchNormalization, or a constant factor or offset, into a convolution's weights",
    .changed = "The new weight and bias are computed in float64, and rounded once.",
    .kept = "The convolution keeps its name and attributes.",
    .never = "An operand is not folded if it varies along any axis but the channels, if it would "
             "change a weight that other nodes read, or if the dtype is not float32.",
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};
