/* Rounding a row of activations with one scale. A transformer's rows have a few elements that are
 * many times the others, and a scale that fitted those into int8 would leave the rest only a few
 * steps. So the scale fits a multiple of the mean magnitude, and the *outliers* beyond it become
 * larger integers, which the kernel multiplies apart. */
#ifndef DG_KERNELS_QUANT_OUTLIERS_H
#define DG_KERNELS_QUANT_OUTLIERS_H

#include <math.h>
#include <stdint.h>

enum {
    DG_OUTLIER_MEANS = 12, /* about one element in 500 lies beyond, and at most one in 12 can */
    /* The magnitudes of a row's integers average at most 128, so up to here no sum overflows. */
    DG_MOST_OUTLIER_DEPTH = INT32_MAX / (128 * 128),
};

/* Of a row's magnitudes. Zeros do not count, lest all else in a sparse row be outliers. */
typedef struct dg_magnitudes {
    float largest, total, count;
} dg_magnitudes;

/* It is 0 for a row too small to scale, and no finite number for one that is not finite. */
static inline float dg_scale_without_outliers(dg_magnitudes row)
{
    const float bound = DG_OUTLIER_MEANS * row.total / row.count;
    const float scale = (row.largest < bound || row.count == 0 ? row.largest : bound) / INT8_MAX;

    return fpclassify(scale) == FP_SUBNORMAL ? 0 : scale;
}

/* The reference: replaces each element by what is left of it. */
void dg_round_with_outliers(float *row, int64_t count);

#endif
