#include "base/sort.h"

#include <stdlib.h>
#include <string.h>

enum { LONGEST_RUN = 1 << 18 }; /* that qsort_r takes whole, in some tens of milliseconds */

static void merge(const dg_sorter *sorter, char *to, const char *right, const char *end)
{
    size_t size = sorter->size;
    const char *left = memcpy(sorter->spare, to, (size_t)(right - to));

    for (; to < right && right < end; to += size) {
        const char **next = sorter->compare(left, right, sorter->context) <= 0 ? &left : &right;
        memcpy(to, *next, size);
        *next += size;
    }
    memcpy(to, left, (size_t)(right - to));
}

void dg_sort(const dg_sorter *sorter, void *elements, size_t count)
{
    char *first = elements, *middle = first + count / 2 * sorter->size;

    if (dg_watch_has_stopped(sorter->watch, sorter->worker))
        return;
    if (count <= LONGEST_RUN) {
        qsort_r(elements, count, sorter->size, sorter->compare, sorter->context);
        return;
    }
    dg_sort(sorter, first, count / 2);
    dg_sort(sorter, middle, count - count / 2);
    if (!dg_watch_has_stopped(sorter->watch, sorter->worker))
        merge(sorter, first, middle, first + count * sorter->size);
}
