#include "kernels/image/direct_epilogue.h"

#include <math.h>

static const dg_formula *lone_affine_step(const dg_later_steps *later)
{
    if (!later->chain || later->first != later->chain->n_steps - 1)
        return NULL;

    const dg_formula *formula = &later->chain->steps[later->first].formula;
    return formula->function == DG_FN_AFFINE ? formula : NULL;
}

dg_epilogue dg_split_epilogue(const dg_epilogue *whole, bool only_bias, dg_direct_block *block)
{
    const dg_function activation = whole->activation.function;
    dg_epilogue rest = *whole;

    block->epilogue = (dg_epilogue){1, whole->bias};
    rest.bias = NULL;
    if (only_bias)
        return rest;
    if (whole->activates_residual || activation == DG_FN_IDENTITY) {
        block->epilogue.residual = whole->residual;
        rest.residual = NULL;
    }
    if (activation == DG_FN_RELU || activation == DG_FN_CLAMP || activation == DG_FN_HARD_SWISH) {
        block->epilogue.activation =
            activation == DG_FN_RELU ? (dg_formula){DG_FN_CLAMP, 0, INFINITY} : whole->activation;
        rest.activation.function = DG_FN_IDENTITY;
    }
    if (!rest.residual && rest.activation.function == DG_FN_IDENTITY)
        block->affine = lone_affine_step(&rest.later);
    if (block->affine)
        rest.later.chain = NULL;
    return rest;
}

static void finish_in_registers(const dg_kernels *kernels, const dg_epilogue *epilogue,
                                dg_result_tile tile)
{
    dg_finish finish = {.epilogue = dg_epilogue_from(epilogue, tile.row, 0),
                        .c = tile.data + tile.row * tile.stride,
                        .c_stride = tile.stride};
    dg_matmul_block block = {tile.rows, tile.columns, .sums = finish.c, .sums_stride = tile.stride,
                             .finish = &finish};

    if (epilogue->residual || epilogue->activation.function != DG_FN_IDENTITY)
        kernels->matmul->finish_rows(&block, 0, tile.rows);
}

/* Whole rows are finished as one run, unless an operand has a value for each column. */
void dg_finish_results(const dg_kernels *kernels, const dg_epilogue *rest, dg_result_tile tile)
{
    enum { WIDTH = DG_MAX_PANEL_WIDTH };
    const int64_t count = tile.rows * tile.columns;
    dg_epilogue own = dg_epilogue_from(rest, tile.row, tile.column);

    tile.row = tile.column = 0;
    if (tile.columns < tile.stride || own.later.inputs[DG_EPILOGUE_ROW]) {
        finish_in_registers(kernels, &own, tile);
        dg_finish_tile(&own, &tile);
        return;
    }
    own.residual_stride = WIDTH;
    finish_in_registers(kernels, &own,
                        (dg_result_tile){tile.data, WIDTH, 0, 0, count / WIDTH, WIDTH});
    finish_in_registers(kernels, &own,
                        (dg_result_tile){tile.data, WIDTH, count / WIDTH, 0, 1, count % WIDTH});
    dg_finish_tile(&own, &(dg_result_tile){tile.data, count, 0, 0, 1, count});
}
