/* A node's attributes. */
#ifndef DG_GRAPH_ATTR_H
#define DG_GRAPH_ATTR_H

#include "base/memory.h"

typedef enum dg_attr_kind {
    DG_ATTR_INT = 1,
    DG_ATTR_FLOAT,
    DG_ATTR_STRING,
    DG_ATTR_INTS,
    DG_ATTR_FLOATS,
    DG_ATTR_STRINGS,
    DG_ATTR_TENSOR,
    DG_ATTR_GRAPH,
    DG_ATTR_TYPE,
    DG_ATTR_CHAIN, /* made by lowering; never read or saved */
} dg_attr_kind;

typedef struct dg_attr {
    const char *name;
    dg_attr_kind kind;
    int count; /* of a list */
    union {
        int64_t i;
        float f;
        const char *s;
        const int64_t *ints;
        const float *floats;
        const char *const *strings;
        struct dg_constant *tensor;
        struct dg_graph *graph;
        const struct dg_type *type;
        const struct dg_chain *chain;
    };
} dg_attr;

/* Initialisers for a dg_attr. */
// clang-format off
#define DG_INT(name, value) {(name), DG_ATTR_INT, .i = (value)}
#define DG_FLOAT(name, value) {(name), DG_ATTR_FLOAT, .f = (value)}
#define DG_STRING(name, value) {(name), DG_ATTR_STRING, .s = (value)}
#define DG_INTS(name, values, n) {(name), DG_ATTR_INTS, (n), .ints = (values)}
#define DG_STEPS(name, value) {(name), DG_ATTR_CHAIN, .chain = (value)}
// clang-format on

/* "an int", "a list of floats"... */
const char *dg_attr_kind_name(dg_attr_kind kind);

/* Floats are compared by their bits, tensors, graphs, types and chains by identity. */
bool dg_attrs_equal(const dg_attr *a, const dg_attr *b);

/* Makes `attr` point at copies, in the arena, of its name, string, list or chain. */
bool dg_attr_own(dg_attr *attr, dg_arena *arena);

#endif
