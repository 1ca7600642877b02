/* The operands of the products and convolutions of 8-bit integers, as their kernel takes them. */
#ifndef DG_OPS_QUANT_INT_OPERAND_H
#define DG_OPS_QUANT_INT_OPERAND_H

#include "kernels/matmul/gemm_int.h"
#include "ops/common.h"

/* The inputs that make one operand. A scale of 0 means that the operator has none. */
typedef struct dg_int_ports {
    int data, zero_point, scale;
} dg_int_ports;

/* It fails only for lack of scratch memory. */
dg_status dg_load_int_operand(const dg_run *run, dg_int_ports ports, dg_int_operand *operand);
/* How output 0 is quantised. Without a scale, only the dtype is set. */
dg_linear_code dg_code_of_result(const dg_run *run, dg_int_ports ports);

#endif
