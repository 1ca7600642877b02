#include "kernels/matmul/epilogue.h"

double dg_apply_epilogue(const dg_epilogue *epilogue, double sum, int64_t row, int64_t column)
{
    double y = epilogue->alpha * sum + (epilogue->bias ? epilogue->bias[column] : 0);
    double residual =
        epilogue->residual ? epilogue->residual[row * epilogue->residual_stride + column] : 0;

    y = epilogue->activates_residual ? dg_activate(epilogue->activation, y + residual)
                                     : dg_activate(epilogue->activation, y) + residual;
    return epilogue->gate ? y * epilogue->gate[row * epilogue->gate_stride + column] : y;
}
