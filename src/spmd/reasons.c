/* Why a plan has a collective, in the words of its report. */
#include "spmd/experts.h"
#include "spmd/traffic.h"

static void explain_reduction(const dg_sharding_plan *plan, const dg_node *node, int mesh_axis,
                              dg_text *reason)
{
    const dg_node_plan *entry = dg_plan_of_node(plan, node);

    for (int factor = 0; factor < DG_N_FACTORS; factor++) {
        if (entry->merged.mesh_axes[factor] == mesh_axis) {
            dg_text_append(reason, "%s cuts factor %c of %s", plan->mesh.names[mesh_axis],
                           'a' + factor, dg_rule_notation(&entry->rule).text);
            return;
        }
    }
    dg_text_append(reason, "a partial sum has passed through the node, and can go no further");
}

static void explain_requirement(const dg_sharding_plan *plan, const dg_use *use,
                                const dg_reshard_step *step, dg_text *reason)
{
    const dg_node_plan *entry = dg_plan_of_node(plan, use->node);
    const dg_sharding_rule *rule = &entry->rule;
    const char *own_axes = rule->is_fallback ? NULL : use->node->op->sharding->own_axes;
    int axis = step->from_axis;
    char letter = rule->in[use->index].letters[axis];

    if (rule->is_fallback)
        dg_text_append(reason, "the node falls back to whole tensors");
    else if (dg_rule_allows_cut(rule, &plan->mesh, letter, step->mesh_axis))
        dg_text_append(reason, "the node's other operands make it need %s",
                       dg_sharding_text(&plan->mesh, &entry->required[use->index]).text);
    else if (own_axes && use->index == 0 && rule->own_axes >> axis & 1)
        dg_text_append(reason, "axis %d is %s, so it must be whole", axis, own_axes);
    else if (dg_is_always_whole(rule, letter))
        dg_text_append(reason, "axis %d must be whole in %s", axis, dg_rule_notation(rule).text);
    else
        dg_text_append(reason, "%s=%d is not known to divide factor %c of %s",
                       plan->mesh.names[step->mesh_axis], plan->mesh.sizes[step->mesh_axis], letter,
                       dg_rule_notation(rule).text);
}

dg_text dg_collective_reason(const dg_sharding_plan *plan, const dg_collective *collective)
{
    const dg_reshard *reshard = collective->reshard;
    const char *of_tokens = dg_token_step_reason(reshard, &collective->step);
    dg_text reason = {0};

    if (of_tokens)
        dg_text_append(&reason, "%s", of_tokens);
    else if (collective->step.from_axis < 0)
        explain_reduction(plan, reshard->value->producer, collective->step.mesh_axis, &reason);
    else if (!reshard->use)
        dg_text_append(&reason, "the result is annotated as %s",
                       dg_sharding_text(&plan->mesh, &reshard->to).text);
    else if (!reshard->use->node)
        dg_text_append(&reason, "the model's outputs are whole");
    else
        explain_requirement(plan, reshard->use, &collective->step, &reason);
    return reason;
}
