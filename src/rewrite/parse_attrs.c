/* What stands between `<` and `>`. */
#include "rewrite/parser.h"

#include <string.h>

/* Every operator of the statement must have it, as one kind. */
static bool parse_attr_name(dg_parser *parser, const dg_statement *statement, dg_attr *attr)
{
    const char *start = dg_skip_space(parser);
    dg_name word;

    if (!dg_scan_word(parser, DG_LETTERS DG_DIGITS, "an attribute's name", word))
        return false;
    for (int i = 0; i < statement->n_ops; i++) {
        const dg_op_def *op = statement->ops[i];
        const dg_attr_def *def = dg_find_attr_def(op, word);
        if (def && (i == 0 || def->fallback.kind == attr->kind)) {
            *attr = (dg_attr){def->fallback.name, def->fallback.kind};
            continue;
        }
        dg_suggestion suggestion = {.typed = word};
        for (int j = 0; !def && j < op->attrs.count; j++)
            dg_suggestion_offer(&suggestion, op->attrs.at[j].fallback.name);
        dg_unknown(parser, &suggestion, "attribute", start);
        dg_fail_within(parser->err, "%s", op->name);
        return false;
    }
    for (int i = 0; i < statement->n_attrs; i++) {
        if (strcmp(statement->attrs[i].attr.name, word) == 0) {
            parser->at = start;
            return dg_expected(parser, "each attribute only once");
        }
    }
    return true;
}

static bool parse_string(dg_parser *parser, const char **string)
{
    bool is_quoted = dg_next_is(parser, "'\"");
    const char *start = parser->at + is_quoted;
    size_t length = strspn(start, is_quoted ? DG_LETTERS DG_DIGITS " .,+->" : DG_LETTERS DG_DIGITS);

    if (is_quoted ? start[length] != *parser->at : length == 0)
        return dg_expected(parser, "a word, or plain text in quotes");
    if (!dg_has_room(parser, parser->n_quoted + (int)dg_min((int64_t)length, DG_MAX_QUOTED),
                     DG_MAX_QUOTED, "bytes of text in attributes"))
        return false;

    char *copy = memcpy(parser->pattern->quoted + parser->n_quoted, start, length);
    copy[length] = '\0';
    *string = copy;
    parser->n_quoted += (int)length + 1;
    parser->at = start + length + is_quoted;
    return true;
}

static bool parse_int(dg_parser *parser, int64_t *value)
{
    const char *start = dg_skip_space(parser);
    double number;
    dg_name word;

    if (dg_next_is(parser, DG_LETTERS) &&
        dg_scan_word(parser, DG_LETTERS DG_DIGITS, "a dtype", word) &&
        (*value = dg_dtype_from_name(word)) != DG_UNDEFINED)
        return true;
    parser->at = start;
    if (!dg_scan_number(parser, true, &number))
        return dg_expected(parser, "an integer or a dtype");
    *value = (int64_t)number;
    return true;
}

static bool parse_attr_value(dg_parser *parser, dg_attr *attr)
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
        ok = dg_scan_number(parser, false, &number);
        attr->f = (float)number;
        return ok;
    case DG_ATTR_INTS:
        ok = dg_scan_list(parser, true, &first, &attr->count);
        attr->ints = parser->pattern->ints + first;
        return ok;
    case DG_ATTR_FLOATS:
        ok = dg_scan_list(parser, false, &first, &attr->count);
        attr->floats = parser->pattern->floats + first;
        return ok;
    default:
        return dg_expected(parser, "a variable, since this kind of attribute cannot be written");
    }
}

bool dg_parse_attrs(dg_parser *parser, dg_statement *statement)
{
    statement->attrs = parser->pattern->attrs + parser->n_attrs;
    do {
        if (!dg_has_room(parser, parser->n_attrs, DG_MAX_ATTR_TERMS, "attributes"))
            return false;

        dg_attr_term *term = &parser->pattern->attrs[parser->n_attrs++];
        *term = (dg_attr_term){.variable = -1, .source.at = dg_skip_space(parser)};
        if (!parse_attr_name(parser, statement, &term->attr) ||
            !(dg_accept(parser, "=") || dg_expected(parser, "\"=\"")) ||
            !(dg_accept(parser, "$") ? dg_parse_variable(parser, &term->variable)
                                     : parse_attr_value(parser, &term->attr)))
            return false;
        term->source.length = (int)(parser->at - term->source.at);
        statement->n_attrs++;
    } while (dg_accept(parser, ","));
    return dg_accept(parser, ">") || dg_expected(parser, "\",\" or \">\"");
}
