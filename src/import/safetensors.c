/* A file is the length of a JSON header in 8 bytes, that header, and the tensors' bytes. */
#include "import/safetensors.h"

#include "target/document.h"

#include <stdlib.h>

static const char single_file[] = "model.safetensors";
static const char index_file[] = "model.safetensors.index.json";

void dg_read_quantisation(const dg_config *config)
{
    dg_config method = dg_config_within(config, "quantization_config");
    const char *name = dg_config_text(&method, "quant_method", "");

    if (!method.json || strcmp(name, "mxfp4") == 0)
        return;
    if (strcmp(name, "fp8") != 0)
        dg_config_refuse(&method, "quant_method", DG_ERR_UNSUPPORTED,
                         "only \"fp8\" and \"mxfp4\" are supported");
    dg_config_require(&method, "{'activation_scheme': ['dynamic'], 'fmt': ['e4m3']}");

    const json_t *block = dg_config_list(&method, "weight_block_size", 2);
    for (size_t axis = 0; axis < 2; axis++) {
        const json_t *size = json_array_get(block, axis);
        if (!dg_json_is_count(size) || json_integer_value(size) == 0)
            dg_config_refuse(&method, "weight_block_size", DG_ERR_UNSUPPORTED,
                             "must be the rows and columns of a block");
        config->checkpoint->fp8_block[axis] = json_integer_value(size);
    }
}

/* ---- One file ---- */

static dg_dtype dtype_named(const char *name)
{
    static const struct {
        const char *name;
        dg_dtype dtype;
    } dtypes[] = {
        {"F32", DG_FLOAT32},         {"F16", DG_FLOAT16},
        {"BF16", DG_BFLOAT16},       {"F8_E4M3", DG_FLOAT8_E4M3FN},
        {"F8_E8M0", DG_FLOAT8_E8M0}, {"U8", DG_UINT8},
        {"I64", DG_INT64}, /* the positions that older vision towers save */
    };

    for (size_t i = 0; i < DG_COUNT(dtypes); i++) {
        if (strcmp(dtypes[i].name, name) == 0)
            return dtypes[i].dtype;
    }
    return DG_UNDEFINED;
}

/* False unless it is a list of at most `most` whole numbers from 0. */
static bool read_sizes(const json_t *list, size_t most, int64_t *sizes)
{
    if (!json_is_array(list) || json_array_size(list) > most)
        return false;
    for (size_t i = 0; i < json_array_size(list); i++) {
        sizes[i] = json_integer_value(json_array_get(list, i));
        if (!json_is_integer(json_array_get(list, i)) || sizes[i] < 0)
            return false;
    }
    return true;
}

static void read_entry(dg_checkpoint *checkpoint, const char *name, const json_t *entry,
                       const dg_source *data)
{
    const char *dtype = json_string_value(json_object_get(entry, "dtype"));
    const json_t *shape = json_object_get(entry, "shape");
    int64_t offsets[2] = {0, -1};
    dg_stored tensor = {name, .source = *data};

    if (!dtype || !read_sizes(shape, DG_MAX_RANK, tensor.type.dims) ||
        !read_sizes(json_object_get(entry, "data_offsets"), 2, offsets) ||
        offsets[1] < offsets[0]) {
        dg_checkpoint_fail(checkpoint, DG_ERR_MODEL,
                           "tensor \"%s\" lacks a valid dtype, shape or data_offsets", name);
        return;
    }
    tensor.type.dtype = dtype_named(dtype);
    tensor.type.rank = (int)json_array_size(shape);
    tensor.source.offset += (size_t)offsets[0];
    if (tensor.type.dtype == DG_UNDEFINED)
        dg_checkpoint_fail(checkpoint, DG_ERR_UNSUPPORTED,
                           "tensor \"%s\" has dtype %s, which is not supported", name, dtype);

    const dg_stored *added = dg_add_stored(checkpoint, &tensor);
    if (added && added->source.size != (size_t)(offsets[1] - offsets[0]))
        dg_checkpoint_fail(checkpoint, DG_ERR_MODEL,
                           "tensor \"%s\" is %s, which takes %zu bytes, but it has %" PRId64, name,
                           dg_type_text(NULL, &added->type).text, added->source.size,
                           offsets[1] - offsets[0]);
}

/* The caller releases it. `data` gets what follows it. */
static json_t *read_header(dg_checkpoint *checkpoint, dg_file *file, dg_source *data)
{
    struct {
        uint64_t length;
        char first;
    } start = {0};
    json_t *header = NULL;

    if (file->size > sizeof start.length)
        dg_file_read(file, 0, sizeof start.length + 1, &start);
    if (start.first != '{')
        dg_refuse_file(checkpoint, file, "safetensors");
    else if (start.length > DG_MOST_HEADER_BYTES)
        dg_checkpoint_fail(checkpoint, DG_ERR_MODEL, "its header is above the limit of %s",
                           dg_bytes_text(DG_MOST_HEADER_BYTES).text);
    else if (start.length > file->size - sizeof start.length)
        dg_checkpoint_fail(checkpoint, DG_ERR_MODEL, "it is truncated within its header");

    char *text = dg_checkpoint_ok(checkpoint) ? malloc(start.length + 1) : NULL;
    if (!dg_checkpoint_require_memory(checkpoint, text))
        return NULL;
    dg_file_read(file, sizeof start.length, start.length, text);
    dg_error fault;
    if (dg_json_parse(text, start.length, &header, &fault) != DG_OK)
        dg_checkpoint_fail(checkpoint, fault.status == DG_ERR_MEMORY ? DG_ERR_MEMORY : DG_ERR_MODEL,
                           "its header: %s", fault.message);
    free(text);
    *data = (dg_source){.file = file, .offset = sizeof start.length + start.length};
    return header;
}

static void read_file(dg_checkpoint *checkpoint, const char *name)
{
    dg_file *file = dg_checkpoint_open(checkpoint, dg_folder_path(checkpoint, name));
    if (!file)
        return;

    size_t first = checkpoint->tensors.count;
    dg_source data = {0};
    json_t *header = read_header(checkpoint, file, &data), *entry;
    const char *key;

    json_object_foreach(header, key, entry) {
        if (strcmp(key, "__metadata__") != 0 && dg_checkpoint_ok(checkpoint))
            read_entry(checkpoint, key, entry, &data);
    }
    json_decref(header);
    dg_refuse_overlaps(checkpoint, first);
    dg_blame_file(checkpoint, file);
}

/* ---- A folder ---- */

static void read_shards(dg_checkpoint *checkpoint)
{
    dg_config index = dg_config_read(checkpoint, index_file);
    dg_config files = dg_config_within(&index, "weight_map");
    dg_map seen = {0};
    const char *tensor;
    json_t *value;

    if (json_object_size(files.json) == 0)
        dg_config_refuse(&index, "weight_map", DG_ERR_MODEL, "must list the tensors");
    json_object_foreach((json_t *)files.json, tensor, value) {
        const char *name = json_string_value(value);
        if (!name || strchr(name, '/'))
            dg_config_refuse(&files, tensor, DG_ERR_MODEL, "must name a file in the same folder");
        if (!name || !dg_checkpoint_ok(checkpoint))
            break;
        if (!dg_map_get_name(&seen, name) &&
            dg_checkpoint_require_memory(checkpoint, dg_map_put_name(&seen, name, value)))
            read_file(checkpoint, name);
    }
    dg_map_free(&seen);
}

bool dg_has_safetensors(dg_checkpoint *checkpoint)
{
    return dg_folder_has(checkpoint, single_file) || dg_folder_has(checkpoint, index_file);
}

void dg_read_safetensors(dg_checkpoint *checkpoint)
{
    if (dg_folder_has(checkpoint, single_file))
        read_file(checkpoint, single_file);
    else if (dg_folder_has(checkpoint, index_file))
        read_shards(checkpoint);
    else if (dg_folder_has(checkpoint, "pytorch_model.bin") ||
             dg_folder_has(checkpoint, "pytorch_model.bin.index.json"))
        dg_checkpoint_fail(checkpoint, DG_ERR_UNSUPPORTED,
                           "its weights are in pytorch_model.bin, a pickle; load the model with "
                           "transformers, and save_pretrained writes safetensors");
    else
        dg_checkpoint_fail(
            checkpoint, DG_ERR_IO,
            "it has neither %s nor %s, so it can only be planned, by `dougong shard`", single_file,
            index_file);
}
