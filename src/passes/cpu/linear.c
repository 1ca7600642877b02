#include "passes/cpu/linear.h"

#include "graph/subgraphs.h"
#include "kernels/quant/records.h"

static bool operands_are_matrices(dg_match *match)
{
    const dg_node *matmul = dg_bound_node(match, "product");

    for (int i = 0; i < 2; i++) {
        const dg_type *operand = &dg_input(matmul, i)->type;
        if (operand->rank < 2)
            return dg_refuse(match, "the %s operand has shape %s, which may not be a matrix",
                             i == 0 ? "left" : "right",
                             dg_shape_text(dg_match_symbols(match), operand).text);
    }
    return true;
}

const dg_guard dg_guard_matrices = {"matrices", operands_are_matrices,
                                    "Both operands have a known rank of at least 2."};

dg_product_node dg_matched_product(const dg_match *match)
{
    return dg_describe_product(dg_bound_node(match, "product"));
}

dg_node_spec dg_linear_spec(const dg_node *product)
{
    dg_node_spec spec = dg_spec_of(product);

    spec.op = &dg_op_linear;
    return spec;
}

bool dg_keeps_its_rows(const dg_node *node)
{
    return (node->op == &dg_op_linear || node->op == &dg_op_grouped_linear) &&
           dg_attr_int(node, "quantize_a") == DG_ROWS_STAY;
}

bool dg_any_node(const dg_graph *graph, bool (*holds)(const dg_node *node))
{
    for (const dg_node *node = graph->first; node; node = node->next) {
        if (holds(node))
            return true;
        for (int i = 0; dg_subgraph(node, i); i++) {
            if (dg_any_node(dg_subgraph(node, i), holds))
                return true;
        }
    }
    return false;
}

static bool is_absent_or_constant(const dg_node *node, int input)
{
    return !dg_input(node, input) || dg_input(node, input)->constant;
}

bool dg_is_linear_layer(const dg_node *node)
{
    if (node->op != &dg_op_matmul && node->op != &dg_op_linear)
        return false;

    const dg_product_node product = dg_describe_product(node);
    const dg_value *b = dg_input(node, DG_PRODUCT_B);
    return node->outputs[0]->type.dtype == DG_FLOAT32 && product.n_weights == 1 &&
           dg_input(node, DG_PRODUCT_A)->type.rank >= 2 && b->constant &&
           (b->type.rank == 2 || dg_has_blobs(&product)) &&
           is_absent_or_constant(node, DG_PRODUCT_C) &&
           is_absent_or_constant(node, DG_PRODUCT_SCALES) &&
           is_absent_or_constant(node, DG_PRODUCT_ZERO_POINTS) &&
           !dg_input(node, DG_PRODUCT_RESIDUAL) && !product.transpose_a && product.alpha == 1 &&
           product.beta == 1;
}

bool dg_layers_are_alike(const dg_node *first, const dg_node *second)
{
    const dg_product_node x = dg_describe_product(first), y = dg_describe_product(second);

    return dg_input(first, DG_PRODUCT_A_SCALE) == dg_input(second, DG_PRODUCT_A_SCALE) &&
           dg_input(first, DG_PRODUCT_A_ZERO_POINT) == dg_input(second, DG_PRODUCT_A_ZERO_POINT) &&
           x.quantisation == y.quantisation && x.transpose_b == y.transpose_b &&
           x.block_size == y.block_size && x.bits == y.bits &&
           !x.weights->quant == !y.weights->quant &&
           dg_refines_outliers(x.weights->quant) == dg_refines_outliers(y.weights->quant);
}

dg_node_spec dg_spec_of_layers(dg_node *const *layers, int count)
{
    dg_node_spec spec = dg_linear_spec(layers[0]);

    spec.name = NULL;
    for (int i = 1; i < count; i++) {
        spec.in[dg_linear_weights[i].b] = dg_input(layers[i], DG_PRODUCT_B);
        spec.in[dg_linear_weights[i].c] = dg_input(layers[i], DG_PRODUCT_C);
        spec.in[dg_linear_weights[i].scales] = dg_input(layers[i], DG_PRODUCT_SCALES);
        spec.in[dg_linear_weights[i].zero_points] = dg_input(layers[i], DG_PRODUCT_ZERO_POINTS);
        if (dg_find_attr(layers[i], "type"))
            dg_spec_set_attr(&spec, (dg_attr)DG_STRING(dg_linear_type_attrs[i],
                                                       dg_attr_string(layers[i], "type")));
    }
    return spec;
}
