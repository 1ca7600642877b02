#include "ops/attention/scaled_cache.h"

#include <math.h>

enum { NONE, PER_TENSOR, PER_CHANNEL };
enum { NIBBLE_OFFSET = 8, ROWS_PER_RANGE = 128 };

dg_status dg_check_cache_scale(const dg_infer *infer, int past, int scale, const char *attr,
                               const dg_type *cache)
{
    static const char *const kinds[] = {"NONE", "PER_TENSOR", "PER_CHANNEL", NULL};
    const dg_port *ports = infer->node->op->inputs;
    const dg_type *codes = infer->in[past].type, *scales = infer->in[scale].type;
    int kind = dg_attr_choice(infer->node, attr, kinds);
    bool has_codes = codes && dg_dtype_in(codes->dtype, DG_TYPES_8BIT_INT);

    if (dg_check_choice(infer, attr, kinds) != DG_OK)
        return infer->err->status;
    if ((kind != NONE) != has_codes || (scales != NULL) != has_codes)
        return dg_infer_fail(infer, DG_ERR_MODEL, "a quantised %s, %s and a %s must come together",
                             ports[past].name, ports[scale].name, attr);
    if (!scales)
        return DG_OK;

    dg_dim count = kind == PER_TENSOR
                       ? 1
                       : dg_dim_mul(infer->symbols, cache->dims[DG_HEADS], cache->dims[DG_DEPTH]);
    if (dg_type_is_static(scales) && dg_dims_provably_differ(dg_type_count(scales), count))
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "%s has shape %s, but %s takes %" PRId64 " scales", ports[scale].name,
                             dg_shape_text(infer->symbols, scales).text, kinds[kind], count);
    return DG_OK;
}

dg_status dg_infer_stored_cache(const dg_infer *infer, int input, const dg_type *keys,
                                dg_type *stored)
{
    dg_dim depth = keys->dims[DG_DEPTH];

    *stored = *keys;
    stored->dtype = infer->in[input].type->dtype;
    if (stored->dtype != DG_UINT8)
        return DG_OK;
    if (dg_dim_is_number(depth) && depth % 2 != 0)
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "a 4-bit cache needs heads of even size, not %" PRId64, depth);
    stored->dims[DG_DEPTH] = dg_dim_div(infer->symbols, depth, 2);
    return DG_OK;
}

DG_INLINE void apply_scales(dg_heads to, dg_heads from, const dg_tensor *scales, int64_t group,
                            bool quantizes)
{
    int64_t step = dg_type_count(&scales->type) > 1, depth = to.dims[DG_DEPTH];

    for (int64_t row = 0; row < dg_count_rows(&to); row++) {
        int64_t head = row / to.dims[DG_LENGTH] % to.dims[DG_HEADS] / group;
        const float *scale = (const float *)scales->data + head * depth * step;
        const float *x = dg_row_of_heads(&from, row);
        float *y = dg_row_of_heads(&to, row);
        for (int64_t d = 0; d < depth; d++, scale += step) {
            if (quantizes)
                y[d] = *scale != 0 ? nearbyintf(x[d] * (1 / *scale)) : 0;
            else
                y[d] = x[d] * *scale;
        }
    }
}

void dg_scale_heads(dg_heads to, dg_heads from, const dg_tensor *scales, int64_t group)
{
    apply_scales(to, from, scales, group, false);
}

void dg_quantize_heads(dg_heads to, dg_heads from, const dg_tensor *scales, dg_dtype cache)
{
    float *codes = to.data;
    int64_t count = cache == DG_UINT8 ? dg_count_rows(&to) * to.dims[DG_DEPTH] : 0;

    apply_scales(to, from, scales, 1, true);
    for (int64_t i = 0; i < count; i++) /* the conversion to int8 saturates by itself */
        codes[i] = fminf(fmaxf(codes[i], -NIBBLE_OFFSET), NIBBLE_OFFSET - 1);
}

struct repacking {
    dg_heads nibbles, bytes;
    bool packs;
};

static void repack_rows(void *context, int64_t begin, int64_t end, int worker)
{
    const struct repacking *job = context;
    const int64_t n_pairs = job->nibbles.dims[DG_DEPTH];

    (void)worker;
    for (int64_t row = begin; row < end; row++) {
        uint8_t *pairs = dg_row_of_heads(&job->nibbles, row);
        int8_t *codes = dg_row_of_heads(&job->bytes, row);

        for (int64_t i = 0; job->packs && i < n_pairs; i++)
            pairs[i] =
                (uint8_t)(codes[2 * i] + NIBBLE_OFFSET + 16 * (codes[2 * i + 1] + NIBBLE_OFFSET));
        for (int64_t i = 0; !job->packs && i < n_pairs; i++) {
            codes[2 * i] = (int8_t)(pairs[i] % 16 - NIBBLE_OFFSET);
            codes[2 * i + 1] = (int8_t)(pairs[i] / 16 - NIBBLE_OFFSET);
        }
    }
}

void dg_copy_cache(const dg_run *run, dg_heads to, dg_heads from)
{
    bool packs = to.dtype == DG_UINT8;

    if (packs == (from.dtype == DG_UINT8))
        dg_copy_heads(run, to, from);
    else
        dg_parallel_ranges(&run->machine->team, dg_count_rows(&to), ROWS_PER_RANGE, repack_rows,
                           &(struct repacking){packs ? to : from, packs ? from : to, packs});
}
