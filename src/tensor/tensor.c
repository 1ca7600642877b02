#include "tensor/tensor.h"

#include "tensor/format.h"

dg_type dg_type_make(dg_dtype dtype, int rank, const dg_dim *dims)
{
    dg_type type = {.dtype = dtype, .rank = rank};
    for (int axis = 0; axis < rank; axis++)
        type.dims[axis] = dims[axis];
    return type;
}

bool dg_type_is_static(const dg_type *type)
{
    for (int axis = 0; axis < type->rank; axis++) {
        if (!dg_dim_is_number(type->dims[axis]))
            return false;
    }
    return type->rank != DG_RANK_UNKNOWN;
}

dg_status dg_type_check_size(const dg_type *type, dg_error *err)
{
    int64_t count = 1;

    for (int axis = 0; axis < type->rank; axis++) {
        dg_dim dim = type->dims[axis];
        if (!dg_dim_is_number(dim) || dim == 0)
            continue;
        if (dim < 0)
            return dg_fail(err, DG_ERR_SHAPE, "shape %s has a negative dim",
                           dg_shape_text(NULL, type).text);
        if (__builtin_mul_overflow(count, dim, &count) || count > DG_MAX_ELEMENTS)
            return dg_fail(err, DG_ERR_SHAPE, "shape %s is above the limit of 2^48 elements",
                           dg_shape_text(NULL, type).text);
    }
    return DG_OK;
}

int64_t dg_type_count_axes(const dg_type *type, int begin, int end)
{
    int64_t count = 1;
    for (int axis = begin; axis < end; axis++)
        count *= type->dims[axis];
    return count;
}

int64_t dg_type_count(const dg_type *type)
{
    return dg_type_count_axes(type, 0, type->rank);
}

size_t dg_type_bytes(const dg_type *type)
{
    if (dg_format_is_tiled(type->format)) {
        dg_layout layout = dg_type_layout(type);
        return dg_layout_bytes(&layout);
    }
    return dg_dtype_bytes(type->dtype, dg_type_count(type));
}

void dg_type_strides(const dg_type *type, int64_t *strides)
{
    int64_t stride = 1;
    for (int axis = type->rank - 1; axis >= 0; axis--) {
        strides[axis] = stride;
        stride *= type->dims[axis];
    }
}

bool dg_formats_equal(const dg_type *a, const dg_type *b)
{
    return a->format == b->format && a->c0 == b->c0 && a->origin == b->origin;
}

bool dg_shapes_provably_equal(const dg_type *a, const dg_type *b)
{
    if (a->rank != b->rank || a->rank == DG_RANK_UNKNOWN)
        return false;
    for (int axis = 0; axis < a->rank; axis++) {
        if (!dg_dims_provably_equal(a->dims[axis], b->dims[axis]))
            return false;
    }
    return true;
}

bool dg_shapes_provably_differ(const dg_type *a, const dg_type *b)
{
    if (a->rank == DG_RANK_UNKNOWN || b->rank == DG_RANK_UNKNOWN)
        return false;
    if (a->rank != b->rank)
        return true;
    for (int axis = 0; axis < a->rank; axis++) {
        if (dg_dims_provably_differ(a->dims[axis], b->dims[axis]))
            return true;
    }
    return false;
}

dg_text dg_dims_text(const dg_symbols *symbols, const dg_dim *dims, int count)
{
    dg_text out = {"["};
    for (int i = 0; i < count && !dg_text_is_full(&out); i++)
        dg_text_append(&out, "%s%s", i ? ", " : "", dg_dim_text(symbols, dims[i]).text);
    dg_text_append(&out, "]");
    return out;
}

dg_text dg_shape_text(const dg_symbols *symbols, const dg_type *type)
{
    if (type->rank == DG_RANK_UNKNOWN)
        return (dg_text){"[...]"};
    return dg_dims_text(symbols, type->dims, type->rank);
}

dg_text dg_dtypes_text(const dg_type *type)
{
    bool is_optional_sequence = type->dtype == DG_SEQUENCE && type->contents.is_optional;
    dg_text out = {""};

    dg_text_append(&out, "%s%s", is_optional_sequence ? "optional " : "",
                   dg_dtype_name(type->dtype));
    if (type->contents.dtype)
        dg_text_append(&out, "(%s)", dg_dtype_name(type->contents.dtype));
    return out;
}

dg_text dg_type_text(const dg_symbols *symbols, const dg_type *type)
{
    dg_text out = dg_dtypes_text(type);

    if (!type->contents.dtype) /* a container's shape is only its count of bytes */
        dg_text_append(&out, "%s", dg_shape_text(symbols, type).text);
    if (type->format != DG_FORMAT_ND)
        dg_text_append(&out, " %s", dg_format_text(type).text);
    return out;
}
