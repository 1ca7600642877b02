#include "machines.h"

#include "kernels/matmul/gemm_nbits.h"
#include "kernels/quant/quantize.h"

#include <math.h>
#include <stdlib.h>

enum { N = 70, K = 93, STORED_DEPTH = 96, MAX_ROWS = 14, MAX_COLUMNS = 128, MAX_BLOCKS = 6 };

/* The weight is drawn as it is stored, in panels. */
struct operands {
    float a[MAX_ROWS * K], c[MAX_ROWS * N];
    uint32_t codes[MAX_COLUMNS * STORED_DEPTH / 4];
    float scales[MAX_COLUMNS * MAX_BLOCKS];
    uint8_t zero_points[MAX_COLUMNS * MAX_BLOCKS];
};

static double weight_at(const dg_gemm_nbits *gemm, int64_t width, int64_t k, int64_t column)
{
    int64_t panel = column / width, lane = column % width, per_step = 32 / gemm->bits;
    int64_t block = k / gemm->block_depth, n_blocks = dg_ceil_div(K, gemm->block_depth);
    int64_t word = (panel * STORED_DEPTH + k) / per_step * width + lane;
    int64_t byte = (panel * dg_ceil_div(n_blocks * gemm->bits, 8) + block * gemm->bits / 8) * width;
    double code = dg_load_bits(gemm->codes, word * per_step + k % per_step, gemm->bits);
    double zero_point = dg_load_bits((const uint8_t *)gemm->zero_points.data + byte + lane,
                                     block % (8 / gemm->bits), gemm->bits);

    if (gemm->is_signed && code >= 1 << (gemm->bits - 1))
        code -= 1 << gemm->bits;
    return (code - zero_point) *
           ((const float *)gemm->scales.data)[(panel * n_blocks + block) * width + lane];
}

static void check_row(const dg_gemm_nbits *gemm, int64_t width, int64_t row)
{
    int8_t codes[K];
    float scales[MAX_BLOCKS];

    dg_quantize_reference.blocks(gemm->a + row * K, K, gemm->block_depth, codes, scales);
    for (int64_t column = 0; column < N; column++) {
        double expected = 0;
        for (int64_t k = 0; k < K; k++) {
            float rounded = (float)codes[k] * scales[k / gemm->block_depth];
            expected += (gemm->quantises_a ? rounded : gemm->a[row * K + k]) *
                        weight_at(gemm, width, k, column);
        }
        assert_true(fabs(gemm->c[row * N + column] - expected) <= 1e-4 * (1 << gemm->bits));
    }
}

static void test_every_way(const dg_machine *machine)
{
    static const struct {
        int bits, block_depth;
        bool is_signed, quantises_a;
    } cases[] = {{2, 16},
                 {4, 32},
                 {8, 16},
                 {4, 96, true},
                 {8, 32, true},
                 {4, 32, false, true},
                 {4, 16, true, true},
                 {4, 64, false, true}};
    static const int64_t row_counts[] = {1, 3, MAX_ROWS};
    static struct operands in;
    unsigned seed = 1;

    for (size_t i = 0; i < DG_COUNT(in.a); i++) /* the first row as large as sums can get */
        in.a[i] = i < K ? 1 : (float)(rand_r(&seed) % 2001 - 1000) / 1000;
    for (size_t i = 0; i < DG_COUNT(in.codes); i++)
        in.codes[i] = i % 16 == 0 ? UINT32_MAX : (uint32_t)rand_r(&seed) * 2654435761U;
    for (size_t i = 0; i < DG_COUNT(in.scales); i++) {
        in.scales[i] = (float)(rand_r(&seed) % 100) / 100;
        in.zero_points[i] = (uint8_t)rand_r(&seed);
    }
    for (size_t i = 0; i < DG_COUNT(cases) * DG_COUNT(row_counts); i++) {
        size_t which = i / DG_COUNT(row_counts);
        dg_gemm_nbits gemm = {
            .m = row_counts[i % DG_COUNT(row_counts)],
            .n = N,
            .k = K,
            .a = in.a,
            .quantises_a = cases[which].quantises_a,
            .codes = in.codes,
            .stored_depth = STORED_DEPTH,
            .bits = cases[which].bits,
            .is_signed = cases[which].is_signed,
            .block_depth = cases[which].block_depth,
            .scales = {DG_FLOAT32, in.scales},
            .zero_points = {DG_UINT8, in.zero_points, cases[which].bits},
            .epilogue = {.alpha = 1},
            .c = in.c,
        };

        assert_true(dg_gemm_nbits_run(machine, &gemm));
        for (int64_t row = 0; row < gemm.m; row++)
            check_row(&gemm, machine->kernels->gemm->panel_width, row);
        dg_scratch_reset(machine->scratch);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {MACHINE_TEST(test_every_way)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
