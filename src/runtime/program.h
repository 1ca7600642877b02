/* A graph made ready to run: scheduled, with its weights packed. */
#ifndef DG_RUNTIME_PROGRAM_H
#define DG_RUNTIME_PROGRAM_H

#include "graph/op.h"

#include <stdatomic.h>

typedef struct dg_program dg_program;

typedef struct dg_instruction {
    const dg_node *node;
    int n_in, n_out; /* the entries that its context needs */
    /* For each entry of `in`: a constant in the form that the node reads, or NULL. */
    const dg_tensor **weights;
    const dg_tensor *next_weight; /* as in dg_run */
    bool use_reference;
    dg_program *first_child; /* the programs of its subgraphs */
} dg_instruction;

/* Immutable once made, but for its workspaces, so any number of threads may run it. */
struct dg_program {
    const dg_graph *graph;
    const dg_kernels *kernels;
    dg_instruction *instructions;
    int n_instructions;
    int most_in, most_out;
    dg_program *next_sibling; /* of another subgraph of the same node */
    struct dg_workspace *_Atomic workspaces;
};

/* Orders the nodes, in the model's arena. That is enough to bind the program, but not to run it. */
dg_status dg_program_schedule(dg_graph *graph, dg_program **program, dg_error *err);
dg_program *dg_program_child(const dg_instruction *instruction, const dg_graph *subgraph);
/* Gives the first `n_tuned` instructions their tuned paths and packs their weights. Afterwards the
 * model needs no file, and each constant that its graphs reach is loaded or packed. */
dg_status dg_program_pack(dg_program *program, const dg_machine *machine, int64_t n_tuned,
                          dg_error *err);
/* Frees what runs have left behind. NULL is allowed. */
void dg_program_release(dg_program *program);

/* Is told of each step of a run, those of subgraphs too. */
typedef struct dg_observer {
    dg_status (*before_step)(void *context, const dg_run *run); /* a failure ends the run */
    void (*after_step)(void *context, const dg_run *run);       /* unless it failed */
    void *context;
} dg_observer;

/* `inputs` and `outputs` follow the graph's order, and an output that is not wanted is NULL. One
 * that has data must have the result's type. The others get data for the caller to free, but only
 * if the run succeeds. An output may have exactly the memory of inputs. `observer` may be NULL. */
dg_status dg_program_run(dg_program *program, const dg_team *team, const dg_observer *observer,
                         const dg_tensor *const *inputs, dg_tensor *const *outputs, dg_error *err);

#endif
