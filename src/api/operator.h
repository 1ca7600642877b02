/* A prepared operator is the program of a graph with one node. The graph's inputs and outputs are
 * the call's, in its order and under their ports' names. */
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

#endif
