/* What a comparison with a dump has found, for people and as JSON. */
#include "describe/comparison.h"

#include "describe/json.h"
#include "graph/print.h"

#include <math.h>

enum { MOST_LISTED = 8 };

static const char *const verdicts[DG_N_FINDING_KINDS] = {
    [DG_AGREES] = "ok",           [DG_RANDOM] = "random",         [DG_WRONG] = "wrong",
    [DG_INHERITED] = "inherited", [DG_REARRANGED] = "rearranged", [DG_WRONG_SIZE] = "wrong-size",
    [DG_DRIFTED] = "drifted",
};

static const dg_node *node_of(const dg_finding *finding)
{
    return finding ? finding->tensor->value->producer : NULL;
}

/* The user's operator. */
static const char *operator_of(const dg_node *node)
{
    return dg_op_as_written(node)->name;
}

static const char *source_of(const dg_finding *finding)
{
    if (node_of(finding))
        return operator_of(node_of(finding));
    return finding->tensor->value->constant ? "constant" : "input";
}

/* ---- For people ---- */

static void print_quoted(const char *before, const char *name, FILE *out)
{
    fprintf(out, "%s\"", before);
    dg_print_name(name, out);
    fputc('"', out);
}

static void print_node(const char *before, const dg_node *node, FILE *out)
{
    print_quoted(before, node->name, out);
    fprintf(out, " (%s)", operator_of(node));
}

static void print_error(double error, FILE *out)
{
    if (isnan(error))
        fprintf(out, " %9s", "-");
    else
        fprintf(out, " %9.2g", error);
}

static void print_row(const dg_finding *finding, FILE *out)
{
    const dg_distance *distance = &finding->distances[DG_REFERENCE];

    fprintf(out, "%-10s", verdicts[finding->kind]);
    if (isnan(distance->cosine))
        print_error(NAN, out);
    else
        fprintf(out, " %9.6f", distance->cosine);
    print_error(distance->absolute, out);
    print_error(distance->relative, out);
    print_error(finding->distances[DG_OWN].relative, out);
    fputs("  ", out);
    dg_print_name(finding->tensor->name, out);
    fprintf(out, " (%s)%s%s\n", source_of(finding), finding->note[0] ? ": " : "", finding->note);
}

static void print_strays(const dg_comparison *comparison, FILE *out)
{
    size_t count = comparison->strays.count;

    if (count > 0)
        fprintf(out, "\nNot compared: %zu file%s.\n", count, count == 1 ? "" : "s");
    for (size_t i = 0; i < count && i < MOST_LISTED; i++) {
        print_quoted("  ", comparison->strays.at[i].name, out);
        fprintf(out, ": %s\n", comparison->strays.at[i].reason);
    }
    if (count > MOST_LISTED)
        fprintf(out, "  and %zu more, which --json lists\n", count - MOST_LISTED);
}

static void print_counts(const dg_comparison *comparison, FILE *out)
{
    size_t counts[DG_N_FINDING_KINDS] = {0}, total = comparison->findings.count;
    const char *separator = ": ";

    for (size_t i = 0; i < total; i++)
        counts[comparison->findings.at[i].kind]++;
    fprintf(out, "\nCompared %zu tensor%s", total, total == 1 ? "" : "s");
    for (int kind = 0; kind < DG_N_FINDING_KINDS; kind++) {
        if (counts[kind] > 0) {
            fprintf(out, "%s%zu %s", separator, counts[kind], verdicts[kind]);
            separator = ", ";
        }
    }
    if (comparison->n_absent > 0)
        fprintf(out, ". The dump lacks %zu of the model's results", comparison->n_absent);
    fputs(".\n", out);
}

static void print_suspects(const dg_comparison *comparison, FILE *out)
{
    size_t count = comparison->suspects.count;

    if (count > 0)
        fputs("The error may also come from a node before it whose result the dump lacks:\n", out);
    for (size_t i = 0; i < count && i < MOST_LISTED; i++) {
        print_node("  ", comparison->suspects.at[i], out);
        fputc('\n', out);
    }
    if (count > MOST_LISTED)
        fprintf(out, "  and %zu more, which --json lists\n", count - MOST_LISTED);
}

static void print_culprit(const dg_comparison *comparison, FILE *out)
{
    const dg_finding *wrong = comparison->first_wrong;

    if (!wrong) {
        fputs("No node is wrong by itself: small errors have grown on the way.\n", out);
    } else if (!node_of(wrong)) {
        fprintf(out, "The device had another %s", source_of(wrong));
        print_quoted(" ", wrong->tensor->name, out);
        fprintf(out, ": %s.\n", wrong->note);
    } else if (wrong->kind == DG_REARRANGED) {
        print_node("The result of node ", node_of(wrong), out);
        fprintf(out, " is merely rearranged: %s.\n", wrong->note);
    } else {
        print_node("The first wrong node is ", node_of(wrong), out);
        fprintf(out, ": %s.\n", wrong->note);
        print_suspects(comparison, out);
    }
}

bool dg_print_comparison(const dg_comparison *comparison, FILE *out)
{
    fprintf(out, "%-10s %9s %9s %9s %9s  tensor\n", "verdict", "cosine", "max abs", "max rel",
            "own rel");
    for (size_t i = 0; i < comparison->findings.count; i++)
        print_row(&comparison->findings.at[i], out);
    print_strays(comparison, out);
    print_counts(comparison, out);
    if (comparison->first_difference) {
        print_quoted("The first difference is in ", comparison->first_difference->tensor->name,
                     out);
        fputs(".\n", out);
        print_culprit(comparison, out);
    }
    return true;
}

/* ---- JSON ---- */

static json_t *number_json(double number)
{
    return isfinite(number) ? json_real(number) : json_null();
}

/* A file's name need not be UTF-8. */
static json_t *file_json(const char *name)
{
    json_t *json = json_string(name);
    dg_text ascii = {""};

    for (const unsigned char *at = (const unsigned char *)name; !json && *at; at++)
        dg_text_append(&ascii, *at < 0x80 ? "%c" : "%%%02X", *at);
    return json ? json : json_string(ascii.text);
}

static json_t *finding_json(const dg_finding *finding)
{
    const dg_distance *distance = &finding->distances[DG_REFERENCE];

    return json_pack(
        "{ss so ss? ss ss ss so so so so sf ss}", "name", finding->tensor->name, "file",
        file_json(finding->file), "node", node_of(finding) ? node_of(finding)->name : NULL, "op",
        source_of(finding), "type", dg_type_text(NULL, &finding->type).text, "verdict",
        verdicts[finding->kind], "cosine", number_json(distance->cosine), "max_abs_error",
        number_json(distance->absolute), "max_rel_error", number_json(distance->relative),
        "own_rel_error", number_json(finding->distances[DG_OWN].relative), "tolerance",
        finding->tolerances[DG_OWN], "note", finding->note);
}

bool dg_print_comparison_json(const dg_comparison *comparison, FILE *out)
{
    const dg_finding *first = comparison->first_difference, *wrong = comparison->first_wrong;
    json_t *tensors = json_array(), *strays = json_array(), *suspects = json_array();
    int failures = 0;

    for (size_t i = 0; i < comparison->findings.count; i++)
        failures |= json_array_append_new(tensors, finding_json(&comparison->findings.at[i]));
    for (size_t i = 0; i < comparison->strays.count; i++) {
        const dg_stray_file *stray = &comparison->strays.at[i];
        failures |= json_array_append_new(
            strays, json_pack("{so ss}", "file", file_json(stray->name), "reason", stray->reason));
    }
    for (size_t i = 0; i < comparison->suspects.count; i++)
        failures |= json_array_append_new(suspects, json_string(comparison->suspects.at[i]->name));

    json_t *json =
        json_pack("{ss? ss? so sI so so}", "first_difference", first ? first->tensor->name : NULL,
                  "first_wrong_node", node_of(wrong) ? node_of(wrong)->name : NULL,
                  "other_suspects", suspects, "absent", (json_int_t)comparison->n_absent,
                  "not_compared", strays, "tensors", tensors);
    return dg_json_dump(dg_json_whole_or_nothing(json, failures), out);
}
