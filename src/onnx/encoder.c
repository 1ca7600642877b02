#include "onnx/encoder.h"

#include "onnx/schema.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static bool write_to_file(pb_ostream_t *stream, const pb_byte_t *bytes, size_t size)
{
    return !ferror(stream->state) && fwrite(bytes, 1, size, stream->state) == size;
}

void dg_encoder_restart(dg_encoder *encoder, FILE *file)
{
    encoder->stream = (pb_ostream_t){file ? write_to_file : NULL, file, SIZE_MAX};
    encoder->n_begun = 0;
    if (!file)
        encoder->lengths.count = 0;
}

bool dg_encoder_is_measuring(const dg_encoder *encoder)
{
    return !encoder->stream.callback;
}

void dg_encoder_free(dg_encoder *encoder)
{
    free(encoder->lengths.at);
}

/* While a message is being measured, its entry in `lengths` holds where it starts. */
size_t dg_encode_begin(dg_encoder *encoder, uint32_t field)
{
    size_t message = encoder->n_begun++;

    pb_encode_tag(&encoder->stream, PB_WT_STRING, field);
    if (!dg_encoder_is_measuring(encoder)) {
        assert(message < encoder->lengths.count);
        pb_encode_varint(&encoder->stream, encoder->lengths.at[message]);
    } else if (!DG_LIST_PUSH(&encoder->lengths, encoder->stream.bytes_written)) {
        encoder->out_of_memory = true;
    }
    return message;
}

void dg_encode_end(dg_encoder *encoder, size_t message)
{
    if (!dg_encoder_is_measuring(encoder) || encoder->out_of_memory)
        return;

    size_t *length = &encoder->lengths.at[message];
    *length = encoder->stream.bytes_written - *length;
    pb_encode_varint(&encoder->stream, *length);
}

void dg_encode_int(dg_encoder *encoder, uint32_t field, int64_t value)
{
    pb_encode_tag(&encoder->stream, PB_WT_VARINT, field);
    pb_encode_varint(&encoder->stream, (uint64_t)value);
}

void dg_encode_float(dg_encoder *encoder, uint32_t field, float value)
{
    pb_encode_tag(&encoder->stream, PB_WT_32BIT, field);
    pb_encode_fixed32(&encoder->stream, &value);
}

void dg_encode_bytes(dg_encoder *encoder, uint32_t field, const void *bytes, size_t size)
{
    pb_encode_tag(&encoder->stream, PB_WT_STRING, field);
    pb_encode_string(&encoder->stream, bytes, size);
}

void dg_encode_text(dg_encoder *encoder, uint32_t field, const char *text)
{
    if (text)
        dg_encode_bytes(encoder, field, text, strlen(text));
}

void dg_encode_entry(dg_encoder *encoder, uint32_t field, const char *key, const char *value)
{
    size_t entry = dg_encode_begin(encoder, field);
    dg_encode_text(encoder, ENTRY_KEY, key);
    dg_encode_text(encoder, ENTRY_VALUE, value);
    dg_encode_end(encoder, entry);
}
