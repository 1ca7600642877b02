/* Each kernel walks down a few vectors of columns at a time, which it keeps in registers. */
#include "kernels/attention/state.h"

#include "kernels/simd/vec.h"

enum { VECTORS = 4, BLOCK = VECTORS * DG_LANES };

/* `left` counts the columns from `first` on, or is enough to fill the vectors. */
DG_INLINE void read_columns(const dg_state *state, const float *weights, float *sums, int64_t first,
                            int vectors, int64_t left)
{
    const float *row = state->at + first;
    dg_vec sum[VECTORS];

    DG_EACH_VECTOR(v, vectors)
        sum[v] = dg_vec_zero();
    for (int64_t i = 0; i < state->rows; i++, row += state->columns) {
        dg_vec weight = dg_vec_broadcast(weights[i]);
        DG_EACH_VECTOR(v, vectors)
            sum[v] = dg_vec_fma(weight, dg_vec_load_upto(row + v * DG_LANES, left, 0), sum[v]);
    }
    DG_EACH_VECTOR(v, vectors)
        dg_vec_store_upto(sums + first + v * DG_LANES, sum[v], left);
}

static void read_state(const dg_state *state, const float *weights, float *sums)
{
    int64_t j = 0;

    for (; j + BLOCK <= state->columns; j += BLOCK)
        read_columns(state, weights, sums, j, VECTORS, BLOCK);
    for (; j < state->columns; j += DG_LANES)
        read_columns(state, weights, sums, j, 1, state->columns - j);
}

DG_INLINE void write_columns(dg_state state, const float *decay, const float *key,
                             const float *value, int64_t first, int vectors, int64_t left)
{
    float *row = state.at + first;
    dg_vec values[VECTORS];

    DG_EACH_VECTOR(v, vectors)
        values[v] = dg_vec_load_upto(value + first + v * DG_LANES, left, 0);
    for (int64_t i = 0; i < state.rows; i++, row += state.columns) {
        dg_vec factor = dg_vec_broadcast(decay[i]), weight = dg_vec_broadcast(key[i]);
        DG_EACH_VECTOR(v, vectors) {
            dg_vec kept = dg_vec_mul(factor, dg_vec_load_upto(row + v * DG_LANES, left, 0));
            dg_vec_store_upto(row + v * DG_LANES, dg_vec_fma(weight, values[v], kept), left);
        }
    }
}

static void write_state(const dg_state *state, const float *decay, const float *key,
                        const float *value)
{
    int64_t j = 0;

    for (; j + BLOCK <= state->columns; j += BLOCK)
        write_columns(*state, decay, key, value, j, VECTORS, BLOCK);
    for (; j < state->columns; j += DG_LANES)
        write_columns(*state, decay, key, value, j, 1, state->columns - j);
}

const dg_state_kernels DG_PER_ISA(dg_state_kernels) = {read_state, write_state};
