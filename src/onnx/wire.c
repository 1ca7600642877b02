#include "onnx/wire.h"

#include "onnx/schema.h"
#include "tensor/half.h"

#include <pb_decode.h>
#include <stdio.h>
#include <string.h>

bool dg_span_is(dg_span span, const char *text)
{
    return span.size == strlen(text) && (!span.size || memcmp(span.bytes, text, span.size) == 0);
}

static void skip(dg_span *span, size_t size)
{
    span->bytes += size;
    span->size -= size;
}

/* The bytes in the first character; 0 if it is NUL or not UTF-8. */
static size_t character_size(dg_span text)
{
    static const uint32_t least_code[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    uint32_t lead = text.bytes[0];
    if (lead < 0x80)
        return lead != 0;

    size_t size = (size_t)__builtin_clz(~(lead << 24));
    if (size < 2 || size > 4 || size > text.size)
        return 0;
    uint32_t code = lead & (0x7fU >> size);
    for (size_t i = 1; i < size; i++) {
        if ((text.bytes[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text.bytes[i] & 0x3f);
    }
    bool is_surrogate = code >= 0xd800 && code < 0xe000;
    return code >= least_code[size] && code <= 0x10ffff && !is_surrogate ? size : 0;
}

/* Gives the length of the escaped text, and writes it unless `out` is NULL. */
static size_t escape(dg_span text, char *out)
{
    enum { ESCAPE_SIZE = 4 };
    size_t length = 0;

    while (text.size) {
        size_t size = character_size(text);
        if (out && size)
            memcpy(out + length, text.bytes, size);
        else if (out)
            snprintf(out + length, ESCAPE_SIZE + 1, "\\x%02x", text.bytes[0]);
        length += size ? size : ESCAPE_SIZE;
        skip(&text, size ? size : 1);
    }
    return length;
}

char *dg_span_text(dg_span span, dg_arena *arena)
{
    char *text = dg_arena_alloc(arena, escape(span, NULL) + 1, 1);
    if (text)
        escape(span, text);
    return text;
}

static bool decode_number(pb_istream_t *stream, pb_wire_type_t type, uint64_t *bits)
{
    if (type == PB_WT_VARINT)
        return pb_decode_varint(stream, bits);
    if (type == PB_WT_64BIT)
        return pb_decode_fixed64(stream, bits);

    uint32_t word;
    if (type != PB_WT_32BIT || !pb_decode_fixed32(stream, &word))
        return false;
    *bits = word;
    return true;
}

bool dg_wire_take_number(dg_span *rest, pb_wire_type_t type, uint64_t *bits)
{
    pb_istream_t stream = pb_istream_from_buffer(rest->bytes, rest->size);
    if (!rest->size || !decode_number(&stream, type, bits))
        return false;
    skip(rest, rest->size - stream.bytes_left);
    return true;
}

bool dg_wire_take_field(dg_span *rest, dg_field *field)
{
    pb_istream_t stream = pb_istream_from_buffer(rest->bytes, rest->size);
    bool ended;

    *field = (dg_field){0};
    if (!rest->size || !pb_decode_tag(&stream, &field->type, &field->number, &ended))
        return false;

    bool has_length = field->type == PB_WT_STRING;
    if (!field->number ||
        !decode_number(&stream, has_length ? PB_WT_VARINT : field->type, &field->bits))
        return false;
    skip(rest, rest->size - stream.bytes_left);
    if (!has_length)
        return true;

    if (field->bits > rest->size)
        return false;
    field->span = (dg_span){rest->bytes, field->bits};
    skip(rest, field->bits);
    return true;
}

bool dg_wire_has(dg_span message, uint32_t number)
{
    for (dg_field field; dg_wire_take_field(&message, &field);) {
        if (field.number == number)
            return true;
    }
    return false;
}

static dg_field last_field(dg_span message, uint32_t number, pb_wire_type_t type)
{
    dg_field last = {0};
    for (dg_field field; dg_wire_take_field(&message, &field);) {
        if (field.number == number && field.type == type)
            last = field;
    }
    return last;
}

dg_span dg_wire_span(dg_span message, uint32_t number)
{
    return last_field(message, number, PB_WT_STRING).span;
}

int64_t dg_wire_int(dg_span message, uint32_t number)
{
    return (int64_t)last_field(message, number, PB_WT_VARINT).bits;
}

float dg_wire_float(dg_span message, uint32_t number)
{
    return dg_float_from_bits((uint32_t)last_field(message, number, PB_WT_32BIT).bits);
}

dg_repeated dg_wire_numbers(dg_span message, uint32_t number, pb_wire_type_t type)
{
    return (dg_repeated){.index = -1, .number = number, .type = type, .rest = message};
}

dg_repeated dg_wire_spans(dg_span message, uint32_t number)
{
    return dg_wire_numbers(message, number, PB_WT_STRING);
}

bool dg_wire_next(dg_repeated *repeated)
{
    repeated->index++;
    while (!dg_wire_take_number(&repeated->packed, repeated->type, &repeated->bits)) {
        dg_field field;
        if (!dg_wire_take_field(&repeated->rest, &field))
            return false;
        if (field.number != repeated->number)
            continue;
        if (field.type == repeated->type) {
            repeated->span = field.span;
            repeated->bits = field.bits;
            break;
        }
        repeated->packed = field.span;
    }
    return true;
}

int dg_wire_count(dg_repeated repeated)
{
    int count = 0;
    while (dg_wire_next(&repeated))
        count++;
    return count;
}

dg_span dg_wire_lookup(dg_span message, uint32_t number, const char *key)
{
    dg_span value = {0};
    for (dg_repeated entry = dg_wire_spans(message, number); dg_wire_next(&entry);) {
        if (dg_span_is(dg_wire_span(entry.span, ENTRY_KEY), key))
            value = dg_wire_span(entry.span, ENTRY_VALUE);
    }
    return value;
}
