/* Two products of one input, of which one gates the other. */
#include "passes/cpu/linear.h"
#include "passes/passes.h"

static bool are_gate_and_operand(dg_match *match)
{
    const dg_node *gate = dg_bound_node(match, "gate"), *up = dg_bound_node(match, "up");
    return gate != up && dg_is_linear_layer(gate) && dg_is_linear_layer(up) && !dg_steps_of(up);
}

static bool weights_are_alike(dg_match *match)
{
    if (!dg_layers_are_alike(dg_bound_node(match, "gate"), dg_bound_node(match, "up")))
        return dg_refuse(match,
                         "the weights differ in their order or their blocks, or the products "
                         "quantise their input differently");
    const dg_type *gate = dg_bound_type(match, "b_gate"), *up = dg_bound_type(match, "b_up");
    bool are_records = dg_describe_product(dg_bound_node(match, "gate")).weights->quant;
    if (are_records ? gate->dims[0] != up->dims[0]
                    : gate->dtype != up->dtype || !dg_shapes_provably_equal(gate, up))
        return dg_refuse(match, "the weights are %s and %s", dg_type_text(NULL, gate).text,
                         dg_type_text(NULL, up).text);
    return true;
}

static const dg_guard linear_layers = {
    NULL, are_gate_and_operand,
    "Both matmuls give float32, and have a constant weight matrix in any format. They have no "
    "scale or residual, and any bias is a constant. Only the gate has fused steps."};
static const dg_guard alike_weights = {
    "alike-weights", weights_are_alike,
    "The two weights have the same dtype, shape, axis order and block size. Both matmuls quantise "
    "the input in the same way."};

static void fuse_gate(dg_edit *edit, const dg_match *match)
{
    dg_node *pair[] = {dg_bound_node(match, "gate"), dg_bound_node(match, "up")};
    dg_node_spec spec = dg_spec_of_layers(pair, 2);

    dg_replace_root(edit, match, &spec);
}

static const dg_rule rules[] = {{
    .name = "gate",
    .pattern = "gate = MatMul|Linear(a, b_gate, ...); up = MatMul|Linear(a, b_up, ...);"
               "y = Mul(gate, up)",
    .result = "y = Linear(a, b_gate, _, _, _, _, _, _, b_up, ...)",
    .guards = {&linear_layers, &alike_weights, &dg_guard_private, &dg_guard_no_control_edges},
    .rewrite = fuse_gate,
}};

const dg_pass dg_pass_matmul_gate = {
    .name = "matmul-gate",
    .summary =
        "Fuses the two matmuls of a gated linear unit, such as SwiGLU or GeGLU, into one node",
    .changed =
        "Linear computes a block of the gate's columns, applies the activation, and multiplies it "
        "by the same block of the other matmul. The gate never leaves the CPU's cache.",
    .kept = "Each weight stays a separate constant, so neither is copied.",
    .never = "Two matmuls are not fused if they have different inputs, if either result has other "
             "readers, or if the Mul broadcasts.",
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};
