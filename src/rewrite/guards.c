/* What guards and rewrites may ask of a match, and the guards that every pass shares. */
#include "rewrite/match.h"

enum { READERS_NAMED = 3 };

dg_value *dg_bound(const dg_match *match, const char *name)
{
    int index = dg_pattern_find(match->pattern, name);
    return index < 0 ? NULL : match->bindings[index].value;
}

dg_node *dg_bound_node(const dg_match *match, const char *name)
{
    int index = dg_pattern_find(match->pattern, name);
    return index < 0 ? NULL : match->bindings[index].node;
}

const dg_attr *dg_bound_variable(const dg_match *match, const char *name)
{
    int index = dg_pattern_find_variable(match->pattern, name);
    return index >= 0 && match->variables[index].attr.kind ? &match->variables[index].attr : NULL;
}

dg_node *dg_match_node(const dg_match *match, int index)
{
    return index < match->n_nodes ? match->nodes[index] : NULL;
}

dg_node *dg_match_root(const dg_match *match)
{
    return dg_match_node(match, 0);
}

const dg_rule *dg_match_rule(const dg_match *match)
{
    return match->rule;
}

const dg_settings *dg_match_settings(const dg_match *match)
{
    return match->settings;
}

dg_symbols *dg_match_symbols(const dg_match *match)
{
    return match->symbols;
}

const dg_machine *dg_match_machine(const dg_match *match)
{
    return match->machine;
}

bool dg_refuse(dg_match *match, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    match->reason.text[0] = '\0';
    dg_text_vappend(&match->reason, format, args);
    va_end(args);
    return false;
}

/* The first of these uses that is not by a matched node; NULL if there is none. */
static const dg_use *next_outside(const dg_match *match, const dg_use *use)
{
    for (; use; use = use->next) {
        int i = 0;
        while (i < match->n_nodes && match->nodes[i] != use->node)
            i++;
        if (i == match->n_nodes)
            return use;
    }
    return NULL;
}

bool dg_has_other_readers(const dg_match *match, const dg_value *value)
{
    return next_outside(match, value->uses);
}

static const char *output_name(const dg_use *use)
{
    const dg_graph_output *output =
        (const dg_graph_output *)((const char *)use - offsetof(dg_graph_output, use));
    return output->name;
}

dg_text dg_other_readers_text(const dg_match *match, const dg_value *value)
{
    dg_text text = {""};
    const dg_use *use = next_outside(match, value->uses);

    for (int named = 0; use && named < READERS_NAMED; named++) {
        const dg_use *next = next_outside(match, use->next);
        if (named > 0)
            dg_text_append(&text, "%s", next ? ", " : " and ");
        if (use->node)
            dg_text_append(&text, "node \"%s\" (%s)", use->node->name,
                           dg_op_as_written(use->node)->name);
        else
            dg_text_append(&text, "the graph's output \"%s\"", output_name(use));
        use = next;
    }
    if (use)
        dg_text_append(&text, " and more");
    return text;
}

bool dg_require_private(dg_match *match, const dg_value *value)
{
    if (!dg_has_other_readers(match, value))
        return true;
    return dg_refuse(match, "\"%s\" is also read by %s", value->name,
                     dg_other_readers_text(match, value).text);
}

static bool intermediates_are_private(dg_match *match)
{
    for (int i = 1; i < match->n_nodes; i++) {
        const dg_node *node = match->nodes[i];
        for (int port = 0; port < node->n_outputs; port++) {
            const dg_value *value = node->outputs[port];
            if ((match->rule->rewrite || !dg_is_replaced(match, value)) &&
                !dg_require_private(match, value))
                return false;
        }
    }
    return true;
}

const dg_guard dg_guard_private = {"private", intermediates_are_private,
                                   "Nothing outside the pattern reads an intermediate result, and "
                                   "none is an output of the graph."};

static bool has_no_control_edges(dg_match *match)
{
    for (int i = 0; i < match->n_nodes; i++) {
        if (dg_has_control_edges(match->nodes[i]))
            return dg_refuse(match, "a control edge orders node \"%s\"", match->nodes[i]->name);
    }
    return true;
}

const dg_guard dg_guard_no_control_edges = {"no-control-edges", has_no_control_edges,
                                            "No matched node has a control edge."};

static bool target_runs_pass(dg_match *match)
{
    const dg_target *target = match->settings->target;
    const char *pass = match->pass->name;

    return dg_target_follows(target, pass) ||
           dg_refuse(match, "the target is %s, and the pass runs only for %s",
                     dg_target_name(target), dg_rule_targets_text(target, pass).text);
}

const dg_guard dg_guard_target = {"target", target_runs_pass,
                                  "The target is one of those that the pass supports."};
