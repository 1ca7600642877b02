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

/* ---- A function from bytes to bytes, such as a quantised activation, is a table ---- */

enum { N_CODES = 256, LEAST_LOOKED_UP = 8 * N_CODES, LOOK_UP_GRAIN = 1 << 15 };

struct tabulated {
    const dg_run *run;
    uint8_t table[N_CODES];
};

static void look_up_range(void *context, int64_t begin, int64_t end, int worker)
{
    const struct tabulated *job = context;
    const dg_run *run = job->run;

    (void)worker;
    run->machine->kernels->quantize->look_up(job->table, (const uint8_t *)run->in[0]->data + begin,
                                             end - begin, (uint8_t *)run->out[0]->data + begin);
}

static void tabulate(const dg_run *run, int64_t count)
{
    struct tabulated job = {run};
    dg_tensor codes = {{run->in[0]->type.dtype, 1, {N_CODES}}, job.table};
    dg_tensor results = {{run->out[0]->type.dtype, 1, {N_CODES}}, job.table};

    for (int i = 0; i < N_CODES; i++)
        job.table[i] = (uint8_t)i;
    dg_chain_tuned(run->machine, &(dg_chain_job){dg_steps_of(run->node), 1,
                                                 (const dg_tensor *[]){&codes}, &results});
    dg_parallel_ranges(&run->machine->team, count, LOOK_UP_GRAIN, look_up_range, &job);
}

static dg_status fused_tuned(const dg_run *run)
{
    dg_chain_job job = dg_chain_job_of(run, run->out[0]);

    if (job.n_inputs == 1 && job.chain->n_steps > 2 &&
        dg_dtype_in(job.in[0]->type.dtype, DG_TYPES_8BIT_INT) && dg_ends_quantised(job.chain) &&
        dg_type_count(&job.out->type) >= LEAST_LOOKED_UP)
        tabulate(run, dg_type_count(&job.out->type));
    else
        dg_chain_tuned(run->machine, &job);
    return DG_OK;
}

#define MAY_REUSE_ANY (DG_MAY_REUSE(DG_MAX_CHAIN_INPUTS) - DG_MAY_REUSE(0))

const dg_op_def dg_op_fused_elementwise = {
    .name = "FusedElementwise",
    .domain = DG_DOMAIN_CPU,
    .summary = "A list of elementwise steps, on inputs that broadcast",
    .since_opset = 1,
    .inputs = DG_PORTS({"x", DG_TYPES_ORDINARY, .flags = DG_VARIADIC}),
    .outputs = DG_PORTS({"y", DG_TYPES_ORDINARY, .flags = MAY_REUSE_ANY}),
    .attrs = DG_ATTRS({{"steps", DG_ATTR_CHAIN}, DG_REQUIRED}),
    .infer = fused_infer,
    .reference = fused_reference,
    .tuned = fused_tuned,
};
