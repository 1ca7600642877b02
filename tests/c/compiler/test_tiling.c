/* What only C reaches of dougong/layout.h: statuses, capacities and packed 4-bit strides. */
#include "dougong/layout.h"
#include "testing.h"

#include <string.h>

static void test_statuses_tell_refusals_apart(void **state)
{
    static const struct {
        dg_tiling tiling;
        dg_status status;
    } rows[] = {
        {{DG_INT8, 2, {4, 4}, DG_FORMAT_ND, DG_FORMAT_FRACTAL_NZ}, DG_OK},
        {{DG_INT8, 3, {4, 4, 4}, DG_FORMAT_NCL, DG_FORMAT_FRACTAL_NZ}, DG_OK},
        {{DG_INT8, 1, {4}, DG_FORMAT_ND, DG_FORMAT_FRACTAL_NZ}, DG_ERR_SHAPE},
        {{DG_INT8, 99, {4}, DG_FORMAT_ND, DG_FORMAT_FRACTAL_NZ}, DG_ERR_SHAPE},
        {{DG_INT64, 1, {4}, DG_FORMAT_ND, DG_FORMAT_FRACTAL_NZ}, DG_ERR_DTYPE},
        {{DG_INT64, 1, {4}, DG_FORMAT_ND, DG_FORMAT_NC1HWC0}, DG_ERR_TARGET},
        {{DG_INT8, 2, {4, 4}, DG_FORMAT_ND, DG_FORMAT_ND}, DG_ERR_TARGET},
        {{DG_INT8, 2, {4, 4}, (dg_format)99, (dg_format)-7}, DG_ERR_TARGET},
    };
    dg_options *options = dg_options_create();
    dg_error err;

    (void)state;
    assert_int_equal(dg_options_set_target(options, "Ascend910B", &err), DG_OK);
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        dg_tiling tiling = rows[i].tiling;
        assert_int_equal(dg_tiling_resolve(&tiling, DG_UNDEFINED, options, &err), rows[i].status);
        assert_int_equal(tiling.c0, rows[i].status == DG_OK ? 32 : 0);
    }
    dg_options_free(options);
}

static void test_a_weight_must_be_nd_and_may_be_empty(void **state)
{
    dg_tiling weight = {DG_FLOAT16, 2, {0, 17}};
    dg_error err;

    (void)state;
    assert_int_equal(dg_tiling_resolve_weight(&weight, NULL, &err), DG_OK);
    assert_int_equal(weight.bytes, 0);
    assert_int_equal(dg_tiling_pack(&weight, NULL, NULL, NULL, 0, NULL, &err), DG_OK);

    weight.plain_format = DG_FORMAT_FRACTAL_NZ;
    assert_int_equal(dg_tiling_resolve_weight(&weight, NULL, &err), DG_ERR_ARGUMENT);
}

static void test_transposed_nibbles_convert_in_place(void **state)
{
    dg_tiling tiling = {DG_UINT4, 2, {3, 2}, DG_FORMAT_ND, DG_FORMAT_FRACTAL_NZ};
    const uint8_t columns[] = {0x21, 0x43, 0x65}; /* 1 2 3, then 4 5 6 */
    const uint8_t expected[512] = {[0] = 0x41, [32] = 0x52, [64] = 0x63};
    const int64_t strides[] = {1, 3};
    uint8_t buffer[512];
    dg_error err;

    (void)state;
    memset(buffer, 0xff, sizeof buffer);
    memcpy(buffer, columns, sizeof columns);
    assert_int_equal(dg_tiling_resolve(&tiling, DG_UNDEFINED, NULL, &err), DG_OK);
    assert_int_equal(dg_tiling_pack(&tiling, buffer, strides, buffer, 512, NULL, &err), DG_OK);
    assert_memory_equal(buffer, expected, sizeof expected);
}

static void test_a_refused_conversion_writes_nothing(void **state)
{
    dg_tiling tiling = {DG_INT8, 2, {2, 2}, DG_FORMAT_ND, DG_FORMAT_FRACTAL_NZ};
    const int8_t plain[] = {1, 2, 3, 4};
    const int64_t too_far[] = {INT64_MIN, 1};
    int8_t out[512] = {0};
    dg_error err;

    (void)state;
    assert_int_equal(dg_tiling_pack(&tiling, plain, NULL, out, 512, NULL, &err), DG_ERR_SHAPE);
    assert_int_equal(dg_tiling_resolve(&tiling, DG_UNDEFINED, NULL, &err), DG_OK);
    assert_int_equal(dg_tiling_pack(&tiling, plain, NULL, out, 511, NULL, &err), DG_ERR_SHAPE);
    assert_int_equal(dg_tiling_pack(&tiling, plain, too_far, out, 512, NULL, &err), DG_ERR_SHAPE);
    assert_int_equal(dg_tiling_pack(&tiling, NULL, NULL, out, 512, NULL, &err), DG_ERR_ARGUMENT);
    assert_int_equal(out[0], 0);
}

static void test_formats_have_canns_numbers(void **state)
{
    static const struct {
        const char *name;
        int code;
    } rows[] = {
        {"NCHW", 0},
        {"NHWC", 1},
        {"ND", 2},
        {"NC1HWC0", 3},
        {"FRACTAL_Z", 4},
        {"HWCN", 16},
        {"NDHWC", 27},
        {"FRACTAL_NZ", 29},
        {"NCDHW", 30},
        {"DHWCN", 31},
        {"NDC1HWC0", 32},
        {"FRACTAL_Z_3D", 33},
        {"NC", 35},
        {"NCL", 47},
        {"FRACTAL_NZ_C0_16", 50},
        {"FRACTAL_NZ_C0_32", 51},
        {"FRACTAL_NZ_C0_2", 52},
        {"FRACTAL_NZ_C0_4", 53},
        {"FRACTAL_NZ_C0_8", 54},
        {"undefined", -1},
    };

    (void)state;
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        dg_format format = dg_format_from_code(rows[i].code);
        assert_string_equal(dg_format_name(format), rows[i].name);
        assert_int_equal(dg_format_code(format), rows[i].code);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_statuses_tell_refusals_apart),
        cmocka_unit_test(test_a_weight_must_be_nd_and_may_be_empty),
        cmocka_unit_test(test_transposed_nibbles_convert_in_place),
        cmocka_unit_test(test_a_refused_conversion_writes_nothing),
        cmocka_unit_test(test_formats_have_canns_numbers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
