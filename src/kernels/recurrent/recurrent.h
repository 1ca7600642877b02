/* Recurrent layers, as ONNX defines them. A result depends neither on the number of threads nor,
 * unless the weights are quantised, on the other rows of the batch. */
#ifndef DG_KERNELS_RECURRENT_RECURRENT_H
#define DG_KERNELS_RECURRENT_RECURRENT_H

#include "kernels/elementwise/function.h"
#include "kernels/matmul/matmul.h"

typedef enum dg_cell { DG_CELL_RNN, DG_CELL_GRU, DG_CELL_LSTM } dg_cell;

enum { DG_MAX_DIRECTIONS = 2, DG_MAX_CELL_ACTIVATIONS = 3 };
enum { DG_HIDDEN_STATE, DG_CELL_STATE, DG_N_STATES };

static inline int dg_count_gates(dg_cell cell)
{
    return cell == DG_CELL_LSTM ? 4 : cell == DG_CELL_GRU ? 3 : 1;
}

/* The matrices of a direction's recurrent weight. A GRU's candidate may have to wait for its reset
 * gate, so there each gate has its own. */
static inline int dg_count_recurrent_matrices(dg_cell cell)
{
    return cell == DG_CELL_GRU ? dg_count_gates(cell) : 1;
}

/* Arrays are shaped as in ONNX. All but x may be NULL: an input then counts as zeros. */
typedef struct dg_recurrence {
    dg_cell cell;
    int n_directions;
    bool is_reversed; /* the last direction */
    bool is_batch_first, couples_gates, resets_after_product;
    float clip; /* of what each gate's activation is given; or infinity */
    dg_formula activations[DG_MAX_DIRECTIONS][DG_MAX_CELL_ACTIVATIONS];
    int64_t n_steps, batch, input_size, hidden_size;

    /* With 8-bit weights, the rows that meet them are quantised as DynamicQuantizeLinear does: all
     * of x at once, and the hidden state of the whole batch at each step. */
    dg_weight input_weight, recurrent_weight;
    dg_dtype dtype; /* of the other arrays */
    const void *x, *bias, *peepholes, *initial[DG_N_STATES];
    const int32_t *lengths; /* from 0 to n_steps. Results are zero past a row's length */
    void *y, *final[DG_N_STATES];
} dg_recurrence;

/* What the states are kept in, and what weights that are floats are multiplied as. */
static inline dg_dtype dg_state_dtype(dg_dtype dtype)
{
    return dtype == DG_FLOAT64 ? DG_FLOAT64 : DG_FLOAT32;
}

/* Both are false if memory is short. The reference takes no packed weight. */
bool dg_recurrence_run(const dg_machine *machine, const dg_recurrence *job);
bool dg_recurrence_reference(const dg_machine *machine, const dg_recurrence *job);

#endif
