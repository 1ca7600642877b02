#include "ops/index/indexing.h"

enum { SHORT_ROW = 512 }; /* elements; a step of the walk for each such row would show */

/* ---- Inference ---- */

void dg_append_dims(dg_type *type, const dg_type *from, int begin, int end)
{
    for (int axis = begin; axis < end; axis++)
        type->dims[type->rank++] = from->dims[axis];
}

static dg_status refuse_shapes(const dg_infer *infer, const char *rule)
{
    return dg_infer_fail(infer, DG_ERR_SHAPE, "data has shape %s and indices %s, but %s",
                         dg_shape_text(infer->symbols, infer->in[DG_DATA].type).text,
                         dg_shape_text(infer->symbols, infer->in[DG_INDICES].type).text, rule);
}

dg_status dg_infer_indexed_elements(const dg_infer *infer, dg_type *slices)
{
    const dg_type *data = infer->in[DG_DATA].type, *indices = infer->in[DG_INDICES].type;
    int axis;

    *slices = indices->rank == DG_RANK_UNKNOWN
                  ? dg_type_of_rank(data->dtype, data->rank)
                  : dg_type_make(data->dtype, indices->rank, indices->dims);
    if (data->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (slices->rank != data->rank)
        return refuse_shapes(infer, "their ranks must be equal");
    if (dg_resolve_axis(infer, dg_attr_int(infer->node, "axis"), data->rank, &axis) != DG_OK)
        return infer->err->status;
    for (int i = 0; i < slices->rank; i++) {
        if (i != axis && dg_dims_provably_differ(slices->dims[i], data->dims[i]) &&
            slices->dims[i] > data->dims[i])
            return refuse_shapes(infer, "indices may be larger only along the axis");
    }
    return DG_OK;
}

dg_status dg_infer_indexed_slices(const dg_infer *infer, int64_t n_batch, dg_type *slices)
{
    const dg_type *data = infer->in[DG_DATA].type, *indices = infer->in[DG_INDICES].type;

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
    slices->rank = 0;
    dg_append_dims(slices, indices, 0, indices->rank - 1);
    dg_append_dims(slices, data, first_kept, data->rank);
    return DG_OK;
}

void dg_name_indexed_elements(dg_sharding_rule *rule)
{
    dg_rule_operand *data = &rule->in[DG_DATA], *indices = &rule->in[DG_INDICES];
    unsigned whole = rule->own_axes = dg_rule_attr_axis(rule, "axis");

    for (int axis = 0; axis < data->rank; axis++) {
        if (!dg_dims_provably_equal(data->type->dims[axis], indices->type->dims[axis]))
            whole |= 1U << axis;
    }
    dg_name_axes(data, whole);
    dg_name_axes(indices, whole);
}

/* ---- Execution ---- */

dg_status dg_check_indices(const dg_run *run, const dg_indexing *indexing)
{
    const dg_tensor indices = *indexing->indices;
    int64_t count = dg_type_count(&indices.type), step = indexing->tuple_length;

    for (int k = 0; k < step; k++) {
        int axis = indexing->first_axis + k;
        int64_t size = indexing->data->type.dims[axis], i = k;
        while (i < count &&
               (uint64_t)dg_index_at(&indices, i) + (uint64_t)size < 2 * (uint64_t)size)
            i += step;
        if (i < count)
            return dg_check_index(run, dg_index_at(&indices, i), axis, size);
    }
    return DG_OK;
}

static void finish_walk(dg_indexing *indexing)
{
    dg_walk *walk = &indexing->walk;

    dg_walk_simplify(walk);
    indexing->row.extent = 1;
    if (walk->rank > 1 && walk->axes[walk->rank - 1].extent * indexing->slice_length <= SHORT_ROW)
        indexing->row = walk->axes[--walk->rank];
}

static dg_indexing begin_indexing(const dg_run *run, int first_axis, int tuple_length)
{
    dg_indexing indexing = {run->in[DG_DATA], run->in[DG_INDICES], first_axis, tuple_length};

    dg_type_strides(&indexing.data->type, indexing.strides);
    return indexing;
}

void dg_index_elements(const dg_run *run, dg_indexing *indexing)
{
    const dg_type *shape = &run->in[DG_INDICES]->type;
    int axis = dg_wrap_axis(dg_attr_int(run->node, "axis"), shape->rank);
    dg_walk *walk = &indexing->walk;

    *indexing = begin_indexing(run, axis, 1);
    indexing->slice_length = 1;
    *walk = dg_walk_over(shape);
    dg_walk_set_dense(walk, DG_DATA, &indexing->data->type);
    dg_walk_set_dense(walk, DG_INDICES, shape);
    dg_walk_set_dense(walk, DG_SLICES, shape);
    walk->axes[axis].strides[DG_DATA] = 0;
    finish_walk(indexing);
}

void dg_index_slices(const dg_run *run, int first_axis, int tuple_length, bool batched,
                     dg_indexing *indexing)
{
    const dg_type *data = &run->in[DG_DATA]->type;
    int64_t n_outer = dg_type_count_axes(data, 0, first_axis);
    int64_t n_indices = dg_type_count(&run->in[DG_INDICES]->type) / (batched ? n_outer : 1);
    int64_t n_tuples = n_indices / tuple_length;
    dg_walk *walk = &indexing->walk;

    *indexing = begin_indexing(run, first_axis, tuple_length);
    indexing->slice_length = dg_type_count_axes(data, first_axis + tuple_length, data->rank);
    walk->rank = 2;
    walk->axes[0] = (dg_walk_axis){n_outer,
                                   {[DG_DATA] = dg_type_count(data) / n_outer,
                                    [DG_INDICES] = batched ? n_indices : 0,
                                    [DG_SLICES] = n_tuples}};
    walk->axes[1] = (dg_walk_axis){n_tuples, {[DG_INDICES] = tuple_length, [DG_SLICES] = 1}};
    finish_walk(indexing);
}
