/* The kernels of kernels/image/direct.h. The sizes of a tile are constants, so that its sums stay
 * in registers. A tile that overhangs the block computes its last row, or filter, several times. */
#include "kernels/image/simd/direct.h"

#include "kernels/simd/loop.h"

enum { MOST_ROWS = DG_MOST_DIRECT_ROWS, MOST_FILTERS = 4 };
enum { MOST_PREFETCHED_DEPTH = 48 }; /* deeper sums leave the processor time to do so itself */

DG_INLINE void begin_tile(const dg_direct_block *block, const dg_direct_row *tile, int rows,
                          int width, const float **x, dg_vec sums[][MOST_FILTERS])
{
    DG_EACH_ROW(row, rows) {
        x[row] = block->x + tile[row].x;
        DG_EACH_VECTOR(v, width)
            sums[row][v] = dg_vec_zero();
    }
}

DG_INLINE void finish_vector(const dg_direct_block *block, const dg_direct_row *tile,
                             dg_tile_column column, dg_vec sums[][MOST_FILTERS], int64_t v)
{
    DG_EACH_ROW(row, column.rows) {
        column.sums[row] = sums[row][v];
        column.y[row] = tile[row].y;
    }
    dg_finish_column(block, &column);
}

/* ---- Lanes of outputs: each element of x meets a row of the panel ---- */

/* Where a tile starts to prefetch. With nothing left, that is in the weights, which it has. */
DG_INLINE uintptr_t take_lines(const dg_direct_block *block)
{
    dg_lookahead *ahead = block->ahead;
    if (ahead->count == 0)
        return (uintptr_t)block->w;

    const int last = ahead->count - 1;
    const uintptr_t first = ahead->spans[last].next;
    ahead->spans[last].next += (uintptr_t)(block->n_segments * block->depth) * DG_CACHE_LINE;
    ahead->count -= ahead->spans[last].next >= ahead->spans[last].end;
    return first;
}

DG_INLINE void multiply_panel_tile(const dg_direct_block *block, const dg_direct_row *tile,
                                   int rows, int vectors)
{
    const float *x[MOST_ROWS];
    dg_vec sums[MOST_ROWS][MOST_FILTERS], weights[DG_TILE_VECTORS];
    uintptr_t ahead = take_lines(block);

    begin_tile(block, tile, rows, vectors, x, sums);
    if (block->lead.x && block->n_segments == 1 && block->depth <= MOST_PREFETCHED_DEPTH)
        dg_prefetch_row(dg_ahead(x[0], block->lead.x), rows * block->depth);
    for (int64_t i = 0; i < block->n_segments; i++) {
        const float *w = block->w + block->segments[i].w;
        int64_t at = block->segments[i].x, left = block->depth;
        do {
            DG_EACH_VECTOR(v, vectors)
                weights[v] = dg_vec_load(w + v * DG_LANES);
            DG_EACH_ROW(row, rows) {
                dg_vec factor = dg_vec_broadcast(x[row][at]);
                DG_EACH_VECTOR(v, vectors)
                    sums[row][v] = dg_fma_in_place(factor, weights[v], sums[row][v]);
            }
            __builtin_prefetch(dg_address(ahead), 0, 2);
            ahead += DG_CACHE_LINE;
            w += block->w_stride;
            at = dg_opaque(at + block->x_stride);
        } while (--left > 0);
    }
    DG_EACH_VECTOR(v, vectors)
        finish_vector(block, tile,
                      (dg_tile_column){
                          .rows = rows, v * DG_LANES, dg_columns_left(block->columns, v, vectors)},
                      sums, v);
}

DG_INLINE void multiply_panel(const dg_direct_block *block, int vectors)
{
    const int rows = vectors == DG_TILE_VECTORS ? DG_TILE_ROWS : MOST_ROWS;

    for (int64_t first = 0; first < block->n_rows; first += rows)
        multiply_panel_tile(block, block->rows + first, rows, vectors);
}

static void multiply_by_outputs(const dg_direct_block *block)
{
    int64_t vectors = dg_ceil_div(block->columns, DG_LANES);

    if (vectors == DG_TILE_VECTORS)
        multiply_panel(block, DG_TILE_VECTORS);
    else if (DG_TILE_VECTORS > 3 && vectors == 3)
        multiply_panel(block, 3);
    else if (DG_TILE_VECTORS > 2 && vectors == 2)
        multiply_panel(block, 2);
    else
        multiply_panel(block, 1);
}

/* ---- Lanes of inputs: a dot product for each result, whose lanes are added last ---- */

struct dots {
    const float *x[MOST_ROWS], *w[MOST_FILTERS];
    int rows, filters;
};

DG_INLINE void add_dots(const struct dots *dots, dg_segment at, int64_t left,
                        dg_vec sums[][MOST_FILTERS])
{
    dg_vec pixels[MOST_ROWS];

    DG_EACH_ROW(row, dots->rows)
        pixels[row] = dg_vec_load_upto(dots->x[row] + at.x, left, 0);
    DG_EACH_VECTOR(filter, dots->filters) {
        dg_vec weights = dg_vec_load_upto(dots->w[filter] + at.w, left, 0);
        DG_EACH_ROW(row, dots->rows)
            sums[row][filter] = dg_fma_in_place(pixels[row], weights, sums[row][filter]);
    }
}

/* Adding the two halves of each pair's interleaving halves the vectors, and leaves the rows' sums
 * in alternating lanes. So a tree of those adds the lanes of several rows at once. */
static __attribute__((noinline)) void store_dots(const dg_direct_block *block,
                                                 const dg_direct_row *tile, int rows,
                                                 int64_t column, const dg_vec *sums)
{
    enum { AT_ONCE = (int)DG_LANES < (int)MOST_ROWS ? (int)DG_LANES : (int)MOST_ROWS };
    const float bias = block->epilogue.bias ? block->epilogue.bias[column] : 0;
    float *y = block->y + column, lanes[MOST_ROWS + DG_LANES];

    for (int first = 0; first < MOST_ROWS; first += AT_ONCE) {
        dg_vec tree[AT_ONCE], pair[2];

        DG_EACH_ROW(row, AT_ONCE)
            tree[row] = sums[first + row];
#pragma GCC unroll 3
        for (int count = AT_ONCE / 2; count > 0; count /= 2) {
            DG_EACH_VECTOR(i, count) {
                dg_vec_interleave(tree[i], tree[i + count], pair);
                tree[i] = dg_vec_add(pair[0], pair[1]);
            }
        }
        if ((int)DG_LANES > (int)AT_ONCE) {
            dg_vec_interleave(tree[0], tree[0], pair);
            tree[0] = dg_vec_add(pair[0], pair[1]);
        }
        dg_vec_store(lanes + first, tree[0]);
    }
    for (int row = 0; row < rows; row++)
        y[tile[row].y] = lanes[row * DG_LANES / AT_ONCE] + bias;
}

DG_INLINE void multiply_dot_tile(const dg_direct_block *block, const dg_direct_row *tile,
                                 int64_t column, struct dots dots)
{
    dg_vec sums[MOST_ROWS][MOST_FILTERS], stored[MOST_FILTERS][MOST_ROWS];

    begin_tile(block, tile, dots.rows, dots.filters, dots.x, sums);
    DG_EACH_VECTOR(filter, dots.filters)
        dots.w[filter] = block->w + dg_min(column + filter, block->columns - 1) * block->w_stride;
    for (int64_t i = 0; i < block->n_segments; i++) {
        dg_segment at = block->segments[i];
        int64_t left = block->depth;

        for (; left >= DG_LANES; left -= DG_LANES, at.x += DG_LANES, at.w += DG_LANES)
            add_dots(&dots, at, DG_LANES, sums);
        if (left > 0)
            add_dots(&dots, at, left, sums);
    }
    DG_EACH_VECTOR(filter, dots.filters) {
        DG_EACH_ROW(row, MOST_ROWS)
            stored[filter][row] = row < dots.rows ? sums[row][filter] : dg_vec_zero();
    }
    for (int64_t filter = 0; filter < dots.filters && column + filter < block->columns; filter++)
        store_dots(block, tile, dots.rows, column + filter, stored[filter]);
}

DG_INLINE void multiply_dots(const dg_direct_block *block, int rows, int filters)
{
    for (int64_t first = 0; first < block->n_rows; first += rows) {
        for (int64_t column = 0; column < block->columns; column += filters)
            multiply_dot_tile(block, block->rows + first, column,
                              (struct dots){.rows = rows, .filters = filters});
    }
}

static void multiply_by_inputs(const dg_direct_block *block)
{
    if (block->columns == 1)
        multiply_dots(block, MOST_ROWS, 1);
    else
        multiply_dots(block, DG_VEC_REGISTERS / (MOST_FILTERS + 1), MOST_FILTERS);
}

/* ---- Lanes of groups ---- */

DG_INLINE void multiply_group_tile(const dg_direct_block *block, const dg_direct_row *tile,
                                   int64_t column, int64_t left)
{
    struct dots dots = {.w = {block->w}, .rows = MOST_ROWS, .filters = 1};
    dg_vec sums[MOST_ROWS][MOST_FILTERS];

    begin_tile(block, tile, MOST_ROWS, 1, dots.x, sums);
    for (const dg_segment *at = block->segments; at < block->segments + block->n_segments; at++)
        add_dots(&dots, (dg_segment){at->x + column, at->w + column}, left, sums);
    finish_vector(block, tile, (dg_tile_column){.rows = MOST_ROWS, column, left}, sums, 0);
}

static void multiply_by_groups(const dg_direct_block *block)
{
    for (int64_t first = 0; first < block->n_rows; first += MOST_ROWS) {
        for (int64_t column = 0; column < block->columns; column += DG_LANES)
            multiply_group_tile(block, block->rows + first, column, block->columns - column);
    }
}

/* ---- Lanes of pixels ---- */

DG_INLINE void multiply_runs(dg_plane_block block, int planes, int vectors)
{
    for (int64_t i = 0; i < block.count; i += (int64_t)vectors * DG_LANES) {
        dg_vec sums[DG_PLANES_AT_ONCE][MOST_ROWS], pixels[MOST_ROWS];

        DG_EACH_ROW(plane, planes) {
            DG_EACH_ROW(v, vectors)
                sums[plane][v] = dg_vec_broadcast(block.bias[plane]);
        }
        for (int64_t term = 0; term < block.n_terms; term++) {
            DG_EACH_ROW(v, vectors)
                pixels[v] = dg_vec_load(block.x + i + block.offsets[term] + v * DG_LANES);
            DG_EACH_ROW(plane, planes) {
                dg_vec weight = dg_vec_broadcast(block.w[plane][term]);
                DG_EACH_ROW(v, vectors)
                    sums[plane][v] = dg_fma_in_place(pixels[v], weight, sums[plane][v]);
            }
        }
        DG_EACH_ROW(plane, planes) {
            DG_EACH_ROW(v, vectors)
                dg_vec_store(block.y + plane * block.y_stride + i + v * DG_LANES, sums[plane][v]);
        }
    }
}

static void multiply_planes(const dg_plane_block *block)
{
    _Static_assert(DG_PLANE_RUN % (MOST_ROWS * DG_LANES) == 0, "a run is whole tiles");

    if (block->n_planes == 1)
        multiply_runs(*block, 1, MOST_ROWS);
    else
        multiply_runs(*block, DG_PLANES_AT_ONCE, DG_TILE_VECTORS);
}

static void rescale(float *sums, int64_t rows, int64_t columns, const uint32_t *addends,
                    const float *scales)
{
    for (float *row = sums; row < sums + rows * columns; row += columns) {
        DG_VECTORISE
        for (int64_t i = 0; i < columns; i++)
            row[i] = (float)(int32_t)((uint32_t)(int32_t)row[i] + addends[i]) * scales[i];
    }
}

const dg_direct_kernels DG_PER_ISA(dg_direct_kernels) = {
    .lanes = DG_LANES,
    .multiply = {[DG_LANES_OF_OUTPUTS] = multiply_by_outputs,
                 [DG_LANES_OF_INPUTS] = multiply_by_inputs,
                 [DG_LANES_OF_GROUPS] = multiply_by_groups},
    .multiply_planes = multiply_planes,
    .find_slide = DG_PER_ISA(dg_find_slide),
    .rescale = rescale,
};
