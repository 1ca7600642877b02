/* Putting the nodes in an order in which they can run. */
#include "graph/graph.h"

#include <stdlib.h>

enum state { UNSEEN, ON_PATH, PLACED };

/* A depth-first search with its stack in these entries, since chains can be very long. */
struct visit {
    dg_node *node;
    enum state state;
    int next_edge;
    struct visit *caller, *next_placed;
};

struct sorter {
    struct visit *visits; /* by position */
    struct visit **end_of_placed;
    dg_edges edges;
};

static struct visit *next_unplaced_dependency(const struct sorter *sorter, struct visit *visit)
{
    const dg_node *node = visit->node;
    int n_edges = node->n_inputs + (sorter->edges == DG_ALL_EDGES ? node->runs_after.count : 0);

    while (visit->next_edge < n_edges) {
        int edge = visit->next_edge++;
        const dg_node *dependency = NULL;
        if (edge >= node->n_inputs)
            dependency = node->runs_after.at[edge - node->n_inputs];
        else if (node->inputs[edge].value)
            dependency = node->inputs[edge].value->producer;

        if (dependency && sorter->visits[dependency->position].state != PLACED)
            return &sorter->visits[dependency->position];
    }
    return NULL;
}

static dg_status report_cycle(const struct visit *first, const struct visit *last, dg_error *err)
{
    dg_fail(err, DG_ERR_MODEL, "the graph has a cycle: node \"%s\"", first->node->name);
    for (const struct visit *visit = last; visit != first; visit = visit->caller)
        dg_fail_append(err, " -> \"%s\"", visit->node->name);
    return dg_fail_append(err, " -> \"%s\"", first->node->name);
}

static dg_status place(struct sorter *sorter, struct visit *visit, dg_error *err)
{
    while (visit) {
        visit->state = ON_PATH;
        struct visit *dependency = next_unplaced_dependency(sorter, visit);
        if (!dependency) {
            visit->state = PLACED;
            *sorter->end_of_placed = visit;
            sorter->end_of_placed = &visit->next_placed;
            visit = visit->caller;
        } else if (dependency->state == ON_PATH) {
            return report_cycle(dependency, visit, err);
        } else {
            dependency->caller = visit;
            visit = dependency;
        }
    }
    return DG_OK;
}

dg_status dg_graph_sort(dg_graph *graph, dg_edges edges, dg_error *err)
{
    struct visit *placed = NULL;
    struct visit *visits = calloc((size_t)dg_count_nodes(graph) + 1, sizeof *visits);
    if (!visits)
        return dg_out_of_memory(err);

    int count = 0;
    for (dg_node *node = graph->first; node; node = node->next) {
        node->position = count;
        visits[count++].node = node;
    }

    struct sorter sorter = {visits, &placed, edges};
    dg_status status = DG_OK;
    for (int i = 0; status == DG_OK && i < count; i++) {
        if (visits[i].state == UNSEEN)
            status = place(&sorter, &visits[i], err);
    }
    if (status == DG_OK) {
        graph->first = graph->last = NULL;
        for (; placed; placed = placed->next_placed)
            dg_node_append(placed->node);
    }
    free(visits);
    return status;
}
