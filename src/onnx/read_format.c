/* A tiled tensor's declared shape is its storage shape; the metadata has the rest. */
#include "onnx/reader.h"
#include "tensor/format.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* "2,64,32", with -1 for a size that is not fixed. */
static bool parse_shape(const char *text, dg_type *type)
{
    for (type->rank = 0; type->rank < DG_MAX_RANK; text++) {
        char *end;
        errno = 0;
        int64_t size = strtoll(text, &end, 10);
        if (errno || end == text || size < -1)
            return false;

        type->dims[type->rank++] = size < 0 ? DG_DIM_UNKNOWN : size;
        text = end + strspn(end, " ");
        if (*text != ',')
            return *text == '\0';
    }
    return false;
}

/* Leaves `format` as it is if the key is absent. */
static dg_status read_format_name(dg_reader *reader, dg_span owner, uint32_t metadata,
                                  const char *key, dg_format *format)
{
    dg_span name = dg_wire_lookup(owner, metadata, key);

    if (name.bytes && dg_format_from_name(dg_reader_label(reader, name), format, reader->err)) {
        reader->err->status = DG_ERR_MODEL;
        return dg_fail_within(reader->err, "%s", key);
    }
    return DG_OK;
}

dg_status dg_read_format(dg_reader *reader, dg_span owner, uint32_t metadata, dg_type *type)
{
    dg_format format = DG_FORMAT_ND;
    if (read_format_name(reader, owner, metadata, DG_KEY_FORMAT, &format))
        return reader->err->status;
    if (!dg_format_is_tiled(format))
        return DG_OK;

    dg_type plain = {.dtype = type->dtype, .format = dg_format_usual_origin(format)};
    const char *shape = dg_reader_label(reader, dg_wire_lookup(owner, metadata, DG_KEY_SHAPE));
    if (!parse_shape(shape, &plain))
        return dg_fail(reader->err, DG_ERR_MODEL,
                       "it is %s, so " DG_KEY_SHAPE " must give its logical shape, as in "
                       "\"2,64,32\", not \"%s\"",
                       dg_format_name(format), shape);
    if (read_format_name(reader, owner, metadata, DG_KEY_ORIGIN, &plain.format))
        return reader->err->status;

    dg_type storage = *type;
    *type = dg_type_tiled(&plain, format, dg_format_c0(format, plain.dtype));
    if (storage.rank == DG_RANK_UNKNOWN)
        return dg_type_check_format(type, reader->err);
    return dg_type_adopt_storage(reader->model->symbols, type, &storage, reader->err);
}
