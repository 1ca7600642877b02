/* FusedAttention, which lowering makes from MatMul, Softmax and MatMul:
 *
 *     Q = Transpose(q, q_perm)     [..., S, D]
 *     KT = Transpose(k, k_perm)    [..., D, T]
 *     V = Transpose(v, v_perm)     [..., T, Dv]
 *     P = Softmax(scale * Q @ KT + mask), with 0 for NaN if zero_nan_rows
 *     y = Transpose(P @ V, out_perm) */
#include "kernels/attention.h"
#include "ops/movement.h"

#include <math.h>

enum { Q, K, V, MASK };

#define FLOAT32 DG_TYPE(DG_FLOAT32)

static const char *const perm_names[] = {[Q] = "q_perm", [K] = "k_perm", [V] = "v_perm"};

/* The axis that a transpose puts in this place. Without the attribute, nothing moves. */
static int source_axis(const dg_attr *perm, int axis)
{
    return perm ? (int)perm->ints[axis] : axis;
}

/* ---- Inference ---- */

static dg_status transpose_type(const dg_infer *infer, const char *perm_name, const dg_type *type,
                                dg_type *transposed)
{
    const dg_attr *perm = dg_find_attr(infer->node, perm_name);

    *transposed = *type;
    if (perm && !dg_is_permutation(perm, type->rank))
        return dg_infer_fail(infer, DG_ERR_SHAPE, "%s is not a permutation of %d axes", perm_name,
                             type->rank);
    for (int axis = 0; axis < type->rank; axis++)
        transposed->dims[axis] = type->dims[source_axis(perm, axis)];
    return DG_OK;
}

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
        if (transpose_type(infer, perm_names[i], in[i].type, &operands[i]) != DG_OK)
            return infer->err->status;
    }
    if (product_type(infer, &operands[Q], &operands[K], &scores) != DG_OK ||
        product_type(infer, &scores, &operands[V], &result) != DG_OK)
        return infer->err->status;
    if (in[MASK].type && dg_check_broadcasts_to(infer, "mask", in[MASK].type, &scores) != DG_OK)
        return infer->err->status;
    return transpose_type(infer, "out_perm", &result, &infer->out[0].type);
}

/* ---- Execution ---- */

/* An input's extents and strides (as operand 0), aligned to `rank` axes and then transposed. */
static dg_walk view_input(const dg_tensor *input, int rank, const dg_attr *perm)
{
    dg_walk plain = dg_walk_over(&input->type);
    dg_walk view = plain;

    plain.rank = view.rank = rank;
    dg_walk_set_dense(&plain, 0, &input->type);
    for (int axis = 0; axis < rank; axis++)
        view.axes[axis] = plain.axes[source_axis(perm, axis)];
    return view;
}

/* The same for the output, as it is before its transpose. */
static dg_walk view_output(const dg_tensor *output, const dg_attr *perm)
{
    dg_walk plain = view_input(output, output->type.rank, NULL);
    dg_walk view = plain;

    for (int axis = 0; axis < view.rank; axis++)
        view.axes[source_axis(perm, axis)] = plain.axes[axis];
    return view;
}

static dg_strided_matrix last_two_axes(const dg_tensor *tensor, const dg_walk *view)
{
    const dg_walk_axis *axes = &view->axes[view->rank - 2];
    return (dg_strided_matrix){tensor ? tensor->data : NULL, axes[0].strides[0],
                               axes[1].strides[0]};
}

static dg_attention describe(const dg_run *run)
{
    const dg_node *node = run->node;
    int rank = run->out[0]->type.rank;
    dg_walk y = view_output(run->out[0], dg_find_attr(node, "out_perm"));
    dg_walk views[MASK + 1];

    for (int i = Q; i <= V; i++)
        views[i] = view_input(run->in[i], rank, dg_find_attr(node, perm_names[i]));
    views[MASK] = run->in[MASK] ? view_input(run->in[MASK], rank, NULL) : (dg_walk){.rank = rank};

    dg_attention attention = {.inputs.rank = rank - 2, .output = y};
    attention.output.rank = rank - 2;
    for (int axis = 0; axis < rank - 2; axis++) {
        dg_walk_axis *batch = &attention.inputs.axes[axis];
        batch->extent = y.axes[axis].extent;
        batch->strides[DG_ATTENTION_Q] = views[Q].axes[axis].strides[0];
        batch->strides[DG_ATTENTION_KT] = views[K].axes[axis].strides[0];
        batch->strides[DG_ATTENTION_V] = views[V].axes[axis].strides[0];
        batch->strides[DG_ATTENTION_MASK] = views[MASK].axes[axis].strides[0];
    }
    attention.first = (dg_attention_head){
        .queries = y.axes[rank - 2].extent,
        .keys = views[K].axes[rank - 1].extent,
        .depth = views[K].axes[rank - 2].extent,
        .value_depth = y.axes[rank - 1].extent,
        .scale = dg_attr_float(node, "scale"),
        .zero_nan_rows = dg_attr_int(node, "zero_nan_rows") != 0,
        .q = last_two_axes(run->in[Q], &views[Q]),
        .kt = last_two_axes(run->in[K], &views[K]),
        .mask = last_two_axes(run->in[MASK], &views[MASK]),
        .v = last_two_axes(run->in[V], &views[V]),
        .y = last_two_axes(run->out[0], &y),
    };
    return attention;
}

/* Rounded to float32 as in the unfused graph, where a huge mask swallows the product. */
static float reference_score(const dg_attention_head *head, int64_t query, int64_t key)
{
    double product = 0;

    for (int64_t d = 0; d < head->depth; d++)
        product += (double)*dg_strided_at(&head->q, query, d) * *dg_strided_at(&head->kt, d, key);

    float score = head->scale * (float)product;
    return head->mask.data ? score + *dg_strided_at(&head->mask, query, key) : score;
}

static void reference_query(const dg_attention_head *head, int64_t query, double *weights)
{
    double largest = -INFINITY;
    double total = 0;

    for (int64_t key = 0; key < head->keys; key++) {
        weights[key] = reference_score(head, query, key);
        largest = fmax(largest, weights[key]);
    }
    for (int64_t key = 0; key < head->keys; key++) {
        weights[key] = exp(weights[key] - largest);
        total += weights[key];
    }
    for (int64_t key = 0; key < head->keys; key++)
        weights[key] = head->zero_nan_rows && isnan(total) ? 0 : weights[key] / total;

    for (int64_t d = 0; d < head->value_depth; d++) {
        double sum = 0;
        for (int64_t key = 0; key < head->keys; key++)
            sum += weights[key] * *dg_strided_at(&head->v, key, d);
        *dg_strided_at(&head->y, query, d) = (float)sum;
    }
}

static dg_status attention_reference(const dg_run *run)
{
    dg_attention attention = describe(run);
    double *weights = dg_run_scratch(run, (size_t)attention.first.keys * sizeof *weights);

    if (!weights)
        return run->err->status;
    for (int64_t index = 0; index < dg_walk_count(&attention.output); index++) {
        dg_attention_head head = dg_attention_head_at(&attention, index);
        for (int64_t query = 0; query < head.queries; query++)
            reference_query(&head, query, weights);
    }
    return DG_OK;
}

static dg_status attention_tuned(const dg_run *run)
{
    dg_attention attention = describe(run);

    if (!dg_attention_run(run->machine, &attention))
        return dg_run_fail(run, DG_ERR_MEMORY, "out of memory for scratch");
    return DG_OK;
}

const dg_op_def dg_op_fused_attention = {
    .name = "FusedAttention",
    .domain = DG_DOMAIN_CPU,
    .summary = "Softmax(scale * q @ k + mask) @ v, read and written through transposes",
    .since_opset = 1,
    .inputs = {{"q", FLOAT32},
               {"k", FLOAT32},
               {"v", FLOAT32},
               {"mask", FLOAT32, .flags = DG_OPTIONAL}},
    .outputs = {{"y", FLOAT32}},
    .attrs = {{{"q_perm", DG_ATTR_INTS}, DG_NO_DEFAULT},
              {{"k_perm", DG_ATTR_INTS}, DG_NO_DEFAULT},
              {{"v_perm", DG_ATTR_INTS}, DG_NO_DEFAULT},
              {{"out_perm", DG_ATTR_INTS}, DG_NO_DEFAULT},
              {DG_FLOAT("scale", 1)},
              {DG_INT("zero_nan_rows", 0)}},
    .infer = attention_infer,
    .reference = attention_reference,
    .tuned = attention_tuned,
};
