/* What the parts of the pass file's reader share. */
#ifndef DG_PASSES_FILE_READER_H
#define DG_PASSES_FILE_READER_H

#include "passes/file/pass_file.h"
#include "rewrite/function.h"
#include "rewrite/needs.h"
#include "target/document.h"

typedef struct dg_pass_reader {
    dg_arena *arena;
    const dg_op_def *const *ops; /* the users' own, as far as they have been read */
    dg_error *err;
} dg_pass_reader;

/* ---- texts.c ---- */

/* For dg_json_key. A label is a short name on one line, without commas. */
bool dg_json_is_label(const json_t *json);
bool dg_json_is_statements(const json_t *json);
bool dg_json_is_entries(const json_t *json);

#define DG_TAKES_LABEL "a name of at most 100 bytes, without commas or control characters"
#define DG_TAKES_TEXT "a text without control characters"
#define DG_TAKES_STATEMENTS DG_TAKES_TEXT ", or a list of those"
#define DG_TAKES_ENTRIES "a list of 1 to 256 objects"

/* Checks the keys, of which the first `n_required` must be there. */
dg_status dg_check_entry(json_t *json, const dg_json_key *keys, int n_required, dg_error *err);
/* Puts `kind "name"`, or else the entry's number, in front of the failure. */
dg_status dg_fail_within_entry(const json_t *json, const char *kind, size_t index, dg_error *err);
/* Fails if an entry before this one of the list has its name. */
dg_status dg_check_name_is_new(const json_t *list, size_t index, dg_error *err);

/* The key's text on one line, or its list as statements. NULL if the key is absent. */
dg_status dg_read_text(const dg_pass_reader *reader, const json_t *json, const char *key,
                       const char **text);
/* Parses the key's statements, and refuses the operators that are not for users. */
dg_status dg_read_statements(const dg_pass_reader *reader, const json_t *json, const char *key,
                             dg_pattern *parsed);
/* Fails, with the nearest one, unless the text has this name. */
dg_status dg_require_name(const dg_pattern *text, const char *name, dg_error *err);
/* Fails unless each variable of the formula is given in a kind that fits its uses. `kind_of` gives
 * 0 for one that is not given. */
dg_status dg_check_variables(const dg_pattern *formula,
                             dg_attr_kind (*kind_of)(const void *context, const char *name),
                             const void *context, bool widens_ints, dg_error *err);

/* ---- read_rule.c, read_guards.c and read_operator.c ---- */

dg_status dg_read_rule(const dg_pass_reader *reader, json_t *json, dg_rule *rule);
/* Conditions on the pattern's names and variables. */
dg_status dg_read_rule_needs(const dg_pass_reader *reader, json_t *json, const dg_pattern *pattern,
                             dg_needs **needs);
/* `guards` may be NULL. The rule gets those that every rule needs too. */
dg_status dg_read_guards(const dg_pass_reader *reader, json_t *guards, const dg_pattern *pattern,
                         const dg_pattern *result, dg_rule *rule);
/* Of a pattern: 0 if it has no such variable. One that binds an operand counts as an int. */
dg_attr_kind dg_bound_kind(const void *context, const char *variable);
dg_status dg_read_operator(const dg_pass_reader *reader, json_t *json, dg_defined_op *function);

#endif
