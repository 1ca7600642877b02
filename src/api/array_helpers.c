/* The public helpers of dougong/array.h. */
#include "dougong/array.h"

#include "api/descriptor.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/new_file.h"
#include "tensor/element.h"
#include "tensor/tensor.h"

dg_status dg_array_allocate(dg_array *array, dg_error *err)
{
    dg_type type;

    if (dg_checked_type(array->dtype, array->rank, array->dims, &type, err) != DG_OK)
        return err->status;
    array->data = dg_buffer_alloc(dg_type_bytes(&type));
    return array->data ? DG_OK : dg_out_of_memory(err);
}

int64_t dg_array_count(const dg_array *array)
{
    dg_type type = dg_type_make(array->dtype, array->rank, array->dims);
    return dg_type_count(&type);
}

size_t dg_array_bytes(const dg_array *array)
{
    return dg_dtype_bytes(array->dtype, dg_array_count(array));
}

bool dg_array_get(const dg_array *array, int64_t index, double *value)
{
    if (!dg_dtype_in(array->dtype, DG_TYPES_ORDINARY))
        return false;
    *value = dg_load_double(array->dtype, array->data, index);
    return true;
}

bool dg_array_set(dg_array *array, int64_t index, double value)
{
    if (!dg_dtype_in(array->dtype, DG_TYPES_ORDINARY))
        return false;
    dg_store_double(array->dtype, array->data, index, value);
    return true;
}

dg_status dg_read_file(const char *path, void **bytes, size_t *size, dg_error *err)
{
    return dg_file_read_whole(path, bytes, size, err);
}

dg_status dg_write_file(const char *path, const void *bytes, size_t size, dg_error *err)
{
    dg_new_file file;

    if (dg_new_file_open(&file, path, err))
        return err->status;
    if (size > 0)
        fwrite(bytes, 1, size, file.stream); /* the commit reports a failure */
    return dg_new_file_commit(&file, err);
}
