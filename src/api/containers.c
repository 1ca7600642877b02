/* Sequences and optionals, as the caller makes and reads them. */
#include "dougong/array.h"

#include "api/descriptor.h"
#include "api/session.h"
#include "tensor/container.h"

static dg_status collect_array(dg_collector *collector, dg_dtype dtype, const dg_array *array,
                               dg_error *err)
{
    dg_tensor element = {.data = array->data};

    if (dg_checked_type(array->dtype, array->rank, array->dims, &element.type, err) != DG_OK)
        return err->status;
    if (array->dtype != dtype)
        return dg_fail(err, DG_ERR_DTYPE, "it is %s, not %s", dg_dtype_name(array->dtype),
                       dg_dtype_name(dtype));
    if (!array->data && dg_type_count(&element.type) > 0)
        return dg_fail(err, DG_ERR_ARGUMENT, "its data is NULL");
    dg_collect(collector, &element);
    return DG_OK;
}

dg_status dg_array_pack(dg_array *container, dg_dtype dtype, const dg_array *tensors, size_t count,
                        dg_error *err)
{
    dg_type type = dg_container_type(container->dtype, dtype, DG_RANK_UNKNOWN);
    dg_collector collector = {0};
    dg_tensor packed;

    if (!dg_is_container(&type) || !dg_dtype_in(dtype, DG_TYPES_BYTES))
        return dg_fail(err, DG_ERR_DTYPE, "%s cannot hold tensors of %s",
                       dg_dtype_name(container->dtype), dg_dtype_name(dtype));
    if (type.dtype == DG_OPTIONAL_TENSOR && count != 1)
        return dg_fail(err, DG_ERR_ARGUMENT, "an optional holds one tensor, not %zu", count);
    for (size_t i = 0; i < count; i++) {
        if (collect_array(&collector, dtype, &tensors[i], err) != DG_OK) {
            dg_collector_free(&collector);
            return dg_fail_within(err, "tensor %zu", i);
        }
    }
    if (!dg_collector_finish(&collector, &type, &packed))
        return dg_out_of_memory(err);
    *container = dg_array_of_tensor(container->name, &packed);
    return DG_OK;
}

bool dg_array_unpack(const dg_array *container, size_t index, dg_array *tensor)
{
    dg_tensor packed = {{container->dtype, 1, {container->dims[0]}}, container->data};

    if (!dg_is_container(&packed.type) || index >= (size_t)dg_container_count(&packed))
        return false;
    dg_tensor element = dg_container_at(&packed, (int64_t)index);
    *tensor = dg_array_of_tensor(container->name, &element);
    return true;
}
