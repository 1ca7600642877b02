/* The user's options that passes read. */
#ifndef DG_REWRITE_SETTINGS_H
#define DG_REWRITE_SETTINGS_H

#include "target/target.h"
#include "tensor/dtype.h"

enum { DG_DEFAULT_FOLD_BUDGET = 1 << 20 };

typedef struct dg_settings {
    /* How many bytes larger than its inputs the result of folding a node may be. */
    int64_t fold_budget;
    dg_dtype expert_dtype; /* what experts are quantised to; 0 leaves them alone */
    int weight_bits;       /* the same for every product's weight: 8, 4 or 0 */
    dg_dtype precision;    /* of the operands of products; 0 leaves it to the model */
    bool skips_padding;

    const dg_target *target; /* the model's */
    int64_t l2_bytes;        /* the option l2_size, or else the target's; 0 if unknown */
    bool is_training;
} dg_settings;

/* Moves one of the options that change results from `from` to `to`. False if none is left. */
bool dg_move_lossy_option(dg_settings *from, dg_settings *to);

#endif
