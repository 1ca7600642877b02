#include "tensor/dtype.h"

#include <string.h>
#include <strings.h>

static const struct {
    const char *name;
    int bits;
    int cann_code;
    const char *short_name;
} dtypes[DG_DTYPE_LIMIT] = {
    [DG_FLOAT32] = {"float32", 32, 0, "fp32"},
    [DG_UINT8] = {"uint8", 8, 4},
    [DG_INT8] = {"int8", 8, 2},
    [DG_UINT16] = {"uint16", 16, 7},
    [DG_INT16] = {"int16", 16, 6},
    [DG_INT32] = {"int32", 32, 3},
    [DG_INT64] = {"int64", 64, 9},
    [DG_BOOL] = {"bool", 8, 12},
    [DG_FLOAT16] = {"float16", 16, 1, "fp16"},
    [DG_FLOAT64] = {"float64", 64, 11},
    [DG_UINT32] = {"uint32", 32, 8},
    [DG_UINT64] = {"uint64", 64, 10},
    [DG_COMPLEX64] = {"complex64", 64, 16},
    [DG_COMPLEX128] = {"complex128", 128, 17},
    [DG_BFLOAT16] = {"bfloat16", 16, 27, "bf16"},
    [DG_FLOAT8_E4M3FN] = {"float8_e4m3fn", 8, 36},
    [DG_FLOAT8_E5M2] = {"float8_e5m2", 8, 35},
    [DG_UINT4] = {"uint4", 4, -1},
    [DG_INT4] = {"int4", 4, 29},
    [DG_FLOAT4_E2M1] = {"float4_e2m1", 4, 40},
    [DG_FLOAT8_E8M0] = {"float8_e8m0", 8, 37},
    [DG_HIFLOAT8] = {"hifloat8", 8, 34},
    [DG_FLOAT4_E1M2] = {"float4_e1m2", 4, 41},
    [DG_SEQUENCE] = {"sequence", 8, -1},
    [DG_OPTIONAL_TENSOR] = {"optional", 8, -1},
};

const char *dg_dtype_name(dg_dtype dtype)
{
    return dg_dtype_in(dtype, DG_TYPES_ANY_VALUE) ? dtypes[dtype].name : "undefined";
}

const char *dg_foreign_dtype_name(int64_t code)
{
    static const char *const names[] = {
        [8] = "string", [18] = "float8_e4m3fnuz", [20] = "float8_e5m2fnuz", [25] = "uint2",
        [26] = "int2",  [27] = "float6_e2m3",     [28] = "float6_e3m2",
    };
    return (uint64_t)code < DG_COUNT(names) ? names[code] : NULL;
}

static bool is_called(const char *name, const char *known)
{
    return known && strcasecmp(name, known) == 0;
}

static dg_dtype find_named(const char *name)
{
    for (int dtype = 0; dtype < DG_DTYPE_LIMIT; dtype++) {
        if (dg_dtype_in((dg_dtype)dtype, DG_TYPES_ALL) &&
            (is_called(name, dtypes[dtype].name) || is_called(name, dtypes[dtype].short_name)))
            return (dg_dtype)dtype;
    }
    return DG_UNDEFINED;
}

/* Alone, "float" is refused, since numpy means float64 by it. */
static dg_dtype find_cann_named(const char *name)
{
    if (is_called(name, "float"))
        return DG_FLOAT32;
    return is_called(name, "double") ? DG_FLOAT64 : find_named(name);
}

dg_dtype dg_dtype_from_name(const char *name)
{
    static const char *const cann_prefixes[] = {"ACL_", "DT_", "ge::DT_"};

    for (size_t i = 0; i < DG_COUNT(cann_prefixes); i++) {
        size_t length = strlen(cann_prefixes[i]);
        if (strncasecmp(name, cann_prefixes[i], length) == 0)
            return find_cann_named(name + length);
    }
    return find_named(name);
}

int dg_dtype_cann_code(dg_dtype dtype)
{
    return dg_dtype_in(dtype, DG_TYPES_ALL) ? dtypes[dtype].cann_code : -1;
}

dg_dtype dg_dtype_from_cann_code(int64_t code)
{
    for (int dtype = 0; code >= 0 && dtype < DG_DTYPE_LIMIT; dtype++) {
        if (dg_dtype_cann_code((dg_dtype)dtype) == code)
            return (dg_dtype)dtype;
    }
    return DG_UNDEFINED;
}

int dg_dtype_bits(dg_dtype dtype)
{
    return dg_dtype_in(dtype, DG_TYPES_ANY_VALUE) ? dtypes[dtype].bits : 0;
}

size_t dg_dtype_bytes(dg_dtype dtype, int64_t count)
{
    return ((size_t)count * (size_t)dg_dtype_bits(dtype) + 7) / 8;
}

dg_text dg_dtype_set_text(dg_dtype_set set)
{
    dg_text list = {""};

    for (set &= DG_TYPES_ANY_VALUE; set; set &= set - 1) {
        bool is_last = !(set & (set - 1));
        const char *separator = is_last ? " or " : ", ";
        dg_text_append(&list, "%s%s", list.text[0] ? separator : "",
                       dtypes[__builtin_ctzll(set)].name);
    }
    return list;
}
