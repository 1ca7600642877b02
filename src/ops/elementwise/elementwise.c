#include "ops/elementwise/elementwise.h"

static float parameter(const dg_node *node, int index)
{
    const dg_attr *declared = &node->op->attrs[index].fallback;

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
    dg_elementwise job = dg_elementwise_job(run, &call);
    dg_elementwise_tuned(run->machine, &job);
    return DG_OK;
}
