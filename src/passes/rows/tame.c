/* Which nodes give finite results for moderate rows. A NaN in a padded row would pass any mask, so
 * the padded rows of the others must be computed. */
#include "ops/elementwise/epilogue.h"
#include "ops/elementwise/steps.h"
#include "ops/matmul/product.h"
#include "passes/rows/planner.h"

static bool divides_by_constant(const dg_node *node, const dg_chain_step *step)
{
    int divisor = step->arguments[1];

    if (divisor >= DG_FIRST_RESULT)
        return false;
    return node->op == &dg_op_linear ? divisor >= DG_EPILOGUE_ROW
                                     : dg_input(node, divisor)->constant != NULL;
}

static bool is_tame_step(const dg_node *node, const dg_chain_step *step)
{
    static const dg_function wild[] = {
        DG_FN_SQRT,  DG_FN_RECIPROCAL, DG_FN_EXP,  DG_FN_EXPM1, DG_FN_LOG,    DG_FN_LOG1P,
        DG_FN_TAN,   DG_FN_ASIN,       DG_FN_ACOS, DG_FN_SINH,  DG_FN_COSH,   DG_FN_ACOSH,
        DG_FN_ATANH, DG_FN_MOD,        DG_FN_REM,  DG_FN_POW,   DG_FN_SELECT,
    };

    for (size_t i = 0; i < DG_COUNT(wild); i++) {
        if (step->formula.function == wild[i])
            return false;
    }
    return step->formula.function != DG_FN_DIV || divides_by_constant(node, step);
}

static bool is_tame_chain(const dg_node *node, const dg_chain *chain)
{
    for (int i = 0; chain && i < chain->n_steps; i++) {
        if (!is_tame_step(node, &chain->steps[i]))
            return false;
    }
    return true;
}

bool dg_is_product(const dg_node *node)
{
    return node->op->tuned == dg_product_tuned || node->op == &dg_op_fused_attention;
}

bool dg_is_tame(const dg_node *node)
{
    static const dg_op_def *const others[] = {
        &dg_op_cast,   &dg_op_swiglu,      &dg_op_geglu,        &dg_op_softmax,
        &dg_op_slice,  &dg_op_split,       &dg_op_concat,       &dg_op_transpose,
        &dg_op_gather, &dg_op_reduce_mean, &dg_op_fused_rotary, &dg_op_dequantize_linear,
    };
    static const dg_op_def *const norms[] = {
        &dg_op_layer_normalization, &dg_op_add_layer_norm, &dg_op_inplace_add_layer_norm,
        &dg_op_rms_normalization,   &dg_op_add_rms_norm,   &dg_op_inplace_add_rms_norm,
    };
    dg_chain chain;

    for (size_t i = 0; i < DG_COUNT(others); i++) {
        if (node->op == others[i])
            return true;
    }
    for (size_t i = 0; i < DG_COUNT(norms); i++) {
        if (node->op == norms[i])
            return dg_attr_float(node, "epsilon") > 0;
    }
    if (dg_is_product(node))
        return is_tame_chain(node, dg_steps_of(node));
    return dg_chain_of_node(node, &chain) ? is_tame_chain(node, &chain)
                                          : (node->op->flags & DG_OP_VIEW) != 0;
}
