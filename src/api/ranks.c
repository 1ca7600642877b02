/* The processes that run a sharded model together. */
#include "comm/agreement.h"
#include "dougong/dougong.h"

#include <dlfcn.h>
#include <string.h>

dg_status dg_ranks_join(dg_ranks **ranks, dg_error *err)
{
    /* It is found beside this library. MPI cannot be unloaded, so it is never closed. */
    void *plug_in = dlopen("libdougong_mpi.so", RTLD_NOW);
    void *entry = plug_in ? dlsym(plug_in, DG_TRANSPORT_ENTRY) : NULL;
    dg_transport_open_fn *open_transport;

    *ranks = NULL;
    if (!entry)
        return dg_fail(err, DG_ERR_UNSUPPORTED,
                       "running on a mesh needs Dougong's MPI plug-in, which is built only "
                       "where Open MPI is installed (%s)",
                       dlerror());
    memcpy(&open_transport, &entry, sizeof entry);
    return open_transport(ranks, err);
}

int dg_ranks_index(const dg_ranks *ranks)
{
    return ranks->index;
}

dg_status dg_ranks_maximum(dg_ranks *ranks, double *value, dg_error *err)
{
    return dg_ranks_conclude(ranks, dg_ranks_keep_largest(ranks, value, err), err);
}

dg_status dg_ranks_broadcast(dg_ranks *ranks, void *data, size_t size, dg_error *err)
{
    dg_status status = dg_ranks_begin(ranks, (uint32_t)size, err);

    if (status == DG_OK)
        status = dg_ranks_copy_first(ranks, data, size, err);
    return dg_ranks_conclude(ranks, status, err);
}

uint64_t dg_ranks_bytes_sent(const dg_ranks *ranks)
{
    return ranks->bytes_sent;
}

dg_status dg_ranks_leave(dg_ranks *ranks, dg_status status, dg_error *err)
{
    if (!ranks)
        return status;
    status = dg_ranks_conclude_last(ranks, status, err);
    ranks->close(ranks);
    return status;
}
