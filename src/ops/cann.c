#include "ops/cann.h"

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
