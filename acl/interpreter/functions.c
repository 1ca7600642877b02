#include "interpreter/functions.h"

#include "interpreter/scope.h"
#include "promotion.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* ---- Numbers ---- */

static bool are_ints(struct scope *scope, const struct value *pair)
{
    for (int i = 0; i < 2; i++) {
        if (!is_number(pair[i]))
            blame(scope, pair[i].origin, ACLNN_ERR_PARAM_INVALID, "expected a number");
    }
    return pair[0].kind == INT && pair[1].kind == INT;
}

static struct value concatenate(struct scope *scope, struct value a, struct value b)
{
    struct value both = new_sequence(scope, a.i + b.i);

    for (int64_t i = 0; i < both.i; i++)
        both.items[i] = i < a.i ? a.items[i] : b.items[i - a.i];
    return both;
}

struct value builtin_add(struct scope *scope, const struct value *x)
{
    if (x[0].kind == SEQUENCE)
        return concatenate(scope, x[0], as_sequence(scope, x[1]));
    return are_ints(scope, x) ? int_value((int64_t)((uint64_t)x[0].i + (uint64_t)x[1].i))
                              : real_value(real_of(x[0]) + real_of(x[1]));
}

struct value builtin_sub(struct scope *scope, const struct value *x)
{
    return are_ints(scope, x) ? int_value((int64_t)((uint64_t)x[0].i - (uint64_t)x[1].i))
                              : real_value(real_of(x[0]) - real_of(x[1]));
}

static struct value repeat(struct scope *scope, struct value list, int64_t times)
{
    struct value all = new_sequence(scope, list.i * (times < 0           ? 0
                                                     : times < INT32_MAX ? times
                                                                         : INT32_MAX));

    for (int64_t i = 0; i < all.i; i++)
        all.items[i] = list.items[i % list.i];
    return all;
}

struct value builtin_mult(struct scope *scope, const struct value *x)
{
    if (x[0].kind == SEQUENCE)
        return repeat(scope, x[0], x[1].i);
    return are_ints(scope, x) ? int_value((int64_t)((uint64_t)x[0].i * (uint64_t)x[1].i))
                              : real_value(real_of(x[0]) * real_of(x[1]));
}

struct value builtin_div(struct scope *scope, const struct value *x)
{
    are_ints(scope, x);
    return real_value(real_of(x[0]) / real_of(x[1]));
}

struct value builtin_floordiv(struct scope *scope, const struct value *x)
{
    int64_t a = x[0].i, b = x[1].i;

    if (!are_ints(scope, x))
        return real_value(floor(real_of(x[0]) / real_of(x[1])));
    if (b == 0)
        return blame(scope, x[1].origin, ACLNN_ERR_PARAM_INVALID, "a divisor is 0");
    if (b == -1)
        return int_value((int64_t) - (uint64_t)a);
    return int_value(a / b - (a % b != 0 && (a < 0) != (b < 0)));
}

struct value builtin_pow(struct scope *scope, const struct value *x)
{
    are_ints(scope, x);
    return real_value(pow(real_of(x[0]), real_of(x[1])));
}

struct value builtin_int(struct scope *scope, const struct value *x)
{
    if (x->kind != REAL)
        return int_value(x->i);
    if (!(fabs(x->f) < 0x1p63))
        return blame(scope, x->origin, ACLNN_ERR_PARAM_INVALID, "%g is no integer", x->f);
    return int_value((int64_t)x->f);
}

/* ---- Comparisons ---- */

static bool are_equal(struct value a, struct value b)
{
    if (is_number(a) && is_number(b) && (a.kind == REAL || b.kind == REAL))
        return real_of(a) == real_of(b);
    if (a.kind != b.kind || a.i != b.i)
        return false;
    for (int64_t i = 0; a.kind == SEQUENCE && i < a.i; i++) {
        if (!are_equal(a.items[i], b.items[i]))
            return false;
    }
    if (a.kind == TEXT)
        return strcmp(a.text, b.text) == 0;
    return a.kind != TENSOR || a.given == b.given;
}

struct value builtin_eq(struct scope *scope, const struct value *x)
{
    (void)scope;
    return int_value(are_equal(x[0], x[1]));
}

struct value builtin_lt(struct scope *scope, const struct value *x)
{
    return int_value(are_ints(scope, x) ? x[0].i < x[1].i : real_of(x[0]) < real_of(x[1]));
}

struct value builtin_lte(struct scope *scope, const struct value *x)
{
    return int_value(are_ints(scope, x) ? x[0].i <= x[1].i : real_of(x[0]) <= real_of(x[1]));
}

/* ---- Lists ---- */

struct value builtin_in(struct scope *scope, const struct value *x)
{
    struct value list = as_sequence(scope, x[1]);

    for (int64_t i = 0; i < list.i; i++) {
        if (are_equal(x[0], list.items[i]))
            return int_value(true);
    }
    return int_value(false);
}

struct value builtin_item(struct scope *scope, const struct value *x)
{
    struct value list = as_sequence(scope, x[0]);
    int64_t index = x[1].i;

    if (index < -list.i || index >= list.i)
        return blame(scope, x[0].origin | x[1].origin, ACLNN_ERR_PARAM_INVALID,
                     "there is no axis or item %" PRId64 " among %" PRId64, index, list.i);
    return list.items[index < 0 ? index + list.i : index];
}

static int64_t bound_of(struct value bound, int64_t length, int64_t fallback)
{
    if (bound.kind == NOTHING)
        return fallback;
    if (bound.i < 0)
        return bound.i < -length ? 0 : bound.i + length;
    return bound.i < length ? bound.i : length;
}

struct value builtin_slice(struct scope *scope, const struct value *x)
{
    struct value list = as_sequence(scope, x[0]);
    int64_t start = bound_of(x[1], list.i, 0), stop = bound_of(x[2], list.i, list.i);

    if (start >= stop)
        return (struct value){SEQUENCE};
    return (struct value){SEQUENCE, .i = stop - start, .items = list.items + start};
}

struct value builtin_len(struct scope *scope, const struct value *x)
{
    return int_value(as_sequence(scope, *x).i);
}

struct value builtin_range(struct scope *scope, const struct value *x)
{
    double length = ceil((real_of(x[1]) - real_of(x[0])) / real_of(x[2]));
    struct value list = new_sequence(scope, length > 0 ? (int64_t)fmin(length, 0x1p62) : 0);

    for (int64_t i = 0; i < list.i; i++)
        list.items[i] = int_value(x[0].i + i * x[2].i);
    return list;
}

static struct value fold(struct scope *scope, struct value list, function *step, int64_t start)
{
    struct value total = int_value(start);

    list = as_sequence(scope, list);
    for (int64_t i = 0; i < list.i; i++)
        total = step(scope, (struct value[]){total, list.items[i]});
    return total;
}

struct value builtin_sum(struct scope *scope, const struct value *x)
{
    return fold(scope, *x, builtin_add, 0);
}

struct value builtin_prod(struct scope *scope, const struct value *x)
{
    return fold(scope, *x, builtin_mult, 1);
}

static int compare_numbers(const void *first, const void *second)
{
    double a = real_of(*(const struct value *)first), b = real_of(*(const struct value *)second);
    return (a > b) - (a < b);
}

struct value builtin_sorted(struct scope *scope, const struct value *x)
{
    struct value list = concatenate(scope, as_sequence(scope, *x), (struct value){SEQUENCE});

    if (list.i > 0)
        qsort(list.items, (size_t)list.i, sizeof *list.items, compare_numbers);
    return list;
}

/* ---- Tensors ---- */

struct value builtin_shape(struct scope *scope, const struct value *x)
{
    dg_descriptor descriptor = describe(scope, *x);
    return sequence_of_ints(scope, descriptor.dims, descriptor.rank);
}

struct value builtin_dtype(struct scope *scope, const struct value *x)
{
    (void)scope;
    return x->kind == DTYPE ? *x : dtype_value(x->dtype);
}

struct value builtin_format(struct scope *scope, const struct value *x)
{
    return (struct value){TEXT, .text = dg_format_name(describe(scope, *x).format)};
}

struct value builtin_is_turned(struct scope *scope, const struct value *x)
{
    (void)scope;
    return int_value(x->kind == TENSOR && x->given && x->given->is_turned);
}

/* It changes how the argument itself is seen, so an output is written that way too. */
struct value builtin_unpack(struct scope *scope, const struct value *x)
{
    struct value value = *x;

    if (!value.given || value.given->is_input || dg_dtype_bits(value.dtype) < 8)
        return blame(scope, value.origin, ACLNN_ERR_INNER, "it cannot be unpacked");
    value.dtype = (dg_dtype)x[1].i;
    see_as_nibbles(scope->plan, &value.given->tensor, value.dtype);
    return value;
}

/* If an argument is a transposed view, it is from now on seen as it is stored, and needs no copy.
 */
struct value builtin_turn(struct scope *scope, const struct value *x)
{
    dg_descriptor view = describe(scope, *x);
    int last = view.rank - 1;
    bool is_turned = x->given && !x->given->is_input && !dg_format_is_tiled(view.format) &&
                     view.has_strides && last > 0 && view.strides[last] > 1 &&
                     view.strides[last - 1] == 1 && view.dims[last] > 1;

    for (int i = 0; is_turned && i < 2; i++) {
        x->given->tensor.descriptor.dims[last - i] = view.dims[last - 1 + i];
        x->given->tensor.descriptor.strides[last - i] = view.strides[last - 1 + i];
    }
    return int_value(is_turned);
}

struct value builtin_as_dtype(struct scope *scope, const struct value *x)
{
    (void)scope;
    return dtype_value((dg_dtype)x->i);
}

struct value builtin_from_code(struct scope *scope, const struct value *x)
{
    (void)scope;
    return dtype_value(x->i == (int)x->i ? dg_dtype_from_code((int)x->i) : DG_UNDEFINED);
}

struct value builtin_category(struct scope *scope, const struct value *x)
{
    return int_value(category_of((dg_dtype)builtin_dtype(scope, x).i));
}

/* As in PyTorch, a tensor of rank 0 has the axes 0 and -1. */
static struct value wrap_axis(struct scope *scope, int64_t axis, int64_t rank, uint64_t origin)
{
    int64_t count = rank > 0 ? rank : 1;

    if (axis < -count || axis >= count)
        return blame(scope, origin, ACLNN_ERR_PARAM_INVALID,
                     "axis %" PRId64 " is out of range for rank %" PRId64, axis, rank);
    return int_value(axis < 0 ? axis + count : axis);
}

struct value builtin_wrap(struct scope *scope, const struct value *x)
{
    struct value axes = {SEQUENCE};

    if (is_number(*x))
        return wrap_axis(scope, x->i, x[1].i, x->origin);
    for (int64_t i = 0; is_ok(scope) && i < as_sequence(scope, *x).i; i++) {
        struct value axis = wrap_axis(scope, x->items[i].i, x[1].i, x->origin);
        if (is_true(builtin_in(scope, (struct value[]){axis, axes})))
            blame(scope, x->origin, ACLNN_ERR_PARAM_INVALID, "axis %" PRId64 " is given twice",
                  axis.i);
        append(scope, &axes, axis);
    }
    return axes;
}

struct value builtin_broadcast(struct scope *scope, const struct value *x)
{
    struct value a = as_sequence(scope, x[0]), b = as_sequence(scope, x[1]);
    struct value both = new_sequence(scope, a.i > b.i ? a.i : b.i);

    for (int64_t back = 1; back <= both.i; back++) {
        int64_t one = back <= a.i ? a.items[a.i - back].i : 1;
        int64_t other = back <= b.i ? b.items[b.i - back].i : 1;
        if (one != other && one != 1 && other != 1)
            return blame(scope, a.origin | b.origin, ACLNN_ERR_PARAM_INVALID,
                         "sizes %" PRId64 " and %" PRId64 " do not broadcast", one, other);
        both.items[both.i - back] = int_value(one == 1 ? other : one);
    }
    return both;
}

/* ---- The target ---- */

struct value builtin_is_chip(struct scope *scope, const struct value *x)
{
    const char *chip = dg_options_chip(scope->plan->options);
    return int_value(x->kind == TEXT && strncmp(chip, x->text, strlen(x->text)) == 0);
}

struct value builtin_follows(struct scope *scope, const struct value *x)
{
    return int_value(x->kind == TEXT && dg_options_follows(scope->plan->options, x->text));
}
