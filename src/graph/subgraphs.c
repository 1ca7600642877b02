#include "graph/subgraphs.h"

#include "base/map.h"
#include "graph/edit.h"

#include <string.h>

dg_graph *dg_subgraph(const dg_node *node, int index)
{
    for (int i = 0; i < node->n_attrs; i++) {
        if (node->attrs[i].kind == DG_ATTR_GRAPH && index-- == 0)
            return node->attrs[i].graph;
    }
    return NULL;
}

/* ---- Captured values ---- */

static dg_graph_input *captured_inputs(const dg_node *node, const dg_graph *subgraph)
{
    return subgraph->inputs + subgraph->n_inputs - node->n_captured;
}

static bool is_input(const dg_value *value)
{
    return value && !value->producer && !value->constant;
}

void dg_allow_dummy_inputs(dg_graph *graph)
{
    const dg_node *node = graph->first;
    const dg_graph *subgraph;

    if (!node || node->next || !dg_subgraph(node, 1) || !is_input(dg_input(node, 0)))
        return;
    for (int i = 0; i < graph->n_inputs; i++)
        graph->inputs[i].may_be_dummy = true;
    for (int i = 0; (subgraph = dg_subgraph(node, i)); i++) {
        dg_graph_input *inputs = captured_inputs(node, subgraph);
        for (int index = 0; index < node->n_captured; index++)
            inputs[index].may_be_dummy = !inputs[index].value->uses;
    }
}

static bool must_stay_captured(const dg_node *node, int index, const dg_value *outer)
{
    const dg_graph *subgraph;

    if (is_input(outer) && !node->graph->is_subgraph) /* a subgraph may be the one to check it */
        return true;
    for (int i = 0; (subgraph = dg_subgraph(node, i)); i++) {
        if (captured_inputs(node, subgraph)[index].value->uses &&
            (!outer->constant || subgraph->ignores_outer_shapes))
            return true;
    }
    return false;
}

/* Those that stay close ranks, in the node and in each subgraph. */
static void trim_node(dg_edit *edit, dg_node *node)
{
    dg_use *uses = node->inputs + node->n_inputs - node->n_captured;
    dg_graph *subgraph;
    int n_kept = 0;

    for (int index = 0; index < node->n_captured; index++) {
        dg_value *outer = uses[index].value;
        bool stays = must_stay_captured(node, index, outer);
        for (int i = 0; (subgraph = dg_subgraph(node, i)); i++) {
            dg_graph_input *inputs = captured_inputs(node, subgraph);
            if (stays)
                inputs[n_kept] = inputs[index];
            else
                inputs[index].value->constant = outer->constant;
        }
        dg_use_move(&uses[index], NULL);
        if (stays)
            dg_use_move(&uses[n_kept++], outer);
        else
            dg_edit_prune(edit, outer->producer);
    }

    int n_dropped = node->n_captured - n_kept;
    for (int i = 0; (subgraph = dg_subgraph(node, i)); i++)
        subgraph->n_inputs -= n_dropped;
    node->n_inputs -= n_dropped;
    node->n_captured = n_kept;
}

dg_status dg_trim_captures(dg_graph *graph, dg_error *err)
{
    dg_edit edit = dg_edit_begin(graph, err);
    dg_graph *subgraph;

    for (dg_node *node = graph->first; node && edit.status == DG_OK; node = node->next) {
        trim_node(&edit, node);
        for (int i = 0; edit.status == DG_OK && (subgraph = dg_subgraph(node, i)); i++)
            edit.status = dg_trim_captures(subgraph, err);
    }
    return dg_edit_commit(&edit);
}

/* ---- Equal constants ---- */

enum { N_SAMPLES = 64 };

/* Cheap to make, and different for nearly all constants that differ. */
struct fingerprint {
    size_t size;
    char samples[N_SAMPLES][sizeof(int64_t)];
};

struct catalogue {
    dg_map constants; /* by fingerprint */
    dg_arena keys;
};

static struct fingerprint fingerprint_of(const dg_constant *constant)
{
    struct fingerprint print = {dg_type_bytes(&constant->tensor.type)};

    if (constant->source) { /* the file is not read */
        memcpy(print.samples, constant->source, sizeof *constant->source);
        return print;
    }
    for (size_t i = 0; i < N_SAMPLES; i++)
        memcpy(print.samples[i], (const char *)constant->tensor.data + print.size / N_SAMPLES * i,
               sizeof print.samples[i]);
    return print;
}

static bool constants_equal(const dg_constant *a, const dg_constant *b)
{
    const dg_type *type = &a->tensor.type;

    if (type->dtype != b->tensor.type.dtype || !dg_formats_equal(type, &b->tensor.type) ||
        !dg_shapes_provably_equal(type, &b->tensor.type))
        return false;
    if (a->source || b->source)
        return a->source && b->source && memcmp(a->source, b->source, sizeof *a->source) == 0;
    return memcmp(a->tensor.data, b->tensor.data, dg_type_bytes(type)) == 0;
}

/* False if memory is short. */
static bool share_constant(struct catalogue *seen, dg_value *value)
{
    dg_constant *constant = value ? value->constant : NULL;
    if (!constant || constant->source_strides ||
        dg_type_bytes(&constant->tensor.type) <= DG_SMALL_CONSTANT_BYTES)
        return true;

    struct fingerprint print = fingerprint_of(constant);
    dg_constant *first = dg_map_get(&seen->constants, &print, sizeof print);
    if (!first) {
        const void *key = dg_arena_copy(&seen->keys, &print, 1, sizeof print);
        return key && dg_map_put(&seen->constants, key, sizeof print, constant);
    }
    if (first != constant && constants_equal(first, constant))
        value->constant = first;
    return true;
}

static bool share_in_graph(struct catalogue *seen, const dg_graph *graph)
{
    const dg_graph *subgraph;
    bool ok = true;

    for (const dg_node *node = graph->first; ok && node; node = node->next) {
        for (int i = 0; ok && graph->is_subgraph && i < node->n_inputs; i++)
            ok = share_constant(seen, dg_input(node, i));
        for (int i = 0; ok && (subgraph = dg_subgraph(node, i)); i++)
            ok = share_in_graph(seen, subgraph);
    }
    return ok;
}

dg_status dg_share_equal_constants(dg_graph *graph, dg_error *err)
{
    struct catalogue seen = {0};
    bool ok = share_in_graph(&seen, graph);

    dg_map_free(&seen.constants);
    dg_arena_free(&seen.keys);
    return ok ? DG_OK : dg_out_of_memory(err);
}
