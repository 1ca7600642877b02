/* The usual plan, found from the rules alone.
 *
 * The axes that rules tie together form a strand: cut one, and propagation cuts them all. A strand
 * that starts at the columns of weights, ends at the rows of others, and is nowhere needed whole
 * can be cut for the price of one all-reduce. That is a feed-forward pair, gated or not, and it is
 * also attention, whose strand runs through the heads. */
#include "spmd/planner.h"

#define NO_AXIS (-1)

/* One axis of one value, in a union-find forest. */
typedef struct member {
    const dg_value *value;
    int axis;
    struct member *parent; /* NULL at the root */
    struct member *next;   /* round the strand */
    bool is_column, is_row;

    /* At the root. */
    const dg_node *closer; /* the first product that sums over the strand */
    dg_dim n_heads;        /* the least size that a mesh axis must divide; 0 if there is none */
    bool shares_heads;     /* the queries have more */
    const char *obstacle;  /* why the strand must stay whole; or NULL */
    const char *culprit;
    bool is_batch, is_judged;
} member;

typedef struct finder {
    dg_planner *planner;
    member **members; /* by value id, then axis */
    int batch_axis, model_axis, expert_axis;
} finder;

static member *root_of(member *each)
{
    while (each->parent) {
        if (each->parent->parent)
            each->parent = each->parent->parent;
        each = each->parent;
    }
    return each;
}

static member *strand_of(const finder *work, const dg_value *value, int axis)
{
    return root_of(&work->members[value->id][axis]);
}

static void unite(member *a, member *b)
{
    if (a == b)
        return;
    member *after_a = a->next;
    a->next = b->next;
    b->next = after_a;
    b->parent = a;
}

static bool create_members(finder *work)
{
    const dg_sharding_plan *plan = work->planner->plan;

    work->members =
        dg_planner_alloc(work->planner, (size_t)plan->graph->n_values, sizeof(member *));
    for (int id = 0; work->members && id < plan->graph->n_values; id++) {
        int rank = plan->values[id].held.rank;
        member *axes = dg_planner_alloc(work->planner, (size_t)rank, sizeof *axes);
        for (int axis = 0; axes && axis < rank; axis++)
            axes[axis] = (member){plan->values[id].value, axis, .next = &axes[axis]};
        work->members[id] = axes;
    }
    return !work->planner->out_of_memory;
}

static void tie_axes(const finder *work, const dg_site *site)
{
    const dg_sharding_rule *rule = &site->plan.rule;
    member *strands[DG_N_FACTORS] = {0};

    for (int i = 0; i < dg_count_operands(site->node); i++) {
        for (int axis = 0; axis < rule->in[i].rank; axis++) {
            char letter = rule->in[i].letters[axis];
            if (dg_is_always_whole(rule, letter))
                continue;
            member **first = &strands[dg_factor_index(letter)];
            member *strand = strand_of(work, dg_operand_value(site->node, i), axis);
            *first = *first ? *first : strand;
            unite(root_of(*first), strand);
        }
    }
}

/* ---- What each node does to the strands that it reads ---- */

static bool is_weight(const finder *work, const dg_value *value)
{
    return value && dg_plan_of_value(work->planner->plan, value)->is_weight;
}

static bool activation_has(const finder *work, const dg_site *site, char letter)
{
    for (int i = 0; i < site->node->n_inputs; i++) {
        if (!is_weight(work, dg_input(site->node, i)) &&
            dg_axis_with_letter(&site->plan.rule.in[i], letter) >= 0)
            return true;
    }
    return false;
}

/* If the node multiplies an activation by a weight, that input and its summed axis. */
static member *find_rows(const finder *work, const dg_site *site, int *input)
{
    const dg_sharding_rule *rule = &site->plan.rule;

    for (*input = 0; *input < site->node->n_inputs; ++*input) {
        const dg_value *value = dg_input(site->node, *input);
        for (int axis = 0; is_weight(work, value) && axis < rule->in[*input].rank; axis++) {
            char letter = rule->in[*input].letters[axis];
            if (letter != DG_WHOLE && rule->factors[dg_factor_index(letter)].is_reduced &&
                activation_has(work, site, letter))
                return &work->members[value->id][axis];
        }
    }
    return NULL;
}

static void mark_weight(const finder *work, const dg_site *site, int input, member *rows)
{
    const dg_rule_operand *weight = &site->plan.rule.in[input];

    rows->is_row = true;
    if (!root_of(rows)->closer)
        root_of(rows)->closer = site->node;
    for (int axis = 0; axis < weight->rank; axis++) {
        if (dg_axis_with_letter(site->plan.rule.out, weight->letters[axis]) >= 0 &&
            !activation_has(work, site, weight->letters[axis]))
            work->members[rows->value->id][axis].is_column = true;
    }
}

static void obstruct(member *strand, const char *culprit, const char *obstacle)
{
    if (strand->obstacle)
        return;
    strand->obstacle = obstacle;
    strand->culprit = culprit;
}

/* Where a Reshape makes heads of columns, the heads are the smaller of the two sizes. */
static void count_heads(member *strand, const dg_factor *factor)
{
    dg_dim n_heads = dg_min(factor->must_divide[0], factor->must_divide[1]);

    if (n_heads <= 0) /* none, or symbolic */
        return;
    strand->shares_heads |= strand->n_heads != 0 && strand->n_heads != n_heads;
    if (strand->n_heads == 0 || n_heads < strand->n_heads)
        strand->n_heads = n_heads;
}

static void judge_axis(const finder *work, const dg_site *site, int input, int axis, member *rows)
{
    const dg_sharding_rule *rule = &site->plan.rule;
    const dg_value *value = dg_input(site->node, input);
    member *strand = strand_of(work, value, axis);
    char letter = rule->in[input].letters[axis];

    if (!value->producer && !value->constant) /* an input is whole on every rank anyway */
        return;
    if (dg_is_always_whole(rule, letter)) {
        obstruct(strand, site->node->name, "this node needs the axis whole");
        return;
    }

    const dg_factor *factor = &rule->factors[dg_factor_index(letter)];
    count_heads(strand, factor);
    if (!dg_rule_allows_cut(rule, work->planner->mesh, letter, work->model_axis))
        obstruct(strand, site->node->name, "the mesh axis may not divide a size at this node");
    else if (factor->is_reduced && (!rows || root_of(rows) != strand))
        obstruct(strand, site->node->name, "this node reduces over the axis");
    else if (factor->is_reduced && rule->out->rank > 0 &&
             strand_of(work, site->node->outputs[0], rule->out->rank - 1) == strand)
        obstruct(strand, site->node->name, "this node's weight would be cut both ways");
}

static void judge_node(const finder *work, const dg_site *site)
{
    int weight;
    member *rows = find_rows(work, site, &weight);

    if (rows)
        mark_weight(work, site, weight, rows);
    for (int i = 0; i < site->node->n_inputs; i++) {
        const dg_rule_operand *operand = &site->plan.rule.in[i];
        for (int axis = 0; operand->role != DG_OPERAND_TYPE_ONLY && axis < operand->rank; axis++)
            judge_axis(work, site, i, axis, rows);
    }
}

static void judge_outputs(const finder *work)
{
    const dg_graph *graph = work->planner->plan->graph;

    for (int i = 0; i < graph->n_outputs; i++) {
        const dg_value *value = graph->outputs[i].use.value;
        for (int axis = 0; !dg_state_of_output(graph, i) && axis < value->type.rank; axis++)
            obstruct(strand_of(work, value, axis), graph->outputs[i].name,
                     "this output of the model would have to be gathered");
    }
}

/* ---- Columns, then rows ---- */

typedef struct census {
    int n_columns, n_rows;
    const dg_value *taken; /* a member that can't be cut so any more */
} census;

static census take_census(const finder *work, member *strand)
{
    census found = {0};
    member *each = strand;

    do {
        const dg_value *value = each->value;
        int8_t cut = dg_wish_of(work->planner, value)->sharding.dims_mapping[each->axis];
        bool is_input = !value->producer && !value->constant;

        found.n_columns += each->is_column;
        found.n_rows += each->is_row;
        if (!is_input && cut != work->model_axis &&
            !dg_may_cut(work->planner, value, each->axis, work->model_axis))
            found.taken = value;
        each = each->next;
    } while (each != strand);
    return found;
}

static void cut_strand(const finder *work, member *strand)
{
    const char *origin = strand->n_heads ? "auto: heads" : "auto: feed-forward";
    member *each = strand;

    do {
        if (each->is_column || each->is_row)
            dg_propose_cut(work->planner, each->value, each->axis, work->model_axis,
                           (dg_cut_cause){origin});
        each = each->next;
    } while (each != strand);
    dg_propagate(work->planner);
}

static void decide_strand(const finder *work, member *strand)
{
    dg_planner *planner = work->planner;
    const char *axis = planner->mesh->names[work->model_axis];
    int size = planner->mesh->sizes[work->model_axis];
    const char *what = strand->n_heads ? "attention" : "a feed-forward pair";
    census found = take_census(work, strand);

    strand->is_judged = true;
    if (found.n_columns == 0) {
        if (strand->n_heads)
            dg_planner_note(planner, DG_NOTE_AUTO, strand->closer->name,
                            "attention stays whole: its heads are no blocks of a weight's columns");
    } else if (strand->n_heads % size != 0) {
        dg_planner_note(planner, DG_NOTE_AUTO, strand->closer->name,
                        "attention stays whole: %s=%d does not divide its %" PRId64 " %sheads",
                        axis, size, strand->n_heads, strand->shares_heads ? "key and value " : "");
    } else if (strand->obstacle) {
        dg_planner_note(planner, DG_NOTE_AUTO, strand->culprit, "%s stays whole: %s", what,
                        strand->obstacle);
    } else if (found.taken) {
        dg_planner_note(planner, DG_NOTE_AUTO, found.taken->name,
                        "%s is not cut along %s: this tensor is placed otherwise", what, axis);
    } else {
        cut_strand(work, strand);
        dg_planner_note(planner, DG_NOTE_AUTO, strand->closer->name,
                        "%s is cut along %s: %d weight%s by columns, then %d by rows", what, axis,
                        found.n_columns, found.n_columns == 1 ? "" : "s", found.n_rows);
    }
}

static void cut_pairs(const finder *work)
{
    const dg_planner *planner = work->planner;
    int weight;

    for (size_t i = 0; i < planner->n_sites; i++)
        judge_node(work, &planner->sites[i]);
    judge_outputs(work);
    for (size_t i = 0; i < planner->n_sites; i++) {
        member *rows = find_rows(work, &planner->sites[i], &weight);
        bool is_dealt_out =
            planner->sites[i].plan.rule.groups.list && work->expert_axis == work->model_axis;
        if (rows && !is_dealt_out && !root_of(rows)->is_judged)
            decide_strand(work, root_of(rows));
    }
}

/* ---- Experts, and the batch ---- */

static void cut_experts(const finder *work, const dg_site *site)
{
    dg_planner *planner = work->planner;
    const dg_sharding_rule *rule = &site->plan.rule;
    const dg_expert_groups *groups = &rule->groups;
    const dg_value *weight = dg_input(site->node, groups->weight_input);

    if (!groups->list || !is_weight(work, weight))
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
static dg_dim mark_batch(const finder *work)
{
    const dg_graph *graph = work->planner->plan->graph;
    const dg_value *first = NULL;

    for (int i = 0; i < graph->n_inputs; i++) {
        const dg_value *input = graph->inputs[i].value;
        if (graph->inputs[i].fallback || input->type.rank < 1)
            continue;
        first = first ? first : input;
        if (dg_dims_provably_equal(input->type.dims[0], first->type.dims[0]))
            strand_of(work, input, 0)->is_batch = true;
    }
    return first ? first->type.dims[0] : 1;
}

static bool cut_batch_of(const finder *work, const dg_value *value, dg_dim batch)
{
    for (int axis = 0; axis < value->type.rank; axis++) {
        if (value->type.dims[axis] == batch && strand_of(work, value, axis)->is_batch &&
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
static void keep_batch_out_of_experts(const finder *work, const dg_site *site)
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
static void cut_batch(const finder *work)
{
    dg_planner *planner = work->planner;
    const dg_graph *graph = planner->plan->graph;
    dg_dim batch = mark_batch(work);
    bool has_cut = false;
    int weight;

    for (size_t i = 0; batch != 1 && i < planner->n_sites; i++) {
        if (find_rows(work, &planner->sites[i], &weight))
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
    return axis >= 0 && mesh->sizes[axis] > 1 ? axis : NO_AXIS;
}

static void assign_mesh_axes(finder *work)
{
    const dg_mesh *mesh = work->planner->mesh;

    work->batch_axis = find_useful_axis(mesh, "dp");
    work->expert_axis = find_useful_axis(mesh, "ep");
    work->model_axis = find_useful_axis(mesh, "tp");
    for (int axis = 0; axis < mesh->n_axes; axis++) {
        if (mesh->sizes[axis] == 1 || axis == work->batch_axis || axis == work->expert_axis)
            continue;
        if (work->model_axis == NO_AXIS)
            work->model_axis = axis;
        if (work->model_axis != axis)
            dg_planner_note(work->planner, DG_NOTE_AUTO, NULL, "nothing is cut along %s",
                            mesh->names[axis]);
    }
    if (work->expert_axis == NO_AXIS)
        work->expert_axis = work->model_axis;
}

void dg_shard_automatically(dg_planner *planner)
{
    finder work = {planner};

    assign_mesh_axes(&work);
    if (!create_members(&work))
        return;
    for (size_t i = 0; i < planner->n_sites; i++)
        tie_axes(&work, &planner->sites[i]);

    for (size_t i = 0; work.batch_axis != NO_AXIS && i < planner->n_sites; i++)
        keep_batch_out_of_experts(&work, &planner->sites[i]);
    if (work.batch_axis != NO_AXIS)
        cut_batch(&work);
    for (size_t i = 0; work.expert_axis != NO_AXIS && i < planner->n_sites; i++)
        cut_experts(&work, &planner->sites[i]);
    dg_propagate(planner);
    if (work.model_axis != NO_AXIS)
        cut_pairs(&work);
}
