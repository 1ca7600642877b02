/* DynamicQuantizeLinear: one pass finds the range, and a second encodes. */
#include "kernels/quant/quantize.h"
#include "ops/common.h"

enum { GRAIN = 8192 };

static dg_status dynamic_infer(const dg_infer *infer)
{
    infer->out[0].type = *infer->in[0].type;
    infer->out[0].type.dtype = DG_UINT8;
    infer->out[1].type = dg_type_of_rank(DG_FLOAT32, 0);
    infer->out[2].type = dg_type_of_rank(DG_UINT8, 0);
    return DG_OK;
}

struct dynamic_job {
    const dg_quantize_kernels *kernels;
    const float *x;
    uint8_t *y;
    dg_linear_code code;
};

static void encode_part(void *context, int64_t begin, int64_t end, int worker)
{
    const struct dynamic_job *job = context;

    (void)worker;
    job->kernels->encode(job->code, job->x + begin, end - begin, job->y + begin);
}

static dg_status quantise_dynamically(const dg_run *run, const dg_quantize_kernels *kernels)
{
    const dg_team *team = &run->machine->team;
    int64_t count = dg_type_count(&run->in[0]->type);
    struct dynamic_job job = {kernels, run->in[0]->data, run->out[0]->data,
                              dg_dynamic_code(team, kernels, run->in[0]->data, count)};

    *(float *)run->out[1]->data = job.code.scale;
    *(uint8_t *)run->out[2]->data = (uint8_t)job.code.zero_point;
    dg_parallel_ranges(team, count, GRAIN, encode_part, &job);
    return DG_OK;
}

static dg_status dynamic_reference(const dg_run *run)
{
    return quantise_dynamically(run, &dg_quantize_reference);
}

static dg_status dynamic_tuned(const dg_run *run)
{
    return quantise_dynamically(run, run->machine->kernels->quantize);
}

const dg_op_def dg_op_dynamic_quantize_linear = {
    .name = "DynamicQuantizeLinear",
    .summary = "Quantises to uint8 over the tensor's own range",
    .since_opset = 11,
    .inputs = DG_PORTS({"x", DG_TYPE(DG_FLOAT32)}),
    .outputs = DG_PORTS({"y", DG_TYPE(DG_UINT8)}, {"y_scale", DG_TYPE(DG_FLOAT32)},
                        {"y_zero_point", DG_TYPE(DG_UINT8)}),
    .why_no_sharding = "its scale comes from the range of the whole tensor",
    .infer = dynamic_infer,
    .reference = dynamic_reference,
    .tuned = dynamic_tuned,
};
