/* What MatMul, Gemm, the quantised products and Linear share. Each describes its node as a
 * dg_product_node, from which its inference, its packing and its execution follow:
 *
 *     y = steps(alpha * a @ b + beta * c) */
#ifndef DG_OPS_MATMUL_PRODUCT_H
#define DG_OPS_MATMUL_PRODUCT_H

#include "kernels/matmul/matmul.h"
#include "ops/elementwise/epilogue.h"
#include "ops/sharding.h"

#define DG_TYPES_PRODUCT (DG_TYPES_FLOAT | DG_TYPES_INDEX | DG_TYPE(DG_UINT32) | DG_TYPE(DG_UINT64))

/* Linear's inputs. MatMul and Gemm have the first of them. */
enum {
    DG_PRODUCT_A,
    DG_PRODUCT_B,
    DG_PRODUCT_C,
    DG_PRODUCT_RESIDUAL,
    DG_PRODUCT_SCALES,
    DG_PRODUCT_ZERO_POINTS,
    DG_PRODUCT_A_SCALE,
    DG_PRODUCT_A_ZERO_POINT,
    DG_PRODUCT_ROW = 16, /* after the further weights */
};

#define DG_LINEAR_EPILOGUE_PORTS ((dg_epilogue_ports){DG_PRODUCT_RESIDUAL, DG_PRODUCT_ROW})

/* Here and below, inputs are given by number. a is input 0, so 0 stands for none. */
typedef struct dg_weight_inputs {
    int b, c, scales, zero_points;
    const dg_quant_type *quant; /* if set, b is [N][records][bytes] of it, and so are the others */
} dg_weight_inputs;

/* Those of Linear's first, second and third weight. */
extern const dg_weight_inputs dg_linear_weights[DG_MAX_PRODUCTS];
extern const char *const dg_linear_type_attrs[DG_MAX_PRODUCTS];

/* How float rows are rounded, to be multiplied in a narrower dtype. */
typedef enum dg_row_quantisation {
    DG_ROWS_STAY,
    DG_ROWS_IN_BLOCKS, /* to int8, with a scale for each of the weight's blocks */
    DG_ROWS_AS_TENSOR, /* as DynamicQuantizeLinear does */
    DG_ROWS_TO_BFLOAT16,
    DG_ROWS_WITH_OUTLIERS, /* as kernels/quant/outliers.h says */
} dg_row_quantisation;

typedef struct dg_product_node {
    bool transpose_a, transpose_b; /* swap the last two axes */
    float alpha, beta;
    const dg_chain *steps; /* of the first weight's product; or NULL */
    bool is_gated;         /* then that is no output, but multiplies the second's */
    dg_row_quantisation quantisation;

    /* If not 0, b is a matrix of codes, whose scales and zero points are shaped as for
     * DequantizeLinear, with blocks of this depth. Else they are one number or one for each column.
     */
    int64_t block_size;
    /* If not 0, b is [N][blocks][bytes] of such codes instead, with its terms as in MatMulNBits. */
    int bits;
    int64_t k; /* of that, or of records */

    int n_weights;
    dg_weight_inputs weights[DG_MAX_PRODUCTS];
    int a_scale, a_zero_point, y_scale, y_zero_point;
    dg_dtype y_dtype; /* DG_UNDEFINED: that of y's zero point, or else a's if that is a float's */
} dg_product_node;

/* Whether each b is a single matrix whose last two axes are blocks and their bytes. */
static inline bool dg_has_blobs(const dg_product_node *product)
{
    return product->bits || product->weights->quant;
}

/* The `variant` of these operators. */
typedef struct dg_product_form {
    dg_product_node (*describe)(const dg_node *node);
} dg_product_form;

static inline dg_product_node dg_describe_product(const dg_node *node)
{
    const dg_product_form *form = node->op->variant;
    return form->describe(node);
}

/* An operand as a batch of matrices. A vector is a row on the left and a column on the right. */
typedef struct dg_product_factor {
    dg_type batch;
    dg_dim outer; /* m or n */
    dg_dim inner; /* k */
} dg_product_factor;

dg_product_factor dg_left_factor(const dg_product_node *product, const dg_type *a);
dg_product_factor dg_right_factor(const dg_product_node *product, const dg_type *b);

/* Infers a @ b as numpy's matmul does, and checks the scales and zero points. The operator checks c
 * and the inputs of its steps. */
dg_status dg_product_infer(const dg_infer *infer);
/* For a weight in MatMulNBits's form, with `n` columns. */
dg_status dg_check_blobs(const dg_infer *infer, const dg_product_node *product,
                         dg_weight_inputs inputs, dg_dim n);
void dg_build_product_rule(dg_sharding_rule *rule);

dg_status dg_product_reference(const dg_run *run);
dg_status dg_product_tuned(const dg_run *run);
/* For MatMul and Gemm: sums in float64, as the reference does. */
dg_status dg_product_fold(const dg_run *run);
bool dg_product_weight_layout(const dg_node *node, int input, const dg_kernels *kernels,
                              dg_layout *layout);
void dg_count_product(const dg_run *run, dg_work *work);

/* The members that all these operators' definitions have. */
#define DG_PRODUCT_FUNCTIONS(describe)                                            \
    .variant = &(const dg_product_form){describe}, .tuned = dg_product_tuned,     \
    .reference = dg_product_reference, .weight_layout = dg_product_weight_layout, \
    .count_work = dg_count_product

/* ---- product_operands.c, which convolutions of integers use too ---- */

/* One number, or one for each of the `lines` of a matrix, or of every matrix. NULL gives none. */
dg_matrices dg_terms_of_lines(const dg_tensor *terms, int64_t lines);
/* How output 0 is quantised. Without a scale, only the dtype is set. */
dg_linear_code dg_code_of_result(const dg_run *run, int scale, int zero_point);

dg_dtype dg_arithmetic_of(const dg_product_node *product, dg_dtype a, dg_dtype b);
dg_weight dg_weight_of(const dg_run *run, const dg_product_node *product, dg_weight_inputs inputs);

#endif
