/* Logic on bools, and on the bits of integers. */
#include "ops/elementwise/elementwise.h"

#include <string.h>

const dg_op_def dg_op_not = {
    .name = "Not",
    .summary = "Logical not",
    .since_opset = 1,
    DG_UNARY_PORTS(DG_TYPES_BOOL),
    DG_ELEMENTWISE(DG_FN_NOT),
};

const dg_op_def dg_op_and = {
    .name = "And",
    .summary = "Logical and",
    .since_opset = 7,
    DG_BINARY_PORTS(DG_TYPES_BOOL, DG_TYPES_BOOL),
    .flags = DG_OP_COMMUTATIVE,
    DG_ELEMENTWISE(DG_FN_AND),
};

const dg_op_def dg_op_or = {
    .name = "Or",
    .summary = "Logical or",
    .since_opset = 7,
    DG_BINARY_PORTS(DG_TYPES_BOOL, DG_TYPES_BOOL),
    .flags = DG_OP_COMMUTATIVE,
    DG_ELEMENTWISE(DG_FN_OR),
};

const dg_op_def dg_op_xor = {
    .name = "Xor",
    .summary = "Logical exclusive or",
    .since_opset = 7,
    DG_BINARY_PORTS(DG_TYPES_BOOL, DG_TYPES_BOOL),
    .flags = DG_OP_COMMUTATIVE,
    DG_ELEMENTWISE(DG_FN_XOR),
};

const dg_op_def dg_op_bitwise_not = {
    .name = "BitwiseNot",
    .summary = "Inverts every bit",
    .since_opset = 18,
    DG_UNARY_PORTS(DG_TYPES_INTEGER),
    DG_ELEMENTWISE(DG_FN_COMPLEMENT),
};

const dg_op_def dg_op_bitwise_and = {
    .name = "BitwiseAnd",
    .summary = "Bitwise and",
    .since_opset = 18,
    DG_BINARY_PORTS(DG_TYPES_INTEGER, DG_TYPES_INTEGER),
    .flags = DG_OP_COMMUTATIVE,
    DG_ELEMENTWISE(DG_FN_AND),
};

const dg_op_def dg_op_bitwise_or = {
    .name = "BitwiseOr",
    .summary = "Bitwise or",
    .since_opset = 18,
    DG_BINARY_PORTS(DG_TYPES_INTEGER, DG_TYPES_INTEGER),
    .flags = DG_OP_COMMUTATIVE,
    DG_ELEMENTWISE(DG_FN_OR),
};

const dg_op_def dg_op_bitwise_xor = {
    .name = "BitwiseXor",
    .summary = "Bitwise exclusive or",
    .since_opset = 18,
    DG_BINARY_PORTS(DG_TYPES_INTEGER, DG_TYPES_INTEGER),
    .flags = DG_OP_COMMUTATIVE,
    DG_ELEMENTWISE(DG_FN_XOR),
};

static void adapt_bit_shift(const dg_node *node, dg_elementwise_call *call)
{
    if (strcmp(dg_attr_string(node, "direction"), "RIGHT") == 0)
        call->formula.function = DG_FN_SHIFT_RIGHT;
}

static dg_status infer_bit_shift(const dg_infer *infer)
{
    if (dg_check_choice(infer, "direction", (const char *[]){"LEFT", "RIGHT", NULL}) != DG_OK)
        return infer->err->status;
    return dg_elementwise_infer(infer);
}

const dg_op_def dg_op_bit_shift = {
    .name = "BitShift",
    .summary = "Shifts bits to the left or to the right",
    .since_opset = 11,
    .inputs = DG_PORTS({"X", DG_TYPES_INTEGER, 'T'}, {"Y", DG_TYPES_INTEGER, 'T'}),
    .outputs = DG_PORTS({"Z", DG_TYPES_INTEGER, 'T', DG_MAY_REUSE_EITHER}),
    .attrs = DG_ATTRS({DG_STRING("direction", ""), DG_REQUIRED}),
    DG_APPLIES(DG_FN_SHIFT_LEFT, adapt_bit_shift),
    .infer = infer_bit_shift,
    DG_ELEMENTWISE_RUN,
};
