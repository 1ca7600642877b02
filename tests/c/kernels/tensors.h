/* Float tensors that end with their allocations, where a sanitizer watches. */
#ifndef DG_TESTS_TENSORS_H
#define DG_TESTS_TENSORS_H

#include "testing.h"

#include "tensor/element.h"
#include "tensor/tensor.h"

#include <stdlib.h>

static inline double element(const dg_tensor *tensor, int64_t index)
{
    return dg_load_double(tensor->type.dtype, tensor->data, index);
}

/* Within `spread` of `centre`. Free its data with free(). */
static inline dg_tensor random_tensor(uint64_t *seed, dg_type type, double centre, double spread)
{
    dg_tensor tensor = {type, malloc((size_t)dg_max((int64_t)dg_type_bytes(&type), 1))};

    assert_non_null(tensor.data);
    for (int64_t i = 0; i < dg_type_count(&type); i++)
        dg_store_double(type.dtype, tensor.data, i, centre + spread * random_float(seed));
    return tensor;
}

/* For halves, one rounding; for float32, a few. */
static inline double tolerance_of(dg_dtype dtype)
{
    if (dtype == DG_FLOAT32)
        return 2e-6;
    return 1.01 * (dtype == DG_FLOAT16 ? 0x1p-11 : 0x1p-8);
}

#endif
