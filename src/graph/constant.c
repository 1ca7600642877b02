#include "graph/constant.h"

#include "base/file.h"
#include "kernels/move/copy.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* Copying piece by piece keeps a weight from being resident twice. */
enum { LOAD_PIECE = 4 << 20 };

const void *dg_constant_bytes(const dg_constant *constant)
{
    return constant->tensor.data ? constant->tensor.data : constant->source;
}

/* Of `count` indices along the first axis of a block. */
static void drop_block_pages(const dg_constant *block, int64_t first, int64_t count)
{
    const dg_type *type = &block->tensor.type;
    int64_t start = block->source_start + first * block->source_strides[0];
    int64_t span = 1;

    for (int axis = 0; axis < type->rank; axis++)
        span += ((axis == 0 ? count : type->dims[axis]) - 1) * block->source_strides[axis];
    dg_mapping_drop((const char *)block->source + dg_dtype_bytes(type->dtype, start),
                    dg_dtype_bytes(type->dtype, span - 1));
}

void dg_constant_drop_pages(const dg_constant *constant)
{
    if (!constant->source || !constant->source_is_mapped)
        return;
    if (constant->source_strides)
        drop_block_pages(constant, 0, constant->tensor.type.dims[0]);
    else
        dg_mapping_drop(constant->source, dg_type_bytes(&constant->tensor.type));
}

static void copy_block(const dg_constant *block, char *data, size_t bytes)
{
    const dg_type *type = &block->tensor.type;
    const int64_t *strides = block->source_strides;
    int64_t piece = dg_ceil_div(LOAD_PIECE, (int64_t)dg_dtype_bytes(type->dtype, strides[0]));
    dg_copy copy = {type->dtype, data, block->source, .walk = dg_walk_over(type)};

    data[bytes - 1] = 0; /* an odd number of nibbles leaves half of it */
    dg_walk_set_dense(&copy.walk, DG_COPY_TO, type);
    for (int axis = 0; axis < type->rank; axis++)
        copy.walk.axes[axis].strides[DG_COPY_FROM] = strides[axis];

    for (int64_t first = 0; first < type->dims[0]; first += piece) {
        copy.walk.axes[0].extent = dg_min(piece, type->dims[0] - first);
        copy.to_offset = first * dg_type_count_axes(type, 1, type->rank);
        copy.from_offset = block->source_start + first * strides[0];
        dg_copy_strided(&(dg_team){1}, &copy);
        if (block->source_is_mapped)
            drop_block_pages(block, first, copy.walk.axes[0].extent);
    }
}

static void copy_dense(const dg_constant *constant, char *data, size_t bytes)
{
    const char *source = constant->source;

    for (size_t done = 0; done < bytes; done += LOAD_PIECE) {
        size_t piece = (size_t)dg_min((int64_t)(bytes - done), LOAD_PIECE);
        memcpy(data + done, source + done, piece);
        if (constant->source_is_mapped)
            dg_mapping_drop(source + done, piece);
    }
}

dg_status dg_constant_load(dg_constant *constant, dg_error *err)
{
    if (constant->tensor.data)
        return DG_OK;

    size_t bytes = dg_type_bytes(&constant->tensor.type);
    char *data = dg_budget_alloc(constant->budget, bytes);
    if (!data)
        return dg_out_of_memory(err);

    assert(constant->source || bytes == 0);
    if (bytes > 0)
        (constant->source_strides ? copy_block : copy_dense)(constant, data, bytes);
    constant->tensor.data = data;
    constant->source = NULL;
    constant->source_start = 0;
    constant->source_strides = NULL;
    return DG_OK;
}

void dg_constant_release(dg_constant *constant)
{
    if (constant->tensor.data)
        dg_budget_give_back(constant->budget, dg_type_bytes(&constant->tensor.type));
    free(constant->tensor.data);
    constant->tensor.data = NULL;
    constant->source = NULL;
}
