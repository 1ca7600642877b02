/* Putting a rule's result in the place of its match. */
#include "graph/model.h"
#include "graph/transaction.h"
#include "rewrite/formula.h"
#include "rewrite/match.h"

int dg_replaced_name(const dg_pattern *pattern, const dg_pattern *result, int name)
{
    int old = result->is_defined[name] ? dg_pattern_find(pattern, result->names[name]) : -1;

    return old == pattern->root || !result->is_read[name] ? old : -1;
}

static dg_value *replaced_value(const dg_match *match, int name)
{
    int old = dg_replaced_name(match->pattern, match->result, name);

    return old >= 0 && match->bindings[old].node ? match->bindings[old].value : NULL;
}

/* Readers of a replaced intermediate may come before the root, and the new nodes must precede them.
 */
static dg_node *first_node_that_is_read(const dg_match *match)
{
    dg_node *first = dg_match_root(match);

    for (int name = 0; name < match->result->n_names; name++) {
        const dg_value *old = replaced_value(match, name);
        if (old && dg_has_other_readers(match, old) && old->producer != dg_match_root(match) &&
            old->producer->position <= first->position)
            first = old->producer;
    }
    return first;
}

static bool reads(const dg_node *node, const dg_value *value)
{
    for (int i = 0; i < node->n_inputs; i++) {
        if (dg_input(node, i) == value)
            return true;
    }
    return false;
}

bool dg_is_replaced(const dg_match *match, const dg_value *value)
{
    for (int name = 0; name < match->result->n_names; name++) {
        if (replaced_value(match, name) == value)
            return true;
    }
    return false;
}

static bool operands_come_first(dg_match *match)
{
    const dg_node *first = first_node_that_is_read(match);

    for (int i = 0; i < match->result->n_names; i++) {
        const char *name = match->result->names[i];
        const dg_value *operand = match->result->is_defined[i] ? NULL : dg_bound(match, name);
        if (!operand || !operand->producer)
            continue;
        if (dg_is_replaced(match, operand))
            return dg_refuse(match, "%s is \"%s\", which the result replaces", name, operand->name);
        if (first != dg_match_root(match) && operand->producer->position >= first->position &&
            !reads(first, operand))
            return dg_refuse(match, "%s comes from node \"%s\", which may depend on \"%s\"", name,
                             operand->producer->name, first->outputs[0]->name);
    }
    return true;
}

const dg_guard dg_guard_no_cycle = {
    "no-cycle", operands_come_first,
    "If a replaced intermediate has other readers, the result's operands are computed before it."};

static bool other_outputs_are_replaced(dg_match *match)
{
    const dg_node *root = dg_match_root(match);

    for (int port = 1; port < root->n_outputs; port++) {
        const dg_value *output = root->outputs[port];
        if (!dg_is_replaced(match, output) && !dg_require_private(match, output))
            return false;
    }
    return true;
}

const dg_guard dg_guard_all_outputs = {"all-outputs", other_outputs_are_replaced,
                                       "The result gives every output of the root that is read."};

static void replace(dg_edit *edit, const char *name, dg_value *old, dg_value *replacement)
{
    if (edit->status != DG_OK)
        return;
    if (!replacement)
        dg_edit_fail(edit, DG_ERR_ARGUMENT, "the result leaves %s out", name);
    else if (!dg_formats_equal(&old->type, &replacement->type))
        dg_edit_fail(edit, DG_ERR_SHAPE, "the result gives %s another format", name);
    dg_edit_replace(edit, old, replacement);
}

/* The matched node that the statement's own follows, having the same operator; or NULL. */
static const dg_node *predecessor(const dg_match *match, const dg_statement *statement)
{
    for (int i = 0; statement->n_ops > 0 && i < match->n_nodes; i++) {
        if (match->nodes[i]->op == statement->ops[0])
            return match->nodes[i];
    }
    return NULL;
}

/* So that a graph's text tells the result's own steps apart. */
static void label_steps(dg_edit *edit, const dg_pattern *result, const dg_arguments *arguments)
{
    for (int i = 0; edit->status == DG_OK && i < result->n_statements; i++) {
        const dg_statement *statement = &result->statements[i];
        dg_value *value = arguments->values[statement->name];
        if (statement->n_ops == 0 || !result->is_read[statement->name])
            continue;
        const char *label = dg_arena_printf(&edit->graph->model->arena, "%s/%s", value->name,
                                            result->names[statement->name] +
                                                dg_is_nested_call(result, statement->name));
        if (dg_edit_require_memory(edit, label))
            value->name = label;
    }
}

void dg_apply_result(dg_edit *edit, const dg_match *match)
{
    const dg_pattern *result = match->result;
    dg_node *root = dg_match_root(match);
    const char *named_after = match->rule->named_after;
    const dg_node *namesake = named_after ? dg_bound_node(match, named_after) : NULL;
    dg_arguments arguments = {0};

    for (int i = 0; i < result->n_names; i++)
        arguments.values[i] = result->is_defined[i] ? NULL : dg_bound(match, result->names[i]);
    for (int i = 0; i < result->n_variables; i++) {
        const dg_attr *attr = dg_bound_variable(match, result->variables[i]);
        arguments.variables[i] = attr ? *attr : (dg_attr){0};
    }
    edit->cursor = first_node_that_is_read(match);
    for (int i = 0; i < result->n_statements; i++) {
        const dg_node *old = predecessor(match, &result->statements[i]);
        const char *name = (old ? old : root)->name;
        arguments.predecessors[result->statements[i].name] = old;
        arguments.node_names[result->statements[i].name] = name == edit->cursor->name ? NULL : name;
    }
    if (namesake)
        arguments.node_names[result->root] = namesake->name;
    dg_build_formula(edit, result, &arguments);
    if (namesake && edit->status == DG_OK)
        arguments.values[result->root]->producer->part_of = dg_op_as_written(namesake);
    edit->cursor = root;
    label_steps(edit, result, &arguments);

    for (int i = 0; i < result->n_names; i++) {
        dg_value *old = replaced_value(match, i);
        if (old && (old->producer == root || dg_has_other_readers(match, old)))
            replace(edit, result->names[i], old, arguments.values[i]);
    }
}
