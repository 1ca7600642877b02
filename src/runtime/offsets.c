#include "runtime/offsets.h"

#include "base/util.h"

#include <stdlib.h>

/* How many gaps of a class are compared. Only a very wide graph has more. */
enum { MOST_CANDIDATES = 32 };

bool dg_offsets_create(dg_offsets *offsets, size_t n_takes)
{
    *offsets = (dg_offsets){calloc(n_takes + 1, sizeof *offsets->ranges)};
    return offsets->ranges;
}

void dg_offsets_free(dg_offsets *offsets)
{
    free(offsets->ranges);
}

static int class_of(size_t bytes)
{
    return DG_SIZE_CLASSES - 1 - __builtin_clzll(bytes);
}

static void list_gap(dg_offsets *offsets, dg_arena_range *range)
{
    range->is_gap = true;
    LIST_INSERT_HEAD(&offsets->gaps[class_of(range->bytes)], range, in_class);
}

static void unlist_gap(dg_arena_range *range)
{
    range->is_gap = false;
    LIST_REMOVE(range, in_class);
}

static bool fits_better(const dg_arena_range *gap, const dg_arena_range *best)
{
    return !best || gap->bytes < best->bytes ||
           (gap->bytes == best->bytes && gap->offset < best->offset);
}

/* NULL if none fits. */
static dg_arena_range *find_gap(const dg_offsets *offsets, size_t bytes)
{
    dg_arena_range *best = NULL;

    for (int bit = class_of(bytes); !best && (offsets->end >> bit) > 0; bit++) {
        dg_arena_range *gap = LIST_FIRST(&offsets->gaps[bit]);
        for (int i = 0; gap && i < MOST_CANDIDATES; i++, gap = LIST_NEXT(gap, in_class)) {
            if (offsets->keeps_sizes && gap->bytes == bytes)
                return gap;
            if (!offsets->keeps_sizes && gap->bytes >= bytes && fits_better(gap, best))
                best = gap;
        }
    }
    return best;
}

/* `below` is NULL only for the first range. */
static dg_arena_range *add_above(dg_offsets *offsets, dg_arena_range *below, size_t bytes)
{
    dg_arena_range *range = &offsets->ranges[offsets->n_ranges++];

    *range = (dg_arena_range){.bytes = bytes, .below = below};
    if (below) {
        range->offset = below->offset + below->bytes;
        range->above = below->above;
        below->above = range;
    }
    *(range->above ? &range->above->below : &offsets->top) = range;
    return range;
}

dg_arena_range *dg_offsets_take(dg_offsets *offsets, size_t bytes)
{
    bytes = (size_t)dg_round_up((int64_t)bytes, DG_CACHE_LINE);

    dg_arena_range *range = find_gap(offsets, bytes);
    if (!range && !offsets->keeps_sizes && offsets->top && offsets->top->is_gap)
        range = offsets->top; /* it can be stretched to fit */
    if (range)
        unlist_gap(range);
    else
        range = add_above(offsets, offsets->top, bytes);

    size_t available = range->bytes;
    range->bytes = bytes;
    if (available > bytes)
        list_gap(offsets, add_above(offsets, range, available - bytes));
    if (offsets->end < range->offset + bytes)
        offsets->end = range->offset + bytes;
    return range;
}

static void absorb_above(dg_offsets *offsets, dg_arena_range *range)
{
    range->bytes += range->above->bytes;
    range->above = range->above->above;
    *(range->above ? &range->above->below : &offsets->top) = range;
}

void dg_offsets_give_back(dg_offsets *offsets, dg_arena_range *range)
{
    if (!offsets->keeps_sizes && range->above && range->above->is_gap) {
        unlist_gap(range->above);
        absorb_above(offsets, range);
    }
    if (!offsets->keeps_sizes && range->below && range->below->is_gap) {
        range = range->below;
        unlist_gap(range);
        absorb_above(offsets, range);
    }
    list_gap(offsets, range);
}
