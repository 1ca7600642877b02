/* Quantises the experts of a mixture, on request. */
#include "graph/declared.h"
#include "graph/model.h"
#include "graph/transaction.h"
#include "kernels/quant/quantize_weight.h"
#include "passes/moe/experts.h"
#include "passes/passes.h"
#include "passes/weights.h"

enum { MODE_PER_ROW = 0, MODE_MX = 2 }; /* SwigluQuantV2's dequant_mode and quant_mode */

static dg_dtype wanted_dtype(const dg_match *match)
{
    return dg_match_settings(match)->expert_dtype;
}

static bool is_mx(const dg_match *match)
{
    return wanted_dtype(match) != DG_INT8;
}

/* ---- Guards ---- */

static bool require_constant(dg_match *match, const char *name)
{
    const dg_value *weight = dg_bound(match, name);
    return dg_find_float_weight(weight, &(dg_float_weight){0}) ||
           dg_refuse(match, "the weight \"%s\" is not a constant", weight->name);
}

static bool weights_are_constant(dg_match *match)
{
    return require_constant(match, "w_in") && require_constant(match, "w_out");
}

static bool depths_fill_bytes(dg_match *match)
{
    dg_dim in = dg_depth_of_product(dg_bound_node(match, "both"));
    dg_dim out = dg_depth_of_product(dg_bound_node(match, "out"));

    if (wanted_dtype(match) == DG_FLOAT4_E2M1 && (in % 2 != 0 || out % 2 != 0))
        return dg_refuse(match,
                         "the products have depths %" PRId64 " and %" PRId64
                         ", but mxfp4 needs even ones",
                         in, out);
    return true;
}

static const dg_guard constant_weights = {
    "constant-weights", weights_are_constant,
    "Both weights are constants, which may be cast from 16 bits or dequantised."};
static const dg_guard even_depths = {"even-depths", depths_fill_bytes,
                                     "For mxfp4, the inner dimension, K, of both matmuls is even."};

/* ---- Weights ---- */

struct quantized {
    dg_value *elements, *scales;
};

static void *matrix_of(const dg_constant *constant, int64_t expert)
{
    const dg_type *type = &constant->tensor.type;
    return (char *)constant->tensor.data + dg_type_bytes(type) / type->dims[0] * expert;
}

/* An expert at a time, so that a weight in a file is never resident in full. */
static bool quantize_matrices(const dg_machine *machine, dg_weight_quantization job,
                              const dg_float_weight *weight, dg_constant *elements,
                              dg_constant *scales)
{
    for (int64_t expert = 0; expert < weight->type.dims[0]; expert++) {
        int64_t count = job.k * job.n;
        float *matrix = dg_scratch_take(machine->scratch, (size_t)count * sizeof *matrix);
        if (matrix)
            dg_read_floats(machine->kernels, weight, (dg_element_range){expert * count, count},
                           matrix);
        job.weight = matrix;
        job.out = matrix_of(elements, expert);
        job.scales = matrix_of(scales, expert);

        bool done = matrix && dg_quantize_weight(machine, &job);
        dg_scratch_reset(machine->scratch);
        if (!done)
            return false;
    }
    return true;
}

static dg_value *add_named(dg_edit *edit, dg_constant *constant, const dg_value *weight,
                           const char *suffix)
{
    dg_value *value = dg_edit_constant(edit, constant);
    const char *name = dg_arena_printf(&edit->graph->model->arena, "%s.%s", weight->name, suffix);

    if (value && dg_edit_require_memory(edit, name))
        value->name = name;
    return value;
}

/* int8 becomes [E, K, N], which every Ascend target takes. MX becomes [E, N, K], so that the
 * elements that share a scale, or a byte, are neighbours. */
static struct quantized quantize_weight(dg_edit *edit, const dg_match *match, const char *name)
{
    const dg_node *product = dg_bound_node(match, name);
    const dg_value *weight = dg_input(product, 1);
    dg_dim experts = weight->type.dims[0];
    dg_weight_quantization job = {
        .k = dg_depth_of_product(product),
        .n = product->outputs[0]->type.dims[1],
        .is_transposed = dg_attr_int(product, "transpose_weight") != 0,
        .to = wanted_dtype(match),
    };
    dg_type element_type = {job.to, 3, {experts, job.k, job.n}};
    dg_type scale_type = {DG_FLOAT32, 2, {experts, job.n}};

    if (is_mx(match)) {
        element_type = (dg_type){job.to, 3, {experts, job.n, job.k}};
        scale_type =
            (dg_type){DG_FLOAT8_E8M0, 4, {experts, job.n, dg_mx_scale_count(job.k) / 2, 2}};
    }
    dg_float_weight floats;
    dg_find_float_weight(weight, &floats);

    bool is_declared = dg_is_declared(&floats.codes.source);
    dg_constant *(*make)(dg_model *, const dg_type *) =
        is_declared ? dg_constant_declare : dg_constant_create;
    dg_constant *elements = make(edit->graph->model, &element_type);
    dg_constant *scales = make(edit->graph->model, &scale_type);
    dg_edit_require_memory(edit, elements && scales &&
                                     (is_declared || quantize_matrices(dg_match_machine(match), job,
                                                                       &floats, elements, scales)));
    return (struct quantized){add_named(edit, elements, weight, "quantized"),
                              add_named(edit, scales, weight, "scale")};
}

/* ---- The layer ---- */

static struct quantized add_quantizing_node(dg_edit *edit, dg_node_spec spec)
{
    spec.n_outputs = 2;
    const dg_node *node = dg_edit_add_node(edit, &spec);
    return (struct quantized){dg_output(node, 0), dg_output(node, 1)};
}

static struct quantized add_gated_product(dg_edit *edit, const dg_match *match)
{
    int code = dg_dtype_cann_code(wanted_dtype(match));
    int mode = is_mx(match) ? MODE_MX : MODE_PER_ROW;
    struct quantized w = quantize_weight(edit, match, "both");
    struct quantized x = add_quantizing_node(
        edit, (dg_node_spec){
                  .op = is_mx(match) ? &dg_op_dynamic_mx_quant : &dg_op_dynamic_quant,
                  .in = {dg_bound(match, "sorted")},
                  .attrs = {DG_INT("dst_type", code)},
                  .name = dg_bound_node(match, "both")->name,
              });

    return add_quantizing_node(
        edit, (dg_node_spec){
                  .op = &dg_op_grouped_matmul_swiglu_quant_v2,
                  .in = {x.elements, x.scales, dg_bound(match, "counts"), w.elements, w.scales},
                  .attrs = {DG_INT("dequant_mode", mode), DG_INT("quant_mode", mode),
                            DG_INT("quant_dtype", code), DG_INT("transpose_weight", is_mx(match)),
                            DG_INT("group_list_type", 1)},
                  .name = dg_bound_node(match, "both")->name,
              });
}

/* For each sorted row: its float32 factor, and its token. */
struct token_sum {
    dg_value *factors, *row_index;
};

/* It turns `inverse` into the order itself, so only the match may be reading that. */
static struct token_sum add_token_sum(dg_edit *edit, const dg_match *match)
{
    dg_value *order = dg_bound(match, "inverse");
    dg_value *k =
        dg_edit_scalar(edit, DG_INT32, (double)dg_bound_type(match, "per_token")->dims[1]);
    dg_value *flat = dg_edit_as_rows(edit, dg_bound(match, "factors"), &(dg_dim){0}, 0);
    dg_value *factors = dg_edit_as_dtype(edit, flat, DG_FLOAT32);
    struct token_sum sum;

    dg_edit_set_attr(edit, order->producer, (dg_attr)DG_INT("row_idx_type", 1));
    sum.factors = dg_edit_add(edit, &(dg_node_spec){&dg_op_gather, {factors, order}});
    sum.row_index = dg_edit_add(edit, &(dg_node_spec){&dg_op_div, {order, k}});
    return sum;
}

/* The number of y's rows, as an int64 scalar. */
static dg_value *add_token_count(dg_edit *edit, const dg_match *match)
{
    dg_value *factors = dg_bound(match, "factors");
    dg_value *first =
        dg_edit_add(edit, &(dg_node_spec){&dg_op_shape, {factors}, {DG_INT("end", 1)}});
    return dg_edit_add(edit, &(dg_node_spec){&dg_op_squeeze, {first}});
}

static void quantize_layer(dg_edit *edit, const dg_match *match)
{
    struct quantized hidden = add_gated_product(edit, match);
    struct quantized w = quantize_weight(edit, match, "out");
    /* The device takes this int8 weight only tiled. */
    if (!is_mx(match) &&
        dg_target_follows(dg_match_settings(match)->target, dg_pass_nz_weights.name))
        w.elements = dg_edit_to_nz(edit, w.elements);

    struct token_sum sum = add_token_sum(edit, match);
    dg_dim tokens = dg_bound_type(match, "y")->dims[0];
    bool is_fixed = dg_dim_is_number(tokens) && tokens > 0;
    dg_node_spec spec = {
        .op = &dg_op_grouped_matmul_finalize_routing,
        .in = {hidden.elements, w.elements, w.scales, NULL, hidden.scales,
               dg_bound(match, "counts"), NULL, sum.factors, sum.row_index, NULL,
               is_fixed ? NULL : add_token_count(edit, match)},
        .attrs = {DG_INT("transpose_w", is_mx(match)), DG_INT("output_bs", is_fixed ? tokens : 0),
                  DG_INT("group_list_type", 1)},
        .name = dg_bound_node(match, "out")->name,
    };
    dg_value *y = dg_bound(match, "y");

    dg_edit_replace(edit, y, dg_edit_as_dtype(edit, dg_edit_add(edit, &spec), y->type.dtype));
}

static bool is_requested(const dg_settings *settings, const dg_graph *graph)
{
    (void)graph;
    return settings->expert_dtype != DG_UNDEFINED;
}

static const dg_rule rules[] = {
    {
        .name = "layer",
        .pattern = DG_GATED_PRODUCT ";" DG_SUMMED_PRODUCT,
        .result = "order = MoeInitRoutingV3(tokens, choice).1;"
                  "counts = MoeInitRoutingV3(tokens, choice).2;"
                  "x = DynamicQuant|DynamicMxQuant(sorted);"
                  "hidden = GroupedMatmulSwigluQuantV2(x, _, counts, #w_in, _);"
                  "logit = Gather(factors, order); row_index = Div(order, #k);"
                  "y = GroupedMatmulFinalizeRouting(hidden, #w_out, _, _, _, counts, _, logit, "
                  "row_index, ...)",
        .guards = {&dg_guard_plain_products, &constant_weights, &dg_guard_gate_then_up,
                   &dg_guard_sum_per_token, &even_depths, &dg_guard_private,
                   &dg_guard_no_control_edges},
        .rewrite = quantize_layer,
        .near_miss = "per_token",
    },
};

const dg_pass dg_pass_quantize_experts = {
    .name = "quantize-experts",
    .summary = "On request, quantises mixture-of-experts layers to int8, MX FP8 or MX FP4",
    .details = "This pass changes results, so it runs only if the option `quantize_experts` is "
               "set. It applies to the layers that group-experts has rewritten.",
    .changed =
        "The weights are quantised when the model is compiled, and the activations as it runs. "
        "int8 has one scale per row of activations, and one per column of a weight. mxfp8 (E4M3) "
        "and mxfp4 (E2M1) have a power-of-two scale for each block of 32 elements along K.",
    .kept = "The router, shared experts and everything outside the layer keep their dtypes.",
    .never = "Experts are not quantised if they have a bias, separate gate and up weights, or any "
             "activation but SiLU.",
    .loss_is_wanted = is_requested,
    .is_an_option = true,
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};
