/* Building the statements of a text into a graph: a rule's result, or an operator's formula.
 * pattern.h has the notation. */
#ifndef DG_REWRITE_FORMULA_H
#define DG_REWRITE_FORMULA_H

#include "graph/edit.h"
#include "rewrite/pattern.h"

/* What a text's names and variables stand for, by their indices in it. */
typedef struct dg_arguments {
    dg_value *values[DG_MAX_NAMES];
    dg_attr variables[DG_MAX_VARIABLES];  /* the name does not count; a kind of 0 means absent */
    const char *node_names[DG_MAX_NAMES]; /* for a call, by its first output; NULL: the cursor's */
    /* Likewise, or NULL: a node whose marks it keeps, on the inputs that they share. */
    const dg_node *predecessors[DG_MAX_NAMES];
    const double *unrounded; /* the float variables with all their digits; or NULL */
} dg_arguments;

/* Fails, with the position, unless the text can be built: it has nothing that only a pattern may,
 * defines each name once and before its uses, and gives its operators what they require. No
 * operator may have one of the `impure` flags. */
dg_status dg_check_formula(const dg_pattern *formula, unsigned impure, dg_error *err);

/* Adds the nodes of a checked text at the cursor, and spells shorthand out. The caller gives the
 * variables and the values that the text does not define, and gets those that it does. */
void dg_build_formula(dg_edit *edit, const dg_pattern *formula, dg_arguments *arguments);

/* The first of float32, int64 and any other that the set has. */
dg_dtype dg_usual_dtype(dg_dtype_set dtypes);

/* The dtype of a constant operand is that of another operand: one that the operator requires to
 * have the same, or else the first named one that can have no dtype which this port lacks. Failing
 * that, it is the usual one of those that the port takes. */
typedef struct dg_typing {
    int like; /* an operand, or -1 */
    dg_dtype dtype;
} dg_typing;

dg_typing dg_constant_typing(const dg_statement *statement, const dg_op_def *op, int operand);

/* Adds the constant that a number, list or variable stands for. Fails if an integer dtype does not
 * hold it. */
dg_value *dg_build_constant(dg_edit *edit, const dg_pattern_term *term,
                            const dg_arguments *arguments, dg_dtype dtype);
/* The name of the pattern that this name of its result replaces, or -1. One that the result reads
 * itself is only a step of it, unless it is the root's. */
int dg_replaced_name(const dg_pattern *pattern, const dg_pattern *result, int name);

/* The attribute that a term sets. It has no name if it is to be left out. */
dg_attr dg_attr_of_term(const dg_attr_term *term, const dg_arguments *arguments);
/* How many outputs the statement's node has. */
int dg_count_call_outputs(const dg_statement *statement, const dg_op_def *op);

/* Fails, with the position, if the operator cannot have that many operands or outputs. */
dg_status dg_check_call(const dg_pattern *text, const dg_statement *statement, const dg_op_def *op,
                        dg_error *err);

#endif
