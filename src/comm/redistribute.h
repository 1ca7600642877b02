/* The collectives on tensors. Each member of a group holds one box of a tensor and wants another,
 * and gets from every member what those two have in common. That one exchange is an all-gather, an
 * all-to-all or a reduce-scatter, with parts that may be uneven or empty. */
#ifndef DG_COMM_REDISTRIBUTE_H
#define DG_COMM_REDISTRIBUTE_H

#include "comm/communicator.h"
#include "kernels/elementwise/function.h"
#include "kernels/machine.h"
#include "tensor/tensor.h"

typedef struct dg_box {
    int64_t begin[DG_MAX_RANK], end[DG_MAX_RANK];
} dg_box;

typedef struct dg_member {
    int rank;
    dg_box holds, wants;
} dg_member;

typedef struct dg_redistribution {
    dg_ranks *ranks;  /* NULL if no rank sends anything; the group is then of one */
    uint32_t purpose; /* for dg_exchange */
    dg_member *members;
    int n_members, self;

    dg_dtype dtype;
    int n_axes;
    const void *in; /* dense, like `out`: this member's boxes */
    void *out;

    /* If it reduces, all members hold the same box, and their elements are combined in the members'
     * order: halves in float32, and what is not a number bit by bit. */
    bool reduces;
    dg_function combine; /* DG_FN_ADD, DG_FN_MUL, DG_FN_MAX or DG_FN_MIN */
} dg_redistribution;

/* What goes from one member to another. It is empty if an end is not past its beginning. */
dg_box dg_piece_between(const dg_redistribution *job, int sender, int receiver);

/* What no member holds is left as it was. */
dg_status dg_redistribute(const dg_machine *machine, const dg_redistribution *job, dg_error *err);
/* Follows a job that left each member one share of the result. Each gets, in `out`, the box that it
 * held before. It overwrites the members' boxes. */
dg_status dg_gather_shares(const dg_machine *machine, const dg_redistribution *scatter, void *out,
                           dg_error *err);
/* For a job in which every member wants the box that all hold. Each gets the same bits. It
 * overwrites the members' boxes. */
dg_status dg_all_reduce(const dg_machine *machine, const dg_redistribution *job, dg_error *err);

#endif
