/* Exporters compute sizes with chains of Shape, Gather and Concat on whichever tensor is at hand.
 * Inference has already followed those chains, so this pass only writes down what it found. */
#include "base/map.h"
#include "graph/model.h"
#include "passes/common.h"
#include "passes/passes.h"
#include "tensor/element.h"

#include <stdlib.h>

/* The first value that has a symbol as the size of an axis. */
struct source {
    dg_dim symbol;
    dg_value *value;
    int axis;
};

struct value_notes {
    bool is_source;
    bool roundabout; /* it is computed from the shape of an intermediate that is no source */
};

struct survey {
    dg_symbols *symbols;
    dg_map sources; /* by symbol */
    dg_arena arena;
    struct value_notes *notes; /* by id, for the values that existed before the pass */
    int n_values;
};

/* ---- Where sizes come from ---- */

static const struct source *source_of(const struct survey *survey, dg_dim symbol)
{
    return dg_map_get(&survey->sources, &symbol, sizeof symbol);
}

static bool is_symbol(const dg_symbols *symbols, dg_dim dim)
{
    dg_polynomial polynomial;
    return !dg_dim_is_number(dim) && dg_dim_expand(symbols, dim, &polynomial) &&
           polynomial.terms[0].factors[0] == dim;
}

static bool note_source(struct survey *survey, dg_value *value)
{
    for (int axis = 0; axis < value->type.rank; axis++) {
        dg_dim dim = value->type.dims[axis];
        if (source_of(survey, dim) || !is_symbol(survey->symbols, dim))
            continue;

        struct source *first =
            dg_arena_copy(&survey->arena, &(struct source){dim, value, axis}, 1, sizeof *first);
        if (!first || !dg_map_put(&survey->sources, &first->symbol, sizeof dim, first))
            return false;
        survey->notes[value->id].is_source = true;
    }
    return true;
}

static bool is_roundabout(const struct survey *survey, const dg_node *node)
{
    if (node->op == &dg_op_shape || node->op == &dg_op_size) {
        const dg_value *measured = dg_input(node, 0);
        /* This pass's own choice of an input may have become a second one, with dims of one name.
         */
        bool may_move = measured->producer || node->made_by == dg_pass_shape_arithmetic.name;
        return may_move && !survey->notes[measured->id].is_source;
    }
    for (int i = 0; i < node->n_inputs; i++) {
        const dg_value *input = dg_input(node, i);
        if (input && input->ints.known && survey->notes[input->id].roundabout)
            return true;
    }
    return false;
}

/* False if memory is short. */
static bool survey_graph(struct survey *survey, const dg_graph *graph)
{
    survey->symbols = graph->model->symbols;
    survey->n_values = graph->n_values;
    survey->notes = calloc((size_t)graph->n_values + 1, sizeof *survey->notes);
    if (!survey->notes)
        return false;

    for (int i = 0; i < graph->n_inputs; i++) {
        if (!note_source(survey, graph->inputs[i].value))
            return false;
    }
    for (const dg_node *node = graph->first; node; node = node->next) {
        bool roundabout = is_roundabout(survey, node);
        for (int i = 0; i < node->n_outputs; i++) {
            survey->notes[node->outputs[i]->id].roundabout = roundabout;
            if (!note_source(survey, node->outputs[i]))
                return false;
        }
    }
    return true;
}

/* ---- Sizes, computed from their sources ---- */

static bool exists_before(const dg_value *value, const dg_node *node)
{
    const dg_node *producer = value->producer;
    return !producer || (!producer->removed && producer->position < node->position);
}

static bool has_sources_before(const struct survey *survey, dg_dim dim, const dg_node *node)
{
    dg_polynomial polynomial;

    if (!dg_dim_expand(survey->symbols, dim, &polynomial))
        return false;
    for (int i = 0; i < polynomial.n_terms; i++) {
        const dg_dim *factors = polynomial.terms[i].factors;
        for (int j = 0; j < DG_MAX_FACTORS && factors[j]; j++) {
            const struct source *first = source_of(survey, factors[j]);
            if (!first || !exists_before(first->value, node))
                return false;
        }
    }
    return true;
}

static bool can_reroot(const struct survey *survey, const dg_value *value)
{
    if (value->id >= survey->n_values || !survey->notes[value->id].roundabout)
        return false;
    if (!value->ints.known || value->type.dtype != DG_INT64 || !dg_type_is_static(&value->type))
        return false;
    for (int i = 0; i < value->ints.count; i++) {
        if (!has_sources_before(survey, value->ints.at[i], value->producer))
            return false;
    }
    return true;
}

/* `so_far` is NULL for the first operand. */
static dg_value *accumulate(dg_edit *edit, const dg_op_def *op, dg_value *so_far, dg_value *operand)
{
    return so_far ? dg_edit_add(edit, &(dg_node_spec){op, {so_far, operand}}) : operand;
}

/* This and the next two give a tensor of shape [1]. */
static dg_value *build_symbol(dg_edit *edit, const struct survey *survey, dg_dim symbol)
{
    const struct source *first = source_of(survey, symbol);
    dg_node_spec shape = {
        .op = &dg_op_shape,
        .in = {first->value},
        .attrs = {DG_INT("start", first->axis), DG_INT("end", first->axis + 1)},
    };
    return dg_edit_add(edit, &shape);
}

static dg_value *build_term(dg_edit *edit, const struct survey *survey, const dg_term *term)
{
    dg_value *product = NULL;

    for (int i = 0; i < DG_MAX_FACTORS && term->factors[i]; i++)
        product =
            accumulate(edit, &dg_op_mul, product, build_symbol(edit, survey, term->factors[i]));
    if (product && term->coefficient == 1)
        return product;
    return accumulate(edit, &dg_op_mul, product, dg_edit_int64(edit, term->coefficient));
}

static dg_value *build_dim(dg_edit *edit, const struct survey *survey, dg_dim dim)
{
    dg_polynomial polynomial;
    dg_value *sum = NULL;

    if (dg_dim_is_number(dim))
        return dg_edit_int64(edit, dim);
    dg_dim_expand(survey->symbols, dim, &polynomial);
    for (int i = 0; i < polynomial.n_terms; i++)
        sum = accumulate(edit, &dg_op_add, sum, build_term(edit, survey, &polynomial.terms[i]));
    return sum;
}

static dg_value *build_list(dg_edit *edit, const struct survey *survey, const dg_dim *dims,
                            int count)
{
    if (count == 1)
        return build_dim(edit, survey, dims[0]);

    dg_node_spec concat = {&dg_op_concat, .attrs = {DG_INT("axis", 0)}};
    int single = count <= DG_MAX_PORTS ? count : DG_MAX_PORTS - 1;
    for (int i = 0; i < single; i++)
        concat.in[i] = build_dim(edit, survey, dims[i]);
    if (single < count)
        concat.in[single] = build_list(edit, survey, dims + single, count - single);
    return dg_edit_add(edit, &concat);
}

static dg_value *build_from_sources(dg_edit *edit, const struct survey *survey,
                                    const dg_value *value)
{
    dg_value *list = build_list(edit, survey, value->ints.at, value->ints.count);

    if (value->type.rank == 1)
        return list;
    dg_value *shape = dg_edit_int64s(edit, value->type.dims, value->type.rank);
    return dg_edit_add(edit, &(dg_node_spec){&dg_op_reshape, {list, shape}});
}

/* ---- Sizes that need no computing ---- */

static bool is_fixed(const dg_value *value)
{
    return value->ints.known && dg_ints_are_numbers(&value->ints) &&
           dg_type_is_static(&value->type);
}

static dg_value *build_constant(dg_edit *edit, const dg_value *value)
{
    int64_t data[DG_MAX_INTS]; /* no dtype is wider */

    for (int i = 0; i < value->ints.count; i++)
        dg_store_int(value->type.dtype, data, i, value->ints.at[i]);
    return dg_edit_tensor(edit, &value->type, data);
}

/* With allowzero, a -1 beside an empty axis has a rule of its own, which inference knows of. */
static bool open_axis_is_plain(const dg_node *reshape)
{
    dg_symbols *symbols = reshape->graph->model->symbols;
    const dg_type *x = &dg_input(reshape, 0)->type, *y = &reshape->outputs[0]->type;

    return !dg_attr_int(reshape, "allowzero") ||
           (x->rank != DG_RANK_UNKNOWN &&
            dg_dims_provably_equal(dg_dim_product(symbols, x->dims, x->rank),
                                   dg_dim_product(symbols, y->dims, y->rank)));
}

/* Spells a Reshape's computed target with numbers alone: 0 for a dim that the input has in the same
 * place, and -1 for at most one other. */
static bool spell_target(dg_symbols *symbols, const dg_node *reshape, int64_t *spelled)
{
    const dg_type *input = &dg_input(reshape, 0)->type;
    const dg_ints *target = &dg_input(reshape, 1)->ints;
    int n_inferred = 0;
    bool added_inferred = false, rest_may_be_empty = false;

    for (int axis = 0; axis < target->count; axis++) {
        dg_dim dim = target->at[axis];
        if (dg_dim_is_number(dim)) {
            if (dim == 0 && dg_attr_int(reshape, "allowzero"))
                return false;
            spelled[axis] = dim;
        } else if (axis < input->rank && dg_dims_provably_equal(dim, input->dims[axis])) {
            spelled[axis] = 0;
        } else {
            spelled[axis] = -1;
            added_inferred = true;
        }
        n_inferred += spelled[axis] == -1;
        rest_may_be_empty |= spelled[axis] != -1 && !dg_dim_at_least(symbols, dim, 1);
    }
    if (!added_inferred)
        return n_inferred == 0 || !rest_may_be_empty || open_axis_is_plain(reshape);

    /* A -1 has no value beside an empty axis, and it would hide a target of the wrong size. */
    return n_inferred == 1 && !rest_may_be_empty && input->rank != DG_RANK_UNKNOWN &&
           dg_dims_provably_equal(dg_dim_product(symbols, input->dims, input->rank),
                                  dg_dim_product(symbols, target->at, target->count));
}

/* ---- The pass. Each step gives false when it must stop. ---- */

static bool fix_reshape_target(dg_pass_run *run, const struct survey *survey, dg_node *reshape)
{
    const dg_value *target = dg_input(reshape, 1);
    int64_t spelled[DG_MAX_INTS];

    if (!target->ints.known || is_fixed(target) || !spell_target(survey->symbols, reshape, spelled))
        return true;
    if (!dg_pass_begin_rewrite(run, reshape, "constant-target"))
        return false;
    dg_edit_set_input(run->edit, reshape, 1,
                      dg_edit_int64s(run->edit, spelled, target->ints.count));
    dg_edit_set_attr(run->edit, reshape, (dg_attr)DG_INT("allowzero", 0));
    dg_edit_prune(run->edit, target->producer);
    return true;
}

static bool rebuild_value(dg_pass_run *run, const struct survey *survey, dg_value *value)
{
    dg_edit *edit = run->edit;
    bool fixed = is_fixed(value);

    if (!value->uses || !(fixed || can_reroot(survey, value)))
        return true;
    if (!dg_pass_begin_rewrite(run, value->producer, fixed ? "constant" : "from-sources"))
        return false;
    dg_edit_replace(edit, value,
                    fixed ? build_constant(edit, value) : build_from_sources(edit, survey, value));
    dg_edit_prune(edit, value->producer);
    return true;
}

static bool rewrite_node(dg_pass_run *run, const struct survey *survey, dg_node *node)
{
    if (dg_has_control_edges(node))
        return true;
    for (int i = 0; i < node->n_outputs; i++) {
        if (!rebuild_value(run, survey, node->outputs[i]))
            return false;
    }
    return node->removed || node->op != &dg_op_reshape || fix_reshape_target(run, survey, node);
}

/* Last node first: rebuilding the end of a chain prunes the rest of it. */
static void rewrite_graph(dg_pass_run *run, const struct survey *survey)
{
    const dg_graph *graph = run->edit->graph;
    const dg_node *visited = NULL; /* the earliest so far that is still in the graph */

    for (dg_node *node = graph->last; node; node = visited ? visited->previous : graph->last) {
        if (!rewrite_node(run, survey, node))
            return;
        if (!node->removed)
            visited = node;
    }
}

static void simplify_shape_arithmetic(dg_pass_run *run)
{
    struct survey survey = {0};

    if (survey_graph(&survey, run->edit->graph))
        rewrite_graph(run, &survey);
    else
        dg_edit_fail(run->edit, DG_ERR_MEMORY, "out of memory");
    dg_map_free(&survey.sources);
    dg_arena_free(&survey.arena);
    free(survey.notes);
}

const dg_pass dg_pass_shape_arithmetic = {
    .name = "shape-arithmetic",
    .summary = "Replaces computed sizes with constants, or with the sizes of the graph's inputs",
    .changed = "An integer tensor whose elements are all known from shape inference becomes a "
               "constant. A Reshape's computed target shape becomes a constant with 0 and -1, if "
               "that means the same for all input sizes. Any other size is read from the first "
               "tensor that has it, which is nearly always an input of the graph. That keeps Shape "
               "nodes off intermediate results, where they would prevent fusion.",
    .kept = "Every shape stays the same, for all input sizes. In particular, -1 is never put "
            "beside an axis that may be empty.",
    .never = "Sizes that depend on the data are still computed at run time.",
    .run = simplify_shape_arithmetic,
};
