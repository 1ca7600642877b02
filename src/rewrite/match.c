#include "rewrite/match.h"

#include "rewrite/refusal.h"
#include "tensor/element.h"

#include <math.h>

/* A term that still has to match a value, or an attribute that has to match its reader's. Goals
 * chain on the C stack, so backtracking is merely a return. */
struct goal {
    const dg_pattern_term *term;
    dg_value *value;
    const dg_node *reader; /* NULL at the root */
    const struct goal *next;
    const dg_attr_term *attr; /* in the place of `term`; `n_attrs` of them are left */
    int n_attrs;
};

/* Commutative operators can make the search exponential. */
enum { MOST_STEPS = 100000 };

static bool solve(dg_match *match, const struct goal *goal);

static bool miss(dg_match *match, const struct goal *goal)
{
    return dg_miss_term(match, goal->reader, goal->term, goal->value);
}

/* ---- Numbers ---- */

/* A number that the dtype holds must be met exactly; any other, to within a rounding. */
static bool equals_at_precision(double found, double wanted, dg_dtype dtype)
{
    if (found == wanted || !dg_dtype_in(dtype, DG_TYPES_FLOAT))
        return found == wanted;

    double storage;
    dg_store_double(dtype, &storage, 0, wanted);
    double rounded = dg_load_double(dtype, &storage, 0);
    if (rounded == wanted)
        return false;
    return found == rounded || (dtype == DG_FLOAT32 && fabs(found / wanted - 1) <= 0x1p-23);
}

/* Whether it is a constant of one element that cannot raise its reader's rank. */
static bool is_scalar(const struct goal *goal, double *found)
{
    const dg_value *value = goal->value;
    int64_t highest_rank = 0;

    for (int i = 0; goal->reader && i < goal->reader->n_inputs; i++) {
        const dg_value *other = dg_input(goal->reader, i);
        if (other && other != value)
            highest_rank = dg_max(highest_rank, other->type.rank);
    }
    return dg_value_scalar(value, found) && value->type.rank <= highest_rank;
}

static bool matches_number(const struct goal *goal)
{
    double found;
    return is_scalar(goal, &found) &&
           equals_at_precision(found, goal->term->number, goal->value->type.dtype);
}

static bool matches_list(const struct goal *goal)
{
    const dg_tensor *tensor = dg_value_tensor(goal->value);
    const dg_pattern_term *term = goal->term;

    if (!tensor || tensor->type.rank != 1 || tensor->type.dims[0] != term->count ||
        !dg_dtype_in(tensor->type.dtype, DG_TYPES_ORDINARY))
        return false;
    for (int i = 0; i < term->count; i++) {
        if (!equals_at_precision(dg_load_double(tensor->type.dtype, tensor->data, i), term->list[i],
                                 tensor->type.dtype))
            return false;
    }
    return true;
}

/* ---- Attributes and variables ---- */

/* `found` is the node's. An axis counts from the end of the result where that has more. */
static bool is_same_attr(const dg_node *node, const dg_attr *found, dg_attr wanted)
{
    if (!found->kind || !wanted.kind)
        return found->kind == wanted.kind;
    wanted.name = found->name;
    if (dg_attrs_equal(found, &wanted))
        return true;
    if (found->kind != DG_ATTR_INT || wanted.kind != DG_ATTR_INT ||
        !dg_same_name(found->name, "axis") || !dg_input(node, 0))
        return false;

    const dg_type *x = &dg_input(node, 0)->type, *y = &node->outputs[0]->type;
    int64_t low = dg_min(found->i, wanted.i), high = dg_max(found->i, wanted.i);
    return dg_dtype_in(x->dtype, DG_TYPES_ALL) && y->rank >= 0 && y->rank <= x->rank && low < 0 &&
           high >= 0 && high == low + x->rank;
}

static dg_attr attr_or_none(const dg_node *node, const char *name)
{
    bool has_value =
        dg_find_attr(node, name) || dg_find_attr_def(node->op, name)->presence == DG_HAS_DEFAULT;
    return has_value ? *dg_get_attr(node, name) : (dg_attr){0};
}

/* Binds a variable to a constant operand that an attribute can hold exactly. */
static bool solve_variable(dg_match *match, const struct goal *goal)
{
    struct dg_variable *variable = &match->variables[goal->term->name], before = *variable;
    double number;

    if (!is_scalar(goal, &number))
        return miss(match, goal);

    bool is_float = dg_dtype_in(goal->value->type.dtype, DG_TYPES_FLOAT);
    if (is_float ? (float)number != number : !(fabs(number) < 0x1p53))
        return miss(match, goal);

    dg_attr found =
        is_float ? (dg_attr)DG_FLOAT("", (float)number) : (dg_attr)DG_INT("", (int64_t)number);
    if (before.is_bound && !is_same_attr(goal->reader, &found, before.attr))
        return miss(match, goal);
    *variable = (struct dg_variable){true, found};
    if (solve(match, goal->next))
        return true;
    *variable = before;
    return false;
}

/* ---- The search ---- */

static bool names_op(const dg_statement *statement, const dg_op_def *op)
{
    for (int i = 0; i < statement->n_ops; i++) {
        if (statement->ops[i] == op)
            return true;
    }
    return false;
}

static bool statement_fits(const dg_statement *statement, const dg_value *value)
{
    const dg_node *node = value->producer;
    if (!node || value->port != statement->port)
        return false;

    for (int i = statement->n_terms; !statement->allows_more_inputs && i < node->n_inputs; i++) {
        if (dg_input(node, i))
            return false;
    }
    return names_op(statement, node->op);
}

static bool solve_inputs(dg_match *match, const dg_statement *statement, const dg_node *node,
                         bool swapped, const struct goal *rest)
{
    struct goal goals[DG_MAX_PORTS];

    for (int i = statement->n_terms - 1; i >= 0; i--) {
        int input = swapped && i < 2 ? 1 - i : i;
        goals[i] = (struct goal){&statement->terms[i], dg_input(node, input), node, rest};
        rest = &goals[i];
    }
    return solve(match, rest);
}

static bool solve_attr(dg_match *match, const struct goal *goal)
{
    const dg_attr_term *term = goal->attr;
    const struct goal more = {NULL, NULL, goal->reader, goal->next, term + 1, goal->n_attrs - 1};
    const struct goal *rest = more.n_attrs > 0 ? &more : goal->next;
    struct dg_variable *variable = term->variable < 0 ? NULL : &match->variables[term->variable];
    dg_attr found = attr_or_none(goal->reader, term->attr.name);

    if (variable && !variable->is_bound) {
        *variable = (struct dg_variable){true, found};
        if (solve(match, rest))
            return true;
        *variable = (struct dg_variable){0};
        return false;
    }
    if (!is_same_attr(goal->reader, &found, variable ? variable->attr : term->attr))
        return dg_miss_attr(match, goal->reader, term, &found);
    return solve(match, rest);
}

/* The attributes come last, so that a wrong one is the nearest of misses. */
static bool solve_node(dg_match *match, const dg_statement *statement, const dg_node *node,
                       const struct goal *next)
{
    const struct goal attrs = {NULL, NULL, node, next, statement->attrs, statement->n_attrs};
    const struct goal *rest = statement->n_attrs > 0 ? &attrs : next;
    bool commutes = (node->op->flags & DG_OP_COMMUTATIVE) && statement->n_terms >= 2;

    return solve_inputs(match, statement, node, false, rest) ||
           (commutes && solve_inputs(match, statement, node, true, rest));
}

/* Binds the names of the call's outputs from `output` on, and then matches the rest. */
static bool solve_outputs(dg_match *match, const dg_statement *statement,
                          const dg_statement *output, dg_node *node, const struct goal *rest)
{
    if (!output)
        return solve_node(match, statement, node, rest);

    struct dg_binding *binding = &match->bindings[output->name], before = *binding;
    dg_value *value = dg_output(node, output->port);
    if (before.is_bound && before.value != value)
        return false;
    *binding = (struct dg_binding){true, value, node};
    if (solve_outputs(match, statement, dg_next_output(match->pattern, output), node, rest))
        return true;
    *binding = before;
    return false;
}

static bool root_is_wanted(dg_match *match)
{
    const dg_guard *first = match->rule->guards[0];
    return match->n_nodes > 1 || !first || !first->of_root || first->holds(match);
}

static bool solve_statement(dg_match *match, const dg_statement *statement, const struct goal *goal)
{
    if (statement->n_ops == 0)
        return solve(match,
                     &(struct goal){&statement->terms[0], goal->value, goal->reader, goal->next});
    if (!statement_fits(statement, goal->value))
        return false;

    dg_node *node = goal->value->producer;
    match->bindings[statement->name].node = node;
    match->nodes[match->n_nodes++] = node;
    if (root_is_wanted(match) &&
        solve_outputs(match, statement, dg_first_output(match->pattern, statement), node,
                      goal->next))
        return true;
    match->n_nodes--;
    match->bindings[statement->name].node = NULL;
    return false;
}

/* Binds a name that is met for the first time, and tries each of its definitions. */
static bool solve_new_name(dg_match *match, const struct goal *goal)
{
    const dg_pattern *pattern = match->pattern;
    int name = goal->term->name;
    bool is_leaf = !goal->value || !pattern->is_defined[name];
    bool some_fit = is_leaf;

    match->bindings[name] = (struct dg_binding){true, goal->value, NULL};
    if (is_leaf && solve(match, goal->next))
        return true;
    for (int i = 0; !is_leaf && i < pattern->n_statements; i++) {
        const dg_statement *statement = &pattern->statements[i];
        if (statement->name != name)
            continue;
        if (solve_statement(match, statement, goal))
            return true;
        some_fit = some_fit || statement->n_ops == 0 || statement_fits(statement, goal->value);
    }
    match->bindings[name] = (struct dg_binding){0};
    return some_fit ? false : miss(match, goal);
}

static bool solve(dg_match *match, const struct goal *goal)
{
    if (!goal)
        return dg_guards_hold(match);
    if (match->steps_left == 0)
        return false;
    match->steps_left--;
    if (goal->attr)
        return solve_attr(match, goal);

    const dg_pattern_term *term = goal->term;
    if (term->kind == DG_TERM_ANYTHING)
        return solve(match, goal->next);
    if (term->kind == DG_TERM_VARIABLE)
        return solve_variable(match, goal);
    if (term->kind != DG_TERM_NAME) {
        bool matches = term->kind == DG_TERM_LIST ? matches_list(goal) : matches_number(goal);
        return matches ? solve(match, goal->next) : miss(match, goal);
    }

    bool allowed = goal->value ? !term->is_constant || goal->value->constant : term->is_optional;
    const struct dg_binding *binding = &match->bindings[term->name];
    if (!allowed)
        return miss(match, goal);
    if (!binding->is_bound)
        return solve_new_name(match, goal);
    if (binding->value == goal->value)
        return solve(match, goal->next);
    /* To take a constant for the pattern's data, as the 1 of 1 / rms(x), is not to come near. */
    return binding->value && binding->value->constant ? false : miss(match, goal);
}

/* Most nodes fail this, and are dismissed without a look at their values. */
static bool might_be_root(const dg_pattern *pattern, const dg_node *node)
{
    for (int i = 0; i < pattern->n_statements; i++) {
        const dg_statement *statement = &pattern->statements[i];
        if (statement->name == pattern->root &&
            (!statement->n_ops || names_op(statement, node->op)))
            return true;
    }
    return false;
}

bool dg_match_at(dg_match *match, dg_node *root)
{
    dg_pattern_term term = {DG_TERM_NAME, match->pattern->root};

    if (!might_be_root(match->pattern, root))
        return false;
    match->n_nodes = 0;
    match->matched_whole = false;
    for (int i = 0; i < match->pattern->n_names; i++)
        match->bindings[i] = (struct dg_binding){0};
    for (int i = 0; i < match->pattern->n_variables; i++)
        match->variables[i] = (struct dg_variable){0};
    match->steps_left = MOST_STEPS;
    if (solve(match, &(struct goal){&term, root->outputs[0]}))
        return true;
    if (match->steps_left == 0)
        dg_give_up(match, MOST_STEPS);
    return false;
}
