/* The state of one head of a linear attention: a dense float32 matrix, with a row for each element
 * of a key. */
#ifndef DG_KERNELS_ATTENTION_STATE_H
#define DG_KERNELS_ATTENTION_STATE_H

#include <stdint.h>

typedef struct dg_state {
    float *at;
    int64_t rows, columns;
} dg_state;

typedef struct dg_state_kernels {
    /* sums[j] = the sum of weights[i] * state[i][j] */
    void (*read)(const dg_state *state, const float *weights, float *sums);
    /* state[i][j] = decay[i] * state[i][j] + key[i] * value[j] */
    void (*write)(const dg_state *state, const float *decay, const float *key, const float *value);
} dg_state_kernels;

extern const dg_state_kernels dg_state_reference;

#endif
