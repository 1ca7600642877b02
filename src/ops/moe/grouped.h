/* The family of grouped matrix products. A member says what part each of its inputs plays and which
 * forms it takes; grouped_form.c makes a dg_grouped of that, and grouped_run.c gives it the data.
 */
#ifndef DG_OPS_MOE_GROUPED_H
#define DG_OPS_MOE_GROUPED_H

#include "kernels/matmul/grouped.h"
#include "ops/cann.h"
#include "ops/sharding.h"

typedef enum dg_grouped_role {
    /* The dtypes of these choose the form, in this order. */
    DG_ROLE_X,
    DG_ROLE_WEIGHT,
    DG_ROLE_Y,
    DG_ROLE_WEIGHT_SCALE,
    DG_ROLE_X_SCALE,
    DG_ROLE_BIAS,
    DG_ROLE_OFFSET,

    DG_ROLE_GROUP_LIST,
    DG_ROLE_CHOICES, /* instead of the list: each token's experts, which give the rows by a sort */
    DG_ROLE_SHARED,
    DG_ROLE_FACTORS,
    DG_ROLE_ROW_INDEX,
    DG_ROLE_OUTPUT_ROWS,
    DG_ROLE_ADDEND,
    DG_ROLE_REFUSED, /* CANN has the input, but Dougong does not implement it */
} dg_grouped_role;

enum { DG_FORM_ROLES = DG_ROLE_OFFSET + 1 };

/* GroupedLinear's inputs, for the passes that build it. */
enum {
    DG_GROUPED_X,
    DG_GROUPED_B,
    DG_GROUPED_LIST,
    DG_GROUPED_CHOICES,
    DG_GROUPED_FACTORS,
    DG_GROUPED_SCALES,
    DG_GROUPED_ZERO_POINTS,
    DG_GROUPED_BIAS,
};

typedef enum dg_group_list_type {
    DG_LIST_OF_ENDS,
    DG_LIST_OF_SIZES,
    DG_LIST_OF_PAIRS, /* expert and size */
} dg_group_list_type;

/* In a form's set of dtypes: the input may be left out. */
#define DG_ABSENT DG_TYPE(DG_UNDEFINED)

typedef struct dg_grouped_form {
    dg_grouped_scaling scaling;
    dg_dtype_set dtypes[DG_FORM_ROLES];
} dg_grouped_form;

enum { DG_MAX_FIXED_ATTRS = 4 };

typedef struct dg_grouped_variant {
    dg_grouped_role roles[DG_MAX_PORTS];   /* of each input */
    const char *fixed[DG_MAX_FIXED_ATTRS]; /* attributes that must keep their defaults */
    bool takes_pairs;                      /* DG_LIST_OF_PAIRS */
    const dg_grouped_form *forms;
    int n_forms;
    /* Sets the epilogue, y's dtype and whatever else the attributes decide. */
    dg_status (*read_attrs)(const dg_infer *infer, dg_grouped *product);
    /* Once the form is chosen: sets the sizes, and checks every input but the group list. */
    dg_status (*read_shapes)(const dg_infer *infer, dg_grouped *product);
} dg_grouped_variant;

/* ---- grouped_form.c: from a node's attributes and types to its product. It reads no data. ---- */

/* The input that plays this part; -1 if the operator has none. */
int dg_grouped_port(const dg_op_def *op, dg_grouped_role role);
/* NULL if the role is not one of the product's arrays. */
dg_matrices *dg_grouped_array_of(dg_grouped *product, dg_grouped_role role);

/* Fills in all but the pointers and the groups. Sizes may be symbolic, and an array has strides
 * only if its type is static. It does not touch `infer->out`. */
dg_status dg_grouped_describe(const dg_infer *infer, dg_grouped *product);
dg_status dg_grouped_infer(const dg_infer *infer);

/* ---- grouped_shapes.c ---- */

/* NULL if the input is left out. */
const dg_type *dg_grouped_input(const dg_infer *infer, dg_grouped_role role);
/* DG_DIM_UNKNOWN if it is, or is not known to have this axis. */
dg_dim dg_grouped_dim(const dg_infer *infer, dg_grouped_role role, int axis);

/* Where the groups split K: the pairs of MX scales along it, with room for each group to restart.
 */
dg_dim dg_split_depth_blocks(dg_symbols *symbols, dg_dim k, dg_dim experts);

/* Fails unless the input is left out or might have one of the `shapes`, and takes its strides from
 * that one. Each is a word with a letter for each axis, as in "EN E1N"; grouped_shapes.c has the
 * letters. */
dg_status dg_grouped_expect(const dg_infer *infer, dg_grouped *product, dg_grouped_role role,
                            const char *shapes);
/* `read_shapes` for the members whose groups split the rows of x. */
dg_status dg_grouped_read_row_shapes(const dg_infer *infer, dg_grouped *product);

/* ---- grouped_sharding.c ---- */

void dg_build_grouped_rule(dg_sharding_rule *rule);

/* ---- grouped_run.c ---- */

dg_status dg_grouped_op_reference(const dg_run *run);
dg_status dg_grouped_op_tuned(const dg_run *run);
void dg_count_grouped(const dg_run *run, dg_work *work);
bool dg_grouped_weight_layout(const dg_node *node, int input, const dg_kernels *kernels,
                              dg_layout *layout);

/* On a rank that holds only some of the experts, the weight's mark is the number of its first one,
 * and the group list's mark the number of them all. The other experts' rows are in no group. */
void dg_localise_grouped(dg_local_node *local);
int64_t dg_first_own_expert(const dg_node *node);
dg_dim dg_count_listed_experts(const dg_node *node, const dg_grouped *product);

/* ---- grouped_inplace_add.c ---- */

/* The mark on QuantGroupedMatmulInplaceAdd's x1 and MX scale1: which of its first two axes comes
 * first. It is fixed at load; a node that has none is read K first. */
typedef enum dg_axis_order { DG_ORDER_UNDECIDED, DG_K_FIRST, DG_M_FIRST } dg_axis_order;

/* What the sizes alone prove about the order of one of those two inputs. */
dg_axis_order dg_axis_order_by_sizes(const dg_node *node, int input);

/* If a single node makes `value` by exchanging `axis` and the next one, that node's input; else
 * NULL. It is a Transpose, a TransposeD, or a Reshape where one of the two sizes is 1. */
dg_value *dg_swap_source(const dg_value *value, int axis);

#endif
