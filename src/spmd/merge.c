#include "spmd/merge.h"

#include "graph/model.h"

#include <string.h>

struct merger {
    const dg_sharding_rule *rule;
    const dg_mesh *mesh;
    dg_merged merged;
    char claimants[DG_MAX_MESH_AXES]; /* the first letter to ask for each mesh axis, or 0 */
    bool in_conflict[DG_N_FACTORS];
};

static bool provably_divides(const dg_symbols *symbols, int divisor, dg_dim dim)
{
    dg_polynomial polynomial;

    if (dg_dim_is_number(dim))
        return dim % divisor == 0;
    if (!dg_dim_expand(symbols, dim, &polynomial))
        return false;
    for (int i = 0; i < polynomial.n_terms; i++) {
        if (polynomial.terms[i].coefficient % divisor != 0)
            return false;
    }
    return true;
}

bool dg_rule_allows_cut(const dg_sharding_rule *rule, const dg_mesh *mesh, char letter,
                        int mesh_axis)
{
    if (letter == DG_WHOLE)
        return false;

    const dg_factor *factor = &rule->factors[dg_factor_index(letter)];
    const dg_symbols *symbols = rule->node->graph->model->symbols;
    return !factor->is_pinned &&
           provably_divides(symbols, mesh->sizes[mesh_axis], factor->must_divide[0]) &&
           provably_divides(symbols, mesh->sizes[mesh_axis], factor->must_divide[1]);
}

static void claim(struct merger *merger, int operand, char letter, int mesh_axis)
{
    dg_merged *merged = &merger->merged;

    if (merger->rule->scope == DG_WHOLE_GRAPH &&
        !dg_rule_allows_cut(merger->rule, merger->mesh, letter, mesh_axis))
        return;
    if (letter != DG_WHOLE) {
        int factor = dg_factor_index(letter);
        int8_t earlier = merged->mesh_axes[factor];
        if (earlier == DG_UNCUT) {
            merged->mesh_axes[factor] = (int8_t)mesh_axis;
            merged->sources[factor] = operand;
        } else if (earlier != mesh_axis) {
            if (!merger->in_conflict[factor])
                merged->conflicts[merged->n_conflicts++] =
                    (dg_conflict){letter, merged->sources[factor], operand, earlier, mesh_axis};
            merger->in_conflict[factor] = true;
            return;
        }
    }
    if (!merger->claimants[mesh_axis])
        merger->claimants[mesh_axis] = letter;
}

static void merge_operand(struct merger *merger, int index, const dg_sharding *sharding)
{
    const dg_rule_operand *operand = &merger->rule->in[index];

    for (int axis = 0; operand->role == DG_OPERAND_DATA && axis < operand->rank; axis++) {
        if (sharding->dims_mapping[axis] != DG_UNCUT)
            claim(merger, index, operand->letters[axis], sharding->dims_mapping[axis]);
    }
}

static void merge_inputs_in_order(struct merger *merger, const dg_sharding *in)
{
    int first = merger->rule->merges_first;

    if (first > 0)
        merge_operand(merger, first, &in[first]);
    for (int i = 0; i < merger->rule->node->n_inputs; i++)
        merge_operand(merger, i, &in[i]); /* a second time changes nothing */
}

/* ---- Merging by cost, for inputs that all have the same letters ---- */

/* Of the largest block. A symbolic dim counts as 1. */
static double count_local_elements(const dg_mesh *mesh, const dg_type *type,
                                   const dg_sharding *sharding)
{
    double count = 1;

    for (int axis = 0; axis < type->rank; axis++) {
        int8_t m = sharding->dims_mapping[axis];
        if (dg_dim_is_number(type->dims[axis]))
            count *= (double)dg_ceil_div(type->dims[axis], m == DG_UNCUT ? 1 : mesh->sizes[m]);
    }
    return count;
}

static double cost_of_cutting(const struct merger *merger, const dg_sharding *in, int axis)
{
    double cost = 0;

    for (int i = 0; i < merger->rule->node->n_inputs; i++) {
        if (in[i].dims_mapping[axis] == DG_UNCUT)
            cost += count_local_elements(merger->mesh, merger->rule->in[i].type, &in[i]);
    }
    return cost;
}

/* -1 if no axis is free and long enough. */
static int cheapest_axis(const struct merger *merger, const dg_sharding *in, int mesh_axis)
{
    const dg_rule_operand *result = merger->rule->out;
    int cheapest = -1;
    double least = 0;

    for (int axis = 0; axis < result->rank; axis++) {
        char letter = result->letters[axis];
        dg_dim extent = result->type->dims[axis];
        if (!dg_rule_allows_cut(merger->rule, merger->mesh, letter, mesh_axis) ||
            merger->merged.mesh_axes[dg_factor_index(letter)] != DG_UNCUT ||
            (dg_dim_is_number(extent) && extent < merger->mesh->sizes[mesh_axis]))
            continue;
        double cost = cost_of_cutting(merger, in, axis);
        if (cheapest < 0 || cost < least) {
            cheapest = axis;
            least = cost;
        }
    }
    return cheapest;
}

static void merge_inputs_by_cost(struct merger *merger, const dg_sharding *in)
{
    const char *letters = merger->rule->out->letters;
    int first_users[DG_MAX_MESH_AXES];

    for (int m = 0; m < merger->mesh->n_axes; m++) {
        int axis = dg_axis_cut_by(&in[0], m);
        bool is_alike = true;
        first_users[m] = -1;
        for (int i = merger->rule->node->n_inputs - 1; i >= 0; i--) {
            is_alike &= dg_axis_cut_by(&in[i], m) == axis;
            if (dg_axis_cut_by(&in[i], m) >= 0)
                first_users[m] = i;
        }
        if (is_alike && axis >= 0 && letters[axis] != DG_WHOLE)
            claim(merger, 0, letters[axis], m);
    }
    for (int m = 0; m < merger->mesh->n_axes; m++) {
        int axis = first_users[m] >= 0 && !merger->claimants[m] ? cheapest_axis(merger, in, m) : -1;
        if (axis >= 0)
            claim(merger, first_users[m], letters[axis], m);
    }
}

/* ---- The result ---- */

dg_merged dg_merge(const dg_sharding_rule *rule, const dg_mesh *mesh, const dg_sharding *in,
                   const dg_sharding *out)
{
    struct merger merger = {rule, mesh};
    int8_t *mesh_axes = merger.merged.mesh_axes;

    memset(mesh_axes, DG_UNCUT, DG_N_FACTORS);
    if (in && rule->merges_by_cost)
        merge_inputs_by_cost(&merger, in);
    else if (in)
        merge_inputs_in_order(&merger, in);
    for (int i = 0; out && i < rule->node->n_outputs; i++)
        merge_operand(&merger, rule->node->n_inputs + i, &out[i]);

    for (int factor = 0; factor < DG_N_FACTORS; factor++) {
        char letter = (char)('a' + factor);
        int8_t m = mesh_axes[factor];
        if (m == DG_UNCUT)
            continue;
        if (merger.claimants[m] != letter || !dg_rule_allows_cut(rule, mesh, letter, m))
            mesh_axes[factor] = DG_UNCUT;
    }
    return merger.merged;
}

dg_sharding dg_merged_sharding(const dg_sharding_rule *rule, const dg_merged *merged, int operand)
{
    const char *letters = rule->in[operand].letters;
    dg_sharding sharding = dg_sharding_whole(rule->in[operand].rank);

    for (int axis = 0; axis < sharding.rank; axis++) {
        if (letters[axis] != DG_WHOLE)
            sharding.dims_mapping[axis] = merged->mesh_axes[dg_factor_index(letters[axis])];
    }
    for (int factor = 0; operand >= rule->node->n_inputs && factor < DG_N_FACTORS; factor++) {
        if (rule->factors[factor].is_reduced && merged->mesh_axes[factor] != DG_UNCUT) {
            sharding.partial |= 1U << merged->mesh_axes[factor];
            sharding.kind = rule->reduction;
        }
    }
    return sharding;
}

const dg_value *dg_operand_value(const dg_node *node, int operand)
{
    return operand < node->n_inputs ? dg_input(node, operand)
                                    : dg_output(node, operand - node->n_inputs);
}

dg_text dg_conflict_text(const dg_sharding_rule *rule, const dg_mesh *mesh,
                         const dg_conflict *conflict)
{
    dg_text text = {0};

    dg_text_append(
        &text, "factor %c is cut by mesh axis %s in \"%s\", but by %s in \"%s\"", conflict->letter,
        mesh->names[conflict->winner_axis], dg_operand_value(rule->node, conflict->winner)->name,
        mesh->names[conflict->loser_axis], dg_operand_value(rule->node, conflict->loser)->name);
    return text;
}
