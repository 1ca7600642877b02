#include "passes/pipeline.h"

#include "passes/passes.h"

typedef const dg_pass *const list[DG_MAX_STAGE_PASSES + 1];

/* The pipeline, top to bottom. A pass may be listed more than once. */
const dg_stage dg_pipeline[] = {
    {"cleanup", DG_REWRITING,
     (list){
         &dg_pass_dead_code,
         /* Before folding would swallow the transposes of constant weights. */
         &dg_pass_finalize_routing_transpose,
         &dg_pass_swiglu_quant_transpose,
         &dg_pass_inplace_add_transpose,
         &dg_pass_quant_matmul_v3_transpose,
         &dg_pass_quant_matmul_v3_transpose_limit,
         &dg_pass_quant_matmul_v4_transpose,
         &dg_pass_weight_quant_matmul_transpose,
         &dg_pass_weight_quant_matmul_transpose_nz,
         &dg_pass_constant_folding, /* lets inference follow more sizes */
         &dg_pass_inline_branches,
         &dg_pass_shape_arithmetic,
         &dg_pass_constant_folding, /* what was computed from sizes, such as attention's scale */
         &dg_pass_simplify,
         &dg_pass_cancel_trans_data,
         &dg_pass_common_subexpressions,
     }},
    {"fusion", DG_REWRITING,
     (list){
         &dg_pass_layer_norm,
         &dg_pass_rms_norm, /* second, since a layer norm contains one */
         &dg_pass_gelu,
         &dg_pass_conv_constants,
         &dg_pass_group_experts,
         &dg_pass_quantize_experts,
         &dg_pass_quantize_weights,
         &dg_pass_add_layer_norm,
         &dg_pass_add_rms_norm,
         &dg_pass_add_rms_norm_dynamic_quant,
         &dg_pass_multi_add_rms_norm_dynamic_quant,
         &dg_pass_ascend_quant_scatter,
         &dg_pass_dynamic_quant_scatter,
         &dg_pass_matmul_bias_add,
     }},
    {"in-place", DG_REWRITING,
     (list){
         &dg_pass_inplace_add_layer_norm,
     }},
    {"device-layout", DG_REWRITING,
     (list){
         &dg_pass_nz_weights, /* adds conversions, for folding to compute */
         &dg_pass_constant_folding,
     }},
    {"lowering", DG_LOWERING,
     (list){
         &dg_pass_quantize_in_routing,
         &dg_pass_grouped_epilogue,
         &dg_pass_widen_arithmetic, /* the fusions below are for float32 */
         &dg_pass_gated_activations,
         &dg_pass_channels_last,
         &dg_pass_conv_epilogue,
         &dg_pass_quantized_conv,
         &dg_pass_attention, /* while its products are still plain MatMuls */
         &dg_pass_rotary,
         &dg_pass_cache_append,
         &dg_pass_quantized_matmul,
         &dg_pass_matmul_epilogue,
         &dg_pass_narrow_weights, /* from here on, each Gemm has become a Linear */
         &dg_pass_matmul_transpose,
         &dg_pass_narrow_weights, /* a Cast that was behind a Transpose */
         &dg_pass_dequantize_late,
         &dg_pass_dequantize_blocks,
         /* These go by sharding rules, which the fusions below do not have. */
         &dg_pass_skip_padding,
         &dg_pass_unread_rows,
         &dg_pass_int8_activations,
         &dg_pass_bfloat16_products,
         &dg_pass_matmul_gate,
         &dg_pass_matmul_merge,
         &dg_pass_matmul_quantize,
         &dg_pass_bfloat16_results,
         &dg_pass_elementwise,
     }},
    {NULL},
};
