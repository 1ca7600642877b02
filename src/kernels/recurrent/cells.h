/* What an instruction set supplies for recurrent layers: the cells that nearly all models have,
 * with the default activations and no other option. */
#ifndef DG_KERNELS_RECURRENT_CELLS_H
#define DG_KERNELS_RECURRENT_CELLS_H

#include "kernels/recurrent/recurrent.h"

enum { DG_GRU_UPDATE, DG_GRU_RESET, DG_GRU_CANDIDATE };
enum { DG_LSTM_INPUT, DG_LSTM_OUTPUT, DG_LSTM_FORGET, DG_LSTM_CANDIDATE };

/* One row of the batch, as in dg_lane. A gate or a state has `size` elements. */
typedef struct dg_cell_row {
    const float *inputs, *gates, *bias;
    float *hidden, *cell;
    int64_t size;
} dg_cell_row;

typedef void dg_cell_fn(const dg_cell_row *row);

typedef struct dg_cell_kernels {
    dg_cell_fn *lstm;
    dg_cell_fn *gru; /* that resets after the product, as PyTorch's does */
} dg_cell_kernels;

#endif
