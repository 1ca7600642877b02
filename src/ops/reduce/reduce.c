/* ReduceSum and its family. */
#include "ops/reduce/reduce.h"

typedef struct reduce_variant {
    dg_reduce_kind kind;
    /* How it combines sizes, so that inference can follow it over a shape; or NULL. */
    dg_dim (*combine)(dg_symbols *symbols, dg_dim a, dg_dim b);
} reduce_variant;

dg_reduce_kind dg_reduce_kind_of(const dg_op_def *op)
{
    return ((const reduce_variant *)op->variant)->kind;
}

dg_type dg_reduced_type(const dg_type *x, unsigned axes, bool keep)
{
    dg_type type = {.dtype = x->dtype};

    for (int axis = 0; axis < x->rank; axis++) {
        bool is_reduced = axes >> axis & 1;
        if (keep || !is_reduced)
            type.dims[type.rank++] = is_reduced ? 1 : x->dims[axis];
    }
    return type;
}

dg_status dg_run_reduction(const dg_run *run, dg_reduction reduction, bool use_reference)
{
    if (use_reference)
        dg_reduce_reference(&run->machine->team, &reduction);
    else if (!dg_reduce(run->machine, &reduction))
        return dg_run_lacks_scratch(run);
    return DG_OK;
}

static unsigned axes_when_none_listed(const dg_node *node, int rank)
{
    return dg_attr_int(node, "noop_with_empty_axes") ? 0 : (1U << rank) - 1;
}

/* The number of axes in the list, which may be symbolic. */
static dg_dim count_listed(const dg_type *list)
{
    if (!list)
        return 0;
    return list->rank == DG_RANK_UNKNOWN ? DG_DIM_UNKNOWN
                                         : dg_dim_product(NULL, list->dims, list->rank);
}

/* What can be said when the axes are known only in a run. Several may turn out to be one. */
static dg_type type_for_unknown_axes(const dg_node *node, const dg_type *x, dg_dim n_listed)
{
    if (!dg_attr_int(node, "keepdims"))
        return dg_type_of_rank(x->dtype,
                               n_listed == 1 && x->rank > 0 ? x->rank - 1 : DG_RANK_UNKNOWN);

    dg_type type = *x;
    for (int axis = 0; axis < x->rank; axis++)
        type.dims[axis] = x->dims[axis] == 1 ? 1 : DG_DIM_UNKNOWN;
    return type;
}

static void follow_ints(const dg_infer *infer)
{
    const reduce_variant *variant = infer->node->op->variant;
    const dg_ints *terms = infer->in[0].ints;
    if (!variant->combine || !terms || !terms->count || dg_type_count(&infer->out[0].type) != 1)
        return;

    dg_dim result = terms->at[0];
    for (int i = 1; i < terms->count; i++)
        result = variant->combine(infer->symbols, result, terms->at[i]);
    infer->out[0].ints = (dg_ints){.known = true, .count = 1, .at = {result}};
}

static dg_status reduce_infer(const dg_infer *infer)
{
    const dg_type *x = infer->in[0].type;
    const dg_operand *list = &infer->in[1];
    dg_dim n_listed = count_listed(list->type);

    if (list->type && list->type->rank > 1)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "axes must be a list, but has shape %s",
                             dg_shape_text(infer->symbols, list->type).text);
    if (x->rank == DG_RANK_UNKNOWN)
        return DG_OK;

    unsigned axes = axes_when_none_listed(infer->node, x->rank);
    if (n_listed != 0) {
        if (!list->tensor && !dg_ints_are_numbers(list->ints)) {
            infer->out[0].type = type_for_unknown_axes(infer->node, x, n_listed);
            return DG_OK;
        }
        const int64_t *listed = list->tensor ? list->tensor->data : list->ints->at;
        if (dg_resolve_axis_set(infer, listed, n_listed, x->rank, &axes) != DG_OK)
            return infer->err->status;
    }
    infer->out[0].type = dg_reduced_type(x, axes, dg_attr_int(infer->node, "keepdims"));
    follow_ints(infer);
    return DG_OK;
}

static dg_reduction describe_reduce(const dg_run *run)
{
    const dg_tensor *list = run->in[1];
    int rank = run->in[0]->type.rank;
    int64_t n_listed = list ? dg_type_count(&list->type) : 0;
    unsigned axes = n_listed ? 0 : axes_when_none_listed(run->node, rank);

    for (int64_t i = 0; i < n_listed; i++)
        axes |= 1U << dg_wrap_axis(((const int64_t *)list->data)[i], rank);
    return (dg_reduction){dg_reduce_kind_of(run->node->op), run->in[0], axes, run->out[0]->data};
}

static dg_status reduce_reference(const dg_run *run)
{
    return dg_run_reduction(run, describe_reduce(run), true);
}

static dg_status reduce_tuned(const dg_run *run)
{
    return dg_run_reduction(run, describe_reduce(run), false);
}

static void reduce_upgrade(dg_edit *edit, dg_node *node, int opset)
{
    (void)opset;
    dg_upgrade_attr_to_input(edit, node, "axes", 1);
}

static dg_partial_kind partial_kind_of(const dg_node *node)
{
    switch (dg_reduce_kind_of(node->op)) {
    case DG_REDUCE_SUM:
        return DG_PARTIAL_SUM;
    case DG_REDUCE_MEAN: /* each rank would round its share of an integer mean */
        return dg_dtype_in(dg_input(node, 0)->type.dtype, DG_TYPES_FLOAT) ? DG_PARTIAL_SUM
                                                                          : DG_PARTIAL_NONE;
    case DG_REDUCE_MAX:
        return DG_PARTIAL_MAX;
    case DG_REDUCE_MIN:
        return DG_PARTIAL_MIN;
    case DG_REDUCE_PROD:
        return DG_PARTIAL_PRODUCT;
    default:
        return DG_PARTIAL_NONE;
    }
}

static void build_reduce_rule(dg_sharding_rule *rule)
{
    dg_operand list = dg_operand_of(dg_input(rule->node, 1));
    bool lists_none = count_listed(list.type) == 0;
    int rank = rule->in->rank;
    dg_partial_kind kind = partial_kind_of(rule->node);

    dg_rule_pass_other_axes(rule, lists_none ? axes_when_none_listed(rule->node, rank)
                                             : dg_rule_listed_axes(rule, 1, rank));
    if (kind == DG_PARTIAL_NONE || !(lists_none || dg_ints_are_numbers(list.ints)))
        return;
    for (int axis = 0; axis < rank; axis++) {
        if (rule->own_axes & 1U << axis)
            dg_rule_reduce(rule, rule->in->letters[axis], kind);
    }
}

/* Each rank divides its sum by the whole count. */
static void localise_mean(dg_local_node *local)
{
    const dg_node *node = local->node;
    const dg_type *x = &dg_input(local->global, 0)->type;
    dg_edit *edit = local->edit;
    dg_dim count = 1;

    if (dg_reduce_kind_of(node->op) != DG_REDUCE_MEAN || !local->is_partial)
        return;
    for (int axis = 0; axis < x->rank; axis++) {
        if (local->rule->own_axes & 1U << axis)
            count = dg_dim_mul(dg_local_symbols(local), count, x->dims[axis]);
    }

    dg_node_spec sum = {
        .op = &dg_op_reduce_sum,
        .in = {local->in[0], local->in[1]},
        .attrs = {*dg_get_attr(node, "keepdims"), *dg_get_attr(node, "noop_with_empty_axes")},
    };
    dg_value *divisor =
        dg_edit_add(edit, &(dg_node_spec){&dg_op_squeeze, {local->sizes(local, &count, 1)}});
    dg_node_spec mean = {&dg_op_div, {dg_edit_add(edit, &sum)}};
    mean.in[1] = dg_edit_as_dtype(edit, divisor, local->out.dtype);
    local->result = dg_edit_add(edit, &mean);
}

static const dg_sharding_def reduce_sharding = {
    .summary = "ab -> a, or a1 with keepdims. Sharding a reduced axis makes the result partial for "
               "ReduceSum, ReduceMax, ReduceMin, ReduceProd and a ReduceMean of floats. For the "
               "others it is whole.",
    .own_axes = "reduced",
    .build = build_reduce_rule,
    .parameters = DG_INPUT_BIT(1),
    .depends_on = {"axes", "keepdims", "noop_with_empty_axes"},
    .localise = localise_mean,
};

#define SUMS (DG_OP_LINEAR | DG_OP_SUMMING)
#define SUMMED (DG_TYPES_FLOAT | DG_TYPES_INDEX | DG_TYPE(DG_UINT32) | DG_TYPE(DG_UINT64))
#define COMPARED (SUMMED | DG_TYPE(DG_INT8) | DG_TYPE(DG_UINT8) | DG_TYPE(DG_BOOL))

// clang-format off
#define REDUCE(op_name, opset, dtypes, op_flags, text, ...)                                    \
    {                                                                                          \
        .name = (op_name),                                                                     \
        .summary = (text),                                                                     \
        .since_opset = (opset),                                                                \
        .oldest_opset = 1,                                                                     \
        .inputs = DG_PORTS({"data", (dtypes)}, {"axes", DG_TYPE(DG_INT64), .flags = DG_OPTIONAL}),     \
        .outputs = DG_PORTS({"reduced", (dtypes)}),                                                    \
        .attrs = DG_ATTRS({DG_INT("keepdims", 1)}, {DG_INT("noop_with_empty_axes", 0)}),               \
        .flags = (op_flags),                                                                   \
        .variant = &(const reduce_variant){__VA_ARGS__},                                       \
        .sharding = &reduce_sharding,                                                          \
        .upgrade = reduce_upgrade,                                                             \
        .infer = reduce_infer,                                                                 \
        .reference = reduce_reference,                                                         \
        .tuned = reduce_tuned,                                                                 \
    }
// clang-format on

const dg_op_def dg_op_reduce_sum =
    REDUCE("ReduceSum", 13, SUMMED, SUMS, "The sum over the given axes", DG_REDUCE_SUM, dg_dim_add);
const dg_op_def dg_op_reduce_mean =
    REDUCE("ReduceMean", 18, SUMMED, SUMS, "The mean over the given axes", DG_REDUCE_MEAN);
const dg_op_def dg_op_reduce_max = REDUCE(
    "ReduceMax", 20, COMPARED, 0, "The maximum over the given axes", DG_REDUCE_MAX, dg_dim_max);
const dg_op_def dg_op_reduce_min = REDUCE(
    "ReduceMin", 20, COMPARED, 0, "The minimum over the given axes", DG_REDUCE_MIN, dg_dim_min);
const dg_op_def dg_op_reduce_prod = REDUCE(
    "ReduceProd", 18, SUMMED, 0, "The product over the given axes", DG_REDUCE_PROD, dg_dim_mul);
const dg_op_def dg_op_reduce_l1 =
    REDUCE("ReduceL1", 18, SUMMED, 0, "Computes sum(|x|) over the given axes", DG_REDUCE_L1);
const dg_op_def dg_op_reduce_l2 =
    REDUCE("ReduceL2", 18, SUMMED, 0, "Computes sqrt(sum(x^2)) over the given axes", DG_REDUCE_L2);
const dg_op_def dg_op_reduce_sum_square =
    REDUCE("ReduceSumSquare", 18, SUMMED, 0, "Computes sum(x^2) over the given axes",
           DG_REDUCE_SUM_SQUARE);
const dg_op_def dg_op_reduce_log_sum = REDUCE(
    "ReduceLogSum", 18, SUMMED, 0, "Computes log(sum(x)) over the given axes", DG_REDUCE_LOG_SUM);
const dg_op_def dg_op_reduce_log_sum_exp =
    REDUCE("ReduceLogSumExp", 18, SUMMED, 0, "Computes log(sum(exp(x))) over the given axes",
           DG_REDUCE_LOG_SUM_EXP);
