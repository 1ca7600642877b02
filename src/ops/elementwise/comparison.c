/* Comparisons and other tests, and Where, which acts on their results. */
#include "ops/elementwise/elementwise.h"

static void swap_arguments(const dg_node *node, dg_elementwise_call *call)
{
    (void)node;
    call->inputs[0] = 1;
    call->inputs[1] = 0;
}

const dg_op_def dg_op_equal = {
    .name = "Equal",
    .summary = "A == B",
    .since_opset = 7,
    DG_BINARY_PORTS(DG_TYPES_ORDINARY, DG_TYPES_BOOL),
    .flags = DG_OP_COMMUTATIVE,
    DG_ELEMENTWISE(DG_FN_EQUAL),
};

const dg_op_def dg_op_less = {
    .name = "Less",
    .summary = "A < B",
    .since_opset = 7,
    DG_BINARY_PORTS(DG_TYPES_NUMBER, DG_TYPES_BOOL),
    DG_ELEMENTWISE(DG_FN_LESS),
};

const dg_op_def dg_op_less_or_equal = {
    .name = "LessOrEqual",
    .summary = "A <= B",
    .since_opset = 12,
    DG_BINARY_PORTS(DG_TYPES_NUMBER, DG_TYPES_BOOL),
    DG_ELEMENTWISE(DG_FN_LESS_OR_EQUAL),
};

const dg_op_def dg_op_greater = {
    .name = "Greater",
    .summary = "A > B",
    .since_opset = 7,
    DG_BINARY_PORTS(DG_TYPES_NUMBER, DG_TYPES_BOOL),
    DG_ELEMENTWISE(DG_FN_LESS, swap_arguments),
};

const dg_op_def dg_op_greater_or_equal = {
    .name = "GreaterOrEqual",
    .summary = "A >= B",
    .since_opset = 12,
    DG_BINARY_PORTS(DG_TYPES_NUMBER, DG_TYPES_BOOL),
    DG_ELEMENTWISE(DG_FN_LESS_OR_EQUAL, swap_arguments),
};

const dg_op_def dg_op_is_nan = {
    .name = "IsNaN",
    .summary = "Whether x is NaN",
    .since_opset = 9,
    .inputs = DG_PORTS({"X", DG_TYPES_FLOAT}),
    .outputs = DG_PORTS({"Y", DG_TYPES_BOOL}),
    DG_ELEMENTWISE(DG_FN_IS_NAN),
};

const dg_op_def dg_op_is_inf = {
    .name = "IsInf",
    .summary = "Whether x is infinite",
    .since_opset = 10,
    .inputs = DG_PORTS({"X", DG_TYPES_FLOAT}),
    .outputs = DG_PORTS({"Y", DG_TYPES_BOOL}),
    .attrs = DG_ATTRS({DG_INT("detect_negative", 1)}, {DG_INT("detect_positive", 1)}),
    DG_ELEMENTWISE(DG_FN_IS_INF),
};

const dg_op_def dg_op_where = {
    .name = "Where",
    .summary = "X where the condition holds, and Y elsewhere",
    .since_opset = 9,
    .inputs = DG_PORTS({"condition", DG_TYPES_BOOL}, {"X", DG_TYPES_ORDINARY, 'T'},
                       {"Y", DG_TYPES_ORDINARY, 'T'}),
    .outputs = DG_PORTS({"output", DG_TYPES_ORDINARY, 'T', DG_MAY_REUSE_EITHER}),
    DG_ELEMENTWISE(DG_FN_SELECT),
};
