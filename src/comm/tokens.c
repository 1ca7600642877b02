#include "comm/tokens.h"

#include "kernels/elementwise/elementwise.h"

#include <string.h>

enum { TOKENS, COLUMNS };

/* What goes from one member to another: some columns of the listed tokens. */
struct parcel {
    int64_t *tokens, count;
    int64_t first_column, width;
    size_t row_bytes;
};

static int64_t width_of(const dg_box *box)
{
    return box->end[COLUMNS] - box->begin[COLUMNS];
}

/* In the dense array of a box. */
static size_t offset_of(const dg_redistribution *job, const dg_box *box,
                        const struct parcel *parcel, int64_t row)
{
    return dg_dtype_bytes(job->dtype, (parcel->tokens[row] - box->begin[TOKENS]) * width_of(box) +
                                          parcel->first_column - box->begin[COLUMNS]);
}

static bool serves(const dg_token_choices *choices, dg_block_bounds experts, int64_t token)
{
    const int32_t *chosen = choices->experts + token * choices->n_chosen;

    for (int64_t i = 0; i < choices->n_chosen; i++) {
        if (chosen[i] >= experts.begin && chosen[i] < experts.end)
            return true;
    }
    return false;
}

/* Its `tokens` are NULL if memory is short. */
static struct parcel parcel_between(const dg_machine *machine, const dg_redistribution *job,
                                    const dg_token_choices *choices, int sender, int receiver)
{
    dg_box piece = dg_piece_between(job, sender, receiver);
    dg_block_bounds experts =
        dg_block_of(choices->n_experts, job->n_members, job->reduces ? sender : receiver);
    int64_t most = dg_max(piece.end[TOKENS] - piece.begin[TOKENS], 0);
    struct parcel parcel = {dg_scratch_take(machine->scratch, (size_t)most * sizeof(int64_t)), 0,
                            piece.begin[COLUMNS], dg_max(width_of(&piece), 0)};

    parcel.row_bytes = dg_dtype_bytes(job->dtype, parcel.width);
    if (!parcel.tokens || parcel.width == 0)
        return parcel;
    for (int64_t token = piece.begin[TOKENS]; token < piece.end[TOKENS]; token++) {
        if (serves(choices, experts, token))
            parcel.tokens[parcel.count++] = token;
    }
    return parcel;
}

/* NULL if memory is short. */
static void *pack(const dg_machine *machine, const dg_redistribution *job,
                  const struct parcel *parcel)
{
    const dg_box *held = &job->members[job->self].holds;
    char *rows = dg_scratch_take(machine->scratch, (size_t)parcel->count * parcel->row_bytes);

    for (int64_t row = 0; rows && row < parcel->count; row++)
        memcpy(rows + (size_t)row * parcel->row_bytes,
               (const char *)job->in + offset_of(job, held, parcel, row), parcel->row_bytes);
    return rows;
}

static bool prepare_transfer(const dg_machine *machine, const dg_redistribution *job,
                             const dg_token_choices *choices, int member, struct parcel *incoming,
                             dg_transfer *transfer)
{
    *incoming = parcel_between(machine, job, choices, member, job->self);
    *transfer = (dg_transfer){job->members[member].rank};
    if (member == job->self)
        return incoming->tokens;

    struct parcel outgoing = parcel_between(machine, job, choices, job->self, member);
    transfer->sent_bytes = (size_t)outgoing.count * outgoing.row_bytes;
    transfer->sent = pack(machine, job, &outgoing);
    transfer->received_bytes = (size_t)incoming->count * incoming->row_bytes;
    transfer->received = dg_scratch_take(machine->scratch, transfer->received_bytes);
    return incoming->tokens && outgoing.tokens && transfer->sent && transfer->received;
}

/* `received` is NULL for this member's own rows, which are read where they lie. */
static void unpack(const dg_machine *machine, const dg_redistribution *job,
                   const struct parcel *parcel, char *received)
{
    const dg_member *self = &job->members[job->self];
    const dg_type type = {job->dtype, 1, {parcel->width}};

    for (int64_t row = 0; row < parcel->count; row++) {
        dg_tensor from = {type, received
                                    ? received + (size_t)row * parcel->row_bytes
                                    : (char *)job->in + offset_of(job, &self->holds, parcel, row)};
        dg_tensor to = {type, (char *)job->out + offset_of(job, &self->wants, parcel, row)};
        if (job->reduces)
            dg_elementwise_tuned(machine, &(dg_elementwise){{DG_FN_ADD}, 2, {&to, &from}, &to});
        else
            memcpy(to.data, from.data, parcel->row_bytes);
    }
}

static size_t wanted_bytes(const dg_redistribution *job)
{
    const dg_box *box = &job->members[job->self].wants;
    return dg_dtype_bytes(job->dtype, (box->end[TOKENS] - box->begin[TOKENS]) * width_of(box));
}

static dg_status exchange_rows(const dg_machine *machine, const dg_redistribution *job,
                               const dg_token_choices *choices, dg_error *err)
{
    size_t count = (size_t)job->n_members;
    dg_transfer *transfers = dg_scratch_take(machine->scratch, count * sizeof *transfers);
    struct parcel *incoming = dg_scratch_take(machine->scratch, count * sizeof *incoming);
    bool is_ready = transfers && incoming && job->out;

    for (int i = 0; is_ready && i < job->n_members; i++)
        is_ready = prepare_transfer(machine, job, choices, i, &incoming[i], &transfers[i]);
    if (!is_ready)
        return dg_out_of_memory(err);
    if (dg_exchange(job->ranks, job->purpose, transfers, job->n_members, err) != DG_OK)
        return err->status;

    memset(job->out, 0, wanted_bytes(job));
    for (int i = 0; i < job->n_members; i++)
        unpack(machine, job, &incoming[i], transfers[i].received);
    return DG_OK;
}

/* Sharing out columns, and not tokens, keeps the members even when there is only one token. */
static dg_status combine_for_all(const dg_machine *machine, const dg_redistribution *job,
                                 const dg_token_choices *choices, dg_error *err)
{
    dg_redistribution phase = *job;
    dg_member *members = job->members;
    int64_t width = width_of(&members->wants);

    for (int i = 0; i < job->n_members; i++) {
        dg_block_bounds share = dg_block_of(width, job->n_members, i);
        members[i].wants.begin[COLUMNS] = share.begin;
        members[i].wants.end[COLUMNS] = share.end;
    }
    phase.out = dg_scratch_take(machine->scratch, wanted_bytes(job));
    if (exchange_rows(machine, &phase, choices, err) != DG_OK)
        return err->status;
    return dg_gather_shares(machine, &phase, job->out, err);
}

static dg_box as_matrix(const dg_box *box, int n_axes, int64_t first_token)
{
    dg_box matrix = {{box->begin[TOKENS] - first_token}, {box->end[TOKENS] - first_token, 1}};

    for (int axis = COLUMNS; axis < n_axes; axis++)
        matrix.end[COLUMNS] *= box->end[axis] - box->begin[axis];
    return matrix;
}

dg_status dg_exchange_tokens(const dg_machine *machine, const dg_redistribution *job,
                             const dg_token_choices *choices, dg_error *err)
{
    dg_redistribution flat = *job;
    int64_t first_token = job->members->holds.begin[TOKENS];
    bool is_for_all = job->reduces;

    flat.n_axes = 2;
    for (dg_member *member = job->members; member < job->members + job->n_members; member++) {
        member->holds = as_matrix(&member->holds, job->n_axes, first_token);
        member->wants = as_matrix(&member->wants, job->n_axes, first_token);
        is_for_all &= memcmp(&member->holds, &member->wants, sizeof(dg_box)) == 0;
    }
    return (is_for_all ? combine_for_all : exchange_rows)(machine, &flat, choices, err);
}
