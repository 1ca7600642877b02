/* The kernels apply MX scales to one operand at a time, so a large scale may overflow though the
 * other operand's would cancel it. A sum that is not finite is therefore taken again in float64. */
#include "kernels/matmul/plan.h"

#include "tensor/element.h"

#include <math.h>

static double code_at(const dg_strip *strip, const dg_matrix *panel, int64_t k, int64_t column)
{
    int64_t step = strip->columns->format->step_depth;

    return dg_load_double(panel->dtype, panel->data,
                          (k / step * panel->row_stride + column) * step + k % step);
}

static float sum_in_float64(const dg_rows *a, const dg_strip *strip, const dg_matmul_block *block,
                            int64_t line, int64_t column)
{
    const dg_matmul_part *part = strip->part;
    double sum = 0;

    for (int64_t k = 0, run = 0; k < part->depth && !isnan(sum); run++) {
        double dot = 0;
        for (int64_t end = dg_min(k + DG_MX_RUN, part->depth); k < end; k++)
            dot += dg_matrices_at(&a->values, part->a_matrix, part->first_depth + k, line) *
                   code_at(strip, &block->b, k, column);
        sum += dot * dg_matrices_at(&a->scales, part->a_matrix, part->first_block + run, line) *
               block->scales[run * strip->columns->panel_width + column];
    }
    return (float)sum;
}

static bool are_finite(const float *values, int64_t count)
{
    int n_finite = 0;

    for (int64_t i = 0; i < count; i++)
        n_finite += isfinite(values[i]) != 0;
    return n_finite == count;
}

void dg_mend_overflows(const dg_worker *worker, const dg_strip *strip, const dg_matmul_block *block)
{
    const dg_rows *a = &worker->plan->job->a;

    for (int64_t row = 0; row < strip->rows; row++) {
        float *sums = (float *)block->sums + row * block->sums_stride;
        if (are_finite(sums, strip->width))
            continue;
        for (int64_t column = 0; column < strip->width; column++) {
            if (!isfinite(sums[column]))
                sums[column] = sum_in_float64(a, strip, block, dg_line_of(a, strip, row), column);
        }
    }
}
