/* Products of one input with several weights, as lowering gathers them. The inputs are a, and then
 * a weight and a bias for each product. Each is treated as a FusedMatMul of its own would be. */
#include "ops/matmul/matmul.h"

#include "kernels/matmul/gemm.h"

/* ---- What both operators do for each product ---- */

static int weight_input(int product)
{
    return 1 + 2 * product;
}

static dg_product describe_part(const dg_node *node)
{
    return (dg_product){
        .transpose_b = dg_attr_int(node, "transpose_b") != 0, .alpha = 1, .beta = 1};
}

static dg_status infer_part(const dg_infer *infer, int product, dg_inferred *out)
{
    const dg_operand *own = &infer->in[weight_input(product)];
    dg_operand in[DG_PRODUCT_INPUTS] = {infer->in[0], own[0], own[1]};

    return dg_fused_product_infer(&(dg_infer){infer->node, infer->symbols, in, out, infer->err});
}

/* The context in which one product runs. */
struct part {
    dg_run run;
    const dg_tensor *in[DG_PRODUCT_INPUTS];
    dg_tensor *out;
};

static const dg_run *select_part(const dg_run *run, int product, dg_tensor *out, struct part *part)
{
    const dg_tensor *const *own = &run->in[weight_input(product)];

    *part = (struct part){*run, {run->in[0], own[0], own[1]}, out};
    part->run.in = part->in;
    part->run.out = &part->out;
    return &part->run;
}

static dg_status prepare_part(const dg_run *run, int product, dg_tensor *out, dg_gemm *gemm)
{
    struct part part;
    return dg_product_prepare(select_part(run, product, out, &part), gemm);
}

static dg_status compute_part_plainly(const dg_run *run, int product, dg_tensor *out)
{
    struct part part;
    return dg_product_reference(select_part(run, product, out, &part));
}

static bool weight_layout(const dg_node *node, int input, const dg_kernels *kernels,
                          dg_layout *layout)
{
    return input % 2 == 1 && dg_gemm_weight_layout(kernels, &dg_input(node, input)->type,
                                                   describe_part(node).transpose_b, layout);
}

static double count_operations(const dg_run *run, int64_t results)
{
    const dg_type *a = &run->in[0]->type;
    return 2 * (double)results * (double)a->dims[a->rank - 1];
}

/* ---- MergedMatMul ---- */

static dg_status merged_infer(const dg_infer *infer)
{
    for (int i = 0; i < infer->node->n_outputs; i++) {
        if (infer_part(infer, i, &infer->out[i]) != DG_OK)
            return infer->err->status;
    }
    return DG_OK;
}

static dg_status merged_reference(const dg_run *run)
{
    for (int i = 0; i < run->node->n_outputs; i++) {
        if (run->out[i] && compute_part_plainly(run, i, run->out[i]) != DG_OK)
            return run->err->status;
    }
    return DG_OK;
}

static dg_status merged_tuned(const dg_run *run)
{
    dg_gemm gemms[DG_MAX_MERGED_PRODUCTS];
    int count = 0;

    for (int i = 0; i < run->node->n_outputs; i++) {
        bool has_elements = run->out[i] && dg_type_count(&run->out[i]->type) > 0;
        if (has_elements && prepare_part(run, i, run->out[i], &gemms[count++]) != DG_OK)
            return run->err->status;
    }
    if (!dg_gemm_run_merged(run->machine, gemms, count))
        return dg_run_lacks_scratch(run);
    return DG_OK;
}

static void count_merged(const dg_run *run, dg_work *work)
{
    for (int i = 0; i < run->node->n_outputs; i++)
        work->operations +=
            run->out[i] ? count_operations(run, dg_type_count(&run->out[i]->type)) : 0;
}

/* ---- GatedMatMul ---- */

enum { GATE, UP };

static dg_status gated_infer(const dg_infer *infer)
{
    dg_inferred gate = infer->out[0];
    const dg_type *y = &infer->out[0].type;

    if (dg_check_activation(infer) != DG_OK || infer_part(infer, GATE, &gate) != DG_OK ||
        infer_part(infer, UP, infer->out) != DG_OK)
        return infer->err->status;
    if (dg_shapes_provably_differ(&gate.type, y))
        return dg_infer_fail(infer, DG_ERR_SHAPE, "the gate has shape %s, but the product has %s",
                             dg_shape_text(infer->symbols, &gate.type).text,
                             dg_shape_text(infer->symbols, y).text);
    return DG_OK;
}

static dg_status gated_reference(const dg_run *run)
{
    dg_tensor *y = run->out[0];
    dg_tensor gate = {y->type, dg_run_scratch(run, dg_type_bytes(&y->type))};
    dg_activation activation = dg_activation_of(run->node);

    if (!gate.data || compute_part_plainly(run, GATE, &gate) != DG_OK ||
        compute_part_plainly(run, UP, y) != DG_OK)
        return run->err->status;
    for (int64_t i = 0, count = dg_type_count(&y->type); i < count; i++)
        ((float *)y->data)[i] *= (float)dg_activate(activation, ((float *)gate.data)[i]);
    return DG_OK;
}

static dg_status gated_tuned(const dg_run *run)
{
    dg_gemm pair[2];

    if (prepare_part(run, GATE, run->out[0], &pair[GATE]) != DG_OK ||
        prepare_part(run, UP, run->out[0], &pair[UP]) != DG_OK)
        return run->err->status;
    pair[GATE].epilogue.activation = dg_activation_of(run->node);
    if (!dg_gemm_run_gated(run->machine, pair))
        return dg_run_lacks_scratch(run);
    return DG_OK;
}

static void count_gated(const dg_run *run, dg_work *work)
{
    work->operations = count_operations(run, 2 * dg_type_count(&run->out[0]->type));
}

const dg_op_def dg_op_merged_matmul = {
    .name = "MergedMatMul",
    .domain = DG_DOMAIN_CPU,
    .summary = "a @ b + bias for two or three weights, as one job",
    .since_opset = 1,
    .inputs = {{"a", DG_TYPE(DG_FLOAT32)},
               {"b0", DG_TYPES_AS_FLOAT32},
               {"bias0", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL},
               {"b1", DG_TYPES_AS_FLOAT32},
               {"bias1", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL},
               {"b2", DG_TYPES_AS_FLOAT32, .flags = DG_OPTIONAL},
               {"bias2", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL}},
    .outputs = {{"y0", DG_TYPE(DG_FLOAT32)},
                {"y1", DG_TYPE(DG_FLOAT32)},
                {"y2", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL}},
    .attrs = {{DG_INT("transpose_b", 0)}},
    .variant = &(const dg_product_form){describe_part},
    .infer = merged_infer,
    .reference = merged_reference,
    .tuned = merged_tuned,
    .count_work = count_merged,
    .weight_layout = weight_layout,
};

const dg_op_def dg_op_gated_matmul = {
    .name = "GatedMatMul",
    .domain = DG_DOMAIN_CPU,
    .summary = "activation(a @ b_gate + bias_gate) * (a @ b_up + bias_up), in one pass",
    .since_opset = 1,
    .inputs = {{"a", DG_TYPE(DG_FLOAT32)},
               {"b_gate", DG_TYPES_AS_FLOAT32},
               {"bias_gate", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL},
               {"b_up", DG_TYPES_AS_FLOAT32},
               {"bias_up", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL}},
    .outputs = {{"y", DG_TYPE(DG_FLOAT32)}},
    .attrs = {{DG_INT("transpose_b", 0)}, {DG_STRING("activation", "none")}},
    .variant = &(const dg_product_form){describe_part},
    .infer = gated_infer,
    .reference = gated_reference,
    .tuned = gated_tuned,
    .count_work = count_gated,
    .weight_layout = weight_layout,
};
