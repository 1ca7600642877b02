/* Brings a row into the form that the kernel for 8-bit weights reads. Quantised activations lie
 * mostly near their zero point. So with that taken off, few elements are outliers, and the others
 * take the processor's fastest multiplication. */
#include "kernels/matmul/simd/int8.h"
#include "kernels/quant/outliers.h"

typedef uint8_t byte_vector __attribute__((vector_size(sizeof(dg_ivec))));

enum {
    WHOLE_VECTORS = 16, /* of words, on any instruction set */
    /* An offset means summing b's columns, which costs as much as two more rows. It is worth that
     * from this mean on, if there are many rows; and else from the second. */
    MANY_ROWS = 16,
    MIN_MEAN_OF_MANY = 8,
    MIN_MEAN_OF_FEW = 48,
};

static int64_t count_words(int64_t depth)
{
    return dg_round_up(dg_ceil_div(depth, DG_WORD), WHOLE_VECTORS);
}

static int64_t count_groups(int64_t depth)
{
    return DG_DOT_MAY_SATURATE ? count_words(depth) / DG_GROUP_STEPS + DG_GROUPS_AT_ONCE : 0;
}

int64_t DG_PER_EXTENSION(dg_int8_row_bytes)(int64_t depth, int64_t block_depth)
{
    (void)block_depth;
    return (int64_t)(dg_round_up(sizeof(dg_prepared_row), DG_CACHE_LINE) +
                     count_words(depth) * sizeof(uint32_t) +
                     count_groups(depth) * (sizeof(dg_group_start) + sizeof(uint16_t)) +
                     depth * sizeof(dg_outlier));
}

static uint32_t add_lanes(dg_ivec x)
{
#if defined(DG_SIMD_AVX512) /* GCC would go through memory */
    uint32_t total = (uint32_t)_mm512_reduce_add_epi32((__m512i)x);
#else
    uint32_t total = 0;

#pragma omp simd reduction(+ : total)
    for (int lane = 0; lane < DG_LANES; lane++)
        total += x[lane];
#endif
    return total;
}

/* ---- Rows of int8 or uint8 ---- */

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
#if defined(DG_SIMD_AVX512)
        bytes = (byte_vector)_mm512_mask_loadu_epi8(
            (__m512i)bytes, (1ULL << (source->count - first)) - 1, source->bytes + first);
#else
        memcpy(&bytes, source->bytes + first, (size_t)(source->count - first));
#endif
    return bytes ^ source->flip;
}

/* What comes out of ReLU or GELU lies above its zero point, with a long tail. It has far fewer
 * outliers if somewhat more than its mean is taken off. A sample of the row tells that. */
static int32_t choose_offset(const struct source *source, int64_t band_rows)
{
    enum { SAMPLE = 256 };
    int64_t count = dg_min(dg_round_up(source->count, sizeof(byte_vector)), SAMPLE);
    dg_ivec totals = {0};

    for (int64_t i = 0; i < count; i += sizeof(byte_vector))
        totals = dg_ivec_dot(totals, dg_ivec_broadcast(0x01010101),
                             (dg_ivec)load_elements(source, i) ^ 0x80808080);

    int32_t to_middle = 128 - source->zero; /* with this offset, every element is an int8 */
    int32_t mean = (int32_t)add_lanes(totals) / (int32_t)dg_max(count, 1) + to_middle;
    int32_t towards = to_middle > 0 ? mean : -mean;
    if (towards < (band_rows >= MANY_ROWS ? MIN_MEAN_OF_MANY : MIN_MEAN_OF_FEW))
        return 0;
    return DG_DOT_MAY_SATURATE && 3 * towards / 2 < __builtin_abs(to_middle) ? 3 * mean / 2
                                                                             : to_middle;
}

/* Takes them out of the word with these values, and returns their total. */
static uint32_t take_outliers(const int32_t values[DG_WORD], int64_t index, dg_prepared_row *row)
{
    int8_t *word = (int8_t *)&row->words[index];
    uint32_t total = 0;

    for (int i = 0; i < DG_WORD; i++) {
        bool saturates = DG_DOT_MAY_SATURATE && i % 2 == 1 &&
                         __builtin_abs(word[i - 1] + values[i]) > DG_MAX_PAIR;

        if (values[i] >= INT8_MIN && values[i] <= INT8_MAX && !saturates)
            continue;
        row->outliers[row->n_outliers++] = (dg_outlier){(uint32_t)(index * DG_WORD + i), values[i]};
        total += (uint32_t)values[i];
        word[i] = 0;
    }
    return total;
}

static __attribute__((noinline)) uint32_t take_outlying_codes(const struct source *source,
                                                              int64_t index, dg_prepared_row *row)
{
    int32_t values[DG_WORD];

    for (int i = 0; i < DG_WORD; i++)
        values[i] = element_at(source, index * DG_WORD + i);
    return take_outliers(values, index, row);
}

/* Returns the total of the outliers. */
static uint32_t fill_words(const struct source *source, dg_prepared_row *row)
{
    const struct source from = *source;
    const uint8_t low = (uint8_t)dg_max(from.zero + INT8_MIN, 0);
    const uint8_t high = (uint8_t)dg_min(from.zero + INT8_MAX, UINT8_MAX);
    uint32_t *words = row->words, of_outliers = 0;
    dg_ivec totals = {0};

    for (int64_t index = 0, end = count_words(from.count); index < end; index += DG_LANES) {
        byte_vector bytes = load_elements(&from, index * DG_WORD);
        dg_ivec shifted = (dg_ivec)(bytes - from.zero);
        unsigned lanes = dg_ivec_nonzero((dg_ivec)((bytes < low) | (bytes > high)));

        if (DG_DOT_MAY_SATURATE)
            lanes |= dg_ivec_saturating(shifted);
        dg_ivec_store(words + index, shifted);
        for (; lanes != 0; lanes &= lanes - 1)
            of_outliers += take_outlying_codes(source, index + __builtin_ctz(lanes), row);
        totals +=
            dg_ivec_dot((dg_ivec){0}, dg_ivec_broadcast(0x01010101), dg_ivec_load(words + index));
    }
    row->total = add_lanes(totals);
    return of_outliers;
}

/* With 128 taken off, every element is an int8. */
static uint32_t copy_words(struct source source, dg_prepared_row *row)
{
    uint32_t *words = row->words;
    dg_ivec totals = {0};

    source.zero = 128;
    for (int64_t index = 0, end = count_words(source.count); index < end; index += DG_LANES) {
        dg_ivec x = (dg_ivec)load_elements(&source, index * DG_WORD) ^ 0x80808080;

        dg_ivec_store(words + index, x);
        totals += dg_ivec_dot((dg_ivec){0}, dg_ivec_broadcast(0x01010101), x);
    }
    return row->total = add_lanes(totals);
}

/* ---- Rows of float32 ---- */

enum { VECTOR_DEPTH = DG_WORD * DG_LANES };

DG_INLINE void load_floats(const float *from, int64_t left, dg_vec x[DG_WORD])
{
    if (left >= VECTOR_DEPTH) {
        DG_EACH_VECTOR(v, DG_WORD)
            x[v] = dg_vec_load(from + v * DG_LANES);
        return;
    }
    DG_EACH_VECTOR(v, DG_WORD)
        x[v] = left > v * DG_LANES ? dg_vec_load_upto(from + v * DG_LANES, left - v * DG_LANES, 0)
                                   : dg_vec_zero();
}

static dg_magnitudes measure_floats(const float *values, const float *upcoming, int64_t depth)
{
    dg_vec largest = dg_vec_zero(), total = dg_vec_zero(), x[DG_WORD];
    dg_ivec count = {0};

    for (int64_t k = 0; k < depth; k += VECTOR_DEPTH) {
        dg_prefetch_row(upcoming + k, VECTOR_DEPTH);
        load_floats(values + k, depth - k, x);
        DG_EACH_VECTOR(v, DG_WORD) {
            x[v] = dg_vec_abs(x[v]);
            count += -dg_ivec_of_floats(x[v]) >> 31;
        }
        largest = dg_vec_max(largest, dg_vec_max(dg_vec_max(x[0], x[1]), dg_vec_max(x[2], x[3])));
        total = dg_vec_add(total, dg_vec_add(dg_vec_add(x[0], x[1]), dg_vec_add(x[2], x[3])));
    }
    return (dg_magnitudes){dg_vec_reduce_max(largest), dg_vec_reduce_add(total),
                           (float)add_lanes(count)};
}

/* Returns the total of the outliers. */
static uint32_t round_floats(const dg_int_row *from, dg_prepared_row *row)
{
    const float *values = from->elements;
    const int64_t depth = from->depth;
    const float scale = dg_scale_without_outliers(measure_floats(values, from->upcoming, depth));
    const dg_vec inverse = dg_vec_broadcast(isnormal(scale) ? 1 / scale : 0);
    uint32_t *words = row->words, of_outliers = 0;
    dg_ivec totals = {0};

    *from->found_scale = scale;
    for (int64_t index = 0, end = count_words(depth); index < end; index += DG_LANES) {
        dg_vec x[DG_WORD];
        dg_ivec codes[DG_WORD];

        load_floats(values + dg_min(index * DG_WORD, depth),
                    isnormal(scale) ? depth - index * DG_WORD : 0, x);
        DG_EACH_VECTOR(v, DG_WORD)
            codes[v] = dg_vec_to_ivec(dg_vec_mul(x[v], inverse));

        /* What was clamped is among the bytes at either end of the range. */
        const dg_ivec packed = dg_ivec_clamp_to_bytes(codes);
        unsigned lanes = dg_ivec_nonzero((dg_ivec)((byte_vector)packed - INT8_MAX < 2));
        if (DG_DOT_MAY_SATURATE)
            lanes |= dg_ivec_saturating(packed);
        dg_ivec_store(words + index, packed);
        for (; lanes != 0; lanes &= lanes - 1) {
            const int lane = __builtin_ctz(lanes);
            int32_t word[DG_WORD];

            memcpy(word, (const char *)codes + lane * sizeof word, sizeof word);
            of_outliers += take_outliers(word, index + lane, row);
        }
        totals +=
            dg_ivec_dot((dg_ivec){0}, dg_ivec_broadcast(0x01010101), dg_ivec_load(words + index));
    }
    row->total = add_lanes(totals);
    return of_outliers;
}

/* ---- Any row ---- */

int32_t DG_PER_EXTENSION(dg_prepare_for_int8)(const dg_int_row *row, void *prepared)
{
    uint8_t flip = (uint8_t)dg_sign_flip(row->dtype, true);
    struct source source = {row->elements, row->depth, flip, (uint8_t)(row->zero_point + flip)};
    dg_prepared_row *to = prepared;

    *to = (dg_prepared_row){
        .words = (uint32_t *)((char *)prepared + dg_round_up(sizeof *to, DG_CACHE_LINE)),
        .depth = row->depth,
    };
    to->starts = (dg_group_start *)(to->words + count_words(row->depth));
    to->squares = (uint16_t *)(to->starts + count_groups(row->depth));
    to->outliers = (dg_outlier *)(to->squares + count_groups(row->depth));
    /* Codes that start at their zero point, as after a ReLU, would mostly get this offset anyway.
     */
    bool is_lifted = DG_INT8_STEP == DG_WORD && source.zero == 0 && row->band_rows >= MANY_ROWS;
    if (!DG_DOT_MAY_SATURATE && row->dtype != DG_FLOAT32 && (source.zero == 128 || is_lifted) &&
        row->depth > 0) {
        to->offset = 128 - source.zero;
        return (int32_t)(copy_words(source, to) +
                         (uint32_t)((row->zero_point + to->offset) * row->depth));
    }
    if (DG_INT8_STEP == DG_WORD && row->dtype != DG_FLOAT32 && source.zero != 128 && row->depth > 0)
        to->offset = choose_offset(&source, row->band_rows);
    source.zero += to->offset;

    uint32_t of_outliers =
        row->dtype == DG_FLOAT32 ? round_floats(row, to) : fill_words(&source, to);
    if (DG_DOT_MAY_SATURATE)
        DG_PER_ISA(dg_measure_groups)(to);
    return (int32_t)(to->total + of_outliers +
                     (uint32_t)((row->zero_point + to->offset) * row->depth));
}
