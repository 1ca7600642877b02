/* Quantising one row of floats: with one scale for the row, with a given scale and zero point, or
 * in the microscaling (MX) formats, with a power of two for each run of 32. */
#ifndef DG_KERNELS_QUANT_QUANTIZE_H
#define DG_KERNELS_QUANT_QUANTIZE_H

#include "kernels/machine.h"
#include "tensor/narrow.h"

#define DG_TYPES_ROW_QUANT (DG_TYPE(DG_INT8) | DG_TYPES_FP8 | DG_TYPE(DG_HIFLOAT8))
#define DG_TYPES_MX (DG_TYPES_FP8 | DG_TYPE(DG_FLOAT4_E2M1))

enum { DG_MX_RUN = 32, DG_MX_BLOCK = 2 * DG_MX_RUN }; /* scales are stored in pairs */

/* The bytes of scale for a row of `count`. */
static inline int64_t dg_mx_scale_count(int64_t count)
{
    return 2 * dg_ceil_div(count, DG_MX_BLOCK);
}

/* Returns the scale s = max|row| / limit, and writes narrow(row / s), or zeros if s is 0. A NaN in
 * the row makes s NaN. */
typedef float dg_row_quant_fn(dg_dtype dtype, const float *row, int64_t count, void *out);

/* Rounds the row to bfloat16 and scales each run so that its largest element has the dtype's
 * highest exponent. Writes dg_mx_scale_count(count) e8m0 scales, and the elements of `out` from
 * index `first` on. A run that is too small for a scale gets 0, one with infinity or NaN gets 255,
 * and the elements of both are zero.
 *
 * A row of nibbles that ends within a byte clears the rest of it, so rows that share a byte must be
 * written in order. */
typedef void dg_mx_quant_fn(dg_dtype dtype, const float *row, int64_t count, void *out,
                            int64_t first, uint8_t *scales);

/* An int8 or uint8 code stands for (code - zero_point) * scale. */
typedef struct dg_linear_code {
    dg_dtype dtype;
    int32_t zero_point;
    float scale;
} dg_linear_code;

static inline int32_t dg_lowest_byte(dg_dtype dtype)
{
    return dtype == DG_INT8 ? INT8_MIN : 0;
}

typedef struct dg_range {
    float low, high;
} dg_range;

dg_row_quant_fn dg_row_quant_reference;
dg_mx_quant_fn dg_mx_quant_reference;

/* Each instruction set's give the reference's results bit for bit. */
typedef struct dg_quantize_kernels {
    void (*smooth)(float *row, const float *factors, int64_t count); /* multiplies */
    dg_row_quant_fn *row;
    dg_mx_quant_fn *mx;
    /* To int8, with a scale for each block as `row` has it. */
    void (*blocks)(const float *row, int64_t count, int64_t block, int8_t *out, float *scales);
    /* The least that holds 0 and the row. A NaN in the row makes `high` NaN. */
    dg_range (*range)(const float *row, int64_t count);
    /* Rounds to nearest, ties to even, and saturates. NaN gives the lowest code. */
    void (*encode)(dg_linear_code code, const float *row, int64_t count, void *out);
    void (*decode)(dg_linear_code code, const void *row, int64_t count, float *out);
    /* Decodes two rows, adds them and encodes the sums. `codes` are for a, b and out. */
    void (*add)(const dg_linear_code codes[3], const void *a, const void *b, int64_t count,
                void *out);
    /* Replaces each byte by its entry of the table. `out` may be `row`. */
    void (*look_up)(const uint8_t table[256], const uint8_t *row, int64_t count, uint8_t *out);
    /* Of what they stand for. It is exact until it is scaled. */
    double (*sum)(dg_linear_code code, const void *row, int64_t count);
} dg_quantize_kernels;

extern const dg_quantize_kernels dg_quantize_reference;

/* The uint8 code that covers the range of these values, as DynamicQuantizeLinear chooses it. */
dg_linear_code dg_dynamic_code(const dg_team *team, const dg_quantize_kernels *kernels,
                               const float *values, int64_t count);

#endif
