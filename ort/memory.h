/* Allocators, and descriptions of memory. All of it is the CPU's. */
#ifndef DOUGONG_ORT_MEMORY_H
#define DOUGONG_ORT_MEMORY_H

#include "status.h"

struct OrtMemoryInfo {
    OrtAllocatorType allocator_type;
    OrtMemType memory_type;
};

extern const OrtMemoryInfo cpu_memory;

/* Its memory is that of Dougong's arrays, so it also frees the outputs of a run. */
OrtAllocator *default_allocator(void);

/* Copies a text into memory that the caller will free with `allocator`. */
OrtStatus *give_text(OrtAllocator *allocator, const char *text, char **copy);

#endif
