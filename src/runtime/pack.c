/* A piece is consecutive elements of the plain weight. The layout's axes are cut in the plain
 * order: each into single positions while those are too large, and the last into ranges. */
#include "runtime/pack.h"

#include "base/watch.h"
#include "kernels/move/relayout.h"

enum {
    PIECE_BYTES = 256 << 10,
    SHORTEST_WRITE_BYTES = 2 << 10, /* a piece grows until it stores so much in one place */
};

struct cut {
    int axis; /* of the layout */
    int64_t n_positions, n_parts;
    int64_t plain_stride, stored_stride; /* of a position, in elements */
};

struct packing {
    const dg_machine *machine;
    const dg_constant *constant;
    const dg_layout *layout;
    void *stored;
    struct cut cuts[DG_MAX_STORAGE_RANK];
    int n_cuts;
    int64_t n_pieces;
    char *buffers;
    size_t buffer_bytes;
};

static bool comes_before(const dg_layout_axis *a, const dg_layout_axis *b)
{
    return a->logical_axis != b->logical_axis ? a->logical_axis < b->logical_axis
                                              : a->step > b->step;
}

/* The axis that follows `last` in the plain order, or the first if that is NULL; else -1. */
static int next_axis(const dg_layout *layout, const dg_layout_axis *last)
{
    int next = -1;

    for (int i = 0; i < layout->rank; i++) {
        const dg_layout_axis *axis = &layout->axes[i];
        if (axis->extent > 1 && (!last || comes_before(last, axis)) &&
            (next < 0 || comes_before(axis, &layout->axes[next])))
            next = i;
    }
    return next;
}

static struct cut cut_axis(const dg_layout *layout, int index)
{
    const dg_type *type = &layout->logical;
    const dg_layout_axis *axis = &layout->axes[index];
    int64_t bits = dg_dtype_bits(type->dtype);
    struct cut cut = {
        .axis = index,
        .plain_stride = axis->step * dg_type_count_axes(type, axis->logical_axis + 1, type->rank),
        .stored_stride = 1,
    };

    for (int i = index + 1; i < layout->rank; i++)
        cut.stored_stride *= layout->axes[i].extent;
    cut.n_positions =
        dg_max(INT64_C(8) * PIECE_BYTES / (cut.plain_stride * bits),
               dg_ceil_div(INT64_C(8) * SHORTEST_WRITE_BYTES, cut.stored_stride * bits));
    if (cut.stored_stride * bits % 8 != 0) /* two threads would write one byte */
        cut.n_positions = axis->extent;
    cut.n_parts = dg_ceil_div(axis->extent, cut.n_positions);
    return cut;
}

static void plan_pieces(struct packing *job)
{
    const dg_layout *layout = job->layout;
    int64_t largest = dg_type_count(&layout->logical);

    job->n_pieces = 1;
    for (int axis = next_axis(layout, NULL); axis >= 0;
         axis = next_axis(layout, &layout->axes[axis])) {
        struct cut cut = cut_axis(layout, axis);
        job->cuts[job->n_cuts++] = cut;
        job->n_pieces *= cut.n_parts;
        largest = dg_min(largest, cut.n_positions * cut.plain_stride);
        if (cut.n_positions > 1 || dg_dtype_bytes(layout->logical.dtype, largest) <= PIECE_BYTES)
            break;
    }
    job->buffer_bytes =
        (size_t)dg_round_up((int64_t)dg_dtype_bytes(layout->logical.dtype, largest), DG_CACHE_LINE);
}

/* Gives the plain elements of the piece. One that is all padding has none. */
static dg_element_range find_piece(const struct packing *job, int64_t index, dg_layout_piece *piece)
{
    int64_t first = 0, n_within = job->n_pieces;

    *piece = (dg_layout_piece){*job->layout};
    for (const struct cut *cut = job->cuts; cut < job->cuts + job->n_cuts; cut++) {
        dg_layout_axis *axis = &piece->layout.axes[cut->axis];
        int64_t *size = &piece->layout.logical.dims[axis->logical_axis];

        n_within /= cut->n_parts;
        int64_t position = index / n_within % cut->n_parts * cut->n_positions;
        axis->extent = dg_min(cut->n_positions, axis->extent - position);
        *size = dg_min(dg_max(*size - position * axis->step, 0), axis->extent * axis->step);
        piece->stored_start += position * cut->stored_stride;
        first += position * cut->plain_stride;
    }
    return (dg_element_range){first, dg_type_count(&piece->layout.logical)};
}

static void pack_piece(void *context, int64_t index, int worker)
{
    const struct packing *job = context;
    const dg_team *team = &job->machine->team;
    size_t buffer = (size_t)(job->n_pieces < team->size ? index : worker);
    char *plain = job->buffers + buffer * job->buffer_bytes;
    dg_layout_piece piece;

    if (dg_watch_has_stopped(team->watch, worker))
        return;
    dg_constant_read(job->constant, find_piece(job, index, &piece), plain);
    dg_layout_pack_piece(job->layout, &piece, plain, job->stored);
}

bool dg_pack_constant(const dg_machine *machine, const dg_constant *constant,
                      const dg_layout *layout, void *stored)
{
    const dg_source *source = constant->source;
    if (!source || (source->bytes && !constant->source_strides)) {
        dg_layout_pack(machine, layout, source ? source->bytes : constant->tensor.data, NULL,
                       stored);
        return true;
    }

    struct packing job = {machine, constant, layout, stored};
    plan_pieces(&job);
    size_t n_buffers = (size_t)dg_min(job.n_pieces, machine->team.size);
    job.buffers = dg_scratch_take(machine->scratch, n_buffers * job.buffer_bytes);
    if (job.buffers)
        dg_parallel_for(&machine->team, job.n_pieces, pack_piece, &job);
    dg_scratch_reset(machine->scratch);
    return job.buffers;
}
