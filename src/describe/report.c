/* The report for people. Decisions that repeat from layer to layer share a line. */
#include "base/map.h"
#include "describe/describe.h"
#include "graph/print.h"

#include <stdlib.h>
#include <string.h>

struct group {
    const dg_decision *first; /* in the graph, whichever way the pass walked it */
    int count;
};

struct groups {
    dg_arena arena;
    dg_map by_key;
    DG_LIST(struct group *) all;
};

/* Takes out the quoted names, which is where one layer's reason differs from the next's. */
static void drop_quoted_text(char *text)
{
    bool is_quoted = false;
    char *kept = text;

    for (; *text; text++) {
        is_quoted ^= *text == '"';
        if (!is_quoted)
            *kept++ = *text;
    }
    *kept = '\0';
}

static const char *or_empty(const char *text)
{
    return text ? text : "";
}

static bool add_to_group(struct groups *groups, const dg_decision *decision)
{
    char *key =
        dg_arena_printf(&groups->arena, "%s/%s/%s/%s", decision->pass, or_empty(decision->rule),
                        or_empty(decision->guard), or_empty(decision->reason));
    if (!key)
        return false;
    drop_quoted_text(key);

    struct group *group = dg_map_get_name(&groups->by_key, key);
    if (!group) {
        group = dg_arena_copy(&groups->arena, &(struct group){decision}, 1, sizeof *group);
        if (!group || !dg_map_put_name(&groups->by_key, key, group) ||
            !DG_LIST_PUSH(&groups->all, group))
            return false;
    }
    if (decision->position < group->first->position)
        group->first = decision;
    group->count++;
    return true;
}

static void print_group(const struct group *group, FILE *out)
{
    const dg_decision *decision = group->first;

    if (decision->applied)
        fputs("  applied", out);
    else
        fputs(decision->node ? "  refused" : "  skipped", out);
    if (decision->rule)
        fprintf(out, " %s", decision->rule);
    if (decision->node) {
        fputs(" at \"", out);
        dg_print_name(decision->node, out);
        fputc('"', out);
    }
    if (group->count > 1)
        fprintf(out, " and %d more", group->count - 1);
    if (!decision->applied) {
        fprintf(out, "%s[%s] ", decision->node ? "\n    " : " ", decision->guard);
        dg_print_name(decision->reason, out);
    }
    fputc('\n', out);
}

static bool has_decided(const dg_pass *pass, const struct groups *groups)
{
    for (size_t i = 0; i < groups->all.count; i++) {
        if (groups->all.at[i]->first->pass == pass->name)
            return true;
    }
    return false;
}

static bool has_run(const dg_pass *pass, const dg_report *report)
{
    for (size_t i = 0; i < report->passes_run.count; i++) {
        if (report->passes_run.at[i] == pass->name)
            return true;
    }
    return false;
}

static void print_groups(const dg_pass *pass, const struct groups *groups, bool applied, FILE *out)
{
    for (size_t i = 0; i < groups->all.count; i++) {
        const struct group *group = groups->all.at[i];
        if (group->first->pass == pass->name && group->first->applied == applied)
            print_group(group, out);
    }
}

/* Those that decided nothing, and ran or did not. False if memory is short. */
static bool print_idle_passes(const dg_report *report, struct groups *groups, bool ran,
                              bool *needs_gap, FILE *out)
{
    const char *names = "";

    for (const dg_pass *pass = dg_next_pass(report->pipeline, NULL); names && pass;
         pass = dg_next_pass(report->pipeline, pass)) {
        if (!has_decided(pass, groups) && has_run(pass, report) == ran)
            names =
                dg_arena_printf(&groups->arena, "%s%s%s", names, *names ? ", " : "", pass->name);
    }
    if (names && *names) {
        fputs(*needs_gap ? "\n" : "", out);
        *needs_gap = false;
        dg_print_wrapped(names, fprintf(out, "%s: ", ran ? "Nothing to do" : "Not run"), 2, out);
    }
    return names;
}

static bool print_passes(const dg_report *report, struct groups *groups, FILE *out)
{
    bool needs_gap = groups->all.count > 0;

    for (const dg_pass *pass = dg_next_pass(report->pipeline, NULL); pass;
         pass = dg_next_pass(report->pipeline, pass)) {
        if (has_decided(pass, groups)) {
            fprintf(out, "%s\n", pass->name);
            print_groups(pass, groups, true, out);
            print_groups(pass, groups, false, out);
        }
    }
    return print_idle_passes(report, groups, true, &needs_gap, out) &&
           print_idle_passes(report, groups, false, &needs_gap, out);
}

static bool print_decisions(const dg_report *report, FILE *out)
{
    struct groups groups = {0};
    bool ok = true;

    for (size_t i = 0; ok && i < report->decisions.count; i++)
        ok = add_to_group(&groups, &report->decisions.at[i]);
    ok = ok && print_passes(report, &groups, out);

    free(groups.all.at);
    dg_map_free(&groups.by_key);
    dg_arena_free(&groups.arena);
    return ok;
}

/* The count of `name` if it is next in the sorted list, which then moves on; else 0. */
static int take_count(const dg_op_counts *counts, size_t *next, const char *name)
{
    if (*next == counts->count || strcmp(counts->at[*next].name, name) != 0)
        return 0;
    return counts->at[(*next)++].count;
}

static void print_op_counts(const dg_op_counts *before, const dg_op_counts *after, FILE *out)
{
    int total_before = 0, total_after = 0;

    fprintf(out, "\n%-32s %8s %8s\n", "Operator", "before", "after");
    for (size_t i = 0, j = 0; i < before->count || j < after->count;) {
        bool before_is_next =
            j == after->count ||
            (i < before->count && strcmp(before->at[i].name, after->at[j].name) < 0);
        const char *name = before_is_next ? before->at[i].name : after->at[j].name;
        int n_before = take_count(before, &i, name);
        int n_after = take_count(after, &j, name);
        fprintf(out, "%-32s %8d %8d\n", name, n_before, n_after);
        total_before += n_before;
        total_after += n_after;
    }
    fprintf(out, "%-32s %8d %8d\n", "All", total_before, total_after);
}

static void print_planned_memory(const dg_report *report, const dg_graph *graph, FILE *out)
{
    int64_t before = report->before.planned_bytes;
    int64_t after = report->after.planned_bytes;
    bool is_static = true;

    for (int i = 0; i < graph->n_inputs; i++)
        is_static = is_static && dg_type_is_static(&graph->inputs[i].value->type);
    if (before >= 0 && after >= 0)
        fprintf(out, "\nPlanned memory for results: %s before, %s after%s\n",
                dg_bytes_text((double)before).text, dg_bytes_text((double)after).text,
                is_static ? "" : ", with 1 for each dim that is not fixed");
    else
        fputs("\nPlanned memory for results: not known until the inputs' dims are fixed\n", out);
}

static void print_target(const dg_report *report, FILE *out)
{
    fputs("Target: ", out);
    dg_print_name(report->target, out);
    fputs(report->unsupported.count ? "\n\nUnsupported nodes\n" : "\n", out);
    for (size_t i = 0; i < report->unsupported.count; i++) {
        const dg_objection *refusal = report->unsupported.at[i];

        fprintf(out, "  %s: ", refusal->op);
        dg_print_name(refusal->reason, out);
        for (size_t k = 0; k < refusal->nodes.count; k++) {
            fputs("\n    \"", out);
            dg_print_name(refusal->nodes.at[k], out);
            fputc('"', out);
        }
        fputc('\n', out);
    }
    fputc('\n', out);
}

bool dg_print_report(const dg_report *report, const dg_graph *graph, FILE *out)
{
    print_target(report, out);
    if (!print_decisions(report, out))
        return false;
    print_op_counts(&report->before.ops, &report->after.ops, out);
    for (size_t i = 0; i < report->functions.count; i++)
        fprintf(out, "%s%s: %d made, and run as its formula\n", i ? "" : "\n",
                report->functions.at[i].name, report->functions.at[i].count);
    print_planned_memory(report, graph, out);
    return true;
}
