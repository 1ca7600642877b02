/* Products with bfloat16 weights round their input to that, where the processor multiplies it. */
#include "graph/model.h"
#include "kernels/matmul/formats.h"
#include "passes/cpu/linear.h"
#include "passes/passes.h"

static bool widens_bfloat16(const dg_node *node)
{
    return dg_keeps_its_rows(node) && dg_input(node, 0)->type.dtype == DG_FLOAT32 &&
           dg_input(node, 1)->constant && dg_input(node, 1)->type.dtype == DG_BFLOAT16;
}

static bool root_widens(dg_match *match)
{
    return widens_bfloat16(dg_match_root(match));
}

static bool processor_has_it(dg_match *match)
{
    const dg_kernels *kernels = dg_match_machine(match)->kernels;
    const dg_weight_format *format =
        dg_find_weight_format(kernels, DG_BFLOAT16, &(dg_matrices){.dtype = DG_BFLOAT16});

    return format->row_dtype == DG_BFLOAT16 ||
           dg_refuse(match, "%s cannot multiply bfloat16, so the model runs in float32",
                     kernels->name);
}

static const dg_guard bfloat16_weight = {NULL, root_widens,
                                         "a is float32, and b a bfloat16 constant."};
static const dg_guard native = {"processor", processor_has_it,
                                "The processor has instructions that multiply bfloat16."};

static void round_rows(dg_edit *edit, const dg_match *match)
{
    dg_edit_set_attr(edit, dg_match_root(match),
                     (dg_attr)DG_INT("quantize_a", DG_ROWS_TO_BFLOAT16));
}

static bool is_wanted(const dg_settings *settings, const dg_graph *graph)
{
    if (settings->precision || !graph->model->language)
        return settings->precision == DG_BFLOAT16;
    return dg_any_node(graph, widens_bfloat16);
}

static const dg_rule rules[] = {{
    .name = "round",
    .pattern = "y = Linear|GroupedLinear(a, b, ...)",
    .result = "y = Linear|GroupedLinear(a, b, ...)",
    .guards = {&bfloat16_weight},
    .rewrite = round_rows,
}};

const dg_pass dg_pass_bfloat16_products = {
    .name = "bfloat16-products",
    .summary = "Multiplies bfloat16 weights in bfloat16, by rounding the other operand",
    .details = "It changes results. It runs if the option `precision` is bfloat16, which is the "
               "default for a bfloat16 checkpoint.",
    .changed = "Each row is rounded as it is read, and is multiplied up to twice as fast.",
    .kept = "The sums, and everything between the products, in float32.",
    .never = "Weights of another dtype.",
    .loss_is_wanted = is_wanted,
    .preconditions = {&native},
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};
