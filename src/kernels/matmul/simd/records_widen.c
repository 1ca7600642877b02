/* GGUF's types as float32, with the bits of their definitions. */
#include "kernels/matmul/simd/records.h"

static void widen_group(dg_group_form form, const dg_weight_group *group, int64_t depth, float *to,
                        int64_t stride)
{
    const uint32_t flip = form.highest ? 0 : 0x80, lift = form.highest ? form.lift : 0x80;

    for (int64_t k = 0; k < depth; k++) {
        int half = form.has_halves && k >= DG_QUANT_GROUP / 2;
        dg_ivec code = (group->codes[k / DG_WORD] >> (int)(k % DG_WORD * 8) & 0xff) ^ flip;
        dg_vec weight = dg_vec_mul(dg_ivec_to_float(code - lift), group->scales[half]);

        dg_vec_store(to + k * stride,
                     form.has_minima ? dg_vec_sub(weight, group->minima[half]) : weight);
    }
}

void DG_PER_ISA(dg_widen_records)(const dg_matmul_block *block, void *to, int64_t stride)
{
    const dg_quant_id id = block->quant->id;
    dg_weight_group group;

    for (int64_t k = 0; k < block->depth; k += DG_QUANT_GROUP) {
        for (int64_t column = 0; column < DG_RECORD_COLUMNS; column += DG_LANES) {
            dg_decode_group(id, block->b.data, column, (block->first + k) / DG_QUANT_GROUP, &group);
            widen_group(dg_group_form_of(id), &group, dg_min(block->depth - k, DG_QUANT_GROUP),
                        (float *)to + k * stride + column, stride);
        }
    }
}
