/* The parts of a sharding report that say what the plan costs a language model's ranks, and how
 * its mesh compares with others. A printer that allocates returns false if memory is short. */
#ifndef DG_DESCRIBE_SHARDING_COST_H
#define DG_DESCRIBE_SHARDING_COST_H

#include "spmd/mesh_choice.h"

#include <stdio.h>

bool dg_print_stage_costs(const dg_sharding_plan *plan, const dg_sharding_request *request,
                          double whole_weight_bytes, FILE *out);
void dg_print_candidates(const dg_candidates *candidates, const dg_sharding_request *request,
                         const dg_model *model, FILE *out);

#endif
