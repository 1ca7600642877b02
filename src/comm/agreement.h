/* Holding every rank to what rank 0 has. Both are for use within a call; see communicator.h. */
#ifndef DG_COMM_AGREEMENT_H
#define DG_COMM_AGREEMENT_H

#include "comm/communicator.h"

/* Overwrites every other rank's bytes with rank 0's. */
dg_status dg_ranks_copy_first(dg_ranks *ranks, void *data, size_t bytes, dg_error *err);

/* Fails on all unless each rank's facts are rank 0's, and names the first that is not. A fact is a
 * line: its subject, a tab and its value. A line without a tab is part of the last subject. */
dg_status dg_ranks_compare(dg_ranks *ranks, const char *facts, dg_error *err);

#endif
