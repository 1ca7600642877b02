#include "rewrite/refusal.h"

#include "graph/print.h"

#include <limits.h>

/* A complete match outranks any near miss. */
enum { PROGRESS_OF_WHOLE_MATCH = DG_MAX_NAMES };

static void keep_if_furthest(dg_match *match, const char *guard, int progress)
{
    if (!match->refusal.rule || progress > match->refusal.progress)
        match->refusal = (dg_refusal){match->rule, guard, match->reason, progress};
}

static bool is_near_miss(const dg_match *match)
{
    const dg_rule *rule = match->rule;
    bool is_near = rule->near_miss
                       ? dg_bound_node(match, rule->near_miss) != NULL
                       : rule->near_miss_nodes && match->n_nodes >= rule->near_miss_nodes;

    return is_near && !match->matched_whole &&
           (!match->refusal.rule || match->n_nodes > match->refusal.progress);
}

static dg_text found_text(const dg_value *value)
{
    dg_text text = {""};
    double scalar;

    if (!value)
        dg_text_append(&text, "nothing");
    else if (dg_value_scalar(value, &scalar))
        dg_text_append(&text, "%.9g of rank %d", scalar, value->type.rank);
    else if (value->producer)
        dg_text_append(&text, "\"%s\" from %s", value->name, value->producer->op->name);
    else
        dg_text_append(&text, "%s \"%s\"", value->constant ? "constant" : "input", value->name);
    return text;
}

static dg_text wanted_text(const dg_match *match, const dg_pattern_term *term)
{
    const dg_pattern *pattern = match->pattern;
    dg_text text = {""};

    if (term->kind == DG_TERM_NUMBER) {
        dg_text_append(&text, "the scalar %.9g", term->number);
        return text;
    }
    if (term->kind != DG_TERM_NAME) {
        dg_text_append(&text, "the constant %.*s", term->source.length, term->source.at);
        return text;
    }
    if (match->bindings[term->name].value) {
        dg_text_append(&text, "\"%s\" again", match->bindings[term->name].value->name);
        return text;
    }
    for (int i = 0; i < pattern->n_statements; i++) {
        const dg_statement *statement = &pattern->statements[i];
        for (int j = 0; statement->name == term->name && j < statement->n_ops; j++)
            dg_text_append(&text, "%s%s", text.text[0] ? " or " : "", statement->ops[j]->name);
    }
    if (!text.text[0])
        dg_text_append(&text, "%s", term->is_constant ? "a constant" : "a value");
    return text;
}

bool dg_miss_term(dg_match *match, const dg_node *reader, const dg_pattern_term *term,
                  const dg_value *found)
{
    if (reader && is_near_miss(match)) {
        dg_refuse(match, "node \"%s\" (%s) reads %s, where the pattern has %s", reader->name,
                  reader->op->name, found_text(found).text, wanted_text(match, term).text);
        keep_if_furthest(match, "pattern", match->n_nodes);
    }
    return false;
}

bool dg_miss_attr(dg_match *match, const dg_node *node, const dg_attr_term *term,
                  const dg_attr *found)
{
    dg_text wanted = {""};

    if (!is_near_miss(match))
        return false;
    dg_text_append(&wanted, "%.*s", term->source.length, term->source.at);
    if (term->variable >= 0)
        dg_text_append(&wanted, ", which is %s",
                       dg_attr_text(&match->variables[term->variable].attr).text);
    dg_refuse(match, "%s of node \"%s\" (%s) is %s, where the pattern has %s", term->attr.name,
              node->name, node->op->name, dg_attr_text(found).text, wanted.text);
    keep_if_furthest(match, "pattern", match->n_nodes);
    return false;
}

void dg_give_up(dg_match *match, int n_steps)
{
    dg_refuse(match, "the search for a match was given up after %d steps", n_steps);
    keep_if_furthest(match, "pattern", INT_MAX);
}

const dg_guard *const *dg_first_refusal(dg_match *match, const dg_guard *const *guards)
{
    for (int i = 0; i < DG_MAX_GUARDS && guards[i]; i++) {
        match->reason.text[0] = '\0';
        match->guard = guards[i];
        if (!guards[i]->holds(match))
            return &guards[i];
    }
    return NULL;
}

bool dg_guards_hold(dg_match *match)
{
    const dg_guard *const *refusing = dg_first_refusal(match, match->rule->guards);
    if (!refusing)
        return true;

    match->matched_whole = true;
    if (match->refusal.progress < PROGRESS_OF_WHOLE_MATCH)
        match->refusal.rule = NULL;
    if ((*refusing)->name) {
        int guards_passed = (int)(refusing - match->rule->guards);
        keep_if_furthest(match, (*refusing)->name,
                         PROGRESS_OF_WHOLE_MATCH + match->n_nodes * DG_MAX_GUARDS + guards_passed);
    }
    return false;
}
