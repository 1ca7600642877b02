#include "spmd/reshard_ops.h"

#include "comm/tokens.h"
#include "graph/model.h"
#include "ops/movement.h"

#include <string.h>

enum { BLOCK, SHAPE, UNITS, CHOICES };
enum { BEFORE, AFTER };

dg_type dg_block_type(dg_symbols *symbols, const dg_seat *seat, const dg_type *whole,
                      const dg_sharding *sharding)
{
    dg_type type = *whole;

    for (int axis = 0; axis < sharding->rank; axis++) {
        int8_t m = sharding->dims_mapping[axis];
        if (m != DG_UNCUT)
            type.dims[axis] = dg_dim_block(symbols, whole->dims[axis], seat->mesh.sizes[m],
                                           dg_mesh_coordinate(&seat->mesh, seat->rank, m));
    }
    return type;
}

dg_type dg_block_type_in_units(dg_symbols *symbols, const dg_seat *seat, const dg_type *whole,
                               const dg_sharding *sharding, dg_dim n_units)
{
    dg_type type = dg_block_type(symbols, seat, whole, sharding);
    int8_t m = sharding->dims_mapping[0];

    if (n_units != 0 && m != DG_UNCUT)
        type.dims[0] = dg_block_of_units(symbols, whole->dims[0], n_units, seat->mesh.sizes[m],
                                         dg_mesh_coordinate(&seat->mesh, seat->rank, m));
    return type;
}

static dg_box box_of_rank(const dg_mesh *mesh, int rank, const dg_type *whole,
                          const dg_sharding *sharding, int64_t n_units)
{
    dg_box box = {0};

    for (int axis = 0; axis < sharding->rank; axis++) {
        int8_t m = sharding->dims_mapping[axis];
        dg_block_bounds block = {0, whole->dims[axis]};
        if (m != DG_UNCUT)
            block = dg_bounds_of_units(block.end, axis == 0 && n_units ? n_units : block.end,
                                       mesh->sizes[m], dg_mesh_coordinate(mesh, rank, m));
        box.begin[axis] = block.begin;
        box.end[axis] = block.end;
    }
    return box;
}

dg_box dg_block_box(const dg_seat *seat, const dg_type *whole, const dg_sharding *sharding)
{
    return box_of_rank(&seat->mesh, seat->rank, whole, sharding, 0);
}

dg_rank_line dg_line_along(const dg_mesh *mesh, int rank, int mesh_axis)
{
    int stride = 1;

    for (int inner = mesh_axis + 1; inner < mesh->n_axes; inner++)
        stride *= mesh->sizes[inner];
    return (dg_rank_line){rank - stride * dg_mesh_coordinate(mesh, rank, mesh_axis), stride,
                          mesh->sizes[mesh_axis]};
}

/* ---- Attributes ---- */

static dg_seat seat_of(const dg_node *node)
{
    const dg_attr *sizes = dg_get_attr(node, "mesh");
    dg_seat seat = {{sizes->count}, (int)dg_attr_int(node, "rank")};

    for (int m = 0; m < sizes->count; m++)
        seat.mesh.sizes[m] = (int)sizes->ints[m];
    return seat;
}

static dg_sharding sharding_of(const dg_node *node, const char *name)
{
    const dg_attr *mapping = dg_get_attr(node, name);
    dg_sharding sharding = {mapping->count};

    for (int axis = 0; axis < mapping->count; axis++)
        sharding.dims_mapping[axis] = (int8_t)mapping->ints[axis];
    return sharding;
}

/* ---- Inference ---- */

static dg_dim units_of(const dg_infer *infer, int when)
{
    return infer->in[UNITS].type ? dg_operand_int(infer, UNITS, when) : 0;
}

static dg_status step_infer(const dg_infer *infer)
{
    const dg_type *x = infer->in[BLOCK].type;
    dg_seat seat = seat_of(infer->node);
    dg_sharding from = sharding_of(infer->node, "from"), to = sharding_of(infer->node, "to");
    dg_type whole = dg_type_of_rank(x->dtype, from.rank);

    for (int axis = 0; axis < whole.rank; axis++)
        whole.dims[axis] = dg_operand_int(infer, SHAPE, axis);

    dg_type held =
        dg_block_type_in_units(infer->symbols, &seat, &whole, &from, units_of(infer, BEFORE));
    if (dg_shapes_provably_differ(x, &held))
        return dg_infer_fail(
            infer, DG_ERR_SHAPE, "this rank's block has shape %s, but was planned as %s of %s",
            dg_shape_text(infer->symbols, x).text, dg_shape_text(infer->symbols, &held).text,
            dg_shape_text(infer->symbols, &whole).text);
    infer->out[0].type =
        dg_block_type_in_units(infer->symbols, &seat, &whole, &to, units_of(infer, AFTER));
    return DG_OK;
}

/* ---- Execution ---- */

static dg_type whole_type(const dg_run *run)
{
    const dg_tensor *block = run->in[BLOCK];
    return dg_type_make(block->type.dtype, block->type.rank, run->in[SHAPE]->data);
}

/* All that decides the sizes of the messages. Ranks that differ in it would wait for ever. */
static uint32_t purpose_of(const dg_node *node, const dg_type *whole)
{
    static const char *const lists[] = {"mesh", "along", "from", "to"};
    const int64_t kinds[] = {whole->dtype, dg_attr_int(node, "combine")};
    uint32_t hash =
        dg_mix_purpose(dg_mix_purpose(0, kinds, DG_COUNT(kinds)), whole->dims, whole->rank);

    for (size_t i = 0; i < DG_COUNT(lists); i++)
        hash = dg_mix_purpose(hash, dg_get_attr(node, lists[i])->ints,
                              dg_get_attr(node, lists[i])->count);
    return hash;
}

/* The group is the ranks that differ from this one only along these mesh axes, row-major. */
static int rank_of_member(const dg_seat *seat, const dg_attr *along, int member)
{
    int rank = seat->rank;

    for (int i = along->count - 1; i >= 0; i--) {
        int m = (int)along->ints[i];
        rank = dg_rank_in_line(dg_line_along(&seat->mesh, rank, m), member % seat->mesh.sizes[m]);
        member /= seat->mesh.sizes[m];
    }
    return rank;
}

static dg_status describe(const dg_run *run, dg_redistribution *job)
{
    const dg_node *node = run->node;
    bool is_collective = node->op->flags & DG_OP_COLLECTIVE;
    const dg_attr *along = is_collective ? dg_get_attr(node, "along") : &(const dg_attr){0};
    dg_seat seat = seat_of(node);
    dg_sharding from = sharding_of(node, "from"), to = sharding_of(node, "to");
    dg_type whole = whole_type(run);
    const int64_t *units = run->in[UNITS] ? run->in[UNITS]->data : (const int64_t[]){0, 0};

    *job = (dg_redistribution){
        .ranks = is_collective ? node->graph->model->ranks : NULL,
        .purpose = purpose_of(node, &whole),
        .n_members = 1,
        .dtype = whole.dtype,
        .n_axes = whole.rank,
        .in = run->in[BLOCK]->data,
        .out = run->out[0]->data,
        .reduces = dg_attr_int(node, "combine") != DG_PARTIAL_NONE,
    };
    for (int i = 0; i < along->count; i++)
        job->n_members *= seat.mesh.sizes[along->ints[i]];
    job->members = dg_run_scratch(run, (size_t)job->n_members * sizeof *job->members);
    if (!job->members)
        return run->err->status;

    for (int i = 0; i < job->n_members; i++) {
        int rank = rank_of_member(&seat, along, i);
        job->members[i] =
            (dg_member){rank, box_of_rank(&seat.mesh, rank, &whole, &from, units[BEFORE]),
                        box_of_rank(&seat.mesh, rank, &whole, &to, units[AFTER])};
        if (rank == seat.rank)
            job->self = i;
    }
    return DG_OK;
}

typedef dg_status driver_fn(const dg_machine *machine, const dg_redistribution *job, dg_error *err);

static dg_status execute(const dg_run *run, driver_fn *driver)
{
    static const dg_function functions[] = {
        [DG_PARTIAL_SUM] = DG_FN_ADD,
        [DG_PARTIAL_MAX] = DG_FN_MAX,
        [DG_PARTIAL_MIN] = DG_FN_MIN,
        [DG_PARTIAL_PRODUCT] = DG_FN_MUL,
    };
    dg_redistribution job;

    if (describe(run, &job) != DG_OK)
        return run->err->status;
    job.combine = functions[dg_attr_int(run->node, "combine")];
    return driver(run->machine, &job, run->err);
}

static dg_status redistribute(const dg_run *run)
{
    return execute(run, dg_redistribute);
}

static dg_status all_reduce(const dg_run *run)
{
    return execute(run, dg_all_reduce);
}

static dg_status exchange_tokens(const dg_run *run)
{
    const dg_tensor *experts = run->in[CHOICES];
    dg_token_choices choices = {experts->data, experts->type.dims[1],
                                dg_attr_int(run->node, "experts")};
    dg_redistribution job;

    if (describe(run, &job) != DG_OK)
        return run->err->status;
    return dg_exchange_tokens(run->machine, &job, &choices, run->err);
}

static dg_status pad(const dg_run *run)
{
    memset(run->out[0]->data, 0, dg_type_bytes(&run->out[0]->type));
    return redistribute(run);
}

static dg_status keep_first(const dg_run *run)
{
    dg_seat seat = seat_of(run->node);
    int mesh_axis = (int)dg_get_attr(run->node, "along")->ints[0];

    if (dg_mesh_coordinate(&seat.mesh, seat.rank, mesh_axis) == 0)
        return redistribute(run);
    memset(run->out[0]->data, 0, dg_type_bytes(&run->out[0]->type));
    return DG_OK;
}

// clang-format off
#define STEP(op_name, function, op_flags)                                                          \
    {                                                                                              \
        .name = (op_name),                                                                         \
        .domain = DG_DOMAIN_CPU,                                                                   \
        .inputs = DG_PORTS({"block", DG_TYPES_ALL}, {"shape", DG_TYPE(DG_INT64)},                  \
                           {"units", DG_TYPE(DG_INT64), .flags = DG_OPTIONAL},                     \
                           {"choices", DG_TYPE(DG_INT32), .flags = DG_OPTIONAL}),                  \
        .outputs = DG_PORTS({"resharded", DG_TYPES_ALL}),                                          \
        .attrs = DG_ATTRS({DG_INTS("mesh", NULL, 0)}, {DG_INT("rank", 0)},                         \
                          {DG_INTS("along", NULL, 0)}, {DG_INTS("from", NULL, 0)},                 \
                          {DG_INTS("to", NULL, 0)}, {DG_INT("combine", 0)},                        \
                          {DG_INT("experts", 0)}),                                                 \
        .flags = (op_flags),                                                                       \
        .infer = step_infer,                                                                       \
        .reference = (function),                                                                   \
    }
// clang-format on

static const dg_op_def step_ops[DG_N_STEP_KINDS] = {
    [DG_STEP_CUT] = STEP("OwnBlock", redistribute, 0),
    [DG_STEP_REDUCE_SCATTER] = STEP("ReduceScatter", redistribute, DG_OP_COLLECTIVE),
    [DG_STEP_ALL_TO_ALL] = STEP("AllToAll", redistribute, DG_OP_COLLECTIVE),
    [DG_STEP_SWAP] = STEP("SwapMeshAxes", redistribute, DG_OP_COLLECTIVE),
    [DG_STEP_ALL_REDUCE] = STEP("AllReduce", all_reduce, DG_OP_COLLECTIVE),
    [DG_STEP_ALL_GATHER] = STEP("AllGather", redistribute, DG_OP_COLLECTIVE),
    [DG_STEP_PAD] = STEP("PadWithZeros", pad, 0),
    [DG_STEP_KEEP_FIRST] = STEP("KeepFirst", keep_first, 0),
    [DG_STEP_DISPATCH] = STEP("DispatchTokens", exchange_tokens, DG_OP_COLLECTIVE),
    [DG_STEP_COMBINE] = STEP("CombineTokens", exchange_tokens, DG_OP_COLLECTIVE),
    [DG_STEP_REBALANCE] = STEP("Rebalance", redistribute, DG_OP_COLLECTIVE),
};

dg_value *dg_edit_reshard_step(dg_edit *edit, const dg_seat *seat, const dg_reshard_step *step,
                               const dg_step_operands *operands)
{
    const int64_t along[] = {step->mesh_axis, step->other_mesh_axis};
    int64_t sizes[DG_MAX_MESH_AXES], from[DG_MAX_RANK], to[DG_MAX_RANK];
    bool reduces = step->before.partial & ~step->after.partial;
    int rank = step->before.rank;

    for (int m = 0; m < seat->mesh.n_axes; m++)
        sizes[m] = seat->mesh.sizes[m];
    for (int axis = 0; axis < rank; axis++) {
        from[axis] = (int64_t)step->before.dims_mapping[axis];
        to[axis] = (int64_t)step->after.dims_mapping[axis];
    }

    dg_node_spec spec = {
        .op = &step_ops[step->kind],
        .in = {operands->block, operands->shape, operands->units, operands->choices},
        .attrs = {DG_INTS("mesh", sizes, seat->mesh.n_axes), DG_INT("rank", seat->rank),
                  DG_INTS("along", along, step->other_mesh_axis < 0 ? 1 : 2),
                  DG_INTS("from", from, rank), DG_INTS("to", to, rank),
                  DG_INT("combine", reduces ? step->before.kind : DG_PARTIAL_NONE),
                  DG_INT(operands->choices ? "experts" : NULL, operands->n_experts)},
    };
    return dg_edit_add(edit, &spec);
}
