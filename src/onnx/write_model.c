/* One pass over a model, from its own fields down. */
#include "onnx/conditions.h"
#include "onnx/writer.h"

#include <stdlib.h>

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

static void write_opset(dg_encoder *encoder, uint32_t field, const char *domain, int version)
{
    size_t import = dg_encode_begin(encoder, field);
    dg_encode_text(encoder, OPSET_DOMAIN, domain);
    dg_encode_int(encoder, OPSET_VERSION, version);
    dg_encode_end(encoder, import);
}

void dg_write_opsets(dg_writer *writer, uint32_t field)
{
    dg_encoder *encoder = &writer->encoder;

    if (writer->uses_dougong_domain)
        write_opset(encoder, field, DG_DOMAIN_DOUGONG, DOUGONG_OPSET);
    if (writer->uses_microsoft_domain)
        write_opset(encoder, field, DG_DOMAIN_MICROSOFT, MICROSOFT_OPSET);
    if (writer->functions.count > 0 && field == MODEL_OPSET_IMPORT)
        write_opset(encoder, field, DG_DOMAIN_USER, writer->functions.at[0]->op.since_opset);
    write_opset(encoder, field, DG_DOMAIN_ONNX, writer->opset);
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
    if (info->has_int8_activations)
        dg_encode_entry(encoder, MODEL_METADATA, DG_KEY_ACTIVATIONS, "int8");
}

static void write_conditions(dg_encoder *encoder, const dg_graph *graph)
{
    char *text = dg_write_conditions(graph);

    if (text)
        dg_encode_entry(encoder, MODEL_METADATA, DG_KEY_SPECIALISED, text);
    else
        encoder->out_of_memory = true;
    free(text);
}

dg_status dg_write_model(dg_writer *writer, FILE *file, dg_error *err)
{
    dg_encoder *encoder = &writer->encoder;

    dg_encoder_restart(encoder, file);
    writer->data_size = 0;
    dg_encode_int(
        encoder, MODEL_IR_VERSION,
        dg_max(ir_version_of(writer->opset), writer->sharding ? MULTI_DEVICE_IR_VERSION : 0));
    write_info(encoder, &writer->model->info);
    if (writer->model->is_specialised || writer->model->device_graph)
        write_conditions(encoder, dg_saved_graph(writer->model));
    if (writer->sharding)
        dg_write_device_configuration(writer);
    dg_write_main_graph(writer);
    for (size_t i = 0; i < writer->functions.count; i++)
        dg_write_function(writer, writer->functions.at[i]);
    /* These come last, so a file that is cut short anywhere is refused. */
    dg_write_opsets(writer, MODEL_OPSET_IMPORT);

    dg_map_free(&writer->value_names);
    dg_map_free(&writer->node_names);
    dg_map_free(&writer->weight_names);
    writer->inner_weights.count = 0;
    dg_arena_free(&writer->arena);
    return encoder->out_of_memory ? dg_out_of_memory(err) : DG_OK;
}

dg_writer dg_writer_make(const dg_model *model, const dg_sharding_plan *sharding,
                         const dg_machine *machine)
{
    /* A node may use a form that the file's own opset was the first to allow. */
    int opset = (int)dg_max(OLDEST_WRITTEN_OPSET, model->info.opset);
    return (dg_writer){model, machine, sharding, .opset = opset};
}

void dg_writer_free(dg_writer *writer)
{
    dg_encoder_free(&writer->encoder);
    free(writer->inner_weights.at);
    free(writer->functions.at);
}
