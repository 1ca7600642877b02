/* What an operator's `localise` hook sees. Most operators compute a block of their result from
 * blocks of their inputs just as they are; the hook is for those that need more. It is called
 * whether or not anything is cut. */
#ifndef DG_GRAPH_LOCAL_NODE_H
#define DG_GRAPH_LOCAL_NODE_H

#include "graph/edit.h"
#include "graph/model.h"
#include "graph/sharding_rule.h"

/* The `made_by` of the nodes that partitioning adds. */
#define DG_MADE_BY_SHARDING "sharding"

/* Which of the parts of an axis this rank has. A whole axis is part 0 of 1. */
typedef struct dg_part {
    int index, count;
} dg_part;

typedef struct dg_local_node {
    dg_edit *edit;         /* of the local graph, with its cursor at `node` */
    const dg_node *global; /* has the whole types */
    dg_node *node;         /* its copy, whose attributes the hook may set */
    const dg_sharding_rule *rule;

    dg_value **in;    /* the blocks that `node` will read; the hook may change them */
    dg_value *result; /* if the hook sets it, it replaces a node of one output */

    dg_type out;              /* of this rank's block of output 0 */
    bool is_partial;          /* the ranks' results are still to be combined */
    bool is_first_of_partial; /* and this rank's comes first among them */

    dg_part (*part_of)(const struct dg_local_node *local, int input, int axis);
    /* An int64 list of these dims of the whole graph, or blocks of them. It reads no data. */
    dg_value *(*sizes)(const struct dg_local_node *local, const dg_dim *dims, int count);
} dg_local_node;

static inline dg_symbols *dg_local_symbols(const dg_local_node *local)
{
    return local->global->graph->model->symbols;
}

static inline bool dg_local_output_is_cut(const dg_local_node *local)
{
    return !dg_shapes_provably_equal(&local->out, &local->global->outputs[0]->type);
}

#endif
