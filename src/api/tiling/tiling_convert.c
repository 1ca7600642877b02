/* Converts the caller's memory to and from a tiling. */
#include "api/descriptor.h"
#include "api/options.h"
#include "api/tiling/tiling.h"
#include "base/memory.h"
#include "kernels/move/relayout.h"

#include <stdlib.h>
#include <string.h>

struct conversion {
    dg_layout layout;
    bool packing;
    const void *from;
    dg_strides strides; /* of the source; if that is tiled, only `last` is set */
    void *to;
    size_t bytes; /* of the destination */
};

static bool sides_overlap(const struct conversion *job)
{
    dg_dtype dtype = job->layout.logical.dtype;
    uintptr_t begin = (uintptr_t)job->from - dg_dtype_bytes(dtype, -job->strides.first);
    uintptr_t end = (uintptr_t)job->from + dg_dtype_bytes(dtype, job->strides.last + 1);

    return begin < (uintptr_t)job->to + job->bytes && (uintptr_t)job->to < end;
}

static void move(const struct conversion *job, void *to, const dg_options *options)
{
    enum { WORTH_WAKING_BYTES = 512 << 10 };
    int threads = job->bytes < WORTH_WAKING_BYTES ? 1 : dg_options_threads(options);
    dg_machine machine = {.team = dg_team_acquire(threads)};

    if (job->packing)
        dg_layout_pack(&machine, &job->layout, job->from, job->strides.at, to);
    else
        dg_layout_unpack(&machine, &job->layout, job->from, to);
    dg_team_release(&machine.team);
}

static dg_status convert(const struct conversion *job, size_t capacity, const dg_options *options,
                         dg_error *err)
{
    if (capacity < job->bytes)
        return dg_fail(err, DG_ERR_SHAPE, "the result takes %zu bytes, but its buffer has %zu",
                       job->bytes, capacity);
    if (job->bytes == 0)
        return DG_OK;
    if (!job->from || !job->to)
        return dg_fail(err, DG_ERR_ARGUMENT, "the %s is NULL", job->to ? "source" : "destination");
    if (!sides_overlap(job)) {
        move(job, job->to, options);
        return DG_OK;
    }

    void *result = dg_buffer_alloc(job->bytes);
    if (!result)
        return dg_out_of_memory(err);
    move(job, result, options);
    memcpy(job->to, result, job->bytes);
    free(result);
    return DG_OK;
}

dg_status dg_tiling_pack(const dg_tiling *tiling, const void *plain, const int64_t *strides,
                         void *stored, size_t capacity, const dg_options *options, dg_error *err)
{
    dg_type tiled;
    if (dg_tiling_type(tiling, &tiled, err))
        return err->status;

    struct conversion job = {dg_type_layout(&tiled), .packing = true, .from = plain, .to = stored};
    job.bytes = dg_layout_bytes(&job.layout);
    if (dg_checked_strides(&job.layout.logical, strides, &job.strides, err))
        return err->status;
    return convert(&job, capacity, options, err);
}

dg_status dg_tiling_unpack(const dg_tiling *tiling, const void *stored, void *plain,
                           size_t capacity, const dg_options *options, dg_error *err)
{
    dg_type tiled;
    if (dg_tiling_type(tiling, &tiled, err))
        return err->status;

    struct conversion job = {dg_type_layout(&tiled), .packing = false, .from = stored, .to = plain};
    job.bytes = dg_type_bytes(&job.layout.logical);
    job.strides.last = dg_layout_count(&job.layout) - 1;
    return convert(&job, capacity, options, err);
}
