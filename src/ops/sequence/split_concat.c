/* SplitToSequence and ConcatFromSequence: a whole, and the sequence of its parts along an axis. */
#include "ops/sequence/sequence.h"

#include "tensor/element.h"

enum { WHOLE, SPLIT };

/* ---- SplitToSequence ---- */

/* ONNX ignores keepdims beside a split. But torch writes `unbind` with a split of 1, and ONNX
 * Runtime reads it so. */
bool dg_split_drops_axis(const dg_node *node, const dg_type *split, dg_dim size)
{
    return !dg_attr_int(node, "keepdims") && (!split || (split->rank == 0 && size == 1));
}

static dg_status split_infer(const dg_infer *infer)
{
    const dg_type *whole = infer->in[WHOLE].type, *split = infer->in[SPLIT].type;
    dg_dim size = split && split->rank == 0 ? dg_operand_int(infer, SPLIT, 0) : DG_DIM_UNKNOWN;
    bool may_drop = !dg_attr_int(infer->node, "keepdims") && split && split->rank < 1 &&
                    !dg_dim_is_number(size);
    int rank = may_drop ? DG_RANK_UNKNOWN : whole->rank;

    if (dg_check_list(infer, SPLIT) != DG_OK || dg_infer_along_axis(infer) != DG_OK)
        return infer->err->status;
    if (dg_dim_is_number(size) && size < 1)
        return dg_infer_fail(infer, DG_ERR_VALUE, "split must be positive, not %" PRId64, size);
    if (rank != DG_RANK_UNKNOWN && dg_split_drops_axis(infer->node, split, size))
        rank--;
    infer->out[0].type = dg_container_type(DG_SEQUENCE, whole->dtype, rank);
    return DG_OK;
}

static int64_t listed_size(const dg_tensor *split, int64_t index)
{
    return dg_load_int(split->type.dtype, split->data, index);
}

static dg_status check_sizes(const dg_run *run, int axis)
{
    const dg_tensor *split = run->in[SPLIT];
    int64_t extent = run->in[WHOLE]->type.dims[axis], left = extent;

    for (int64_t i = 0; left >= 0 && i < split->type.dims[0]; i++) {
        int64_t size = listed_size(split, i);
        if (size < 0)
            return dg_run_fail(run, DG_ERR_VALUE, "part %" PRId64 " has the negative size %" PRId64,
                               i, size);
        left -= size;
    }
    if (left != 0)
        return dg_run_fail(run, DG_ERR_SHAPE,
                           "the parts do not add up to the size of axis %d, which is %" PRId64,
                           axis, extent);
    return DG_OK;
}

static int split_axis(const dg_run *run)
{
    return dg_wrap_axis(dg_attr_int(run->node, "axis"), run->in[WHOLE]->type.rank);
}

static dg_type part_type(const dg_run *run, int axis, int64_t size, int64_t length)
{
    const dg_tensor *split = run->in[SPLIT];
    dg_type part = run->in[WHOLE]->type;

    part.dims[axis] = length;
    if (dg_split_drops_axis(run->node, split ? &split->type : NULL, size))
        memmove(part.dims + axis, part.dims + axis + 1,
                (size_t)(--part.rank - axis) * sizeof(dg_dim));
    return part;
}

/* One of equal parts that lie one after the other. */
static dg_tensor dense_part_at(const dg_run *run, int64_t size, int64_t index)
{
    const dg_type *whole = &run->in[WHOLE]->type;
    int axis = split_axis(run);
    int64_t start = index * size * dg_type_count_axes(whole, axis + 1, whole->rank);

    return (dg_tensor){part_type(run, axis, size, dg_min(size, whole->dims[axis] - index * size)),
                       (char *)run->in[WHOLE]->data + dg_dtype_bytes(whole->dtype, start)};
}

static dg_status split_reference(const dg_run *run)
{
    const dg_tensor *whole = run->in[WHOLE], *split = run->in[SPLIT];
    int axis = split_axis(run);
    bool is_listed = split && split->type.rank == 1;
    if (is_listed && check_sizes(run, axis) != DG_OK)
        return run->err->status;

    int64_t extent = whole->type.dims[axis];
    int64_t size = split && !is_listed ? listed_size(split, 0) : 1;
    int64_t n_parts = is_listed ? split->type.dims[0] : dg_ceil_div(extent, size);
    if (!is_listed && dg_type_count_axes(&whole->type, 0, axis) == 1)
        return dg_run_give_sequence(run, n_parts, dense_part_at, size);

    dg_collector parts = dg_run_collector(run);
    dg_collector_reserve(&parts, n_parts, dg_type_bytes(&whole->type));
    for (int64_t i = 0, position = 0; i < n_parts && !parts.has_failed; i++) {
        int64_t length = is_listed ? listed_size(split, i) : dg_min(size, extent - position);
        dg_type type = part_type(run, axis, size, length);
        dg_tensor part = {whole->type, dg_collect_room(&parts, &type)};
        part.type.dims[axis] = length; /* `type` may have dropped the axis */
        if (part.data)
            dg_copy_part(&run->machine->team, whole, DG_COPY_FROM, axis, &part, position);
        position += length;
    }
    return dg_run_give_collected(run, 0, &parts);
}

const dg_op_def dg_op_split_to_sequence = {
    .name = "SplitToSequence",
    .summary = "Splits a tensor into a sequence along an axis",
    .since_opset = 11,
    .inputs = DG_PORTS({"input", DG_TYPES_BYTES}, {"split", DG_TYPES_INDEX, .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"output_sequence", DG_TYPES_SEQUENCE}),
    .attrs = DG_ATTRS({DG_INT("axis", 0)}, {DG_INT("keepdims", 1)}),
    .why_no_sharding = DG_CONTAINERS_ARE_WHOLE,
    .on_load = dg_dissolve_container,
    .infer = split_infer,
    .reference = split_reference,
};

/* ---- ConcatFromSequence ---- */

static dg_status resolve_joined_axis(const dg_infer *infer, int part_rank, int *axis)
{
    int rank = part_rank + (dg_attr_int(infer->node, "new_axis") != 0);

    if (dg_check_rank_limit(infer, rank) != DG_OK)
        return infer->err->status;
    return dg_resolve_axis(infer, dg_attr_int(infer->node, "axis"), rank, axis);
}

static dg_status concat_infer(const dg_infer *infer)
{
    dg_type part = dg_element_type(dg_loaded_type(infer->node, 0));
    int axis;

    if (part.rank != DG_RANK_UNKNOWN) {
        if (resolve_joined_axis(infer, part.rank, &axis) != DG_OK)
            return infer->err->status;
        part.rank += dg_attr_int(infer->node, "new_axis") != 0;
    }
    infer->out[0].type = dg_type_of_rank(part.dtype, part.rank);
    return DG_OK;
}

/* With the new axis, if there is one. */
static dg_tensor part_at(const dg_run *run, int64_t index, int axis)
{
    dg_tensor part = dg_container_at(run->in[0], index);
    dg_dim *dims = part.type.dims;

    if (dg_attr_int(run->node, "new_axis")) {
        memmove(dims + axis + 1, dims + axis, (size_t)(part.type.rank++ - axis) * sizeof *dims);
        dims[axis] = 1;
    }
    return part;
}

static dg_status refuse_part(const dg_run *run, int64_t index, int64_t other)
{
    dg_type a = dg_container_at(run->in[0], index).type;
    dg_type b = dg_container_at(run->in[0], other).type;

    return dg_run_fail(run, DG_ERR_SHAPE,
                       "tensor %" PRId64 " of the sequence has shape %s, but tensor %" PRId64
                       " has %s",
                       index, dg_shape_text(NULL, &a).text, other, dg_shape_text(NULL, &b).text);
}

/* As for Concat, a part of length 0 need not fit the others. */
static dg_status find_whole(const dg_run *run, int rank, int axis, dg_type *whole)
{
    int64_t model = 0; /* the part that has given the other dims */

    *whole = part_at(run, 0, axis).type;
    for (int64_t i = 1; i < dg_container_count(run->in[0]); i++) {
        if (dg_container_at(run->in[0], i).type.rank != rank)
            return refuse_part(run, i, model);

        dg_type part = part_at(run, i, axis).type;
        int64_t length = part.dims[axis];
        if (length == 0)
            continue;
        part.dims[axis] = whole->dims[axis];
        if (whole->dims[axis] == 0) {
            *whole = part;
            model = i;
        }
        if (!dg_shapes_provably_equal(whole, &part))
            return refuse_part(run, i, model);
        whole->dims[axis] = dg_min(whole->dims[axis] + length, DG_MAX_ELEMENTS + 1);
    }
    return DG_OK;
}

static dg_status concat_reference(const dg_run *run)
{
    int64_t n_parts = dg_container_count(run->in[0]);
    if (n_parts == 0)
        return dg_run_fail(run, DG_ERR_VALUE, "the sequence is empty");

    int axis = 0, rank = dg_container_at(run->in[0], 0).type.rank;
    dg_type whole;
    if (resolve_joined_axis(&(dg_infer){run->node, .err = run->err}, rank, &axis) != DG_OK ||
        find_whole(run, rank, axis, &whole) != DG_OK || dg_run_size_output(run, 0, &whole) != DG_OK)
        return run->err->status;

    for (int64_t i = 0, position = 0; i < n_parts; i++) {
        dg_tensor part = part_at(run, i, axis);
        position =
            dg_copy_part(&run->machine->team, run->out[0], DG_COPY_TO, axis, &part, position);
    }
    return DG_OK;
}

const dg_op_def dg_op_concat_from_sequence = {
    .name = "ConcatFromSequence",
    .summary = "Joins or stacks the tensors of a sequence",
    .since_opset = 11,
    .inputs = DG_PORTS({"input_sequence", DG_TYPES_SEQUENCE}),
    .outputs = DG_PORTS({"concat_result", DG_TYPES_BYTES}),
    .attrs = DG_ATTRS({DG_INT("axis", 0), DG_REQUIRED}, {DG_INT("new_axis", 0)}),
    .why_no_sharding = DG_CONTAINERS_ARE_WHOLE,
    .on_load = dg_dissolve_container,
    .infer = concat_infer,
    .reference = concat_reference,
};
