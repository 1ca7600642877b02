/* Hands out ranges of an arena that does not exist yet, and so finds how large it must be. Each
 * call takes constant time, however many ranges are live. */
#ifndef DG_RUNTIME_OFFSETS_H
#define DG_RUNTIME_OFFSETS_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/queue.h>

/* Ranges and the gaps between them cover the arena. No two gaps are adjacent. */
typedef struct dg_arena_range {
    size_t offset, bytes;
    struct dg_arena_range *below, *above;
    bool is_gap;
    LIST_ENTRY(dg_arena_range) in_class;
} dg_arena_range;

enum { DG_SIZE_CLASSES = 64 };

typedef struct dg_offsets {
    dg_arena_range *ranges; /* room for all that the calls will make */
    size_t n_ranges;
    dg_arena_range *top;
    size_t end;
    /* If set, a range is reused only at its own size, so each thread finds its part of it in its
     * own cache. Gaps may then be adjacent. */
    bool keeps_sizes;
    LIST_HEAD(, dg_arena_range) gaps[DG_SIZE_CLASSES]; /* by the highest bit of their size */
} dg_offsets;

/* For at most `n_takes` calls of dg_offsets_take. False if memory is short. */
bool dg_offsets_create(dg_offsets *offsets, size_t n_takes);
void dg_offsets_free(dg_offsets *offsets);

/* Takes a small gap that fits, aligned to a cache line. `bytes` is above 0, and it and `end` are
 * below 2^62. */
dg_arena_range *dg_offsets_take(dg_offsets *offsets, size_t bytes);
void dg_offsets_give_back(dg_offsets *offsets, dg_arena_range *range);

#endif
