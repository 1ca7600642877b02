/* What a checkpoint's settings say of its layers, in the same terms for either format. */
#ifndef DG_IMPORT_ARCHITECTURE_H
#define DG_IMPORT_ARCHITECTURE_H

#include "import/family.h"

enum {
    DG_MOST_LAYERS = 1024,
    DG_MOST_HEADS = 1024,
    DG_MOST_HEAD_SIZE = 4096,
    DG_MOST_EXPERTS = 1024,
    DG_MOST_WIDTH = 1 << 24, /* of a vocabulary or a layer */
};

/* Rotary embeddings: a pair turns by its frequency times the position. */
typedef struct dg_rope {
    int64_t pairs;
    const float *frequencies;
    const float *long_frequencies; /* for a sequence longer than `switch_length`; or NULL */
    int64_t switch_length;
    double gain;       /* of the cosines and sines */
    double score_gain; /* of the scores, in latent attention */
} dg_rope;

typedef struct dg_attention_shape {
    int64_t heads, kv_heads, head_size, value_size;
    int64_t q_rank, kv_rank; /* of latent attention; a `q_rank` of 0 leaves Q whole */
    int64_t window;
    double scale, clip; /* 0 does not clip */
    bool is_interleaved, has_qkv_bias, has_output_bias;
    dg_rope rope, sliding_rope; /* the second has no pairs if it is the first */
} dg_attention_shape;

typedef struct dg_expert_shape {
    int64_t count, chosen, width, shared_width;
    int64_t groups, chosen_groups;
    bool is_normalised;
    double scale;
    double swiglu_alpha, swiglu_limit;
} dg_expert_shape;

typedef struct dg_architecture {
    const dg_family *family;
    int64_t vocabulary, hidden, layers, mlp_width, context;
    int64_t extra_layers; /* after those: they predict further tokens, and are not run */
    bool is_tied, has_mlp_bias;
    double epsilon, embedding_scale, residual_scale, logit_scale, logit_cap; /* 0 does not cap */
    dg_attention_shape attention;
    dg_expert_shape experts;
    bool is_sliding[DG_MOST_LAYERS], is_sparse[DG_MOST_LAYERS];
} dg_architecture;

static inline bool dg_has_trait(const dg_architecture *architecture, unsigned trait)
{
    return architecture->family->traits & trait;
}

/* The name of a setting or a tensor in this checkpoint's format; NULL if it has none there. */
static inline const char *dg_spelled(const dg_checkpoint *checkpoint, const char *in_folder,
                                     const char *in_gguf)
{
    return checkpoint->is_gguf ? in_gguf : in_folder;
}

/* For one whose `family` is set. The checkpoint's tensors have been read. */
void dg_read_architecture(const dg_config *config, dg_architecture *architecture);
/* A part of that, once the heads' sizes are known. `rotated` counts a head's elements. */
void dg_read_rope(const dg_config *config, dg_architecture *architecture, int64_t rotated);

#endif
