/* This instruction set's kernels, family by family. */
#include "kernels/machine.h"
#include "kernels/simd/isa.h"

extern const struct dg_softmax_kernels DG_PER_ISA(dg_softmax_kernels);
extern const struct dg_norm_kernels DG_PER_ISA(dg_norm_kernels);
extern const struct dg_attention_kernels DG_PER_ISA(dg_attention_kernels);
extern const struct dg_rotary_kernels DG_PER_ISA(dg_rotary_kernels);
extern const struct dg_convert_kernels DG_PER_ISA(dg_convert_kernels);
extern const struct dg_quantize_kernels DG_PER_ISA(dg_quantize_kernels);
extern const struct dg_gemm_kernels DG_PER_ISA(dg_gemm_kernels);
extern const struct dg_gemm_int_kernels DG_PER_DOT(dg_gemm_int_kernels);
extern const struct dg_grouped_kernels DG_PER_ISA(dg_grouped_kernels);
extern const struct dg_channelwise_kernels DG_PER_ISA(dg_channelwise_kernels);
extern const struct dg_winograd_kernels DG_PER_ISA(dg_winograd_kernels);
extern const struct dg_fold_kernels DG_PER_ISA(dg_fold_kernels);
extern const struct dg_elementwise_kernels DG_PER_ISA(dg_elementwise_kernels);

const dg_kernels DG_PER_DOT(dg_kernels) = {
    .name = DG_THIS_ISA_NAME DG_THIS_DOT_NAME,
    .convert = &DG_PER_ISA(dg_convert_kernels),
    .elementwise = &DG_PER_ISA(dg_elementwise_kernels),
    .quantize = &DG_PER_ISA(dg_quantize_kernels),
    .fold = &DG_PER_ISA(dg_fold_kernels),
    .gemm = &DG_PER_ISA(dg_gemm_kernels),
    .gemm_int = &DG_PER_DOT(dg_gemm_int_kernels),
    .grouped = &DG_PER_ISA(dg_grouped_kernels),
    .channelwise = &DG_PER_ISA(dg_channelwise_kernels),
    .winograd = &DG_PER_ISA(dg_winograd_kernels),
    .softmax = &DG_PER_ISA(dg_softmax_kernels),
    .norm = &DG_PER_ISA(dg_norm_kernels),
    .attention = &DG_PER_ISA(dg_attention_kernels),
    .rotary = &DG_PER_ISA(dg_rotary_kernels),
};
