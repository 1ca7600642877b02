/* The vector kernels of the reductions: each folds a tile of floats into one float per result. */
#ifndef DG_KERNELS_ROWS_FOLD_H
#define DG_KERNELS_ROWS_FOLD_H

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
} dg_fold;

enum { DG_FOLD_MAX_RESULTS = 1024 };

typedef struct dg_fold_tile {
    const float *x;
    int64_t n_results; /* at most DG_FOLD_MAX_RESULTS */
    int64_t n_terms;   /* at least 1, and few enough for a float to count them */
    int64_t stride;    /* between lines */
    bool along;        /* a line holds one result's terms; otherwise one term of each result */
} dg_fold_tile;

/* A search of int32 or int64 for each result's first largest, or smallest, term. */
typedef struct dg_integer_search {
    const void *x;
    bool is_int64, finds_smallest;
    int64_t n_results; /* at most DG_FOLD_MAX_RESULTS */
    int64_t n_terms;
    int64_t result_stride, term_stride; /* unless there is one result, one of them is 1 */
    void *values;                       /* may be NULL */
    int64_t *indices;                   /* likewise */
} dg_integer_search;

typedef struct dg_fold_kernels {
    /* `results` has room for DG_FOLD_MAX_RESULTS, and all of it may be written. `keys` is read only
     * by the folds that say so. */
    void (*fold_tile)(dg_fold fold, const dg_fold_tile *tile, const float *keys, float *results);
    void (*search_integers)(const dg_integer_search *search);
} dg_fold_kernels;

#endif
