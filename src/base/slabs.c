#include "base/slabs.h"

#include <stdlib.h>

enum { LARGEST_SLAB = 128 << 20, MOST_ON_HUGE_PAGES = 96 << 20 };

/* Huge pages make a run 1 to 3% faster. But a virtual machine hands its free ones back to the host,
 * and getting them again can triple the time of a load, so only the first slabs ask for them. */
static void *allocate(const dg_slabs *slabs, size_t bytes)
{
    return slabs->taken <= MOST_ON_HUGE_PAGES ? dg_buffer_alloc(bytes)
                                              : aligned_alloc(DG_CACHE_LINE, bytes);
}

static void *add_slab(dg_slabs *slabs, size_t bytes)
{
    void *slab = DG_LIST_RESERVE(&slabs->all, 1) ? allocate(slabs, bytes) : NULL;
    if (slab)
        slabs->all.at[slabs->all.count++] = slab;
    return slab;
}

/* Slabs grow with what has been taken, so a small model pays for no huge page that it can't fill.
 */
void *dg_slabs_take(dg_slabs *slabs, size_t bytes)
{
    bytes = (size_t)dg_round_up(dg_max((int64_t)bytes, 1), DG_CACHE_LINE);
    slabs->taken += bytes;
    if (bytes > slabs->left) {
        size_t slab_bytes = (size_t)dg_min((int64_t)slabs->taken, LARGEST_SLAB);
        if (bytes > slab_bytes / 4)
            return add_slab(slabs, bytes);

        char *slab = add_slab(slabs, slab_bytes);
        if (!slab)
            return NULL;
        slabs->next = slab;
        slabs->left = slab_bytes;
    }
    slabs->next += bytes;
    slabs->left -= bytes;
    return slabs->next - bytes;
}

void dg_slabs_free(dg_slabs *slabs)
{
    for (size_t i = 0; i < slabs->all.count; i++)
        free(slabs->all.at[i]);
    free(slabs->all.at);
}
