#include "base/map.h"

#include "base/hash.h"

#include <stdlib.h>
#include <string.h>

struct dg_map_entry {
    const void *key; /* NULL marks a free entry */
    size_t size;
    uint64_t hash;
    void *value;
};

static uint64_t hash_bytes(const void *bytes, size_t size)
{
    return dg_short_hash(dg_hash(DG_EMPTY_HASH, bytes, size));
}

/* The key's entry, or the free one where it belongs. */
static struct dg_map_entry *find(const dg_map *map, const void *key, size_t size, uint64_t hash)
{
    for (size_t i = hash;; i++) {
        struct dg_map_entry *entry = &map->entries[i & (map->capacity - 1)];
        if (!entry->key)
            return entry;
        if (entry->hash == hash && entry->size == size && memcmp(entry->key, key, size) == 0)
            return entry;
    }
}

static bool grow(dg_map *map)
{
    dg_map grown = {.count = map->count, .capacity = map->capacity ? 2 * map->capacity : 16};
    grown.entries = calloc(grown.capacity, sizeof *grown.entries);
    if (!grown.entries)
        return false;

    for (size_t i = 0; i < map->capacity; i++) {
        const struct dg_map_entry *entry = &map->entries[i];
        if (entry->key)
            *find(&grown, entry->key, entry->size, entry->hash) = *entry;
    }
    free(map->entries);
    *map = grown;
    return true;
}

void *dg_map_get(const dg_map *map, const void *key, size_t size)
{
    return map->count ? find(map, key, size, hash_bytes(key, size))->value : NULL;
}

bool dg_map_put(dg_map *map, const void *key, size_t size, void *value)
{
    if (2 * map->count >= map->capacity && !grow(map))
        return false;

    uint64_t hash = hash_bytes(key, size);
    struct dg_map_entry *entry = find(map, key, size, hash);
    map->count += !entry->key;
    *entry = (struct dg_map_entry){key, size, hash, value};
    return true;
}

void *dg_map_get_name(const dg_map *map, const char *name)
{
    return dg_map_get(map, name, strlen(name));
}

bool dg_map_put_name(dg_map *map, const char *name, void *value)
{
    return dg_map_put(map, name, strlen(name), value);
}

void dg_map_free(dg_map *map)
{
    free(map->entries);
    *map = (dg_map){0};
}
