/* FusedAttention, which lowering makes from MatMul, Softmax and MatMul:
 *
 *     Q = Transpose(q, q_perm)     [..., S, D]
 *     KT = Transpose(k, k_perm)    [..., D, T]
 *     V = Transpose(v, v_perm)     [..., T, Dv]
 *     scores = scale * Q @ KT, or fill where the selector equals fills_on
 *     P = Softmax(scores + bias + mask), with 0 for NaN in the dg_zeroed_rows
 *     y = Transpose(P @ V, out_perm)
 *
 * Along the last batch axis, each matrix of KT counts k_repeats times, and each of V v_repeats.
 * With query_rows, q and y are packed, and with key_rows so are k and v. */
#include "kernels/matmul/formats.h"
#include "ops/attention/packed.h"
#include "ops/transposed.h"

#include <string.h>

enum { Q = DG_FUSED_Q, K, V, MASK, BIAS, SELECTOR, QUERY_ROWS, KEY_ROWS };

#define FLOAT32 DG_TYPE(DG_FLOAT32)

static const char *const perm_names[] = {[Q] = "q_perm", [K] = "k_perm", [V] = "v_perm"};
static const char *const repeats_names[] = {[K] = "k_repeats", [V] = "v_repeats"};

/* ---- Inference ---- */

/* The type of a @ b, for operands of one rank. */
static dg_status product_type(const dg_infer *infer, const dg_type *a, const dg_type *b,
                              dg_type *product)
{
    int rows = a->rank - 2;
    int columns = a->rank - 1;
    dg_type b_batch = dg_type_make(b->dtype, rows, b->dims);

    *product = dg_type_make(a->dtype, rows, a->dims);
    if (dg_dims_provably_differ(a->dims[columns], b->dims[rows]))
        return dg_infer_fail(infer, DG_ERR_SHAPE, "shapes %s and %s cannot be multiplied",
                             dg_shape_text(infer->symbols, a).text,
                             dg_shape_text(infer->symbols, b).text);
    if (dg_broadcast_into(infer, product, &b_batch) != DG_OK)
        return infer->err->status;

    product->rank = a->rank;
    product->dims[rows] = a->dims[rows];
    product->dims[columns] = b->dims[columns];
    return DG_OK;
}

/* As in the unfused graph, a mask may enlarge an axis of extent 1. */
static dg_status broadcast_masks(const dg_infer *infer, dg_type *scores)
{
    for (int i = MASK; i <= SELECTOR; i++) {
        const dg_type *mask = infer->in[i].type;
        if (mask && (mask->rank == DG_RANK_UNKNOWN || mask->rank > scores->rank))
            return dg_infer_fail(infer, DG_ERR_SHAPE, "a mask must have a rank of at most %d",
                                 scores->rank);
        if (mask && dg_broadcast_into(infer, scores, mask) != DG_OK)
            return infer->err->status;
    }
    return DG_OK;
}

static dg_status attention_infer(const dg_infer *infer)
{
    const dg_operand *in = infer->in;
    int rank = in[Q].type->rank;
    dg_type operands[DG_COUNT(perm_names)];
    dg_type scores;
    dg_type result;

    for (int i = Q; i <= V; i++) {
        if (in[i].type->rank == DG_RANK_UNKNOWN)
            return DG_OK;
    }
    if (rank < 2 || in[K].type->rank != rank || in[V].type->rank != rank)
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "q, k and v have ranks %d, %d and %d, but must share one of 2 or more",
                             rank, in[K].type->rank, in[V].type->rank);
    for (int i = Q; i <= V; i++) {
        if (dg_infer_transposed(infer, perm_names[i], in[i].type, &operands[i]) != DG_OK)
            return infer->err->status;
    }
    for (int i = K; i <= V && rank > 2; i++) {
        dg_dim *heads = &operands[i].dims[rank - 3];
        *heads = dg_dim_mul(infer->symbols, *heads, dg_attr_int(infer->node, repeats_names[i]));
    }
    /* The pass has proved that the batches and the masks fit. */
    bool is_packed = in[QUERY_ROWS].type;
    if (is_packed)
        operands[K].dims[DG_BATCH] = operands[V].dims[DG_BATCH] = 1;
    if (product_type(infer, &operands[Q], &operands[K], &scores) != DG_OK ||
        (!is_packed && broadcast_masks(infer, &scores) != DG_OK) ||
        product_type(infer, &scores, &operands[V], &result) != DG_OK)
        return infer->err->status;
    return dg_infer_transposed(infer, "out_perm", &result, &infer->out[0].type);
}

/* ---- Execution ---- */

/* The extents and strides of the output, as it is before its transpose. */
static dg_walk view_output(const dg_tensor *output, const dg_attr *perm)
{
    dg_walk plain = dg_view_transposed(output, output->type.rank, NULL);
    dg_walk view = plain;

    for (int axis = 0; axis < view.rank; axis++)
        view.axes[dg_source_axis(perm, axis)] = plain.axes[axis];
    return view;
}

static void set_operand(dg_attention *attention, int operand, const dg_tensor *tensor,
                        const dg_walk *view)
{
    const dg_walk_axis *matrix = &view->axes[view->rank - 2];

    for (int axis = 0; axis < view->rank - 2; axis++)
        attention->axes[axis].strides[operand] = view->axes[axis].strides[0];
    attention->first.operands[operand] =
        (dg_strided_matrix){tensor->data, matrix[0].strides[0], matrix[1].strides[0],
                            dg_narrow_dtype(tensor->type.dtype)};
}

/* Of V, the number of keys; of KT, the depth. */
static int64_t count_rows(const dg_run *run, int input)
{
    const dg_type *type = &run->in[input]->type;
    return type->dims[dg_source_axis(dg_find_attr(run->node, perm_names[input]), type->rank - 2)];
}

/* `in` are the inputs, with the masks in float32. */
static dg_attention describe(const dg_run *run, const dg_tensor *const *in)
{
    static const int operands[] = {
        [Q] = DG_ATTENTION_Q,       [K] = DG_ATTENTION_KT,      [V] = DG_ATTENTION_V,
        [MASK] = DG_ATTENTION_MASK, [BIAS] = DG_ATTENTION_BIAS, [SELECTOR] = DG_ATTENTION_SELECTOR};
    const dg_node *node = run->node;
    int rank = run->out[0]->type.rank;
    dg_walk y = view_output(run->out[0], dg_find_attr(node, "out_perm"));
    dg_attention attention = {
        .first = {.queries = y.axes[rank - 2].extent,
                  .keys = count_rows(run, V),
                  .depth = count_rows(run, K),
                  .value_depth = y.axes[rank - 1].extent,
                  .scale = dg_attr_float(node, "scale"),
                  .fill = dg_attr_float(node, "fill"),
                  .fills_on = dg_attr_int(node, "fills_on") ? 1 : 0,
                  .zeroed_rows = (dg_zeroed_rows)dg_attr_int(node, "zeroed_rows")},
        .rank = (int)dg_max(rank - 2, 1),
        .axes = {{1}},
        .key_repeats = dg_attr_int(node, repeats_names[K]),
        .value_repeats = dg_attr_int(node, repeats_names[V]),
    };

    if (dg_attr_int(node, "in_bfloat16"))
        attention.first.rounding = dg_bfloat16_format(run->machine->kernels);
    for (int axis = 0; axis < rank - 2; axis++)
        attention.axes[axis].extent = y.axes[axis].extent;
    set_operand(&attention, DG_ATTENTION_Y, run->out[0], &y);
    for (int i = Q; i <= SELECTOR; i++) {
        if (!in[i])
            continue;
        dg_walk view =
            dg_view_transposed(in[i], rank, i <= V ? dg_find_attr(node, perm_names[i]) : NULL);
        set_operand(&attention, operands[i], in[i], &view);
    }
    return attention;
}

static dg_status compute(const dg_run *run, bool tuned)
{
    const dg_tensor *in[SELECTOR + 1];
    dg_tensor mask, selector;

    memcpy(in, run->in, sizeof in);
    if (in[MASK]) {
        if (dg_additive_mask(run, in[MASK], &mask) != DG_OK)
            return run->err->status;
        in[MASK] = &mask;
    }
    if (in[SELECTOR]) {
        if (dg_copy_as_float32(run, in[SELECTOR], &selector) != DG_OK)
            return run->err->status;
        in[SELECTOR] = &selector;
    }

    dg_attention attention = describe(run, in);
    if (run->in[QUERY_ROWS] && dg_split_sequences(run, &attention) != DG_OK)
        return run->err->status;
    return dg_attend(run, &attention, tuned);
}

static dg_status attention_reference(const dg_run *run)
{
    return compute(run, false);
}

static dg_status attention_tuned(const dg_run *run)
{
    return compute(run, true);
}

static void count_work(const dg_run *run, dg_work *work)
{
    int64_t keys = run->in[KEY_ROWS] ? dg_count_packed_keys(run) : count_rows(run, V);
    dg_count_attention(run, dg_type_count(&run->in[Q]->type), keys, work);
}

const dg_op_def dg_op_fused_attention = {
    .name = "FusedAttention",
    .domain = DG_DOMAIN_CPU,
    .summary = "Softmax(scale * q @ k + mask) @ v, read and written through transposes",
    .since_opset = 1,
    .inputs = DG_PORTS({"q", FLOAT32}, {"k", DG_TYPES_AS_FLOAT32}, {"v", DG_TYPES_AS_FLOAT32},
                       {"mask", FLOAT32 | DG_TYPE(DG_BOOL), .flags = DG_OPTIONAL},
                       {"bias", FLOAT32, .flags = DG_OPTIONAL},
                       {"selector", DG_TYPE(DG_BOOL), .flags = DG_OPTIONAL},
                       {"query_rows", DG_TYPE(DG_INT64), .flags = DG_OPTIONAL},
                       {"key_rows", DG_TYPE(DG_INT64), .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"y", FLOAT32}),
    .attrs = DG_ATTRS(DG_LIST_ATTR("q_perm"), DG_LIST_ATTR("k_perm"), DG_LIST_ATTR("v_perm"),
                      DG_LIST_ATTR("out_perm"), {DG_INT("k_repeats", 1)}, {DG_INT("v_repeats", 1)},
                      {DG_FLOAT("scale", 1)}, {DG_FLOAT("fill", 0)}, {DG_INT("fills_on", 0)},
                      {DG_INT("in_bfloat16", 0)}, {DG_INT("zeroed_rows", DG_ZERO_NO_ROWS)}),
    .infer = attention_infer,
    .reference = attention_reference,
    .tuned = attention_tuned,
    .count_work = count_work,
};
