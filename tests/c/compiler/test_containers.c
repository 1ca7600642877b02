/* Sequences that a caller packs, and bytes that only claim to be one. */
#include "dougong/dougong.h"
#include "graphs.h"
#include "tensor/container.h"

#include <string.h>

static int16_t numbers[] = {1, 2, 3, 4, 5, 6};
static const dg_array tensors[] = {
    {"s", DG_INT16, 2, {2, 3}, numbers},
    {"s", DG_INT16, 1, {0}},
    {"s", DG_INT16, 0, .data = numbers + 5},
};

static dg_array pack_tensors(void)
{
    dg_array packed = {"s", DG_SEQUENCE};
    dg_error err;

    assert_ok(dg_array_pack(&packed, DG_INT16, tensors, DG_COUNT(tensors), &err), &err);
    return packed;
}

static void test_what_is_packed_is_unpacked(void **state)
{
    dg_array packed = pack_tensors(), tensor;

    (void)state;
    for (size_t i = 0; i < DG_COUNT(tensors); i++) {
        assert_true(dg_array_unpack(&packed, i, &tensor));
        assert_int_equal(tensor.dtype, DG_INT16);
        assert_int_equal(tensor.rank, tensors[i].rank);
        assert_memory_equal(tensor.dims, tensors[i].dims, sizeof tensor.dims);
        assert_memory_equal(tensor.data, tensors[i].data, dg_array_bytes(&tensors[i]));
    }
    assert_false(dg_array_unpack(&packed, DG_COUNT(tensors), &tensor));
    dg_free(packed.data);
}

/* False if the check refuses it. If not, every tensor must lie inside. */
static bool is_accepted(const dg_tensor *container)
{
    dg_type wanted = dg_container_type(DG_SEQUENCE, DG_INT16, DG_RANK_UNKNOWN);
    const char *begin = container->data, *end = begin + container->type.dims[0];

    if (dg_container_check(container, &wanted, &(dg_error){0}) != DG_OK)
        return false;
    for (int64_t i = 0; i < dg_container_count(container); i++) {
        dg_tensor element = dg_container_at(container, i);
        const char *data = element.data;
        assert_true(data >= begin && dg_type_bytes(&element.type) <= (size_t)(end - data));
    }
    return true;
}

static void test_damage_never_leads_outside(void **state)
{
    static const int64_t words[] = {-1, 0, 1, 9, DG_MAX_RANK + 1, INT32_MAX, INT64_MAX, INT64_MIN};
    dg_array packed = pack_tensors();
    dg_tensor container = {{DG_SEQUENCE, 1, {packed.dims[0]}}, packed.data};
    int64_t *begin = packed.data;

    (void)state;
    assert_true(is_accepted(&container));
    for (int64_t *word = begin; word < begin + dg_array_bytes(&packed) / sizeof *word; word++) {
        int64_t original = *word;
        for (size_t i = 0; i < DG_COUNT(words); i++) {
            *word = words[i];
            is_accepted(&container);
        }
        *word = original;
    }
    while (--container.type.dims[0] > 0)
        is_accepted(&container);
    assert_false(is_accepted(&container));
    dg_free(packed.data);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_what_is_packed_is_unpacked),
        cmocka_unit_test(test_damage_never_leads_outside),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
