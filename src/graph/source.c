#include "graph/source.h"

#include "graph/declared.h"

#include <string.h>

void dg_source_read_bytes(const dg_source *source, size_t offset, size_t size, void *to)
{
    if (source->file)
        dg_file_read(source->file, source->offset + offset, size, to);
    else if (source->derivation)
        source->derivation->read(source->derivation, source->offset + offset, size, to);
    else
        memcpy(to, (const char *)source->bytes + offset, size);
}

dg_source dg_source_part(const dg_source *source, size_t offset, size_t size)
{
    dg_source part = *source;

    if (part.bytes)
        part.bytes = (const char *)part.bytes + offset;
    else
        part.offset += offset;
    part.size = size;
    return part;
}

/* ---- Joined sources ---- */

struct joined {
    dg_derivation derivation;
    const dg_source *parts;
    size_t count;
    size_t *starts; /* of each part */
};

static void read_joined(const dg_derivation *self, size_t offset, size_t size, void *to)
{
    const struct joined *joined = (const struct joined *)self;
    size_t part = 0;

    for (size_t end = joined->count; end - part > 1;) {
        size_t middle = (part + end) / 2;
        *(joined->starts[middle] <= offset ? &part : &end) = middle;
    }
    for (size_t done = 0; done < size; part++) {
        size_t within = offset + done - joined->starts[part];
        size_t length =
            (size_t)dg_min((int64_t)(size - done), (int64_t)(joined->parts[part].size - within));

        dg_source_read_bytes(&joined->parts[part], within, length, (char *)to + done);
        done += length;
    }
}

bool dg_source_join(dg_arena *arena, const dg_source *parts, size_t count, dg_source *joined)
{
    struct joined *made = dg_arena_alloc(arena, 1, sizeof *made);
    if (!made)
        return false;

    *made = (struct joined){{read_joined},
                            dg_arena_copy(arena, parts, count, sizeof *parts),
                            count,
                            dg_arena_alloc(arena, count, sizeof *made->starts)};
    if (!made->parts || !made->starts)
        return false;
    *joined = (dg_source){.derivation = &made->derivation};
    for (size_t i = 0; i < count; i++) {
        made->starts[i] = joined->size;
        joined->size += parts[i].size;
    }
    if (count > 0 && dg_is_declared(parts))
        *joined = dg_declared_source(joined->size);
    return true;
}

/* ---- Elements ---- */

/* A run shorter than SHORT_RUN is not worth a system call of its own. */
enum { WINDOW_BYTES = 4096, SHORT_RUN_BYTES = 256 };

/* Reads runs of consecutive elements, and puts each after the last. Positions count bits. */
struct gather {
    const dg_source *source;
    uint8_t *to;
    size_t n_written;
    size_t window_start, window_end; /* in bytes of the source */
    uint8_t window[WINDOW_BYTES];
};

/* The address of `size` bytes of the source, which must fit the window. */
static const uint8_t *look_at(struct gather *gather, size_t offset, size_t size)
{
    if (offset < gather->window_start || offset + size > gather->window_end) {
        size_t length = (size_t)dg_min(WINDOW_BYTES, (int64_t)(gather->source->size - offset));
        dg_source_read_bytes(gather->source, offset, length, gather->window);
        gather->window_start = offset;
        gather->window_end = offset + length;
    }
    return gather->window + (offset - gather->window_start);
}

static void gather_nibbles(struct gather *gather, size_t from, size_t end)
{
    for (; from < end; from += 4, gather->n_written += 4) {
        uint8_t nibble = *look_at(gather, from / 8, 1) >> from % 8 & 0x0F;
        uint8_t *byte = gather->to + gather->n_written / 8;
        *byte = gather->n_written % 8 ? (uint8_t)(*byte | nibble << 4) : nibble;
    }
}

static void gather_run(struct gather *gather, size_t from, size_t end)
{
    size_t size = from % 8 || gather->n_written % 8 ? 0 : (end - from) / 8;
    uint8_t *to = gather->to + gather->n_written / 8;

    if (size >= SHORT_RUN_BYTES)
        dg_source_read_bytes(gather->source, from / 8, size, to);
    else if (size > 0)
        memcpy(to, look_at(gather, from / 8, size), size);
    gather->n_written += 8 * size;
    gather_nibbles(gather, from + 8 * size, end);
}

/* How many consecutive elements of the tensor are neighbours in the source too. */
static int64_t run_length(const dg_type *type, const int64_t *strides)
{
    int64_t length = 1;

    for (int axis = type->rank - 1; axis >= 0 && (!strides || strides[axis] == length); axis--)
        length *= type->dims[axis];
    return length;
}

static int64_t position_of(const dg_type *type, const int64_t *strides, int64_t index)
{
    int64_t position = 0;

    for (int axis = type->rank - 1; axis >= 0; axis--) {
        position += index % type->dims[axis] * strides[axis];
        index /= type->dims[axis];
    }
    return position;
}

void dg_source_read(const dg_source *source, const dg_type *type, int64_t start,
                    const int64_t *strides, dg_element_range range, void *to)
{
    struct gather gather = {source, to};
    size_t bits = (size_t)dg_dtype_bits(type->dtype);
    int64_t run = run_length(type, strides), end = range.first + range.count;

    for (int64_t index = range.first, count; index < end; index += count) {
        int64_t from = start + (strides ? position_of(type, strides, index) : index);
        count = dg_min(run - index % run, end - index);
        gather_run(&gather, (size_t)from * bits, (size_t)(from + count) * bits);
    }
}
