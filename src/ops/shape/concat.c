/* Concat and Split: a whole and its parts along one axis. Lowering also makes FusedConcat, which is
 * Concat(past, Transpose(x, perm)). */
#include "ops/transposed.h"

struct parts {
    const dg_run *run;
    const dg_tensor *whole, *const *at;
    int whole_side, count, axis;
    int64_t n_shares;
};

static void copy_share(void *context, int64_t share, int worker)
{
    const struct parts *parts = context;
    const dg_team *team = parts->n_shares > 1 ? &(dg_team){.size = 1} : &parts->run->machine->team;
    int64_t first = parts->count * share / parts->n_shares, position = 0;

    (void)worker;
    for (int64_t i = 0; i < first; i++)
        position += parts->at[i]->type.dims[parts->axis];
    for (int64_t i = first; i < parts->count * (share + 1) / parts->n_shares; i++)
        position = dg_copy_part(team, parts->whole, parts->whole_side, parts->axis, parts->at[i],
                                position);
}

/* Threads share each part, or else the list, if that is long and its parts seldom share a line. */
static dg_status copy_parts(struct parts parts)
{
    enum { SHARES_PER_THREAD = 4, LEAST_RUN_BYTES = 1024 };
    const dg_type *whole = &parts.whole->type;
    const dg_team *team =
        dg_team_for_copy(&parts.run->machine->team, (int64_t)dg_type_bytes(whole) / 8, 8);

    parts.axis = dg_wrap_axis(dg_attr_int(parts.run->node, "axis"), whole->rank);
    parts.n_shares = (int64_t)team->size * SHARES_PER_THREAD;
    int64_t run_bytes = dg_dtype_bits(whole->dtype) / 8 *
                        (dg_type_count_axes(whole, parts.axis, whole->rank) / parts.count);
    if (team->size == 1 || parts.count < 2 * parts.n_shares || run_bytes < LEAST_RUN_BYTES)
        parts.n_shares = 1;
    dg_parallel_for(team, parts.n_shares, copy_share, &parts);
    return DG_OK;
}

/* A sum of sizes that stops just above the limit, so that numbers can't overflow. */
static dg_dim add_sizes(dg_symbols *symbols, dg_dim a, dg_dim b)
{
    if (dg_dim_is_number(a) && dg_dim_is_number(b))
        return dg_min(a, DG_MAX_ELEMENTS + 1) + dg_min(b, DG_MAX_ELEMENTS + 1);
    return dg_dim_add(symbols, a, b);
}

/* Off the axis, the parts' dims must be equal, so the whole takes the best known of them. */
static dg_status join_part(const dg_infer *infer, int input, int axis)
{
    const dg_type *part = infer->in[input].type;
    dg_type *whole = &infer->out[0].type;

    if (part->rank == DG_RANK_UNKNOWN) {
        whole->dims[axis] = DG_DIM_UNKNOWN;
        return DG_OK;
    }
    if (part->rank != whole->rank)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "input %d has rank %d, but another has rank %d",
                             input, part->rank, whole->rank);
    for (int i = 0; i < whole->rank; i++) {
        if (i == axis)
            whole->dims[i] = add_sizes(infer->symbols, whole->dims[i], part->dims[i]);
        else if (dg_dims_provably_differ(whole->dims[i], part->dims[i]))
            return dg_infer_fail(infer, DG_ERR_SHAPE,
                                 "input %d has shape %s, but axis %d of another is %" PRId64, input,
                                 dg_shape_text(infer->symbols, part).text, i, whole->dims[i]);
        else if (whole->dims[i] == DG_DIM_UNKNOWN || dg_dim_is_number(part->dims[i]))
            whole->dims[i] = part->dims[i];
    }
    return DG_OK;
}

static bool adds_nothing(const dg_type *part, int rank, int axis)
{
    return part->rank == rank && part->dims[axis] == 0;
}

/* As in ONNX Runtime, a part of length 0 need not fit the others, unless all are so. */
static dg_status join_parts(const dg_infer *infer, int rank, int axis)
{
    bool all_empty = true;

    for (int i = 0; i < infer->node->n_inputs; i++)
        all_empty &= adds_nothing(infer->in[i].type, rank, axis);
    for (int i = 0; i < infer->node->n_inputs; i++) {
        if ((all_empty || !adds_nothing(infer->in[i].type, rank, axis)) &&
            join_part(infer, i, axis) != DG_OK)
            return infer->err->status;
    }
    return DG_OK;
}

/* So the whole's dim along `other` is sure only if all parts have it, or one that has a length. */
static dg_dim confirmed_dim(const dg_infer *infer, int axis, int other)
{
    dg_dim joined = infer->out[0].type.dims[other];
    bool all_agree = true;

    for (int i = 0; i < infer->node->n_inputs; i++) {
        const dg_type *part = infer->in[i].type;
        bool agrees = part->rank != DG_RANK_UNKNOWN && part->dims[other] == joined;
        if (agrees && dg_dim_at_least(infer->symbols, part->dims[axis], 1))
            return joined;
        all_agree &= agrees;
    }
    /* From the last, since a cache that starts empty comes first. */
    for (int i = infer->node->n_inputs - 1; !all_agree && i >= 0; i--) {
        const dg_type *part = infer->in[i].type;
        if (part->rank != DG_RANK_UNKNOWN &&
            dg_dim_rely_on_positive(infer->symbols, part->dims[axis]))
            return part->dims[other];
    }
    return all_agree ? joined : DG_DIM_UNKNOWN;
}

static dg_status concat_infer(const dg_infer *infer)
{
    dg_type *whole = &infer->out[0].type;
    int rank = DG_RANK_UNKNOWN;
    int axis;

    for (int i = 0; i < infer->node->n_inputs && rank == DG_RANK_UNKNOWN; i++)
        rank = infer->in[i].type->rank;
    if (rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (dg_resolve_axis(infer, dg_attr_int(infer->node, "axis"), rank, &axis) != DG_OK)
        return infer->err->status;

    *whole = dg_type_of_rank(whole->dtype, rank);
    whole->dims[axis] = 0;
    if (join_parts(infer, rank, axis) != DG_OK)
        return infer->err->status;
    for (int other = 0; other < rank; other++) {
        if (other != axis)
            whole->dims[other] = confirmed_dim(infer, axis, other);
    }
    return dg_move_ints(infer);
}

static dg_status concat_reference(const dg_run *run)
{
    return copy_parts((struct parts){run, run->out[0], run->in, DG_COPY_TO, run->node->n_inputs});
}

static dg_status fused_concat_infer(const dg_infer *infer)
{
    dg_type transposed;
    dg_operand parts[] = {infer->in[0], {&transposed}};
    dg_infer plain = *infer;

    plain.in = parts;
    if (dg_infer_transposed(infer, "perm", infer->in[1].type, &transposed) != DG_OK)
        return infer->err->status;
    return concat_infer(&plain);
}

static dg_status fused_concat_reference(const dg_run *run)
{
    const dg_type *whole = &run->out[0]->type;
    int axis = dg_wrap_axis(dg_attr_int(run->node, "axis"), whole->rank);
    dg_walk view = dg_view_transposed(run->in[1], whole->rank, dg_find_attr(run->node, "perm"));
    dg_copy copy = dg_copy_filling(run->out[0], run->in[1]->data);

    for (int i = 0; i < whole->rank; i++) {
        copy.walk.axes[i].extent = view.axes[i].extent;
        copy.walk.axes[i].strides[DG_COPY_FROM] = view.axes[i].strides[0];
    }
    copy.to_offset =
        dg_copy_part(&run->machine->team, run->out[0], DG_COPY_TO, axis, run->in[0], 0) *
        copy.walk.axes[axis].strides[DG_COPY_TO];
    dg_copy_strided(&run->machine->team, &copy);
    return DG_OK;
}

static dg_status split_as_listed(const dg_infer *infer, int axis)
{
    dg_dim size = infer->in[0].type->dims[axis];
    dg_dim n_listed = dg_operand_count(infer, 1);
    dg_dim total = 0;

    if (dg_check_list(infer, 1) != DG_OK)
        return infer->err->status;
    if (dg_dims_provably_differ(n_listed, infer->node->n_outputs))
        return dg_infer_fail(infer, DG_ERR_SHAPE, "split has %" PRId64 " elements for %d outputs",
                             n_listed, infer->node->n_outputs);

    for (int i = 0; i < infer->node->n_outputs; i++) {
        dg_dim length = dg_operand_int(infer, 1, i);
        if (dg_dim_is_number(length) && length < 0)
            return dg_infer_fail(infer, DG_ERR_SHAPE, "part %d has the negative size %" PRId64, i,
                                 length);
        infer->out[i].type.dims[axis] = length;
        total = add_sizes(infer->symbols, total, length);
    }
    if (dg_dims_provably_differ(total, size))
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "the parts add up to %" PRId64 ", but axis %d has size %" PRId64,
                             total, axis, size);
    return DG_OK;
}

/* The last part takes what the others leave. */
static dg_status split_evenly(const dg_infer *infer, int axis)
{
    dg_symbols *symbols = infer->symbols;
    int n_parts = infer->node->n_outputs;
    dg_dim size = infer->in[0].type->dims[axis];
    dg_dim length = dg_dim_ceil_div(symbols, size, n_parts);
    dg_dim rest = dg_dim_sub(symbols, size, dg_dim_mul(symbols, length, n_parts - 1));

    if (dg_dim_is_number(rest) && rest < 0)
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "cannot split a size of %" PRId64 " into %d parts", size, n_parts);
    for (int i = 0; i < n_parts; i++)
        infer->out[i].type.dims[axis] = i < n_parts - 1 ? length : rest;
    return DG_OK;
}

static dg_status split_infer(const dg_infer *infer)
{
    const dg_type *whole = infer->in[0].type;
    const dg_attr *n_parts = dg_find_attr(infer->node, "num_outputs");
    int axis;

    if (!n_parts == !infer->in[1].type)
        return dg_infer_fail(infer, DG_ERR_MODEL,
                             "needs either split or num_outputs, and not both");
    if (n_parts && n_parts->i != infer->node->n_outputs)
        return dg_infer_fail(infer, DG_ERR_MODEL,
                             "num_outputs is %" PRId64 ", but there are %d outputs", n_parts->i,
                             infer->node->n_outputs);
    if (whole->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (dg_resolve_axis(infer, dg_attr_int(infer->node, "axis"), whole->rank, &axis) != DG_OK)
        return infer->err->status;

    for (int i = 0; i < infer->node->n_outputs; i++)
        infer->out[i].type = *whole;
    dg_status status = n_parts ? split_evenly(infer, axis) : split_as_listed(infer, axis);
    return status == DG_OK ? dg_move_ints(infer) : status;
}

static dg_status split_reference(const dg_run *run)
{
    return copy_parts((struct parts){run, run->in[0], (const dg_tensor *const *)run->out,
                                     DG_COPY_FROM, run->node->n_outputs});
}

static void split_upgrade(dg_edit *edit, dg_node *node, int opset)
{
    if (opset < 13)
        dg_upgrade_attr_to_input(edit, node, "split", 1);
    if (!dg_input(node, 1))
        dg_edit_set_attr(edit, node, (dg_attr)DG_INT("num_outputs", node->n_outputs));
}

static void build_concat_rule(dg_sharding_rule *rule)
{
    dg_build_axis_rule(rule);
    for (int i = 1; i < rule->node->n_inputs; i++)
        dg_name_axes(&rule->in[i], 0);
    rule->merges_by_cost = true;
}

static const dg_sharding_def concat_sharding = {
    .summary = "ab,ab -> a1. The joined axis is whole. If the inputs disagree on a mesh axis, it "
               "goes to the axis along which they are cheapest to shard.",
    .own_axes = "joined",
    .build = build_concat_rule,
    .depends_on = {"axis"},
    .is_light = true,
};

const dg_op_def dg_op_concat = {
    .name = "Concat",
    .summary = "Joins tensors along an axis",
    .since_opset = 11,
    .oldest_opset = 4,
    .inputs = DG_PORTS({"inputs", DG_TYPES_BYTES, 'T', DG_VARIADIC}),
    .outputs = DG_PORTS({"concat_result", DG_TYPES_BYTES}),
    .attrs = DG_ATTRS({DG_INT("axis", 0), DG_REQUIRED}),
    .sharding = &concat_sharding,
    .infer = concat_infer,
    .reference = concat_reference,
};

const dg_op_def dg_op_fused_concat = {
    .name = "FusedConcat",
    .domain = DG_DOMAIN_CPU,
    .summary = "Concat(past, Transpose(x))",
    .since_opset = 1,
    .inputs = DG_PORTS({"past", DG_TYPE(DG_FLOAT32)}, {"x", DG_TYPE(DG_FLOAT32)}),
    .outputs = DG_PORTS({"present", DG_TYPE(DG_FLOAT32)}),
    .attrs = DG_ATTRS({DG_INT("axis", 0), DG_REQUIRED}, {{"perm", DG_ATTR_INTS}, DG_REQUIRED}),
    .infer = fused_concat_infer,
    .reference = fused_concat_reference,
};

static const dg_sharding_def split_sharding = {
    .summary = "ab -> a1,a1. The split axis is whole.",
    .own_axes = "split",
    .build = dg_build_axis_rule,
    .parameters = DG_INPUT_BIT(1),
    .depends_on = {"axis"},
    .is_light = true,
};

const dg_op_def dg_op_split = {
    .name = "Split",
    .summary = "Splits a tensor into parts along an axis",
    .since_opset = 18,
    .oldest_opset = 2,
    .inputs =
        DG_PORTS({"input", DG_TYPES_BYTES}, {"split", DG_TYPE(DG_INT64), .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"outputs", DG_TYPES_BYTES, .flags = DG_VARIADIC}),
    .attrs = DG_ATTRS({DG_INT("axis", 0)}, {DG_INT("num_outputs", 0), DG_NO_DEFAULT}),
    .upgrade = split_upgrade,
    .sharding = &split_sharding,
    .infer = split_infer,
    .reference = split_reference,
};
