/* The state of a row that is being interpreted: its names, their values, and the graph so far.
 *
 * A failure sticks in the plan. From then on every function gives nothing. */
#ifndef ACL_INTERPRETER_SCOPE_H
#define ACL_INTERPRETER_SCOPE_H

#include "dougong/formula.h"
#include "interpreter/table.h"

enum value_kind { NOTHING, INT, REAL, DTYPE, TEXT, SEQUENCE, TENSOR };

struct value {
    enum value_kind kind;
    dg_dtype dtype;  /* of a tensor; of a number, that which it has as an operand */
    uint64_t origin; /* a bit for each parameter that it comes from */
    int64_t i;       /* an int; a dtype; a sequence's length; a computed tensor, in the builder */
    union {
        double f;
        const char *text;
        struct value *items;
        struct given *given; /* NULL for a computed tensor */
        struct row_writer *writer;
    };
};

/* One of the caller's tensors. */
struct given {
    struct tensor tensor;
    bool is_turned; /* the caller sees the transpose of `tensor`, which is NZ */
    bool is_input;  /* of the builder */
    int64_t value;  /* there */
};

enum { MAX_BOUND_NAMES = 192, MAX_ITEMS = 1 << 16 };

struct scope {
    struct plan *plan;
    const struct parameter *parameters;
    struct chunk *memory;

    dg_builder *builder;
    struct value inputs; /* the caller's tensors, in the builder's order */
    struct value outputs, row_writers;
    bool has_returned;
    int n_names;
    struct slot {
        uint16_t name;
        bool is_assigned, is_growing;
        struct value value;
    } slots[MAX_BOUND_NAMES];
};

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares `child_` */
#define FOR_CHILDREN(child_, parent)                                                \
    for (const struct node *child_ = child_of(parent); (child_)->code != CODE_NONE; \
         (child_) = next_of(child_))
/* NOLINTEND(bugprone-macro-parentheses) */

static inline const struct node *child_of(const struct node *node)
{
    return &table_nodes[node->child];
}

static inline const struct node *next_of(const struct node *node)
{
    return &table_nodes[node->next];
}

static inline bool is_ok(const struct scope *scope)
{
    return plan_is_ok(scope->plan);
}

/* ---- scope.c ---- */

/* Memory that lasts until scope_release. NULL after a failure. */
void *scope_allocate(struct scope *scope, size_t bytes);
void scope_release(struct scope *scope);
/* A name that was never bound has nothing. */
struct slot *slot_of(struct scope *scope, uint16_t name);
void assign(struct scope *scope, uint16_t name, struct value value);
/* Fails after the names of the parameters in `origin`, and gives nothing. */
struct value blame(struct scope *scope, uint64_t origin, aclnnStatus status, const char *format,
                   ...) PRINTF(4, 5);

struct value int_value(int64_t i);
struct value real_value(double f);
struct value dtype_value(dg_dtype dtype);
/* Its items are nothing. It is empty after a failure. */
struct value new_sequence(struct scope *scope, int64_t length);
/* For a sequence that only this function has filled. */
void append(struct scope *scope, struct value *sequence, struct value item);
struct value sequence_of_ints(struct scope *scope, const int64_t *ints, int64_t length);

bool is_number(struct value value);
double real_of(struct value number);
bool is_true(struct value value);
/* Adds it to a message. */
void print_value(struct scope *scope, struct value value, dg_error *message);

/* ---- expressions.c ---- */

struct value evaluate(struct scope *scope, const struct node *node);
/* Fails, and gives an empty one, if it is none. Nothing counts as empty. */
struct value as_sequence(struct scope *scope, struct value value);

/* ---- graph.c ---- */

/* A number is of rank 0. */
dg_descriptor describe(struct scope *scope, struct value value);
/* A number stays one, and a sequence has each item cast. */
struct value cast(struct scope *scope, struct value value, dg_dtype dtype);
void apply_formula(struct scope *scope, const struct node *formula);
void store(struct scope *scope, struct value value, struct value out);

/* ---- write_rows.c ---- */

/* Their stages follow that of the graph. */
void add_row_writers(struct scope *scope);

/* ---- statements.c ---- */

void perform(struct scope *scope, const struct node *statement);

#endif
