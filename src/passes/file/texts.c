/* The texts of a pass file: names, prose and statements. */
#include "base/suggest.h"
#include "passes/file/reader.h"

#include <strings.h>

enum { MOST_LABEL_BYTES = 100 };

/* ---- Entries ---- */

bool dg_json_is_label(const json_t *json)
{
    return dg_json_is_name(json) && dg_json_is_text(json) &&
           json_string_length(json) <= MOST_LABEL_BYTES &&
           !strpbrk(json_string_value(json), ",\t\r\n");
}

bool dg_json_is_statements(const json_t *json)
{
    for (size_t i = 0; i < json_array_size(json); i++) {
        if (!dg_json_is_text(json_array_get(json, i)))
            return false;
    }
    return json_array_size(json) > 0 || dg_json_is_text(json);
}

bool dg_json_is_entries(const json_t *json)
{
    return json_array_size(json) > 0 && json_array_size(json) <= DG_MOST_FILE_ENTRIES;
}

dg_status dg_check_entry(json_t *json, const dg_json_key *keys, int n_required, dg_error *err)
{
    if (dg_json_check_keys(json, keys, err) != DG_OK)
        return err->status;
    for (int i = 0; i < n_required; i++) {
        if (!json_object_get(json, keys[i].name))
            return dg_fail(err, DG_ERR_ARGUMENT, "\"%s\" is missing", keys[i].name);
    }
    return DG_OK;
}

static const char *label_of(const json_t *entry)
{
    const json_t *name = json_object_get(entry, "name");
    return dg_json_is_label(name) ? json_string_value(name) : NULL;
}

dg_status dg_fail_within_entry(const json_t *json, const char *kind, size_t index, dg_error *err)
{
    return label_of(json) ? dg_fail_within(err, "%s \"%s\"", kind, label_of(json))
                          : dg_fail_within(err, "%s %zu", kind, index + 1);
}

dg_status dg_check_name_is_new(const json_t *list, size_t index, dg_error *err)
{
    const char *name = label_of(json_array_get(list, index));

    for (size_t i = 0; name && i < index; i++) {
        const char *earlier = label_of(json_array_get(list, i));
        if (earlier && strcasecmp(earlier, name) == 0)
            return dg_fail(err, DG_ERR_ARGUMENT, "an earlier one has the same name");
    }
    return DG_OK;
}

/* ---- Texts ---- */

static char *append_line(char *end, const char *text)
{
    for (; *text; text++)
        *end++ = (char)(strchr("\t\r\n", *text) ? ' ' : *text);
    return end;
}

dg_status dg_read_text(const dg_pass_reader *reader, const json_t *json, const char *key,
                       const char **text)
{
    const json_t *value = json_object_get(json, key);
    size_t size = json_string_length(value) + 1;

    *text = NULL;
    if (!value)
        return DG_OK;
    for (size_t i = 0; i < json_array_size(value); i++)
        size += json_string_length(json_array_get(value, i)) + 1;

    char *start = dg_arena_alloc(reader->arena, size, 1), *end = start;
    if (!start)
        return dg_out_of_memory(reader->err);
    if (json_is_string(value))
        append_line(end, json_string_value(value));
    for (size_t i = 0; i < json_array_size(value); i++) {
        const char *line = end;
        end = append_line(end, json_string_value(json_array_get(value, i)));
        while (end > line && strchr("; ", end[-1]))
            *--end = '\0';
        *end++ = ';';
    }
    *text = start;
    return DG_OK;
}

dg_status dg_read_statements(const dg_pass_reader *reader, const json_t *json, const char *key,
                             dg_pattern *parsed)
{
    const char *text;

    if (dg_read_text(reader, json, key, &text) != DG_OK ||
        dg_pattern_parse_with(parsed, text, reader->ops, reader->err) != DG_OK)
        return reader->err->status;
    for (int i = 0; i < parsed->n_statements; i++) {
        const dg_statement *statement = &parsed->statements[i];
        for (int j = 0; j < statement->n_ops; j++) {
            if (strcmp(dg_op_domain(statement->ops[j]), DG_DOMAIN_CPU) == 0)
                return dg_pattern_fail(parsed, statement->source.at, reader->err,
                                       "%s.%s is only for Dougong's own lowering", DG_DOMAIN_CPU,
                                       statement->ops[j]->name);
        }
    }
    return DG_OK;
}

/* ---- Names and variables ---- */

dg_status dg_require_name(const dg_pattern *text, const char *name, dg_error *err)
{
    dg_suggestion suggestion = {.typed = name};

    for (int i = 0; i < text->n_names; i++) {
        if (dg_is_nested_call(text, i))
            continue;
        if (strcmp(text->names[i], name) == 0)
            return DG_OK;
        dg_suggestion_offer(&suggestion, text->names[i]);
    }
    return dg_suggestion_fail(&suggestion, "name", err);
}

static bool holds_numbers(dg_attr_kind kind)
{
    return kind == DG_ATTR_INT || kind == DG_ATTR_FLOAT || kind == DG_ATTR_INTS ||
           kind == DG_ATTR_FLOATS;
}

static dg_status fail_variable(const dg_pattern *formula, const char *at, int variable,
                               dg_attr_kind kind, const char *wanted, dg_error *err)
{
    const char *name = formula->variables[variable];

    if (!kind)
        return dg_pattern_fail(formula, at, err, "nothing gives $%s a value", name);
    return dg_pattern_fail(formula, at, err, "$%s is %s, but must be %s here", name,
                           dg_attr_kind_name(kind), wanted);
}

dg_status dg_check_variables(const dg_pattern *formula,
                             dg_attr_kind (*kind_of)(const void *context, const char *name),
                             const void *context, bool widens_ints, dg_error *err)
{
    for (int i = 0; i < formula->n_statements; i++) {
        const dg_statement *statement = &formula->statements[i];

        for (const dg_attr_term *term = statement->attrs;
             term && term < statement->attrs + statement->n_attrs; term++) {
            dg_attr_kind wanted = term->attr.kind;
            dg_attr_kind kind =
                term->variable < 0 ? wanted : kind_of(context, formula->variables[term->variable]);
            if (kind != wanted && !(widens_ints && kind == DG_ATTR_INT && wanted == DG_ATTR_FLOAT))
                return fail_variable(formula, term->source.at, term->variable, kind,
                                     dg_attr_kind_name(wanted), err);
        }
        for (const dg_pattern_term *term = statement->terms;
             term < statement->terms + statement->n_terms; term++) {
            if (term->kind != DG_TERM_VARIABLE)
                continue;
            dg_attr_kind kind = kind_of(context, formula->variables[term->name]);
            if (!holds_numbers(kind))
                return fail_variable(formula, term->source.at, term->name, kind,
                                     "a number or a list of numbers", err);
        }
    }
    return DG_OK;
}
