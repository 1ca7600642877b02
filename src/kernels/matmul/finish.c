/* Where a strip's sums go, and what simd/finish.c makes of them. */
#include "kernels/matmul/plan.h"

#define WIDE_SUMS (DG_TYPE(DG_FLOAT64) | DG_TYPES_INDEX)

bool dg_has_exact_sums(const dg_matmul *job, const dg_product *product)
{
    return job->arithmetic == DG_INT8 && product->weight.block_depth == 0;
}

static bool has_column_scales(const dg_weight *weight)
{
    return weight->scales.dtype && weight->block_depth == 0;
}

bool dg_needs_rescaling(const dg_matmul *job, const dg_product *product)
{
    return dg_has_exact_sums(job, product) || has_column_scales(&product->weight) ||
           product->sum_bias.dtype || product->offset.dtype ||
           (job->a.scales.dtype && !dg_has_mx_scales(&job->a));
}

/* Of what the finisher writes, or the kernel if there is no finisher. */
static dg_dtype dtype_of_results(const dg_matmul *job, const dg_product *product)
{
    if (dg_dtype_in(job->arithmetic, DG_TYPES_INDEX) || product->c_code.dtype == DG_INT32)
        return product->c_code.dtype;
    return job->arithmetic == DG_FLOAT64 ? DG_FLOAT64 : DG_FLOAT32;
}

static int64_t row_in_c(const dg_strip *strip)
{
    return strip->part->c_row + strip->row;
}

static void *place_in_c(const dg_strip *strip, int64_t row)
{
    const dg_product *product = strip->columns->product;

    return (void *)dg_element_at(product->c_code.dtype, product->c,
                                 row * product->c_stride + strip->part->c_column + strip->column);
}

static bool is_gate(const dg_matmul_plan *plan, const dg_strip *strip)
{
    return plan->job->is_gated && strip->columns == plan->columns;
}

/* The kernel counts uint8 codes as 128 less. */
static void load_zero_points(const dg_worker *worker, const dg_strip *strip, dg_rescale *rescale)
{
    const dg_weight *weight = &strip->columns->product->weight;
    uint32_t taken_off = weight->codes.dtype == DG_UINT8 ? 128 : 0, any = 0;

    if (weight->zero_points.dtype)
        dg_load_columns(worker, strip, &weight->zero_points, 0, DG_INT32, rescale->factors);
    for (int i = 0; i < DG_MAX_PANEL_WIDTH; i++) {
        bool is_loaded = weight->zero_points.dtype && i < strip->width;
        rescale->factors[i] = is_loaded ? taken_off - rescale->factors[i] : taken_off;
        any |= rescale->factors[i];
    }
    rescale->has_factors = any != 0;
}

static const dg_rescale *load_rescale(dg_worker *worker, const dg_strip *strip)
{
    const dg_product *product = strip->columns->product;
    dg_rescale *rescale = &worker->rescale;
    static const float one = 1;

    rescale->sums_are_int32 = dg_has_exact_sums(worker->plan->job, product);
    rescale->keeps_int32 = product->c_code.dtype == DG_INT32;
    rescale->has_addends = product->sum_bias.dtype;
    rescale->has_factors = product->offset.dtype;
    rescale->order = product->scale_order;
    rescale->row_scales = worker->row_scales;
    rescale->row_totals = worker->row_totals;

    dg_load_columns(worker, strip,
                    has_column_scales(&product->weight) ? &product->weight.scales
                                                        : &(dg_matrices){&one, DG_FLOAT32},
                    0, DG_FLOAT32, rescale->scales);
    if (rescale->has_addends)
        dg_load_columns(worker, strip, &product->sum_bias, 0,
                        rescale->sums_are_int32 ? DG_INT32 : DG_FLOAT32, rescale->addends);
    if (rescale->has_factors)
        dg_load_columns(worker, strip, &product->offset, 0, DG_FLOAT32, rescale->factors);
    if (rescale->sums_are_int32 &&
        (product->weight.zero_points.dtype || product->weight.codes.dtype == DG_UINT8))
        load_zero_points(worker, strip, rescale);
    return rescale;
}

/* All but where the results go. False if the sums are the results already. */
static bool load_finish(dg_worker *worker, const dg_strip *strip)
{
    const dg_matmul_plan *plan = worker->plan;
    const dg_matmul *job = plan->job;
    const dg_product *product = strip->columns->product;
    dg_epilogue *epilogue = &worker->finish.epilogue;

    worker->finish = (dg_finish){
        .rescale = plan->rescales ? load_rescale(worker, strip) : NULL,
        .epilogue = dg_epilogue_from(&product->epilogue, row_in_c(strip),
                                     strip->part->c_column + strip->column),
        .targets = job->targets ? job->targets + row_in_c(strip) : NULL,
        .factors = job->factors ? job->factors + row_in_c(strip) : NULL,
    };
    if (product->bias.dtype) {
        dg_load_columns(worker, strip, &product->bias, 0, DG_FLOAT32, worker->bias);
        epilogue->bias = worker->bias;
    }
    if (job->is_gated && !is_gate(plan, strip)) {
        epilogue->gate = worker->gate;
        epilogue->gate_stride = plan->strip_width;
    }
    return !dg_dtype_in(job->arithmetic, WIDE_SUMS) &&
           (plan->rescales || job->targets || dg_changes_sums(epilogue));
}

static bool is_rounded_by_kernel(const dg_matmul_plan *plan, const dg_strip *strip)
{
    const dg_product *product = strip->columns->product;

    return plan->format->row_dtype == DG_BFLOAT16 && product->c_code.dtype == DG_BFLOAT16 &&
           !product->epilogue.later.chain && !is_gate(plan, strip);
}

const dg_finish *dg_begin_strip(dg_worker *worker, const dg_strip *strip, dg_matmul_block *block)
{
    const dg_matmul_plan *plan = worker->plan;
    const dg_product *product = strip->columns->product;
    const dg_weight_format *format = strip->columns->format;
    dg_finish *finish = &worker->finish;
    bool finishes = load_finish(worker, strip) || format->reloads_sums;
    bool suits_c =
        !is_gate(plan, strip) && dtype_of_results(plan->job, product) == product->c_code.dtype;
    /* A finisher that read its sums back from c would wait for each line to reach the cache. */
    bool sums_in_c =
        suits_c && !finishes && (strip->width == format->panel_width || format->reads_plain);

    block->sums = is_gate(plan, strip) ? worker->gate : worker->sums;
    block->sums_stride = plan->strip_width;
    finish->c = block->sums;
    finish->c_stride = block->sums_stride;
    if (suits_c && (finishes || sums_in_c)) {
        finish->c = place_in_c(strip, finish->targets ? 0 : row_in_c(strip));
        finish->c_stride = product->c_stride;
    }
    if (finishes && is_rounded_by_kernel(plan, strip)) {
        finish->rounded = place_in_c(strip, row_in_c(strip));
        finish->rounded_stride = product->c_stride;
    }
    if (sums_in_c) {
        block->sums = finish->c;
        block->sums_stride = finish->c_stride;
    }
    return finishes ? finish : NULL;
}

void dg_end_strip(const dg_worker *worker, const dg_strip *strip)
{
    const dg_matmul_plan *plan = worker->plan;
    const dg_product *product = strip->columns->product;
    const dg_finish *finish = &worker->finish;
    dg_dtype dtype = dtype_of_results(plan->job, product);

    dg_finish_tile(&finish->epilogue, &(dg_result_tile){finish->c, finish->c_stride,
                                                        .rows = strip->rows, strip->width});
    if (finish->c != worker->sums || finish->rounded)
        return;

    const int64_t bits = dg_dtype_bits(product->c_code.dtype);
    const int64_t results_pitch = plan->strip_width * dg_dtype_bits(dtype) / 8;
    const char *results = worker->sums;
    char *to = place_in_c(strip, row_in_c(strip));
    for (int64_t row = 0; row < strip->rows; row++) {
        if (bits == 8)
            plan->kernels->quantize->encode(product->c_code, (const float *)results, strip->width,
                                            to);
        else
            dg_convert_line(plan, dtype, results, product->c_code.dtype, to, strip->width);
        results += results_pitch;
        to += product->c_stride * bits / 8;
    }
}

void dg_reserve_sums(dg_worker *worker, dg_carver *carver)
{
    const dg_matmul_plan *plan = worker->plan;
    int64_t bits = dg_max(dg_dtype_bits(plan->job->arithmetic), 32);
    int64_t bytes = plan->band_rows * plan->strip_width * bits / 8;

    worker->sums = dg_carve(carver, bytes);
    worker->gate = dg_carve(carver, plan->job->is_gated ? bytes : 0);
}
