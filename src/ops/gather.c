/* Gather, GatherElements and GatherND. The output is a sequence of equal slices of the data, each
 * found by a tuple of indices; the three differ only in which tuple goes with which slice. */
#include "ops/movement.h"

#include <string.h>

enum { DATA, INDICES, OUTPUT }; /* the inputs, and the operands of the walk */

struct gather {
    const dg_tensor *data, *indices;
    char *output;
    int first_axis, tuple_length; /* the axes of the data that a tuple indexes */
    dg_walk walk;                 /* over the slices; it leaves the indexed axes at 0 */
    int64_t strides[DG_MAX_RANK]; /* the data's */
    int64_t element_bytes, slice_bytes;
};

static inline int64_t index_at(const dg_tensor *indices, int64_t i)
{
    return indices->type.dtype == DG_INT32 ? ((const int32_t *)indices->data)[i]
                                           : ((const int64_t *)indices->data)[i];
}

static dg_status check_indices(const dg_run *run, const struct gather *gather)
{
    int64_t count = dg_type_count(&gather->indices->type);

    for (int k = 0; k < gather->tuple_length; k++) {
        int axis = gather->first_axis + k;
        int64_t size = gather->data->type.dims[axis];
        for (int64_t i = k; i < count; i += gather->tuple_length) {
            int64_t index = index_at(gather->indices, i);
            if (index < -size || index >= size)
                return dg_run_fail(run, DG_ERR_VALUE,
                                   "index %" PRId64 " is out of range for axis %d of size %" PRId64,
                                   index, axis, size);
        }
    }
    return DG_OK;
}

DG_INLINE void copy_slices_of(const struct gather *gather, const int64_t *offsets, int64_t count,
                              int64_t bytes)
{
    const int64_t *step = gather->walk.axes[gather->walk.rank - 1].strides;
    const int64_t *sizes = gather->data->type.dims + gather->first_axis;
    const int64_t *strides = gather->strides + gather->first_axis;
    const char *data = gather->data->data;
    char *output = gather->output + offsets[OUTPUT] * bytes;

    for (int64_t i = 0; i < count; i++) {
        int64_t source = offsets[DATA] + i * step[DATA];
        for (int k = 0; k < gather->tuple_length; k++) {
            int64_t index = index_at(gather->indices, offsets[INDICES] + i * step[INDICES] + k);
            source += (index < 0 ? index + sizes[k] : index) * strides[k];
        }
        memcpy(output + i * bytes, data + source * gather->element_bytes, (size_t)bytes);
    }
}

static void copy_slices(void *context, const int64_t *offsets, int64_t count, int worker)
{
    const struct gather *gather = context;

    (void)worker;
    if (gather->slice_bytes == 4) /* the commonest single elements, without a call for each */
        copy_slices_of(gather, offsets, count, 4);
    else if (gather->slice_bytes == 8)
        copy_slices_of(gather, offsets, count, 8);
    else
        copy_slices_of(gather, offsets, count, gather->slice_bytes);
}

static struct gather begin_gather(const dg_run *run, int first_axis, int tuple_length)
{
    struct gather gather = {run->in[DATA], run->in[INDICES], run->out[0]->data, first_axis,
                            tuple_length};

    dg_type_strides(&gather.data->type, gather.strides);
    gather.element_bytes = dg_dtype_bits(gather.data->type.dtype) / 8;
    return gather;
}

/* The walk is set, and visits the output's slices in order. */
static dg_status finish_gather(const dg_run *run, struct gather *gather)
{
    if (check_indices(run, gather) != DG_OK)
        return run->err->status;

    gather->slice_bytes = (int64_t)dg_type_bytes(&run->out[0]->type) / dg_walk_count(&gather->walk);
    dg_walk_simplify(&gather->walk);
    dg_walk_parallel(&gather->walk, &run->machine->team, DG_COPY_GRAIN_BYTES / gather->slice_bytes,
                     copy_slices, gather);
    return DG_OK;
}

/* The axes before the indexed ones each see `n_tuples` tuples: the same ones, or if `batched`,
 * their own. */
static dg_status gather_slices(const dg_run *run, int first_axis, int tuple_length, bool batched)
{
    struct gather gather = begin_gather(run, first_axis, tuple_length);
    const dg_type *data = &gather.data->type;
    int64_t n_outer = dg_type_count_axes(data, 0, first_axis);
    int64_t n_indices = dg_type_count(&gather.indices->type) / (batched ? n_outer : 1);
    int64_t n_tuples = n_indices / tuple_length;

    gather.walk.rank = 2;
    gather.walk.axes[0] = (dg_walk_axis){n_outer,
                                         {[DATA] = dg_type_count(data) / n_outer,
                                          [INDICES] = batched ? n_indices : 0,
                                          [OUTPUT] = n_tuples}};
    gather.walk.axes[1] = (dg_walk_axis){n_tuples, {[INDICES] = tuple_length, [OUTPUT] = 1}};
    return finish_gather(run, &gather);
}

static void append_dims(dg_type *type, const dg_type *from, int begin, int end)
{
    for (int axis = begin; axis < end; axis++)
        type->dims[type->rank++] = from->dims[axis];
}

static dg_status refuse_shapes(const dg_infer *infer, const char *rule)
{
    return dg_infer_fail(infer, DG_ERR_SHAPE, "data has shape %s and indices %s, but %s",
                         dg_shape_text(infer->symbols, infer->in[DATA].type).text,
                         dg_shape_text(infer->symbols, infer->in[INDICES].type).text, rule);
}

/* ---- Gather ---- */

static dg_status gather_infer(const dg_infer *infer)
{
    const dg_type *data = infer->in[DATA].type, *indices = infer->in[INDICES].type;
    dg_type *y = &infer->out[0].type;
    int axis;

    if (data->rank == DG_RANK_UNKNOWN || indices->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (dg_resolve_axis(infer, dg_attr_int(infer->node, "axis"), data->rank, &axis) != DG_OK ||
        dg_check_rank_limit(infer, data->rank - 1 + indices->rank) != DG_OK)
        return infer->err->status;
    y->rank = 0;
    append_dims(y, data, 0, axis);
    append_dims(y, indices, 0, indices->rank);
    append_dims(y, data, axis + 1, data->rank);
    return dg_move_ints(infer);
}

static dg_status gather_reference(const dg_run *run)
{
    int axis = dg_wrap_axis(dg_attr_int(run->node, "axis"), run->in[DATA]->type.rank);
    return gather_slices(run, axis, 1, false);
}

/* ---- GatherElements ---- */

static dg_status gather_elements_infer(const dg_infer *infer)
{
    const dg_type *data = infer->in[DATA].type, *indices = infer->in[INDICES].type;
    dg_type *y = &infer->out[0].type;
    int axis;

    *y = indices->rank == DG_RANK_UNKNOWN ? dg_type_of_rank(data->dtype, data->rank)
                                          : dg_type_make(data->dtype, indices->rank, indices->dims);
    if (data->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (y->rank != data->rank)
        return refuse_shapes(infer, "their ranks must be equal");
    if (dg_resolve_axis(infer, dg_attr_int(infer->node, "axis"), data->rank, &axis) != DG_OK)
        return infer->err->status;
    for (int i = 0; i < y->rank; i++) {
        if (i != axis && dg_dims_provably_differ(y->dims[i], data->dims[i]) &&
            y->dims[i] > data->dims[i])
            return refuse_shapes(infer, "indices may be larger only along the axis");
    }
    return DG_OK;
}

static dg_status gather_elements_reference(const dg_run *run)
{
    const dg_type *shape = &run->in[INDICES]->type;
    int axis = dg_wrap_axis(dg_attr_int(run->node, "axis"), shape->rank);
    struct gather gather = begin_gather(run, axis, 1);

    gather.walk = dg_walk_over(shape);
    dg_walk_set_dense(&gather.walk, DATA, &gather.data->type);
    dg_walk_set_dense(&gather.walk, INDICES, shape);
    dg_walk_set_dense(&gather.walk, OUTPUT, shape);
    gather.walk.axes[axis].strides[DATA] = 0;
    return finish_gather(run, &gather);
}

/* ---- GatherND ---- */

static dg_status gather_nd_infer(const dg_infer *infer)
{
    const dg_type *data = infer->in[DATA].type, *indices = infer->in[INDICES].type;
    dg_type *y = &infer->out[0].type;
    int64_t n_batch = dg_attr_int(infer->node, "batch_dims");

    if (data->rank == DG_RANK_UNKNOWN || indices->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (n_batch < 0 || n_batch >= dg_min(data->rank, indices->rank))
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "batch_dims %" PRId64 " is out of range for ranks %d and %d", n_batch,
                             data->rank, indices->rank);
    for (int axis = 0; axis < n_batch; axis++) {
        if (dg_dims_provably_differ(data->dims[axis], indices->dims[axis]))
            return refuse_shapes(infer, "their batch dims must be equal");
    }

    dg_dim tuple_length = indices->dims[indices->rank - 1];
    if (!dg_dim_is_number(tuple_length))
        return DG_OK;
    if (tuple_length < 1 || tuple_length > data->rank - n_batch)
        return refuse_shapes(infer,
                             "the last dim of indices must count axes of data after the batch");

    int first_kept = (int)(n_batch + tuple_length);
    if (dg_check_rank_limit(infer, indices->rank - 1 + data->rank - first_kept) != DG_OK)
        return infer->err->status;
    y->rank = 0;
    append_dims(y, indices, 0, indices->rank - 1);
    append_dims(y, data, first_kept, data->rank);
    return DG_OK;
}

static dg_status gather_nd_reference(const dg_run *run)
{
    const dg_type *indices = &run->in[INDICES]->type;
    return gather_slices(run, (int)dg_attr_int(run->node, "batch_dims"),
                         (int)indices->dims[indices->rank - 1], true);
}

const dg_op_def dg_op_gather = {
    .name = "Gather",
    .summary = "The slices at some indices along an axis",
    .since_opset = 11,
    .oldest_opset = 1,
    .inputs = {{"data", DG_TYPES_BYTES}, {"indices", DG_TYPES_INDEX}},
    .outputs = {{"output", DG_TYPES_BYTES}},
    .attrs = {{DG_INT("axis", 0)}},
    .infer = gather_infer,
    .reference = gather_reference,
};

const dg_op_def dg_op_gather_elements = {
    .name = "GatherElements",
    .summary = "Single elements, each by its own index along an axis",
    .since_opset = 11,
    .inputs = {{"data", DG_TYPES_BYTES}, {"indices", DG_TYPES_INDEX}},
    .outputs = {{"output", DG_TYPES_BYTES}},
    .attrs = {{DG_INT("axis", 0)}},
    .infer = gather_elements_infer,
    .reference = gather_elements_reference,
};

const dg_op_def dg_op_gather_nd = {
    .name = "GatherND",
    .summary = "The slices at some tuples of indices",
    .since_opset = 12,
    .oldest_opset = 11,
    .inputs = {{"data", DG_TYPES_BYTES}, {"indices", DG_TYPES_INDEX}},
    .outputs = {{"output", DG_TYPES_BYTES}},
    .attrs = {{DG_INT("batch_dims", 0)}},
    .infer = gather_nd_infer,
    .reference = gather_nd_reference,
};
