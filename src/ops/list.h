/* Every operator, a line each: DG_OP(x) stands for the definition dg_op_x. */

/* Elementwise arithmetic, comparison and logic */

/* Reductions */

/* Shapes and data movement */

/* Products, normalisation and attention */
DG_OP(matmul)
DG_OP(gemm)
DG_OP(fused_matmul)
DG_OP(softmax)
DG_OP(log_softmax)
DG_OP(layer_normalization)
DG_OP(rms_normalization)
DG_OP(add_layer_norm)
DG_OP(inplace_add_layer_norm)
DG_OP(add_rms_norm)
DG_OP(inplace_add_rms_norm)
DG_OP(fused_attention)

/* Control flow */
