/* The plug-in that carries the ranks' messages over MPI. It talks on its own copy of
 * MPI_COMM_WORLD, so it never disturbs the program's messages. If MPI itself fails, no rank can be
 * told, and MPI ends the job. */
#include "comm/communicator.h"

#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A message that is dropped needs a buffer too. At this size, the pieces cost no bandwidth. */
enum { MOST_BYTES = 1 << 23 };

struct transport {
    dg_ranks ranks;
    MPI_Comm world;
    bool owns_mpi;
    char dropped[MOST_BYTES]; /* untouched until a call fails */
    int n_started;
    MPI_Request started[]; /* two for each rank */
};

static void start_send(dg_ranks *ranks, int peer, dg_envelope envelope, const void *data)
{
    struct transport *mpi = (struct transport *)ranks;
    MPI_Isend(data, (int)envelope.bytes, MPI_BYTE, peer, envelope.label, mpi->world,
              &mpi->started[mpi->n_started++]);
}

static void finish_sends(dg_ranks *ranks)
{
    struct transport *mpi = (struct transport *)ranks;

    MPI_Waitall(mpi->n_started, mpi->started, MPI_STATUSES_IGNORE);
    mpi->n_started = 0;
}

static bool peek(dg_ranks *ranks, int peer, dg_envelope *envelope)
{
    MPI_Status status;
    int has_come, bytes;

    MPI_Iprobe(peer, MPI_ANY_TAG, ((struct transport *)ranks)->world, &has_come, &status);
    if (!has_come)
        return false;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    *envelope = (dg_envelope){status.MPI_TAG, (size_t)bytes};
    return true;
}

static void receive(dg_ranks *ranks, int peer, dg_envelope envelope, void *data)
{
    struct transport *mpi = (struct transport *)ranks;
    MPI_Recv(data ? data : mpi->dropped, (int)envelope.bytes, MPI_BYTE, peer, envelope.label,
             mpi->world, MPI_STATUS_IGNORE);
}

static void close_world(MPI_Comm *world, bool owns_mpi)
{
    MPI_Comm_free(world);
    if (owns_mpi)
        MPI_Finalize();
}

static void close_transport(dg_ranks *ranks)
{
    struct transport *mpi = (struct transport *)ranks;

    close_world(&mpi->world, mpi->owns_mpi);
    free(mpi);
}

/* The most ranks that may run on any one of this rank's cores. */
static int count_sharers(MPI_Comm machine)
{
    cpu_set_t allowed;
    int ranks_by_core[CPU_SETSIZE];
    int most = 1;

    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        memset(&allowed, 0xff, sizeof allowed);
    for (int core = 0; core < CPU_SETSIZE; core++)
        ranks_by_core[core] = CPU_ISSET(core, &allowed) != 0;

    MPI_Allreduce(MPI_IN_PLACE, ranks_by_core, CPU_SETSIZE, MPI_INT, MPI_SUM, machine);

    for (int core = 0; core < CPU_SETSIZE; core++) {
        if (CPU_ISSET(core, &allowed))
            most = (int)dg_max(most, ranks_by_core[core]);
    }
    return most;
}

static dg_status refuse(dg_error *err, dg_status status, const char *message)
{
    snprintf(err->message, sizeof err->message, "%s", message);
    return err->status = status;
}

__attribute__((visibility("default"))) dg_transport_open_fn dg_transport_open;

dg_status dg_transport_open(dg_ranks **ranks, dg_error *err)
{
    int has_started, has_ended, thread_support, index, count;
    MPI_Comm world;

    MPI_Initialized(&has_started);
    MPI_Finalized(&has_ended);
    if (has_ended)
        return refuse(err, DG_ERR_ARGUMENT, "MPI has been finalised, and cannot start again");
    if (!has_started)
        MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &thread_support);
    MPI_Comm_dup(MPI_COMM_WORLD, &world);
    MPI_Comm_set_errhandler(world, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_rank(world, &index);
    MPI_Comm_size(world, &count);

    struct transport *mpi = calloc(1, sizeof *mpi + 2 * (size_t)count * sizeof(MPI_Request));
    int all_have_memory = mpi != NULL;
    MPI_Allreduce(MPI_IN_PLACE, &all_have_memory, 1, MPI_INT, MPI_LAND, world);
    if (!mpi || !all_have_memory) {
        free(mpi);
        close_world(&world, !has_started);
        return refuse(err, DG_ERR_MEMORY, "out of memory");
    }

    MPI_Comm machine;
    int on_machine;
    MPI_Comm_split_type(world, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_size(machine, &on_machine);
    mpi->ranks = (dg_ranks){
        index, count,   count_sharers(machine), MOST_BYTES,         start_send, finish_sends,
        peek,  receive, close_transport,        on_machine == count};
    MPI_Comm_free(&machine);
    mpi->world = world;
    mpi->owns_mpi = !has_started;
    *ranks = &mpi->ranks;
    return DG_OK;
}
