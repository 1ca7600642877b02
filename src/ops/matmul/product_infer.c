/* The shapes of the family that ops/matmul/product.h describes. */
#include "ops/matmul/product.h"

#include <math.h>

static dg_product_factor factor_of(const dg_type *type, bool inner_is_last)
{
    dg_product_factor factor = {.batch = *type, .outer = 1, .inner = type->dims[0]};

    factor.batch.rank = (int)dg_max(type->rank - 2, 0);
    if (type->rank >= 2) {
        factor.inner = type->dims[type->rank - (inner_is_last ? 1 : 2)];
        factor.outer = type->dims[type->rank - (inner_is_last ? 2 : 1)];
    }
    return factor;
}

dg_product_factor dg_left_factor(const dg_product_node *product, const dg_type *a)
{
    return factor_of(a, !product->transpose_a);
}

dg_product_factor dg_right_factor(const dg_product_node *product, const dg_type *b)
{
    if (dg_has_blobs(product))
        return (dg_product_factor){.outer = b->dims[0], .inner = product->k};
    return factor_of(b, product->transpose_b);
}

/* ---- Scales and zero points ---- */

/* One number; a vector, with an entry for each row of a or column of b; or the operand's shape with
 * 1 for k, and maybe for all of the batch. */
static bool might_serve_lines(const dg_type *terms, const dg_type *operand, bool k_is_last)
{
    if (!dg_type_is_static(terms) || operand->rank == DG_RANK_UNKNOWN || dg_is_one_number(terms))
        return true;
    if (operand->rank < 2)
        return false;

    dg_type each = *operand;
    each.dims[each.rank - (k_is_last ? 1 : 2)] = 1;
    dg_dim n_lines = each.dims[each.rank - (k_is_last ? 2 : 1)];
    if (terms->rank == 1)
        return !dg_dims_provably_differ(terms->dims[0], n_lines);
    if (dg_type_count_axes(terms, 0, terms->rank - 2) != 1)
        return !dg_shapes_provably_differ(terms, &each);
    return !dg_dims_provably_differ(terms->dims[terms->rank - 2], each.dims[each.rank - 2]) &&
           !dg_dims_provably_differ(terms->dims[terms->rank - 1], each.dims[each.rank - 1]);
}

static dg_status check_terms(const dg_infer *infer, int input, int of_operand, bool k_is_last)
{
    const dg_port *ports = infer->node->op->inputs;
    const dg_type *terms = input > 0 ? infer->in[input].type : NULL;
    const dg_type *operand = infer->in[of_operand].type;

    if (!terms || might_serve_lines(terms, operand, k_is_last))
        return DG_OK;
    return dg_infer_fail(infer, DG_ERR_SHAPE,
                         "%s has shape %s, which is neither one number nor one for each %s of %s, "
                         "of shape %s",
                         ports[input].name, dg_shape_text(infer->symbols, terms).text,
                         of_operand == DG_PRODUCT_A ? "row" : "column", ports[of_operand].name,
                         dg_shape_text(infer->symbols, operand).text);
}

static dg_status check_one_number(const dg_infer *infer, int input)
{
    const dg_type *type = infer->in[input].type;

    if (input == 0 || !dg_type_is_static(type) || dg_is_one_number(type))
        return DG_OK;
    return dg_infer_fail(
        infer, DG_ERR_UNSUPPORTED, "%s of shape %s is not supported: it must be one number",
        infer->node->op->inputs[input].name, dg_shape_text(infer->symbols, type).text);
}

/* Unless it is `rigid`, an input may also be flat, as in older files. */
static dg_status check_shape(const dg_infer *infer, int input, dg_type needed, bool rigid)
{
    const dg_type *given = infer->in[input].type;
    dg_dim count = dg_dim_product(infer->symbols, needed.dims, needed.rank);

    if (!given || !dg_shapes_provably_differ(given, &needed) ||
        (!rigid && given->rank == 1 && !dg_dims_provably_differ(given->dims[0], count)))
        return DG_OK;
    return dg_infer_fail(
        infer, DG_ERR_SHAPE, "%s has shape %s, but K, N, bits and block_size need %s",
        infer->node->op->inputs[input].name, dg_shape_text(infer->symbols, given).text,
        dg_shape_text(infer->symbols, &needed).text);
}

dg_status dg_check_blobs(const dg_infer *infer, const dg_product_node *product,
                         dg_weight_inputs inputs, dg_dim n)
{
    const dg_type *zero_points = infer->in[inputs.zero_points].type;
    const int64_t n_blocks = dg_ceil_div(product->k, product->block_size);
    const bool are_packed = zero_points && zero_points->dtype == DG_UINT8;
    const dg_dim b[] = {n, n_blocks, product->block_size * product->bits / 8};
    const dg_dim zeros[] = {n, are_packed ? dg_ceil_div(n_blocks * product->bits, 8) : n_blocks};

    if (check_shape(infer, inputs.b, dg_type_make(DG_UINT8, 3, b), true) != DG_OK ||
        check_shape(infer, inputs.scales, dg_type_make(DG_FLOAT32, 2, b), false) != DG_OK)
        return infer->err->status;
    return check_shape(infer, inputs.zero_points, dg_type_make(DG_UINT8, 2, zeros), false);
}

/* Lowering has checked the terms of a matrix in blocks. */
static dg_status check_weight(const dg_infer *infer, const dg_product_node *product,
                              dg_weight_inputs inputs)
{
    const dg_type *b = infer->in[inputs.b].type;

    if (product->bits)
        return dg_check_blobs(infer, product, inputs, b->rank > 0 ? b->dims[0] : DG_DIM_UNKNOWN);
    if (product->block_size || inputs.quant)
        return DG_OK;
    if (check_terms(infer, inputs.zero_points, inputs.b, product->transpose_b) != DG_OK)
        return infer->err->status;
    return check_terms(infer, inputs.scales, inputs.b, product->transpose_b);
}

/* ---- The result ---- */

static dg_status check_rank(const dg_infer *infer, int input, bool is_transposed)
{
    int rank = infer->in[input].type->rank;
    int least = is_transposed ? 2 : 1;

    if (rank != DG_RANK_UNKNOWN && rank < least)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "%s has rank %d, but needs at least %d",
                             infer->node->op->inputs[input].name, rank, least);
    return DG_OK;
}

static dg_status infer_shape(const dg_infer *infer, const dg_product_node *product, int input,
                             dg_type *result)
{
    const dg_type *a = infer->in[DG_PRODUCT_A].type, *b = infer->in[input].type;

    if (check_rank(infer, DG_PRODUCT_A, false) != DG_OK ||
        check_rank(infer, input, product->transpose_b) != DG_OK)
        return infer->err->status;
    if (a->rank == DG_RANK_UNKNOWN || b->rank == DG_RANK_UNKNOWN)
        return DG_OK;

    dg_product_factor left = dg_left_factor(product, a), right = dg_right_factor(product, b);
    const dg_type matrix = dg_type_make(b->dtype, 2, (const dg_dim[]){right.inner, right.outer});
    b = dg_has_blobs(product) ? &matrix : b;
    if (dg_dims_provably_differ(left.inner, right.inner))
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "cannot multiply %s by %s: the inner sizes are %" PRId64
                             " and %" PRId64,
                             dg_shape_text(infer->symbols, a).text,
                             dg_shape_text(infer->symbols, b).text, left.inner, right.inner);

    dg_type y = left.batch;
    if (dg_broadcast_into(infer, &y, &right.batch) != DG_OK)
        return dg_fail_append(infer->err, " (the batch axes of %s and %s)",
                              dg_shape_text(infer->symbols, a).text,
                              dg_shape_text(infer->symbols, b).text);
    if (a->rank >= 2)
        y.dims[y.rank++] = left.outer;
    if (b->rank >= 2)
        y.dims[y.rank++] = right.outer;
    *result = y;
    return DG_OK;
}

static dg_dtype dtype_of_result(const dg_infer *infer, const dg_product_node *product)
{
    dg_dtype a = infer->in[DG_PRODUCT_A].type->dtype;

    if (product->y_dtype || product->y_zero_point)
        return product->y_dtype ? product->y_dtype : infer->in[product->y_zero_point].type->dtype;
    return dg_dtype_in(a, DG_TYPES_8BIT_INT) ? DG_FLOAT32 : a;
}

dg_status dg_product_infer(const dg_infer *infer)
{
    const dg_product_node product = dg_describe_product(infer->node);

    for (int i = 0; i < product.n_weights; i++) {
        dg_type *y = &infer->out[product.is_gated ? 0 : i].type;

        if (infer_shape(infer, &product, product.weights[i].b, y) != DG_OK ||
            check_weight(infer, &product, product.weights[i]) != DG_OK)
            return infer->err->status;
        y->dtype = dtype_of_result(infer, &product);
    }
    if (check_terms(infer, product.a_zero_point, DG_PRODUCT_A, true) != DG_OK ||
        check_terms(infer, product.a_scale, DG_PRODUCT_A, true) != DG_OK ||
        check_one_number(infer, product.y_scale) != DG_OK)
        return infer->err->status;
    return check_one_number(infer, product.y_zero_point);
}

/* ---- Sharding ---- */

/* Gives the operand's last axes their letters, and its batch axes those of the result's. */
static void spell_factor(dg_sharding_rule *rule, dg_rule_operand *operand, const char *matrix,
                         int result_batch_rank)
{
    int batch_rank = (int)dg_max(operand->rank - 2, 0);

    dg_spell_axes(operand, batch_rank, operand->rank == 1 ? "k" : matrix);
    dg_rule_broadcast(rule, operand, batch_rank, rule->out, result_batch_rank);
}

/* Each part of a cut sum would meet alpha, which must neither overflow nor round it. */
static bool may_scale_parts(const dg_product_node *product, dg_dtype dtype)
{
    if (dg_dtype_in(dtype, DG_TYPES_FLOAT))
        return fabsf(product->alpha) <= 1 && isfinite(product->beta);
    return product->alpha == 1 && product->beta == 1;
}

void dg_build_product_rule(dg_sharding_rule *rule)
{
    dg_product_node product = dg_describe_product(rule->node);
    dg_rule_operand *a = &rule->in[DG_PRODUCT_A], *b = &rule->in[product.weights->b],
                    *y = rule->out;
    int batch_rank = y->rank - (a->rank > 1) - (b->rank > 1);

    dg_name_axes(y, dg_unit_axes(y->type));
    dg_spell_axes(y, batch_rank, a->rank > 1 ? "mn" : "n");
    spell_factor(rule, a, product.transpose_a ? "km" : "mk", batch_rank);
    spell_factor(rule, b, product.transpose_b ? "nk" : "kn", batch_rank);
    if (product.weights->c)
        dg_rule_broadcast_input(rule, product.weights->c);
    if (may_scale_parts(&product, y->type->dtype))
        dg_rule_reduce(rule, 'k', DG_PARTIAL_SUM);
}
