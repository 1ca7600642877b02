/* What the attention and rotary operators share. They take a tensor either as [batch, heads,
 * length, depth] or as [batch, length, heads * depth], and compute in float32. */
#ifndef DG_OPS_ATTENTION_HEADS_H
#define DG_OPS_ATTENTION_HEADS_H

#include "kernels/attention/attention.h"
#include "ops/sharding.h"

enum { DG_BATCH, DG_HEADS, DG_LENGTH, DG_DEPTH, DG_HEAD_RANK };

/* The flags of a past or a present. */
enum { DG_CACHE_PORT = DG_OPTIONAL | DG_STAYS_NARROW };

/* ---- Inference ---- */

/* Reads an attribute that counts heads, and fails unless it is a possible count. */
dg_status dg_read_head_count(const dg_infer *infer, const char *name, int64_t *count);
/* The type, of rank 4, of an input of rank 3 with this many heads. */
dg_status dg_infer_split_heads(const dg_infer *infer, int input, int64_t count, dg_type *split);
/* Fails unless the heads of the queries can be shared out among those of the keys. */
dg_status dg_check_head_groups(const dg_infer *infer, dg_dim query_heads, dg_dim key_heads);

/* Fails unless the input is left out or has the dtype of input `like`. Beside float32 it may have
 * any, since lowering widens all but the KV cache. */
dg_status dg_check_cache_dtype(const dg_infer *infer, int input, int like);

/* ---- Adding nodes ---- */

/* As a list of one int64, the tokens of an input of rank 3 or 4 and of its past, which may be NULL.
 */
dg_value *dg_edit_count_tokens(dg_edit *edit, dg_value *input, dg_value *past);

/* ---- Sharding: b is the batch, and h the heads of the keys ---- */

/* If the operand is there, gives b to its axis 0, and h to the axis with its heads. */
void dg_name_heads(dg_rule_operand *operand, const char *inner);
/* For an operand that broadcasts to [batch, heads, queries, keys]. */
void dg_name_scores(dg_sharding_rule *rule, dg_rule_operand *operand, dg_dim heads);
/* Divides the attribute, if the node has it, by the parts of the last axis of input 0, unless
 * that has an axis of heads. */
void dg_localise_head_count(dg_local_node *local, const char *name);

/* ---- Execution ---- */

typedef dg_status dg_float32_fn(const dg_run *run, bool tuned);

/* Calls `compute` with float32 copies in the place of float16 and bfloat16 operands, but for the
 * `spared` inputs and the ports that stay narrow. */
dg_status dg_run_in_float32(const dg_run *run, unsigned spared, dg_float32_fn *compute, bool tuned);
/* The tensor in scratch memory, with its data converted if it has any. */
dg_status dg_copy_as_float32(const dg_run *run, const dg_tensor *tensor, dg_tensor *copy);
/* A mask as the float32 that is added to the scores: false is -infinity, and true is 0. */
dg_status dg_additive_mask(const dg_run *run, const dg_tensor *mask, dg_tensor *addends);

typedef struct dg_heads {
    void *data;
    dg_dtype dtype;
    int64_t dims[DG_HEAD_RANK], strides[DG_HEAD_RANK];
} dg_heads;

static inline int64_t dg_count_rows(const dg_heads *heads)
{
    return heads->dims[DG_BATCH] * heads->dims[DG_HEADS] * heads->dims[DG_LENGTH];
}

/* Of all, in the order of the axes. */
void *dg_row_of_heads(const dg_heads *heads, int64_t row);
/* `count` matters only at rank 3. */
dg_heads dg_heads_of(const dg_tensor *tensor, int64_t count);
/* Only to read from: it has no dims, and a stride of 0 where the tensor broadcasts. */
dg_heads dg_broadcast_heads(const dg_tensor *tensor);
dg_heads dg_slice_heads(dg_heads heads, int axis, int64_t first, int64_t count);
/* This output, which has the dtype and dims of `heads`; or scratch memory, if `output` is NULL. */
dg_status dg_heads_to_write(const dg_run *run, const dg_tensor *output, dg_heads *heads);
/* They have the same dims. If the dtypes differ, it converts. */
void dg_copy_heads(const dg_run *run, dg_heads to, dg_heads from);

/* Its scale is 1 / sqrt(depth). */
dg_attention dg_attention_of_heads(dg_heads q, dg_heads k, dg_heads v, dg_heads y);
/* Sets an operand that broadcasts to [batch, heads, queries, keys]. The tensor may be NULL. */
void dg_attention_set_per_score(dg_attention *attention, int operand, const dg_tensor *tensor);
dg_status dg_attend(const dg_run *run, const dg_attention *attention, bool tuned);
/* For `count_work`: so many elements of queries, and those of output 0, each meet every key. */
void dg_count_attention(const dg_run *run, int64_t query_elements, int64_t keys, dg_work *work);
/* Corrects the bytes for a cache of rank 4, of which each sequence has at most so many tokens. */
void dg_count_used_cache(const dg_tensor *cache, int64_t tokens, dg_work *work);

#endif
