#include "spmd/pieces.h"

#include "spmd/traffic.h"

#include <math.h>

/* In tokens, as measured on a model that has a byte of weights for each operation on a token. */
enum { LEAST_OVERHEAD = 8 };

/* It is far higher where a token meets only a few of many experts. */
double dg_run_overhead(const dg_sharding_plan *plan)
{
    double bytes = 0, operations = 0;

    for (const dg_node *node = plan->graph->first; node; node = node->next) {
        const dg_expert_groups *groups = &dg_plan_of_node(plan, node)->rule.groups;
        const dg_value *weight = dg_input(node, groups->list ? groups->weight_input : 1);
        if (!weight || weight->type.rank < 2 || !dg_plan_of_value(plan, weight)->is_weight ||
            dg_plan_of_value(plan, node->outputs[0])->is_weight)
            continue;

        dg_sharding whole = dg_sharding_whole(weight->type.rank);
        double elements = dg_block_elements(plan, NULL, weight, &whole);
        if (groups->list)
            elements *= dg_nominal_size(plan, NULL, dg_input(node, 0)->type.dims[0]) /
                        dg_nominal_size(plan, NULL, groups->n_experts);
        operations += 2 * elements;
        bytes += dg_kept_bytes(plan, weight, &whole);
    }
    return LEAST_OVERHEAD * fmax(bytes / fmax(operations, 1), 1);
}

/* k equal runs pass through p stages in k + p - 1 turns, of n / k tokens and the overhead each.
 * This is the k for which that is least. Unequal runs would all wait for the longest. */
int64_t dg_tokens_per_run(int64_t n_tokens, int n_stages, double overhead)
{
    double best = sqrt((double)n_tokens * (n_stages - 1) / overhead);
    int64_t n_runs = dg_max(llround(best), dg_ceil_div(n_tokens, DG_MOST_RUN_TOKENS));

    return dg_ceil_div(n_tokens, dg_max(n_runs, 1));
}
