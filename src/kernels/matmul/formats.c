#include "kernels/matmul/formats.h"

#include <assert.h>

const dg_weight_format *dg_find_weight_format(const dg_kernels *kernels, dg_dtype arithmetic,
                                              const dg_matrices *codes)
{
    int bits = codes->quant       ? DG_IN_RECORDS
               : codes->code_bits ? codes->code_bits
                                  : dg_dtype_bits(codes->dtype);

    for (const dg_weight_formats *const *table = kernels->weight_formats;; table++) {
        assert(*table);
        for (const dg_weight_format *row = (*table)->rows; row < (*table)->rows + (*table)->count;
             row++) {
            if (dg_dtype_in(arithmetic, row->arithmetic) && dg_dtype_in(codes->dtype, row->codes) &&
                row->bits == bits)
                return row;
        }
    }
}

const dg_weight_format *dg_bfloat16_format(const dg_kernels *kernels)
{
    const dg_weight_format *format =
        dg_find_weight_format(kernels, DG_BFLOAT16, &(dg_matrices){.dtype = DG_BFLOAT16});

    return format->row_dtype == DG_BFLOAT16 ? format : NULL;
}

void dg_layout_add_panels(dg_layout *layout, const dg_weight_format *format,
                          const dg_matrices *codes, dg_panel_axes axes, int64_t n)
{
    int64_t width = dg_panel_width(format, n);
    int64_t step = codes ? format->step_depth * format->bits / dg_dtype_bits(codes->dtype) : 1;
    bool pairs_are_inside = axes.pair != DG_NO_AXIS && step > 1;
    int64_t column_step = axes.pair == axes.column ? 2 : 1;

    step /= pairs_are_inside ? 2 : 1;
    dg_layout_add_inner(layout, axes.column, width * column_step, dg_ceil_div(n, width));
    if (axes.outer_depth != DG_NO_AXIS)
        dg_layout_add_blocks(layout, axes.outer_depth, 1);
    dg_layout_add_blocks(layout, axes.depth, step);
    if (axes.pair != DG_NO_AXIS && !pairs_are_inside)
        dg_layout_add_inner(layout, axes.pair, 1, 2);
    dg_layout_add_inner(layout, axes.column, column_step, width);
    if (step > 1)
        dg_layout_add_inner(layout, axes.depth, 1, step);
    if (pairs_are_inside)
        dg_layout_add_inner(layout, axes.pair, 1, 2);
}

void dg_layout_add_records(dg_layout *layout, const dg_weight_format *format,
                           const dg_quant_type *type, int64_t n)
{
    int column = layout->logical.rank - 3;

    dg_layout_add_panels(layout, format, NULL,
                         (dg_panel_axes){column, column + 1, DG_NO_AXIS, DG_NO_AXIS}, n);
    dg_layout_add_blocks(layout, column + 2, 1);
    layout->records = type;
}

void dg_matrices_set_packed(dg_matrices *array, const dg_layout *layout, int n_outer)
{
    array->panel_stride = 1;
    for (int axis = n_outer + 1; axis < layout->rank; axis++)
        array->panel_stride *= layout->axes[axis].extent;
    array->matrix_stride = array->panel_stride * layout->axes[n_outer].extent;
}
