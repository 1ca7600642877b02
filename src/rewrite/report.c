#include "rewrite/report.h"

#include "graph/model.h"
#include "graph/op.h"
#include "graph/subgraphs.h"

#include <stdlib.h>
#include <string.h>

void dg_objections_free(dg_objections *objections)
{
    for (size_t i = 0; i < objections->count; i++)
        free(objections->at[i]->nodes.at);
    free(objections->at);
}

size_t dg_count_objected_nodes(const dg_objections *objections)
{
    size_t count = 0;
    for (size_t i = 0; i < objections->count; i++)
        count += objections->at[i]->nodes.count;
    return count;
}

void dg_report_free(dg_report *report)
{
    dg_objections_free(&report->unsupported);
    free(report->decisions.at);
    free(report->passes_run.at);
    free(report->warnings.at);
    free(report->before.ops.at);
    free(report->after.ops.at);
    free(report->functions.at);
}

bool dg_report_warn(dg_report *report, dg_model *model, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    const char *warning = dg_arena_vprintf(&model->arena, format, args);
    va_end(args);
    return warning && DG_LIST_PUSH(&report->warnings, warning);
}

bool dg_count_op(dg_op_counts *counts, const char *name)
{
    size_t i = 0;
    while (i < counts->count && strcmp(counts->at[i].name, name) < 0)
        i++;

    if (i == counts->count || strcmp(counts->at[i].name, name) != 0) {
        if (!DG_LIST_RESERVE(counts, 1))
            return false;
        memmove(&counts->at[i + 1], &counts->at[i], (counts->count++ - i) * sizeof *counts->at);
        counts->at[i] = (dg_op_count){name, 0};
    }
    counts->at[i].count++;
    return true;
}

bool dg_count_ops(const dg_graph *graph, dg_op_counts *counts)
{
    for (const dg_node *node = graph->first; node; node = node->next) {
        if (!dg_count_op(counts, node->op->name))
            return false;
        for (int i = 0; dg_subgraph(node, i); i++) {
            if (!dg_count_ops(dg_subgraph(node, i), counts))
                return false;
        }
    }
    return true;
}

void dg_report_forget_refusals(dg_report *report, const char *pass)
{
    size_t kept = 0;

    for (size_t i = 0; i < report->decisions.count; i++) {
        const dg_decision *decision = &report->decisions.at[i];
        if (decision->applied || strcmp(decision->pass, pass) != 0)
            report->decisions.at[kept++] = *decision;
    }
    report->decisions.count = kept;
}
