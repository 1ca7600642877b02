/* Mathematical functions of one number. */
#include "ops/elementwise/elementwise.h"

const dg_op_def dg_op_abs = {
    .name = "Abs",
    .summary = "The absolute value",
    .since_opset = 6,
    DG_UNARY_PORTS(DG_TYPES_NUMBER),
    DG_ELEMENTWISE(DG_FN_ABS),
};

const dg_op_def dg_op_neg = {
    .name = "Neg",
    .summary = "The negation",
    .since_opset = 6,
    DG_UNARY_PORTS(DG_TYPES_FLOAT | DG_TYPES_SIGNED),
    DG_ELEMENTWISE(DG_FN_NEG),
};

const dg_op_def dg_op_sign = {
    .name = "Sign",
    .summary = "The sign: -1, 0 or 1",
    .since_opset = 9,
    DG_UNARY_PORTS(DG_TYPES_NUMBER),
    DG_ELEMENTWISE(DG_FN_SIGN),
};

const dg_op_def dg_op_ceil = {
    .name = "Ceil",
    .summary = "Rounds up",
    .since_opset = 6,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    DG_ELEMENTWISE(DG_FN_CEIL),
};

const dg_op_def dg_op_floor = {
    .name = "Floor",
    .summary = "Rounds down",
    .since_opset = 6,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    DG_ELEMENTWISE(DG_FN_FLOOR),
};

const dg_op_def dg_op_round = {
    .name = "Round",
    .summary = "Rounds to the nearest whole number, and ties to the even one",
    .since_opset = 11,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    DG_ELEMENTWISE(DG_FN_ROUND),
};

const dg_op_def dg_op_sqrt = {
    .name = "Sqrt",
    .summary = "The square root",
    .since_opset = 6,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    DG_ELEMENTWISE(DG_FN_SQRT),
};

const dg_op_def dg_op_reciprocal = {
    .name = "Reciprocal",
    .summary = "Computes 1 / x",
    .since_opset = 6,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    DG_ELEMENTWISE(DG_FN_RECIPROCAL),
};

const dg_op_def dg_op_exp = {
    .name = "Exp",
    .summary = "The exponential",
    .since_opset = 6,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    DG_ELEMENTWISE(DG_FN_EXP),
};

const dg_op_def dg_op_expm1 = {
    .name = "Expm1",
    .summary = "Computes exp(x) - 1, accurately near 0",
    .since_opset = 29,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    DG_ELEMENTWISE(DG_FN_EXPM1),
};

const dg_op_def dg_op_log1p = {
    .name = "Log1p",
    .summary = "Computes log(1 + x), accurately near 0",
    .since_opset = 29,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    DG_ELEMENTWISE(DG_FN_LOG1P),
};

const dg_op_def dg_op_log = {
    .name = "Log",
    .summary = "The natural logarithm",
    .since_opset = 6,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    DG_ELEMENTWISE(DG_FN_LOG),
};

const dg_op_def dg_op_erf = {
    .name = "Erf",
    .summary = "The error function",
    .since_opset = 9,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    DG_ELEMENTWISE(DG_FN_ERF),
};

const dg_op_def dg_op_sin = {
    .name = "Sin",
    .summary = "The sine",
    .since_opset = 7,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    DG_ELEMENTWISE(DG_FN_SIN),
};

const dg_op_def dg_op_cos = {
    .name = "Cos",
    .summary = "The cosine",
    .since_opset = 7,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    DG_ELEMENTWISE(DG_FN_COS),
};

const dg_op_def dg_op_tan = {
    .name = "Tan",
    .summary = "The tangent",
    .since_opset = 7,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    DG_ELEMENTWISE(DG_FN_TAN),
};

const dg_op_def dg_op_asin = {
    .name = "Asin",
    .summary = "The inverse sine",
    .since_opset = 7,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    DG_ELEMENTWISE(DG_FN_ASIN),
};

const dg_op_def dg_op_acos = {
    .name = "Acos",
    .summary = "The inverse cosine",
    .since_opset = 7,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    DG_ELEMENTWISE(DG_FN_ACOS),
};

const dg_op_def dg_op_atan = {
    .name = "Atan",
    .summary = "The inverse tangent",
    .since_opset = 7,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    DG_ELEMENTWISE(DG_FN_ATAN),
};

const dg_op_def dg_op_sinh = {
    .name = "Sinh",
    .summary = "The hyperbolic sine",
    .since_opset = 9,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    DG_ELEMENTWISE(DG_FN_SINH),
};

const dg_op_def dg_op_cosh = {
    .name = "Cosh",
    .summary = "The hyperbolic cosine",
    .since_opset = 9,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    DG_ELEMENTWISE(DG_FN_COSH),
};

const dg_op_def dg_op_tanh = {
    .name = "Tanh",
    .summary = "The hyperbolic tangent",
    .since_opset = 6,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    DG_ELEMENTWISE(DG_FN_TANH),
};

const dg_op_def dg_op_asinh = {
    .name = "Asinh",
    .summary = "The inverse hyperbolic sine",
    .since_opset = 9,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    DG_ELEMENTWISE(DG_FN_ASINH),
};

const dg_op_def dg_op_acosh = {
    .name = "Acosh",
    .summary = "The inverse hyperbolic cosine",
    .since_opset = 9,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    DG_ELEMENTWISE(DG_FN_ACOSH),
};

const dg_op_def dg_op_atanh = {
    .name = "Atanh",
    .summary = "The inverse hyperbolic tangent",
    .since_opset = 9,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    DG_ELEMENTWISE(DG_FN_ATANH),
};
