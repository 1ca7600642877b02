/* Rows of int8 times a weight in one of GGUF's types. A group of weights is decoded into registers
 * and stays there while the rows pass, so one loop serves one row and many, and no panel is ever
 * widened in memory. */
#include "kernels/matmul/simd/records.h"

enum {
    VECTORS = DG_VEC_REGISTERS / 16, /* whose groups fill half the registers */
    PASS_ROWS = 64,                  /* whose sums stay in the first cache */
    LEAD_BYTES = 8 << 10,
    HALF_WORDS = DG_GROUP_WORDS / 2,
};

/* One walk over the panel, for some of the rows. */
struct pass {
    const dg_matmul_block *block;
    int64_t first_row, rows;
    float (*sums)[DG_RECORD_COLUMNS];
    const void *afterwards; /* what is read next; NULL: this block again */
};

/* With a dot product instruction that wants them unsigned, int8 codes are raised too. */
enum { RAISES_INT8 = DG_DOT_IS_UNSIGNED && !DG_DOT_MAY_SATURATE };

DG_INLINE uint32_t lift_of(dg_group_form form)
{
    return !form.highest && RAISES_INT8 ? 128 : form.lift;
}

/* Adds the products of `count` words, from `first` on, to each vector's sums. */
DG_INLINE void add_words(dg_group_form form, const dg_weight_group *b, const dg_row_group *a,
                         int first, int count, dg_ivec *sums)
{
    const bool in_int16 = form.highest && DG_DOT_MAY_SATURATE; /* which saves instructions */
    /* So many words' products fit int16. */
    const int run = (int)dg_min(INT16_MAX / (2 * INT8_MAX * dg_max(form.highest, 1)), count);
    dg_svec narrow[VECTORS] = {0};

    DG_EACH_ROW(i, count) {
        dg_ivec word = dg_ivec_broadcast(a->words[first + i]);
        DG_EACH_VECTOR(v, VECTORS) {
            dg_ivec codes = b[v].codes[first + i];
            if (DG_DOT_MAY_SATURATE && !form.highest) {
                sums[v] = dg_ivec_dot_signed(sums[v], codes, word);
            } else if (!in_int16) {
                sums[v] = dg_ivec_dot(sums[v], codes, word);
            } else {
                narrow[v] = dg_svec_dot(i % run ? narrow[v] : (dg_svec){0}, codes, word);
                if ((i + 1) % run == 0)
                    sums[v] += dg_svec_widen(narrow[v]);
            }
        }
    }
}

DG_INLINE void start_sums(dg_group_form form, dg_ivec minus_total, dg_ivec *sums)
{
    DG_EACH_VECTOR(v, VECTORS)
        sums[v] = minus_total * lift_of(form);
}

DG_INLINE void add_whole_group(dg_group_form form, const dg_weight_group *b, const dg_row_group *a,
                               float *c)
{
    dg_ivec sums[VECTORS];

    start_sums(form, dg_ivec_broadcast(a->minus_total), sums);
    add_words(form, b, a, 0, DG_GROUP_WORDS, sums);
    DG_EACH_VECTOR(v, VECTORS) {
        dg_vec y = dg_vec_load(c + v * DG_LANES);
        if (form.has_minima)
            y = dg_vec_fma(b[v].minima[0], dg_vec_broadcast(a->minus_sum), y);
        y = dg_vec_fma(dg_ivec_to_float(sums[v]),
                       dg_vec_mul(b[v].scales[0], dg_vec_broadcast(a->scale)), y);
        dg_vec_store(c + v * DG_LANES, y);
    }
}

DG_INLINE void add_halves(dg_group_form form, const dg_weight_group *b, const dg_row_group *a,
                          float *c)
{
    dg_ivec minus_totals[2] = {dg_ivec_broadcast(a->minus_first)}, sums[VECTORS];
    dg_vec y[VECTORS];

    minus_totals[1] = dg_ivec_broadcast(a->minus_total) - minus_totals[0];
    DG_EACH_VECTOR(half, 2) {
        start_sums(form, minus_totals[half], sums);
        add_words(form, b, a, (int)half * HALF_WORDS, HALF_WORDS, sums);
        DG_EACH_VECTOR(v, VECTORS) {
            dg_vec sum = dg_ivec_to_float(sums[v]);
            y[v] = half ? dg_vec_fma(sum, b[v].scales[1], y[v]) : dg_vec_mul(sum, b[v].scales[0]);
            if (form.has_minima)
                y[v] = dg_vec_fma(b[v].minima[half], dg_ivec_to_float(minus_totals[half]), y[v]);
        }
    }
    DG_EACH_VECTOR(v, VECTORS)
        dg_vec_store(c + v * DG_LANES,
                     dg_vec_fma(y[v], dg_vec_broadcast(a->scale), dg_vec_load(c + v * DG_LANES)));
}

/* The fields of a record are not read in order, so the lead starts after it. */
DG_INLINE dg_scout start_scout(dg_quant_type type, const struct pass *pass)
{
    const dg_matmul_block *block = pass->block;
    const int64_t bytes = (int64_t)type.bytes * DG_RECORD_COLUMNS;
    const uintptr_t panel = (uintptr_t)block->b.data;
    const uintptr_t begin = panel + block->first / type.elements * bytes;

    return (dg_scout){begin + bytes + LEAD_BYTES,
                      panel + dg_ceil_div(block->first + block->depth, type.elements) * bytes,
                      pass->afterwards ? (uintptr_t)pass->afterwards : begin};
}

DG_INLINE void run_pass(dg_quant_id id, struct pass *pass)
{
    const dg_quant_type type = dg_constant_quant_type(id);
    const dg_group_form form = dg_group_form_of(id);
    const dg_matmul_block *block = pass->block;
    const int64_t rows = pass->rows, band_rows = block->rows;
    const int64_t end = dg_ceil_div(block->first + block->depth, DG_QUANT_GROUP);
    const dg_row_group *first = (const dg_row_group *)block->a + pass->first_row;
    const int64_t to_rests = dg_ceil_div(block->whole_depth, DG_QUANT_GROUP) * band_rows;
    const void *panel = block->b.data;
    float(*sums)[DG_RECORD_COLUMNS] = pass->sums;
    dg_scout scout = start_scout(type, pass);

    for (int64_t index = block->first / DG_QUANT_GROUP; index < end; index++) {
        const dg_row_group *a = first + index * band_rows;

        for (int64_t column = 0; column < DG_RECORD_COLUMNS;
             column += (int64_t)VECTORS * DG_LANES) {
            dg_weight_group b[VECTORS];

            dg_scout_step(&scout, type.bytes * VECTORS * DG_LANES * DG_QUANT_GROUP / type.elements);
            DG_EACH_VECTOR(v, VECTORS) {
                dg_decode_group(id, panel, column + v * DG_LANES, index, &b[v]);
                DG_EACH_ROW(i, DG_GROUP_WORDS)
                    b[v].codes[i] ^= !form.highest && RAISES_INT8 ? 0x80808080 : 0;
            }
            uint64_t refined = 0; /* a bit for each row */

            for (int64_t row = 0; row < rows; row++) {
                if (form.has_halves)
                    add_halves(form, b, a + row, &sums[row][column]);
                else
                    add_whole_group(form, b, a + row, &sums[row][column]);
                refined |= id == DG_QUANT_Q8_0 ? (uint64_t)a[row].is_refined << row : 0;
            }
            for (; refined; refined &= refined - 1) {
                int row = __builtin_ctzll(refined);
                add_whole_group(form, b, a + to_rests + row, &sums[row][column]);
            }
        }
    }
}

#define DEFINE_PASS(name, ...)                 \
    static void pass_##name(struct pass *pass) \
    {                                          \
        run_pass(DG_QUANT_##name, pass);       \
    }
#define LIST_PASS(name, ...) pass_##name,

DG_QUANT_TYPES(DEFINE_PASS)

void DG_PER_EXTENSION(dg_multiply_records)(const dg_matmul_block *block)
{
    static void (*const passes[])(struct pass *) = {DG_QUANT_TYPES(LIST_PASS)};
    const dg_tiles tiles = dg_cut_into_tiles(block->rows, PASS_ROWS);
    struct pass pass = {block};

    dg_prefetch_pages(block->upcoming);
    for (int64_t i = 0; i < tiles.count; i++, pass.first_row += pass.rows) {
        pass.rows = tiles.least_rows + (i < tiles.n_taller);
        pass.sums = (float(*)[DG_RECORD_COLUMNS])block->sums + pass.first_row;
        pass.afterwards = i + 1 == tiles.count ? block->upcoming.data : NULL;
        if (!block->accumulate)
            memset(pass.sums, 0, (size_t)pass.rows * sizeof *pass.sums);
        if (block->finish)
            dg_claim_results(block, pass.first_row, pass.rows);
        passes[block->quant->id](&pass);
        if (block->finish)
            DG_PER_ISA(dg_finish_rows)(block, pass.first_row, pass.rows);
    }
}
