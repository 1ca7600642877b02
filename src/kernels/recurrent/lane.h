/* What the parts of a recurrence share. A *lane* is some rows of the batch in one direction, which
 * can go through all their steps without waiting for any others.
 *
 *   recurrent.c  cuts a job into lanes, and takes each through its steps
 *   products.c   multiplies by the weights
 *   cells.c      has each cell's step */
#ifndef DG_KERNELS_RECURRENT_LANE_H
#define DG_KERNELS_RECURRENT_LANE_H

#include "kernels/recurrent/cells.h"

typedef struct dg_lane {
    _Alignas(DG_CACHE_LINE) const dg_recurrence *job;
    bool is_reference, lacks_memory;
    dg_machine machine;
    dg_scratch scratch; /* the machine's, for one product at a time */
    int direction;
    int64_t first_row, rows;
    int64_t step, n_steps; /* a reversed row starts at its own last element */

    /* The buffers hold the states' dtype. A row of gates has `width` elements. */
    dg_dtype dtype;
    int64_t size, width;
    int64_t chunk_steps; /* those whose inputs are multiplied together */
    char *x;             /* for each of those steps and each row */
    char *projected;     /* their products with the input's weight */
    const char *inputs;  /* this step's, among those */
    char *gates;         /* for each row: the recurrent product, and then the activated gates */
    char *states[DG_N_STATES]; /* a GRU has its reset hidden state in place of a cell state */
    char *bias;                /* of the input's product, and then of the recurrent one */
    char *peepholes;
    char *limits;               /* a row of -clip, and one of clip */
    dg_cell_fn *fused;          /* the whole cell; or NULL */
    dg_linear_code x_code;      /* for 8-bit weights */
    dg_linear_code hidden_code; /* likewise, at this step */
} dg_lane;

static inline bool dg_is_quantised(const dg_recurrence *job)
{
    return job->input_weight.scales.dtype;
}

/* ---- products.c. Each sets `lacks_memory` if it must. ---- */

/* From the first `count` rows of `x` to `projected`. */
void dg_project_inputs(dg_lane *lane, int64_t count);
/* From a state to the gates that `count` matrices of the recurrent weight give. */
void dg_project_state(dg_lane *lane, int state, int first_matrix, int count);

/* ---- cells.c ---- */

/* Fills in `bias`, `peepholes`, `limits` and `fused`. */
void dg_prepare_cell(dg_lane *lane);
/* From `inputs` and the states, to the next states. */
void dg_step_cell(dg_lane *lane);

#endif
