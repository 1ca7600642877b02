/* Each node that is widened gets a float32 copy beside it, which reads the wide copies of its
 * inputs. Then, from the last node back, whoever still reads an original gets a Cast of its copy.
 */
#include "graph/local_node.h"
#include "graph/model.h"
#include "graph/subgraphs.h"
#include "graph/transaction.h"
#include "kernels/move/convert.h"
#include "passes/common.h"
#include "passes/passes.h"

#include <stdlib.h>
#include <string.h>

struct notes {
    dg_value *wide;
    bool is_computed;  /* widened arithmetic gave it, and since then it has only been moved */
    bool follows_wide; /* some widened node lies before it */
};

struct widener {
    dg_pass_run *run;
    struct notes *notes; /* by id, for the values that existed before the pass */
    DG_LIST(dg_node *) originals;
};

/* ---- What a node does with 16-bit floats ---- */

enum role {
    KEEPS_BITS, /* it reads rounded values, if any */
    COMPUTES,
    MOVES,
    IGNORES_ROUNDING,
};

static bool is_half(const dg_value *value)
{
    return value && dg_dtype_in(value->type.dtype, DG_TYPES_HALF);
}

static bool is_widening_cast(const dg_node *node)
{
    return node->op == &dg_op_cast && node->outputs[0]->type.dtype == DG_FLOAT32;
}

/* CANN's operators are a reference for the device's own rounding. */
static bool may_be_widened(const dg_node *node)
{
    const char *domain = dg_op_domain(node->op);

    if (strcmp(domain, DG_DOMAIN_DOUGONG) == 0 || strcmp(domain, DG_DOMAIN_CPU) == 0 ||
        node->op == &dg_op_cast_like || dg_subgraph(node, 0) || dg_has_control_edges(node) ||
        dg_node_is_dead(node))
        return false;
    for (int i = 0; i < node->n_inputs; i++) {
        const dg_value *input = dg_input(node, i);
        if (is_half(input) && (dg_format_is_tiled(input->type.format) ||
                               !dg_dtype_in(DG_FLOAT32, dg_port_at(node->op->inputs, i)->dtypes)))
            return false;
    }
    return true;
}

/* The least change of its input can move its result by a whole step. */
static bool is_stepwise(const dg_op_def *op)
{
    return op == &dg_op_floor || op == &dg_op_ceil || op == &dg_op_round || op == &dg_op_sign ||
           op == &dg_op_mod || op == &dg_op_unique;
}

static enum role role_of(const dg_node *node)
{
    const dg_op_def *op = node->op;

    if (!may_be_widened(node) || is_stepwise(op))
        return KEEPS_BITS;
    if (op == &dg_op_shape || op == &dg_op_size || op == &dg_op_is_nan || is_widening_cast(node))
        return IGNORES_ROUNDING;
    for (int i = 0; i < node->n_inputs; i++) {
        const dg_value *input = dg_input(node, i);
        /* An operator that can give bools as well as floats does no arithmetic. */
        if (is_half(input) && input->type.dtype == node->outputs[0]->type.dtype)
            return dg_dtype_in(DG_BOOL, op->outputs[0].dtypes) ? MOVES : COMPUTES;
    }
    return KEEPS_BITS;
}

/* On a mesh, this Cast is all that is left in 16 bits of a product whose sum is cut. */
static bool rounds_partial_sum(const dg_node *node)
{
    return node->op == &dg_op_cast && is_half(node->outputs[0]) && node->made_by &&
           strcmp(node->made_by, DG_MADE_BY_SHARDING) == 0;
}

static bool has_half_product(const dg_graph *graph)
{
    for (const dg_node *node = graph->first; node; node = node->next) {
        if ((node->op->weight_layout && role_of(node) == COMPUTES) || rounds_partial_sum(node))
            return true;
    }
    return false;
}

static bool reads_computed(const struct widener *widener, const dg_node *node)
{
    for (int i = 0; i < node->n_inputs; i++) {
        if (is_half(dg_input(node, i)) && widener->notes[dg_input(node, i)->id].is_computed)
            return true;
    }
    return false;
}

/* Such as the Concat that extends a cache: widening it would convert the whole cache both ways. */
static bool passes_input_on(const dg_node *node)
{
    for (int i = 0; dg_is_graph_output(node->outputs[0]) && i < node->n_inputs; i++) {
        const dg_value *input = dg_input(node, i);
        if (is_half(input) && !input->producer && !input->constant)
            return true;
    }
    return false;
}

/* Widened, it can be absorbed by the product that reads it. */
static bool transposes_operand(const dg_node *node)
{
    const dg_use *use = node->outputs[0]->uses;
    return node->op == &dg_op_transpose && !dg_input(node, 0)->constant && !use->next &&
           use->node && role_of(use->node) == COMPUTES;
}

/* ---- Wide copies ---- */

static dg_value *widened_constant(const dg_pass_run *run, const dg_value *narrow)
{
    dg_type type = narrow->type;
    type.dtype = DG_FLOAT32;

    dg_constant *wide = dg_constant_create(run->edit->graph->model, &type);
    if (!wide || dg_constant_load(narrow->constant, run->edit->err) != DG_OK)
        return dg_edit_constant(run->edit, NULL);
    dg_convert_parallel(run->machine, narrow->type.dtype, narrow->constant->tensor.data, DG_FLOAT32,
                        wide->tensor.data, dg_type_count(&type));
    return dg_edit_constant(run->edit, wide);
}

/* The pass narrow-weights lets the product read it through the Cast. */
static bool is_large_matrix_operand(const dg_use *use)
{
    return (use->node->op == &dg_op_matmul || use->node->op == &dg_op_gemm) && use->index == 1 &&
           dg_type_bytes(&use->value->type) > DG_SMALL_CONSTANT_BYTES;
}

static dg_value *wide_operand(struct widener *widener, const dg_use *use)
{
    dg_edit *edit = widener->run->edit;
    dg_value *value = use->value;

    if (!is_half(value))
        return value;
    if (value->constant && is_large_matrix_operand(use))
        return dg_edit_as_dtype(edit, value, DG_FLOAT32);

    dg_value **wide = &widener->notes[value->id].wide;
    if (dg_port_at(use->node->op->inputs, use->index)->flags & DG_STAYS_NARROW)
        return *wide ? *wide : value;
    if (!*wide && value->constant)
        *wide = widened_constant(widener->run, value);
    *wide = dg_edit_as_dtype(edit, *wide ? *wide : value, DG_FLOAT32);
    return *wide;
}

static void add_wide_copy(struct widener *widener, dg_node *node)
{
    dg_edit *edit = widener->run->edit;
    dg_node *wide = dg_edit_add_copy(edit, node);
    if (!wide)
        return;

    edit->cursor = wide; /* the Casts of its inputs go before it */
    for (int i = 0; i < node->n_inputs; i++)
        dg_edit_set_input(edit, wide, i, wide_operand(widener, &node->inputs[i]));
    for (int i = 0; i < node->n_outputs; i++)
        widener->notes[node->outputs[i]->id].wide = wide->outputs[i];
}

static bool widen_node(struct widener *widener, dg_node *node)
{
    if (!dg_pass_begin_rewrite(widener->run, node, "widen"))
        return false;
    if (is_widening_cast(node))
        widener->notes[node->outputs[0]->id].wide = wide_operand(widener, &node->inputs[0]);
    else
        add_wide_copy(widener, node);
    return dg_edit_require_memory(widener->run->edit, DG_LIST_PUSH(&widener->originals, node));
}

/* A narrow model computes some steps in float32 itself. Arithmetic goes on from the wide result. */
static bool ends_wide_stretch(const struct widener *widener, const dg_node *node)
{
    const dg_value *source = dg_input(node, 0);
    return node->op == &dg_op_cast && is_half(node->outputs[0]) &&
           source->type.dtype == DG_FLOAT32 &&
           (widener->notes[source->id].follows_wide || rounds_partial_sum(node));
}

/* False if the pass must stop. */
static bool visit(struct widener *widener, dg_node *node)
{
    enum role role = role_of(node);
    bool is_computed = role == COMPUTES || (role == MOVES && transposes_operand(node)) ||
                       (role != KEEPS_BITS && reads_computed(widener, node));
    bool follows_wide = is_computed;

    for (int i = 0; i < node->n_inputs; i++)
        follows_wide |= dg_input(node, i) && widener->notes[dg_input(node, i)->id].follows_wide;
    for (int i = 0; i < node->n_outputs; i++)
        widener->notes[node->outputs[i]->id] = (struct notes){NULL, is_computed, follows_wide};

    if (ends_wide_stretch(widener, node))
        widener->notes[node->outputs[0]->id].wide = dg_input(node, 0);
    if (!is_computed || (role == MOVES && passes_input_on(node)))
        return true;
    return widen_node(widener, node);
}

static void retire(const struct widener *widener, dg_node *original)
{
    dg_edit *edit = widener->run->edit;

    edit->cursor = original;
    for (int i = 0; i < original->n_outputs; i++) {
        dg_value *output = original->outputs[i];
        if (output->uses)
            dg_edit_replace(
                edit, output,
                dg_edit_as_dtype(edit, widener->notes[output->id].wide, output->type.dtype));
    }
    dg_edit_prune(edit, original);
}

static void widen_arithmetic(dg_pass_run *run)
{
    dg_edit *edit = run->edit;
    if (!has_half_product(edit->graph))
        return;

    struct widener widener = {run, calloc((size_t)edit->graph->n_values, sizeof *widener.notes)};
    if (!dg_edit_require_memory(edit, widener.notes))
        return;

    dg_node *node = edit->graph->first;
    while (node && visit(&widener, node))
        node = node->next;
    for (size_t i = widener.originals.count; i-- > 0 && dg_edit_settle(edit) == DG_OK;)
        retire(&widener, widener.originals.at[i]);
    free(widener.originals.at);
    free(widener.notes);
}

const dg_pass dg_pass_widen_arithmetic = {
    .name = "widen-arithmetic",
    .summary =
        "Runs a float16 or bfloat16 model in float32, while its large weights stay in 16 bits",
    .details = "The fusions that follow, and their kernels, work on float32 tensors. This pass "
               "lets a 16-bit model use them. It applies to a graph that has a float16 or bfloat16 "
               "matmul or convolution. On a processor with bfloat16 instructions, "
               "bfloat16-products may later move the multiplications to bfloat16.",
    .changed =
        "Intermediate results are not rounded to 16 bits, and do not overflow at float16's limit "
        "of 65504. The outputs are therefore usually more accurate than those of the graph as "
        "written, and differ from them by that graph's rounding errors. Adding a mask of -65504 no "
        "longer erases the score that it is added to, which matters where a whole row is masked.",
    .kept = "The inputs and outputs keep their dtypes, and the saved graph does not change. The "
            "large weights of MatMul and Gemm, and the tables that a Gather reads, stay in 16 "
            "bits. Other constants, such as a convolution's weights, get a float32 copy. A KV "
            "cache that is extended and returned stays in 16 bits. Attention reads that cache "
            "without converting it first, because the passes attention and narrow-weights absorb "
            "the Cast that this pass inserts. Other arithmetic on the cache casts all of it in "
            "each run. Comparisons, casts to integers, Floor, Ceil, Round, Sign, Mod and Unique "
            "still read values that are rounded to 16 bits.",
    .never = "A Cast to 16 bits and back still rounds. Operators of the domain `dougong`, and "
             "nodes with a control edge, stay in 16 bits.",
    .preconditions = {&dg_guard_target},
    .run = widen_arithmetic,
};
