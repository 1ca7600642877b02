/* Where a constant's bytes wait until they are needed: in a file, or in the caller's memory. */
#ifndef DG_GRAPH_SOURCE_H
#define DG_GRAPH_SOURCE_H

#include "base/file.h"
#include "tensor/tensor.h"

typedef struct dg_source {
    const void *bytes; /* at any alignment; NULL if they are in `file` */
    dg_file *file;
    size_t offset; /* in the file */
    size_t size;
} dg_source;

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
