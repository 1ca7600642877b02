/* Brings a row of a into the form that the integer kernel reads, and measures b for it. */
#include "kernels/matmul/simd/gemm_int.h"

#include "kernels/simd/loop.h"

typedef uint8_t byte_vector __attribute__((vector_size(sizeof(dg_ivec))));

static int64_t count_quads(const dg_int_shape *shape)
{
    int64_t count = dg_has_byte_weights(shape) ? dg_ceil_div(shape->depth, DG_QUAD)
                                               : 2 * shape->n_runs * dg_steps_per_run(shape);
    return dg_round_up(count, DG_INT8_RUN_MULTIPLE / DG_QUAD);
}

static int64_t count_groups(const dg_int_shape *shape)
{
    return DG_DOT_MAY_SATURATE && shape->b_bound > 0 ? count_quads(shape) / DG_GROUP_STEPS : 0;
}

int64_t DG_PER_DOT(dg_int_row_bytes)(const dg_int_shape *shape)
{
    int64_t n_spills = dg_has_byte_weights(shape) ? shape->depth : 0;

    return (int64_t)(sizeof(dg_int_row) + shape->n_runs * sizeof(dg_int_run) +
                     count_quads(shape) * sizeof(uint32_t) +
                     count_groups(shape) * sizeof(dg_int_group) + n_spills * sizeof(dg_int_spill));
}

static uint32_t add_lanes(dg_ivec x)
{
    uint32_t total = 0;

    for (int lane = 0; lane < DG_LANES; lane++)
        total += x[lane];
    return total;
}

/* ---- For 8-bit b ----
 *
 * Quantised activations lie mostly near their zero point. So with that taken off, few elements
 * spill, and the others take the processor's fastest multiplication. */

/* A row's elements, read as unsigned. */
struct source {
    const uint8_t *bytes;
    int64_t count;
    uint8_t flip, zero;
};

static int32_t element_at(const struct source *source, int64_t index)
{
    return index < source->count ? (source->bytes[index] ^ source->flip) - source->zero : 0;
}

/* Past the end, the zero point. */
DG_INLINE byte_vector load_elements(const struct source *source, int64_t first)
{
    byte_vector bytes = (byte_vector){0} + (uint8_t)(source->zero ^ source->flip);

    if (source->count - first >= (int64_t)sizeof bytes)
        bytes = (byte_vector)dg_ivec_load(source->bytes + first);
    else if (first < source->count)
        memcpy(&bytes, source->bytes + first, (size_t)(source->count - first));
    return bytes ^ source->flip;
}

/* The quad at `step`, without the elements that must spill. */
static __attribute__((noinline)) void spill(const struct source *source, int64_t run_start,
                                            int64_t step, dg_int_row *row, dg_int_run *run)
{
    int8_t *quad = (int8_t *)&row->quads[step];

    for (int i = 0; i < DG_QUAD; i++) {
        int64_t index = step * DG_QUAD + i;
        int32_t value = element_at(source, index);
        bool saturates =
            DG_DOT_MAY_SATURATE && i % 2 == 1 && __builtin_abs(quad[i - 1] + value) > DG_MAX_PAIR;

        if (value >= INT8_MIN && value <= INT8_MAX && !saturates)
            continue;
        row->spills[run->end_spill++] = (dg_int_spill){(uint32_t)(index - run_start), value};
        run->total += (uint32_t)value;
        quad[i] = 0;
    }
}

static void prepare_run(const struct source *source, int64_t first_step, int64_t end_step,
                        dg_int_row *row, dg_int_run *run)
{
    const struct source from = *source;
    const uint8_t low = (uint8_t)dg_max(from.zero + INT8_MIN, 0);
    const uint8_t high = (uint8_t)dg_min(from.zero + INT8_MAX, UINT8_MAX);
    dg_ivec totals = {0};

    for (int64_t step = first_step; step < end_step; step += DG_LANES) {
        byte_vector bytes = load_elements(&from, step * DG_QUAD);
        dg_ivec quads = (dg_ivec)(bytes - from.zero);
        unsigned lanes = dg_ivec_nonzero((dg_ivec)((bytes < low) | (bytes > high)));

        if (DG_DOT_MAY_SATURATE)
            lanes |= dg_ivec_saturating(quads);
        dg_ivec_store(row->quads + step, quads);
        for (; lanes != 0; lanes &= lanes - 1)
            spill(source, first_step * DG_QUAD, step + __builtin_ctz(lanes), row, run);
        totals =
            dg_ivec_dot(totals, dg_ivec_broadcast(0x01010101), dg_ivec_load(row->quads + step));
    }
    run->total_of_quads = add_lanes(totals);
    run->total += run->total_of_quads;
}

static void prepare_for_bytes(const dg_int_shape *shape, const struct source *source,
                              dg_int_row *row)
{
    int64_t n_quads = count_quads(shape), run_steps = shape->run_depth / DG_QUAD;
    int64_t n_spills = 0;

    for (int64_t i = 0; i < shape->n_runs; i++) {
        dg_int_run *run = &row->runs[i];

        *run = (dg_int_run){.scale = 1, .first_spill = n_spills, .end_spill = n_spills};
        prepare_run(source, i * run_steps, dg_min((i + 1) * run_steps, n_quads), row, run);
        n_spills = run->end_spill;
    }
    if (DG_DOT_MAY_SATURATE && shape->b_bound > 0)
        DG_PER_ISA(dg_measure_groups)(shape, row);
}

/* ---- For 4-bit b: each step has two quads, its even depths and then its odd ones ---- */

/* Exchanges the bits under `mask` with those that lie `distance` higher. */
DG_INLINE uint64_t swap_bits(uint64_t x, uint64_t mask, int distance)
{
    uint64_t difference = (x ^ x >> distance) & mask;
    return x ^ difference ^ difference << distance;
}

/* Whole steps of int8. Returns their total. */
static uint32_t separate_octets(const int8_t *from, int64_t count, int8_t *to)
{
    uint32_t total = 0;

    for (int64_t k = 0; k < count; k += DG_OCTET) {
        uint64_t octet;

        memcpy(&octet, from + k, sizeof octet);
        octet = swap_bits(swap_bits(octet, 0x0000ff000000ff00, 8), 0x00000000ffff0000, 16);
        memcpy(to + k, &octet, sizeof octet);
    }
#pragma omp simd reduction(+ : total)
    for (int64_t k = 0; k < count; k++)
        total += (uint32_t)from[k];
    return total;
}

DG_INLINE void prepare_for_nibbles(const dg_int_shape *shape, const void *elements, dg_int_row *row,
                                   bool is_e2m1)
{
    int64_t run_bytes = dg_steps_per_run(shape) * DG_OCTET;

    memset(row->quads, 0, (size_t)(shape->n_runs * run_bytes));
    for (int64_t run = 0; run < shape->n_runs; run++) {
        int64_t begin = run * shape->run_depth, k = begin;
        int64_t end = dg_min(begin + shape->run_depth, shape->depth);
        int8_t *bytes = (int8_t *)row->quads + run * run_bytes;
        uint32_t total = 0;

        if (!is_e2m1 && begin % DG_OCTET == 0) {
            k = end / DG_OCTET * DG_OCTET;
            total = separate_octets((const int8_t *)elements + begin, k - begin, bytes);
        }
        for (; k < end; k++) {
            int value = is_e2m1 ? dg_whole_value(DG_FLOAT4_E2M1, dg_load_nibble(elements, k))
                                : ((const int8_t *)elements)[k];
            uint64_t place = (uint64_t)(k - begin / DG_OCTET * DG_OCTET);
            bytes[place / DG_OCTET * DG_OCTET + place % 2 * DG_QUAD + place % DG_OCTET / 2] =
                (int8_t)value;
            total += (uint32_t)value;
        }
        /* In float4_e2m1, both sides are doubled. */
        row->runs[run] = (dg_int_run){total, total, is_e2m1 ? 0.25F : 1};
    }
}

void DG_PER_DOT(dg_prepare_int_row)(const dg_int_shape *shape, dg_dtype dtype, const void *elements,
                                    int32_t zero_point, dg_int_row *row)
{
    uint8_t flip = (uint8_t)dg_sign_flip(dtype, true);
    const struct source source = {elements, shape->depth, flip, (uint8_t)(zero_point + flip)};

    *row = (dg_int_row){.runs = (dg_int_run *)(row + 1)};
    row->quads = (uint32_t *)(row->runs + shape->n_runs);
    row->groups = (dg_int_group *)(row->quads + count_quads(shape));
    row->spills = (dg_int_spill *)(row->groups + count_groups(shape));

    if (dg_has_byte_weights(shape))
        prepare_for_bytes(shape, &source, row);
    else if (dtype == DG_INT8)
        prepare_for_nibbles(shape, elements, row, false);
    else
        prepare_for_nibbles(shape, elements, row, true);
    for (int64_t run = 0; run < shape->n_runs; run++)
        row->total += (int32_t)row->runs[run].total;
}

/* ---- The bound on b: the largest sum of squares of the elements that meet in one half ---- */

enum { BOUND_COLUMNS = 256 };

DG_INLINE int32_t bound_of_group(const uint8_t *b, uint8_t flip, int64_t depth, int64_t columns,
                                 int64_t depth_stride, int64_t column_stride)
{
    int32_t squares[2 * BOUND_COLUMNS] = {0}, largest = 0;

    for (int64_t k = 0; k < depth; k++) {
        int32_t *half = squares + k / 2 % 2 * BOUND_COLUMNS;
        DG_VECTORISE
        for (int64_t i = 0; i < columns; i++) {
            int16_t value = (int16_t)((b[k * depth_stride + i * column_stride] ^ flip) - 128);
            half[i] += (uint16_t)(value * value);
        }
    }
#pragma omp simd reduction(max : largest)
    for (int i = 0; i < 2 * BOUND_COLUMNS; i++)
        largest = dg_max32(largest, squares[i]);
    return largest;
}

int64_t DG_PER_DOT(dg_int_weight_bound)(dg_dtype dtype, const void *b, int64_t k, int64_t n,
                                        bool is_transposed)
{
    if (!DG_DOT_MAY_SATURATE)
        return 0;

    const uint8_t *bytes = b;
    uint8_t flip = (uint8_t)dg_sign_flip(dtype, true);
    int32_t largest = 1;

    for (int64_t first = 0; first < k; first += DG_GROUP_DEPTH) {
        for (int64_t column = 0; column < n; column += BOUND_COLUMNS) {
            int64_t depth = dg_min(DG_GROUP_DEPTH, k - first);
            int64_t columns = dg_min(BOUND_COLUMNS, n - column);
            int32_t bound =
                is_transposed
                    ? bound_of_group(bytes + column * k + first, flip, depth, columns, 1, k)
                    : bound_of_group(bytes + first * n + column, flip, depth, columns, n, 1);
            largest = dg_max32(largest, bound);
        }
    }
    return largest;
}
