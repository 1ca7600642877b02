#include "ops/elementwise/steps.h"

#include "ops/elementwise/elementwise.h"

#include <math.h>

/* ---- Constants as parameters ---- */

/* A constant of shape [1, 1] gives a result of that rank, unless a tensor does so anyway. */
static bool may_set_rank(const dg_node *node, const dg_value *constant)
{
    for (int i = 0; i < node->n_inputs; i++) {
        const dg_value *other = dg_input(node, i);
        if (other && !other->constant && other->type.rank >= constant->type.rank)
            return false;
    }
    return constant->type.rank > 0;
}

/* NaN unless the value is an input, and a float32 constant that may become a parameter. */
static float number_at(const dg_node *node, int value)
{
    const dg_value *input = value < DG_FIRST_RESULT ? dg_input(node, value) : NULL;
    double scalar;

    if (!input || input->type.dtype != DG_FLOAT32 || !dg_value_scalar(input, &scalar) ||
        may_set_rank(node, input))
        return NAN;
    return (float)scalar;
}

bool dg_merge_steps(dg_chain_step *first, const dg_chain_step *second)
{
    dg_formula *scaling = &first->formula;
    const dg_formula *shift = &second->formula;

    if (scaling->function != DG_FN_AFFINE || scaling->beta != 0 || !signbit(scaling->beta) ||
        shift->function != DG_FN_AFFINE || shift->alpha != 1)
        return false;
    scaling->beta = shift->beta;
    return true;
}

/* ---- Nodes ---- */

/* Inference follows small integer tensors, which are usually sizes, and leaves nothing to run. */
static bool has_plain_types(const dg_node *node)
{
    const dg_type *y = &node->outputs[0]->type;

    for (int i = 0; i < node->n_inputs; i++) {
        const dg_value *input = dg_input(node, i);
        if (input && !dg_dtype_in(input->type.dtype, DG_TYPES_ORDINARY))
            return false;
    }
    return dg_dtype_in(y->dtype, DG_TYPES_ORDINARY) && !dg_type_holds_ints(y);
}

/* Its node reports an integer divisor of 0. */
static bool may_divide_by_zero(const dg_node *node)
{
    double divisor;

    return (node->op == &dg_op_div || node->op == &dg_op_mod) &&
           !dg_dtype_in(node->outputs[0]->type.dtype, DG_TYPES_FLOAT) &&
           (!dg_value_scalar(dg_input(node, 1), &divisor) || divisor == 0);
}

static void append_call(dg_chain *chain, const dg_node *node, dg_elementwise_call call,
                        dg_dtype dtype)
{
    float numbers[DG_MAX_ARGUMENTS] = {NAN, NAN, NAN};

    for (int i = 0; i < call.n_arguments; i++)
        numbers[i] = number_at(node, call.inputs[i]);
    dg_absorb_numbers(&call, numbers);

    dg_function function = call.formula.function;
    const char *name = function == DG_FN_AFFINE  ? "Affine"
                       : function == DG_FN_CLAMP ? "Clip"
                                                 : node->op->name;
    dg_chain_step step = {call.formula, call.n_arguments, .dtype = dtype, name};
    for (int i = 0; i < call.n_arguments; i++)
        step.arguments[i] = call.inputs[i];
    dg_chain_append(chain, &step);
}

static void append_fold(dg_chain *chain, const dg_node *node)
{
    for (int i = 1; i < node->n_inputs; i++) {
        int so_far = i == 1 ? 0 : DG_FIRST_RESULT + i - 2;
        append_call(chain, node, (dg_elementwise_call){dg_fold_formula(node, i), 2, {so_far, i}},
                    dg_fold_dtype(node, i));
    }
}

static bool is_recoding(const dg_op_def *op)
{
    return op == &dg_op_quantize_linear || op == &dg_op_dequantize_linear;
}

/* Only between float32 and bytes, with one constant scale and zero point. */
static void append_recoding(dg_chain *chain, const dg_node *node)
{
    enum { X, SCALE, ZERO_POINT };
    const bool quantises = node->op == &dg_op_quantize_linear;
    const dg_dtype from = dg_input(node, X)->type.dtype, to = node->outputs[0]->type.dtype;
    const dg_value *scale = dg_input(node, SCALE), *zero_point = dg_input(node, ZERO_POINT);
    double step, zero = 0;

    if ((quantises ? from : to) != DG_FLOAT32 || scale->type.dtype != DG_FLOAT32 ||
        !dg_dtype_in(quantises ? to : from, DG_TYPES_8BIT_INT) ||
        (quantises && dg_attr_int(node, "precision") != 0))
        return;
    if (dg_value_scalar(scale, &step) && step != 0 &&
        (!zero_point || dg_value_scalar(zero_point, &zero)))
        dg_chain_append(
            chain, &(dg_chain_step){
                       {DG_FN_IDENTITY, (float)step, (float)zero}, 1, {X}, to, node->op->name});
}

bool dg_ends_quantised(const dg_chain *chain)
{
    if (chain->n_steps == 0)
        return false;

    const dg_chain_step *last = &chain->steps[chain->n_steps - 1];
    return dg_is_recoding(last) && last->dtype != DG_FLOAT32;
}

const dg_chain *dg_steps_of(const dg_node *node)
{
    const dg_attr *steps = dg_find_attr(node, "steps");
    return steps ? steps->chain : NULL;
}

bool dg_has_steps(const dg_op_def *op)
{
    return op->is_formula || op == &dg_op_cast || is_recoding(op) || op == &dg_op_fused_elementwise;
}

bool dg_chain_of_node(const dg_node *node, dg_chain *chain)
{
    const dg_op_def *op = node->op;
    dg_dtype dtype = node->outputs[0]->type.dtype;

    *chain = (dg_chain){0};
    if (!dg_has_steps(op) || node->n_inputs > DG_MAX_CHAIN_INPUTS || !has_plain_types(node) ||
        may_divide_by_zero(node))
        return false;

    if (op == &dg_op_fused_elementwise) {
        *chain = *dg_steps_of(node);
    } else if (op == &dg_op_cast) {
        append_call(chain, node, (dg_elementwise_call){{DG_FN_IDENTITY}, 1}, dtype);
    } else if (is_recoding(op)) {
        append_recoding(chain, node);
    } else if (op->inputs[0].flags & DG_VARIADIC) {
        append_fold(chain, node);
    } else {
        dg_elementwise_call call = dg_call_of(node);
        if (op == &dg_op_pow) {
            const dg_value *exponent = dg_input(node, 1);
            dg_simplify_power(&call, dtype, dg_value_tensor(exponent));
            if (call.formula.function != DG_FN_POW && may_set_rank(node, exponent))
                return false;
        }
        append_call(chain, node, call, dtype);
    }
    return chain->n_steps > 0;
}
