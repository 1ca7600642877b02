#include "containers.h"

#include "type_info.h"
#include "value.h"

#include <stdlib.h>
#include <string.h>

OrtStatus *wrap_optional(dg_array *array)
{
    dg_array optional = {array->name, DG_OPTIONAL_TENSOR};
    dg_error err;

    if (dg_array_pack(&optional, array->dtype, array, 1, &err) != DG_OK)
        return fail(ORT_INVALID_ARGUMENT, "input \"%s\": %s", array->name, err.message);
    *array = optional;
    return NULL;
}

void unwrap_optional(dg_array *array)
{
    dg_array tensor;

    if (array->dtype != DG_OPTIONAL_TENSOR || !dg_array_unpack(array, 0, &tensor))
        return;
    tensor.data = memmove(array->data, tensor.data, dg_array_bytes(&tensor));
    *array = tensor;
}

static OrtStatus *pack(dg_array *sequence, const OrtValue *const *elements, size_t count)
{
    dg_array *tensors = calloc(count, sizeof *tensors);
    if (!tensors)
        return out_of_memory();

    for (size_t i = 0; i < count; i++)
        tensors[i] = elements[i]->array;

    dg_error err;
    sequence->dtype = DG_SEQUENCE;
    dg_status status = dg_array_pack(sequence, tensors[0].dtype, tensors, count, &err);
    free(tensors);
    return status == DG_OK ? NULL : CreateStatus(ORT_FAIL, err.message);
}

/* The sequence has copies of the elements. */
OrtStatus *CreateValue(const OrtValue *const *elements, size_t count, ONNXType kind,
                       OrtValue **sequence)
{
    if (count == 0)
        return fail(ORT_FAIL, "a value is made of at least one other");
    if (kind != ONNX_TYPE_SEQUENCE)
        return fail(ORT_NOT_IMPLEMENTED, "CreateValue makes only sequences in Dougong, not maps");

    OrtValue *value = create_output();
    OrtStatus *status = value ? pack(&value->array, elements, count) : out_of_memory();
    if (status)
        ReleaseValue(value);
    else
        *sequence = value;
    return status;
}

static OrtStatus *check_sequence(const OrtValue *value)
{
    if (kind_of(value) != ONNX_TYPE_SEQUENCE)
        return fail(ORT_FAIL, "the value is no sequence");
    return NULL;
}

OrtStatus *GetValueCount(const OrtValue *sequence, size_t *count)
{
    OrtStatus *status = check_sequence(sequence);
    dg_array tensor;

    *count = 0;
    while (!status && dg_array_unpack(&sequence->array, *count, &tensor))
        ++*count;
    return status;
}

/* It gives a copy. */
OrtStatus *GetValue(const OrtValue *sequence, int index, OrtAllocator *allocator,
                    OrtValue **element)
{
    OrtStatus *status = check_sequence(sequence);
    dg_array tensor;

    if (status)
        return status;
    if (!dg_array_unpack(&sequence->array, (size_t)index, &tensor))
        return fail(ORT_FAIL, "the sequence has no element %d", index);
    status = CreateTensorAsOrtValue(allocator, tensor.dims, (size_t)tensor.rank,
                                    element_type_of(tensor.dtype), element);
    if (!status && (*element)->array.data)
        memcpy((*element)->array.data, tensor.data, dg_array_bytes(&tensor));
    return status;
}
