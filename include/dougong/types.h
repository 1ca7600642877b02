/* The types that every part of Dougong's C API shares. */
#ifndef DOUGONG_TYPES_H
#define DOUGONG_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define DG_API __attribute__((visibility("default")))

#define DG_MAX_RANK 12

typedef enum dg_status {
    DG_OK = 0,
    DG_ERR_ARGUMENT,    /* a wrong name, option or pointer in the call */
    DG_ERR_IO,          /* a file cannot be read or written */
    DG_ERR_MODEL,       /* the model is not valid */
    DG_ERR_UNSUPPORTED, /* valid, but Dougong does not implement it */
    DG_ERR_DTYPE,
    DG_ERR_SHAPE,
    DG_ERR_VALUE,  /* an element, such as an index, is out of range */
    DG_ERR_TARGET, /* the selected target refuses it */
    DG_ERR_MEMORY,
    DG_ERR_MISMATCH, /* a check ran and found a difference */
    DG_ERR_INTERNAL,
    DG_ERR_STOPPED, /* a dg_progress_fn asked for that */
} dg_status;

/* Filled in by the call that fails, and untouched otherwise. */
typedef struct dg_error {
    dg_status status;
    char message[2044];
} dg_error;

typedef struct dg_progress {
    void *context;        /* the caller's own */
    const char *activity; /* such as "packing weights" */
    int64_t done, total;  /* of that activity's parts */
} dg_progress;

/* Called from the calling thread during long work: after 0.1 s, and then at most that often. It
 * returns false to stop the work, which then fails with DG_ERR_STOPPED. */
typedef bool dg_progress_fn(const dg_progress *progress);

/* Numbered as in ONNX, where ONNX has the type. 4-bit types hold two elements a byte, the earlier
 * one in the low nibble. */
typedef enum dg_dtype {
    DG_UNDEFINED = 0,
    DG_FLOAT32 = 1,
    DG_UINT8 = 2,
    DG_INT8 = 3,
    DG_UINT16 = 4,
    DG_INT16 = 5,
    DG_INT32 = 6,
    DG_INT64 = 7,
    DG_BOOL = 9,
    DG_FLOAT16 = 10,
    DG_FLOAT64 = 11,
    DG_UINT32 = 12,
    DG_UINT64 = 13,
    DG_COMPLEX64 = 14,
    DG_COMPLEX128 = 15,
    DG_BFLOAT16 = 16,
    DG_FLOAT8_E4M3FN = 17,
    DG_FLOAT8_E5M2 = 19,
    DG_UINT4 = 21,
    DG_INT4 = 22,
    DG_FLOAT4_E2M1 = 23,
    DG_FLOAT8_E8M0 = 24,
    DG_HIFLOAT8 = 60,
    DG_FLOAT4_E1M2 = 61,
    /* An array of one of these is a list of bytes with tensors in it; see dg_array_pack. */
    DG_SEQUENCE = 62,
    DG_OPTIONAL_TENSOR = 63,
} dg_dtype;

/* How a tensor's elements are ordered in memory; see docs/ascend/layouts.md. These are not CANN's
 * numbers: dg_format_code gives those. */
typedef enum dg_format {
    DG_FORMAT_UNDEFINED = -1,
    /* Plain: dense and row-major. All but ND also name the axes. */
    DG_FORMAT_ND = 0,
    DG_FORMAT_NC,
    DG_FORMAT_NCL,
    DG_FORMAT_NCHW,
    DG_FORMAT_NHWC,
    DG_FORMAT_HWCN,
    DG_FORMAT_NCDHW,
    DG_FORMAT_NDHWC,
    DG_FORMAT_DHWCN,
    /* Tiled. */
    DG_FORMAT_FRACTAL_NZ,
    DG_FORMAT_FRACTAL_NZ_C0_2,
    DG_FORMAT_FRACTAL_NZ_C0_4,
    DG_FORMAT_FRACTAL_NZ_C0_8,
    DG_FORMAT_FRACTAL_NZ_C0_16,
    DG_FORMAT_FRACTAL_NZ_C0_32,
    DG_FORMAT_NC1HWC0,
    DG_FORMAT_NDC1HWC0,
    DG_FORMAT_FRACTAL_Z,
    DG_FORMAT_FRACTAL_Z_3D,
} dg_format;

/* A dense row-major tensor in the caller's memory. */
typedef struct dg_array {
    const char *name;
    dg_dtype dtype;
    int rank;
    int64_t dims[DG_MAX_RANK];
    void *data;
} dg_array;

/* "float32", "int4", "float8_e4m3fn"...; "undefined" for any other number. */
DG_API const char *dg_dtype_name(dg_dtype dtype);
/* The inverse of dg_dtype_name, in any letter case, which also takes CANN's names, such as
 * "ACL_FLOAT16" and "DT_FLOAT"; DG_UNDEFINED if there is none. */
DG_API dg_dtype dg_dtype_from_name(const char *name);
DG_API int dg_dtype_bits(dg_dtype dtype);

/* "ND", "FRACTAL_NZ"...; "undefined" for any other number. */
DG_API const char *dg_format_name(dg_format format);
/* The inverse, in any letter case. The error suggests the nearest name. */
DG_API dg_status dg_format_from_name(const char *name, dg_format *format, dg_error *err);
/* CANN's number for a format (aclFormat), and back; -1 and DG_FORMAT_UNDEFINED if there is none. */
DG_API int dg_format_code(dg_format format);
DG_API dg_format dg_format_from_code(int code);
DG_API bool dg_format_is_tiled(dg_format format);

#ifdef __cplusplus
}
#endif
#endif
