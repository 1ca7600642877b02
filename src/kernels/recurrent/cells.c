/* Each cell's step, a row at a time. One that has no kernel of its own is made of the elementwise
 * kernels. */
#include "kernels/elementwise/elementwise.h"
#include "kernels/move/convert.h"
#include "kernels/recurrent/lane.h"
#include "tensor/element.h"

#include <math.h>

enum { OF_GATES, OF_CANDIDATE, OF_CELL_STATE }; /* a direction's activations */

/* ---- Arithmetic on vectors of the hidden size ---- */

/* So many vectors into a buffer. */
static char *at(const dg_lane *lane, const char *buffer, int64_t vectors)
{
    return (char *)buffer + vectors * lane->job->hidden_size * lane->size;
}

static void apply_plainly(dg_dtype dtype, const dg_block *block)
{
    const dg_formula *formula = block->formula;

    for (int64_t i = 0; i < block->count; i++) {
        double in[DG_MAX_ARGUMENTS] = {0};
        for (int j = 0; j < DG_MAX_ARGUMENTS && block->in[j]; j++)
            in[j] = dg_load_double(dtype, block->in[j], i);

        dg_reals arguments = {in[0], in[1], in[2], formula->alpha, formula->beta};
        dg_store_double(dtype, block->out, i, dg_apply_to_reals(formula->function, &arguments));
    }
}

/* out = formula(x, y, z), for so many vectors. */
static void apply(const dg_lane *lane, dg_formula formula, int vectors, void *out, const void *x,
                  const void *y, const void *z)
{
    const dg_elementwise_kernels *kernels = lane->machine.kernels->elementwise;
    dg_block_fn *kernel =
        (lane->dtype == DG_FLOAT32 ? kernels->float32 : kernels->float64)[formula.function];
    dg_block block = {&formula, {x, y, z}, out, vectors * lane->job->hidden_size, .rows = 1};

    if (kernel && !lane->is_reference)
        kernel(&block);
    else
        apply_plainly(lane->dtype, &block);
}

static void add(const dg_lane *lane, int vectors, void *sum, const void *term)
{
    apply(lane, (dg_formula){DG_FN_ADD}, vectors, sum, sum, term, NULL);
}

static void multiply(const dg_lane *lane, void *out, const void *x, const void *y)
{
    apply(lane, (dg_formula){DG_FN_MUL}, 1, out, x, y, NULL);
}

static void multiply_add(const dg_lane *lane, void *out, const void *x, const void *y,
                         const void *z)
{
    apply(lane, (dg_formula){DG_FN_MUL_ADD}, 1, out, x, y, z);
}

/* out = (1 - share) * from + share * to. It overwrites `to`. */
static void blend(const dg_lane *lane, void *out, const void *from, void *to, const void *share)
{
    apply(lane, (dg_formula){DG_FN_SUB}, 1, to, to, from, NULL);
    multiply_add(lane, out, share, to, from);
}

static void activate(const dg_lane *lane, int which, int vectors, void *out, const void *x)
{
    apply(lane, lane->job->activations[lane->direction][which], vectors, out, x, NULL, NULL);
}

/* ---- Gates ---- */

struct row {
    const dg_lane *lane;
    const char *inputs;
    char *gates, *hidden, *cell;
};

static struct row row_at(const dg_lane *lane, int64_t index)
{
    int n_gates = dg_count_gates(lane->job->cell);

    return (struct row){lane, at(lane, lane->inputs, index * n_gates),
                        at(lane, lane->gates, index * n_gates),
                        at(lane, lane->states[DG_HIDDEN_STATE], index),
                        at(lane, lane->states[DG_CELL_STATE], index)};
}

static char *gate(const struct row *row, int number)
{
    return at(row->lane, row->gates, number);
}

/* Takes some gates from their recurrent product to their values. */
static void finish_gates(const struct row *row, int first, int count, int activation)
{
    const dg_lane *lane = row->lane;
    char *gates = gate(row, first);

    add(lane, count, gates, at(lane, row->inputs, first));
    add(lane, count, gates, at(lane, lane->bias, first));
    if (isfinite(lane->job->clip))
        apply(lane, (dg_formula){DG_FN_CLIP}, count, gates, gates, lane->limits,
              lane->limits + lane->width * lane->size);
    activate(lane, activation, count, gates, gates);
}

/* ---- The cells ---- */

static void finish_rnn(const struct row *row)
{
    finish_gates(row, 0, 1, OF_GATES);
    memcpy(row->hidden, row->gates, (size_t)(row->lane->width * row->lane->size));
}

static void finish_peeping_gate(const struct row *row, int number)
{
    const dg_lane *lane = row->lane;

    multiply_add(lane, gate(row, number), at(lane, lane->peepholes, number), row->cell,
                 gate(row, number));
    finish_gates(row, number, 1, OF_GATES);
}

static void finish_lstm(const struct row *row)
{
    const dg_lane *lane = row->lane;
    char *candidate = gate(row, DG_LSTM_CANDIDATE);

    if (lane->job->peepholes) {
        finish_peeping_gate(row, DG_LSTM_INPUT);
        finish_peeping_gate(row, DG_LSTM_FORGET);
    } else {
        finish_gates(row, DG_LSTM_INPUT, DG_LSTM_CANDIDATE, OF_GATES);
    }
    finish_gates(row, DG_LSTM_CANDIDATE, 1, OF_CANDIDATE);
    if (lane->job->couples_gates) {
        blend(lane, row->cell, row->cell, candidate, gate(row, DG_LSTM_INPUT));
    } else {
        multiply(lane, candidate, candidate, gate(row, DG_LSTM_INPUT));
        multiply_add(lane, row->cell, row->cell, gate(row, DG_LSTM_FORGET), candidate);
    }
    if (lane->job->peepholes) /* the output gate sees the new state */
        finish_peeping_gate(row, DG_LSTM_OUTPUT);
    activate(lane, OF_CELL_STATE, 1, row->hidden, row->cell);
    multiply(lane, row->hidden, row->hidden, gate(row, DG_LSTM_OUTPUT));
}

static void reset_gru_state(const struct row *row)
{
    finish_gates(row, DG_GRU_UPDATE, DG_GRU_CANDIDATE, OF_GATES);
    multiply(row->lane, row->cell, row->hidden, gate(row, DG_GRU_RESET));
}

static void finish_gru(const struct row *row)
{
    const dg_lane *lane = row->lane;
    char *candidate = gate(row, DG_GRU_CANDIDATE);

    if (lane->job->resets_after_product) {
        finish_gates(row, DG_GRU_UPDATE, DG_GRU_CANDIDATE, OF_GATES);
        add(lane, 1, candidate, at(lane, lane->bias + lane->width * lane->size, DG_GRU_CANDIDATE));
        multiply(lane, candidate, candidate, gate(row, DG_GRU_RESET));
    }
    finish_gates(row, DG_GRU_CANDIDATE, 1, OF_CANDIDATE);
    blend(lane, row->hidden, candidate, row->hidden, gate(row, DG_GRU_UPDATE));
}

static void finish_fused(const struct row *row)
{
    const dg_lane *lane = row->lane;

    lane->fused(&(dg_cell_row){(const float *)row->inputs, (const float *)row->gates,
                               (const float *)lane->bias, (float *)row->hidden, (float *)row->cell,
                               lane->job->hidden_size});
}

/* ---- A step ---- */

struct stage {
    const dg_lane *lane;
    void (*take_row)(const struct row *row);
};

static void take_rows(void *context, int64_t begin, int64_t end, int worker)
{
    const struct stage *stage = context;

    (void)worker;
    for (int64_t index = begin; index < end; index++) {
        struct row row = row_at(stage->lane, index);
        stage->take_row(&row);
    }
}

static void for_each_row(const dg_lane *lane, void (*take_row)(const struct row *row))
{
    enum { LEAST_TASK_GATES = 4096 };

    dg_parallel_ranges(&lane->machine.team, lane->rows, dg_ceil_div(LEAST_TASK_GATES, lane->width),
                       take_rows, &(struct stage){lane, take_row});
}

void dg_step_cell(dg_lane *lane)
{
    static void (*const finishers[])(const struct row *row) = {
        [DG_CELL_RNN] = finish_rnn, [DG_CELL_GRU] = finish_gru, [DG_CELL_LSTM] = finish_lstm};
    const dg_cell cell = lane->job->cell;

    if (cell == DG_CELL_GRU && !lane->job->resets_after_product) {
        dg_project_state(lane, DG_HIDDEN_STATE, DG_GRU_UPDATE, DG_GRU_CANDIDATE);
        for_each_row(lane, reset_gru_state);
        dg_project_state(lane, DG_CELL_STATE, DG_GRU_CANDIDATE, 1);
    } else {
        dg_project_state(lane, DG_HIDDEN_STATE, 0, dg_count_recurrent_matrices(cell));
    }
    for_each_row(lane, lane->fused ? finish_fused : finishers[cell]);
}

/* ---- Before the first step ---- */

/* This direction's part of an array that has so many vectors for each. */
static void load_vectors(const dg_lane *lane, const char *array, int vectors, void *to)
{
    const dg_recurrence *job = lane->job;
    int64_t count = vectors * job->hidden_size;

    dg_convert(lane->machine.kernels, job->dtype,
               array + dg_dtype_bytes(job->dtype, lane->direction * count), lane->dtype, to, count);
}

static dg_cell_fn *find_fused(const dg_lane *lane)
{
    const dg_recurrence *job = lane->job;
    const dg_formula *activations = job->activations[lane->direction];

    if (lane->is_reference || lane->dtype != DG_FLOAT32 || isfinite(job->clip) || job->peepholes ||
        job->couples_gates || activations[OF_GATES].function != DG_FN_SIGMOID ||
        activations[OF_CANDIDATE].function != DG_FN_TANH)
        return NULL;
    if (job->cell == DG_CELL_LSTM && activations[OF_CELL_STATE].function == DG_FN_TANH)
        return lane->machine.kernels->cell->lstm;
    return job->resets_after_product ? lane->machine.kernels->cell->gru : NULL;
}

void dg_prepare_cell(dg_lane *lane)
{
    const dg_recurrence *job = lane->job;
    const int n_gates = dg_count_gates(job->cell);

    if (job->bias) { /* the two become one, unless a reset gate comes between them */
        load_vectors(lane, job->bias, 2 * n_gates, lane->bias);
        add(lane, n_gates - job->resets_after_product, lane->bias, at(lane, lane->bias, n_gates));
    } else {
        memset(lane->bias, 0, (size_t)(2 * lane->width * lane->size));
    }
    lane->fused = find_fused(lane);
    if (job->peepholes)
        load_vectors(lane, job->peepholes, DG_LSTM_CANDIDATE, lane->peepholes);
    for (int64_t i = 0; isfinite(job->clip) && i < 2 * lane->width; i++)
        dg_store_double(lane->dtype, lane->limits, i, i < lane->width ? -job->clip : job->clip);
}
