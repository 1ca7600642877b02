#include "api/bools.h"

#include "graph/op.h"

#include <string.h>

/* Elementwise kernels take any byte, and are so fast that a look first would double their time. */
static bool takes_any_byte(const dg_value *input)
{
    for (const dg_use *use = input->uses; use; use = use->next) {
        if (!use->node || !use->node->op->is_formula)
            return false;
    }
    return true;
}

static bool has_other_bytes(const uint8_t *bytes, int64_t count)
{
    uint64_t words[8] = {0}, bits = 0; /* several, for vectors */

    for (; count >= (int64_t)sizeof words; count -= (int64_t)sizeof words, bytes += sizeof words) {
#pragma GCC unroll 8
        for (size_t i = 0; i < 8; i++) {
            uint64_t word;
            memcpy(&word, bytes + i * sizeof word, sizeof word);
            words[i] |= word;
        }
    }
    for (size_t i = 0; i < 8; i++)
        bits |= words[i];
    while (count > 0)
        bits |= bytes[--count];
    return bits & ~UINT64_C(0x0101010101010101);
}

bool dg_normalise_bools(const dg_value *input, dg_tensor *feed, dg_arena *arena)
{
    const uint8_t *bytes = feed->data;
    int64_t count = dg_type_count(&feed->type);

    if (takes_any_byte(input) || !has_other_bytes(bytes, count))
        return true;

    uint8_t *copy = dg_arena_alloc(arena, (size_t)count, 1);
    for (int64_t i = 0; copy && i < count; i++)
        copy[i] = bytes[i] != 0;
    feed->data = copy;
    return copy;
}
