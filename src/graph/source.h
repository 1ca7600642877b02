/* Where a constant's bytes wait until they are needed: in a file, in the caller's memory, or in
 * other sources from which they are derived. */
#ifndef DG_GRAPH_SOURCE_H
#define DG_GRAPH_SOURCE_H

#include "base/file.h"
#include "base/memory.h"
#include "tensor/tensor.h"

/* Computes bytes as they are asked for, on any thread. It is the first member of its own struct,
 * which lives in the model's arena. */
typedef struct dg_derivation {
    void (*read)(const struct dg_derivation *self, size_t offset, size_t size, void *to);
} dg_derivation;

/* One of `bytes`, `file` and `derivation` is set. */
typedef struct dg_source {
    const void *bytes; /* at any alignment */
    dg_file *file;
    size_t offset; /* in the file or the derivation */
    size_t size;
    const dg_derivation *derivation;
} dg_source;

void dg_source_read_bytes(const dg_source *source, size_t offset, size_t size, void *to);
/* Some consecutive bytes of it. */
dg_source dg_source_part(const dg_source *source, size_t offset, size_t size);
/* The parts, one after another, as when a tensor for each expert makes one weight. They are copied
 * to the arena. False if memory is short. */
bool dg_source_join(dg_arena *arena, const dg_source *parts, size_t count, dg_source *joined);

/* Elements of a tensor, by their row-major indices. */
typedef struct dg_element_range {
    int64_t first, count;
} dg_element_range;

/* Reads a range of the tensor that starts at the source's element `start` and has these strides;
 * NULL means dense. An odd number of 4-bit elements ends in a zero nibble. Any thread may call it,
 * and a failure shows in dg_file_check. */
void dg_source_read(const dg_source *source, const dg_type *type, int64_t start,
                    const int64_t *strides, dg_element_range range, void *to);

#endif
