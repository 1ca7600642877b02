/* The table that gives symbolic dims their meaning. Only the sources behind dim.h include this. */
#ifndef DG_TENSOR_SYMBOLS_H
#define DG_TENSOR_SYMBOLS_H

#include "base/map.h"
#include "base/memory.h"
#include "tensor/dim.h"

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

/* NULL for a number and for DG_DIM_UNKNOWN. */
static inline struct entry *entry_of(const dg_symbols *symbols, dg_dim dim)
{
    if (!symbols || dg_dim_is_number(dim) || dim == DG_DIM_UNKNOWN)
        return NULL;
    size_t index = (size_t)(dim - DG_DIM_UNKNOWN - 1);
    return index < symbols->entries.count ? symbols->entries.at[index] : NULL;
}

/* The dim with this definition, which is added if it is new. DG_DIM_UNKNOWN without memory. */
dg_dim dg_dim_intern(dg_symbols *symbols, const struct definition *definition);

#endif
