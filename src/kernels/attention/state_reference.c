#include "kernels/attention/state.h"

static void read_state(const dg_state *state, const float *weights, float *sums)
{
    for (int64_t j = 0; j < state->columns; j++) {
        double sum = 0;
        for (int64_t i = 0; i < state->rows; i++)
            sum += (double)weights[i] * state->at[i * state->columns + j];
        sums[j] = (float)sum;
    }
}

static void write_state(const dg_state *state, const float *decay, const float *key,
                        const float *value)
{
    for (int64_t i = 0; i < state->rows; i++) {
        float *row = state->at + i * state->columns;
        for (int64_t j = 0; j < state->columns; j++)
            row[j] = decay[i] * row[j] + key[i] * value[j];
    }
}

const dg_state_kernels dg_state_reference = {read_state, write_state};
