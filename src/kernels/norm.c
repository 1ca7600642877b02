#include "kernels/norm.h"

dg_walk dg_norm_walk(const dg_norm *norm)
{
    const dg_tensor *operands[] = {
        [DG_NORM_X] = norm->x1,
        [DG_NORM_BIAS] = norm->bias,
        [DG_NORM_GAMMA] = norm->gamma,
        [DG_NORM_BETA] = norm->beta,
    };
    dg_walk walk = dg_walk_over(&norm->x1->type);

    for (int i = 0; i < (int)DG_COUNT(operands); i++) {
        if (operands[i])
            dg_walk_set_dense(&walk, i, &operands[i]->type);
    }
    return walk;
}
