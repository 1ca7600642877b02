#ifndef DG_API_SESSION_H
#define DG_API_SESSION_H

#include "api/general.h"
#include "api/options.h"
#include "base/map.h"
#include "base/watch.h"
#include "comm/communicator.h"
#include "graph/model.h"
#include "runtime/program.h"
#include "spmd/mesh_choice.h"

/* The model's inputs, or its outputs. */
typedef struct dg_boundary {
    dg_tensor_info *infos;
    size_t count;
    dg_map by_name;
} dg_boundary;

struct dg_session {
    dg_model *model;     /* its graph is the rewritten one, which is saved */
    dg_program *program; /* of the specialised and lowered graph */
    dg_general general;
    dg_pass_file *pass_file; /* which the graphs and the report refer to; or NULL */
    int threads;
    dg_report report;
    dg_sharding_plan sharding; /* zeroed unless it was asked for */
    dg_candidates meshes;      /* among which its mesh was chosen; or none */
    uint32_t number;           /* tells it from the other sessions on its ranks */
    dg_rank_line stage_ranks;  /* this rank's pipeline; zeroed for a session of one process */
    double run_overhead;       /* as dg_run_overhead gave it for the plan */
    dg_boundary inputs, outputs;
};

/* Fills in `inputs` and `outputs` from a graph of the model. */
dg_status dg_describe_boundaries(dg_session *session, const dg_graph *graph, dg_error *err);

/* dg_session_run, with an observer and a watch. Either may be NULL. */
dg_status dg_session_run_observed(dg_session *session, const dg_observer *observer, dg_watch *watch,
                                  const dg_array *inputs, size_t n_inputs, dg_array *outputs,
                                  size_t n_outputs, dg_error *err);

/* Checks and orders the inputs as a run does, but leaves the running to `execute`. It is for a
 * session without passes, whose program suits any feeds that the file's graph does. */
typedef dg_status dg_execution(const void *context, dg_program *program, const dg_team *team,
                               const dg_tensor *const *inputs, dg_error *err);
dg_status dg_session_call(dg_session *session, dg_watch *watch, const dg_array *inputs,
                          size_t n_inputs, dg_execution *execute, const void *context,
                          dg_error *err);

dg_array dg_array_of_tensor(const char *name, const dg_tensor *tensor);

/* Fills in `sharding`, for the model's graph, which it first prepares for that. `original` is a
 * copy from before the passes. */
dg_status dg_session_plan_sharding(dg_session *session, const dg_graph *original,
                                   const dg_options *options, const dg_machine *machine,
                                   dg_error *err);
/* Makes the model's graph this rank's part of it, by that plan. */
dg_status dg_session_keep_local_graph(dg_session *session, dg_ranks *ranks, dg_error *err);

#endif
