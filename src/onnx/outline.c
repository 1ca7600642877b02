#include "onnx/outline.h"

#include "onnx/schema.h"

#include <sys/mman.h>

enum {
    READ_AHEAD = 4096,
    LONGEST_FIELD_HEAD = 32, /* a tag, and a number or a length */
    SMALL_FIELD = 8192,      /* leaving out less saves nothing */
    MOST_DEPTH = 128,        /* beyond the reader's limit on subgraphs */
};

/* The fields that lead to tensors. */
static const struct {
    dg_message_kind owner;
    uint32_t number;
    dg_message_kind kind;
} routes[] = {
    {DG_MODEL_MESSAGE, MODEL_GRAPH, DG_GRAPH_MESSAGE},
    {DG_MODEL_MESSAGE, MODEL_FUNCTION, DG_FUNCTION_MESSAGE},
    {DG_FUNCTION_MESSAGE, FUNCTION_NODE, DG_NODE_MESSAGE},
    {DG_FUNCTION_MESSAGE, FUNCTION_DEFAULT, DG_ATTRIBUTE_MESSAGE},
    {DG_GRAPH_MESSAGE, GRAPH_NODE, DG_NODE_MESSAGE},
    {DG_GRAPH_MESSAGE, GRAPH_INITIALIZER, DG_TENSOR_MESSAGE},
    {DG_NODE_MESSAGE, NODE_ATTRIBUTE, DG_ATTRIBUTE_MESSAGE},
    {DG_ATTRIBUTE_MESSAGE, ATTRIBUTE_TENSOR, DG_TENSOR_MESSAGE},
    {DG_ATTRIBUTE_MESSAGE, ATTRIBUTE_GRAPH, DG_GRAPH_MESSAGE},
};

static dg_message_kind kind_of_field(dg_message_kind owner, uint32_t number)
{
    for (size_t i = 0; i < DG_COUNT(routes); i++) {
        if (routes[i].owner == owner && routes[i].number == number)
            return routes[i].kind;
    }
    return DG_OTHER_MESSAGE;
}

/* It only moves forwards, so no byte is read twice and none changes once it has been parsed. */
struct copier {
    dg_file *file;
    uint8_t *bytes;
    int64_t end; /* of what has been read */
};

static void copy_bytes(struct copier *copier, const uint8_t *start, size_t size)
{
    int64_t offset = start - copier->bytes;
    int64_t begin = dg_max(offset, copier->end), end = offset + (int64_t)size;

    if (end <= begin)
        return;
    copier->end = dg_min(end + READ_AHEAD, (int64_t)copier->file->size);
    dg_file_read(copier->file, (size_t)begin, (size_t)(copier->end - begin), copier->bytes + begin);
}

static void copy_message(struct copier *copier, dg_span rest, dg_message_kind kind, int depth)
{
    if (kind == DG_OTHER_MESSAGE || rest.size <= SMALL_FIELD || depth > MOST_DEPTH) {
        copy_bytes(copier, rest.bytes, rest.size);
        return;
    }
    for (dg_field field; rest.size;) {
        copy_bytes(copier, rest.bytes, LONGEST_FIELD_HEAD);
        if (!dg_wire_take_field(&rest, &field))
            return;
        if (field.span.size && !(kind == DG_TENSOR_MESSAGE && field.number == TENSOR_RAW_DATA))
            copy_message(copier, field.span, kind_of_field(kind, field.number), depth + 1);
    }
}

dg_status dg_outline_read(dg_file *file, dg_message_kind kind, dg_span *outline, dg_error *err)
{
    *outline = (dg_span){0};
    if (file->size == 0)
        return DG_OK;

    void *bytes = mmap(NULL, file->size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (bytes == MAP_FAILED)
        return dg_fail_on_file(err, "read", file->path);
    madvise(bytes, file->size, MADV_NOHUGEPAGE); /* which would fill the gaps */
    *outline = (dg_span){bytes, file->size};

    struct copier copier = {file, bytes};
    if (file->size <= ONNX_MAX_FILE_BYTES)
        copy_message(&copier, *outline, kind, 0);
    else /* its start says what it is instead */
        copy_bytes(&copier, bytes, READ_AHEAD);
    return DG_OK;
}

void dg_outline_free(dg_span outline)
{
    if (outline.bytes)
        munmap((void *)outline.bytes, outline.size);
}
