#include "kernels/quant/records.h"

#include "kernels/quant/quantize.h"

#include <math.h>

static float scale_of_group(const float *row, int64_t count, int64_t first, int8_t *codes)
{
    return dg_row_quant_reference(DG_INT8, row + first, dg_min(count - first, DG_QUANT_GROUP),
                                  codes);
}

void dg_round_in_groups(float *row, int64_t count, bool refines)
{
    int8_t codes[DG_QUANT_GROUP];
    float squares = 0;

    for (int64_t first = 0; first < count; first += DG_QUANT_GROUP) {
        float scale = scale_of_group(row, count, first, codes);
        squares += scale * scale;
    }
    for (int64_t first = 0; first < count; first += DG_QUANT_GROUP) {
        float scale = scale_of_group(row, count, first, codes);
        bool is_refined =
            refines && scale > dg_outlier_scale(squares, dg_ceil_div(count, DG_QUANT_GROUP));

        for (int64_t i = 0; i < dg_min(count - first, DG_QUANT_GROUP); i++) {
            float code = codes[i];
            float rest = is_refined ? rintf((row[first + i] / scale - code) * DG_REST_STEPS) : 0;
            row[first + i] = (code + rest / DG_REST_STEPS) * scale;
        }
    }
}
