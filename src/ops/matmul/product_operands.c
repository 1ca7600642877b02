/* A product's weights as the driver takes them: plain, or packed when the model was loaded. */
#include "ops/matmul/product.h"

#include "kernels/matmul/formats.h"
#include "tensor/element.h"

dg_matrices dg_terms_of_lines(const dg_tensor *terms, int64_t lines)
{
    if (!terms)
        return (dg_matrices){0};

    int64_t count = dg_type_count(&terms->type);
    return (dg_matrices){terms->data, terms->type.dtype, count > lines ? lines : 0, 0, count > 1};
}

dg_linear_code dg_code_of_result(const dg_run *run, int scale, int zero_point)
{
    dg_linear_code code = {run->out[0]->type.dtype};

    if (scale > 0) {
        code.zero_point = (int32_t)dg_load_int(code.dtype, run->in[zero_point]->data, 0);
        code.scale = (float)dg_load_double(run->in[scale]->type.dtype, run->in[scale]->data, 0);
    }
    return code;
}

dg_dtype dg_arithmetic_of(const dg_product_node *product, dg_dtype a, dg_dtype b)
{
    if (product->quantisation == DG_ROWS_TO_BFLOAT16)
        return DG_BFLOAT16;
    if (product->quantisation != DG_ROWS_STAY || dg_dtype_in(a, DG_TYPES_8BIT_INT))
        return DG_INT8;
    if (dg_dtype_in(a, DG_TYPES_INTEGER))
        return dg_dtype_bits(a) == 32 ? DG_INT32 : DG_INT64;
    return a == DG_FLOAT64 || (a == DG_BFLOAT16 && b == DG_BFLOAT16) ? a : DG_FLOAT32;
}

/* ---- In a run ---- */

/* Whether the depths of a column are neighbours, as are then its blocks' terms. */
static bool has_depths_inside(const dg_product_node *product)
{
    return product->transpose_b || dg_has_blobs(product);
}

static dg_matrices as_stored(const dg_tensor *tensor, dg_matrices plain, int n_outer)
{
    if (tensor->packed)
        dg_matrices_set_packed(&plain, tensor->packed, n_outer);
    return plain;
}

static dg_matrices block_terms(const dg_product_node *product, const dg_tensor *terms, int64_t n)
{
    if (!terms || dg_type_count(&terms->type) == 1)
        return (dg_matrices){terms ? terms->data : NULL, terms ? terms->type.dtype : DG_UNDEFINED,
                             .code_bits =
                                 terms && terms->type.dtype == DG_UINT8 ? product->bits : 0};

    dg_matrices plain =
        dg_dense_matrices(terms->data, terms->type.dtype, n, dg_type_count(&terms->type) / n,
                          has_depths_inside(product));
    plain.code_bits = plain.dtype == DG_UINT8 ? product->bits : 0;
    return as_stored(terms, plain, 0);
}

dg_weight dg_weight_of(const dg_run *run, const dg_product_node *product, dg_weight_inputs inputs)
{
    const dg_tensor *b = run->in[inputs.b];
    const dg_tensor *scales = inputs.scales ? run->in[inputs.scales] : NULL;
    const dg_tensor *zero_points = inputs.zero_points ? run->in[inputs.zero_points] : NULL;
    const dg_product_factor right = dg_right_factor(product, &b->type);
    const int64_t n = right.outer;
    dg_matrices codes =
        dg_dense_matrices(b->data, b->type.dtype, n,
                          dg_has_blobs(product) ? b->type.dims[1] * b->type.dims[2] : right.inner,
                          has_depths_inside(product));

    codes.code_bits = product->bits;
    codes.quant = inputs.quant;
    codes = as_stored(b, codes, right.batch.rank);
    if (inputs.quant)
        return (dg_weight){codes, .n = n, .block_depth = DG_QUANT_GROUP};
    if (product->block_size == 0)
        return (dg_weight){codes, dg_terms_of_lines(scales, n), dg_terms_of_lines(zero_points, n),
                           n};
    return (dg_weight){codes,
                       block_terms(product, scales, n),
                       block_terms(product, zero_points, n),
                       n,
                       product->block_size,
                       product->bits ? 1 << (product->bits - 1) : 0};
}

/* ---- At load ---- */

static void lay_out_codes(const dg_product_node *product, const dg_weight_format *format,
                          const dg_type *b, dg_layout *layout)
{
    const dg_product_factor right = dg_right_factor(product, b);
    int last = b->rank - 1;
    dg_panel_axes axes = {last - product->transpose_b, last - !product->transpose_b, DG_NO_AXIS,
                          DG_NO_AXIS};

    *layout = dg_layout_begin(b);
    for (int axis = 0; axis < right.batch.rank; axis++)
        dg_layout_add_blocks(layout, axis, 1);
    dg_layout_add_panels(layout, format, &(dg_matrices){.dtype = b->dtype},
                         product->bits ? (dg_panel_axes){0, 2, 1, DG_NO_AXIS} : axes, right.outer);
}

/* Older files have flat terms, which are packed as the matrix that they stand for. */
static bool lay_out_terms(const dg_product_node *product, const dg_weight_format *format,
                          const dg_type *terms, int64_t n, dg_layout *layout)
{
    int64_t per_column = dg_type_count(terms) / n;
    int column = has_depths_inside(product) ? 0 : 1;
    if (product->block_size == 0 || per_column == 0 || dg_type_count(terms) == 1)
        return false;

    dg_type matrix = dg_type_make(terms->dtype, 2, (const dg_dim[]){per_column, per_column});
    matrix.dims[column] = n;
    *layout = dg_layout_begin(&matrix);
    dg_layout_add_panels(layout, format, NULL,
                         (dg_panel_axes){column, 1 - column, DG_NO_AXIS, DG_NO_AXIS}, n);
    return true;
}

bool dg_product_weight_layout(const dg_node *node, int input, const dg_kernels *kernels,
                              dg_layout *layout)
{
    const dg_product_node product = dg_describe_product(node);
    const dg_weight_inputs *own = product.weights, *end = own + product.n_weights;

    while (own < end && input != own->b && input != own->scales && input != own->zero_points)
        own++;
    if (own == end || input == DG_PRODUCT_A)
        return false;

    const dg_type *b = &dg_input(node, own->b)->type;
    if (b->rank < 2 || !dg_type_is_static(b) || dg_type_count(b) == 0)
        return false;

    int64_t n = dg_right_factor(&product, b).outer;
    const dg_weight_format *format = dg_find_weight_format(
        kernels, dg_arithmetic_of(&product, dg_input(node, DG_PRODUCT_A)->type.dtype, b->dtype),
        &(dg_matrices){.dtype = b->dtype, .code_bits = product.bits, .quant = own->quant});
    if (own->quant) {
        *layout = dg_layout_begin(b);
        dg_layout_add_records(layout, format, own->quant, n);
        return true;
    }
    if (input != own->b)
        return lay_out_terms(&product, format, &dg_input(node, input)->type, n, layout);
    lay_out_codes(&product, format, b, layout);
    return dg_is_worth_packing(format, n);
}
