#include "generate/page_pool.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    FIRST_CAPACITY = 16,
    MOST_RESIDENT = 8, /* unused pages that are kept, so that the next ones cost no page faults */
};

bool dg_page_pool_add_layer(dg_page_pool *pool, size_t page_bytes)
{
    pool->page_bytes += page_bytes;
    return DG_LIST_PUSH(&pool->layers, (dg_pool_layer){.page_bytes = page_bytes});
}

void dg_page_pool_free(dg_page_pool *pool)
{
    for (size_t i = 0; i < pool->layers.count; i++) {
        if (pool->layers.at[i].memory)
            munmap(pool->layers.at[i].memory, pool->layers.at[i].mapped_bytes);
    }
    free(pool->layers.at);
    free(pool->users.at);
    free(pool->unused.at);
}

static bool map_layer(dg_pool_layer *layer, size_t capacity)
{
    size_t bytes;
    if (__builtin_mul_overflow(capacity, layer->page_bytes, &bytes))
        return false;
    bytes += bytes == 0; /* another pipeline stage's layer is empty, but needs an address */

    void *memory = layer->memory ? mremap(layer->memory, layer->mapped_bytes, bytes, MREMAP_MAYMOVE)
                                 : mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        return false;
    layer->memory = memory;
    layer->mapped_bytes = bytes;
    return true;
}

/* Pages cost nothing until they are touched, and doubling seldom changes the graph's shapes. */
static bool grow(dg_page_pool *pool)
{
    size_t before = pool->users.count;
    size_t capacity = before ? 2 * before : FIRST_CAPACITY;

    if (capacity > INT32_MAX || !DG_LIST_RESERVE(&pool->users, capacity - before) ||
        !DG_LIST_RESERVE(&pool->unused, capacity))
        return false;
    for (size_t i = 0; i < pool->layers.count; i++) {
        if (!map_layer(&pool->layers.at[i], capacity))
            return false;
    }
    for (size_t page = capacity; page > before; page--)
        pool->unused.at[pool->unused.count++] = (int32_t)page - 1;
    pool->users.count = capacity;
    return true;
}

dg_status dg_page_take(dg_page_pool *pool, int32_t *page, dg_error *err)
{
    if (pool->unused.count == 0 && !grow(pool))
        return dg_fail(err, DG_ERR_MEMORY, "out of memory for the KV cache");

    dg_budget budget = *pool->budget; /* a copy, so that no later message tells of this refusal */
    if (!dg_budget_take(&budget, pool->page_bytes))
        return dg_budget_explain(
            &budget, dg_fail(err, DG_ERR_MEMORY, "out of memory for the KV cache"), err);
    dg_budget_add(pool->budget, pool->page_bytes);

    *page = pool->unused.at[--pool->unused.count];
    pool->users.at[*page] = 1;
    pool->n_resident -= pool->n_resident > 0;
    return DG_OK;
}

void dg_page_share(dg_page_pool *pool, int32_t page)
{
    pool->users.at[page]++;
}

static char *part_of(const dg_pool_layer *layer, int32_t page)
{
    return layer->memory + (size_t)page * layer->page_bytes;
}

/* All but the edges that it shares with its neighbours. */
static void give_back(const dg_page_pool *pool, int32_t page)
{
    size_t unit = (size_t)sysconf(_SC_PAGESIZE);

    for (size_t i = 0; i < pool->layers.count; i++) {
        const dg_pool_layer *layer = &pool->layers.at[i];
        char *part = part_of(layer, page);
        size_t lead = -(uintptr_t)part % unit;
        if (lead < layer->page_bytes)
            madvise(part + lead, (layer->page_bytes - lead) / unit * unit, MADV_DONTNEED);
    }
}

void dg_page_release(dg_page_pool *pool, int32_t page)
{
    if (--pool->users.at[page] > 0)
        return;
    dg_budget_give_back(pool->budget, pool->page_bytes);
    pool->unused.at[pool->unused.count++] = page;
    if (pool->n_resident < MOST_RESIDENT)
        pool->n_resident++;
    else
        give_back(pool, pool->unused.at[pool->unused.count - 1 - MOST_RESIDENT]);
}

dg_status dg_page_make_private(dg_page_pool *pool, int32_t *page, dg_error *err)
{
    int32_t shared = *page;

    if (pool->users.at[shared] == 1)
        return DG_OK;
    if (dg_page_take(pool, page, err) != DG_OK)
        return err->status;
    for (size_t i = 0; i < pool->layers.count; i++) {
        const dg_pool_layer *layer = &pool->layers.at[i];
        memcpy(part_of(layer, *page), part_of(layer, shared), layer->page_bytes);
    }
    dg_page_release(pool, shared);
    return DG_OK;
}
