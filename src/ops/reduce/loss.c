/* NegativeLogLikelihoodLoss and SoftmaxCrossEntropyLoss, read as the operators that define them.
 * Halves are summed in float32. */
#include "ops/common.h"

enum { SCORES, TARGET, WEIGHT };
enum { NONE, SUM, MEAN };

static const char *const reductions[] = {"none", "sum", "mean", NULL};

static dg_status loss_infer(const dg_infer *infer)
{
    const dg_type *scores = infer->in[SCORES].type;

    if (dg_check_choice(infer, "reduction", reductions) != DG_OK ||
        dg_check_least_rank(infer, 2) != DG_OK)
        return infer->err->status;
    if (scores->rank == DG_RANK_UNKNOWN)
        return DG_OK;

    dg_type targets = dg_type_make(DG_INT64, scores->rank - 1, scores->dims + 1);
    targets.dims[0] = scores->dims[0];
    if (dg_require_shape(infer, TARGET, targets.rank, targets.dims) != DG_OK)
        return infer->err->status;
    return dg_require_shape(infer, WEIGHT, 1, scores->dims + 1);
}

static dg_value *apply(dg_edit *edit, const dg_op_def *op, dg_value *a, dg_value *b)
{
    return dg_edit_add(edit, &(dg_node_spec){op, {a, b}});
}

/* `is_ignored` may be NULL. */
static dg_value *zero_where(dg_edit *edit, dg_value *is_ignored, dg_value *value)
{
    if (!is_ignored || !value)
        return value;
    dg_value *zero = dg_edit_scalar(edit, value->type.dtype, 0);
    return dg_edit_add(edit, &(dg_node_spec){&dg_op_where, {is_ignored, zero, value}});
}

static dg_value *total(dg_edit *edit, dg_value *value)
{
    return dg_edit_add(edit, &(dg_node_spec){&dg_op_reduce_sum, {value}, {DG_INT("keepdims", 0)}});
}

/* Of each target's class. */
static dg_value *pick_weights(dg_edit *edit, const dg_node *node, dg_value *classes, dg_dtype dtype)
{
    if (dg_input(node, WEIGHT))
        return apply(edit, &dg_op_gather, dg_edit_widened(edit, dg_input(node, WEIGHT)), classes);
    return apply(edit, &dg_op_expand, dg_edit_scalar(edit, dtype, 1),
                 apply(edit, &dg_op_shape, classes, NULL));
}

static dg_value *add_loss(dg_edit *edit, const dg_node *node, dg_value *log_probabilities)
{
    const dg_attr *ignore_index = dg_find_attr(node, "ignore_index");
    int reduction = dg_attr_choice(node, "reduction", reductions);
    dg_value *target = dg_edit_as_dtype(edit, dg_input(node, TARGET), DG_INT64);
    dg_value *is_ignored = ignore_index
                               ? apply(edit, &dg_op_equal, target,
                                       dg_edit_tensor(edit, &(dg_type){DG_INT64}, &ignore_index->i))
                               : NULL;
    dg_value *classes = zero_where(edit, is_ignored, target);
    dg_value *class_axis = dg_edit_int64(edit, 1);
    dg_value *picked = dg_edit_add(
        edit,
        &(dg_node_spec){&dg_op_gather_elements,
                        {log_probabilities, apply(edit, &dg_op_unsqueeze, classes, class_axis)},
                        {DG_INT("axis", 1)}});
    dg_value *losses =
        apply(edit, &dg_op_neg,
              dg_edit_widened(edit, apply(edit, &dg_op_squeeze, picked, class_axis)), NULL);
    if (!losses)
        return NULL;

    dg_value *weights = pick_weights(edit, node, classes, losses->type.dtype);
    dg_value *loss = zero_where(edit, is_ignored, apply(edit, &dg_op_mul, losses, weights));
    if (reduction != NONE)
        loss = total(edit, loss);
    if (reduction == MEAN)
        loss = apply(edit, &dg_op_div, loss, total(edit, zero_where(edit, is_ignored, weights)));
    return dg_edit_as_dtype(edit, loss, dg_input(node, SCORES)->type.dtype);
}

static dg_value *expand_likelihood(dg_edit *edit, const dg_node *node)
{
    return add_loss(edit, node, dg_input(node, SCORES));
}

static dg_value *expand_cross_entropy(dg_edit *edit, const dg_node *node)
{
    dg_value *scores = dg_edit_widened(edit, dg_input(node, SCORES));
    dg_value *log_probabilities =
        dg_edit_add(edit, &(dg_node_spec){&dg_op_log_softmax, {scores}, {DG_INT("axis", 1)}});

    dg_edit_replace_output(edit, node, 1, log_probabilities);
    return add_loss(edit, node, log_probabilities);
}

const dg_op_def dg_op_negative_log_likelihood_loss = {
    .name = "NegativeLogLikelihoodLoss",
    .summary = "The negated input at each target's class, weighted and reduced",
    .since_opset = 12,
    .inputs = DG_PORTS({"input", DG_TYPES_FLOAT, 'T'}, {"target", DG_TYPES_INDEX},
                       {"weight", DG_TYPES_FLOAT, 'T', DG_OPTIONAL}),
    .outputs = DG_PORTS({"loss", DG_TYPES_FLOAT}),
    .attrs = DG_ATTRS({DG_INT("ignore_index", 0), DG_NO_DEFAULT}, {DG_STRING("reduction", "mean")}),
    .infer = loss_infer,
    .expand = expand_likelihood,
};

const dg_op_def dg_op_softmax_cross_entropy_loss = {
    .name = "SoftmaxCrossEntropyLoss",
    .summary = "NegativeLogLikelihoodLoss of a LogSoftmax",
    .since_opset = 12,
    .inputs = DG_PORTS({"scores", DG_TYPES_FLOAT, 'T'}, {"labels", DG_TYPES_INDEX},
                       {"weights", DG_TYPES_FLOAT, 'T', DG_OPTIONAL}),
    .outputs =
        DG_PORTS({"output", DG_TYPES_FLOAT}, {"log_prob", DG_TYPES_FLOAT, .flags = DG_OPTIONAL}),
    .attrs = DG_ATTRS({DG_INT("ignore_index", 0), DG_NO_DEFAULT}, {DG_STRING("reduction", "mean")}),
    .infer = loss_infer,
    .expand = expand_cross_entropy,
};
