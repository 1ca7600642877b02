/* Arithmetic on two tensors, with broadcasting. */
#include "ops/elementwise/elementwise.h"

#include "kernels/move/convert.h"
#include "tensor/element.h"

#include <stdatomic.h>
#include <string.h>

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

struct zero_search {
    const dg_kernels *kernels;
    const dg_tensor *divisor;
    atomic_bool has_found;
};

static void look_for_zero(void *context, int64_t begin, int64_t end, int worker)
{
    enum { PIECE = 4096 };
    struct zero_search *search = context;
    dg_dtype dtype = search->divisor->type.dtype;
    uint8_t is_nonzero[PIECE];
    (void)worker;

    for (; begin < end; begin += PIECE) {
        int64_t count = dg_min(PIECE, end - begin);
        dg_convert(search->kernels, dtype,
                   (const char *)search->divisor->data + dg_dtype_bytes(dtype, begin), DG_BOOL,
                   is_nonzero, count);
        if (memchr(is_nonzero, 0, (size_t)count))
            search->has_found = true;
    }
}

static dg_status check_divisor(const dg_run *run)
{
    enum { GRAIN = 16384 };
    const dg_tensor *divisor = run->in[1];
    struct zero_search search = {run->machine->kernels, divisor};
    int64_t first = 0;

    if (dg_dtype_in(divisor->type.dtype, DG_TYPES_FLOAT))
        return DG_OK;
    dg_parallel_ranges(&run->machine->team, dg_type_count(&divisor->type), GRAIN, look_for_zero,
                       &search);
    if (!search.has_found)
        return DG_OK;
    while (dg_load_int(divisor->type.dtype, divisor->data, first) != 0)
        first++;
    return dg_run_fail(run, DG_ERR_VALUE, "integer division by zero: element %" PRId64 " of B is 0",
                       first);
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
    .attrs = DG_ATTRS({DG_INT("fmod", 0)}),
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
    else if (power == 0.5)
        *call = (dg_elementwise_call){{DG_FN_HALF_POWER}, 1, {0}};
    else if (power == -1)
        *call = (dg_elementwise_call){{DG_FN_RECIPROCAL}, 1, {0}};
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
    .inputs = DG_PORTS({"X", DG_TYPES_FLOAT | DG_TYPES_INDEX, 'T'}, {"Y", DG_TYPES_NUMBER}),
    .outputs = DG_PORTS({"Z", DG_TYPES_FLOAT | DG_TYPES_INDEX, 'T', DG_MAY_REUSE_EITHER}),
    DG_APPLIES(DG_FN_POW),
    .sharding = &dg_elementwise_sharding,
    .infer = dg_elementwise_infer,
    .reference = dg_elementwise_run_reference,
    .tuned = pow_tuned,
};
