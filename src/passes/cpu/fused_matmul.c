#include "passes/cpu/fused_matmul.h"

#include <string.h>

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

dg_node_spec dg_fused_matmul_spec(const dg_match *match)
{
    dg_node_spec spec = dg_spec_of(dg_bound_node(match, "product"));

    if (spec.op == &dg_op_matmul)
        spec.op = &dg_op_fused_matmul;
    return spec;
}

const dg_attr *dg_product_attr(const dg_node *product, const char *name)
{
    dg_node as_fused = *product;

    as_fused.op = &dg_op_fused_matmul;
    return dg_get_attr(&as_fused, name);
}

const dg_attr *dg_fused_matmul_attr(const dg_match *match, const char *name)
{
    return dg_product_attr(dg_bound_node(match, "product"), name);
}

bool dg_product_transposes_weight(const dg_node *product)
{
    return dg_product_attr(product, "transpose_b")->i != 0;
}

bool dg_product_has_activation(const dg_node *product)
{
    return strcmp(dg_product_attr(product, "activation")->s, "none") != 0;
}

bool dg_is_linear_layer(const dg_node *node)
{
    if (node->op != &dg_op_matmul && node->op != &dg_op_fused_matmul)
        return false;

    const dg_value *a = dg_input(node, DG_PRODUCT_A), *b = dg_input(node, DG_PRODUCT_B);
    const dg_value *bias = dg_input(node, DG_PRODUCT_C);
    return a->type.dtype == DG_FLOAT32 && a->type.rank >= 2 && b->constant && b->type.rank == 2 &&
           (!bias || bias->constant) && !dg_input(node, DG_PRODUCT_RESIDUAL) &&
           !dg_product_attr(node, "transpose_a")->i && dg_product_attr(node, "alpha")->f == 1 &&
           dg_product_attr(node, "beta")->f == 1;
}

dg_node_spec dg_spec_of_products(const dg_op_def *op, dg_node *const *products, int count)
{
    dg_node_spec spec = {
        .op = op,
        .in = {dg_input(products[0], DG_PRODUCT_A)},
        .attrs = {DG_INT("transpose_b", dg_product_transposes_weight(products[0]))},
    };

    for (int i = 0; i < count; i++) {
        spec.in[1 + 2 * i] = dg_input(products[i], DG_PRODUCT_B);
        spec.in[2 + 2 * i] = dg_input(products[i], DG_PRODUCT_C);
    }
    return spec;
}
