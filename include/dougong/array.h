/* Helpers for making and reading arrays. */
#ifndef DOUGONG_ARRAY_H
#define DOUGONG_ARRAY_H

#include "dougong/types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Checks the array's dtype, rank and dims, and gives it uninitialised `data`, which the caller
 * releases with dg_free. */
DG_API dg_status dg_array_allocate(dg_array *array, dg_error *err);

/* These need valid dims, such as those of an array that Dougong allocated. */
DG_API int64_t dg_array_count(const dg_array *array);
DG_API size_t dg_array_bytes(const dg_array *array);

/* Read and write the element at a row-major index; a value is rounded to the dtype. Both return
 * false unless the dtype is bool, an integer of 8 bits or more, or a float of 16 bits or more. */
DG_API bool dg_array_get(const dg_array *array, int64_t index, double *value);
DG_API bool dg_array_set(dg_array *array, int64_t index, double value);

/* Makes a sequence or an optional input from copies of `tensors`, which are of `dtype`. The caller
 * sets the container's own dtype to DG_SEQUENCE or DG_OPTIONAL_TENSOR, and releases its `data` with
 * dg_free. An optional without a value is an input that is not fed, or an output whose dims[0] is
 * 0. */
DG_API dg_status dg_array_pack(dg_array *container, dg_dtype dtype, const dg_array *tensors,
                               size_t count, dg_error *err);
/* One tensor of a container that Dougong made, whose memory it shares. False past the last. */
DG_API bool dg_array_unpack(const dg_array *container, size_t index, dg_array *tensor);

/* Reads a whole file, for dg_free. It fails if the file changes meanwhile. */
DG_API dg_status dg_read_file(const char *path, void **bytes, size_t *size, dg_error *err);
/* Saves an array's data, or any other bytes. `path` is replaced whole, or not at all. */
DG_API dg_status dg_write_file(const char *path, const void *bytes, size_t size, dg_error *err);

#ifdef __cplusplus
}
#endif
#endif
