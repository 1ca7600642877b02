#include "api/descriptor.h"

#include "kernels/move/copy.h"
#include "tensor/format.h"

#include <stdlib.h>
#include <string.h>

/* ---- Checking ---- */

dg_status dg_checked_type(dg_dtype dtype, int rank, const int64_t *dims, dg_type *type,
                          dg_error *err)
{
    if (!dg_dtype_in(dtype, DG_TYPES_ALL))
        return dg_fail(err, DG_ERR_DTYPE, "%d is not a dtype", (int)dtype);
    if (rank < 0 || rank > DG_MAX_RANK)
        return dg_fail(err, DG_ERR_SHAPE, "rank %d is not from 0 to %d", rank, DG_MAX_RANK);
    for (int axis = 0; axis < rank; axis++) {
        if (dims[axis] < 0)
            return dg_fail(err, DG_ERR_SHAPE, "dim %d is %" PRId64, axis, dims[axis]);
    }
    *type = dg_type_make(dtype, rank, dims);
    return dg_type_check_size(type, err);
}

dg_status dg_checked_strides(const dg_type *type, const int64_t *given, dg_strides *strides,
                             dg_error *err)
{
    *strides = (dg_strides){0};
    dg_type_strides(type, strides->at);
    for (int axis = 0; axis < type->rank; axis++) {
        int64_t reach;
        if (given && type->dims[axis] > 1)
            strides->at[axis] = given[axis];
        if (__builtin_mul_overflow(strides->at[axis], type->dims[axis] - 1, &reach) ||
            reach > DG_MAX_ELEMENTS || reach < -DG_MAX_ELEMENTS)
            return dg_fail(err, DG_ERR_SHAPE, "stride %" PRId64 " of axis %d reaches beyond 2^48",
                           strides->at[axis], axis);
        strides->first += dg_min(reach, 0);
        strides->last += dg_max(reach, 0);
    }
    return DG_OK;
}

static dg_status read_tiles(const dg_descriptor *descriptor, dg_view *view, dg_error *err)
{
    dg_type plain = view->type;

    if (dg_checked_type(descriptor->dtype, descriptor->storage_rank, descriptor->storage_dims,
                        &view->stored, err) != DG_OK)
        return dg_fail_within(err, "the storage");
    plain.format = dg_format_usual_origin(descriptor->format);
    view->type = dg_type_tiled(&plain, descriptor->format, 0);
    return dg_type_adopt_storage(NULL, &view->type, &view->stored, err);
}

static bool is_empty(const dg_view *view)
{
    return dg_type_count(&view->stored) == 0;
}

dg_status dg_view_of(const dg_descriptor *descriptor, dg_view *view, dg_error *err)
{
    bool is_tiled = dg_format_is_tiled(descriptor->format);
    const int64_t *strides = descriptor->has_strides && !is_tiled ? descriptor->strides : NULL;

    *view = (dg_view){.offset = descriptor->offset};
    if (dg_format_code(descriptor->format) < 0)
        return dg_fail(err, DG_ERR_ARGUMENT, "%d is not a format", (int)descriptor->format);
    if (dg_checked_type(descriptor->dtype, descriptor->rank, descriptor->dims, &view->type, err))
        return err->status;

    view->stored = view->type;
    if ((is_tiled && read_tiles(descriptor, view, err) != DG_OK) ||
        dg_checked_strides(&view->stored, strides, &view->strides, err) != DG_OK)
        return err->status;
    if (view->offset < 0 || view->offset > DG_MAX_ELEMENTS)
        return dg_fail(err, DG_ERR_SHAPE, "offset %" PRId64 " is not from 0 to 2^48", view->offset);
    if (!is_empty(view) && view->offset + view->strides.first < 0)
        return dg_fail(err, DG_ERR_SHAPE,
                       "its strides reach %" PRId64 " elements back, but its offset is %" PRId64,
                       -view->strides.first, view->offset);
    return DG_OK;
}

dg_descriptor dg_descriptor_of_type(const char *port, const dg_type *type)
{
    dg_type storage = dg_type_storage(NULL, type);
    dg_descriptor descriptor = {port, type->dtype, type->rank, .format = type->format,
                                .storage_rank = storage.rank};

    memcpy(descriptor.dims, type->dims, (size_t)type->rank * sizeof *type->dims);
    memcpy(descriptor.storage_dims, storage.dims, (size_t)storage.rank * sizeof *storage.dims);
    return descriptor;
}

/* Each axis must step over all that the axes with shorter strides reach. */
dg_status dg_view_check_writable(const dg_view *view, dg_error *err)
{
    const dg_type *type = &view->stored;
    const int64_t *strides = view->strides.at;

    for (int axis = 0; axis < type->rank && !is_empty(view); axis++) {
        int64_t inner_reach = 0;
        for (int other = 0; other < type->rank; other++) {
            if (other != axis && llabs(strides[other]) <= llabs(strides[axis]))
                inner_reach += llabs(strides[other]) * (type->dims[other] - 1);
        }
        if (type->dims[axis] > 1 && llabs(strides[axis]) <= inner_reach)
            return dg_fail(err, DG_ERR_ARGUMENT,
                           "with shape %s and strides %s, its elements overlap or interleave",
                           dg_shape_text(NULL, type).text,
                           dg_dims_text(NULL, strides, type->rank).text);
    }
    return DG_OK;
}

/* ---- Its memory ---- */

static size_t first_byte(const dg_view *view)
{
    size_t element = (size_t)(view->offset + view->strides.first);
    return element * (size_t)dg_dtype_bits(view->stored.dtype) / 8;
}

static size_t end_byte(const dg_view *view)
{
    return dg_dtype_bytes(view->stored.dtype, view->offset + view->strides.last + 1);
}

dg_status dg_descriptor_bytes(const dg_descriptor *descriptor, size_t *bytes, dg_error *err)
{
    dg_view view;

    if (dg_view_of(descriptor, &view, err) != DG_OK)
        return err->status;
    *bytes = is_empty(&view) ? 0 : end_byte(&view);
    return DG_OK;
}

bool dg_views_overlap(const dg_view *a, const void *a_data, const dg_view *b, const void *b_data)
{
    return !is_empty(a) && !is_empty(b) &&
           (uintptr_t)a_data + first_byte(a) < (uintptr_t)b_data + end_byte(b) &&
           (uintptr_t)b_data + first_byte(b) < (uintptr_t)a_data + end_byte(a);
}

void *dg_view_dense_data(const dg_view *view, const void *data)
{
    const dg_type *type = &view->stored;
    bool splits_a_byte =
        dg_dtype_in(type->dtype, DG_TYPES_4BIT) && (view->offset % 2 || dg_type_count(type) % 2);
    int64_t dense[DG_MAX_RANK];

    dg_type_strides(type, dense);
    if (is_empty(view) || splits_a_byte || (uintptr_t)data % dg_dtype_bytes(type->dtype, 1) != 0 ||
        memcmp(dense, view->strides.at, (size_t)type->rank * sizeof *dense) != 0)
        return NULL;
    return (char *)data + first_byte(view);
}

/* Between the view and a dense array. An axis with a negative stride is walked from its end, since
 * a copy's destination only steps forwards. */
static dg_copy copy_with_dense(const dg_view *view, int view_side)
{
    int dense_side = view_side == DG_COPY_TO ? DG_COPY_FROM : DG_COPY_TO;
    dg_copy copy = {view->stored.dtype, .walk = dg_walk_over(&view->stored)};

    dg_walk_set_dense(&copy.walk, dense_side, &view->stored);
    *(view_side == DG_COPY_TO ? &copy.to_offset : &copy.from_offset) = view->offset;
    for (int axis = 0; axis < view->stored.rank; axis++) {
        int64_t *strides = copy.walk.axes[axis].strides;
        int64_t last = view->stored.dims[axis] - 1;
        strides[view_side] = view->strides.at[axis];
        if (strides[DG_COPY_TO] >= 0)
            continue;
        copy.to_offset += last * strides[DG_COPY_TO];
        copy.from_offset += last * strides[DG_COPY_FROM];
        strides[DG_COPY_TO] *= -1;
        strides[DG_COPY_FROM] *= -1;
    }
    return copy;
}

void dg_view_gather(const dg_team *team, const dg_view *view, const void *data, void *dense)
{
    dg_copy copy = copy_with_dense(view, DG_COPY_FROM);

    copy.from = data;
    copy.to = dense;
    dg_copy_strided(team, &copy);
}

void dg_view_scatter(const dg_team *team, const dg_view *view, const void *dense, void *data)
{
    dg_copy copy = copy_with_dense(view, DG_COPY_TO);

    copy.from = dense;
    copy.to = data;
    dg_copy_strided(team, &copy);
}
