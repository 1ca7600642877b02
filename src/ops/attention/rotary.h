/* Rotating heads by angles that are looked up by position. */
#ifndef DG_OPS_ATTENTION_ROTARY_H
#define DG_OPS_ATTENTION_ROTARY_H

#include "kernels/attention/rotary.h"
#include "ops/attention/heads.h"

/* Fails unless input `cos` and the one after it, the sines, might both be [positions, pairs], with
 * at most the pairs of a head. */
dg_status dg_check_angle_tables(const dg_infer *infer, int cos, dg_dim depth);

typedef struct dg_angles {
    const float *cos, *sin; /* [tokens, pairs] */
    int64_t pairs;
    dg_pairing pairing;
} dg_angles;

/* Fills in the rows of those two inputs at each position. Fails on one that they lack. If `pairs`
 * is already set, they are read as if their rows were that long. */
dg_status dg_look_up_angles(const dg_run *run, int cos, const int64_t *positions, int64_t tokens,
                            dg_angles *angles);
/* There are angles for each token of the batch. */
void dg_rotate_heads(const dg_run *run, dg_heads to, dg_heads from, const dg_angles *angles,
                     bool tuned);

#endif
