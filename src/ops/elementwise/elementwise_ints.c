/* Follows small integer tensors through elementwise operators, so that shape arithmetic is done at
 * inference. Numbers go through the same functions as in execution; symbols have rules here. */
#include "ops/elementwise/elementwise.h"

#include "kernels/walk.h"
#include "tensor/element.h"

/* Any of the arguments may be symbolic or DG_DIM_UNKNOWN. */
typedef dg_dim rule_fn(dg_symbols *symbols, const dg_dim *v);

static bool exceeds_by(dg_symbols *symbols, dg_dim a, dg_dim b, int64_t margin)
{
    return dg_dim_at_least(symbols, dg_dim_sub(symbols, a, b), margin);
}

static dg_dim verdict(bool proved, bool disproved)
{
    return proved || disproved ? proved : DG_DIM_UNKNOWN;
}

static dg_dim negate(dg_symbols *symbols, const dg_dim *v)
{
    return dg_dim_sub(symbols, 0, v[0]);
}

static dg_dim absolute(dg_symbols *symbols, const dg_dim *v)
{
    return dg_dim_max(symbols, v[0], negate(symbols, v));
}

static dg_dim add(dg_symbols *symbols, const dg_dim *v)
{
    return dg_dim_add(symbols, v[0], v[1]);
}

static dg_dim subtract(dg_symbols *symbols, const dg_dim *v)
{
    return dg_dim_sub(symbols, v[0], v[1]);
}

static dg_dim multiply(dg_symbols *symbols, const dg_dim *v)
{
    return dg_dim_mul(symbols, v[0], v[1]);
}

static dg_dim divide(dg_symbols *symbols, const dg_dim *v)
{
    return dg_dim_div(symbols, v[0], v[1]);
}

static dg_dim truncated_rest(dg_symbols *symbols, const dg_dim *v)
{
    return dg_dim_sub(symbols, v[0], dg_dim_mul(symbols, divide(symbols, v), v[1]));
}

static dg_dim modulo(dg_symbols *symbols, const dg_dim *v)
{
    dg_dim rest = truncated_rest(symbols, v);
    bool same_sign = dg_dim_at_least(symbols, v[0], 0) && dg_dim_at_least(symbols, v[1], 0);
    return rest == 0 || same_sign ? rest : DG_DIM_UNKNOWN;
}

static dg_dim minimum(dg_symbols *symbols, const dg_dim *v)
{
    return dg_dim_min(symbols, v[0], v[1]);
}

static dg_dim maximum(dg_symbols *symbols, const dg_dim *v)
{
    return dg_dim_max(symbols, v[0], v[1]);
}

static dg_dim equal(dg_symbols *symbols, const dg_dim *v)
{
    return verdict(dg_dims_provably_equal(v[0], v[1]),
                   exceeds_by(symbols, v[0], v[1], 1) || exceeds_by(symbols, v[1], v[0], 1));
}

static dg_dim less(dg_symbols *symbols, const dg_dim *v)
{
    return verdict(exceeds_by(symbols, v[1], v[0], 1), exceeds_by(symbols, v[0], v[1], 0));
}

static dg_dim less_or_equal(dg_symbols *symbols, const dg_dim *v)
{
    return verdict(exceeds_by(symbols, v[1], v[0], 0), exceeds_by(symbols, v[0], v[1], 1));
}

static dg_dim choose(dg_symbols *symbols, const dg_dim *v)
{
    (void)symbols;
    if (dg_dim_is_number(v[0]))
        return v[0] ? v[1] : v[2];
    return v[1] == v[2] ? v[1] : DG_DIM_UNKNOWN;
}

static rule_fn *const rules[DG_N_FUNCTIONS] = {
    [DG_FN_ABS] = absolute,
    [DG_FN_NEG] = negate,
    [DG_FN_ADD] = add,
    [DG_FN_SUB] = subtract,
    [DG_FN_MUL] = multiply,
    [DG_FN_DIV] = divide,
    [DG_FN_MOD] = modulo,
    [DG_FN_REM] = truncated_rest,
    [DG_FN_MIN] = minimum,
    [DG_FN_MAX] = maximum,
    [DG_FN_EQUAL] = equal,
    [DG_FN_LESS] = less,
    [DG_FN_LESS_OR_EQUAL] = less_or_equal,
    [DG_FN_SELECT] = choose,
};

static dg_dim wrap_number(int64_t number, dg_dtype dtype)
{
    union {
        uint8_t byte;
        uint16_t half;
        uint32_t word;
        int64_t whole;
    } element;

    dg_store_int(dtype, &element, 0, number);
    number = dg_load_int(dtype, &element, 0);
    return dg_dim_is_number(number) ? number : DG_DIM_UNKNOWN;
}

dg_dim dg_follow_cast(const dg_symbols *symbols, dg_dim element, dg_dtype dtype)
{
    if (dg_dim_is_number(element))
        return wrap_number(element, dtype);
    if (dtype == DG_BOOL)
        return verdict(dg_dim_at_least(symbols, element, 1), false);
    /* dg_apply_inference drops it if it may wrap around. */
    return dg_dtype_in(dtype, DG_TYPES_INDEX) ? element : DG_DIM_UNKNOWN;
}

static dg_dim follow_element(dg_symbols *symbols, const dg_formula *formula, const dg_dim *v,
                             dg_dtype dtype)
{
    dg_function function = formula->function;
    bool divides = function == DG_FN_DIV || function == DG_FN_MOD || function == DG_FN_REM;

    if (divides && v[1] == 0) /* left for execution to refuse */
        return DG_DIM_UNKNOWN;
    if (dg_dim_is_number(v[0]) && dg_dim_is_number(v[1]) && dg_dim_is_number(v[2])) {
        dg_integers arguments = {v[0], v[1], v[2], formula->alpha, formula->beta};
        return wrap_number(dg_apply_to_integers(function, &arguments), dtype);
    }

    /* One side can decide these. */
    if (function == DG_FN_AND && (v[0] == 0 || v[1] == 0))
        return 0;
    if (function == DG_FN_OR && dtype == DG_BOOL && (v[0] == 1 || v[1] == 1))
        return 1;
    if (!rules[function])
        return DG_DIM_UNKNOWN;
    return dg_follow_cast(symbols, rules[function](symbols, v), dtype);
}

static bool is_worth_following(const dg_elementwise_call *call, const dg_operand *in,
                               const dg_type *out)
{
    bool any_known = false;

    for (int i = 0; i < call->n_arguments; i++) {
        const dg_operand *operand = &in[call->inputs[i]];
        if (!dg_type_is_static(operand->type) ||
            dg_dtype_in(operand->type->dtype, DG_TYPES_FLOAT | DG_TYPE(DG_UINT64)))
            return false;
        any_known |= operand->ints != NULL;
    }

    dg_dim count = any_known ? dg_dim_product(NULL, out->dims, out->rank) : DG_DIM_UNKNOWN;
    return count > 0 && count <= DG_MAX_INTS;
}

dg_ints dg_follow_ints(dg_symbols *symbols, const dg_elementwise_call *call, const dg_operand *in,
                       const dg_type *out)
{
    if (!is_worth_following(call, in, out))
        return (dg_ints){.known = false};

    dg_walk walk = dg_walk_over(out);
    for (int i = 0; i < call->n_arguments; i++)
        dg_walk_set_dense(&walk, i, in[call->inputs[i]].type);

    dg_ints result = {.known = true, .count = (int)dg_dim_product(NULL, out->dims, out->rank)};
    for (int element = 0; element < result.count; element++) {
        int64_t offsets[DG_WALK_OPERANDS];
        dg_dim v[DG_MAX_ARGUMENTS] = {0};

        dg_walk_offsets(&walk, element, offsets);
        for (int i = 0; i < call->n_arguments; i++) {
            const dg_ints *ints = in[call->inputs[i]].ints;
            v[i] = ints ? ints->at[offsets[i]] : DG_DIM_UNKNOWN;
        }
        result.at[element] = follow_element(symbols, &call->formula, v, out->dtype);
    }
    return result;
}
