/* ArgMax and ArgMin, and CANN's forms of them that also give the value. */
#include "graph/model.h"
#include "kernels/move/convert.h"
#include "ops/reduce/reduce.h"

/* The operators' `variant`. */
static dg_reduce_kind kind_of(const dg_node *node)
{
    return *(const dg_reduce_kind *)node->op->variant;
}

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
    infer->out[0].type = dg_reduced_type(x, 1U << axis, keep);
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
    return dg_run_reduction(run, describe_arg(run), true);
}

static dg_status arg_tuned(const dg_run *run)
{
    return dg_run_reduction(run, describe_arg(run), false);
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
        .inputs = DG_PORTS({"data", DG_TYPES_NUMBER}),                                                     \
        .outputs = DG_PORTS({"reduced", DG_TYPE(DG_INT64)}),                                               \
        .attrs = DG_ATTRS({DG_INT("axis", 0)}, {DG_INT("keepdims", 1)}, {DG_INT("select_last_index", 0)}), \
        .variant = &(const dg_reduce_kind){(kind)},                                                \
        .sharding = &arg_sharding,                                                                 \
        .infer = arg_infer,                                                                        \
        .reference = arg_reference,                                                                \
        .tuned = arg_tuned,                                                                        \
    }
// clang-format on

const dg_op_def dg_op_arg_max =
    ARG("ArgMax", "The index of the largest element along an axis", DG_REDUCE_MAX);
const dg_op_def dg_op_arg_min =
    ARG("ArgMin", "The index of the smallest element along an axis", DG_REDUCE_MIN);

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

    if (!reduction.indices || dg_run_reduction(run, reduction, use_reference) != DG_OK)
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
        .inputs = DG_PORTS({"x", SEARCHED}),                                                            \
        .outputs = DG_PORTS({"indice", DG_TYPES_INDEX}, {"values", SEARCHED, .flags = DG_OPTIONAL}),    \
        .attrs = DG_ATTRS({DG_INT("dimension", 0), DG_REQUIRED},                                        \
                  {DG_INT("keep_dims", 0)},                                                     \
                  {DG_INT("indice_dtype", 0), DG_NO_DEFAULT}),                                  \
        .variant = &(const dg_reduce_kind){(kind)},                                             \
        .sharding = &with_value_sharding,                                                       \
        .infer = with_value_infer,                                                              \
        .reference = with_value_reference,                                                      \
        .tuned = with_value_tuned,                                                              \
    }
// clang-format on

const dg_op_def dg_op_arg_max_with_value = WITH_VALUE(
    "ArgMaxWithValue", "The largest element along an axis, and its index", DG_REDUCE_MAX);
const dg_op_def dg_op_arg_min_with_value = WITH_VALUE(
    "ArgMinWithValue", "The smallest element along an axis, and its index", DG_REDUCE_MIN);
