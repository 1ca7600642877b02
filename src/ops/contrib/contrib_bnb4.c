/* MatMulBnb4: a product with a weight in one of bitsandbytes' 4-bit types. An element is an entry
 * of a table, times the `absmax` of its block. Blocks run on through the rows of [N, K].
 *
 * The weight is decoded as it is read. FP4 becomes float8 with a scale for each block, which holds
 * it exactly; no narrow dtype holds NF4, so that becomes float32. */
#include "graph/model.h"
#include "graph/transaction.h"
#include "ops/common.h"
#include "ops/contrib/recode.h"
#include "ops/movement.h"
#include "tensor/element.h"

enum { A, B, ABSMAX };
enum { FP4, NF4 };
enum { MIN_BLOCK_SIZE = 16, PIECE = 4096, FP4_LARGEST = 12 };

static const float tables[2][16] = {
    [FP4] = {0, 0.0625F, 8, 12, 4, 6, 2, 3, -0.0F, -0.0625F, -8, -12, -4, -6, -2, -3},
    /* Quantiles of the normal distribution. */
    [NF4] = {-1, -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F, -0.091050036F,
             0, 0.0795803F, 0.1609302F, 0.2461123F, 0.33791524F, 0.44070983F, 0.562617F,
             0.72295684F, 1},
};

static dg_status bnb4_infer(const dg_infer *infer)
{
    const dg_node *node = infer->node;
    int64_t k = dg_attr_int(node, "K"), n = dg_attr_int(node, "N");
    int64_t block_size = dg_attr_int(node, "block_size"), type = dg_attr_int(node, "quant_type");

    if (dg_require_default(infer, "transB") != DG_OK)
        return infer->err->status;
    if (type != FP4 && type != NF4)
        return dg_refuse_attr(infer, "quant_type", "0 for FP4 or 1 for NF4");
    if (block_size < MIN_BLOCK_SIZE || (block_size & (block_size - 1)))
        return dg_refuse_attr(infer, "block_size", "a power of two, and at least 16");
    if (k < 1 || n < 1 || k > DG_MAX_ELEMENTS / n)
        return dg_infer_fail(infer, DG_ERR_VALUE,
                             "K %" PRId64 " and N %" PRId64 " are not the sizes of a weight", k, n);
    for (int i = B; i <= ABSMAX; i++) {
        int64_t needed = dg_ceil_div(n * k, i == B ? 2 : block_size);
        if (!dg_input(node, i)->constant || dg_operand_count(infer, i) != needed)
            return dg_infer_fail(infer, DG_ERR_UNSUPPORTED,
                                 "%s must be a constant of %" PRId64 " elements",
                                 node->op->inputs[i].name, needed);
    }
    return DG_OK;
}

struct decoding {
    dg_derivation derivation;
    dg_source codes, absmax;
    dg_dtype dtype, absmax_dtype; /* only float32 takes in the absmax */
    int64_t block_size;
    float floats[16];
    uint8_t bytes[16];
};

/* At most PIECE elements, from an even one on. A byte's high half comes first. */
static void decode(const struct decoding *self, int64_t first, int64_t count, void *to)
{
    int64_t first_block = first / self->block_size;
    int64_t n_blocks = (first + count - 1) / self->block_size + 1 - first_block;
    uint8_t codes[PIECE / 2];
    float absmax[PIECE / MIN_BLOCK_SIZE + 1];

    dg_source_read_bytes(&self->codes, (size_t)first / 2, (size_t)(count + 1) / 2, codes);
    if (self->dtype != DG_FLOAT32) {
        for (int64_t i = 0; i < count; i++)
            ((uint8_t *)to)[i] = self->bytes[codes[i / 2] >> (i & 1 ? 0 : 4) & 15];
        return;
    }
    dg_source_read_bytes(&self->absmax, dg_dtype_bytes(self->absmax_dtype, first_block),
                         dg_dtype_bytes(self->absmax_dtype, n_blocks), absmax);
    for (int64_t block = 0, i = 0; block < n_blocks; block++) {
        float scale = (float)dg_load_real(self->absmax_dtype, absmax, block);
        int64_t end = dg_min((first_block + block + 1) * self->block_size - first, count);
        for (; i < end; i++)
            ((float *)to)[i] = self->floats[codes[i / 2] >> (i & 1 ? 0 : 4) & 15] * scale;
    }
}

static void read_weight(const dg_derivation *derivation, size_t offset, size_t size, void *to)
{
    const struct decoding *self = (const struct decoding *)derivation;
    const int64_t bytes = (int64_t)dg_dtype_bytes(self->dtype, 1), end = (int64_t)(offset + size);
    float piece[PIECE];

    for (int64_t at = (int64_t)offset, stop; at < end; at = stop) {
        int64_t first = at / bytes / 2 * 2;
        stop = dg_min((first + PIECE) * bytes, end);
        decode(self, first, dg_ceil_div(stop, bytes) - first, piece);
        memcpy((char *)to + (at - offset), (char *)piece + (at - first * bytes),
               (size_t)(stop - at));
    }
}

/* [N, K]: float32 weights, or float8 entries of the table. */
static dg_value *decoded(dg_edit *edit, const dg_node *node, dg_dtype dtype)
{
    dg_model *model = edit->graph->model;
    const dg_type type = {dtype, 2, {dg_attr_int(node, "N"), dg_attr_int(node, "K")}};
    const dg_value *codes = dg_input(node, B), *absmax = dg_input(node, ABSMAX);
    struct decoding *self = dg_arena_alloc(&model->arena, 1, sizeof *self);
    int64_t table = dg_attr_int(node, "quant_type");

    if (!dg_edit_require_memory(edit, self && dg_keep_source(&model->arena, codes, &self->codes) &&
                                          dg_keep_source(&model->arena, absmax, &self->absmax)))
        return NULL;
    self->derivation.read = read_weight;
    self->dtype = dtype;
    self->absmax_dtype = absmax->type.dtype;
    self->block_size = dg_attr_int(node, "block_size");
    for (int code = 0; code < 16; code++) {
        self->floats[code] = tables[table][code] / (table == FP4 ? FP4_LARGEST : 1);
        dg_store_double(DG_FLOAT8_E4M3FN, self->bytes, code, tables[table][code]);
    }
    return dg_edit_derived(edit, codes, &type, &self->derivation);
}

static dg_value *weight_of(dg_edit *edit, const dg_node *node)
{
    int64_t k = dg_attr_int(node, "K"), block_size = dg_attr_int(node, "block_size");
    const int64_t shape[] = {dg_attr_int(node, "N"), k / block_size};

    if (dg_attr_int(node, "quant_type") != FP4 || k % block_size != 0)
        return decoded(edit, node, DG_FLOAT32);

    dg_value *scales = dg_edit_widened(edit, dg_input(node, ABSMAX));
    scales =
        dg_edit_binary(edit, &dg_op_div, scales, dg_edit_scalar(edit, DG_FLOAT32, FP4_LARGEST));
    scales = dg_edit_with_list(edit, &dg_op_reshape, scales, shape, 2);
    return dg_edit_add(edit,
                       &(dg_node_spec){&dg_op_dequantize_linear,
                                       {decoded(edit, node, DG_FLOAT8_E4M3FN), scales},
                                       {DG_INT("axis", 1), DG_INT("block_size", block_size)}});
}

static dg_value *expand_bnb4(dg_edit *edit, const dg_node *node)
{
    static const int64_t perm[] = {1, 0};
    dg_value *a = dg_input(node, A),
             *weight = dg_edit_transpose(edit, weight_of(edit, node), perm, 2);

    return dg_edit_as_dtype(
        edit, dg_edit_binary(edit, &dg_op_matmul, dg_edit_widened(edit, a), weight), a->type.dtype);
}

const dg_op_def dg_op_matmul_bnb4 = {
    .name = "MatMulBnb4",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "Matmul with a weight in bitsandbytes' FP4 or NF4",
    .since_opset = 1,
    .inputs = DG_PORTS({"A", DG_TYPES_AS_FLOAT32, 'T'}, {"B", DG_TYPE(DG_UINT8)},
                       {"absmax", DG_TYPES_AS_FLOAT32, 'T'}),
    .outputs = DG_PORTS({"Y", DG_TYPES_AS_FLOAT32}),
    .attrs =
        DG_ATTRS({DG_INT("K", 0), DG_REQUIRED}, {DG_INT("N", 0), DG_REQUIRED},
                 {DG_INT("block_size", 0), DG_REQUIRED}, {DG_INT("quant_type", 0), DG_REQUIRED},
                 {DG_INT("transB", 1)}, {DG_INT("training_mode", 0)}),
    .expand = expand_bnb4,
    .infer = bnb4_infer,
};
