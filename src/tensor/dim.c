#include "tensor/dim.h"

#include "base/map.h"
#include "base/memory.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum kind { SYMBOL, POLYNOMIAL, QUOTIENT, MINIMUM, MAXIMUM, BROADCAST, BLOCK };

/* Every kind but POLYNOMIAL is an atom: a factor of terms, whose value is at least 0. */
struct definition {
    int64_t kind;
    dg_dim a, b;              /* the operands of QUOTIENT and the kinds after it */
    int64_t part;             /* for BLOCK: which of the b parts of a */
    dg_polynomial polynomial; /* for POLYNOMIAL */
};

struct entry {
    struct definition definition; /* the key in `by_definition`, so it has no padding */
    dg_dim dim;
    const char *name;
    double magnitude; /* its absolute value is at most this */
    dg_dim tensor;    /* shared by symbols that are dims of one tensor; else the entry's own dim */
    bool is_checked;  /* all of its symbols are */
    dg_dim_range *condition; /* or NULL */
};

struct dg_symbols {
    dg_arena arena;
    DG_LIST(struct entry *) entries;
    DG_LIST(dg_dim_range *) conditions;
    dg_map by_definition, by_name;
    bool has_lost_a_dim;
};

dg_symbols *dg_symbols_create(void)
{
    return calloc(1, sizeof(dg_symbols));
}

void dg_symbols_free(dg_symbols *symbols)
{
    if (!symbols)
        return;
    dg_map_free(&symbols->by_definition);
    dg_map_free(&symbols->by_name);
    free(symbols->entries.at);
    free(symbols->conditions.at);
    dg_arena_free(&symbols->arena);
    free(symbols);
}

/* NULL for a number and for DG_DIM_UNKNOWN. */
static struct entry *entry_of(const dg_symbols *symbols, dg_dim dim)
{
    if (!symbols || dg_dim_is_number(dim) || dim == DG_DIM_UNKNOWN)
        return NULL;
    size_t index = (size_t)(dim - DG_DIM_UNKNOWN - 1);
    return index < symbols->entries.count ? symbols->entries.at[index] : NULL;
}

bool dg_symbols_lost_a_dim(const dg_symbols *symbols)
{
    return symbols->has_lost_a_dim;
}

static dg_dim lose_dim(dg_symbols *symbols)
{
    symbols->has_lost_a_dim = true;
    return DG_DIM_UNKNOWN;
}

static struct entry *add_entry(dg_symbols *symbols)
{
    struct entry *entry = dg_arena_alloc(&symbols->arena, 1, sizeof *entry);
    if (!entry || !DG_LIST_PUSH(&symbols->entries, entry))
        return NULL;
    entry->dim = DG_DIM_UNKNOWN + (int64_t)symbols->entries.count;
    entry->tensor = entry->dim;
    entry->magnitude = (double)DG_MAX_ELEMENTS;
    return entry;
}

/* Gives the operand's magnitude. */
static double take_operand(const dg_symbols *symbols, struct entry *entry, dg_dim operand)
{
    const struct entry *inner = entry_of(symbols, operand);

    entry->is_checked &= !inner || inner->is_checked;
    return inner ? inner->magnitude : fabs((double)operand);
}

/* Whether the factor is a further dim of the tensor that the one before belongs to. */
static bool continues_tensor(const dg_symbols *symbols, const dg_term *term, int index)
{
    const dg_dim *factor = &term->factors[index];
    return index > 0 && factor[-1] != factor[0] &&
           entry_of(symbols, factor[-1])->tensor == entry_of(symbols, factor[0])->tensor;
}

static void measure_terms(const dg_symbols *symbols, struct entry *entry)
{
    const dg_polynomial *polynomial = &entry->definition.polynomial;

    entry->magnitude = 0;
    for (int i = 0; i < polynomial->n_terms; i++) {
        const dg_term *term = &polynomial->terms[i];
        double product = fabs((double)term->coefficient);
        for (int j = 0; j < DG_MAX_FACTORS && term->factors[j]; j++) {
            double factor = take_operand(symbols, entry, term->factors[j]);
            product *= continues_tensor(symbols, term, j) ? 1 : factor;
        }
        entry->magnitude += product;
    }
}

static void measure_atom(const dg_symbols *symbols, struct entry *entry)
{
    int64_t kind = entry->definition.kind;
    double a = take_operand(symbols, entry, entry->definition.a);
    double b = take_operand(symbols, entry, entry->definition.b);

    entry->magnitude = kind == MINIMUM ? fmin(a, b) : fmax(a, b);
    if (kind == BLOCK) /* of a tensor's axis */
        entry->magnitude = fmin(a, (double)DG_MAX_ELEMENTS);
    entry->is_checked &= kind != BLOCK; /* an empty block is usual, and must break no condition */
}

static dg_dim intern(dg_symbols *symbols, const struct definition *definition)
{
    struct entry *entry = dg_map_get(&symbols->by_definition, definition, sizeof *definition);
    if (entry)
        return entry->dim;

    entry = add_entry(symbols);
    if (!entry)
        return lose_dim(symbols);
    entry->definition = *definition;
    entry->is_checked = true;
    (definition->kind == POLYNOMIAL ? measure_terms : measure_atom)(symbols, entry);
    if (!dg_map_put(&symbols->by_definition, &entry->definition, sizeof *definition, entry))
        return lose_dim(symbols);
    return entry->dim;
}

dg_dim dg_dim_namesake(dg_symbols *symbols, const char *name)
{
    struct entry *entry = add_entry(symbols);

    if (entry && name)
        entry->name = dg_arena_strndup(&symbols->arena, name, strlen(name));
    return entry && (entry->name || !name) ? entry->dim : lose_dim(symbols);
}

dg_dim dg_dim_symbol(dg_symbols *symbols, const char *name)
{
    if (!symbols)
        return DG_DIM_UNKNOWN;
    struct entry *entry = name ? dg_map_get_name(&symbols->by_name, name) : NULL;
    if (entry)
        return entry->dim;

    entry = entry_of(symbols, dg_dim_namesake(symbols, name));
    if (!entry || (name && !dg_map_put_name(&symbols->by_name, entry->name, entry)))
        return lose_dim(symbols);
    return entry->dim;
}

dg_dim dg_dim_checked_symbol(dg_symbols *symbols, const char *name)
{
    dg_dim dim = dg_dim_symbol(symbols, name);
    struct entry *entry = entry_of(symbols, dim);

    if (entry)
        entry->is_checked = true;
    return dim;
}

void dg_dims_join_tensor(dg_symbols *symbols, const dg_dim *dims, int count)
{
    const struct entry *first = NULL;

    for (int i = 0; i < count; i++) {
        struct entry *entry = entry_of(symbols, dims[i]);
        first = first ? first : entry;
        if (entry)
            entry->tensor = first->dim;
    }
}

const char *dg_dim_name(const dg_symbols *symbols, dg_dim dim)
{
    const struct entry *entry = entry_of(symbols, dim);
    return entry ? entry->name : NULL;
}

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
    return intern(symbols, &definition);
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
    return intern(symbols, &(struct definition){.kind = kind, .a = a, .b = b});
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

dg_dim dg_dim_block(dg_symbols *symbols, dg_dim extent, int n_parts, int part)
{
    if (dg_dim_is_number(extent)) {
        int64_t length = dg_ceil_div(extent, n_parts);
        return dg_max(dg_min(length, extent - part * length), 0);
    }
    if (!entry_of(symbols, extent))
        return DG_DIM_UNKNOWN;

    dg_dim quotient = dg_dim_div(symbols, extent, n_parts);
    if (dg_dim_mul(symbols, quotient, n_parts) == extent)
        return quotient;
    return intern(symbols, &(struct definition){BLOCK, extent, n_parts, part});
}

/* ---- Conditions ---- */

static bool add_condition(dg_symbols *symbols, struct entry *entry)
{
    dg_dim_range always = {entry->dim, INT64_MIN, INT64_MAX};
    dg_dim_range *condition = dg_arena_copy(&symbols->arena, &always, 1, sizeof always);

    if (condition && DG_LIST_PUSH(&symbols->conditions, condition))
        entry->condition = condition;
    else
        lose_dim(symbols);
    return entry->condition;
}

bool dg_dim_rely_on_range(dg_symbols *symbols, dg_dim dim, int64_t least, int64_t most)
{
    struct entry *entry = entry_of(symbols, dim);
    if (!entry)
        return dg_dim_is_number(dim) && dim >= least && dim <= most;

    double magnitude = entry->magnitude * (1 + 0x1p-20); /* for its roundings */
    if (magnitude < (double)most &&
        (-magnitude > (double)least || dg_dim_at_least(symbols, dim, least)))
        return true;
    if (!entry->is_checked || (!entry->condition && !add_condition(symbols, entry)))
        return false;
    entry->condition->least = dg_max(entry->condition->least, least);
    entry->condition->most = dg_min(entry->condition->most, most);
    return true;
}

bool dg_dim_rely_on_positive(dg_symbols *symbols, dg_dim dim)
{
    return dg_dim_at_least(symbols, dim, 1) || dg_dim_rely_on_range(symbols, dim, 1, INT64_MAX);
}

const dg_dim_range *dg_symbols_condition(const dg_symbols *symbols, size_t index)
{
    return index < symbols->conditions.count ? symbols->conditions.at[index] : NULL;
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

/* ---- Text ---- */

static const char *const function_names[] = {
    [QUOTIENT] = "div",        [MINIMUM] = "min", [MAXIMUM] = "max",
    [BROADCAST] = "broadcast", [BLOCK] = "block",
};

const char *dg_dim_function(const dg_symbols *symbols, dg_dim dim, dg_dim *a, dg_dim *b)
{
    const struct entry *entry = entry_of(symbols, dim);

    if (!entry)
        return NULL;
    *a = entry->definition.a;
    *b = entry->definition.b;
    return function_names[entry->definition.kind];
}

static void append_dim(dg_text *out, const dg_symbols *symbols, dg_dim dim);

static void append_term(dg_text *out, const dg_symbols *symbols, const dg_term *term, bool first)
{
    bool bare = term->coefficient == 1 && term->factors[0];

    if (!first && term->coefficient > 0)
        dg_text_append(out, "+");
    if (!bare)
        dg_text_append(out, "%" PRId64, term->coefficient);
    for (int i = 0; i < DG_MAX_FACTORS && term->factors[i]; i++) {
        if (i > 0 || !bare)
            dg_text_append(out, "*");
        append_dim(out, symbols, term->factors[i]);
    }
}

static void append_dim(dg_text *out, const dg_symbols *symbols, dg_dim dim)
{
    const struct entry *entry = entry_of(symbols, dim);

    if (dg_text_is_full(out)) /* this also bounds the recursion */
        return;
    if (dg_dim_is_number(dim)) {
        dg_text_append(out, "%" PRId64, dim);
    } else if (!entry || entry->definition.kind == SYMBOL) {
        dg_text_append(out, "%s", entry && entry->name ? entry->name : "?");
    } else if (entry->definition.kind == POLYNOMIAL) {
        for (int i = 0; i < entry->definition.polynomial.n_terms; i++)
            append_term(out, symbols, &entry->definition.polynomial.terms[i], i == 0);
    } else {
        dg_text_append(out, "%s(", function_names[entry->definition.kind]);
        append_dim(out, symbols, entry->definition.a);
        dg_text_append(out, ", ");
        append_dim(out, symbols, entry->definition.b);
        dg_text_append(out, ")");
    }
}

dg_text dg_dim_text(const dg_symbols *symbols, dg_dim dim)
{
    dg_text out = {""};
    append_dim(&out, symbols, dim);
    return out;
}
