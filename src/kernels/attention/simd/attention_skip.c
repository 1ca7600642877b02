/* Finds the keys that a causal or padding mask hides, from the mask's own data.
 *
 * A hidden key still counts if its score is NaN, if its product is large enough to outweigh the
 * mask, if its value is not finite, or if the query sees nothing better. So keys are left out only
 * where the operands' norms, and a key that is plainly visible, rule all of that out. */
#include "kernels/attention/simd/attention_scores.h"
#include "kernels/simd/vec_dtype.h"

enum { LEAST_QUERIES = 8 }; /* with fewer, taking the norms costs as much as it can save */

static const float largest_product = 0x1p26F;
static const float hidden_below = -0x1p29F, visible_above = -0x1p28F;

/* ---- The operands ---- */

/* At least 1, and at least the squared norm of any row or column. Infinite if a look would be
 * slow. */
static float sum_squares(dg_strided_matrix matrix, int64_t rows, int64_t columns)
{
    bool is_by_row = matrix.column_stride == 1;
    int64_t n_lines = is_by_row ? rows : columns;
    int64_t length = is_by_row ? columns : rows;
    int64_t stride = is_by_row ? matrix.row_stride : matrix.column_stride;
    dg_vec total = dg_vec_zero();

    if (!is_by_row && matrix.row_stride != 1)
        return INFINITY;
    for (int64_t line = 0; line < n_lines; line++) {
        dg_vec sum = dg_vec_zero();
        for (int64_t i = 0; i < length; i += DG_LANES) {
            dg_vec x = dg_vec_load_as(dg_strided_dtype(&matrix), matrix.data, line * stride + i,
                                      length - i, 0);
            sum = dg_vec_fma(x, x, sum);
        }
        total = dg_vec_add(total, sum);
    }
    return 1 + dg_vec_reduce_add(total);
}

static bool operands_are_moderate(const dg_attention_head *head)
{
    float squares = sum_squares(head->q, head->queries, head->depth) *
                    sum_squares(head->kt, head->depth, head->keys);

    return sqrtf(squares) * fabsf(head->scale) < largest_product &&
           isfinite(sum_squares(head->v, head->keys, head->value_depth));
}

/* ---- The masks ---- */

/* 0 in the lanes whose keys are certainly hidden from the query, and else 1. */
DG_INLINE dg_vec doubts(const dg_attention_head *head, int64_t query, int64_t key)
{
    dg_vec most = dg_adjust_scores(head, query, dg_keys_in_window(head, query, query), key,
                                   dg_vec_broadcast(largest_product));
    return dg_vec_select(dg_vec_lt(most, dg_vec_broadcast(hidden_below)), dg_vec_zero(),
                         dg_vec_broadcast(1));
}

/* A strip of queries. They are asked from the last to the first, as that of a causal mask sees
 * most. */
struct strip {
    const dg_attention_head *head;
    int64_t first, last;
};

/* The usual case, which is quicker to see: the mask does it alone. */
static bool mask_hides_vector(const struct strip *strip, int64_t key)
{
    const dg_strided_matrix *mask = &strip->head->mask;
    int64_t left = strip->head->keys - key;
    dg_vec limit = dg_vec_broadcast(hidden_below - largest_product);
    dg_vec any = dg_vec_zero();

    for (int64_t query = strip->first; query < strip->last; query++) {
        dg_vec addends = dg_vec_load_upto(dg_strided_at(mask, query, key), left, -INFINITY);
        any = dg_vec_select(dg_vec_lt(addends, limit), any, dg_vec_broadcast(1));
    }
    return dg_vec_reduce_max(any) == 0;
}

static bool hides_vector(const struct strip *strip, int64_t key)
{
    dg_vec any = doubts(strip->head, strip->last, key);

    if (dg_vec_reduce_max(any) > 0)
        return false;
    if (dg_has_plain_scores(strip->head) && mask_hides_vector(strip, key))
        return true;
    for (int64_t query = strip->first; query < strip->last; query++)
        any = dg_vec_max(any, doubts(strip->head, query, key));
    return dg_vec_reduce_max(any) == 0;
}

static bool sees_some_key(const dg_attention_head *head, int64_t query, dg_key_range range)
{
    dg_key_range shown = dg_keys_in_window(head, query, query);

    for (int64_t key = range.begin; key < range.end; key += DG_LANES) {
        dg_vec least =
            dg_adjust_scores(head, query, shown, key, dg_vec_broadcast(-largest_product));
        dg_mask is_visible = dg_vec_lt(dg_vec_broadcast(visible_above), least);
        if (dg_vec_reduce_max(dg_vec_select(is_visible, dg_vec_broadcast(1), dg_vec_zero())) > 0)
            return true;
    }
    return false;
}

static dg_key_range unhidden_keys(const struct strip *strip)
{
    const dg_attention_head *head = strip->head;
    dg_key_range all = {0, head->keys};
    dg_key_range range = {0, dg_round_up(head->keys, DG_LANES)};

    /* Without masks the window says it all. With them, a NaN outside it would count. */
    if (!head->mask.data && !head->bias.data && !head->selector.data) {
        range = dg_keys_in_window(head, strip->first, strip->last);
        range = (dg_key_range){range.begin / DG_LANES * DG_LANES, dg_round_up(range.end, DG_LANES)};
    } else {
        while (range.end > 0 && hides_vector(strip, range.end - DG_LANES))
            range.end -= DG_LANES;
        while (range.begin < range.end && hides_vector(strip, range.begin))
            range.begin += DG_LANES;
    }
    range.end = dg_min(range.end, head->keys);
    if (range.end - range.begin == head->keys)
        return all;

    for (int64_t query = strip->first; query <= strip->last; query++) {
        if (!sees_some_key(head, query, range))
            return all;
    }
    return range;
}

void DG_PER_ISA(dg_find_weighty_keys)(const dg_attention_head *head, int64_t strip,
                                      dg_key_range *ranges)
{
    int64_t n_strips = dg_ceil_div(head->queries, strip);
    bool skips = false;

    for (int64_t i = 0; i < n_strips && head->queries >= LEAST_QUERIES; i++) {
        int64_t end = dg_min((i + 1) * strip, head->queries);
        ranges[i] = unhidden_keys(&(struct strip){head, i * strip, end - 1});
        skips = skips || ranges[i].end - ranges[i].begin < head->keys;
    }
    if (skips && operands_are_moderate(head))
        return;
    for (int64_t i = 0; i < n_strips; i++)
        ranges[i] = (dg_key_range){0, head->keys};
}
