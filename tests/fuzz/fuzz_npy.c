/* A .npy file. What is read must come back the same after it has been written. */
#include "cli/npy.h"
#include "fuzz.h"

#include <stdlib.h>
#include <string.h>

static void check_round_trip(const dg_array *array)
{
    dg_array again = {0};
    size_t size;
    uint8_t *bytes = npy_encode(array, &size);

    assert(bytes);
    bool is_read = npy_decode("copy", bytes, size, array->dtype, &again);
    assert(is_read && again.dtype == array->dtype && again.rank == array->rank);
    assert(memcmp(again.dims, array->dims, (size_t)array->rank * sizeof *array->dims) == 0);
    assert(memcmp(again.data, array->data, dg_array_bytes(array)) == 0);
    dg_free(again.data);
    free(bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static dg_error held;
    static const dg_dtype expected[] = {DG_UNDEFINED, DG_INT4};

    hold_messages(&held);
    for (size_t i = 0; i < COUNT(expected); i++) {
        dg_array array = {0};
        if (npy_decode("input", bytes, size, expected[i], &array))
            check_round_trip(&array);
        dg_free(array.data);
    }
    return 0;
}
