/* The guards of a rule in a pass file: built-in ones by name, and the user's own `needs`. */
#include "base/suggest.h"
#include "graph/support.h"
#include "passes/common.h"
#include "passes/file/reader.h"

enum { MOST_OWN_GUARDS = DG_MAX_GUARDS - 3 }; /* the others are added to any rule */

static const dg_guard *const named_guards[] = {
    &dg_guard_private,
    &dg_guard_float32,
    &dg_guard_no_control_edges,
    &dg_guard_no_cycle,
};

static const dg_json_key guard_keys[] = {
    {"name", dg_json_is_label, DG_TAKES_LABEL},
    {"needs", dg_json_is_object, "an object"},
    {"reason", dg_json_is_text, DG_TAKES_TEXT},
    {NULL},
};

static dg_status find_guard(const char *name, const dg_guard **guard, dg_error *err)
{
    dg_suggestion suggestion = {.typed = name};

    for (size_t i = 0; i < DG_COUNT(named_guards); i++) {
        *guard = named_guards[i];
        if (strcmp(name, named_guards[i]->name) == 0)
            return DG_OK;
        dg_suggestion_offer(&suggestion, named_guards[i]->name);
    }
    return dg_suggestion_fail(&suggestion, "guard", err);
}

static dg_status check_variable(const dg_pattern *pattern, const char *subject, dg_error *err)
{
    dg_suggestion suggestion = {.typed = dg_variable_of_subject(subject)};
    dg_attr_kind kind = dg_bound_kind(pattern, suggestion.typed);

    if (kind == DG_ATTR_INT || kind == DG_ATTR_FLOAT || kind == DG_ATTR_STRING)
        return DG_OK;
    if (kind)
        return dg_fail(err, DG_ERR_ARGUMENT, "\"values\" cannot test %s, which is %s", subject,
                       dg_attr_kind_name(kind));
    for (int i = 0; i < pattern->n_variables; i++)
        dg_suggestion_offer(&suggestion, pattern->variables[i]);
    return dg_suggestion_fail(&suggestion, "variable", err);
}

static dg_status check_need(const dg_pattern *pattern, const dg_condition *need, dg_error *err)
{
    if (need->test == DG_TEST_VALUES)
        return check_variable(pattern, need->subject, err);
    if (dg_require_name(pattern, need->subject, err) != DG_OK ||
        (dg_other_subject(need) && dg_require_name(pattern, dg_other_subject(need), err) != DG_OK))
        return err->status;
    return dg_check_formats(need, err);
}

static const char *requirement_text(dg_arena *arena, const dg_needs *needs)
{
    dg_text text = {""};

    for (size_t i = 0; i < needs->conditions.count; i++)
        dg_text_append(&text, "%s%s", i ? ", and " : "",
                       dg_need_text(&(dg_limit){0}, &needs->conditions.at[i]).text);
    return needs->reason ? dg_arena_printf(arena, "%s (%s).", text.text, needs->reason)
                         : dg_arena_printf(arena, "%s.", text.text);
}

dg_status dg_read_rule_needs(const dg_pass_reader *reader, json_t *json, const dg_pattern *pattern,
                             dg_needs **needs)
{
    dg_error *err = reader->err;

    if (!(*needs = dg_arena_alloc(reader->arena, 1, sizeof **needs)))
        return dg_out_of_memory(err);

    dg_conditions *conditions = &(*needs)->conditions;
    if (dg_read_needs(json, reader->arena, conditions, err) != DG_OK)
        return err->status;
    for (size_t i = 0; i < conditions->count; i++) {
        if (check_need(pattern, &conditions->at[i], err) != DG_OK)
            return err->status;
    }
    return DG_OK;
}

static dg_status read_guard(const dg_pass_reader *reader, json_t *json, const dg_pattern *pattern,
                            const dg_guard **guard)
{
    dg_error *err = reader->err;
    dg_needs *needs;

    if (dg_check_entry(json, guard_keys, 2, err) != DG_OK)
        return err->status;
    if (dg_read_rule_needs(reader, json_object_get(json, "needs"), pattern, &needs) != DG_OK)
        return dg_fail_within(err, "needs");
    if (dg_read_text(reader, json, "reason", &needs->reason) != DG_OK)
        return err->status;
    needs->guard = (dg_guard){json_string_value(json_object_get(json, "name")), dg_needs_hold,
                              requirement_text(reader->arena, needs)};
    *guard = &needs->guard;
    return needs->guard.requires ? DG_OK : dg_out_of_memory(err);
}

static void add_guard(dg_rule *rule, const dg_guard *guard)
{
    int i = 0;

    while (rule->guards[i] && rule->guards[i] != guard)
        i++;
    rule->guards[i] = guard;
}

static bool root_may_have_more_outputs(const dg_pattern *pattern)
{
    for (int i = 0; i < pattern->n_statements; i++) {
        const dg_statement *statement = &pattern->statements[i];
        for (int j = 0; statement->name == pattern->root && j < statement->n_ops; j++) {
            if (dg_port_at(statement->ops[j]->outputs, 1))
                return true;
        }
    }
    return false;
}

static bool replaces_more_than_root(const dg_pattern *pattern, const dg_pattern *result)
{
    for (int name = 0; name < result->n_names; name++) {
        int old = dg_replaced_name(pattern, result, name);
        if (old >= 0 && old != pattern->root)
            return true;
    }
    return false;
}

dg_status dg_read_guards(const dg_pass_reader *reader, json_t *guards, const dg_pattern *pattern,
                         const dg_pattern *result, dg_rule *rule)
{
    dg_error *err = reader->err;

    if (json_array_size(guards) > MOST_OWN_GUARDS)
        return dg_fail(err, DG_ERR_ARGUMENT, "there may be at most %d guards", MOST_OWN_GUARDS);
    for (size_t i = 0; i < json_array_size(guards); i++) {
        json_t *json = json_array_get(guards, i);
        const dg_guard *guard = NULL;
        if (json_is_string(json) ? find_guard(json_string_value(json), &guard, err)
                                 : read_guard(reader, json, pattern, &guard))
            return dg_fail_within_entry(json, "guard", i, err);
        add_guard(rule, guard);
    }
    if (root_may_have_more_outputs(pattern))
        add_guard(rule, &dg_guard_all_outputs);
    if (replaces_more_than_root(pattern, result))
        add_guard(rule, &dg_guard_no_cycle);
    add_guard(rule, &dg_guard_no_control_edges);
    return DG_OK;
}
