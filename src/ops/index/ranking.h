/* The order of elements, and ways to choose the best k of one line. Of equals, the first wins. */
#ifndef DG_OPS_INDEX_RANKING_H
#define DG_OPS_INDEX_RANKING_H

#include "base/sort.h"
#include "ops/index/indexing.h"
#include "tensor/element.h"

#include <math.h>

/* Keys are in the order of their elements, and equal if those are. NaN is above every number. */
static inline uint64_t dg_order_key(const dg_tensor *x, int64_t at)
{
    const uint64_t sign = (uint64_t)1 << 63;
    dg_dtype dtype = x->type.dtype;
    uint64_t bits;

    if (dg_dtype_in(dtype, DG_TYPES_INDEX))
        return (uint64_t)dg_index_at(x, at) ^ sign;
    if (!dg_dtype_in(dtype, DG_TYPES_FLOAT))
        return (uint64_t)dg_load_int(dtype, x->data, at) ^ (dtype == DG_UINT64 ? 0 : sign);

    double value = dg_load_real(dtype, x->data, at) + 0.0; /* -0 equals 0 */
    memcpy(&bits, &value, sizeof bits);
    return isnan(value) ? UINT64_MAX : bits >> 63 ? -bits : bits | sign;
}

/* The key of a float32 leaves these low bits without meaning. */
enum { DG_INDEX_MASK = (1 << 29) - 1 };

typedef struct dg_top_k {
    const dg_tensor *x;
    int64_t length, inner, k; /* a line has `length` elements, `inner` apart */
    uint64_t flip;            /* all ones to prefer the smallest */
    dg_watch *watch;
    const dg_kernels *kernels;
} dg_top_k;

/* Leaves the indices of the best k of the line that begins at element `start` in `best`, in order.
 */
typedef void dg_select_fn(const dg_top_k *top, int64_t start, dg_keyed *best, int worker);

/* Needs room for one and a half lines of candidates. */
dg_select_fn dg_select_by_sorting;
/* For floats of up to 32 bits, and fewer than DG_INDEX_MASK. Needs room for k and a line. */
dg_select_fn dg_select_by_tournament;
/* For the same floats, up to DG_MOST_COUNTED: compares each with all. Needs room for a line. */
dg_select_fn dg_select_by_counting;
enum { DG_MOST_COUNTED = 192 };
/* Needs room for k. */
dg_select_fn dg_select_with_heap;
/* For a k of at least DG_LEAST_ROUND_K. Each round gathers what beats the k-th best so far, and
 * sorts it. Needs room for two rounds. */
dg_select_fn dg_select_in_rounds;
enum { DG_LEAST_ROUND_K = 100 };

static inline int64_t dg_round_size(const dg_top_k *top)
{
    return dg_min(3 * top->k, top->length);
}

#endif
