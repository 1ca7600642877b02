#include "ops/contrib/moe_form.h"

static const char *const activations[] = {"relu", "gelu", "silu", "identity", "swiglu", NULL};

bool dg_moe_is_quantised(const dg_node *node)
{
    return node->op == &dg_op_qmoe;
}

int dg_moe_activation(const dg_node *node)
{
    return dg_attr_choice(node, "activation_type", activations);
}

int64_t dg_moe_fusion(const dg_node *node)
{
    return dg_moe_activation(node) == DG_MOE_SWIGLU ? dg_attr_int(node, "swiglu_fusion")
                                                    : DG_MOE_APART;
}

/* All but its sizes. */
static dg_moe_product ports_of(const dg_node *node, int index)
{
    static const char *const own_bits[] = {"fc1_expert_weight_bits", "fc2_expert_weight_bits",
                                           "fc3_expert_weight_bits"};
    if (!dg_moe_is_quantised(node))
        return (dg_moe_product){.weight = 2 + 2 * index, .bias = 3 + 2 * index};

    const char *bits = dg_find_attr(node, own_bits[index]) ? own_bits[index] : "expert_weight_bits";
    return (dg_moe_product){.weight = 2 + 3 * index,
                            .scales = 3 + 3 * index,
                            .bias = 4 + 3 * index,
                            .zero_points = 11 + index,
                            .bits_attr = bits,
                            .bits = dg_attr_int(node, bits),
                            .block = dg_attr_int(node, "block_size")};
}

/* The layer's sizes are read from fc2's weight, which check_sizes has seen. */
dg_moe_product dg_moe_product_of(const dg_node *node, int index)
{
    dg_moe_product down = ports_of(node, DG_FC2), product = ports_of(node, index);
    const dg_dim *dims = node->inputs[down.weight].value->type.dims;
    int64_t hidden = dims[1], inner = down.bits ? dims[2] * (8 / down.bits) : dims[2];

    product.experts = dims[0];
    product.depth = index == DG_FC2 ? inner : hidden;
    product.rows = index == DG_FC2                       ? hidden
                   : dg_moe_fusion(node) == DG_MOE_APART ? inner
                                                         : 2 * inner;
    product.is_interleaved = index == DG_FC1 && dg_moe_fusion(node) == DG_MOE_INTERLEAVED;
    return product;
}

int64_t dg_moe_count_blocks(const dg_moe_product *product)
{
    return product->block ? product->depth / product->block : 1;
}

static int64_t bytes_of_codes(const dg_moe_product *product, int64_t count)
{
    return dg_ceil_div(count, 8 / product->bits);
}

/* ---- Inference ---- */

static dg_status check_activation(const dg_infer *infer)
{
    const dg_node *node = infer->node;
    bool has_fc3 = infer->in[ports_of(node, DG_FC3).weight].type;
    int64_t fusion = dg_moe_fusion(node);

    if (dg_check_choice(infer, "activation_type", activations) != DG_OK ||
        dg_require_default(infer, "use_sparse_mixer") != DG_OK ||
        dg_require_default(infer, "swiglu_limit_after_activation") != DG_OK)
        return infer->err->status;
    if (dg_moe_activation(node) == DG_MOE_SWIGLU &&
        (has_fc3 ? fusion != DG_MOE_APART
                 : fusion != DG_MOE_INTERLEAVED && fusion != DG_MOE_HALVES))
        return dg_refuse_attr(infer, "swiglu_fusion", "1 or 2, or 0 with fc3_experts_weights");
    return DG_OK;
}

static dg_status check_quantisation(const dg_infer *infer)
{
    if (dg_require_default(infer, "quant_type") != DG_OK)
        return infer->err->status;
    if (dg_attr_int(infer->node, "weights_prepacked") > 0)
        return dg_refuse_attr(infer, "weights_prepacked", "-1 or 0");
    for (int i = 0; i < DG_N_FC; i++) {
        dg_moe_product product = ports_of(infer->node, i);
        if (product.bits != 2 && product.bits != 4 && product.bits != 8)
            return dg_refuse_attr(infer, product.bits_attr, "2, 4 or 8");
    }
    return DG_OK;
}

static dg_status check_sizes(const dg_infer *infer)
{
    const dg_type *down = infer->in[ports_of(infer->node, DG_FC2).weight].type;
    const dg_type *x = infer->in[DG_MOE_INPUT].type;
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
    if (dg_require_shape(infer, DG_MOE_INPUT, rank, tokens + 3 - rank) != DG_OK ||
        dg_require_shape(infer, DG_MOE_ROUTER, 2, scores) != DG_OK)
        return infer->err->status;
    return dg_moe_is_quantised(infer->node)
               ? dg_require_shape(infer, DG_MOE_ROUTER_WEIGHTS, 2, scores)
               : DG_OK;
}

static dg_status require_constant(const dg_infer *infer, int port, int rank, const dg_dim *dims)
{
    const dg_value *value = dg_input(infer->node, port);

    if (!value || !value->constant)
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED, "%s must be a constant",
                             infer->node->op->inputs[port].name);
    return dg_require_shape(infer, port, rank, dims);
}

static dg_status check_codes(const dg_infer *infer, const dg_moe_product *product)
{
    if (product->block < 0 || (product->block && product->depth % product->block != 0))
        return dg_refuse_attr(infer, "block_size", "a divisor of the hidden and the inner size");

    const dg_type *given = infer->in[product->scales].type;
    int64_t blocks = dg_moe_count_blocks(product);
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

dg_status dg_moe_infer(const dg_infer *infer)
{
    if (check_activation(infer) != DG_OK ||
        (dg_moe_is_quantised(infer->node) && check_quantisation(infer) != DG_OK) ||
        check_sizes(infer) != DG_OK)
        return infer->err->status;
    for (int i = 0; i < DG_N_FC; i++) {
        dg_moe_product product = dg_moe_product_of(infer->node, i);
        dg_dim dims[] = {product.experts, product.rows, product.depth};

        if (infer->in[product.weight].type &&
            (dg_require_shape(infer, product.bias, 2, dims) != DG_OK ||
             (product.bits ? check_codes(infer, &product)
                           : dg_require_shape(infer, product.weight, 3, dims)) != DG_OK))
            return infer->err->status;
    }
    return dg_infer_like_input(infer);
}
