/* Products, attention and convolutions round their operands to bfloat16, where the processor
 * multiplies that. */
#include "graph/converted.h"
#include "kernels/matmul/formats.h"
#include "ops/image/conv.h"
#include "passes/cpu/linear.h"
#include "passes/moe/experts.h"
#include "passes/passes.h"

/* A shallower product gains nothing, and may be a rotary embedding's, whose positions need their
 * digits. */
enum { LEAST_DEPTH = 16 };

static bool processor_has_it(dg_match *match)
{
    const dg_kernels *kernels = dg_match_machine(match)->kernels;

    return dg_bfloat16_format(kernels) ||
           dg_refuse(match, "%s cannot multiply bfloat16, so the model runs in float32",
                     kernels->name);
}

static const dg_guard native = {"processor", processor_has_it,
                                "The processor has instructions that multiply bfloat16."};

static bool is_requested(const dg_settings *settings)
{
    return settings->precision == DG_BFLOAT16;
}

/* ---- Products ---- */

static bool widens_bfloat16(const dg_node *node)
{
    return dg_keeps_its_rows(node) && dg_input(node, 0)->type.dtype == DG_FLOAT32 &&
           dg_input(node, 1)->constant && dg_input(node, 1)->type.dtype == DG_BFLOAT16;
}

static bool multiplies_floats(dg_match *match)
{
    const dg_node *node = dg_match_root(match);
    const dg_value *b = dg_bound(match, "b");

    if (!is_requested(dg_match_settings(match)))
        return widens_bfloat16(node);
    return (node->op == &dg_op_matmul || node->op == &dg_op_grouped_matmul ||
            dg_keeps_its_rows(node)) &&
           dg_bound_type(match, "a")->dtype == DG_FLOAT32 && b->type.rank >= 2 &&
           dg_dtype_in(b->type.dtype, b->constant ? DG_TYPES_AS_FLOAT32 : DG_TYPE(DG_FLOAT32));
}

static bool is_deep_enough(dg_match *match)
{
    const dg_product_node product = dg_describe_product(dg_match_root(match));
    const dg_dim depth = dg_right_factor(&product, dg_bound_type(match, "b")).inner;

    return !dg_dim_is_number(depth) || depth >= LEAST_DEPTH ||
           dg_refuse(match, "each sum has only %" PRId64 " terms", depth);
}

static const dg_guard floats = {NULL, multiplies_floats,
                                "a is float32, and b is float32 or a 16-bit constant. Unless the "
                                "option `precision` is bfloat16, b must be bfloat16."};
static const dg_guard deep = {"depth", is_deep_enough, "The inner dimension, K, is at least 16."};

static dg_value *rounded_weight(dg_edit *edit, const dg_match *match)
{
    dg_value *weight = dg_bound(match, "b");
    dg_constant *constant = weight->constant;

    if (!constant || weight->type.dtype == DG_BFLOAT16)
        return weight;
    if (!constant->rounded)
        constant->rounded = dg_converted_constant(edit->graph->model, dg_match_machine(match),
                                                  constant, DG_BFLOAT16);

    dg_value *rounded = dg_edit_constant(edit, constant->rounded);
    if (rounded)
        rounded->name = weight->name;
    return rounded;
}

static void round_operands(dg_edit *edit, const dg_match *match, dg_node_spec spec)
{
    spec.in[1] = rounded_weight(edit, match);
    dg_spec_set_attr(&spec, (dg_attr)DG_INT("quantize_a", DG_ROWS_TO_BFLOAT16));
    dg_replace_root(edit, match, &spec);
}

static void round_product(dg_edit *edit, const dg_match *match)
{
    round_operands(edit, match, dg_linear_spec(dg_match_root(match)));
}

static bool has_constant_experts(dg_match *match)
{
    return dg_bound(match, "b")->constant && multiplies_floats(match);
}

static const dg_guard float_experts = {
    NULL, has_constant_experts,
    "The dtypes meet the same conditions as in a dense matmul, and b is a constant."};

static void round_experts(dg_edit *edit, const dg_match *match)
{
    round_operands(edit, match, dg_grouped_linear_spec(dg_match_root(match)));
}

/* ---- Convolutions ---- */

static bool has_float_filters(dg_match *match)
{
    return is_requested(dg_match_settings(match)) && dg_bound_type(match, "b")->dtype == DG_FLOAT32;
}

static bool has_wide_filters(dg_match *match)
{
    const dg_filters filters = dg_filters_of(dg_match_root(match), dg_bound_type(match, "b"));

    return dg_conv_can_round(&filters) ||
           dg_refuse(match, "%sa group has %" PRId64 " input and %" PRId64 " output channels",
                     filters.is_transposed ? "it is transposed, and " : "", filters.inputs,
                     filters.outputs);
}

static const dg_guard float_filters = {
    NULL, has_float_filters, "The option `precision` is bfloat16, and the weight is float32."};
static const dg_guard wide_filters = {
    "channels", has_wide_filters,
    "The convolution is not transposed. Each group has at least 16 output channels, and an even "
    "number of input channels that is at least 16."};

static void round_filters(dg_edit *edit, const dg_match *match)
{
    dg_edit_set_input(edit, dg_match_root(match), DG_CONV_W, rounded_weight(edit, match));
}

/* ---- Attention ---- */

static bool attends_to_float32(dg_match *match)
{
    return is_requested(dg_match_settings(match)) &&
           !dg_attr_int(dg_match_root(match), "in_bfloat16") &&
           dg_bound_type(match, "k")->dtype == DG_FLOAT32 &&
           dg_bound_type(match, "v")->dtype == DG_FLOAT32;
}

static const dg_guard float_keys = {
    NULL, attends_to_float32,
    "The option `precision` is bfloat16, and the keys and values are float32."};

static void round_attention(dg_edit *edit, const dg_match *match)
{
    dg_edit_set_attr(edit, dg_match_root(match), (dg_attr)DG_INT("in_bfloat16", 1));
}

/* ---- The pass ---- */

static bool is_wanted(const dg_settings *settings, const dg_graph *graph)
{
    if (settings->precision || !graph->model->language)
        return is_requested(settings);
    return dg_any_node(graph, widens_bfloat16);
}

static const dg_rule rules[] = {
    {
        .name = "product",
        .pattern = "product = MatMul|Linear(a, b, ...)",
        .result = "product = Linear(a, b, ...)",
        .guards = {&floats, &dg_guard_matrices, &deep, &dg_guard_no_control_edges},
        .rewrite = round_product,
    },
    {
        .name = "experts",
        .pattern = "y = GroupedMatmul|GroupedLinear(a, b, ...)",
        .result = "y = GroupedLinear(a, b, ...)",
        .guards = {&float_experts, &dg_guard_no_control_edges},
        .rewrite = round_experts,
    },
    {
        .name = "convolution",
        .pattern = "y = FusedConv(x, #b, ...)",
        .result = "y = FusedConv(x, b, ...)",
        .guards = {&float_filters, &wide_filters},
        .rewrite = round_filters,
    },
    {
        .name = "attention",
        .pattern = "y = FusedAttention(q, k, v, ...)",
        .result = "y = FusedAttention(q, k, v, ...)",
        .guards = {&float_keys},
        .rewrite = round_attention,
    },
};

const dg_pass dg_pass_bfloat16_products = {
    .name = "bfloat16-products",
    .summary = "Runs the multiplications of matmuls, attention and convolutions in bfloat16",
    .details =
        "This pass changes results. It runs if the option `precision` is bfloat16. For a bfloat16 "
        "checkpoint it also runs by default, on the weights that are stored in bfloat16.",
    .changed =
        "A float32 weight is rounded to bfloat16 as it is loaded, and takes half the memory. Other "
        "operands are rounded as they are read. The multiplications run up to twice as fast.",
    .kept =
        "Sums are still accumulated in float32, and the nodes in between still compute in float32.",
    .never = "The pass does not apply to quantised weights, to attention over a KV cache, or to "
             "the first convolution of an image.",
    .loss_is_wanted = is_wanted,
    .is_an_option = true,
    .preconditions = {&native},
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};
