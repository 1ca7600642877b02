/* A sharding plan for people: the summary first, and what layers repeat only once. */
#include "base/map.h"
#include "describe/describe.h"
#include "describe/sharding_cost.h"
#include "graph/print.h"
#include "spmd/traffic.h"

#include <stdlib.h>

enum { MAX_LINKS_SHOWN = 2 };

/* ---- Entries that differ only in names are folded into the first ---- */

typedef struct entry {
    const char *name, *text, *detail;
    size_t count;
} entry;

typedef struct section {
    dg_arena arena;
    dg_map by_key;
    DG_LIST(entry *) entries;
    bool out_of_memory;
} section;

/* `text` and `kind` tell entries apart. `name` and `detail` may be NULL. */
static void add_entry(section *list, const char *name, const char *text, const char *kind,
                      const char *detail)
{
    dg_arena *arena = &list->arena;
    const char *key = dg_arena_printf(arena, "%s\n%s", text, kind);
    entry *found = key ? dg_map_get_name(&list->by_key, key) : NULL;

    if (found) {
        found->count++;
        return;
    }
    entry fresh = {name, dg_arena_printf(arena, "%s", text),
                   dg_arena_printf(arena, "%s", detail ? detail : ""), 1};
    found = dg_arena_copy(arena, &fresh, 1, sizeof fresh);
    list->out_of_memory |= !key || !fresh.text || !fresh.detail || !found ||
                           !dg_map_put_name(&list->by_key, key, found) ||
                           !DG_LIST_PUSH(&list->entries, found);
}

static void print_entry(const entry *each, FILE *out)
{
    if (each->count > 1)
        fprintf(out, "%4zux ", each->count);
    else
        fputs("      ", out);
    if (each->name) {
        dg_print_name(each->name, out);
        fputs(": ", out);
    }
    dg_print_name(each->text, out);
    if (*each->detail) {
        fputs("\n        ", out);
        dg_print_name(each->detail, out);
    }
    fputc('\n', out);
}

/* Also empties it. */
static void print_section(section *list, const char *title, FILE *out)
{
    if (list->entries.count > 0)
        fprintf(out, "\n%s\n", title);
    for (size_t i = 0; i < list->entries.count; i++)
        print_entry(list->entries.at[i], out);
    free(list->entries.at);
    dg_map_free(&list->by_key);
    dg_arena_free(&list->arena);
    *list = (section){.out_of_memory = list->out_of_memory};
}

/* ---- The summary ---- */

static void print_collective_counts(const dg_sharding_plan *plan, FILE *out)
{
    size_t counts[DG_N_STEP_KINDS] = {0};
    const char *separator = " in ";

    for (dg_collective each = {0}; dg_next_collective(plan, &each);)
        counts[each.step.kind == DG_STEP_SWAP ? DG_STEP_ALL_TO_ALL : each.step.kind]++;
    for (dg_step_kind kind = 0; kind < DG_N_STEP_KINDS; kind++) {
        if (counts[kind] == 0)
            continue;
        fprintf(out, "%s%zu %s%s", separator, counts[kind], dg_step_name(kind),
                counts[kind] == 1          ? ""
                : kind == DG_STEP_DISPATCH ? "es"
                                           : "s");
        separator = ", ";
    }
    if (plan->stages)
        fprintf(out, "%s%d pipeline stages", separator, plan->n_stages);
    fputs(counts[DG_STEP_ALL_GATHER] ? "\n" : ", with no all-gather\n", out);
}

static bool print_summary(const dg_sharding_plan *plan, const dg_sharding_request *request,
                          const dg_plan_totals *totals, FILE *out)
{
    int n_ranks = dg_mesh_count_ranks(&plan->mesh);

    fprintf(out, "Mesh %s: %d rank%s. Planned for the rank with the largest blocks:\n",
            dg_mesh_text(&plan->mesh).text, n_ranks, n_ranks == 1 ? "" : "s");
    if (plan->graph->model->language)
        return dg_print_stage_costs(plan, request, totals->whole_weight_bytes, out);

    fprintf(out, "  weights      %s of %s\n", dg_bytes_text(totals->weight_bytes).text,
            dg_bytes_text(totals->whole_weight_bytes).text);
    fprintf(out, "  peak memory  %s\n", dg_bytes_text(totals->peak_bytes).text);
    fprintf(out, "  sent a run   %s", dg_bytes_text(totals->bytes_sent).text);
    print_collective_counts(plan, out);
    if (totals->has_symbolic_sizes)
        fputs("Sizes that are not fixed count as 1. --dim NAME=N fixes one.\n", out);
    return true;
}

/* ---- The sections ---- */

static const dg_symbols *symbols_of(const dg_sharding_plan *plan)
{
    return plan->graph->model->symbols;
}

static void add_collectives(const dg_sharding_plan *plan, section *list)
{
    for (dg_collective each = {0}; dg_next_collective(plan, &each);) {
        const dg_value *value = each.reshard->value;
        dg_text reason = dg_collective_reason(plan, &each);
        dg_text text = {0}, detail = {0};
        dg_type sent = value->type;

        sent.dtype = dg_block_dtype(plan, value, &each.step.before);
        dg_text_append(&text, "%s on %s", dg_step_name(each.step.kind),
                       plan->mesh.names[each.step.mesh_axis]);
        if (each.step.other_mesh_axis >= 0)
            dg_text_append(&text, " and %s", plan->mesh.names[each.step.other_mesh_axis]);
        dg_text_append(&text, " of %s, %s a rank", dg_type_text(symbols_of(plan), &sent).text,
                       dg_bytes_text(each.bytes_sent).text);
        if (each.node)
            dg_text_append(&detail, "node \"%s\" (%s): ", each.node->name, each.node->op->name);
        dg_text_append(&detail, "%s", reason.text);
        add_entry(list, value->name, text.text, reason.text, detail.text);
    }
}

static void print_sent_values(const dg_sharding_plan *plan, int stage, FILE *out)
{
    for (int id = 0; id < plan->graph->n_values; id++) {
        const dg_value *value = plan->values[id].value;
        if (!value || !dg_stage_sends(plan, stage, value))
            continue;
        fputs("        sends ", out);
        dg_print_name(value->name, out);
        fputs(": ", out);
        dg_print_name(dg_type_text(symbols_of(plan), &value->type).text, out);
        fprintf(out, ", %s a rank\n",
                dg_bytes_text(dg_block_bytes(plan, value, &plan->values[id].held)).text);
    }
}

/* A language model's summary has given the stages' figures already. */
static bool print_stages(const dg_sharding_plan *plan, FILE *out)
{
    bool is_brief = plan->graph->model->language;
    dg_plan_totals totals;

    for (int stage = 0; plan->stages && stage < plan->n_stages; stage++) {
        dg_text line = {0};
        if (!is_brief && !dg_total_stage(plan, NULL, stage, &totals))
            return false;
        dg_text_append(&line, "%d: nodes \"%s\" to \"%s\"", stage, plan->stages[stage].first->name,
                       plan->stages[stage].last->name);
        if (!is_brief)
            dg_text_append(&line, ", %s of weights", dg_bytes_text(totals.weight_bytes).text);
        fputs(stage == 0 ? "\nPipeline stages\n" : "", out);
        print_entry(&(entry){NULL, line.text, ""}, out);
        if (!is_brief)
            print_sent_values(plan, stage, out);
    }
    return true;
}

static void add_notes(const dg_sharding_plan *plan, dg_note_kind kind, section *list)
{
    for (size_t i = 0; i < plan->notes.count; i++) {
        const dg_note *note = &plan->notes.at[i];
        if (note->kind == kind)
            add_entry(list, note->subject, note->text, "", NULL);
    }
}

/* b <- a <- ... <- 'w=-,tp' */
static void append_chain(const dg_sharding_plan *plan, const dg_cut_cause *cause, dg_text *text)
{
    const char *annotation = cause->annotation;

    for (int n_links = 0; cause->source; n_links++) {
        if (n_links == MAX_LINKS_SHOWN) {
            dg_text_append(text, " <- ...");
            break;
        }
        dg_text_append(text, " <- %s", cause->source->name);
        cause = &dg_plan_of_value(plan, cause->source)->causes[cause->source_axis];
    }
    dg_text_append(text, " <- %s", annotation);
}

static void add_tensor(const dg_sharding_plan *plan, const dg_value_plan *tensor, section *list)
{
    const dg_value *value = tensor->value;
    dg_type block = dg_largest_block(plan, value, &tensor->held);
    double imbalance = dg_imbalance(plan, value, &tensor->held);
    dg_text text = dg_type_text(symbols_of(plan), &value->type);
    dg_text chains = {0};

    dg_text_append(&text, " as %s, blocks of %s", dg_sharding_text(&plan->mesh, &tensor->held).text,
                   dg_shape_text(symbols_of(plan), &block).text);
    if (imbalance > 1)
        dg_text_append(&text, ", %.0f%% above the mean", 100 * (imbalance - 1));
    for (int axis = 0; axis < tensor->held.rank; axis++) {
        int8_t mesh_axis = tensor->held.dims_mapping[axis];
        if (mesh_axis == DG_UNCUT)
            continue;
        dg_text_append(&chains, "%s%s", *chains.text ? "; " : "", plan->mesh.names[mesh_axis]);
        append_chain(plan, &tensor->causes[axis], &chains);
    }
    add_entry(list, value->name, text.text, "", chains.text);
}

static void add_tensors(const dg_sharding_plan *plan, bool of_weights, section *list)
{
    for (int id = 0; id < plan->graph->n_values; id++) {
        const dg_value_plan *tensor = &plan->values[id];
        if (tensor->value && tensor->value->uses && !dg_sharding_is_whole(&tensor->held) &&
            (of_weights ? dg_is_kept_weight(plan, tensor->value) : !tensor->is_weight))
            add_tensor(plan, tensor, list);
    }
}

/* Those that make a difference to a rank's memory. */
static void add_whole_weights(const dg_sharding_plan *plan, const dg_plan_totals *totals,
                              section *list)
{
    for (int id = 0; id < plan->graph->n_values; id++) {
        const dg_value_plan *tensor = &plan->values[id];
        if (!tensor->value || !dg_is_kept_weight(plan, tensor->value) ||
            !dg_sharding_is_whole(&tensor->held))
            continue;
        double bytes = dg_kept_bytes(plan, tensor->value, &tensor->held);
        dg_text text = dg_type_text(symbols_of(plan), &tensor->value->type);
        dg_text_append(&text, ", %s%s",
                       bytes == dg_whole_bytes(plan, tensor->value) ? "" : "stored in ",
                       dg_bytes_text(bytes).text);
        if (bytes > totals->weight_bytes / 200 && tensor->held.rank > 1)
            add_entry(list, tensor->value->name, text.text, "", NULL);
    }
}

/* [-, -] needed as [-, tp], [tp, -] -> [-, -] sum(tp). False if all of it is whole. */
static bool describe_operands(const dg_sharding_plan *plan, const dg_node *node, dg_text *text)
{
    const dg_node_plan *placed = dg_plan_of_node(plan, node);
    bool is_sharded = false;

    for (int i = 0; i < dg_count_operands(node); i++) {
        const dg_value *value = dg_operand_value(node, i);
        if (!value || (i > node->n_inputs && !value->uses))
            continue;
        const dg_value_plan *tensor = dg_plan_of_value(plan, value);
        const dg_sharding *from = i < node->n_inputs ? &tensor->held : &tensor->produced;
        const dg_sharding *to = i < node->n_inputs ? &placed->required[i] : from;
        if (placed->rule.in[i].role == DG_OPERAND_PARAMETER && dg_sharding_is_whole(from))
            continue;

        is_sharded |= !dg_sharding_is_whole(from) || !dg_sharding_is_whole(to);
        if (*text->text)
            dg_text_append(text, i == node->n_inputs ? " -> " : ", ");
        dg_text_append(text, "%s", dg_sharding_text(&plan->mesh, from).text);
        if (!dg_shardings_equal(from, to))
            dg_text_append(text, " needed as %s", dg_sharding_text(&plan->mesh, to).text);
        if (i >= node->n_inputs && tensor->own_rows_only)
            dg_text_append(text, " in the rows of a rank's own experts");
    }
    return is_sharded;
}

static void add_nodes(const dg_sharding_plan *plan, section *list)
{
    for (const dg_node *node = plan->graph->first; node; node = node->next) {
        dg_text operands = {0};
        if (describe_operands(plan, node, &operands))
            add_entry(list, node->name, dg_rule_log(&dg_plan_of_node(plan, node)->rule).text,
                      operands.text, operands.text);
    }
}

bool dg_print_sharding(const dg_sharding_plan *plan, const dg_sharding_request *request,
                       const dg_candidates *candidates, FILE *out)
{
    static const char *const note_titles[DG_N_NOTE_KINDS] = {
        [DG_NOTE_AUTO] = "Automatic choices",
        [DG_NOTE_CONFLICT] = "Conflicts",
        [DG_NOTE_FALLBACK] = "Fallbacks",
        [DG_NOTE_IGNORED] = "Ignored annotations",
    };
    dg_plan_totals totals;
    section list = {0};

    if (!dg_total_plan(plan, &totals) || !print_summary(plan, request, &totals, out))
        return false;
    dg_print_candidates(candidates, request, plan->graph->model, out);
    if (!print_stages(plan, out))
        return false;
    add_collectives(plan, &list);
    print_section(&list, "Collectives", out);
    for (dg_note_kind kind = 0; kind < DG_N_NOTE_KINDS; kind++) {
        add_notes(plan, kind, &list);
        print_section(&list, note_titles[kind], out);
    }
    add_tensors(plan, true, &list);
    print_section(&list, "Weights that are cut", out);
    add_whole_weights(plan, &totals, &list);
    print_section(&list,
                  plan->stages ? "Large weights that their stages hold whole"
                               : "Large weights that every rank holds whole",
                  out);
    if (plan->graph->model->language) /* whose cuts nobody has written, or needs to trace */
        return !list.out_of_memory;
    add_tensors(plan, false, &list);
    print_section(&list, "Other tensors that are cut or partial", out);
    add_nodes(plan, &list);
    print_section(&list, "Nodes that work on them", out);
    return !list.out_of_memory;
}
