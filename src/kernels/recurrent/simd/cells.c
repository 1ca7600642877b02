/* The usual cells, with all of a step's arithmetic in registers. */
#include "kernels/recurrent/cells.h"

#include "kernels/simd/vec_math.h"

/* e^(factor * x) - 1, with x taken no further from 0 than `limit`. A gate has saturated by then, so
 * this spares it the care that dg_vec_exp takes at both ends. */
DG_INLINE dg_vec growth(dg_vec x, float factor, float limit)
{
    static const float terms[] = {6.931472e-01F, 2.4022648e-01F, 5.5503596e-02F,
                                  9.618499e-03F, 1.339097e-03F,  1.532931e-04F};
    const dg_vec one = dg_vec_broadcast(1);

    x = dg_vec_max(dg_vec_broadcast(-limit), dg_vec_min(dg_vec_broadcast(limit), x));
    factor *= (float)M_LOG2E;

    dg_vec whole = dg_vec_round_product(x, factor);
    dg_vec fraction = dg_vec_fma(x, dg_vec_broadcast(factor), dg_vec_neg(whole));
    dg_vec power = dg_vec_ldexp(one, whole);
    return dg_vec_fma(dg_vec_mul(power, fraction),
                      dg_vec_polynomial(fraction, terms, DG_COUNT(terms)), dg_vec_sub(power, one));
}

/* x * sigmoid(gate) */
DG_INLINE dg_vec gated(dg_vec x, dg_vec gate)
{
    return dg_vec_div(x, dg_vec_add(growth(gate, -1, 40), dg_vec_broadcast(2)));
}

DG_INLINE dg_vec squashed(dg_vec x)
{
    dg_vec rise = growth(x, 2, 10);
    return dg_vec_div(rise, dg_vec_add(rise, dg_vec_broadcast(2)));
}

/* Some consecutive elements of a row's states. */
struct units {
    dg_cell_row row;
    int64_t first, left;
};

DG_INLINE dg_vec load(struct units at, const float *vectors, int number)
{
    return dg_vec_load_upto(vectors + number * at.row.size + at.first, at.left, 0);
}

DG_INLINE void store(struct units at, float *vector, dg_vec x)
{
    dg_vec_store_upto(vector + at.first, x, at.left);
}

DG_INLINE dg_vec biased_input(struct units at, int gate)
{
    return dg_vec_add(load(at, at.row.inputs, gate), load(at, at.row.bias, gate));
}

DG_INLINE dg_vec total(struct units at, int gate)
{
    return dg_vec_add(load(at, at.row.gates, gate), biased_input(at, gate));
}

/* A cell takes two loops, since in one its chain of steps would be too long to overlap the next. */
DG_INLINE void for_all_units(const dg_cell_row *row, void (*update)(struct units at))
{
    const dg_cell_row own = *row;
    int64_t first = 0;

    for (; first + DG_LANES <= own.size; first += DG_LANES)
        update((struct units){own, first, DG_LANES});
    if (first < own.size)
        update((struct units){own, first, own.size - first});
}

DG_INLINE void update_cell_state(struct units at)
{
    dg_vec kept = gated(load(at, at.row.cell, 0), total(at, DG_LSTM_FORGET));
    dg_vec added = gated(squashed(total(at, DG_LSTM_CANDIDATE)), total(at, DG_LSTM_INPUT));

    store(at, at.row.cell, dg_vec_add(kept, added));
}

DG_INLINE void give_out_cell_state(struct units at)
{
    store(at, at.row.hidden, gated(squashed(load(at, at.row.cell, 0)), total(at, DG_LSTM_OUTPUT)));
}

static void lstm(const dg_cell_row *row)
{
    for_all_units(row, update_cell_state);
    for_all_units(row, give_out_cell_state);
}

DG_INLINE void reset_candidate(struct units at)
{
    dg_vec product =
        dg_vec_add(load(at, at.row.gates, DG_GRU_CANDIDATE),
                   load(at, at.row.bias, dg_count_gates(DG_CELL_GRU) + DG_GRU_CANDIDATE));

    store(at, at.row.cell,
          dg_vec_add(gated(product, total(at, DG_GRU_RESET)), biased_input(at, DG_GRU_CANDIDATE)));
}

DG_INLINE void blend_candidate(struct units at)
{
    dg_vec candidate = squashed(load(at, at.row.cell, 0));
    dg_vec change = dg_vec_sub(load(at, at.row.hidden, 0), candidate);

    store(at, at.row.hidden, dg_vec_add(candidate, gated(change, total(at, DG_GRU_UPDATE))));
}

static void gru(const dg_cell_row *row)
{
    for_all_units(row, reset_candidate);
    for_all_units(row, blend_candidate);
}

const dg_cell_kernels DG_PER_ISA(dg_cell_kernels) = {lstm, gru};
