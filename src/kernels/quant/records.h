/* Quantising weights to GGUF's types, and the rows that meet such weights. */
#ifndef DG_KERNELS_QUANT_RECORDS_H
#define DG_KERNELS_QUANT_RECORDS_H

#include "tensor/quant_type.h"

#include <math.h>

/* A row is rounded to int8 with a scale for each group. Most of the error then lies in the few
 * groups that hold an outlier. Against 8-bit weights it is as large as the weights' own, so there
 * those groups are *refined*: what their rounding lost is a second int8, in steps this much finer.
 */
enum { DG_REST_STEPS = 2 * INT8_MAX };

/* `weight` may be NULL. */
static inline bool dg_refines_outliers(const dg_quant_type *weight)
{
    return weight && weight->id == DG_QUANT_Q8_0;
}

/* The scale above which a group is refined, from the sum of the squares of a row's scales. */
static inline float dg_outlier_scale(float squares, int64_t n_groups)
{
    return sqrtf(2 * squares / (float)n_groups);
}

/* The reference: replaces each element by what is left of it. */
void dg_round_in_groups(float *row, int64_t count, bool refines);

/* Every instruction set gives the same bytes. */
typedef struct dg_record_kernels {
    /* Whole records of Q8_0, Q4_0 or Q4_K. The 4-bit scales are searched for the least squares. */
    void (*encode)(const dg_quant_type *type, const float *values, int64_t n_records,
                   void *records);
} dg_record_kernels;

#endif
