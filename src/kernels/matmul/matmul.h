/* Matrix products of every kind, on threads: c = finish(a * b), where a is [m][k] and b is [k][n].
 *
 * A *line* is a row of a or a column of b, and its *depth* runs along k. A result depends neither
 * on the number of threads, nor on the other rows, nor on how the operands are stored. */
#ifndef DG_KERNELS_MATMUL_MATMUL_H
#define DG_KERNELS_MATMUL_MATMUL_H

#include "kernels/matmul/epilogue.h"
#include "kernels/quant/quantize.h"
#include "kernels/walk.h"
#include "tensor/quant_type.h"

/* An array indexed by matrix, depth and line. Strides count elements, and are 0 along an index that
 * the array does not vary with. The depth of scales and zero points is the number of the block. */
typedef struct dg_matrices {
    const void *data;
    dg_dtype dtype; /* 0 if there is no such array */
    int64_t matrix_stride, depth_stride, line_stride;
    bool is_paired; /* two depths lie side by side, and `depth_stride` leads to the next pair */
    int code_bits;  /* if not 0, each element is a byte of unsigned codes, for consecutive depths */
    int64_t start;
    int64_t panel_stride; /* if not 0, it is packed in panels, and has no depth or line stride */
    /* If set, a line is records of this type, and the other strides count bytes. The driver takes
     * such an array only packed. */
    const dg_quant_type *quant;
} dg_matrices;

static inline int64_t dg_matrices_index(const dg_matrices *array, int64_t matrix, int64_t depth,
                                        int64_t line)
{
    int64_t along_depth = array->is_paired ? depth / 2 * array->depth_stride + depth % 2
                                           : depth * array->depth_stride;
    return array->start + matrix * array->matrix_stride + along_depth + line * array->line_stride;
}

/* Dense matrices that follow each other, with the depths of a line contiguous or else the lines. */
dg_matrices dg_dense_matrices(const void *data, dg_dtype dtype, int64_t lines, int64_t depth,
                              bool depth_is_inner);
/* One element of an array that is not packed. */
double dg_matrices_at(const dg_matrices *array, int64_t matrix, int64_t depth, int64_t line);

/* CANN's 64-bit scale: the float32 in its low half, without its lowest 13 bits. */
static inline float dg_int4_scale(const void *scales, int64_t index)
{
    return dg_float_from_bits((uint32_t)((const uint64_t *)scales)[index] >> 13 << 13);
}

/* Rows that a convolution finds in its images. A part's `a_matrix` is the group of channels. */
typedef struct dg_patches {
    /* One of these is set. The first writes whole rows. The second names the line of a's values at
     * which each row starts; its depth then lies in equal segments, at these offsets from there.
     * Rows that the driver must convert have no segments. */
    void (*gather)(const void *context, int64_t group, int64_t first_row, int64_t rows, void *to);
    void (*locate)(const void *context, int64_t first_row, int64_t rows, int64_t *lines);
    const void *context;
    int64_t segment_depth;
    const int64_t *segment_offsets;
} dg_patches;

/* The left operand: (value - zero point) * scale, with one of each for a line. e8m0 scales serve
 * blocks of DG_MX_RUN instead.
 *
 * For int8 arithmetic, float32 values are quantised first: by the scale and zero point if they have
 * those; else in the weight's blocks, each with a scale of its own; and if it has none, as
 * kernels/quant/outliers.h says. */
typedef struct dg_rows {
    dg_matrices values, scales, zero_points;
    const int64_t *lines; /* the line that each row reads; NULL: its own */
    const dg_patches *patches;
    bool refines_outliers; /* for a weight of Q8_0; see kernels/quant/records.h */
} dg_rows;

/* The dtypes of the codes that graphs may hand to a product of float32 rows. */
#define DG_TYPES_FLOAT_CODES (DG_TYPES_FP8 | DG_TYPE(DG_FLOAT4_E2M1))
#define DG_TYPES_WEIGHT_CODES (DG_TYPES_8BIT_INT | DG_TYPES_NIBBLE_INT | DG_TYPES_FLOAT_CODES)

/* The right operand: (code - zero point) * scale. */
typedef struct dg_weight {
    dg_matrices codes, scales, zero_points;
    int64_t n;
    /* The depths that share a scale, which is applied as they are multiplied. If it is 0, a column
     * has one scale, which is applied to its sums; only 8-bit integers then have zero points. */
    int64_t block_depth;
    int common_zero_point; /* of blocks that have none of their own */
} dg_weight;

/* The order in which a sum meets the scales of its row and its column. CANN's bits depend on it. */
typedef enum dg_scale_order { DG_SCALES_TOGETHER, DG_ROW_FIRST, DG_COLUMN_FIRST } dg_scale_order;

/* One weight and its result:
 *
 *     c = epilogue((a * b + sum_bias + offset * the total of a's row) * scales)
 *
 * Sums of 8-bit integers are exact and wrap in int32, as is their `sum_bias`; an int32 c takes them
 * unscaled. An 8-bit c is quantised. In float64, int32 and int64, c is a * b and no more. */
typedef struct dg_product {
    dg_weight weight;
    dg_matrices sum_bias, offset;
    dg_matrices bias; /* the epilogue's, if it is not float32 or differs from matrix to matrix */
    dg_scale_order scale_order;
    dg_epilogue epilogue; /* its residual may be c itself */
    void *c;
    dg_linear_code c_code; /* the dtype, and for 8 bits how it is quantised */
    int64_t c_stride;
} dg_product;

/* Consecutive rows that meet the same matrix of b: one of a batch, or an expert's. */
typedef struct dg_matmul_part {
    int64_t a_matrix, b_matrix;
    int64_t a_row, rows;
    int64_t c_row, c_column;
    /* All of k, unless the parts split it. `first_block` is the depth of their first scale. */
    int64_t first_depth, depth, first_block;
} dg_matmul_part;

enum { DG_MAX_PRODUCTS = 3 };

typedef struct dg_matmul {
    /* What the factors are multiplied as: float32; bfloat16, to which both are rounded; int8, which
     * also takes uint8 and 4 bits; float64, int32 or int64. The first two are summed in float32. */
    dg_dtype arithmetic;
    dg_rows a;
    dg_product products[DG_MAX_PRODUCTS]; /* of the same rows; none is empty */
    int n_products;
    bool is_gated; /* of two alike in width and format, the first only gates the second */
    const dg_matmul_part *parts; /* at least one, and none without rows */
    int64_t n_parts;
    bool is_batch; /* the parts are of one size, and follow each other in c */

    /* If set, each row of the one product, times its factor, is added to the row of a float32 c
     * that this names, in rising order. */
    const int64_t *targets;
    const float *factors; /* NULL: all 1 */

    const dg_tensor *next_weight; /* packed, not empty, and worth prefetching; or NULL */
} dg_matmul;

/* The operands of a walk over a batch, which gives the matrices that each one of c comes from. */
enum { DG_BATCH_A, DG_BATCH_B };

/* Gives the job, whose `a` is set, a part of m rows and depth k for each matrix of the batch, which
 * it may simplify. All three functions are false if there is no scratch memory. */
bool dg_matmul_set_batch(dg_matmul *job, dg_walk *batch, int64_t m, int64_t k, dg_scratch *scratch);
/* If the team's watcher asks to stop, it returns early and leaves c unfinished. */
bool dg_matmul_run(const dg_machine *machine, const dg_matmul *job);
/* An element at a time, in double. It takes only a batch, and nothing packed. */
bool dg_matmul_reference(const dg_machine *machine, const dg_matmul *job);

#endif
