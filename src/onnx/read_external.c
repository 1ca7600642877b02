/* Weights in files beside the model. A model may come from anyone, so it must not be able to read
 * files from elsewhere. */
#include "onnx/reader.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* A path whose folder is that of the data files; NULL if there is none. */
static const char *base_path(const dg_reader *reader)
{
    return reader->overrides->data_folder ? reader->overrides->data_folder : reader->path;
}

/* The real path of `location`, seen from that folder. */
static dg_status resolve(dg_reader *reader, const char *location, char real[PATH_MAX])
{
    const char *base = base_path(reader);
    const char *path =
        dg_arena_printf(&reader->temporary, "%.*s%s", (int)dg_folder_length(base), base, location);
    if (path && realpath(path, real))
        return DG_OK;
    if (!path || errno == ENOMEM)
        return dg_out_of_memory(reader->err);
    if (errno == ENOENT)
        return dg_fail(reader->err, DG_ERR_IO, "it is missing; it belongs at \"%s\"", path);
    return dg_fail(reader->err, DG_ERR_IO, "cannot open \"%s\": %s", path, strerror(errno));
}

static bool climbs_out(const char *location)
{
    for (const char *dots = location; (dots = strstr(dots, "..")); dots++) {
        if ((dots == location || dots[-1] == '/') && (!dots[2] || dots[2] == '/'))
            return true;
    }
    return location[0] == '/';
}

static bool is_below(const char *path, const char *folder)
{
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && (path[length] == '/' || length == 1);
}

static bool share_folder(const char *a, const char *b)
{
    return dg_folder_length(a) == dg_folder_length(b) && strncmp(a, b, dg_folder_length(a)) == 0;
}

static dg_status resolve_safely(dg_reader *reader, const char *location, char real[PATH_MAX])
{
    const char *base = base_path(reader);
    char folder[PATH_MAX];
    char model[PATH_MAX];

    if (climbs_out(location))
        return dg_fail(reader->err, DG_ERR_MODEL, "the path leaves the model's folder");
    if (resolve(reader, location, real) || resolve(reader, ".", folder) ||
        resolve(reader, base + dg_folder_length(base), model))
        return reader->err->status;

    /* In Hugging Face's cache, the model and its data are links into one other folder. */
    if (!is_below(real, folder) && (base != reader->path || !share_folder(real, model)))
        return dg_fail(reader->err, DG_ERR_MODEL, "a link leaves the model's folder, to \"%s\"",
                       real);
    return DG_OK;
}

static dg_status open_once(dg_reader *reader, dg_span location, dg_file **file)
{
    if (!location.size || memchr(location.bytes, '\0', location.size))
        return dg_fail(reader->err, DG_ERR_MODEL, "that is no name of a file");
    if (!base_path(reader))
        return dg_fail(reader->err, DG_ERR_ARGUMENT,
                       "a model in memory has no folder to find it in; open the model by its path");

    *file = dg_map_get(&reader->data_files, location.bytes, location.size);
    if (*file)
        return DG_OK;

    char real[PATH_MAX];
    const char *name =
        dg_arena_strndup(&reader->temporary, (const char *)location.bytes, location.size);
    if (!name)
        return dg_out_of_memory(reader->err);
    if (resolve_safely(reader, name, real) ||
        dg_model_open_file(reader->model, real, file, reader->err))
        return reader->err->status;
    return dg_map_put_name(&reader->data_files, name, *file) ? DG_OK
                                                             : dg_out_of_memory(reader->err);
}

static dg_status refuse_short_file(dg_file *file, size_t needed, dg_error *err)
{
    const char *other = dg_onnx_recognise_file(file);

    return dg_fail(err, DG_ERR_MODEL,
                   "it has %zu bytes, but the tensor ends at byte %zu: the file is %s", file->size,
                   needed, other ? other : "truncated");
}

/* Leaves `size` alone if the tensor has no such entry. */
static dg_status read_size(dg_reader *reader, dg_span tensor, const char *key, size_t *size)
{
    dg_span entry = dg_wire_lookup(tensor, TENSOR_EXTERNAL_DATA, key);
    if (!entry.bytes)
        return DG_OK;

    const char *text = dg_span_text(entry, &reader->temporary);
    if (!text)
        return dg_out_of_memory(reader->err);
    char *end;
    long long number = strtoll(text, &end, 10);
    if (end == text || *end || number < 0 || number == LLONG_MAX)
        return dg_fail(reader->err, DG_ERR_MODEL, "%s \"%s\" is not a number of bytes", key, text);
    *size = (size_t)number;
    return DG_OK;
}

static dg_status find_in_memory(const dg_source *whole, size_t offset, size_t length,
                                dg_source *data, dg_error *err)
{
    if (offset + length > whole->size)
        return dg_fail(err, DG_ERR_MODEL,
                       "%zu bytes of it were given, but the tensor ends at byte %zu", whole->size,
                       offset + length);
    *data = dg_source_part(whole, offset, length);
    return DG_OK;
}

static dg_status find_data(dg_reader *reader, dg_span tensor, dg_span location, size_t length,
                           dg_source *data)
{
    dg_file *file = NULL;
    size_t offset = 0;

    if (read_size(reader, tensor, "offset", &offset) ||
        read_size(reader, tensor, "length", &length))
        return reader->err->status;

    const dg_source *given =
        location.size ? dg_map_get(&reader->overrides->data_files, location.bytes, location.size)
                      : NULL;
    if (given)
        return find_in_memory(given, offset, length, data, reader->err);
    if (open_once(reader, location, &file) || !file)
        return reader->err->status;
    if (offset + length > file->size)
        return refuse_short_file(file, offset + length, reader->err);
    *data = (dg_source){.file = file, .offset = offset, .size = length};
    return DG_OK;
}

dg_status dg_read_external_data(dg_reader *reader, dg_span tensor, size_t expected_size,
                                dg_source *data)
{
    dg_span location = dg_wire_lookup(tensor, TENSOR_EXTERNAL_DATA, "location");

    if (find_data(reader, tensor, location, expected_size, data))
        return dg_fail_within(reader->err, "external data \"%s\"",
                              dg_reader_label(reader, location));
    return DG_OK;
}
