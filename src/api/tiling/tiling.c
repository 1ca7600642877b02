/* Resolves tilings by a target's rules, and looks up places in them. */
#include "api/tiling/tiling.h"

#include "api/descriptor.h"
#include "api/options.h"
#include "target/layout_rules.h"

#include <string.h>

static dg_status plain_type(const dg_tiling *tiling, dg_type *plain, dg_error *err)
{
    if (dg_checked_type(tiling->dtype, tiling->rank, tiling->dims, plain, err))
        return err->status;
    plain->format = tiling->plain_format;
    if (plain->format == DG_FORMAT_UNDEFINED)
        plain->format = dg_format_usual_origin(tiling->format);
    return DG_OK;
}

dg_status dg_tiling_type(const dg_tiling *tiling, dg_type *tiled, dg_error *err)
{
    dg_type plain;

    if (!dg_format_is_tiled(tiling->format))
        return dg_fail(err, DG_ERR_ARGUMENT, "%s is not a tiled format",
                       dg_format_name(tiling->format));
    if (plain_type(tiling, &plain, err))
        return err->status;
    *tiled = dg_type_tiled(&plain, tiling->format, tiling->c0);
    return dg_type_check_format(tiled, err);
}

static void fill_in(dg_tiling *tiling, const dg_type *plain, const dg_type *tiled)
{
    dg_type storage = dg_type_storage(NULL, tiled);

    tiling->plain_format = plain->format;
    tiling->format = tiled->format;
    tiling->c0 = tiled->c0;
    tiling->storage_rank = storage.rank;
    memcpy(tiling->storage_dims, storage.dims, sizeof storage.dims);
    tiling->bytes = dg_type_bytes(&storage);
    tiling->padding = dg_type_count(&storage) - dg_type_count(plain);
}

/* Which of a target's rules to ask. */
struct question {
    enum { TO_TILED, TO_PLAIN, WEIGHT } rule;
    dg_dtype additional;
    dg_type storage;
};

static dg_status ask(const dg_target *target, const struct question *question, const dg_type *plain,
                     dg_format format, dg_type *tiled, dg_error *err)
{
    if (question->rule == TO_TILED)
        return dg_target_tile(target, plain, format, question->additional, tiled, err);
    if (question->rule == TO_PLAIN)
        return dg_target_untile(target, plain, format, &question->storage, tiled, err);
    return dg_target_tile_weight(target, plain, tiled, err);
}

static dg_status resolve(dg_tiling *tiling, const struct question *question,
                         const dg_options *options, dg_error *err)
{
    dg_type plain, tiled;
    dg_target *target;

    if (plain_type(tiling, &plain, err) || dg_options_target(options, &target, err))
        return err->status;
    dg_status status = ask(target, question, &plain, tiling->format, &tiled, err);
    if (status == DG_OK) {
        fill_in(tiling, &plain, &tiled);
        tiling->is_assumed = !dg_target_knows_layouts(target);
    }
    dg_target_release(target);
    return status;
}

dg_status dg_tiling_resolve(dg_tiling *tiling, dg_dtype additional, const dg_options *options,
                            dg_error *err)
{
    return resolve(tiling, &(struct question){TO_TILED, additional}, options, err);
}

dg_status dg_tiling_resolve_stored(dg_tiling *tiling, const dg_options *options, dg_error *err)
{
    struct question question = {TO_PLAIN};

    if (dg_checked_type(tiling->dtype, tiling->storage_rank, tiling->storage_dims,
                        &question.storage, err))
        return dg_fail_within(err, "the storage");
    return resolve(tiling, &question, options, err);
}

dg_status dg_tiling_resolve_weight(dg_tiling *tiling, const dg_options *options, dg_error *err)
{
    return resolve(tiling, &(struct question){WEIGHT}, options, err);
}

dg_status dg_matmul_weight_size(dg_dtype dtype, int rank, const int64_t *dims,
                                const dg_options *options, int64_t *count, dg_error *err)
{
    dg_tiling weight = {dtype == DG_UNDEFINED ? DG_FLOAT16 : dtype, rank};
    dg_type plain, tiled;

    if (dg_checked_type(weight.dtype, rank, dims, &plain, err))
        return err->status;
    memcpy(weight.dims, plain.dims, sizeof plain.dims);
    if (dtype == DG_UNDEFINED) {
        if (dg_tiling_resolve_weight(&weight, options, err))
            return err->status;
    } else {
        if (dg_tile_weight_buffer(&plain, &tiled, err))
            return err->status;
        fill_in(&weight, &plain, &tiled);
    }
    *count = dg_type_count(&plain) + weight.padding;
    return DG_OK;
}

dg_status dg_tiling_offset(const dg_tiling *tiling, const int64_t *index, int64_t *offset,
                           dg_error *err)
{
    dg_type tiled = {0};

    if (dg_tiling_type(tiling, &tiled, err))
        return err->status;
    for (int axis = 0; axis < tiled.rank; axis++) {
        if (index[axis] < 0 || index[axis] >= tiled.dims[axis])
            return dg_fail(err, DG_ERR_VALUE, "index %" PRId64 " is outside axis %d of shape %s",
                           index[axis], axis, dg_shape_text(NULL, &tiled).text);
    }
    dg_layout layout = dg_type_layout(&tiled);
    *offset = dg_layout_offset(&layout, index);
    return DG_OK;
}

dg_status dg_tiling_index(const dg_tiling *tiling, int64_t offset, int64_t *index, bool *is_padding,
                          dg_error *err)
{
    dg_type tiled;

    if (dg_tiling_type(tiling, &tiled, err))
        return err->status;
    dg_layout layout = dg_type_layout(&tiled);
    if (offset < 0 || offset >= dg_layout_count(&layout))
        return dg_fail(err, DG_ERR_VALUE,
                       "offset %" PRId64 " is outside the %" PRId64 " stored elements", offset,
                       dg_layout_count(&layout));
    *is_padding = !dg_layout_index(&layout, offset, index);
    return DG_OK;
}
