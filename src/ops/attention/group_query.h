/* GroupQueryAttention's ports, for its two sources alone. */
#ifndef DG_OPS_ATTENTION_GROUP_QUERY_H
#define DG_OPS_ATTENTION_GROUP_QUERY_H

#include "ops/attention/rotary.h"
#include "ops/attention/scaled_cache.h"

enum {
    Q,
    K,
    V,
    PAST_KEY,
    PAST_VALUE,
    LAST_KEYS,
    TOTAL,
    COS,
    SIN,
    POSITIONS,
    BIAS,
    SINK,
    K_SCALE,
    V_SCALE,
    VALID_TOKENS = 16
};
enum { Y, PRESENT_KEY, PRESENT_VALUE, SCORES };
enum { NO_SCORES, BEFORE_SOFTMAX, AFTER_SOFTMAX }; /* qk_output */

dg_status dg_infer_group_query(const dg_infer *infer);

#endif
