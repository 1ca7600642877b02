/* The register-blocked kernel for float32 sums. With AVX-512 BF16, each 32-bit element of a and b
 * is a pair of bfloat16 instead, and the same loops add both products. */
#include "kernels/matmul/simd/epilogue.h"
#include "kernels/matmul/simd/prefetch.h"
#include "kernels/matmul/simd/tile.h"
#include "kernels/simd/vec_dtype.h"

/* The inner loop is kept short in instructions, since a core may share its decoder with another
 * thread: it takes several steps of depth in a round, and prefetches only what L2 lacks. */
enum {
    ROUND = 4,
    /* Enough for the tiles of ample rows to fetch a block like their own. */
    LINES_PER_ROUND = DG_PANEL_WIDTH * sizeof(float) > 2 * (size_t)DG_CACHE_LINE ? 2 : 1,
    /* Fewer tiles must each fetch more, and memory gives more to several streams. */
    STREAMS_FOR_FEW_ROWS = 3,
};

#if defined(DG_SIMD_BF16)
enum { DEPTHS_PER_STEP = 2 };
#else
enum { DEPTHS_PER_STEP = 1 };
#endif

/* ---- One tile. `rows` and the form are constants, so that the sums stay in registers. ---- */

struct tile {
    const dg_matmul_block *block;
    dg_dtype dtype;
    const char *b;
    int64_t pitch, n_steps;
    int64_t first_row, first_column, columns;
    int rows;
    dg_prefetcher prefetcher;
    int n_streams; /* 0 if the prefetcher is used instead */
    dg_streams streams;
    const dg_epilogue *clamping; /* the block's, if it is no more than a clamp; or NULL */
};

struct form {
    int vectors;
    dg_dtype dtype; /* of b */
    int n_streams;  /* unless 0, b is taken in rounds that prefetch without a branch */
};

typedef dg_vec tile_sums[DG_TILE_ROWS][DG_TILE_VECTORS];

DG_INLINE void add_products(const char *const *a, int64_t step, const void *b, tile_sums sums,
                            int rows, struct form form)
{
    dg_vec b_row[DG_TILE_VECTORS];

    DG_EACH_VECTOR(v, form.vectors)
        b_row[v] = dg_vec_load_as(form.dtype, b, v * DG_LANES, DG_LANES, 0);
    DG_EACH_ROW(row, rows) {
        float element;
        memcpy(&element, a[row] + step * sizeof element, sizeof element);

        dg_vec factor = dg_vec_broadcast(element);
        DG_EACH_VECTOR(v, form.vectors)
            sums[row][v] = dg_fma_in_place(factor, b_row[v], sums[row][v]);
    }
}

/* Only the common tiles have the code for that. */
DG_INLINE bool is_finished_in_registers(const struct tile *tile, int rows, int n_streams)
{
    return n_streams && rows >= DG_TILE_ROWS - 1 && tile->clamping;
}

DG_INLINE void store_results(const dg_finish *finish, int64_t row, int64_t column, const dg_vec *y)
{
#if defined(DG_SIMD_BF16)
    if (finish->rounded) {
        uint16_t *to = finish->rounded + row * finish->rounded_stride + column;
        DG_EACH_VECTOR(v, DG_TILE_VECTORS / 2)
            _mm512_storeu_si512(to + 2 * v * DG_LANES, dg_round_two(y[2 * v], y[2 * v + 1]));
        return;
    }
#endif
    float *to = finish->c + row * finish->c_stride + column;
    DG_EACH_VECTOR(v, DG_TILE_VECTORS)
        dg_vec_store(to + v * DG_LANES, y[v]);
}

DG_INLINE void finish_in_registers(const struct tile *tile, tile_sums sums, int rows)
{
    const int64_t first_row = tile->first_row, column = tile->first_column;
    const dg_finish finish = *tile->block->finish; /* copies, which no store can change */
    dg_epilogue epilogue = *tile->clamping;
    dg_vec bias[DG_TILE_VECTORS];

    epilogue.gate = NULL;
    DG_EACH_VECTOR(v, DG_TILE_VECTORS)
        bias[v] = dg_load_bias(&epilogue, column + v * DG_LANES, DG_LANES);
    DG_EACH_ROW(row, rows) {
        dg_vec_epilogue(&epilogue, DG_FN_CLAMP, bias, first_row + row, column, DG_LANES, sums[row],
                        DG_TILE_VECTORS);
        store_results(&finish, first_row + row, column, sums[row]);
    }
}

DG_INLINE void multiply_tile(struct tile *tile, int rows, struct form form)
{
    const dg_matmul_block *block = tile->block;
    const int64_t pitch = tile->pitch, n_steps = tile->n_steps;
    const int64_t stride = block->sums_stride, columns = tile->columns;
    const char *a[DG_TILE_ROWS], *b = tile->b;
    float *c = (float *)block->sums + tile->first_row * stride + tile->first_column;
    int64_t countdown = tile->prefetcher.countdown;
    dg_streams streams = tile->streams;
    tile_sums sums;

    DG_EACH_ROW(row, rows) {
        a[row] = dg_row_of_a(block, tile->first_row + row, sizeof(float) / DEPTHS_PER_STEP);
        DG_EACH_VECTOR(v, form.vectors)
            sums[row][v] = block->accumulate
                               ? dg_vec_load_upto(c + row * stride + v * DG_LANES,
                                                  dg_columns_left(columns, v, form.vectors), 0)
                               : dg_vec_zero();
    }

    int64_t step = 0;
    for (; form.n_streams && step + ROUND <= n_steps; step += ROUND) {
#pragma GCC unroll 4
        for (int i = 0; i < ROUND; i++, b += pitch) {
            if (i % (ROUND / LINES_PER_ROUND) == 0)
                dg_streams_step(&streams, form.n_streams);
            add_products(a, step + i, b, sums, rows, form);
        }
    }
    for (; step < n_steps; step++, b += pitch) {
        if (!form.n_streams)
            dg_prefetch_step(&tile->prefetcher, &countdown);
        add_products(a, step, b, sums, rows, form);
    }

    tile->streams.next = streams.next;
    tile->prefetcher.countdown = countdown;
    if (is_finished_in_registers(tile, rows, form.n_streams)) {
        finish_in_registers(tile, sums, rows);
        return;
    }
    DG_EACH_ROW(row, rows) {
        DG_EACH_VECTOR(v, form.vectors)
            dg_vec_store_upto(c + row * stride + v * DG_LANES, sums[row][v],
                              dg_columns_left(columns, v, form.vectors));
    }
}

DG_INLINE void multiply_tile_of_form(struct tile *tile, struct form form)
{
    if (tile->rows == DG_TILE_ROWS)
        multiply_tile(tile, DG_TILE_ROWS, form);
    else if (tile->rows == 5)
        multiply_tile(tile, 5, form);
    else if (tile->rows == 4)
        multiply_tile(tile, 4, form);
    else if (tile->rows == 3)
        multiply_tile(tile, 3, form);
    else if (tile->rows == 2)
        multiply_tile(tile, 2, form);
    else
        multiply_tile(tile, 1, form);
}

static __attribute__((noinline)) void multiply_any_tile(struct tile *tile)
{
    int64_t vectors = dg_ceil_div(tile->columns, DG_LANES);

    if (tile->n_streams == 1)
        multiply_tile_of_form(tile, (struct form){DG_TILE_VECTORS, DG_FLOAT32, 1});
    else if (tile->n_streams == STREAMS_FOR_FEW_ROWS)
        multiply_tile_of_form(tile,
                              (struct form){DG_TILE_VECTORS, DG_FLOAT32, STREAMS_FOR_FEW_ROWS});
    else if (DEPTHS_PER_STEP == 1 && tile->dtype == DG_FLOAT16)
        multiply_tile_of_form(tile, (struct form){DG_TILE_VECTORS, DG_FLOAT16});
    else if (DEPTHS_PER_STEP == 1 && tile->dtype == DG_BFLOAT16)
        multiply_tile_of_form(tile, (struct form){DG_TILE_VECTORS, DG_BFLOAT16});
    else if (vectors == DG_TILE_VECTORS)
        multiply_tile_of_form(tile, (struct form){DG_TILE_VECTORS, DG_FLOAT32});
    else if (DG_TILE_VECTORS > 3 && vectors == 3)
        multiply_tile_of_form(tile, (struct form){3, DG_FLOAT32});
    else if (DG_TILE_VECTORS > 2 && vectors == 2)
        multiply_tile_of_form(tile, (struct form){2, DG_FLOAT32});
    else
        multiply_tile_of_form(tile, (struct form){1, DG_FLOAT32});
}

/* ---- A block ---- */

static void plan_prefetching(struct tile *tile, int64_t n_tiles)
{
    const dg_matmul_block *block = tile->block;
    dg_upcoming upcoming = block->upcoming;
    bool is_whole =
        tile->dtype == DG_FLOAT32 && dg_round_up(block->columns, DG_LANES) % DG_PANEL_WIDTH == 0;
    bool is_contiguous = upcoming.pitch <= upcoming.row_bytes;

    if (is_whole && (upcoming.rows == 0 || (is_contiguous && block->rows >= DG_AMPLE_ROWS)))
        tile->n_streams = 1;
    else if (is_whole && is_contiguous && n_tiles >= STREAMS_FOR_FEW_ROWS)
        tile->n_streams = STREAMS_FOR_FEW_ROWS;
    if (tile->n_streams)
        tile->streams =
            dg_plan_streams(upcoming, tile->b, n_tiles * (tile->n_steps / ROUND) * LINES_PER_ROUND,
                            tile->n_streams);
    else
        tile->prefetcher = dg_plan_prefetch(upcoming, n_tiles * tile->n_steps);
}

/* No activation, and ReLU, are clamps too. */
static const dg_epilogue *as_clamp(const dg_matmul_block *block, dg_epilogue *clamping)
{
    const dg_finish *finish = block->finish;

    if (!finish || finish->rescale || finish->targets || finish->epilogue.gate ||
        block->columns % DG_PANEL_WIDTH != 0)
        return NULL;

    const dg_function function = finish->epilogue.activation.function;
    *clamping = finish->epilogue;
    if (function == DG_FN_IDENTITY || function == DG_FN_RELU)
        clamping->activation = (dg_formula){.function = DG_FN_CLAMP,
                                            .alpha = function == DG_FN_RELU ? 0 : -INFINITY,
                                            .beta = INFINITY};
    return clamping->activation.function == DG_FN_CLAMP ? clamping : NULL;
}

static void finish_from_memory(const dg_matmul_block *block, int64_t first_row, int rows)
{
    DG_PER_ISA(dg_finish_rows)(block, first_row, rows);
#if defined(DG_SIMD_BF16)
    const dg_finish *finish = block->finish;
    for (int64_t row = first_row; finish->rounded && row < first_row + rows; row++)
        DG_PER_EXTENSION(dg_round_row)
    (finish->c + row * finish->c_stride, block->columns,
     finish->rounded + row * finish->rounded_stride);
#endif
}

void DG_PER_EXTENSION(dg_multiply_floats)(const dg_matmul_block *block)
{
    const dg_dtype dtype = DEPTHS_PER_STEP == 1 ? block->b.dtype : DG_FLOAT32;
    const int64_t size = dtype == DG_FLOAT32 ? sizeof(float) : sizeof(uint16_t);
    const dg_tiles tiles = dg_cut_into_tiles(block->rows, DG_TILE_ROWS);
    const int64_t pitch = block->b.row_stride * size;
    const char *b = (const char *)block->b.data + block->first / DEPTHS_PER_STEP * pitch;
    struct tile tile = {block, dtype, b, pitch, dg_ceil_div(block->depth, DEPTHS_PER_STEP)};
    dg_epilogue clamping;

    tile.clamping = as_clamp(block, &clamping);
    plan_prefetching(&tile, tiles.count * dg_ceil_div(block->columns, DG_PANEL_WIDTH));
    for (int64_t i = 0; i < tiles.count; i++, tile.first_row += tile.rows) {
        tile.rows = tiles.least_rows + (i < tiles.n_taller);
        dg_prefetch_results(block, tile.first_row, tile.rows);
        for (tile.first_column = 0; tile.first_column < block->columns;
             tile.first_column += DG_PANEL_WIDTH) {
            tile.b = b + tile.first_column * size;
            tile.columns = dg_min(block->columns - tile.first_column, DG_PANEL_WIDTH);
            multiply_any_tile(&tile);
        }
        if (block->finish && !is_finished_in_registers(&tile, tile.rows, tile.n_streams))
            finish_from_memory(block, tile.first_row, tile.rows);
    }
}
