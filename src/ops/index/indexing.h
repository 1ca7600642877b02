/* What gathering and scattering share: a sequence of equal slices of the data, each found by a
 * tuple of indices. The operators differ in which tuple goes with which slice. */
#ifndef DG_OPS_INDEX_INDEXING_H
#define DG_OPS_INDEX_INDEXING_H

#include "ops/movement.h"

/* The first two inputs, and with the sequence of slices, the operands of the walk. */
enum { DG_DATA, DG_INDICES, DG_SLICES };

/* The type of the slices, all together. It stays as it is if its rank can't be known. */
dg_status dg_infer_indexed_elements(const dg_infer *infer, dg_type *slices);
dg_status dg_infer_indexed_slices(const dg_infer *infer, int64_t n_batch, dg_type *slices);

/* Gather's inference, without the ints; and its `localise`. */
dg_status dg_infer_gathered_type(const dg_infer *infer);
void dg_localise_gather(dg_local_node *local);

/* Gather's `weight_layout`, and how it runs if that has given its data one. */
bool dg_tied_table_layout(const dg_node *gather, int input, const dg_kernels *kernels,
                          dg_layout *layout);
dg_status dg_gather_tied_rows(const dg_run *run);

void dg_append_dims(dg_type *type, const dg_type *from, int begin, int end);

/* For a sharding rule: the data and the indices share the letters of their equal axes, but for the
 * node's `axis`. */
void dg_name_indexed_elements(dg_sharding_rule *rule);

typedef struct dg_indexing {
    const dg_tensor *data, *indices;
    int first_axis, tuple_length; /* the axes of the data that a tuple indexes */
    dg_walk walk;                 /* over the slices, in order; it leaves the indexed axes at 0 */
    int64_t strides[DG_MAX_RANK]; /* the data's */
    int64_t slice_length;
} dg_indexing;

static inline dg_status dg_check_index(const dg_run *run, int64_t index, int axis, int64_t size)
{
    if (index >= -size && index < size)
        return DG_OK;
    return dg_run_fail(run, DG_ERR_VALUE,
                       "index %" PRId64 " is out of range for axis %d of size %" PRId64, index,
                       axis, size);
}

/* A negative index counts from the end. */
static inline int64_t dg_wrap_index(int64_t index, int64_t size)
{
    return index < 0 ? index + size : index;
}

/* These two fail on an index that is out of range. */

/* Each index stands for one element, along the node's `axis`. */
dg_status dg_index_elements(const dg_run *run, dg_indexing *indexing);
/* The axes before the indexed ones each see the same tuples, or if `batched`, their own. */
dg_status dg_index_slices(const dg_run *run, int first_axis, int tuple_length, bool batched,
                          dg_indexing *indexing);

static inline int64_t dg_index_at(const dg_tensor *indices, int64_t i)
{
    return indices->type.dtype == DG_INT32 ? ((const int32_t *)indices->data)[i]
                                           : ((const int64_t *)indices->data)[i];
}

/* For a visit of the walk: the element of the data at which its slice number `i` starts. */
DG_INLINE int64_t dg_slice_start(const dg_indexing *indexing, const int64_t *offsets, int64_t i)
{
    const int64_t *step = indexing->walk.axes[indexing->walk.rank - 1].strides;
    const int64_t *sizes = indexing->data->type.dims + indexing->first_axis;
    const int64_t *strides = indexing->strides + indexing->first_axis;
    int64_t tuple = offsets[DG_INDICES] + i * step[DG_INDICES];
    int64_t start = offsets[DG_DATA] + i * step[DG_DATA];

    for (int k = 0; k < indexing->tuple_length; k++) {
        int64_t index = dg_index_at(indexing->indices, tuple + k);
        start += dg_wrap_index(index, sizes[k]) * strides[k];
    }
    return start;
}

#endif
