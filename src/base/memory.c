#include "base/memory.h"

#include "base/budget.h"

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20, FEW_HUGE_PAGES = 6, ARENA_BLOCK = 64 << 10 };

/* Whole huge pages only, so that the edges cost no memory. It is mere advice. */
static void advise_huge_pages(char *buffer, size_t bytes)
{
    size_t lead = -(uintptr_t)buffer % HUGE_PAGE;
    madvise(buffer + lead, (bytes - lead) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
}

/* A buffer of a few huge pages is aligned to them. A larger one has little to gain by that, and
 * glibc would map it afresh each time, where it reuses the pages of an unaligned one. That matters
 * for a large result, which each run allocates. */
void *dg_buffer_alloc(size_t bytes)
{
    bool is_aligned = bytes >= HUGE_PAGE && bytes < (size_t)FEW_HUGE_PAGES * HUGE_PAGE;
    void *buffer = NULL;

    if (posix_memalign(&buffer, is_aligned ? HUGE_PAGE : DG_CACHE_LINE, bytes ? bytes : 1) != 0)
        return NULL;
    if (bytes >= HUGE_PAGE)
        advise_huge_pages(buffer, bytes);
    return buffer;
}

struct dg_arena_block {
    struct dg_arena_block *next;
    size_t used, size;
    alignas(max_align_t) char bytes[];
};

static struct dg_arena_block *add_block(dg_arena *arena, size_t bytes)
{
    /* A large request gets a block of its own, behind the one that is being filled. */
    bool large = bytes > ARENA_BLOCK / 4;
    size_t size = large ? bytes : ARENA_BLOCK;
    if (!dg_budget_take(arena->budget, size))
        return NULL;

    struct dg_arena_block *block = calloc(1, sizeof *block + size);
    if (!block) {
        dg_budget_give_back(arena->budget, size);
        return NULL;
    }

    struct dg_arena_block **link = large && arena->blocks ? &arena->blocks->next : &arena->blocks;
    block->size = size;
    block->next = *link;
    *link = block;
    return block;
}

void *dg_arena_alloc(dg_arena *arena, size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > INT64_MAX / 2)
        return NULL;
    bytes = (size_t)dg_round_up((int64_t)bytes, alignof(max_align_t));

    struct dg_arena_block *block = arena->blocks;
    if (!block || block->size - block->used < bytes)
        block = add_block(arena, bytes);
    if (!block)
        return NULL;
    block->used += bytes;
    return block->bytes + block->used - bytes;
}

void *dg_arena_copy(dg_arena *arena, const void *items, size_t count, size_t size)
{
    void *copy = dg_arena_alloc(arena, count, size);
    return copy && count ? memcpy(copy, items, count * size) : copy;
}

char *dg_arena_strndup(dg_arena *arena, const char *text, size_t length)
{
    char *copy = dg_arena_alloc(arena, length + 1, 1);
    return copy && length ? memcpy(copy, text, length) : copy;
}

char *dg_arena_vprintf(dg_arena *arena, const char *format, va_list args)
{
    va_list again;
    va_copy(again, args);
    size_t size = (size_t)vsnprintf(NULL, 0, format, args) + 1;
    char *text = dg_arena_alloc(arena, size, 1);
    if (text)
        vsnprintf(text, size, format, again);
    va_end(again);
    return text;
}

char *dg_arena_printf(dg_arena *arena, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = dg_arena_vprintf(arena, format, args);
    va_end(args);
    return text;
}

void dg_arena_free(dg_arena *arena)
{
    while (arena->blocks) {
        struct dg_arena_block *next = arena->blocks->next;
        dg_budget_give_back(arena->budget, arena->blocks->size);
        free(arena->blocks);
        arena->blocks = next;
    }
}

bool dg_grow(void *items, size_t *capacity, size_t needed, size_t item_size)
{
    if (needed <= *capacity)
        return true;

    void *array;
    size_t grown = needed < 8 ? 8 : needed + needed / 2;
    memcpy(&array, items, sizeof array);
    array = reallocarray(array, grown, item_size);
    if (!array)
        return false;
    memcpy(items, &array, sizeof array);
    *capacity = grown;
    return true;
}
