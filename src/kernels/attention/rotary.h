/* Rotary position embedding in float32. The first 2 * `pairs` elements of each row form pairs
 * (a, b), which become (a * cos - b * sin, b * cos + a * sin). The others are copied. */
#ifndef DG_KERNELS_ATTENTION_ROTARY_H
#define DG_KERNELS_ATTENTION_ROTARY_H

#include "kernels/machine.h"
#include "kernels/walk.h"

enum { DG_ROTARY_X, DG_ROTARY_Y, DG_ROTARY_COS, DG_ROTARY_SIN };

typedef enum dg_pairing {
    DG_PAIR_HALVES,      /* element i and element i + pairs, with angle i */
    DG_PAIR_NEIGHBOURS,  /* elements 2i and 2i + 1, with angle i */
    DG_PAIR_WIDE_HALVES, /* as the first, but each element has an angle of its own */
} dg_pairing;

/* Every row is contiguous, and y shares no memory with x. */
typedef struct dg_rotary {
    dg_pairing pairing;
    int64_t width, pairs;
    const float *x, *cos, *sin;
    float *y;
    dg_walk rows; /* its operands are DG_ROTARY_X and the rest */
} dg_rotary;

void dg_rotary_reference(const dg_machine *machine, const dg_rotary *rotary);
void dg_rotary_run(const dg_machine *machine, const dg_rotary *rotary);

typedef struct dg_rotary_row {
    const float *x, *cos, *sin;
    float *y;
} dg_rotary_row;

/* Turns the pairs of one row. */
typedef void dg_rotate_fn(dg_pairing pairing, int64_t pairs, const dg_rotary_row *row);

typedef struct dg_rotary_kernels {
    dg_rotate_fn *halves; /* for both pairings of halves */
    dg_rotate_fn *neighbours;
} dg_rotary_kernels;

static inline dg_rotate_fn *dg_rotate_fn_of(const dg_rotary_kernels *kernels, dg_pairing pairing)
{
    return pairing == DG_PAIR_NEIGHBOURS ? kernels->neighbours : kernels->halves;
}

#endif
