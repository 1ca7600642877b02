/* The usual plan, found from the rules alone: what each axis of the mesh is for. */
#include "spmd/strands.h"

/* ---- Experts, and the batch ---- */

static void cut_experts(const dg_finder *work, const dg_site *site)
{
    dg_planner *planner = work->planner;
    const dg_sharding_rule *rule = &site->plan.rule;
    const dg_expert_groups *groups = &rule->groups;
    const dg_value *weight = dg_input(site->node, groups->weight_input);

    if (!groups->list || !dg_is_weight(work, weight))
        return;
    if (!dg_rule_allows_cut(rule, planner->mesh, groups->letter, work->expert_axis)) {
        dg_planner_note(planner, DG_NOTE_AUTO, site->node->name,
                        "the experts stay whole: the rule %s does not let them be cut",
                        dg_rule_notation(rule).text);
    } else if (dg_may_cut(planner, weight, 0, work->expert_axis)) {
        dg_propose_cut(planner, weight, 0, work->expert_axis, (dg_cut_cause){"auto: experts"});
        dg_planner_note(planner, DG_NOTE_AUTO, site->node->name,
                        "the experts are dealt out along %s",
                        planner->mesh->names[work->expert_axis]);
    }
}

/* The batch is axis 0 of the first input that must be fed, and of the others of that size, which
 * this gives. */
static dg_dim mark_batch(const dg_finder *work)
{
    const dg_graph *graph = work->planner->plan->graph;
    const dg_value *first = NULL;

    for (int i = 0; i < graph->n_inputs; i++) {
        const dg_value *input = graph->inputs[i].value;
        if (graph->inputs[i].fallback || input->type.rank < 1)
            continue;
        first = first ? first : input;
        if (dg_dims_provably_equal(input->type.dims[0], first->type.dims[0]))
            dg_strand_of(work, input, 0)->is_batch = true;
    }
    return first ? first->type.dims[0] : 1;
}

static bool cut_batch_of(const dg_finder *work, const dg_value *value, dg_dim batch)
{
    for (int axis = 0; axis < value->type.rank; axis++) {
        if (value->type.dims[axis] == batch && dg_strand_of(work, value, axis)->is_batch &&
            dg_may_cut(work->planner, value, axis, work->batch_axis)) {
            dg_propose_cut(work->planner, value, axis, work->batch_axis,
                           (dg_cut_cause){"auto: batch"});
            return true;
        }
    }
    return false;
}

/* Routing needs all tokens, so the weighted sum of the experts' rows is made for all of them too.
 * A cut on the way would only keep that sum from being fused with the product. */
static void keep_batch_out_of_experts(const dg_finder *work, const dg_site *site)
{
    const dg_value *value = site->node->outputs[0];

    while (site->plan.rule.groups.list && dg_has_one_use(value) && value->uses->node) {
        const dg_node *node = value->uses->node;
        if (!(node->op->flags & (DG_OP_LINEAR | DG_OP_VIEW)))
            return;
        for (int i = 0; i < dg_count_operands(node); i++) {
            const dg_value *operand = dg_operand_value(node, i);
            if (operand)
                dg_wish_of(work->planner, operand)->taken_mesh_axes |= 1U << work->batch_axis;
        }
        value = node->outputs[0];
    }
}

/* The cut starts where the work is, and not at the inputs: so what is cheaply made of them, such as
 * a mask, stays whole for as long as some node needs it whole. */
static void cut_batch(const dg_finder *work)
{
    dg_planner *planner = work->planner;
    const dg_graph *graph = planner->plan->graph;
    dg_dim batch = mark_batch(work);
    bool has_cut = false;
    int weight;

    for (size_t i = 0; batch != 1 && i < planner->n_sites; i++) {
        if (dg_find_rows(work, &planner->sites[i], &weight))
            has_cut |= cut_batch_of(work, planner->sites[i].node->outputs[0], batch);
    }
    for (int i = 0; batch != 1 && i < graph->n_outputs; i++)
        has_cut |= cut_batch_of(work, graph->outputs[i].use.value, batch);
    dg_planner_note(planner, DG_NOTE_AUTO, NULL, "%s",
                    has_cut ? "the batch, axis 0 of the inputs, is cut along dp"
                            : "no batch is left to cut along dp");
}

/* ---- The mesh's axes ---- */

static int find_useful_axis(const dg_mesh *mesh, const char *name)
{
    int axis = dg_mesh_find_axis(mesh, name);
    return axis >= 0 && mesh->sizes[axis] > 1 ? axis : DG_NO_AXIS;
}

int dg_tensor_parallel_axis(const dg_mesh *mesh, const dg_graph *graph)
{
    int found = find_useful_axis(mesh, "tp");

    for (int axis = 0; found == DG_NO_AXIS && axis < mesh->n_axes; axis++) {
        const char *name = mesh->names[axis];
        if (mesh->sizes[axis] > 1 && strcmp(name, "dp") != 0 && strcmp(name, "ep") != 0 &&
            strcmp(name, "pp") != 0)
            found = axis;
    }
    /* Else each rank would hold all of the KV cache. */
    return found == DG_NO_AXIS && graph->model->language ? find_useful_axis(mesh, "ep") : found;
}

static void assign_mesh_axes(dg_finder *work)
{
    const dg_mesh *mesh = work->planner->mesh;

    work->batch_axis = find_useful_axis(mesh, "dp");
    work->expert_axis = find_useful_axis(mesh, "ep");
    work->model_axis = dg_tensor_parallel_axis(mesh, work->planner->plan->graph);
    for (int axis = 0; axis < mesh->n_axes; axis++) {
        if (mesh->sizes[axis] > 1 && axis != work->batch_axis && axis != work->expert_axis &&
            axis != work->model_axis && axis != find_useful_axis(mesh, "pp"))
            dg_planner_note(work->planner, DG_NOTE_AUTO, NULL, "nothing is cut along %s",
                            mesh->names[axis]);
    }
}

static void deal_out_experts(const dg_finder *work)
{
    for (size_t i = 0; work->expert_axis != DG_NO_AXIS && i < work->planner->n_sites; i++)
        cut_experts(work, &work->planner->sites[i]);
    dg_propagate(work->planner);
}

void dg_shard_automatically(dg_planner *planner)
{
    dg_finder work = {planner};

    assign_mesh_axes(&work);
    if (!dg_find_strands(&work))
        return;

    for (size_t i = 0; work.batch_axis != DG_NO_AXIS && i < planner->n_sites; i++)
        keep_batch_out_of_experts(&work, &planner->sites[i]);
    if (work.batch_axis != DG_NO_AXIS)
        cut_batch(&work);
    deal_out_experts(&work);
    if (work.model_axis == DG_NO_AXIS)
        return;
    dg_cut_inside_layers(&work);
    if (work.expert_axis == DG_NO_AXIS) { /* for those that could not be cut inside */
        work.expert_axis = work.model_axis;
        deal_out_experts(&work);
    }
}
