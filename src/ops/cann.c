#include "ops/cann.h"

#include <string.h>

dg_status dg_read_cann_dtype(const dg_infer *infer, const char *name, dg_dtype_set allowed,
                             dg_dtype *dtype)
{
    int64_t code = dg_attr_int(infer->node, name);

    *dtype = dg_dtype_from_cann_code(code);
    if (*dtype == DG_UNDEFINED)
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED,
                             "%s %" PRId64 " is not a CANN type code that Dougong knows", name,
                             code);
    if (!dg_dtype_in(*dtype, allowed))
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED,
                             "%s %" PRId64 " (%s) is not supported; it must stand for %s", name,
                             code, dg_dtype_name(*dtype), dg_dtype_set_text(allowed).text);
    return DG_OK;
}

dg_status dg_refuse_attr(const dg_infer *infer, const char *name, const char *choices)
{
    return dg_infer_fail(infer, DG_ERR_UNSUPPORTED,
                         "%s %" PRId64 " is not supported; it must be %s", name,
                         dg_attr_int(infer->node, name), choices);
}

dg_status dg_require_default(const dg_infer *infer, const char *name)
{
    const dg_attr *given = dg_get_attr(infer->node, name);
    const dg_attr_def *def = infer->node->op->attrs;

    while (strcmp(def->fallback.name, name) != 0)
        def++;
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

dg_status dg_require_shape(const dg_infer *infer, int input, int rank, const dg_dim *dims)
{
    const dg_type *given = infer->in[input].type;
    dg_type wanted = dg_type_make(DG_UNDEFINED, rank, dims);

    if (given && dg_shapes_provably_differ(given, &wanted))
        return dg_infer_fail(infer, DG_ERR_SHAPE, "%s has shape %s, but must have shape %s",
                             infer->node->op->inputs[input].name,
                             dg_shape_text(infer->symbols, given).text,
                             dg_shape_text(infer->symbols, &wanted).text);
    return DG_OK;
}
