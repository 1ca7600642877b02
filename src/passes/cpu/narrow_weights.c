/* A float16 or bfloat16 weight of a float32 computation need never be widened as a whole. */
#include "passes/cpu/linear.h"
#include "passes/moe/experts.h"
#include "passes/passes.h"

static bool cast_widens(dg_match *match)
{
    return dg_dtype_in(dg_bound_type(match, "narrow")->dtype, DG_TYPES_HALF) &&
           dg_bound_type(match, "wide")->dtype == DG_FLOAT32;
}

static const dg_guard widening = {NULL, cast_widens,
                                  "The Cast is from float16 or bfloat16 to float32."};

static void absorb_cast(dg_edit *edit, const dg_match *match)
{
    dg_node_spec spec = dg_linear_spec(dg_bound_node(match, "product"));

    spec.in[DG_PRODUCT_B] = dg_bound(match, "narrow");
    dg_replace_root(edit, match, &spec);
}

static void absorb_cast_in_experts(dg_edit *edit, const dg_match *match)
{
    dg_node_spec spec = dg_grouped_linear_spec(dg_match_root(match));

    spec.in[DG_GROUPED_B] = dg_bound(match, "narrow");
    dg_replace_root(edit, match, &spec);
}

static const dg_rule rules[] = {
    {
        .name = "product",
        .pattern = "wide = Cast(narrow); product = MatMul|Linear(a, wide, ...)",
        .result = "product = Linear(a, narrow, ...)",
        .guards = {&widening, &dg_guard_matrices, &dg_guard_no_control_edges},
        .rewrite = absorb_cast,
    },
    {
        .name = "experts",
        .pattern = "wide = Cast(narrow); y = GroupedMatmul|GroupedLinear(a, wide, ...)",
        .result = "y = GroupedLinear(a, narrow, ...)",
        .guards = {&widening, &dg_guard_no_control_edges},
        .rewrite = absorb_cast_in_experts,
    },
    {
        .name = "table",
        .pattern = "wide = Cast<to=$to>(narrow); y = Gather<axis=$axis>(wide, indices)",
        .result = "rows = Gather<axis=$axis>(narrow, indices); y = Cast<to=$to>(rows)",
        .guards = {&widening, &dg_guard_no_control_edges},
    },
};

const dg_pass dg_pass_narrow_weights = {
    .name = "narrow-weights",
    .summary = "Lets a float32 matmul or Gather read a float16 or bfloat16 weight directly",
    .changed = "A matmul converts each block of the weight to float32 when it needs it, and a "
               "Gather converts only the rows that it selects. The weight takes half the memory, "
               "and half the time to read.",
    .kept = "The results are the same bit for bit. The Cast stays if something else reads it.",
    .never = "A Cast of the left operand is not fused, and neither is a Cast between other dtypes. "
             "The pass also skips a matmul that has a vector as an operand.",
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};
