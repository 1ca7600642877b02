/* Gathering from one rank's block of the indexed axis. The ranks' results add up to the whole. The
 * node itself stays, so a narrow or packed table is read as in one process. */
#include "ops/index/indexing.h"

enum { INDICES, EXTENTS };
enum { WHOLE, FULL_BLOCK, OWN_BLOCK, N_EXTENTS };

static dg_status own_indices_infer(const dg_infer *infer)
{
    infer->out[0].type = infer->out[1].type = *infer->in[INDICES].type;
    infer->out[0].type.dtype = DG_INT64;
    infer->out[1].type.dtype = DG_BOOL;
    return DG_OK;
}

static dg_status own_indices_reference(const dg_run *run)
{
    const dg_tensor *indices = run->in[INDICES];
    const int64_t *extents = run->in[EXTENTS]->data;
    int64_t first = dg_attr_int(run->node, "part") * extents[FULL_BLOCK];
    int axis = (int)dg_attr_int(run->node, "axis");
    bool is_lenient = dg_attr_int(run->node, "lenient");

    for (int64_t i = 0, count = dg_type_count(&indices->type); i < count; i++) {
        int64_t index = dg_index_at(indices, i);
        if (!is_lenient && dg_check_index(run, index, axis, extents[WHOLE]) != DG_OK)
            return run->err->status;

        int64_t own = index < -extents[WHOLE] ? -1 : dg_wrap_index(index, extents[WHOLE]) - first;
        bool is_own = own >= 0 && own < extents[OWN_BLOCK];
        ((int64_t *)run->out[0]->data)[i] = is_own ? own : is_lenient ? extents[OWN_BLOCK] : 0;
        if (run->out[1])
            ((bool *)run->out[1]->data)[i] = is_own;
    }
    return DG_OK;
}

/* Gives each index within the block, and whether it is there. Another rank's becomes 0. For an
 * operator that is `lenient`, and gives zeros for an index out of range, it becomes such an index.
 */
static const dg_op_def own_indices = {
    .name = "OwnIndices",
    .domain = DG_DOMAIN_CPU,
    .inputs = DG_PORTS({"indices", DG_TYPES_INDEX}, {"extents", DG_TYPE(DG_INT64)}),
    .outputs =
        DG_PORTS({"own", DG_TYPE(DG_INT64)}, {"is_own", DG_TYPE(DG_BOOL), .flags = DG_OPTIONAL}),
    .attrs = DG_ATTRS({DG_INT("axis", 0)}, {DG_INT("part", 0)}, {DG_INT("lenient", 0)}),
    .infer = own_indices_infer,
    .reference = own_indices_reference,
};

const dg_node *dg_localise_indices(dg_local_node *local, int axis, bool is_lenient)
{
    dg_part part = local->part_of(local, DG_DATA, axis);
    if (part.count == 1)
        return NULL;

    dg_symbols *symbols = dg_local_symbols(local);
    dg_dim whole = dg_input(local->global, DG_DATA)->type.dims[axis];
    const dg_dim extents[] = {whole, dg_dim_block(symbols, whole, part.count, 0),
                              dg_dim_block(symbols, whole, part.count, part.index)};
    dg_node_spec spec = {
        .op = &own_indices,
        .in = {local->in[DG_INDICES], local->sizes(local, extents, N_EXTENTS)},
        .attrs = {DG_INT("axis", axis), DG_INT("part", part.index), DG_INT("lenient", is_lenient)},
        .n_outputs = is_lenient ? 1 : 2,
    };
    const dg_node *node = dg_edit_add_node(local->edit, &spec);

    local->in[DG_INDICES] = dg_output(node, 0);
    return node;
}

/* So that index 0 is in range. */
static dg_value *never_empty(dg_local_node *local, dg_value *block, int axis)
{
    int64_t pads[2 * DG_MAX_RANK] = {0};

    if (dg_dim_at_least(dg_local_symbols(local), block->type.dims[axis], 1))
        return block;
    pads[block->type.rank + axis] = 1;
    return dg_edit_with_list(local->edit, &dg_op_pad, block, pads, 2 * block->type.rank);
}

void dg_localise_gather(dg_local_node *local)
{
    dg_edit *edit = local->edit;
    const dg_type *data = &local->in[DG_DATA]->type;
    int axis = dg_wrap_axis(dg_attr_int(local->node, "axis"), data->rank);
    const dg_node *own = dg_localise_indices(local, axis, false);
    if (!own)
        return;

    dg_node_spec gather = {&dg_op_gather,
                           {never_empty(local, local->in[DG_DATA], axis), local->in[DG_INDICES]},
                           {DG_INT("axis", axis)}};
    dg_value *is_own = dg_output(own, 1);
    for (int inner = axis + 1; inner < data->rank; inner++)
        is_own = dg_edit_binary(edit, &dg_op_unsqueeze, is_own, dg_edit_int64(edit, -1));

    dg_node_spec keep = {&dg_op_where, {is_own, dg_edit_add(edit, &gather)}};
    keep.in[2] = dg_edit_scalar(edit, data->dtype, 0);
    local->result = dg_edit_add(edit, &keep);
}
