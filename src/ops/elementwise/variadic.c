/* Min, Max, Sum and Mean: a function of two, folded over any number of inputs. */
#include "ops/elementwise/elementwise.h"

#include "kernels/move/convert.h"

static dg_status infer_fold(const dg_infer *infer)
{
    dg_inferred *out = &infer->out[0];
    dg_elementwise_call call = dg_call_of(infer->node);

    call.n_arguments = 2;
    out->type = *infer->in[0].type;
    if (infer->in[0].ints)
        out->ints = *infer->in[0].ints;

    for (int i = 1; i < infer->node->n_inputs; i++) {
        dg_inferred so_far = *out;
        dg_operand pair[] = {{&so_far.type, so_far.ints.known ? &so_far.ints : NULL}, infer->in[i]};

        if (dg_broadcast_into(infer, &out->type, infer->in[i].type) != DG_OK)
            return infer->err->status;
        out->ints = dg_follow_ints(infer->symbols, &call, pair, &out->type);
    }
    return DG_OK;
}

dg_formula dg_fold_formula(const dg_node *node, int input)
{
    dg_function function = dg_call_of(node).formula.function;

    if (function != DG_FN_ADD_DIVIDE)
        return (dg_formula){function};
    return input < node->n_inputs - 1 ? (dg_formula){DG_FN_ADD}
                                      : (dg_formula){function, (float)node->n_inputs};
}

/* Halves are kept in float32 until the last step. */
dg_dtype dg_fold_dtype(const dg_node *node, int input)
{
    dg_dtype dtype = node->outputs[0]->type.dtype;
    return input < node->n_inputs - 1 && dg_dtype_in(dtype, DG_TYPES_HALF) ? DG_FLOAT32 : dtype;
}

/* Only the last step writes the output, which may be an input that is read again. */
static dg_status fold(const dg_run *run, bool use_reference)
{
    int count = run->node->n_inputs;
    const dg_tensor *out = run->out[0];
    dg_tensor partial = {out->type};

    if (count == 1)
        dg_convert_parallel(run->machine, out->type.dtype, run->in[0]->data, out->type.dtype,
                            out->data, dg_type_count(&out->type));
    if (count > 2) {
        partial.type.dtype = dg_fold_dtype(run->node, 1);
        partial.data = dg_run_scratch(run, dg_type_bytes(&partial.type));
        if (!partial.data)
            return run->err->status;
    }

    for (int i = 1; i < count; i++) {
        dg_elementwise step = {
            .formula = dg_fold_formula(run->node, i),
            .n_inputs = 2,
            .in = {i == 1 ? run->in[0] : &partial, run->in[i]},
            .out = i == count - 1 ? out : &partial,
        };
        if (use_reference)
            dg_elementwise_reference(&step);
        else
            dg_elementwise_tuned(run->machine, &step);
    }
    return DG_OK;
}

static dg_status fold_reference(const dg_run *run)
{
    return fold(run, true);
}

static dg_status fold_tuned(const dg_run *run)
{
    return fold(run, false);
}

/* Opset 8 added broadcasting, so the nodes of opsets 6 and 7 mean the same. */
// clang-format off
#define FOLD(function, dtypes) \
    DG_APPLIES(function), .since_opset = 6, \
    .inputs = DG_PORTS({"data", dtypes, 'T', DG_VARIADIC}), \
    .outputs = DG_PORTS({"result", dtypes, 'T', DG_MAY_REUSE_EITHER}), \
    .sharding = &dg_elementwise_sharding, \
    .infer = infer_fold, .reference = fold_reference, .tuned = fold_tuned
// clang-format on

const dg_op_def dg_op_min = {
    .name = "Min",
    .summary = "The smallest of the inputs, element by element",
    FOLD(DG_FN_MIN, DG_TYPES_NUMBER),
};

const dg_op_def dg_op_max = {
    .name = "Max",
    .summary = "The largest of the inputs, element by element",
    FOLD(DG_FN_MAX, DG_TYPES_NUMBER),
};

const dg_op_def dg_op_sum = {
    .name = "Sum",
    .summary = "The sum of the inputs, element by element",
    FOLD(DG_FN_ADD, DG_TYPES_FLOAT),
};

const dg_op_def dg_op_mean = {
    .name = "Mean",
    .summary = "The mean of the inputs, element by element",
    FOLD(DG_FN_ADD_DIVIDE, DG_TYPES_FLOAT),
};
