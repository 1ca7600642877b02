#include "graph/stream.h"

#include "base/random.h"
#include "graph/model.h"
#include "graph/op.h"

bool dg_stream_attach(dg_node *node)
{
    dg_model *model = node->graph->model;

    if (!(node->op->flags & DG_OP_RANDOM))
        return true;
    node->stream = dg_arena_alloc(&model->arena, 1, sizeof *node->stream);
    if (!node->stream)
        return false;
    if (model->n_streams == 0)
        model->seed = dg_entropy() >> 11; /* ranks exchange it as a double */
    *node->stream = (dg_stream){model, model->n_streams++};
    return true;
}
