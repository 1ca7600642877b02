#include "kernels/attention.h"

dg_attention_head dg_attention_head_at(const dg_attention *attention, int64_t index)
{
    dg_attention_head head = attention->first;
    int64_t offsets[DG_WALK_OPERANDS];

    dg_walk_offsets(&attention->inputs, index, offsets);
    head.q.data += offsets[DG_ATTENTION_Q];
    head.kt.data += offsets[DG_ATTENTION_KT];
    head.v.data += offsets[DG_ATTENTION_V];
    if (head.mask.data)
        head.mask.data += offsets[DG_ATTENTION_MASK];

    dg_walk_offsets(&attention->output, index, offsets);
    head.y.data += offsets[0];
    return head;
}
