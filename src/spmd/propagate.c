/* Spreads cuts through the graph, by a worklist. A visit only cuts open axes, and nothing is
 * undone, so a value queues its nodes at most once for each of its axes. */
#include "spmd/planner.h"

typedef enum direction { FORWARD, REVERSE } direction;

/* ---- The worklist. A visit is a number, and the lowest goes first: light nodes before the
 * others, and among each forward in the graph's order before reverse in the opposite. ---- */

enum { TURN_BITS = 32 }; /* the turn within a round; the bits above say which round */

static void enqueue(dg_planner *planner, const dg_node *node, direction way)
{
    dg_site *site = dg_site_of(planner, node);
    if (site->is_queued[way] || site->plan.rule.is_fallback)
        return;

    uint64_t round = (node->op->sharding->is_light ? 0 : 2) + (size_t)way;
    size_t turn = way == FORWARD ? site->position : planner->n_sites - 1 - site->position;
    uint64_t visit = round << TURN_BITS | turn;
    uint64_t *heap = planner->queue;
    size_t hole = planner->n_queued++;

    for (; hole > 0 && heap[(hole - 1) / 2] > visit; hole = (hole - 1) / 2)
        heap[hole] = heap[(hole - 1) / 2];
    heap[hole] = visit;
    site->is_queued[way] = true;
}

static uint64_t dequeue(dg_planner *planner)
{
    uint64_t *heap = planner->queue;
    uint64_t first = heap[0];
    uint64_t last = heap[--planner->n_queued];
    size_t hole = 0;

    for (size_t child = 1; child < planner->n_queued; child = 2 * hole + 1) {
        if (child + 1 < planner->n_queued && heap[child + 1] < heap[child])
            child++;
        if (heap[child] >= last)
            break;
        heap[hole] = heap[child];
        hole = child;
    }
    heap[hole] = last;
    return first;
}

/* ---- Cuts ---- */

static void cut(dg_planner *planner, const dg_value *value, int axis, int mesh_axis,
                dg_cut_cause cause)
{
    dg_wish *wish = dg_wish_of(planner, value);

    wish->sharding.dims_mapping[axis] = (int8_t)mesh_axis;
    wish->taken_mesh_axes |= 1U << mesh_axis;
    dg_plan_of_value(planner->plan, value)->causes[axis] = cause;
    if (value->producer)
        enqueue(planner, value->producer, REVERSE);
    for (const dg_use *use = value->uses; use; use = use->next) {
        if (use->node)
            enqueue(planner, use->node, FORWARD);
    }
}

bool dg_may_cut(const dg_planner *planner, const dg_value *value, int axis, int mesh_axis)
{
    const dg_wish *wish = dg_wish_of(planner, value);

    return wish->sharding.dims_mapping[axis] == DG_UNCUT && !dg_has_bit(wish->closed_axes, axis) &&
           !dg_has_bit(wish->taken_mesh_axes, mesh_axis);
}

void dg_propose_cut(dg_planner *planner, const dg_value *value, int axis, int mesh_axis,
                    dg_cut_cause cause)
{
    if (dg_may_cut(planner, value, axis, mesh_axis))
        cut(planner, value, axis, mesh_axis, cause);
}

/* ---- Visits ---- */

static const dg_seed *seed_of_operand(const dg_site *site, int operand)
{
    return operand < site->node->n_inputs ? site->bound_inputs[operand] : NULL;
}

dg_merged dg_merge_wishes(const dg_planner *planner, dg_site *site, bool with_outputs)
{
    const dg_node *node = site->node;

    for (int i = 0; i < dg_count_operands(node); i++) {
        const dg_value *value = dg_operand_value(node, i);
        const dg_seed *seed = seed_of_operand(site, i);
        if (value)
            site->operands[i] = seed ? seed->sharding : dg_wish_of(planner, value)->sharding;
    }
    return dg_merge(&site->plan.rule, planner->mesh, site->operands,
                    with_outputs ? site->operands + node->n_inputs : NULL);
}

dg_cut_cause dg_cause_of_factor(const dg_planner *planner, const dg_site *site,
                                const dg_merged *merged, char letter)
{
    int factor = dg_factor_index(letter);
    int operand = merged->sources[factor];
    const dg_seed *seed = seed_of_operand(site, operand);
    if (seed)
        return (dg_cut_cause){seed->origin};

    const dg_value *source = dg_operand_value(site->node, operand);
    int axis = dg_axis_cut_by(&dg_wish_of(planner, source)->sharding, merged->mesh_axes[factor]);
    const char *annotation = dg_plan_of_value(planner->plan, source)->causes[axis].annotation;
    return (dg_cut_cause){annotation, site->node, source, axis};
}

/* An input that another reader needs whole stays so: cutting it at this node costs nothing. */
static void offer_cuts(dg_planner *planner, const dg_site *site, const dg_merged *merged,
                       int operand)
{
    const dg_sharding_rule *rule = &site->plan.rule;
    const dg_value *value = dg_operand_value(site->node, operand);
    dg_sharding offered = dg_merged_sharding(rule, merged, operand);
    unsigned spared = operand < site->node->n_inputs ? dg_wish_of(planner, value)->needed_whole : 0;

    for (int axis = 0; axis < offered.rank; axis++) {
        if (offered.dims_mapping[axis] != DG_UNCUT && !dg_has_bit(spared, axis))
            dg_propose_cut(
                planner, value, axis, offered.dims_mapping[axis],
                dg_cause_of_factor(planner, site, merged, rule->in[operand].letters[axis]));
    }
}

void dg_propagate(dg_planner *planner)
{
    while (planner->n_queued > 0) {
        uint64_t visit = dequeue(planner);
        direction way = (visit >> TURN_BITS) % 2 ? REVERSE : FORWARD;
        size_t turn = (uint32_t)visit;
        dg_site *site = &planner->sites[way == FORWARD ? turn : planner->n_sites - 1 - turn];

        /* The inputs count in reverse too, so no cut goes back that the node would not work in. */
        site->is_queued[way] = false;
        dg_merged merged = dg_merge_wishes(planner, site, way == REVERSE);
        for (int i = 0; i < dg_count_operands(site->node); i++) {
            if (site->plan.rule.in[i].role == DG_OPERAND_DATA)
                offer_cuts(planner, site, &merged, i);
        }
    }
}

/* ---- Before the first visit ---- */

static bool outputs_need_whole(const dg_planner *planner, const dg_site *site, char letter)
{
    const dg_sharding_rule *rule = &site->plan.rule;

    for (int i = 0; i < site->node->n_outputs; i++) {
        int axis = dg_axis_with_letter(&rule->out[i], letter);
        if (axis >= 0 &&
            dg_has_bit(dg_wish_of(planner, site->node->outputs[i])->needed_whole, axis))
            return true;
    }
    return false;
}

/* A rank stores all of a weight that is not cut, so only a direct reader keeps one whole. */
static void find_axes_needed_whole(const dg_planner *planner, const dg_site *site)
{
    for (int i = 0; i < site->node->n_inputs; i++) {
        const dg_rule_operand *operand = &site->plan.rule.in[i];
        if (operand->role == DG_OPERAND_ABSENT || operand->role == DG_OPERAND_TYPE_ONLY)
            continue;

        const dg_value *value = dg_input(site->node, i);
        bool is_weight = dg_plan_of_value(planner->plan, value)->is_weight;
        for (int axis = 0; axis < operand->rank; axis++) {
            char letter = operand->letters[axis];
            if (dg_is_always_whole(&site->plan.rule, letter) ||
                (!is_weight && outputs_need_whole(planner, site, letter)))
                dg_wish_of(planner, value)->needed_whole |= 1U << axis;
        }
    }
}

/* So that no earlier priority takes what the annotation will need. */
static void close_axes(const dg_planner *planner, const dg_seed *seed)
{
    dg_wish *wish = dg_wish_of(planner, seed->value);

    wish->closed_axes = ~seed->open_axes;
    for (int axis = 0; axis < seed->sharding.rank; axis++) {
        if (seed->sharding.dims_mapping[axis] != DG_UNCUT)
            wish->taken_mesh_axes |= 1U << seed->sharding.dims_mapping[axis];
    }
}

static void plant(dg_planner *planner, const dg_seed *seed)
{
    if (seed->use) {
        dg_site_of(planner, seed->use->node)->bound_inputs[seed->use->index] = seed;
        enqueue(planner, seed->use->node, FORWARD);
        return;
    }
    for (int axis = 0; axis < seed->sharding.rank; axis++) {
        if (seed->sharding.dims_mapping[axis] != DG_UNCUT)
            cut(planner, seed->value, axis, seed->sharding.dims_mapping[axis],
                (dg_cut_cause){seed->origin});
    }
}

void dg_propagate_seeds(dg_planner *planner)
{
    const dg_graph *graph = planner->plan->graph;
    const dg_seed *seeds = planner->seeds.at;
    size_t count = planner->seeds.count;

    for (size_t i = planner->n_sites; i-- > 0;)
        find_axes_needed_whole(planner, &planner->sites[i]);
    for (int i = 0; i < graph->n_inputs; i++) /* they arrive whole, so a cut would gain nothing */
        dg_wish_of(planner, graph->inputs[i].value)->closed_axes = ~0U;
    for (size_t i = 0; i < count; i++) {
        if (!seeds[i].use)
            close_axes(planner, &seeds[i]);
    }
    for (size_t i = 0; i < count; i++) {
        plant(planner, &seeds[i]);
        if (i + 1 == count || seeds[i + 1].priority != seeds[i].priority)
            dg_propagate(planner);
    }
}
