/* A rule's pattern, parsed. pass.h describes the notation. */
#ifndef DG_REWRITE_PATTERN_H
#define DG_REWRITE_PATTERN_H

#include "graph/op.h"

enum {
    DG_MAX_NAMES = 40,
    DG_MAX_NAME_LENGTH = 39,
    DG_MAX_STATEMENTS = 40,
    DG_MAX_CHOICES = 8,
};

typedef enum dg_term_kind { DG_TERM_NAME, DG_TERM_NUMBER, DG_TERM_ANYTHING } dg_term_kind;

typedef struct dg_pattern_term {
    dg_term_kind kind;
    int name; /* an index into the pattern's names */
    double number;
    bool is_optional, is_constant;
} dg_pattern_term;

typedef struct dg_statement {
    int name;
    const dg_op_def *ops[DG_MAX_CHOICES];
    int n_ops; /* 0 for `a = b`, where b is the only term */
    dg_pattern_term terms[DG_MAX_PORTS];
    int n_terms;
    bool allows_more_inputs;
    int port;
} dg_statement;

typedef struct dg_pattern {
    char names[DG_MAX_NAMES][DG_MAX_NAME_LENGTH + 1];
    bool is_defined[DG_MAX_NAMES];
    int n_names;
    dg_statement statements[DG_MAX_STATEMENTS];
    int n_statements;
    int root; /* the name that the last statement defines */
} dg_pattern;

dg_status dg_pattern_parse(dg_pattern *pattern, const char *text, dg_error *err);

/* -1 if the pattern has no such name. */
int dg_pattern_find(const dg_pattern *pattern, const char *name);

#endif
