#include "kernels/machine.h"

extern const dg_kernels dg_kernels_scalar, dg_kernels_avx2, dg_kernels_avx512, dg_kernels_neon;

const dg_kernels *dg_kernels_select(dg_isa_set allowed)
{
    static const dg_kernels *const best_first[] = {
#if defined(__x86_64__)
        &dg_kernels_avx512,
        &dg_kernels_avx2,
#elif defined(__aarch64__)
        &dg_kernels_neon,
#endif
        &dg_kernels_scalar,
    };

    for (size_t i = 0; i < DG_COUNT(best_first); i++) {
        if (allowed & best_first[i]->isa)
            return best_first[i];
    }
    return &dg_kernels_scalar;
}
