/* A target's support table: a row for each operator that is not simply allowed. */
#ifndef DG_TARGET_SUPPORT_H
#define DG_TARGET_SUPPORT_H

#include "target/target.h"
#include "tensor/dtype.h"

typedef enum dg_test {
    DG_TEST_DTYPES,
    DG_TEST_NOT_DTYPES,
    DG_TEST_DTYPE_OF,
    DG_TEST_FORMATS,
    DG_TEST_MIN_LAST_AXIS_BYTES,
    DG_TEST_READ,
    DG_TEST_CONSTANT,
    DG_TEST_RANKS,
    DG_TEST_SHAPE,
    DG_TEST_SHAPE_OF,
    DG_TEST_BROADCASTS_TO,
    DG_TEST_VALUES, /* the only one whose subject is an attribute */
} dg_test;

typedef struct dg_condition {
    const char *subject; /* the name of a port or an attribute */
    dg_test test;
    const struct json_t *operand; /* of the kind that the test takes */
    dg_dtype_set dtypes;          /* the operand, if it lists dtypes */
} dg_condition;

typedef struct dg_conditions {
    dg_condition *at;
    size_t count;
} dg_conditions;

/* A node that meets all of `when` must meet all of `needs`. */
typedef struct dg_limit {
    dg_conditions when, needs;
    bool only_warns;
    const char *note; /* or NULL */
} dg_limit;

typedef struct dg_support_row {
    const char *name;
    dg_support support;
    dg_limit *limits;
    size_t n_limits;
} dg_support_row;

/* NULL if the target has no row of that name. */
const dg_support_row *dg_target_row(const dg_target *target, const char *name);

/* "yes", "no" or "unknown" */
const char *dg_support_name(dg_support support);
/* "w is FRACTAL_NZ when w is int8", for one condition that the limit needs. */
dg_text dg_need_text(const dg_limit *limit, const dg_condition *need);

/* The port that the condition compares its subject with, or NULL. */
const char *dg_other_subject(const dg_condition *condition);

/* The value of a key "needs". The conditions refer to it. */
dg_status dg_read_needs(struct json_t *subjects, dg_arena *arena, dg_conditions *needs,
                        dg_error *err);

/* Checks the "operators" of the target's description, and fills in its rows from them. */
dg_status dg_read_support_table(dg_target *target, dg_error *err);

#endif
