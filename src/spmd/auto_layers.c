/* Tensor parallelism.
 *
 * A strand that starts at the columns of weights, ends at the rows of others, and is nowhere needed
 * whole can be cut for the price of one all-reduce. That is a feed-forward pair, gated or not,
 * dense or inside each expert. It is also attention, whose strand runs through the heads. */
#include "spmd/strands.h"

/* Below this, an embedding or a head is not worth a collective of its own. */
enum { LEAST_VOCABULARY_ELEMENTS = 1 << 18 };

/* ---- What each node does to the strands that it reads ---- */

static void mark_weight(const dg_finder *work, const dg_site *site, int input, dg_strand *rows)
{
    const dg_rule_operand *weight = &site->plan.rule.in[input];

    rows->is_row = true;
    if (!dg_root_of(rows)->closer)
        dg_root_of(rows)->closer = site->node;
    for (int axis = 0; axis < weight->rank; axis++) {
        if (dg_axis_with_letter(site->plan.rule.out, weight->letters[axis]) >= 0 &&
            !dg_activation_has(work, site, weight->letters[axis]))
            work->members[rows->value->id][axis].is_column = true;
    }
}

static void obstruct(dg_strand *strand, const char *culprit, const char *obstacle)
{
    if (strand->obstacle)
        return;
    strand->obstacle = obstacle;
    strand->culprit = culprit;
}

/* Where a Reshape makes heads of columns, the heads are the smaller of the two sizes. */
static void count_heads(dg_strand *strand, const dg_factor *factor)
{
    dg_dim n_heads = dg_min(factor->must_divide[0], factor->must_divide[1]);

    if (n_heads <= 0) /* none, or symbolic */
        return;
    if (factor->counts == DG_COUNTS_QUERY_HEADS)
        strand->n_query_heads = factor->must_divide[1];
    strand->shares_heads |= strand->n_heads != 0 && strand->n_heads != n_heads;
    if (strand->n_heads == 0 || n_heads < strand->n_heads)
        strand->n_heads = n_heads;
}

static void judge_axis(const dg_finder *work, const dg_site *site, int input, int axis,
                       dg_strand *rows)
{
    const dg_sharding_rule *rule = &site->plan.rule;
    const dg_value *value = dg_input(site->node, input);
    dg_strand *strand = dg_strand_of(work, value, axis);
    char letter = rule->in[input].letters[axis];

    if (!value->producer && !value->constant) /* an input is whole on every rank anyway */
        return;
    if (dg_is_always_whole(rule, letter)) {
        obstruct(strand, site->node->name, "this node needs the axis whole");
        return;
    }

    const dg_factor *factor = &rule->factors[dg_factor_index(letter)];
    bool divides = dg_rule_allows_cut(rule, work->planner->mesh, letter, work->model_axis);
    bool has_heads = factor->counts == DG_COUNTS_HEADS || factor->counts == DG_COUNTS_QUERY_HEADS;
    if (has_heads)
        count_heads(strand, factor);
    if (!divides && !has_heads)
        strand->odd_factor = factor;
    else if (!divides)
        obstruct(strand, site->node->name, "the mesh axis may not divide a size at this node");
    else if (factor->is_selected && dg_is_weight(work, value) && !rule->groups.list)
        work->members[value->id][axis].is_looked_up = true;
    else if (factor->is_reduced && (!rows || dg_root_of(rows) != strand))
        obstruct(strand, site->node->name, "this node reduces over the axis");
    else if (factor->is_reduced && rule->out->rank > 0 &&
             dg_strand_of(work, site->node->outputs[0], rule->out->rank - 1) == strand)
        obstruct(strand, site->node->name, "this node's weight would be cut both ways");
}

/* To cut such a weight, each rank would have to dequantise all of it, in every run. */
static void judge_short_blocks(const dg_finder *work, const dg_site *site)
{
    const dg_sharding_rule *rule = &site->plan.rule;
    const dg_value *result = site->node->outputs[0];

    for (int axis = 0; dg_is_weight(work, result) && axis < rule->out->rank; axis++) {
        char letter = rule->out->letters[axis];
        const dg_factor *factor =
            letter == DG_WHOLE ? NULL : &rule->factors[dg_factor_index(letter)];
        if (factor && factor->is_pinned && factor->counts == DG_COUNTS_BLOCKS)
            dg_strand_of(work, result, axis)->odd_factor = factor;
    }
}

static void judge_node(const dg_finder *work, const dg_site *site)
{
    int weight;
    dg_strand *rows = dg_find_rows(work, site, &weight);

    if (rows)
        mark_weight(work, site, weight, rows);
    judge_short_blocks(work, site);
    for (int i = 0; i < site->node->n_inputs; i++) {
        const dg_rule_operand *operand = &site->plan.rule.in[i];
        for (int axis = 0; operand->role != DG_OPERAND_TYPE_ONLY && axis < operand->rank; axis++)
            judge_axis(work, site, i, axis, rows);
    }
}

static void judge_outputs(const dg_finder *work)
{
    const dg_graph *graph = work->planner->plan->graph;

    for (int i = 0; i < graph->n_outputs; i++) {
        const dg_value *value = graph->outputs[i].use.value;
        for (int axis = 0; !dg_state_of_output(graph, i) && axis < value->type.rank; axis++)
            dg_strand_of(work, value, axis)->output = graph->outputs[i].name;
    }
}

/* ---- Columns, then rows ---- */

typedef struct census {
    int n_columns, n_rows;
    int64_t head_elements, table_elements; /* of the largest such weight */
    const dg_value *taken;                 /* a member that can't be cut so any more */
} census;

static int64_t count_elements(const dg_value *weight)
{
    return dg_type_is_static(&weight->type) ? dg_type_count(&weight->type) : 0;
}

static census take_census(const dg_finder *work, dg_strand *strand)
{
    census found = {0};
    dg_strand *each = strand;

    do {
        const dg_value *value = each->value;
        int8_t cut = dg_wish_of(work->planner, value)->sharding.dims_mapping[each->axis];
        bool is_input = !value->producer && !value->constant;

        found.n_columns += each->is_column;
        found.n_rows += each->is_row;
        if (each->is_column)
            found.head_elements = dg_max(found.head_elements, count_elements(value));
        if (each->is_looked_up)
            found.table_elements = dg_max(found.table_elements, count_elements(value));
        if (!is_input && cut != work->model_axis &&
            !dg_may_cut(work->planner, value, each->axis, work->model_axis))
            found.taken = value;
        each = each->next;
    } while (each != strand);
    return found;
}

static void cut_strand(const dg_finder *work, dg_strand *strand, const char *origin)
{
    dg_strand *each = strand;

    do {
        if (each->is_column || each->is_row || each->is_looked_up)
            dg_propose_cut(work->planner, each->value, each->axis, work->model_axis,
                           (dg_cut_cause){origin});
        each = each->next;
    } while (each != strand);
    dg_propagate(work->planner);
}

static const char *name_of_pair(const dg_finder *work, const dg_strand *strand)
{
    if (strand->n_heads)
        return "attention";
    return dg_site_of(work->planner, strand->closer)->plan.rule.groups.list ? "each expert"
                                                                            : "a feed-forward pair";
}

/* The size that the mesh axis does not divide; NULL if it divides all. */
static const char *find_misfit(const dg_finder *work, const dg_strand *strand)
{
    dg_planner *planner = work->planner;
    int size = planner->mesh->sizes[work->model_axis];

    if (strand->n_query_heads % size != 0)
        return dg_planner_text(planner, "its %" PRId64 " heads", strand->n_query_heads);
    if (strand->n_heads % size != 0)
        return dg_planner_text(planner, "its %" PRId64 " %sheads", strand->n_heads,
                               strand->shares_heads ? "key and value " : "");
    if (!strand->odd_factor || strand->obstacle)
        return NULL;

    if (strand->odd_factor->is_pinned)
        return "a quantised weight whose last block is not full";

    int64_t count = strand->odd_factor->must_divide[0];
    if (strand->odd_factor->counts == DG_COUNTS_ELEMENTS)
        return dg_planner_text(planner, "its width of %" PRId64, count);
    return dg_planner_text(planner, "the %" PRId64 " quantised block%s in a row of its last weight",
                           count, count == 1 ? "" : "s");
}

static void decide_pair(const dg_finder *work, dg_strand *strand)
{
    dg_planner *planner = work->planner;
    const char *axis = planner->mesh->names[work->model_axis];
    const char *what = name_of_pair(work, strand), *misfit = find_misfit(work, strand);
    census found = take_census(work, strand);

    strand->is_judged = true;
    if (strand->output)
        obstruct(strand, strand->output, "this output of the model would have to be gathered");
    if (found.n_columns == 0) {
        if (strand->n_heads)
            dg_planner_note(planner, DG_NOTE_AUTO, strand->closer->name,
                            "attention stays whole: its heads are no blocks of a weight's columns");
    } else if (misfit) {
        dg_planner_note(planner, DG_NOTE_AUTO, strand->closer->name,
                        "%s stays whole: %s=%d does not divide %s", what, axis,
                        planner->mesh->sizes[work->model_axis], misfit);
        if (!planner->out_of_memory)
            planner->plan->notes.at[planner->plan->notes.count - 1].is_misfit = true;
    } else if (strand->obstacle) {
        dg_planner_note(planner, DG_NOTE_AUTO, strand->culprit, "%s stays whole: %s", what,
                        strand->obstacle);
    } else if (found.taken) {
        dg_planner_note(planner, DG_NOTE_AUTO, found.taken->name,
                        "%s is not cut along %s: this tensor is placed otherwise", what, axis);
    } else {
        cut_strand(work, strand, strand->n_heads ? "auto: heads" : "auto: feed-forward");
        dg_planner_note(planner, DG_NOTE_AUTO, strand->closer->name,
                        "%s is cut along %s: %d weight%s by columns, then %d by rows", what, axis,
                        found.n_columns, found.n_columns == 1 ? "" : "s", found.n_rows);
    }
}

static void cut_pairs(const dg_finder *work)
{
    const dg_planner *planner = work->planner;
    int weight;

    for (size_t i = 0; i < planner->n_sites; i++) {
        dg_strand *rows = dg_find_rows(work, &planner->sites[i], &weight);
        bool is_dealt_out =
            planner->sites[i].plan.rule.groups.list && work->expert_axis == work->model_axis;
        if (rows && !is_dealt_out && !dg_root_of(rows)->is_judged)
            decide_pair(work, dg_root_of(rows));
    }
}

/* ---- The vocabulary ----
 *
 * The embedding is the largest table, and costs an all-reduce of the rows that are looked up. A
 * head is a weight whose columns reach an output, and costs that output's all-gather. */

static int64_t find_largest_table(const dg_finder *work)
{
    const dg_sharding_plan *plan = work->planner->plan;
    int64_t largest = 0;

    for (int id = 0; id < plan->graph->n_values; id++) {
        for (int axis = 0; axis < plan->values[id].held.rank; axis++) {
            if (work->members[id][axis].is_looked_up)
                largest = dg_max(largest, count_elements(plan->values[id].value));
        }
    }
    return largest;
}

static void decide_vocabulary(const dg_finder *work, const dg_strand *member, int64_t largest_table)
{
    dg_planner *planner = work->planner;
    dg_strand *strand = dg_strand_of(work, member->value, member->axis);
    if (!(member->is_looked_up || member->is_column) || strand->is_judged || strand->closer ||
        strand->obstacle || strand->odd_factor)
        return;

    census found = take_census(work, strand);
    int64_t least = planner->plan->graph->model->language ? 1 : LEAST_VOCABULARY_ELEMENTS;
    bool is_embedding = found.table_elements >= dg_max(largest_table, least);
    bool is_head = strand->output && found.head_elements >= least;

    strand->is_judged = true;
    if (found.taken || !(is_embedding || is_head))
        return;
    cut_strand(work, strand, "auto: vocabulary");
    dg_planner_note(planner, DG_NOTE_AUTO, member->value->name, "%s by vocabulary along %s",
                    !is_head               ? "the embedding is cut"
                    : found.table_elements ? "the embedding and the head are cut"
                                           : "the head is cut",
                    planner->mesh->names[work->model_axis]);
}

static void cut_vocabulary(const dg_finder *work)
{
    const dg_sharding_plan *plan = work->planner->plan;
    int64_t largest_table = find_largest_table(work);

    for (int id = 0; id < plan->graph->n_values; id++) {
        for (int axis = 0; axis < plan->values[id].held.rank; axis++)
            decide_vocabulary(work, &work->members[id][axis], largest_table);
    }
}

void dg_cut_inside_layers(const dg_finder *work)
{
    for (size_t i = 0; i < work->planner->n_sites; i++)
        judge_node(work, &work->planner->sites[i]);
    judge_outputs(work);
    cut_pairs(work);
    cut_vocabulary(work);
}
