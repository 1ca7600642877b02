/* Attention over packed rows, which ops/rows/rows.h describes. The masks keep all their rows. */
#ifndef DG_OPS_ATTENTION_PACKED_H
#define DG_OPS_ATTENTION_PACKED_H

#include "ops/attention/heads.h"

/* FusedAttention's inputs. */
enum {
    DG_FUSED_Q,
    DG_FUSED_K,
    DG_FUSED_V,
    DG_FUSED_MASK,
    DG_FUSED_BIAS,
    DG_FUSED_SELECTOR,
    DG_FUSED_QUERY_ROWS,
    DG_FUSED_KEY_ROWS,
};

/* Takes a step of FusedAttention, described by its operands' own shapes, and gives each sequence
 * the rows that the two lists give it. */
dg_status dg_split_sequences(const dg_run *run, dg_attention *attention);
/* How many keys a query of that step meets, on average. It has both lists. */
int64_t dg_count_packed_keys(const dg_run *run);

#endif
