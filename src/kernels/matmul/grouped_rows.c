/* Each row of x meets many panels, so it is widened or rearranged once, beforehand. */
#include "kernels/matmul/grouped_plan.h"

#include "kernels/move/convert.h"
#include "kernels/quant/quantize.h"

#include <string.h>

enum { GRAIN_ELEMENTS = 8192 };

struct job {
    const dg_kernels *kernels;
    const dg_grouped *product;
    const dg_prepared_rows *rows;
    float *floats;
};

dg_band dg_group_band(const dg_grouped *product, const dg_group *group)
{
    if (product->epilogue != DG_GROUPED_ACCUMULATE)
        return (dg_band){group->expert, group->first_row, group->rows, .depth = product->k};
    return (dg_band){
        .expert = group->expert,
        .rows = product->m,
        .first_step = group->first_row,
        .depth = group->rows,
        .first_run = dg_group_first_run(group),
    };
}

static int64_t grain_of(const dg_grouped *product)
{
    return GRAIN_ELEMENTS / dg_max(product->k, 1);
}

static const void *start_of_line(const dg_grouped_array *x, int64_t line)
{
    return (const char *)x->data + dg_dtype_bytes(x->dtype, line * x->line_stride);
}

static float mx_scale(const dg_grouped *product, int64_t run, int64_t line)
{
    const uint8_t *codes = product->x_scale.data;

    if (product->x_scale.dtype == DG_UNDEFINED)
        return 1;
    return dg_e8m0_to_float(codes[dg_grouped_index(&product->x_scale, 0, run, line)]);
}

/* ---- For the integer kernel ---- */

static dg_int_shape shape_of(const dg_kernels *kernels, const dg_grouped *product)
{
    dg_int_shape shape = {product->weight.dtype, product->k, .run_depth = DG_MX_RUN};

    if (product->k == 0)
        return shape;
    if (product->scaling == DG_SCALE_SLICES) {
        shape.run_depth = product->k / product->slices;
    } else if (product->scaling != DG_SCALE_MX) { /* runs only keep a block of b in the cache */
        int64_t panel_bytes = product->k * kernels->gemm->panel_width;
        int64_t n_runs = dg_ceil_div(panel_bytes, dg_cpu_cache_bytes(2) / 8);
        shape.run_depth = dg_round_up(dg_ceil_div(product->k, n_runs), DG_INT8_RUN_MULTIPLE);
    }
    shape.n_runs = dg_ceil_div(product->k, shape.run_depth);
    return shape;
}

static void prepare_integers(void *context, int64_t begin, int64_t end, int worker)
{
    const struct job *job = context;
    const dg_grouped *product = job->product;
    const dg_int_shape *shape = &job->rows->shape;

    (void)worker;
    for (int64_t row = begin; row < end; row++) {
        int64_t line = dg_line_of_x(product, row);
        dg_int_row *prepared = dg_int_row_at(job->rows, row);

        job->kernels->gemm_int->prepare(shape, product->x.dtype, start_of_line(&product->x, line),
                                        0, prepared);
        for (int64_t run = 0; product->scaling == DG_SCALE_MX && run < shape->n_runs; run++)
            prepared->runs[run].scale *= mx_scale(product, run, line);
    }
}

/* x - 8 does not fit in int8. So a row of 8s is multiplied too, and its product subtracted. */
static bool prepare_offset_row(const dg_machine *machine, const dg_prepared_rows *rows)
{
    void *elements = dg_scratch_take(machine->scratch, (size_t)rows->shape.depth);

    if (!elements)
        return false;
    memset(elements, DG_INT4_X_OFFSET, (size_t)rows->shape.depth);
    machine->kernels->gemm_int->prepare(&rows->shape, DG_INT8, elements, 0,
                                        dg_int_row_at(rows, rows->count));
    return true;
}

static bool make_integers(const dg_machine *machine, const dg_grouped *product,
                          dg_prepared_rows *rows)
{
    struct job job = {machine->kernels, product, rows};

    rows->shape = shape_of(machine->kernels, product);
    rows->pitch = dg_round_up(machine->kernels->gemm_int->row_bytes(&rows->shape), DG_CACHE_LINE);
    rows->prepared = dg_scratch_take(machine->scratch, (size_t)((rows->count + 1) * rows->pitch));
    if (!rows->prepared)
        return false;
    dg_parallel_ranges(&machine->team, rows->count, grain_of(product), prepare_integers, &job);
    return product->scaling != DG_SCALE_SLICES || prepare_offset_row(machine, rows);
}

/* ---- For the float kernel ---- */

static void widen_line(const struct job *job, int64_t line, int64_t depth, float *to)
{
    const dg_grouped_array *x = &job->product->x;
    const uint8_t *codes = start_of_line(x, line);

    if (x->depth_stride == 1) {
        dg_convert(job->kernels, x->dtype, codes, DG_FLOAT32, to, depth);
        return;
    }
    for (int64_t step = 0; step < depth; step++)
        to[step] = dg_widen(x->dtype, codes[step * x->depth_stride]);
}

static void apply_mx_scales(const dg_grouped *product, dg_band band, int64_t line, float *row)
{
    for (int64_t step = 0; step < band.depth; step += DG_MX_RUN) {
        float scale = mx_scale(product, band.first_run + step / DG_MX_RUN, line);
        for (int64_t i = step; i < dg_min(step + DG_MX_RUN, band.depth); i++)
            row[band.first_step + i] *= scale;
    }
}

static void prepare_floats(void *context, int64_t begin, int64_t end, int worker)
{
    const struct job *job = context;
    const dg_grouped *product = job->product;
    /* Groups that split m all have the same runs. */
    int64_t n_parts = product->epilogue == DG_GROUPED_ACCUMULATE ? product->n_groups : 1;

    (void)worker;
    for (int64_t row = begin; row < end; row++) {
        int64_t line = dg_line_of_x(product, row);
        float *to = job->floats + row * job->rows->stride;

        widen_line(job, line, product->k, to);
        for (int64_t i = 0; product->scaling == DG_SCALE_MX && i < n_parts; i++)
            apply_mx_scales(product, dg_group_band(product, &product->groups[i]), line, to);
    }
}

static bool make_floats(const dg_machine *machine, const dg_grouped *product,
                        dg_prepared_rows *rows)
{
    rows->stride = dg_round_up(product->k, DG_CACHE_LINE / sizeof(float));

    float *floats =
        dg_scratch_take(machine->scratch, (size_t)(rows->count * rows->stride) * sizeof *floats);
    struct job job = {machine->kernels, product, rows, floats};
    if (!floats)
        return false;
    dg_parallel_ranges(&machine->team, rows->count, grain_of(product), prepare_floats, &job);
    rows->floats = floats;
    return true;
}

bool dg_grouped_prepare_rows(const dg_machine *machine, const dg_grouped *product,
                             dg_prepared_rows *rows)
{
    dg_band last = dg_group_band(product, &product->groups[product->n_groups - 1]);

    *rows = (dg_prepared_rows){
        .count = last.first_row + last.rows,
        .are_integers = product->x.dtype == DG_INT8 || product->x.dtype == DG_FLOAT4_E2M1,
    };
    if (rows->are_integers)
        return make_integers(machine, product, rows);
    if (product->x.dtype != DG_FLOAT32)
        return make_floats(machine, product, rows);
    rows->floats = product->x.data;
    rows->index = product->x_rows;
    rows->stride = product->x.line_stride;
    return true;
}
