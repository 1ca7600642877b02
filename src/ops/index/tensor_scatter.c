/* TensorScatter: writes new tokens into a cache of fixed length. */
#include "ops/movement.h"

#include <string.h>

enum { CACHE, UPDATE, STARTS };

static bool is_circular(const dg_node *node)
{
    return strcmp(dg_attr_string(node, "mode"), "circular") == 0;
}

static dg_status scatter_infer(const dg_infer *infer)
{
    const dg_type *cache = infer->in[CACHE].type, *update = infer->in[UPDATE].type;
    const char *mode = dg_attr_string(infer->node, "mode");
    dg_type fitting = *cache;
    int axis;

    if (!is_circular(infer->node) && strcmp(mode, "linear") != 0)
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED,
                             "mode \"%s\" is neither \"linear\" nor \"circular\"", mode);
    if (cache->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (dg_resolve_axis(infer, dg_attr_int(infer->node, "axis"), cache->rank, &axis) != DG_OK)
        return infer->err->status;
    if (axis == 0)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "axis must not be 0, which is the batch");

    fitting.dims[axis] = DG_DIM_UNKNOWN;
    if (dg_require_shape(infer, UPDATE, fitting.rank, fitting.dims) != DG_OK ||
        dg_require_shape(infer, STARTS, 1, cache->dims) != DG_OK)
        return infer->err->status;
    if (update->rank == cache->rank &&
        dg_dims_provably_differ(update->dims[axis], cache->dims[axis]) &&
        update->dims[axis] > cache->dims[axis])
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "an update of length %" PRId64 " does not fit a cache of %" PRId64,
                             update->dims[axis], cache->dims[axis]);
    return dg_infer_like_input(infer);
}

/* Writes `count` tokens of one sequence, from token `first` of the update to `position`. */
static void write_tokens(const dg_run *run, int axis, int64_t sequence, int64_t first,
                         int64_t position, int64_t count)
{
    const dg_tensor *cache = run->out[0], *update = run->in[UPDATE];
    dg_copy copy = dg_copy_filling(cache, update->data);
    dg_walk_axis *axes = copy.walk.axes;

    dg_walk_set_dense(&copy.walk, DG_COPY_FROM, &update->type);
    axes[0].extent = 1;
    axes[axis].extent = count;
    copy.to_offset =
        sequence * axes[0].strides[DG_COPY_TO] + position * axes[axis].strides[DG_COPY_TO];
    copy.from_offset =
        sequence * axes[0].strides[DG_COPY_FROM] + first * axes[axis].strides[DG_COPY_FROM];
    dg_copy_strided(&run->machine->team, &copy);
}

static dg_status scatter_reference(const dg_run *run)
{
    const dg_tensor *past = run->in[CACHE];
    const int64_t *starts = run->in[STARTS] ? run->in[STARTS]->data : NULL;
    int axis = dg_wrap_axis(dg_attr_int(run->node, "axis"), past->type.rank);
    int64_t capacity = past->type.dims[axis], length = run->in[UPDATE]->type.dims[axis];

    if (run->out[0]->data != past->data) {
        dg_copy copy = dg_copy_filling(run->out[0], past->data);
        dg_walk_set_dense(&copy.walk, DG_COPY_FROM, &past->type);
        dg_copy_strided(&run->machine->team, &copy);
    }
    for (int64_t sequence = 0; sequence < past->type.dims[0]; sequence++) {
        int64_t start = starts ? starts[sequence] : 0;
        if (is_circular(run->node))
            start = (start % capacity + capacity) % capacity;
        else if (start < 0 || start > capacity - length)
            return dg_run_fail(run, DG_ERR_VALUE,
                               "%" PRId64 " tokens at write index %" PRId64
                               " do not fit a cache of %" PRId64,
                               length, start, capacity);

        int64_t before_end = dg_min(length, capacity - start);
        write_tokens(run, axis, sequence, 0, start, before_end);
        write_tokens(run, axis, sequence, before_end, 0, length - before_end);
    }
    return DG_OK;
}

static void count_work(const dg_run *run, dg_work *work)
{
    if (run->out[0]->data == run->in[CACHE]->data)
        work->bytes += (double)dg_type_bytes(&run->in[UPDATE]->type) -
                       2 * (double)dg_type_bytes(&run->in[CACHE]->type);
}

static void build_rule(dg_sharding_rule *rule)
{
    dg_build_axis_rule(rule);
    dg_name_axes(&rule->in[UPDATE], rule->own_axes);
    if (dg_input(rule->node, STARTS))
        dg_name_axes(&rule->in[STARTS], 0);
}

static const dg_sharding_def sharding = {
    .summary = "abc,a1c,a -> a1c. The axis of the tokens is whole.",
    .own_axes = "written",
    .build = build_rule,
    .depends_on = {"axis"},
};

const dg_op_def dg_op_tensor_scatter = {
    .name = "TensorScatter",
    .summary = "Writes an update into each sequence of a cache, from its own index on",
    .since_opset = 24,
    .inputs = {{"past_cache", DG_TYPES_BYTES, 'T'},
               {"update", DG_TYPES_BYTES, 'T'},
               {"write_indices", DG_TYPE(DG_INT64), .flags = DG_OPTIONAL}},
    .outputs = {{"present_cache", DG_TYPES_BYTES, .flags = DG_MAY_REUSE_0}},
    .attrs = {{DG_INT("axis", -2)}, {DG_STRING("mode", "linear")}},
    .sharding = &sharding,
    .infer = scatter_infer,
    .reference = scatter_reference,
    .count_work = count_work,
};
