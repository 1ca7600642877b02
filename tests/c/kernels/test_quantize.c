/* The narrow dtypes' codecs against their definitions, and the kernels against the plain ones. */
#include "machines.h"

#include "kernels/move/convert.h"
#include "kernels/quant/quantize.h"
#include "tensor/element.h"

enum { MAX_COUNT = 300, UNTOUCHED = 0xa5 };

static const dg_dtype quantised[] = {DG_INT8, DG_FLOAT8_E4M3FN, DG_FLOAT8_E5M2, DG_HIFLOAT8,
                                     DG_FLOAT4_E2M1};

static void test_samples(void **state)
{
    static const struct {
        dg_dtype dtype;
        uint8_t code;
        float value;
    } samples[] = {
        {DG_HIFLOAT8, 0x08, 1},         {DG_HIFLOAT8, 0x0c, 1.5F},
        {DG_HIFLOAT8, 0x10, 2},         {DG_HIFLOAT8, 0x18, 0.5F},
        {DG_HIFLOAT8, 0x40, 16},        {DG_HIFLOAT8, 0x6e, 32768},
        {DG_HIFLOAT8, 0x7e, 0x1p-15F},  {DG_HIFLOAT8, 0x01, 0x1p-22F},
        {DG_HIFLOAT8, 0xef, -INFINITY}, {DG_HIFLOAT8, 0x80, NAN},
        {DG_FLOAT8_E4M3FN, 0x7e, 448},  {DG_FLOAT8_E4M3FN, 0x01, 0x1p-9F},
        {DG_FLOAT8_E5M2, 0xfb, -57344}, {DG_FLOAT8_E5M2, 0x7c, INFINITY},
        {DG_FLOAT8_E8M0, 0, 0x1p-127F}, {DG_FLOAT8_E8M0, 0xff, NAN},
        {DG_FLOAT4_E2M1, 0xd, -3},      {DG_INT4, 0x8, -8},
    };

    (void)state;
    for (size_t i = 0; i < DG_COUNT(samples); i++)
        assert_close(dg_load_double(samples[i].dtype, &samples[i].code, 0), samples[i].value, 0);
}

/* By a search of all codes, which leans on nothing but decoding. */
static float nearest_value(dg_dtype dtype, float value)
{
    double bounded = fmin(fmax(value, -1e6), 1e6);
    float best = 0;

    for (uint32_t code = 0; code < 1U << dg_dtype_bits(dtype); code++) {
        float candidate = dg_widen(dtype, code);
        double gain = fabs(best - bounded) - fabs(candidate - bounded);
        bool wins_tie = dtype == DG_HIFLOAT8 ? fabsf(candidate) > fabsf(best) : code % 2 == 0;
        if (gain > 0 || (gain == 0 && wins_tie))
            best = candidate;
    }
    return best;
}

static void check_narrowing(dg_dtype dtype, float value)
{
    assert_close(dg_widen(dtype, dg_narrow(dtype, value)), nearest_value(dtype, value), 0);
}

/* Every tie of every dtype is a multiple of 2^15 in a float's bits. */
static void test_narrowing_finds_the_nearest(void **state)
{
    (void)state;
    for (size_t d = 0; d < DG_COUNT(quantised); d++) {
        dg_dtype dtype = quantised[d];
        for (uint32_t bits = dg_float_bits(0x1p-25F); bits < dg_float_bits(0x1p18F);
             bits += 1 << 15) {
            for (uint32_t near = bits - 1; near <= bits + 1; near++)
                check_narrowing(dtype, dg_signed_magnitude(bits >> 23 & 1, (int32_t)near));
        }
        check_narrowing(dtype, INFINITY);
        check_narrowing(dtype, -INFINITY);

        bool has_nan = dtype != DG_INT8 && dtype != DG_FLOAT4_E2M1;
        assert_close(dg_widen(dtype, dg_narrow(dtype, NAN)), has_nan ? NAN : 0, 0);
    }
}

static void test_widening(const dg_machine *machine)
{
    uint8_t codes[MAX_COUNT];
    float wide[MAX_COUNT];

    for (int i = 0; i < MAX_COUNT; i++)
        codes[i] = (uint8_t)i;
    for (dg_dtype_set left = DG_TYPES_NARROW; left; left &= left - 1) {
        dg_dtype dtype = (dg_dtype)__builtin_ctzll(left);
        for (int64_t count = 0; count < MAX_COUNT; count += 17) {
            wide[count] = UNTOUCHED;
            dg_convert(machine->kernels, dtype, codes, DG_FLOAT32, wide, count);
            for (int64_t i = 0; i < count; i++)
                assert_close(wide[i], dg_load_double(dtype, codes, i), 0);
            assert_close(wide[count], UNTOUCHED, 0);
        }
    }
}

/* Of any magnitude, and now and then with a special value. */
static void fill_row(uint64_t *seed, float *row, int64_t count)
{
    static const float specials[] = {NAN, INFINITY, -0.0F, 0x1.fffffep127F, 0x1p-149F};
    int exponent = (int)random_int(seed, -160, 127);

    for (int64_t i = 0; i < count; i++)
        row[i] = ldexpf(random_float(seed), exponent - (int)random_int(seed, 0, 12));
    if (count > 0 && random_int(seed, 0, 3) == 0)
        row[random_int(seed, 0, count - 1)] = specials[random_bits(seed) % DG_COUNT(specials)];
}

struct result {
    uint8_t codes[MAX_COUNT + 4];
    uint8_t scales[16];
};

static struct result quantise(const dg_quantize_kernels *kernels, dg_dtype dtype, bool is_mx,
                              const float *row, int64_t count, int64_t first)
{
    struct result result;

    memset(&result, UNTOUCHED, sizeof result);
    if (is_mx) {
        kernels->mx(dtype, row, count, result.codes, first, result.scales);
    } else {
        float scale = kernels->row(dtype, row, count, result.codes + first);
        memcpy(result.scales, &scale, sizeof scale);
    }
    return result;
}

static void test_quantising(const dg_machine *machine)
{
    uint64_t seed = 1;
    float row[MAX_COUNT];

    for (int trial = 0; trial < 8000; trial++) {
        dg_dtype dtype = quantised[trial % DG_COUNT(quantised)];
        bool is_mx = trial % 2;
        int64_t count = random_int(&seed, 0, MAX_COUNT), first = random_int(&seed, 0, 3);
        if (!dg_dtype_in(dtype, is_mx ? DG_TYPES_MX : DG_TYPES_ROW_QUANT))
            continue;

        fill_row(&seed, row, count);
        struct result plain = quantise(&dg_quantize_reference, dtype, is_mx, row, count, first);
        struct result tuned = quantise(machine->kernels->quantize, dtype, is_mx, row, count, first);
        assert_memory_equal(&tuned, &plain, sizeof plain);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_samples),
        cmocka_unit_test(test_narrowing_finds_the_nearest),
        MACHINE_TEST(test_widening),
        MACHINE_TEST(test_quantising),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
