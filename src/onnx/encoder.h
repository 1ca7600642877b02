/* Writes protobuf as a stream. A message starts with its length, so the same calls are made twice:
 * once to measure every message, and once to write. */
#ifndef DG_ONNX_ENCODER_H
#define DG_ONNX_ENCODER_H

#include "base/memory.h"

#include <pb_encode.h>
#include <stdio.h>

/* A zeroed encoder measures. A failure to write is left for ferror to tell. */
typedef struct dg_encoder {
    pb_ostream_t stream;
    DG_LIST(size_t) lengths; /* of the messages, in the order in which they begin */
    size_t n_begun;
    bool out_of_memory;
} dg_encoder;

/* Starts again: to write what has been measured, or to measure anew if `file` is NULL. */
void dg_encoder_restart(dg_encoder *encoder, FILE *file);
bool dg_encoder_is_measuring(const dg_encoder *encoder);
void dg_encoder_free(dg_encoder *encoder);

/* Gives a number for dg_encode_end. */
size_t dg_encode_begin(dg_encoder *encoder, uint32_t field);
void dg_encode_end(dg_encoder *encoder, size_t message);

void dg_encode_int(dg_encoder *encoder, uint32_t field, int64_t value);
void dg_encode_float(dg_encoder *encoder, uint32_t field, float value);
/* `bytes` is not read while measuring. */
void dg_encode_bytes(dg_encoder *encoder, uint32_t field, const void *bytes, size_t size);
/* NULL writes nothing. */
void dg_encode_text(dg_encoder *encoder, uint32_t field, const char *text);
void dg_encode_entry(dg_encoder *encoder, uint32_t field, const char *key, const char *value);

#endif
