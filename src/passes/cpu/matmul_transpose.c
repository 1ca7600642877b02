/* A Transpose of the last two axes, before a matrix product. */
#include "passes/cpu/linear.h"
#include "passes/passes.h"

static bool swaps_last_two_axes(dg_match *match)
{
    return dg_require_swap_of_last_axes(match, "moved");
}

static const dg_guard last_two_axes = {"last-two-axes", swaps_last_two_axes,
                                       "The Transpose swaps the last two axes and moves no other."};

static bool operands_are_floats(dg_match *match)
{
    const dg_node *product = dg_bound_node(match, "product");

    return !dg_describe_product(product).weights->quant && !dg_input(product, DG_PRODUCT_SCALES) &&
           !dg_input(product, DG_PRODUCT_A_SCALE) &&
           !dg_dtype_in(dg_input(product, DG_PRODUCT_A)->type.dtype, DG_TYPES_8BIT_INT);
}

static const dg_guard unquantised = {NULL, operands_are_floats, "Neither operand is quantised."};

static void absorb(dg_edit *edit, const dg_match *match, int operand, const char *flag,
                   bool was_set)
{
    dg_node_spec spec = dg_linear_spec(dg_bound_node(match, "product"));

    spec.in[operand] = dg_input(dg_bound_node(match, "moved"), 0);
    dg_spec_set_attr(&spec, (dg_attr)DG_INT(flag, !was_set));
    dg_replace_root(edit, match, &spec);
}

static void absorb_left(dg_edit *edit, const dg_match *match)
{
    absorb(edit, match, 0, "transpose_a", dg_matched_product(match).transpose_a);
}

static void absorb_right(dg_edit *edit, const dg_match *match)
{
    absorb(edit, match, 1, "transpose_b", dg_matched_product(match).transpose_b);
}

static const dg_rule rules[] = {
    {
        .name = "left",
        .pattern = "moved = Transpose(a); product = MatMul|Linear(moved, b, ...)",
        .result = "product = Linear(a, b, ...)",
        .guards = {&unquantised, &dg_guard_float32, &dg_guard_matrices, &last_two_axes,
                   &dg_guard_no_control_edges},
        .rewrite = absorb_left,
    },
    {
        .name = "right",
        .pattern = "moved = Transpose(b); product = MatMul|Linear(a, moved, ...)",
        .result = "product = Linear(a, b, ...)",
        .guards = {&unquantised, &dg_guard_float32, &dg_guard_matrices, &last_two_axes,
                   &dg_guard_no_control_edges},
        .rewrite = absorb_right,
    },
};

const dg_pass dg_pass_matmul_transpose = {
    .name = "matmul-transpose",
    .summary = "Lets a matmul read a transposed operand without a copy",
    .changed = "The Transpose becomes a flag of the matmul. A transposed weight is packed directly "
               "from the file.",
    .kept = "The Transpose stays if something else reads it.",
    .never = "A Transpose that moves a batch axis is not fused. The pass also skips a matmul that "
             "has a vector as an operand or is not float32.",
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};
