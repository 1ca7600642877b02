#include "kernels/matmul/epilogue.h"

#include "kernels/elementwise/elementwise.h"

enum { SPARE_FLOATS = 4096, FLOATS_PER_LINE = DG_CACHE_LINE / sizeof(float) };

/* The value that c holds before the later steps. */
static int stored_value(const dg_later_steps *later)
{
    return later->first > 0 ? DG_FIRST_RESULT + later->first - 1 : DG_EPILOGUE_SUM;
}

/* ---- Moving steps into registers ---- */

/* The first of the later steps, if none of the others needs what it would overwrite. */
static const dg_chain_step *movable_step(const dg_later_steps *later)
{
    if (later->first == later->chain->n_steps ||
        later->chain->last_readers[stored_value(later)] != later->first)
        return NULL;
    return &later->chain->steps[later->first];
}

static bool move_residual(dg_epilogue *epilogue)
{
    const dg_chain_step *step = movable_step(&epilogue->later);

    if (!step || step->formula.function != DG_FN_ADD ||
        (step->arguments[0] != DG_EPILOGUE_RESIDUAL && step->arguments[1] != DG_EPILOGUE_RESIDUAL))
        return false;
    epilogue->residual = epilogue->later.inputs[DG_EPILOGUE_RESIDUAL];
    epilogue->later.first++;
    return true;
}

void dg_epilogue_set_steps(dg_epilogue *epilogue, const dg_later_steps *steps)
{
    dg_later_steps *later = &epilogue->later;

    *later = *steps;
    epilogue->activates_residual = move_residual(epilogue);

    const dg_chain_step *step = movable_step(later);
    if (step && dg_is_register_activation(step->formula.function)) {
        epilogue->activation = step->formula;
        later->first++;
    }
    if (!epilogue->residual)
        move_residual(epilogue);
    if (later->first == later->chain->n_steps)
        later->chain = NULL;
}

/* ---- The later steps ---- */

struct place {
    float *data;
    int64_t stride;
};

/* A step overwrites an argument that nothing reads afterwards, or else takes a spare tile. */
static struct place place_of_result(const dg_chain *chain, int index, const struct place *places,
                                    struct place spare)
{
    const dg_chain_step *step = &chain->steps[index];

    for (int i = 0; i < step->n_arguments; i++) {
        int value = step->arguments[i];
        if (chain->last_readers[value] == index &&
            (value == DG_EPILOGUE_SUM || value >= DG_FIRST_RESULT))
            return places[value];
    }
    return spare;
}

/* `spare` has room for a tile of each step but the last. */
static void finish_piece(const dg_epilogue *epilogue, const dg_result_tile *tile, float *spare)
{
    const dg_later_steps *later = &epilogue->later;
    const dg_chain *chain = later->chain;
    const struct place c = {tile->data, tile->stride};
    struct place places[DG_CHAIN_VALUES];

    for (int i = 0; i < DG_EPILOGUE_INPUTS; i++) {
        int64_t stride = i == DG_EPILOGUE_RESIDUAL ? epilogue->residual_stride : 0;
        if (later->inputs[i])
            places[i] = (struct place){
                (float *)later->inputs[i] + tile->row * stride + tile->column, stride};
    }
    places[stored_value(later)] = c;

    for (int index = later->first; index < chain->n_steps; index++) {
        const dg_chain_step *step = &chain->steps[index];
        struct place own = {spare + (index - later->first) * tile->rows * tile->columns,
                            tile->columns};
        struct place out =
            index == chain->n_steps - 1 ? c : place_of_result(chain, index, places, own);
        dg_block block = {&step->formula, .out = out.data, .count = tile->columns,
                          .rows = tile->rows, .out_stride = out.stride};

        for (int i = 0; i < step->n_arguments; i++) {
            block.in[i] = places[step->arguments[i]].data;
            block.in_strides[i] = places[step->arguments[i]].stride;
        }
        later->kernels->elementwise->float32[step->formula.function](&block);
        places[DG_FIRST_RESULT + index] = out;
    }
}

void dg_finish_tile(const dg_epilogue *epilogue, const dg_result_tile *tile)
{
    const dg_later_steps *later = &epilogue->later;
    if (!later->chain || tile->columns == 0)
        return;

    _Alignas(DG_CACHE_LINE) float spare[SPARE_FLOATS];
    int lines = SPARE_FLOATS / FLOATS_PER_LINE / (later->chain->n_steps - later->first);
    int width = (int)dg_min(tile->columns, (int64_t)lines * FLOATS_PER_LINE);
    int height = lines * FLOATS_PER_LINE / width;

    for (int64_t row = 0; row < tile->rows; row += height) {
        for (int64_t column = 0; column < tile->columns; column += width) {
            dg_result_tile piece = {tile->data + row * tile->stride + column,
                                    tile->stride,
                                    tile->row + row,
                                    tile->column + column,
                                    dg_min(height, tile->rows - row),
                                    dg_min(width, tile->columns - column)};
            finish_piece(epilogue, &piece, spare);
        }
    }
}

/* ---- The reference ---- */

static double apply_later_steps(const dg_later_steps *later, double y, int64_t in_residual,
                                int64_t column)
{
    double values[DG_CHAIN_VALUES] = {0};

    for (int i = 0; i < DG_EPILOGUE_INPUTS; i++) {
        if (later->inputs[i])
            values[i] = later->inputs[i][i == DG_EPILOGUE_RESIDUAL ? in_residual : column];
    }
    values[stored_value(later)] = y;
    for (int i = later->first; i < later->chain->n_steps; i++) {
        const dg_chain_step *step = &later->chain->steps[i];
        const int *arguments = step->arguments;
        /* Rounded as the nodes' results were, since a Floor or an overflow would show it. */
        y = values[DG_FIRST_RESULT + i] =
            (float)dg_apply_formula(&step->formula, (float)values[arguments[0]],
                                    (float)values[arguments[1]], (float)values[arguments[2]]);
    }
    return y;
}

double dg_apply_epilogue(const dg_epilogue *epilogue, double sum, int64_t row, int64_t column)
{
    int64_t in_residual = row * epilogue->residual_stride + column;
    double y = epilogue->alpha * sum + (epilogue->bias ? epilogue->bias[column] : 0);
    double residual = epilogue->residual ? epilogue->residual[in_residual] : 0;

    y = epilogue->activates_residual ? dg_apply_formula(&epilogue->activation, y + residual, 0, 0)
                                     : dg_apply_formula(&epilogue->activation, y, 0, 0) + residual;
    if (epilogue->later.chain)
        return apply_later_steps(&epilogue->later, y, in_residual, column);
    return epilogue->gate ? y * epilogue->gate[row * epilogue->gate_stride + column] : y;
}
