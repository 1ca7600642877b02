/* The operators by which pipeline stages talk, in DG_DOMAIN_CPU. */
#ifndef DG_SPMD_STAGE_OPS_H
#define DG_SPMD_STAGE_OPS_H

#include "comm/communicator.h"
#include "graph/edit.h"

/* A rank's end of the pipeline. Control edges keep its nodes in the order in which they are added,
 * which must be the same for its peers. */
typedef struct dg_pipe {
    dg_edit *edit;
    dg_rank_line line; /* the ranks that differ from this one only in their stage */
    int stage;
    dg_node *latest;
} dg_pipe;

/* `whole` is the planned graph's value, which names the node. A `shape` lists dims. */

/* To the next stage. */
void dg_pipe_send(dg_pipe *pipe, const dg_value *whole, dg_value *block);
/* From the stage before. */
dg_value *dg_pipe_receive(dg_pipe *pipe, const dg_value *whole, const dg_type *type,
                          dg_value *shape);
/* From stage `source`, where alone `value` is not NULL, to all. */
dg_value *dg_pipe_broadcast(dg_pipe *pipe, const dg_value *whole, int source, const dg_type *type,
                            dg_value *shape, dg_value *value);

#endif
