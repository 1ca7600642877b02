/* Unique: the distinct slices along an axis, or the distinct elements. NaNs are equal, and last. */
#include "base/sort.h"
#include "ops/index/ranking.h"

enum { Y, INDICES, INVERSE_INDICES, COUNTS };

static dg_status unique_infer(const dg_infer *infer)
{
    const dg_type *x = infer->in[0].type;
    const dg_attr *given = dg_find_attr(infer->node, "axis");
    int axis;

    for (int i = INDICES; i <= COUNTS; i++)
        infer->out[i].type = dg_type_of_rank(DG_INT64, 1);
    infer->out[Y].type = given ? *x : dg_type_of_rank(x->dtype, 1);
    if (!given || x->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (dg_resolve_axis(infer, given->i, x->rank, &axis) != DG_OK)
        return infer->err->status;
    infer->out[Y].type.dims[axis] = DG_DIM_UNKNOWN;
    return DG_OK;
}

/* The input, as [outer, count, inner]. */
struct slices {
    dg_tensor x;
    int axis;
    int64_t outer, count, inner;
};

static int compare_slices(const struct slices *slices, int64_t a, int64_t b)
{
    for (int64_t i = 0; i < slices->outer * slices->inner; i++) {
        int64_t start = i / slices->inner * slices->count * slices->inner + i % slices->inner;
        uint64_t left = dg_order_key(&slices->x, start + a * slices->inner);
        uint64_t right = dg_order_key(&slices->x, start + b * slices->inner);
        if (left != right)
            return left > right ? 1 : -1;
    }
    return 0;
}

static int by_content(const void *left, const void *right, void *slices)
{
    const dg_keyed *a = left, *b = right;
    int order = compare_slices(slices, a->index, b->index);
    return order != 0 ? order : (a->index > b->index) - (a->index < b->index);
}

/* Equal slices get equal keys, and keep their order. `order` has room for twice as many. */
static const dg_keyed *sort_slices(struct slices *slices, dg_keyed *order, dg_watch *watch)
{
    bool are_elements = slices->outer * slices->inner == 1;
    int64_t count = slices->count;

    for (int64_t i = 0; i < count; i++)
        order[i] = (dg_keyed){are_elements ? dg_order_key(&slices->x, i) : 0, i};
    if (are_elements)
        return dg_sort_by_key(order, order + count, count, watch, 0);

    dg_sort(&(dg_sorter){sizeof *order, by_content, slices, order + count, watch}, order,
            (size_t)count);
    for (int64_t i = 1; i < count; i++)
        order[i].key =
            order[i - 1].key + (compare_slices(slices, order[i - 1].index, order[i].index) != 0);
    return order;
}

/* A group is a run of equal slices in the sorted order. Its key is its earliest slice, and its
 * index is where the run starts. Gives their number. */
static int64_t find_groups(const dg_keyed *order, int64_t count, dg_keyed *groups)
{
    int64_t n_groups = 0;

    for (int64_t i = 0; i < count; i++) {
        groups[n_groups] = (dg_keyed){(uint64_t)order[i].index, i};
        n_groups += i == 0 || order[i - 1].key != order[i].key;
    }
    return n_groups;
}

static dg_status size_outputs(const dg_run *run, const struct slices *slices, int64_t n_groups)
{
    dg_type y = slices->x.type;

    y.dims[slices->axis] = n_groups;
    for (int i = Y; i <= COUNTS; i++) {
        dg_type list = {DG_INT64, 1, {i == INVERSE_INDICES ? slices->count : n_groups}};
        if (run->out[i] && dg_run_size_output(run, i, i == Y ? &y : &list) != DG_OK)
            return run->err->status;
    }
    return DG_OK;
}

static void store_if_wanted(dg_tensor *list, int64_t index, int64_t value)
{
    if (list)
        ((int64_t *)list->data)[index] = value;
}

static void copy_slice(const struct slices *slices, int64_t from, dg_tensor *y, int64_t to)
{
    int64_t bytes = (int64_t)dg_dtype_bytes(y->type.dtype, slices->inner);

    for (int64_t i = 0; bytes > 0 && i < slices->outer; i++)
        memcpy((char *)y->data + (i * y->type.dims[slices->axis] + to) * bytes,
               (const char *)slices->x.data + (i * slices->count + from) * bytes, (size_t)bytes);
}

static struct slices slices_of(const dg_run *run)
{
    const dg_attr *axis = dg_find_attr(run->node, "axis");
    struct slices slices = {*run->in[0]};
    dg_type *type = &slices.x.type;

    if (axis)
        slices.axis = dg_wrap_axis(axis->i, type->rank);
    else
        *type = (dg_type){type->dtype, 1, {dg_type_count(type)}};
    slices.outer = dg_type_count_axes(type, 0, slices.axis);
    slices.count = type->dims[slices.axis];
    slices.inner = dg_type_count_axes(type, slices.axis + 1, type->rank);
    return slices;
}

static dg_status unique_reference(const dg_run *run)
{
    struct slices slices = slices_of(run);
    int64_t count = slices.count;
    dg_watch *watch = run->machine->team.watch;
    dg_keyed *room = dg_run_scratch(run, (size_t)(2 * count + 1) * sizeof *room);
    if (!room)
        return run->err->status;

    const dg_keyed *order = sort_slices(&slices, room, watch);
    dg_keyed *groups = order == room ? room + count : room;
    int64_t n_groups = find_groups(order, count, groups);
    if (dg_attr_int(run->node, "sorted") == 0) {
        dg_keyed *spare = dg_run_scratch(run, (size_t)(n_groups + 1) * sizeof *spare);
        if (!spare)
            return run->err->status;
        groups = dg_sort_by_key(groups, spare, n_groups, watch, 0);
    }
    if (size_outputs(run, &slices, n_groups) != DG_OK)
        return run->err->status;

    for (int64_t g = 0; g < n_groups; g++) {
        int64_t start = groups[g].index, end = start;
        for (; end < count && order[end].key == order[start].key; end++)
            store_if_wanted(run->out[INVERSE_INDICES], order[end].index, g);
        copy_slice(&slices, order[start].index, run->out[Y], g);
        store_if_wanted(run->out[INDICES], g, order[start].index);
        store_if_wanted(run->out[COUNTS], g, end - start);
    }
    return DG_OK;
}

const dg_op_def dg_op_unique = {
    .name = "Unique",
    .summary = "The distinct elements, or slices along an axis, with their places and counts",
    .since_opset = 11,
    .inputs = DG_PORTS({"X", DG_TYPES_ORDINARY}),
    .outputs =
        DG_PORTS({"Y", DG_TYPES_ORDINARY}, {"indices", DG_TYPE(DG_INT64), .flags = DG_OPTIONAL},
                 {"inverse_indices", DG_TYPE(DG_INT64), .flags = DG_OPTIONAL},
                 {"counts", DG_TYPE(DG_INT64), .flags = DG_OPTIONAL}),
    .attrs = DG_ATTRS({DG_INT("axis", 0), DG_NO_DEFAULT}, {DG_INT("sorted", 1)}),
    .why_no_sharding = "it compares each element with all the others",
    .infer = unique_infer,
    .reference = unique_reference,
};
