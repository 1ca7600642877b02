/* Symbols, the formulas that are made of them, and the conditions that they must meet. */
#include "tensor/symbols.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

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

dg_dim dg_dim_intern(dg_symbols *symbols, const struct definition *definition)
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
