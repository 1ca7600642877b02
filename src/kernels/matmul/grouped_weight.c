/* The kernels read a weight only in panels: [steps][panel_width][the depths in a step]. A constant
 * is packed so when it is loaded, and any other a panel at a time. Scales along k go alike. */
#include "kernels/matmul/grouped_plan.h"

#include "kernels/move/relayout.h"
#include "kernels/quant/quantize.h"

enum { SCALES_PER_STEP = 2 };

static int64_t depths_per_step(dg_dtype dtype)
{
    if (dtype == DG_FLOAT8_E8M0)
        return SCALES_PER_STEP;
    bool is_integer = dtype == DG_INT8 || dg_dtype_in(dtype, DG_TYPES_4BIT);
    return is_integer ? 32 / dg_dtype_bits(dtype) : 1;
}

/* Where a logical array keeps its columns and its depths. */
struct axes {
    int column, depth;
    int pair; /* the axis whose lowest bit is that of the depth, which may be `column`; or -1 */
};

/* The axes of the panels, after those of the experts. */
static void add_panels(dg_layout *layout, struct axes axes, int64_t width)
{
    int64_t paired = axes.pair >= 0 ? 2 : 1;
    int64_t column_step = axes.pair == axes.column ? 2 : 1;
    int64_t per_step = depths_per_step(layout->logical.dtype) / paired;

    dg_layout_add_blocks(layout, axes.column, width * column_step);
    dg_layout_add_blocks(layout, axes.depth, per_step);
    dg_layout_add_inner(layout, axes.column, column_step, width);
    if (per_step > 1)
        dg_layout_add_inner(layout, axes.depth, 1, per_step);
    if (axes.pair >= 0)
        dg_layout_add_inner(layout, axes.pair, 1, 2);
}

bool dg_grouped_layout(const dg_kernels *kernels, const dg_grouped *product,
                       dg_grouped_constant which, const dg_type *type, dg_layout *layout)
{
    int64_t width = kernels->gemm->panel_width;
    bool is_scale = which == DG_GROUPED_WEIGHT_SCALE;
    bool is_mx = product->scaling == DG_SCALE_MX;
    bool is_worth_padding = 2 * product->n >= width && product->k >= DG_MX_RUN;
    if (product->epilogue == DG_GROUPED_ACCUMULATE || !is_worth_padding || dg_type_count(type) == 0)
        return false;
    if (is_scale && !is_mx && !(product->scaling == DG_SCALE_SLICES && type->rank == 3))
        return false;

    struct axes axes = {.depth = 1, .column = 2, .pair = -1};
    if (product->weight_order == DG_WEIGHT_NK && (is_mx || !is_scale))
        axes = (struct axes){.column = 1, .depth = 2, .pair = -1};
    if (is_scale && is_mx)
        axes.pair = 3;
    else if (product->weight_order == DG_WEIGHT_K_PAIRED)
        axes.pair = axes.column;

    *layout = dg_layout_begin(type);
    dg_layout_add_blocks(layout, 0, 1);
    add_panels(layout, axes, width);
    return true;
}

static int64_t panel_bytes(const dg_grouped_worker *worker, dg_dtype dtype, int64_t depth)
{
    int64_t padded_depth = dg_round_up(depth, depths_per_step(dtype));
    return (int64_t)dg_dtype_bytes(dtype, padded_depth * worker->kernels->gemm->panel_width);
}

static const void *find_packed(const dg_grouped_worker *worker, const dg_grouped_array *array,
                               dg_panel_place place, int64_t depth)
{
    int64_t n_panels = dg_ceil_div(worker->product->n, worker->kernels->gemm->panel_width);
    int64_t index = place.band->expert * n_panels + place.panel;

    return (const char *)array->data + index * panel_bytes(worker, array->dtype, depth);
}

static int64_t columns_of(const dg_grouped_worker *worker, dg_panel_place place)
{
    int64_t width = worker->kernels->gemm->panel_width;
    return dg_min(width, worker->product->n - place.panel * width);
}

/* The panel's depths from `first` on: where they are, or else in `buffer`. */
static const void *provide(const dg_grouped_worker *worker, const dg_grouped_array *array,
                           dg_panel_place place, int64_t first, int64_t depth, void *buffer)
{
    if (array->packed)
        return find_packed(worker, array, place, depth);

    int64_t width = worker->kernels->gemm->panel_width;
    const dg_dim dims[] = {columns_of(worker, place), array->is_paired ? depth / 2 : depth, 2};
    const int64_t strides[] = {array->line_stride, array->depth_stride, 1};
    const dg_machine alone = {worker->kernels, {.size = 1}};
    dg_type type = dg_type_make(array->dtype, array->is_paired ? 3 : 2, dims);
    dg_layout layout = dg_layout_begin(&type);
    int64_t start = dg_grouped_index(array, place.band->expert, first, place.panel * width);

    add_panels(&layout, (struct axes){0, 1, array->is_paired ? 2 : -1}, width);
    dg_layout_pack_part(&alone, &layout, array->data, start, strides, buffer);
    return buffer;
}

const void *dg_packed_panel(const dg_grouped_worker *worker, dg_panel_place place)
{
    const dg_grouped_array *weight = &worker->product->weight;
    return weight->packed ? find_packed(worker, weight, place, place.band->depth) : NULL;
}

const void *dg_provide_panel(const dg_grouped_worker *worker, dg_panel_place place)
{
    return provide(worker, &worker->product->weight, place, place.band->first_step,
                   place.band->depth, worker->panel);
}

static int64_t count_scales(const dg_grouped *product, int64_t depth)
{
    if (product->scaling == DG_SCALE_MX)
        return dg_mx_scale_count(depth);
    return product->scaling == DG_SCALE_SLICES ? product->slices : 0;
}

void dg_provide_scales(const dg_grouped_worker *worker, dg_panel_place place)
{
    const dg_grouped_array *scales = &worker->product->weight_scale;
    int64_t count = count_scales(worker->product, place.band->depth);
    if (count == 0)
        return;

    const void *codes =
        provide(worker, scales, place, place.band->first_run, count, worker->scale_codes);
    worker->kernels->grouped->widen_scales(scales->dtype, codes, count, worker->scales);
}

bool dg_grouped_take_weight_buffers(dg_grouped_worker *worker, dg_scratch *scratch)
{
    const dg_grouped *product = worker->product;
    int64_t depth = product->weight.packed ? 0 : product->k;
    int64_t n_scales = count_scales(product, product->k);
    dg_dtype codes = product->scaling == DG_SCALE_MX ? DG_FLOAT8_E8M0 : DG_UINT64;

    worker->panel =
        dg_scratch_take(scratch, (size_t)panel_bytes(worker, product->weight.dtype, depth));
    worker->scale_codes = dg_scratch_take(scratch, (size_t)panel_bytes(worker, codes, n_scales));
    worker->scales = dg_scratch_take(scratch, (size_t)panel_bytes(worker, DG_FLOAT32, n_scales));
    return worker->panel && worker->scale_codes && worker->scales;
}
