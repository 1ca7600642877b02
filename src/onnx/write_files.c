/* A saved model's one or two files.
 *
 * No call replaces two files at once. So the weights get a name that no file has had, and renaming
 * the model alone switches from the old pair to the new. */
#include "base/new_file.h"
#include "onnx/onnx.h"
#include "onnx/outline.h"
#include "onnx/writer.h"

#include <string.h>
#include <unistd.h>

struct files {
    const char *path;
    dg_new_file model, data;
    char data_path[PATH_MAX];
    char old_data_path[PATH_MAX]; /* empty unless the model that is replaced has one of ours */
};

static bool name_data_file(char data_path[PATH_MAX], const char *path, const dg_file_tag *tag)
{
    return snprintf(data_path, PATH_MAX, "%s.%s.data", path, tag->text) < PATH_MAX;
}

/* Whether `location` is a name that an earlier save to `path` could have chosen. */
static bool is_own_data_file(dg_span location, const char *path, char data_path[PATH_MAX])
{
    size_t folder = dg_folder_length(path);
    size_t tag_start = strlen(path + folder) + 1;
    dg_file_tag tag = {""};

    if (location.size < tag_start + DG_FILE_TAG_LENGTH)
        return false;
    memcpy(tag.text, location.bytes + tag_start, DG_FILE_TAG_LENGTH);
    return strspn(tag.text, "0123456789abcdef") == DG_FILE_TAG_LENGTH &&
           name_data_file(data_path, path, &tag) && dg_span_is(location, data_path + folder);
}

/* Weights that another program wrote are left alone, since other models may share them. */
static dg_status find_old_data(struct files *files, dg_error *err)
{
    dg_file file;
    dg_span old;
    bool found = false;

    if (dg_file_open(&file, files->path, err) != DG_OK)
        return err->status == DG_ERR_MEMORY ? DG_ERR_MEMORY : DG_OK;
    dg_status status = dg_outline_read(&file, DG_MODEL_MESSAGE, &old, err);
    dg_file_close(&file);

    dg_span graph = dg_wire_span(old, MODEL_GRAPH);
    dg_repeated tensor = dg_wire_spans(graph, GRAPH_INITIALIZER);
    while (!found && dg_wire_next(&tensor))
        found = is_own_data_file(dg_wire_lookup(tensor.span, TENSOR_EXTERNAL_DATA, "location"),
                                 files->path, files->old_data_path);
    if (!found)
        files->old_data_path[0] = '\0';
    dg_outline_free(old);
    return status;
}

static dg_status move_weights_out(dg_writer *writer, struct files *files, dg_error *err)
{
    dg_file_tag tag = dg_file_tag_make();

    if (!name_data_file(files->data_path, files->path, &tag))
        return dg_fail(err, DG_ERR_IO, "cannot write \"%s\": the path is too long", files->path);
    writer->data_location = files->data_path + dg_folder_length(files->data_path);
    if (dg_write_model(writer, NULL, err) != DG_OK)
        return err->status;
    if (writer->encoder.stream.bytes_written >= ONNX_MAX_FILE_BYTES)
        return dg_fail(err, DG_ERR_UNSUPPORTED,
                       "even without its weights, the graph is above protobuf's limit of 2 GiB");
    if (dg_new_file_open(&files->data, files->data_path, err) != DG_OK)
        return err->status;
    dg_new_file_imitate(&files->data, files->path);
    writer->data_file = files->data.stream;
    return DG_OK;
}

/* The model has been synced, so an interruption has little time to leave the weights without it. */
static dg_status commit_both(struct files *files, dg_error *err)
{
    if (dg_new_file_commit(&files->data, err) != DG_OK)
        return err->status;
    if (dg_new_file_commit(&files->model, err) == DG_OK)
        return DG_OK;
    unlink(files->data_path);
    return err->status;
}

static dg_status write_files(dg_writer *writer, struct files *files, size_t most_bytes,
                             dg_error *err)
{
    if (find_old_data(files, err) != DG_OK || dg_write_model(writer, NULL, err) != DG_OK)
        return err->status;

    bool is_split = writer->encoder.stream.bytes_written >= most_bytes;
    if ((is_split && move_weights_out(writer, files, err) != DG_OK) ||
        dg_new_file_open(&files->model, files->path, err) != DG_OK ||
        dg_write_model(writer, files->model.stream, err) != DG_OK ||
        dg_new_file_sync(&files->model, err) != DG_OK ||
        dg_model_check_files(writer->model, DG_OK, err) != DG_OK)
        return err->status;
    return is_split ? commit_both(files, err) : dg_new_file_commit(&files->model, err);
}

dg_status dg_onnx_write_within(const dg_model *model, const dg_sharding_plan *sharding,
                               const char *path, const dg_machine *machine, size_t most_bytes,
                               dg_error *err)
{
    dg_writer writer = dg_writer_make(model, sharding, machine);
    struct files files = {.path = path};
    dg_status status = write_files(&writer, &files, most_bytes, err);

    if (status == DG_OK && files.old_data_path[0])
        unlink(files.old_data_path);
    dg_new_file_discard(&files.model);
    dg_new_file_discard(&files.data);
    dg_writer_free(&writer);
    return status;
}

dg_status dg_onnx_write_file(const dg_model *model, const dg_sharding_plan *sharding,
                             const char *path, const dg_machine *machine, dg_error *err)
{
    return dg_onnx_write_within(model, sharding, path, machine, ONNX_MAX_FILE_BYTES, err);
}
