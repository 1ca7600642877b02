#include "ops/common.h"

#include <string.h>

dg_status dg_resolve_axis(const dg_infer *infer, int64_t axis, int rank, int *resolved)
{
    *resolved = 0;
    if (axis < -rank || axis >= rank)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "axis %" PRId64 " is out of range for rank %d",
                             axis, rank);
    *resolved = dg_wrap_axis(axis, rank);
    return DG_OK;
}

static dg_status resolve_axes(const dg_infer *infer, const int64_t *axes, int64_t count, int rank,
                              bool may_repeat, unsigned *mask)
{
    *mask = 0;
    for (int64_t i = 0; i < count; i++) {
        int axis;
        if (dg_resolve_axis(infer, axes[i], rank, &axis) != DG_OK)
            return infer->err->status;
        if (*mask & 1U << axis && !may_repeat)
            return dg_infer_fail(infer, DG_ERR_SHAPE, "axis %d is listed twice", axis);
        *mask |= 1U << axis;
    }
    return DG_OK;
}

dg_status dg_resolve_axis_set(const dg_infer *infer, const int64_t *axes, int64_t count, int rank,
                              unsigned *mask)
{
    return resolve_axes(infer, axes, count, rank, true, mask);
}

dg_status dg_resolve_axes(const dg_infer *infer, const int64_t *axes, int count, int rank,
                          unsigned *mask)
{
    return resolve_axes(infer, axes, count, rank, false, mask);
}

dg_status dg_check_rank_limit(const dg_infer *infer, int64_t rank)
{
    if (rank > DG_MAX_RANK)
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED, "rank %" PRId64 " is above the limit of %d",
                             rank, DG_MAX_RANK);
    return DG_OK;
}

dg_type dg_type_of_rank(dg_dtype dtype, int rank)
{
    dg_type type = {.dtype = dtype, .rank = rank};
    for (int axis = 0; axis < rank; axis++)
        type.dims[axis] = DG_DIM_UNKNOWN;
    return type;
}

/* Counting from the last axis, and 1 before the first. */
static dg_dim dim_from_end(const dg_type *type, int back)
{
    return back < type->rank ? type->dims[type->rank - 1 - back] : 1;
}

dg_status dg_broadcast_into(const dg_infer *infer, dg_type *shape, const dg_type *other)
{
    if (shape->rank == DG_RANK_UNKNOWN || other->rank == DG_RANK_UNKNOWN) {
        shape->rank = DG_RANK_UNKNOWN;
        return DG_OK;
    }

    dg_type result = {.dtype = shape->dtype, .rank = (int)dg_max(shape->rank, other->rank)};
    for (int back = 0; back < result.rank; back++) {
        dg_dim a = dim_from_end(shape, back);
        dg_dim b = dim_from_end(other, back);
        if (a != 1 && b != 1 && dg_dims_provably_differ(a, b))
            return dg_infer_fail(infer, DG_ERR_SHAPE, "shapes %s and %s do not broadcast",
                                 dg_shape_text(infer->symbols, shape).text,
                                 dg_shape_text(infer->symbols, other).text);
        result.dims[result.rank - 1 - back] = dg_dim_broadcast(infer->symbols, a, b);
    }
    *shape = result;
    return DG_OK;
}

dg_status dg_check_broadcasts_to(const dg_infer *infer, const char *operand_name,
                                 const dg_type *operand, const dg_type *shape)
{
    if (shape->rank == DG_RANK_UNKNOWN)
        return DG_OK;

    bool fits = operand->rank <= shape->rank;
    for (int back = 0; fits && back < operand->rank; back++) {
        dg_dim dim = dim_from_end(operand, back);
        fits = dim == 1 || !dg_dims_provably_differ(dim, dim_from_end(shape, back));
    }
    if (!fits)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "%s has shape %s, which does not broadcast to %s",
                             operand_name, dg_shape_text(infer->symbols, operand).text,
                             dg_shape_text(infer->symbols, shape).text);
    return DG_OK;
}

dg_status dg_check_least_rank(const dg_infer *infer, int least)
{
    const dg_type *x = infer->in[0].type;

    if (x->rank != DG_RANK_UNKNOWN && x->rank < least)
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "needs rank %d or more, but the input has shape %s", least,
                             dg_shape_text(infer->symbols, x).text);
    return DG_OK;
}

dg_status dg_require_shape(const dg_infer *infer, int input, int rank, const dg_dim *dims)
{
    const dg_type *given = infer->in[input].type;
    dg_type wanted = dg_type_make(DG_UNDEFINED, rank, dims);

    if (given && dg_shapes_provably_differ(given, &wanted))
        return dg_infer_fail(infer, DG_ERR_SHAPE, "%s has shape %s, but must have shape %s",
                             dg_port_at(infer->node->op->inputs, input)->name,
                             dg_shape_text(infer->symbols, given).text,
                             dg_shape_text(infer->symbols, &wanted).text);
    return DG_OK;
}

dg_status dg_infer_like_input(const dg_infer *infer)
{
    infer->out[0].type = *infer->in[0].type;
    return DG_OK;
}

dg_status dg_infer_along_axis(const dg_infer *infer)
{
    int rank = infer->in[0].type->rank;
    int axis;

    if (rank != DG_RANK_UNKNOWN &&
        dg_resolve_axis(infer, dg_attr_int(infer->node, "axis"), rank, &axis) != DG_OK)
        return infer->err->status;
    return dg_infer_like_input(infer);
}

/* ---- Attributes ---- */

dg_status dg_refuse_attr(const dg_infer *infer, const char *name, const char *choices)
{
    return dg_infer_fail(infer, DG_ERR_UNSUPPORTED,
                         "%s %" PRId64 " is not supported; it must be %s", name,
                         dg_attr_int(infer->node, name), choices);
}

dg_status dg_require_default(const dg_infer *infer, const char *name)
{
    const dg_attr *given = dg_get_attr(infer->node, name);
    const dg_attr_def *def = dg_find_attr_def(infer->node->op, name);

    if (dg_attrs_equal(given, &def->fallback))
        return DG_OK;
    if (given->kind == DG_ATTR_STRING)
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED,
                             "%s \"%s\" is not supported; it must be \"%s\"", name, given->s,
                             def->fallback.s);
    return dg_infer_fail(infer, DG_ERR_UNSUPPORTED,
                         "%s %" PRId64 " is not supported; it must be %" PRId64, name, given->i,
                         def->fallback.i);
}

int dg_attr_choice(const dg_node *node, const char *name, const char *const *choices)
{
    const char *given = dg_attr_string(node, name);

    for (int i = 0; choices[i]; i++) {
        if (strcmp(given, choices[i]) == 0)
            return i;
    }
    return -1;
}

dg_status dg_check_choice(const dg_infer *infer, const char *name, const char *const *choices)
{
    dg_text list = {0};

    if (dg_attr_choice(infer->node, name, choices) >= 0)
        return DG_OK;
    for (int i = 0; choices[i]; i++) {
        const char *separator = choices[i + 1] ? ", " : " or ";
        dg_text_append(&list, "%s\"%s\"", i > 0 ? separator : "", choices[i]);
    }
    return dg_infer_fail(infer, DG_ERR_MODEL, "%s is \"%s\", but must be %s", name,
                         dg_attr_string(infer->node, name), list.text);
}

dg_status dg_read_dtype(const dg_infer *infer, const char *name, dg_dtype_set allowed,
                        dg_dtype *dtype)
{
    int64_t code = dg_attr_int(infer->node, name);
    bool exists = (uint64_t)code < DG_DTYPE_LIMIT && dg_dtype_in((dg_dtype)code, DG_TYPES_ALL);
    const char *known = exists ? dg_dtype_name((dg_dtype)code) : dg_foreign_dtype_name(code);

    *dtype = exists ? (dg_dtype)code : DG_UNDEFINED;
    if (!known)
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED, "dtype number %" PRId64 " is unknown",
                             code);
    if (!dg_dtype_in(*dtype, allowed))
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED, "casting to %s is not supported", known);
    return DG_OK;
}

dg_status dg_run_size_output(const dg_run *run, int index, const dg_type *type)
{
    dg_tensor *output = run->out[index];

    if (output->data) /* inference knew the shape after all */
        return DG_OK;
    output->type = *type;
    return dg_allocate_output(run, output);
}
