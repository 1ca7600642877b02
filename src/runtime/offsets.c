#include "runtime/offsets.h"

#include <stdlib.h>
#include <string.h>

struct dg_gap {
    size_t begin, end;
};

static size_t padded(size_t bytes)
{
    return (size_t)dg_round_up((int64_t)bytes, DG_CACHE_LINE);
}

static size_t size_of(const struct dg_gap *gap)
{
    return gap->end - gap->begin;
}

static void remove_gap(dg_offsets *offsets, struct dg_gap *gap)
{
    const struct dg_gap *last = &offsets->gaps.at[--offsets->gaps.count];
    memmove(gap, gap + 1, (size_t)(last - gap) * sizeof *gap);
}

bool dg_offsets_take(dg_offsets *offsets, size_t bytes, size_t *offset)
{
    struct dg_gap *best = NULL;
    size_t count = offsets->gaps.count;

    bytes = padded(bytes);
    for (size_t i = 0; i < count; i++) {
        struct dg_gap *gap = &offsets->gaps.at[i];
        if (size_of(gap) >= bytes && (!best || size_of(gap) < size_of(best)))
            best = gap;
    }
    /* A gap at the very end can be stretched to fit. */
    if (!best && count > 0 && offsets->gaps.at[count - 1].end == offsets->end)
        best = &offsets->gaps.at[count - 1];

    *offset = best ? best->begin : offsets->end;
    if (best) {
        best->begin += bytes;
        if (best->begin >= best->end)
            remove_gap(offsets, best);
    }
    if (offsets->end < *offset + bytes)
        offsets->end = *offset + bytes;
    return offsets->end < INT64_MAX / 2;
}

bool dg_offsets_give_back(dg_offsets *offsets, size_t offset, size_t bytes)
{
    if (bytes == 0)
        return true;
    if (!DG_LIST_RESERVE(&offsets->gaps, 1))
        return false;

    struct dg_gap *gaps = offsets->gaps.at;
    size_t i = offsets->gaps.count++;
    for (; i > 0 && gaps[i - 1].begin > offset; i--)
        gaps[i] = gaps[i - 1];
    gaps[i] = (struct dg_gap){offset, offset + padded(bytes)};

    if (i + 1 < offsets->gaps.count && gaps[i].end == gaps[i + 1].begin) {
        gaps[i].end = gaps[i + 1].end;
        remove_gap(offsets, &gaps[i + 1]);
    }
    if (i > 0 && gaps[i - 1].end == gaps[i].begin) {
        gaps[i - 1].end = gaps[i].end;
        remove_gap(offsets, &gaps[i]);
    }
    return true;
}

void dg_offsets_free(dg_offsets *offsets)
{
    free(offsets->gaps.at);
}
