#include "kernels/move/records.h"

enum { WORD = sizeof(uint32_t), QUAD_BYTES = 4 * WORD };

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

/* Four words of each of four records at a time, as a transposition. */
static void interleave_quads(const dg_record_run *run, const uint8_t *plain, uint8_t *stored)
{
    typedef uint32_t quad __attribute__((vector_size(QUAD_BYTES)));
    const int64_t count = run->count, stride = run->plain_stride, pitch = run->width * WORD;

    for (int64_t i = 0; i < count; i += 4, plain += 4 * stride, stored += QUAD_BYTES) {
        quad x[4], y[4];

#pragma GCC unroll 4
        for (int k = 0; k < 4; k++)
            memcpy(&x[k], plain + k * stride, sizeof(quad));
#pragma GCC unroll 4
        for (int64_t k = 0; k < 2; k++) {
            y[2 * k] = (quad){x[k][0], x[k + 2][0], x[k][1], x[k + 2][1]};
            y[2 * k + 1] = (quad){x[k][2], x[k + 2][2], x[k][3], x[k + 2][3]};
        }
#pragma GCC unroll 4
        for (int64_t k = 0; k < 2; k++) {
            x[2 * k] = (quad){y[k][0], y[k + 2][0], y[k][1], y[k + 2][1]};
            x[2 * k + 1] = (quad){y[k][2], y[k + 2][2], y[k][3], y[k + 2][3]};
        }
#pragma GCC unroll 4
        for (int k = 0; k < 4; k++)
            memcpy(stored + k * pitch, &x[k], sizeof(quad));
    }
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
    for (; interleaves && run->count % 4 == 0 && offset + QUAD_BYTES <= type->bytes - type->tail;
         offset += QUAD_BYTES)
        interleave_quads(run, plain + offset, stretch + offset * run->width + column * WORD);
    for (; offset < type->bytes - type->tail; offset += WORD)
        move_field(run, interleaves, offset, WORD, plain, stretch, column);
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
