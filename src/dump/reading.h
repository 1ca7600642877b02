/* A dump does not say how it stores a tensor, and a raw one not even in which dtype. So each dtype,
 * tiled format and order of axes that has the file's size is tried on a sample of the elements. */
#ifndef DG_DUMP_READING_H
#define DG_DUMP_READING_H

#include "tensor/layout.h"

typedef struct dg_reading {
    dg_layout layout;   /* its logical type has the dump's dtype */
    dg_type stored;     /* the tensor as the dump has it: tiled, or with its axes permuted */
    bool is_permuted;   /* then `layout` has an axis for each of `stored`'s */
    bool has_its_shape; /* the file has the shape that this needs, or has none */
    bool is_far_off;    /* most samples are unlike what was expected */
    double cost;        /* the lower, the better it fits; infinite if there is no reading */
} dg_reading;

/* A list of uint8 is taken for raw bytes. */
static inline bool dg_is_raw(const dg_tensor *file)
{
    return file->type.dtype == DG_UINT8 && file->type.rank == 1;
}

/* Replaces `best` with any reading of `file` that is nearer to `expected`, which is plain. */
void dg_improve_reading(const dg_tensor *file, const dg_tensor *expected, dg_reading *best);

#endif
