#include "base/scratch.h"

#include "base/budget.h"
#include "base/memory.h"

#include <stdalign.h>
#include <stdlib.h>

struct dg_scratch_overflow {
    struct dg_scratch_overflow *next;
    alignas(DG_CACHE_LINE) char bytes[];
};

void *dg_scratch_take(dg_scratch *scratch, size_t bytes)
{
    if (bytes > INT64_MAX / 2 || !dg_budget_take(scratch->budget, bytes))
        return NULL;

    size_t start = scratch->taken;
    size_t end = start + (size_t)dg_round_up((int64_t)bytes, DG_CACHE_LINE);
    if (scratch->bytes && end <= scratch->capacity) {
        scratch->taken = end;
        return scratch->bytes + start;
    }

    struct dg_scratch_overflow *extra = dg_buffer_alloc(sizeof *extra + bytes);
    if (!extra)
        return NULL;
    extra->next = scratch->extras;
    scratch->extras = extra;
    scratch->taken = end;
    return extra->bytes;
}

void dg_scratch_reset(dg_scratch *scratch)
{
    size_t needed = scratch->taken;

    scratch->taken = 0;
    scratch->budget = NULL;
    if (!scratch->extras)
        return;
    dg_scratch_free(scratch);
    scratch->bytes = dg_buffer_alloc(needed);
    scratch->capacity = scratch->bytes ? needed : 0;
}

void dg_scratch_free(dg_scratch *scratch)
{
    while (scratch->extras) {
        struct dg_scratch_overflow *next = scratch->extras->next;
        free(scratch->extras);
        scratch->extras = next;
    }
    free(scratch->bytes);
    *scratch = (dg_scratch){0};
}
