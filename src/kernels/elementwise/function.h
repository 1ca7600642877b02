/* The functions that elementwise operators apply, in plain form: one element at a time. */
#ifndef DG_KERNELS_ELEMENTWISE_FUNCTION_H
#define DG_KERNELS_ELEMENTWISE_FUNCTION_H

#include <stdbool.h>
#include <stdint.h>

enum { DG_MAX_ARGUMENTS = 3 };

typedef enum dg_function {
    /* Of x */
    DG_FN_IDENTITY,
    DG_FN_ABS,
    DG_FN_NEG,
    DG_FN_SIGN,
    DG_FN_CEIL,
    DG_FN_FLOOR,
    DG_FN_ROUND,
    DG_FN_SQRT,
    DG_FN_HALF_POWER, /* pow(x, 1/2), which is no sqrt of -0 and of -infinity */
    DG_FN_RECIPROCAL,
    DG_FN_CUBE,
    DG_FN_EXP,
    DG_FN_EXPM1,
    DG_FN_LOG,
    DG_FN_LOG1P,
    DG_FN_ERF,
    DG_FN_SIN,
    DG_FN_COS,
    DG_FN_TAN,
    DG_FN_ASIN,
    DG_FN_ACOS,
    DG_FN_ATAN,
    DG_FN_SINH,
    DG_FN_COSH,
    DG_FN_TANH,
    DG_FN_ASINH,
    DG_FN_ACOSH,
    DG_FN_ATANH,
    DG_FN_TRUNC,
    DG_FN_EXP2,
    DG_FN_LOG2,
    DG_FN_LOG10,
    DG_FN_ERFC,
    DG_FN_ERFINV,
    DG_FN_LGAMMA,
    DG_FN_DIGAMMA,
    DG_FN_NOT,
    DG_FN_COMPLEMENT,
    DG_FN_IS_NAN,
    DG_FN_IS_INF, /* negative ones if alpha is not 0, and positive ones if beta is not */
    DG_FN_RELU,
    DG_FN_LEAKY_RELU,
    DG_FN_ELU,
    DG_FN_SELU, /* beta scales the result */
    DG_FN_CELU,
    DG_FN_SIGMOID,
    DG_FN_HARD_SIGMOID,
    DG_FN_HARD_SWISH,
    DG_FN_SOFTPLUS,
    DG_FN_SOFTSIGN,
    DG_FN_MISH,
    DG_FN_GELU,
    DG_FN_GELU_TANH,
    DG_FN_SWISH,
    DG_FN_THRESHOLDED_RELU,
    DG_FN_CLAMP,       /* between alpha and beta, neither of which is NaN */
    DG_FN_AFFINE,      /* alpha * x + beta */
    DG_FN_SCALED_TANH, /* alpha * tanh(beta * x) */
    DG_FN_SHRINK,      /* by alpha, where |x| is above beta */

    /* Of x and y */
    DG_FN_ADD,
    DG_FN_ADD_DIVIDE, /* (x + y) / alpha */
    DG_FN_SUB,
    DG_FN_MUL,
    DG_FN_DIV, /* this and the next two give 0 for an integer divisor of 0 */
    DG_FN_MOD, /* with the sign of y */
    DG_FN_REM, /* with the sign of x */
    DG_FN_POW,
    DG_FN_ATAN2,
    DG_FN_GCD,
    DG_FN_MIN,
    DG_FN_MAX,
    DG_FN_PRELU,
    DG_FN_AND,
    DG_FN_OR,
    DG_FN_XOR,
    DG_FN_SHIFT_LEFT,
    DG_FN_SHIFT_RIGHT,
    DG_FN_EQUAL,
    DG_FN_LESS,
    DG_FN_LESS_OR_EQUAL,

    /* Of x, y and z */
    DG_FN_CLIP,
    DG_FN_MUL_ADD, /* x * y + z */
    DG_FN_SELECT,  /* x ? y : z */

    DG_N_FUNCTIONS
} dg_function;

/* A function with its parameters. */
typedef struct dg_formula {
    dg_function function;
    float alpha, beta;
} dg_formula;

typedef struct dg_reals {
    double x, y, z;
    double alpha, beta;
} dg_reals;

/* Integers of any width, or bools, widened. Storing the result wraps it to its own width. */
typedef struct dg_integers {
    int64_t x, y, z;
    double alpha, beta;
    bool is_uint64; /* said of the last argument, since only a power mixes dtypes */
} dg_integers;

/* Each takes only the functions that ONNX defines for its kind of number. */
double dg_apply_to_reals(dg_function function, const dg_reals *v);
int64_t dg_apply_to_integers(dg_function function, const dg_integers *v);

static inline double dg_apply_formula(const dg_formula *formula, double x, double y, double z)
{
    return dg_apply_to_reals(formula->function,
                             &(dg_reals){x, y, z, formula->alpha, formula->beta});
}

#endif
