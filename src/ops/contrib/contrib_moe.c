/* ONNX Runtime's MoE and QMoE, as shorthand for routing and grouped products. */
#include "ops/contrib/moe_form.h"
#include "ops/contrib/recode.h"
#include "ops/moe/routed.h"

#include <math.h>

/* ---- Weights, as [experts, N, K] with the gate's rows before the others ---- */

/* For a value that is small, or no constant. */
static dg_value *deinterleaved(dg_edit *edit, dg_value *value, int64_t rows)
{
    dg_node_spec halves = {&dg_op_concat, .attrs = {DG_INT("axis", 1)}};

    for (int first = 0; first < 2; first++) {
        dg_node_spec half = {&dg_op_slice,
                             {value, dg_edit_int64(edit, first), dg_edit_int64(edit, rows),
                              dg_edit_int64(edit, 1), dg_edit_int64(edit, 2)}};
        halves.in[first] = dg_edit_add(edit, &half);
    }
    return dg_edit_add(edit, &halves);
}

/* For dense rows of this many elements. */
static dg_recoding recoding_of(const dg_moe_product *product, dg_dtype dtype, int64_t columns)
{
    int bits = dg_dtype_bits(dtype);

    return (dg_recoding){
        .type = dg_type_make(dtype, 3, (dg_dim[]){product->experts, product->rows, columns}),
        .bits = bits,
        .row_bits = columns * bits,
        .deinterleaves = product->is_interleaved,
    };
}

/* Codes of 2 bits become 4. Without zero points they become signed, and then need none. */
static dg_value *codes_of(dg_edit *edit, const dg_moe_product *product, const dg_value *stored,
                          int64_t columns, bool is_signed)
{
    static const dg_dtype dtypes[2][2] = {{DG_UINT4, DG_INT4}, {DG_UINT8, DG_INT8}};
    dg_recoding recoding = recoding_of(product, dtypes[product->bits == 8][is_signed], columns);

    recoding.bits = (int)product->bits;
    recoding.row_bits = stored->type.rank == 3 ? 8 * stored->type.dims[2] : product->bits;
    recoding.centres = is_signed;
    return dg_edit_recode(edit, stored, &recoding);
}

static dg_value *floats_of(dg_edit *edit, const dg_moe_product *product, const dg_value *stored,
                           int64_t columns)
{
    dg_recoding recoding = recoding_of(product, stored->type.dtype, columns);

    return dg_edit_recode(edit, stored, &recoding);
}

static dg_value *dequantised(dg_edit *edit, const dg_node *node, const dg_moe_product *product)
{
    const dg_value *zero_points = dg_input(node, product->zero_points);
    int64_t blocks = dg_moe_count_blocks(product);
    dg_node_spec spec = {
        .op = &dg_op_dequantize_linear,
        .in = {codes_of(edit, product, dg_input(node, product->weight), product->depth,
                        !zero_points),
               floats_of(edit, product, dg_input(node, product->scales), blocks),
               zero_points ? codes_of(edit, product, zero_points, blocks, false) : NULL},
        .attrs = {DG_INT("axis", 2), DG_INT("block_size", product->depth / blocks),
                  DG_INT("output_dtype", DG_FLOAT32)},
    };
    return dg_edit_add(edit, &spec);
}

static dg_value *weight_of(dg_edit *edit, const dg_node *node, const dg_moe_product *product)
{
    dg_value *weight = dg_input(node, product->weight);

    if (product->bits)
        return dequantised(edit, node, product);
    if (!product->is_interleaved)
        return weight;
    return weight->constant ? floats_of(edit, product, weight, product->depth)
                            : deinterleaved(edit, weight, product->rows);
}

/* GenAI's builder writes zeros for a model that has none. */
static dg_value *bias_of(dg_edit *edit, const dg_node *node, const dg_moe_product *product)
{
    dg_value *bias = dg_input(node, product->bias);

    if (!bias || (bias->constant && dg_constant_is_zero(bias->constant)))
        return NULL;
    return product->is_interleaved ? deinterleaved(edit, bias, product->rows) : bias;
}

/* ---- The layer ---- */

static dg_value *multiply(dg_edit *edit, const dg_node *node, const dg_routed *routed,
                          dg_value *rows, int index)
{
    dg_moe_product product = dg_moe_product_of(node, index);
    dg_value *weight = weight_of(edit, node, &product), *bias = bias_of(edit, node, &product);

    return dg_edit_routed_product(edit, routed, rows, weight, true, bias);
}

static dg_value *scalar_like(dg_edit *edit, const dg_value *value, float number)
{
    return value ? dg_edit_scalar(edit, value->type.dtype, number) : NULL;
}

/* x * sigmoid(alpha * x) */
static dg_value *swish(dg_edit *edit, dg_value *x, float alpha)
{
    dg_value *scaled =
        alpha == 1 ? x : dg_edit_binary(edit, &dg_op_mul, x, scalar_like(edit, x, alpha));

    return dg_edit_binary(edit, &dg_op_mul, x, dg_edit_binary(edit, &dg_op_sigmoid, scaled, NULL));
}

static dg_value *swiglu(dg_edit *edit, const dg_node *node, dg_value *gate, dg_value *up)
{
    float limit = dg_attr_float(node, "swiglu_limit");
    float beta = dg_attr_float(node, "activation_beta");

    if (limit != INFINITY) {
        dg_value *most = scalar_like(edit, up, limit), *least = scalar_like(edit, up, -limit);
        gate = dg_edit_add(edit, &(dg_node_spec){&dg_op_clip, {gate, NULL, most}});
        up = dg_edit_add(edit, &(dg_node_spec){&dg_op_clip, {up, least, most}});
    }
    if (beta != 0)
        up = dg_edit_binary(edit, &dg_op_add, up, scalar_like(edit, up, beta));
    return dg_edit_binary(edit, &dg_op_mul,
                          swish(edit, gate, dg_attr_float(node, "activation_alpha")), up);
}

static dg_value *activated(dg_edit *edit, dg_value *x, int activation)
{
    if (activation == DG_MOE_RELU)
        return dg_edit_binary(edit, &dg_op_relu, x, NULL);
    if (activation == DG_MOE_GELU)
        return dg_edit_add(edit,
                           &(dg_node_spec){&dg_op_gelu, {x}, {DG_STRING("approximate", "tanh")}});
    return activation == DG_MOE_SILU ? swish(edit, x, 1) : x;
}

static dg_value *inner_rows(dg_edit *edit, const dg_node *node, const dg_routed *routed)
{
    dg_value *gate = multiply(edit, node, routed, routed->rows, DG_FC1), *up = NULL;

    if (dg_moe_fusion(node) != DG_MOE_APART) {
        dg_node_spec spec = {
            &dg_op_split, {gate}, {DG_INT("axis", 1), DG_INT("num_outputs", 2)}, .n_outputs = 2};
        const dg_node *halves = dg_edit_add_node(edit, &spec);
        return swiglu(edit, node, dg_output(halves, 0), dg_output(halves, 1));
    }
    if (dg_input(node, dg_moe_product_of(node, DG_FC3).weight))
        up = multiply(edit, node, routed, routed->rows, DG_FC3);
    if (dg_moe_activation(node) == DG_MOE_SWIGLU)
        return swiglu(edit, node, gate, up);
    gate = activated(edit, gate, dg_moe_activation(node));
    return up ? dg_edit_binary(edit, &dg_op_mul, gate, up) : gate;
}

static dg_value *softmax(dg_edit *edit, dg_value *scores)
{
    return dg_edit_add(edit, &(dg_node_spec){&dg_op_softmax, {scores}});
}

/* The float32 [tokens, k] weights of the chosen experts. Without router_weights, ONNX Runtime's
 * QMoE normalises them whatever its attribute says. */
static dg_value *factors_of(dg_edit *edit, const dg_node *node, const dg_node *top)
{
    dg_value *given = dg_moe_is_quantised(node) ? dg_input(node, DG_MOE_ROUTER_WEIGHTS) : NULL;
    bool normalises = dg_attr_int(node, "normalize_routing_weights") == 1;

    if (!given && (normalises || dg_moe_is_quantised(node)))
        return softmax(edit, dg_output(top, 0));

    dg_value *all = given ? dg_edit_widened(edit, given) : softmax(edit, dg_input(top, 0));
    dg_value *chosen = dg_edit_add(
        edit,
        &(dg_node_spec){&dg_op_gather_elements, {all, dg_output(top, 1)}, {DG_INT("axis", 1)}});
    if (!normalises)
        return chosen;

    dg_value *sum = dg_edit_binary(edit, &dg_op_reduce_sum, chosen, dg_edit_int64(edit, 1));
    dg_value *zero = scalar_like(edit, sum, 0),
             *shares = dg_edit_binary(edit, &dg_op_div, chosen, sum);
    return dg_edit_add(
        edit, &(dg_node_spec){&dg_op_where,
                              {dg_edit_binary(edit, &dg_op_equal, sum, zero), zero, shares}});
}

static dg_value *expand_moe(dg_edit *edit, const dg_node *node)
{
    dg_value *x = dg_input(node, DG_MOE_INPUT),
             *tokens = dg_moe_is_quantised(node) ? dg_edit_widened(edit, x) : x;
    dg_node_spec choosing = {&dg_op_top_k,
                             {dg_edit_widened(edit, dg_input(node, DG_MOE_ROUTER)),
                              dg_edit_int64(edit, dg_attr_int(node, "k"))},
                             .n_outputs = 2};
    const dg_node *top = dg_edit_add_node(edit, &choosing);
    dg_value *factors =
        dg_edit_binary(edit, &dg_op_unsqueeze, factors_of(edit, node, top), dg_edit_int64(edit, 2));

    tokens = dg_edit_add(edit, &(dg_node_spec){&dg_op_flatten, {tokens}, {DG_INT("axis", -1)}});

    dg_routed routed =
        dg_edit_route(edit, tokens, dg_output(top, 1), dg_moe_product_of(node, DG_FC2).experts);
    dg_value *rows = multiply(edit, node, &routed, inner_rows(edit, node, &routed), DG_FC2);
    dg_value *per_token = dg_edit_widened(edit, dg_edit_unroute(edit, &routed, rows));
    dg_node_spec sum = {
        &dg_op_reduce_sum,
        {dg_edit_binary(edit, &dg_op_mul, per_token, factors), dg_edit_int64(edit, 1)},
        {DG_INT("keepdims", 0)}};
    dg_value *y = dg_edit_as_dtype(edit, dg_edit_add(edit, &sum), x->type.dtype);

    return dg_edit_add(edit, &(dg_node_spec){&dg_op_reshape,
                                             {y, dg_edit_binary(edit, &dg_op_shape, x, NULL)},
                                             {DG_INT("allowzero", 1)}});
}

// clang-format off
#define FLOATS(name, flags) {name, DG_TYPES_AS_FLOAT32, 'T', flags}
#define CODES(name, flags) {name, DG_TYPE(DG_UINT8), 0, flags}
#define SCALES(name) {name, DG_TYPES_AS_FLOAT32, 0, DG_OPTIONAL}
#define SHARED_ATTRS                              \
    {DG_INT("k", 1)},                             \
    {DG_INT("normalize_routing_weights", 0)},     \
    {DG_INT("use_sparse_mixer", 0)},              \
    {DG_STRING("activation_type", "relu")},       \
    {DG_FLOAT("activation_alpha", 1)},            \
    {DG_FLOAT("activation_beta", 0)},             \
    {DG_INT("swiglu_fusion", DG_MOE_APART)},             \
    {DG_FLOAT("swiglu_limit", INFINITY)},         \
    {DG_INT("swiglu_limit_after_activation", 0)}
// clang-format on

const dg_op_def dg_op_moe = {
    .name = "MoE",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "A mixture-of-experts layer, after its router",
    .since_opset = 1,
    .inputs = DG_PORTS(FLOATS("input", 0), FLOATS("router_probs", 0),
                       FLOATS("fc1_experts_weights", 0), FLOATS("fc1_experts_bias", DG_OPTIONAL),
                       FLOATS("fc2_experts_weights", 0), FLOATS("fc2_experts_bias", DG_OPTIONAL),
                       FLOATS("fc3_experts_weights", DG_OPTIONAL),
                       FLOATS("fc3_experts_bias", DG_OPTIONAL)),
    .outputs = DG_PORTS({"output", DG_TYPES_AS_FLOAT32}),
    .attrs = DG_ATTRS(SHARED_ATTRS),
    .infer = dg_moe_infer,
    .expand = expand_moe,
};

const dg_op_def dg_op_qmoe = {
    .name = "QMoE",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "MoE with weights of 2, 4 or 8 bits",
    .since_opset = 1,
    .inputs =
        DG_PORTS(FLOATS("input", 0), FLOATS("router_probs", 0), CODES("fc1_experts_weights", 0),
                 SCALES("fc1_scales"), FLOATS("fc1_experts_bias", DG_OPTIONAL),
                 CODES("fc2_experts_weights", 0), SCALES("fc2_scales"),
                 FLOATS("fc2_experts_bias", DG_OPTIONAL), CODES("fc3_experts_weights", DG_OPTIONAL),
                 SCALES("fc3_scales"), FLOATS("fc3_experts_bias", DG_OPTIONAL),
                 CODES("fc1_zero_points", DG_OPTIONAL), CODES("fc2_zero_points", DG_OPTIONAL),
                 CODES("fc3_zero_points", DG_OPTIONAL), FLOATS("router_weights", DG_OPTIONAL),
                 DG_REFUSED_PORT("fc1_global_scale"), DG_REFUSED_PORT("fc2_global_scale")),
    .outputs = DG_PORTS({"output", DG_TYPES_AS_FLOAT32}),
    .attrs =
        DG_ATTRS(SHARED_ATTRS, {DG_STRING("quant_type", "int")}, {DG_INT("expert_weight_bits", 4)},
                 {DG_INT("fc1_expert_weight_bits", 0), DG_NO_DEFAULT},
                 {DG_INT("fc2_expert_weight_bits", 0), DG_NO_DEFAULT},
                 {DG_INT("fc3_expert_weight_bits", 0), DG_NO_DEFAULT}, {DG_INT("block_size", 0)},
                 {DG_INT("weights_prepacked", -1)},
                 {DG_INT("accuracy_level", 0)}), /* a least accuracy, which float32 meets */
    .infer = dg_moe_infer,
    .expand = expand_moe,
};
