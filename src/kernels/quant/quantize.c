#include "kernels/quant/quantize.h"

#include "tensor/element.h"

#include <math.h>

static void smooth(float *row, const float *factors, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        row[i] *= factors[i];
}

/* NaN if there is one. */
static float largest_magnitude(const float *values, int64_t count)
{
    float largest = 0;
    for (int64_t i = 0; i < count; i++) {
        if (isnan(values[i]))
            return NAN;
        largest = fmaxf(largest, fabsf(values[i]));
    }
    return largest;
}

float dg_row_quant_reference(dg_dtype dtype, const float *row, int64_t count, void *out)
{
    float scale = largest_magnitude(row, count) / dg_narrow_limit(dtype);

    for (int64_t i = 0; i < count; i++)
        ((uint8_t *)out)[i] = scale == 0 ? 0 : dg_narrow(dtype, row[i] / scale);
    return scale;
}

static uint8_t mx_scale(dg_dtype dtype, float largest)
{
    if (!isfinite(largest))
        return 255;
    return largest == 0 ? 0 : (uint8_t)dg_max(ilogbf(largest) - dg_narrow_emax(dtype) + 127, 0);
}

static uint8_t quantise_run(dg_dtype dtype, const float *run, int64_t count, uint8_t *out,
                            int64_t first)
{
    float rounded[DG_MX_RUN];
    for (int64_t i = 0; i < count; i++)
        rounded[i] = dg_bf16_to_float(dg_float_to_bf16(run[i]));

    uint8_t scale = mx_scale(dtype, largest_magnitude(rounded, count));
    for (int64_t i = 0, at = first; i < count; i++, at++) {
        bool is_void = scale == 0 || scale == 255;
        uint8_t code = is_void ? 0 : dg_narrow(dtype, ldexpf(rounded[i], 127 - scale));
        if (dg_dtype_bits(dtype) == 8)
            out[at] = code;
        else if (at % 2 == 0)
            out[at / 2] = code;
        else
            dg_store_nibble(out, at, code);
    }
    return scale;
}

void dg_mx_quant_reference(dg_dtype dtype, const float *row, int64_t count, void *out,
                           int64_t first, uint8_t *scales)
{
    for (int64_t run = 0; run < dg_mx_scale_count(count); run++) {
        int64_t begin = dg_min(run * DG_MX_RUN, count);
        int64_t length = dg_min(DG_MX_RUN, count - begin);
        scales[run] = quantise_run(dtype, row + begin, length, out, first + begin);
    }
}

static void quantise_in_blocks(const float *row, int64_t count, int64_t block, int8_t *out,
                               float *scales)
{
    for (int64_t i = 0; i < count; i += block)
        *scales++ = dg_row_quant_reference(DG_INT8, row + i, dg_min(block, count - i), out + i);
}

static dg_range range_of(const float *row, int64_t count)
{
    dg_range range = {0, 0};

    for (int64_t i = 0; i < count; i++) {
        if (row[i] < range.low)
            range.low = row[i];
        if (row[i] > range.high || isnan(row[i]))
            range.high = row[i];
    }
    return range;
}

static void encode(dg_linear_code code, const float *row, int64_t count, void *out)
{
    for (int64_t i = 0; i < count; i++) {
        float whole = rintf(row[i] / code.scale) + (float)code.zero_point;
        dg_store_double(code.dtype, out, i, isnan(whole) ? -INFINITY : whole);
    }
}

static void decode(dg_linear_code code, const void *row, int64_t count, float *out)
{
    for (int64_t i = 0; i < count; i++)
        out[i] = (float)(dg_load_int(code.dtype, row, i) - code.zero_point) * code.scale;
}

static void add(const dg_linear_code codes[3], const void *a, const void *b, int64_t count,
                void *out)
{
    for (int64_t i = 0; i < count; i++) {
        float x, y;
        decode(codes[0], (const char *)a + i, 1, &x);
        decode(codes[1], (const char *)b + i, 1, &y);
        encode(codes[2], &(float){x + y}, 1, (char *)out + i);
    }
}

static void look_up(const uint8_t table[256], const uint8_t *row, int64_t count, uint8_t *out)
{
    for (int64_t i = 0; i < count; i++)
        out[i] = table[row[i]];
}

static double sum(dg_linear_code code, const void *row, int64_t count)
{
    int64_t total = 0;

    for (int64_t i = 0; i < count; i++)
        total += dg_load_int(code.dtype, row, i) - code.zero_point;
    return (double)total * code.scale;
}

const dg_quantize_kernels dg_quantize_reference = {
    .smooth = smooth,
    .row = dg_row_quant_reference,
    .mx = dg_mx_quant_reference,
    .blocks = quantise_in_blocks,
    .range = range_of,
    .encode = encode,
    .decode = decode,
    .add = add,
    .look_up = look_up,
    .sum = sum,
};

/* ---- A whole tensor's range ---- */

struct measurement {
    const dg_quantize_kernels *kernels;
    const float *x;
    dg_range ranges[DG_MAX_THREADS]; /* of what each worker has seen */
};

static dg_range joined(dg_range a, dg_range b)
{
    return (dg_range){a.low < b.low ? a.low : b.low,
                      a.high > b.high || isnan(a.high) ? a.high : b.high};
}

static void measure_part(void *context, int64_t begin, int64_t end, int worker)
{
    struct measurement *job = context;
    job->ranges[worker] =
        joined(job->ranges[worker], job->kernels->range(job->x + begin, end - begin));
}

dg_linear_code dg_dynamic_code(const dg_team *team, const dg_quantize_kernels *kernels,
                               const float *values, int64_t count)
{
    enum { GRAIN = 8192 };
    struct measurement job = {kernels, values};
    dg_range range = {0, 0};
    uint8_t zero_point;

    dg_parallel_ranges(team, count, GRAIN, measure_part, &job);
    for (int worker = 0; worker < team->size; worker++)
        range = joined(range, job.ranges[worker]);

    float scale = range.high == range.low ? 1 : (range.high - range.low) / UINT8_MAX;
    dg_store_double(DG_UINT8, &zero_point, 0, rintf(-range.low / scale));
    return (dg_linear_code){DG_UINT8, zero_point, scale};
}
