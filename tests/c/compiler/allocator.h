/* Stands between the library and its memory, by the linker's --wrap, to count and to fail. A piece
 * of an arena or of scratch, and an item added to a list or a map, each count as an allocation,
 * since any of them can be the one that needs a new block. For one thread only. */
#ifndef DG_TESTS_ALLOCATOR_H
#define DG_TESTS_ALLOCATOR_H

#include <stdbool.h>
#include <stdint.h>

/* Blocks and mappings. */
struct held {
    int64_t count, bytes;
};

struct held memory_held(void);

/* Numbers the allocations that follow, from 0. `should_fail` is asked about each; NULL ends that.
 */
void watch_allocations(bool (*should_fail)(int64_t number));

#endif
