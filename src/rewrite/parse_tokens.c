#include "rewrite/parser.h"

#include <math.h>
#include <string.h>

/* ---- Failures ---- */

bool dg_expected(const dg_parser *parser, const char *what)
{
    dg_fail(parser->err, DG_ERR_ARGUMENT, "expected %s", what);
    return false;
}

bool dg_has_room(const dg_parser *parser, int used, int most, const char *what)
{
    if (used >= most)
        dg_fail(parser->err, DG_ERR_ARGUMENT, "there may be at most %d %s", most, what);
    return used < most;
}

bool dg_unknown(dg_parser *parser, const dg_suggestion *suggestion, const char *kind,
                const char *at)
{
    dg_suggestion_fail(suggestion, kind, parser->err);
    parser->at = at;
    return false;
}

/* ---- Tokens ---- */

const char *dg_skip_space(dg_parser *parser)
{
    return parser->at += strspn(parser->at, DG_SPACE);
}

bool dg_accept(dg_parser *parser, const char *token)
{
    if (strncmp(dg_skip_space(parser), token, strlen(token)) != 0)
        return false;
    parser->at += strlen(token);
    return true;
}

bool dg_next_is(dg_parser *parser, const char *characters)
{
    return *dg_skip_space(parser) && strchr(characters, *parser->at);
}

bool dg_next_is_word(dg_parser *parser, const char *word)
{
    return strspn(dg_skip_space(parser), DG_LETTERS DG_DIGITS) == strlen(word) &&
           strncmp(parser->at, word, strlen(word)) == 0;
}

bool dg_next_is_number(dg_parser *parser)
{
    return dg_next_is(parser, DG_DIGITS "-") || dg_next_is_word(parser, "inf");
}

bool dg_next_is_call(dg_parser *parser)
{
    const char *end = dg_skip_space(parser);

    end += strspn(end, DG_LETTERS DG_DIGITS ".");
    end += strspn(end, DG_SPACE);
    return dg_next_is(parser, DG_LETTERS) && *end && strchr("(<|", *end);
}

bool dg_scan_word(dg_parser *parser, const char *characters, const char *what, dg_name word)
{
    if (!dg_next_is(parser, DG_LETTERS))
        return dg_expected(parser, what);

    size_t length = strspn(parser->at, characters);
    if (length > DG_MAX_NAME_LENGTH)
        return dg_has_room(parser, DG_MAX_NAME_LENGTH, DG_MAX_NAME_LENGTH, "characters in a name");
    memcpy(word, parser->at, length);
    word[length] = '\0';
    parser->at += length;
    return true;
}

bool dg_scan_number(dg_parser *parser, bool is_whole, double *number)
{
    const char *end;

    *number = dg_parse_double(dg_skip_space(parser), &end);
    if (end == parser->at || isnan(*number) ||
        (is_whole && (*number != floor(*number) || fabs(*number) > 0x1p53)))
        return dg_expected(parser, is_whole ? "an integer" : "a number");
    parser->at = end;
    return true;
}

bool dg_scan_list(dg_parser *parser, bool is_whole, int *first, int *count)
{
    dg_pattern *pattern = parser->pattern;

    if (!dg_accept(parser, "["))
        return dg_expected(parser, "a list, such as [0, 1]");
    *first = parser->n_listed;
    for (*count = 0; !dg_accept(parser, "]"); ++*count) {
        int i = parser->n_listed++;
        if (*count > 0 && !dg_accept(parser, ","))
            return dg_expected(parser, "\",\" or \"]\"");
        if (!dg_has_room(parser, i, DG_MAX_LISTED, "numbers in lists") ||
            !dg_scan_number(parser, is_whole, &pattern->numbers[i]))
            return false;
        pattern->ints[i] = is_whole ? (int64_t)pattern->numbers[i] : 0;
        pattern->floats[i] = (float)pattern->numbers[i];
    }
    return true;
}
