/* Every operator, a line each: DG_OP(x) stands for the definition dg_op_x. */

/* Elementwise arithmetic, comparison and logic */

/* Reductions */

/* Shapes and data movement */

/* Products, normalisation and attention */

/* Control flow */
