/* MatMulNBits: the product of floats with a weight of codes in blocks. */
#include "ops/matmul/product.h"

enum { MIN_BLOCK_SIZE = 16, INT8_ACCURACY = 4 };
enum { SCALES = 2, ZERO_POINTS, GROUPS, BIAS };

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
        .weights = {{DG_PRODUCT_B, BIAS, .scales = SCALES, .zero_points = ZERO_POINTS}},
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

    if (infer->in[GROUPS].type)
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED, "g_idx is supported only in a model file");
    if (check_attributes(infer) != DG_OK ||
        dg_check_blobs(infer, &product, product.weights[0], n) != DG_OK ||
        dg_require_shape(infer, BIAS, 1, &n) != DG_OK)
        return infer->err->status;
    return dg_product_infer(infer);
}

/* ---- With g_idx, which names each row's block, the weight is dequantised by other operators ----
 */

/* An input as [N, any] of float32. Bytes are taken apart into their codes, the lowest bits first.
 */
static dg_value *unpacked(dg_edit *edit, const dg_node *node, int input)
{
    int bits = (int)dg_attr_int(node, "bits");
    const uint8_t shifts[] = {0, (uint8_t)bits, (uint8_t)(2 * bits), (uint8_t)(3 * bits)};
    const int64_t shape[] = {dg_attr_int(node, "N"), -1, 1};
    dg_value *x = dg_input(node, input);

    if (x->type.dtype == DG_UINT8) {
        dg_node_spec shift = {&dg_op_bit_shift, .attrs = {DG_STRING("direction", "RIGHT")}};
        shift.in[0] = dg_edit_binary(edit, &dg_op_reshape, x, dg_edit_int64s(edit, shape, 3));
        shift.in[1] = dg_edit_tensor(edit, &(dg_type){DG_UINT8, 1, {8 / bits}}, shifts);
        x = dg_edit_add(edit, &shift);
        x = dg_edit_binary(edit, &dg_op_bitwise_and, x,
                           dg_edit_scalar(edit, DG_UINT8, (1 << bits) - 1));
    }
    x = dg_edit_binary(edit, &dg_op_reshape, x, dg_edit_int64s(edit, shape, 2));
    return dg_edit_as_dtype(edit, x, DG_FLOAT32);
}

/* Without what fills up the last block. */
static dg_value *first_k(dg_edit *edit, const dg_node *node, dg_value *x)
{
    dg_value *bounds[] = {dg_edit_int64(edit, 0), dg_edit_int64(edit, dg_attr_int(node, "K"))};
    return dg_edit_add(
        edit, &(dg_node_spec){&dg_op_slice, {x, bounds[0], bounds[1], dg_edit_int64(edit, -1)}});
}

static dg_value *for_each_code(dg_edit *edit, const dg_node *node, int input)
{
    dg_value *terms = unpacked(edit, node, input);
    return dg_edit_add(edit, &(dg_node_spec){&dg_op_gather,
                                             {terms, first_k(edit, node, dg_input(node, GROUPS))},
                                             {DG_INT("axis", 1)}});
}

static dg_value *dequantised_weight(dg_edit *edit, const dg_node *node)
{
    static const int64_t perm[] = {1, 0};
    dg_value *codes = first_k(edit, node, unpacked(edit, node, DG_PRODUCT_B));
    dg_value *zero_points =
        dg_input(node, ZERO_POINTS)
            ? for_each_code(edit, node, ZERO_POINTS)
            : dg_edit_scalar(edit, DG_FLOAT32, 1 << (dg_attr_int(node, "bits") - 1));
    dg_value *steps = dg_edit_binary(edit, &dg_op_sub, codes, zero_points);

    return dg_edit_transpose(
        edit, dg_edit_binary(edit, &dg_op_mul, steps, for_each_code(edit, node, SCALES)), perm, 2);
}

static void spell_out_groups(dg_edit *edit, dg_node *node)
{
    if (edit->status != DG_OK)
        return;
    if (dg_check_node(node, edit->err) != DG_OK ||
        check_attributes(&(dg_infer){node, .err = edit->err}) != DG_OK) {
        edit->status = edit->err->status;
        return;
    }

    dg_value *a = dg_input(node, DG_PRODUCT_A), *weight = dequantised_weight(edit, node);
    dg_value *y = dg_edit_binary(edit, &dg_op_matmul, dg_edit_widened(edit, a), weight);
    if (dg_input(node, BIAS))
        y = dg_edit_binary(edit, &dg_op_add, y, dg_edit_widened(edit, dg_input(node, BIAS)));
    y = dg_edit_as_dtype(edit, y, a->type.dtype);
    dg_edit_move_control_edges(edit, node, y ? y->producer : NULL);
    dg_edit_replace(edit, node->outputs[0], y);
    dg_edit_prune(edit, node);
}

/* Older files have flat scales and zero points, which no cut along k would fit. */
static void unflatten_terms(dg_edit *edit, dg_node *node)
{
    int64_t n = dg_attr_int(node, "N");

    for (int i = SCALES; i <= ZERO_POINTS && n > 0; i++) {
        const dg_value *terms = dg_input(node, i);
        if (!terms || !terms->constant || terms->type.rank != 1 || terms->type.dims[0] % n != 0)
            continue;
        dg_type type = {terms->type.dtype, 2, {n, terms->type.dims[0] / n}};
        dg_value *matrix = dg_edit_constant_view(edit, terms->constant, &type);
        if (matrix)
            matrix->name = terms->name;
        dg_edit_set_input(edit, node, i, matrix);
    }
}

static void on_load(dg_edit *edit, dg_node *node)
{
    if (dg_input(node, GROUPS))
        spell_out_groups(edit, node);
    else
        unflatten_terms(edit, node);
}

/* ---- Sharding ---- */

static void build_rule(dg_sharding_rule *rule)
{
    const dg_product_node product = describe(rule->node);
    dg_rule_operand *a = &rule->in[DG_PRODUCT_A];
    int64_t blocks_together = 1;

    dg_name_axes(a, dg_unit_axes(a->type));
    dg_spell_axes(rule->out, 0, a->letters);
    a->letters[a->rank - 1] = 'k';
    rule->out->letters[a->rank - 1] = 'n';
    for (int i = DG_PRODUCT_B; i < rule->node->n_inputs; i++) {
        const dg_type *type = rule->in[i].type;
        dg_spell_axes(&rule->in[i], 0, "nk");
        if (type && type->rank == 1 && i != BIAS) {
            dg_rule_pin(rule, 'n');
            dg_rule_pin(rule, 'k');
        }
        if (type && type->dtype == DG_UINT8 && i == ZERO_POINTS)
            blocks_together = 8 / product.bits;
    }
    dg_rule_reduce(rule, 'k', DG_PARTIAL_SUM);
    dg_rule_keep_blocks(rule, 'k', product.k, product.block_size * blocks_together);
}

static void localise(dg_local_node *local)
{
    dg_edit *edit = local->edit;
    dg_value *a = local->in[DG_PRODUCT_A];
    int64_t k = dg_attr_int(local->node, "K") / local->part_of(local, DG_PRODUCT_B, 1).count;
    dg_part part = local->part_of(local, DG_PRODUCT_B, 0);
    int64_t n = dg_dim_block(dg_local_symbols(local), dg_attr_int(local->node, "N"), part.count,
                             part.index);

    if (n == 0) { /* which N may not be */
        dg_value *no_columns = dg_edit_filled(edit, &(dg_type){a->type.dtype, 2, {k, 0}}, 0);
        local->result = dg_edit_binary(edit, &dg_op_matmul, a, no_columns);
        return;
    }
    dg_edit_set_attr(edit, local->node, (dg_attr)DG_INT("K", k));
    dg_edit_set_attr(edit, local->node, (dg_attr)DG_INT("N", n));
    dg_add_input_once(local, BIAS);
}

static const dg_sharding_def sharding = {
    .summary = "ak,nk1,nk,nk,n -> an sum(k). A mesh axis must divide the number of a row's blocks, "
               "and of the bytes of their zero points.",
    .build = build_rule,
    .depends_on = {"K", "bits", "block_size"},
    .localise = localise,
};

const dg_op_def dg_op_matmul_nbits = {
    .name = "MatMulNBits",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "Matmul with a weight of 2, 4 or 8 bits, quantised in blocks",
    .since_opset = 1,
    .inputs = DG_PORTS(
        {"A", DG_TYPES_AS_FLOAT32, 'T'}, {"B", DG_TYPE(DG_UINT8)}, {"scales", DG_TYPES_AS_FLOAT32},
        {"zero_points", DG_TYPES_AS_FLOAT32 | DG_TYPE(DG_UINT8), .flags = DG_OPTIONAL},
        {"g_idx", DG_TYPE(DG_INT32), .flags = DG_OPTIONAL},
        {"bias", DG_TYPES_AS_FLOAT32, .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"Y", DG_TYPES_AS_FLOAT32}),
    .attrs = DG_ATTRS({DG_INT("K", 0), DG_REQUIRED}, {DG_INT("N", 0), DG_REQUIRED},
                      {DG_INT("bits", 4)}, {DG_INT("block_size", 0), DG_REQUIRED},
                      {DG_INT("accuracy_level", 0)}, {DG_INT("weight_prepacked", 0)}),
    .on_load = on_load,
    .sharding = &sharding,
    .infer = nbits_infer,
    DG_PRODUCT_FUNCTIONS(describe),
};
