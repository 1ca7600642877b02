#include "ops/elementwise/epilogue.h"

dg_status dg_check_epilogue(const dg_infer *infer, dg_epilogue_ports ports)
{
    const dg_type *y = &infer->out[0].type, *residual = infer->in[ports.residual].type;

    if (residual && dg_shapes_provably_differ(residual, y))
        return dg_infer_fail(
            infer, DG_ERR_SHAPE, "the residual has shape %s, but the result has %s",
            dg_shape_text(infer->symbols, residual).text, dg_shape_text(infer->symbols, y).text);

    dg_type one_row = *y;
    for (int axis = 0; axis < y->rank - 1; axis++)
        one_row.dims[axis] = 1;
    for (int i = 0; i < DG_EPILOGUE_ROWS; i++) {
        const dg_type *row = infer->in[ports.row + i].type;
        if (row && dg_check_broadcasts_to(infer, "row", row, &one_row) != DG_OK)
            return infer->err->status;
    }
    return DG_OK;
}

static const float *as_row(const dg_run *run, const dg_tensor *operand, int64_t columns)
{
    if (dg_type_count(&operand->type) != 1)
        return operand->data;

    float *row = dg_run_scratch(run, (size_t)dg_max(columns, 1) * sizeof *row);
    for (int64_t i = 0; row && i < columns; i++)
        row[i] = *(const float *)operand->data;
    return row;
}

bool dg_load_epilogue(const dg_run *run, dg_epilogue_ports ports, dg_epilogue *epilogue)
{
    dg_later_steps steps = {dg_steps_of(run->node), .kernels = run->machine->kernels};
    if (!steps.chain)
        return true;

    const dg_tensor *residual = run->in[ports.residual];
    steps.inputs[DG_EPILOGUE_RESIDUAL] = residual ? residual->data : NULL;
    for (int i = 0; i < DG_EPILOGUE_ROWS && run->in[ports.row + i]; i++) {
        const float *row = as_row(run, run->in[ports.row + i], epilogue->residual_stride);
        if (!row)
            return false;
        steps.inputs[DG_EPILOGUE_ROW + i] = row;
    }
    dg_epilogue_set_steps(epilogue, &steps);
    return true;
}
