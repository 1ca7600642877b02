#include "ops/contrib/recode.h"

#include "graph/model.h"
#include "graph/transaction.h"
#include "tensor/narrow.h"

#include <string.h>

struct recoded {
    dg_derivation derivation;
    dg_source stored;
    dg_recoding how;
};

/* Rows are short, so one read of the source serves many. */
enum { WINDOW_BYTES = 16 << 10 };

struct window {
    const dg_source *source;
    int64_t start, end;
    uint8_t bytes[WINDOW_BYTES];
};

/* `size` must fit the window. */
static const uint8_t *look_at(struct window *window, int64_t offset, int64_t size)
{
    if (offset < window->start || offset + size > window->end) {
        window->start = offset;
        window->end = dg_min(offset + WINDOW_BYTES, (int64_t)window->source->size);
        dg_source_read_bytes(window->source, (size_t)offset, (size_t)(window->end - offset),
                             window->bytes);
    }
    return window->bytes + (offset - window->start);
}

/* The bit at which a row of the result is stored. Rows are counted through all experts. */
static int64_t start_of_row(const dg_recoding *how, int64_t index)
{
    int64_t rows = how->type.dims[1], row = index % rows;

    if (how->deinterleaves)
        row = row % (rows / 2) * 2 + row / (rows / 2);
    return index / rows * dg_round_up(rows * how->row_bits, 8) + row * how->row_bits;
}

/* For rows that are whole bytes, as stored and in the result alike. */
static void read_bytes(const dg_derivation *self, size_t offset, size_t size, void *to)
{
    const struct recoded *recoded = (const struct recoded *)self;
    const dg_recoding *how = &recoded->how;
    int64_t row_bytes = how->type.dims[2] * how->bits / 8, end = (int64_t)(offset + size);
    uint8_t sign_bits = !how->centres ? 0 : how->bits == 4 ? 0x88 : 0x80;
    struct window window = {&recoded->stored};
    uint8_t *next = to;

    for (int64_t at = (int64_t)offset, count; at < end; at += count, next += count) {
        count = dg_min(dg_min(row_bytes - at % row_bytes, end - at), WINDOW_BYTES);

        const uint8_t *from =
            look_at(&window, start_of_row(how, at / row_bytes) / 8 + at % row_bytes, count);
        for (int64_t i = 0; i < count; i++)
            next[i] = from[i] ^ sign_bits;
    }
}

/* For any other result, which has 4 bits. */
static void read_nibbles(const dg_derivation *self, size_t offset, size_t size, void *to)
{
    const struct recoded *recoded = (const struct recoded *)self;
    const dg_recoding *how = &recoded->how;
    int64_t columns = how->type.dims[2], first = 2 * (int64_t)offset;
    int64_t end = dg_min(first + 2 * (int64_t)size, dg_type_count(&how->type));
    uint32_t mask = (1U << how->bits) - 1, middle = how->centres ? 1U << (how->bits - 1) : 0;
    struct window window = {&recoded->stored};

    memset(to, 0, size);
    for (int64_t at = first; at < end;) {
        int64_t bit = start_of_row(how, at / columns) + at % columns * how->bits;
        int64_t stop = dg_min(dg_round_up(at + 1, columns), end);

        for (; at < stop; at++, bit += how->bits)
            dg_store_nibble(to, at - first,
                            (*look_at(&window, bit / 8, 1) >> bit % 8 & mask) - middle);
    }
}

/* Loaded data is freed once no node reads it, so that is copied. */
bool dg_keep_source(dg_arena *arena, const dg_value *stored, dg_source *kept)
{
    const dg_constant *constant = stored->constant;

    if (constant->source) {
        *kept = *constant->source;
        return true;
    }
    kept->size = dg_type_bytes(&constant->tensor.type);
    kept->bytes = dg_arena_copy(arena, constant->tensor.data, kept->size, 1);
    return kept->bytes;
}

dg_value *dg_edit_derived(dg_edit *edit, const dg_value *stored, const dg_type *type,
                          const dg_derivation *derivation)
{
    dg_source source = {.derivation = derivation, .size = dg_type_bytes(type)};
    dg_value *value = dg_edit_constant(edit, dg_constant_refer(edit->graph->model, type, &source));

    if (value)
        value->name = stored->name;
    return value;
}

dg_value *dg_edit_recode(dg_edit *edit, const dg_value *stored, const dg_recoding *recoding)
{
    dg_model *model = edit->graph->model;
    struct recoded *recoded = dg_arena_alloc(&model->arena, 1, sizeof *recoded);
    bool keeps_bytes = recoding->bits == dg_dtype_bits(recoding->type.dtype) &&
                       recoding->type.dims[2] * recoding->bits % 8 == 0;

    if (!dg_edit_require_memory(edit,
                                recoded && dg_keep_source(&model->arena, stored, &recoded->stored)))
        return NULL;
    recoded->derivation.read = keeps_bytes ? read_bytes : read_nibbles;
    recoded->how = *recoding;
    return dg_edit_derived(edit, stored, &recoding->type, &recoded->derivation);
}
