/* Grouped matrix products: each group of rows of x is multiplied by its own expert's weight, then
 * scaled, and handed to an epilogue. A result depends neither on the number of threads nor on how
 * the operands are stored. docs/ascend/grouped-matmul.md has the formulas. */
#ifndef DG_KERNELS_MATMUL_GROUPED_H
#define DG_KERNELS_MATMUL_GROUPED_H

#include "kernels/matmul/matmul.h"

/* The author of an int4 model expects this to be taken from x, and cancels it with the bias. */
enum { DG_INT4_X_OFFSET = 8 };

/* Groups are in the order of their rows, and none is empty. An expert may have several, or none.
 * Rows may lie between groups, where another rank has their expert. */
typedef struct dg_group {
    int64_t expert, first_row, rows;
} dg_group;

typedef enum dg_weight_order {
    DG_WEIGHT_KN,       /* [E][K][N], with MX scales [E][K/64][N][2] */
    DG_WEIGHT_NK,       /* [E][N][K], with MX scales [E][N][K/64][2] */
    DG_WEIGHT_K_PAIRED, /* [E][K/2][2N] of float4_e2m1, with MX scales as for DG_WEIGHT_KN */
} dg_weight_order;

/* How the sums over k, `acc`, become C. They wrap in int32 for integers, and are float32 otherwise.
 * A missing x_scale is 1, and a missing bias or offset is 0. */
typedef enum dg_grouped_scaling {
    /* C = acc + bias. x and the weight are float32, float16 or bfloat16 alike, with a float bias;
     * or int8 with an int32 bias, and then C is stored as int32. float32 x also takes a 16-bit
     * weight, or records [E][N][records][bytes]. */
    DG_SCALE_NONE,
    /* C = acc * x_scale * weight_scale + bias, from left to right; an int32 bias joins acc instead.
     * x and the weight are both int8, both fp8 (of either kind) or both hifloat8. x_scale is
     * float32; weight_scale and bias may also be float16 or bfloat16. */
    DG_SCALE_CHANNEL,
    /* C = the sum over runs of k of (acc * x_scale * weight_scale), + bias. x and the weight are
     * both fp8 (of either kind) or both float4_e2m1, with an even k. The scales are e8m0. */
    DG_SCALE_MX,
    /* int8 x, int4 weight: C = (the sum over slices of (acc of (x - 8) * weight_scale) + bias +
     * offset * the sum of x) * x_scale. Read weight_scale with dg_int4_scale. */
    DG_SCALE_SLICES,
    /* float32 x, and a weight that stands for (code - offset) * weight_scale, with one of each for
     * every `block_depth` of k. Then + bias. */
    DG_SCALE_BLOCKS,
} dg_grouped_scaling;

typedef enum dg_grouped_epilogue {
    /* y[m][n] = C, rounded once to y_dtype. */
    DG_GROUPED_STORE,
    /* S[m][n/2] = SiLU(first half of C's row) * second half, kept as `swiglu` says. */
    DG_GROUPED_SWIGLU,
    /* float32 y[combine.rows][n]: each row of C, times its factor, is added to the row that it
     * names, in rising order. */
    DG_GROUPED_COMBINE,
    /* float32 y[experts][m][n] = addend + C. Here the groups split k, not m: `first_row` and `rows`
     * count steps of k, and no expert has two groups. x and the weight are [k][m] (or [m][k]) and
     * [k][n]. MX runs restart with each group, at the depth that dg_group_first_run gives. */
    DG_GROUPED_ACCUMULATE,
} dg_grouped_epilogue;

typedef enum dg_swiglu_output {
    DG_SWIGLU_FLOAT,     /* rounded once to y_dtype */
    DG_SWIGLU_ROW_QUANT, /* rounded to `rounded_to`, then quantised; y_scale is float32 [m] */
    DG_SWIGLU_MX_QUANT,  /* y_scale is e8m0 [m][ceil(n/2 / 64)][2] */
} dg_swiglu_output;

/* Every array and index has been checked: a driver only computes. */
typedef struct dg_grouped {
    /* The form, which holds for every run of a node. */
    dg_grouped_scaling scaling;
    dg_grouped_epilogue epilogue;
    dg_weight_order weight_order;
    bool weight_scale_first; /* DG_SCALE_CHANNEL: acc * weight_scale * x_scale instead */
    dg_dtype x_rounded_to;   /* 0; int8 in groups, for records; or bfloat16, for such a weight */
    dg_dtype y_dtype;

    int64_t experts, m, n, k; /* k may be 0 */
    int64_t slices;           /* DG_SCALE_SLICES: equal parts of k, at least 1. Else blocks */
    int64_t block_depth;      /* DG_SCALE_BLOCKS; else 0 */
    const dg_group *groups;
    int64_t n_groups;

    /* The matrix is the expert. The depth stride of x is 1, unless the groups split k. */
    dg_matrices x, x_scale, weight, weight_scale, bias, offset;
    const int64_t *x_rows; /* [m]: the line of x and x_scale that each row reads; NULL: its own */

    void *y; /* dense. Rows in no group, and their scales, become zero bytes */
    struct {
        dg_swiglu_output output;
        dg_dtype rounded_to; /* float32, float16 or bfloat16 */
        void *y_scale;
    } swiglu;
    struct {
        int64_t rows;
        const int64_t *row_index; /* [m] */
        const float *factors;     /* [m]; NULL: all 1 */
        /* y starts as zeros, but for `shared_rows` rows from `shared_offset` on. */
        const void *shared;
        dg_dtype shared_dtype;
        int64_t shared_rows, shared_offset;
        float shared_weight;
    } combine;
    const float *addend; /* DG_GROUPED_ACCUMULATE; it may be y itself */
} dg_grouped;

/* The row at which the last group ends. */
static inline int64_t dg_grouped_rows(const dg_grouped *product)
{
    const dg_group *last = product->n_groups > 0 ? &product->groups[product->n_groups - 1] : NULL;
    return last ? last->first_row + last->rows : 0;
}

/* Where the groups split k: the depth, in both MX scales, of the group's first run. */
static inline int64_t dg_group_first_run(const dg_group *group)
{
    return 2 * (group->first_row / DG_MX_BLOCK + group->expert);
}

/* A driver's first step. It writes what no group does: the zeros outside the groups, or what
 * DG_GROUPED_COMBINE and DG_GROUPED_ACCUMULATE add to. */
void dg_grouped_start_output(const dg_grouped *product);

/* Both are false if there is no scratch memory. The reference takes nothing packed. */
bool dg_grouped_reference(const dg_machine *machine, const dg_grouped *product);
bool dg_grouped_run(const dg_machine *machine, const dg_grouped *product);

typedef enum dg_grouped_constant { DG_GROUPED_WEIGHT, DG_GROUPED_BLOCK_TERMS } dg_grouped_constant;

/* The layout in which dg_grouped_run reads a constant of this type fastest; false to leave it as it
 * is. Of `product`, only the form, the dtypes, `experts`, `n`, `k` and `slices` are known yet.
 * Any constant may be packed while the others are not. */
bool dg_grouped_layout(const dg_kernels *kernels, const dg_grouped *product,
                       dg_grouped_constant which, const dg_type *type, dg_layout *layout);
/* For an array whose data is in that layout. */
void dg_grouped_set_packed(dg_matrices *array, const dg_layout *layout);

#endif
