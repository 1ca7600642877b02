/* A program bound to one set of input shapes: its steps, and where each value lives. */
#ifndef DG_RUNTIME_PLAN_H
#define DG_RUNTIME_PLAN_H

#include "runtime/program.h"

enum { DG_NO_BUFFER = -1, DG_NO_OUTPUT = -1 };

typedef enum dg_buffer_kind {
    DG_IN_ARENA,
    DG_FOR_OUTPUT, /* the caller's, or else allocated as the run starts */
    DG_ON_HEAP,    /* its size depends on data, so its step allocates it */
} dg_buffer_kind;

/* Memory that the runtime owns. Views, and results computed in place, share one buffer. */
typedef struct dg_buffer {
    dg_buffer_kind kind;
    size_t bytes, offset;
    int output;                /* of the graph, whose memory it may be; or DG_NO_OUTPUT */
    int first_step, last_step; /* the last is past every step if the graph gives it out */
    int next_released;         /* the next buffer with the same last step */
} dg_buffer;

/* What decides whether an output may have an input's memory. */
typedef struct dg_feed {
    int last_step; /* that reads it or a view of it, as for a buffer */
    int heir;      /* a buffer that this step may compute in its place, or DG_NO_BUFFER */
} dg_feed;

/* What binding knows of a value. */
typedef struct dg_slot {
    dg_tensor tensor; /* with data only if binding could compute it */
    int buffer;       /* DG_NO_BUFFER for feeds and constants, and views of them */
} dg_slot;

/* Where a run finds an operand of a step. A decoder's weights push the graph out of the cache, and
 * following its pointers would then wait for memory at each one. */
typedef struct dg_link {
    const dg_tensor *tensor; /* of an input, if binding knows it; of an output, its slot's */
    int id;                  /* else the value's; -1 if it is left out or not needed */
    int buffer;              /* of an output */
} dg_link;

typedef struct dg_step {
    const dg_instruction *instruction;
    bool infers_again;    /* binding did not know all that inference looks at */
    int first_released;   /* a buffer that nothing reads after this step, or DG_NO_BUFFER */
    const dg_link *links; /* for each entry of its context's `in`, and then of `out` */
} dg_step;

/* Immutable once bound. */
typedef struct dg_plan {
    dg_arena memory; /* holds everything here */
    dg_slot *slots;  /* by value id */
    dg_step *steps;
    int n_steps;
    dg_buffer *buffers;
    int n_buffers;
    dg_feed *feeds; /* for each of the graph's inputs */
    size_t arena_bytes;
} dg_plan;

/* Checks the inputs' types against the graph's, infers every shape and plans the memory. It reads
 * no input's data. */
dg_status dg_plan_bind(const dg_program *program, const dg_tensor *const *inputs, dg_plan **plan,
                       dg_error *err);
bool dg_plan_fits(const dg_plan *plan, const dg_graph *graph, const dg_tensor *const *inputs);
void dg_plan_free(dg_plan *plan);

/* The memory that a run plans for its results, intermediate and final, with 1 for each dim of the
 * inputs that is not fixed. -1 if the program can't be bound so; fails only for lack of memory. */
dg_status dg_planned_bytes(const dg_program *program, int64_t *bytes, dg_error *err);

/* The second half of binding: gives the steps' outputs their buffers, and those their offsets. */
dg_status dg_plan_memory(dg_plan *plan, const dg_graph *graph, dg_error *err);

#endif
