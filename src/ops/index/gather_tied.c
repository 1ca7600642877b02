/* Gathering from a table that is also the weight of a product, as a tied embedding is. The rows are
 * read from the product's packed copy, so the table is stored once. */
#include "ops/index/indexing.h"

#include "kernels/move/records.h"

/* From a packed row to a plain one. It visits padding too, if the row has any. */
static dg_walk walk_along_row(const dg_layout *layout)
{
    dg_walk walk = {layout->rank};
    int64_t stride = 1;

    for (int i = layout->rank - 1; i >= 0; stride *= layout->axes[i--].extent) {
        const dg_layout_axis *axis = &layout->axes[i];
        walk.axes[i] = (dg_walk_axis){axis->logical_axis == 1 ? axis->extent : 1,
                                      {[DG_COPY_TO] = axis->step, [DG_COPY_FROM] = stride}};
    }
    dg_walk_simplify(&walk);
    return walk;
}

static bool has_whole_rows(const dg_layout *layout)
{
    const dg_walk walk = walk_along_row(layout);

    if (layout->records)
        return layout->logical.rank == 3;
    return layout->logical.rank == 2 && dg_walk_count(&walk) == layout->logical.dims[1];
}

bool dg_tied_table_layout(const dg_node *gather, int input, const dg_kernels *kernels,
                          dg_layout *layout)
{
    const dg_value *table = dg_input(gather, input);

    if (input != DG_DATA || table->type.rank < 2 ||
        dg_wrap_axis(dg_attr_int(gather, "axis"), table->type.rank) != 0)
        return false;
    for (const dg_use *use = table->uses; use; use = use->next) {
        const dg_node *reader = use->node;
        if (reader && reader->op != gather->op && reader->op->weight_layout &&
            reader->op->weight_layout(reader, use->index, kernels, layout) &&
            has_whole_rows(layout))
            return true;
    }
    return false;
}

static void copy_rows(void *context, int64_t begin, int64_t end, int worker)
{
    const dg_run *run = context;
    const dg_tensor *table = run->in[DG_DATA];
    int64_t n_rows = table->type.dims[0], width = table->type.dims[1];
    dg_copy copy = {table->type.dtype, run->out[0]->data, table->data,
                    .walk = walk_along_row(table->packed)};

    (void)worker;
    for (int64_t i = begin; i < end; i++) {
        int64_t row = dg_index_at(run->in[DG_INDICES], i);
        copy.to_offset = i * width;
        copy.from_offset =
            dg_layout_offset(table->packed, (int64_t[]){dg_wrap_index(row, n_rows), 0});
        dg_copy_strided(&(dg_team){1}, &copy);
    }
}

static void copy_records(void *context, int64_t begin, int64_t end, int worker)
{
    const dg_run *run = context;
    const dg_tensor *table = run->in[DG_DATA];
    const dg_layout *layout = table->packed;
    const int64_t per_row = table->type.dims[1];
    dg_record_run one = {layout->records, layout->axes[layout->rank - 2].extent, .count = 1};

    (void)worker;
    for (int64_t i = begin * per_row; i < end * per_row; i++) {
        int64_t row =
            dg_wrap_index(dg_index_at(run->in[DG_INDICES], i / per_row), table->type.dims[0]);

        one.start = dg_layout_offset(layout, (int64_t[]){row, i % per_row, 0});
        dg_separate_records(&one, table->data, (char *)run->out[0]->data + i * one.type->bytes);
    }
}

dg_status dg_gather_tied_rows(const dg_run *run)
{
    enum { ROWS_PER_TASK = 4 };
    dg_indexing checked;

    dg_index_slices(run, 0, 1, false, &checked);
    if (dg_check_indices(run, &checked) != DG_OK)
        return run->err->status;
    dg_parallel_ranges(&run->machine->team, dg_type_count(&run->in[DG_INDICES]->type),
                       ROWS_PER_TASK, run->in[DG_DATA]->packed->records ? copy_records : copy_rows,
                       (void *)run);
    return DG_OK;
}
