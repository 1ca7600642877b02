#include "rewrite/survey.h"

#include "base/map.h"
#include "graph/model.h"
#include "graph/support.h"
#include "target/operators.h"

#include <stdlib.h>
#include <string.h>

enum { A_FEW_NAMES = 5, A_FEW_OPERATORS = 12 };

typedef struct survey {
    dg_arena *arena;
    dg_map by_key;
    dg_objections *refusals;
    dg_objections doubts;
    dg_op_counts unknown; /* the operators of which neither the target nor an API says anything */
} survey;

/* NULL if memory is short. */
static dg_objection *find_or_add(survey *found, const dg_op_def *op,
                                 const dg_support_verdict *verdict)
{
    const char *key = dg_arena_printf(found->arena, "%s %s", op->name, verdict->reason.text);
    dg_objection *objection = key ? dg_map_get_name(&found->by_key, key) : NULL;
    if (objection || !key)
        return objection;

    dg_objections *list = verdict->is_refused ? found->refusals : &found->doubts;
    dg_objection first = {op->name, .reason = key + strlen(op->name) + 1};
    objection = dg_arena_copy(found->arena, &first, 1, sizeof first);
    if (!objection || !DG_LIST_PUSH(list, objection) ||
        !dg_map_put_name(&found->by_key, key, objection))
        return NULL;
    return objection;
}

static bool survey_node(survey *found, const dg_node *node)
{
    const dg_target *target = node->graph->model->target;
    dg_support_verdict verdict = dg_judge_node(node);

    if (!dg_target_row(target, node->op->name) && !(node->op->flags & DG_OP_VIEW)) {
        if (!dg_is_known_by_api(target, node->op->name))
            return dg_count_op(&found->unknown, node->op->name);
        if (dg_input(node, 0))
            verdict.reason = dg_doubt_by_api(target, node->op->name, dg_input(node, 0)->type.dtype);
    }
    if (!verdict.reason.text[0])
        return true;

    dg_objection *objection = find_or_add(found, node->op, &verdict);
    return objection && DG_LIST_PUSH(&objection->nodes, node->name);
}

static bool survey_graph(survey *found, const dg_graph *graph)
{
    for (const dg_node *node = graph->first; node; node = node->next) {
        if (!survey_node(found, node))
            return false;
        for (int i = 0; i < node->n_attrs; i++) {
            if (node->attrs[i].kind == DG_ATTR_GRAPH && !survey_graph(found, node->attrs[i].graph))
                return false;
        }
    }
    return true;
}

/* nodes "a", "b" and 10 more (Diag) */
static dg_text nodes_text(const dg_objection *objection, size_t most_named)
{
    size_t count = objection->nodes.count;
    dg_text text = {""};

    dg_text_append(&text, count > 1 ? "nodes" : "node");
    for (size_t i = 0; i < count && i < most_named; i++)
        dg_text_append(&text, "%s \"%s\"", i ? "," : "", objection->nodes.at[i]);
    if (count > most_named)
        dg_text_append(&text, " and %zu more", count - most_named);
    dg_text_append(&text, " (%s)", objection->op);
    return text;
}

static bool warn_of_doubts(const dg_objections *doubts, dg_model *model, dg_report *report)
{
    const dg_target *target = model->target;

    if (target->architecture == 0 &&
        !dg_report_warn(report, model,
                        "the architecture of %s is missing or unreadable, so the rules that go by "
                        "architecture, such as indice_dtype, do not hold",
                        target->name))
        return false;
    for (size_t i = 0; i < doubts->count; i++) {
        if (!dg_report_warn(report, model, "%s: %s", nodes_text(doubts->at[i], 1).text,
                            doubts->at[i]->reason))
            return false;
    }
    return true;
}

static bool warn_of_unknown(const dg_op_counts *unknown, dg_model *model, dg_report *report)
{
    dg_text names = {""};

    for (size_t i = 0; i < unknown->count && i < A_FEW_OPERATORS; i++)
        dg_text_append(&names, "%s%s", i ? ", " : "", unknown->at[i].name);
    if (unknown->count > A_FEW_OPERATORS)
        dg_text_append(&names, " and %zu more", unknown->count - A_FEW_OPERATORS);
    return unknown->count == 0 ||
           dg_report_warn(report, model, "support on %s is not known for: %s", model->target->name,
                          names.text);
}

bool dg_survey_support(const dg_graph *graph, dg_report *report)
{
    if (dg_target_is_host(graph->model->target))
        return true;

    survey found = {&graph->model->arena, .refusals = &report->unsupported};
    bool ok = survey_graph(&found, graph) && warn_of_doubts(&found.doubts, graph->model, report) &&
              warn_of_unknown(&found.unknown, graph->model, report);
    free(found.unknown.at);
    dg_objections_free(&found.doubts);
    dg_map_free(&found.by_key);
    return ok;
}

/* Whether all of it fits in the message, with room for a last line. */
static bool list_refusals(const dg_report *report, size_t most_named, dg_error *err)
{
    const dg_objections *refusals = &report->unsupported;
    size_t n_nodes = dg_count_objected_nodes(refusals);
    const size_t room = sizeof err->message * 7 / 8;

    dg_fail(err, DG_ERR_TARGET, "%s does not support %zu node%s:", report->target, n_nodes,
            n_nodes > 1 ? "s" : "");
    for (size_t i = 0; i < refusals->count; i++) {
        dg_text nodes = nodes_text(refusals->at[i], most_named);
        size_t length = strlen(err->message) + strlen(nodes.text) + strlen(refusals->at[i]->reason);
        if (length > room || (most_named > 1 && dg_text_is_full(&nodes))) {
            dg_fail_append(err, "\n  and more, which `dougong explain` lists");
            return false;
        }
        dg_fail_append(err, "\n  %s: %s", nodes.text, refusals->at[i]->reason);
    }
    return true;
}

dg_status dg_require_support(const dg_report *report, dg_error *err)
{
    if (report->unsupported.count == 0)
        return DG_OK;
    /* Every reason matters more than every name. */
    if (!list_refusals(report, SIZE_MAX, err) && !list_refusals(report, A_FEW_NAMES, err))
        list_refusals(report, 1, err);
    return err->status;
}
