/* The sizes that a product is cut to. A *band* is some rows of a part, a *strip* is a band by one
 * panel of columns or part of one, and a *block* is some depths of a strip. */
#ifndef DG_KERNELS_MATMUL_BLOCKING_H
#define DG_KERNELS_MATMUL_BLOCKING_H

#include "kernels/matmul/kernel.h"

typedef struct dg_caches {
    int64_t first, second; /* one core's, in bytes */
    bool want_streams;
} dg_caches;

dg_caches dg_this_core(void);

/* A job, as far as its bands depend on it. */
typedef struct dg_band_request {
    int64_t rows, n_parts; /* the tallest part's rows */
    int64_t n_strips;      /* in a band, that threads can share out */
    int64_t most_rows, least_rows;
    bool b_is_packed;
} dg_band_request;

/* The most rows of this size that a band should have. */
int64_t dg_most_band_rows(dg_caches caches, int64_t row_bytes, bool b_is_packed);
int64_t dg_choose_band_rows(const dg_band_request *request, int threads);

int64_t dg_most_block_bytes(dg_caches caches);

/* A strip, as far as its blocks depend on it. */
typedef struct dg_block_request {
    int64_t rows, depth;
    int64_t unit;        /* that a block's depth must be a multiple of */
    int64_t depth_bytes; /* what one depth of b takes as the kernel reads it */
    bool is_streamed;    /* b is packed, and read once */
    bool is_prefetched, has_float_rows;
} dg_block_request;

typedef struct dg_blocking {
    int64_t depth;
    /* If not 0, the kernel prefetches so many bytes ahead of its loads, and not the next block. */
    int64_t lead;
    bool in_streams;
} dg_blocking;

dg_blocking dg_choose_blocking(dg_caches caches, const dg_block_request *request);

/* Whether so many 32-bit results would be gone from a core's cache, beside the operands. */
bool dg_outgrows_cache(dg_caches caches, int64_t count);

/* In multiply-adds. */
int64_t dg_strip_cost(int64_t rows, int64_t columns, int64_t depth);
enum { DG_LEAST_TASK_COST = 1 << 17 };
/* Below this, another core would spend as long fetching the operands as multiplying them. */
enum { DG_LEAST_SHARED_COST = 6 * DG_LEAST_TASK_COST };

/* Where rows are added to their targets in order, a task takes some columns through all the parts.
 * How many such *sweeps* there should be; 0 if they would leave threads idle. */
int64_t dg_count_sweeps(int64_t n_strips, int threads);

#endif
