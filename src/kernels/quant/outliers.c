#include "kernels/quant/outliers.h"

void dg_round_with_outliers(float *row, int64_t count)
{
    dg_magnitudes found = {0};
    double total = 0;

    for (int64_t i = 0; i < count; i++) {
        found.largest = fmaxf(found.largest, fabsf(row[i]));
        found.count += row[i] != 0 ? 1 : 0;
        total += fabsf(row[i]);
    }
    found.total = (float)total;

    const float scale = dg_scale_without_outliers(found);
    for (int64_t i = 0; i < count; i++)
        row[i] = scale == 0 ? 0 : rintf(row[i] * (1 / scale)) * scale;
}
