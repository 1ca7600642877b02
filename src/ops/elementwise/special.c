/* The functions that aclnn has and ONNX lacks, where no formula of others is as good. */
#include "ops/elementwise/elementwise.h"

#define SPECIAL(op_name, text, function)                                                 \
    .name = (op_name), .domain = DG_DOMAIN_DOUGONG, .summary = (text), .since_opset = 1, \
    DG_ELEMENTWISE(function)

const dg_op_def dg_op_trunc = {
    SPECIAL("Trunc", "Rounds towards zero", DG_FN_TRUNC),
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
};

const dg_op_def dg_op_exp2 = {
    SPECIAL("Exp2", "Raises 2 to the power of x", DG_FN_EXP2),
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
};

const dg_op_def dg_op_log2 = {
    SPECIAL("Log2", "The logarithm to base 2", DG_FN_LOG2),
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
};

const dg_op_def dg_op_log10 = {
    SPECIAL("Log10", "The logarithm to base 10", DG_FN_LOG10),
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
};

const dg_op_def dg_op_erfc = {
    SPECIAL("Erfc", "Computes 1 - erf(x), accurately for large x", DG_FN_ERFC),
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
};

const dg_op_def dg_op_erfinv = {
    SPECIAL("Erfinv", "The inverse error function", DG_FN_ERFINV),
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
};

const dg_op_def dg_op_lgamma = {
    SPECIAL("Lgamma", "The logarithm of the gamma function's magnitude", DG_FN_LGAMMA),
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
};

const dg_op_def dg_op_digamma = {
    SPECIAL("Digamma", "The derivative of Lgamma", DG_FN_DIGAMMA),
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
};

const dg_op_def dg_op_atan2 = {
    SPECIAL("Atan2", "The angle of the point (B, A)", DG_FN_ATAN2),
    DG_BINARY_PORTS(DG_TYPES_FLOAT, DG_TYPES_FLOAT),
};

const dg_op_def dg_op_gcd = {
    SPECIAL("Gcd", "The greatest common divisor", DG_FN_GCD),
    DG_BINARY_PORTS(DG_TYPES_INTEGER, DG_TYPES_INTEGER),
};
