#include "kernels/move/records.h"

DG_INLINE void move_field(const dg_record_run *run, bool interleaves, int offset, size_t size,
                          uint8_t *plain, uint8_t *stretch, int64_t column)
{
    uint8_t *stored = stretch + offset * run->width + column * size;
    const int64_t count = run->count, stride = run->plain_stride;

    plain += offset;
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++, stored += size, plain += stride)
        memcpy(interleaves ? stored : plain, interleaves ? plain : stored, size);
}

DG_INLINE void move(const dg_record_run *run, bool interleaves, uint8_t *plain, uint8_t *stored)
{
    const dg_quant_type *type = run->type;
    const int64_t column = run->start / type->bytes % run->width;
    uint8_t *stretch = stored + run->start - column * type->bytes;
    int offset = 0;

    if (type->head == 1)
        move_field(run, interleaves, offset++, 1, plain, stretch, column);
    for (; offset < type->head; offset += sizeof(uint16_t))
        move_field(run, interleaves, offset, sizeof(uint16_t), plain, stretch, column);
    for (; offset < type->bytes - type->tail; offset += sizeof(uint32_t))
        move_field(run, interleaves, offset, sizeof(uint32_t), plain, stretch, column);
    for (; offset < type->bytes; offset += sizeof(uint16_t))
        move_field(run, interleaves, offset, sizeof(uint16_t), plain, stretch, column);
}

void dg_interleave_records(const dg_record_run *run, const void *plain, void *stored)
{
    move(run, true, (uint8_t *)plain, stored);
}

void dg_separate_records(const dg_record_run *run, const void *stored, void *plain)
{
    move(run, false, plain, (uint8_t *)stored);
}
