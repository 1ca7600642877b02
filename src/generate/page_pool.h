/* The memory of a KV cache: numbered pages, each with a part in every layer's array. What a page
 * holds is PagedAttention's business. */
#ifndef DG_GENERATE_PAGE_POOL_H
#define DG_GENERATE_PAGE_POOL_H

#include "base/budget.h"
#include "base/memory.h"

typedef struct dg_pool_layer {
    char *memory; /* an anonymous mapping, which moves as it grows */
    size_t mapped_bytes, page_bytes;
} dg_pool_layer;

/* One that is zeroed but for its budget is ready for layers. */
typedef struct dg_page_pool {
    dg_budget *budget; /* counts the pages that have users */
    DG_LIST(dg_pool_layer) layers;
    size_t page_bytes;       /* in all the layers */
    DG_LIST(int32_t) users;  /* for each page */
    DG_LIST(int32_t) unused; /* a stack */
    size_t n_resident;       /* so many at its top have not been given back to the system */
} dg_page_pool;

/* Only before the first page is taken. False if memory is short. */
bool dg_page_pool_add_layer(dg_page_pool *pool, size_t page_bytes);
void dg_page_pool_free(dg_page_pool *pool);

/* Gives a page with one user. */
dg_status dg_page_take(dg_page_pool *pool, int32_t *page, dg_error *err);
void dg_page_share(dg_page_pool *pool, int32_t page);
void dg_page_release(dg_page_pool *pool, int32_t page);
/* If the page has other users, exchanges it for a copy. */
dg_status dg_page_make_private(dg_page_pool *pool, int32_t *page, dg_error *err);

static inline size_t dg_page_pool_bytes(const dg_page_pool *pool)
{
    return (pool->users.count - pool->unused.count) * pool->page_bytes;
}

#endif
