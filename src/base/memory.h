/* Tensor buffers, arenas and growing arrays. Whatever allocates gives NULL or false if it can't. */
#ifndef DG_BASE_MEMORY_H
#define DG_BASE_MEMORY_H

#include "base/util.h"

#include <stdarg.h>
#include <stdbool.h>

/* Uninitialised and aligned to a cache line; on huge pages when it is large. Never NULL for a size
 * of 0 alone. Release it with free(). */
void *dg_buffer_alloc(size_t bytes);

/* Memory that is released all at once. A zeroed arena is empty and ready. */
typedef struct dg_arena {
    struct dg_arena_block *blocks;
    struct dg_budget *budget; /* that counts them; or NULL */
} dg_arena;

/* Zeroed. */
void *dg_arena_alloc(dg_arena *arena, size_t count, size_t size);
void *dg_arena_copy(dg_arena *arena, const void *items, size_t count, size_t size);
char *dg_arena_strndup(dg_arena *arena, const char *text, size_t length);
char *dg_arena_printf(dg_arena *arena, const char *format, ...) DG_PRINTF(2, 3);
char *dg_arena_vprintf(dg_arena *arena, const char *format, va_list args) DG_PRINTF(2, 0);
void dg_arena_free(dg_arena *arena);

/* A growing array. A zeroed one is empty; release it with free(list.at). */
#define DG_LIST(type)           \
    struct {                    \
        type *at;               \
        size_t count, capacity; \
    }

/* Makes room for `extra` more items. */
#define DG_LIST_RESERVE(list, extra) \
    dg_grow(&(list)->at, &(list)->capacity, (list)->count + (extra), sizeof *(list)->at)

#define DG_LIST_PUSH(list, item) \
    (DG_LIST_RESERVE(list, 1) && ((list)->at[(list)->count++] = (item), true))

/* `items` is the address of the array's pointer. */
bool dg_grow(void *items, size_t *capacity, size_t needed, size_t item_size);

#endif
