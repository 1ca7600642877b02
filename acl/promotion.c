#include "promotion.h"

#include "dougong/dougong.h"

enum category category_of(dg_dtype dtype)
{
    switch (dtype) {
    case DG_BOOL:
        return CATEGORY_BOOL;
    case DG_INT8:
    case DG_UINT8:
    case DG_INT16:
    case DG_UINT16:
    case DG_INT32:
    case DG_UINT32:
    case DG_INT64:
    case DG_UINT64:
        return CATEGORY_INTEGER;
    case DG_FLOAT16:
    case DG_BFLOAT16:
    case DG_FLOAT32:
    case DG_FLOAT64:
        return CATEGORY_FLOAT;
    default:
        return CATEGORY_NONE;
    }
}

static size_t size_of(dg_dtype dtype)
{
    return dg_array_bytes(&(dg_array){.dtype = dtype});
}

static bool is_unsigned(dg_dtype dtype)
{
    return dtype == DG_UINT8 || dtype == DG_UINT16 || dtype == DG_UINT32 || dtype == DG_UINT64;
}

/* The narrowest signed one that holds both, or else int64. */
static dg_dtype promote_mixed_signs(dg_dtype with_sign, dg_dtype without)
{
    if (size_of(with_sign) > size_of(without))
        return with_sign;
    if (without == DG_UINT8)
        return DG_INT16;
    return without == DG_UINT16 ? DG_INT32 : DG_INT64;
}

dg_dtype promote(dg_dtype a, dg_dtype b)
{
    if (a == b || category_of(a) != category_of(b))
        return category_of(a) > category_of(b) ? a : b;
    if (is_unsigned(a) != is_unsigned(b))
        return is_unsigned(a) ? promote_mixed_signs(b, a) : promote_mixed_signs(a, b);
    if (size_of(a) == size_of(b)) /* float16 and bfloat16 */
        return DG_FLOAT32;
    return size_of(a) > size_of(b) ? a : b;
}
