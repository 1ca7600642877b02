#include "layout_job.h"

#include "files.h"
#include "npy.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

integers_text list_text(const int64_t *values, int count)
{
    integers_text out = {"["};
    char *end = out.text + 1;

    for (int i = 0; i < count; i++)
        end += sprintf(end, "%s%" PRId64, i ? ", " : "", values[i]);
    *end = ']';
    return out;
}

bool layout_job_start(layout_job *work, const request *parsed)
{
    const layout_request *asked = &parsed->layout;
    dg_format from = parsed->given & FLAG(FROM) ? asked->from : DG_FORMAT_UNDEFINED;
    dg_format to = parsed->given & FLAG(TO) ? asked->to : DG_FORMAT_UNDEFINED;
    bool back = to == DG_FORMAT_UNDEFINED ? dg_format_is_tiled(from) : !dg_format_is_tiled(to);
    dg_format plain = back ? to : from, tiled = back ? from : to;

    if (tiled == DG_FORMAT_UNDEFINED)
        tiled = DG_FORMAT_FRACTAL_NZ;
    *work = (layout_job){
        .parsed = parsed,
        .tiling = {asked->dtype, asked->shape.count, .plain_format = plain, .format = tiled},
        .converts_back = back,
    };
    memcpy(work->tiling.dims, asked->shape.at, sizeof asked->shape.at);
    if (dg_format_is_tiled(plain) || !dg_format_is_tiled(tiled))
        return fail("one of --from and --to must be a plain format, and the other a tiled one");
    return true;
}

void layout_job_free(layout_job *work)
{
    dg_free(work->plain.data);
    dg_free(work->stored.data);
}

/* ---- Files ---- */

static bool is_npy(const char *path)
{
    return has_suffix(path, ".npy");
}

static bool is_integer(dg_dtype dtype)
{
    return strstr(dg_dtype_name(dtype), "int") != NULL;
}

/* Integers may hold the bits of the dtype that is expected. */
static bool read_typed(const char *path, dg_tiling *tiling, dg_array *array)
{
    if (!npy_read(path, tiling->dtype, array))
        return false;
    if (tiling->dtype == DG_UNDEFINED)
        tiling->dtype = array->dtype;
    if (is_integer(array->dtype) && dg_dtype_bits(array->dtype) == dg_dtype_bits(tiling->dtype))
        array->dtype = tiling->dtype;
    return array->dtype == tiling->dtype ||
           fail("%s holds %s, not %s", path, dg_dtype_name(array->dtype),
                dg_dtype_name(tiling->dtype));
}

static bool read_plain_dump(layout_job *work, const char *path)
{
    const flag_set needed = FLAG(SHAPE) | FLAG(DTYPE);
    const dg_tiling *tiling = &work->tiling;

    if ((work->parsed->given & needed) != needed)
        return fail("%s is read as a raw dump, which needs --shape and --dtype", path);
    if (!read_raw(path, &work->plain))
        return false;

    /* A double cannot overflow, and is exact for the size of any file. */
    double n_bits = dg_dtype_bits(tiling->dtype);
    for (int axis = 0; axis < tiling->rank; axis++)
        n_bits *= (double)tiling->dims[axis];
    double size = ceil(n_bits / 8);
    return size == (double)work->plain.dims[0] ||
           fail("%s has %" PRId64 " bytes, but %s%s takes %.0f", path, work->plain.dims[0],
                dg_dtype_name(tiling->dtype), list_text(tiling->dims, tiling->rank).text, size);
}

bool read_plain(layout_job *work, const char *path)
{
    dg_tiling *tiling = &work->tiling;
    const dg_array *plain = &work->plain;

    if (!is_npy(path))
        return read_plain_dump(work, path);
    if (!read_typed(path, tiling, &work->plain))
        return false;
    if (work->parsed->given & FLAG(SHAPE) &&
        (tiling->rank != plain->rank || memcmp(tiling->dims, plain->dims, sizeof plain->dims) != 0))
        return fail("%s has shape %s, but --shape says %s", path,
                    list_text(plain->dims, plain->rank).text,
                    list_text(tiling->dims, tiling->rank).text);
    tiling->rank = plain->rank;
    memcpy(tiling->dims, plain->dims, sizeof plain->dims);
    return true;
}

bool read_stored(layout_job *work, const char *path)
{
    if (is_npy(path))
        return read_typed(path, &work->tiling, &work->stored);
    if (work->tiling.dtype == DG_UNDEFINED)
        return fail("%s is read as a raw dump, which needs --dtype", path);
    return read_raw(path, &work->stored);
}

bool write_array(const dg_array *array, const char *path)
{
    dg_error err;

    if (is_npy(path))
        return npy_write(path, array);
    return succeeded(dg_write_file(path, array->data, dg_array_bytes(array), &err), &err);
}

/* ---- Resolving ---- */

static void warn_if_assumed(const layout_job *work)
{
    if (work->tiling.is_assumed)
        tell("warning: the layout rules of %s are not known, so Ascend950's were used",
             work->parsed->target);
}

bool resolve_tiling(layout_job *work)
{
    const request *parsed = work->parsed;
    dg_error err;

    if (dg_tiling_resolve(&work->tiling, parsed->layout.additional_dtype, parsed->options, &err))
        return fail("%s", err.message);
    warn_if_assumed(work);
    return true;
}

dg_status resolve_from_storage(layout_job *work, dg_error *err)
{
    dg_tiling *tiling = &work->tiling;

    if (work->stored.rank == 1) { /* a dump has no shape, so it gets the format's usual one */
        if (dg_tiling_resolve(tiling, DG_UNDEFINED, NULL, err))
            return err->status;
    } else {
        tiling->storage_rank = work->stored.rank;
        memcpy(tiling->storage_dims, work->stored.dims, sizeof work->stored.dims);
    }
    if (dg_tiling_resolve_stored(tiling, work->parsed->options, err))
        return err->status;
    warn_if_assumed(work);
    return DG_OK;
}
