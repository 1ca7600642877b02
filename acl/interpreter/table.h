/* The table of APIs, as tools/aclnn compiles it from acl/table/. docs/internals/aclnn-table.md has
 * its language. */
#ifndef ACL_INTERPRETER_TABLE_H
#define ACL_INTERPRETER_TABLE_H

#include "plan.h"

/* What a node does with its text, its number and its children, in their order. */
enum code {
    CODE_NONE,

    /* Statements */
    CODE_BLOCK,   /* statements... */
    CODE_BRANCH,  /* condition, block, block */
    CODE_FOR,     /* the text's name takes each item of: list; block */
    CODE_LET,     /* to the text's name: value */
    CODE_APPEND,  /* likewise */
    CODE_REQUIRE, /* or fail with the number as status: condition, message's parts... */
    CODE_PROMOTE, /* by the number's rule: names..., of which those with a number have no say */
    CODE_FORMULA, /* the text, with the three below... */
    CODE_OPERAND, /* the text's name */
    CODE_HOLE,    /* the text's variable is: value */
    CODE_RESULT,  /* the formula's name is the text; its child has the row's name */
    CODE_RETURN,

    /* Expressions that choose which of their children to evaluate */
    CODE_NAME,
    CODE_INT,
    CODE_REAL, /* the number indexes table_reals */
    CODE_TEXT,
    CODE_LIST,
    CODE_AND,
    CODE_OR,
    CODE_CHOICE,        /* condition, value, value */
    CODE_COMPREHENSION, /* the text's name takes each item of: list; condition, value */
    CODE_CALL,          /* the number indexes table_functions */
};

struct node {
    uint16_t code, text;
    int32_t number;
    uint32_t child, next; /* 0 if there is none */
};

enum parameter_kind {
    PARAMETER_TENSOR,
    PARAMETER_LIST,
    PARAMETER_SCALAR,
    PARAMETER_SCALARS,
    PARAMETER_INTS,
    PARAMETER_FLOATS,
    PARAMETER_BOOLS,
    PARAMETER_INT,
    PARAMETER_REAL,
    PARAMETER_DTYPE,
    PARAMETER_STRING,
};

/* Names index table_texts, where 0 is none. */
struct parameter {
    uint16_t label;  /* the header's name for it */
    uint16_t name;   /* the row's */
    uint16_t result; /* the name whose last value is written to it */
    uint8_t kind;
    bool is_optional;
};

struct api {
    uint32_t first_parameter, body;
    uint8_t n_parameters;
    bool is_foreach;
};

enum { MAX_PARAMETERS = 64 };

union argument {
    const void *pointer;
    int64_t i;
    double f;
};

struct scope;
struct value;
typedef struct value function(struct scope *scope, const struct value *arguments);

extern const struct node table_nodes[];
extern const char *const table_texts[];
extern const double table_reals[];
extern function *const table_functions[];
extern const struct parameter table_parameters[];
extern const uint16_t name_of_dtype, name_of_index; /* "T" and "index" */

/* Checks the arguments and adds the row's stages to the plan. */
void interpret(struct plan *plan, const struct api *api, const union argument *arguments);
/* The whole first phase of a row that calls no C function. */
aclnnStatus first_phase(const char *name, const struct api *api, const union argument *arguments,
                        uint64_t *workspaceSize, aclOpExecutor **executor);

#endif
