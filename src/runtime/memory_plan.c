/* Which values share a buffer, and where in the arena each buffer lies. */
#include "graph/model.h"
#include "runtime/offsets.h"
#include "runtime/plan.h"

#include <stdlib.h>

/* Up to this size, it matters more which core last used a line of the arena than how many lines
 * there are. It must also be a small part of what the memory limit leaves. */
enum { ROOMY_BYTES = 64 << 20, ROOMY_PER_LIMIT = 16 };

static const dg_node *node_of(const dg_plan *plan, int step)
{
    return plan->steps[step].instruction->node;
}

static int buffer_of(const dg_plan *plan, const dg_value *value)
{
    return value ? plan->slots[value->id].buffer : DG_NO_BUFFER;
}

/* For each value, the last step that reads it or a view of it. */
static void find_last_reads(const dg_plan *plan, const dg_graph *graph, int *last_read)
{
    for (int i = 0; i < graph->n_outputs; i++)
        last_read[graph->outputs[i].use.value->id] = plan->n_steps;

    for (int step = plan->n_steps - 1; step >= 0; step--) {
        const dg_node *node = node_of(plan, step);
        for (int i = 0; i < node->n_inputs; i++) {
            const dg_value *value = dg_input(node, i);
            bool is_viewed = i == 0 && (node->op->flags & DG_OP_VIEW);
            int64_t until = is_viewed ? dg_max(step, last_read[node->outputs[0]->id]) : step;
            if (value)
                last_read[value->id] = (int)dg_max(last_read[value->id], until);
        }
    }
}

/* Whether nobody could tell if this output overwrote that input. A feed or a weight has no buffer,
 * and one that the graph gives out outlives every step. */
static bool may_overwrite(const dg_plan *plan, int step, int input, int output)
{
    const dg_node *node = node_of(plan, step);
    int index = buffer_of(plan, dg_input(node, input));
    if (index == DG_NO_BUFFER || plan->buffers[index].kind != DG_IN_ARENA ||
        plan->buffers[index].last_step != step)
        return false;

    for (int i = 0; i < node->n_inputs; i++) {
        if (i != input && buffer_of(plan, dg_input(node, i)) == index)
            return false;
    }
    for (int i = 0; i < output; i++) {
        if (buffer_of(plan, node->outputs[i]) == index)
            return false;
    }
    const dg_type *from = &plan->slots[dg_input(node, input)->id].tensor.type;
    const dg_type *to = &plan->slots[node->outputs[output]->id].tensor.type;
    return dg_type_is_static(from) && dg_type_count(from) == dg_type_count(to) &&
           dg_type_bytes(from) == dg_type_bytes(to);
}

static int choose_buffer(dg_plan *plan, int step, int output)
{
    const dg_node *node = node_of(plan, step);
    const dg_type *type = &plan->slots[node->outputs[output]->id].tensor.type;
    unsigned flags = dg_port_at(node->op->outputs, output)->flags;
    dg_buffer buffer = {.kind = DG_ON_HEAP, .output = DG_NO_OUTPUT, .first_step = step};

    if (flags & DG_REUSES_ONLY_FEEDS)
        flags = 0;
    if (dg_type_is_static(type)) {
        for (int input = 0; input < dg_min(node->n_inputs, DG_REUSABLE_INPUTS); input++) {
            if ((flags & DG_MAY_REUSE(input)) && may_overwrite(plan, step, input, output))
                return buffer_of(plan, dg_input(node, input));
        }
        buffer.kind = DG_IN_ARENA;
        buffer.bytes = dg_type_bytes(type);
    }
    plan->buffers[plan->n_buffers] = buffer;
    return plan->n_buffers++;
}

static void assign_buffers(dg_plan *plan, int step, const int *last_read)
{
    const dg_node *node = node_of(plan, step);

    if (node->op->flags & DG_OP_VIEW) {
        plan->slots[node->outputs[0]->id].buffer = buffer_of(plan, dg_input(node, 0));
        return;
    }
    for (int i = 0; i < node->n_outputs; i++) {
        if (!dg_output_is_needed(node, i))
            continue;
        int id = node->outputs[i]->id;
        plan->slots[id].buffer = choose_buffer(plan, step, i);
        plan->buffers[plan->slots[id].buffer].last_step = (int)dg_max(step, last_read[id]);
    }
}

/* A result is computed straight into the memory that the caller gets. */
static void claim_output_buffers(dg_plan *plan, const dg_graph *graph)
{
    for (int i = 0; i < graph->n_outputs; i++) {
        const dg_slot *slot = &plan->slots[graph->outputs[i].use.value->id];
        if (slot->buffer == DG_NO_BUFFER)
            continue;
        dg_buffer *buffer = &plan->buffers[slot->buffer];
        if (buffer->kind == DG_IN_ARENA && dg_type_is_static(&slot->tensor.type)) {
            buffer->kind = DG_FOR_OUTPUT;
            buffer->output = i;
        } else if (buffer->kind == DG_ON_HEAP && buffer->output == DG_NO_OUTPUT &&
                   graph->outputs[i].use.value->producer == node_of(plan, buffer->first_step)) {
            buffer->output = i;
        }
    }
}

/* The value whose bytes this one is. */
static const dg_value *viewed_value(const dg_value *value)
{
    while (value && value->producer && (value->producer->op->flags & DG_OP_VIEW))
        value = dg_input(value->producer, 0);
    return value;
}

/* A new buffer that the step may compute in the place of this feed, which it reads. */
static int find_heir(const dg_plan *plan, int step, const dg_value *feed)
{
    const dg_node *node = node_of(plan, step);
    int input = -1, n_reads = 0;

    for (int i = 0; node->n_inputs <= DG_MAX_PORTS && i < node->n_inputs; i++) {
        if (viewed_value(dg_input(node, i)) == feed) {
            input = i;
            n_reads++;
        }
    }
    for (int i = 0; n_reads == 1 && input < DG_REUSABLE_INPUTS && i < node->n_outputs; i++) {
        int index = buffer_of(plan, node->outputs[i]);
        if ((dg_port_at(node->op->outputs, i)->flags & DG_MAY_REUSE(input)) &&
            index != DG_NO_BUFFER && plan->buffers[index].first_step == step)
            return index;
    }
    return DG_NO_BUFFER;
}

static void describe_feeds(dg_plan *plan, const dg_graph *graph, const int *last_read)
{
    for (int i = 0; i < graph->n_inputs; i++) {
        const dg_value *value = graph->inputs[i].value;
        int step = last_read[value->id];
        plan->feeds[i] =
            (dg_feed){step, step < plan->n_steps ? find_heir(plan, step, value) : DG_NO_BUFFER};
    }
}

static void chain_releases(dg_plan *plan)
{
    for (int i = 0; i < plan->n_buffers; i++) {
        dg_buffer *buffer = &plan->buffers[i];
        if (buffer->last_step < plan->n_steps) {
            buffer->next_released = plan->steps[buffer->last_step].first_released;
            plan->steps[buffer->last_step].first_released = i;
        }
    }
}

/* Buffers are numbered in the order of their first steps. An arena that no machine could hold is
 * not planned to the end: a run refuses it. */
static void lay_out(dg_plan *plan, dg_offsets *offsets, dg_arena_range **ranges)
{
    for (int step = 0, next = 0; step < plan->n_steps; step++) {
        for (; next < plan->n_buffers && plan->buffers[next].first_step == step; next++) {
            dg_buffer *buffer = &plan->buffers[next];
            if (buffer->kind != DG_IN_ARENA || buffer->bytes == 0 || offsets->end > INT64_MAX / 4)
                continue;
            ranges[next] = dg_offsets_take(offsets, buffer->bytes);
            buffer->offset = ranges[next]->offset;
        }
        for (int i = plan->steps[step].first_released; i != DG_NO_BUFFER;
             i = plan->buffers[i].next_released) {
            if (ranges[i])
                dg_offsets_give_back(offsets, ranges[i]);
        }
    }
    plan->arena_bytes = offsets->end;
}

static bool assign_offsets(dg_plan *plan, bool keeps_sizes)
{
    dg_offsets offsets;
    dg_arena_range **ranges = calloc((size_t)plan->n_buffers + 1, sizeof(dg_arena_range *));
    bool ok = dg_offsets_create(&offsets, (size_t)plan->n_buffers) && ranges;

    offsets.keeps_sizes = keeps_sizes;
    if (ok)
        lay_out(plan, &offsets, ranges);
    dg_offsets_free(&offsets);
    free(ranges);
    return ok;
}

dg_status dg_plan_memory(dg_plan *plan, const dg_graph *graph, dg_error *err)
{
    size_t n_values = (size_t)graph->n_values;
    plan->buffers = dg_arena_alloc(&plan->memory, n_values, sizeof *plan->buffers);
    plan->feeds = dg_arena_alloc(&plan->memory, (size_t)graph->n_inputs, sizeof *plan->feeds);
    int *last_read = plan->buffers && plan->feeds ? calloc(n_values + 1, sizeof *last_read) : NULL;
    if (!last_read)
        return dg_out_of_memory(err);

    for (size_t id = 0; id < n_values; id++)
        plan->slots[id].buffer = DG_NO_BUFFER;
    find_last_reads(plan, graph, last_read);
    for (int step = 0; step < plan->n_steps; step++)
        assign_buffers(plan, step, last_read);
    describe_feeds(plan, graph, last_read);
    free(last_read);

    claim_output_buffers(plan, graph);
    chain_releases(plan);

    const dg_budget *budget = &graph->model->budget;
    const int64_t roomy = dg_min((budget->limit - budget->used) / ROOMY_PER_LIMIT, ROOMY_BYTES);
    if (!assign_offsets(plan, true) ||
        (plan->arena_bytes > (size_t)dg_max(roomy, 0) && !assign_offsets(plan, false)))
        return dg_out_of_memory(err);
    return DG_OK;
}
