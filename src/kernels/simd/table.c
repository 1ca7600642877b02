#include "kernels/machine.h"
#include "kernels/simd/gemm.h"
#include "kernels/simd/isa.h"

const dg_kernels DG_PER_ISA(dg_kernels) = {
    .isa = DG_THIS_ISA,
    .name = DG_THIS_ISA_NAME,
    .gemm = &DG_PER_ISA(dg_gemm_kernels),
};
