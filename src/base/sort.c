#include "base/sort.h"

#include <stdlib.h>
#include <string.h>

enum { LONGEST_RUN = 1 << 18 }; /* that qsort_r takes whole, in some tens of milliseconds */
enum { DIGITS = 256 };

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

static void sort_by_digit(const dg_keyed *from, dg_keyed *to, int64_t count, uint64_t lowest,
                          int shift)
{
    int64_t places[DIGITS] = {0};

    for (int64_t i = 0; i < count; i++)
        places[((from[i].key - lowest) >> shift) % DIGITS]++;
    for (int64_t digit = 0, next = 0; digit < DIGITS; digit++) {
        int64_t n_with_digit = places[digit];
        places[digit] = next;
        next += n_with_digit;
    }
    for (int64_t i = 0; i < count; i++)
        to[places[((from[i].key - lowest) >> shift) % DIGITS]++] = from[i];
}

dg_keyed *dg_sort_by_key(dg_keyed *items, dg_keyed *spare, int64_t count, dg_watch *watch,
                         int worker)
{
    uint64_t lowest = UINT64_MAX, varying = 0;

    for (int64_t i = 0; i < count; i++)
        lowest = items[i].key < lowest ? items[i].key : lowest;
    for (int64_t i = 0; i < count; i++)
        varying |= items[i].key - lowest;
    while (varying && !dg_watch_has_stopped(watch, worker)) {
        int shift = __builtin_ctzll(varying);
        dg_keyed *sorted = spare;

        sort_by_digit(items, sorted, count, lowest, shift);
        varying &= ~((uint64_t)(DIGITS - 1) << shift);
        spare = items;
        items = sorted;
    }
    return items;
}
