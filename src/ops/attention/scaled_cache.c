#include "ops/attention/scaled_cache.h"

#include <math.h>

enum { NONE, PER_TENSOR, PER_CHANNEL };

dg_status dg_check_cache_scale(const dg_infer *infer, int past, int scale, const char *attr,
                               const dg_type *cache)
{
    static const char *const kinds[] = {"NONE", "PER_TENSOR", "PER_CHANNEL", NULL};
    const dg_port *ports = infer->node->op->inputs;
    const dg_type *codes = infer->in[past].type, *scales = infer->in[scale].type;
    int kind = dg_attr_choice(infer->node, attr, kinds);
    bool is_int8 = codes && codes->dtype == DG_INT8;

    if (dg_check_choice(infer, attr, kinds) != DG_OK)
        return infer->err->status;
    if ((kind != NONE) != is_int8 || (scales != NULL) != is_int8)
        return dg_infer_fail(infer, DG_ERR_MODEL, "an int8 %s, %s and a %s must come together",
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

void dg_quantize_heads(dg_heads to, dg_heads from, const dg_tensor *scales)
{
    apply_scales(to, from, scales, 1, true);
}
