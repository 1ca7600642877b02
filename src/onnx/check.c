/* Checks the protobuf structure once, so that reading a field later cannot fail, and names the
 * cause when a file is not what it should be. */
#include "onnx/reader.h"

#include <string.h>

/* A field that has structure of its own. A list of these ends with number 0. */
typedef struct nested_field {
    uint32_t number;
    const struct nested_field *fields; /* a message's; NULL for packed numbers */
    pb_wire_type_t packed;
} nested_field;

static const nested_field flat[] = {{0}};
static const nested_field shape_fields[] = {{SHAPE_DIM, flat}, {0}};
static const nested_field tensor_type_fields[] = {{TENSOR_TYPE_SHAPE, shape_fields}, {0}};
/* As deep as the reader looks: an optional sequence of tensors. */
static const nested_field element_type_fields[] = {{TYPE_TENSOR, tensor_type_fields}, {0}};
static const nested_field sequence_fields[] = {{CONTAINER_ELEMENT, element_type_fields}, {0}};
static const nested_field held_type_fields[] = {
    {TYPE_TENSOR, tensor_type_fields}, {TYPE_SEQUENCE, sequence_fields}, {0}};
static const nested_field optional_fields[] = {{CONTAINER_ELEMENT, held_type_fields}, {0}};

static const nested_field type_fields[] = {
    {TYPE_TENSOR, tensor_type_fields},
    {TYPE_SEQUENCE, sequence_fields},
    {TYPE_OPTIONAL, optional_fields},
    {0},
};

static const nested_field value_fields[] = {{VALUE_TYPE, type_fields}, {VALUE_METADATA, flat}, {0}};

static const nested_field tensor_fields[] = {
    {TENSOR_DIMS, .packed = PB_WT_VARINT},
    {TENSOR_FLOAT_DATA, .packed = PB_WT_32BIT},
    {TENSOR_INT32_DATA, .packed = PB_WT_VARINT},
    {TENSOR_INT64_DATA, .packed = PB_WT_VARINT},
    {TENSOR_DOUBLE_DATA, .packed = PB_WT_64BIT},
    {TENSOR_UINT64_DATA, .packed = PB_WT_VARINT},
    {TENSOR_EXTERNAL_DATA, flat},
    {TENSOR_METADATA, flat},
    {0},
};

static const nested_field sparse_fields[] = {
    {SPARSE_VALUES, tensor_fields},
    {SPARSE_INDICES, tensor_fields},
    {SPARSE_DIMS, .packed = PB_WT_VARINT},
    {0},
};

static const nested_field attribute_fields[] = {
    {ATTRIBUTE_SPARSE_TENSOR, sparse_fields}, {ATTRIBUTE_TENSOR, tensor_fields},
    {ATTRIBUTE_TYPE_PROTO, type_fields},      {ATTRIBUTE_FLOATS, .packed = PB_WT_32BIT},
    {ATTRIBUTE_INTS, .packed = PB_WT_VARINT}, {0},
};

static const nested_field node_fields[] = {
    {NODE_ATTRIBUTE, attribute_fields},
    {NODE_METADATA, flat},
    {0},
};

static const nested_field graph_fields[] = {
    {GRAPH_NODE, node_fields},
    {GRAPH_INITIALIZER, tensor_fields},
    {GRAPH_INPUT, value_fields},
    {GRAPH_OUTPUT, value_fields},
    {GRAPH_VALUE_INFO, value_fields},
    {GRAPH_SPARSE_INITIALIZER, sparse_fields},
    {0},
};

static const nested_field function_fields[] = {
    {FUNCTION_NODE, node_fields},
    {FUNCTION_OPSET_IMPORT, flat},
    {FUNCTION_DEFAULT, attribute_fields},
    {0},
};

static const nested_field model_fields[] = {
    {MODEL_GRAPH, graph_fields},
    {MODEL_FUNCTION, function_fields},
    {MODEL_OPSET_IMPORT, flat},
    {MODEL_METADATA, flat},
    {0},
};

/* Each gives the address of the first damage, or NULL. */

static const uint8_t *find_damaged_number(dg_span packed, pb_wire_type_t type)
{
    for (uint64_t bits; packed.size;) {
        if (!dg_wire_take_number(&packed, type, &bits))
            return packed.bytes;
    }
    return NULL;
}

static const uint8_t *find_damage(dg_span message, const nested_field *fields)
{
    while (message.size) {
        dg_field field;
        if (!dg_wire_take_field(&message, &field))
            return message.bytes;

        const nested_field *nested = fields;
        while (nested->number && nested->number != field.number)
            nested++;
        if (!nested->number)
            continue;
        const uint8_t *damage = nested->fields ? find_damage(field.span, nested->fields)
                                               : find_damaged_number(field.span, nested->packed);
        if (damage)
            return damage;
    }
    return NULL;
}

static size_t skip_any(dg_span text, size_t at, const char *characters)
{
    while (at < text.size && text.bytes[at] && strchr(characters, text.bytes[at]))
        at++;
    return at;
}

/* It starts as in "< ir_version: 8", where HTML has no colon after its first word. */
static bool is_onnx_text(dg_span file, size_t start)
{
    size_t key = skip_any(file, start + 1, " \t\r\n");
    size_t colon = skip_any(file, skip_any(file, key, "abcdefghijklmnopqrstuvwxyz_"), " \t");

    return colon < file.size && file.bytes[start] == '<' && file.bytes[colon] == ':';
}

static const char *recognise(dg_span file)
{
    static const struct {
        size_t offset;
        const char *signature, *description;
    } kinds[] = {
        {0, "version https://git-lfs", "a Git LFS pointer; `git lfs pull` fetches the real file"},
        {0, "ir_version:", "in protobuf's text format; onnx.load and onnx.save convert it"},
        {0, "<?xml", "XML text"},
        {0, "<", "an HTML page; download the file itself, not the page that shows it"},
        {0, "{", "JSON text"},
        {0, "PK\3\4", "a zip archive, such as a PyTorch checkpoint"},
        {0, "\x1f\x8b", "compressed with gzip"},
        {0, "GGUF", "a GGUF model"},
        {0, "\x93NUMPY", "a NumPy array"},
        {4, "ORTM", "in ONNX Runtime's own format"},
        {8, "{\"", "a safetensors file, which is opened by its folder"},
    };

    if (!file.size)
        return "empty";
    /* A text may start with a byte order mark and white space. */
    size_t start = skip_any(file, 0, "\xef\xbb\xbf \t\r\n");
    if (is_onnx_text(file, start))
        return "in ONNX's text syntax; onnx.parser.parse_model and onnx.save convert it";

    for (size_t i = 0; i < DG_COUNT(kinds); i++) {
        size_t offset = kinds[i].offset ? kinds[i].offset : start;
        size_t size = strlen(kinds[i].signature);
        if (offset + size <= file.size &&
            memcmp(file.bytes + offset, kinds[i].signature, size) == 0)
            return kinds[i].description;
    }
    return NULL;
}

const char *dg_onnx_recognise_file(dg_file *file)
{
    uint8_t start[256];
    size_t size = (size_t)dg_min((int64_t)file->size, sizeof start);

    dg_file_read(file, 0, size, start);
    return recognise((dg_span){start, size});
}

/* The bytes that the file's last field claims beyond its end. */
static uint64_t missing_bytes(dg_span file)
{
    dg_field field;
    while (dg_wire_take_field(&file, &field))
        continue;
    return field.type == PB_WT_STRING && field.bits > file.size ? field.bits - file.size : 0;
}

/* `essential` is a number field that such a message always has, and near its start. */
static dg_status check_file(dg_span file, const char *kind, const nested_field *fields,
                            uint32_t essential, dg_error *err)
{
    const uint8_t *damage = find_damage(file, fields);
    bool starts_well = dg_wire_int(file, essential) > 0;
    bool fits = file.size <= ONNX_MAX_FILE_BYTES;
    if (starts_well && !damage && fits)
        return DG_OK;

    const char *other = recognise(file);
    if (other)
        return dg_fail(err, DG_ERR_MODEL, "not an ONNX %s: it is %s", kind, other);
    if (!starts_well)
        return dg_fail(err, DG_ERR_MODEL, "not an ONNX %s", kind);
    if (!fits)
        return dg_fail(err, DG_ERR_MODEL,
                       "it is above protobuf's limit of 2 GiB; large weights need external data");

    uint64_t missing = missing_bytes(file);
    if (missing)
        return dg_fail(err, DG_ERR_MODEL,
                       "the %s is truncated: it ends after %zu bytes, at least %" PRIu64
                       " too early; was the download cut short?",
                       kind, file.size, missing);
    return dg_fail(err, DG_ERR_MODEL, "the %s is damaged or truncated at byte %td of %zu", kind,
                   damage - file.bytes, file.size);
}

dg_status dg_onnx_check_model(dg_span file, dg_error *err)
{
    if (check_file(file, "model", model_fields, MODEL_IR_VERSION, err))
        return err->status;

    int n_graphs = dg_wire_count(dg_wire_spans(file, MODEL_GRAPH));
    if (n_graphs == 0)
        return dg_fail(err, DG_ERR_MODEL, "it holds no graph: it is truncated, or no ONNX model");
    if (n_graphs > 1)
        return dg_fail(err, DG_ERR_MODEL, "it holds %d graphs; were files joined?", n_graphs);
    return DG_OK;
}

dg_status dg_onnx_check_tensor(dg_span file, dg_error *err)
{
    return check_file(file, "tensor", tensor_fields, TENSOR_DATA_TYPE, err);
}

dg_status dg_onnx_check_graph(dg_span graph, dg_error *err)
{
    return find_damage(graph, graph_fields) ? dg_fail(err, DG_ERR_MODEL, "a subgraph is damaged")
                                            : DG_OK;
}
