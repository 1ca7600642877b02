#include "kernels/matmul/blocking.h"

enum {
    MAX_BAND_ROWS = 384,
    TALL_BAND_ROWS = 128, /* may outgrow the cache: reading b again would cost more */
    STRIPS_PER_THREAD = 3,
    SWEEPS_PER_THREAD = 2,
    LEAD_BYTES = 4 << 10,
    ROWS_PER_FETCH = 12, /* multiplying a panel by so many rows takes as long as fetching it */
};

dg_caches dg_this_core(void)
{
    return (dg_caches){dg_cpu_cache_bytes(1), dg_cpu_cache_bytes(2), dg_cpu_wants_streams()};
}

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

/* Deep blocks save reloading the sums. With few rows of floats, shallow ones stay in the first
 * cache and keep the prefetching close by; but they would cut the rows of a transposed b, which is
 * not prefetched, into short pieces. */
dg_blocking dg_choose_blocking(dg_caches caches, const dg_block_request *request)
{
    bool waits_for_b = request->rows < DG_AMPLE_ROWS;
    bool leads = request->is_streamed && !caches.want_streams;
    bool is_shallow = waits_for_b && !leads && request->is_prefetched && request->has_float_rows;
    int64_t bytes = is_shallow ? caches.first * 3 / 4 : dg_most_block_bytes(caches);
    int64_t n_units = dg_max(dg_ceil_div(request->depth, request->unit), 1);
    int64_t n_blocks =
        dg_ceil_div(n_units, dg_max(bytes / (request->unit * request->depth_bytes), 1));

    return (dg_blocking){request->unit * dg_ceil_div(n_units, n_blocks), leads ? LEAD_BYTES : 0,
                         waits_for_b && caches.want_streams};
}

bool dg_outgrows_cache(dg_caches caches, int64_t count)
{
    return count * (int64_t)sizeof(float) > caches.second / 2;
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
