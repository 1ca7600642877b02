/* What many operators need as they execute. */
#include "ops/common.h"

#include "kernels/move/convert.h"
#include "kernels/move/relayout.h"

dg_infer dg_run_inference(const dg_run *run, dg_operand in[DG_MAX_PORTS])
{
    for (int i = 0; i < DG_MAX_PORTS; i++) {
        const dg_tensor *tensor = i < run->node->n_inputs ? run->in[i] : NULL;
        in[i] = (dg_operand){tensor ? &tensor->type : NULL, .tensor = tensor};
    }
    return (dg_infer){run->node, .in = in, .err = run->err};
}

dg_status dg_run_resolve_axis(const dg_run *run, int64_t axis, int rank, int *resolved)
{
    return dg_resolve_axis(&(dg_infer){run->node, .err = run->err}, axis, rank, resolved);
}

void dg_count_selection(const dg_run *run, dg_work *work)
{
    const dg_type *source = &run->in[0]->type;
    size_t selected = dg_dtype_bytes(source->dtype, dg_type_count(&run->out[0]->type));

    work->bytes += (double)selected - (double)dg_type_bytes(source);
}

/* ---- Scratch memory ---- */

void *dg_run_scratch(const dg_run *run, size_t bytes)
{
    void *memory = dg_scratch_take(run->machine->scratch, bytes);
    if (!memory)
        dg_run_fail(run, DG_ERR_MEMORY, "out of memory for %.1f MiB of scratch",
                    dg_mib((double)bytes));
    return memory;
}

void *dg_run_scratch_matrix(const dg_run *run, int64_t rows, size_t row_bytes)
{
    size_t bytes;

    if (!__builtin_mul_overflow((size_t)rows, row_bytes, &bytes) && bytes <= PTRDIFF_MAX)
        return dg_run_scratch(run, bytes);
    dg_run_fail(run, DG_ERR_MEMORY, "out of memory for %" PRId64 " rows of %zu bytes", rows,
                row_bytes);
    return NULL;
}

dg_status dg_run_lacks_scratch(const dg_run *run)
{
    return dg_run_fail(run, DG_ERR_MEMORY, "out of memory for scratch");
}

const float *dg_as_float32(const dg_run *run, dg_dtype dtype, const void *data, int64_t count)
{
    if (dtype == DG_FLOAT32)
        return data;

    float *wide = dg_run_scratch(run, (size_t)count * sizeof *wide);
    if (wide)
        dg_convert_parallel(run->machine, dtype, data, DG_FLOAT32, wide, count);
    return wide;
}

dg_status dg_input_as_float32(const dg_run *run, int input, const float **elements)
{
    const dg_tensor *tensor = run->in[input];

    *elements = tensor ? tensor->data : NULL;
    if (!tensor || tensor->type.dtype == DG_FLOAT32)
        return DG_OK;
    *elements = dg_as_float32(run, tensor->type.dtype, tensor->data, dg_type_count(&tensor->type));
    return *elements ? DG_OK : run->err->status;
}

const void *dg_as_packed(const dg_run *run, const dg_tensor *tensor, const dg_layout *layout,
                         const int64_t *strides)
{
    if (tensor->packed)
        return tensor->data;

    void *data = dg_run_scratch(run, dg_layout_bytes(layout));
    if (data)
        dg_layout_pack(run->machine, layout, tensor->data, strides, data);
    return data;
}
