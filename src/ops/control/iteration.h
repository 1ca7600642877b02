/* What Loop, Scan and SequenceMap share: a body that runs many times, values that are carried from
 * each of its runs to the next, and scan outputs, which stack one result of every run, or make a
 * sequence of them. */
#ifndef DG_OPS_CONTROL_ITERATION_H
#define DG_OPS_CONTROL_ITERATION_H

#include "ops/sequence/sequence.h"

/* The node's outputs are the carried values and then the scan outputs. So are the body's, from
 * `first_output` on. The carried values have the same place among the inputs of both. */
typedef struct dg_body {
    dg_graph *graph;
    int first_input, first_output;
    int n_carried;
} dg_body;

/* ---- Inference ---- */

/* Fails unless the body has this many inputs of its own, and an output for each of the node's. */
dg_status dg_check_body(const dg_node *node, const dg_body *body, int n_inputs, dg_error *err);
/* Finds the types of the carried values that hold in every iteration, and infers the body with
 * them. Its other inputs have their types. */
dg_status dg_infer_body(const dg_node *node, const dg_body *body, dg_error *err);
/* The outputs' types. A scan output has the iterations as its axis 0. */
dg_status dg_infer_iteration(const dg_infer *infer, const dg_body *body);

/* ---- Execution ---- */

typedef struct dg_iteration {
    const dg_run *run;
    dg_body body;
    int64_t count;        /* of the iterations so far */
    int64_t most;         /* that there will be, if the operator knows; else 0 */
    const dg_tensor **in; /* the body's inputs; the operator sets those that are not carried */
    dg_tensor *results;   /* the body's outputs in the latest iteration */
    dg_tensor *spare, **out;
    struct dg_stack *stacks;
} dg_iteration;

/* Only after a success must dg_iteration_end follow. */
dg_status dg_iteration_begin(dg_iteration *iteration, const dg_run *run, const dg_body *body);
dg_status dg_iterate(dg_iteration *iteration);
/* If `status` is DG_OK, gives the node its outputs. Frees the rest. */
dg_status dg_iteration_end(dg_iteration *iteration, dg_status status);

#endif
