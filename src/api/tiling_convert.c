/* Converts the caller's memory to and from a tiling. */
#include "api/options.h"
#include "api/tiling.h"
#include "base/memory.h"
#include "kernels/relayout.h"

#include <stdlib.h>
#include <string.h>

struct conversion {
    dg_layout layout;
    bool packing;
    const void *from;
    int64_t strides[DG_MAX_RANK]; /* of a plain source */
    int64_t first, last;          /* the source's lowest and highest element, from `from` */
    void *to;
    size_t bytes; /* of the destination */
};

static dg_status set_strides(struct conversion *job, const int64_t *strides, dg_error *err)
{
    const dg_type *logical = &job->layout.logical;

    dg_type_strides(logical, job->strides);
    for (int axis = 0; axis < logical->rank; axis++) {
        int64_t reach;
        if (strides && logical->dims[axis] > 1) /* the stride of a dim of 1 may be anything */
            job->strides[axis] = strides[axis];
        if (__builtin_mul_overflow(job->strides[axis], logical->dims[axis] - 1, &reach) ||
            reach > DG_MAX_ELEMENTS || reach < -DG_MAX_ELEMENTS)
            return dg_fail(err, DG_ERR_SHAPE, "stride %" PRId64 " of axis %d reaches beyond 2^48",
                           job->strides[axis], axis);
        job->first += dg_min(reach, 0);
        job->last += dg_max(reach, 0);
    }
    return DG_OK;
}

static bool sides_overlap(const struct conversion *job)
{
    dg_dtype dtype = job->layout.logical.dtype;
    uintptr_t begin = (uintptr_t)job->from - dg_dtype_bytes(dtype, -job->first);
    uintptr_t end = (uintptr_t)job->from + dg_dtype_bytes(dtype, job->last + 1);

    return begin < (uintptr_t)job->to + job->bytes && (uintptr_t)job->to < end;
}

static int thread_count(const struct conversion *job, const dg_options *options)
{
    enum { WORTH_WAKING_BYTES = 512 << 10 };

    if (job->bytes < WORTH_WAKING_BYTES)
        return 1;
    return options && options->threads ? options->threads : dg_cpu_cores();
}

static void move(const struct conversion *job, void *to, const dg_options *options)
{
    dg_machine machine = {.team = dg_team_acquire(thread_count(job, options))};

    if (job->packing)
        dg_layout_pack(&machine, &job->layout, job->from, job->strides, to);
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
    if (set_strides(&job, strides, err))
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
    job.last = dg_layout_count(&job.layout) - 1;
    return convert(&job, capacity, options, err);
}
