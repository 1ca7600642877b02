/* Making sure that the ranks of a session open the same model, in the same way. Paths, threads and
 * the memory limit are each rank's own business. */
#ifndef DG_API_SAME_MODEL_H
#define DG_API_SAME_MODEL_H

#include "api/session.h"
#include "base/cpu.h"

/* Keeps the instruction sets that every rank has, since kernels of different ones round
 * differently. What the ranks compute apart, such as a token's experts, must have the same bits. */
dg_status dg_keep_common_isas(dg_session *session, dg_ranks *ranks, dg_isa_set *isas,
                              dg_error *err);

/* Before the passes: compares the options, the graph, and samples of the weights. */
dg_status dg_require_same_model(const dg_model *model, const dg_options *options, dg_error *err);

/* After planning: compares what the passes, with their files and the target's, have made of it. */
dg_status dg_require_same_plan(const dg_session *session, dg_ranks *ranks, dg_error *err);

#endif
