/* Arithmetic on two tensors, with broadcasting. */
#include "ops/elementwise/elementwise.h"

#include "tensor/element.h"

const dg_op_def dg_op_add = {
    .name = "Add",
    .summary = "A + B",
    .since_opset = 7,
    DG_BINARY_PORTS(DG_TYPES_NUMBER, DG_TYPES_NUMBER),
    .flags = DG_OP_ADDITIVE | DG_OP_SUMMING | DG_OP_COMMUTATIVE,
    DG_ELEMENTWISE(DG_FN_ADD),
};

const dg_op_def dg_op_sub = {
    .name = "Sub",
    .summary = "A - B",
    .since_opset = 7,
    DG_BINARY_PORTS(DG_TYPES_NUMBER, DG_TYPES_NUMBER),
    .flags = DG_OP_ADDITIVE | DG_OP_SUMMING,
    DG_ELEMENTWISE(DG_FN_SUB),
};

const dg_op_def dg_op_mul = {
    .name = "Mul",
    .summary = "A * B",
    .since_opset = 7,
    DG_BINARY_PORTS(DG_TYPES_NUMBER, DG_TYPES_NUMBER),
    .flags = DG_OP_LINEAR | DG_OP_COMMUTATIVE,
    DG_ELEMENTWISE(DG_FN_MUL),
};

/* ---- Div and Mod ---- */

static dg_status check_divisor(const dg_run *run)
{
    const dg_tensor *divisor = run->in[1];
    int64_t count = dg_type_count(&divisor->type);

    if (dg_dtype_in(divisor->type.dtype, DG_TYPES_FLOAT))
        return DG_OK;
    for (int64_t i = 0; i < count; i++) {
        if (dg_load_int(divisor->type.dtype, divisor->data, i) == 0)
            return dg_run_fail(run, DG_ERR_VALUE,
                               "integer division by zero: element %" PRId64 " of B is 0", i);
    }
    return DG_OK;
}

static dg_status divide_reference(const dg_run *run)
{
    if (check_divisor(run) != DG_OK)
        return run->err->status;
    return dg_elementwise_run_reference(run);
}

static dg_status divide_tuned(const dg_run *run)
{
    if (check_divisor(run) != DG_OK)
        return run->err->status;
    return dg_elementwise_run_tuned(run);
}

const dg_op_def dg_op_div = {
    .name = "Div",
    .summary = "A / B; integers round towards zero",
    .since_opset = 7,
    DG_BINARY_PORTS(DG_TYPES_NUMBER, DG_TYPES_NUMBER),
    DG_APPLIES(DG_FN_DIV),
    .sharding = &dg_elementwise_sharding,
    .infer = dg_elementwise_infer,
    .reference = divide_reference,
    .tuned = divide_tuned,
};

static void adapt_mod(const dg_node *node, dg_elementwise_call *call)
{
    if (dg_attr_int(node, "fmod"))
        call->formula.function = DG_FN_REM;
}

static dg_status infer_mod(const dg_infer *infer)
{
    int64_t mode = dg_attr_int(infer->node, "fmod");

    if (mode != 0 && mode != 1)
        return dg_infer_fail(infer, DG_ERR_MODEL, "fmod is %" PRId64 ", but must be 0 or 1", mode);
    return dg_elementwise_infer(infer);
}

const dg_op_def dg_op_mod = {
    .name = "Mod",
    .summary = "The remainder of A / B, with the sign of B, or of A if fmod is 1",
    .since_opset = 10,
    DG_BINARY_PORTS(DG_TYPES_NUMBER, DG_TYPES_NUMBER),
    .attrs = {{DG_INT("fmod", 0)}},
    DG_APPLIES(DG_FN_MOD, adapt_mod),
    .sharding = &dg_elementwise_sharding,
    .infer = infer_mod,
    .reference = divide_reference,
    .tuned = divide_tuned,
};

/* ---- Pow ---- */

void dg_simplify_power(dg_elementwise_call *call, dg_dtype dtype, const dg_tensor *exponent)
{
    if (!dg_dtype_in(dtype, DG_TYPES_FLOAT) || !exponent || dg_type_count(&exponent->type) != 1)
        return;

    double power = dg_load_double(exponent->type.dtype, exponent->data, 0);
    if (power == 2)
        *call = (dg_elementwise_call){{DG_FN_MUL}, 2, {0, 0}};
    else if (power == 3)
        *call = (dg_elementwise_call){{DG_FN_CUBE}, 1, {0}};
}

static dg_status pow_tuned(const dg_run *run)
{
    dg_elementwise_call call = dg_call_of(run->node);

    dg_simplify_power(&call, run->in[0]->type.dtype, run->in[1]);
    dg_elementwise job = dg_elementwise_job(run, &call);
    dg_elementwise_tuned(run->machine, &job);
    return DG_OK;
}

const dg_op_def dg_op_pow = {
    .name = "Pow",
    .summary = "X to the power of Y",
    .since_opset = 7,
    .inputs = {{"X", DG_TYPES_FLOAT | DG_TYPES_INDEX, 'T'}, {"Y", DG_TYPES_NUMBER}},
    .outputs = {{"Z", DG_TYPES_FLOAT | DG_TYPES_INDEX, 'T', DG_MAY_REUSE_EITHER}},
    DG_APPLIES(DG_FN_POW),
    .sharding = &dg_elementwise_sharding,
    .infer = dg_elementwise_infer,
    .reference = dg_elementwise_run_reference,
    .tuned = pow_tuned,
};
