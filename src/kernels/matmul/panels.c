/* The columns of a strip. A constant is packed when it is loaded, and any other weight here, a
 * panel at a time, unless its kernel reads plain floats. */
#include "kernels/matmul/plan.h"

#include "kernels/move/convert.h"
#include "kernels/move/relayout.h"

#include <string.h>

/* ---- Codes ---- */

static const void *packed_panel(const dg_strip *strip, const dg_matrices *array)
{
    int64_t width = strip->columns->panel_width;

    return dg_element_at(array->dtype, array->data,
                         array->start + strip->part->b_matrix * array->matrix_stride +
                             strip->column / width * array->panel_stride +
                             strip->column % width * strip->columns->format->step_depth);
}

dg_matrix dg_stored_panel(const dg_strip *strip)
{
    const dg_matmul_part *part = strip->part;
    if (!part)
        return (dg_matrix){0};

    const dg_matrices *codes = &strip->columns->product->weight.codes;
    if (codes->panel_stride)
        return (dg_matrix){packed_panel(strip, codes), codes->dtype, strip->columns->panel_width,
                           1};
    if (!strip->columns->format->reads_plain)
        return (dg_matrix){0};

    int64_t start = dg_matrices_index(codes, part->b_matrix, part->first_depth, strip->column);
    return (dg_matrix){dg_element_at(codes->dtype, codes->data, start), codes->dtype,
                       codes->depth_stride, codes->line_stride};
}

static dg_matrix pack_panel(const dg_worker *worker, const dg_strip *strip)
{
    const dg_matrices *codes = &strip->columns->product->weight.codes;
    const dg_matmul_part *part = strip->part;
    int64_t per_element = codes->code_bits ? 8 / codes->code_bits : codes->is_paired ? 2 : 1;
    const dg_dim dims[] = {strip->width, dg_ceil_div(part->depth, per_element), 2};
    const int64_t strides[] = {codes->line_stride, codes->depth_stride, 1};
    dg_type type = dg_type_make(codes->dtype, codes->is_paired ? 3 : 2, dims);
    dg_layout layout = dg_layout_begin(&type);

    dg_layout_add_panels(&layout, strip->columns->format, codes,
                         (dg_panel_axes){0, 1, DG_NO_AXIS, codes->is_paired ? 2 : DG_NO_AXIS},
                         strip->columns->panel_width);
    dg_layout_pack_part(&(dg_machine){worker->plan->kernels, {.size = 1}}, &layout, codes->data,
                        dg_matrices_index(codes, part->b_matrix, part->first_depth, strip->column),
                        strides, worker->panel);
    return (dg_matrix){worker->panel, codes->dtype, strip->columns->panel_width, 1};
}

/* ---- Scales, zero points and biases ---- */

static void convert_terms(const dg_kernels *kernels, dg_dtype from, const void *in, dg_dtype to,
                          void *out, int64_t count)
{
    if (from != DG_INT64 && from != DG_UINT64) {
        dg_convert(kernels, from, in, to, out, count);
        return;
    }
    for (int64_t i = 0; i < count; i++)
        ((float *)out)[i] = dg_int4_scale(in, i);
}

void dg_load_columns(const dg_worker *worker, const dg_strip *strip, const dg_matrices *array,
                     int64_t depth, dg_dtype dtype, void *to)
{
    int64_t matrix = strip->part->b_matrix;
    uint32_t *words = to;

    if (array->line_stride == 1 && !array->code_bits && dg_dtype_bits(array->dtype) >= 8) {
        int64_t start = dg_matrices_index(array, matrix, depth, strip->column);
        convert_terms(worker->plan->kernels, array->dtype,
                      dg_element_at(array->dtype, array->data, start), dtype, to, strip->width);
    } else {
        int64_t n_distinct = array->line_stride == 0 ? 1 : strip->width;
        for (int64_t i = 0; i < n_distinct; i++) {
            double value = dg_matrices_at(array, matrix, depth, strip->column + i);
            words[i] = dtype == DG_INT32 ? (uint32_t)(int32_t)value : dg_float_bits((float)value);
        }
        for (int64_t i = n_distinct; i < strip->width; i++)
            words[i] = words[0];
    }
    memset(words + strip->width, 0,
           (size_t)(strip->columns->strip_width - strip->width) * sizeof *words);
}

/* As float32 [blocks][panel_width]; NULL if there is no such array. */
static const float *provide_blocks(const dg_worker *worker, const dg_strip *strip,
                                   const dg_matrices *array, float *buffer)
{
    const dg_kernels *kernels = worker->plan->kernels;
    int64_t width = strip->columns->panel_width;
    int64_t n_blocks = dg_ceil_div(strip->part->depth, strip->columns->product->weight.block_depth);

    if (!array->dtype)
        return NULL;
    if (!array->panel_stride) {
        for (int64_t block = 0; block < n_blocks; block++)
            dg_load_columns(worker, strip, array, strip->part->first_block + block, DG_FLOAT32,
                            buffer + block * width);
        return buffer;
    }

    const void *packed = packed_panel(strip, array);
    if (array->dtype == DG_FLOAT32)
        return packed;
    if (array->code_bits)
        kernels->matmul->unpack_codes(packed, array->code_bits, n_blocks, width, buffer);
    else
        convert_terms(kernels, array->dtype, packed, DG_FLOAT32, buffer, n_blocks * width);
    return buffer;
}

void dg_provide_panel(const dg_worker *worker, const dg_strip *strip, dg_matmul_block *block)
{
    const dg_weight *weight = &strip->columns->product->weight;

    block->bits = strip->columns->format->bits;
    block->quant = weight->codes.quant;
    block->is_packed = weight->codes.panel_stride || !strip->columns->format->reads_plain;
    if (block->is_packed && !weight->codes.panel_stride)
        block->b = pack_panel(worker, strip);
    if (weight->block_depth == 0 || block->quant)
        return;
    block->block_depth = weight->block_depth;
    block->common_zero_point = weight->zero_points.dtype ? 0 : weight->common_zero_point;
    block->scales = provide_blocks(worker, strip, &weight->scales, worker->scales);
    block->zero_points = provide_blocks(worker, strip, &weight->zero_points, worker->zero_points);
}

void dg_reserve_panels(dg_worker *worker, dg_carver *carver)
{
    const dg_matmul_plan *plan = worker->plan;
    int64_t panel_bytes = 0, n_blocks = 0;

    for (const dg_columns *cut = plan->columns; cut < plan->columns + plan->job->n_products;
         cut++) {
        const dg_weight *weight = &cut->product->weight;
        int64_t depth = dg_round_up(plan->depth, cut->format->step_depth);

        if (!weight->codes.panel_stride && !cut->format->reads_plain)
            panel_bytes = dg_max(panel_bytes, depth * cut->panel_width * cut->format->bits / 8);
        if (weight->block_depth > 0 && !weight->codes.quant)
            n_blocks = dg_max(n_blocks, dg_ceil_div(plan->depth, weight->block_depth));
    }
    worker->panel = dg_carve(carver, panel_bytes);
    worker->scales = dg_carve(carver, n_blocks * plan->strip_width * (int64_t)sizeof(float));
    worker->zero_points = dg_carve(carver, n_blocks * plan->strip_width * (int64_t)sizeof(float));

    int64_t whole =
        dg_round_up(plan->depth, DG_WHOLE_STEPS) * plan->strip_width * plan->element_bytes;
    worker->widened = dg_carve(
        carver, plan->format->prepare ? 0 : dg_min(whole, dg_most_block_bytes(plan->caches)));
}
