#include "ops/elementwise/elementwise.h"

#include <math.h>

static float parameter(const dg_node *node, int index)
{
    if (index >= node->op->attrs.count)
        return 0;

    const dg_attr *declared = &node->op->attrs.at[index].fallback;
    if (declared->kind == DG_ATTR_INT)
        return (float)dg_attr_int(node, declared->name);
    return declared->kind == DG_ATTR_FLOAT ? dg_attr_float(node, declared->name) : 0;
}

dg_elementwise_call dg_call_of(const dg_node *node)
{
    const dg_elementwise_op *member = node->op->variant;
    dg_elementwise_call call = {
        .formula = {member->function, parameter(node, 0), parameter(node, 1)},
        .n_arguments = dg_count_ports(node->op->inputs),
        .inputs = {0, 1, 2},
    };

    if (member->adapt)
        member->adapt(node, &call);
    return call;
}

static dg_elementwise_call affine(int x, float factor, float addend)
{
    return (dg_elementwise_call){{DG_FN_AFFINE, factor, addend}, 1, {x}};
}

static dg_elementwise_call clamp(int x, float low, float high)
{
    return (dg_elementwise_call){{DG_FN_CLAMP, low, high}, 1, {x}};
}

static bool has_exact_reciprocal(float number)
{
    int exponent;
    return fabsf(frexpf(number, &exponent)) == 0.5F && isnormal(1 / number);
}

/* Adding -0 changes nothing, not even the sign of a zero. */
static dg_elementwise_call with_number(const dg_elementwise_call *call, float number,
                                       bool is_second)
{
    int x = call->inputs[is_second ? 0 : 1];

    switch (call->formula.function) {
    case DG_FN_ADD:
        return affine(x, 1, number);
    case DG_FN_SUB:
        return is_second ? affine(x, 1, -number) : affine(x, -1, number);
    case DG_FN_MUL:
        return affine(x, number, -0.0F);
    case DG_FN_DIV:
        return is_second && has_exact_reciprocal(number) ? affine(x, 1 / number, -0.0F) : *call;
    case DG_FN_MAX:
        return clamp(x, number, INFINITY);
    case DG_FN_MIN:
        return clamp(x, -INFINITY, number);
    default:
        return *call;
    }
}

void dg_absorb_numbers(dg_elementwise_call *call, const float *numbers)
{
    if (call->formula.function == DG_FN_CLIP && !isnan(numbers[1]) && !isnan(numbers[2]))
        *call = clamp(call->inputs[0], numbers[1], numbers[2]);
    else if (call->n_arguments == 2 && !isnan(numbers[1]))
        *call = with_number(call, numbers[1], true);
    else if (call->n_arguments == 2 && !isnan(numbers[0]))
        *call = with_number(call, numbers[0], false);
}

static dg_dtype output_dtype(const dg_infer *infer)
{
    const dg_op_def *op = infer->node->op;
    int input = 0;

    if (op->outputs[0].dtypes == DG_TYPES_BOOL)
        return DG_BOOL;
    while (op->inputs[input].same != op->outputs[0].same)
        input++;
    return infer->in[input].type->dtype;
}

dg_status dg_elementwise_infer(const dg_infer *infer)
{
    dg_inferred *out = &infer->out[0];
    dg_elementwise_call call = dg_call_of(infer->node);

    out->type = *infer->in[0].type;
    out->type.dtype = output_dtype(infer);
    for (int i = 1; i < infer->node->n_inputs; i++) {
        if (infer->in[i].type && dg_broadcast_into(infer, &out->type, infer->in[i].type) != DG_OK)
            return infer->err->status;
    }
    out->ints = dg_follow_ints(infer->symbols, &call, infer->in, &out->type);
    return DG_OK;
}

dg_elementwise dg_elementwise_job(const dg_run *run, const dg_elementwise_call *call)
{
    dg_elementwise job = {call->formula, call->n_arguments, .out = run->out[0]};
    for (int i = 0; i < call->n_arguments; i++)
        job.in[i] = run->in[call->inputs[i]];
    return job;
}

dg_status dg_elementwise_run_reference(const dg_run *run)
{
    dg_elementwise_call call = dg_call_of(run->node);
    dg_elementwise job = dg_elementwise_job(run, &call);
    dg_elementwise_reference(&job);
    return DG_OK;
}

dg_status dg_elementwise_run_tuned(const dg_run *run)
{
    dg_elementwise_call call = dg_call_of(run->node);
    float numbers[DG_MAX_ARGUMENTS] = {NAN, NAN, NAN};

    for (int i = 0; i < call.n_arguments; i++) {
        const dg_tensor *argument = run->in[call.inputs[i]];
        if (argument->type.dtype == DG_FLOAT32 && dg_type_count(&argument->type) == 1)
            numbers[i] = *(const float *)argument->data;
    }
    dg_absorb_numbers(&call, numbers);

    dg_elementwise job = dg_elementwise_job(run, &call);
    dg_elementwise_tuned(run->machine, &job);
    return DG_OK;
}
