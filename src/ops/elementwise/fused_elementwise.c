/* FusedElementwise: what lowering makes of a chain of elementwise nodes. */
#include "ops/elementwise/steps.h"

dg_status dg_infer_chain(const dg_infer *infer, dg_type *result)
{
    const dg_chain *chain = dg_steps_of(infer->node);

    *result = *infer->in[0].type;
    result->dtype = chain->steps[chain->n_steps - 1].dtype;
    for (int i = 1; i < infer->node->n_inputs; i++) {
        if (dg_broadcast_into(infer, result, infer->in[i].type) != DG_OK)
            return infer->err->status;
    }
    return DG_OK;
}

dg_chain_job dg_chain_job_of(const dg_run *run, const dg_tensor *result)
{
    return (dg_chain_job){dg_steps_of(run->node), run->node->n_inputs, run->in, result};
}

static dg_status fused_infer(const dg_infer *infer)
{
    return dg_infer_chain(infer, &infer->out[0].type);
}

static dg_status fused_reference(const dg_run *run)
{
    dg_chain_job job = dg_chain_job_of(run, run->out[0]);

    dg_chain_reference(&job);
    return DG_OK;
}

static dg_status fused_tuned(const dg_run *run)
{
    dg_chain_job job = dg_chain_job_of(run, run->out[0]);

    dg_chain_tuned(run->machine, &job);
    return DG_OK;
}

#define MAY_REUSE_ANY (DG_MAY_REUSE(DG_MAX_CHAIN_INPUTS) - DG_MAY_REUSE(0))

const dg_op_def dg_op_fused_elementwise = {
    .name = "FusedElementwise",
    .domain = DG_DOMAIN_CPU,
    .summary = "A list of elementwise steps, on inputs that broadcast",
    .since_opset = 1,
    .inputs = {{"x", DG_TYPES_ORDINARY, .flags = DG_VARIADIC}},
    .outputs = {{"y", DG_TYPES_ORDINARY, .flags = MAY_REUSE_ANY}},
    .attrs = {{{"steps", DG_ATTR_CHAIN}, DG_REQUIRED}},
    .infer = fused_infer,
    .reference = fused_reference,
    .tuned = fused_tuned,
};
