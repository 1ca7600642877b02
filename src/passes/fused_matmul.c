#include "passes/fused_matmul.h"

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
