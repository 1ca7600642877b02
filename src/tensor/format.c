#include "tensor/format.h"

#include "base/suggest.h"

#include <string.h>
#include <strings.h>

/* Logical axes go by letter: those of the origin's name, or M and N for a matrix's last two. */
struct tiling {
    const char *outer; /* the storage axes that walk whole tiles, outermost first */
    const char *inner; /* the axes of a tile: the last is C0 wide, one before it 16 */
    int n_merged;      /* how many outer axes the storage shape shows as its first dim */
    dg_format origins[2];
};

static const struct tiling nz = {"NM", "MN", 1, {DG_FORMAT_ND, DG_FORMAT_ND}};
static const struct tiling nc1hwc0 = {"NCHW", "C", 1, {DG_FORMAT_NCHW, DG_FORMAT_NHWC}};
static const struct tiling ndc1hwc0 = {"NDCHW", "C", 1, {DG_FORMAT_NCDHW, DG_FORMAT_NDHWC}};
static const struct tiling z = {"CHWN", "NC", 3, {DG_FORMAT_NCHW, DG_FORMAT_HWCN}};
static const struct tiling z_3d = {"DCHWN", "NC", 4, {DG_FORMAT_NCDHW, DG_FORMAT_DHWCN}};

static const struct {
    const char *name;
    int code;                    /* CANN's */
    int c0;                      /* if the name fixes it */
    const struct tiling *tiling; /* NULL for a plain format */
} formats[DG_FORMAT_COUNT] = {
    [DG_FORMAT_ND] = {"ND", 2},
    [DG_FORMAT_NC] = {"NC", 35},
    [DG_FORMAT_NCL] = {"NCL", 47},
    [DG_FORMAT_NCHW] = {"NCHW", 0},
    [DG_FORMAT_NHWC] = {"NHWC", 1},
    [DG_FORMAT_HWCN] = {"HWCN", 16},
    [DG_FORMAT_NCDHW] = {"NCDHW", 30},
    [DG_FORMAT_NDHWC] = {"NDHWC", 27},
    [DG_FORMAT_DHWCN] = {"DHWCN", 31},
    [DG_FORMAT_FRACTAL_NZ] = {"FRACTAL_NZ", 29, .tiling = &nz},
    [DG_FORMAT_FRACTAL_NZ_C0_2] = {"FRACTAL_NZ_C0_2", 52, .c0 = 2, .tiling = &nz},
    [DG_FORMAT_FRACTAL_NZ_C0_4] = {"FRACTAL_NZ_C0_4", 53, .c0 = 4, .tiling = &nz},
    [DG_FORMAT_FRACTAL_NZ_C0_8] = {"FRACTAL_NZ_C0_8", 54, .c0 = 8, .tiling = &nz},
    [DG_FORMAT_FRACTAL_NZ_C0_16] = {"FRACTAL_NZ_C0_16", 50, .c0 = 16, .tiling = &nz},
    [DG_FORMAT_FRACTAL_NZ_C0_32] = {"FRACTAL_NZ_C0_32", 51, .c0 = 32, .tiling = &nz},
    [DG_FORMAT_NC1HWC0] = {"NC1HWC0", 3, .tiling = &nc1hwc0},
    [DG_FORMAT_NDC1HWC0] = {"NDC1HWC0", 32, .tiling = &ndc1hwc0},
    [DG_FORMAT_FRACTAL_Z] = {"FRACTAL_Z", 4, .tiling = &z},
    [DG_FORMAT_FRACTAL_Z_3D] = {"FRACTAL_Z_3D", 33, .tiling = &z_3d},
};

static bool is_format(dg_format format)
{
    return (unsigned)format < DG_FORMAT_COUNT;
}

const char *dg_format_name(dg_format format)
{
    return is_format(format) ? formats[format].name : "undefined";
}

dg_status dg_format_from_name(const char *name, dg_format *format, dg_error *err)
{
    dg_suggestion suggestion = {.typed = name};

    for (int i = 0; i < DG_FORMAT_COUNT; i++) {
        if (strcasecmp(name, formats[i].name) == 0) {
            *format = (dg_format)i;
            return DG_OK;
        }
        dg_suggestion_offer(&suggestion, formats[i].name);
    }
    if (strcasecmp(name, "NZ") == 0) /* by spelling, the nearest is its opposite: ND */
        suggestion.nearest = formats[DG_FORMAT_FRACTAL_NZ].name;
    if (strcasestr(name, "_C04"))
        return dg_fail(err, DG_ERR_UNSUPPORTED, "format \"%s\": no _C04 format is implemented",
                       name);
    return dg_suggestion_fail(&suggestion, "format", err);
}

int dg_format_code(dg_format format)
{
    return is_format(format) ? formats[format].code : -1;
}

dg_format dg_format_from_code(int code)
{
    for (int i = 0; i < DG_FORMAT_COUNT; i++) {
        if (formats[i].code == code)
            return (dg_format)i;
    }
    return DG_FORMAT_UNDEFINED;
}

bool dg_format_is_tiled(dg_format format)
{
    return is_format(format) && formats[format].tiling;
}

bool dg_format_is_nz(dg_format format)
{
    return is_format(format) && formats[format].tiling == &nz;
}

bool dg_format_accepts_origin(dg_format tiled, dg_format origin)
{
    if (dg_format_is_nz(tiled))
        return is_format(origin) && !dg_format_is_tiled(origin);
    const dg_format *origins = formats[tiled].tiling->origins;
    return origin == origins[0] || origin == origins[1];
}

dg_format dg_format_usual_origin(dg_format tiled)
{
    return dg_format_is_tiled(tiled) ? formats[tiled].tiling->origins[0] : DG_FORMAT_ND;
}

/* The elements in 32 bytes. */
static int c0_of_dtype(dg_dtype dtype)
{
    int bits = dg_dtype_bits(dtype);
    return bits ? 32 * 8 / bits : 0;
}

int dg_format_c0(dg_format format, dg_dtype dtype)
{
    return formats[format].c0 ? formats[format].c0 : c0_of_dtype(dtype);
}

dg_type dg_type_tiled(const dg_type *plain, dg_format format, int c0)
{
    dg_type tiled = dg_type_make(plain->dtype, plain->rank, plain->dims);
    tiled.format = format;
    tiled.c0 = c0;
    tiled.origin = dg_format_is_nz(format) ? DG_FORMAT_ND : plain->format;
    return tiled;
}

static const char *axis_letters(const dg_type *type)
{
    return dg_format_is_nz(type->format) ? "MN" : formats[type->origin].name;
}

/* The logical axes that come before those with letters, and are stored as they are. */
static int batch_rank(const dg_type *type)
{
    if (!dg_format_is_tiled(type->format))
        return type->rank;
    return type->rank - (int)strlen(axis_letters(type));
}

static int axis_of(const dg_type *type, char letter)
{
    const char *letters = axis_letters(type);
    return batch_rank(type) + (int)(strchr(letters, letter) - letters);
}

/* How many indices of an axis one tile holds. */
static int tile_extent(const dg_type *type, char letter)
{
    const char *found = strchr(formats[type->format].tiling->inner, letter);
    if (!found)
        return 1;
    return found[1] ? DG_TILE_ROWS : type->c0;
}

dg_layout dg_type_layout(const dg_type *type)
{
    const struct tiling *tiling = formats[type->format].tiling;
    dg_layout layout = dg_layout_begin(type);

    for (int axis = 0; axis < batch_rank(type); axis++)
        dg_layout_add_blocks(&layout, axis, 1);
    if (!tiling)
        return layout;
    for (const char *letter = tiling->outer; *letter; letter++)
        dg_layout_add_blocks(&layout, axis_of(type, *letter), tile_extent(type, *letter));
    for (const char *letter = tiling->inner; *letter; letter++)
        dg_layout_add_inner(&layout, axis_of(type, *letter), 1, tile_extent(type, *letter));
    return layout;
}

dg_type dg_type_storage(dg_symbols *symbols, const dg_type *type)
{
    const struct tiling *tiling = formats[type->format].tiling;
    if (!tiling || type->rank == DG_RANK_UNKNOWN)
        return dg_type_make(type->dtype, type->rank, type->dims);

    dg_type storage = dg_type_make(type->dtype, batch_rank(type), type->dims);
    dg_dim merged = 1;
    for (int i = 0; tiling->outer[i]; i++) {
        char letter = tiling->outer[i];
        dg_dim size = type->dims[axis_of(type, letter)];
        dg_dim n_tiles = dg_dim_ceil_div(symbols, size, tile_extent(type, letter));
        merged = dg_dim_mul(symbols, merged, n_tiles);
        if (i + 1 >= tiling->n_merged) {
            storage.dims[storage.rank++] = merged;
            merged = 1;
        }
    }
    for (const char *letter = tiling->inner; *letter; letter++)
        storage.dims[storage.rank++] = tile_extent(type, *letter);
    return storage;
}

static dg_status check_origin(const dg_type *type, dg_error *err)
{
    const dg_format *origins = formats[type->format].tiling->origins;

    if (dg_format_accepts_origin(type->format, type->origin))
        return DG_OK;
    return dg_fail(err, DG_ERR_ARGUMENT, "%s converts to and from %s or %s, not %s",
                   dg_format_name(type->format), dg_format_name(origins[0]),
                   dg_format_name(origins[1]), dg_format_name(type->origin));
}

static dg_status check_rank(const dg_type *type, dg_error *err)
{
    enum { MAX_NZ_RANK = DG_MAX_RANK - 2 }; /* its storage has two more */
    dg_format named = dg_format_is_tiled(type->format) ? type->origin : type->format;
    int n_letters = (int)strlen(formats[named].name);

    if (type->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (dg_format_is_nz(type->format) && (type->rank < 2 || type->rank > MAX_NZ_RANK))
        return dg_fail(err, DG_ERR_SHAPE, "%s needs a rank of 2 to %d, not %d",
                       dg_format_name(type->format), MAX_NZ_RANK, type->rank);
    if (named != DG_FORMAT_ND && type->rank != n_letters)
        return dg_fail(err, DG_ERR_SHAPE, "%s needs a rank of %d, not %d", dg_format_name(named),
                       n_letters, type->rank);
    return DG_OK;
}

static dg_status check_c0(const dg_type *type, int64_t c0, dg_error *err)
{
    const char *name = dg_format_name(type->format);
    int fixed = formats[type->format].c0;

    if (fixed && c0 != fixed)
        return dg_fail(err, DG_ERR_SHAPE, "%s needs a C0 of %d, not %" PRId64, name, fixed, c0);
    if (c0 < 1 || c0 > DG_MAX_C0)
        return dg_fail(err, DG_ERR_SHAPE, "%s needs a C0 of 1 to %d, not %" PRId64, name, DG_MAX_C0,
                       c0);
    return DG_OK;
}

/* Two 4-bit elements share a byte, and no byte straddles two rows. */
static dg_status check_whole_bytes(const dg_type *type, dg_error *err)
{
    const char *dtype = dg_dtype_name(type->dtype);

    if (!dg_dtype_in(type->dtype, DG_TYPES_4BIT))
        return DG_OK;
    if (type->c0 % 2 != 0)
        return dg_fail(err, DG_ERR_SHAPE, "%s needs an even C0, not %d", dtype, type->c0);
    if (!dg_format_is_nz(type->format) || type->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    dg_dim n = type->dims[type->rank - 1];
    if (dg_dim_is_number(n) && n % 2 != 0)
        return dg_fail(err, DG_ERR_SHAPE, "%s in %s needs an even last dim, not %" PRId64, dtype,
                       dg_format_name(type->format), n);
    return DG_OK;
}

dg_status dg_type_check_format(const dg_type *type, dg_error *err)
{
    if (!is_format(type->format))
        return dg_fail(err, DG_ERR_ARGUMENT, "%d is not a format", type->format);
    if (dg_type_check_size(type, err))
        return err->status;
    if (!dg_format_is_tiled(type->format))
        return check_rank(type, err);
    if (check_origin(type, err) || check_rank(type, err) || check_c0(type, type->c0, err) ||
        check_whole_bytes(type, err))
        return err->status;

    dg_type storage = dg_type_storage(NULL, type);
    return dg_type_check_size(&storage, err);
}

dg_status dg_type_adopt_storage(dg_symbols *symbols, dg_type *type, const dg_type *storage,
                                dg_error *err)
{
    if (storage->rank < 1 || !dg_dim_is_number(storage->dims[storage->rank - 1]))
        return dg_fail(err, DG_ERR_SHAPE, "storage shape %s does not end in a number, its C0",
                       dg_shape_text(symbols, storage).text);

    int64_t c0 = storage->dims[storage->rank - 1];
    if (check_c0(type, c0, err))
        return dg_fail_within(err, "storage shape %s", dg_shape_text(symbols, storage).text);
    type->c0 = (int)c0;
    if (dg_type_check_format(type, err))
        return err->status;

    dg_type expected = dg_type_storage(symbols, type);
    if (dg_shapes_provably_differ(&expected, storage))
        return dg_fail(err, DG_ERR_SHAPE, "shape %s in %s with C0 = %d is stored as %s, not %s",
                       dg_shape_text(symbols, type).text, dg_format_name(type->format), type->c0,
                       dg_shape_text(symbols, &expected).text,
                       dg_shape_text(symbols, storage).text);
    return DG_OK;
}

dg_text dg_format_text(const dg_type *type)
{
    dg_text out = {""};

    dg_text_append(&out, "%s", dg_format_name(type->format));
    if (!dg_format_is_tiled(type->format))
        return out;
    if (type->origin != dg_format_usual_origin(type->format))
        dg_text_append(&out, "(%s)", dg_format_name(type->origin));
    if (type->c0 != dg_format_c0(type->format, type->dtype))
        dg_text_append(&out, "(C0=%d)", type->c0);
    return out;
}

dg_status dg_type_fill_open_dims(dg_type *type, const dg_type *storage, dg_error *err)
{
    bool batch_is_first = type->format == DG_FORMAT_NC1HWC0 || type->format == DG_FORMAT_NDC1HWC0;
    int stored_as_they_are = batch_is_first ? 1 : batch_rank(type);

    for (int axis = 0; axis < type->rank; axis++) {
        if (dg_dim_is_number(type->dims[axis]))
            continue;
        if (axis >= stored_as_they_are)
            return dg_fail(err, DG_ERR_SHAPE,
                           "axis %d of the logical shape must be a number, since %s may pad it",
                           axis, dg_format_name(type->format));
        type->dims[axis] = storage->dims[axis];
    }
    return DG_OK;
}
