/* Where names mean values: a graph, or the body of a function for one call of it. */
#ifndef DG_ONNX_SCOPE_H
#define DG_ONNX_SCOPE_H

#include "onnx/reader.h"

/* The names that a node's subgraphs read but do not define. */
typedef struct dg_captures {
    DG_LIST(dg_span) names;
    dg_map seen;
} dg_captures;

typedef struct dg_scope {
    dg_reader *reader;
    dg_span message;
    dg_graph *graph;       /* a function's nodes join the caller's */
    const dg_call *call;   /* the innermost that it lies in; or NULL */
    int depth;             /* of its graph among subgraphs */
    dg_map values;         /* by name */
    dg_map refusals;       /* a dg_error for each constant that Dougong cannot hold */
    dg_captures *captures; /* NULL but in a subgraph */
    dg_map captured;       /* those of `values` that stand for outer ones */
    dg_read_node *nodes;
    int n_nodes;
} dg_scope;

/* ---- scope.c ---- */

/* Takes the nodes from a field of the scope's message. False if memory is short. */
bool dg_scope_list_nodes(dg_scope *scope, uint32_t field);
/* Frees the names, those of its calls too, once the nodes are connected. */
void dg_scope_end(dg_scope *scope);

/* The name of a node or value: in a function, after the calling node's. NULL if memory is short. */
const char *dg_scope_label(const dg_scope *scope, dg_span name);

dg_value *dg_scope_find(const dg_scope *scope, dg_span name);
/* Whether the name is empty, or that of a function's input that the call leaves out. */
bool dg_scope_omits(const dg_scope *scope, dg_span name);
/* Makes the name mean the value, which keeps its own label. */
dg_status dg_scope_bind(dg_scope *scope, dg_span name, dg_value *value);
/* The same, and labels the value. That is NULL if memory was short. */
dg_status dg_scope_define(dg_scope *scope, dg_span name, dg_value *value);
/* Follows the reading of a constant, which gave `status`. One that Dougong cannot hold, such as a
 * string, is refused only where it is read. */
dg_status dg_scope_define_constant(dg_scope *scope, dg_span name, dg_status status,
                                   dg_constant *constant);
/* Why the constant of this name cannot be read; or NULL. */
const dg_error *dg_scope_refusal(const dg_scope *scope, dg_span name);
/* In a subgraph, a name that it lacks is left for the graph around it to find. */
dg_status dg_scope_resolve(dg_scope *scope, dg_span name, dg_value **value);

/* ---- The two steps of reading: in read_graph.c for a scope, in read_call.c for a call ---- */

dg_status dg_define_nodes(dg_scope *scope);
dg_status dg_connect_nodes(dg_scope *scope);

dg_status dg_define_call(dg_scope *scope, dg_read_node *read, const dg_local_function *function);
dg_status dg_connect_call(dg_scope *scope, const dg_read_node *read);

#endif
