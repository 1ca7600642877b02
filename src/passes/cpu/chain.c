/* A chain grows forwards: the next node is the first that reads one of its results. It may end
 * wherever only the newest result still has readers, so a value can be read twice. */
#include "passes/cpu/chain.h"

#include "graph/model.h"
#include "kernels/elementwise/elementwise.h"
#include "ops/elementwise/steps.h"

#include <string.h>

enum { MAX_NODES = 2 * DG_MAX_CHAIN_STEPS };

#define FITS "steps-fit"
#define PRIVATE "private"

struct gatherer {
    dg_gathered so_far;
    const dg_type *shape;              /* of every step */
    const dg_node *root;               /* of an epilogue; else NULL */
    dg_value *values[DG_CHAIN_VALUES]; /* NULL for those that the graph has no value for */
    const dg_node *nodes[MAX_NODES];
};

static bool stop(struct gatherer *gatherer, const char *guard, const char *format, ...)
    DG_PRINTF(3, 4);

static bool stop(struct gatherer *gatherer, const char *guard, const char *format, ...)
{
    va_list args;

    gatherer->so_far.guard = guard;
    va_start(args, format);
    dg_text_vappend(&gatherer->so_far.reason, format, args);
    va_end(args);
    return false;
}

/* -1 if it is none of the chain's. */
static int number_of(const struct gatherer *gatherer, const dg_value *value)
{
    for (int i = 0; i < DG_CHAIN_VALUES; i++) {
        if (gatherer->values[i] == value)
            return i;
    }
    return -1;
}

/* ---- Inputs ---- */

static bool keeps_shape(const dg_type *operand, const dg_type *shape)
{
    int missing = shape->rank - operand->rank;

    if (operand->rank == 0)
        return true;
    if (operand->rank == DG_RANK_UNKNOWN || missing < 0)
        return false;
    for (int i = 0; i < operand->rank; i++) {
        dg_dim dim = operand->dims[i];
        if (dim != 1 && !dg_dims_provably_equal(dim, shape->dims[i + missing]))
            return false;
    }
    return true;
}

/* The first of these inputs that is free, or -1. */
static int free_input(const struct gatherer *gatherer, int first, int end)
{
    for (int i = first; i < end; i++) {
        if (!gatherer->values[i])
            return i;
    }
    return -1;
}

/* An operand of a result with one row could be either. Only a residual is added in registers. */
static int epilogue_input_for(const struct gatherer *gatherer, const dg_value *operand)
{
    const dg_type *type = &operand->type, *shape = gatherer->shape;
    int row = -1, whole = -1;

    if (dg_is_one_number(type) || dg_spans_last_axes(type, shape, shape->rank - 1))
        row = free_input(gatherer, DG_EPILOGUE_ROW, DG_EPILOGUE_INPUTS);
    if (dg_shapes_provably_equal(type, shape))
        whole = free_input(gatherer, DG_EPILOGUE_RESIDUAL, DG_EPILOGUE_ROW);
    return whole < 0 || (row >= 0 && operand->constant) ? row : whole;
}

static int count_broadcasts(const struct gatherer *gatherer)
{
    int count = 0;

    for (int i = 0; i < DG_MAX_CHAIN_INPUTS && gatherer->values[i]; i++) {
        const dg_type *type = &gatherer->values[i]->type;
        bool is_new = !dg_is_one_number(type) && !dg_shapes_provably_equal(type, gatherer->shape);
        for (int earlier = 0; earlier < i; earlier++)
            is_new &= !dg_shapes_provably_equal(type, &gatherer->values[earlier]->type);
        count += is_new;
    }
    return count;
}

static bool add_input(struct gatherer *gatherer, const dg_node *node, dg_value *operand)
{
    if (gatherer->root && operand->type.dtype != DG_FLOAT32)
        return stop(gatherer, FITS, "\"%s\" is not float32", operand->name);

    int input = gatherer->root ? epilogue_input_for(gatherer, operand)
                               : free_input(gatherer, 0, DG_MAX_CHAIN_INPUTS);

    if (input >= 0)
        gatherer->values[input] = gatherer->so_far.inputs[input] = operand;
    if (input < 0 || (!gatherer->root && count_broadcasts(gatherer) > DG_MAX_BROADCASTS))
        return stop(gatherer, FITS, "there is no room for \"%s\", of shape %s", operand->name,
                    dg_shape_text(node->graph->model->symbols, &operand->type).text);
    return true;
}

/* ---- Steps ---- */

static bool multiplies_same_rows(const dg_use *use, const dg_node *product)
{
    const dg_node *node = use->node;
    return node && node != product && use->index == 0 &&
           (node->op == &dg_op_matmul || node->op == &dg_op_gemm || node->op == &dg_op_linear);
}

/* Such a Mul is left for the pass matmul-gate, which stores neither of its operands. */
static bool may_be_gate(const struct gatherer *gatherer, const dg_node *node)
{
    if (node->op != &dg_op_mul)
        return false;

    const dg_value *other = dg_input(node, number_of(gatherer, dg_input(node, 0)) < 0 ? 0 : 1);
    if (number_of(gatherer, other) >= 0 || !other->producer ||
        !dg_shapes_provably_equal(&other->type, gatherer->shape))
        return false;
    for (const dg_use *use = dg_input(gatherer->root, 0)->uses; use; use = use->next) {
        if (multiplies_same_rows(use, gatherer->root))
            return true;
    }
    return false;
}

static bool check_operands(struct gatherer *gatherer, const dg_node *node)
{
    dg_symbols *symbols = node->graph->model->symbols;
    /* The first node's operands make the shape, but these two refuse to enlarge theirs. */
    bool makes_shape = !gatherer->root && gatherer->so_far.n_nodes == 0 &&
                       node->op != &dg_op_clip && node->op != &dg_op_prelu;

    for (int i = 0; i < node->n_inputs; i++) {
        const dg_value *operand = dg_input(node, i);
        if (!operand || number_of(gatherer, operand) >= 0)
            continue;
        if (!makes_shape && !keeps_shape(&operand->type, gatherer->shape))
            return stop(gatherer, FITS, "\"%s\" has shape %s, which may enlarge %s", operand->name,
                        dg_shape_text(symbols, &operand->type).text,
                        dg_shape_text(symbols, gatherer->shape).text);
    }
    return true;
}

/* Appends one of the node's own steps, after those before it. */
static bool add_step(struct gatherer *gatherer, const dg_node *node, const dg_chain *own, int index)
{
    dg_chain_step step = own->steps[index];
    bool is_only_step = own->n_steps == 1;
    dg_chain *chain = &gatherer->so_far.chain;

    if (gatherer->root && step.dtype != DG_FLOAT32)
        return stop(gatherer, FITS, "node \"%s\" does not give float32", node->name);
    for (int i = 0; i < step.n_arguments; i++) {
        int *argument = &step.arguments[i];
        if (*argument >= DG_FIRST_RESULT) {
            *argument += chain->n_steps - index;
            continue;
        }

        dg_value *operand = dg_input(node, *argument);
        if (number_of(gatherer, operand) < 0 && !add_input(gatherer, node, operand))
            return false;
        *argument = number_of(gatherer, operand);
    }

    int newest = DG_FIRST_RESULT + chain->n_steps - 1;
    const dg_value *merged = chain->n_steps > 0 ? gatherer->values[newest] : NULL;
    if (merged && dg_has_one_use(merged) && step.arguments[0] == newest && is_only_step &&
        dg_merge_steps(&chain->steps[chain->n_steps - 1], &step))
        return true;
    if (chain->n_steps == DG_MAX_CHAIN_STEPS)
        return stop(gatherer, FITS, "there would be more than %d steps", DG_MAX_CHAIN_STEPS);
    dg_chain_append(chain, &step);
    return true;
}

static bool add_node(struct gatherer *gatherer, dg_node *node)
{
    dg_gathered *so_far = &gatherer->so_far;
    dg_chain own;

    if (dg_ends_quantised(&so_far->chain) || !dg_chain_of_node(node, &own) ||
        (gatherer->root && may_be_gate(gatherer, node)))
        return false;
    if (dg_has_control_edges(node))
        return stop(gatherer, FITS, "a control edge orders node \"%s\"", node->name);
    if (!check_operands(gatherer, node))
        return false;
    for (int i = 0; i < own.n_steps; i++) {
        if (!add_step(gatherer, node, &own, i))
            return false;
    }

    gatherer->values[DG_FIRST_RESULT + so_far->chain.n_steps - 1] = node->outputs[0];
    gatherer->nodes[so_far->n_nodes++] = so_far->last = node;
    return true;
}

/* ---- Growing ---- */

static bool is_taken(const struct gatherer *gatherer, const dg_node *node)
{
    for (int i = 0; i < gatherer->so_far.n_nodes; i++) {
        if (gatherer->nodes[i] == node)
            return true;
    }
    return false;
}

/* A new node has the position of its neighbour. */
static bool is_before(const dg_node *a, const dg_node *b)
{
    if (a->position != b->position)
        return a->position < b->position;
    do
        a = a->next;
    while (a && a != b && a->position == b->position);
    return a == b;
}

struct readers {
    dg_node *first;       /* of those outside the chain; or NULL */
    const dg_value *open; /* a value before the newest that has such a reader; or NULL */
};

static struct readers find_readers(const struct gatherer *gatherer)
{
    int newest = DG_FIRST_RESULT + gatherer->so_far.chain.n_steps - 1;
    struct readers readers = {0};

    for (int i = 0; i <= newest; i++) {
        const dg_value *value = gatherer->values[i];
        bool is_computed = i >= DG_FIRST_RESULT || (gatherer->root && i == DG_EPILOGUE_SUM);

        for (dg_use *use = value && is_computed ? value->uses : NULL; use; use = use->next) {
            if (is_taken(gatherer, use->node))
                continue;
            if (i < newest)
                readers.open = value;
            if (use->node && (!readers.first || is_before(use->node, readers.first)))
                readers.first = use->node;
        }
    }
    return readers;
}

/* `open` is a value that is known to have several readers; or NULL. */
static dg_gathered grow(struct gatherer *gatherer, dg_node *next, const dg_value *open)
{
    dg_gathered closed = {0};

    while (next && gatherer->so_far.n_nodes < MAX_NODES && add_node(gatherer, next)) {
        struct readers readers = find_readers(gatherer);
        open = readers.open;
        if (!open)
            closed = gatherer->so_far;
        next = readers.first;
    }
    if (open && !gatherer->so_far.guard)
        stop(gatherer, PRIVATE, "\"%s\" is also read outside the chain", open->name);
    closed.guard = gatherer->so_far.guard;
    closed.reason = gatherer->so_far.reason;
    return closed;
}

dg_gathered dg_gather_chain(dg_node *head)
{
    return grow(&(struct gatherer){.shape = &head->outputs[0]->type}, head, NULL);
}

void dg_replace_chain(dg_edit *edit, dg_node *last, const dg_node_spec *spec)
{
    edit->cursor = last; /* after every operand */
    dg_edit_replace(edit, dg_output(last, 0), dg_edit_add(edit, spec));
    dg_edit_prune(edit, last);
}

/* ---- Epilogues ---- */

static dg_gathered gather_epilogue(const dg_match *match)
{
    const dg_node *root = dg_match_root(match);
    dg_value *sum = root->outputs[0];
    struct gatherer gatherer = {.shape = &sum->type, .root = root, .values[DG_EPILOGUE_SUM] = sum};

    return grow(&gatherer, find_readers(&gatherer).first, dg_has_one_use(sum) ? NULL : sum);
}

static bool steps_follow(dg_match *match)
{
    const dg_node *root = dg_match_root(match);
    const dg_use *use = root->outputs[0]->uses;

    while (use && !(use->node && use->node->op->is_formula))
        use = use->next;
    if (!use || dg_steps_of(root) || root->n_outputs > 1)
        return false;

    dg_gathered gathered = gather_epilogue(match);
    return gathered.last || gathered.guard;
}

static bool passes_guard(dg_match *match, const char *guard)
{
    dg_gathered gathered = gather_epilogue(match);

    return gathered.last || !gathered.guard || strcmp(gathered.guard, guard) != 0 ||
           dg_refuse(match, "%s", gathered.reason.text);
}

static bool steps_fit(dg_match *match)
{
    return passes_guard(match, FITS);
}

static bool steps_are_private(dg_match *match)
{
    return passes_guard(match, PRIVATE);
}

const dg_guard dg_guard_steps_follow = {
    NULL, steps_follow,
    "The node has no fused steps yet, and an elementwise node reads its result."};
const dg_guard dg_guard_steps_fit = {
    FITS, steps_fit,
    "Every step is float32. Constants that are added, multiplied or used as bounds are not "
    "limited. Besides those, the steps read at most one tensor of the result's shape, and at most "
    "two that are a scalar or have one value per column or channel."};
const dg_guard dg_guard_steps_are_private = {
    PRIVATE, steps_are_private,
    "Only the steps read the node's result and each other's results. The last step may have any "
    "readers."};

void dg_absorb_steps(dg_edit *edit, const dg_match *match, dg_node_spec *spec,
                     dg_epilogue_ports ports)
{
    dg_gathered gathered = gather_epilogue(match);

    for (int i = DG_EPILOGUE_RESIDUAL; i < DG_EPILOGUE_INPUTS; i++)
        spec->in[dg_epilogue_port(ports, i)] = gathered.inputs[i];
    dg_spec_set_attr(spec, (dg_attr)DG_STEPS("steps", &gathered.chain));
    dg_replace_chain(edit, gathered.last, spec);
}
