#include "spmd/sizes.h"

#include "graph/model.h"
#include "ops/common.h"

/* ---- The operator: input i has symbols[i] as the size of its axis axes[i] ---- */

static dg_dim size_of_input(void *context, dg_dim symbol)
{
    const dg_infer *infer = context;
    const dg_attr *symbols = dg_get_attr(infer->node, "symbols");
    int i = 0;

    while (symbols->ints[i] != symbol)
        i++;
    const dg_type *source = infer->in[i].type;
    int64_t axis = dg_get_attr(infer->node, "axes")->ints[i];
    return axis < source->rank ? source->dims[axis] : DG_DIM_UNKNOWN;
}

static dg_status sizes_infer(const dg_infer *infer)
{
    const dg_attr *dims = dg_get_attr(infer->node, "dims");
    dg_substitution substitution = {infer->node->graph->model->symbols, infer->symbols,
                                    size_of_input, (void *)infer};
    dg_inferred *y = &infer->out[0];

    y->type = (dg_type){DG_INT64, 1, {dims->count}};
    y->ints = (dg_ints){.known = true, .count = dims->count};
    for (int i = 0; i < dims->count; i++)
        y->ints.at[i] = dg_dim_substitute(&substitution, dims->ints[i]);
    return DG_OK;
}

/* Inference gives the elements, unless they overflow. */
static dg_status sizes_reference(const dg_run *run)
{
    return dg_run_fail(run, DG_ERR_SHAPE, "a size of the whole tensor is out of range");
}

static const dg_op_def sizes_op = {
    .name = "Sizes",
    .domain = DG_DOMAIN_CPU,
    .inputs = DG_PORTS({"sources", DG_TYPES_ALL, .flags = DG_VARIADIC | DG_ANY_FORMAT}),
    .outputs = DG_PORTS({"sizes", DG_TYPE(DG_INT64)}),
    .attrs = DG_ATTRS({DG_INTS("dims", NULL, 0)}, {DG_INTS("symbols", NULL, 0)},
                      {DG_INTS("axes", NULL, 0)}),
    .infer = sizes_infer,
    .reference = sizes_reference,
};

/* ---- Sources ---- */

struct source {
    dg_dim symbol;
    dg_value *value;
    int axis;
};

bool dg_offer_size_source(dg_size_sources *sources, dg_value *block, const dg_type *whole,
                          const dg_sharding *sharding)
{
    for (int axis = 0; axis < sharding->rank; axis++) {
        dg_dim dim = whole->dims[axis];
        if (dg_dim_is_number(dim) || sharding->dims_mapping[axis] != DG_UNCUT ||
            dg_map_get(&sources->by_symbol, &dim, sizeof dim))
            continue;

        struct source *first =
            dg_arena_copy(&sources->arena, &(struct source){dim, block, axis}, 1, sizeof *first);
        if (!first || !dg_map_put(&sources->by_symbol, &first->symbol, sizeof dim, first))
            return false;
    }
    return true;
}

void dg_size_sources_free(dg_size_sources *sources)
{
    dg_map_free(&sources->by_symbol);
    dg_arena_free(&sources->arena);
}

/* The sources that one node reads. */
struct reading {
    const dg_size_sources *sources;
    dg_node_spec spec;
    int64_t symbols[DG_MAX_PORTS], axes[DG_MAX_PORTS];
    int count;
};

static dg_dim read_source(void *context, dg_dim symbol)
{
    struct reading *reading = context;
    const struct source *source = dg_map_get(&reading->sources->by_symbol, &symbol, sizeof symbol);
    int i = 0;

    while (i < reading->count && reading->symbols[i] != symbol)
        i++;
    if (!source || i == DG_MAX_PORTS)
        return DG_DIM_UNKNOWN;
    reading->spec.in[i] = source->value;
    reading->symbols[i] = symbol;
    reading->axes[i] = source->axis;
    reading->count = (int)dg_max(reading->count, i + 1);
    return symbol;
}

dg_value *dg_edit_sizes(dg_edit *edit, const dg_size_sources *sources, const dg_dim *dims,
                        int count)
{
    dg_symbols *symbols = edit->graph->model->symbols;
    struct reading reading = {sources, {&sizes_op}};
    dg_substitution substitution = {symbols, symbols, read_source, &reading};

    for (int i = 0; i < count; i++) {
        if (dg_dim_substitute(&substitution, dims[i]) == DG_DIM_UNKNOWN)
            dg_edit_fail(edit, DG_ERR_UNSUPPORTED,
                         "it cannot be sharded, since no rank can work out the sizes %s",
                         dg_dims_text(symbols, dims, count).text);
    }
    if (reading.count == 0)
        return dg_edit_int64s(edit, dims, count);

    reading.spec.attrs[0] = (dg_attr)DG_INTS("dims", dims, count);
    reading.spec.attrs[1] = (dg_attr)DG_INTS("symbols", reading.symbols, reading.count);
    reading.spec.attrs[2] = (dg_attr)DG_INTS("axes", reading.axes, reading.count);
    return dg_edit_add(edit, &reading.spec);
}
