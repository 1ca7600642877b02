/* Linear is activation(alpha * a@b + bias) + residual. Each rule absorbs one step. */
#include "graph/transaction.h"
#include "passes/cpu/linear.h"
#include "passes/passes.h"

enum { IN_BIAS = DG_PRODUCT_C, IN_RESIDUAL = DG_PRODUCT_RESIDUAL };

/* In the order in which they apply. */
typedef enum step { STEP_SCALE, STEP_BIAS, STEP_ACTIVATION, STEP_RESIDUAL } step;

static const char *const step_names[] = {"a scale", "a bias", "an activation", "a residual"};

static step last_step(const dg_match *match)
{
    const dg_node *matmul = dg_bound_node(match, "product");

    if (dg_input(matmul, IN_RESIDUAL))
        return STEP_RESIDUAL;
    if (dg_matched_product(match).activation != DG_ACTIVATION_NONE)
        return STEP_ACTIVATION;
    return dg_input(matmul, IN_BIAS) ? STEP_BIAS : STEP_SCALE;
}

/* Only scales may repeat. */
static bool require_room_for(dg_match *match, step next)
{
    step last = last_step(match);

    if (last != STEP_SCALE && last >= next)
        return dg_refuse(match, "the product already has %s, which %s can't follow",
                         step_names[last], step_names[next]);
    return true;
}

static bool is_row_of(const dg_type *addend, const dg_type *product)
{
    return dg_spans_last_axes(addend, product, product->rank - 1);
}

static bool require_row_or_whole(dg_match *match, const char *addend, const char *product)
{
    const dg_type *part = dg_bound_type(match, addend), *whole = dg_bound_type(match, product);

    if (!is_row_of(part, whole) && !dg_shapes_provably_equal(part, whole))
        return dg_refuse(match, "%s has shape %s, neither one row nor the whole of %s", addend,
                         dg_bound_shape_text(match, addend).text,
                         dg_bound_shape_text(match, product).text);
    return true;
}

/* ---- Gemm ---- */

static bool gemm_addend_fits(dg_match *match)
{
    return !dg_bound(match, "c") || require_row_or_whole(match, "c", "y");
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

static const dg_guard gemm_addend = {"addend-shape", gemm_addend_fits,
                                     "c is absent, one row of the product, or has its shape."};
static const dg_guard unit_beta = {"unit-beta", gemm_residual_is_unscaled,
                                   "c is absent or one row, or else beta is 1."};

static void lower_gemm(dg_edit *edit, const dg_match *match)
{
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

static bool has_room_for_scale(dg_match *match)
{
    return last_step(match) == STEP_SCALE;
}

static const dg_guard scale_order = {NULL, has_room_for_scale,
                                     "The product has no bias, activation or residual yet."};
static const dg_guard scalar_scale = {
    "scalar-scale", scale_is_scalar,
    "The scale is one number, and its product with alpha is finite and not 0."};

static void absorb_scale(dg_edit *edit, const dg_match *match)
{
    dg_node_spec spec = dg_linear_spec(dg_bound_node(match, "product"));

    dg_spec_set_attr(&spec, (dg_attr)DG_FLOAT("alpha", (float)combined_alpha(match)));
    dg_replace_root(edit, match, &spec);
}

/* ---- Bias and residual ---- */

static bool addend_fits(dg_match *match)
{
    return require_row_or_whole(match, "addend", "product");
}

/* The addend of a product that has one row could be either: it is the bias while there is room. */
static step addend_step(const dg_match *match)
{
    const dg_type *addend = dg_bound_type(match, "addend");
    const dg_type *product = dg_bound_type(match, "product");

    if (!dg_shapes_provably_equal(addend, product))
        return STEP_BIAS;
    return is_row_of(addend, product) && last_step(match) < STEP_BIAS ? STEP_BIAS : STEP_RESIDUAL;
}

static bool has_room_for_addend(dg_match *match)
{
    return require_room_for(match, addend_step(match));
}

static const dg_guard addend_shape = {
    "addend-shape", addend_fits,
    "The addend is one row of the product (a bias), or provably has its shape (a residual)."};
static const dg_guard addend_order = {
    "order", has_room_for_addend,
    "A bias comes before the activation and the residual, and there is one of each at most."};

static void absorb_addend(dg_edit *edit, const dg_match *match)
{
    dg_node_spec spec = dg_linear_spec(dg_bound_node(match, "product"));

    spec.in[addend_step(match) == STEP_BIAS ? IN_BIAS : IN_RESIDUAL] = dg_bound(match, "addend");
    dg_replace_root(edit, match, &spec);
}

/* ---- Activation ---- */

static bool has_room_for_activation(dg_match *match)
{
    return require_room_for(match, STEP_ACTIVATION);
}

/* The Sigmoid of a SiLU is for that rule to judge. */
static bool is_not_gate(dg_match *match)
{
    const dg_value *y = dg_bound(match, "y"), *product = dg_bound(match, "product");
    const dg_node *reader = dg_has_one_use(y) ? y->uses->node : NULL;

    return !reader || reader->op != &dg_op_mul ||
           (dg_input(reader, 0) != product && dg_input(reader, 1) != product);
}

static const dg_guard activation_order = {"order", has_room_for_activation,
                                          "The product has no activation or residual yet."};
static const dg_guard not_gate = {NULL, is_not_gate, "The Sigmoid is not part of a SiLU."};

static void absorb_activation(dg_edit *edit, const dg_match *match)
{
    dg_node_spec spec = dg_linear_spec(dg_bound_node(match, "product"));

    dg_spec_set_attr(&spec, (dg_attr)DG_STRING("activation", dg_matched_activation(match)));
    dg_replace_root(edit, match, &spec);
}

static bool swish_is_silu(dg_match *match)
{
    float alpha = dg_attr_float(dg_match_root(match), "alpha");
    return alpha == 1 || dg_refuse(match, "alpha is %g, not 1", alpha);
}

static const dg_guard unit_alpha = {"unit-alpha", swish_is_silu, "Swish's alpha is 1."};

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

    if (a->rank != 2 || product->rank != 2 || view->rank < 2 || last_step(match) > STEP_BIAS ||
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
    "The product is of two matrices with fixed numbers of columns, and has at most a bias. a is "
    "neither quantised nor transposed, and the Reshape keeps the last axis and copies it nowhere "
    "else."};
static const dg_guard private_product = {"private", only_view_reads_product,
                                         "Only the Reshape reads the product."};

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
#define ACTIVATION_GUARDS                                                        \
    &dg_guard_float32, &dg_guard_matrices, &activation_order, &dg_guard_private, \
        &dg_guard_no_control_edges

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
        .guards = {&scale_order, &dg_guard_float32, &dg_guard_matrices, &scalar_scale,
                   &dg_guard_private, &dg_guard_no_control_edges},
        .rewrite = absorb_scale,
    },
    {
        .name = "add",
        .pattern = PRODUCT "y = Add(product, addend)",
        .result = "y = Linear(a, b, addend, ...)",
        .guards = {&dg_guard_float32, &dg_guard_matrices, &addend_shape, &addend_order,
                   &dg_guard_sole_reader, &dg_guard_no_control_edges},
        .rewrite = absorb_addend,
    },
    {
        .name = "relu",
        .pattern = PRODUCT "y = Relu(product)",
        .result = FUSED,
        .guards = {ACTIVATION_GUARDS},
        .rewrite = absorb_activation,
    },
    {
        .name = "gelu",
        .pattern = PRODUCT "y = Gelu(product)",
        .result = FUSED,
        .guards = {ACTIVATION_GUARDS},
        .rewrite = absorb_activation,
    },
    {
        .name = "tanh",
        .pattern = PRODUCT "y = Tanh(product)",
        .result = FUSED,
        .guards = {ACTIVATION_GUARDS},
        .rewrite = absorb_activation,
    },
    {
        .name = "sigmoid",
        .pattern = PRODUCT "y = Sigmoid(product)",
        .result = FUSED,
        .guards = {&not_gate, ACTIVATION_GUARDS},
        .rewrite = absorb_activation,
    },
    {
        .name = "silu",
        .pattern = PRODUCT "gate = Sigmoid(product); y = Mul(product, gate)",
        .result = FUSED,
        .guards = {ACTIVATION_GUARDS},
        .rewrite = absorb_activation,
    },
    {
        .name = "swish",
        .pattern = PRODUCT "y = Swish(product)",
        .result = FUSED,
        .guards = {&unit_alpha, ACTIVATION_GUARDS},
        .rewrite = absorb_activation,
    },
    {
        .name = "view",
        .pattern = "product = MatMul|Linear(a, b, ...); view = Reshape(product, shape);"
                   "y = Add|Relu|Gelu|Tanh|Sigmoid|Swish(view, _)",
        .result = "rows = Reshape(a, _); view = Linear(rows, b, ...);"
                  "y = Add|Relu|Gelu|Tanh|Sigmoid|Swish(view, ...)",
        .guards = {&regroups_rows, &dg_guard_float32, &private_product, &dg_guard_no_control_edges},
        .rewrite = reshape_first,
    },
};

const dg_pass dg_pass_matmul_epilogue = {
    .name = "matmul-epilogue",
    .summary = "Moves a scale, a bias, an activation and a residual into the matrix product",
    .changed = "Linear computes `activation(alpha * a@b + beta * bias) + residual` on each tile "
               "before storing it. Any of the steps may be missing. Every format of weight has the "
               "same epilogue.",
    .kept =
        "The order of the steps. One that comes too late for that formula stays a node of its own.",
    .never = "A product that is read elsewhere, a product with a vector, an addend that broadcasts "
             "in any other way than as a row, and any dtype but float32.",
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};
