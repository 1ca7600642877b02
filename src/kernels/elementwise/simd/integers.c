/* Kernels for integers and bools. int64 has every common function, and serves the widths that lack
 * one. Arithmetic that may overflow is done on unsigned numbers, so it wraps around. */
#include "kernels/elementwise/simd/double_math.h"
#include "kernels/elementwise/simd/lines.h"

// clang-format off
/* As arguments, both sides of `pick` are loaded whatever the condition, which a vector loop needs. */
#define COMMON_KERNELS(suffix, type, bits)                                                        \
    DG_INLINE type pick_##suffix(bool condition, type a, type b) { return condition ? a : b; }    \
    DG_INLINE type smaller_##suffix(type a, type b) { return a < b ? a : b; }                     \
    DG_INLINE type larger_##suffix(type a, type b) { return a < b ? b : a; }                      \
    DG_LINE_KERNEL(complement_##suffix, bits, bits, bits, ~x[i])                                  \
    DG_LINE_KERNEL(add_##suffix, bits, bits, bits, x[i] + y[i])                                   \
    DG_LINE_KERNEL(sub_##suffix, bits, bits, bits, x[i] - y[i])                                   \
    DG_LINE_KERNEL(mul_##suffix, bits, bits, bits, x[i] * y[i])                                   \
    DG_LINE_KERNEL(and_##suffix, bits, bits, bits, x[i] & y[i])                                   \
    DG_LINE_KERNEL(or_##suffix, bits, bits, bits, x[i] | y[i])                                    \
    DG_LINE_KERNEL(xor_##suffix, bits, bits, bits, x[i] ^ y[i])                                   \
    DG_LINE_KERNEL(min_##suffix, type, type, type, smaller_##suffix(x[i], y[i]))                  \
    DG_LINE_KERNEL(max_##suffix, type, type, type, larger_##suffix(x[i], y[i]))                   \
    DG_LINE_KERNEL(clip_##suffix, type, type, type,                                               \
                   smaller_##suffix(larger_##suffix(x[i], y[i]), z[i]))                           \
    DG_LINE_KERNEL(select_##suffix, type, uint8_t, type, pick_##suffix(x[i], y[i], z[i]))         \
    DG_TESTS(suffix, type)

#define COMMON_ENTRIES(suffix)                                                                    \
    [DG_FN_COMPLEMENT] = complement_##suffix, [DG_FN_ADD] = add_##suffix,                         \
    [DG_FN_SUB] = sub_##suffix, [DG_FN_MUL] = mul_##suffix, [DG_FN_AND] = and_##suffix,           \
    [DG_FN_OR] = or_##suffix, [DG_FN_XOR] = xor_##suffix, [DG_FN_MIN] = min_##suffix,             \
    [DG_FN_MAX] = max_##suffix, [DG_FN_CLIP] = clip_##suffix, [DG_FN_SELECT] = select_##suffix,   \
    DG_TEST_ENTRIES(suffix)

#define LONG_KERNEL(name, element) DG_LINE_KERNEL(name, int64_t, int64_t, int64_t, element)
#define BOOL_KERNEL(name, element) DG_LINE_KERNEL(name, uint8_t, uint8_t, uint8_t, element)

COMMON_KERNELS(i64, int64_t, uint64_t)
COMMON_KERNELS(i32, int32_t, uint32_t)
COMMON_KERNELS(u8, uint8_t, uint8_t)

LONG_KERNEL(abs_i64, pick_i64(x[i] < 0, (int64_t)-(uint64_t)x[i], x[i]))
LONG_KERNEL(neg_i64, -(uint64_t)x[i])
LONG_KERNEL(sign_i64, smaller_i64(larger_i64(x[i], -1), 1))
LONG_KERNEL(relu_i64, larger_i64(x[i], 0))
LONG_KERNEL(prelu_i64, (uint64_t)x[i] * (uint64_t)pick_i64(x[i] < 0, y[i], 1))
LONG_KERNEL(shift_left_i64, pick_i64((uint64_t)y[i] < 64, (int64_t)((uint64_t)x[i] << (y[i] & 63)), 0))
LONG_KERNEL(shift_right_i64, x[i] >> pick_i64((uint64_t)y[i] < 64, y[i], 63))

/* A caller's true may be any byte but 0. Its minimum with 1 vectorises better than a test. */
BOOL_KERNEL(not_bool, smaller_u8(x[i], 1) ^ 1)
BOOL_KERNEL(and_bool, smaller_u8(smaller_u8(x[i], y[i]), 1))
BOOL_KERNEL(or_bool, smaller_u8(x[i] | y[i], 1))
BOOL_KERNEL(xor_bool, smaller_u8(x[i], 1) ^ smaller_u8(y[i], 1))
BOOL_KERNEL(equal_bool, smaller_u8(x[i], 1) ^ smaller_u8(y[i], 1) ^ 1)
BOOL_KERNEL(select_bool, smaller_u8(pick_u8(x[i], y[i], z[i]), 1))
// clang-format on

/* ---- Shrink ---- */

DG_INLINE int64_t shrink(int64_t x, int64_t bias, int64_t limit)
{
    int64_t lowered = pick_i64(x > limit, (int64_t)((uint64_t)x - (uint64_t)bias), 0);
    return pick_i64(x < -limit, (int64_t)((uint64_t)x + (uint64_t)bias), lowered);
}

// clang-format off
LONG_KERNEL(shrink_by_whole_number, shrink(x[i], (int64_t)formula.alpha, (int64_t)formula.beta))
// clang-format on

static void shrink_i64(const dg_block *block)
{
    float bias = block->formula->alpha, limit = block->formula->beta;

    if (fabsf(bias) < 0x1p62F && bias == (float)(int64_t)bias && limit >= 0 && limit < 0x1p62F)
        shrink_by_whole_number(block);
    else
        dg_plain_integers(block);
}

/* ---- Pow ---- */

/* By squaring, for as many bits as the line's largest exponent has. */
static void raise_line(const uint64_t *bases, const uint64_t *exponents, uint64_t all_bits,
                       uint64_t *out)
{
    for (int i = 0; i < DG_LINE; i += DG_DOUBLE_LANES) {
        dg_dbits square, bits, result = (dg_dbits){0} + 1;
        memcpy(&square, bases + i, sizeof square);
        memcpy(&bits, exponents + i, sizeof bits);

        for (uint64_t left = all_bits; left; left >>= 1, bits >>= 1, square *= square)
            result *= ((square - 1) & -(bits & 1)) + 1;
        memcpy(out + i, &result, sizeof result);
    }
}

static void pow_i64(const dg_block *block)
{
    const uint64_t *x = block->in[0], *y = block->in[1];
    uint64_t *out = block->out;

    for (int64_t done = 0; done < dg_in_whole_lines(block); done += DG_LINE) {
        uint64_t all_bits = 0;
#pragma omp simd reduction(| : all_bits)
        for (int i = 0; i < DG_LINE; i++)
            all_bits |= y[done + i];

        if (all_bits & DG_SIGN_BIT)
            dg_plain_integers(
                &(dg_block){block->formula, {x + done, y + done}, out + done, DG_LINE, 1});
        else
            raise_line(x + done, y + done, all_bits, out + done);
    }
    DG_PER_ISA(dg_finish_lines)(pow_i64, block, sizeof *out, sizeof *x, sizeof *y);
}

/* ---- Division, which vectors have only for floats ---- */

static bool fit_in_doubles(const int64_t *x, const int64_t *y, int64_t count)
{
    const uint64_t limit = UINT64_C(1) << 50;
    uint64_t high_bits = 0;

#pragma omp simd reduction(| : high_bits)
    for (int64_t i = 0; i < (count & -DG_LINE); i++)
        high_bits |= ((uint64_t)x[i] + limit) | ((uint64_t)y[i] + limit);
    return high_bits < 2 * limit;
}

DG_INLINE void divide_lines(dg_function function, const int64_t *dividends, const int64_t *divisors,
                            int64_t *out, int64_t count)
{
    for (int64_t i = 0; i < count; i += DG_DOUBLE_LANES) {
        dg_dbits a, b;
        memcpy(&a, dividends + i, sizeof a);
        memcpy(&b, divisors + i, sizeof b);

        dg_dvec x = dg_dvec_from_integers(a), y = dg_dvec_from_integers(b), result;
        if (function == DG_FN_DIV) {
            /* A quotient that is not whole is too far from one to be rounded to it. */
            dg_dvec exact = x / y, size = dg_dvec_round(dg_dvec_abs(exact));
            result = DG_DVEC_SELECT(size > dg_dvec_abs(exact), size - 1, size);
            result = dg_dvec_copysign(result, exact);
        } else {
            result = dg_dvec_remainder(x, y, function == DG_FN_MOD ? y : x);
        }
        a = dg_dvec_to_integers(result) & (dg_dbits)(y != 0);
        memcpy(out + i, &a, sizeof a);
    }
}

/* It serves Div and both kinds of Mod, a piece at a time that stays in the cache. */
static void divide_i64(const dg_block *block)
{
    enum { PIECE = 16 * DG_LINE };
    dg_function function = block->formula->function;

    for (int64_t done = 0, count = dg_in_whole_lines(block); done < count; done += PIECE) {
        const int64_t *x = (const int64_t *)block->in[0] + done;
        const int64_t *y = (const int64_t *)block->in[1] + done;
        int64_t *out = (int64_t *)block->out + done, length = dg_min(PIECE, count - done);

        if (!fit_in_doubles(x, y, length))
            dg_plain_integers(&(dg_block){block->formula, {x, y}, out, length, 1});
        else if (function == DG_FN_DIV)
            divide_lines(DG_FN_DIV, x, y, out, length);
        else
            divide_lines(function, x, y, out, length);
    }
    DG_PER_ISA(dg_finish_lines)
    (divide_i64, block, sizeof(int64_t), sizeof(int64_t), sizeof(int64_t));
}

dg_block_fn *const DG_PER_ISA(dg_int64_kernels)[DG_N_FUNCTIONS] = {
    COMMON_ENTRIES(i64),
    [DG_FN_ABS] = abs_i64,
    [DG_FN_NEG] = neg_i64,
    [DG_FN_SIGN] = sign_i64,
    [DG_FN_RELU] = relu_i64,
    [DG_FN_SHRINK] = shrink_i64,
    [DG_FN_PRELU] = prelu_i64,
    [DG_FN_DIV] = divide_i64,
    [DG_FN_MOD] = divide_i64,
    [DG_FN_REM] = divide_i64,
    [DG_FN_POW] = pow_i64,
    [DG_FN_SHIFT_LEFT] = shift_left_i64,
    [DG_FN_SHIFT_RIGHT] = shift_right_i64,
};

dg_block_fn *const DG_PER_ISA(dg_int32_kernels)[DG_N_FUNCTIONS] = {COMMON_ENTRIES(i32)};
dg_block_fn *const DG_PER_ISA(dg_uint8_kernels)[DG_N_FUNCTIONS] = {COMMON_ENTRIES(u8)};

dg_block_fn *const DG_PER_ISA(dg_bool_kernels)[DG_N_FUNCTIONS] = {
    [DG_FN_NOT] = not_bool, [DG_FN_AND] = and_bool,     [DG_FN_OR] = or_bool,
    [DG_FN_XOR] = xor_bool, [DG_FN_EQUAL] = equal_bool, [DG_FN_SELECT] = select_bool,
};
