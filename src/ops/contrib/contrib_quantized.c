/* ONNX Runtime's short ways to write what its dynamic quantiser does. Each is read as the standard
 * operators that it stands for. */
#include "ops/contrib/contrib.h"

dg_value *dg_edit_scaled_product(dg_edit *edit, const dg_node_spec *integers, dg_value *a_scale,
                                 dg_value *b_scale, dg_value *bias)
{
    dg_value *scale =
        dg_edit_add(edit, &(dg_node_spec){&dg_op_mul,
                                          {dg_edit_as_dtype(edit, a_scale, DG_FLOAT32),
                                           dg_edit_as_dtype(edit, b_scale, DG_FLOAT32)}});
    dg_value *sums = dg_edit_as_dtype(edit, dg_edit_add(edit, integers), DG_FLOAT32);
    dg_value *y = dg_edit_add(edit, &(dg_node_spec){&dg_op_mul, {sums, scale}});

    if (bias)
        y = dg_edit_add(edit,
                        &(dg_node_spec){&dg_op_add, {y, dg_edit_as_dtype(edit, bias, DG_FLOAT32)}});
    return y;
}

static dg_value *expand_integer_to_float(dg_edit *edit, const dg_node *node)
{
    const dg_node_spec integers = {
        &dg_op_matmul_integer,
        {dg_input(node, 0), dg_input(node, 1), dg_input(node, 4), dg_input(node, 5)}};
    dg_value *y = dg_edit_scaled_product(edit, &integers, dg_input(node, 2), dg_input(node, 3),
                                         dg_input(node, 6));
    return dg_edit_as_dtype(edit, y, dg_input(node, 3)->type.dtype);
}

static dg_value *expand_dynamic(dg_edit *edit, const dg_node *node)
{
    dg_node *a = dg_edit_add_node(
        edit, &(dg_node_spec){&dg_op_dynamic_quantize_linear, {dg_input(node, 0)}, .n_outputs = 3});
    const dg_node_spec integers = {
        &dg_op_matmul_integer,
        {dg_output(a, 0), dg_input(node, 1), dg_output(a, 2), dg_input(node, 3)}};
    return dg_edit_scaled_product(edit, &integers, dg_output(a, 1), dg_input(node, 2),
                                  dg_input(node, 4));
}

const dg_op_def dg_op_matmul_integer_to_float = {
    .name = "MatMulIntegerToFloat",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "MatMulInteger, followed by a scale and a bias",
    .since_opset = 1,
    .inputs = DG_PORTS({"A", DG_TYPES_8BIT_INT, 'A'}, {"B", DG_TYPES_8BIT_INT, 'B'},
                       {"a_scale", DG_TYPES_AS_FLOAT32, 'S'}, {"b_scale", DG_TYPES_AS_FLOAT32, 'S'},
                       {"a_zero_point", DG_TYPES_8BIT_INT, 'A', DG_OPTIONAL},
                       {"b_zero_point", DG_TYPES_8BIT_INT, 'B', DG_OPTIONAL},
                       {"bias", DG_TYPES_AS_FLOAT32, 'S', DG_OPTIONAL}),
    .outputs = DG_PORTS({"Y", DG_TYPES_AS_FLOAT32}),
    .expand = expand_integer_to_float,
};

const dg_op_def dg_op_dynamic_quantize_matmul = {
    .name = "DynamicQuantizeMatMul",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "DynamicQuantizeLinear, and then MatMulIntegerToFloat",
    .since_opset = 1,
    .inputs = DG_PORTS({"A", DG_TYPE(DG_FLOAT32)}, {"B", DG_TYPES_8BIT_INT, 'B'},
                       {"b_scale", DG_TYPE(DG_FLOAT32)},
                       {"b_zero_point", DG_TYPES_8BIT_INT, 'B', DG_OPTIONAL},
                       {"bias", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"Y", DG_TYPE(DG_FLOAT32)}),
    .expand = expand_dynamic,
};
