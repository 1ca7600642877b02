/* Gemm: alpha * A @ B + beta * C, where either matrix may be transposed. */
#include "ops/matmul/product.h"

static dg_product_node describe(const dg_node *node)
{
    return (dg_product_node){
        .transpose_a = dg_attr_int(node, "transA") != 0,
        .transpose_b = dg_attr_int(node, "transB") != 0,
        .alpha = dg_attr_float(node, "alpha"),
        .beta = dg_attr_float(node, "beta"),
        .n_weights = 1,
        .weights = {{DG_PRODUCT_B, DG_PRODUCT_C}},
    };
}

/* Before opset 7, C was broadcast only on request. */
static void gemm_upgrade(dg_edit *edit, dg_node *node, int opset)
{
    (void)opset;
    if (dg_find_attr(node, "broadcast"))
        dg_edit_remove_attr(edit, node, "broadcast");
}

static dg_status gemm_infer(const dg_infer *infer)
{
    const dg_type *b = infer->in[DG_PRODUCT_B].type;
    const dg_type *c = infer->in[DG_PRODUCT_C].type;
    const dg_type *y = &infer->out[0].type;

    if (b->rank != 2 && b->rank != DG_RANK_UNKNOWN)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "B must be a matrix, but has shape %s",
                             dg_shape_text(infer->symbols, b).text);
    if (dg_product_infer(infer) != DG_OK)
        return infer->err->status;
    return c ? dg_check_broadcasts_to(infer, "C", c, y) : DG_OK;
}

static void add_c_once(dg_local_node *local)
{
    dg_add_input_once(local, DG_PRODUCT_C);
}

static const dg_sharding_def sharding = {
    .summary = "mk,kn,n -> mn sum(k). C broadcasts, and only one part of a partial sum holds it. "
               "If alpha could overflow or round a part, k is whole.",
    .build = dg_build_product_rule,
    .depends_on = {"alpha", "beta", "transA", "transB"},
    .localise = add_c_once,
};

const dg_op_def dg_op_gemm = {
    .name = "Gemm",
    .summary = "Matmul: alpha * A @ B + beta * C, where B is a matrix and either may be transposed",
    .since_opset = 7,
    .oldest_opset = 1,
    .inputs = DG_PORTS({"A", DG_TYPES_PRODUCT, 'T'}, {"B", DG_TYPES_PRODUCT, 'T', DG_TAKES_NZ},
                       {"C", DG_TYPES_PRODUCT, 'T', DG_OPTIONAL}),
    .outputs = DG_PORTS({"Y", DG_TYPES_PRODUCT}),
    .attrs = DG_ATTRS({DG_FLOAT("alpha", 1)}, {DG_FLOAT("beta", 1)}, {DG_INT("transA", 0)},
                      {DG_INT("transB", 0)}),
    .upgrade = gemm_upgrade,
    .sharding = &sharding,
    .infer = gemm_infer,
    .fold = dg_product_fold,
    DG_PRODUCT_FUNCTIONS(describe),
};
