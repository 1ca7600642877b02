#include "interpreter/scope.h"

#include <assert.h>
#include <inttypes.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

/* ---- Memory and names ---- */

struct chunk {
    struct chunk *previous;
    size_t room;
    alignas(max_align_t) char bytes[];
};

void *scope_allocate(struct scope *scope, size_t bytes)
{
    enum { CHUNK_BYTES = 8192 };
    struct chunk *chunk = scope->memory;

    bytes += -bytes % alignof(max_align_t);
    if (!is_ok(scope))
        return NULL;
    if (!chunk || chunk->room < bytes) {
        size_t room = bytes > CHUNK_BYTES ? bytes : CHUNK_BYTES;
        chunk = malloc(sizeof *chunk + room);
        if (!chunk) {
            plan_fail(scope->plan, ACLNN_ERR_INNER, "out of memory");
            return NULL;
        }
        *chunk = (struct chunk){scope->memory, room};
        scope->memory = chunk;
    }
    chunk->room -= bytes;
    return memset(chunk->bytes + chunk->room, 0, bytes);
}

void scope_release(struct scope *scope)
{
    while (scope->memory) {
        struct chunk *previous = scope->memory->previous;
        free(scope->memory);
        scope->memory = previous;
    }
}

struct slot *slot_of(struct scope *scope, uint16_t name)
{
    for (int i = 0; i < scope->n_names; i++) {
        if (scope->slots[i].name == name)
            return &scope->slots[i];
    }
    assert(scope->n_names < MAX_BOUND_NAMES);
    scope->slots[scope->n_names] = (struct slot){name};
    return &scope->slots[scope->n_names++];
}

void assign(struct scope *scope, uint16_t name, struct value value)
{
    *slot_of(scope, name) = (struct slot){name, .is_assigned = true, .value = value};
}

/* ---- Messages ---- */

PRINTF(2, 3) static void print(dg_error *message, const char *format, ...)
{
    size_t used = strlen(message->message);
    va_list args;

    va_start(args, format);
    vsnprintf(message->message + used, sizeof message->message - used, format, args);
    va_end(args);
}

struct value blame(struct scope *scope, uint64_t origin, aclnnStatus status, const char *format,
                   ...)
{
    dg_error names = {0}, reason;
    va_list args;

    for (; origin; origin &= origin - 1)
        print(&names, "%s%s", table_texts[scope->parameters[__builtin_ctzll(origin)].label],
              origin & (origin - 1) ? ", " : ": ");
    va_start(args, format);
    vsnprintf(reason.message, sizeof reason.message, format, args);
    va_end(args);
    plan_fail(scope->plan, status, "%s%s", names.message, reason.message);
    return (struct value){0};
}

void print_value(struct scope *scope, struct value value, dg_error *message)
{
    switch (value.kind) {
    case NOTHING:
        print(message, "null");
        break;
    case INT:
        print(message, "%" PRId64, value.i);
        break;
    case REAL:
        print(message, "%g", value.f);
        break;
    case DTYPE:
        print(message, "%s", dg_dtype_name((dg_dtype)value.i));
        break;
    case TEXT:
        print(message, "%s", value.text);
        break;
    case SEQUENCE:
        print(message, "[");
        for (int64_t i = 0; i < value.i; i++) {
            print(message, "%s", i ? ", " : "");
            print_value(scope, value.items[i], message);
        }
        print(message, "]");
        break;
    case TENSOR: /* as the header calls it */
        if (value.origin)
            print(message, "%s",
                  table_texts[scope->parameters[__builtin_ctzll(value.origin)].label]);
    }
}

/* ---- Values ---- */

struct value int_value(int64_t i)
{
    return (struct value){INT, DG_INT64, .i = i};
}

struct value real_value(double f)
{
    return (struct value){REAL, DG_FLOAT32, .f = f};
}

struct value dtype_value(dg_dtype dtype)
{
    return (struct value){DTYPE, .i = dtype};
}

struct value new_sequence(struct scope *scope, int64_t length)
{
    plan_require(scope->plan, length <= MAX_ITEMS, "a list has %" PRId64 " items, but may have %d",
                 length, MAX_ITEMS);

    struct value *items = length > 0 ? scope_allocate(scope, (size_t)length * sizeof *items) : NULL;
    return (struct value){SEQUENCE, .i = items ? length : 0, .items = items};
}

void append(struct scope *scope, struct value *sequence, struct value item)
{
    int64_t length = sequence->i;

    if ((length & (length - 1)) == 0) { /* it is full at each power of two */
        struct value *items = new_sequence(scope, length ? 2 * length : 1).items;
        if (!items)
            return;
        for (int64_t i = 0; i < length; i++)
            items[i] = sequence->items[i];
        sequence->items = items;
    }
    sequence->kind = SEQUENCE;
    sequence->origin |= item.origin;
    sequence->items[sequence->i++] = item;
}

struct value sequence_of_ints(struct scope *scope, const int64_t *ints, int64_t length)
{
    struct value sequence = new_sequence(scope, length);

    for (int64_t i = 0; i < sequence.i; i++)
        sequence.items[i] = int_value(ints[i]);
    return sequence;
}

bool is_number(struct value value)
{
    return value.kind == INT || value.kind == REAL;
}

double real_of(struct value number)
{
    return number.kind == REAL ? number.f : (double)number.i;
}

bool is_true(struct value value)
{
    if (value.kind == TEXT)
        return *value.text;
    return value.kind == TENSOR || real_of(value) != 0;
}
