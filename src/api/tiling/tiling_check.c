/* Judges stored data against the plain tensor. A mismatch is explained by reading the same bytes
 * again under each of the usual mistakes, until one reading makes every element right. */
#include "api/tiling/tiling.h"

struct evidence {
    dg_type tiled; /* what was expected */
    const uint8_t *plain, *stored;
    size_t size; /* of `stored` */
};

/* A way to read the stored bytes: the expected one, changed by some causes. */
struct reading {
    unsigned causes;
    int c0;
};

struct tally {
    int64_t n_wrong, n_nonzero_padding;
    int64_t first_position, first_offset; /* of the first wrong element: plain, and stored */
};

/* ---- Comparing ---- */

static unsigned nibble_at(const uint8_t *data, int64_t position)
{
    return data[position / 2] >> 4 * (position % 2) & 0xfU;
}

static bool elements_equal(int bits, const uint8_t *stored, int64_t offset, const uint8_t *plain,
                           int64_t position, bool swaps_nibbles)
{
    if (bits == 4)
        return nibble_at(stored, offset ^ swaps_nibbles) == nibble_at(plain, position);

    /* Wider dtypes often carry packed 4-bit data, so their nibbles can be swapped too. */
    for (int size = bits / 8, i = 0; i < size; i++) {
        uint8_t byte = stored[offset * size + i];
        if (swaps_nibbles)
            byte = (uint8_t)(byte << 4 | byte >> 4);
        if (byte != plain[position * size + i])
            return false;
    }
    return true;
}

static void swap_last_two_axes(dg_type *type)
{
    dg_dim last = type->dims[type->rank - 1];
    type->dims[type->rank - 1] = type->dims[type->rank - 2];
    type->dims[type->rank - 2] = last;
}

static dg_layout layout_of(const struct evidence *seen, struct reading reading)
{
    dg_type type = seen->tiled;

    type.c0 = reading.c0;
    if (reading.causes & DG_CAUSE_STILL_ND)
        type.format = DG_FORMAT_ND;
    if (reading.causes & DG_CAUSE_TRANSPOSED)
        swap_last_two_axes(&type);

    dg_layout layout = dg_type_layout(&type);
    if (reading.causes & DG_CAUSE_TRANSPOSED) {
        int m = type.rank - 2, n = type.rank - 1;
        swap_last_two_axes(&layout.logical);
        for (dg_layout_axis *axis = &layout.axes[m]; axis < &layout.axes[layout.rank]; axis++)
            axis->logical_axis = axis->logical_axis == m ? n : m;
    }
    if (reading.causes & DG_CAUSE_TILE_ORDER_SWAPPED) {
        dg_layout_axis *tiles = &layout.axes[type.rank - 2];
        dg_layout_axis outer = tiles[0];
        tiles[0] = tiles[1];
        tiles[1] = outer;
    }
    return layout;
}

/* The innermost storage axis at one place: elements first, then padding. */
struct run {
    int64_t offset, extent, n_elements;
    int64_t position, stride; /* on the plain side */
};

static struct run run_at(const dg_layout *layout, const int64_t *strides, int64_t offset)
{
    const dg_layout_axis *inner = &layout->axes[layout->rank - 1];
    int axis = inner->logical_axis;
    struct run run = {offset, inner->extent, .stride = strides[axis]};
    int64_t index[DG_MAX_RANK];

    if (!dg_layout_index(layout, offset, index))
        return run;
    run.n_elements = dg_min(run.extent, layout->logical.dims[axis] - index[axis]);
    for (int i = 0; i < layout->logical.rank; i++)
        run.position += index[i] * strides[i];
    return run;
}

static void compare_run(const struct evidence *seen, const struct run *run, bool swaps_nibbles,
                        struct tally *tally)
{
    static const uint8_t zero[16];
    int bits = dg_dtype_bits(seen->tiled.dtype);
    int64_t n_present = (int64_t)(seen->size * 8 / (size_t)bits) - run->offset;

    for (int64_t i = 0; i < run->n_elements; i++) {
        int64_t offset = run->offset + i, position = run->position + i * run->stride;
        if (i < n_present &&
            elements_equal(bits, seen->stored, offset, seen->plain, position, swaps_nibbles))
            continue;
        if (tally->n_wrong++ == 0 || position < tally->first_position) {
            tally->first_position = position;
            tally->first_offset = offset;
        }
    }
    for (int64_t i = run->n_elements; i < dg_min(run->extent, n_present); i++)
        tally->n_nonzero_padding +=
            !elements_equal(bits, seen->stored, run->offset + i, zero, 0, false);
}

/* Stops once `enough` elements are wrong. */
static struct tally compare(const struct evidence *seen, struct reading reading, int64_t enough)
{
    dg_layout layout = layout_of(seen, reading);
    int64_t count = dg_layout_count(&layout), strides[DG_MAX_RANK];
    struct tally tally = {0};

    dg_type_strides(&layout.logical, strides);
    for (int64_t offset = 0; offset < count && tally.n_wrong < enough;) {
        struct run run = run_at(&layout, strides, offset);
        compare_run(seen, &run, reading.causes & DG_CAUSE_NIBBLES_SWAPPED, &tally);
        offset += run.extent;
    }
    return tally;
}

/* ---- Finding the cause ---- */

static size_t bytes_of(const struct evidence *seen, struct reading reading)
{
    dg_layout layout = layout_of(seen, reading);
    return dg_layout_bytes(&layout);
}

static bool can_coincide(const struct evidence *seen, unsigned causes)
{
    if (causes & (DG_CAUSE_TRANSPOSED | DG_CAUSE_TILE_ORDER_SWAPPED) &&
        !dg_format_is_nz(seen->tiled.format))
        return false;
    return !(causes & DG_CAUSE_STILL_ND) ||
           !(causes & (DG_CAUSE_ANOTHER_C0 | DG_CAUSE_TILE_ORDER_SWAPPED));
}

static bool explains(const struct evidence *seen, struct reading reading, bool fills_dump)
{
    size_t bytes = bytes_of(seen, reading);
    return (fills_dump ? bytes == seen->size : bytes < seen->size) &&
           compare(seen, reading, 1).n_wrong == 0;
}

static bool try_causes(const struct evidence *seen, unsigned causes, bool fills_dump,
                       struct reading *found)
{
    *found = (struct reading){causes, seen->tiled.c0};
    if (!(causes & DG_CAUSE_ANOTHER_C0))
        return explains(seen, *found, fills_dump);
    for (found->c0 = 2; found->c0 <= DG_MAX_C0; found->c0 *= 2) {
        if (found->c0 != seen->tiled.c0 && explains(seen, *found, fills_dump))
            return true;
    }
    return false;
}

/* Tries each set of the causes that rearrange data, the smallest sets first. */
static bool find_reading(const struct evidence *seen, bool fills_dump, struct reading *found)
{
    const unsigned all = DG_CAUSE_WRONG_LENGTH - 1;

    for (int n_causes = 1; n_causes <= __builtin_popcount(all); n_causes++) {
        for (unsigned causes = 1; causes <= all; causes++) {
            if (__builtin_popcount(causes) == n_causes && can_coincide(seen, causes) &&
                try_causes(seen, causes, fills_dump, found))
                return true;
        }
    }
    return false;
}

/* A reading that accounts for every byte beats one that leaves some over. */
static struct reading diagnose(const struct evidence *seen, const struct tally *tally)
{
    struct reading found;

    if (find_reading(seen, true, &found))
        return found;
    if (tally->n_wrong == 0 || !find_reading(seen, false, &found))
        found = (struct reading){0, seen->tiled.c0};
    if (seen->size != dg_type_bytes(&seen->tiled))
        found.causes |= DG_CAUSE_WRONG_LENGTH;
    return found;
}

/* ---- Telling ---- */

DG_PRINTF(2, 3) static void tell(dg_verdict *verdict, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    dg_vappend(verdict->diagnosis, sizeof verdict->diagnosis, format, args);
    va_end(args);
}

static void tell_causes(const struct evidence *seen, struct reading found, dg_verdict *verdict)
{
    if (found.causes & DG_CAUSE_STILL_ND)
        tell(verdict, "still ND: the elements are not in tiles, so nothing converted them\n");
    if (found.causes & DG_CAUSE_TRANSPOSED)
        tell(verdict, "transposed: it holds the tensor with its last two axes exchanged\n");
    if (found.causes & DG_CAUSE_ANOTHER_C0)
        tell(verdict, "another C0: the tiles are %d wide, not %d\n", found.c0, seen->tiled.c0);
    if (found.causes & DG_CAUSE_TILE_ORDER_SWAPPED)
        tell(verdict, "tile order swapped: the tiles run along the rows, not down the columns\n");
    if (found.causes & DG_CAUSE_NIBBLES_SWAPPED)
        tell(verdict, "nibbles swapped: the two halves of every byte have changed places\n");
    if (found.causes & DG_CAUSE_WRONG_LENGTH)
        tell(verdict, "wrong length: it has %zu bytes, but the storage takes %zu\n", seen->size,
             dg_type_bytes(&seen->tiled));
    if (!found.causes)
        tell(verdict, "none of the usual causes fits\n");
}

static dg_text bits_text(int bits, const uint8_t *data, int64_t position)
{
    dg_text out = {"0x"};

    if (bits == 4)
        dg_text_append(&out, "%x", nibble_at(data, position));
    for (int size = bits / 8, i = size - 1; i >= 0; i--)
        dg_text_append(&out, "%02x", data[position * size + i]);
    return out;
}

static void tell_first_wrong(const struct evidence *seen, const struct tally *tally,
                             dg_verdict *verdict)
{
    const dg_type *type = &seen->tiled;
    int bits = dg_dtype_bits(type->dtype);
    bool is_present = dg_dtype_bytes(type->dtype, tally->first_offset + 1) <= seen->size;

    if (tally->n_wrong == 0) {
        tell(verdict, "all %" PRId64 " elements are in their places", dg_type_count(type));
        return;
    }
    dg_layout layout = dg_type_layout(type);
    dg_layout_index(&layout, tally->first_offset, verdict->first_wrong);
    tell(verdict, "%" PRId64 " of %" PRId64 " elements differ; the first is %s", tally->n_wrong,
         dg_type_count(type), dg_dims_text(NULL, verdict->first_wrong, type->rank).text);
    tell(verdict, " at offset %" PRId64 ": expected %s, found %s", tally->first_offset,
         bits_text(bits, seen->plain, tally->first_position).text,
         is_present ? bits_text(bits, seen->stored, tally->first_offset).text
                    : "the end of the data");
}

dg_status dg_tiling_check(const dg_tiling *tiling, const void *plain, const void *stored,
                          size_t size, dg_verdict *verdict, dg_error *err)
{
    struct evidence seen = {.plain = plain, .stored = stored, .size = size};

    if (dg_tiling_type(tiling, &seen.tiled, err))
        return err->status;
    if ((!plain && dg_type_count(&seen.tiled) > 0) || (!stored && size > 0))
        return dg_fail(err, DG_ERR_ARGUMENT, "the %s data is NULL", plain ? "stored" : "plain");

    struct tally tally = compare(&seen, (struct reading){0, seen.tiled.c0}, INT64_MAX);
    *verdict = (dg_verdict){
        .ok = tally.n_wrong == 0 && size == dg_type_bytes(&seen.tiled),
        .n_wrong = tally.n_wrong,
        .n_nonzero_padding = tally.n_nonzero_padding,
    };
    if (verdict->ok)
        return DG_OK;

    struct reading found = diagnose(&seen, &tally);
    verdict->causes = found.causes;
    tell_causes(&seen, found, verdict);
    tell_first_wrong(&seen, &tally, verdict);
    return DG_OK;
}
