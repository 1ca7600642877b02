/* The notation of patterns, results and formulas. A text is a list of statements:
 *
 *     "s = Softmax<axis=$a>(x); y = Log(Mul(s, 0.5))"
 *
 * - Calls nest. `Op` is the first operator of that name, and `com.microsoft.Op` or `ai.onnx.Op` a
 *   domain's own.
 * - A statement names its node's first output. `y, _, sum = Op(...)` names several outputs of one
 *   node, and `name = Op(...).3` one other.
 * - An attribute is a number, a list (`perm=[1, 0]`), a word or a quoted text (`approximate=tanh`),
 *   a dtype (`to=float16`), or a variable (`axis=$a`).
 * - An operand is a name, a call, a number, a list of numbers, a variable or `_`.
 *
 * As a pattern (match.h), the last statement is the root:
 *
 * - A name that no statement defines matches any value; a repeated name, the same value.
 * - Statements that define the same name are alternatives, tried in order. So are operators joined
 *   by `|`. `a = b` makes a the same value as b, which is how a node becomes optional.
 * - `#name` matches only a constant. A number matches a constant of one element with that value,
 *   to its dtype's precision, whose rank does not exceed the node's other inputs'. A variable binds
 *   the value of such a constant. A list matches a constant vector.
 * - `name?` may be left out, and `_` matches anything or nothing. `...` allows further inputs;
 *   without it there must be none.
 * - An attribute that the node lacks has its default, and one that the pattern does not name may
 *   have any value. A repeated variable matches the same value. An `axis` matches whichever end it
 *   is counted from.
 * - A commutative operator matches either way round.
 *
 * As a result or a formula (formula.h), the statements are built in order:
 *
 * - `_` leaves an input out, and so does `name?` if nothing is bound to it. A variable that was
 *   bound to an attribute that its node lacks leaves the attribute out.
 * - A number, list or variable as an operand is a constant. dg_constant_typing gives its dtype. */
#ifndef DG_REWRITE_PATTERN_H
#define DG_REWRITE_PATTERN_H

#include "graph/op.h"

/* Of one text. A nested call counts as a statement with a name. */
enum {
    DG_MAX_NAMES = 40,
    DG_MAX_NAME_LENGTH = 63,
    DG_MAX_STATEMENTS = 40,
    DG_MAX_CHOICES = 8,
    DG_MAX_VARIABLES = 24,
    DG_MAX_ATTR_TERMS = 64,
    DG_MAX_LISTED = 128, /* numbers in lists */
    DG_MAX_QUOTED = 512, /* bytes in attributes' texts */
};

typedef char dg_name[DG_MAX_NAME_LENGTH + 1];

/* A part of the text. */
typedef struct dg_excerpt {
    const char *at;
    int length;
} dg_excerpt;

typedef enum dg_term_kind {
    DG_TERM_NAME,
    DG_TERM_NUMBER,
    DG_TERM_ANYTHING,
    DG_TERM_LIST,
    DG_TERM_VARIABLE,
} dg_term_kind;

typedef struct dg_pattern_term {
    dg_term_kind kind;
    int name; /* an index into the pattern's names, or its variables */
    double number;
    const double *list;
    int count; /* of the list */
    bool is_optional, is_constant;
    dg_excerpt source;
} dg_pattern_term;

typedef struct dg_attr_term {
    dg_attr attr; /* for a variable, only the name and the kind */
    int variable; /* or -1 */
    dg_excerpt source;
} dg_attr_term;

/* One output of a call. Those of one call are neighbours, and differ only in `name` and `port`. */
typedef struct dg_statement {
    int name;
    const dg_op_def *ops[DG_MAX_CHOICES];
    int n_ops; /* 0 for `a = b`, where b is the only term */
    const dg_attr_term *attrs;
    int n_attrs;
    dg_pattern_term terms[DG_MAX_PORTS];
    int n_terms;
    bool allows_more_inputs;
    int port;
    int n_outputs;     /* that the call has at least */
    dg_excerpt source; /* from the first operator's name on; it tells the calls apart */
} dg_statement;

/* It points into itself and into its text, so neither may move. */
typedef struct dg_pattern {
    const char *text;
    dg_name names[DG_MAX_NAMES];
    bool is_defined[DG_MAX_NAMES], is_read[DG_MAX_NAMES];
    int n_names;
    dg_name variables[DG_MAX_VARIABLES];
    int n_variables;
    int root; /* the first name that the last statement defines */
    int n_statements;

    /* Only what is in use is initialised. */
    dg_statement statements[DG_MAX_STATEMENTS];
    dg_attr_term attrs[DG_MAX_ATTR_TERMS];
    double numbers[DG_MAX_LISTED];
    int64_t ints[DG_MAX_LISTED];
    float floats[DG_MAX_LISTED];
    char quoted[DG_MAX_QUOTED];
} dg_pattern;

/* Fails with the position, and the nearest name of an operator or attribute. */
dg_status dg_pattern_parse(dg_pattern *pattern, const char *text, dg_error *err);
/* The same with further operators, which end with NULL. `own_ops` may be NULL. */
dg_status dg_pattern_parse_with(dg_pattern *pattern, const char *text,
                                const dg_op_def *const *own_ops, dg_error *err);

/* -1 if the pattern has no such name, or variable. */
int dg_pattern_find(const dg_pattern *pattern, const char *name);
int dg_pattern_find_variable(const dg_pattern *pattern, const char *name);

/* Whether the name stands for a call within another, and so for nothing in any other text. */
static inline bool dg_is_nested_call(const dg_pattern *pattern, int name)
{
    return pattern->names[name][0] == '%';
}

/* Whether a text could spell it. */
bool dg_is_plain_name(const char *name);

/* The next output of the same call, or NULL. */
const dg_statement *dg_next_output(const dg_pattern *pattern, const dg_statement *statement);
const dg_statement *dg_first_output(const dg_pattern *pattern, const dg_statement *statement);

/* Fails with: statement 2, column 5 of "y = Lgo(s)": <text> */
dg_status dg_pattern_fail(const dg_pattern *pattern, const char *at, dg_error *err,
                          const char *format, ...) DG_PRINTF(4, 5);
/* Puts the same words in front of a failure that is already recorded. */
dg_status dg_fail_at(const dg_pattern *pattern, const char *at, dg_error *err);

#endif
