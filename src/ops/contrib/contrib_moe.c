/* ONNX Runtime's MoE and QMoE, as shorthand for routing and grouped products. */
#include "ops/contrib/recode.h"
#include "ops/moe/routed.h"

#include <math.h>

enum { INPUT, ROUTER, ROUTER_WEIGHTS = 14 };
enum { FC1, FC2, FC3, N_PRODUCTS };
enum { RELU, GELU, SILU, IDENTITY, SWIGLU };
enum { APART, INTERLEAVED, HALVES }; /* swiglu_fusion */

static const char *const activations[] = {"relu", "gelu", "silu", "identity", "swiglu", NULL};

/* One of the layer's products. */
struct product {
    int weight, bias, scales, zero_points; /* ports; MoE has only the first two */
    const char *bits_attr;
    int64_t bits; /* 0 for floats */
    int64_t experts, rows, depth;
    int64_t block; /* the depths that share a scale; 0 for all */
    bool is_interleaved;
};

static bool is_quantised(const dg_node *node)
{
    return node->op == &dg_op_qmoe;
}

static int activation_of(const dg_node *node)
{
    return dg_attr_choice(node, "activation_type", activations);
}

static int64_t fusion_of(const dg_node *node)
{
    return activation_of(node) == SWIGLU ? dg_attr_int(node, "swiglu_fusion") : APART;
}

/* All but its sizes. */
static struct product ports_of(const dg_node *node, int index)
{
    static const char *const own_bits[] = {"fc1_expert_weight_bits", "fc2_expert_weight_bits",
                                           "fc3_expert_weight_bits"};
    if (!is_quantised(node))
        return (struct product){.weight = 2 + 2 * index, .bias = 3 + 2 * index};

    const char *bits = dg_find_attr(node, own_bits[index]) ? own_bits[index] : "expert_weight_bits";
    return (struct product){.weight = 2 + 3 * index,
                            .scales = 3 + 3 * index,
                            .bias = 4 + 3 * index,
                            .zero_points = 11 + index,
                            .bits_attr = bits,
                            .bits = dg_attr_int(node, bits),
                            .block = dg_attr_int(node, "block_size")};
}

/* The layer's sizes are read from fc2's weight, which check_sizes has seen. */
static struct product product_of(const dg_node *node, int index)
{
    struct product down = ports_of(node, FC2), product = ports_of(node, index);
    const dg_dim *dims = dg_input(node, down.weight)->type.dims;
    int64_t hidden = dims[1], inner = down.bits ? dims[2] * (8 / down.bits) : dims[2];

    product.experts = dims[0];
    product.depth = index == FC2 ? inner : hidden;
    product.rows = index == FC2 ? hidden : fusion_of(node) == APART ? inner : 2 * inner;
    product.is_interleaved = index == FC1 && fusion_of(node) == INTERLEAVED;
    return product;
}

static int64_t count_blocks(const struct product *product)
{
    return product->block ? product->depth / product->block : 1;
}

static int64_t bytes_of_codes(const struct product *product, int64_t count)
{
    return dg_ceil_div(count, 8 / product->bits);
}

/* ---- Inference ---- */

static dg_status check_activation(const dg_infer *infer)
{
    const dg_node *node = infer->node;
    bool has_fc3 = infer->in[ports_of(node, FC3).weight].type;
    int64_t fusion = fusion_of(node);

    if (dg_check_choice(infer, "activation_type", activations) != DG_OK ||
        dg_require_default(infer, "use_sparse_mixer") != DG_OK ||
        dg_require_default(infer, "swiglu_limit_after_activation") != DG_OK)
        return infer->err->status;
    if (activation_of(node) == SWIGLU &&
        (has_fc3 ? fusion != APART : fusion != INTERLEAVED && fusion != HALVES))
        return dg_refuse_attr(infer, "swiglu_fusion", "1 or 2, or 0 with fc3_experts_weights");
    return DG_OK;
}

static dg_status check_quantisation(const dg_infer *infer)
{
    if (dg_require_default(infer, "quant_type") != DG_OK)
        return infer->err->status;
    if (dg_attr_int(infer->node, "weights_prepacked") > 0)
        return dg_refuse_attr(infer, "weights_prepacked", "-1 or 0");
    for (int i = 0; i < N_PRODUCTS; i++) {
        struct product product = ports_of(infer->node, i);
        if (product.bits != 2 && product.bits != 4 && product.bits != 8)
            return dg_refuse_attr(infer, product.bits_attr, "2, 4 or 8");
    }
    return DG_OK;
}

static dg_status check_sizes(const dg_infer *infer)
{
    const dg_type *down = infer->in[ports_of(infer->node, FC2).weight].type;
    const dg_type *x = infer->in[INPUT].type;
    int64_t k = dg_attr_int(infer->node, "k");

    if (down->rank != 3 || !dg_type_is_static(down) || dg_type_count(down) == 0)
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED,
                             "fc2_experts_weights has shape %s, but needs three fixed dims above 0",
                             dg_shape_text(infer->symbols, down).text);
    if (k < 1 || k > down->dims[0])
        return dg_refuse_attr(infer, "k", "from 1 to the number of experts");

    dg_dim tokens[] = {DG_DIM_UNKNOWN, DG_DIM_UNKNOWN, down->dims[1]};
    dg_dim scores[] = {DG_DIM_UNKNOWN, down->dims[0]};
    int rank = x->rank == 2 ? 2 : 3;
    if (dg_require_shape(infer, INPUT, rank, tokens + 3 - rank) != DG_OK ||
        dg_require_shape(infer, ROUTER, 2, scores) != DG_OK)
        return infer->err->status;
    return is_quantised(infer->node) ? dg_require_shape(infer, ROUTER_WEIGHTS, 2, scores) : DG_OK;
}

static dg_status require_constant(const dg_infer *infer, int port, int rank, const dg_dim *dims)
{
    const dg_value *value = dg_input(infer->node, port);

    if (!value || !value->constant)
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED, "%s must be a constant",
                             infer->node->op->inputs[port].name);
    return dg_require_shape(infer, port, rank, dims);
}

static dg_status check_codes(const dg_infer *infer, const struct product *product)
{
    if (product->block < 0 || (product->block && product->depth % product->block != 0))
        return dg_refuse_attr(infer, "block_size", "a divisor of the hidden and the inner size");

    const dg_type *given = infer->in[product->scales].type;
    int64_t blocks = count_blocks(product);
    int rank = blocks == 1 && given && given->rank == 2 ? 2 : 3;
    dg_dim codes[] = {product->experts, product->rows, bytes_of_codes(product, product->depth)};
    dg_dim scales[] = {product->experts, product->rows, blocks};
    dg_dim zero_points[] = {product->experts, product->rows, blocks};

    zero_points[rank - 1] = bytes_of_codes(product, zero_points[rank - 1]);
    if (require_constant(infer, product->weight, 3, codes) != DG_OK ||
        require_constant(infer, product->scales, rank, scales) != DG_OK)
        return infer->err->status;
    return infer->in[product->zero_points].type
               ? require_constant(infer, product->zero_points, rank, zero_points)
               : DG_OK;
}

static dg_status moe_infer(const dg_infer *infer)
{
    if (check_activation(infer) != DG_OK ||
        (is_quantised(infer->node) && check_quantisation(infer) != DG_OK) ||
        check_sizes(infer) != DG_OK)
        return infer->err->status;
    for (int i = 0; i < N_PRODUCTS; i++) {
        struct product product = product_of(infer->node, i);
        dg_dim dims[] = {product.experts, product.rows, product.depth};

        if (infer->in[product.weight].type &&
            (dg_require_shape(infer, product.bias, 2, dims) != DG_OK ||
             (product.bits ? check_codes(infer, &product)
                           : dg_require_shape(infer, product.weight, 3, dims)) != DG_OK))
            return infer->err->status;
    }
    return dg_infer_like_input(infer);
}

/* ---- Weights, as [experts, N, K] with the gate's rows before the others ---- */

static dg_value *binary(dg_edit *edit, const dg_op_def *op, dg_value *a, dg_value *b)
{
    return dg_edit_add(edit, &(dg_node_spec){op, {a, b}});
}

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
static dg_recoding recoding_of(const struct product *product, dg_dtype dtype, int64_t columns)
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
static dg_value *codes_of(dg_edit *edit, const struct product *product, const dg_value *stored,
                          int64_t columns, bool is_signed)
{
    static const dg_dtype dtypes[2][2] = {{DG_UINT4, DG_INT4}, {DG_UINT8, DG_INT8}};
    dg_recoding recoding = recoding_of(product, dtypes[product->bits == 8][is_signed], columns);

    recoding.bits = (int)product->bits;
    recoding.row_bits = stored->type.rank == 3 ? 8 * stored->type.dims[2] : product->bits;
    recoding.centres = is_signed;
    return dg_edit_recode(edit, stored, &recoding);
}

static dg_value *floats_of(dg_edit *edit, const struct product *product, const dg_value *stored,
                           int64_t columns)
{
    dg_recoding recoding = recoding_of(product, stored->type.dtype, columns);

    return dg_edit_recode(edit, stored, &recoding);
}

static dg_value *dequantised(dg_edit *edit, const dg_node *node, const struct product *product)
{
    const dg_value *zero_points = dg_input(node, product->zero_points);
    int64_t blocks = count_blocks(product);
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

static dg_value *weight_of(dg_edit *edit, const dg_node *node, const struct product *product)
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
static dg_value *bias_of(dg_edit *edit, const dg_node *node, const struct product *product)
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
    struct product product = product_of(node, index);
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
    dg_value *scaled = alpha == 1 ? x : binary(edit, &dg_op_mul, x, scalar_like(edit, x, alpha));

    return binary(edit, &dg_op_mul, x, binary(edit, &dg_op_sigmoid, scaled, NULL));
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
        up = binary(edit, &dg_op_add, up, scalar_like(edit, up, beta));
    return binary(edit, &dg_op_mul, swish(edit, gate, dg_attr_float(node, "activation_alpha")), up);
}

static dg_value *activated(dg_edit *edit, dg_value *x, int activation)
{
    if (activation == RELU)
        return binary(edit, &dg_op_relu, x, NULL);
    if (activation == GELU)
        return dg_edit_add(edit,
                           &(dg_node_spec){&dg_op_gelu, {x}, {DG_STRING("approximate", "tanh")}});
    return activation == SILU ? swish(edit, x, 1) : x;
}

static dg_value *inner_rows(dg_edit *edit, const dg_node *node, const dg_routed *routed)
{
    dg_value *gate = multiply(edit, node, routed, routed->rows, FC1), *up = NULL;

    if (fusion_of(node) != APART) {
        dg_node_spec spec = {
            &dg_op_split, {gate}, {DG_INT("axis", 1), DG_INT("num_outputs", 2)}, .n_outputs = 2};
        const dg_node *halves = dg_edit_add_node(edit, &spec);
        return swiglu(edit, node, dg_output(halves, 0), dg_output(halves, 1));
    }
    if (dg_input(node, ports_of(node, FC3).weight))
        up = multiply(edit, node, routed, routed->rows, FC3);
    if (activation_of(node) == SWIGLU)
        return swiglu(edit, node, gate, up);
    gate = activated(edit, gate, activation_of(node));
    return up ? binary(edit, &dg_op_mul, gate, up) : gate;
}

static dg_value *softmax(dg_edit *edit, dg_value *scores)
{
    return dg_edit_add(edit, &(dg_node_spec){&dg_op_softmax, {scores}});
}

/* The float32 [tokens, k] weights of the chosen experts. Without router_weights, ONNX Runtime's
 * QMoE normalises them whatever its attribute says. */
static dg_value *factors_of(dg_edit *edit, const dg_node *node, const dg_node *top)
{
    dg_value *given = is_quantised(node) ? dg_input(node, ROUTER_WEIGHTS) : NULL;
    bool normalises = dg_attr_int(node, "normalize_routing_weights") == 1;

    if (!given && (normalises || is_quantised(node)))
        return softmax(edit, dg_output(top, 0));

    dg_value *all = given ? dg_edit_widened(edit, given) : softmax(edit, dg_input(top, 0));
    dg_value *chosen = dg_edit_add(
        edit,
        &(dg_node_spec){&dg_op_gather_elements, {all, dg_output(top, 1)}, {DG_INT("axis", 1)}});
    if (!normalises)
        return chosen;

    dg_value *sum = binary(edit, &dg_op_reduce_sum, chosen, dg_edit_int64(edit, 1));
    dg_value *zero = scalar_like(edit, sum, 0), *shares = binary(edit, &dg_op_div, chosen, sum);
    return dg_edit_add(
        edit, &(dg_node_spec){&dg_op_where, {binary(edit, &dg_op_equal, sum, zero), zero, shares}});
}

static dg_value *expand_moe(dg_edit *edit, const dg_node *node)
{
    dg_value *x = dg_input(node, INPUT),
             *tokens = is_quantised(node) ? dg_edit_widened(edit, x) : x;
    dg_node_spec choosing = {&dg_op_top_k,
                             {dg_edit_widened(edit, dg_input(node, ROUTER)),
                              dg_edit_int64(edit, dg_attr_int(node, "k"))},
                             .n_outputs = 2};
    const dg_node *top = dg_edit_add_node(edit, &choosing);
    dg_value *factors =
        binary(edit, &dg_op_unsqueeze, factors_of(edit, node, top), dg_edit_int64(edit, 2));

    tokens = dg_edit_add(edit, &(dg_node_spec){&dg_op_flatten, {tokens}, {DG_INT("axis", -1)}});

    dg_routed routed =
        dg_edit_route(edit, tokens, dg_output(top, 1), product_of(node, FC2).experts);
    dg_value *rows = multiply(edit, node, &routed, inner_rows(edit, node, &routed), FC2);
    dg_value *per_token = dg_edit_widened(edit, dg_edit_unroute(edit, &routed, rows));
    dg_node_spec sum = {&dg_op_reduce_sum,
                        {binary(edit, &dg_op_mul, per_token, factors), dg_edit_int64(edit, 1)},
                        {DG_INT("keepdims", 0)}};
    dg_value *y = dg_edit_as_dtype(edit, dg_edit_add(edit, &sum), x->type.dtype);

    return dg_edit_add(edit, &(dg_node_spec){&dg_op_reshape,
                                             {y, binary(edit, &dg_op_shape, x, NULL)},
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
    {DG_INT("swiglu_fusion", APART)},             \
    {DG_FLOAT("swiglu_limit", INFINITY)},         \
    {DG_INT("swiglu_limit_after_activation", 0)}
// clang-format on

const dg_op_def dg_op_moe = {
    .name = "MoE",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "A mixture-of-experts layer, after its router",
    .since_opset = 1,
    .inputs = {FLOATS("input", 0), FLOATS("router_probs", 0), FLOATS("fc1_experts_weights", 0),
               FLOATS("fc1_experts_bias", DG_OPTIONAL), FLOATS("fc2_experts_weights", 0),
               FLOATS("fc2_experts_bias", DG_OPTIONAL), FLOATS("fc3_experts_weights", DG_OPTIONAL),
               FLOATS("fc3_experts_bias", DG_OPTIONAL)},
    .outputs = {{"output", DG_TYPES_AS_FLOAT32}},
    .attrs = {SHARED_ATTRS},
    .infer = moe_infer,
    .expand = expand_moe,
};

const dg_op_def dg_op_qmoe = {
    .name = "QMoE",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "MoE with weights of 2, 4 or 8 bits",
    .since_opset = 1,
    .inputs = {FLOATS("input", 0), FLOATS("router_probs", 0), CODES("fc1_experts_weights", 0),
               SCALES("fc1_scales"), FLOATS("fc1_experts_bias", DG_OPTIONAL),
               CODES("fc2_experts_weights", 0), SCALES("fc2_scales"),
               FLOATS("fc2_experts_bias", DG_OPTIONAL), CODES("fc3_experts_weights", DG_OPTIONAL),
               SCALES("fc3_scales"), FLOATS("fc3_experts_bias", DG_OPTIONAL),
               CODES("fc1_zero_points", DG_OPTIONAL), CODES("fc2_zero_points", DG_OPTIONAL),
               CODES("fc3_zero_points", DG_OPTIONAL), FLOATS("router_weights", DG_OPTIONAL),
               DG_REFUSED_PORT("fc1_global_scale"), DG_REFUSED_PORT("fc2_global_scale")},
    .outputs = {{"output", DG_TYPES_AS_FLOAT32}},
    .attrs = {SHARED_ATTRS,
              {DG_STRING("quant_type", "int")},
              {DG_INT("expert_weight_bits", 4)},
              {DG_INT("fc1_expert_weight_bits", 0), DG_NO_DEFAULT},
              {DG_INT("fc2_expert_weight_bits", 0), DG_NO_DEFAULT},
              {DG_INT("fc3_expert_weight_bits", 0), DG_NO_DEFAULT},
              {DG_INT("block_size", 0)},
              {DG_INT("weights_prepacked", -1)},
              {DG_INT("accuracy_level", 0)}}, /* a least accuracy, which float32 meets */
    .infer = moe_infer,
    .expand = expand_moe,
};
