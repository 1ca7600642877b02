/* Turns the pairs of a row. */
#include "kernels/attention/rotary.h"

#include "kernels/simd/loop.h"
#include "kernels/simd/vec.h"

static void rotate_halves(dg_pairing pairing, int64_t pairs, const dg_rotary_row *given)
{
    const dg_rotary_row row = *given;
    int64_t second_angle = pairing == DG_PAIR_WIDE_HALVES ? pairs : 0;

    for (int64_t i = 0; i < pairs; i += DG_LANES) {
        int64_t left = pairs - i;
        dg_vec a = dg_vec_load_upto(row.x + i, left, 0);
        dg_vec b = dg_vec_load_upto(row.x + pairs + i, left, 0);
        dg_vec a_cos = dg_vec_mul(a, dg_vec_load_upto(row.cos + i, left, 0));
        dg_vec b_sin = dg_vec_mul(b, dg_vec_load_upto(row.sin + i, left, 0));
        dg_vec b_cos = dg_vec_mul(b, dg_vec_load_upto(row.cos + second_angle + i, left, 0));
        dg_vec a_sin = dg_vec_mul(a, dg_vec_load_upto(row.sin + second_angle + i, left, 0));
        dg_vec_store_upto(row.y + i, dg_vec_sub(a_cos, b_sin), left);
        dg_vec_store_upto(row.y + pairs + i, dg_vec_add(b_cos, a_sin), left);
    }
}

static void rotate_neighbours(dg_pairing pairing, int64_t pairs, const dg_rotary_row *given)
{
    const dg_rotary_row row = *given;

    (void)pairing;
    DG_VECTORISE
    for (int64_t i = 0; i < pairs; i++) {
        float a = row.x[2 * i], b = row.x[2 * i + 1];
        row.y[2 * i] = a * row.cos[i] - b * row.sin[i];
        row.y[2 * i + 1] = b * row.cos[i] + a * row.sin[i];
    }
}

const dg_rotary_kernels DG_PER_ISA(dg_rotary_kernels) = {rotate_halves, rotate_neighbours};
