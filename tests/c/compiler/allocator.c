#include "allocator.h"

#include "base/map.h"
#include "base/memory.h"
#include "base/scratch.h"

#include <errno.h>
#include <jansson.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define WRAPPED(name) __typeof__(name) __wrap_##name, __real_##name

WRAPPED(malloc);
WRAPPED(calloc);
WRAPPED(reallocarray);
WRAPPED(posix_memalign);
WRAPPED(free);
WRAPPED(mmap);
WRAPPED(munmap);
WRAPPED(fdopen);
WRAPPED(fopencookie);
WRAPPED(json_loadb);
WRAPPED(dg_grow);
WRAPPED(dg_scratch_take);
WRAPPED(dg_map_put);
WRAPPED(dg_map_put_name);
WRAPPED(dg_arena_alloc);
WRAPPED(dg_arena_copy);
WRAPPED(dg_arena_strndup);
WRAPPED(dg_arena_printf);
WRAPPED(dg_arena_vprintf);

static struct held held;
static bool (*watcher)(int64_t number);
static int64_t n_watched;
static bool is_parsing_json;

struct held memory_held(void)
{
    return held;
}

void watch_allocations(bool (*should_fail)(int64_t number))
{
    watcher = should_fail;
    n_watched = 0;
}

static bool fails(void)
{
    if (!watcher || !watcher(n_watched++))
        return false;
    errno = ENOMEM;
    return true;
}

/* `sign` is 1 for a block that comes, and -1 for one that goes. */
static void *count_block(void *block, int sign)
{
    if (block) {
        held.count += sign;
        held.bytes += sign * (int64_t)malloc_usable_size(block);
    }
    return block;
}

/* ---- The C library ---- */

void *__wrap_malloc(size_t size)
{
    return fails() ? NULL : count_block(__real_malloc(size), 1);
}

void *__wrap_calloc(size_t count, size_t size)
{
    return fails() ? NULL : count_block(__real_calloc(count, size), 1);
}

void *__wrap_reallocarray(void *old, size_t count, size_t size)
{
    return fails() ? NULL : count_block(__real_reallocarray(count_block(old, -1), count, size), 1);
}

int __wrap_posix_memalign(void **block, size_t alignment, size_t size)
{
    int error = fails() ? ENOMEM : __real_posix_memalign(block, alignment, size);
    if (!error)
        count_block(*block, 1);
    return error;
}

void __wrap_free(void *block)
{
    __real_free(count_block(block, -1));
}

void *__wrap_mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
    void *start = fails() ? MAP_FAILED : __real_mmap(address, size, protection, flags, fd, offset);
    held.count += start != MAP_FAILED;
    return start;
}

int __wrap_munmap(void *start, size_t size)
{
    held.count--;
    return __real_munmap(start, size);
}

FILE *__wrap_fdopen(int fd, const char *mode)
{
    return fails() ? NULL : __real_fdopen(fd, mode);
}

FILE *__wrap_fopencookie(void *cookie, const char *mode, cookie_io_functions_t functions)
{
    return fails() ? NULL : __real_fopencookie(cookie, mode, functions);
}

/* ---- jansson ---- */

json_t *__wrap_json_loadb(const char *text, size_t size, size_t flags, json_error_t *error)
{
    is_parsing_json = true;
    json_t *json = __real_json_loadb(text, size, flags, error);
    is_parsing_json = false;
    return json;
}

/* jansson 2.14 doubles a buffer for a long token, and carries on without a character if it can't.
 * No caller can guard against that, so those sizes are spared. */
static void *allocate_for_jansson(size_t size)
{
    bool may_be_token = is_parsing_json && size >= 32 && (size & (size - 1)) == 0;
    return may_be_token ? count_block(__real_malloc(size), 1) : __wrap_malloc(size);
}

__attribute__((constructor)) static void take_over_jansson(void)
{
    json_set_alloc_funcs(allocate_for_jansson, __wrap_free);
}

/* ---- Dougong's containers ---- */

/* A watched list gets no spare room, so it moves whenever it grows. */
bool __wrap_dg_grow(void *items, size_t *capacity, size_t needed, size_t item_size)
{
    bool grows = needed > *capacity;
    bool has_room = __real_dg_grow(items, capacity, needed, item_size);

    if (watcher && grows && has_room)
        *capacity = needed;
    return has_room;
}

void *__wrap_dg_scratch_take(dg_scratch *scratch, size_t bytes)
{
    return fails() ? NULL : __real_dg_scratch_take(scratch, bytes);
}

bool __wrap_dg_map_put(dg_map *map, const void *key, size_t size, void *value)
{
    return !fails() && __real_dg_map_put(map, key, size, value);
}

bool __wrap_dg_map_put_name(dg_map *map, const char *name, void *value)
{
    return !fails() && __real_dg_map_put_name(map, name, value);
}

void *__wrap_dg_arena_alloc(dg_arena *arena, size_t count, size_t size)
{
    return fails() ? NULL : __real_dg_arena_alloc(arena, count, size);
}

void *__wrap_dg_arena_copy(dg_arena *arena, const void *items, size_t count, size_t size)
{
    return fails() ? NULL : __real_dg_arena_copy(arena, items, count, size);
}

char *__wrap_dg_arena_strndup(dg_arena *arena, const char *text, size_t length)
{
    return fails() ? NULL : __real_dg_arena_strndup(arena, text, length);
}

char *__wrap_dg_arena_vprintf(dg_arena *arena, const char *format, va_list args)
{
    return fails() ? NULL : __real_dg_arena_vprintf(arena, format, args);
}

char *__wrap_dg_arena_printf(dg_arena *arena, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = __wrap_dg_arena_vprintf(arena, format, args);
    va_end(args);
    return text;
}
