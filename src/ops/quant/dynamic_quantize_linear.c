/* DynamicQuantizeLinear: one pass finds the range, and a second encodes. */
#include "kernels/quant/quantize.h"
#include "ops/common.h"
#include "tensor/element.h"

#include <math.h>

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
    dg_range ranges[DG_MAX_THREADS]; /* of what each worker has seen */
};

static dg_range joined(dg_range a, dg_range b)
{
    return (dg_range){a.low < b.low ? a.low : b.low,
                      a.high > b.high || isnan(a.high) ? a.high : b.high};
}

static void measure_part(void *context, int64_t begin, int64_t end, int worker)
{
    struct dynamic_job *job = context;
    job->ranges[worker] =
        joined(job->ranges[worker], job->kernels->range(job->x + begin, end - begin));
}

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
    struct dynamic_job job = {kernels, run->in[0]->data, run->out[0]->data};
    dg_range range = {0, 0};
    uint8_t *zero_point = run->out[2]->data;

    dg_parallel_ranges(team, count, GRAIN, measure_part, &job);
    for (int worker = 0; worker < team->size; worker++)
        range = joined(range, job.ranges[worker]);

    float scale = range.high == range.low ? 1 : (range.high - range.low) / UINT8_MAX;
    dg_store_double(DG_UINT8, zero_point, 0, rintf(-range.low / scale));
    *(float *)run->out[1]->data = scale;
    job.code = (dg_linear_code){DG_UINT8, *zero_point, scale};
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
    .inputs = {{"x", DG_TYPE(DG_FLOAT32)}},
    .outputs = {{"y", DG_TYPE(DG_UINT8)},
                {"y_scale", DG_TYPE(DG_FLOAT32)},
                {"y_zero_point", DG_TYPE(DG_UINT8)}},
    .infer = dynamic_infer,
    .reference = dynamic_reference,
    .tuned = dynamic_tuned,
};
