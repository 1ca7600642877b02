/* Running under mpirun. Rank 0 speaks for all: the others print nothing, and their errors reach it
 * through the library. Without a sharding flag there is one rank, and no MPI. */
#ifndef DG_CLI_RANKS_H
#define DG_CLI_RANKS_H

#include "command.h"

/* Comes before the flags are parsed, so that a wrong one is reported once. */
bool ranks_join(const command *cmd, int argc, char **argv);
/* Gives the outcome that all ranks share. */
bool ranks_leave(bool ok);

void ranks_set_in(dg_options *options);
bool ranks_is_first(void);
/* By this rank, so far. NaN without ranks. */
double ranks_bytes_sent(void);
/* Whether it holds on every rank. */
bool ranks_all(bool holds);
/* Gives every rank the largest of their values. */
bool ranks_maximum(double *value);

#endif
