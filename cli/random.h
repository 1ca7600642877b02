/* The values that --random makes. */
#ifndef DG_CLI_RANDOM_H
#define DG_CLI_RANDOM_H

#include "message.h"

/* Floats lie between -1 and 1. Integers are 0 or 1, which any table of ids has room for, and each
 * row starts with 1, so that as a mask it hides no whole row. `state` is erand48's. */
void fill_randomly(dg_array *array, unsigned short state[3]);

#endif
