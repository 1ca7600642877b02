/* The vector kernels of the reductions: each folds a tile of numbers into one for each result. */
#ifndef DG_KERNELS_ROWS_FOLD_H
#define DG_KERNELS_ROWS_FOLD_H

#include "tensor/dtype.h"

#include <stdbool.h>
#include <stdint.h>

typedef enum dg_fold {
    DG_FOLD_SUM,
    DG_FOLD_SUM_ABS,
    DG_FOLD_SUM_SQUARES,
    DG_FOLD_SUM_EXP, /* of each term minus its result's key */
    DG_FOLD_MAX,     /* NaN if any term is */
    DG_FOLD_MIN,     /* likewise */
    /* The position of the first or last term that is NaN or equals its result's key. */
    DG_FOLD_FIND_FIRST,
    DG_FOLD_FIND_LAST,
    DG_FOLD_PRODUCT, /* of doubles, across, in the order of the terms */
} dg_fold;

enum { DG_FOLD_MAX_RESULTS = 1024, DG_RANK_MULTIPLE = 32 };

typedef struct dg_fold_tile {
    const void *x;
    int64_t n_results; /* at most DG_FOLD_MAX_RESULTS */
    int64_t n_terms;   /* at least 1, and few enough for a float to count them */
    int64_t stride;    /* between lines */
    bool along;        /* a line holds one result's terms; otherwise one term of each result */
} dg_fold_tile;

typedef union dg_wide {
    double real;
    int64_t whole;
} dg_wide;

/* A fold of doubles or of int64, whose sums wrap around. There is no DG_FOLD_SUM_ABS or
 * DG_FOLD_SUM_EXP, and only doubles have DG_FOLD_SUM_SQUARES. Positions are int64. */
typedef struct dg_wide_fold {
    dg_fold fold;
    bool is_real;
    bool carries_on; /* from what `results` holds; not for positions */
    const dg_wide *keys;
    dg_wide *results;
} dg_wide_fold;

typedef struct dg_fold_kernels {
    /* Of floats. `results` has room for DG_FOLD_MAX_RESULTS, and all of it may be written. `keys`
     * is read only by the folds that say so. */
    void (*fold_tile)(dg_fold fold, const dg_fold_tile *tile, const float *keys, float *results);
    void (*fold_wide)(const dg_wide_fold *fold, const dg_fold_tile *tile);
    /* How many of the words are above each one. Both arrays are read and written up to the next
     * multiple of DG_RANK_MULTIPLE. */
    void (*rank)(const dg_wide *words, int64_t count, dg_wide *ranks);
    /* In place. */
    void (*divide)(dg_wide *reals, int64_t count, double divisor);
    void (*take_roots)(dg_wide *reals, int64_t count);

    /* a is float32, float16 or bfloat16, and b the same or float32. */
    float (*dot)(dg_dtype a_dtype, const void *a, dg_dtype b_dtype, const void *b, int64_t count);
} dg_fold_kernels;

#endif
