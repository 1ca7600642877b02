/* Symbolic sizes. A dim is a number, or a polynomial over sizes that are known only at run time.
 * Polynomials are interned, so two dims that are provably equal are the same integer. */
#ifndef DG_TENSOR_DIM_H
#define DG_TENSOR_DIM_H

#include "tensor/dtype.h"

/* Symbolic dims occupy a range of integers that no shape or slice bound uses, so shape arithmetic
 * can also hold -1, INT64_MIN and their like as plain numbers. */
typedef int64_t dg_dim;

#define DG_DIM_UNKNOWN (INT64_MIN + ((int64_t)1 << 40)) /* equal to nothing, not even itself */
#define DG_DIM_SYMBOLIC_END (DG_DIM_UNKNOWN + ((int64_t)1 << 32))

/* No product of a tensor's non-zero dims may exceed this, so index arithmetic can't overflow. */
#define DG_MAX_ELEMENTS ((int64_t)1 << 48)

static inline bool dg_dim_is_number(dg_dim dim)
{
    return dim < DG_DIM_UNKNOWN || dim >= DG_DIM_SYMBOLIC_END;
}

static inline bool dg_dims_provably_equal(dg_dim a, dg_dim b)
{
    return a == b && a != DG_DIM_UNKNOWN;
}

static inline bool dg_dims_provably_differ(dg_dim a, dg_dim b)
{
    return a != b && dg_dim_is_number(a) && dg_dim_is_number(b);
}

/* The table of a model's symbolic dims. Every function below also takes NULL, as binding does, and
 * then works on numbers alone. None fails: overflow, a short memory or a result that can't be
 * expressed gives DG_DIM_UNKNOWN. */
typedef struct dg_symbols dg_symbols;

dg_symbols *dg_symbols_create(void);
void dg_symbols_free(dg_symbols *symbols);
/* Whether a short memory has made a dim unknown. What was built on it is then not to be used. */
bool dg_symbols_lost_a_dim(const dg_symbols *symbols);

/* A size that is at least 0. One name always gives the same dim; a NULL name gives a new one. */
dg_dim dg_dim_symbol(dg_symbols *symbols, const char *name);
/* A new symbol, which shares only its name with others. The name may be NULL. */
dg_dim dg_dim_namesake(dg_symbols *symbols, const char *name);
/* As dg_dim_symbol, for a size of the model's inputs that is checked before each run. */
dg_dim dg_dim_checked_symbol(dg_symbols *symbols, const char *name);
/* Notes that these numbers and new symbols are the dims of one tensor, which bounds their product.
 */
void dg_dims_join_tensor(dg_symbols *symbols, const dg_dim *dims, int count);
/* The name that the symbol was given, or NULL. */
const char *dg_dim_name(const dg_symbols *symbols, dg_dim dim);

dg_dim dg_dim_add(dg_symbols *symbols, dg_dim a, dg_dim b);
dg_dim dg_dim_sub(dg_symbols *symbols, dg_dim a, dg_dim b);
dg_dim dg_dim_mul(dg_symbols *symbols, dg_dim a, dg_dim b);
/* Rounds towards zero, as ONNX's Div does. */
dg_dim dg_dim_div(dg_symbols *symbols, dg_dim a, dg_dim b);
/* Rounds up, for a >= 0 and b > 0. */
dg_dim dg_dim_ceil_div(dg_symbols *symbols, dg_dim a, int64_t b);
dg_dim dg_dim_min(dg_symbols *symbols, dg_dim a, dg_dim b);
dg_dim dg_dim_max(dg_symbols *symbols, dg_dim a, dg_dim b);
dg_dim dg_dim_product(dg_symbols *symbols, const dg_dim *dims, int count);
/* The size that broadcasting gives if it succeeds. For two numbers the caller checks that. */
dg_dim dg_dim_broadcast(dg_symbols *symbols, dg_dim a, dg_dim b);

typedef struct dg_block_bounds {
    int64_t begin, end;
} dg_block_bounds;

/* One of `n_parts` consecutive parts, all but the last few as long as part 0. */
dg_block_bounds dg_block_of(int64_t extent, int n_parts, int part);
/* Its length, for an extent that may be symbolic. */
dg_dim dg_dim_block(dg_symbols *symbols, dg_dim extent, int n_parts, int part);

typedef struct dg_substitution {
    const dg_symbols *from;
    dg_symbols *to; /* the same table, or NULL for numbers */
    dg_dim (*value_of)(void *context, dg_dim symbol);
    void *context;
} dg_substitution;

/* The dim, worked out again with a value in the place of each symbol. */
dg_dim dg_dim_substitute(const dg_substitution *substitution, dg_dim dim);

/* True only if it can be proved. */
bool dg_dim_at_least(const dg_symbols *symbols, dg_dim dim, int64_t bound);

/* What a program relies on without proof: least <= dim <= most. */
typedef struct dg_dim_range {
    dg_dim dim;
    int64_t least, most;
} dg_dim_range;

/* Whether the dim may be taken to lie in the range: that is proved, or else the dim is made of
 * checked symbols alone, and the range has now become a condition. */
bool dg_dim_rely_on_range(dg_symbols *symbols, dg_dim dim, int64_t least, int64_t most);
bool dg_dim_rely_on_positive(dg_symbols *symbols, dg_dim dim);
/* NULL past the last. */
const dg_dim_range *dg_symbols_condition(const dg_symbols *symbols, size_t index);

/* A dim as a sum of terms, each a number times a product of symbols. */
enum { DG_MAX_TERMS = 6, DG_MAX_FACTORS = 6 };

typedef struct dg_term {
    int64_t coefficient;
    dg_dim factors[DG_MAX_FACTORS]; /* sorted; 0 after the last */
} dg_term;

typedef struct dg_polynomial {
    int64_t n_terms;
    dg_term terms[DG_MAX_TERMS];
} dg_polynomial;

/* False for DG_DIM_UNKNOWN. A min, max, quotient or broadcast counts as a symbol of its own. */
bool dg_dim_expand(const dg_symbols *symbols, dg_dim dim, dg_polynomial *polynomial);

/* The name and operands of a min, max, quotient, broadcast or block; NULL for any other dim. */
const char *dg_dim_function(const dg_symbols *symbols, dg_dim dim, dg_dim *a, dg_dim *b);

/* "384", "batch*sequence", "min(sequence, 512)", "?" */
dg_text dg_dim_text(const dg_symbols *symbols, dg_dim dim);

#endif
