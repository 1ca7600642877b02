#include "spmd/stage_ops.h"

#include "graph/model.h"
#include "graph/transaction.h"
#include "ops/movement.h"

#include <string.h>

enum { SHAPE, VALUE };

static dg_rank_line line_of(const dg_node *node)
{
    const int64_t *line = dg_get_attr(node, "line")->ints;
    return (dg_rank_line){(int)line[0], (int)line[1], (int)line[2]};
}

static uint32_t purpose_of(const dg_node *node, const dg_type *type)
{
    return dg_mix_purpose((uint32_t)dg_attr_int(node, "label"), type->dims, type->rank);
}

static dg_status arrival_infer(const dg_infer *infer)
{
    dg_type *type = &infer->out[0].type;

    *type = dg_type_of_rank((dg_dtype)dg_attr_int(infer->node, "dtype"),
                            (int)dg_attr_int(infer->node, "n_axes"));
    for (int axis = 0; axis < type->rank; axis++)
        type->dims[axis] = dg_operand_int(infer, SHAPE, axis);
    return DG_OK;
}

static dg_status send_infer(const dg_infer *infer)
{
    infer->out[0].type = (dg_type){DG_FLOAT32, 1, {0}};
    return DG_OK;
}

static dg_status talk(const dg_run *run, const dg_type *type, dg_transfer transfer)
{
    transfer.peer = dg_rank_in_line(line_of(run->node), (int)dg_attr_int(run->node, "stage"));
    return dg_exchange(run->node->graph->model->ranks, purpose_of(run->node, type), &transfer, 1,
                       run->err);
}

static dg_status send_block(const dg_run *run)
{
    const dg_tensor *block = run->in[0];
    return talk(run, &block->type,
                (dg_transfer){.sent = block->data, .sent_bytes = dg_type_bytes(&block->type)});
}

static dg_status receive_block(const dg_run *run)
{
    const dg_tensor *block = run->out[0];
    return talk(
        run, &block->type,
        (dg_transfer){.received = block->data, .received_bytes = dg_type_bytes(&block->type)});
}

static dg_status broadcast(const dg_run *run)
{
    dg_ranks *ranks = run->node->graph->model->ranks;
    const dg_tensor *own = run->in[VALUE], *result = run->out[0];
    size_t bytes = dg_type_bytes(&result->type);

    if (own && bytes > 0 && own->data != result->data)
        memcpy(result->data, own->data, bytes);
    if (ranks->defers_broadcasts)
        return DG_OK;
    return dg_broadcast(ranks, purpose_of(run->node, &result->type), line_of(run->node),
                        (int)dg_attr_int(run->node, "stage"), result->data, bytes, run->err);
}

static const dg_attr_def attrs[] = {
    {DG_INTS("line", NULL, 0)}, {DG_INT("stage", 0)},  {DG_INT("label", 0)},
    {DG_INT("dtype", 0)},       {DG_INT("n_axes", 0)},
};

static const dg_op_def send_op = {
    .name = "Send",
    .domain = DG_DOMAIN_CPU,
    .inputs = DG_PORTS({"block", DG_TYPES_ALL}),
    .outputs = DG_PORTS({"nothing", DG_TYPE(DG_FLOAT32)}),
    .attrs = {attrs, DG_COUNT(attrs)},
    .flags = DG_OP_COLLECTIVE,
    .infer = send_infer,
    .reference = send_block,
};

static const dg_op_def receive_op = {
    .name = "Receive",
    .domain = DG_DOMAIN_CPU,
    .inputs = DG_PORTS({"shape", DG_TYPE(DG_INT64)}),
    .outputs = DG_PORTS({"block", DG_TYPES_ALL}),
    .attrs = {attrs, DG_COUNT(attrs)},
    .flags = DG_OP_COLLECTIVE,
    .infer = arrival_infer,
    .reference = receive_block,
};

static const dg_op_def broadcast_op = {
    .name = "Broadcast",
    .domain = DG_DOMAIN_CPU,
    .inputs = DG_PORTS({"shape", DG_TYPE(DG_INT64)}, {"value", DG_TYPES_ALL, .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"copy", DG_TYPES_ALL, .flags = DG_MAY_REUSE_1}),
    .attrs = {attrs, DG_COUNT(attrs)},
    .flags = DG_OP_COLLECTIVE,
    .infer = arrival_infer,
    .reference = broadcast,
};

/* `stage` is the one at the other end. */
static dg_value *add(dg_pipe *pipe, dg_node_spec *spec, int stage, const dg_value *whole,
                     const dg_type *type)
{
    const int64_t line[] = {pipe->line.first, pipe->line.stride, pipe->line.count};

    spec->name = whole->name;
    spec->attrs[0] = (dg_attr)DG_INTS("line", line, DG_COUNT(line));
    spec->attrs[1] = (dg_attr)DG_INT("stage", stage);
    spec->attrs[2] = (dg_attr)DG_INT("label", whole->id);
    spec->attrs[3] = (dg_attr)DG_INT("dtype", type->dtype);
    spec->attrs[4] = (dg_attr)DG_INT("n_axes", type->rank);

    dg_node *node = dg_edit_add_node(pipe->edit, spec);
    if (!node)
        return NULL;
    if (pipe->latest)
        dg_edit_require_memory(pipe->edit, dg_node_add_control_edge(pipe->latest, node));
    pipe->latest = node;
    node->outputs[0]->name = whole->name;
    return node->outputs[0];
}

void dg_pipe_send(dg_pipe *pipe, const dg_value *whole, dg_value *block)
{
    if (block)
        add(pipe, &(dg_node_spec){&send_op, {block}}, pipe->stage + 1, whole, &block->type);
}

dg_value *dg_pipe_receive(dg_pipe *pipe, const dg_value *whole, const dg_type *type,
                          dg_value *shape)
{
    return add(pipe, &(dg_node_spec){&receive_op, {shape}}, pipe->stage - 1, whole, type);
}

dg_value *dg_pipe_broadcast(dg_pipe *pipe, const dg_value *whole, int source, const dg_type *type,
                            dg_value *shape, dg_value *value)
{
    return add(pipe, &(dg_node_spec){&broadcast_op, {shape, value}}, source, whole, type);
}
