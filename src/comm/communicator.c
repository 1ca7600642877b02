#include "comm/communicator.h"

#include "base/hash.h"

#include <math.h>
#include <string.h>
#include <time.h>

/* ---- Meetings ---- */

enum { STATEMENT = 0 }; /* its label; the others are exchanges' */
/* Purposes, beside the callers' own. */
enum { TO_END_CALL = -1, TO_LEAVE = -2, TO_COMPARE = -3, TO_GIVE_UP = -4 };

struct statement {
    int64_t purpose;
    int64_t balance;
    double value;
    dg_error failure; /* sent up to the end of its message */
};

/* Every rank draws the same from the statements. */
struct tally {
    int64_t least_purpose, greatest_purpose;
    int64_t n_dropped;
    double largest;
    int n_failed, first_failed;
    dg_error failure; /* that rank's */
};

static void count_statement(struct tally *tally, int rank, const struct statement *statement)
{
    tally->least_purpose = dg_min(tally->least_purpose, statement->purpose);
    tally->greatest_purpose = dg_max(tally->greatest_purpose, statement->purpose);
    tally->n_dropped += statement->balance;
    tally->largest = fmax(tally->largest, statement->value);
    if (statement->failure.status != DG_OK && tally->n_failed++ == 0) {
        tally->first_failed = rank;
        tally->failure = statement->failure;
    }
}

/* A rank that is long in coming may be waiting for its user, so the others stop spinning. */
static void rest_if_late(int64_t n_looks)
{
    enum { PATIENCE = 1 << 20, REST_NS = 200000 };

    if (n_looks > PATIENCE)
        nanosleep(&(struct timespec){.tv_nsec = REST_NS}, NULL);
}

/* Looks at all peers in turn, since one may be waiting for another that is stuck in a send. */
static void drop_all_but_statements(dg_ranks *ranks)
{
    for (int64_t n_ready = 0, n_looks = 0; n_ready < ranks->count - 1; n_looks++) {
        rest_if_late(n_looks);
        n_ready = 0;
        for (int peer = 0; peer < ranks->count; peer++) {
            dg_envelope next;
            if (peer == ranks->index || !ranks->peek(ranks, peer, &next))
                continue;
            if (next.label == STATEMENT)
                n_ready++;
            else
                ranks->receive(ranks, peer, next, NULL);
        }
    }
}

static dg_envelope await_message(dg_ranks *ranks, int peer)
{
    dg_envelope next;

    while (!ranks->peek(ranks, peer, &next))
        continue;
    return next;
}

/* `failure` is NULL if this rank has none of its own. */
static void hold_meeting(dg_ranks *ranks, int64_t purpose, double value, const dg_error *failure,
                         struct tally *tally)
{
    struct statement own = {purpose, ranks->balance, value}, heard;

    if (failure)
        own.failure = *failure;
    size_t bytes = offsetof(struct statement, failure.message) + strlen(own.failure.message) + 1;
    for (int peer = 0; peer < ranks->count; peer++) {
        if (peer != ranks->index)
            ranks->start_send(ranks, peer, (dg_envelope){STATEMENT, bytes}, &own);
    }
    drop_all_but_statements(ranks);

    *tally = (struct tally){purpose, purpose, .largest = value};
    for (int peer = 0; peer < ranks->count; peer++) {
        if (peer != ranks->index)
            ranks->receive(ranks, peer, await_message(ranks, peer), &heard);
        count_statement(tally, peer, peer == ranks->index ? &own : &heard);
    }
    ranks->finish_sends(ranks);
    ranks->balance = 0;
    ranks->n_meetings++;
}

static bool is_unanimous(const struct tally *tally)
{
    return tally->least_purpose == tally->greatest_purpose;
}

static dg_status judge(const dg_ranks *ranks, const struct tally *tally, dg_error *err)
{
    if (tally->n_failed > 0) {
        *err = tally->failure;
        return tally->n_failed < ranks->count ? dg_fail_within(err, "rank %d", tally->first_failed)
                                              : err->status;
    }
    if (is_unanimous(tally) && tally->least_purpose != TO_GIVE_UP && tally->n_dropped == 0)
        return DG_OK;
    if (tally->least_purpose == TO_LEAVE)
        return dg_fail(err, DG_ERR_ARGUMENT, "another rank has left");
    return dg_fail(err, DG_ERR_ARGUMENT,
                   "the ranks are out of step: all must make the same calls, with the same model, "
                   "options and inputs");
}

static dg_status meet(dg_ranks *ranks, int64_t purpose, double *value, dg_error *err)
{
    struct tally tally;

    hold_meeting(ranks, purpose, *value, NULL, &tally);
    ranks->shares_failure = judge(ranks, &tally, err) != DG_OK;
    if (ranks->shares_failure)
        return err->status;
    *value = tally.largest;
    return DG_OK;
}

dg_status dg_ranks_meet(dg_ranks *ranks, uint32_t purpose, dg_error *err)
{
    return meet(ranks, purpose, &(double){0}, err);
}

dg_status dg_ranks_keep_largest(dg_ranks *ranks, double *value, dg_error *err)
{
    return meet(ranks, TO_COMPARE, value, err);
}

/* ---- Calls ---- */

dg_status dg_ranks_begin(dg_ranks *ranks, uint32_t purpose, dg_error *err)
{
    return ranks->n_open_calls++ > 0 ? DG_OK : dg_ranks_meet(ranks, purpose, err);
}

dg_status dg_ranks_conclude(dg_ranks *ranks, dg_status status, dg_error *err)
{
    struct tally tally;

    if (ranks->n_open_calls > 0 && --ranks->n_open_calls > 0)
        return status;
    if (ranks->shares_failure) {
        ranks->shares_failure = false;
        return status;
    }
    hold_meeting(ranks, TO_END_CALL, 0, status != DG_OK ? err : NULL, &tally);
    return judge(ranks, &tally, err);
}

dg_status dg_ranks_conclude_last(dg_ranks *ranks, dg_status status, dg_error *err)
{
    struct tally tally;

    do
        hold_meeting(ranks, TO_LEAVE, 0, status != DG_OK ? err : NULL, &tally);
    while (!is_unanimous(&tally));
    return judge(ranks, &tally, err);
}

/* ---- Exchanges ----
 *
 * Data goes in pieces of `most_bytes`, and ends with a shorter one, which may be empty. So even
 * ranks that disagree about a size each get a message, from which they can tell. */

static dg_envelope piece_at(const dg_ranks *ranks, uint32_t purpose, size_t bytes, size_t done)
{
    return (dg_envelope){(int)(1 + purpose % (DG_N_LABELS - 1)),
                         (size_t)dg_min((int64_t)(bytes - done), (int64_t)ranks->most_bytes)};
}

static void send_piece(dg_ranks *ranks, uint32_t purpose, const dg_transfer *transfer, size_t done)
{
    if (transfer->peer == ranks->index || done > transfer->sent_bytes)
        return;

    dg_envelope piece = piece_at(ranks, purpose, transfer->sent_bytes, done);
    ranks->start_send(ranks, transfer->peer, piece,
                      piece.bytes ? (const char *)transfer->sent + done : NULL);
    ranks->bytes_sent += piece.bytes;
    ranks->balance++;
}

/* False if something else has come. */
static bool receive_piece(dg_ranks *ranks, uint32_t purpose, const dg_transfer *transfer,
                          size_t done)
{
    if (transfer->peer == ranks->index || done > transfer->received_bytes)
        return true;

    dg_envelope piece = piece_at(ranks, purpose, transfer->received_bytes, done);
    dg_envelope next = await_message(ranks, transfer->peer);
    if (next.label != piece.label || next.bytes != piece.bytes)
        return false;
    ranks->receive(ranks, transfer->peer, piece,
                   piece.bytes ? (char *)transfer->received + done : NULL);
    ranks->balance--;
    return true;
}

dg_status dg_exchange(dg_ranks *ranks, uint32_t purpose, const dg_transfer *transfers, int count,
                      dg_error *err)
{
    int64_t longest = 0;
    int first = 0; /* each rank starts after itself, so that not all turn to the same peer */

    for (int i = 0; i < count; i++) {
        longest = dg_max(longest, (int64_t)transfers[i].sent_bytes);
        longest = dg_max(longest, (int64_t)transfers[i].received_bytes);
        first += transfers[i].peer <= ranks->index;
    }
    for (size_t done = 0; done <= (size_t)longest; done += ranks->most_bytes) {
        for (int i = 0; i < count; i++)
            send_piece(ranks, purpose, &transfers[(first + i) % count], done);
        for (int i = count - 1; i >= 0; i--) {
            if (!receive_piece(ranks, purpose, &transfers[(first + i) % count], done))
                return meet(ranks, TO_GIVE_UP, &(double){0}, err);
        }
        ranks->finish_sends(ranks);
    }
    return DG_OK;
}

uint32_t dg_mix_purpose(uint32_t purpose, const int64_t *numbers, int count)
{
    return dg_short_hash(
        dg_hash(DG_EMPTY_HASH ^ purpose, numbers, (size_t)count * sizeof *numbers));
}

/* ---- Broadcasts ---- */

/* `place` counts from the source. In a round, the first `n_served` have the data. */
static bool passes_on(int place, int n_served, int n_members)
{
    return place < n_served && place + n_served < n_members;
}

dg_status dg_broadcast(dg_ranks *ranks, uint32_t purpose, dg_rank_line line, int source, void *data,
                       size_t bytes, dg_error *err)
{
    int place = ((ranks->index - line.first) / line.stride + line.count - source) % line.count;

    for (int n_served = 1; n_served < line.count; n_served *= 2) {
        bool sends = passes_on(place, n_served, line.count);
        if (!sends && place / n_served != 1)
            continue;

        int peer = (source + place + (sends ? n_served : -n_served)) % line.count;
        dg_transfer transfer = {dg_rank_in_line(line, peer), data, data, sends ? bytes : 0,
                                sends ? 0 : bytes};
        if (dg_exchange(ranks, purpose, &transfer, 1, err) != DG_OK)
            return err->status;
    }
    return DG_OK;
}

int dg_count_broadcast_sends(int n_members, int source, int member)
{
    int count = 0;

    for (int n_served = 1; n_served < n_members; n_served *= 2)
        count += passes_on((member + n_members - source) % n_members, n_served, n_members);
    return count;
}
