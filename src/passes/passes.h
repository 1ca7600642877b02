/* Every pass. pipeline.c says when each runs. */
#ifndef DG_PASSES_PASSES_H
#define DG_PASSES_PASSES_H

#include "rewrite/pass.h"

extern const dg_pass dg_pass_add_layer_norm;
extern const dg_pass dg_pass_add_rms_norm;
extern const dg_pass dg_pass_add_rms_norm_dynamic_quant;
extern const dg_pass dg_pass_ascend_quant_scatter;
extern const dg_pass dg_pass_attention;
extern const dg_pass dg_pass_bfloat16_products;
extern const dg_pass dg_pass_bfloat16_results;
extern const dg_pass dg_pass_cache_append;
extern const dg_pass dg_pass_cancel_trans_data;
extern const dg_pass dg_pass_channels_last;
extern const dg_pass dg_pass_common_subexpressions;
extern const dg_pass dg_pass_constant_folding;
extern const dg_pass dg_pass_conv_constants;
extern const dg_pass dg_pass_conv_epilogue;
extern const dg_pass dg_pass_quantized_conv;
extern const dg_pass dg_pass_dead_code;
extern const dg_pass dg_pass_dequantize_blocks;
extern const dg_pass dg_pass_dequantize_late;
extern const dg_pass dg_pass_dynamic_quant_scatter;
extern const dg_pass dg_pass_elementwise;
extern const dg_pass dg_pass_finalize_routing_transpose;
extern const dg_pass dg_pass_gelu;
extern const dg_pass dg_pass_inline_branches;
extern const dg_pass dg_pass_inplace_add_layer_norm;
extern const dg_pass dg_pass_group_experts;
extern const dg_pass dg_pass_grouped_epilogue;
extern const dg_pass dg_pass_inplace_add_transpose;
extern const dg_pass dg_pass_int8_activations;
extern const dg_pass dg_pass_layer_norm;
extern const dg_pass dg_pass_matmul_bias_add;
extern const dg_pass dg_pass_matmul_epilogue;
extern const dg_pass dg_pass_matmul_gate;
extern const dg_pass dg_pass_matmul_merge;
extern const dg_pass dg_pass_matmul_quantize;
extern const dg_pass dg_pass_matmul_transpose;
extern const dg_pass dg_pass_multi_add_rms_norm_dynamic_quant;
extern const dg_pass dg_pass_narrow_weights;
extern const dg_pass dg_pass_nz_weights;
extern const dg_pass dg_pass_quant_matmul_v3_transpose;
extern const dg_pass dg_pass_quant_matmul_v3_transpose_limit;
extern const dg_pass dg_pass_quant_matmul_v4_transpose;
extern const dg_pass dg_pass_quantize_in_routing;
extern const dg_pass dg_pass_quantized_matmul;
extern const dg_pass dg_pass_rms_norm;
extern const dg_pass dg_pass_quantize_experts;
extern const dg_pass dg_pass_quantize_weights;
extern const dg_pass dg_pass_rotary;
extern const dg_pass dg_pass_shape_arithmetic;
extern const dg_pass dg_pass_simplify;
extern const dg_pass dg_pass_skip_padding;
extern const dg_pass dg_pass_swiglu_quant_transpose;
extern const dg_pass dg_pass_gated_activations;
extern const dg_pass dg_pass_unread_rows;
extern const dg_pass dg_pass_weight_quant_matmul_transpose;
extern const dg_pass dg_pass_weight_quant_matmul_transpose_nz;
extern const dg_pass dg_pass_widen_arithmetic;

#endif
