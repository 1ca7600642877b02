/* Changes one field deep inside a message, and corrects the lengths around it. libFuzzer's own
 * mutations nearly always break a length, and so get no further than the check for damage. */
#include "fuzz.h"
#include "onnx/wire.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_GROWTH = 16, MOST_DEPTH = 16 };

static void mutate_bytes(dg_span bytes, int depth, FILE *out, unsigned *seed);

static size_t random_below(unsigned *seed, size_t bound)
{
    return (size_t)rand_r(seed) % bound;
}

/* Small, or next to a power of two, and of either sign. */
static uint64_t awkward_number(unsigned *seed)
{
    static const int exponents[] = {8, 16, 24, 31, 32, 40, 48, 62, 63};
    uint64_t number = random_below(seed, 26);

    if (random_below(seed, 2))
        number = ((uint64_t)1 << exponents[random_below(seed, DG_COUNT(exponents))]) -
                 random_below(seed, 2);
    return random_below(seed, 4) ? number : -number;
}

static void put_varint(uint64_t number, FILE *out)
{
    for (; number >= 0x80; number >>= 7)
        fputc((int)(number & 0x7F) | 0x80, out);
    fputc((int)number, out);
}

/* The caller frees the result. */
static char *mutated_copy(dg_span bytes, int depth, size_t *size, unsigned *seed)
{
    char *copy;
    FILE *out = open_memstream(&copy, size);

    assert(out);
    mutate_bytes(bytes, depth, out, seed);
    fclose(out);
    return copy;
}

static void mutate_field(const dg_field *field, int depth, FILE *out, unsigned *seed)
{
    bool is_number = field->type != PB_WT_STRING;

    put_varint((uint64_t)field->number << 3 | (is_number ? PB_WT_VARINT : PB_WT_STRING), out);
    if (is_number) {
        put_varint(awkward_number(seed), out);
        return;
    }

    size_t size;
    char *copy = mutated_copy(field->span, depth + 1, &size, seed);
    put_varint(size, out);
    fwrite(copy, 1, size, out);
    free(copy);
}

/* Favours the longer fields, up to a point. False if the bytes are no message. */
static bool choose_field(dg_span message, dg_field *chosen, dg_span *encoded, unsigned *seed)
{
    size_t total_weight = 0;
    dg_field field;

    for (const uint8_t *start = message.bytes; message.size; start = message.bytes) {
        if (!dg_wire_take_field(&message, &field))
            return false;
        size_t weight = 8 + (size_t)dg_min(message.bytes - start, 300);
        total_weight += weight;
        if (random_below(seed, total_weight) < weight) {
            *chosen = field;
            *encoded = (dg_span){start, (size_t)(message.bytes - start)};
        }
    }
    return total_weight > 0;
}

/* A name, packed numbers or a tensor's raw data. */
static void mutate_leaf(dg_span bytes, FILE *out, unsigned *seed)
{
    size_t size = bytes.size, n_numbers = size / sizeof(uint64_t);
    uint8_t *copy = calloc(size + MOST_GROWTH, 1);

    assert(copy);
    memcpy(copy, bytes.bytes, size);
    if (n_numbers > 0 && size % sizeof(uint64_t) == 0 && random_below(seed, 4))
        ((uint64_t *)copy)[random_below(seed, n_numbers)] = awkward_number(seed);
    else
        size = LLVMFuzzerMutate(copy, size, size + MOST_GROWTH);
    fwrite(copy, 1, size, out);
    free(copy);
}

static void mutate_bytes(dg_span bytes, int depth, FILE *out, unsigned *seed)
{
    dg_field field = {0};
    dg_span encoded = {0};

    if (depth == MOST_DEPTH || !choose_field(bytes, &field, &encoded, seed)) {
        mutate_leaf(bytes, out, seed);
        return;
    }

    size_t before = (size_t)(encoded.bytes - bytes.bytes);
    size_t choice = random_below(seed, 24);
    bool is_dropped = choice == 0, is_repeated = choice == 1;

    fwrite(bytes.bytes, 1, before + (is_repeated ? encoded.size : 0), out);
    if (!is_dropped)
        mutate_field(&field, depth, out, seed);
    fwrite(encoded.bytes + encoded.size, 1, bytes.size - before - encoded.size, out);
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t most_size, unsigned seed)
{
    if (random_below(&seed, 8) == 0)
        return LLVMFuzzerMutate(bytes, size, most_size);

    char *copy = mutated_copy((dg_span){bytes, size}, 0, &size, &seed);
    size = size < most_size ? size : most_size;
    memcpy(bytes, copy, size);
    free(copy);
    return size;
}
