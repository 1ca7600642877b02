/* What ONNX Runtime's MultiHeadAttention, Attention and QAttention share once they have their
 * queries, keys and values: masks, a past, and the attributes below. */
#ifndef DG_OPS_ATTENTION_MULTI_HEAD_H
#define DG_OPS_ATTENTION_MULTI_HEAD_H

#include "ops/attention/heads.h"

// clang-format off
#define DG_MULTI_HEAD_ATTRS {DG_INT("num_heads", 0), DG_REQUIRED}, {DG_INT("unidirectional", 0)}, \
    {DG_FLOAT("scale", 0)}, {DG_FLOAT("mask_filter_value", -10000)}
// clang-format on

/* Of a type of rank 3 or 4. NULL has none. */
dg_dim dg_count_tokens(const dg_type *type);
/* Checks the inputs `padding` and `score_bias` against the batch, the queries and the keys. */
dg_status dg_check_multi_head_masks(const dg_infer *infer, int padding, int score_bias,
                                    const dg_dim sizes[3]);

typedef struct dg_multi_head {
    const dg_node *node;
    dg_value *q, *k, *v;  /* float32 of rank 3; `k` and `v` may have rank 4 */
    dg_value *padding;    /* int32: each sequence's length, or of rank 2 or 3, 0 for a hidden key */
    dg_value *first_keys; /* beside lengths: those before it are hidden too */
    dg_value *score_bias;
    dg_value *past[2];
    int n_outputs;
    bool gives_scores;
} dg_multi_head;

/* Adds ONNX's Attention in float32, and gives its outputs, of which the first has rank 3. */
void dg_edit_multi_head(dg_edit *edit, const dg_multi_head *parts, dg_value *outputs[4]);
/* From [batch, tokens, heads * depth] to [batch, heads, tokens, depth]. */
dg_value *dg_edit_split_heads(dg_edit *edit, const dg_node *node, dg_value *x);

#endif
