/* The weighted sums of one axis of a resize. */
#include "kernels/image/resample.h"

#include "kernels/simd/vec.h"

enum { VECTORS = 4 };

DG_INLINE void blend_vectors(const dg_resample_pass *pass, const float *from, int64_t position,
                             float *to, int vectors, int64_t lanes)
{
    int64_t n_taps = pass->taps->n_taps;
    const int64_t *sources = pass->taps->sources + position * n_taps;
    const double *weights = pass->taps->weights + position * n_taps;
    bool is_outside = sources[0] == DG_OUTSIDE;
    dg_vec sums[VECTORS];

    DG_EACH_VECTOR(v, vectors)
        sums[v] = dg_vec_broadcast(is_outside ? (float)pass->outside : 0);
    for (int64_t tap = 0; !is_outside && tap < n_taps; tap++) {
        dg_vec weight = dg_vec_broadcast((float)weights[tap]);
        DG_EACH_VECTOR(v, vectors) {
            dg_vec x = dg_vec_load_upto(from + sources[tap] * pass->inner + v * DG_LANES, lanes, 0);
            sums[v] = dg_vec_add(sums[v], dg_vec_mul(weight, x));
        }
    }
    DG_EACH_VECTOR(v, vectors)
        dg_vec_store_upto(to + v * DG_LANES, sums[v], lanes);
}

static void blend_positions(void *context, int64_t begin, int64_t end, int worker)
{
    const dg_resample_pass pass = *(const dg_resample_pass *)context;
    const float *from =
        (const float *)pass.from + begin / pass.n_positions * pass.n_sources * pass.inner;
    float *to = (float *)pass.to + begin * pass.inner;

    (void)worker;
    for (int64_t row = begin, position = begin % pass.n_positions; row < end; row++) {
        int64_t i = 0;
        for (; i + VECTORS * DG_LANES <= pass.inner; i += VECTORS * DG_LANES)
            blend_vectors(&pass, from + i, position, to + i, VECTORS, DG_LANES);
        for (; i < pass.inner; i += DG_LANES)
            blend_vectors(&pass, from + i, position, to + i, 1, pass.inner - i);
        to += pass.inner;
        if (++position == pass.n_positions) {
            position = 0;
            from += pass.n_sources * pass.inner;
        }
    }
}

/* `left` elements of x lie at and after `from`. */
DG_INLINE dg_vec pick_sources(const float *from, int64_t left, const int32_t *picks)
{
    if (left >= 2 * DG_LANES)
        return dg_vec_pick(dg_vec_load(from), dg_vec_load(from + DG_LANES), picks);
    dg_vec second =
        left > DG_LANES ? dg_vec_load_part(from + DG_LANES, left - DG_LANES, 0) : dg_vec_zero();
    return dg_vec_pick(dg_vec_load_upto(from, left, 0), second, picks);
}

static void blend_groups(void *context, int64_t begin, int64_t end, int worker)
{
    const dg_resample_pass pass = *(const dg_resample_pass *)context;
    const dg_resample_taps taps = *pass.taps;
    int64_t n_groups = dg_ceil_div(pass.n_positions, pass.group),
            line = pass.n_sources * pass.inner;
    int64_t x_end = dg_ceil_div(end, n_groups) * line;

    (void)worker;
    for (int64_t i = begin, outer = begin / n_groups, group = begin % n_groups; i < end; i++) {
        int64_t position = group * pass.group;
        dg_vec sum = dg_vec_zero();

        for (int64_t tap = 0; tap < taps.n_taps; tap++) {
            int64_t start = outer * line + taps.sources[position * taps.n_taps + tap] * pass.inner;
            int64_t entry = (group * taps.n_taps + tap) * DG_LANES;
            dg_vec x =
                pick_sources((const float *)pass.from + start, x_end - start, pass.picks + entry);
            sum = dg_vec_add(sum, dg_vec_mul(dg_vec_load(pass.weights + entry), x));
        }
        dg_vec_store_upto((float *)pass.to + (outer * pass.n_positions + position) * pass.inner,
                          sum, dg_min(pass.group, pass.n_positions - position) * pass.inner);
        if (++group == n_groups) {
            group = 0;
            outer++;
        }
    }
}

const dg_resample_kernels DG_PER_ISA(dg_resample_kernels) = {DG_LANES, blend_positions,
                                                             blend_groups};
