/* ReduceSum and its family, ArgMax and ArgMin, and their forms that also give the value. */
#include "kernels/reduce.h"
#include "graph/model.h"
#include "kernels/convert.h"
#include "ops/sharding.h"

typedef struct reduce_variant {
    dg_reduce_kind kind;
    /* How it combines sizes, so that inference can follow it over a shape; or NULL. */
    dg_dim (*combine)(dg_symbols *symbols, dg_dim a, dg_dim b);
} reduce_variant;

static dg_reduce_kind kind_of(const dg_node *node)
{
    return ((const reduce_variant *)node->op->variant)->kind;
}

static dg_type reduced_type(const dg_type *x, unsigned axes, bool keep)
{
    dg_type type = {.dtype = x->dtype};

    for (int axis = 0; axis < x->rank; axis++) {
        bool is_reduced = axes >> axis & 1;
        if (keep || !is_reduced)
            type.dims[type.rank++] = is_reduced ? 1 : x->dims[axis];
    }
    return type;
}

static dg_status execute(const dg_run *run, dg_reduction reduction, bool use_reference)
{
    if (use_reference)
        dg_reduce_reference(&run->machine->team, &reduction);
    else if (!dg_reduce(run->machine, &reduction))
        return dg_run_fail(run, DG_ERR_MEMORY, "out of memory");
    return DG_OK;
}

/* ---- Reduce* ---- */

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

/* What can be said when the axes are known only in a run. */
static dg_type type_for_unknown_axes(const dg_node *node, const dg_type *x, dg_dim n_listed)
{
    if (!dg_attr_int(node, "keepdims"))
        return dg_type_of_rank(x->dtype, dg_dim_is_number(n_listed) ? x->rank - (int)n_listed
                                                                    : DG_RANK_UNKNOWN);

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
    if (dg_dim_is_number(n_listed) && n_listed > x->rank)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "%" PRId64 " axes are too many for rank %d",
                             n_listed, x->rank);

    unsigned axes = axes_when_none_listed(infer->node, x->rank);
    if (n_listed != 0) {
        if (!list->tensor && !dg_ints_are_numbers(list->ints)) {
            infer->out[0].type = type_for_unknown_axes(infer->node, x, n_listed);
            return DG_OK;
        }
        const int64_t *listed = list->tensor ? list->tensor->data : list->ints->at;
        if (dg_resolve_axes(infer, listed, (int)n_listed, x->rank, &axes) != DG_OK)
            return infer->err->status;
    }
    infer->out[0].type = reduced_type(x, axes, dg_attr_int(infer->node, "keepdims"));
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
    return (dg_reduction){kind_of(run->node), run->in[0], axes, run->out[0]->data};
}

static dg_status reduce_reference(const dg_run *run)
{
    return execute(run, describe_reduce(run), true);
}

static dg_status reduce_tuned(const dg_run *run)
{
    return execute(run, describe_reduce(run), false);
}

static void reduce_upgrade(dg_edit *edit, dg_node *node, int opset)
{
    (void)opset;
    dg_upgrade_attr_to_input(edit, node, "axes", 1);
}

static dg_partial_kind partial_kind_of(const dg_node *node)
{
    switch (kind_of(node)) {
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

/* Each rank divides its sum by the whole count. Halves are summed in float32. */
static void localise_mean(dg_local_node *local)
{
    const dg_node *node = local->node;
    const dg_type *x = &dg_input(local->global, 0)->type;
    dg_dtype wide = x->dtype == DG_FLOAT64 ? DG_FLOAT64 : DG_FLOAT32;
    dg_edit *edit = local->edit;
    dg_dim count = 1;

    if (kind_of(node) != DG_REDUCE_MEAN || !local->is_partial)
        return;
    for (int axis = 0; axis < x->rank; axis++) {
        if (local->rule->own_axes & 1U << axis)
            count = dg_dim_mul(dg_local_symbols(local), count, x->dims[axis]);
    }

    dg_node_spec sum = {
        .op = &dg_op_reduce_sum,
        .in = {dg_edit_as_dtype(edit, local->in[0], wide), local->in[1]},
        .attrs = {*dg_get_attr(node, "keepdims"), *dg_get_attr(node, "noop_with_empty_axes")},
    };
    dg_value *divisor =
        dg_edit_add(edit, &(dg_node_spec){&dg_op_squeeze, {local->sizes(local, &count, 1)}});
    dg_node_spec mean = {&dg_op_div, {dg_edit_add(edit, &sum)}};
    mean.in[1] = dg_edit_as_dtype(edit, divisor, wide);
    local->result = dg_edit_as_dtype(edit, dg_edit_add(edit, &mean), x->dtype);
}

static const dg_sharding_def reduce_sharding = {
    .summary = "ab -> a, or a1 with keepdims. Cutting a reduced axis makes the result partial for "
               "ReduceSum, ReduceMax, ReduceMin, ReduceProd and a ReduceMean of floats. For the "
               "others it is whole.",
    .own_axes = "reduced",
    .build = build_reduce_rule,
    .parameters = DG_INPUT_BIT(1),
    .depends_on = {"axes", "keepdims", "noop_with_empty_axes"},
    .localise = localise_mean,
};

#define SUMMED (DG_TYPES_FLOAT | DG_TYPES_INDEX | DG_TYPE(DG_UINT32) | DG_TYPE(DG_UINT64))
#define COMPARED (SUMMED | DG_TYPE(DG_INT8) | DG_TYPE(DG_UINT8) | DG_TYPE(DG_BOOL))

// clang-format off
#define REDUCE(op_name, opset, dtypes, op_flags, text, ...)                                    \
    {                                                                                          \
        .name = (op_name),                                                                     \
        .summary = (text),                                                                     \
        .since_opset = (opset),                                                                \
        .oldest_opset = 1,                                                                     \
        .inputs = {{"data", (dtypes)}, {"axes", DG_TYPE(DG_INT64), .flags = DG_OPTIONAL}},     \
        .outputs = {{"reduced", (dtypes)}},                                                    \
        .attrs = {{DG_INT("keepdims", 1)}, {DG_INT("noop_with_empty_axes", 0)}},               \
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
    REDUCE("ReduceSum", 13, SUMMED, DG_OP_LINEAR, "sum(x) over axes", DG_REDUCE_SUM, dg_dim_add);
const dg_op_def dg_op_reduce_mean =
    REDUCE("ReduceMean", 18, SUMMED, DG_OP_LINEAR, "mean(x) over axes", DG_REDUCE_MEAN);
const dg_op_def dg_op_reduce_max =
    REDUCE("ReduceMax", 20, COMPARED, 0, "max(x) over axes", DG_REDUCE_MAX, dg_dim_max);
const dg_op_def dg_op_reduce_min =
    REDUCE("ReduceMin", 20, COMPARED, 0, "min(x) over axes", DG_REDUCE_MIN, dg_dim_min);
const dg_op_def dg_op_reduce_prod =
    REDUCE("ReduceProd", 18, SUMMED, 0, "product(x) over axes", DG_REDUCE_PROD, dg_dim_mul);
const dg_op_def dg_op_reduce_l1 =
    REDUCE("ReduceL1", 18, SUMMED, 0, "sum(|x|) over axes", DG_REDUCE_L1);
const dg_op_def dg_op_reduce_l2 =
    REDUCE("ReduceL2", 18, SUMMED, 0, "sqrt(sum(x^2)) over axes", DG_REDUCE_L2);
const dg_op_def dg_op_reduce_sum_square =
    REDUCE("ReduceSumSquare", 18, SUMMED, 0, "sum(x^2) over axes", DG_REDUCE_SUM_SQUARE);
const dg_op_def dg_op_reduce_log_sum =
    REDUCE("ReduceLogSum", 18, SUMMED, 0, "log(sum(x)) over axes", DG_REDUCE_LOG_SUM);
const dg_op_def dg_op_reduce_log_sum_exp =
    REDUCE("ReduceLogSumExp", 18, SUMMED, 0, "log(sum(exp(x))) over axes", DG_REDUCE_LOG_SUM_EXP);

/* ---- ArgMax and ArgMin ---- */

/* Gives output 0 the shape of a search along one axis. */
static dg_status infer_search(const dg_infer *infer, int64_t given_axis, bool keep)
{
    const dg_type *x = infer->in[0].type;
    int axis;

    if (x->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (dg_resolve_axis(infer, given_axis, x->rank, &axis) != DG_OK)
        return infer->err->status;
    if (x->dims[axis] == 0)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "axis %d of shape %s has nothing to choose from",
                             axis, dg_shape_text(infer->symbols, x).text);
    infer->out[0].type = reduced_type(x, 1U << axis, keep);
    return DG_OK;
}

static dg_status arg_infer(const dg_infer *infer)
{
    const dg_node *node = infer->node;
    dg_status status =
        infer_search(infer, dg_attr_int(node, "axis"), dg_attr_int(node, "keepdims"));

    infer->out[0].type.dtype = DG_INT64;
    return status;
}

static dg_reduction describe_arg(const dg_run *run)
{
    return (dg_reduction){
        .kind = kind_of(run->node),
        .x = run->in[0],
        .axes = 1U << dg_wrap_axis(dg_attr_int(run->node, "axis"), run->in[0]->type.rank),
        .indices = run->out[0]->data,
        .last_of_ties = dg_attr_int(run->node, "select_last_index"),
    };
}

static dg_status arg_reference(const dg_run *run)
{
    return execute(run, describe_arg(run), true);
}

static dg_status arg_tuned(const dg_run *run)
{
    return execute(run, describe_arg(run), false);
}

static const dg_sharding_def arg_sharding = {
    .summary = "ab -> a, or a1 with keepdims. The searched axis is whole.",
    .own_axes = "searched",
    .build = dg_build_axis_rule,
    .depends_on = {"axis", "keepdims"},
};

// clang-format off
#define ARG(op_name, text, kind)                                                                   \
    {                                                                                              \
        .name = (op_name),                                                                         \
        .summary = (text),                                                                         \
        .since_opset = 1, /* later opsets only allow more */                                       \
        .inputs = {{"data", DG_TYPES_NUMBER}},                                                     \
        .outputs = {{"reduced", DG_TYPE(DG_INT64)}},                                               \
        .attrs = {{DG_INT("axis", 0)}, {DG_INT("keepdims", 1)}, {DG_INT("select_last_index", 0)}}, \
        .variant = &(const reduce_variant){(kind)},                                                \
        .sharding = &arg_sharding,                                                                 \
        .infer = arg_infer,                                                                        \
        .reference = arg_reference,                                                                \
        .tuned = arg_tuned,                                                                        \
    }
// clang-format on

const dg_op_def dg_op_arg_max =
    ARG("ArgMax", "the index of the largest element along an axis", DG_REDUCE_MAX);
const dg_op_def dg_op_arg_min =
    ARG("ArgMin", "the index of the smallest element along an axis", DG_REDUCE_MIN);

/* ---- ArgMaxWithValue and ArgMinWithValue ---- */

enum { INDICE, VALUES };

static dg_status choose_indice_dtype(const dg_infer *infer, dg_dtype *dtype)
{
    const dg_target *target = infer->node->graph->model->target;
    const dg_attr *given = dg_find_attr(infer->node, "indice_dtype");

    *dtype = DG_INT32;
    if (!dg_target_follows(target, "indice_dtype") || (!given && dg_target_is_host(target)))
        return DG_OK;

    int int32_code = dg_dtype_cann_code(DG_INT32);
    int int64_code = dg_dtype_cann_code(DG_INT64);
    if (!given)
        return dg_infer_fail(infer, DG_ERR_TARGET,
                             "attribute \"indice_dtype\" is missing; %s needs it, as %d (int32) "
                             "or %d (int64)",
                             target->name, int32_code, int64_code);
    *dtype = dg_dtype_from_cann_code(given->i);
    if (!dg_dtype_in(*dtype, DG_TYPES_INDEX))
        return dg_infer_fail(infer, DG_ERR_DTYPE,
                             "indice_dtype is %" PRId64 ", but must be %d (int32) or %d (int64)",
                             given->i, int32_code, int64_code);
    return DG_OK;
}

static dg_status with_value_infer(const dg_infer *infer)
{
    const dg_type *x = infer->in[0].type;
    dg_type *indice = &infer->out[INDICE].type;
    int64_t axis = dg_attr_int(infer->node, "dimension");

    if (x->rank == 0 && (axis == 0 || axis == -1))
        *indice = *x;
    else if (infer_search(infer, axis, dg_attr_int(infer->node, "keep_dims")) != DG_OK)
        return infer->err->status;
    infer->out[VALUES].type = *indice;
    if (choose_indice_dtype(infer, &indice->dtype) != DG_OK)
        return infer->err->status;

    dg_dim length = x->rank > 0 ? x->dims[dg_wrap_axis(axis, x->rank)] : 1;
    if (indice->dtype == DG_INT32 && dg_dim_is_number(length) && length - 1 > INT32_MAX)
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "an axis of %" PRId64 " is too long for an int32 indice", length);
    return DG_OK;
}

static dg_status execute_with_value(const dg_run *run, bool use_reference)
{
    const dg_tensor *indice = run->out[INDICE];
    int rank = run->in[0]->type.rank;
    int64_t count = dg_type_count(&indice->type);
    bool is_narrow = indice->type.dtype != DG_INT64;
    dg_reduction reduction = {
        .kind = kind_of(run->node),
        .x = run->in[0],
        .axes = rank ? 1U << dg_wrap_axis(dg_attr_int(run->node, "dimension"), rank) : 0,
        .values = run->out[VALUES] ? run->out[VALUES]->data : NULL,
        .indices = is_narrow ? dg_run_scratch(run, dg_dtype_bytes(DG_INT64, count)) : indice->data,
    };

    if (!reduction.indices || execute(run, reduction, use_reference) != DG_OK)
        return run->err->status;
    if (is_narrow)
        dg_convert_parallel(run->machine, DG_INT64, reduction.indices, DG_INT32, indice->data,
                            count);
    return DG_OK;
}

static dg_status with_value_reference(const dg_run *run)
{
    return execute_with_value(run, true);
}

static dg_status with_value_tuned(const dg_run *run)
{
    return execute_with_value(run, false);
}

static void build_with_value_rule(dg_sharding_rule *rule)
{
    dg_rule_pass_other_axes(rule, dg_rule_attr_axis(rule, "dimension"));
}

static const dg_sharding_def with_value_sharding = {
    .summary = "ab -> a,a, or a1,a1 with keep_dims. The searched axis is whole.",
    .own_axes = "searched",
    .build = build_with_value_rule,
    .depends_on = {"dimension", "keep_dims"},
};

#define SEARCHED (DG_TYPES_AS_FLOAT32 | DG_TYPES_INDEX)

// clang-format off
#define WITH_VALUE(op_name, text, kind)                                                         \
    {                                                                                           \
        .name = (op_name),                                                                      \
        .domain = DG_DOMAIN_DOUGONG,                                                            \
        .summary = (text),                                                                      \
        .since_opset = 1,                                                                       \
        .inputs = {{"x", SEARCHED}},                                                            \
        .outputs = {{"indice", DG_TYPES_INDEX}, {"values", SEARCHED, .flags = DG_OPTIONAL}},    \
        .attrs = {{DG_INT("dimension", 0), DG_REQUIRED},                                        \
                  {DG_INT("keep_dims", 0)},                                                     \
                  {DG_INT("indice_dtype", 0), DG_NO_DEFAULT}},                                  \
        .variant = &(const reduce_variant){(kind)},                                             \
        .sharding = &with_value_sharding,                                                       \
        .infer = with_value_infer,                                                              \
        .reference = with_value_reference,                                                      \
        .tuned = with_value_tuned,                                                              \
    }
// clang-format on

const dg_op_def dg_op_arg_max_with_value = WITH_VALUE(
    "ArgMaxWithValue", "the largest element along an axis, and its index", DG_REDUCE_MAX);
const dg_op_def dg_op_arg_min_with_value = WITH_VALUE(
    "ArgMinWithValue", "the smallest element along an axis, and its index", DG_REDUCE_MIN);
