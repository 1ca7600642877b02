/* Arithmetic that may overflow is done on unsigned numbers, so it wraps around. */
#include "kernels/elementwise/function.h"

#include <math.h>

static bool is_below(const dg_integers *v, int64_t a, int64_t b)
{
    return v->is_uint64 ? (uint64_t)a < (uint64_t)b : a < b;
}

static bool is_negative(const dg_integers *v, int64_t a)
{
    return is_below(v, a, 0);
}

/* The low 64 bits of the whole part. */
static int64_t wrap(long double value)
{
    uint64_t magnitude = isfinite(value) ? (uint64_t)fmodl(fabsl(value), 0x1p64L) : 0;
    return (int64_t)(value < 0 ? -magnitude : magnitude);
}

static int64_t negate(const dg_integers *v)
{
    return (int64_t) - (uint64_t)v->x;
}

static int64_t absolute(const dg_integers *v)
{
    return is_negative(v, v->x) ? negate(v) : v->x;
}

static int64_t sign(const dg_integers *v)
{
    return is_negative(v, v->x) ? -1 : v->x != 0;
}

static int64_t logical_not(const dg_integers *v)
{
    return !v->x;
}

static int64_t complement(const dg_integers *v)
{
    return ~v->x;
}

static int64_t relu(const dg_integers *v)
{
    return v->x < 0 ? 0 : v->x;
}

/* A long double holds every 64-bit integer. */
static int64_t shrink(const dg_integers *v)
{
    long double x = v->is_uint64 ? (long double)(uint64_t)v->x : (long double)v->x;
    if (x < -v->beta)
        return wrap(x + v->alpha);
    return x > v->beta ? wrap(x - v->alpha) : 0;
}

static int64_t add(const dg_integers *v)
{
    return (int64_t)((uint64_t)v->x + (uint64_t)v->y);
}

static int64_t subtract(const dg_integers *v)
{
    return (int64_t)((uint64_t)v->x - (uint64_t)v->y);
}

static int64_t multiply(const dg_integers *v)
{
    return (int64_t)((uint64_t)v->x * (uint64_t)v->y);
}

static int64_t divide(const dg_integers *v)
{
    if (v->y == 0)
        return 0;
    if (v->is_uint64)
        return (int64_t)((uint64_t)v->x / (uint64_t)v->y);
    return v->y == -1 ? negate(v) : v->x / v->y;
}

static int64_t truncated_rest(const dg_integers *v)
{
    if (v->y == 0)
        return 0;
    if (v->is_uint64)
        return (int64_t)((uint64_t)v->x % (uint64_t)v->y);
    return v->y == -1 ? 0 : v->x % v->y;
}

static int64_t modulo(const dg_integers *v)
{
    int64_t rest = truncated_rest(v);
    return rest != 0 && is_negative(v, rest) != is_negative(v, v->y) ? rest + v->y : rest;
}

/* A negative exponent gives 0 unless the base is 1 or -1, and then only its parity counts. */
static int64_t power(const dg_integers *v)
{
    if (is_negative(v, v->y) && v->x != 1 && v->x != -1)
        return 0;

    uint64_t result = 1;
    uint64_t square = (uint64_t)v->x;
    for (uint64_t bits = (uint64_t)v->y; bits; bits >>= 1) {
        if (bits & 1)
            result *= square;
        square *= square;
    }
    return (int64_t)result;
}

static int64_t common_divisor(const dg_integers *v)
{
    uint64_t a = is_negative(v, v->x) ? -(uint64_t)v->x : (uint64_t)v->x;
    uint64_t b = is_negative(v, v->y) ? -(uint64_t)v->y : (uint64_t)v->y;

    while (b) {
        uint64_t rest = a % b;
        a = b;
        b = rest;
    }
    return (int64_t)a;
}

static int64_t minimum(const dg_integers *v)
{
    return is_below(v, v->x, v->y) ? v->x : v->y;
}

static int64_t maximum(const dg_integers *v)
{
    return is_below(v, v->x, v->y) ? v->y : v->x;
}

static int64_t prelu(const dg_integers *v)
{
    return is_negative(v, v->x) ? multiply(v) : v->x;
}

static int64_t bitwise_and(const dg_integers *v)
{
    return v->x & v->y;
}

static int64_t bitwise_or(const dg_integers *v)
{
    return v->x | v->y;
}

static int64_t bitwise_xor(const dg_integers *v)
{
    return v->x ^ v->y;
}

static int64_t shift_left(const dg_integers *v)
{
    return (uint64_t)v->y < 64 ? (int64_t)((uint64_t)v->x << v->y) : 0;
}

static int64_t shift_right(const dg_integers *v)
{
    uint64_t fill = is_negative(v, v->x) ? UINT64_MAX : 0;
    if ((uint64_t)v->y >= 64)
        return (int64_t)fill;
    return (int64_t)((((uint64_t)v->x ^ fill) >> v->y) ^ fill);
}

static int64_t equal(const dg_integers *v)
{
    return v->x == v->y;
}

static int64_t less(const dg_integers *v)
{
    return is_below(v, v->x, v->y);
}

static int64_t less_or_equal(const dg_integers *v)
{
    return !is_below(v, v->y, v->x);
}

static int64_t clip(const dg_integers *v)
{
    int64_t raised = maximum(v);
    return is_below(v, raised, v->z) ? raised : v->z;
}

static int64_t choose(const dg_integers *v)
{
    return v->x ? v->y : v->z;
}

static int64_t (*const functions[DG_N_FUNCTIONS])(const dg_integers *v) = {
    [DG_FN_ABS] = absolute,
    [DG_FN_NEG] = negate,
    [DG_FN_SIGN] = sign,
    [DG_FN_NOT] = logical_not,
    [DG_FN_COMPLEMENT] = complement,
    [DG_FN_RELU] = relu,
    [DG_FN_SHRINK] = shrink,
    [DG_FN_ADD] = add,
    [DG_FN_SUB] = subtract,
    [DG_FN_MUL] = multiply,
    [DG_FN_DIV] = divide,
    [DG_FN_MOD] = modulo,
    [DG_FN_REM] = truncated_rest,
    [DG_FN_POW] = power,
    [DG_FN_GCD] = common_divisor,
    [DG_FN_MIN] = minimum,
    [DG_FN_MAX] = maximum,
    [DG_FN_PRELU] = prelu,
    [DG_FN_AND] = bitwise_and,
    [DG_FN_OR] = bitwise_or,
    [DG_FN_XOR] = bitwise_xor,
    [DG_FN_SHIFT_LEFT] = shift_left,
    [DG_FN_SHIFT_RIGHT] = shift_right,
    [DG_FN_EQUAL] = equal,
    [DG_FN_LESS] = less,
    [DG_FN_LESS_OR_EQUAL] = less_or_equal,
    [DG_FN_CLIP] = clip,
    [DG_FN_SELECT] = choose,
};

int64_t dg_apply_to_integers(dg_function function, const dg_integers *v)
{
    return functions[function](v);
}
