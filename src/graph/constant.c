#include "graph/constant.h"

#include "base/file.h"
#include "base/memory.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* Copying piece by piece keeps a weight from being resident twice. */
enum { LOAD_PIECE = 4 << 20 };

const void *dg_constant_bytes(const dg_constant *constant)
{
    return constant->tensor.data ? constant->tensor.data : constant->source;
}

dg_status dg_constant_load(dg_constant *constant, dg_error *err)
{
    if (constant->tensor.data)
        return DG_OK;

    size_t bytes = dg_type_bytes(&constant->tensor.type);
    const char *source = constant->source;
    char *data = dg_buffer_alloc(bytes);
    if (!data)
        return dg_out_of_memory(err);

    assert(source || bytes == 0);
    for (size_t done = 0; done < bytes; done += LOAD_PIECE) {
        size_t piece = (size_t)dg_min((int64_t)(bytes - done), LOAD_PIECE);
        memcpy(data + done, source + done, piece);
        if (constant->source_is_mapped)
            dg_mapping_drop(source + done, piece);
    }
    constant->tensor.data = data;
    constant->source = NULL;
    return DG_OK;
}

void dg_constant_drop_plain(dg_constant *constant)
{
    free(constant->tensor.data);
    constant->tensor.data = NULL;
    constant->source = NULL;
}

void dg_constant_release(dg_constant *constant)
{
    dg_constant_drop_plain(constant);
    for (dg_packing *packing = constant->packings; packing; packing = packing->next)
        free(packing->tensor.data);
    constant->packings = NULL;
}
