/* ONNX's TensorScatter and CANN's Scatter: they write new tokens into a cache of fixed length. */
#include "ops/index/tensor_scatter.h"

#include "ops/movement.h"
#include "tensor/element.h"

#include <string.h>

enum { CACHE, UPDATE, STARTS }; /* of TensorScatter */

/* ---- Inference ---- */

/* The update must be shaped like the cache of input 0, but for the axis and `n_sequences`. */
static dg_status infer_updated(const dg_infer *infer, int input, dg_dim n_sequences)
{
    const dg_type *cache = infer->in[CACHE].type, *update = infer->in[input].type;
    dg_type fitting = *cache;
    int axis;

    if (dg_resolve_axis(infer, dg_attr_int(infer->node, "axis"), cache->rank, &axis) != DG_OK)
        return infer->err->status;
    if (axis == 0)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "axis must not be 0, which is the batch");

    fitting.dims[0] = n_sequences;
    fitting.dims[axis] = DG_DIM_UNKNOWN;
    if (dg_require_shape(infer, input, fitting.rank, fitting.dims) != DG_OK)
        return infer->err->status;
    if (update->rank == cache->rank &&
        dg_dims_provably_differ(update->dims[axis], cache->dims[axis]) &&
        update->dims[axis] > cache->dims[axis])
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "an update of length %" PRId64 " does not fit a cache of %" PRId64,
                             update->dims[axis], cache->dims[axis]);
    return dg_infer_like_input(infer);
}

static bool is_circular(const dg_node *node)
{
    return node->op == &dg_op_tensor_scatter &&
           strcmp(dg_attr_string(node, "mode"), "circular") == 0;
}

static dg_status tensor_scatter_infer(const dg_infer *infer)
{
    const dg_type *cache = infer->in[CACHE].type;
    const char *mode = dg_attr_string(infer->node, "mode");

    if (!is_circular(infer->node) && strcmp(mode, "linear") != 0)
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED,
                             "mode \"%s\" is neither \"linear\" nor \"circular\"", mode);
    if (cache->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (infer_updated(infer, UPDATE, cache->dims[0]) != DG_OK)
        return infer->err->status;
    return dg_require_shape(infer, STARTS, 1, cache->dims);
}

dg_status dg_infer_cache_scatter(const dg_infer *infer)
{
    static const char *const reductions[] = {"update", "none", NULL};
    const dg_type *indices = infer->in[DG_SCATTER_INDICES].type;
    dg_dim pairs[] = {indices->rank > 0 ? indices->dims[0] : DG_DIM_UNKNOWN, 2};

    if (dg_check_choice(infer, "reduce", reductions) != DG_OK ||
        dg_require_shape(infer, DG_SCATTER_INDICES, indices->rank > 1 ? 2 : 1, pairs) != DG_OK)
        return infer->err->status;
    if (infer->in[CACHE].type->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    return infer_updated(infer, DG_SCATTER_UPDATE, pairs[0]);
}

/* ---- Execution ---- */

struct place {
    int64_t sequence, token;
};

static void write_tokens(const dg_run *run, int axis, const dg_tensor *update, struct place from,
                         const dg_tensor *cache, struct place to, int64_t count)
{
    dg_copy copy = dg_copy_filling(cache, update->data);
    dg_walk_axis *axes = copy.walk.axes;

    dg_walk_set_dense(&copy.walk, DG_COPY_FROM, &update->type);
    axes[0].extent = 1;
    axes[axis].extent = count;
    copy.to_offset =
        to.sequence * axes[0].strides[DG_COPY_TO] + to.token * axes[axis].strides[DG_COPY_TO];
    copy.from_offset = from.sequence * axes[0].strides[DG_COPY_FROM] +
                       from.token * axes[axis].strides[DG_COPY_FROM];
    dg_copy_strided(&run->machine->team, &copy);
}

/* Where one of the update's sequences starts in the cache. */
static struct place place_of(const dg_tensor *indices, int64_t sequence)
{
    if (!indices)
        return (struct place){sequence, 0};

    dg_dtype dtype = indices->type.dtype;
    if (indices->type.rank == 1)
        return (struct place){sequence, dg_load_int(dtype, indices->data, sequence)};
    return (struct place){dg_load_int(dtype, indices->data, 2 * sequence),
                          dg_load_int(dtype, indices->data, 2 * sequence + 1)};
}

dg_status dg_scatter_tokens(const dg_run *run, const dg_tensor *past, const dg_tensor *indices,
                            const dg_tensor *update, int axis, const dg_tensor *present)
{
    int64_t capacity = past->type.dims[axis], length = update->type.dims[axis];

    if (present->data != past->data) {
        dg_copy copy = dg_copy_filling(present, past->data);
        dg_walk_set_dense(&copy.walk, DG_COPY_FROM, &past->type);
        dg_copy_strided(&run->machine->team, &copy);
    }
    for (int64_t sequence = 0; sequence < update->type.dims[0]; sequence++) {
        struct place to = place_of(indices, sequence);
        if (to.sequence < 0 || to.sequence >= past->type.dims[0])
            return dg_run_fail(run, DG_ERR_VALUE,
                               "there is no sequence %" PRId64 " in a cache of %" PRId64,
                               to.sequence, past->type.dims[0]);
        if (is_circular(run->node))
            to.token = (to.token % capacity + capacity) % capacity;
        else if (to.token < 0 || to.token > capacity - length)
            return dg_run_fail(run, DG_ERR_VALUE,
                               "%" PRId64 " tokens at write index %" PRId64
                               " do not fit a cache of %" PRId64,
                               length, to.token, capacity);

        int64_t before_end = dg_min(length, capacity - to.token);
        write_tokens(run, axis, update, (struct place){sequence, 0}, present, to, before_end);
        write_tokens(run, axis, update, (struct place){sequence, before_end}, present,
                     (struct place){to.sequence, 0}, length - before_end);
    }
    return DG_OK;
}

static dg_status scatter_inputs(const dg_run *run, int indices, int update)
{
    const dg_tensor *past = run->in[CACHE];
    int axis = dg_wrap_axis(dg_attr_int(run->node, "axis"), past->type.rank);

    return dg_scatter_tokens(run, past, run->in[indices], run->in[update], axis, run->out[0]);
}

static dg_status tensor_scatter_reference(const dg_run *run)
{
    return scatter_inputs(run, STARTS, UPDATE);
}

static dg_status cache_scatter_reference(const dg_run *run)
{
    return scatter_inputs(run, DG_SCATTER_INDICES, DG_SCATTER_UPDATE);
}

void dg_count_cache_update(const dg_run *run, dg_work *work)
{
    const dg_type *cache = &run->in[CACHE]->type;
    int update = run->node->op == &dg_op_tensor_scatter ? UPDATE : DG_SCATTER_UPDATE;

    if (run->out[0]->data == run->in[CACHE]->data)
        work->bytes += (double)dg_dtype_bytes(cache->dtype, dg_type_count(&run->in[update]->type)) -
                       2 * (double)dg_type_bytes(cache);
}

/* ---- Sharding ---- */

static void build_rule(dg_sharding_rule *rule)
{
    dg_build_axis_rule(rule);
    dg_name_axes(&rule->in[UPDATE], rule->own_axes);
    if (dg_input(rule->node, STARTS))
        dg_name_axes(&rule->in[STARTS], 0);
}

void dg_build_cache_scatter_rule(dg_sharding_rule *rule)
{
    const dg_type *indices = rule->in[DG_SCATTER_INDICES].type;

    dg_build_axis_rule(rule);
    dg_name_axes(&rule->in[DG_SCATTER_UPDATE], rule->own_axes);
    dg_spell_axes(&rule->in[DG_SCATTER_INDICES], 0, "a");
    if (indices->rank != 1 || !dg_dims_provably_equal(indices->dims[0], rule->in->type->dims[0]))
        dg_rule_pin(rule, 'a');
}

static const dg_sharding_def sharding = {
    .summary = "abc,a1c,a -> a1c. The axis of the tokens is whole.",
    .own_axes = "written",
    .build = build_rule,
    .depends_on = {"axis"},
};

static const dg_sharding_def cache_scatter_sharding = {
    .summary = "abc,a,a1c -> a1c. The axis of the tokens is whole, and so is the batch unless each "
               "sequence has an update of its own.",
    .own_axes = "written",
    .build = dg_build_cache_scatter_rule,
    .depends_on = {"axis"},
};

const dg_op_def dg_op_tensor_scatter = {
    .name = "TensorScatter",
    .summary =
        "Writes an update into each sequence of a KV cache, starting at that sequence's index",
    .since_opset = 24,
    .inputs = DG_PORTS({"past_cache", DG_TYPES_BYTES, 'T'}, {"update", DG_TYPES_BYTES, 'T'},
                       {"write_indices", DG_TYPE(DG_INT64), .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"present_cache", DG_TYPES_BYTES, .flags = DG_MAY_REUSE_0}),
    .attrs = DG_ATTRS({DG_INT("axis", -2)}, {DG_STRING("mode", "linear")}),
    .sharding = &sharding,
    .infer = tensor_scatter_infer,
    .reference = tensor_scatter_reference,
    .count_work = dg_count_cache_update,
};

const dg_op_def dg_op_cache_scatter = {
    .name = "Scatter",
    .domain = DG_DOMAIN_DOUGONG,
    .summary = "CANN's Scatter, which writes updates into sequences of a KV cache, each starting "
               "at its own index",
    .since_opset = 1,
    .inputs = DG_PORTS({"var", DG_TYPES_BYTES, 'T'}, {"indices", DG_TYPES_INDEX},
                       {"updates", DG_TYPES_BYTES, 'T'}),
    .outputs = DG_PORTS({"y", DG_TYPES_BYTES, .flags = DG_MAY_REUSE_0}),
    .attrs = DG_ATTRS({DG_STRING("reduce", "update")}, {DG_INT("axis", -1)}),
    .sharding = &cache_scatter_sharding,
    .infer = dg_infer_cache_scatter,
    .reference = cache_scatter_reference,
    .count_work = dg_count_cache_update,
};
