/* Gather, GatherElements and GatherND. */
#include "ops/index/indexing.h"

#include <stdatomic.h>
#include <string.h>

enum { INDEX_COST = 40 }; /* in bytes copied */

struct slices {
    const char *data;
    char *output;
    int64_t element_bytes, slice_bytes;
};

struct gather {
    dg_indexing indexing;
    struct slices slices;
    atomic_bool has_bad_index;
};

DG_INLINE void copy_slice(const void *context, int64_t slice, int64_t start)
{
    const struct slices *slices = context;

    memcpy(slices->output + slice * slices->slice_bytes,
           slices->data + start * slices->element_bytes, (size_t)slices->slice_bytes);
}

DG_INLINE bool copy_slices_of(const struct gather *gather, const int64_t *offsets, int64_t count,
                              int64_t element_bytes, int64_t slice_bytes)
{
    struct slices slices = {gather->slices.data, gather->slices.output, element_bytes, slice_bytes};
    return dg_visit_slices(&gather->indexing, offsets, count, copy_slice, &slices);
}

/* The commonest short slices are copied without a call for each. */
static void copy_slices(void *context, const int64_t *offsets, int64_t count, int worker)
{
    struct gather *gather = context;
    int64_t size = gather->slices.element_bytes, bytes = gather->slices.slice_bytes;
    bool is_in_range = bytes == 1                ? copy_slices_of(gather, offsets, count, 1, 1)
                       : bytes == 2              ? copy_slices_of(gather, offsets, count, size, 2)
                       : bytes == 4 && size == 4 ? copy_slices_of(gather, offsets, count, 4, 4)
                       : bytes == 8              ? copy_slices_of(gather, offsets, count, size, 8)
                       : bytes == 16             ? copy_slices_of(gather, offsets, count, size, 16)
                                     : copy_slices_of(gather, offsets, count, size, bytes);

    (void)worker;
    if (!is_in_range)
        atomic_store(&gather->has_bad_index, true);
}

static dg_status copy_all_slices(const dg_run *run, struct gather *gather)
{
    const dg_indexing *indexing = &gather->indexing;
    int64_t size = dg_dtype_bits(run->out[0]->type.dtype) / 8,
            bytes = indexing->slice_length * size;
    int64_t count = dg_walk_count(&indexing->walk) * indexing->row.extent;
    int64_t cost = bytes + INDEX_COST;

    gather->slices = (struct slices){indexing->data->data, run->out[0]->data, size, bytes};
    atomic_init(&gather->has_bad_index, false);
    dg_walk_parallel(&indexing->walk, dg_team_for_copy(&run->machine->team, count, cost),
                     DG_COPY_GRAIN_BYTES / (cost * indexing->row.extent), copy_slices, gather);
    return atomic_load(&gather->has_bad_index) ? dg_check_indices(run, indexing) : DG_OK;
}

static dg_status gather_slices(const dg_run *run, int first_axis, int tuple_length, bool batched)
{
    struct gather gather;

    dg_index_slices(run, first_axis, tuple_length, batched, &gather.indexing);
    return copy_all_slices(run, &gather);
}

/* ---- Gather ---- */

static dg_status infer_gathered_type(const dg_infer *infer)
{
    const dg_type *data = infer->in[DG_DATA].type, *indices = infer->in[DG_INDICES].type;
    dg_type *y = &infer->out[0].type;
    int axis;

    if (data->rank == DG_RANK_UNKNOWN || indices->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (dg_resolve_axis(infer, dg_attr_int(infer->node, "axis"), data->rank, &axis) != DG_OK ||
        dg_check_rank_limit(infer, data->rank - 1 + indices->rank) != DG_OK)
        return infer->err->status;
    y->rank = 0;
    dg_append_dims(y, data, 0, axis);
    dg_append_dims(y, indices, 0, indices->rank);
    dg_append_dims(y, data, axis + 1, data->rank);
    return DG_OK;
}

static dg_status gather_infer(const dg_infer *infer)
{
    if (infer_gathered_type(infer) != DG_OK)
        return infer->err->status;
    return infer->out[0].type.rank == DG_RANK_UNKNOWN ? DG_OK : dg_move_ints(infer);
}

static dg_status gather_reference(const dg_run *run)
{
    int axis = dg_wrap_axis(dg_attr_int(run->node, "axis"), run->in[DG_DATA]->type.rank);
    return gather_slices(run, axis, 1, false);
}

static dg_status gather_tuned(const dg_run *run)
{
    return run->in[DG_DATA]->packed ? dg_gather_tied_rows(run) : gather_reference(run);
}

/* ---- GatherElements ---- */

static dg_status gather_elements_infer(const dg_infer *infer)
{
    return dg_infer_indexed_elements(infer, &infer->out[0].type);
}

static dg_status gather_elements_reference(const dg_run *run)
{
    struct gather gather;

    dg_index_elements(run, &gather.indexing);
    return copy_all_slices(run, &gather);
}

/* ---- GatherND ---- */

static dg_status gather_nd_infer(const dg_infer *infer)
{
    return dg_infer_indexed_slices(infer, dg_attr_int(infer->node, "batch_dims"),
                                   &infer->out[0].type);
}

static dg_status gather_nd_reference(const dg_run *run)
{
    const dg_type *indices = &run->in[DG_INDICES]->type;
    return gather_slices(run, (int)dg_attr_int(run->node, "batch_dims"),
                         (int)indices->dims[indices->rank - 1], true);
}

/* ---- Sharding ---- */

/* Names some axes of the indices i, j..., unless the data has used those letters. */
static void name_index_axes(dg_sharding_rule *rule, int first, int end)
{
    int next = (int)dg_max('i', 'a' + rule->in[DG_DATA].rank);

    for (int axis = first; axis < end; axis++)
        rule->in[DG_INDICES].letters[axis] = (char)next++;
}

void dg_name_gathered_axes(dg_sharding_rule *rule, int axis)
{
    dg_rule_operand *data = &rule->in[DG_DATA], *indices = &rule->in[DG_INDICES];

    rule->own_axes = 1U << axis;
    rule->merges_first = DG_INDICES;
    dg_name_axes(data, 0);
    name_index_axes(rule, 0, indices->rank);
    dg_spell_axes(rule->out, 0, data->letters);
    dg_spell_axes(rule->out, axis, indices->letters);
    dg_spell_axes(rule->out, axis + indices->rank, data->letters + axis + 1);
    data->letters[axis] = 'v';
}

static void build_gather_rule(dg_sharding_rule *rule)
{
    const dg_rule_operand *data = &rule->in[DG_DATA];

    dg_name_gathered_axes(rule, dg_wrap_axis(dg_attr_int(rule->node, "axis"), data->rank));
    if (dg_dtype_in(data->type->dtype, DG_TYPES_NUMBER))
        dg_rule_select(rule, 'v');
}

static void build_gather_elements_rule(dg_sharding_rule *rule)
{
    int axis = dg_wrap_axis(dg_attr_int(rule->node, "axis"), rule->in[DG_DATA].rank);

    dg_name_indexed_elements(rule);
    rule->in[DG_INDICES].letters[axis] = (char)('a' + axis);
    dg_spell_axes(rule->out, 0, rule->in[DG_INDICES].letters);
}

static void build_gather_nd_rule(dg_sharding_rule *rule)
{
    dg_rule_operand *data = &rule->in[DG_DATA], *indices = &rule->in[DG_INDICES];
    int n_batch = (int)dg_attr_int(rule->node, "batch_dims");
    int last = indices->rank - 1;
    int first_kept = n_batch + (int)indices->type->dims[last];

    rule->own_axes = dg_axes_from(n_batch, first_kept);
    rule->merges_first = DG_INDICES;
    dg_name_axes(data, 0);
    dg_name_axes(indices, 1U << last);
    name_index_axes(rule, n_batch, last);
    dg_spell_axes(rule->out, 0, indices->letters);
    dg_spell_axes(rule->out, last, data->letters + first_kept);
}

static const dg_sharding_def gather_sharding = {
    .summary = "avc,ij -> aijc sum(v). The indices are merged first. A rank gives zeros for the "
               "indices that it does not own.",
    .own_axes = "indexed",
    .build = build_gather_rule,
    .depends_on = {"axis"},
    .localise = dg_localise_gather,
};

static const dg_sharding_def gather_elements_sharding = {
    .summary = "a1,ab -> ab. The indexed axis of the data is whole, and so is any other whose "
               "extent the indices do not share.",
    .own_axes = "indexed",
    .build = build_gather_elements_rule,
    .depends_on = {"axis"},
};

static const dg_sharding_def gather_nd_sharding = {
    .summary = "abc,ai1 -> aic, with one batch axis. The indexed axes of the data are whole.",
    .own_axes = "indexed",
    .build = build_gather_nd_rule,
    .depends_on = {"batch_dims"},
};

const dg_op_def dg_op_gather = {
    .name = "Gather",
    .summary = "The slices at the given indices along an axis",
    .since_opset = 11,
    .oldest_opset = 1,
    .inputs = DG_PORTS({"data", DG_TYPES_BYTES}, {"indices", DG_TYPES_INDEX}),
    .outputs = DG_PORTS({"output", DG_TYPES_BYTES}),
    .attrs = DG_ATTRS({DG_INT("axis", 0)}),
    .flags = DG_OP_LINEAR,
    .sharding = &gather_sharding,
    .infer = gather_infer,
    .reference = gather_reference,
    .count_work = dg_count_selection,
    .tuned = gather_tuned,
    .weight_layout = dg_tied_table_layout,
};

const dg_op_def dg_op_gather_elements = {
    .name = "GatherElements",
    .summary = "Single elements, each by its own index along an axis",
    .since_opset = 11,
    .inputs = DG_PORTS({"data", DG_TYPES_BYTES}, {"indices", DG_TYPES_INDEX}),
    .outputs = DG_PORTS({"output", DG_TYPES_BYTES}),
    .attrs = DG_ATTRS({DG_INT("axis", 0)}),
    .sharding = &gather_elements_sharding,
    .infer = gather_elements_infer,
    .reference = gather_elements_reference,
    .count_work = dg_count_selection,
};

const dg_op_def dg_op_gather_nd = {
    .name = "GatherND",
    .summary = "The slices at the given tuples of indices",
    .since_opset = 12,
    .oldest_opset = 11,
    .inputs = DG_PORTS({"data", DG_TYPES_BYTES}, {"indices", DG_TYPES_INDEX}),
    .outputs = DG_PORTS({"output", DG_TYPES_BYTES}),
    .attrs = DG_ATTRS({DG_INT("batch_dims", 0)}),
    .sharding = &gather_nd_sharding,
    .infer = gather_nd_infer,
    .reference = gather_nd_reference,
    .count_work = dg_count_selection,
};
