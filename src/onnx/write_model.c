/* The writer's entry point: the model's own fields, and its one or two files. */
#include "onnx/onnx.h"
#include "onnx/writer.h"

#include <stdlib.h>
#include <string.h>

enum { OLDEST_WRITTEN_OPSET = 21 }; /* it came with metadata on nodes and tensors */
enum { MULTI_DEVICE_IR_VERSION = 11 };

/* The IR version that was released with the opset. Older runtimes refuse a newer one. */
static int ir_version_of(int opset)
{
    static const int newest_opsets[] = {22, 23, 24, 27};
    int version = 10;

    for (size_t i = 0; i < DG_COUNT(newest_opsets); i++)
        version += opset > newest_opsets[i];
    return version;
}

static void write_opset(dg_encoder *encoder, const char *domain, int version)
{
    size_t import = dg_encode_begin(encoder, MODEL_OPSET_IMPORT);
    dg_encode_text(encoder, OPSET_DOMAIN, domain);
    dg_encode_int(encoder, OPSET_VERSION, version);
    dg_encode_end(encoder, import);
}

static void write_info(dg_encoder *encoder, const dg_model_info *info)
{
    dg_encode_text(encoder, MODEL_PRODUCER_NAME, info->producer_name);
    dg_encode_text(encoder, MODEL_PRODUCER_VERSION, info->producer_version);
    dg_encode_text(encoder, MODEL_DOMAIN, info->domain);
    dg_encode_int(encoder, MODEL_VERSION, info->version);
    dg_encode_text(encoder, MODEL_DOC_STRING, info->description);
    for (int i = 0; i < info->n_properties; i++)
        dg_encode_entry(encoder, MODEL_METADATA, info->properties[i].key,
                        info->properties[i].value);
}

/* One pass over the model, which only measures it if `file` is NULL. */
static dg_status write_model(dg_writer *writer, FILE *file, dg_error *err)
{
    dg_encoder *encoder = &writer->encoder;

    dg_encoder_restart(encoder, file);
    writer->data_size = 0;
    dg_encode_int(
        encoder, MODEL_IR_VERSION,
        dg_max(ir_version_of(writer->opset), writer->sharding ? MULTI_DEVICE_IR_VERSION : 0));
    write_info(encoder, &writer->model->info);
    if (writer->sharding)
        dg_write_device_configuration(writer);
    dg_write_main_graph(writer);
    /* These come last, so a file that is cut short anywhere is refused. */
    if (writer->uses_dougong_domain)
        write_opset(encoder, DG_DOMAIN_DOUGONG, DOUGONG_OPSET);
    if (writer->uses_microsoft_domain)
        write_opset(encoder, DG_DOMAIN_MICROSOFT, MICROSOFT_OPSET);
    write_opset(encoder, DG_DOMAIN_ONNX, writer->opset);

    dg_map_free(&writer->value_names);
    dg_map_free(&writer->node_names);
    dg_map_free(&writer->weight_names);
    writer->inner_weights.count = 0;
    dg_arena_free(&writer->arena);
    return encoder->out_of_memory ? dg_out_of_memory(err) : DG_OK;
}

static bool fits_one_file(const dg_writer *writer)
{
    return writer->encoder.stream.bytes_written < ONNX_MAX_FILE_BYTES;
}

static dg_status move_weights_out(dg_writer *writer, const char *data_path, dg_new_file *data,
                                  dg_error *err)
{
    const char *slash = strrchr(data_path, '/');

    writer->data_location = slash ? slash + 1 : data_path;
    if (write_model(writer, NULL, err))
        return err->status;
    if (!fits_one_file(writer))
        return dg_fail(err, DG_ERR_UNSUPPORTED,
                       "even without its weights, the graph is above protobuf's limit of 2 GiB");
    if (dg_new_file_open(data, data_path, err))
        return err->status;
    writer->data_file = data->stream;
    return DG_OK;
}

/* The data replaces an older file only once the model that goes with it has been written. */
static dg_status commit(dg_new_file *file, dg_new_file *data, dg_error *err)
{
    bool is_written = fflush(file->stream) == 0 && !ferror(file->stream);
    if (data->stream && is_written && dg_new_file_commit(data, err))
        return err->status;
    return dg_new_file_commit(file, err);
}

dg_status dg_onnx_write_file(const dg_model *model, const dg_sharding_plan *sharding,
                             const char *path, const dg_machine *machine, dg_error *err)
{
    /* A node may use a form that the file's own opset was the first to allow. */
    int opset = (int)dg_max(OLDEST_WRITTEN_OPSET, model->info.opset);
    dg_writer writer = {model, machine, sharding, .opset = opset};
    dg_new_file file = {0};
    dg_new_file data = {0};
    char *data_path;

    if (asprintf(&data_path, "%s.data", path) < 0)
        return dg_out_of_memory(err);

    bool failed = write_model(&writer, NULL, err) ||
                  (!fits_one_file(&writer) && move_weights_out(&writer, data_path, &data, err)) ||
                  dg_new_file_open(&file, path, err) || write_model(&writer, file.stream, err) ||
                  commit(&file, &data, err);

    dg_new_file_discard(&file);
    dg_new_file_discard(&data);
    dg_encoder_free(&writer.encoder);
    free(writer.inner_weights.at);
    free(data_path);
    return failed ? err->status : DG_OK;
}
