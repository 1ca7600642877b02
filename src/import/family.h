/* The families of models, each a row of what sets it apart from Llama. */
#ifndef DG_IMPORT_FAMILY_H
#define DG_IMPORT_FAMILY_H

#include "import/config.h"

enum {
    DG_HEAD_NORMS = 1 << 0,     /* Q and K are normalised, head by head */
    DG_WHOLE_NORMS = 1 << 1,    /* the same, over all heads at once; and they may be clipped */
    DG_SINKS = 1 << 2,          /* attention has a learnt score that takes no value */
    DG_LATENT = 1 << 3,         /* keys and values come from one short vector (MLA) */
    DG_PARTIAL_ROTARY = 1 << 4, /* only the first part of a head may be rotated */
    DG_FUSED = 1 << 5,          /* one tensor has Q, K and V, and another gate and up */
    DG_MULTIPLIERS = 1 << 6,    /* of the embedding, the scores, each branch and the logits */
    /* A norm after each branch too, GELU, a scaled embedding, other angles in sliding layers, and
     * norm weights that safetensors hold less 1. */
    DG_GEMMA = 1 << 7,
    DG_QKV_BIAS = 1 << 8, /* Q, K and V have biases, and the output has none */
    DG_MLP_BIAS = 1 << 9, /* the setting "mlp_bias" counts */

    DG_EXPERTS = 1 << 10,
    DG_ALWAYS_NORMALISED = 1 << 11, /* the weights of a token's experts sum to 1 */
    DG_SPARSE_STEP = 1 << 12,       /* experts have a size of their own, and layers may be dense */
    DG_GATED_SHARED = 1 << 13,      /* a shared expert, times a sigmoid */
    DG_GROUPED_ROUTING = 1 << 14,   /* sigmoids and groups; shared experts; dense layers first */
    /* Router and experts have biases, and SwiGLU is clamped. In safetensors, gate and up alternate,
     * and float experts are [K, N]. */
    DG_CLAMPED_EXPERTS = 1 << 15,

    DG_GGUF_INTERLEAVES = 1 << 16, /* its GGUF files rotate neighbours instead of halves */
};

/* Which layers have a sliding window, unless "layer_types" says. */
typedef enum dg_windows {
    DG_NO_WINDOWS,
    DG_ALL_WINDOWS,
    DG_LATER_WINDOWS,     /* from "max_window_layers" on */
    DG_EARLIER_WINDOWS,   /* every other layer before that */
    DG_ALTERNATE_WINDOWS, /* every other layer */
    DG_PATTERN_WINDOWS,   /* all but the last of every "sliding_window_pattern" */
} dg_windows;

typedef struct dg_family {
    const char *name;      /* transformers' "model_type" */
    const char *gguf_name; /* GGUF's "general.architecture"; NULL if it goes by another's */
    unsigned traits;
    dg_windows windows;
    /* As dg_config_literal takes them. The first overrides Llama's. */
    const char *defaults, *gguf_defaults;
} dg_family;

/* Finds the family that `config` names, and makes that the settings of its text model, with their
 * defaults. NULL after a failure. */
const dg_family *dg_choose_family(dg_config *config);

#endif
