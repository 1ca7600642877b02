/* How the ranks of a sharded model talk to each other. A transport, such as the MPI plug-in, only
 * moves bytes between two ranks. The collectives are built on that here and in redistribute.h, so
 * they serve every dtype, round alike on every rank, and can carry a failure. */
#ifndef DG_COMM_COMMUNICATOR_H
#define DG_COMM_COMMUNICATOR_H

#include "base/status.h"

typedef struct dg_ranks dg_ranks;

/* Between two waits, a rank starts at most one send to each peer and one receive from it. */
struct dg_ranks {
    int index, count;
    int sharers;       /* the ranks that may run on this one's cores, itself included */
    size_t most_bytes; /* in one message */

    void (*start_send)(dg_ranks *ranks, int peer, const void *data, size_t bytes);
    void (*start_receive)(dg_ranks *ranks, int peer, void *data, size_t bytes);
    void (*wait)(dg_ranks *ranks); /* for all that this rank has started */
    void (*close)(dg_ranks *ranks);

    bool shares_failure; /* every rank knows that the current call has failed */
};

/* What a transport's plug-in exports, as DG_TRANSPORT_ENTRY. Every rank calls it. */
typedef dg_status dg_transport_open_fn(dg_ranks **ranks, dg_error *err);
#define DG_TRANSPORT_ENTRY "dg_transport_open"

/* What goes to one peer and comes from it. Either may be empty, or of any size. */
typedef struct dg_transfer {
    int peer;
    const void *sent;
    void *received;
    size_t sent_bytes, received_bytes;
} dg_transfer;

void dg_exchange(dg_ranks *ranks, const dg_transfer *transfers, int count);

/* ---- Failing together ----
 *
 * All ranks meet before each exchange, and at the end of each call. A rank that has failed skips to
 * its call's end, and so meets the others wherever they are. Nobody is left waiting for it. */

/* `purpose` stands for what this rank is about to do. Fails on every rank if one has failed, or if
 * their purposes differ. */
dg_status dg_ranks_meet(dg_ranks *ranks, uint32_t purpose, dg_error *err);
/* Ends a call whose outcome on this rank is `status`, with the same outcome on all. */
dg_status dg_ranks_conclude(dg_ranks *ranks, dg_status status, dg_error *err);
/* The same for the last call. Until the others make theirs, it fails whatever else they try. */
dg_status dg_ranks_conclude_last(dg_ranks *ranks, dg_status status, dg_error *err);

/* After a meeting: gives every rank the largest of their values. */
void dg_ranks_keep_largest(dg_ranks *ranks, double *value);

#endif
