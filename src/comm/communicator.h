/* How the ranks of a sharded model talk to each other. A transport, such as the MPI plug-in, only
 * moves bytes between two ranks. The collectives are built on that here and in redistribute.h, so
 * they serve every dtype, round alike on every rank, and can carry a failure. */
#ifndef DG_COMM_COMMUNICATOR_H
#define DG_COMM_COMMUNICATOR_H

#include "base/status.h"

typedef struct dg_ranks dg_ranks;

enum { DG_N_LABELS = 1 << 15 }; /* as many as every MPI has tags */

typedef struct dg_envelope {
    int label;
    size_t bytes;
} dg_envelope;

/* Messages from one rank to another arrive in order. Before it finishes its sends, a rank starts at
 * most two to each peer. */
struct dg_ranks {
    int index, count;
    int sharers;       /* the ranks that may run on this one's cores, itself included */
    size_t most_bytes; /* of a tensor, in one message */

    void (*start_send)(dg_ranks *ranks, int peer, dg_envelope envelope, const void *data);
    void (*finish_sends)(dg_ranks *ranks);
    /* False if the peer's next message has not come yet. */
    bool (*peek)(dg_ranks *ranks, int peer, dg_envelope *envelope);
    /* Takes the message that `peek` has shown. Without `data`, it is dropped. */
    void (*receive)(dg_ranks *ranks, int peer, dg_envelope envelope, void *data);
    void (*close)(dg_ranks *ranks);
    bool is_one_machine; /* the same on all ranks */

    /* The rest starts as zero, and is not the transport's. */
    uint64_t bytes_sent; /* in exchanges */
    uint32_t n_meetings; /* which is the same on all ranks */
    int64_t balance;     /* messages sent, less those received, since the last meeting */
    int n_open_calls;
    bool shares_failure; /* every rank knows that the current call has failed */
    /* A pipeline's outputs stay in their stage, and the caller broadcasts them after many runs. */
    bool defers_broadcasts;
};

/* What a transport's plug-in exports, as DG_TRANSPORT_ENTRY. Every rank calls it. */
typedef dg_status dg_transport_open_fn(dg_ranks **ranks, dg_error *err);
#define DG_TRANSPORT_ENTRY "dg_transport_open"

/* ---- Calls ----
 *
 * All ranks meet when a call begins and when it ends: each sends every other a statement. Between
 * those, a rank talks only to the peers of its exchanges. One that fails skips to its call's end.
 * Whoever then waits for it finds its statement in place of the data, and joins the meeting, where
 * all that is still on its way is dropped. So nobody is left waiting, and the next call starts
 * clean.
 *
 * A `purpose` stands for what a rank is about to do. Ranks that differ in it are out of step. After
 * any failure here, go straight to dg_ranks_conclude. */

/* A call inside another has no meetings of its own, so the ranks need not be in the same one. */
dg_status dg_ranks_begin(dg_ranks *ranks, uint32_t purpose, dg_error *err);
/* Ends a call whose outcome on this rank is `status`, with the same outcome on all. An outermost
 * call that has no exchanges needs no dg_ranks_begin. */
dg_status dg_ranks_conclude(dg_ranks *ranks, dg_status status, dg_error *err);
/* The same for the last call. Until the others make theirs, it fails whatever else they try. */
dg_status dg_ranks_conclude_last(dg_ranks *ranks, dg_status status, dg_error *err);

/* A further meeting, within a call. */
dg_status dg_ranks_meet(dg_ranks *ranks, uint32_t purpose, dg_error *err);
/* One that gives every rank the largest of their values. */
dg_status dg_ranks_keep_largest(dg_ranks *ranks, double *value, dg_error *err);

/* What goes to one peer and comes from it. Either may be empty, or of any size. */
typedef struct dg_transfer {
    int peer;
    const void *sent;
    void *received;
    size_t sent_bytes, received_bytes;
} dg_transfer;

/* Each peer must list this rank in turn, with the same purpose. A transfer with this rank itself is
 * skipped. */
dg_status dg_exchange(dg_ranks *ranks, uint32_t purpose, const dg_transfer *transfers, int count,
                      dg_error *err);

/* Adds numbers, such as dims, to what a purpose stands for. */
uint32_t dg_mix_purpose(uint32_t purpose, const int64_t *numbers, int count);

/* ---- Broadcasts ---- */

/* Evenly spaced ranks, such as those along one axis of a mesh. */
typedef struct dg_rank_line {
    int first, stride, count;
} dg_rank_line;

static inline int dg_rank_in_line(dg_rank_line line, int member)
{
    return line.first + member * line.stride;
}

/* Gives the data of member `source` to the others. Those that have it double in each round. */
dg_status dg_broadcast(dg_ranks *ranks, uint32_t purpose, dg_rank_line line, int source, void *data,
                       size_t bytes, dg_error *err);
/* How many copies of the data a member sends. */
int dg_count_broadcast_sends(int n_members, int source, int member);

#endif
