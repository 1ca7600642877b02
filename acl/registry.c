#include "registry.h"

#include <pthread.h>
#include <search.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* A block covers its bytes, and a handle its one number. */
struct record {
    uintptr_t begin, end;
    enum kind kind;
    size_t size;
    void *contents; /* in the same allocation */
};

static struct {
    pthread_mutex_t lock;
    void *handles, *blocks; /* trees of records */
    uintptr_t last_handle;
    bool is_initialised;
} registry = {PTHREAD_MUTEX_INITIALIZER, .last_handle = (uintptr_t)1 << 62};

/* Records that overlap are equal, so an address finds the block around it. */
static int compare(const void *left, const void *right)
{
    const struct record *a = left, *b = right;

    if (a->begin >= b->end)
        return 1;
    return b->begin >= a->end ? -1 : 0;
}

/* ---- Under the lock ---- */

static struct record *find(void *const *tree, const void *key)
{
    struct record wanted = {(uintptr_t)key, (uintptr_t)key + 1};
    struct record **found = tfind(&wanted, tree, compare);
    return found ? *found : NULL;
}

static struct record *find_exactly(void *const *tree, enum kind kind, const void *key)
{
    struct record *record = find(tree, key);
    return record && record->kind == kind && record->begin == (uintptr_t)key ? record : NULL;
}

static bool insert(void **tree, struct record head, const void *contents)
{
    struct record *record = malloc(sizeof *record + head.size);
    if (!record)
        return false;

    *record = head;
    record->contents = record + 1;
    if (contents)
        memcpy(record->contents, contents, head.size);
    struct record **placed = tsearch(record, tree, compare);
    if (placed && *placed == record)
        return true;
    free(record);
    return false;
}

/* ---- Taking the lock ---- */

static bool fetch(void **tree, enum kind kind, const void *key, void *contents, bool removes)
{
    pthread_mutex_lock(&registry.lock);
    struct record *record = find_exactly(tree, kind, key);
    bool is_live = record != NULL;
    if (is_live && contents)
        memcpy(contents, record->contents, record->size);
    if (is_live && removes) {
        tdelete(record, tree, compare);
        free(record);
    }
    pthread_mutex_unlock(&registry.lock);
    return is_live;
}

void *registry_add(enum kind kind, const void *contents, size_t size)
{
    pthread_mutex_lock(&registry.lock);
    uintptr_t handle = registry.last_handle += _Alignof(max_align_t);
    bool added =
        insert(&registry.handles, (struct record){handle, handle + 1, kind, size}, contents);
    pthread_mutex_unlock(&registry.lock);
    return added ? (void *)handle : NULL;
}

bool registry_size(enum kind kind, const void *handle, size_t *size)
{
    pthread_mutex_lock(&registry.lock);
    const struct record *record = find_exactly(&registry.handles, kind, handle);
    if (record)
        *size = record->size;
    pthread_mutex_unlock(&registry.lock);
    return record != NULL;
}

bool registry_read(enum kind kind, const void *handle, void *contents)
{
    return fetch(&registry.handles, kind, handle, contents, false);
}

bool registry_write(enum kind kind, const void *handle, const void *contents)
{
    pthread_mutex_lock(&registry.lock);
    struct record *record = find_exactly(&registry.handles, kind, handle);
    if (record)
        memcpy(record->contents, contents, record->size);
    pthread_mutex_unlock(&registry.lock);
    return record != NULL;
}

bool registry_swap(enum kind kind, const void *handle, void *contents)
{
    pthread_mutex_lock(&registry.lock);
    struct record *record = find_exactly(&registry.handles, kind, handle);
    for (size_t i = 0; record && i < record->size; i++) {
        char *kept = (char *)record->contents + i, *given = (char *)contents + i, byte = *kept;
        *kept = *given;
        *given = byte;
    }
    pthread_mutex_unlock(&registry.lock);
    return record != NULL;
}

bool registry_remove(enum kind kind, const void *handle, void *contents)
{
    return fetch(&registry.handles, kind, handle, contents, true);
}

bool registry_add_block(enum kind kind, const void *block, size_t size)
{
    struct record head = {(uintptr_t)block, (uintptr_t)block + size, kind};

    pthread_mutex_lock(&registry.lock);
    bool added = insert(&registry.blocks, head, NULL);
    pthread_mutex_unlock(&registry.lock);
    return added;
}

bool registry_remove_block(enum kind kind, const void *block)
{
    return fetch(&registry.blocks, kind, block, NULL, true);
}

size_t registry_room(const void *address)
{
    pthread_mutex_lock(&registry.lock);
    const struct record *block = find(&registry.blocks, address);
    size_t room = block && (uintptr_t)address < block->end ? block->end - (uintptr_t)address : 0;
    pthread_mutex_unlock(&registry.lock);
    return room;
}

bool registry_set_initialised(bool is_initialised)
{
    pthread_mutex_lock(&registry.lock);
    bool was_initialised = registry.is_initialised;
    registry.is_initialised = is_initialised;
    pthread_mutex_unlock(&registry.lock);
    return was_initialised;
}
