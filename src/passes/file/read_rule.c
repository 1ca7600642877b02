/* A rule of a pass file. What could never match, or never be built, is refused here. */
#include "passes/file/reader.h"

#include <stdlib.h>

enum { MOST_NODES_FOR_A_NEAR_MISS = 3, MOST_NOTE_BYTES = 100 };

static const dg_json_key rule_keys[] = {
    {"name", dg_json_is_label, DG_TAKES_LABEL},
    {"pattern", dg_json_is_statements, DG_TAKES_STATEMENTS},
    {"result", dg_json_is_statements, DG_TAKES_STATEMENTS},
    {"guards", dg_json_is_list, "a list"},
    {"near_miss", dg_json_is_label, "a name of the pattern"},
    {"sample", dg_json_is_object, "an object"},
    {"notes", dg_json_is_object, "an object"},
    {"notes_after", dg_json_is_object, "an object"},
    {NULL},
};

/* ---- The pattern ---- */

typedef enum visit { UNSEEN, ON_PATH, SEEN } visit;

static dg_status visit_name(const dg_pattern *pattern, int name, visit *names, bool *is_reached,
                            dg_error *err)
{
    names[name] = ON_PATH;
    for (int i = 0; i < pattern->n_statements; i++) {
        const dg_statement *statement = &pattern->statements[i];
        if (statement->name != name)
            continue;
        is_reached[dg_first_output(pattern, statement) - pattern->statements] = true;
        for (const dg_pattern_term *term = statement->terms;
             term < statement->terms + statement->n_terms; term++) {
            if (term->kind != DG_TERM_NAME || names[term->name] == SEEN)
                continue;
            if (names[term->name] == ON_PATH)
                return dg_pattern_fail(pattern, term->source.at, err, "%s depends on itself",
                                       pattern->names[term->name]);
            if (visit_name(pattern, term->name, names, is_reached, err) != DG_OK)
                return err->status;
        }
    }
    names[name] = SEEN;
    return DG_OK;
}

static dg_status check_statement(const dg_pattern *pattern, const dg_statement *statement,
                                 dg_error *err)
{
    const char *at = statement->source.at;

    if (statement->name == pattern->root && (statement->n_ops == 0 || statement->port > 0))
        return dg_pattern_fail(pattern, at, err,
                               "the root, %s, must be the first output of an operator",
                               pattern->names[pattern->root]);
    if (statement->n_ops == 0 && statement->terms[0].kind != DG_TERM_NAME)
        return dg_pattern_fail(pattern, at, err, "expected a name or a call");
    for (int i = 0; i < statement->n_ops; i++) {
        const dg_op_def *op = statement->ops[i];
        if (op->expand)
            return dg_pattern_fail(pattern, at, err,
                                   "%s is spelled out as a model is read, so no pass sees it; "
                                   "`dougong explain --graph -O0` shows what it becomes",
                                   op->name);
        if (dg_check_call(pattern, statement, op, err) != DG_OK)
            return err->status;
    }
    return DG_OK;
}

static dg_status check_pattern(const dg_pattern *pattern, dg_error *err)
{
    visit names[DG_MAX_NAMES] = {UNSEEN};
    bool is_reached[DG_MAX_STATEMENTS] = {0};

    if (visit_name(pattern, pattern->root, names, is_reached, err) != DG_OK)
        return err->status;
    for (int i = 0; i < pattern->n_statements; i++) {
        const dg_statement *statement = &pattern->statements[i];
        if (check_statement(pattern, statement, err) != DG_OK)
            return err->status;
        if (!is_reached[dg_first_output(pattern, statement) - pattern->statements])
            return dg_pattern_fail(pattern, statement->source.at, err,
                                   "it does not lead to the root, %s, which the last statement "
                                   "defines",
                                   pattern->names[pattern->root]);
    }
    return DG_OK;
}

dg_attr_kind dg_bound_kind(const void *context, const char *variable)
{
    const dg_pattern *pattern = context;
    int index = dg_pattern_find_variable(pattern, variable);

    for (int i = 0; index >= 0 && i < pattern->n_statements; i++) {
        for (int j = 0; j < pattern->statements[i].n_attrs; j++) {
            if (pattern->statements[i].attrs[j].variable == index)
                return pattern->statements[i].attrs[j].attr.kind;
        }
    }
    return index < 0 ? 0 : DG_ATTR_INT;
}

/* ---- The result ---- */

static dg_status check_result_statement(const dg_pattern *pattern, const dg_pattern *result,
                                        const dg_statement *statement, dg_error *err)
{
    const char *name = result->names[statement->name];
    int old = dg_pattern_find(pattern, name);

    for (const dg_pattern_term *term = statement->terms;
         term < statement->terms + statement->n_terms; term++) {
        if (term->kind == DG_TERM_NAME && !result->is_defined[term->name] &&
            dg_require_name(pattern, result->names[term->name], err) != DG_OK)
            return dg_fail_at(result, term->source.at, err);
    }
    if (!result->is_read[statement->name] && (old < 0 || !pattern->is_defined[old]))
        return dg_pattern_fail(result, statement->source.at, err,
                               "nothing reads %s, and no statement of the pattern defines it",
                               name);
    return DG_OK;
}

static dg_status check_result(const dg_pattern *pattern, const dg_pattern *result, dg_error *err)
{
    int root = dg_pattern_find(result, pattern->names[pattern->root]);

    if (dg_check_formula(result, DG_OP_RANDOM | DG_OP_COLLECTIVE, err) != DG_OK)
        return err->status;
    if (root < 0 || !result->is_defined[root])
        return dg_fail(err, DG_ERR_ARGUMENT, "it must define %s, the pattern's root",
                       pattern->names[pattern->root]);
    for (int i = 0; i < result->n_statements; i++) {
        if (check_result_statement(pattern, result, &result->statements[i], err) != DG_OK)
            return err->status;
    }
    return dg_check_variables(result, dg_bound_kind, pattern, true, err);
}

/* ---- The rule ---- */

/* Without a landmark, a miss is near once half of the pattern has matched. */
static dg_status read_near_miss(const json_t *json, const dg_pattern *pattern, dg_rule *rule,
                                dg_error *err)
{
    int n_nodes = 0;

    rule->near_miss = json_string_value(json_object_get(json, "near_miss"));
    if (rule->near_miss)
        return dg_require_name(pattern, rule->near_miss, err);
    for (int name = 0; name < pattern->n_names; name++)
        n_nodes += pattern->is_defined[name];
    rule->near_miss_nodes = (int)dg_min(dg_ceil_div(n_nodes, 2), MOST_NODES_FOR_A_NEAR_MISS);
    return DG_OK;
}

static dg_status read_sample(const dg_pass_reader *reader, json_t *sample,
                             const dg_pattern *pattern, dg_rule *rule)
{
    dg_needs *needs;
    if (dg_read_rule_needs(reader, sample, pattern, &needs) != DG_OK)
        return reader->err->status;

    size_t size = json_dumpb(sample, NULL, 0, 0);
    char *text = size > 0 ? dg_arena_alloc(reader->arena, size + 1, 1) : NULL;
    rule->sample = text;
    return text && json_dumpb(sample, text, size, 0) == size ? DG_OK
                                                             : dg_out_of_memory(reader->err);
}

/* Gives them in the form that a built-in rule has. `notes` may be NULL. */
static dg_status read_notes(const dg_pass_reader *reader, json_t *notes, const dg_pattern *names,
                            const char **text)
{
    const char *name;
    json_t *note;

    json_object_foreach(notes, name, note) {
        if (dg_require_name(names, name, reader->err) != DG_OK)
            return reader->err->status;
        if (!dg_json_is_name(note) || !dg_json_is_text(note) ||
            json_string_length(note) > MOST_NOTE_BYTES || strchr(json_string_value(note), ';'))
            return dg_fail(reader->err, DG_ERR_ARGUMENT,
                           "%s takes a text of at most %d bytes, without \";\"", name,
                           MOST_NOTE_BYTES);
        *text = dg_arena_printf(reader->arena, "%s%s: %s;", *text ? *text : "", name,
                                json_string_value(note));
        if (!*text)
            return dg_out_of_memory(reader->err);
    }
    return DG_OK;
}

static dg_status read_parts(const dg_pass_reader *reader, json_t *json, dg_pattern *pattern,
                            dg_pattern *result, dg_rule *rule)
{
    json_t *sample = json_object_get(json, "sample");
    dg_error *err = reader->err;

    if (dg_read_statements(reader, json, "pattern", pattern) || check_pattern(pattern, err))
        return dg_fail_within(err, "pattern");
    if (dg_read_statements(reader, json, "result", result) || check_result(pattern, result, err))
        return dg_fail_within(err, "result");
    if (read_near_miss(json, pattern, rule, err) != DG_OK)
        return dg_fail_within(err, "near_miss");
    if (sample && read_sample(reader, sample, pattern, rule) != DG_OK)
        return dg_fail_within(err, "sample");
    if (read_notes(reader, json_object_get(json, "notes"), pattern, &rule->notes))
        return dg_fail_within(err, "notes");
    if (read_notes(reader, json_object_get(json, "notes_after"), result, &rule->notes_after))
        return dg_fail_within(err, "notes_after");
    rule->name = json_string_value(json_object_get(json, "name"));
    rule->pattern = pattern->text;
    rule->result = result->text;
    return dg_read_guards(reader, json_object_get(json, "guards"), pattern, result, rule);
}

dg_status dg_read_rule(const dg_pass_reader *reader, json_t *json, dg_rule *rule)
{
    if (dg_check_entry(json, rule_keys, 3, reader->err) != DG_OK)
        return reader->err->status;

    dg_pattern *texts = malloc(2 * sizeof *texts);
    dg_status status = texts ? read_parts(reader, json, &texts[0], &texts[1], rule)
                             : dg_out_of_memory(reader->err);
    free(texts);
    return status;
}
