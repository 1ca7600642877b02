/* The plan's graph and its copy are walked side by side. Each node of the copy is given the blocks
 * that the plan requires, and inference then finds the types of its own. */
#include "spmd/partition.h"

#include "graph/local_node.h"
#include "graph/model.h"
#include "graph/transaction.h"
#include "ops/common.h"
#include "spmd/experts.h"
#include "spmd/reshard_ops.h"
#include "spmd/sizes.h"
#include "spmd/stage_ops.h"

struct partitioner {
    dg_local_node local; /* first, so that its callbacks find the rest */
    const dg_sharding_plan *plan;
    dg_seat seat;
    dg_edit edit;
    dg_pipe pipe;
    dg_size_sources sources;
    dg_arena arena;
    dg_value **produced;  /* by the id of the global value */
    dg_value **resharded; /* by the index of the reshard; NULL until it is needed */
};

static dg_model *model_of(const struct partitioner *p)
{
    return p->plan->graph->model;
}

/* ---- Values ---- */

static dg_value *named_like(dg_value *block, const dg_value *whole)
{
    if (block)
        block->name = whole->name;
    return block;
}

static dg_value *constant_block(struct partitioner *p, const dg_value *whole,
                                const dg_sharding *sharding)
{
    dg_type type = dg_block_type(NULL, &p->seat, &whole->type, sharding);
    dg_box box = dg_block_box(&p->seat, &whole->type, sharding);
    dg_constant *block = dg_shapes_provably_equal(&type, &whole->type)
                             ? whole->constant
                             : dg_constant_block(model_of(p), whole->constant, &type, box.begin);

    return named_like(dg_edit_constant(&p->edit, block), whole);
}

static dg_value *as_produced(struct partitioner *p, const dg_value *whole)
{
    dg_value **block = &p->produced[whole->id];

    if (!*block && whole->constant)
        *block = constant_block(p, whole, &dg_plan_of_value(p->plan, whole)->produced);
    return *block;
}

static dg_value *shape_of(struct partitioner *p, const dg_type *type)
{
    return dg_edit_sizes(&p->edit, &p->sources, type->dims, type->rank);
}

static dg_value *block_for(struct partitioner *p, const dg_node *global, int input);

static dg_step_operands operands_of_step(struct partitioner *p, const dg_reshard *reshard,
                                         const dg_reshard_step *step)
{
    dg_dim n_units = dg_plan_of_value(p->plan, reshard->value)->n_units;
    dg_step_operands operands = {.shape = shape_of(p, &reshard->value->type)};

    if (reshard->is_rebalancing || n_units != 0)
        operands.units = dg_edit_sizes(
            &p->edit, &p->sources,
            reshard->is_rebalancing ? reshard->n_units : (dg_dim[]){n_units, n_units}, 2);
    if (step->kind == DG_STEP_DISPATCH || step->kind == DG_STEP_COMBINE) {
        operands.choices = block_for(p, reshard->layer->of.routing, DG_ROUTING_CHOICES);
        operands.n_experts = reshard->layer->of.n_experts;
    }
    return operands;
}

static dg_value *take_step(struct partitioner *p, const dg_reshard *reshard, dg_value *block,
                           const dg_reshard_step *step)
{
    const dg_value *whole = reshard->value;

    if (whole->constant && block->constant && step->kind == DG_STEP_CUT)
        return constant_block(p, whole, &step->after);

    dg_step_operands operands = operands_of_step(p, reshard, step);
    operands.block = block;
    block = named_like(dg_edit_reshard_step(&p->edit, &p->seat, step, &operands), whole);
    return named_like(
        dg_edit_as_dtype(&p->edit, block, dg_block_dtype(p->plan, whole, &step->after)), whole);
}

/* `reshard` may be NULL. Its result is shared by all who need it. */
static dg_value *after_reshard(struct partitioner *p, dg_value *block, const dg_reshard *reshard)
{
    if (!reshard)
        return block;
    if (!p->resharded[reshard->index]) {
        dg_reshard_steps steps = dg_steps_of_reshard(&p->plan->mesh, reshard);
        for (int i = 0; block && i < steps.count; i++)
            block = take_step(p, reshard, block, &steps.at[i]);
        p->resharded[reshard->index] = block;
    }
    return p->resharded[reshard->index];
}

static dg_value *as_required(struct partitioner *p, const dg_value *whole,
                             const dg_reshard *from_held)
{
    const dg_reshard *to_held = dg_plan_of_value(p->plan, whole)->to_held;
    return after_reshard(p, after_reshard(p, as_produced(p, whole), to_held), from_held);
}

static void record(struct partitioner *p, const dg_value *whole, dg_value *block)
{
    const dg_sharding *sharding = &dg_plan_of_value(p->plan, whole)->produced;

    p->produced[whole->id] = block;
    dg_edit_require_memory(&p->edit,
                           dg_offer_size_source(&p->sources, block, &whole->type, sharding));
}

/* ---- The operators' hooks ---- */

static dg_part part_of(const dg_local_node *local, int input, int axis)
{
    const struct partitioner *p = (const struct partitioner *)local;
    const dg_node_plan *plan = dg_plan_of_node(p->plan, local->global);
    int8_t m = plan->required[input].dims_mapping[axis];

    if (m == DG_UNCUT || dg_has_bit(plan->own_tokens_only, m))
        return (dg_part){0, 1};
    return (dg_part){dg_mesh_coordinate(&p->seat.mesh, p->seat.rank, m), p->seat.mesh.sizes[m]};
}

static dg_value *sizes(const dg_local_node *local, const dg_dim *dims, int count)
{
    return dg_edit_sizes(local->edit, &((const struct partitioner *)local)->sources, dims, count);
}

static bool is_first_along(const dg_seat *seat, unsigned mesh_axes)
{
    for (int m = 0; m < seat->mesh.n_axes; m++) {
        if ((mesh_axes & 1U << m) && dg_mesh_coordinate(&seat->mesh, seat->rank, m) != 0)
            return false;
    }
    return true;
}

static dg_dim count_units_produced(const struct partitioner *p, const dg_node *global)
{
    const dg_reshard *rebalancing = dg_plan_of_node(p->plan, global)->rebalancing;
    const dg_value *y = global->outputs[0];

    return rebalancing && rebalancing->value == y ? rebalancing->n_units[0]
                                                  : dg_plan_of_value(p->plan, y)->n_units;
}

/* `block` is of the node's operand `whole`. */
static dg_value *rebalanced(struct partitioner *p, const dg_value *whole, dg_value *block)
{
    const dg_reshard *rebalancing = dg_plan_of_node(p->plan, p->local.global)->rebalancing;
    return rebalancing && rebalancing->value == whole ? after_reshard(p, block, rebalancing)
                                                      : block;
}

static void call_hook(struct partitioner *p)
{
    dg_local_node *local = &p->local;
    const dg_sharding_def *def = local->global->op->sharding;
    const dg_value *y = local->global->outputs[0];
    const dg_sharding *produced = &dg_plan_of_value(p->plan, y)->produced;

    if (!def || !def->localise || local->rule->is_fallback || p->edit.status != DG_OK)
        return;
    local->out = dg_block_type_in_units(model_of(p)->symbols, &p->seat, &y->type, produced,
                                        count_units_produced(p, local->global));
    local->out.dtype = dg_block_dtype(p->plan, y, produced);
    local->is_partial = produced->partial != 0;
    local->is_first_of_partial = is_first_along(&p->seat, produced->partial);
    def->localise(local);
}

/* ---- Nodes ---- */

static dg_value *block_for(struct partitioner *p, const dg_node *global, int input)
{
    const dg_node_plan *plan = dg_plan_of_node(p->plan, global);
    const dg_value *whole = dg_input(global, input);

    if (!whole)
        return NULL;
    if (!dg_stage_has(p->plan, p->pipe.stage, whole)) /* only its type is read: any block will do */
        return dg_edit_tensor(&p->edit, &(dg_type){whole->type.dtype}, &(max_align_t){0});
    if (plan->rule.in[input].role == DG_OPERAND_TYPE_ONLY)
        return dg_edit_as_dtype(&p->edit, as_produced(p, whole), whole->type.dtype);

    /* A node gives wider parts by reading wider operands. */
    const dg_value *y = global->outputs[0];
    dg_value *block = as_required(p, whole, plan->reshards[input]);
    if (whole->type.dtype != y->type.dtype)
        return block;
    return dg_edit_as_dtype(&p->edit, block, dg_plan_of_value(p->plan, y)->part_dtype);
}

static void localise_node(struct partitioner *p, const dg_node *global, dg_node *node)
{
    dg_edit *edit = &p->edit;
    dg_local_node *local = &p->local;

    edit->cursor = node;
    *local = (dg_local_node){
        edit,          global, node, &dg_plan_of_node(p->plan, global)->rule, .part_of = part_of,
        .sizes = sizes};
    local->in = dg_arena_alloc(&p->arena, (size_t)dg_input_slots(node), sizeof(dg_value *));
    if (!dg_edit_require_memory(edit, local->in))
        return;

    for (int i = 0; i < node->n_inputs; i++)
        local->in[i] = rebalanced(p, dg_input(global, i), block_for(p, global, i));
    call_hook(p);
    local->result = rebalanced(p, global->outputs[0], local->result);
    if (local->result && local->result->producer)
        dg_edit_move_control_edges(edit, node, local->result->producer);
    for (int i = 0; !local->result && i < node->n_inputs; i++)
        dg_edit_set_input(edit, node, i, local->in[i]);
    if (dg_edit_settle(edit) != DG_OK)
        return;

    for (int i = 0; i < node->n_outputs; i++) {
        dg_value *block = named_like(local->result, global->outputs[i]);
        record(p, global->outputs[i], block ? block : node->outputs[i]);
    }
    dg_edit_checkpoint(edit);
}

/* ---- Pipeline stages ---- */

static void receive_values(struct partitioner *p)
{
    p->edit.cursor = p->edit.graph->first;
    for (int id = 0; id < p->plan->graph->n_values; id++) {
        const dg_value_plan *entry = &p->plan->values[id];
        if (!entry->value || !dg_stage_sends(p->plan, p->pipe.stage - 1, entry->value))
            continue;

        dg_type type =
            dg_block_type(model_of(p)->symbols, &p->seat, &entry->value->type, &entry->held);
        p->produced[id] = dg_pipe_receive(&p->pipe, entry->value, &type, shape_of(p, &type));
        if (entry->to_held)
            p->resharded[entry->to_held->index] = p->produced[id];
    }
}

static void send_values(struct partitioner *p)
{
    for (int id = 0; id < p->plan->graph->n_values; id++) {
        const dg_value *whole = p->plan->values[id].value;
        if (whole && dg_stage_sends(p->plan, p->pipe.stage, whole))
            dg_pipe_send(&p->pipe, whole, as_required(p, whole, NULL));
    }
}

/* `own` is NULL but in the value's stage. A shape that depends on data goes first. */
static dg_value *broadcast(struct partitioner *p, const dg_value *whole, dg_value *own)
{
    int source = dg_plan_of_value(p->plan, whole)->stage;
    const dg_type list = {DG_INT64, 1, {whole->type.rank}};
    dg_value *shape;

    if (dg_every_stage_knows_shape(p->plan, whole)) {
        shape = shape_of(p, &whole->type);
    } else {
        shape = own ? dg_edit_add(&p->edit, &(dg_node_spec){&dg_op_shape, {own}}) : NULL;
        shape = dg_pipe_broadcast(&p->pipe, whole, source, &list, shape_of(p, &list), shape);
    }
    return dg_pipe_broadcast(&p->pipe, whole, source, &whole->type, shape, own);
}

/* They would keep the other stages' nodes alive, and no result depends on them. */
static void drop_control_edges(dg_graph *graph)
{
    for (dg_node *node = graph->first; node; node = node->next)
        node->runs_after = node->runs_before = (dg_node_list){0};
}

/* ---- The graph ---- */

static void prune_replaced_nodes(dg_edit *edit)
{
    for (dg_node *node = edit->graph->last; node; node = node->previous)
        dg_edit_prune(edit, node);
}

static void localise_input(struct partitioner *p, const dg_value *whole, dg_value *input)
{
    input->type = dg_block_type(model_of(p)->symbols, &p->seat, &whole->type,
                                &dg_plan_of_value(p->plan, whole)->produced);
    if (dg_plan_of_value(p->plan, whole)->is_state && !dg_stage_has(p->plan, p->pipe.stage, whole))
        input->type.dims[input->type.rank - 1] = 0;
    record(p, whole, input);
}

static dg_value *localise_output(struct partitioner *p, int index)
{
    const dg_value *whole = p->plan->graph->outputs[index].use.value;
    int stage = dg_plan_of_value(p->plan, whole)->stage;
    bool is_own = stage == DG_ANY_STAGE || stage == p->pipe.stage;
    dg_value *own = is_own ? as_required(p, whole, p->plan->outputs[index]) : NULL;

    if (dg_output_is_broadcast(p->plan, index))
        return broadcast(p, whole, own);
    return is_own ? own : as_produced(p, dg_state_of_output(p->plan->graph, index));
}

static void localise_graph(struct partitioner *p)
{
    const dg_graph *graph = p->plan->graph;
    dg_edit *edit = &p->edit;
    dg_node *copy = edit->graph->first;

    for (int i = 0; i < graph->n_inputs; i++)
        localise_input(p, graph->inputs[i].value, edit->graph->inputs[i].value);
    if (p->plan->stages)
        drop_control_edges(edit->graph);
    receive_values(p);
    for (const dg_node *node = graph->first; node && edit->status == DG_OK; node = node->next) {
        if (dg_stage_computes(p->plan, p->pipe.stage, node))
            localise_node(p, node, copy);
        copy = copy->next;
    }

    edit->cursor = NULL;
    send_values(p);
    for (int i = 0; i < graph->n_outputs && edit->status == DG_OK; i++) {
        dg_value *whole = localise_output(p, i);
        /* Nothing is rolled back: the copy is of no use after a failure. */
        dg_use_move(&edit->graph->outputs[i].use, whole);
    }
    prune_replaced_nodes(edit);
}

dg_rank_line dg_stage_ranks(const dg_sharding_plan *plan, int rank)
{
    return plan->stages ? dg_line_along(&plan->mesh, rank, plan->stage_axis)
                        : (dg_rank_line){rank, 1, 1};
}

dg_status dg_partition(const dg_sharding_plan *plan, int rank, dg_graph **local, dg_error *err)
{
    struct partitioner p = {.plan = plan, .seat = {plan->mesh, rank}};

    *local = dg_graph_clone(plan->graph);
    p.produced = dg_arena_alloc(&p.arena, (size_t)plan->graph->n_values, sizeof(dg_value *));
    p.resharded = dg_arena_alloc(&p.arena, plan->reshards.count, sizeof(dg_value *));
    p.edit = dg_edit_begin(*local, err);
    p.pipe = (dg_pipe){&p.edit, dg_stage_ranks(plan, rank),
                       plan->stages ? dg_mesh_coordinate(&plan->mesh, rank, plan->stage_axis) : 0};
    p.edit.author = DG_MADE_BY_SHARDING;
    if (dg_edit_require_memory(&p.edit, *local && p.produced && p.resharded))
        localise_graph(&p);

    dg_status status = dg_edit_commit(&p.edit);
    dg_size_sources_free(&p.sources);
    dg_arena_free(&p.arena);
    if (status != DG_OK || dg_graph_verify(*local, err) != DG_OK ||
        dg_graph_sort(*local, DG_DATA_EDGES, err) != DG_OK)
        return err->status;
    return dg_graph_infer(*local, err);
}
