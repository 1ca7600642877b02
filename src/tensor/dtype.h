/* Element types, and sets of them. */
#ifndef DG_TENSOR_DTYPE_H
#define DG_TENSOR_DTYPE_H

#include "base/text.h"
#include "dougong/types.h"

enum { DG_DTYPE_LIMIT = 64 }; /* every dg_dtype is below it */

typedef uint64_t dg_dtype_set;

#define DG_TYPE(dtype) ((dg_dtype_set)1 << (dtype))
#define DG_TYPES_HALF (DG_TYPE(DG_FLOAT16) | DG_TYPE(DG_BFLOAT16))
#define DG_TYPES_FLOAT (DG_TYPES_HALF | DG_TYPE(DG_FLOAT32) | DG_TYPE(DG_FLOAT64))
#define DG_TYPES_INDEX (DG_TYPE(DG_INT32) | DG_TYPE(DG_INT64))
#define DG_TYPES_SIGNED (DG_TYPE(DG_INT8) | DG_TYPE(DG_INT16) | DG_TYPES_INDEX)
#define DG_TYPES_8BIT_INT (DG_TYPE(DG_INT8) | DG_TYPE(DG_UINT8))
#define DG_TYPES_UNSIGNED \
    (DG_TYPE(DG_UINT8) | DG_TYPE(DG_UINT16) | DG_TYPE(DG_UINT32) | DG_TYPE(DG_UINT64))
#define DG_TYPES_INTEGER (DG_TYPES_SIGNED | DG_TYPES_UNSIGNED)
#define DG_TYPES_NUMBER (DG_TYPES_FLOAT | DG_TYPES_INTEGER)
#define DG_TYPES_ORDINARY (DG_TYPES_NUMBER | DG_TYPE(DG_BOOL))
#define DG_TYPES_COMPLEX (DG_TYPE(DG_COMPLEX64) | DG_TYPE(DG_COMPLEX128))
#define DG_TYPES_FP8 (DG_TYPE(DG_FLOAT8_E4M3FN) | DG_TYPE(DG_FLOAT8_E5M2))
#define DG_TYPES_4BIT \
    (DG_TYPE(DG_UINT4) | DG_TYPE(DG_INT4) | DG_TYPE(DG_FLOAT4_E2M1) | DG_TYPE(DG_FLOAT4_E1M2))
/* Those whose elements fill whole bytes. */
#define DG_TYPES_BYTES                                                               \
    (DG_TYPES_ORDINARY | DG_TYPES_COMPLEX | DG_TYPES_FP8 | DG_TYPE(DG_FLOAT8_E8M0) | \
     DG_TYPE(DG_HIFLOAT8))
#define DG_TYPES_ALL (DG_TYPES_BYTES | DG_TYPES_4BIT)
/* No dtypes of elements, and so not among the above; see tensor/container.h. */
#define DG_TYPES_CONTAINER (DG_TYPE(DG_SEQUENCE) | DG_TYPE(DG_OPTIONAL_TENSOR))
#define DG_TYPES_ANY_VALUE (DG_TYPES_ALL | DG_TYPES_CONTAINER)

static inline bool dg_dtype_in(dg_dtype dtype, dg_dtype_set set)
{
    return (unsigned)dtype < DG_DTYPE_LIMIT && (set & DG_TYPE(dtype));
}

/* The name of a dtype that ONNX has and Dougong lacks; NULL for any other code. */
const char *dg_foreign_dtype_name(int64_t code);

/* CANN's numbers for the dtypes. Where there is no counterpart: -1, and DG_UNDEFINED. */
int dg_dtype_cann_code(dg_dtype dtype);
dg_dtype dg_dtype_from_cann_code(int64_t code);

/* The bytes that `count` elements fill. */
size_t dg_dtype_bytes(dg_dtype dtype, int64_t count);

/* "float32, float16 or int64" */
dg_text dg_dtype_set_text(dg_dtype_set set);

#endif
