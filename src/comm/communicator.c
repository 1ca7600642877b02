#include "comm/communicator.h"

#include <math.h>

static size_t piece_at(const dg_ranks *ranks, size_t bytes, size_t done)
{
    return done < bytes ? (size_t)dg_min((int64_t)(bytes - done), (int64_t)ranks->most_bytes) : 0;
}

/* Starts the next piece each way. False if there is none. */
static bool start_pieces(dg_ranks *ranks, const dg_transfer *transfer, size_t done)
{
    size_t incoming = piece_at(ranks, transfer->received_bytes, done);
    size_t outgoing = piece_at(ranks, transfer->sent_bytes, done);

    if (incoming > 0)
        ranks->start_receive(ranks, transfer->peer, (char *)transfer->received + done, incoming);
    if (outgoing > 0)
        ranks->start_send(ranks, transfer->peer, (const char *)transfer->sent + done, outgoing);
    return incoming > 0 || outgoing > 0;
}

void dg_exchange(dg_ranks *ranks, const dg_transfer *transfers, int count)
{
    for (size_t done = 0;; done += ranks->most_bytes) {
        bool has_started = false;
        for (int i = 0; i < count; i++)
            has_started |= start_pieces(ranks, &transfers[i], done);
        if (!has_started)
            return;
        ranks->wait(ranks);
    }
}

/* Each rank hears from the one `distance` before it. With distances of 1, 2, 4... whatever one rank
 * knows has reached all once the distance is their number. */
static void pass_along(dg_ranks *ranks, int distance, const void *said, void *heard, size_t bytes)
{
    const dg_transfer transfers[] = {
        {(ranks->index + distance) % ranks->count, .sent = said, .sent_bytes = bytes},
        {(ranks->index + ranks->count - distance) % ranks->count, .received = heard,
         .received_bytes = bytes},
    };
    dg_exchange(ranks, transfers, DG_COUNT(transfers));
}

void dg_ranks_keep_largest(dg_ranks *ranks, double *value)
{
    for (int distance = 1; distance < ranks->count; distance *= 2) {
        double heard = *value;
        pass_along(ranks, distance, value, &heard, sizeof heard);
        *value = fmax(*value, heard);
    }
}

/* ---- Failing together ---- */

enum { TO_END_CALL = -1, TO_LEAVE = -2 }; /* purposes, beside the callers' own */

/* Each is the least over the ranks that have been heard. */
struct tally {
    int64_t failed_rank, sound_rank; /* the number of ranks stands for none */
    int64_t purpose, negated_purpose;
};

static struct tally take_tally(dg_ranks *ranks, bool has_failed, int64_t purpose)
{
    struct tally tally = {has_failed ? ranks->index : ranks->count,
                          has_failed ? ranks->count : ranks->index, purpose, -purpose};

    for (int distance = 1; distance < ranks->count; distance *= 2) {
        struct tally heard = tally;
        pass_along(ranks, distance, &tally, &heard, sizeof heard);
        tally.failed_rank = dg_min(tally.failed_rank, heard.failed_rank);
        tally.sound_rank = dg_min(tally.sound_rank, heard.sound_rank);
        tally.purpose = dg_min(tally.purpose, heard.purpose);
        tally.negated_purpose = dg_min(tally.negated_purpose, heard.negated_purpose);
    }
    return tally;
}

static bool is_unanimous(const struct tally *tally)
{
    return tally->purpose == -tally->negated_purpose;
}

static void spread_failure(dg_ranks *ranks, int source, dg_error *err)
{
    int steps_from_source = (ranks->index + ranks->count - source) % ranks->count;

    for (int distance = 1; distance < ranks->count; distance *= 2) {
        dg_error said = steps_from_source < distance ? *err : (dg_error){0};
        dg_error heard = said;
        pass_along(ranks, distance, &said, &heard, sizeof heard);
        *err = steps_from_source < distance ? said : heard;
    }
}

static dg_status judge(dg_ranks *ranks, const struct tally *tally, dg_error *err)
{
    if (tally->failed_rank < ranks->count) {
        spread_failure(ranks, (int)tally->failed_rank, err);
        if (tally->sound_rank < ranks->count)
            dg_fail_within(err, "rank %" PRId64, tally->failed_rank);
        return err->status;
    }
    if (is_unanimous(tally))
        return DG_OK;
    if (tally->purpose == TO_LEAVE)
        return dg_fail(err, DG_ERR_ARGUMENT, "another rank has left");
    return dg_fail(err, DG_ERR_ARGUMENT,
                   "the ranks are out of step: all must make the same calls, with the same model, "
                   "options and inputs");
}

dg_status dg_ranks_meet(dg_ranks *ranks, uint32_t purpose, dg_error *err)
{
    struct tally tally = take_tally(ranks, false, purpose);
    dg_status status = judge(ranks, &tally, err);

    ranks->shares_failure = status != DG_OK;
    return status;
}

dg_status dg_ranks_conclude(dg_ranks *ranks, dg_status status, dg_error *err)
{
    if (ranks->shares_failure) {
        ranks->shares_failure = false;
        return status;
    }
    struct tally tally = take_tally(ranks, status != DG_OK, TO_END_CALL);
    return judge(ranks, &tally, err);
}

dg_status dg_ranks_conclude_last(dg_ranks *ranks, dg_status status, dg_error *err)
{
    for (;;) {
        struct tally tally = take_tally(ranks, status != DG_OK, TO_LEAVE);
        if (is_unanimous(&tally))
            return judge(ranks, &tally, err);
        dg_error for_others = status != DG_OK ? *err : (dg_error){0};
        judge(ranks, &tally, &for_others);
    }
}
