/* The register-blocked kernel of a float32 matrix product. */
#include "kernels/matmul/simd/gemm.h"

#include "kernels/matmul/simd/epilogue.h"
#include "kernels/matmul/simd/prefetch.h"
#include "kernels/simd/vec_dtype.h"

/* The inner loop is kept short in instructions, since a core may share its decoder with another
 * thread: it takes several steps of depth in a round, and prefetches only what L2 lacks. */
enum {
    ROUND = 4,
    DENSE_PITCH = DG_PANEL_WIDTH * sizeof(float),
    /* Enough for the tiles of ample rows to fetch a block like their own. */
    LINES_PER_ROUND = DENSE_PITCH > 2 * DG_CACHE_LINE ? 2 : 1,
    /* Fewer tiles must each fetch more, and memory gives more to several streams. */
    STREAMS_FOR_FEW_ROWS = 3,
};

/* ---- One tile. `rows` and `vectors` are constants, so that the sums stay in registers. ---- */

struct tile {
    const dg_gemm_block *block;
    dg_matrix b;
    int64_t first_row;
    int rows;
    const float *a[DG_TILE_ROWS]; /* the start of each row */
    dg_prefetcher prefetcher;
    int streams; /* of the pacer; 0 if the prefetcher is used instead */
    dg_pacer pacer;
};

/* What a tile's code is specialised for, besides its rows. */
struct form {
    int vectors;
    dg_dtype dtype; /* of b */
    int streams;    /* unless 0, b is dense, and taken in rounds that prefetch without a branch */
};

typedef dg_vec tile_sums[DG_TILE_ROWS][DG_TILE_VECTORS];

/* The columns from vector `v` on. Only the last vector can be partial. */
DG_INLINE int64_t columns_left(int64_t columns, int v, int vectors)
{
    return v < vectors - 1 ? DG_LANES : columns - (int64_t)v * DG_LANES;
}

DG_INLINE void start_sums(const dg_gemm_block *block, const float *c, tile_sums sums, int rows,
                          int vectors)
{
#pragma GCC unroll 8
    for (int64_t row = 0; row < rows; row++) {
#pragma GCC unroll 4
        for (int64_t v = 0; v < vectors; v++) {
            sums[row][v] = block->accumulate
                               ? dg_vec_load_upto(c + row * block->c_stride + v * DG_LANES,
                                                  columns_left(block->columns, v, vectors), 0)
                               : dg_vec_zero();
        }
    }
}

/* x86 can also put the result in a factor's register. Given that choice in an unrolled loop, GCC
 * moves the sums around and spills some. */
DG_INLINE dg_vec fma_in_place(dg_vec a, dg_vec b, dg_vec sum)
{
#if defined(DG_SIMD_AVX512) || defined(DG_SIMD_AVX2)
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return dg_vec_fma(a, b, sum);
#endif
}

DG_INLINE void add_products(const float *const *a, int64_t k, const void *b, tile_sums sums,
                            int rows, struct form form)
{
    int vectors = form.vectors;
    dg_vec b_row[DG_TILE_VECTORS];

#pragma GCC unroll 4
    for (int64_t v = 0; v < vectors; v++)
        b_row[v] = dg_vec_load_as(form.dtype, b, v * DG_LANES, DG_LANES, 0);
#pragma GCC unroll 8
    for (int64_t row = 0; row < rows; row++) {
        dg_vec factor = dg_vec_broadcast(a[row][k]);
#pragma GCC unroll 4
        for (int64_t v = 0; v < vectors; v++)
            sums[row][v] = fma_in_place(factor, b_row[v], sums[row][v]);
    }
}

DG_INLINE void store_sums(const dg_gemm_block *block, float *c, tile_sums sums, int rows,
                          int vectors)
{
    int64_t stride = block->c_stride;
    int64_t columns = block->columns;

#pragma GCC unroll 8
    for (int64_t row = 0; row < rows; row++) {
#pragma GCC unroll 4
        for (int64_t v = 0; v < vectors; v++)
            dg_vec_store_upto(c + row * stride + v * DG_LANES, sums[row][v],
                              columns_left(columns, v, vectors));
    }
}

DG_INLINE void multiply_tile(struct tile *tile, int rows, struct form form)
{
    const dg_gemm_block *block = tile->block;
    const float *a[DG_TILE_ROWS];
    const char *b = tile->b.data;
    int64_t pitch = form.streams ? DENSE_PITCH : tile->b.row_stride * dg_element_bytes(form.dtype);
    int64_t depth = block->depth;
    float *c = block->c + tile->first_row * block->c_stride;
    int64_t countdown = tile->prefetcher.countdown;
    dg_pacer pacer = tile->pacer;
    tile_sums sums;

#pragma GCC unroll 8
    for (int row = 0; row < rows; row++)
        a[row] = tile->a[row];
    start_sums(block, c, sums, rows, form.vectors);

    int64_t k = 0;
    for (; form.streams && k + ROUND <= depth; k += ROUND) {
#pragma GCC unroll 4
        for (int step = 0; step < ROUND; step++, b += pitch) {
            if (step % (ROUND / LINES_PER_ROUND) == 0)
                dg_pacer_step(&pacer, form.streams);
            add_products(a, k + step, b, sums, rows, form);
        }
    }
    for (; k < depth; k++, b += pitch) {
        if (!form.streams)
            dg_prefetch_step(&tile->prefetcher, &countdown);
        add_products(a, k, b, sums, rows, form);
    }
    store_sums(block, c, sums, rows, form.vectors);
    if (form.streams)
        tile->pacer.next = pacer.next;
    else
        tile->prefetcher.countdown = countdown;
}

DG_INLINE void multiply_tile_of_form(struct tile *tile, struct form form)
{
    switch (tile->rows) {
    case 1:
        multiply_tile(tile, 1, form);
        break;
    case 2:
        multiply_tile(tile, 2, form);
        break;
    case 3:
        multiply_tile(tile, 3, form);
        break;
    case 4:
        multiply_tile(tile, 4, form);
        break;
    case 5:
        multiply_tile(tile, 5, form);
        break;
    default:
        multiply_tile(tile, DG_TILE_ROWS, form);
    }
}

static __attribute__((noinline)) void multiply_any_tile(struct tile *tile)
{
    int64_t vectors = dg_ceil_div(tile->block->columns, DG_LANES);

    if (tile->b.dtype == DG_FLOAT16)
        multiply_tile_of_form(tile, (struct form){DG_TILE_VECTORS, DG_FLOAT16});
    else if (tile->b.dtype == DG_BFLOAT16)
        multiply_tile_of_form(tile, (struct form){DG_TILE_VECTORS, DG_BFLOAT16});
    else if (tile->streams == 1)
        multiply_tile_of_form(tile, (struct form){DG_TILE_VECTORS, DG_FLOAT32, 1});
    else if (tile->streams == STREAMS_FOR_FEW_ROWS)
        multiply_tile_of_form(tile,
                              (struct form){DG_TILE_VECTORS, DG_FLOAT32, STREAMS_FOR_FEW_ROWS});
    else if (vectors == DG_TILE_VECTORS)
        multiply_tile_of_form(tile, (struct form){DG_TILE_VECTORS, DG_FLOAT32});
    else if (DG_TILE_VECTORS > 3 && vectors == 3)
        multiply_tile_of_form(tile, (struct form){3, DG_FLOAT32});
    else if (DG_TILE_VECTORS > 2 && vectors == 2)
        multiply_tile_of_form(tile, (struct form){2, DG_FLOAT32});
    else
        multiply_tile_of_form(tile, (struct form){1, DG_FLOAT32});
}

/* ---- The epilogue ---- */

/* Some vectors from `first` on, in each of the tile's rows. Each has `left` columns, or more. */
DG_INLINE void finish_columns(const struct tile *tile, dg_activation activation, int64_t first,
                              int vectors, int64_t left)
{
    const dg_gemm_block block = *tile->block; /* copies, which no store can change */
    const dg_epilogue epilogue = *block.epilogue;
    int64_t end_row = tile->first_row + tile->rows;
    dg_vec bias[DG_TILE_VECTORS];

#pragma GCC unroll 4
    for (int64_t v = 0; v < vectors; v++)
        bias[v] = dg_load_bias(&epilogue, first + v * DG_LANES, left);
    for (int64_t row = tile->first_row; row < end_row; row++) {
#pragma GCC unroll 4
        for (int64_t v = 0; v < vectors; v++) {
            int64_t column = first + v * DG_LANES;
            float *c = block.c + row * block.c_stride + column;
            dg_vec sums = dg_vec_load_upto(c, left, 0);
            dg_vec y = dg_vec_epilogue(&epilogue, activation, sums, bias[v], row, column, left);
            dg_vec_store_upto(c, y, left);
        }
    }
}

DG_INLINE void finish_with(const struct tile *tile, dg_activation activation)
{
    finish_columns(tile, activation, 0, DG_TILE_VECTORS, DG_LANES);
}

static void finish_by_vectors(const struct tile *tile, dg_activation activation)
{
    int64_t columns = tile->block->columns;

    for (int64_t column = 0; column < columns; column += DG_LANES)
        finish_columns(tile, activation, column, 1, columns - column);
}

/* The common cases get loops of their own, which keep their constants in registers. */
static void finish_tile(const struct tile *tile)
{
    dg_activation activation = tile->block->epilogue->activation;

    if (tile->block->columns < DG_PANEL_WIDTH) {
        finish_by_vectors(tile, activation);
        return;
    }
    if (activation == DG_ACTIVATION_NONE)
        finish_with(tile, DG_ACTIVATION_NONE);
    else if (activation == DG_ACTIVATION_RELU)
        finish_with(tile, DG_ACTIVATION_RELU);
    else if (activation == DG_ACTIVATION_GELU)
        finish_with(tile, DG_ACTIVATION_GELU);
    else if (activation == DG_ACTIVATION_GELU_TANH)
        finish_with(tile, DG_ACTIVATION_GELU_TANH);
    else if (activation == DG_ACTIVATION_SILU)
        finish_with(tile, DG_ACTIVATION_SILU);
    else
        finish_by_vectors(tile, activation);
}

static void plan_prefetching(struct tile *tile, int64_t n_tiles)
{
    const dg_gemm_block *block = tile->block;
    dg_upcoming upcoming = block->upcoming;
    bool is_dense = tile->b.dtype == DG_FLOAT32 && tile->b.row_stride == DG_PANEL_WIDTH &&
                    block->columns > DG_PANEL_WIDTH - DG_LANES;
    bool is_contiguous = upcoming.pitch <= upcoming.row_bytes;

    if (is_dense && (upcoming.rows == 0 || (is_contiguous && block->rows >= DG_GEMM_AMPLE_ROWS)))
        tile->streams = 1;
    else if (is_dense && is_contiguous && n_tiles >= STREAMS_FOR_FEW_ROWS)
        tile->streams = STREAMS_FOR_FEW_ROWS;
    if (tile->streams)
        tile->pacer =
            dg_plan_pace(upcoming, tile->b.data, n_tiles * (block->depth / ROUND) * LINES_PER_ROUND,
                         tile->streams);
    else
        tile->prefetcher = dg_plan_prefetch(upcoming, block->rows, n_tiles * block->depth);
}

/* The rows of a wide result lie far apart, and the stores would wait for each line. */
static void prefetch_result(const struct tile *tile)
{
    const dg_gemm_block *block = tile->block;

    for (int64_t row = tile->first_row; row < tile->first_row + tile->rows; row++) {
        for (int64_t column = 0; column < block->columns; column += DG_CACHE_LINE / sizeof(float))
            __builtin_prefetch(block->c + row * block->c_stride + column, 1);
    }
}

/* Rows are shared out evenly, 16 as 6 + 5 + 5, because a short tile makes poor use of b. */
static void multiply_by(const dg_gemm_block *block, const dg_matrix *b)
{
    int64_t n_tiles = dg_ceil_div(block->rows, DG_TILE_ROWS);
    if (n_tiles == 0)
        return;

    int64_t least_rows = block->rows / n_tiles;
    int64_t n_taller = block->rows % n_tiles;
    struct tile tile = {.block = block, .b = *b};

    plan_prefetching(&tile, n_tiles);
    for (int64_t i = 0; i < n_tiles; i++) {
        tile.rows = (int)least_rows + (i < n_taller);
        for (int row = 0; row < tile.rows; row++)
            tile.a[row] = dg_gemm_row_of_a(block, tile.first_row + row);
        if (tile.streams == 1 && tile.pacer.advance != 0 && !block->accumulate)
            prefetch_result(&tile);
        multiply_any_tile(&tile);
        if (block->epilogue)
            finish_tile(&tile);
        tile.first_row += tile.rows;
    }
}

void DG_PER_ISA(dg_gemm_multiply)(const dg_gemm_block *block)
{
    multiply_by(block, &(dg_matrix){block->b, DG_FLOAT32, block->b_stride, 1});
}

const dg_gemm_kernels DG_PER_ISA(dg_gemm_kernels) = {
    .lanes = DG_LANES,
    .tile_rows = DG_TILE_ROWS,
    .panel_width = DG_PANEL_WIDTH,
    .multiply = DG_PER_ISA(dg_gemm_multiply),
    .multiply_narrow = multiply_by,
    .widen = DG_PER_ISA(dg_gemm_widen),
    .narrow = DG_PER_ISA(dg_gemm_narrow),
};
