#include "describe/guide.h"

#include "graph/print.h"
#include "rewrite/function.h"

#include <string.h>

struct guide {
    const dg_stage *pipeline;
    const dg_pass *pass;
    const dg_guide_format *format;
    FILE *out;
};

/* ---- Statements ---- */

static const char *skip_separators(const char *text)
{
    return text + strspn(text, "; \n");
}

static const char *next_statement(const char *statement)
{
    return skip_separators(statement + strcspn(statement, ";"));
}

static int name_length(const char *statement)
{
    size_t length = strcspn(statement, "=");

    return (int)length - (length > 0 && statement[length - 1] == ' ');
}

static int longest_name(const char *statements)
{
    int longest = 0;

    for (const char *at = skip_separators(statements); *at; at = next_statement(at))
        longest = (int)dg_max(longest, name_length(at));
    return longest;
}

static bool define_same_name(const char *a, const char *b)
{
    return name_length(a) == name_length(b) && strncmp(a, b, (unsigned)name_length(a)) == 0;
}

static void print_statements(const char *title, const char *statements, int indent, int width,
                             FILE *out)
{
    const char *previous = NULL;

    for (const char *at = skip_separators(statements); *at; at = next_statement(at)) {
        const char *value = at + name_length(at);
        value += strspn(value, " =");

        fprintf(out, "%*s%-8s", indent, "", previous ? "" : title);
        if (previous && define_same_name(previous, at))
            fprintf(out, "%*sor", width, "");
        else
            fprintf(out, "%-*.*s =", width, name_length(at), at);
        fprintf(out, " %.*s\n", (int)strcspn(value, ";"), value);
        previous = at;
    }
}

void dg_print_rule(const dg_rule *rule, int indent, FILE *out)
{
    int width = (int)dg_max(longest_name(rule->pattern), longest_name(rule->result));

    print_statements("before", rule->pattern, indent, width, out);
    print_statements("after", rule->result, indent, width, out);
}

/* ---- Sections ---- */

static void print_section(const struct guide *guide, const char *heading, const char *text)
{
    if (!text)
        return;
    guide->format->heading(2, heading, guide->out);
    guide->format->paragraph(text, guide->out);
}

static dg_text sentence(const char *summary)
{
    size_t length = strlen(summary);
    dg_text text = {""};

    dg_text_append(&text, "%s%s", summary, length > 0 && summary[length - 1] == '.' ? "" : ".");
    return text;
}

static void print_introduction(const struct guide *guide)
{
    const dg_pass *pass = guide->pass;
    const dg_stage *stage = dg_stage_of(guide->pipeline, pass);
    dg_text place = {""};

    dg_text_append(&place, "The pass runs in the %s stage, so `dougong compile` %s its result. ",
                   stage->name, stage->phase == DG_REWRITING ? "saves" : "does not save");
    if (pass->cann_stage)
        dg_text_append(&place, "CANN calls that stage %s. ", pass->cann_stage);
    dg_text_append(&place, "`--disable %s` switches it off.", pass->name);
    for (int i = 0; dg_cann_name(pass, i); i++)
        dg_text_append(&place, "%s %s%s", i ? "," : " It can also be named by CANN's",
                       dg_cann_name(pass, i), dg_cann_name(pass, i + 1) ? "" : ".");

    guide->format->heading(1, pass->name, guide->out);
    guide->format->paragraph(sentence(pass->summary).text, guide->out);
    if (pass->details)
        guide->format->paragraph(pass->details, guide->out);
    guide->format->paragraph(place.text, guide->out);
}

/* A guard without a name is never reported, so to a reader it is part of the pattern. */
static dg_text filters_text(const dg_guard *const *guards)
{
    dg_text text = {""};

    for (int i = 0; i < DG_MAX_GUARDS && guards[i]; i++) {
        if (!guards[i]->name)
            dg_text_append(&text, "%s %s", text.text[0] ? "" : "Only if:", guards[i]->requires);
    }
    return text;
}

static bool rules_contain(const dg_pass *pass, const char *token)
{
    for (size_t i = 0; i < pass->n_rules; i++) {
        if (strstr(pass->rules[i].pattern, token) || strstr(pass->rules[i].result, token))
            return true;
    }
    return false;
}

/* Explains as much of the notation as the pass uses. */
static dg_text notation_text(const dg_pass *pass)
{
    static const struct {
        const char *token, *meaning;
    } notation[] = {
        {"|", "`A|B` matches either operator."},
        {"#", "`#name` is a constant."},
        {"?", "`name?` may be left out."},
        {" _", "`_` matches any input, or a missing one."},
        {"...", "`...` stands for any further inputs."},
        {").", "`A(x).N` is output N of the node."},
        {"<", "`A<name=value>` is a node with that attribute value."},
        {"$", "`$name` matches any attribute value, which must be the same wherever it appears."},
    };
    dg_text text = {"A name that no line defines matches any value."};

    for (size_t i = 0; i < DG_COUNT(notation); i++) {
        if (rules_contain(pass, notation[i].token))
            dg_text_append(&text, " %s", notation[i].meaning);
    }
    if (pass->n_rules > 1)
        dg_text_append(&text, " At each node, the first rule that matches is applied.");
    return text;
}

static void print_rules(const struct guide *guide)
{
    const dg_pass *pass = guide->pass;
    if (pass->n_rules == 0)
        return;

    print_section(guide, "Rules", notation_text(pass).text);
    for (const dg_rule *rule = pass->rules; rule < pass->rules + pass->n_rules; rule++) {
        guide->format->heading(3, rule->name, guide->out);
        guide->format->rule(pass, rule, filters_text(rule->guards).text, guide->out);
    }
}

static dg_text function_text(const dg_defined_op *function)
{
    const dg_op_def *op = &function->op;
    dg_text text = {""};

    if (op->summary)
        dg_text_append(&text, "%s ", sentence(op->summary).text);
    for (int i = 0; i < dg_count_ports(op->inputs); i++)
        dg_text_append(&text, "%s%s", i ? ", " : "It takes ", op->inputs[i].name);
    for (int i = 0; i < op->attrs.count; i++)
        dg_text_append(&text, ", %s = %s", op->attrs.at[i].fallback.name,
                       dg_attr_text(&op->attrs.at[i].fallback).text);
    dg_text_append(&text, ", and computes `%s`.", function->formula.text);
    return text;
}

static void print_functions(const struct guide *guide)
{
    bool has_heading = false;

    for (const dg_op_def *const *op = guide->pass->own_ops; op && *op; op++) {
        if (!rules_contain(guide->pass, (*op)->name))
            continue;
        if (!has_heading)
            print_section(guide, "Operators",
                          "Each runs as its formula, and is saved as an ONNX function.");
        has_heading = true;
        guide->format->guard((*op)->name, function_text(dg_as_defined_op(*op)).text, guide->out);
    }
}

static bool is_listed(const dg_guard *guard, const dg_guard *const *guards)
{
    for (int i = 0; i < DG_MAX_GUARDS; i++) {
        if (guards[i] == guard)
            return true;
    }
    return false;
}

static size_t count_rules_with(const dg_guard *guard, const dg_rule *rules, size_t n_rules)
{
    size_t count = 0;

    for (size_t i = 0; i < n_rules; i++)
        count += is_listed(guard, rules[i].guards);
    return count;
}

/* What the guard requires, and of which rules unless that is all of them. */
static dg_text constraint_text(const dg_pass *pass, const dg_guard *guard)
{
    size_t count = count_rules_with(guard, pass->rules, pass->n_rules);
    const char *separator = count == 1 ? " (Rule " : " (Rules ";
    dg_text text = {""};

    dg_text_append(&text, "%s", guard->requires);
    if (count == pass->n_rules)
        return text;
    for (size_t i = 0; i < pass->n_rules; i++) {
        if (is_listed(guard, pass->rules[i].guards)) {
            dg_text_append(&text, "%s%s", separator, pass->rules[i].name);
            separator = ", ";
        }
    }
    dg_text_append(&text, ".)");
    return text;
}

static void print_preconditions(const struct guide *guide)
{
    const dg_guard *const *guards = guide->pass->preconditions;
    if (!guards[0])
        return;

    print_section(guide, "Preconditions", "Unless all of these hold, the pass does nothing.");
    for (int i = 0; i < DG_MAX_GUARDS && guards[i]; i++)
        guide->format->guard(guards[i]->name ? guards[i]->name : "(not reported)",
                             guards[i]->requires, guide->out);
}

static void print_constraints(const struct guide *guide)
{
    const dg_pass *pass = guide->pass;
    bool has_heading = false;

    for (size_t i = 0; i < pass->n_rules; i++) {
        for (int j = 0; j < DG_MAX_GUARDS && pass->rules[i].guards[j]; j++) {
            const dg_guard *guard = pass->rules[i].guards[j];
            if (!guard->name || count_rules_with(guard, pass->rules, i) > 0)
                continue;
            if (!has_heading)
                print_section(guide, "Constraints",
                              "A match that breaks a constraint is not rewritten, and `dougong "
                              "explain` reports the guard's name, as listed here. A constraint "
                              "that names no rule applies to every rule.");
            has_heading = true;
            guide->format->guard(guard->name, constraint_text(pass, guard).text, guide->out);
        }
    }
}

static dg_status print_targets(const struct guide *guide, dg_error *err)
{
    dg_text text = {""};
    dg_target *host;

    if (is_listed(&dg_guard_target, guide->pass->preconditions)) {
        if (dg_target_open(NULL, &host, err) != DG_OK)
            return err->status;
        dg_text_append(&text, "Only %s. `dougong targets` lists the targets and their chips.",
                       dg_rule_targets_text(host, guide->pass->name).text);
        dg_target_release(host);
    } else {
        dg_text_append(&text, "Every target.");
    }
    if (guide->pass->cann_stage)
        dg_text_append(&text, " Dougong follows CANN's rules for this pass, but runs the result on "
                              "the CPU. It has not run on an Ascend device.");
    print_section(guide, "Targets", text.text);
    return DG_OK;
}

dg_status dg_print_guide(const dg_stage *pipeline, const dg_pass *pass,
                         const dg_guide_format *format, FILE *out, dg_error *err)
{
    struct guide guide = {pipeline, pass, format, out};

    print_introduction(&guide);
    print_rules(&guide);
    print_functions(&guide);
    print_section(&guide, "What changes", pass->changed);
    print_section(&guide, "What is kept", pass->kept);
    print_preconditions(&guide);
    print_constraints(&guide);
    print_section(&guide, pass->n_rules > 0 ? "Never fused" : "Left alone", pass->never);
    return print_targets(&guide, err);
}
