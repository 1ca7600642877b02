/* MatMulNBits: the product of floats with a weight of codes in blocks. */
#include "ops/matmul/product.h"

enum { MIN_BLOCK_SIZE = 16, INT8_ACCURACY = 4, BIAS = 5 };

static dg_product_node describe(const dg_node *node)
{
    int bits = (int)dg_attr_int(node, "bits");
    bool rounds_a = bits == 4 && dg_attr_int(node, "accuracy_level") == INT8_ACCURACY;

    return (dg_product_node){
        .alpha = 1,
        .beta = 1,
        .quantisation = rounds_a ? DG_ROWS_IN_BLOCKS : DG_ROWS_STAY,
        .block_size = dg_attr_int(node, "block_size"),
        .bits = bits,
        .k = dg_attr_int(node, "K"),
        .n_weights = 1,
        .weights = {{DG_PRODUCT_B, BIAS, .scales = 2, .zero_points = 3}},
    };
}

static dg_status check_attributes(const dg_infer *infer)
{
    const dg_node *node = infer->node;
    int64_t bits = dg_attr_int(node, "bits"), block_size = dg_attr_int(node, "block_size");
    int64_t k = dg_attr_int(node, "K"), n = dg_attr_int(node, "N");

    if (bits != 2 && bits != 4 && bits != 8)
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED, "bits %" PRId64 " is not 2, 4 or 8", bits);
    if (block_size < MIN_BLOCK_SIZE || block_size > INT32_MAX || (block_size & (block_size - 1)))
        return dg_infer_fail(infer, DG_ERR_VALUE,
                             "block_size %" PRId64 " is not a power of two from 16 to 2^30",
                             block_size);
    if (k < 1 || n < 1 || k > DG_MAX_ELEMENTS / n)
        return dg_infer_fail(infer, DG_ERR_VALUE,
                             "K %" PRId64 " and N %" PRId64 " are not the sizes of a weight", k, n);
    if (dg_attr_int(node, "weight_prepacked") != 0)
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED, "weight_prepacked is not supported");
    return DG_OK;
}

static dg_status nbits_infer(const dg_infer *infer)
{
    const dg_dim n = dg_attr_int(infer->node, "N");
    const dg_product_node product = describe(infer->node);

    if (check_attributes(infer) != DG_OK ||
        dg_check_blobs(infer, &product, product.weights[0], n) != DG_OK ||
        dg_require_shape(infer, BIAS, 1, &n) != DG_OK)
        return infer->err->status;
    return dg_product_infer(infer);
}

const dg_op_def dg_op_matmul_nbits = {
    .name = "MatMulNBits",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "Product with a weight of 2, 4 or 8 bits, quantised in blocks",
    .since_opset = 1,
    .inputs = {{"A", DG_TYPES_AS_FLOAT32, 'T'},
               {"B", DG_TYPE(DG_UINT8)},
               {"scales", DG_TYPES_AS_FLOAT32},
               {"zero_points", DG_TYPES_AS_FLOAT32 | DG_TYPE(DG_UINT8), .flags = DG_OPTIONAL},
               DG_REFUSED_PORT("g_idx"),
               {"bias", DG_TYPES_AS_FLOAT32, .flags = DG_OPTIONAL}},
    .outputs = {{"Y", DG_TYPES_AS_FLOAT32}},
    .attrs = {{DG_INT("K", 0), DG_REQUIRED},
              {DG_INT("N", 0), DG_REQUIRED},
              {DG_INT("bits", 4)},
              {DG_INT("block_size", 0), DG_REQUIRED},
              {DG_INT("accuracy_level", 0)},
              {DG_INT("weight_prepacked", 0)}},
    .infer = nbits_infer,
    DG_PRODUCT_FUNCTIONS(describe),
};
