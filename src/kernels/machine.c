#include "kernels/machine.h"

extern const dg_kernels dg_kernels_scalar, dg_kernels_avx2, dg_kernels_avx512,
    dg_kernels_avx512_vnni, dg_kernels_neon, dg_kernels_neon_dot;

const dg_kernels *dg_kernels_select(dg_isa_set allowed)
{
    static const struct {
        dg_isa isa;
        const dg_kernels *kernels;
    } best_first[] = {
#if defined(__x86_64__) && !defined(DG_SCALAR_ONLY)
        {DG_ISA_AVX512_VNNI, &dg_kernels_avx512_vnni},
        {DG_ISA_AVX512, &dg_kernels_avx512},
        {DG_ISA_AVX2, &dg_kernels_avx2},
#elif defined(__aarch64__) && !defined(DG_SCALAR_ONLY)
        {DG_ISA_NEON_DOT, &dg_kernels_neon_dot},
        {DG_ISA_NEON, &dg_kernels_neon},
#endif
        {DG_ISA_SCALAR, &dg_kernels_scalar},
    };

    for (size_t i = 0; i < DG_COUNT(best_first); i++) {
        if (allowed & best_first[i].isa)
            return best_first[i].kernels;
    }
    return &dg_kernels_scalar;
}
