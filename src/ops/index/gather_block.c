/* Gather from one rank's block of the indexed axis. The ranks' results add up to Gather's. */
#include "ops/index/indexing.h"

#include <string.h>

enum { EXTENTS = 2 }; /* of the whole axis, and of a part of it that is not cut short */

static dg_status gather_block_reference(const dg_run *run)
{
    const dg_tensor *data = run->in[DG_DATA], *indices = run->in[DG_INDICES];
    const dg_type *type = &data->type;
    int axis = dg_wrap_axis(dg_attr_int(run->node, "axis"), type->rank);
    const int64_t *extents = run->in[EXTENTS]->data;
    int64_t first = dg_attr_int(run->node, "part") * extents[1];
    int64_t n_outer = dg_type_count_axes(type, 0, axis), n_indices = dg_type_count(&indices->type);
    size_t bytes = dg_dtype_bytes(type->dtype, dg_type_count_axes(type, axis + 1, type->rank));
    char *slice = run->out[0]->data;

    for (int64_t outer = 0; outer < n_outer; outer++) {
        for (int64_t i = 0; i < n_indices; i++, slice += bytes) {
            int64_t index = dg_index_at(indices, i);
            if (dg_check_index(run, index, axis, extents[0]) != DG_OK)
                return run->err->status;

            int64_t own = dg_wrap_index(index, extents[0]) - first;
            if (own >= 0 && own < type->dims[axis])
                memcpy(slice, (char *)data->data + (outer * type->dims[axis] + own) * bytes, bytes);
            else
                memset(slice, 0, bytes);
        }
    }
    return DG_OK;
}

static const dg_op_def gather_block = {
    .name = "GatherBlock",
    .domain = DG_DOMAIN_CPU,
    .inputs = DG_PORTS({"data", DG_TYPES_BYTES}, {"indices", DG_TYPES_INDEX},
                       {"extents", DG_TYPE(DG_INT64)}),
    .outputs = DG_PORTS({"output", DG_TYPES_BYTES}),
    .attrs = DG_ATTRS({DG_INT("axis", 0)}, {DG_INT("part", 0)}),
    .infer = dg_infer_gathered_type,
    .reference = gather_block_reference,
};

void dg_localise_gather(dg_local_node *local)
{
    const dg_type *data = &dg_input(local->global, DG_DATA)->type;
    int axis = dg_wrap_axis(dg_attr_int(local->node, "axis"), data->rank);
    dg_part part = local->part_of(local, DG_DATA, axis);

    if (part.count == 1)
        return;
    dg_dim extent = data->dims[axis];
    const dg_dim extents[] = {extent, dg_dim_block(dg_local_symbols(local), extent, part.count, 0)};
    dg_node_spec spec = {
        .op = &gather_block,
        .in = {local->in[DG_DATA], local->in[DG_INDICES], local->sizes(local, extents, 2)},
        .attrs = {DG_INT("axis", axis), DG_INT("part", part.index)},
    };
    local->result = dg_edit_add(local->edit, &spec);
}
