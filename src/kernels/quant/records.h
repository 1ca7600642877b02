/* Quantising weights to GGUF's types. Every instruction set gives the same bytes. */
#ifndef DG_KERNELS_QUANT_RECORDS_H
#define DG_KERNELS_QUANT_RECORDS_H

#include "tensor/quant_type.h"

typedef struct dg_record_kernels {
    /* Whole records of Q8_0, Q4_0 or Q4_K. The 4-bit scales are searched for the least squares. */
    void (*encode)(const dg_quant_type *type, const float *values, int64_t n_records,
                   void *records);
} dg_record_kernels;

#endif
