#include "graph/constant.h"

#include "base/watch.h"
#include "tensor/format.h"

#include <assert.h>
#include <stdlib.h>

enum { LOAD_PIECE = 1 << 19 }; /* elements; even, so that no two threads share a byte */

void dg_constant_read(const dg_constant *constant, dg_element_range range, void *to)
{
    const dg_type *type = &constant->tensor.type;
    dg_source loaded = {constant->tensor.data, .size = dg_type_bytes(type)};
    dg_type storage = constant->source_strides ? *type : dg_type_storage(NULL, type);

    assert(constant->source || loaded.bytes || range.count == 0);
    dg_source_read(constant->source ? constant->source : &loaded, &storage, constant->source_start,
                   constant->source_strides, range, to);
}

static int64_t count_stored(const dg_constant *constant)
{
    dg_type storage = dg_type_storage(NULL, &constant->tensor.type);
    return dg_type_count(&storage);
}

void dg_constant_read_all(const dg_constant *constant, void *to)
{
    dg_constant_read(constant, (dg_element_range){0, count_stored(constant)}, to);
}

bool dg_constant_is_zero(const dg_constant *constant)
{
    dg_dtype dtype = constant->tensor.type.dtype;
    uint8_t bytes[4096];
    int64_t count = count_stored(constant), step = 8 * (int64_t)sizeof bytes / dg_dtype_bits(dtype);

    for (int64_t first = 0; first < count; first += step) {
        dg_element_range range = {first, dg_min(step, count - first)};
        dg_constant_read(constant, range, bytes);
        for (size_t i = 0, size = dg_dtype_bytes(dtype, range.count); i < size; i++) {
            if (bytes[i] != 0)
                return false;
        }
    }
    return true;
}

struct loading {
    const dg_constant *constant;
    dg_watch *watch;
    int64_t count;
    char *data;
};

static void load_piece(void *context, int64_t piece, int worker)
{
    const struct loading *job = context;
    int64_t first = piece * LOAD_PIECE;

    if (!dg_watch_has_stopped(job->watch, worker))
        dg_constant_read(job->constant,
                         (dg_element_range){first, dg_min(LOAD_PIECE, job->count - first)},
                         job->data + dg_dtype_bytes(job->constant->tensor.type.dtype, first));
}

dg_status dg_constant_load_with(const dg_team *team, dg_constant *constant, dg_error *err)
{
    if (constant->tensor.data)
        return DG_OK;

    char *data = dg_budget_alloc(constant->budget, dg_type_bytes(&constant->tensor.type));
    if (!data)
        return dg_out_of_memory(err);

    struct loading job = {constant, team->watch, count_stored(constant), data};
    dg_parallel_for(team, dg_ceil_div(job.count, LOAD_PIECE), load_piece, &job);
    constant->tensor.data = data;
    constant->source = NULL;
    constant->source_start = 0;
    constant->source_strides = NULL;
    return DG_OK;
}

dg_status dg_constant_load(dg_constant *constant, dg_error *err)
{
    return dg_constant_load_with(&(dg_team){1}, constant, err);
}

void dg_constant_release(dg_constant *constant)
{
    if (constant->tensor.data)
        dg_budget_give_back(constant->budget, dg_type_bytes(&constant->tensor.type));
    free(constant->tensor.data);
    constant->tensor.data = NULL;
    constant->source = NULL;
}
