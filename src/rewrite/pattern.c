#include "rewrite/pattern.h"

#include "ops/ops.h"

#include <ctype.h>
#include <string.h>

struct parser {
    dg_pattern *pattern;
    const char *at;
};

static void skip_space(struct parser *parser)
{
    parser->at += strspn(parser->at, " \n");
}

static bool accept(struct parser *parser, const char *token)
{
    skip_space(parser);
    if (strncmp(parser->at, token, strlen(token)) != 0)
        return false;
    parser->at += strlen(token);
    return true;
}

static bool parse_word(struct parser *parser, char word[DG_MAX_NAME_LENGTH + 1])
{
    size_t length = 0;

    skip_space(parser);
    while (length < DG_MAX_NAME_LENGTH && (isalnum(*parser->at) || *parser->at == '_'))
        word[length++] = *parser->at++;
    word[length] = '\0';
    return length > 0;
}

int dg_pattern_find(const dg_pattern *pattern, const char *name)
{
    for (int i = 0; i < pattern->n_names; i++) {
        if (strcmp(pattern->names[i], name) == 0)
            return i;
    }
    return -1;
}

static bool parse_name(struct parser *parser, int *index)
{
    dg_pattern *pattern = parser->pattern;

    if (pattern->n_names == DG_MAX_NAMES || !parse_word(parser, pattern->names[pattern->n_names]))
        return false;
    *index = dg_pattern_find(pattern, pattern->names[pattern->n_names]);
    if (*index < 0)
        *index = pattern->n_names++;
    return true;
}

static bool parse_term(struct parser *parser, dg_pattern_term *term)
{
    if (accept(parser, "_")) {
        *term = (dg_pattern_term){DG_TERM_ANYTHING, .is_optional = true};
        return true;
    }
    if (isdigit(*parser->at) || *parser->at == '-') {
        *term =
            (dg_pattern_term){DG_TERM_NUMBER, .number = dg_parse_double(parser->at, &parser->at)};
        return true;
    }
    term->kind = DG_TERM_NAME;
    term->is_constant = accept(parser, "#");
    if (!parse_name(parser, &term->name))
        return false;
    term->is_optional = accept(parser, "?");
    return true;
}

static bool parse_ops(struct parser *parser, dg_statement *statement)
{
    char name[DG_MAX_NAME_LENGTH + 1];

    do {
        if (statement->n_ops == DG_MAX_CHOICES || !parse_word(parser, name))
            return false;
        statement->ops[statement->n_ops] = dg_find_op(NULL, name);
        if (!statement->ops[statement->n_ops++])
            return false;
    } while (accept(parser, "|"));
    return true;
}

static bool parse_call(struct parser *parser, dg_statement *statement)
{
    if (!parse_ops(parser, statement) || !accept(parser, "("))
        return false;
    do {
        if (accept(parser, "..."))
            statement->allows_more_inputs = true;
        else if (statement->n_terms == DG_MAX_PORTS ||
                 !parse_term(parser, &statement->terms[statement->n_terms++]))
            return false;
    } while (accept(parser, ","));
    if (!accept(parser, ")"))
        return false;
    if (accept(parser, "."))
        statement->port = (int)dg_parse_double(parser->at, &parser->at);
    return true;
}

static bool parse_statement(struct parser *parser)
{
    dg_pattern *pattern = parser->pattern;
    if (pattern->n_statements == DG_MAX_STATEMENTS)
        return false;

    dg_statement *statement = &pattern->statements[pattern->n_statements++];
    if (!parse_name(parser, &statement->name) || !accept(parser, "="))
        return false;
    pattern->is_defined[statement->name] = true;
    pattern->root = statement->name;

    skip_space(parser);
    if (isupper(*parser->at))
        return parse_call(parser, statement);
    statement->n_terms = 1;
    return parse_term(parser, &statement->terms[0]);
}

dg_status dg_pattern_parse(dg_pattern *pattern, const char *text, dg_error *err)
{
    struct parser parser = {pattern, text};

    memset(pattern, 0, sizeof *pattern);
    do {
        if (!parse_statement(&parser))
            return dg_fail(err, DG_ERR_INTERNAL, "cannot parse the pattern \"%s\" before \"%s\"",
                           text, parser.at);
        accept(&parser, ";");
        skip_space(&parser);
    } while (*parser.at);
    return DG_OK;
}
