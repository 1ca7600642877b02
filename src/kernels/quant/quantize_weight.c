#include "kernels/quant/quantize_weight.h"

#include "kernels/move/copy.h"

enum { BLOCK = 64 }; /* columns to a task: a cache line of each row of an int8 result */

struct quantizer {
    const dg_weight_quantization *job;
    const dg_kernels *kernels;
    /* For each worker, a block of columns as [BLOCK][k]. */
    float *floats;
    int8_t *codes;
};

/* How far apart an array keeps its columns, and the elements of one. */
struct strides {
    int64_t column, element;
};

static void copy_columns(dg_copy copy, struct strides to, struct strides from, int64_t columns,
                         int64_t k)
{
    copy.walk = (dg_walk){2,
                          {{columns, {[DG_COPY_TO] = to.column, [DG_COPY_FROM] = from.column}},
                           {k, {[DG_COPY_TO] = to.element, [DG_COPY_FROM] = from.element}}}};
    dg_copy_strided(&(dg_team){1}, &copy);
}

static void quantize_block(void *context, int64_t task, int worker)
{
    const struct quantizer *quantizer = context;
    const dg_weight_quantization *job = quantizer->job;
    const dg_quantize_kernels *quantize = quantizer->kernels->quantize;
    int64_t k = job->k, first = task * BLOCK, columns = dg_min(BLOCK, job->n - first);
    int64_t own = worker * (BLOCK * k);
    float *floats = quantizer->floats + own;
    int8_t *codes = quantizer->codes + own;
    struct strides n_by_k = {k, 1}, k_by_n = {1, job->n};
    struct strides source = job->is_transposed ? n_by_k : k_by_n;

    copy_columns((dg_copy){DG_FLOAT32, floats, job->weight, 0, first * source.column}, n_by_k,
                 source, columns, k);

    if (job->to == DG_INT8) {
        for (int64_t i = 0; i < columns; i++)
            ((float *)job->scales)[first + i] =
                quantize->row(DG_INT8, floats + i * k, k, codes + i * k);
        copy_columns((dg_copy){DG_INT8, job->out, codes, first}, k_by_n, n_by_k, columns, k);
    } else {
        for (int64_t i = 0; i < columns; i++)
            quantize->mx(job->to, floats + i * k, k, job->out, (first + i) * k,
                         (uint8_t *)job->scales + (first + i) * dg_mx_scale_count(k));
    }
}

bool dg_quantize_weight(const dg_machine *machine, const dg_weight_quantization *job)
{
    int64_t count = machine->team.size * (BLOCK * job->k);
    struct quantizer quantizer = {
        .job = job,
        .kernels = machine->kernels,
        .floats = dg_scratch_take(machine->scratch, dg_dtype_bytes(DG_FLOAT32, count)),
        .codes = dg_scratch_take(machine->scratch, (size_t)count),
    };

    if (!quantizer.floats || !quantizer.codes)
        return false;
    dg_parallel_for(&machine->team, dg_ceil_div(job->n, BLOCK), quantize_block, &quantizer);
    return true;
}
