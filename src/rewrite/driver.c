#include "rewrite/driver.h"

#include "graph/model.h"
#include "graph/support.h"
#include "graph/transaction.h"
#include "rewrite/formula.h"
#include "rewrite/match.h"

#include <stdlib.h>

/* Rules that undo each other would go on for ever. No sound pass comes near these bounds, of which
 * the second is on the results that follow from one node of the graph. */
enum { REWRITES_PER_NODE = 32, MOST_RESULTS_IN_A_ROW = 1000 };

struct parsed_rule {
    dg_pattern pattern, result;
};

typedef DG_LIST(dg_node *) node_stack;

static void record(dg_pass_run *run, const dg_node *node, dg_decision decision)
{
    decision.node = node ? node->name : NULL;
    decision.position = node ? node->position : 0;
    decision.pass = run->pass->name;
    dg_edit_require_memory(run->edit, DG_LIST_PUSH(&run->report->decisions, decision));
}

static void record_refusal(dg_pass_run *run, const dg_node *node, dg_decision decision,
                           const char *reason)
{
    decision.reason = dg_arena_printf(&run->edit->graph->model->arena, "%s", reason);
    if (dg_edit_require_memory(run->edit, decision.reason))
        record(run, node, decision);
}

bool dg_pass_begin_rewrite(dg_pass_run *run, dg_node *node, const char *rule)
{
    if (dg_edit_settle(run->edit) != DG_OK || *run->rewrites_left == 0)
        return false;

    --*run->rewrites_left;
    run->edit->cursor = node;
    record(run, node, (dg_decision){.applied = true, .rule = rule});
    return run->edit->status == DG_OK;
}

void dg_pass_refuse(dg_pass_run *run, const dg_node *node, const char *guard, const char *format,
                    ...)
{
    dg_text reason = {""};
    va_list args;

    va_start(args, format);
    dg_text_vappend(&reason, format, args);
    va_end(args);
    record_refusal(run, node, (dg_decision){.guard = guard}, reason.text);
}

static dg_match begin_match(const dg_pass_run *run)
{
    return (dg_match){
        .pass = run->pass,
        .settings = run->settings,
        .symbols = run->edit->graph->model->symbols,
        .machine = run->machine,
    };
}

/* Why the target refuses or doubts a node that was made when the graph had `n_old_values` or more.
 * Empty for an older node, which is the user's own. */
static dg_text objection_to_new_node(const dg_node *node, int n_old_values)
{
    dg_text text = {""};

    if (node->removed || node->outputs[0]->id < n_old_values)
        return text;
    dg_support_verdict verdict = dg_judge_node(node);
    if (verdict.reason.text[0])
        dg_text_append(&text, "the result would be %s, and %s", node->op->name,
                       verdict.reason.text);
    return text;
}

/* Turns the rewrite that has just been made, and recorded, into a refusal. */
static void take_back(dg_pass_run *run, size_t undo_mark, const char *guard, const char *reason)
{
    dg_decision decision = run->report->decisions.at[--run->report->decisions.count];

    dg_edit_undo_to(run->edit, undo_mark);
    ++*run->rewrites_left;
    decision.applied = false;
    decision.guard = guard;
    record_refusal(run, run->edit->cursor, decision, reason);
}

static bool rewrite(dg_pass_run *run, const dg_match *match, node_stack *pending)
{
    dg_edit *edit = run->edit;
    if (!dg_pass_begin_rewrite(run, dg_match_root(match), match->rule->name))
        return false;

    size_t undo_mark = edit->undo.count;
    size_t n_pending = pending->count;
    int n_old_values = edit->graph->n_values;
    (match->rule->rewrite ? match->rule->rewrite : dg_apply_result)(edit, match);
    if (!match->rule->rewrite &&
        edit->status == DG_ERR_DTYPE) { /* as if the rule had a guard for it */
        edit->status = DG_OK;
        take_back(run, undo_mark, "result-dtypes", edit->err->message);
        return edit->status == DG_OK;
    }
    for (int i = 0; i < match->n_nodes; i++)
        dg_edit_prune(edit, match->nodes[i]);
    for (size_t i = edit->touched.count; i-- > 0;)
        dg_edit_require_memory(edit, DG_LIST_PUSH(pending, edit->touched.at[i]));
    if (dg_edit_settle(edit) != DG_OK)
        return false;

    for (size_t i = n_pending; i < pending->count; i++) {
        dg_text objection = objection_to_new_node(pending->at[i], n_old_values);
        if (objection.text[0]) {
            take_back(run, undo_mark, "target-support", objection.text);
            pending->count = n_pending;
        }
    }
    return edit->status == DG_OK;
}

/* Whether a rule applies; if not, the most telling refusal is recorded. */
static bool find_match(dg_pass_run *run, const struct parsed_rule *rules, dg_node *node,
                       dg_match *match)
{
    match->refusal.rule = NULL;
    for (size_t i = 0; i < run->pass->n_rules; i++) {
        match->rule = &run->pass->rules[i];
        match->pattern = &rules[i].pattern;
        match->result = &rules[i].result;
        if (dg_match_at(match, node))
            return true;
    }

    const dg_refusal *refusal = &match->refusal;
    if (refusal->rule)
        record_refusal(run, node,
                       (dg_decision){.rule = refusal->rule->name, .guard = refusal->guard},
                       refusal->reason.text);
    return false;
}

static void visit_nodes(dg_pass_run *run, const struct parsed_rule *rules)
{
    dg_edit *edit = run->edit;
    node_stack pending = {0};
    dg_match match = begin_match(run);

    for (dg_node *node = edit->graph->last; node; node = node->previous)
        dg_edit_require_memory(edit, DG_LIST_PUSH(&pending, node));

    size_t budget = REWRITES_PER_NODE * pending.count, n_unvisited = pending.count;
    int in_a_row = 0;
    while (pending.count > 0 && edit->status == DG_OK) {
        dg_node *node = pending.at[--pending.count];
        if (pending.count < n_unvisited) {
            n_unvisited = pending.count;
            in_a_row = 0;
        }
        if (node->removed || !find_match(run, rules, node, &match))
            continue;
        if (budget-- == 0 || (!match.rule->rewrite && ++in_a_row > MOST_RESULTS_IN_A_ROW))
            dg_edit_fail(edit, DG_ERR_INTERNAL,
                         "it never settles: the rules go on matching what they have made");
        if (rewrite(run, &match, &pending))
            continue;
        if (edit->status != DG_OK && edit->status != DG_ERR_MEMORY)
            dg_fail_within(edit->err, "rule %s", match.rule->name);
        break;
    }
    free(pending.at);
}

static dg_status parse_rule(const dg_pass *pass, const dg_rule *rule, struct parsed_rule *parsed,
                            dg_error *err)
{
    if (dg_pattern_parse_with(&parsed->pattern, rule->pattern, pass->own_ops, err) != DG_OK)
        return err->status;
    if (dg_pattern_parse_with(&parsed->result, rule->result, pass->own_ops, err) != DG_OK)
        return err->status;
    return rule->rewrite ? DG_OK
                         : dg_check_formula(&parsed->result, DG_OP_RANDOM | DG_OP_COLLECTIVE, err);
}

static void apply_rules(dg_pass_run *run)
{
    const dg_pass *pass = run->pass;
    dg_edit *edit = run->edit;
    struct parsed_rule *rules = malloc(pass->n_rules * sizeof *rules);
    if (!dg_edit_require_memory(edit, rules))
        return;

    for (size_t i = 0; edit->status == DG_OK && i < pass->n_rules; i++)
        edit->status = parse_rule(pass, &pass->rules[i], &rules[i], edit->err);
    if (edit->status == DG_OK)
        visit_nodes(run, rules);
    free(rules);
}

/* Such a pass cannot have one rewrite taken back, so the target's objection undoes all of it. */
static void apply_function(dg_pass_run *run)
{
    dg_edit *edit = run->edit;
    int n_old_values = edit->graph->n_values;

    run->pass->run(run);
    dg_edit_settle(edit);
    for (dg_node *node = edit->graph->first; node && edit->status == DG_OK; node = node->next) {
        dg_text objection = objection_to_new_node(node, n_old_values);
        edit->cursor = node;
        if (objection.text[0])
            dg_edit_fail(edit, DG_ERR_TARGET, "%s", objection.text);
    }
}

static bool preconditions_hold(dg_pass_run *run)
{
    dg_match match = begin_match(run);
    const dg_guard *const *refusing = dg_first_refusal(&match, run->pass->preconditions);

    if (refusing && (*refusing)->name && !run->edit->graph->is_subgraph)
        record_refusal(run, NULL, (dg_decision){.guard = (*refusing)->name}, match.reason.text);
    return !refusing;
}

static bool may_concern(const dg_pass *pass, const dg_graph *graph)
{
    const dg_node *node = graph->first;

    while (pass->only_with && node && node->op != pass->only_with)
        node = node->next;
    return !pass->only_with || node;
}

dg_status dg_apply_pass(dg_pass_run *run, bool *changed)
{
    if (!run->edit->graph->is_subgraph)
        dg_report_forget_refusals(run->report, run->pass->name);
    size_t n_decisions = run->report->decisions.count;
    int64_t rewrites_left = *run->rewrites_left;

    run->edit->author = run->pass->name;
    if (may_concern(run->pass, run->edit->graph) && preconditions_hold(run))
        (run->pass->run ? apply_function : apply_rules)(run);

    dg_status status = dg_edit_commit(run->edit);
    if (status != DG_OK) {
        run->report->decisions.count = n_decisions;
        *run->rewrites_left = rewrites_left;
    }
    *changed = *run->rewrites_left != rewrites_left;
    return status;
}
