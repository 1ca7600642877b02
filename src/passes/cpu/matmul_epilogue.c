/* Linear is steps(alpha * a@b + bias). The rules absorb those parts in that order. */
#include "graph/transaction.h"
#include "passes/cpu/chain.h"
#include "passes/cpu/linear.h"
#include "passes/passes.h"

enum { IN_BIAS = DG_PRODUCT_C, IN_RESIDUAL = DG_PRODUCT_RESIDUAL };

static bool product_is_bare(dg_match *match)
{
    const dg_node *product = dg_bound_node(match, "product");
    return !dg_input(product, IN_BIAS) && !dg_steps_of(product);
}

static const dg_guard bare_product = {NULL, product_is_bare,
                                      "The matmul has no bias or fused steps yet."};

static bool is_row_of(const dg_type *addend, const dg_type *product)
{
    return dg_spans_last_axes(addend, product, product->rank - 1);
}

/* ---- Gemm ---- */

static bool gemm_addend_fits(dg_match *match)
{
    const dg_value *c = dg_bound(match, "c");
    const dg_type *y = dg_bound_type(match, "y");

    if (c && !is_row_of(&c->type, y) && !dg_shapes_provably_equal(&c->type, y))
        return dg_refuse(match, "c has shape %s, neither one row nor the whole of %s",
                         dg_bound_shape_text(match, "c").text,
                         dg_bound_shape_text(match, "y").text);
    return true;
}

static bool gemm_adds_row(const dg_match *match)
{
    return dg_bound(match, "c") && is_row_of(dg_bound_type(match, "c"), dg_bound_type(match, "y"));
}

static bool gemm_residual_is_unscaled(dg_match *match)
{
    float beta = dg_attr_float(dg_match_root(match), "beta");

    if (dg_bound(match, "c") && !gemm_adds_row(match) && beta != 1)
        return dg_refuse(match, "c is a whole matrix, and beta is %g, not 1", beta);
    return true;
}

static const dg_guard gemm_addend = {
    "addend-shape", gemm_addend_fits,
    "c is absent, is a single row as wide as the result, or has the result's shape."};
static const dg_guard unit_beta = {"unit-beta", gemm_residual_is_unscaled,
                                   "c is absent or a single row, or else beta is 1."};

static void lower_gemm(dg_edit *edit, const dg_match *match)
{
    static const dg_chain_step add_residual = {
        {DG_FN_ADD}, 2, {DG_EPILOGUE_SUM, DG_EPILOGUE_RESIDUAL}, DG_FLOAT32, "Add"};
    dg_chain steps = {0};
    const dg_node *gemm = dg_match_root(match);
    bool has_bias = gemm_adds_row(match);
    dg_node_spec spec = {
        .op = &dg_op_linear,
        .in = {dg_bound(match, "a"), dg_bound(match, "b")},
        .attrs = {DG_INT("transpose_a", dg_attr_int(gemm, "transA") != 0),
                  DG_INT("transpose_b", dg_attr_int(gemm, "transB") != 0),
                  DG_FLOAT("alpha", dg_attr_float(gemm, "alpha")),
                  DG_FLOAT("beta", has_bias ? dg_attr_float(gemm, "beta") : 1)},
    };

    spec.in[has_bias ? IN_BIAS : IN_RESIDUAL] = dg_bound(match, "c");
    if (spec.in[IN_RESIDUAL]) {
        dg_chain_append(&steps, &add_residual);
        dg_spec_set_attr(&spec, (dg_attr)DG_STEPS("steps", &steps));
    }
    dg_replace_root(edit, match, &spec);
}

static bool gemm_has_matrices(dg_match *match)
{
    return dg_bound_type(match, "a")->rank == 2 && dg_bound_type(match, "b")->rank == 2;
}

static const dg_guard known_ranks = {NULL, gemm_has_matrices, "a and b are known to have rank 2."};

/* ---- Scale ---- */

static double combined_alpha(const dg_match *match)
{
    return dg_matched_product(match).alpha *
           dg_scale_factor(dg_match_root(match), dg_bound(match, "scale"));
}

static bool scale_is_scalar(dg_match *match)
{
    return dg_require_scalar(match, "scale", "product") &&
           dg_require_normal_scale(match, combined_alpha(match));
}

static const dg_guard scalar_scale = {
    "scalar-scale", scale_is_scalar,
    "The scale is a scalar. Multiplied by alpha, it is finite and not 0."};

static void absorb_scale(dg_edit *edit, const dg_match *match)
{
    dg_node_spec spec = dg_linear_spec(dg_bound_node(match, "product"));

    dg_spec_set_attr(&spec, (dg_attr)DG_FLOAT("alpha", (float)combined_alpha(match)));
    dg_replace_root(edit, match, &spec);
}

/* ---- Bias ---- */

static bool addend_is_row(dg_match *match)
{
    return is_row_of(dg_bound_type(match, "bias"), dg_bound_type(match, "product"));
}

static const dg_guard row_addend = {NULL, addend_is_row,
                                    "The bias is a single row, as wide as the result."};

static void absorb_bias(dg_edit *edit, const dg_match *match)
{
    dg_node_spec spec = dg_linear_spec(dg_bound_node(match, "product"));

    spec.in[IN_BIAS] = dg_bound(match, "bias");
    dg_replace_root(edit, match, &spec);
}

/* ---- Any other steps ---- */

static bool no_scale_or_bias_follows(dg_match *match)
{
    const dg_value *product = dg_bound(match, "product");
    const dg_use *use = product->uses;
    double scale;

    if (!product_is_bare(match) || !dg_has_one_use(product) || !use->node || use->index > 1)
        return true;

    const dg_op_def *op = use->node->op;
    const dg_value *other = dg_input(use->node, 1 - use->index);
    if (op == &dg_op_add)
        return !is_row_of(&other->type, &product->type);
    return !(op == &dg_op_mul || (op == &dg_op_div && use->index == 0)) ||
           !dg_value_scalar(other, &scale);
}

static const dg_guard steps_are_next = {
    NULL, no_scale_or_bias_follows, "No scale or bias follows that the matmul could still absorb."};

static void absorb_steps(dg_edit *edit, const dg_match *match)
{
    dg_node_spec spec = dg_linear_spec(dg_match_root(match));

    dg_absorb_steps(edit, match, &spec, DG_LINEAR_EPILOGUE_PORTS);
}

/* ---- A Reshape in the way, as exporters put one after a Gemm ---- */

/* A 0 in the target's second place copies the number of columns, and a has another. */
static bool may_copy_columns(const dg_match *match)
{
    const dg_ints *target = &dg_bound(match, "shape")->ints;

    if (dg_bound_type(match, "view")->rank == 2 ||
        dg_attr_int(dg_bound_node(match, "view"), "allowzero"))
        return false;
    return !target->known || target->at[1] == 0 || target->at[1] == DG_DIM_UNKNOWN;
}

static bool view_regroups_rows(dg_match *match)
{
    const dg_type *a = dg_bound_type(match, "a"), *product = dg_bound_type(match, "product");
    const dg_type *view = dg_bound_type(match, "view");

    if (a->rank != 2 || product->rank != 2 || view->rank < 2 || dg_matched_product(match).steps ||
        dg_matched_product(match).transpose_a || !dg_dtype_in(a->dtype, DG_TYPES_FLOAT))
        return false;

    dg_dim k = a->dims[1], n = product->dims[1];
    return dg_dim_is_number(k) && dg_dim_is_number(n) && k > 0 && n > 0 &&
           view->dims[view->rank - 1] == n && dg_bound_type(match, "shape")->rank == 1 &&
           !may_copy_columns(match);
}

static bool only_view_reads_product(dg_match *match)
{
    return dg_require_private(match, dg_bound(match, "product"));
}

static const dg_guard regroups_rows = {
    NULL, view_regroups_rows,
    "The matmul is of two matrices with fixed numbers of columns, and it has no fused steps. a is "
    "neither quantised nor transposed. The Reshape keeps the last axis, and does not copy its size "
    "to another axis."};
static const dg_guard private_product = {"private", only_view_reads_product,
                                         "Only the Reshape reads the matmul's result."};

static void reshape_first(dg_edit *edit, const dg_match *match)
{
    dg_node_spec product = dg_linear_spec(dg_bound_node(match, "product"));
    dg_node_spec reshape = dg_spec_of(dg_bound_node(match, "view"));
    dg_value *a = dg_bound(match, "a");

    edit->cursor = dg_bound_node(match, "view");
    reshape.in[0] = a;
    reshape.in[1] = dg_edit_shape_ending_in(edit, reshape.in[1], -1, &a->type.dims[1], 1);
    product.in[DG_PRODUCT_A] = dg_edit_add(edit, &reshape);
    dg_edit_replace(edit, dg_bound(match, "view"), dg_edit_add(edit, &product));
    dg_edit_touch(edit, dg_match_root(match)); /* for the other rules to try */
}

#define PRODUCT "product = MatMul|Linear(a, b, ...);"
#define FUSED "y = Linear(a, b, ...)"

static const dg_rule rules[] = {
    {
        .name = "gemm",
        .pattern = "y = Gemm(a, b, c?)",
        .result = "y = Linear(a, b, c?)",
        .guards = {&known_ranks, &dg_guard_float32, &unit_beta, &gemm_addend,
                   &dg_guard_no_control_edges},
        .rewrite = lower_gemm,
    },
    {
        .name = "scale",
        .pattern = PRODUCT "y = Mul|Div(product, #scale)",
        .result = FUSED,
        .guards = {&bare_product, &dg_guard_float32, &dg_guard_matrices, &scalar_scale,
                   &dg_guard_private, &dg_guard_no_control_edges},
        .rewrite = absorb_scale,
    },
    {
        .name = "bias",
        .pattern = PRODUCT "y = Add(product, bias)",
        .result = "y = Linear(a, b, bias, ...)",
        .guards = {&bare_product, &row_addend, &dg_guard_float32, &dg_guard_matrices,
                   &dg_guard_sole_reader, &dg_guard_no_control_edges},
        .rewrite = absorb_bias,
    },
    {
        .name = "steps",
        .pattern = "product = MatMul|Linear(a, b, ...)",
        .result = "product = Linear(a, b, ...)",
        .guards = {&steps_are_next, &dg_guard_steps_follow, &dg_guard_float32, &dg_guard_matrices,
                   &dg_guard_no_control_edges, &dg_guard_steps_fit, &dg_guard_steps_are_private},
        .rewrite = absorb_steps,
    },
    {
        .name = "view",
        .pattern = "product = MatMul|Linear(a, b, ...); view = Reshape(product, shape);"
                   "y = Add|Relu|Gelu|Tanh|Sigmoid|Swish|HardSwish(view, _)",
        .result = "rows = Reshape(a, _); view = Linear(rows, b, ...);"
                  "y = Add|Relu|Gelu|Tanh|Sigmoid|Swish|HardSwish(view, ...)",
        .guards = {&regroups_rows, &dg_guard_float32, &private_product, &dg_guard_no_control_edges},
        .rewrite = reshape_first,
    },
};

const dg_pass dg_pass_matmul_epilogue = {
    .name = "matmul-epilogue",
    .summary = "Fuses a scale, a bias and the elementwise nodes that follow a matmul into it",
    .details = "The rule `steps` fuses the longest chain that it can. The chain may hold "
               "activations, a residual, and arithmetic with scalars or per-column values, in any "
               "order. A value may be read twice within the chain.",
    .changed = "Linear computes `steps(alpha * a@b + beta * bias)` on each tile of the result "
               "while it is in the CPU's cache. Any of the parts may be missing. The epilogue is "
               "the same for every weight format.",
    .kept = "The steps are applied in their original order.",
    .never = "Nothing is fused into a matmul whose result has other readers, that has a vector as "
             "an operand, or that is not float32. An operand that broadcasts in any other way than "
             "as a row is not fused. A Mul that may combine two matmuls of the same input is left "
             "for matmul-gate.",
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};
