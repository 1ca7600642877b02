/* The parts of the notation's parser, a recursive descent. Each function that reads gives false
 * once it has recorded a failure. */
#ifndef DG_REWRITE_PARSER_H
#define DG_REWRITE_PARSER_H

#include "base/suggest.h"
#include "rewrite/pattern.h"

#define DG_SPACE " \t\r\n"
#define DG_DIGITS "0123456789"
#define DG_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"

typedef struct dg_parser {
    dg_pattern *pattern;
    const dg_op_def *const *own_ops;
    const char *at;
    int n_attrs, n_listed, n_quoted, depth;
    dg_error *err;
} dg_parser;

/* ---- parse_tokens.c ---- */

bool dg_expected(const dg_parser *parser, const char *what);
bool dg_has_room(const dg_parser *parser, int used, int most, const char *what);
bool dg_unknown(dg_parser *parser, const dg_suggestion *suggestion, const char *kind,
                const char *at);

const char *dg_skip_space(dg_parser *parser);
/* These five record nothing. */
bool dg_accept(dg_parser *parser, const char *token);
bool dg_next_is(dg_parser *parser, const char *characters);
bool dg_next_is_word(dg_parser *parser, const char *word);
bool dg_next_is_number(dg_parser *parser);
bool dg_next_is_call(dg_parser *parser);

bool dg_scan_word(dg_parser *parser, const char *characters, const char *what, dg_name word);
bool dg_scan_number(dg_parser *parser, bool is_whole, double *number);
/* Gives the numbers in all three of the pattern's pools, from `*first` on. */
bool dg_scan_list(dg_parser *parser, bool is_whole, int *first, int *count);

/* ---- parse.c and parse_attrs.c ---- */

/* Each starts after its sign: `$` or `<`. */
bool dg_parse_variable(dg_parser *parser, int *index);
bool dg_parse_attrs(dg_parser *parser, dg_statement *statement);

#endif
