/* The products of two 8-bit operands: MatMulInteger, QLinearMatMul and what lowering makes. They
 * differ in where their inputs are, and in the dtype of the result. */
#include "ops/matmul/matmul_quantized.h"
#include "ops/quant/int_operand.h"

struct form {
    dg_product_form product;
    dg_int_ports a, b, y;
    dg_dtype y_dtype; /* DG_UNDEFINED: that of y's zero point */
};

static const struct form *form_of(const dg_node *node)
{
    return node->op->variant;
}

static bool b_is_transposed(const dg_node *node)
{
    return form_of(node)->product.describe(node).transpose_b;
}

static bool is_fused(const dg_node *node)
{
    return node->op == &dg_op_fused_matmul_integer;
}

/* ---- Inference ---- */

/* One number; a vector, with an entry for each row of a or column of b; or the operand's shape with
 * 1 for k, and maybe for all of the batch. */
static bool might_serve_lines(const dg_type *terms, const dg_type *operand, bool k_is_last)
{
    if (!dg_type_is_static(terms) || operand->rank == DG_RANK_UNKNOWN || dg_is_one_number(terms))
        return true;
    if (operand->rank < 2)
        return false;

    dg_type each = *operand;
    each.dims[each.rank - (k_is_last ? 1 : 2)] = 1;
    dg_dim n_lines = each.dims[each.rank - (k_is_last ? 2 : 1)];
    if (terms->rank == 1)
        return !dg_dims_provably_differ(terms->dims[0], n_lines);
    if (dg_type_count_axes(terms, 0, terms->rank - 2) != 1)
        return !dg_shapes_provably_differ(terms, &each);
    return !dg_dims_provably_differ(terms->dims[terms->rank - 2], each.dims[each.rank - 2]) &&
           !dg_dims_provably_differ(terms->dims[terms->rank - 1], each.dims[each.rank - 1]);
}

static dg_status check_terms(const dg_infer *infer, dg_int_ports ports, bool k_is_last)
{
    const dg_port *inputs = infer->node->op->inputs;
    const dg_type *operand = infer->in[ports.data].type;

    for (int i = 0; i < 2; i++) {
        int input = i == 0 ? ports.zero_point : ports.scale;
        const dg_type *terms = input > 0 ? infer->in[input].type : NULL;
        if (terms && !might_serve_lines(terms, operand, k_is_last))
            return dg_infer_fail(infer, DG_ERR_SHAPE,
                                 "%s has shape %s, which is neither one number nor one for each %s "
                                 "of %s, of shape %s",
                                 inputs[input].name, dg_shape_text(infer->symbols, terms).text,
                                 ports.data == DG_PRODUCT_A ? "row" : "column",
                                 inputs[ports.data].name,
                                 dg_shape_text(infer->symbols, operand).text);
    }
    return DG_OK;
}

static dg_status check_one_number(const dg_infer *infer, int input)
{
    const dg_type *type = infer->in[input].type;

    if (input == 0 || !dg_type_is_static(type) || dg_is_one_number(type))
        return DG_OK;
    return dg_infer_fail(
        infer, DG_ERR_UNSUPPORTED, "%s of shape %s is not supported: it must be one number",
        infer->node->op->inputs[input].name, dg_shape_text(infer->symbols, type).text);
}

static dg_status infer_product(const dg_infer *infer)
{
    const struct form *form = form_of(infer->node);
    const dg_operand factors[] = {infer->in[form->a.data], infer->in[form->b.data]};
    dg_infer of_factors = *infer;

    of_factors.in = factors;
    if (is_fused(infer->node) && dg_check_activation(infer) != DG_OK)
        return infer->err->status;
    if ((is_fused(infer->node) ? dg_fused_product_infer(infer) : dg_product_infer(&of_factors)) !=
            DG_OK ||
        check_terms(infer, form->a, true) != DG_OK ||
        check_terms(infer, form->b, b_is_transposed(infer->node)) != DG_OK ||
        check_one_number(infer, form->y.scale) != DG_OK ||
        check_one_number(infer, form->y.zero_point) != DG_OK)
        return infer->err->status;
    infer->out[0].type.dtype =
        form->y_dtype ? form->y_dtype : infer->in[form->y.zero_point].type->dtype;
    return DG_OK;
}

/* ---- Execution ---- */

static dg_status describe_run(const dg_run *run, dg_gemm_int *gemm)
{
    const struct form *form = form_of(run->node);
    const dg_tensor *factors[DG_PRODUCT_INPUTS] = {run->in[form->a.data], run->in[form->b.data]};
    dg_run of_factors = *run;
    dg_gemm product;

    of_factors.in = factors;
    if (dg_product_prepare(is_fused(run->node) ? run : &of_factors, &product) != DG_OK)
        return run->err->status;
    *gemm = (dg_gemm_int){
        .m = product.m,
        .n = product.n,
        .k = product.k,
        .batch = product.batch,
        .b_is_transposed = product.b_is_transposed,
        .b_is_packed = product.b_is_packed,
        .b_bound = is_fused(run->node) ? dg_attr_int(run->node, "weight_bound") : 0,
        .epilogue = product.epilogue,
        .c_code = dg_code_of_result(run, form->y),
        .c = product.c,
    };
    if (dg_load_int_operand(run, form->a, &gemm->a) != DG_OK)
        return run->err->status;
    return dg_load_int_operand(run, form->b, &gemm->b);
}

static dg_status product_reference(const dg_run *run)
{
    dg_gemm_int gemm;

    if (describe_run(run, &gemm) != DG_OK)
        return run->err->status;
    dg_gemm_int_reference(&run->machine->team, &gemm);
    return DG_OK;
}

static dg_status product_tuned(const dg_run *run)
{
    dg_gemm_int gemm;

    if (describe_run(run, &gemm) != DG_OK)
        return run->err->status;
    if (!dg_gemm_int_run(run->machine, &gemm))
        return dg_run_lacks_scratch(run);
    return DG_OK;
}

static bool weight_layout(const dg_node *node, int input, const dg_kernels *kernels,
                          dg_layout *layout)
{
    const dg_type *b = &dg_input(node, input)->type;

    if (input != form_of(node)->b.data || b->rank < 2 || dg_type_count(b) == 0)
        return false;
    *layout = dg_gemm_int_weight_layout(kernels, b, b_is_transposed(node));
    return true;
}

static dg_product describe_fused(const dg_node *node)
{
    return (dg_product){
        .transpose_b = dg_attr_int(node, "transpose_b") != 0,
        .alpha = dg_attr_float(node, "alpha"),
        .beta = 1,
        .activation = dg_activation_of(node),
    };
}

const dg_op_def dg_op_matmul_integer = {
    .name = "MatMulInteger",
    .summary = "The exact product of 8-bit matrices, less their zero points",
    .since_opset = 10,
    .inputs = {{"A", DG_TYPES_8BIT_INT, 'A'},
               {"B", DG_TYPES_8BIT_INT, 'B'},
               {"a_zero_point", DG_TYPES_8BIT_INT, 'A', DG_OPTIONAL},
               {"b_zero_point", DG_TYPES_8BIT_INT, 'B', DG_OPTIONAL}},
    .outputs = {{"Y", DG_TYPE(DG_INT32)}},
    .variant =
        &(const struct form){{dg_describe_plain_product}, {0, 2}, {1, 3}, .y_dtype = DG_INT32},
    .infer = infer_product,
    .reference = product_reference,
    .tuned = product_tuned,
    .weight_layout = weight_layout,
    .count_work = dg_count_product,
};

const dg_op_def dg_op_qlinear_matmul = {
    .name = "QLinearMatMul",
    .summary = "The product of quantised matrices, quantised",
    .since_opset = 10,
    .inputs = {{"a", DG_TYPES_8BIT_INT, 'A'},
               {"a_scale", DG_TYPES_AS_FLOAT32, 'S'},
               {"a_zero_point", DG_TYPES_8BIT_INT, 'A'},
               {"b", DG_TYPES_8BIT_INT, 'B'},
               {"b_scale", DG_TYPES_AS_FLOAT32, 'S'},
               {"b_zero_point", DG_TYPES_8BIT_INT, 'B'},
               {"y_scale", DG_TYPES_AS_FLOAT32, 'S'},
               {"y_zero_point", DG_TYPES_8BIT_INT}},
    .outputs = {{"y", DG_TYPES_8BIT_INT}},
    .variant = &(const struct form){{dg_describe_plain_product}, {0, 2, 1}, {3, 5, 4}, {0, 7, 6}},
    .infer = infer_product,
    .reference = product_reference,
    .tuned = product_tuned,
    .weight_layout = weight_layout,
    .count_work = dg_count_product,
};

const dg_op_def dg_op_fused_matmul_integer = {
    .name = "FusedMatMulInteger",
    .domain = DG_DOMAIN_CPU,
    .summary = "FusedMatMul of two quantised 8-bit operands, summed exactly",
    .since_opset = 1,
    .inputs = {{"a", DG_TYPES_8BIT_INT, 'A'},
               {"b", DG_TYPES_8BIT_INT, 'B'},
               {"bias", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL},
               {"residual", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL},
               {"a_zero_point", DG_TYPES_8BIT_INT, 'A', DG_OPTIONAL},
               {"b_zero_point", DG_TYPES_8BIT_INT, 'B', DG_OPTIONAL},
               {"a_scale", DG_TYPES_AS_FLOAT32, .flags = DG_OPTIONAL},
               {"b_scale", DG_TYPES_AS_FLOAT32, .flags = DG_OPTIONAL}},
    .outputs = {{"y", DG_TYPE(DG_FLOAT32)}},
    .attrs = {{DG_INT("transpose_b", 0)},
              {DG_FLOAT("alpha", 1)},
              {DG_STRING("activation", "none")},
              {DG_INT("weight_bound", 0)}},
    .variant = &(const struct form){{describe_fused},
                                    {DG_PRODUCT_A, DG_INTEGER_A_ZERO_POINT, DG_INTEGER_A_SCALE},
                                    {DG_PRODUCT_B, DG_INTEGER_B_ZERO_POINT, DG_INTEGER_B_SCALE},
                                    .y_dtype = DG_FLOAT32},
    .infer = infer_product,
    .reference = product_reference,
    .tuned = product_tuned,
    .weight_layout = weight_layout,
    .count_work = dg_count_product,
};
