/* A prepared operator is the program of a graph: of one node, or of formulas. The graph's inputs
 * and outputs are the caller's, in its order and under their ports' names. */
#ifndef DG_API_OPERATOR_H
#define DG_API_OPERATOR_H

#include "api/descriptor.h"
#include "graph/model.h"
#include "runtime/program.h"

struct dg_operator {
    dg_model *model;
    dg_program *program;
    int threads;
    dg_view *inputs, *outputs;
};

enum { DG_MAX_ITEMS = 1 << 16 }; /* in any list of a call */

/* With a model that has no graph yet. The caller frees it, even after a failure. */
dg_status dg_operator_create(const dg_options *options, dg_operator **prepared, dg_error *err);

typedef dg_status dg_optimiser(dg_graph *graph, const dg_machine *machine, dg_error *err);
/* Checks the outputs' views against the inferred graph, and makes its program. `optimise` may be
 * NULL. */
dg_status dg_operator_compile(dg_operator *prepared, dg_optimiser *optimise, dg_error *err);

#endif
