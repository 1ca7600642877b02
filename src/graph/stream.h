/* The random numbers of a node: the only state that outlasts a run.
 *
 * A node with a stream gives other results each time that it is executed, so it is never folded or
 * merged. Its copies share the stream, so the numbers depend neither on the passes nor on which of
 * a session's programs runs. */
#ifndef DG_GRAPH_STREAM_H
#define DG_GRAPH_STREAM_H

#include "graph/graph.h"

#include <stdatomic.h>

typedef struct dg_stream {
    const dg_model *model;     /* whose seed it takes, if the node has none */
    int number;                /* among the model's streams */
    _Atomic uint64_t position; /* the operator's own note of how far it has come; at first 0 */
} dg_stream;

/* Gives a new node a stream, if its operator is DG_OP_RANDOM. False if memory is short. */
bool dg_stream_attach(dg_node *node);

#endif
