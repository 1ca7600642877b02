/* Sorting that a watch can stop. */
#ifndef DG_BASE_SORT_H
#define DG_BASE_SORT_H

#include "base/watch.h"

typedef struct dg_sorter {
    size_t size; /* of an element */
    int (*compare)(const void *a, const void *b, void *context);
    void *context;
    void *spare; /* room for half the elements */
    dg_watch *watch;
    int worker;
} dg_sorter;

/* As qsort_r. If the watch stops, the elements are all there, but in no order. */
void dg_sort(const dg_sorter *sorter, void *elements, size_t count);

typedef struct dg_keyed {
    uint64_t key;
    int64_t index;
} dg_keyed;

/* A radix sort, in which equal keys keep their order. Gives whichever of the two arrays, each of
 * `count`, then holds the items. The watch stops it as above. */
dg_keyed *dg_sort_by_key(dg_keyed *items, dg_keyed *spare, int64_t count, dg_watch *watch,
                         int worker);

#endif
