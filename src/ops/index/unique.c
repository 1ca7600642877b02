/* Unique: the distinct slices along an axis, or the distinct elements. NaNs are equal, and last. */
#include "base/sort.h"
#include "ops/common.h"
#include "tensor/element.h"

#include <math.h>
#include <string.h>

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

/* A run of equal slices in the sorted order. */
struct group {
    int64_t first; /* the earliest slice */
    int64_t start, count;
};

static int compare_elements(const dg_tensor *x, int64_t i, int64_t j)
{
    dg_dtype dtype = x->type.dtype;

    if (dg_dtype_in(dtype, DG_TYPES_FLOAT)) {
        double a = dg_load_double(dtype, x->data, i), b = dg_load_double(dtype, x->data, j);
        return isunordered(a, b) ? !isnan(b) - !isnan(a) : (a > b) - (a < b);
    }

    int64_t flip = dtype == DG_UINT64 ? INT64_MIN : 0; /* gives signed numbers in the same order */
    int64_t a = dg_load_int(dtype, x->data, i) ^ flip, b = dg_load_int(dtype, x->data, j) ^ flip;
    return (a > b) - (a < b);
}

static int compare_slices(const struct slices *slices, int64_t a, int64_t b)
{
    for (int64_t i = 0; i < slices->outer * slices->inner; i++) {
        int64_t start = i / slices->inner * slices->count * slices->inner + i % slices->inner;
        int order =
            compare_elements(&slices->x, start + a * slices->inner, start + b * slices->inner);
        if (order != 0)
            return order;
    }
    return 0;
}

static int by_content(const void *left, const void *right, void *slices)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    int order = compare_slices(slices, a, b);
    return order != 0 ? order : (a > b) - (a < b);
}

static int by_first_slice(const void *left, const void *right, void *context)
{
    const struct group *a = left, *b = right;

    (void)context;
    return (a->first > b->first) - (a->first < b->first);
}

/* Sorts the slices' numbers into `order`, and gives the number of groups. */
static int64_t find_groups(struct slices *slices, int64_t *order, struct group *groups,
                           dg_watch *watch)
{
    int64_t n_groups = 0;

    for (int64_t i = 0; i < slices->count; i++)
        order[i] = i;
    dg_sort(&(dg_sorter){sizeof *order, by_content, slices, groups, watch}, order,
            (size_t)slices->count);
    for (int64_t i = 0; i < slices->count; i++) {
        if (i == 0 || compare_slices(slices, order[i - 1], order[i]) != 0)
            groups[n_groups++] = (struct group){order[i], i};
        groups[n_groups - 1].count++;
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
    int64_t *order = dg_run_scratch(run, (size_t)(slices.count + 1) * sizeof *order);
    struct group *groups = dg_run_scratch(run, (size_t)(slices.count + 1) * sizeof *groups);
    if (!order || !groups)
        return run->err->status;

    dg_watch *watch = run->machine->team.watch;
    int64_t n_groups = find_groups(&slices, order, groups, watch);
    if (dg_attr_int(run->node, "sorted") == 0) {
        struct group *spare = dg_run_scratch(run, (size_t)(n_groups / 2 + 1) * sizeof *spare);
        if (!spare)
            return run->err->status;
        dg_sort(&(dg_sorter){sizeof *groups, by_first_slice, NULL, spare, watch}, groups,
                (size_t)n_groups);
    }
    if (size_outputs(run, &slices, n_groups) != DG_OK)
        return run->err->status;

    for (int64_t g = 0; g < n_groups; g++) {
        copy_slice(&slices, groups[g].first, run->out[Y], g);
        store_if_wanted(run->out[INDICES], g, groups[g].first);
        store_if_wanted(run->out[COUNTS], g, groups[g].count);
        for (int64_t i = 0; i < groups[g].count; i++)
            store_if_wanted(run->out[INVERSE_INDICES], order[groups[g].start + i], g);
    }
    return DG_OK;
}

const dg_op_def dg_op_unique = {
    .name = "Unique",
    .summary = "The distinct elements, or slices along an axis, with their places and counts",
    .since_opset = 11,
    .inputs = {{"X", DG_TYPES_ORDINARY}},
    .outputs = {{"Y", DG_TYPES_ORDINARY},
                {"indices", DG_TYPE(DG_INT64), .flags = DG_OPTIONAL},
                {"inverse_indices", DG_TYPE(DG_INT64), .flags = DG_OPTIONAL},
                {"counts", DG_TYPE(DG_INT64), .flags = DG_OPTIONAL}},
    .attrs = {{DG_INT("axis", 0), DG_NO_DEFAULT}, {DG_INT("sorted", 1)}},
    .infer = unique_infer,
    .reference = unique_reference,
};
