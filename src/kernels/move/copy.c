/* A copy is first reduced to *units*, the longest runs of bytes that are contiguous on both sides.
 * Long units go to memcpy. Short ones are moved in tiles of two axes: the columns, along which the
 * destination is densest, and the rows, along which the source is. */
#include "kernels/move/copy.h"

#include "kernels/move/copy_tile.h"

#include <stdlib.h>
#include <string.h>

enum { TO = DG_COPY_TO, FROM = DG_COPY_FROM, ROW, COLUMN }; /* the last two place a tile */

enum {
    LONG_UNIT_BYTES = 1024, /* from here on the processor's own prefetching keeps up */
    TILE_BYTES = 16 << 10,
    TILE_EDGE_BYTES = 512,
    MAX_TILE_EDGE = 64,
    STREAMING_BYTES = 512 << 10,
    STREAMING_TILE_BYTES = 128 << 10,
};

/* A walk in bytes, over units. */
struct job {
    char *to;
    const char *from;
    int64_t unit;
    dg_walk walk;
    dg_walk_axis rows, columns; /* whole axes; `walk` steps along them a tile at a time */
    int64_t tile_rows, tile_columns;
    bool streams; /* it transposes, and is too large for the cache */
};

/* ---- Whole bytes ---- */

static dg_unit_tile tile_at(const struct job *job, const int64_t *offsets, int64_t index)
{
    const int64_t *step = job->walk.axes[job->walk.rank - 1].strides;
    int64_t row = offsets[ROW] + index * step[ROW];
    int64_t column = offsets[COLUMN] + index * step[COLUMN];

    return (dg_unit_tile){
        .to = job->to + (offsets[TO] + index * step[TO]),
        .from = job->from + (offsets[FROM] + index * step[FROM]),
        .n_rows = dg_min(job->tile_rows, job->rows.extent - row),
        .n_columns = dg_min(job->tile_columns, job->columns.extent - column),
        .to_row = job->rows.strides[TO],
        .to_column = job->columns.strides[TO],
        .from_row = job->rows.strides[FROM],
        .from_column = job->columns.strides[FROM],
    };
}

static void move_tiles(void *context, const int64_t *offsets, int64_t count, int worker)
{
    const struct job *job = context;

    (void)worker;
    for (int64_t i = 0; i < count; i++)
        (job->streams ? dg_stream_tile : dg_move_tile)(tile_at(job, offsets, i), job->unit);
}

static void move_run(void *context, const int64_t *offsets, int64_t count, int worker)
{
    const struct job *job = context;

    (void)worker;
    memcpy(job->to + offsets[TO], job->from + offsets[FROM], (size_t)count);
}

static dg_walk_axis take_axis(dg_walk *walk, int index)
{
    if (index < 0)
        return (dg_walk_axis){.extent = 1};

    dg_walk_axis taken = walk->axes[index];
    walk->rank--;
    for (int i = index; i < walk->rank; i++)
        walk->axes[i] = walk->axes[i + 1];
    return taken;
}

/* The axis along which the source is densest, if that is denser than `stride`; else -1. */
static int denser_source_axis(const dg_walk *walk, int64_t stride)
{
    int densest = -1;

    for (int i = 0; i < walk->rank; i++) {
        int64_t candidate = walk->axes[i].strides[FROM];
        if (candidate != 0 && llabs(candidate) < llabs(stride)) {
            densest = i;
            stride = candidate;
        }
    }
    return densest;
}

static void add_axis_of_tiles(dg_walk *walk, const dg_walk_axis *axis, int64_t edge, int position)
{
    if (axis->extent <= edge)
        return;

    dg_walk_axis *tiles = &walk->axes[walk->rank++];
    *tiles = (dg_walk_axis){dg_ceil_div(axis->extent, edge),
                            {[TO] = axis->strides[TO] * edge, [FROM] = axis->strides[FROM] * edge}};
    tiles->strides[position] = edge;
}

static void copy_in_tiles(const dg_team *team, struct job *job)
{
    dg_walk *walk = &job->walk;
    int64_t bytes = dg_walk_count(walk) * job->unit;

    job->columns = take_axis(walk, walk->rank - 1);
    int across = denser_source_axis(walk, job->columns.strides[FROM]);
    job->rows = take_axis(walk, across >= 0 ? across : walk->rank - 1);
    bool is_thin = dg_min(job->rows.extent, job->columns.extent) <= DG_THIN_TILE;
    job->streams = across >= 0 && !is_thin && bytes >= STREAMING_BYTES &&
                   job->rows.strides[FROM] == job->unit && job->columns.strides[TO] == job->unit;

    int64_t tile_units = (job->streams ? STREAMING_TILE_BYTES : TILE_BYTES) / job->unit;
    /* A transposing tile is narrow, so that the cache holds a line of each of its columns. */
    int64_t width = tile_units;
    if (across >= 0 && job->rows.extent <= DG_THIN_TILE)
        width = dg_max(tile_units / job->rows.extent, 1);
    else if (across >= 0)
        width = dg_min(MAX_TILE_EDGE, dg_max(TILE_EDGE_BYTES / job->unit, 8));
    job->tile_columns = dg_min(job->columns.extent, width);
    job->tile_rows = dg_min(job->rows.extent, tile_units / job->tile_columns);

    add_axis_of_tiles(walk, &job->rows, job->tile_rows, ROW);
    add_axis_of_tiles(walk, &job->columns, job->tile_columns, COLUMN);
    dg_walk_simplify(walk);

    int64_t tile_bytes = job->tile_rows * job->tile_columns * job->unit;
    dg_walk_parallel(walk, team, DG_COPY_GRAIN_BYTES / tile_bytes, move_tiles, job);
}

/* The job's walk is simplified, and still counts elements of `size` bytes. */
static void copy_bytes(const dg_team *team, struct job *job, int64_t size)
{
    dg_walk *walk = &job->walk;
    dg_walk_axis *inner = &walk->axes[walk->rank - 1];
    bool contiguous = inner->strides[TO] == 1 && inner->strides[FROM] == 1;

    for (int i = 0; i < walk->rank; i++) {
        walk->axes[i].strides[TO] *= size;
        walk->axes[i].strides[FROM] *= size;
    }
    job->unit = contiguous ? inner->extent * size : size;
    team =
        dg_team_for_copy(team, dg_walk_count(walk) / (contiguous ? inner->extent : 1), job->unit);
    if (job->unit >= LONG_UNIT_BYTES) {
        *inner = (dg_walk_axis){job->unit, {[TO] = 1, [FROM] = 1}};
        dg_walk_parallel(walk, team, DG_COPY_GRAIN_BYTES, move_run, job);
        return;
    }
    walk->rank -= contiguous;
    copy_in_tiles(team, job);
}

/* ---- 4-bit elements ---- */

/* Whether one side's innermost runs are made of whole bytes. */
static bool runs_fill_bytes(const dg_walk *walk, int side, int64_t offset)
{
    const dg_walk_axis *inner = &walk->axes[walk->rank - 1];

    for (int i = 0; i < walk->rank - 1; i++) {
        if (walk->axes[i].strides[side] % 2 != 0)
            return false;
    }
    return inner->strides[side] == 1 && inner->extent % 2 == 0 && offset % 2 == 0;
}

static void move_nibbles(void *context, const int64_t *offsets, int64_t count, int worker)
{
    const dg_copy *copy = context;
    const int64_t *step = copy->walk.axes[copy->walk.rank - 1].strides;
    const uint8_t *from = copy->from;
    uint8_t *to = copy->to;

    (void)worker;
    for (int64_t i = 0; i < count; i++) {
        /* Both may be negative, for which >> and & round the right way. */
        int64_t source = copy->from_offset + offsets[FROM] + i * step[FROM];
        int64_t target = copy->to_offset + offsets[TO] + i * step[TO];
        unsigned nibble = from[source >> 1] >> 4 * (source & 1) & 0xfU;
        unsigned shift = 4 * (target & 1);
        to[target >> 1] = (uint8_t)((to[target >> 1] & 0xf0U >> shift) | nibble << shift);
    }
}

static void copy_nibbles(const dg_team *team, const dg_copy *copy, struct job *job)
{
    dg_walk *walk = &job->walk;
    bool writes_bytes = runs_fill_bytes(walk, TO, copy->to_offset);

    if (writes_bytes && runs_fill_bytes(walk, FROM, copy->from_offset)) {
        for (int i = 0; i < walk->rank - 1; i++) {
            walk->axes[i].strides[TO] /= 2;
            walk->axes[i].strides[FROM] /= 2;
        }
        walk->axes[walk->rank - 1].extent /= 2;
        job->to += copy->to_offset / 2;
        job->from += copy->from_offset / 2;
        copy_bytes(team, job, 1);
        return;
    }

    /* Two threads must never share a byte of the destination. */
    const dg_team alone = {.size = 1};
    dg_copy simplified = *copy;
    simplified.walk = *walk;
    dg_walk_parallel(walk, writes_bytes ? team : &alone, DG_COPY_GRAIN_BYTES, move_nibbles,
                     &simplified);
}

/* ---- Any copy ---- */

static void sort_by_destination(dg_walk *walk)
{
    for (int i = 1; i < walk->rank; i++) {
        dg_walk_axis axis = walk->axes[i];
        int slot = i;
        for (; slot > 0 && walk->axes[slot - 1].strides[TO] < axis.strides[TO]; slot--)
            walk->axes[slot] = walk->axes[slot - 1];
        walk->axes[slot] = axis;
    }
}

void dg_copy_strided(const dg_team *team, const dg_copy *copy)
{
    if (dg_walk_count(&copy->walk) == 0)
        return;

    struct job job = {.to = copy->to, .from = copy->from, .walk = copy->walk};
    sort_by_destination(&job.walk);
    dg_walk_simplify(&job.walk);

    int64_t size = dg_dtype_bits(copy->dtype) / 8;
    if (size == 0) {
        copy_nibbles(team, copy, &job);
        return;
    }
    job.to += copy->to_offset * size;
    job.from += copy->from_offset * size;
    copy_bytes(team, &job, size);
}
