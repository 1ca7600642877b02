#include "comm/redistribute.h"

#include "kernels/elementwise/elementwise.h"
#include "kernels/move/copy.h"

#include <string.h>

/* ---- Boxes ---- */

static dg_type type_of(const dg_redistribution *job, const dg_box *box)
{
    dg_type type = {job->dtype, job->n_axes};
    for (int axis = 0; axis < type.rank; axis++)
        type.dims[axis] = dg_max(box->end[axis] - box->begin[axis], 0);
    return type;
}

static size_t bytes_of(const dg_redistribution *job, const dg_box *box)
{
    dg_type type = type_of(job, box);
    return dg_type_bytes(&type);
}

dg_box dg_piece_between(const dg_redistribution *job, int sender, int receiver)
{
    const dg_box *held = &job->members[sender].holds, *wanted = &job->members[receiver].wants;
    dg_box piece = {0};

    for (int axis = 0; axis < job->n_axes; axis++) {
        piece.begin[axis] = dg_max(held->begin[axis], wanted->begin[axis]);
        piece.end[axis] = dg_min(held->end[axis], wanted->end[axis]);
    }
    return piece;
}

/* Makes `operand` the dense array of `whole`, and gives the element at which the piece starts. */
static int64_t locate(const dg_redistribution *job, const dg_box *piece, const dg_box *whole,
                      dg_walk *walk, int operand)
{
    dg_type type = type_of(job, whole);
    int64_t strides[DG_MAX_RANK];
    int64_t start = 0;

    dg_type_strides(&type, strides);
    for (int axis = 0; axis < job->n_axes; axis++) {
        walk->axes[axis].strides[operand] = strides[axis];
        start += (piece->begin[axis] - whole->begin[axis]) * strides[axis];
    }
    return start;
}

/* The copy of a piece between two dense arrays, each of a box that contains it. */
static dg_copy copy_of(const dg_redistribution *job, const dg_box *piece, const dg_box *from,
                       const dg_box *to)
{
    dg_type type = type_of(job, piece);
    dg_copy copy = {job->dtype, .walk = dg_walk_over(&type)};

    copy.from_offset = locate(job, piece, from, &copy.walk, DG_COPY_FROM);
    copy.to_offset = locate(job, piece, to, &copy.walk, DG_COPY_TO);
    return copy;
}

/* The byte from which a piece is one run of the array of `whole`; -1 if it is not. */
static int64_t start_of_run(const dg_redistribution *job, const dg_box *piece, const dg_box *whole)
{
    if (bytes_of(job, piece) == 0)
        return 0;

    dg_copy copy = copy_of(job, piece, whole, piece);
    dg_walk_simplify(&copy.walk);
    bool is_run = copy.walk.rank == 1 && copy.walk.axes[0].strides[DG_COPY_FROM] <= 1;
    return is_run && dg_dtype_in(job->dtype, DG_TYPES_BYTES)
               ? (int64_t)dg_dtype_bytes(job->dtype, copy.from_offset)
               : -1;
}

/* ---- Packing ---- */

/* The piece for a member, dense. NULL if memory is short. */
static const void *outgoing(const dg_machine *machine, const dg_redistribution *job, int member)
{
    const dg_box *held = &job->members[job->self].holds;
    dg_box piece = dg_piece_between(job, job->self, member);
    int64_t start = start_of_run(job, &piece, held);

    if (start >= 0)
        return (const char *)job->in + start;

    size_t bytes = bytes_of(job, &piece);
    dg_copy copy = copy_of(job, &piece, held, &piece);
    copy.from = job->in;
    copy.to = dg_scratch_take(machine->scratch, bytes);
    if (copy.to) {
        ((char *)copy.to)[bytes - 1] = 0; /* an odd number of nibbles leaves half of it */
        dg_copy_strided(&machine->team, &copy);
    }
    return copy.to;
}

/* Where a member's piece lies in the result; NULL if it must wait somewhere else. A reduction has
 * room there for one of the two parts that it combines first. */
static void *final_place(const dg_redistribution *job, int member)
{
    if (job->reduces)
        return member == (job->self == 0) ? job->out : NULL;

    dg_box piece = dg_piece_between(job, member, job->self);
    int64_t start = start_of_run(job, &piece, &job->members[job->self].wants);

    return start >= 0 ? (char *)job->out + start : NULL;
}

/* This member's own piece is left in `sent`, with no bytes to move. */
static bool prepare_transfer(const dg_machine *machine, const dg_redistribution *job, int member,
                             dg_transfer *transfer)
{
    dg_box sent = dg_piece_between(job, job->self, member);
    dg_box received = dg_piece_between(job, member, job->self);

    *transfer = (dg_transfer){job->members[member].rank};
    if (member == job->self)
        return !job->reduces || (transfer->sent = outgoing(machine, job, member));

    transfer->sent_bytes = bytes_of(job, &sent);
    transfer->received_bytes = bytes_of(job, &received);
    transfer->sent = outgoing(machine, job, member);
    transfer->received = final_place(job, member);
    if (!transfer->received)
        transfer->received = dg_scratch_take(machine->scratch, transfer->received_bytes);
    return transfer->sent && transfer->received;
}

/* ---- The result ---- */

static void place_piece(const dg_machine *machine, const dg_redistribution *job, int member,
                        const void *received)
{
    const dg_member *self = &job->members[job->self];
    dg_box piece = dg_piece_between(job, member, job->self);
    const void *from = member == job->self ? job->in : received;

    if (bytes_of(job, &piece) == 0 || from == final_place(job, member))
        return;
    dg_copy copy = copy_of(job, &piece, member == job->self ? &self->holds : &piece, &self->wants);
    copy.from = from;
    copy.to = job->out;
    dg_copy_strided(&machine->team, &copy);
}

/* The result as the flat array that is combined. */
static dg_type combined_type(const dg_redistribution *job)
{
    dg_type type = type_of(job, &job->members[job->self].wants);

    if (dg_dtype_in(job->dtype, DG_TYPES_NUMBER))
        return (dg_type){job->dtype, 1, {dg_type_count(&type)}};
    return (dg_type){DG_UINT8, 1, {(int64_t)dg_type_bytes(&type)}};
}

/* Bits serve for bools, and for a sum in which all members but one offer zeros. */
static dg_function combining_function(const dg_redistribution *job)
{
    if (dg_dtype_in(job->dtype, DG_TYPES_NUMBER))
        return job->combine;
    return job->combine == DG_FN_ADD || job->combine == DG_FN_MAX ? DG_FN_OR : DG_FN_AND;
}

static dg_tensor part_of(const dg_redistribution *job, const dg_transfer *transfers, int member)
{
    const dg_transfer *transfer = &transfers[member];
    return (dg_tensor){combined_type(job),
                       member == job->self ? (void *)transfer->sent : transfer->received};
}

static void combine_parts(const dg_machine *machine, const dg_redistribution *job,
                          const dg_transfer *transfers, const dg_tensor *running)
{
    const dg_tensor result = {combined_type(job), job->out};
    dg_tensor so_far = part_of(job, transfers, 0);

    if (result.type.dims[0] == 0)
        return;
    if (job->n_members == 1)
        memcpy(result.data, so_far.data, dg_type_bytes(&result.type));
    for (int member = 1; member < job->n_members; member++) {
        dg_tensor part = part_of(job, transfers, member);
        const dg_tensor *out = member == job->n_members - 1 ? &result : running;
        dg_elementwise_tuned(
            machine, &(dg_elementwise){{combining_function(job)}, 2, {&so_far, &part}, out});
        so_far = *out;
    }
}

/* Where the parts add up. Its data is NULL if memory is short. */
static dg_tensor running_total(const dg_machine *machine, const dg_redistribution *job)
{
    dg_tensor total = {combined_type(job), job->out};

    if (job->reduces && dg_dtype_in(job->dtype, DG_TYPES_HALF)) {
        total.type.dtype = DG_FLOAT32;
        total.data = dg_scratch_take(machine->scratch, dg_type_bytes(&total.type));
    }
    return total;
}

dg_status dg_redistribute(const dg_machine *machine, const dg_redistribution *job, dg_error *err)
{
    dg_tensor running = running_total(machine, job);
    dg_transfer *transfers =
        dg_scratch_take(machine->scratch, (size_t)job->n_members * sizeof *transfers);
    bool is_ready = running.data && transfers;

    for (int member = 0; is_ready && member < job->n_members; member++)
        is_ready = prepare_transfer(machine, job, member, &transfers[member]);
    if (!is_ready)
        return dg_out_of_memory(err);

    if (job->ranks &&
        dg_exchange(job->ranks, job->purpose, transfers, job->n_members, err) != DG_OK)
        return err->status;
    if (job->reduces)
        combine_parts(machine, job, transfers, &running);
    for (int member = 0; !job->reduces && member < job->n_members; member++)
        place_piece(machine, job, member, transfers[member].received);
    return DG_OK;
}

dg_status dg_gather_shares(const dg_machine *machine, const dg_redistribution *scatter, void *out,
                           dg_error *err)
{
    dg_redistribution gather = *scatter;
    dg_member *members = gather.members;

    for (int i = 0; i < gather.n_members; i++)
        members[i] = (dg_member){members[i].rank, members[i].wants, members[i].holds};
    gather.reduces = false;
    gather.in = scatter->out;
    gather.out = out;
    return dg_redistribute(machine, &gather, err);
}

/* Each member reduces one share of the elements, and then all gather the shares. Of two members,
 * each would send as much that way as by giving the other everything at once. */
dg_status dg_all_reduce(const dg_machine *machine, const dg_redistribution *job, dg_error *err)
{
    if (job->n_members <= 2)
        return dg_redistribute(machine, job, err);

    dg_type flat = combined_type(job);
    dg_redistribution phase = *job;
    int64_t count = flat.dims[0];
    dg_member *members = job->members;

    for (int i = 0; i < job->n_members; i++) {
        dg_block_bounds share = dg_block_of(count, job->n_members, i);
        members[i].holds = (dg_box){.end = {count}};
        members[i].wants = (dg_box){{share.begin}, {share.end}};
    }
    phase.combine = combining_function(job);
    phase.dtype = flat.dtype;
    phase.n_axes = 1;
    phase.out = (char *)job->out + dg_dtype_bytes(flat.dtype, members[job->self].wants.begin[0]);
    if (dg_redistribute(machine, &phase, err) != DG_OK)
        return err->status;
    return dg_gather_shares(machine, &phase, job->out, err);
}
