/* This instruction set's kernels, family by family. */
#include "kernels/machine.h"
#include "kernels/simd/isa.h"

extern const struct dg_softmax_kernels DG_PER_ISA(dg_softmax_kernels);
extern const struct dg_norm_kernels DG_PER_ISA(dg_norm_kernels);
extern const struct dg_attention_kernels DG_PER_ISA(dg_attention_kernels);
extern const struct dg_paged_kernels DG_PER_ISA(dg_paged_kernels);
extern const struct dg_rotary_kernels DG_PER_ISA(dg_rotary_kernels);
extern const struct dg_state_kernels DG_PER_ISA(dg_state_kernels);
extern const struct dg_convert_kernels DG_PER_ISA(dg_convert_kernels);
extern const struct dg_quantize_kernels DG_PER_ISA(dg_quantize_kernels);
extern const struct dg_record_kernels DG_PER_ISA(dg_record_kernels);
extern const struct dg_matmul_kernels DG_PER_ISA(dg_matmul_kernels);
extern const struct dg_weight_formats DG_PER_ISA(dg_weight_formats);
extern const struct dg_direct_kernels DG_PER_ISA(dg_direct_kernels);
extern const struct dg_winograd_kernels DG_PER_ISA(dg_winograd_kernels);
extern const struct dg_bilinear_kernels DG_PER_ISA(dg_bilinear_kernels);
extern const struct dg_pooling_kernels DG_PER_ISA(dg_pooling_kernels);
extern const struct dg_resample_kernels DG_PER_ISA(dg_resample_kernels);
extern const struct dg_stencil_kernels DG_PER_ISA(dg_stencil_kernels);
extern const struct dg_fold_kernels DG_PER_ISA(dg_fold_kernels);
extern const struct dg_scan_kernels DG_PER_ISA(dg_scan_kernels);
extern const struct dg_elementwise_kernels DG_PER_ISA(dg_elementwise_kernels);
extern const struct dg_cell_kernels DG_PER_ISA(dg_cell_kernels);
extern const struct dg_fourier_kernels DG_PER_ISA(dg_fourier_kernels);

const dg_kernels DG_PER_ISA(dg_kernels) = {
    .convert = &DG_PER_ISA(dg_convert_kernels),
    .elementwise = &DG_PER_ISA(dg_elementwise_kernels),
    .quantize = &DG_PER_ISA(dg_quantize_kernels),
    .records = &DG_PER_ISA(dg_record_kernels),
    .fold = &DG_PER_ISA(dg_fold_kernels),
    .scan = &DG_PER_ISA(dg_scan_kernels),
    .matmul = &DG_PER_ISA(dg_matmul_kernels),
    .weight_formats = {&DG_PER_ISA(dg_weight_formats)},
    .direct = &DG_PER_ISA(dg_direct_kernels),
    .winograd = &DG_PER_ISA(dg_winograd_kernels),
    .bilinear = &DG_PER_ISA(dg_bilinear_kernels),
    .pooling = &DG_PER_ISA(dg_pooling_kernels),
    .resample = &DG_PER_ISA(dg_resample_kernels),
    .stencil = &DG_PER_ISA(dg_stencil_kernels),
    .softmax = &DG_PER_ISA(dg_softmax_kernels),
    .norm = &DG_PER_ISA(dg_norm_kernels),
    .attention = &DG_PER_ISA(dg_attention_kernels),
    .paged = &DG_PER_ISA(dg_paged_kernels),
    .rotary = &DG_PER_ISA(dg_rotary_kernels),
    .state = &DG_PER_ISA(dg_state_kernels),
    .cell = &DG_PER_ISA(dg_cell_kernels),
    .fourier = &DG_PER_ISA(dg_fourier_kernels),
};
