/* Stores the weights of products in 8 or 4 bits, on request. */
#include "graph/transaction.h"
#include "kernels/quant/outliers.h"
#include "ops/quant/dequantize_blocks.h"
#include "passes/common.h"
#include "passes/passes.h"
#include "passes/quant/int8_columns.h"
#include "passes/quant/quantized_source.h"

#include <stdlib.h>

enum { WEIGHT = 1, BIAS = 2, MOST_EXPERTS = 1024, MOST_ROUTING_STEPS = 8 };

/* A product's weight, as it is stored. */
struct operand {
    dg_value *stored; /* what the product reads, or what its Transpose does */
    bool depth_is_last;
    dg_float_weight floats;
};

static const char *transposing_attr(const dg_node *product)
{
    if (product->op == &dg_op_matmul)
        return NULL;
    return product->op == &dg_op_gemm ? "transB" : "transpose_weight";
}

static bool find_operand(const dg_node *node, struct operand *operand)
{
    bool is_grouped = node->op == &dg_op_grouped_matmul;
    if ((!is_grouped && node->op != &dg_op_matmul && node->op != &dg_op_gemm) ||
        dg_has_control_edges(node))
        return false;

    dg_value *weight = dg_input(node, WEIGHT);
    *operand = (struct operand){weight, transposing_attr(node) &&
                                            dg_attr_int(node, transposing_attr(node))};
    if (!is_grouped && dg_produced_by(weight, &dg_op_transpose) &&
        dg_perm_of_transpose(weight->producer).at[0] == 1)
        *operand = (struct operand){dg_input(weight->producer, 0), !operand->depth_is_last};
    return weight->type.rank == (is_grouped ? 3 : 2) && dg_input(node, 0)->type.rank >= 2 &&
           dg_dtype_in(weight->type.dtype, DG_TYPES_AS_FLOAT32) &&
           !(node->op == &dg_op_gemm && dg_attr_int(node, "transA")) &&
           dg_find_float_weight(operand->stored, &operand->floats);
}

/* Whether a TopK ranks these scores, after steps that are no products. */
static bool is_ranked(const dg_value *scores, int steps_left)
{
    for (const dg_use *use = scores->uses; use && steps_left > 0; use = use->next) {
        const dg_node *reader = use->node;
        if (!reader || reader->op->weight_layout || reader->op->flags & DG_OP_SUMMING)
            continue;
        if (reader->op == &dg_op_top_k || is_ranked(reader->outputs[0], steps_left - 1))
            return true;
    }
    return false;
}

static bool is_router(const dg_node *product, const struct operand *operand)
{
    const dg_type *weight = &operand->floats.type;

    return weight->rank == 2 && weight->dims[!operand->depth_is_last] <= MOST_EXPERTS &&
           is_ranked(product->outputs[0], MOST_ROUTING_STEPS);
}

static const dg_quant_type *choose_type(int bits, int64_t depth)
{
    if (bits == 8)
        return &dg_quant_types[DG_QUANT_Q8_0];
    return &dg_quant_types[depth % DG_MOST_QUANT_ELEMENTS == 0 ? DG_QUANT_Q4_K : DG_QUANT_Q4_0];
}

static int64_t depth_of(const struct operand *operand)
{
    const dg_type *type = &operand->floats.type;
    return type->dims[type->rank - (operand->depth_is_last ? 1 : 2)];
}

static bool is_table(const dg_use *use)
{
    return use->node && use->node->op == &dg_op_gather && dg_attr_int(use->node, "axis") == 0 &&
           !dg_has_control_edges(use->node);
}

/* A scale for each column is the fastest for many rows. Blocks lose a little less, which counts in
 * a checkpoint, whose speed is that of memory; and only they serve experts and tied embeddings. */
static bool suits_columns(const dg_pass_run *run, const struct operand *operand)
{
    for (const dg_use *use = operand->stored->uses; use; use = use->next) {
        if (is_table(use))
            return false;
    }
    return run->settings->weight_bits == 8 && !run->edit->graph->model->language &&
           operand->floats.type.rank == 2 && depth_of(operand) <= DG_MOST_OUTLIER_DEPTH;
}

/* Gives the weight in float32: from blocks as [..., N, K], and else as it is stored. */
static dg_value *add_quantized(dg_pass_run *run, const struct operand *operand)
{
    dg_edit *edit = run->edit;
    dg_model *model = edit->graph->model;

    if (suits_columns(run, operand)) {
        model->info.has_int8_activations = true;
        return dg_edit_int8_columns(edit, run->machine, &operand->floats, operand->depth_is_last);
    }

    const dg_quant_type *quant = choose_type(run->settings->weight_bits, depth_of(operand));
    dg_constant *records =
        dg_quantized_constant(model, run->machine, &operand->floats, operand->depth_is_last, quant);
    return dg_edit_dequantise(edit, dg_edit_constant(edit, records), quant, depth_of(operand));
}

static void name_codes(dg_value *quantized, const dg_value *stored)
{
    if (quantized)
        dg_input(quantized->producer, 0)->name =
            (stored->producer ? dg_input(stored->producer, 0) : stored)->name;
}

/* The spec computes in float32, whatever the node did. */
static void replace_node(dg_edit *edit, dg_node *node, const dg_node_spec *spec)
{
    dg_edit_replace_output(edit, node, 0, dg_edit_add(edit, spec));
    dg_edit_prune(edit, node);
}

static void use_weight(dg_edit *edit, dg_node *product, dg_value *weight, bool depth_is_last)
{
    dg_node_spec spec = dg_spec_of(product);

    edit->cursor = product;
    spec.in[0] = dg_edit_widened(edit, spec.in[0]);
    spec.in[BIAS] = dg_edit_widened(edit, spec.in[BIAS]);
    spec.in[WEIGHT] = weight;
    if (transposing_attr(product))
        dg_spec_set_attr(&spec, (dg_attr)DG_INT(transposing_attr(product), depth_is_last));
    else if (depth_is_last)
        spec.in[WEIGHT] = dg_edit_transpose(edit, weight, (const int64_t[]){1, 0}, 2);
    replace_node(edit, product, &spec);
}

/* A tied embedding reads the quantised table too, so that no float copy remains. */
static void share_with_gathers(dg_edit *edit, dg_value *table, dg_value *quantized)
{
    for (dg_use *use = table->uses, *next; use; use = next) {
        dg_node *reader = use->node;

        next = use->next;
        if (!is_table(use))
            continue;
        edit->cursor = reader;
        replace_node(edit, reader,
                     &(dg_node_spec){&dg_op_gather, {quantized, dg_input(reader, 1)}});
    }
}

/* `made` has what each value has become, in either order of its axes. */
static void quantize_product(dg_pass_run *run, dg_node *node, dg_value *(*made)[2], int n_values)
{
    struct operand operand;

    if (!find_operand(node, &operand) || operand.stored->id >= n_values ||
        operand.floats.stored_bits <= run->settings->weight_bits)
        return;
    if (is_router(node, &operand)) {
        dg_pass_refuse(run, node, "router", "its scores choose experts");
        return;
    }
    if (!dg_pass_begin_rewrite(run, node, "weight"))
        return;

    dg_value **quantized = &made[operand.stored->id][operand.depth_is_last];
    if (!*quantized) {
        *quantized = add_quantized(run, &operand);
        name_codes(*quantized, operand.stored);
    }
    if (operand.depth_is_last)
        share_with_gathers(run->edit, operand.stored, *quantized);
    use_weight(run->edit, node, *quantized,
               operand.depth_is_last ||
                   (*quantized && dg_produced_by(*quantized, &dg_op_dequantize_blocks)));
}

static void quantize_products(dg_pass_run *run)
{
    dg_graph *graph = run->edit->graph;
    int n_values = graph->n_values;
    dg_value *(*made)[2] = calloc((size_t)n_values + 1, sizeof *made);

    dg_edit_require_memory(run->edit, made);
    for (dg_node *node = graph->first; node && run->edit->status == DG_OK; node = node->next)
        quantize_product(run, node, made, n_values);
    free(made);
}

static bool is_requested(const dg_settings *settings, const dg_graph *graph)
{
    (void)graph;
    return settings->weight_bits != 0;
}

const dg_pass dg_pass_quantize_weights = {
    .name = "quantize-weights",
    .summary = "On request, quantises the weights of dense and grouped matmuls to 8 or 4 bits",
    .details = "This pass changes results, so it runs only if the option `quantize` is set. A "
               "weight in a file is quantised piece by piece, as it is packed.",
    .changed =
        "In 4 bits, a weight becomes a DequantizeBlocks of GGUF's Q4_K, or of Q4_0 if the inner "
        "dimension, K, is not a multiple of 256. In 8 bits, it becomes a DequantizeLinear with one "
        "scale per column. Q8_0 is used instead for a checkpoint's weights, for experts, and for a "
        "weight that an embedding shares. int8-activations then makes the matmul run in integers.",
    .kept = "Biases, convolutions, and embeddings that no matmul shares keep their precision.",
    .never = "The pass skips the router of a mixture of experts, a weight whose precision is "
             "already that low, and a matmul with a vector or with a batch of weights.",
    .loss_is_wanted = is_requested,
    .is_an_option = true,
    .run = quantize_products,
};
