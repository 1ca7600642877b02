/* Statements, with their operators and operands. */
#include "ops/ops.h"
#include "rewrite/parser.h"

#include <stdio.h>
#include <string.h>

/* ---- Names ---- */

static bool add_name(dg_parser *parser, const dg_name word, int *index)
{
    dg_pattern *pattern = parser->pattern;

    if ((*index = dg_pattern_find(pattern, word)) >= 0)
        return true;
    if (!dg_has_room(parser, pattern->n_names, DG_MAX_NAMES, "names"))
        return false;
    *index = pattern->n_names++;
    memcpy(pattern->names[*index], word, sizeof(dg_name));
    return true;
}

static bool parse_name(dg_parser *parser, const char *what, int *index)
{
    dg_name word;
    return dg_scan_word(parser, DG_LETTERS DG_DIGITS, what, word) && add_name(parser, word, index);
}

bool dg_parse_variable(dg_parser *parser, int *index)
{
    dg_pattern *pattern = parser->pattern;
    dg_name word;

    if (!dg_scan_word(parser, DG_LETTERS DG_DIGITS, "a variable's name", word))
        return false;
    if ((*index = dg_pattern_find_variable(pattern, word)) >= 0)
        return true;
    if (!dg_has_room(parser, pattern->n_variables, DG_MAX_VARIABLES, "variables"))
        return false;
    *index = pattern->n_variables++;
    memcpy(pattern->variables[*index], word, sizeof word);
    return true;
}

/* ---- Operators ---- */

static const dg_op_def *find_op(const dg_parser *parser, const char *domain, const char *name)
{
    for (const dg_op_def *const *op = parser->own_ops; op && *op; op++) {
        if (dg_same_name((*op)->name, name) && (!domain || strcmp((*op)->domain, domain) == 0))
            return *op;
    }
    if (domain)
        return dg_find_op(strcmp(domain, "ai.onnx") == 0 ? DG_DOMAIN_ONNX : domain, name);

    const dg_op_def *lasting = dg_find_op(NULL, name);
    for (const dg_op_def *const *op = dg_ops; !lasting && *op; op++) {
        if (dg_same_name((*op)->name, name))
            return *op;
    }
    return lasting;
}

static bool parse_op(dg_parser *parser, const dg_op_def **op)
{
    const char *start = dg_skip_space(parser);
    dg_name word;

    if (!dg_scan_word(parser, DG_LETTERS DG_DIGITS ".", "an operator", word))
        return false;

    char *dot = strrchr(word, '.');
    dg_suggestion suggestion = {.typed = dot ? dot + 1 : word};
    if (dot)
        *dot = '\0';
    if ((*op = find_op(parser, dot ? word : NULL, suggestion.typed)))
        return true;
    if (find_op(parser, NULL, suggestion.typed)) {
        dg_fail(parser->err, DG_ERR_ARGUMENT, "domain \"%s\" has no %s", word, suggestion.typed);
        parser->at = start;
        return false;
    }
    for (const dg_op_def *const *known = parser->own_ops; known && *known; known++)
        dg_suggestion_offer(&suggestion, (*known)->name);
    for (const dg_op_def *const *known = dg_ops; *known; known++)
        dg_suggestion_offer(&suggestion, (*known)->name);
    return dg_unknown(parser, &suggestion, "operator", start);
}

/* ---- Statements ---- */

static bool parse_call(dg_parser *parser, dg_statement *statement);

static bool add_statement(dg_parser *parser, const dg_statement *statement)
{
    dg_pattern *pattern = parser->pattern;

    if (!dg_has_room(parser, pattern->n_statements, DG_MAX_STATEMENTS, "statements"))
        return false;
    pattern->statements[pattern->n_statements++] = *statement;
    pattern->is_defined[statement->name] = true;
    return true;
}

/* It becomes a statement, under a name that no text can spell. */
static bool parse_nested_call(dg_parser *parser, int *name)
{
    dg_statement statement = {0};
    dg_name word = "";

    if (!dg_has_room(parser, parser->depth++, DG_MAX_STATEMENTS, "nested calls") ||
        !parse_call(parser, &statement))
        return false;
    parser->depth--;
    snprintf(word, sizeof word, "%%%d", parser->pattern->n_statements + 1);
    if (!add_name(parser, word, name))
        return false;
    statement.name = *name;
    return add_statement(parser, &statement);
}

static bool parse_bare_term(dg_parser *parser, dg_pattern_term *term)
{
    if (dg_next_is_word(parser, "_")) {
        term->kind = DG_TERM_ANYTHING;
        term->is_optional = true;
        return dg_accept(parser, "_");
    }
    if (dg_next_is_number(parser)) {
        term->kind = DG_TERM_NUMBER;
        return dg_scan_number(parser, false, &term->number);
    }
    if (dg_next_is(parser, "[")) {
        int first = 0;
        bool ok = dg_scan_list(parser, false, &first, &term->count);
        term->kind = DG_TERM_LIST;
        term->list = parser->pattern->numbers + first;
        return ok;
    }
    if (dg_accept(parser, "$")) {
        term->kind = DG_TERM_VARIABLE;
        return dg_parse_variable(parser, &term->name);
    }
    if (dg_next_is_call(parser))
        return parse_nested_call(parser, &term->name);
    term->is_constant = dg_accept(parser, "#");
    if (!parse_name(parser, "an operand", &term->name))
        return false;
    term->is_optional = dg_accept(parser, "?");
    return true;
}

static bool parse_term(dg_parser *parser, dg_statement *statement)
{
    if (!dg_has_room(parser, statement->n_terms, DG_MAX_PORTS, "operands"))
        return false;

    dg_pattern_term *term = &statement->terms[statement->n_terms++];
    term->source.at = dg_skip_space(parser);
    bool ok = parse_bare_term(parser, term);
    term->source.length = (int)(parser->at - term->source.at);
    if (ok && term->kind == DG_TERM_NAME)
        parser->pattern->is_read[term->name] = true;
    return ok;
}

static bool parse_call(dg_parser *parser, dg_statement *statement)
{
    double port = 0;

    statement->source.at = dg_skip_space(parser);
    do {
        if (!dg_has_room(parser, statement->n_ops, DG_MAX_CHOICES, "operators joined by \"|\"") ||
            !parse_op(parser, &statement->ops[statement->n_ops++]))
            return false;
    } while (dg_accept(parser, "|"));
    if (dg_accept(parser, "<") && !dg_parse_attrs(parser, statement))
        return false;
    if (!dg_accept(parser, "("))
        return dg_expected(parser, "\"(\"");
    do {
        statement->allows_more_inputs = dg_accept(parser, "...");
        if (!statement->allows_more_inputs && !parse_term(parser, statement))
            return false;
    } while (!statement->allows_more_inputs && dg_accept(parser, ","));
    if (!dg_accept(parser, ")"))
        return dg_expected(parser, statement->allows_more_inputs ? "\")\"" : "\",\" or \")\"");
    if (dg_accept(parser, ".") &&
        !(dg_scan_number(parser, true, &port) && port >= 0 && port < DG_MAX_PORTS))
        return dg_expected(parser, "the number of an output");
    statement->port = (int)port;
    statement->n_outputs = statement->port + 1;
    statement->source.length = (int)(parser->at - statement->source.at);
    return true;
}

/* `_` gives -1. */
static bool parse_outputs(dg_parser *parser, int *names, int *count)
{
    do {
        if (!dg_has_room(parser, *count, DG_MAX_PORTS, "outputs"))
            return false;

        int *name = &names[(*count)++];
        *name = -1;
        if (!(dg_next_is_word(parser, "_") ? dg_accept(parser, "_")
                                           : parse_name(parser, "a name", name)))
            return false;
        for (const int *earlier = names; *name >= 0 && earlier < name; earlier++) {
            if (*earlier == *name)
                return dg_expected(parser, "a different name for each output");
        }
    } while (dg_accept(parser, ","));
    return dg_accept(parser, "=") || dg_expected(parser, "\"=\"");
}

static bool parse_statement(dg_parser *parser)
{
    dg_statement statement = {0};
    int names[DG_MAX_PORTS], count = 0, root = -1;

    if (!parse_outputs(parser, names, &count))
        return false;
    statement.source.at = dg_skip_space(parser);
    if (!(count > 1 || dg_next_is_call(parser) ? parse_call : parse_term)(parser, &statement))
        return false;
    if (count > 1 && statement.port > 0)
        return dg_expected(parser, "either several names or the number of an output");

    statement.n_outputs = statement.port + count;
    for (int i = 0; i < count; i++, statement.port++) {
        statement.name = names[i];
        root = root < 0 ? names[i] : root;
        if (names[i] >= 0 && !add_statement(parser, &statement))
            return false;
    }
    parser->pattern->root = root;
    return root >= 0 || dg_expected(parser, "a name for some output");
}

dg_status dg_pattern_parse_with(dg_pattern *pattern, const char *text,
                                const dg_op_def *const *own_ops, dg_error *err)
{
    dg_parser parser = {pattern, own_ops, text, .err = err};

    memset(pattern, 0, offsetof(dg_pattern, statements));
    pattern->text = text;
    do {
        if (!parse_statement(&parser) ||
            !(dg_accept(&parser, ";") || !*parser.at || dg_expected(&parser, "\";\"")))
            return dg_fail_at(pattern, parser.at, err);
    } while (*dg_skip_space(&parser));
    return DG_OK;
}

dg_status dg_pattern_parse(dg_pattern *pattern, const char *text, dg_error *err)
{
    return dg_pattern_parse_with(pattern, text, NULL, err);
}
