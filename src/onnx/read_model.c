/* The reader's entry points, and what a model says of itself. */
#include "onnx/onnx.h"
#include "onnx/outline.h"
#include "onnx/reader.h"

const char *dg_reader_label(dg_reader *reader, dg_span text)
{
    const char *label = dg_span_text(text, &reader->temporary);
    reader->has_lost_label |= !label;
    return label ? label : "?";
}

/* An absent text stays NULL. */
static bool read_text(dg_arena *arena, dg_span message, uint32_t field, const char **text)
{
    dg_span span = dg_wire_span(message, field);
    *text = span.bytes ? dg_span_text(span, arena) : NULL;
    return *text || !span.bytes;
}

static bool read_properties(dg_arena *arena, dg_span model, dg_model_info *info)
{
    dg_repeated entry = dg_wire_spans(model, MODEL_METADATA);
    size_t count = (size_t)dg_wire_count(entry);

    info->properties = dg_arena_alloc(arena, count, sizeof *info->properties);
    while (info->properties && dg_wire_next(&entry)) {
        dg_span key = dg_wire_span(entry.span, ENTRY_KEY);
        if (dg_span_is(key, DG_KEY_ACTIVATIONS))
            info->has_int8_activations = dg_span_is(dg_wire_span(entry.span, ENTRY_VALUE), "int8");
        if (dg_span_is(key, DG_KEY_SPECIALISED) || dg_span_is(key, DG_KEY_ACTIVATIONS))
            continue;
        dg_property property = {dg_span_text(key, arena),
                                dg_span_text(dg_wire_span(entry.span, ENTRY_VALUE), arena)};
        if (!property.key || !property.value)
            return false;
        info->properties[info->n_properties++] = property;
    }
    return info->properties;
}

static bool read_info(dg_arena *arena, dg_span model, dg_model_info *info)
{
    info->version = dg_wire_int(model, MODEL_VERSION);
    return read_text(arena, model, MODEL_PRODUCER_NAME, &info->producer_name) &&
           read_text(arena, model, MODEL_PRODUCER_VERSION, &info->producer_version) &&
           read_text(arena, model, MODEL_DOMAIN, &info->domain) &&
           read_text(arena, model, MODEL_DOC_STRING, &info->description) &&
           read_text(arena, dg_wire_span(model, MODEL_GRAPH), GRAPH_DOC_STRING,
                     &info->graph_description) &&
           read_properties(arena, model, info);
}

/* They are read once the inputs have their symbols. */
static bool keep_conditions(dg_model *model, dg_span message)
{
    dg_span text = dg_wire_lookup(message, MODEL_METADATA, DG_KEY_SPECIALISED);

    model->is_specialised = text.bytes;
    if (text.bytes)
        model->saved_conditions =
            dg_arena_strndup(&model->arena, (const char *)text.bytes, text.size);
    return !text.bytes || model->saved_conditions;
}

static dg_status read_model(dg_reader *reader, dg_span model)
{
    if (dg_onnx_check_model(model, reader->err))
        return reader->err->status;
    if (!dg_wire_has(model, MODEL_OPSET_IMPORT))
        return dg_fail(reader->err, DG_ERR_MODEL, "it imports no opset; it may be truncated");
    if (dg_read_opsets(reader, dg_wire_spans(model, MODEL_OPSET_IMPORT), &reader->opsets) ||
        dg_list_functions(reader, model) || dg_survey_operators(reader, model) ||
        dg_read_device_specs(reader, model))
        return reader->err->status;
    if (!read_info(&reader->model->arena, model, &reader->model->info) ||
        !keep_conditions(reader->model, model))
        return dg_out_of_memory(reader->err);

    reader->ir_version = dg_wire_int(model, MODEL_IR_VERSION);
    return dg_read_main_graph(reader, dg_wire_span(model, MODEL_GRAPH));
}

/* The tensor becomes the model's only constant. */
static dg_status read_lone_tensor(dg_reader *reader, dg_span tensor)
{
    dg_constant *constant;
    if (dg_onnx_check_tensor(tensor, reader->err) || dg_read_tensor(reader, tensor, &constant))
        return reader->err->status;
    return dg_constant_load(constant, reader->err);
}

static dg_status read_content(dg_reader *reader, dg_message_kind kind, dg_span content)
{
    return kind == DG_MODEL_MESSAGE ? read_model(reader, content)
                                    : read_lone_tensor(reader, content);
}

static dg_status read_file(dg_reader *reader, dg_message_kind kind)
{
    if (dg_model_open_file(reader->model, reader->path, &reader->file, reader->err) ||
        dg_outline_read(reader->file, kind, &reader->outline, reader->err))
        return reader->err->status;

    dg_status status = read_content(reader, kind, reader->outline);
    if (status)
        dg_fail_within(reader->err, "\"%s\"", reader->path);
    dg_outline_free(reader->outline);
    return dg_model_check_files(reader->model, status, reader->err);
}

/* Reads the file at `path`, or `bytes` if that is NULL, into a new model. */
static dg_status read_new_model(const char *path, dg_span bytes, dg_message_kind kind,
                                int64_t memory_limit, const dg_overrides *overrides,
                                dg_model **model, dg_error *err)
{
    static const dg_overrides none;
    dg_reader reader = {dg_model_create(), err, path, .overrides = overrides ? overrides : &none};
    *model = NULL;
    if (!reader.model)
        return dg_out_of_memory(err);

    reader.model->budget.limit = memory_limit;
    dg_status status = path ? read_file(&reader, kind) : read_content(&reader, kind, bytes);
    if (reader.has_lost_label || dg_symbols_lost_a_dim(reader.model->symbols))
        status = dg_out_of_memory(err);
    dg_budget_explain(&reader.model->budget, status, err);
    dg_map_free(&reader.data_files);
    dg_map_free(&reader.functions);
    dg_map_free(&reader.function_tensors);
    dg_arena_free(&reader.temporary);
    if (status)
        dg_model_free(reader.model);
    else
        *model = reader.model;
    return status;
}

dg_status dg_onnx_read_file(const char *path, int64_t memory_limit, const dg_overrides *overrides,
                            dg_model **model, dg_error *err)
{
    return read_new_model(path, (dg_span){0}, DG_MODEL_MESSAGE, memory_limit, overrides, model,
                          err);
}

dg_status dg_onnx_read_bytes(const void *bytes, size_t size, int64_t memory_limit,
                             const dg_overrides *overrides, dg_model **model, dg_error *err)
{
    return read_new_model(NULL, (dg_span){bytes, size}, DG_MODEL_MESSAGE, memory_limit, overrides,
                          model, err);
}

dg_status dg_onnx_read_tensor_file(const char *path, dg_tensor *tensor, dg_error *err)
{
    dg_model *model;
    dg_status status = read_new_model(path, (dg_span){0}, DG_TENSOR_MESSAGE, dg_cpu_memory_bytes(),
                                      NULL, &model, err);
    if (!model)
        return status;

    *tensor = model->constants->tensor;
    model->constants->tensor.data = NULL;
    dg_model_free(model);
    return DG_OK;
}
