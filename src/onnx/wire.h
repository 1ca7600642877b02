/* Protobuf messages, read in place. Nothing here reads out of bounds, but a damaged message just
 * seems to end early: check.c finds the damage first. */
#ifndef DG_ONNX_WIRE_H
#define DG_ONNX_WIRE_H

#include "base/memory.h"

#include <pb.h>

/* A message or a string. `bytes` is NULL for one that is absent, which reads as empty. */
typedef struct dg_span {
    const uint8_t *bytes;
    size_t size;
} dg_span;

bool dg_span_is(dg_span span, const char *text);
/* A copy that is valid UTF-8: any other byte, and NUL, is spelled \xNN. NULL if memory is short. */
char *dg_span_text(dg_span span, dg_arena *arena);

typedef struct dg_field {
    uint32_t number;
    pb_wire_type_t type;
    uint64_t bits; /* a number's; or the length that a message or string claims */
    dg_span span;
} dg_field;

/* Each takes from the front of `rest`, and gives false at its end or if it is damaged. */
bool dg_wire_take_field(dg_span *rest, dg_field *field);
bool dg_wire_take_number(dg_span *rest, pb_wire_type_t type, uint64_t *bits);

/* ---- Single fields. Of several, the last counts; an absent number is 0. ---- */

bool dg_wire_has(dg_span message, uint32_t number);
dg_span dg_wire_span(dg_span message, uint32_t number);
int64_t dg_wire_int(dg_span message, uint32_t number);
float dg_wire_float(dg_span message, uint32_t number);

/* ---- Repeated fields ---- */

/* for (dg_repeated node = dg_wire_spans(graph, GRAPH_NODE); dg_wire_next(&node);) */
typedef struct dg_repeated {
    dg_span span;  /* the current message or string */
    uint64_t bits; /* the current number */
    int index;

    uint32_t number;
    pb_wire_type_t type;
    dg_span rest, packed;
} dg_repeated;

dg_repeated dg_wire_spans(dg_span message, uint32_t number);
/* Packed or not. */
dg_repeated dg_wire_numbers(dg_span message, uint32_t number, pb_wire_type_t type);
bool dg_wire_next(dg_repeated *repeated);
int dg_wire_count(dg_repeated repeated);

/* The value under `key` in a repeated field of key-value entries. */
dg_span dg_wire_lookup(dg_span message, uint32_t number, const char *key);

#endif
