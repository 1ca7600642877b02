/* This instruction set's kernels, family by family. */
#include "kernels/attention.h"
#include "kernels/channelwise.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/fold.h"
#include "kernels/gemm_int_kernel.h"
#include "kernels/grouped_kernel.h"
#include "kernels/machine.h"
#include "kernels/norm.h"
#include "kernels/quantize.h"
#include "kernels/rotary.h"
#include "kernels/simd/gemm.h"
#include "kernels/simd/isa.h"
#include "kernels/softmax.h"
#include "kernels/winograd.h"

extern const dg_softmax_kernels DG_PER_ISA(dg_softmax_kernels);
extern const dg_norm_kernels DG_PER_ISA(dg_norm_kernels);
extern const dg_attention_kernels DG_PER_ISA(dg_attention_kernels);
extern const dg_rotary_kernels DG_PER_ISA(dg_rotary_kernels);
extern const dg_convert_kernels DG_PER_ISA(dg_convert_kernels);
extern const dg_quantize_kernels DG_PER_ISA(dg_quantize_kernels);
extern const dg_gemm_int_kernels DG_PER_DOT(dg_gemm_int_kernels);
extern const dg_grouped_kernels DG_PER_ISA(dg_grouped_kernels);
extern const dg_channelwise_kernels DG_PER_ISA(dg_channelwise_kernels);
extern const dg_winograd_kernels DG_PER_ISA(dg_winograd_kernels);
extern const dg_fold_kernels DG_PER_ISA(dg_fold_kernels);
extern const dg_elementwise_kernels DG_PER_ISA(dg_elementwise_kernels);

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
