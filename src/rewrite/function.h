/* An operator that a formula defines. It stays one node while the graph is rewritten, is saved as
 * an ONNX function, and is spelled out before lowering, so it never runs itself. */
#ifndef DG_REWRITE_FUNCTION_H
#define DG_REWRITE_FUNCTION_H

#include "rewrite/formula.h"
#include "rewrite/report.h"

#define DG_DOMAIN_USER "user"

/* Its ports have names of the formula, and each variable of that is an attribute with a default. */
typedef struct dg_defined_op {
    dg_op_def op;
    /* What `op` points to: */
    dg_port inputs[DG_MAX_PORTS + 1], outputs[DG_MAX_PORTS + 1];
    dg_attr_def attrs[DG_MAX_ATTRS];
    dg_pattern formula;
} dg_defined_op;

/* The `infer` of every function. */
dg_status dg_infer_function(const dg_infer *infer);

/* NULL for any other operator. */
static inline const dg_defined_op *dg_as_defined_op(const dg_op_def *op)
{
    return op->infer == dg_infer_function ? (const dg_defined_op *)op : NULL;
}

/* Replaces each such node, in subgraphs too, by its formula. `counts` may be NULL. */
dg_status dg_spell_out_functions(dg_graph *graph, dg_op_counts *counts, dg_error *err);

#endif
