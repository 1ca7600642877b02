#include "base/results.h"

#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { SMALL = 1 << 10, LARGE = 128 << 10, MOST_KEPT = 256 << 20 };
/* Large blocks come in four sizes for each doubling, so that a growing KV cache finds one too. */
enum { CLASSES_PER_OCTAVE = 4, N_SLOTS = 128 };

/* Each is 0, or a block's address with its class in the bits that alignment leaves free. */
static atomic_uintptr_t slots[N_SLOTS];
static atomic_int n_keepers;

static size_t bytes_of_class(int size_class)
{
    size_t step = (size_t)LARGE / CLASSES_PER_OCTAVE << size_class / CLASSES_PER_OCTAVE;
    return step * (size_t)(CLASSES_PER_OCTAVE + size_class % CLASSES_PER_OCTAVE);
}

static int class_that_holds(size_t bytes)
{
    int size_class = 0;

    while (bytes_of_class(size_class) < bytes)
        size_class++;
    return size_class;
}

static int class_in(uintptr_t slot)
{
    return (int)(slot % DG_CACHE_LINE);
}

static void *block_in(uintptr_t slot)
{
    return (void *)(slot - slot % DG_CACHE_LINE);
}

/* malloc may have given more than was asked for, so a block of up to twice the size will do. */
static void *take_kept(int size_class)
{
    for (int i = 0; i < N_SLOTS; i++) {
        uintptr_t slot = atomic_load(&slots[i]);
        bool fits = slot && class_in(slot) >= size_class &&
                    class_in(slot) <= size_class + CLASSES_PER_OCTAVE;
        if (fits && atomic_compare_exchange_strong(&slots[i], &slot, 0))
            return block_in(slot);
    }
    return NULL;
}

static bool keep(void *block, int size_class)
{
    size_t total = bytes_of_class(size_class);

    for (int i = 0; i < N_SLOTS; i++) {
        uintptr_t slot = atomic_load(&slots[i]);
        total += slot ? bytes_of_class(class_in(slot)) : 0;
    }
    for (int i = 0; total <= MOST_KEPT && i < N_SLOTS; i++) {
        uintptr_t empty = 0;
        if (!atomic_load(&slots[i]) &&
            atomic_compare_exchange_strong(&slots[i], &empty,
                                           (uintptr_t)block + (uintptr_t)size_class))
            return true;
    }
    return false;
}

static void free_kept(void)
{
    for (int i = 0; i < N_SLOTS; i++) {
        if (atomic_load(&slots[i]))
            free(block_in(atomic_exchange(&slots[i], 0)));
    }
}

static void *alloc_in_class(int size_class)
{
    void *kept = take_kept(size_class);
    return kept ? kept : dg_buffer_alloc(bytes_of_class(size_class));
}

void *dg_result_alloc(size_t bytes)
{
    if (bytes < SMALL) /* aligning takes several times as long as allocating */
        return malloc(bytes ? bytes : 1);
    if (bytes < LARGE)
        return dg_buffer_alloc(bytes);

    void *block =
        bytes > MOST_KEPT ? dg_buffer_alloc(bytes) : alloc_in_class(class_that_holds(bytes));
    if (block)
        return block;
    free_kept(); /* under `ulimit -v` they may be what is in the way */
    return dg_buffer_alloc(bytes);
}

void dg_result_free(void *memory)
{
    size_t bytes = malloc_usable_size(memory);

    if (bytes >= LARGE && bytes <= MOST_KEPT && (uintptr_t)memory % DG_CACHE_LINE == 0 &&
        atomic_load(&n_keepers) > 0) {
        if (keep(memory, class_that_holds(bytes + 1) - 1))
            return;
        free_kept(); /* whose sizes may no longer be asked for */
    }
    free(memory);
}

bool dg_result_reserve(dg_result_bytes *bytes, size_t extra)
{
    if (bytes->count + extra <= bytes->capacity)
        return true;

    size_t capacity = 2 * bytes->count + extra;
    char *larger = dg_result_alloc(capacity);
    if (!larger)
        return false;
    if (bytes->count > 0)
        memcpy(larger, bytes->at, bytes->count);
    dg_result_free(bytes->at);
    *bytes = (dg_result_bytes){larger, bytes->count, capacity};
    return true;
}

void dg_results_begin_keeping(void)
{
    atomic_fetch_add(&n_keepers, 1);
}

void dg_results_end_keeping(void)
{
    atomic_fetch_sub(&n_keepers, 1);
    free_kept();
}
