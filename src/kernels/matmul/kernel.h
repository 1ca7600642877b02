/* What an instruction set supplies for matrix products: a table of weight formats, each with its
 * microkernels, and a finisher. Strides count elements. */
#ifndef DG_KERNELS_MATMUL_KERNEL_H
#define DG_KERNELS_MATMUL_KERNEL_H

#include "kernels/matmul/matmul.h"

enum {
    DG_MAX_PANEL_WIDTH = 64,
    DG_WHOLE_STEPS = 32, /* blocks of packed codes start at multiples of this depth */
    DG_IN_RECORDS = 0,   /* as the bits of a format: it takes all of GGUF's types */
    DG_SMALL_DEPTH = 8,  /* of a b that stays in registers */
    DG_AMPLE_ROWS = 48,  /* with fewer, b is used faster than memory delivers it */
};

/* Memory to bring into the cache during a block, usually the next one of b. Zeroed for none. */
typedef struct dg_upcoming {
    const void *data;
    int64_t rows, row_bytes;
    int64_t pitch;   /* bytes from one row to the next */
    bool in_streams; /* fetch several parts of it at once */
} dg_upcoming;

/* One of its strides is 1. */
typedef struct dg_matrix {
    const void *data;
    dg_dtype dtype;
    int64_t row_stride, column_stride;
} dg_matrix;

/* ---- From sums to results ---- */

/* y = (sum + addend + factor * row total) * scales. The brackets are in int32 if the sums are. */
typedef struct dg_rescale {
    bool sums_are_int32, keeps_int32, has_addends, has_factors;
    dg_scale_order order;
    const float *row_scales;
    const int32_t *row_totals;
    _Alignas(DG_CACHE_LINE) uint32_t addends[DG_MAX_PANEL_WIDTH], factors[DG_MAX_PANEL_WIDTH];
    float scales[DG_MAX_PANEL_WIDTH];
} dg_rescale;

typedef struct dg_finish {
    const dg_rescale *rescale; /* or NULL */
    dg_epilogue epilogue;
    float *c; /* it may be where the sums are */
    int64_t c_stride;
    uint16_t *rounded; /* if set, the kernel of two bfloat16 stores the results there, not in c */
    int64_t rounded_stride;
    const int64_t *targets; /* as in dg_matmul */
    const float *factors;
} dg_finish;

static inline float *dg_row_of_c(const dg_finish *finish, int64_t row)
{
    return finish->c + (finish->targets ? finish->targets[row] : row) * finish->c_stride;
}

/* ---- One call of a microkernel ---- */

/* sums[rows][columns] = a * b, over some depths of one panel. A sum of floats is one chain of
 * multiply-adds in the order of depth, so it does not depend on how a product is cut up. */
typedef struct dg_matmul_block {
    int64_t rows, columns;
    int64_t first, depth; /* within the panel */
    int64_t whole_depth;  /* of the panel */

    const void *a; /* from depth `first` on; or what the format's `prepare` made of whole rows */
    const int64_t *a_rows; /* the row of a that each row reads; NULL: its own */
    int64_t a_stride;      /* in bytes, for prepared rows */

    dg_matrix b;                       /* the panel, whose rows are its depths */
    int bits;                          /* of a code */
    const dg_quant_type *quant;        /* if b is records */
    bool is_packed;                    /* else it is plain floats, without padding */
    const float *scales, *zero_points; /* [blocks][panel_width]; each may be NULL */
    int64_t block_depth;
    int common_zero_point;

    void *sums;
    int64_t sums_stride;
    bool accumulate;         /* the sums go on from what they hold */
    const dg_finish *finish; /* if they are complete after this block, and not the results yet */
    dg_upcoming upcoming;
    bool results_are_far; /* too large for the cache, so worth prefetching */
} dg_matmul_block;

/* A row of int8, uint8, float4_e2m1 or float32, to be prepared for an integer kernel. */
typedef struct dg_int_row {
    const void *elements;
    dg_dtype dtype;
    int32_t zero_point;
    int64_t depth, block_depth;
    const float *scales; /* one for each block; or NULL */
    float *found_scale;  /* where float32 without blocks leaves its one scale */
    int64_t band_rows;   /* how many rows will be multiplied with it */
    bool refines_outliers;
    const void *rounded;   /* the same row, prepared before as a band of its own; or NULL */
    const float *upcoming; /* a later row, to prefetch */
} dg_int_row;

/* A row of the table. It needs `widen` or `multiply`. */
typedef struct dg_weight_format {
    dg_dtype_set arithmetic, codes; /* what it serves */
    int bits;                       /* or DG_IN_RECORDS */

    dg_dtype row_dtype; /* the form in which it takes the rows of a */
    int tile_rows, panel_width, step_depth;
    /* It takes any number of columns if this is below `panel_width`, and else writes whole rows of
     * a panel's sums. */
    int column_multiple;
    int streamed_rows; /* up to so many read b once, as it is stored */
    bool reloads_sums; /* all the time, so it gets them side by side and never in c */
    bool reads_plain;  /* b may be unpacked, with any strides */

    /* Writes the block of b as [depth][stride] of `row_dtype`, for that dtype's own format. */
    void (*widen)(const dg_matmul_block *block, void *to, int64_t stride);
    void (*multiply)(const dg_matmul_block *block);
    /* If it has both: whether `multiply` can take this block, and is the faster way. */
    bool (*suits)(const dg_matmul_block *block);

    /* In the format of two bfloat16: these make a row, and a block as `widen` does, of float32. */
    void (*round)(const float *from, int64_t count, void *to);
    void (*round_block)(const dg_matmul_block *block, void *to, int64_t stride);

    /* For int8 rows. `prepare` returns the total of the row's elements. */
    int64_t (*prepared_bytes)(int64_t depth, int64_t block_depth);
    int32_t (*prepare)(const dg_int_row *row, void *prepared);
    /* If not 0, it rounds float32 rows itself, and interleaves a band's in pieces of this size. */
    int piece_bytes;
} dg_weight_format;

typedef struct dg_weight_formats {
    const dg_weight_format *rows;
    size_t count;
} dg_weight_formats;

typedef struct dg_matmul_kernels {
    /* Copies float32, float16 or bfloat16 as row-major float32, in whole vectors padded with 0. */
    void (*copy)(const dg_matrix *from, int64_t rows, int64_t columns, float *to, int64_t stride);
    /* To [blocks][width], from bytes that each serve 8 / `bits` blocks. */
    void (*unpack_codes)(const uint8_t *bytes, int bits, int64_t blocks, int64_t width, float *to);
    /* to += row * factor, with the bits that the finisher gives. */
    void (*add_scaled)(const float *row, int64_t count, float factor, float *to);
    /* Applies the block's `finish`, as its kernel would have. */
    void (*finish_rows)(const dg_matmul_block *block, int64_t first_row, int64_t rows);
    /* For float32, with such a depth and at most a vector of columns. The sums are dense. */
    void (*multiply_small)(const dg_matmul_block *block);
} dg_matmul_kernels;

#endif
