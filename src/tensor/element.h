/* One element at a time, for any ordinary or narrow dtype: what reference paths and passes read
 * with. */
#ifndef DG_TENSOR_ELEMENT_H
#define DG_TENSOR_ELEMENT_H

#include "tensor/dtype.h"

double dg_load_double(dg_dtype dtype, const void *data, int64_t index);
/* The same, without a call for float32. */
static inline double dg_load_real(dg_dtype dtype, const void *data, int64_t index)
{
    return dtype == DG_FLOAT32 ? ((const float *)data)[index] : dg_load_double(dtype, data, index);
}
/* Floats round once, to nearest, and the narrow ones saturate. Integers round towards zero and
 * saturate; NaN gives 0. */
void dg_store_double(dg_dtype dtype, void *data, int64_t index, double value);
/* The same, without a call for float32. */
static inline void dg_store_real(dg_dtype dtype, void *data, int64_t index, double value)
{
    if (dtype == DG_FLOAT32)
        ((float *)data)[index] = (float)value;
    else
        dg_store_double(dtype, data, index, value);
}

/* An inexact result gets an odd last bit, so that rounding it again equals rounding once. */
float dg_round_to_odd(double value);

/* For integers and bool. A uint64 keeps its bits, and a store wraps around. */
int64_t dg_load_int(dg_dtype dtype, const void *data, int64_t index);
void dg_store_int(dg_dtype dtype, void *data, int64_t index, int64_t value);

#endif
