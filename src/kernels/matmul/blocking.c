#include "kernels/matmul/blocking.h"

enum {
    MAX_BAND_ROWS = 384,
    TALL_BAND_ROWS = 128, /* may outgrow the cache: reading b again would cost more */
    STRIPS_PER_THREAD = 3,
    SWEEPS_PER_THREAD = 4,
    ROWS_PER_FETCH = 12, /* multiplying a panel by so many rows takes as long as fetching it */
};

/* A band stays in the second cache while b streams past. But each band copies a plain b anew, so
 * there they are as tall as they may be. */
int64_t dg_most_band_rows(dg_caches caches, int64_t row_bytes, bool b_is_packed)
{
    int64_t in_cache = caches.second / 2 / dg_max(row_bytes, 1);

    return b_is_packed ? dg_min(dg_max(in_cache, TALL_BAND_ROWS), MAX_BAND_ROWS) : MAX_BAND_ROWS;
}

int64_t dg_choose_band_rows(const dg_band_request *request, int threads)
{
    int64_t n_bands = dg_ceil_div(request->rows, request->most_rows);

    /* A thread with rows of its own finds them in its cache again in the next operator. */
    if (request->b_is_packed && request->n_parts == 1 &&
        request->rows >= (int64_t)threads * DG_AMPLE_ROWS)
        n_bands = dg_round_up(n_bands, threads);
    if (threads > 1) {
        int64_t to_fill_team =
            dg_ceil_div((int64_t)threads * STRIPS_PER_THREAD, request->n_parts * request->n_strips);
        int64_t most = dg_ceil_div(request->rows, request->least_rows);
        n_bands = dg_max(n_bands, dg_min(to_fill_team, most));
    }
    return dg_ceil_div(request->rows, n_bands);
}

int64_t dg_most_block_bytes(dg_caches caches)
{
    return dg_max(caches.second / 5, caches.first);
}

/* Deep blocks save reloading the sums. Shallow ones keep the prefetching close by. */
int64_t dg_choose_block_depth(dg_caches caches, int64_t depth, int64_t depth_bytes, int64_t unit,
                              bool waits_for_b)
{
    int64_t block_bytes = waits_for_b ? caches.first * 3 / 4 : dg_most_block_bytes(caches);
    int64_t n_units = dg_max(dg_ceil_div(depth, unit), 1);
    int64_t n_blocks = dg_ceil_div(n_units, dg_max(block_bytes / (unit * depth_bytes), 1));

    return unit * dg_ceil_div(n_units, n_blocks);
}

int64_t dg_strip_cost(int64_t rows, int64_t columns, int64_t depth)
{
    return dg_max(rows, ROWS_PER_FETCH) * columns * dg_max(depth, 1);
}

int64_t dg_count_sweeps(int64_t n_strips, int threads)
{
    int64_t wanted = threads == 1 ? 1 : (int64_t)threads * SWEEPS_PER_THREAD;

    return n_strips >= wanted ? wanted : 0;
}
