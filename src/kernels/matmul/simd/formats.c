/* The table of weight formats. An extension's table has only the rows that it overrides. */
#include "kernels/matmul/simd/records.h"

#include "kernels/simd/loop.h"

#define F32 DG_TYPE(DG_FLOAT32)
#define BF16 DG_TYPE(DG_BFLOAT16)
#define F64 DG_TYPE(DG_FLOAT64)
#define INT8 DG_TYPE(DG_INT8)
#define NIBBLES (DG_TYPES_NIBBLE_INT | DG_TYPE(DG_FLOAT4_E2M1) | DG_TYPE(DG_UINT8))

/* What the rows of one kernel share: the form of a, the geometry and the functions. */
#define FLOATS(step, rows)                                                         \
    .row_dtype = (rows), .tile_rows = DG_TILE_ROWS, .panel_width = DG_PANEL_WIDTH, \
    .streamed_rows = DG_TILE_ROWS, .step_depth = (step),                           \
    .multiply = DG_PER_EXTENSION(dg_multiply_floats)
#define PLAIN_FLOATS \
    FLOATS(1, DG_FLOAT32), .column_multiple = DG_LANES, .reads_plain = true, .widen = copy_block
#define CODES(step)                                                                         \
    .row_dtype = DG_FLOAT32, .tile_rows = DG_TILE_ROWS, .panel_width = DG_CODE_PANEL_WIDTH, \
    .step_depth = (step), .column_multiple = DG_CODE_PANEL_WIDTH,                           \
    .widen = DG_PER_ISA(dg_widen_codes), .multiply = DG_PER_ISA(dg_multiply_codes),         \
    .streamed_rows = DG_MAX_DECODING_ROWS, .suits = has_few_rows_and_whole_steps
#define INTEGERS(name, step)                                                                    \
    .row_dtype = DG_INT8, .tile_rows = DG_INT_TILE_ROWS, .panel_width = DG_PANEL_WIDTH,         \
    .step_depth = (step), .column_multiple = DG_PANEL_WIDTH, .streamed_rows = DG_INT_TILE_ROWS, \
    .multiply = DG_PER_EXTENSION(dg_multiply_##name),                                           \
    .prepared_bytes = DG_PER_EXTENSION(dg_##name##_row_bytes),                                  \
    .prepare = DG_PER_EXTENSION(dg_prepare_for_##name)
#define RECORDS(rows)                                                                    \
    DG_TYPE(DG_UINT8), DG_IN_RECORDS, .row_dtype = (rows), .tile_rows = DG_TILE_ROWS,    \
                                      .panel_width = DG_RECORD_COLUMNS, .step_depth = 1, \
                                      .column_multiple = DG_RECORD_COLUMNS
#define WIDE(rows, bytes)                                          \
    .row_dtype = (rows), .tile_rows = DG_WIDE_TILE_ROWS,           \
    .panel_width = DG_WIDE_PANEL_BYTES / (bytes), .step_depth = 1, \
    .column_multiple = DG_WIDE_PANEL_BYTES / (bytes)

#if !defined(DG_EXTENSION)

static void copy_block(const dg_matmul_block *block, void *to, int64_t stride)
{
    dg_matrix from = block->b;

    from.data = (const char *)from.data + block->first * from.row_stride * block->bits / 8;
    DG_PER_ISA(dg_copy_floats)(&from, block->depth, block->columns, to, stride);
}

/* Plain rows of b are copied if they will be read again: far apart, they evict each other. */
static bool is_readable_in_place(const dg_matmul_block *block)
{
    return block->is_packed ||
           (block->b.column_stride == 1 && block->columns % DG_LANES == 0 &&
            (block->rows <= DG_TILE_ROWS || block->b.row_stride <= DG_PANEL_WIDTH));
}

/* Each tile widens b anew, which costs less than a copy while the tiles are few. */
static bool has_few_tiles(const dg_matmul_block *block)
{
    return block->is_packed && block->columns == DG_PANEL_WIDTH &&
           block->rows <= (int64_t)4 * DG_TILE_ROWS;
}

static bool has_few_rows_and_whole_steps(const dg_matmul_block *block)
{
    return block->rows <= DG_MAX_DECODING_ROWS && block->depth * block->bits % 32 == 0;
}

static void unpack_codes(const uint8_t *bytes, int bits, int64_t blocks, int64_t width, float *to)
{
    for (int64_t block = 0; block < blocks; block++) {
        const uint8_t *row = bytes + block * bits / 8 * width;
        int shift = (int)(block * bits % 8);

        DG_VECTORISE
        for (int64_t i = 0; i < width; i++)
            to[block * width + i] = (float)(row[i] >> shift & ((1 << bits) - 1));
    }
}

static void add_scaled(const float *row, int64_t count, float factor, float *to)
{
    DG_VECTORISE
    for (int64_t i = 0; i < count; i++)
        to[i] += row[i] * factor;
}

const dg_matmul_kernels DG_PER_ISA(dg_matmul_kernels) = {DG_PER_ISA(dg_copy_floats), unpack_codes,
                                                         add_scaled, DG_PER_ISA(dg_finish_rows),
                                                         DG_PER_ISA(dg_multiply_small)};

#endif

/* The arithmetic, the dtypes of the codes and their bits come first. */
static const dg_weight_format rows[] = {
#if !defined(DG_EXTENSION)
    {F32, F32, 32, PLAIN_FLOATS, .suits = is_readable_in_place},
    {F32 | BF16, DG_TYPES_HALF, 16, PLAIN_FLOATS, .suits = has_few_tiles},
    {F32, DG_TYPES_FP8 | DG_TYPE(DG_HIFLOAT8), 8, CODES(1)},
    {F32, DG_TYPES_8BIT_INT, 8, CODES(4)},
    {F32, NIBBLES, 4, CODES(8)},
    {F32, DG_TYPE(DG_UINT8), 2, CODES(16)},
    {F32, RECORDS(DG_FLOAT32), .widen = DG_PER_ISA(dg_widen_records)},
    {F64, F64, 64, WIDE(DG_FLOAT64, 8), .multiply = DG_PER_ISA(dg_multiply_wide)},
    {F64, F32, 32, WIDE(DG_FLOAT64, 8), .widen = DG_PER_ISA(dg_widen_to_float64)},
    {F64, DG_TYPES_HALF, 16, WIDE(DG_FLOAT64, 8), .widen = DG_PER_ISA(dg_widen_to_float64)},
    {DG_TYPE(DG_INT32), DG_TYPES_INTEGER, 32, WIDE(DG_INT32, 4),
     .multiply = DG_PER_ISA(dg_multiply_wide)},
    {DG_TYPE(DG_INT64), DG_TYPES_INTEGER, 64, WIDE(DG_INT64, 8),
     .multiply = DG_PER_ISA(dg_multiply_wide)},
#endif
#if defined(DG_SIMD_BF16)
    {BF16, BF16, 16, FLOATS(2, DG_BFLOAT16), .column_multiple = DG_LANES,
     .round = DG_PER_EXTENSION(dg_round_row), .round_block = DG_PER_EXTENSION(dg_round_block)},
    {BF16, F32, 32, .row_dtype = DG_BFLOAT16, .tile_rows = DG_TILE_ROWS,
     .panel_width = DG_PANEL_WIDTH, .step_depth = 1, .column_multiple = DG_LANES,
     .reads_plain = true, .widen = DG_PER_EXTENSION(dg_round_block)},
#endif
#if !defined(DG_EXTENSION) || defined(DG_SIMD_DOT) || defined(DG_SIMD_I8MM)
    {INT8, DG_TYPES_8BIT_INT, 8, INTEGERS(int8, DG_INT8_STEP)},
#endif
#if !defined(DG_EXTENSION) || defined(DG_SIMD_DOT)
    {INT8, NIBBLES, 4, INTEGERS(int4, DG_INT4_STEP)},
    {INT8, RECORDS(DG_INT8), .reloads_sums = true,
     .multiply = DG_PER_EXTENSION(dg_multiply_records),
     .prepared_bytes = DG_PER_ISA(dg_groups_row_bytes), .prepare = DG_PER_ISA(dg_prepare_groups),
     .piece_bytes = sizeof(dg_row_group)},
#endif
};

const dg_weight_formats DG_PER_EXTENSION(dg_weight_formats) = {rows, DG_COUNT(rows)};
