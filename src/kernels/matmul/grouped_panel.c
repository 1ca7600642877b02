/* Multiplies a band by a panel, a block of depths at a time, and scales the sums. */
#include "kernels/matmul/grouped_plan.h"

#include "kernels/move/convert.h"
#include "kernels/quant/quantize.h"

#include <string.h>

/* One band's way through one panel. */
struct pass {
    const dg_grouped_worker *worker;
    const dg_band *band;
    int64_t width;
    const char *b;
    const char *next_panel; /* or NULL */
    float *c;
    int64_t c_stride;
};

/* ---- Sums ---- */

static int64_t bytes_of(const struct pass *pass, int64_t depth)
{
    return (int64_t)dg_dtype_bytes(pass->worker->product->weight.dtype, depth * pass->width);
}

/* What is read after the block of `depth` that ends at `end`. */
static dg_upcoming upcoming_after(const struct pass *pass, int64_t end, int64_t depth)
{
    int64_t left = pass->band->depth - end;

    if (!pass->worker->product->weight.packed)
        return (dg_upcoming){0};
    if (left > 0)
        return (dg_upcoming){pass->b + bytes_of(pass, end), dg_min(left, depth), bytes_of(pass, 1)};
    return (dg_upcoming){pass->next_panel, pass->next_panel ? depth : 0, bytes_of(pass, 1)};
}

/* As many `unit`s as fill `bytes` at most, evened out over `count` of them. */
static int64_t units_per_block(int64_t count, int64_t unit_bytes, int64_t bytes)
{
    int64_t most = dg_max(bytes / unit_bytes, 1);
    return count > most ? dg_ceil_div(count, dg_ceil_div(count, most)) : count;
}

static int64_t deep_block_bytes(const dg_grouped_worker *worker)
{
    return worker->second_cache_bytes / 8;
}

static void sum_integers(const struct pass *pass)
{
    const dg_grouped_worker *worker = pass->worker;
    const dg_int_shape *shape = &worker->rows->shape;
    const dg_int_row *a[DG_MAX_BAND_ROWS + 1];
    int64_t runs_per_block =
        units_per_block(shape->n_runs, bytes_of(pass, shape->run_depth), deep_block_bytes(worker));
    dg_int_block block = {
        .shape = shape,
        .rows = pass->band->rows,
        .a = a,
        .b = pass->b,
        .b_scales = worker->scales,
        .c = pass->c,
        .c_stride = pass->c_stride,
    };

    for (int64_t row = 0; row < block.rows; row++)
        a[row] = dg_int_row_at(worker->rows, pass->band->first_row + row);
    if (worker->product->scaling == DG_SCALE_SLICES)
        a[block.rows++] = dg_int_row_at(worker->rows, worker->rows->count);
    do { /* once even if k is 0, to write the zeros */
        block.first_run = block.end_run;
        block.end_run = dg_min(block.first_run + runs_per_block, shape->n_runs);
        block.upcoming = upcoming_after(pass, block.end_run * shape->run_depth,
                                        runs_per_block * shape->run_depth);
        worker->kernels->gemm_int->multiply(&block);
    } while (block.end_run < shape->n_runs);
}

static void multiply_floats(const struct pass *pass, int64_t step, dg_gemm_block *block)
{
    const dg_grouped_worker *worker = pass->worker;
    bool is_mx = worker->product->scaling == DG_SCALE_MX;
    dg_narrow_rows b = {
        .dtype = worker->product->weight.dtype,
        .codes = pass->b + bytes_of(pass, step),
        .scales = is_mx ? worker->scales + step / DG_MX_RUN * pass->width : NULL,
    };

    if (b.dtype == DG_FLOAT32) {
        block->b = b.codes;
    } else if (block->rows <= DG_MAX_STREAMED_ROWS) {
        worker->kernels->grouped->stream(&b, block);
        return;
    } else {
        worker->kernels->grouped->widen(&b, block->depth, worker->widened);
        block->b = worker->widened;
    }
    worker->kernels->gemm->multiply(block);
}

static void sum_floats(const struct pass *pass)
{
    const dg_grouped_worker *worker = pass->worker;
    const dg_prepared_rows *rows = worker->rows;
    const dg_band *band = pass->band;
    bool is_deep = band->rows >= DG_GEMM_AMPLE_ROWS || band->rows <= DG_MAX_STREAMED_ROWS;
    int64_t block_bytes = is_deep ? deep_block_bytes(worker) : worker->first_cache_bytes * 3 / 4;
    int64_t block_depth =
        DG_MX_RUN * units_per_block(dg_ceil_div(band->depth, DG_MX_RUN),
                                    DG_MX_RUN * pass->width * (int64_t)sizeof(float), block_bytes);
    dg_gemm_block block = {
        .rows = band->rows,
        .columns = pass->width,
        .a = rows->floats + band->first_step + (rows->index ? 0 : band->first_row * rows->stride),
        .a_rows = rows->index ? rows->index + band->first_row : NULL,
        .c = pass->c,
        .a_stride = rows->stride,
        .b_stride = pass->width,
        .c_stride = pass->c_stride,
    };

    int64_t step = 0;
    do { /* once even if k is 0, to write the zeros */
        block.depth = dg_min(block_depth, band->depth - step);
        block.upcoming = upcoming_after(pass, step + block.depth, block_depth);
        multiply_floats(pass, step, &block);
        step += block.depth;
        block.a += block.depth;
        block.accumulate = true;
    } while (step < band->depth);
}

/* ---- Scaling ---- */

/* The panel's part of an [experts][n] array, if there is one, as 32-bit `dtype`. */
static void load_columns(const dg_grouped_worker *worker, const dg_grouped_array *array,
                         dg_panel_place place, dg_dtype dtype, void *to)
{
    if (!array->dtype)
        return;

    int64_t width = worker->kernels->gemm->panel_width;
    int64_t columns = dg_min(width, worker->product->n - place.panel * width);
    int64_t start = dg_grouped_index(array, place.band->expert, 0, place.panel * width);
    const char *from = (const char *)array->data + dg_dtype_bytes(array->dtype, start);
    int64_t n_distinct = array->line_stride == 0 ? 1 : columns;

    dg_convert(worker->kernels, array->dtype, from, dtype, to, n_distinct);
    for (int64_t i = n_distinct; i < columns; i++)
        memcpy((uint32_t *)to + i, to, sizeof(uint32_t));
}

static void load_terms(const dg_grouped_worker *worker, dg_panel_place place,
                       dg_column_terms *terms)
{
    const dg_grouped *product = worker->product;

    *terms = (dg_column_terms){
        .sums_are_int32 = product->weight.dtype == DG_INT8,
        .scale_first = product->weight_scale_first,
    };
    for (int i = 0; i < DG_MAX_PANEL_WIDTH; i++)
        terms->scale[i] = 1;
    if (product->scaling == DG_SCALE_CHANNEL)
        load_columns(worker, &product->weight_scale, place, DG_FLOAT32, terms->scale);
    load_columns(worker, &product->offset, place, DG_FLOAT32, terms->offset);
    if (product->bias.dtype == DG_INT32)
        load_columns(worker, &product->bias, place, DG_INT32, terms->int_bias);
    else if (product->scaling == DG_SCALE_SLICES)
        load_columns(worker, &product->bias, place, DG_FLOAT32, terms->early_bias);
    else
        load_columns(worker, &product->bias, place, DG_FLOAT32, terms->bias);
}

static float scale_of_row(const dg_grouped *product, int64_t expert, int64_t row)
{
    const dg_grouped_array *scale = &product->x_scale;

    if (scale->dtype != DG_FLOAT32)
        return 1;
    int64_t index = dg_grouped_index(scale, expert, 0, dg_line_of_x(product, row));
    return ((const float *)scale->data)[index];
}

static void add_int_bias(const struct pass *pass, const dg_column_terms *terms)
{
    for (int64_t row = 0; row < pass->band->rows; row++) {
        uint32_t *sums = (uint32_t *)(pass->c + row * pass->c_stride);
        for (int64_t i = 0; i < pass->width; i++)
            sums[i] += terms->int_bias[i];
    }
}

static void rescale(const struct pass *pass, const dg_column_terms *terms)
{
    const dg_grouped *product = pass->worker->product;
    const dg_grouped_kernels *kernels = pass->worker->kernels->grouped;
    const dg_band *band = pass->band;

    for (int64_t i = 0; i < band->rows; i++) {
        int64_t row = band->first_row + i;
        float *sums = pass->c + i * pass->c_stride;
        float total =
            product->offset.dtype ? (float)dg_int_row_at(pass->worker->rows, row)->total : 0;

        if (product->scaling == DG_SCALE_SLICES) /* the row of 8s came last */
            kernels->add_scaled(pass->c + band->rows * pass->c_stride, pass->width, -1, sums);
        kernels->rescale(terms, scale_of_row(product, band->expert, row), total, sums);
    }
}

void dg_multiply_panel(const dg_grouped_worker *worker, dg_panel_place place, dg_panel_place next,
                       float *c, int64_t c_stride)
{
    const dg_grouped *product = worker->product;
    const struct pass pass = {
        .worker = worker,
        .band = place.band,
        .width = worker->kernels->gemm->panel_width,
        .b = dg_provide_panel(worker, place),
        .next_panel = next.band ? dg_packed_panel(worker, next) : NULL,
        .c = c,
        .c_stride = c_stride,
    };
    dg_column_terms terms;

    dg_provide_scales(worker, place);
    if (worker->rows->are_integers)
        sum_integers(&pass);
    else
        sum_floats(&pass);

    bool is_scaled = product->scaling == DG_SCALE_CHANNEL || product->scaling == DG_SCALE_SLICES;
    if (!is_scaled && !product->bias.dtype)
        return;
    load_terms(worker, place, &terms);
    if (product->y_dtype == DG_INT32)
        add_int_bias(&pass, &terms);
    else
        rescale(&pass, &terms);
}

bool dg_grouped_take_buffers(dg_grouped_worker *worker, dg_scratch *scratch)
{
    bool widens = !worker->rows->are_integers && worker->product->weight.dtype != DG_FLOAT32;

    worker->first_cache_bytes = dg_cpu_cache_bytes(1);
    worker->second_cache_bytes = dg_cpu_cache_bytes(2);
    int64_t block_bytes = dg_max(deep_block_bytes(worker), worker->first_cache_bytes);
    worker->widened = dg_scratch_take(scratch, widens ? (size_t)block_bytes : 0);
    return worker->widened && dg_grouped_take_weight_buffers(worker, scratch);
}
