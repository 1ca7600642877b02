/* ScatterElements, its old name Scatter, and ScatterND. Updates are applied in order, so the last
 * one of an element wins and sums do not depend on threads. */
#include "kernels/elementwise/function.h"
#include "kernels/move/convert.h"
#include "ops/index/indexing.h"
#include "tensor/element.h"

#include <string.h>

enum { UPDATES = DG_SLICES };

/* Of an element and its updates. Both kinds of sum are too wide to overflow. */
struct mean {
    union {
        long double real;
        __int128 whole;
    };
    int64_t count;
};

struct scatter;

/* Applies the slice of updates that starts at `from` to that of the output which starts at `to`. */
typedef void update_fn(const struct scatter *scatter, int64_t to, int64_t from);

struct reduction {
    const char *name;
    update_fn *update;
    dg_function function; /* for `combine` */
};

struct scatter {
    dg_indexing indexing;
    const struct reduction *reduction;
    dg_dtype dtype;
    int64_t element_bytes;
    const void *updates;
    void *output;
    struct mean *means; /* one for each element of the output */
};

/* ---- Reductions ---- */

static void replace(const struct scatter *scatter, int64_t to, int64_t from)
{
    int64_t bytes = scatter->element_bytes;

    memcpy((char *)scatter->output + to * bytes, (const char *)scatter->updates + from * bytes,
           (size_t)(scatter->indexing.slice_length * bytes));
}

static void combine(const struct scatter *scatter, int64_t to, int64_t from)
{
    dg_dtype dtype = scatter->dtype;
    dg_function function = scatter->reduction->function;

    for (int64_t end = to + scatter->indexing.slice_length; to < end; to++, from++) {
        if (dg_dtype_in(dtype, DG_TYPES_FLOAT)) {
            dg_reals pair = {dg_load_double(dtype, scatter->output, to),
                             dg_load_double(dtype, scatter->updates, from)};
            dg_store_double(dtype, scatter->output, to, dg_apply_to_reals(function, &pair));
        } else {
            dg_integers pair = {dg_load_int(dtype, scatter->output, to),
                                dg_load_int(dtype, scatter->updates, from),
                                .is_uint64 = dtype == DG_UINT64};
            dg_store_int(dtype, scatter->output, to, dg_apply_to_integers(function, &pair));
        }
    }
}

static void add(const struct scatter *scatter, int64_t to, int64_t from)
{
    if (scatter->dtype != DG_FLOAT32) {
        combine(scatter, to, from);
        return;
    }
    for (int64_t i = 0; i < scatter->indexing.slice_length; i++)
        ((float *)scatter->output)[to + i] += ((const float *)scatter->updates)[from + i];
}

static void add_to_mean(struct mean *mean, dg_dtype dtype, const void *data, int64_t index)
{
    if (dg_dtype_in(dtype, DG_TYPES_FLOAT))
        mean->real += dg_load_double(dtype, data, index);
    else if (dtype == DG_UINT64)
        mean->whole += ((const uint64_t *)data)[index];
    else
        mean->whole += dg_load_int(dtype, data, index);
    mean->count++;
}

/* That of integers rounds down. */
static void store_mean(const struct mean *mean, dg_dtype dtype, void *data, int64_t index)
{
    if (dg_dtype_in(dtype, DG_TYPES_FLOAT))
        dg_store_double(dtype, data, index, (double)(mean->real / mean->count));
    else
        dg_store_int(dtype, data, index,
                     (int64_t)(mean->whole / mean->count - (mean->whole % mean->count < 0)));
}

static void average(const struct scatter *scatter, int64_t to, int64_t from)
{
    for (int64_t end = to + scatter->indexing.slice_length; to < end; to++, from++) {
        struct mean *mean = &scatter->means[to];
        if (mean->count == 0)
            add_to_mean(mean, scatter->dtype, scatter->output, to);
        add_to_mean(mean, scatter->dtype, scatter->updates, from);
        store_mean(mean, scatter->dtype, scatter->output, to);
    }
}

static const struct reduction *find_reduction(const dg_node *node)
{
    static const struct reduction reductions[] = {
        {"none", replace},           {"add", add, DG_FN_ADD},     {"mul", combine, DG_FN_MUL},
        {"max", combine, DG_FN_MAX}, {"min", combine, DG_FN_MIN}, {"mean", average},
    };

    for (size_t i = 0; i < DG_COUNT(reductions); i++) {
        if (strcmp(dg_attr_string(node, "reduction"), reductions[i].name) == 0)
            return &reductions[i];
    }
    return NULL;
}

/* ---- Inference ---- */

static dg_status infer_scatter(const dg_infer *infer, const dg_type *slices)
{
    const dg_type *updates = infer->in[UPDATES].type;
    const struct reduction *reduction = find_reduction(infer->node);

    if (!reduction)
        return dg_infer_fail(infer, DG_ERR_VALUE,
                             "reduction \"%s\" is not none, add, mul, max, min or mean",
                             dg_attr_string(infer->node, "reduction"));

    dg_dtype_set reducible = reduction->update == average ? DG_TYPES_NUMBER : DG_TYPES_ORDINARY;
    if (reduction->update != replace && !dg_dtype_in(updates->dtype, reducible))
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED, "reduction \"%s\" does not take %s",
                             reduction->name, dg_dtype_name(updates->dtype));
    if (dg_shapes_provably_differ(updates, slices))
        return dg_infer_fail(infer, DG_ERR_SHAPE, "updates has shape %s, but indices select %s",
                             dg_shape_text(infer->symbols, updates).text,
                             dg_shape_text(infer->symbols, slices).text);
    return dg_infer_like_input(infer);
}

static dg_status scatter_elements_infer(const dg_infer *infer)
{
    dg_type slices = {.rank = DG_RANK_UNKNOWN};

    if (dg_infer_indexed_elements(infer, &slices) != DG_OK)
        return infer->err->status;
    return infer_scatter(infer, &slices);
}

static dg_status scatter_nd_infer(const dg_infer *infer)
{
    dg_type slices = {.rank = DG_RANK_UNKNOWN};

    if (infer->in[DG_DATA].type->rank == 0 || infer->in[DG_INDICES].type->rank == 0)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "neither data nor indices may be a scalar");
    if (dg_infer_indexed_slices(infer, 0, &slices) != DG_OK)
        return infer->err->status;
    return infer_scatter(infer, &slices);
}

/* ---- Execution ---- */

/* Single elements of the commonest dtypes would otherwise cost two calls each. */
struct elements {
    char *output;
    const char *updates;
    int64_t bytes;
};

DG_INLINE void replace_element(const void *context, int64_t slice, int64_t start)
{
    const struct elements *all = context;
    memcpy(all->output + start * all->bytes, all->updates + slice * all->bytes, (size_t)all->bytes);
}

DG_INLINE void add_float(const void *context, int64_t slice, int64_t start)
{
    const struct elements *all = context;
    ((float *)all->output)[start] += ((const float *)all->updates)[slice];
}

DG_INLINE void add_count(const void *context, int64_t slice, int64_t start)
{
    const struct elements *all = context;
    ((uint64_t *)all->output)[start] += ((const uint64_t *)all->updates)[slice];
}

DG_INLINE void update_slice(const void *context, int64_t slice, int64_t start)
{
    const struct scatter *scatter = context;
    scatter->reduction->update(scatter, start, slice * scatter->indexing.slice_length);
}

static void update_slices(void *context, const int64_t *offsets, int64_t count, int worker)
{
    const struct scatter *scatter = context;
    const dg_indexing *indexing = &scatter->indexing;
    update_fn *single = indexing->slice_length == 1 ? scatter->reduction->update : NULL;
    struct elements narrow = {scatter->output, scatter->updates, 4};
    struct elements wide = {scatter->output, scatter->updates, 8};

    (void)worker;
    if (single == replace && scatter->element_bytes == narrow.bytes)
        dg_visit_slices(indexing, offsets, count, replace_element, &narrow);
    else if (single == replace && scatter->element_bytes == wide.bytes)
        dg_visit_slices(indexing, offsets, count, replace_element, &wide);
    else if (single == add && scatter->dtype == DG_FLOAT32)
        dg_visit_slices(indexing, offsets, count, add_float, &narrow);
    else if (single == add && scatter->dtype == DG_INT64)
        dg_visit_slices(indexing, offsets, count, add_count, &wide);
    else
        dg_visit_slices(indexing, offsets, count, update_slice, scatter);
}

static dg_status apply_updates(const dg_run *run, const dg_indexing *indexing)
{
    const dg_tensor *data = run->in[DG_DATA];
    int64_t count = dg_type_count(&data->type);
    struct scatter scatter = {
        .indexing = *indexing,
        .reduction = find_reduction(run->node),
        .dtype = data->type.dtype,
        .element_bytes = dg_dtype_bits(data->type.dtype) / 8,
        .updates = run->in[UPDATES]->data,
        .output = run->out[0]->data,
    };

    /* First, since the output may be the caller's own data. */
    if (dg_check_indices(run, indexing) != DG_OK)
        return run->err->status;
    if (scatter.reduction->update == average) {
        size_t bytes = (size_t)count * sizeof *scatter.means;
        scatter.means = dg_run_scratch(run, bytes);
        if (!scatter.means)
            return run->err->status;
        memset(scatter.means, 0, bytes);
    }
    dg_convert_parallel(run->machine, scatter.dtype, data->data, scatter.dtype, scatter.output,
                        count);
    if (dg_type_count(&run->in[UPDATES]->type) > 0)
        dg_walk_range(&indexing->walk, 0, dg_walk_count(&indexing->walk), update_slices, &scatter,
                      0);
    return DG_OK;
}

static dg_status scatter_elements_reference(const dg_run *run)
{
    dg_indexing indexing;

    dg_index_elements(run, &indexing);
    return apply_updates(run, &indexing);
}

static dg_status scatter_nd_reference(const dg_run *run)
{
    const dg_type *indices = &run->in[DG_INDICES]->type;
    dg_indexing indexing;

    dg_index_slices(run, 0, (int)indices->dims[indices->rank - 1], false, &indexing);
    return apply_updates(run, &indexing);
}

static void build_elements_rule(dg_sharding_rule *rule)
{
    dg_name_indexed_elements(rule);
    dg_spell_axes(&rule->in[UPDATES], 0, rule->in[DG_INDICES].letters);
    dg_spell_axes(rule->out, 0, rule->in[DG_DATA].letters);
}

static const dg_sharding_def elements_sharding = {
    .summary = "a1,a1,a1 -> a1. The indexed axis is whole, and so is any other whose extent the "
               "indices do not share.",
    .own_axes = "indexed",
    .build = build_elements_rule,
    .depends_on = {"axis"},
};

const dg_op_def dg_op_scatter_elements = {
    .name = "ScatterElements",
    .summary = "Updates single elements, each by its own index along an axis",
    .since_opset = 11,
    .inputs = DG_PORTS({"data", DG_TYPES_BYTES, 'T'}, {"indices", DG_TYPES_INDEX},
                       {"updates", DG_TYPES_BYTES, 'T'}),
    .outputs = DG_PORTS({"output", DG_TYPES_BYTES, .flags = DG_MAY_REUSE_0}),
    .attrs = DG_ATTRS({DG_INT("axis", 0)}, {DG_STRING("reduction", "none")}),
    .sharding = &elements_sharding,
    .infer = scatter_elements_infer,
    .reference = scatter_elements_reference,
};

static dg_value *expand_scatter(dg_edit *edit, const dg_node *node)
{
    return dg_edit_add(edit, &(dg_node_spec){&dg_op_scatter_elements,
                                             {dg_input(node, DG_DATA), dg_input(node, DG_INDICES),
                                              dg_input(node, UPDATES)},
                                             {*dg_get_attr(node, "axis")}});
}

const dg_op_def dg_op_scatter = {
    .name = "Scatter",
    .summary = "The old name of ScatterElements",
    .since_opset = 9,
    .inputs = DG_PORTS({"data", DG_TYPES_BYTES, 'T'}, {"indices", DG_TYPES_INDEX},
                       {"updates", DG_TYPES_BYTES, 'T'}),
    .outputs = DG_PORTS({"output", DG_TYPES_BYTES}),
    .attrs = DG_ATTRS({DG_INT("axis", 0)}),
    .expand = expand_scatter,
};

static void build_nd_rule(dg_sharding_rule *rule)
{
    const dg_type *indices = rule->in[DG_INDICES].type;
    dg_dim tuple_length = indices->dims[indices->rank - 1];

    if (!dg_dim_is_number(tuple_length))
        return;
    dg_rule_pass_other_axes(rule, dg_axes_from(0, (int)tuple_length));
    dg_spell_axes(&rule->in[UPDATES], indices->rank - 1, rule->out->letters + tuple_length);
}

static const dg_sharding_def nd_sharding = {
    .summary = "ab,11,1b -> 1b. Only the axes within a slice can be sharded.",
    .own_axes = "indexed",
    .build = build_nd_rule,
};

const dg_op_def dg_op_scatter_nd = {
    .name = "ScatterND",
    .summary = "Updates the slices at the given tuples of indices",
    .since_opset = 11,
    .inputs = DG_PORTS({"data", DG_TYPES_BYTES, 'T'}, {"indices", DG_TYPES_INDEX},
                       {"updates", DG_TYPES_BYTES, 'T'}),
    .outputs = DG_PORTS({"output", DG_TYPES_BYTES, .flags = DG_MAY_REUSE_0}),
    .attrs = DG_ATTRS({DG_STRING("reduction", "none")}),
    .sharding = &nd_sharding,
    .infer = scatter_nd_infer,
    .reference = scatter_nd_reference,
};
