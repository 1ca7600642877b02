/* What the kernels of every dtype share, and the list of their tables. */
#include "kernels/elementwise/simd/lines.h"

#include <string.h>

void DG_PER_ISA(dg_finish_lines)(dg_block_fn *kernel, const dg_block *block, int out_size,
                                 int x_size, int yz_size)
{
    int64_t done = dg_in_whole_lines(block), left = block->count - done;
    if (left == 0)
        return;

    /* Unless the results replace an argument, the last line may overlap the one before it. */
    bool overlaps = done > 0 && block->out != block->in[0] && block->out != block->in[1] &&
                    block->out != block->in[2];
    int64_t first = overlaps ? block->count - DG_LINE : done;
    _Alignas(DG_CACHE_LINE) char padded[DG_MAX_ARGUMENTS + 1][DG_LINE * sizeof(int64_t)];
    char *out = (char *)block->out + first * out_size;
    dg_block line = {block->formula, .out = overlaps ? out : padded[DG_MAX_ARGUMENTS], DG_LINE, 1};

    for (int i = 0; i < DG_MAX_ARGUMENTS && block->in[i]; i++) {
        size_t size = (size_t)(i == 0 ? x_size : yz_size);
        line.in[i] = (const char *)block->in[i] + first * size;
        if (!overlaps)
            line.in[i] = memcpy(memset(padded[i], 0, DG_LINE * size), line.in[i], left * size);
    }
    kernel(&line);
    if (!overlaps)
        memcpy(out, line.out, (size_t)(left * out_size));
}

/* ---- Broadcasting ---- */

enum { VECTOR_BYTES = DG_LANES > 4 ? DG_LANES * sizeof(float) : 16 };

typedef uint64_t pattern __attribute__((vector_size(VECTOR_BYTES)));

/* The element, as often as it fits in 64 bits. */
DG_INLINE uint64_t fill_word(int64_t size, const char *element)
{
    uint64_t word = 0;

    memcpy(&word, element, (size_t)size);
    return word * (UINT64_MAX / (UINT64_MAX >> (64 - 8 * size)));
}

/* Each run is written in whole vectors, and the next one overwrites what is too much. */
DG_INLINE void repeat_sized(int64_t size, const char *in, int64_t count, int64_t times, char *out)
{
    enum { SHORT_RUN = 16 };
    int64_t bytes = times * size;

    for (int64_t i = 0; i < count; i++, out += bytes) {
        pattern copies = (pattern){0} + fill_word(size, in + i * size);
        if (bytes <= SHORT_RUN) {
            memcpy(out, &copies, SHORT_RUN);
            continue;
        }
        for (int64_t done = 0; done < bytes; done += VECTOR_BYTES)
            memcpy(out + done, &copies, VECTOR_BYTES);
    }
}

static void repeat(int64_t size, const void *in, int64_t count, int64_t times, void *out)
{
    if (size == 1)
        repeat_sized(1, in, count, times, out);
    else if (size == 2)
        repeat_sized(2, in, count, times, out);
    else if (size == 4)
        repeat_sized(4, in, count, times, out);
    else
        repeat_sized(8, in, count, times, out);
}

const dg_elementwise_kernels DG_PER_ISA(dg_elementwise_kernels) = {
    .float32 = DG_PER_ISA(dg_float32_kernels),
    .float64 = DG_PER_ISA(dg_float64_kernels),
    .int64 = DG_PER_ISA(dg_int64_kernels),
    .int32 = DG_PER_ISA(dg_int32_kernels),
    .uint8 = DG_PER_ISA(dg_uint8_kernels),
    .boolean = DG_PER_ISA(dg_bool_kernels),
    .repeat = repeat,
};
