/* Pipeline stages: runs of the graph's nodes, in its order.
 *
 * A node that reads a weight matrix or state is heavy. It belongs to one stage, and so does all
 * that depends on it. Every stage computes the rest for itself, if it needs it. Stages end at
 * waists: places between two heavy nodes where fewer bytes cross than just before and just after.
 */
#include "spmd/experts.h"

#include <math.h>

enum { MOST_STAGES = 1024, NOMINAL_SIZE = 128 };

/* The share of a stage's weights by which it may miss its target, to send half as much. */
static const double IMBALANCE_PER_HALVING = 0.05;

/* The place before a node. */
struct place {
    size_t position;
    double crossing_bytes, weights_before;
    int n_unsendable; /* among the values that cross */
    bool is_before_heavy;
};

/* ---- What can be sent ---- */

static dg_dim nominal_size(void *context, dg_dim symbol)
{
    const dg_graph *graph = context;

    for (int i = 0; i < graph->n_inputs; i++) {
        const dg_type *type = &graph->inputs[i].value->type;
        for (int axis = 0; axis < type->rank; axis++) {
            if (type->dims[axis] == symbol)
                return NOMINAL_SIZE;
        }
    }
    return DG_DIM_UNKNOWN;
}

/* Negative unless the shape follows from those of the graph's inputs. */
static double nominal_bytes(const dg_graph *graph, const dg_type *type)
{
    dg_substitution sizes = {graph->model->symbols, NULL, nominal_size, (void *)graph};
    double bytes = dg_dtype_bits(type->dtype) / 8.0;

    if (type->rank == DG_RANK_UNKNOWN || dg_dtype_in(type->dtype, DG_TYPES_CONTAINER))
        return -1;
    for (int axis = 0; axis < type->rank; axis++) {
        dg_dim size = dg_dim_substitute(&sizes, type->dims[axis]);
        if (!dg_dim_is_number(size))
            return -1;
        bytes = fmin(bytes * (double)size, 0x1p40); /* so that sums stay exact */
    }
    return bytes;
}

bool dg_every_stage_knows_shape(const dg_sharding_plan *plan, const dg_value *value)
{
    return nominal_bytes(plan->graph, &value->type) >= 0;
}

static bool is_sendable(const dg_sharding_plan *plan, const dg_value *value)
{
    const dg_value_plan *entry = dg_plan_of_value(plan, value);

    return dg_every_stage_knows_shape(plan, value) && !entry->held.partial &&
           !entry->own_rows_only && entry->n_units == 0 && value->type.format == DG_FORMAT_ND;
}

/* NULL if the node can do without this input. */
static dg_value_plan *needed_input(const dg_sharding_plan *plan, const dg_site *site, int input)
{
    const dg_value *value = dg_input(site->node, input);

    if (!value || (site->plan.rule.in[input].role == DG_OPERAND_TYPE_ONLY &&
                   dg_every_stage_knows_shape(plan, value)))
        return NULL;
    return dg_plan_of_value(plan, value);
}

/* ---- Surveying the graph ---- */

static dg_value_plan *result_of(const dg_sharding_plan *plan, const dg_site *site)
{
    return dg_plan_of_value(plan, site->node->outputs[0]);
}

static void set_stage(const dg_sharding_plan *plan, const dg_site *site, int stage)
{
    for (int i = 0; i < site->node->n_outputs; i++)
        dg_plan_of_value(plan, site->node->outputs[i])->stage = stage;
}

static bool is_matrix(const dg_type *type)
{
    int n_long_axes = 0;

    for (int axis = 0; axis < type->rank; axis++)
        n_long_axes += type->dims[axis] != 1;
    return n_long_axes > 1;
}

/* Gives the bytes of the node's weights. For now, all that belongs to a stage is in stage 0. */
static double survey_node(const dg_sharding_plan *plan, const dg_site *site, struct place *place,
                          size_t *last_readers)
{
    bool is_staged = false;
    double weights = 0;

    for (int i = 0; !result_of(plan, site)->is_weight && i < site->node->n_inputs; i++) {
        const dg_value_plan *input = needed_input(plan, site, i);
        if (!input)
            continue;
        last_readers[input->value->id] = site->position;
        is_staged |= input->stage != DG_ANY_STAGE;
        place->is_before_heavy |=
            input->is_state || (input->is_weight && is_matrix(&input->value->type));
        if (input->is_weight)
            weights += dg_kept_bytes(plan, input->value, &input->held);
    }
    if (is_staged || place->is_before_heavy)
        set_stage(plan, site, 0);
    return weights;
}

/* Each value is added where it starts to cross and taken away where it stops. */
static void count_crossings(const dg_planner *planner, struct place *places,
                            const size_t *last_readers)
{
    const dg_sharding_plan *plan = planner->plan;

    for (int id = 0; id < plan->graph->n_values; id++) {
        const dg_value *value = plan->values[id].value;
        if (last_readers[id] == 0 || plan->values[id].stage == DG_ANY_STAGE)
            continue;
        struct place *start = &places[dg_site_of(planner, value->producer)->position + 1];
        struct place *end = &places[last_readers[id] + 1];
        double bytes = nominal_bytes(plan->graph, &value->type);
        start->crossing_bytes += bytes;
        end->crossing_bytes -= bytes;
        start->n_unsendable += !is_sendable(plan, value);
        end->n_unsendable -= !is_sendable(plan, value);
    }
    for (const dg_layer_plan *layer = planner->layers; layer; layer = layer->next) {
        /* A rank's sorted rows are no block of a tensor, and a combine needs the choices. */
        places[dg_site_of(planner, layer->of.routing)->position + 1].n_unsendable++;
        places[dg_site_of(planner, layer->of.result->producer)->position + 1].n_unsendable--;
    }
    for (size_t i = 1; i <= planner->n_sites; i++) {
        places[i].crossing_bytes += places[i - 1].crossing_bytes;
        places[i].n_unsendable += places[i - 1].n_unsendable;
    }
}

/* ---- Choosing boundaries. Each of the first two thins the list, and gives its new length. ---- */

/* Of equals the last, which leaves a product with what may be fused into it. */
static size_t keep_narrowest_between_heavy_nodes(struct place *places, size_t count)
{
    struct place narrowest = {.crossing_bytes = INFINITY};
    bool is_after_heavy = false;
    size_t n_kept = 0;

    for (size_t i = 0; i < count; i++) {
        struct place place = places[i];
        if (place.n_unsendable == 0 && place.crossing_bytes <= narrowest.crossing_bytes)
            narrowest = place;
        if (!place.is_before_heavy)
            continue;
        if (is_after_heavy && isfinite(narrowest.crossing_bytes))
            places[n_kept++] = narrowest;
        narrowest.crossing_bytes = INFINITY;
        is_after_heavy = true;
    }
    return n_kept;
}

static size_t keep_waists(struct place *places, size_t count)
{
    double before = INFINITY;
    size_t n_kept = 0;

    for (size_t i = 0; i < count; i++) {
        double here = places[i].crossing_bytes;
        if (here <= before && (i + 1 == count || here <= places[i + 1].crossing_bytes))
            places[n_kept++] = places[i];
        before = here;
    }
    return n_kept;
}

/* Of the waists from `first` to `last`, for a stage that should have `share` of the weights. */
static const struct place *best_end(const struct place *first, const struct place *last,
                                    double weights_before, double share)
{
    const struct place *best = first;
    double least = INFINITY;

    for (const struct place *end = first; end <= last; end++) {
        double cost = fabs(end->weights_before - weights_before - share) +
                      share * IMBALANCE_PER_HALVING * log2(end->crossing_bytes + 1);
        if (cost < least) {
            least = cost;
            best = end;
        }
    }
    return best;
}

static void deal_out_nodes(const dg_planner *planner, const struct place *waists, size_t n_waists,
                           double all_weights)
{
    dg_sharding_plan *plan = planner->plan;
    const struct place *start = &(struct place){0}, *next = waists;

    for (int stage = 0; stage < plan->n_stages; stage++) {
        int n_later = plan->n_stages - 1 - stage;
        double share = (all_weights - start->weights_before) / (n_later + 1);
        const struct place *end =
            n_later ? best_end(next, waists + n_waists - n_later, start->weights_before, share)
                    : NULL;

        for (size_t i = start->position; i < (end ? end->position : planner->n_sites); i++) {
            const dg_site *site = &planner->sites[i];
            if (result_of(plan, site)->stage == DG_ANY_STAGE)
                continue;
            set_stage(plan, site, stage);
            if (!plan->stages[stage].first)
                plan->stages[stage].first = site->node;
            plan->stages[stage].last = site->node;
        }
        start = end;
        next = end ? end + 1 : NULL;
    }
}

/* Fills in the ends of all stages but the last, if the model's own fields give them. */
static bool find_declared_ends(const dg_planner *planner, const struct place *places,
                               struct place *ends)
{
    const int64_t *current = NULL;
    int n_ends = 0;

    for (size_t i = 0; i < planner->n_sites; i++) {
        const int64_t *stage = planner->sites[i].declared_stage;
        if (!stage || result_of(planner->plan, &planner->sites[i])->stage == DG_ANY_STAGE)
            continue;
        if (current && *stage != *current) {
            if (*stage < *current || places[i].n_unsendable ||
                n_ends + 1 == planner->plan->n_stages)
                return false;
            ends[n_ends++] = places[i];
        }
        current = stage;
    }
    return n_ends + 1 == planner->plan->n_stages;
}

static void ignore_declared_stages(dg_planner *planner, const char *reason)
{
    for (size_t i = 0; i < planner->n_sites; i++) {
        if (planner->sites[i].declared_stage) {
            dg_planner_note(planner, DG_NOTE_IGNORED, NULL, "the model's pipeline stages %s",
                            reason);
            return;
        }
    }
}

/* ---- What each stage has ---- */

static bool is_computed(const dg_sharding_plan *plan, const dg_site *site, int stage)
{
    int owner = result_of(plan, site)->stage;
    bool is_needed = false;

    for (int i = 0; i < site->node->n_outputs; i++)
        is_needed |= dg_stage_has(plan, stage, site->node->outputs[i]);
    return owner == DG_ANY_STAGE ? is_needed : owner == stage;
}

/* Later stages come first, so that what they receive is known. */
static void mark_values(const dg_planner *planner, int stage)
{
    const dg_sharding_plan *plan = planner->plan;
    bool *has = plan->stages[stage].has;

    for (int i = 0; i < plan->graph->n_outputs; i++) {
        const dg_value *output = plan->graph->outputs[i].use.value;
        has[output->id] |= dg_plan_of_value(plan, output)->stage == DG_ANY_STAGE;
    }
    for (size_t i = planner->n_sites; i-- > 0;) {
        const dg_site *site = &planner->sites[i];
        if (!is_computed(plan, site, stage))
            continue;
        for (int j = 0; j < dg_count_operands(site->node); j++) {
            if (j >= site->node->n_inputs || needed_input(plan, site, j))
                has[dg_operand_value(site->node, j)->id] = true;
        }
    }
    for (int id = 0; stage + 1 < plan->n_stages && id < plan->graph->n_values; id++)
        has[id] |= plan->values[id].value && dg_stage_sends(plan, stage, plan->values[id].value);
}

static dg_status check_outputs(const dg_sharding_plan *plan, dg_error *err)
{
    for (int i = 0; i < plan->graph->n_outputs; i++) {
        const dg_graph_output *output = &plan->graph->outputs[i];
        const dg_type *type = &output->use.value->type;
        if (dg_output_is_broadcast(plan, i) &&
            (type->rank == DG_RANK_UNKNOWN || dg_dtype_in(type->dtype, DG_TYPES_CONTAINER) ||
             type->format != DG_FORMAT_ND))
            return dg_fail(err, DG_ERR_UNSUPPORTED,
                           "output \"%s\" is %s, but pipeline stages can only pass on plain "
                           "tensors of known rank",
                           output->name, dg_type_text(plan->graph->model->symbols, type).text);
    }
    return DG_OK;
}

static dg_status fill_stages(dg_planner *planner, const struct place *waists, size_t n_waists,
                             double all_weights, dg_error *err)
{
    dg_sharding_plan *plan = planner->plan;

    plan->stages = dg_planner_alloc(planner, (size_t)plan->n_stages, sizeof *plan->stages);
    for (int i = 0; plan->stages && i < plan->n_stages; i++)
        plan->stages[i].has =
            dg_planner_alloc(planner, (size_t)plan->graph->n_values, sizeof(bool));
    if (planner->out_of_memory)
        return dg_out_of_memory(err);

    deal_out_nodes(planner, waists, n_waists, all_weights);
    for (int stage = plan->n_stages - 1; stage >= 0; stage--)
        mark_values(planner, stage);
    return check_outputs(plan, err);
}

void dg_find_stage_axis(dg_planner *planner)
{
    dg_sharding_plan *plan = planner->plan;
    int axis = dg_mesh_find_axis(&plan->mesh, "pp");

    for (size_t i = 0; axis >= 0 && i < planner->seeds.count; i++) {
        if (dg_axis_cut_by(&planner->seeds.at[i].sharding, axis) >= 0)
            axis = -1;
    }
    plan->stage_axis = axis;
    plan->n_stages = axis < 0 ? 1 : plan->mesh.sizes[axis];
    if (plan->n_stages == 1)
        ignore_declared_stages(planner, "need the mesh axis pp");
}

dg_status dg_plan_stages(dg_planner *planner, dg_error *err)
{
    dg_sharding_plan *plan = planner->plan;
    size_t count = planner->n_sites;

    if (plan->n_stages == 1)
        return DG_OK;

    struct place *places = dg_planner_alloc(planner, count + 1, sizeof *places);
    size_t *last_readers = dg_planner_alloc(planner, (size_t)plan->graph->n_values, sizeof(size_t));
    struct place *ends = dg_planner_alloc(planner, count + 1, sizeof *ends);
    double weights = 0;
    if (!places || !last_readers || !ends)
        return dg_out_of_memory(err);

    for (size_t i = 0; i < count; i++) {
        places[i] = (struct place){i, .weights_before = weights};
        weights += survey_node(plan, &planner->sites[i], &places[i], last_readers);
    }
    count_crossings(planner, places, last_readers);
    if (plan->n_stages <= MOST_STAGES && find_declared_ends(planner, places, ends))
        return fill_stages(planner, ends, (size_t)plan->n_stages - 1, weights, err);
    ignore_declared_stages(
        planner, "are not as many as pp, in the graph's order, with plain tensors between them");

    count = keep_waists(places, keep_narrowest_between_heavy_nodes(places, count));

    int most = (int)dg_min((int64_t)count + 1, MOST_STAGES);
    if (plan->n_stages > most)
        return dg_fail(err, DG_ERR_ARGUMENT,
                       "pp=%d asks for %d pipeline stages, but the model gives at most %d: it has "
                       "%zu narrow place%s between its weights",
                       plan->n_stages, plan->n_stages, most, count, count == 1 ? "" : "s");
    return fill_stages(planner, places, count, weights, err);
}
