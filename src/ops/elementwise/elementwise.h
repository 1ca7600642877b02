/* What the elementwise operators share. A member is a function of kernels/elementwise/function.h
 * and a schema.
 */
#ifndef DG_OPS_ELEMENTWISE_ELEMENTWISE_H
#define DG_OPS_ELEMENTWISE_ELEMENTWISE_H

#include "kernels/elementwise/elementwise.h"
#include "ops/sharding.h"

/* What a node computes: a formula of some of its inputs. */
typedef struct dg_elementwise_call {
    dg_formula formula;
    int n_arguments;
    int inputs[DG_MAX_ARGUMENTS]; /* which input each argument is */
} dg_elementwise_call;

/* An operator's `variant`. By default its inputs are the function's arguments, in order, and its
 * first two attributes are alpha and beta. */
typedef struct dg_elementwise_op {
    dg_function function;
    void (*adapt)(const dg_node *node,
                  dg_elementwise_call *call); /* optional: changes that default */
} dg_elementwise_op;

dg_elementwise_call dg_call_of(const dg_node *node);
/* Gives a common power of floats its own function. `exponent` is NULL if it is not known. */
void dg_simplify_power(dg_elementwise_call *call, dg_dtype dtype, const dg_tensor *exponent);
/* Makes parameters of the arguments of a float32 call that are numbers, where a function has them.
 * `numbers` has an entry for each argument, which is NaN for any other. */
void dg_absorb_numbers(dg_elementwise_call *call, const float *numbers);
/* Of Min, Max, Sum and Mean: how this input joins the result of those before it, and in what. */
dg_formula dg_fold_formula(const dg_node *node, int input);
dg_dtype dg_fold_dtype(const dg_node *node, int input);

/* The output has the broadcast shape. Its dtype is its port's, if that allows only one; else that
 * of the first input with the same letter. */
dg_status dg_elementwise_infer(const dg_infer *infer);
dg_status dg_elementwise_run_reference(const dg_run *run);
dg_status dg_elementwise_run_tuned(const dg_run *run);
dg_elementwise dg_elementwise_job(const dg_run *run, const dg_elementwise_call *call);

/* What can be proved of a call's elements, for an output of this type. */
dg_ints dg_follow_ints(dg_symbols *symbols, const dg_elementwise_call *call, const dg_operand *in,
                       const dg_type *out);
/* What an element becomes when it is cast to an integer dtype, or bool. */
dg_dim dg_follow_cast(const dg_symbols *symbols, dg_dim element, dg_dtype dtype);

/* Parts of a dg_op_def. */
// clang-format off
#define DG_TYPES_BOOL DG_TYPE(DG_BOOL)
#define DG_MAY_REUSE_EITHER (DG_MAY_REUSE_0 | DG_MAY_REUSE_1)
#define DG_APPLIES(...) .variant = &(const dg_elementwise_op){__VA_ARGS__}, .is_formula = true
#define DG_ELEMENTWISE_RUN .sharding = &dg_elementwise_sharding, \
    .reference = dg_elementwise_run_reference, .tuned = dg_elementwise_run_tuned
#define DG_ELEMENTWISE(...) DG_APPLIES(__VA_ARGS__), .infer = dg_elementwise_infer, DG_ELEMENTWISE_RUN
#define DG_UNARY_PORTS(dtypes) \
    .inputs = DG_PORTS({"X", dtypes, 'T'}), .outputs = DG_PORTS({"Y", dtypes, 'T', DG_MAY_REUSE_0})
#define DG_BINARY_PORTS(dtypes, out_dtypes) \
    .inputs = DG_PORTS({"A", dtypes, 'T'}, {"B", dtypes, 'T'}), \
    .outputs = DG_PORTS({"C", out_dtypes, 'T', DG_MAY_REUSE_EITHER})
// clang-format on

#endif
