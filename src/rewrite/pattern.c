/* A recursive descent. Each function gives false once it has recorded a failure. */
#include "rewrite/pattern.h"

#include "base/suggest.h"
#include "ops/ops.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define SPACE " \t\r\n"
#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"

enum { MOST_BYTES_SHOWN = 100 };

struct parser {
    dg_pattern *pattern;
    const dg_op_def *const *own_ops;
    const char *at;
    int n_attrs, n_listed, n_quoted, depth;
    dg_error *err;
};

/* ---- Failures ---- */

dg_status dg_fail_at(const dg_pattern *pattern, const char *at, dg_error *err)
{
    const char *start = pattern->text;
    int statement = 1;

    for (const char *end; (end = memchr(start, ';', (size_t)(at - start))); statement++)
        start = end + 1;
    start += dg_min((int64_t)strspn(start, SPACE), at - start);

    int length = (int)dg_min((int64_t)strcspn(start, ";"), MOST_BYTES_SHOWN);
    while (length > 0 && (start[length] & 0xc0) == 0x80)
        length--;
    return dg_fail_within(err, "statement %d, column %d of \"%.*s\"", statement,
                          (int)(at - start) + 1, length, start);
}

dg_status dg_pattern_fail(const dg_pattern *pattern, const char *at, dg_error *err,
                          const char *format, ...)
{
    va_list args;

    va_start(args, format);
    dg_vfail(err, DG_ERR_ARGUMENT, format, args);
    va_end(args);
    return dg_fail_at(pattern, at, err);
}

static bool expected(const struct parser *parser, const char *what)
{
    dg_fail(parser->err, DG_ERR_ARGUMENT, "expected %s", what);
    return false;
}

static bool has_room(const struct parser *parser, int used, int most, const char *what)
{
    if (used >= most)
        dg_fail(parser->err, DG_ERR_ARGUMENT, "there may be at most %d %s", most, what);
    return used < most;
}

static bool unknown(struct parser *parser, const dg_suggestion *suggestion, const char *kind,
                    const char *at)
{
    dg_suggestion_fail(suggestion, kind, parser->err);
    parser->at = at;
    return false;
}

/* ---- Tokens ---- */

static const char *skip_space(struct parser *parser)
{
    return parser->at += strspn(parser->at, SPACE);
}

static bool accept(struct parser *parser, const char *token)
{
    if (strncmp(skip_space(parser), token, strlen(token)) != 0)
        return false;
    parser->at += strlen(token);
    return true;
}

static bool next_is(struct parser *parser, const char *characters)
{
    return *skip_space(parser) && strchr(characters, *parser->at);
}

static bool next_is_word(struct parser *parser, const char *word)
{
    return strspn(skip_space(parser), LETTERS DIGITS) == strlen(word) &&
           strncmp(parser->at, word, strlen(word)) == 0;
}

static bool next_is_number(struct parser *parser)
{
    return next_is(parser, DIGITS "-") || next_is_word(parser, "inf");
}

static bool next_is_call(struct parser *parser)
{
    const char *end = skip_space(parser);

    end += strspn(end, LETTERS DIGITS ".");
    end += strspn(end, SPACE);
    return next_is(parser, LETTERS) && *end && strchr("(<|", *end);
}

static bool parse_word(struct parser *parser, const char *characters, const char *what,
                       dg_name word)
{
    if (!next_is(parser, LETTERS))
        return expected(parser, what);

    size_t length = strspn(parser->at, characters);
    if (length > DG_MAX_NAME_LENGTH)
        return has_room(parser, DG_MAX_NAME_LENGTH, DG_MAX_NAME_LENGTH, "characters in a name");
    memcpy(word, parser->at, length);
    word[length] = '\0';
    parser->at += length;
    return true;
}

static bool parse_number(struct parser *parser, bool is_whole, double *number)
{
    const char *end;

    *number = dg_parse_double(skip_space(parser), &end);
    if (end == parser->at || isnan(*number) ||
        (is_whole && (*number != floor(*number) || fabs(*number) > 0x1p53)))
        return expected(parser, is_whole ? "an integer" : "a number");
    parser->at = end;
    return true;
}

/* Gives the numbers in all three of the pattern's pools, from `*first` on. */
static bool parse_list(struct parser *parser, bool is_whole, int *first, int *count)
{
    dg_pattern *pattern = parser->pattern;

    if (!accept(parser, "["))
        return expected(parser, "a list, such as [0, 1]");
    *first = parser->n_listed;
    for (*count = 0; !accept(parser, "]"); ++*count) {
        int i = parser->n_listed++;
        if (*count > 0 && !accept(parser, ","))
            return expected(parser, "\",\" or \"]\"");
        if (!has_room(parser, i, DG_MAX_LISTED, "numbers in lists") ||
            !parse_number(parser, is_whole, &pattern->numbers[i]))
            return false;
        pattern->ints[i] = is_whole ? (int64_t)pattern->numbers[i] : 0;
        pattern->floats[i] = (float)pattern->numbers[i];
    }
    return true;
}

/* ---- Names ---- */

bool dg_is_plain_name(const char *name)
{
    size_t length = strspn(name, LETTERS DIGITS);
    return strspn(name, LETTERS) > 0 && !name[length] && length <= DG_MAX_NAME_LENGTH;
}

static int find_name(const dg_name *names, int count, const char *name)
{
    for (int i = 0; i < count; i++) {
        if (dg_same_name(names[i], name))
            return i;
    }
    return -1;
}

int dg_pattern_find(const dg_pattern *pattern, const char *name)
{
    return find_name(pattern->names, pattern->n_names, name);
}

int dg_pattern_find_variable(const dg_pattern *pattern, const char *name)
{
    return find_name(pattern->variables, pattern->n_variables, name);
}

static bool add_name(struct parser *parser, const dg_name word, int *index)
{
    dg_pattern *pattern = parser->pattern;

    if ((*index = dg_pattern_find(pattern, word)) >= 0)
        return true;
    if (!has_room(parser, pattern->n_names, DG_MAX_NAMES, "names"))
        return false;
    *index = pattern->n_names++;
    memcpy(pattern->names[*index], word, sizeof(dg_name));
    return true;
}

static bool parse_name(struct parser *parser, const char *what, int *index)
{
    dg_name word;
    return parse_word(parser, LETTERS DIGITS, what, word) && add_name(parser, word, index);
}

static bool parse_variable(struct parser *parser, int *index)
{
    dg_pattern *pattern = parser->pattern;
    dg_name word;

    if (!parse_word(parser, LETTERS DIGITS, "a variable's name", word))
        return false;
    if ((*index = dg_pattern_find_variable(pattern, word)) >= 0)
        return true;
    if (!has_room(parser, pattern->n_variables, DG_MAX_VARIABLES, "variables"))
        return false;
    *index = pattern->n_variables++;
    memcpy(pattern->variables[*index], word, sizeof word);
    return true;
}

/* ---- Operators ---- */

static const dg_op_def *find_op(const struct parser *parser, const char *domain, const char *name)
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

static bool parse_op(struct parser *parser, const dg_op_def **op)
{
    const char *start = skip_space(parser);
    dg_name word;

    if (!parse_word(parser, LETTERS DIGITS ".", "an operator", word))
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
    return unknown(parser, &suggestion, "operator", start);
}

/* ---- Attributes ---- */

/* Every operator of the statement must have it, as one kind. */
static bool parse_attr_name(struct parser *parser, const dg_statement *statement, dg_attr *attr)
{
    const char *start = skip_space(parser);
    dg_name word;

    if (!parse_word(parser, LETTERS DIGITS, "an attribute's name", word))
        return false;
    for (int i = 0; i < statement->n_ops; i++) {
        const dg_op_def *op = statement->ops[i];
        const dg_attr_def *def = dg_find_attr_def(op, word);
        if (def && (i == 0 || def->fallback.kind == attr->kind)) {
            *attr = (dg_attr){def->fallback.name, def->fallback.kind};
            continue;
        }
        dg_suggestion suggestion = {.typed = word};
        for (int j = 0; !def && j < DG_MAX_ATTRS && op->attrs[j].fallback.name; j++)
            dg_suggestion_offer(&suggestion, op->attrs[j].fallback.name);
        unknown(parser, &suggestion, "attribute", start);
        dg_fail_within(parser->err, "%s", op->name);
        return false;
    }
    for (int i = 0; i < statement->n_attrs; i++) {
        if (strcmp(statement->attrs[i].attr.name, word) == 0) {
            parser->at = start;
            return expected(parser, "each attribute only once");
        }
    }
    return true;
}

static bool parse_string(struct parser *parser, const char **string)
{
    bool is_quoted = next_is(parser, "'\"");
    const char *start = parser->at + is_quoted;
    size_t length = strspn(start, is_quoted ? LETTERS DIGITS " .,+->" : LETTERS DIGITS);

    if (is_quoted ? start[length] != *parser->at : length == 0)
        return expected(parser, "a word, or plain text in quotes");
    if (!has_room(parser, parser->n_quoted + (int)dg_min((int64_t)length, DG_MAX_QUOTED),
                  DG_MAX_QUOTED, "bytes of text in attributes"))
        return false;

    char *copy = memcpy(parser->pattern->quoted + parser->n_quoted, start, length);
    copy[length] = '\0';
    *string = copy;
    parser->n_quoted += (int)length + 1;
    parser->at = start + length + is_quoted;
    return true;
}

static bool parse_int(struct parser *parser, int64_t *value)
{
    const char *start = skip_space(parser);
    double number;
    dg_name word;

    if (next_is(parser, LETTERS) && parse_word(parser, LETTERS DIGITS, "a dtype", word) &&
        (*value = dg_dtype_from_name(word)) != DG_UNDEFINED)
        return true;
    parser->at = start;
    if (!parse_number(parser, true, &number))
        return expected(parser, "an integer or a dtype");
    *value = (int64_t)number;
    return true;
}

static bool parse_attr_value(struct parser *parser, dg_attr *attr)
{
    double number = 0;
    int first = 0;
    bool ok;

    switch (attr->kind) {
    case DG_ATTR_INT:
        return parse_int(parser, &attr->i);
    case DG_ATTR_STRING:
        return parse_string(parser, &attr->s);
    case DG_ATTR_FLOAT:
        ok = parse_number(parser, false, &number);
        attr->f = (float)number;
        return ok;
    case DG_ATTR_INTS:
        ok = parse_list(parser, true, &first, &attr->count);
        attr->ints = parser->pattern->ints + first;
        return ok;
    case DG_ATTR_FLOATS:
        ok = parse_list(parser, false, &first, &attr->count);
        attr->floats = parser->pattern->floats + first;
        return ok;
    default:
        return expected(parser, "a variable, since this kind of attribute cannot be written");
    }
}

static bool parse_attrs(struct parser *parser, dg_statement *statement)
{
    statement->attrs = parser->pattern->attrs + parser->n_attrs;
    do {
        if (!has_room(parser, parser->n_attrs, DG_MAX_ATTR_TERMS, "attributes"))
            return false;

        dg_attr_term *term = &parser->pattern->attrs[parser->n_attrs++];
        *term = (dg_attr_term){.variable = -1, .source.at = skip_space(parser)};
        if (!parse_attr_name(parser, statement, &term->attr) ||
            !(accept(parser, "=") || expected(parser, "\"=\"")) ||
            !(accept(parser, "$") ? parse_variable(parser, &term->variable)
                                  : parse_attr_value(parser, &term->attr)))
            return false;
        term->source.length = (int)(parser->at - term->source.at);
        statement->n_attrs++;
    } while (accept(parser, ","));
    return accept(parser, ">") || expected(parser, "\",\" or \">\"");
}

/* ---- Statements ---- */

static bool parse_call(struct parser *parser, dg_statement *statement);

static bool add_statement(struct parser *parser, const dg_statement *statement)
{
    dg_pattern *pattern = parser->pattern;

    if (!has_room(parser, pattern->n_statements, DG_MAX_STATEMENTS, "statements"))
        return false;
    pattern->statements[pattern->n_statements++] = *statement;
    pattern->is_defined[statement->name] = true;
    return true;
}

/* It becomes a statement, under a name that no text can spell. */
static bool parse_nested_call(struct parser *parser, int *name)
{
    dg_statement statement = {0};
    dg_name word = "";

    if (!has_room(parser, parser->depth++, DG_MAX_STATEMENTS, "nested calls") ||
        !parse_call(parser, &statement))
        return false;
    parser->depth--;
    snprintf(word, sizeof word, "%%%d", parser->pattern->n_statements + 1);
    if (!add_name(parser, word, name))
        return false;
    statement.name = *name;
    return add_statement(parser, &statement);
}

static bool parse_bare_term(struct parser *parser, dg_pattern_term *term)
{
    if (next_is_word(parser, "_")) {
        term->kind = DG_TERM_ANYTHING;
        term->is_optional = true;
        return accept(parser, "_");
    }
    if (next_is_number(parser)) {
        term->kind = DG_TERM_NUMBER;
        return parse_number(parser, false, &term->number);
    }
    if (next_is(parser, "[")) {
        int first = 0;
        bool ok = parse_list(parser, false, &first, &term->count);
        term->kind = DG_TERM_LIST;
        term->list = parser->pattern->numbers + first;
        return ok;
    }
    if (accept(parser, "$")) {
        term->kind = DG_TERM_VARIABLE;
        return parse_variable(parser, &term->name);
    }
    if (next_is_call(parser))
        return parse_nested_call(parser, &term->name);
    term->is_constant = accept(parser, "#");
    if (!parse_name(parser, "an operand", &term->name))
        return false;
    term->is_optional = accept(parser, "?");
    return true;
}

static bool parse_term(struct parser *parser, dg_statement *statement)
{
    if (!has_room(parser, statement->n_terms, DG_MAX_PORTS, "operands"))
        return false;

    dg_pattern_term *term = &statement->terms[statement->n_terms++];
    term->source.at = skip_space(parser);
    bool ok = parse_bare_term(parser, term);
    term->source.length = (int)(parser->at - term->source.at);
    if (ok && term->kind == DG_TERM_NAME)
        parser->pattern->is_read[term->name] = true;
    return ok;
}

static bool parse_call(struct parser *parser, dg_statement *statement)
{
    double port = 0;

    statement->source.at = skip_space(parser);
    do {
        if (!has_room(parser, statement->n_ops, DG_MAX_CHOICES, "operators joined by \"|\"") ||
            !parse_op(parser, &statement->ops[statement->n_ops++]))
            return false;
    } while (accept(parser, "|"));
    if (accept(parser, "<") && !parse_attrs(parser, statement))
        return false;
    if (!accept(parser, "("))
        return expected(parser, "\"(\"");
    do {
        statement->allows_more_inputs = accept(parser, "...");
        if (!statement->allows_more_inputs && !parse_term(parser, statement))
            return false;
    } while (!statement->allows_more_inputs && accept(parser, ","));
    if (!accept(parser, ")"))
        return expected(parser, statement->allows_more_inputs ? "\")\"" : "\",\" or \")\"");
    if (accept(parser, ".") &&
        !(parse_number(parser, true, &port) && port >= 0 && port < DG_MAX_PORTS))
        return expected(parser, "the number of an output");
    statement->port = (int)port;
    statement->n_outputs = statement->port + 1;
    statement->source.length = (int)(parser->at - statement->source.at);
    return true;
}

/* `_` gives -1. */
static bool parse_outputs(struct parser *parser, int *names, int *count)
{
    do {
        if (!has_room(parser, *count, DG_MAX_PORTS, "outputs"))
            return false;

        int *name = &names[(*count)++];
        *name = -1;
        if (!(next_is_word(parser, "_") ? accept(parser, "_") : parse_name(parser, "a name", name)))
            return false;
        for (const int *earlier = names; *name >= 0 && earlier < name; earlier++) {
            if (*earlier == *name)
                return expected(parser, "a different name for each output");
        }
    } while (accept(parser, ","));
    return accept(parser, "=") || expected(parser, "\"=\"");
}

static bool parse_statement(struct parser *parser)
{
    dg_statement statement = {0};
    int names[DG_MAX_PORTS], count = 0, root = -1;

    if (!parse_outputs(parser, names, &count))
        return false;
    statement.source.at = skip_space(parser);
    if (!(count > 1 || next_is_call(parser) ? parse_call : parse_term)(parser, &statement))
        return false;
    if (count > 1 && statement.port > 0)
        return expected(parser, "either several names or the number of an output");

    statement.n_outputs = statement.port + count;
    for (int i = 0; i < count; i++, statement.port++) {
        statement.name = names[i];
        root = root < 0 ? names[i] : root;
        if (names[i] >= 0 && !add_statement(parser, &statement))
            return false;
    }
    parser->pattern->root = root;
    return root >= 0 || expected(parser, "a name for some output");
}

dg_status dg_pattern_parse_with(dg_pattern *pattern, const char *text,
                                const dg_op_def *const *own_ops, dg_error *err)
{
    struct parser parser = {pattern, own_ops, text, .err = err};

    memset(pattern, 0, offsetof(dg_pattern, statements));
    pattern->text = text;
    do {
        if (!parse_statement(&parser) ||
            !(accept(&parser, ";") || !*parser.at || expected(&parser, "\";\"")))
            return dg_fail_at(pattern, parser.at, err);
    } while (*skip_space(&parser));
    return DG_OK;
}

dg_status dg_pattern_parse(dg_pattern *pattern, const char *text, dg_error *err)
{
    return dg_pattern_parse_with(pattern, text, NULL, err);
}

const dg_statement *dg_next_output(const dg_pattern *pattern, const dg_statement *statement)
{
    const dg_statement *next = statement + 1;
    bool exists = next < pattern->statements + pattern->n_statements;
    return exists && next->source.at == statement->source.at ? next : NULL;
}

const dg_statement *dg_first_output(const dg_pattern *pattern, const dg_statement *statement)
{
    while (statement > pattern->statements && statement[-1].source.at == statement->source.at)
        statement--;
    return statement;
}
