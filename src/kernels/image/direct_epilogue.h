/* Shares a direct convolution's epilogue between its kernel, which takes the cheap steps in
 * registers, and a pass over results that are still in the cache. */
#ifndef DG_KERNELS_IMAGE_DIRECT_EPILOGUE_H
#define DG_KERNELS_IMAGE_DIRECT_EPILOGUE_H

#include "kernels/image/direct.h"

/* Gives the block the bias, and unless `only_bias` whatever else it can take. Returns the rest. */
dg_epilogue dg_split_epilogue(const dg_epilogue *whole, bool only_bias, dg_direct_block *block);

static inline bool dg_epilogue_has_steps(const dg_epilogue *rest)
{
    return rest->residual || rest->activation.function != DG_FN_IDENTITY || rest->later.chain;
}

/* Applies that rest in place. */
void dg_finish_results(const dg_kernels *kernels, const dg_epilogue *rest, dg_result_tile tile);

#endif
