/* The program for feeds that break a condition of a session's own; see graph/conditions.h. It is
 * lowered from the model's general graph when the first such feeds come. */
#ifndef DG_API_GENERAL_H
#define DG_API_GENERAL_H

#include "api/options.h"
#include "runtime/program.h"

/* Lowers and schedules a graph, for this program as for the session's own. */
dg_status dg_lower(dg_compilation *compilation, dg_graph *graph, dg_program **program,
                   dg_error *err);

/* What a session keeps for that. A zeroed one may be freed. */
typedef struct dg_general {
    const dg_stage *pipeline;
    dg_pass_filter filter;
    dg_settings settings;
    int64_t rewrites_left, most_tuned_nodes;
    dg_program *_Atomic program; /* in a model of its own; NULL until it is needed */
} dg_general;

/* `compilation` has just given the model's graph. False if memory is short. */
bool dg_general_init(dg_general *general, dg_model *model, const dg_compilation *compilation,
                     int64_t most_tuned_nodes);
/* Before the model. */
void dg_general_free(dg_general *general);

/* Any number of threads may call this. It only reads the model, whose weights have been packed. */
dg_status dg_general_program(dg_general *general, const dg_model *model, const dg_kernels *kernels,
                             const dg_team *team, dg_program **program, dg_error *err);

#endif
