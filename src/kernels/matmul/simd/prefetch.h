/* Brings the next block of a matrix product's weights into the cache during this one. */
#ifndef DG_KERNELS_MATMUL_SIMD_PREFETCH_H
#define DG_KERNELS_MATMUL_SIMD_PREFETCH_H

#include "base/util.h"
#include "kernels/matmul/kernel.h"

enum { DG_LINES_AT_ONCE = 4 };

/* Asks for some lines of what is upcoming every `gap` steps of depth, so the requests are spread
 * evenly over a block and never hold up its own loads. */
typedef struct dg_prefetcher {
    uintptr_t next;
    int64_t spacing, advance; /* in bytes: between those lines, and from one time to the next */
    int64_t gap, countdown;
} dg_prefetcher;

/* For a block whose tiles take `n_steps` steps in all. */
static inline dg_prefetcher dg_plan_prefetch(dg_upcoming upcoming, int64_t n_steps)
{
    const int64_t group_bytes = (int64_t)DG_LINES_AT_ONCE * DG_CACHE_LINE;
    int64_t times = upcoming.rows * upcoming.row_bytes / group_bytes;
    if (times == 0)
        return (dg_prefetcher){.countdown = INT64_MAX};

    dg_prefetcher prefetcher = {
        .next = (uintptr_t)upcoming.data,
        .spacing = DG_CACHE_LINE,
        .advance = group_bytes,
        .gap = dg_max(dg_ceil_div(n_steps, times), 1),
        .countdown = 1,
    };
    if (upcoming.pitch > upcoming.row_bytes) { /* a long row at a time, or several short ones */
        bool is_long = upcoming.row_bytes >= group_bytes;
        prefetcher.spacing = is_long ? DG_CACHE_LINE : upcoming.pitch;
        prefetcher.advance = upcoming.pitch * (is_long ? 1 : DG_LINES_AT_ONCE);
    } else if (upcoming.in_streams) {
        prefetcher.spacing = times * DG_CACHE_LINE;
        prefetcher.advance = DG_CACHE_LINE;
    }
    return prefetcher;
}

/* A prefetch may aim past the end of an array, as a pointer may not: so they are numbers. */
DG_INLINE const void *dg_address(uintptr_t number)
{
    return (const void *)number; // NOLINT(performance-no-int-to-ptr)
}

/* Call at every step, with a copy of the prefetcher's countdown that can stay in a register. */
DG_INLINE void dg_prefetch_step(dg_prefetcher *prefetcher, int64_t *countdown)
{
    if (__builtin_expect(--*countdown != 0, 1))
        return;
#pragma GCC unroll 4
    for (int line = 0; line < DG_LINES_AT_ONCE; line++)
        __builtin_prefetch(dg_address(prefetcher->next + line * prefetcher->spacing), 0, 2);
    prefetcher->next += prefetcher->advance;
    *countdown = prefetcher->gap;
}

/* Runs some way ahead of a kernel's loads, to their `end`, and then goes on in what is read next.
 * It fills the first cache: requests for the second alone leave a core at two thirds of its
 * bandwidth. */
typedef struct dg_scout {
    uintptr_t next, end, afterwards;
} dg_scout;

DG_INLINE void dg_scout_step(dg_scout *scout, int64_t bytes)
{
    if (__builtin_expect(scout->next >= scout->end, 0))
        *scout = (dg_scout){scout->afterwards, UINTPTR_MAX};
#pragma GCC unroll 32
    for (int64_t at = 0; at < bytes; at += DG_CACHE_LINE)
        __builtin_prefetch(dg_address(scout->next + at));
    scout->next += bytes;
}

/* Starts the walks of the page table, each of which would hold up a scout for longer than its lead.
 */
DG_INLINE void dg_prefetch_pages(dg_upcoming upcoming)
{
    enum { PAGE_BYTES = 4096 };

    for (int64_t at = 0; at < upcoming.rows * upcoming.row_bytes; at += PAGE_BYTES)
        __builtin_prefetch(dg_address((uintptr_t)upcoming.data + at), 0, 2);
}

/* The cheaper way, for contiguous memory and many steps: an address in each of some equal parts of
 * it, which moves on by a line or less at every step. */
typedef struct dg_streams {
    uintptr_t next;
    int64_t spacing, advance;
} dg_streams;

/* If nothing is upcoming, it stays at `cached`. */
static inline dg_streams dg_plan_streams(dg_upcoming upcoming, const void *cached, int64_t n_steps,
                                         int count)
{
    int64_t bytes = upcoming.rows * upcoming.row_bytes / count;
    if (bytes == 0 || n_steps == 0)
        return (dg_streams){(uintptr_t)cached, 0, 0};
    return (dg_streams){(uintptr_t)upcoming.data, bytes,
                        dg_min(dg_ceil_div(bytes, n_steps), DG_CACHE_LINE)};
}

DG_INLINE void dg_streams_step(dg_streams *streams, int count)
{
#pragma GCC unroll 4
    for (int i = 0; i < count; i++)
        __builtin_prefetch(dg_address(streams->next + i * streams->spacing), 0, 2);
    streams->next += streams->advance;
}

DG_INLINE void dg_prefetch_row(const float *row, int64_t columns)
{
    for (int64_t column = 0; column < columns; column += DG_CACHE_LINE / sizeof *row)
        __builtin_prefetch(row + column);
}

/* Another core may hold the lines, and a task cannot end before its stores have. */
DG_INLINE void dg_claim_results(const dg_matmul_block *block, int64_t first_row, int64_t rows)
{
    const dg_finish *finish = block->finish;

    for (int64_t row = first_row; row < first_row + rows; row++) {
        for (int64_t column = 0; column < block->columns; column += DG_CACHE_LINE / sizeof(float))
            __builtin_prefetch(dg_row_of_c(finish, row) + column, 1);
        if (finish->epilogue.residual)
            dg_prefetch_row(finish->epilogue.residual + row * finish->epilogue.residual_stride,
                            block->columns);
    }
}

/* A tile's stores and its residual would wait for each line that is not in the cache. */
DG_INLINE void dg_prefetch_results(const dg_matmul_block *block, int64_t first_row, int rows)
{
    const dg_finish *finish = block->finish;

    for (int64_t row = first_row; block->results_are_far && row < first_row + rows; row++) {
        if (finish && finish->rounded)
            dg_prefetch_row((const void *)(finish->rounded + row * finish->rounded_stride),
                            block->columns / 2);
        else if (finish && finish->c != block->sums)
            dg_prefetch_row(dg_row_of_c(finish, row), block->columns);
        else if (!block->accumulate)
            dg_prefetch_row((const float *)block->sums + row * block->sums_stride, block->columns);
        if (finish && finish->epilogue.residual)
            dg_prefetch_row(finish->epilogue.residual + row * finish->epilogue.residual_stride,
                            block->columns);
    }
}

#endif
