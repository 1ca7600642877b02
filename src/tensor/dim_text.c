/* Dims as people read them: "2*batch+1", "min(n, 512)". */
#include "tensor/symbols.h"

#include <inttypes.h>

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
