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

/* For a `localise`: if this axis of the data is cut, makes the indices those within the rank's
 * block, and gives the node that does it. `is_lenient`: an index that is out of range gives zeros.
 */
const dg_node *dg_localise_indices(dg_local_node *local, int axis, bool is_lenient);
void dg_localise_gather(dg_local_node *local);
/* The letters of a Gather along this axis. */
void dg_name_gathered_axes(dg_sharding_rule *rule, int axis);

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
    /* Over the slices, in order; it leaves the indexed axes at 0. A short innermost axis is kept
     * apart as `row`, whose extent is otherwise 1. */
    dg_walk walk;
    dg_walk_axis row;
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

/* Each index stands for one element, along the node's `axis`. */
void dg_index_elements(const dg_run *run, dg_indexing *indexing);
/* The axes before the indexed ones each see the same tuples, or if `batched`, their own. */
void dg_index_slices(const dg_run *run, int first_axis, int tuple_length, bool batched,
                     dg_indexing *indexing);
/* Fails on the first index that is out of range. */
dg_status dg_check_indices(const dg_run *run, const dg_indexing *indexing);

static inline int64_t dg_index_at(const dg_tensor *indices, int64_t i)
{
    return indices->type.dtype == DG_INT32 ? ((const int32_t *)indices->data)[i]
                                           : ((const int64_t *)indices->data)[i];
}

/* Without a call, for the commonest widths. */
static inline void dg_copy_element(void *to, int64_t target, const void *from, int64_t source,
                                   size_t bytes)
{
    char *place = (char *)to + (size_t)target * bytes;
    const char *element = (const char *)from + (size_t)source * bytes;

    if (bytes == 4)
        memcpy(place, element, 4);
    else if (bytes == 8)
        memcpy(place, element, 8);
    else
        memcpy(place, element, bytes);
}

/* Moves the slice of this number, which starts at element `start` of the data. */
typedef void dg_slice_fn(const void *context, int64_t slice, int64_t start);

/* Visits the slices along one axis. False as soon as an index is out of range. */
DG_INLINE bool dg_visit_run(const dg_indexing *indexing, const dg_walk_axis *axis,
                            const int64_t *at, dg_dtype dtype, int tuple_length,
                            int64_t first_stride, dg_slice_fn *fn, const void *context)
{
    const int64_t *sizes = indexing->data->type.dims + indexing->first_axis;
    const int64_t *strides = indexing->strides + indexing->first_axis;
    const int64_t first_size = sizes[0];
    const int64_t data_step = axis->strides[DG_DATA], tuple_step = axis->strides[DG_INDICES];
    const dg_tensor indices = {{dtype}, indexing->indices->data};
    int64_t data = at[DG_DATA], tuple = at[DG_INDICES];

    for (int64_t slice = at[DG_SLICES], end = slice + axis->extent; slice < end; slice++) {
        int64_t start = data;
        for (int k = 0; k < tuple_length; k++) {
            int64_t size = k ? sizes[k] : first_size;
            int64_t index = dg_index_at(&indices, tuple + k);
            if (__builtin_expect((uint64_t)index >= (uint64_t)size, false)) {
                if (index >= 0 || index < -size)
                    return false;
                index += size;
            }
            start += index * (k ? strides[k] : first_stride);
        }
        fn(context, slice, start);
        data += data_step;
        tuple += tuple_step;
    }
    return true;
}

/* For a visit of the walk, with a constant `fn`. False as soon as an index is out of range. */
DG_INLINE bool dg_visit_slices(const dg_indexing *indexing, const int64_t *offsets, int64_t count,
                               dg_slice_fn *fn, const void *context)
{
    const dg_walk_axis *last = &indexing->walk.axes[indexing->walk.rank - 1];
    bool has_rows = indexing->row.extent > 1, is_in_range = true;
    dg_dtype dtype = indexing->indices->type.dtype;
    dg_walk_axis run = has_rows ? indexing->row : *last;

    run.extent = has_rows ? run.extent : count;
    /* With constant steps, the loop over a row of the last axis is half as long. */
    const dg_walk_axis plain = {run.extent, {[DG_INDICES] = 1}};
    int64_t stride = indexing->strides[indexing->first_axis];
    bool is_plain = stride == 1 && run.strides[DG_DATA] == 0 && run.strides[DG_INDICES] == 1;

    for (int64_t i = 0; i < (has_rows ? count : 1) && is_in_range; i++) {
        int64_t at[DG_SLICES + 1];
        for (int operand = 0; operand <= DG_SLICES; operand++)
            at[operand] = offsets[operand] + i * last->strides[operand];
        if (indexing->tuple_length > 1)
            is_in_range = dg_visit_run(indexing, &run, at, dtype, indexing->tuple_length, stride,
                                       fn, context);
        else if (dtype == DG_INT64 && is_plain)
            is_in_range = dg_visit_run(indexing, &plain, at, DG_INT64, 1, 1, fn, context);
        else
            is_in_range = dg_visit_run(indexing, &run, at, dtype, 1, stride, fn, context);
    }
    return is_in_range;
}

#endif
