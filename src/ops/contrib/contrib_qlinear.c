/* The operators that ONNX Runtime's quantiser writes in its QOperator format. Each is read in the
 * QDQ format: DequantizeLinear of each operand, a float32 operator, and QuantizeLinear. */
#include "ops/contrib/contrib.h"
#include "ops/image/window.h"

/* An operand is three inputs: the codes, their scale and their zero point. */
enum { CODES, SCALE, ZERO_POINT, OPERAND_INPUTS };

/* An operator's `variant`. */
struct form {
    const dg_op_def *op;
    int n_operands;
    int first; /* the input at which they start; the result's scale and zero point follow them */
    /* Optional: adds the float32 operator, in place of dg_edit_add. */
    dg_value *(*add)(dg_edit *edit, const dg_node *node, dg_node_spec spec);
};

static const struct form *form_of(const dg_node *node)
{
    return node->op->variant;
}

static dg_value *dequantised(dg_edit *edit, const dg_node *node, int first, int64_t axis)
{
    return dg_edit_add(
        edit, &(dg_node_spec){&dg_op_dequantize_linear,
                              {dg_input(node, first + CODES), dg_input(node, first + SCALE),
                               dg_input(node, first + ZERO_POINT)},
                              {DG_INT("axis", axis)}});
}

/* ONNX Runtime multiplies probabilities by 1 / scale rounded down, which is 254 for the usual scale
 * of 1 / 255. */
static dg_value *scale_of_result(dg_edit *edit, const dg_node *node, int input)
{
    dg_value *scale = dg_input(node, input);

    if (node->op != &dg_op_qlinear_softmax)
        return scale;
    dg_value *steps = dg_edit_add(edit, &(dg_node_spec){&dg_op_reciprocal, {scale}});
    steps = dg_edit_add(edit, &(dg_node_spec){&dg_op_floor, {steps}});
    return dg_edit_add(edit, &(dg_node_spec){&dg_op_reciprocal, {steps}});
}

static dg_value *quantised(dg_edit *edit, const dg_node *node, dg_value *y, int scale)
{
    dg_value *zero_point = dg_input(node, scale + 1);

    if (!zero_point) /* which only an operator with a form allows */
        zero_point = dg_edit_scalar(edit, dg_input(node, form_of(node)->first)->type.dtype, 0);
    return dg_edit_add(edit, &(dg_node_spec){&dg_op_quantize_linear,
                                             {y, scale_of_result(edit, node, scale), zero_point}});
}

/* ---- A fixed number of operands ---- */

static dg_status infer_codes(const dg_infer *infer)
{
    infer->out[0].type.dtype = infer->in[form_of(infer->node)->first].type->dtype;
    return DG_OK;
}

static dg_value *expand(dg_edit *edit, const dg_node *node)
{
    const struct form *form = form_of(node);
    dg_node_spec spec = dg_wrapped_spec(node, form->op);
    int input = form->first;

    for (int i = 0; i < form->first; i++)
        spec.in[i] = dg_input(node, i);
    for (int i = 0; i < form->n_operands; i++, input += OPERAND_INPUTS)
        spec.in[form->first + i] = dequantised(edit, node, input, 1);
    return quantised(edit, node, form->add ? form->add(edit, node, spec) : dg_edit_add(edit, &spec),
                     input);
}

static bool counts_overhang(const dg_node *node)
{
    return node->op == &dg_op_qlinear_average_pool && dg_attr_int(node, "ceil_mode") &&
           dg_attr_int(node, "count_include_pad") && !dg_has_auto_pad(node) &&
           !dg_find_attr(node, "dilations");
}

/* AveragePool leaves what ceil_mode overhangs out of the count, but QLinearAveragePool does not. So
 * the image is padded for any overhang, and the result is cut to the shape of `pool`. */
static dg_value *with_overhang_counted(dg_edit *edit, dg_value *pool)
{
    const dg_node *plain = pool->producer;
    const dg_attr *given = dg_find_attr(plain, "pads"), *strides = dg_find_attr(plain, "strides");
    int rank = pool->type.rank, n_axes = rank - 2;
    int64_t pads[2 * DG_MAX_RANK] = {0}, origin[DG_MAX_RANK] = {0};

    if (!strides || strides->count != n_axes)
        return pool;
    for (int i = 0; i < n_axes; i++) {
        bool has_pads = given && given->count > 0;
        pads[2 + i] = has_pads ? given->ints[i] : 0;
        pads[rank + 2 + i] = (has_pads ? given->ints[n_axes + i] : 0) + strides->ints[i] - 1;
    }
    dg_value *padded = dg_edit_add(
        edit,
        &(dg_node_spec){&dg_op_pad, {dg_input(plain, 0), dg_edit_int64s(edit, pads, 2 * rank)}});
    dg_value *larger = dg_edit_add(
        edit,
        &(dg_node_spec){plain->op, {padded}, {*dg_get_attr(plain, "kernel_shape"), *strides}});
    dg_value *shape = dg_edit_add(edit, &(dg_node_spec){&dg_op_shape, {pool}});
    return dg_edit_add(
        edit, &(dg_node_spec){&dg_op_slice, {larger, dg_edit_int64s(edit, origin, rank), shape}});
}

static dg_value *add_pool(dg_edit *edit, const dg_node *node, dg_node_spec spec)
{
    bool has_channels_last = dg_attr_int(node, "channels_last");

    if (has_channels_last)
        spec.in[0] = dg_channels_to_front(edit, spec.in[0]);

    dg_value *y = dg_edit_add(edit, &spec);
    if (y && counts_overhang(node))
        y = with_overhang_counted(edit, y);
    return has_channels_last ? dg_channels_to_back(edit, y) : y;
}

/* Before opset 13, a Softmax ran over all the axes from its own on. */
static dg_value *add_softmax(dg_edit *edit, const dg_node *node, dg_node_spec spec)
{
    const dg_attr *axis = dg_get_attr(node, "axis");

    if (dg_attr_int(node, "opset") >= 13 || axis->i == -1)
        return dg_edit_add(edit, &spec);
    return dg_edit_along_rows(edit, spec.op, spec.in[0], axis->i);
}

// clang-format off
#define TERMS(name) {name "_scale", DG_TYPE(DG_FLOAT32)}, \
    {name "_zero_point", DG_TYPES_8BIT_INT, 'T', DG_OPTIONAL}
#define OPERAND(name) {name, DG_TYPES_8BIT_INT, 'T'}, TERMS(name)
#define QUANTISED(...) .domain = DG_DOMAIN_MICROSOFT, .since_opset = 1, \
    .outputs = DG_PORTS({"Y", DG_TYPES_8BIT_INT}), .variant = &(const struct form){__VA_ARGS__}, \
    .expand = expand
// clang-format on

const dg_op_def dg_op_qlinear_add = {
    .name = "QLinearAdd",
    .summary = "Add with quantised inputs and output",
    QUANTISED(&dg_op_add, 2),
    .inputs = DG_PORTS(OPERAND("A"), OPERAND("B"), TERMS("C")),
};

const dg_op_def dg_op_qlinear_mul = {
    .name = "QLinearMul",
    .summary = "Mul with quantised inputs and output",
    QUANTISED(&dg_op_mul, 2),
    .inputs = DG_PORTS(OPERAND("A"), OPERAND("B"), TERMS("C")),
};

const dg_op_def dg_op_qlinear_where = {
    .name = "QLinearWhere",
    .summary = "Where with quantised inputs and output",
    QUANTISED(&dg_op_where, 2, .first = 1),
    .inputs = DG_PORTS({"condition", DG_TYPE(DG_BOOL)}, OPERAND("X"), OPERAND("Y"), TERMS("Z")),
    .infer = infer_codes,
};

const dg_op_def dg_op_qlinear_sigmoid = {
    .name = "QLinearSigmoid",
    .summary = "Sigmoid with quantised input and output",
    QUANTISED(&dg_op_sigmoid, 1),
    .inputs = DG_PORTS(OPERAND("X"), TERMS("Y")),
};

const dg_op_def dg_op_qlinear_leaky_relu = {
    .name = "QLinearLeakyRelu",
    .summary = "LeakyRelu with quantised input and output",
    QUANTISED(&dg_op_leaky_relu, 1),
    .inputs = DG_PORTS(OPERAND("X"), TERMS("Y")),
    .attrs = DG_ATTRS({DG_FLOAT("alpha", 0.01F)}),
};

const dg_op_def dg_op_qlinear_softmax = {
    .name = "QLinearSoftmax",
    .summary = "Softmax with quantised input and output",
    QUANTISED(&dg_op_softmax, 1, .add = add_softmax),
    .inputs = DG_PORTS(OPERAND("X"), TERMS("Y")),
    .attrs = DG_ATTRS({DG_INT("axis", -1)}, {DG_INT("opset", 0), DG_REQUIRED}),
};

const dg_op_def dg_op_qlinear_average_pool = {
    .name = "QLinearAveragePool",
    .summary = "AveragePool with quantised input and output",
    QUANTISED(&dg_op_average_pool, 1, .add = add_pool),
    .inputs = DG_PORTS(OPERAND("X"), TERMS("Y")),
    .attrs = DG_ATTRS(DG_WINDOW_ATTRS, {{"kernel_shape", DG_ATTR_INTS}, DG_REQUIRED},
                      {DG_INT("ceil_mode", 0)}, {DG_INT("count_include_pad", 0)},
                      {DG_INT("channels_last", 0)}),
};

const dg_op_def dg_op_qlinear_global_average_pool = {
    .name = "QLinearGlobalAveragePool",
    .summary = "GlobalAveragePool with quantised input and output",
    QUANTISED(&dg_op_global_average_pool, 1, .add = add_pool),
    .inputs = DG_PORTS(OPERAND("X"), TERMS("Y")),
    .attrs = DG_ATTRS({DG_INT("channels_last", 0)}),
};

/* ---- QLinearConcat ---- */

enum { CONCAT_SCALE, CONCAT_ZERO_POINT, FIRST_PART };

static dg_status concat_infer(const dg_infer *infer)
{
    int n_inputs = infer->node->n_inputs - FIRST_PART;

    if (n_inputs % OPERAND_INPUTS != 0)
        return dg_infer_fail(infer, DG_ERR_MODEL,
                             "the parts have %d inputs, but each needs codes, a scale and a zero "
                             "point",
                             n_inputs);
    infer->out[0].type.dtype = infer->in[CONCAT_ZERO_POINT].type->dtype;
    return DG_OK;
}

/* Each part is quantised again by itself, so that only bytes are joined. */
static dg_value *expand_concat(dg_edit *edit, const dg_node *node)
{
    dg_node_spec spec = dg_wrapped_spec(node, &dg_op_concat);
    int count = 0;

    for (int input = FIRST_PART; input < node->n_inputs; input += OPERAND_INPUTS) {
        if (count == DG_MAX_PORTS) { /* the parts so far become one */
            spec = (dg_node_spec){spec.op, {dg_edit_add(edit, &spec)}, {spec.attrs[0]}};
            count = 1;
        }
        spec.in[count++] = quantised(edit, node, dequantised(edit, node, input, 1), CONCAT_SCALE);
    }
    return dg_edit_add(edit, &spec);
}

const dg_op_def dg_op_qlinear_concat = {
    .name = "QLinearConcat",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "Concat with quantised inputs and output",
    .since_opset = 1,
    .inputs = DG_PORTS({"Y_scale", DG_TYPE(DG_FLOAT32)}, {"Y_zero_point", DG_TYPES_8BIT_INT},
                       {"inputs", DG_TYPES_8BIT_INT | DG_TYPE(DG_FLOAT32), .flags = DG_VARIADIC}),
    .outputs = DG_PORTS({"Y", DG_TYPES_8BIT_INT}),
    .attrs = DG_ATTRS({DG_INT("axis", 0), DG_REQUIRED}),
    .expand = expand_concat,
    .infer = concat_infer,
};

/* ---- QGemm ---- */

enum { A, B = OPERAND_INPUTS, C = 2 * OPERAND_INPUTS, Y_SCALE, Y_ZERO_POINT };

static dg_status gemm_infer(const dg_infer *infer)
{
    const dg_type *zero_point = infer->in[Y_ZERO_POINT].type;

    if (!infer->in[Y_SCALE].type != !zero_point)
        return dg_infer_fail(infer, DG_ERR_MODEL, "y_scale and y_zero_point must come together");
    infer->out[0].type.dtype = zero_point ? zero_point->dtype : DG_FLOAT32;
    return DG_OK;
}

/* C is added to the integer sums, so it has their scale. */
static dg_value *real_bias(dg_edit *edit, const dg_node *node)
{
    dg_value *alpha = dg_edit_scalar(edit, DG_FLOAT32, dg_attr_float(node, "alpha"));
    dg_value *factors[] = {dg_input(node, A + SCALE), dg_input(node, B + SCALE), alpha};
    dg_value *bias = dg_edit_as_dtype(edit, dg_input(node, C), DG_FLOAT32);

    for (size_t i = 0; i < DG_COUNT(factors); i++)
        bias = dg_edit_add(edit, &(dg_node_spec){&dg_op_mul, {bias, factors[i]}});
    return bias;
}

static dg_value *expand_gemm(dg_edit *edit, const dg_node *node)
{
    dg_node_spec spec = dg_wrapped_spec(node, &dg_op_gemm);

    spec.in[0] = dequantised(edit, node, A, 1);
    spec.in[1] = dequantised(edit, node, B, dg_attr_int(node, "transB") ? 0 : 1);
    if (dg_input(node, C))
        spec.in[2] = real_bias(edit, node);

    dg_value *y = dg_edit_add(edit, &spec);
    return dg_input(node, Y_SCALE) ? quantised(edit, node, y, Y_SCALE) : y;
}

const dg_op_def dg_op_qgemm = {
    .name = "QGemm",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "Gemm of quantised matrices, with a float32 or quantised output",
    .since_opset = 1,
    .inputs = DG_PORTS({"A", DG_TYPES_8BIT_INT, 'A'}, {"a_scale", DG_TYPE(DG_FLOAT32)},
                       {"a_zero_point", DG_TYPES_8BIT_INT, 'A'}, {"B", DG_TYPES_8BIT_INT, 'B'},
                       {"b_scale", DG_TYPE(DG_FLOAT32)}, {"b_zero_point", DG_TYPES_8BIT_INT, 'B'},
                       {"C", DG_TYPE(DG_INT32), .flags = DG_OPTIONAL},
                       {"y_scale", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL},
                       {"y_zero_point", DG_TYPES_8BIT_INT, .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"Y", DG_TYPES_8BIT_INT | DG_TYPE(DG_FLOAT32)}),
    .attrs = DG_ATTRS({DG_FLOAT("alpha", 1)}, {DG_INT("transA", 0)}, {DG_INT("transB", 0)}),
    .expand = expand_gemm,
    .infer = gemm_infer,
};
