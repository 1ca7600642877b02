/* Storage is cut into boxes that hold only elements or only padding, and each box is one strided
 * copy. A matrix with two ragged edges has four boxes of elements. */
#include "kernels/move/relayout.h"

#include "kernels/move/copy.h"
#include "kernels/move/records.h"

struct conversion {
    const dg_team *team;
    bool packing;
    dg_copy box; /* the one being cut out; its walk has an axis for each of `axes` */
    dg_layout_axis axes[DG_MAX_STORAGE_RANK]; /* longest step first; of equals, the outer */
    /* For each logical axis, how many indices from the box's first are not padding. */
    int64_t remaining[DG_MAX_RANK];
    dg_record_run records; /* with a type only in a layout of records, whose bytes have no axis */
};

static void copy_records(const struct conversion *conversion, const dg_copy *box)
{
    const int stored = conversion->packing ? DG_COPY_TO : DG_COPY_FROM, plain = 1 - stored;
    dg_record_run run = conversion->records;
    dg_walk runs = box->walk;

    run.count = 1;
    for (dg_walk_axis *axis = runs.axes; axis < runs.axes + runs.rank; axis++) {
        if (axis->strides[stored] == run.type->bytes) {
            run.count = axis->extent;
            run.plain_stride = axis->strides[plain];
            axis->extent = 1;
        }
    }
    dg_walk_simplify(&runs);
    for (int64_t i = 0, count = dg_walk_count(&runs), at[DG_WALK_OPERANDS]; i < count; i++) {
        dg_walk_offsets(&runs, i, at);
        at[DG_COPY_TO] += box->to_offset;
        at[DG_COPY_FROM] += box->from_offset;
        run.start = at[stored];
        if (conversion->packing)
            dg_interleave_records(&run, (const char *)box->from + at[plain], box->to);
        else
            dg_separate_records(&run, box->from, (char *)box->to + at[plain]);
    }
}

static void copy_box(const struct conversion *conversion, const dg_copy *box)
{
    if (conversion->records.type)
        copy_records(conversion, box);
    else
        dg_copy_strided(conversion->team, box);
}

static void shift_box(dg_copy *box, int axis, int64_t positions)
{
    box->to_offset += positions * box->walk.axes[axis].strides[DG_COPY_TO];
    box->from_offset += positions * box->walk.axes[axis].strides[DG_COPY_FROM];
}

/* Zeroes the part of the box from position `first` of `axis` on. */
static void write_padding(const struct conversion *conversion, int axis, int64_t first)
{
    static const char zero[DG_MOST_QUANT_BYTES];
    dg_copy padding = conversion->box;

    shift_box(&padding, axis, first);
    padding.walk.axes[axis].extent -= first;
    padding.from = zero;
    padding.from_offset = 0;
    for (int i = 0; i < padding.walk.rank; i++)
        padding.walk.axes[i].strides[DG_COPY_FROM] = 0;
    copy_box(conversion, &padding);
}

/* Converts the box, whose axes from `axis` on are still whole, and leaves it as it was. Along
 * `axis` come full blocks, then at most one ragged block, then padding. */
static void convert_box(struct conversion *conversion, int axis)
{
    dg_copy *box = &conversion->box;
    if (axis == box->walk.rank) {
        copy_box(conversion, box);
        return;
    }

    const dg_layout_axis *blocks = &conversion->axes[axis];
    int64_t *remaining = &conversion->remaining[blocks->logical_axis];
    int64_t size = *remaining;
    int64_t n_full = dg_min(size / blocks->step, blocks->extent);
    bool ragged = n_full < blocks->extent && size % blocks->step != 0;

    if (n_full > 0) {
        box->walk.axes[axis].extent = n_full;
        *remaining = blocks->step;
        convert_box(conversion, axis + 1);
    }
    if (ragged) {
        box->walk.axes[axis].extent = 1;
        *remaining = size % blocks->step;
        shift_box(box, axis, n_full);
        convert_box(conversion, axis + 1);
        shift_box(box, axis, -n_full);
    }
    box->walk.axes[axis].extent = blocks->extent;
    *remaining = size;
    if (conversion->packing && n_full + ragged < blocks->extent)
        write_padding(conversion, axis, n_full + ragged);
}

static void insert_axis(struct conversion *conversion, const dg_layout_axis *axis,
                        int64_t stored_stride, int64_t plain_stride)
{
    dg_walk *walk = &conversion->box.walk;
    int slot = walk->rank++;

    for (; slot > 0 && conversion->axes[slot - 1].step <= axis->step; slot--) {
        conversion->axes[slot] = conversion->axes[slot - 1];
        walk->axes[slot] = walk->axes[slot - 1];
    }
    conversion->axes[slot] = *axis;
    walk->axes[slot].extent = axis->extent;
    walk->axes[slot].strides[DG_COPY_TO] = conversion->packing ? stored_stride : plain_stride;
    walk->axes[slot].strides[DG_COPY_FROM] = conversion->packing ? plain_stride : stored_stride;
}

/* `part` is `layout`, or that of a piece of it. */
static void convert(struct conversion *conversion, const dg_layout *layout, const dg_layout *part,
                    const int64_t *strides)
{
    const dg_type *logical = &part->logical;
    int64_t dense_strides[DG_MAX_RANK];
    int64_t stored_stride = 1;

    if (!strides) {
        dg_type_strides(logical, dense_strides);
        strides = dense_strides;
    }
    for (int axis = 0; axis < logical->rank; axis++)
        conversion->remaining[axis] = logical->dims[axis];
    for (int i = layout->rank - 1; i >= 0; i--) {
        const dg_layout_axis *axis = &part->axes[i];
        if (layout->records && i == layout->rank - 1)
            conversion->records = (dg_record_run){layout->records, layout->axes[i - 1].extent};
        else if (layout->axes[i].extent != 1)
            insert_axis(conversion, axis, stored_stride, strides[axis->logical_axis] * axis->step);
        stored_stride *= layout->axes[i].extent;
    }

    /* An odd number of 4-bit elements leaves half a byte that no box covers. */
    int64_t n_written = conversion->packing ? stored_stride : dg_type_count(logical);
    if (dg_dtype_in(logical->dtype, DG_TYPES_4BIT) && n_written % 2 != 0)
        ((uint8_t *)conversion->box.to)[n_written / 2] = 0;

    conversion->box.dtype = logical->dtype;
    if (dg_type_count(&layout->logical) > 0)
        convert_box(conversion, 0);
}

void dg_layout_pack_part(const dg_machine *machine, const dg_layout *layout, const void *plain,
                         int64_t start, const int64_t *strides, void *stored)
{
    struct conversion conversion = {&machine->team, .packing = true,
                                    .box = {.to = stored, .from = plain, .from_offset = start}};
    convert(&conversion, layout, layout, strides);
}

void dg_layout_pack(const dg_machine *machine, const dg_layout *layout, const void *plain,
                    const int64_t *strides, void *stored)
{
    dg_layout_pack_part(machine, layout, plain, 0, strides, stored);
}

void dg_layout_pack_piece(const dg_layout *layout, const dg_layout_piece *piece, const void *plain,
                          void *stored)
{
    struct conversion conversion = {
        &(dg_team){1}, .packing = true,
        .box = {.to = stored, .from = plain, .to_offset = piece->stored_start}};
    convert(&conversion, layout, &piece->layout, NULL);
}

void dg_layout_unpack(const dg_machine *machine, const dg_layout *layout, const void *stored,
                      void *plain)
{
    struct conversion conversion = {&machine->team, .packing = false,
                                    .box = {.to = plain, .from = stored}};
    convert(&conversion, layout, layout, NULL);
}
