/* Arithmetic on dims, and the substitution of their symbols. */
#include "tensor/dim.h"

#include "tensor/symbols.h"

#include <stdlib.h>
#include <string.h>

/* ---- Polynomials ---- */

bool dg_dim_expand(const dg_symbols *symbols, dg_dim dim, dg_polynomial *polynomial)
{
    const struct entry *entry = entry_of(symbols, dim);

    if (dg_dim_is_number(dim))
        *polynomial = (dg_polynomial){.n_terms = dim != 0, .terms = {{.coefficient = dim}}};
    else if (!entry)
        return false;
    else if (entry->definition.kind == POLYNOMIAL)
        *polynomial = entry->definition.polynomial;
    else
        *polynomial = (dg_polynomial){.n_terms = 1, .terms = {{1, {dim}}}};
    return true;
}

static dg_dim number(int64_t value)
{
    return dg_dim_is_number(value) ? value : DG_DIM_UNKNOWN;
}

/* Constants sort last, as people write them. */
static int compare_terms(const void *a, const void *b)
{
    return -memcmp(((const dg_term *)a)->factors, ((const dg_term *)b)->factors,
                   sizeof(dg_dim[DG_MAX_FACTORS]));
}

static dg_dim contract(dg_symbols *symbols, const dg_polynomial *polynomial)
{
    struct definition definition = {.kind = POLYNOMIAL};
    dg_polynomial *clean = &definition.polynomial;

    for (int i = 0; i < polynomial->n_terms; i++) {
        if (polynomial->terms[i].coefficient != 0)
            clean->terms[clean->n_terms++] = polynomial->terms[i];
    }
    qsort(clean->terms, (size_t)clean->n_terms, sizeof(dg_term), compare_terms);

    const dg_term *first = &clean->terms[0];
    if (clean->n_terms <= 1 && !first->factors[0])
        return number(first->coefficient);
    if (clean->n_terms == 1 && first->coefficient == 1 && !first->factors[1])
        return first->factors[0];
    return dg_dim_intern(symbols, &definition);
}

static bool add_term(dg_polynomial *sum, const dg_term *term)
{
    for (int i = 0; i < sum->n_terms; i++) {
        int64_t *coefficient = &sum->terms[i].coefficient;
        if (compare_terms(&sum->terms[i], term) == 0)
            return !__builtin_add_overflow(*coefficient, term->coefficient, coefficient);
    }
    if (sum->n_terms == DG_MAX_TERMS)
        return false;
    sum->terms[sum->n_terms++] = *term;
    return true;
}

static bool multiply_term(dg_term *term, const dg_term *by)
{
    for (int i = 0; i < DG_MAX_FACTORS && by->factors[i]; i++) {
        int slot = DG_MAX_FACTORS - 1;
        if (term->factors[slot])
            return false;
        for (; slot > 0 && term->factors[slot - 1] > by->factors[i]; slot--)
            term->factors[slot] = term->factors[slot - 1];
        term->factors[slot] = by->factors[i];
    }
    return !__builtin_mul_overflow(term->coefficient, by->coefficient, &term->coefficient);
}

/* False unless the division is exact. */
static bool divide_term(dg_term *term, const dg_term *by)
{
    for (int i = 0; i < DG_MAX_FACTORS && by->factors[i]; i++) {
        int slot = 0;
        while (slot < DG_MAX_FACTORS && term->factors[slot] != by->factors[i])
            slot++;
        if (slot == DG_MAX_FACTORS)
            return false;
        for (; slot + 1 < DG_MAX_FACTORS; slot++)
            term->factors[slot] = term->factors[slot + 1];
        term->factors[slot] = 0;
    }
    if (by->coefficient <= 0 || term->coefficient % by->coefficient != 0)
        return false;
    term->coefficient /= by->coefficient;
    return true;
}

/* ---- Arithmetic ---- */

static bool both_numbers(dg_dim a, dg_dim b)
{
    return dg_dim_is_number(a) && dg_dim_is_number(b);
}

dg_dim dg_dim_add(dg_symbols *symbols, dg_dim a, dg_dim b)
{
    int64_t result;
    dg_polynomial sum, addend;

    if (both_numbers(a, b))
        return __builtin_add_overflow(a, b, &result) ? DG_DIM_UNKNOWN : number(result);
    if (!dg_dim_expand(symbols, a, &sum) || !dg_dim_expand(symbols, b, &addend))
        return DG_DIM_UNKNOWN;
    for (int i = 0; i < addend.n_terms; i++) {
        if (!add_term(&sum, &addend.terms[i]))
            return DG_DIM_UNKNOWN;
    }
    return contract(symbols, &sum);
}

dg_dim dg_dim_sub(dg_symbols *symbols, dg_dim a, dg_dim b)
{
    return dg_dim_add(symbols, a, dg_dim_mul(symbols, b, -1));
}

dg_dim dg_dim_mul(dg_symbols *symbols, dg_dim a, dg_dim b)
{
    int64_t result;
    dg_polynomial left, right;

    if (both_numbers(a, b))
        return __builtin_mul_overflow(a, b, &result) ? DG_DIM_UNKNOWN : number(result);
    if (a == 0 || b == 0)
        return 0;
    if (!dg_dim_expand(symbols, a, &left) || !dg_dim_expand(symbols, b, &right))
        return DG_DIM_UNKNOWN;

    dg_polynomial product = {0};
    for (int i = 0; i < left.n_terms; i++) {
        for (int j = 0; j < right.n_terms; j++) {
            dg_term term = left.terms[i];
            if (!multiply_term(&term, &right.terms[j]) || !add_term(&product, &term))
                return DG_DIM_UNKNOWN;
        }
    }
    return contract(symbols, &product);
}

dg_dim dg_dim_product(dg_symbols *symbols, const dg_dim *dims, int count)
{
    dg_dim product = 1;
    for (int i = 0; i < count; i++)
        product = dg_dim_mul(symbols, product, dims[i]);
    return product;
}

bool dg_dim_at_least(const dg_symbols *symbols, dg_dim dim, int64_t bound)
{
    dg_polynomial polynomial;
    int64_t constant = 0;

    if (dg_dim_is_number(dim))
        return dim >= bound;
    if (!dg_dim_expand(symbols, dim, &polynomial))
        return false;
    for (int i = 0; i < polynomial.n_terms; i++) {
        const dg_term *term = &polynomial.terms[i];
        if (!term->factors[0])
            constant = term->coefficient;
        else if (term->coefficient < 0)
            return false;
    }
    return constant >= bound;
}

static dg_dim atom(dg_symbols *symbols, enum kind kind, dg_dim a, dg_dim b)
{
    return dg_dim_intern(symbols, &(struct definition){.kind = kind, .a = a, .b = b});
}

/* The operands go in one order, a number last, so that either spelling is the same atom. */
static dg_dim commutative_atom(dg_symbols *symbols, enum kind kind, dg_dim a, dg_dim b)
{
    return atom(symbols, kind, dg_min(a, b), dg_max(a, b));
}

static bool is_atom_of(const dg_symbols *symbols, dg_dim dim, enum kind kind, dg_dim operand)
{
    const struct entry *entry = entry_of(symbols, dim);
    return entry && entry->definition.kind == kind &&
           (entry->definition.a == operand || entry->definition.b == operand);
}

dg_dim dg_dim_div(dg_symbols *symbols, dg_dim a, dg_dim b)
{
    dg_polynomial quotient, divisor;

    if (b == 0 || (a == INT64_MIN && b == -1))
        return DG_DIM_UNKNOWN;
    if (both_numbers(a, b))
        return number(a / b);
    if (!dg_dim_expand(symbols, a, &quotient) || !dg_dim_expand(symbols, b, &divisor))
        return DG_DIM_UNKNOWN;

    bool exact = divisor.n_terms == 1;
    for (int i = 0; exact && i < quotient.n_terms; i++)
        exact = divide_term(&quotient.terms[i], &divisor.terms[0]);
    if (exact)
        return contract(symbols, &quotient);
    if (a == b)
        return 1;
    if (dg_dim_at_least(symbols, a, 0) && dg_dim_at_least(symbols, b, 0))
        return atom(symbols, QUOTIENT, a, b);
    return DG_DIM_UNKNOWN;
}

dg_dim dg_dim_ceil_div(dg_symbols *symbols, dg_dim a, int64_t b)
{
    dg_dim quotient = dg_dim_div(symbols, a, b);

    if (dg_dim_mul(symbols, quotient, b) == a)
        return quotient;
    return dg_dim_div(symbols, dg_dim_add(symbols, a, b - 1), b);
}

static bool provably_at_most(dg_symbols *symbols, dg_dim a, dg_dim b)
{
    if (both_numbers(a, b))
        return a <= b;
    if (a == DG_DIM_UNKNOWN || b == DG_DIM_UNKNOWN)
        return false;
    return b == INT64_MAX || a == INT64_MIN || is_atom_of(symbols, a, MINIMUM, b) ||
           is_atom_of(symbols, b, MAXIMUM, a) ||
           (!dg_dim_is_number(b) && is_atom_of(symbols, a, BLOCK, b)) ||
           dg_dim_at_least(symbols, dg_dim_sub(symbols, b, a), 0);
}

dg_dim dg_dim_min(dg_symbols *symbols, dg_dim a, dg_dim b)
{
    if (provably_at_most(symbols, a, b))
        return a;
    if (provably_at_most(symbols, b, a))
        return b;
    if (dg_dim_at_least(symbols, a, 0) && dg_dim_at_least(symbols, b, 0))
        return commutative_atom(symbols, MINIMUM, a, b);
    return DG_DIM_UNKNOWN;
}

dg_dim dg_dim_max(dg_symbols *symbols, dg_dim a, dg_dim b)
{
    if (provably_at_most(symbols, a, b))
        return b;
    if (provably_at_most(symbols, b, a))
        return a;
    if (a == DG_DIM_UNKNOWN || b == DG_DIM_UNKNOWN)
        return DG_DIM_UNKNOWN;
    if (dg_dim_at_least(symbols, a, 0) || dg_dim_at_least(symbols, b, 0))
        return commutative_atom(symbols, MAXIMUM, a, b);
    return DG_DIM_UNKNOWN;
}

/* Whether broadcasting `other` against `dim` can only give `dim`. */
static bool absorbs(const dg_symbols *symbols, dg_dim dim, dg_dim other)
{
    if (other == 1 || other == dim || is_atom_of(symbols, dim, BROADCAST, other))
        return true;
    if (dg_dim_is_number(dim))
        return dim != 1;
    /* A table of positions sliced to the sequence: min(n, 512) is 1 only if n is. */
    return is_atom_of(symbols, other, MINIMUM, dim) &&
           dg_dim_at_least(symbols, entry_of(symbols, other)->definition.b, 1);
}

dg_dim dg_dim_broadcast(dg_symbols *symbols, dg_dim a, dg_dim b)
{
    if (absorbs(symbols, a, b))
        return a;
    if (absorbs(symbols, b, a))
        return b;
    if (!entry_of(symbols, a) || !entry_of(symbols, b))
        return DG_DIM_UNKNOWN;
    return commutative_atom(symbols, BROADCAST, a, b);
}

dg_block_bounds dg_block_of(int64_t extent, int n_parts, int part)
{
    int64_t length = dg_ceil_div(extent, n_parts), begin = dg_min(extent, part * length);
    return (dg_block_bounds){begin, begin + dg_min(length, extent - begin)};
}

dg_dim dg_dim_block(dg_symbols *symbols, dg_dim extent, int n_parts, int part)
{
    if (dg_dim_is_number(extent)) {
        dg_block_bounds block = dg_block_of(dg_max(extent, 0), n_parts, part);
        return block.end - block.begin;
    }
    if (!entry_of(symbols, extent))
        return DG_DIM_UNKNOWN;

    dg_dim quotient = dg_dim_div(symbols, extent, n_parts);
    if (dg_dim_mul(symbols, quotient, n_parts) == extent)
        return quotient;
    return dg_dim_intern(symbols, &(struct definition){BLOCK, extent, n_parts, part});
}

/* ---- Substitution ---- */

/* Operands may be shared, so the formula of a small table can be exponentially long. */
enum { MOST_SUBSTITUTION_STEPS = 256 };

static dg_dim substitute(const dg_substitution *how, dg_dim dim, int *steps_left);

static dg_dim substitute_terms(const dg_substitution *how, const dg_polynomial *polynomial,
                               int *steps_left)
{
    dg_dim sum = 0;

    for (int i = 0; i < polynomial->n_terms; i++) {
        const dg_term *term = &polynomial->terms[i];
        dg_dim product = term->coefficient;
        for (int j = 0; j < DG_MAX_FACTORS && term->factors[j]; j++)
            product = dg_dim_mul(how->to, product, substitute(how, term->factors[j], steps_left));
        sum = dg_dim_add(how->to, sum, product);
    }
    return sum;
}

static dg_dim substitute(const dg_substitution *how, dg_dim dim, int *steps_left)
{
    static dg_dim (*const functions[])(dg_symbols *, dg_dim, dg_dim) = {
        [QUOTIENT] = dg_dim_div,
        [MINIMUM] = dg_dim_min,
        [MAXIMUM] = dg_dim_max,
        [BROADCAST] = dg_dim_broadcast,
    };
    const struct entry *entry = entry_of(how->from, dim);

    if (!entry)
        return dim;
    if (--*steps_left < 0)
        return DG_DIM_UNKNOWN;

    const struct definition *definition = &entry->definition;
    if (definition->kind == SYMBOL)
        return how->value_of(how->context, dim);
    if (definition->kind == POLYNOMIAL)
        return substitute_terms(how, &definition->polynomial, steps_left);

    dg_dim a = substitute(how, definition->a, steps_left);
    dg_dim b = substitute(how, definition->b, steps_left);
    if (a == DG_DIM_UNKNOWN || b == DG_DIM_UNKNOWN)
        return DG_DIM_UNKNOWN;
    if (definition->kind == BLOCK)
        return dg_dim_block(how->to, a, (int)b, (int)definition->part);
    return functions[definition->kind](how->to, a, b);
}

dg_dim dg_dim_substitute(const dg_substitution *substitution, dg_dim dim)
{
    int steps_left = MOST_SUBSTITUTION_STEPS;
    return substitute(substitution, dim, &steps_left);
}
