#include "graph/conditions.h"

#include "base/map.h"
#include "graph/model.h"
#include "graph/op.h"
#include "graph/subgraphs.h"
#include "tensor/element.h"

/* ---- The inputs' symbols ---- */

static void renew_symbols(dg_graph *graph, const dg_symbols *names,
                          dg_dim (*make_symbol)(dg_symbols *symbols, const char *name))
{
    for (int i = 0; i < graph->n_inputs; i++) {
        dg_type *type = &graph->inputs[i].value->type;
        for (dg_dim *dim = type->dims; dim < type->dims + dg_max(type->rank, 0); dim++) {
            if (!dg_dim_is_number(*dim))
                *dim = make_symbol(graph->model->symbols, dg_dim_name(names, *dim));
        }
    }
}

void dg_graph_generalise(dg_graph *graph, const dg_symbols *names)
{
    renew_symbols(graph, names, dg_dim_namesake);
    for (int i = 0; i < graph->n_inputs; i++) {
        const dg_type *type = &graph->inputs[i].value->type;
        dg_dims_join_tensor(graph->model->symbols, type->dims, type->rank);
    }
}

/* A carried size that could not be proved to stay may be now. */
static void forget_varying_axes(dg_graph *graph)
{
    dg_graph *subgraph;

    for (int i = 0; i < graph->n_inputs; i++)
        graph->inputs[i].varying_axes = 0;
    for (const dg_node *node = graph->first; node; node = node->next) {
        for (int i = 0; (subgraph = dg_subgraph(node, i)); i++)
            forget_varying_axes(subgraph);
    }
}

void dg_graph_specialise(dg_graph *graph)
{
    renew_symbols(graph, graph->model->symbols, dg_dim_checked_symbol);
    forget_varying_axes(graph);
    dg_allow_dummy_inputs(graph);
}

dg_status dg_graph_has_conditions(const dg_graph *graph, bool *has_any, dg_error *err)
{
    dg_map seen = {0};
    bool ok = true;

    *has_any = dg_symbols_condition(graph->model->symbols, 0);
    for (int i = 0; ok && !*has_any && i < graph->n_inputs; i++) {
        dg_type *type = &graph->inputs[i].value->type;
        for (int axis = 0; ok && axis < type->rank; axis++) {
            dg_dim *dim = &type->dims[axis];
            *has_any |= !dg_dim_is_number(*dim) && dg_map_get(&seen, dim, sizeof *dim);
            ok = dg_map_put(&seen, dim, sizeof *dim, dim);
        }
    }
    dg_map_free(&seen);
    return ok ? DG_OK : dg_out_of_memory(err);
}

/* ---- Dummies ---- */

/* The branch that a merged model takes for these feeds; NULL for any other model. */
static const dg_graph *branch_taken(const dg_graph *graph, const dg_tensor *const *inputs)
{
    const dg_node *node = graph->first;

    for (int i = 0; node && dg_subgraph(node, 1) && i < graph->n_inputs; i++) {
        const dg_tensor *fed = inputs[i];
        if (!graph->inputs[i].may_be_dummy || graph->inputs[i].value != dg_input(node, 0) ||
            fed->type.dtype != DG_BOOL || dg_type_count(&fed->type) != 1)
            continue;
        bool condition = dg_load_int(DG_BOOL, fed->data, 0);
        return dg_get_attr(node, condition ? "then_branch" : "else_branch")->graph;
    }
    return NULL;
}

static bool is_dummy(const dg_graph *graph, const dg_graph *branch, const dg_value *input)
{
    for (const dg_use *use = input->uses; use; use = use->next) {
        if (use->node != graph->first || use->index == 0 ||
            !branch->inputs[use->index - 1].may_be_dummy)
            return false;
    }
    return true;
}

/* ---- Checking feeds ---- */

struct sizes {
    dg_map by_symbol; /* to the first dim that is fed for it */
    bool lacks_one;   /* a symbol was asked for that only dummies have */
};

static dg_dim fed_size(void *context, dg_dim symbol)
{
    struct sizes *sizes = context;
    const dg_dim *size = dg_map_get(&sizes->by_symbol, &symbol, sizeof symbol);

    sizes->lacks_one |= !size;
    return size ? *size : DG_DIM_UNKNOWN;
}

static dg_status note_sizes(struct sizes *sizes, const dg_symbols *symbols, const dg_value *input,
                            const dg_type *fed, dg_error *err)
{
    for (int axis = 0; axis < input->type.rank; axis++) {
        const dg_dim *symbol = &input->type.dims[axis], *size = &fed->dims[axis];
        if (dg_dim_is_number(*symbol))
            continue;

        const dg_dim *first = dg_map_get(&sizes->by_symbol, symbol, sizeof *symbol);
        if (!first && !dg_map_put(&sizes->by_symbol, symbol, sizeof *symbol, (void *)size))
            return dg_out_of_memory(err);
        if (first && *first != *size)
            return dg_fail(err, DG_ERR_SHAPE,
                           "dim \"%s\" is %" PRId64 " in input \"%s\", but %" PRId64 " elsewhere",
                           dg_dim_text(symbols, *symbol).text, *size, input->name, *first);
    }
    return DG_OK;
}

static dg_status check_ranges(struct sizes *sizes, const dg_symbols *symbols, dg_error *err)
{
    dg_substitution substitution = {symbols, NULL, fed_size, sizes};
    const dg_dim_range *condition;

    for (size_t i = 0; (condition = dg_symbols_condition(symbols, i)); i++) {
        sizes->lacks_one = false;
        dg_dim size = dg_dim_substitute(&substitution, condition->dim);
        if (sizes->lacks_one ||
            (dg_dim_is_number(size) && size >= condition->least && size <= condition->most))
            continue;
        return dg_fail(err, DG_ERR_SHAPE, "%s was taken not to be %s",
                       dg_dim_text(symbols, condition->dim).text,
                       dg_dim_is_number(size) ? dg_dim_text(NULL, size).text : "beyond int64");
    }
    return DG_OK;
}

static bool feeds_fit(const dg_graph *graph, const dg_tensor *const *inputs)
{
    for (int i = 0; i < graph->n_inputs; i++) {
        const dg_type *wanted = &graph->inputs[i].value->type, *fed = &inputs[i]->type;
        if (fed->dtype != wanted->dtype || dg_shapes_provably_differ(fed, wanted))
            return false;
    }
    return true;
}

dg_status dg_check_conditions(const dg_graph *graph, const dg_tensor *const *inputs, dg_error *err)
{
    if (!feeds_fit(graph, inputs))
        return DG_OK;

    const dg_symbols *symbols = graph->model->symbols;
    const dg_graph *branch = branch_taken(graph, inputs);
    struct sizes sizes = {0};
    dg_status status = DG_OK;

    for (int i = 0; status == DG_OK && i < graph->n_inputs; i++) {
        const dg_value *input = graph->inputs[i].value;
        if (!branch || !is_dummy(graph, branch, input))
            status = note_sizes(&sizes, symbols, input, &inputs[i]->type, err);
    }
    if (status == DG_OK)
        status = check_ranges(&sizes, symbols, err);
    dg_map_free(&sizes.by_symbol);
    return status;
}
