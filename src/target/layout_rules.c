/* An architecture's "layouts" holds three tables: "to_tiled", "to_plain" and "weights". The rows of
 * the architectures that it "inherits" come before its own, and the first row that takes a
 * request decides. A row may have:
 *
 *     formats     the tiled formats that it is about (default: FRACTAL_NZ)
 *     dtypes      the tensor's (default: any)
 *     additional  the additional dtypes (default: only the tensor's own)
 *     gives       the format that results (default: the one that was asked for)
 *     max_rank    (default: 6)
 *     min_rows    the least M
 *     any_c0      true if storage may have another C0 than the format and the dtype imply */
#include "target/layout_rules.h"

#include "target/document.h"

#include <assert.h>

enum { MIN_RANK = 2, MAX_RANK = 6, MAX_ROWS = 32 };

struct table {
    const json_t *rows[MAX_ROWS];
    size_t count;
};

struct request {
    const dg_type *plain;
    dg_format format;
    dg_dtype additional;
    const dg_type *storage; /* NULL unless it converts back */
};

/* ---- Reading the rules ---- */

bool dg_target_knows_layouts(const dg_target *target)
{
    return dg_target_section(target, "layouts") != NULL;
}

static void add_rows(const dg_target *target, const json_t *layouts, const char *name,
                     dg_format format, struct table *table)
{
    const json_t *parents = json_object_get(layouts, "inherits");
    const json_t *rows = json_object_get(layouts, name);

    for (size_t i = 0; i < json_array_size(parents); i++) {
        const char *parent = json_string_value(json_array_get(parents, i));
        add_rows(target, dg_architecture_section(target, parent, "layouts"), name, format, table);
    }
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        const json_t *formats = json_object_get(row, "formats");
        if (formats ? dg_json_lists_name(formats, dg_format_name(format))
                    : format == DG_FORMAT_FRACTAL_NZ) {
            assert(table->count < MAX_ROWS);
            table->rows[table->count++] = row;
        }
    }
}

/* The rows of one table that are about `format`. */
static struct table read_table(const dg_target *target, const char *name, dg_format format)
{
    const json_t *layouts = dg_target_section(target, "layouts");
    struct table table = {0};

    if (!layouts)
        layouts = dg_architecture_section(target, "unknown", "layouts");
    add_rows(target, layouts, name, format, &table);
    return table;
}

static dg_dtype_set dtypes_at(const json_t *row, const char *key, dg_dtype_set fallback)
{
    const json_t *names = json_object_get(row, key);
    dg_dtype_set set = 0;

    for (size_t i = 0; i < json_array_size(names); i++)
        set |= DG_TYPE(dg_dtype_from_name(json_string_value(json_array_get(names, i))));
    return names ? set : fallback;
}

static int number_at(const json_t *row, const char *key, int fallback)
{
    const json_t *number = json_object_get(row, key);
    return number ? (int)json_integer_value(number) : fallback;
}

/* ---- Applying them ---- */

/* Keeps the rows that take the request's dtypes, and fails if none is left. */
static dg_status select_by_dtypes(struct table *table, const struct request *request, dg_error *err)
{
    dg_dtype dtype = request->plain->dtype;
    dg_dtype_set all_dtypes = 0, all_additional = 0;
    size_t n_kept = 0;

    for (size_t i = 0; i < table->count; i++) {
        dg_dtype_set dtypes = dtypes_at(table->rows[i], "dtypes", DG_TYPES_ALL);
        dg_dtype_set additional = dtypes_at(table->rows[i], "additional", DG_TYPE(dtype));
        all_dtypes |= dtypes;
        if (!dg_dtype_in(dtype, dtypes))
            continue;
        all_additional |= additional;
        if (dg_dtype_in(request->additional, additional))
            table->rows[n_kept++] = table->rows[i];
    }
    table->count = n_kept;
    if (n_kept > 0)
        return DG_OK;
    if (!all_additional)
        return dg_fail(err, DG_ERR_DTYPE, "the dtype must be %s",
                       dg_dtype_set_text(all_dtypes).text);
    if (request->additional == dtype)
        return dg_fail(err, DG_ERR_DTYPE, "it needs an additional dtype of %s",
                       dg_dtype_set_text(all_additional).text);
    return dg_fail(err, DG_ERR_DTYPE, "the additional dtype must be %s, not %s",
                   dg_dtype_set_text(all_additional).text, dg_dtype_name(request->additional));
}

static dg_status check_rank(const dg_type *plain, int max_rank, dg_error *err)
{
    if (plain->rank == DG_RANK_UNKNOWN || (plain->rank >= MIN_RANK && plain->rank <= max_rank))
        return DG_OK;
    if (max_rank == MIN_RANK)
        return dg_fail(err, DG_ERR_SHAPE, "the rank must be %d, not %d", MIN_RANK, plain->rank);
    return dg_fail(err, DG_ERR_SHAPE, "the rank must be %d to %d, not %d", MIN_RANK, max_rank,
                   plain->rank);
}

static dg_status check_not_empty(const dg_type *plain, dg_error *err)
{
    for (int axis = 0; axis < plain->rank; axis++) {
        if (plain->dims[axis] == 0)
            return dg_fail(err, DG_ERR_SHAPE, "no dim may be zero");
    }
    return DG_OK;
}

static dg_status check_shape(const json_t *row, const dg_type *plain, dg_error *err)
{
    int min_rows = number_at(row, "min_rows", 0);

    if (check_rank(plain, number_at(row, "max_rank", MAX_RANK), err))
        return err->status;
    dg_dim m = plain->rank == DG_RANK_UNKNOWN ? DG_DIM_UNKNOWN : plain->dims[plain->rank - 2];
    if (dg_dim_is_number(m) && m < min_rows)
        return dg_fail(err, DG_ERR_SHAPE, "M must be at least %d, not %" PRId64, min_rows, m);
    return DG_OK;
}

static dg_status apply_row(const json_t *row, const struct request *request, dg_type *tiled,
                           dg_error *err)
{
    const char *gives = json_string_value(json_object_get(row, "gives"));
    dg_format format = request->format;

    if (check_shape(row, request->plain, err) ||
        (gives && dg_format_from_name(gives, &format, err)))
        return err->status;

    int c0 = dg_format_c0(format, request->additional);
    *tiled = dg_type_tiled(request->plain, format, c0);
    if (!request->storage)
        return dg_type_check_format(tiled, err);
    if (dg_type_adopt_storage(NULL, tiled, request->storage, err))
        return err->status;
    if (tiled->c0 != c0 && !json_is_true(json_object_get(row, "any_c0")))
        return dg_fail(err, DG_ERR_SHAPE, "C0 must be %d, but the storage shape %s has %d", c0,
                       dg_shape_text(NULL, request->storage).text, tiled->c0);
    return DG_OK;
}

/* If every row refuses, the last has the word. */
static dg_status apply_table(struct table *table, const struct request *request, dg_type *tiled,
                             dg_error *err)
{
    dg_error refusal;

    if (select_by_dtypes(table, request, err))
        return err->status;
    for (size_t i = 0; i + 1 < table->count; i++) {
        if (apply_row(table->rows[i], request, tiled, &refusal) == DG_OK)
            return DG_OK;
    }
    return apply_row(table->rows[table->count - 1], request, tiled, err);
}

/* ---- aclnnNpuFormatCast ---- */

static bool names_channels(dg_format plain)
{
    return plain == DG_FORMAT_NCHW || plain == DG_FORMAT_NCDHW;
}

static bool formats_pair_up(const struct request *request)
{
    dg_format plain = request->plain->format;

    if (!dg_format_is_nz(request->format))
        return dg_format_accepts_origin(request->format, plain);
    return plain == DG_FORMAT_ND ||
           (!request->storage && (plain == DG_FORMAT_NCL || names_channels(plain)));
}

static dg_status cast(const dg_target *target, const struct request *request, dg_type *tiled,
                      dg_error *err)
{
    const dg_type *plain = request->plain;
    struct table table =
        read_table(target, request->storage ? "to_plain" : "to_tiled", request->format);

    if (table.count == 0 || !formats_pair_up(request))
        return dg_fail(err, DG_ERR_TARGET, "it has no conversion between these formats");
    if (dg_format_is_nz(request->format) && names_channels(plain->format) &&
        request->additional != plain->dtype)
        return dg_fail(err, DG_ERR_DTYPE, "only ND and NCL take another additional dtype");
    if (apply_table(&table, request, tiled, err))
        return err->status;
    return check_not_empty(plain, err);
}

static dg_status fail_cast(const dg_target *target, const dg_type *plain, dg_format from,
                           dg_format to, dg_error *err)
{
    return dg_fail_within(err, "%s cannot convert %s%s from %s to %s", dg_target_name(target),
                          dg_dtype_name(plain->dtype), dg_shape_text(NULL, plain).text,
                          dg_format_name(from), dg_format_name(to));
}

dg_status dg_target_tile(const dg_target *target, const dg_type *plain, dg_format format,
                         dg_dtype additional, dg_type *tiled, dg_error *err)
{
    struct request request = {plain, format, additional ? additional : plain->dtype};

    if (cast(target, &request, tiled, err))
        return fail_cast(target, plain, plain->format, format, err);
    return DG_OK;
}

dg_status dg_target_untile(const dg_target *target, const dg_type *plain, dg_format format,
                           const dg_type *storage, dg_type *tiled, dg_error *err)
{
    struct request request = {plain, format, plain->dtype, storage};

    if (cast(target, &request, tiled, err))
        return fail_cast(target, plain, format, plain->format, err);
    return DG_OK;
}

/* ---- Matmul weights ---- */

dg_status dg_target_tile_weight(const dg_target *target, const dg_type *plain, dg_type *tiled,
                                dg_error *err)
{
    struct request request = {plain, DG_FORMAT_FRACTAL_NZ, plain->dtype};
    struct table table = read_table(target, "weights", request.format);

    if (plain->format != DG_FORMAT_ND)
        dg_fail(err, DG_ERR_ARGUMENT, "the format must be ND");
    else if (apply_table(&table, &request, tiled, err) == DG_OK)
        return DG_OK;
    return dg_fail_within(err, "%s cannot convert the matmul weight %s", dg_target_name(target),
                          dg_type_text(NULL, plain).text);
}

dg_status dg_tile_weight_buffer(const dg_type *plain, dg_type *tiled, dg_error *err)
{
    int width = dg_dtype_in(plain->dtype, DG_TYPES_HALF) ? 16 : 32;

    if (check_rank(plain, MAX_RANK, err) || check_not_empty(plain, err))
        return dg_fail_within(err, "cannot size the matmul weight %s",
                              dg_type_text(NULL, plain).text);
    *tiled = dg_type_tiled(plain, DG_FORMAT_FRACTAL_NZ, width);
    return DG_OK;
}
