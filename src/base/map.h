/* A hash map from byte strings to pointers. It does not copy keys: they must outlive it. */
#ifndef DG_BASE_MAP_H
#define DG_BASE_MAP_H

#include <stdbool.h>
#include <stddef.h>

/* A zeroed map is empty and ready. */
typedef struct dg_map {
    struct dg_map_entry *entries;
    size_t count, capacity;
} dg_map;

/* NULL if the key is absent. */
void *dg_map_get(const dg_map *map, const void *key, size_t size);
/* Adds or replaces; false if memory is short. */
bool dg_map_put(dg_map *map, const void *key, size_t size, void *value);

/* The same, for C strings. */
void *dg_map_get_name(const dg_map *map, const char *name);
bool dg_map_put_name(dg_map *map, const char *name, void *value);

void dg_map_free(dg_map *map);

#endif
