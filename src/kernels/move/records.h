/* Records of GGUF's types in a panel. The `width` records that belong to one stretch of depths are
 * interleaved field by field, so that a vector load gets the same field of several columns. A field
 * is a 32-bit word, or one of the bytes or 16-bit numbers before and after the words. */
#ifndef DG_KERNELS_MOVE_RECORDS_H
#define DG_KERNELS_MOVE_RECORDS_H

#include "tensor/quant_type.h"

/* Consecutive columns of one stretch, and the plain records that they hold. */
typedef struct dg_record_run {
    const dg_quant_type *type;
    int64_t width;
    int64_t start; /* where the first one's bytes would be stored if they were not interleaved */
    int64_t count, plain_stride;
} dg_record_run;

void dg_interleave_records(const dg_record_run *run, const void *plain, void *stored);
void dg_separate_records(const dg_record_run *run, const void *stored, void *plain);

#endif
