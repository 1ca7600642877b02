/* The part of an operator that holds an epilogue: the attribute "steps", and the chain's inputs. */
#ifndef DG_OPS_ELEMENTWISE_EPILOGUE_H
#define DG_OPS_ELEMENTWISE_EPILOGUE_H

#include "kernels/matmul/epilogue.h"
#include "ops/elementwise/steps.h"

/* Where the node has the inputs DG_EPILOGUE_RESIDUAL and DG_EPILOGUE_ROW. The other row is next. */
typedef struct dg_epilogue_ports {
    int residual, row;
} dg_epilogue_ports;

/* Parts of a dg_op_def. A row may also be one number. */
// clang-format off
#define DG_RESIDUAL_PORT {"residual", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL}
#define DG_ROW_PORTS {"row", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL}, \
                     {"row1", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL}
#define DG_STEPS_ATTR {{"steps", DG_ATTR_CHAIN}, DG_NO_DEFAULT}
// clang-format on

/* The node's input that is this one of the chain's, which is not the sum. */
static inline int dg_epilogue_port(dg_epilogue_ports ports, int input)
{
    return input == DG_EPILOGUE_RESIDUAL ? ports.residual : ports.row + input - DG_EPILOGUE_ROW;
}

/* Fails unless the inputs might suit output 0, whose last axis is the columns. */
dg_status dg_check_epilogue(const dg_infer *infer, dg_epilogue_ports ports);
/* Adds the node's steps, if any, to an epilogue whose `residual_stride` is the number of columns.
 * False if scratch memory is short, and then `run->err` says so. */
bool dg_load_epilogue(const dg_run *run, dg_epilogue_ports ports, dg_epilogue *epilogue);

#endif
