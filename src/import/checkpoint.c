#include "import/checkpoint.h"

#include "onnx/reader.h"

#include <stdlib.h>

bool dg_checkpoint_begin(dg_checkpoint *checkpoint, const char *path, int64_t memory_limit,
                         dg_error *err)
{
    *checkpoint = (dg_checkpoint){path, dg_model_create(), err};
    if (checkpoint->model)
        checkpoint->model->budget.limit = memory_limit;
    return dg_checkpoint_require_memory(checkpoint, checkpoint->model);
}

dg_status dg_checkpoint_end(dg_checkpoint *checkpoint, dg_model **model)
{
    dg_model *made = checkpoint->model;
    dg_error *err = checkpoint->err;

    if (made)
        dg_checkpoint_require_memory(checkpoint, !dg_symbols_lost_a_dim(made->symbols));
    dg_status status = checkpoint->status;
    if (status != DG_OK && !strstr(err->message, checkpoint->path))
        dg_fail_within(err, "\"%s\"", checkpoint->path);
    if (made)
        status = dg_budget_explain(&made->budget, dg_model_check_files(made, status, err), err);

    for (size_t i = 0; i < checkpoint->documents.count; i++)
        json_decref(checkpoint->documents.at[i]);
    free(checkpoint->documents.at);
    free(checkpoint->tensors.at);
    dg_map_free(&checkpoint->by_name);
    dg_arena_free(&checkpoint->temporary);
    if (status != DG_OK)
        dg_model_free(made);
    *model = status == DG_OK ? made : NULL;
    return status;
}

void dg_checkpoint_fail(dg_checkpoint *checkpoint, dg_status status, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    if (dg_checkpoint_ok(checkpoint))
        checkpoint->status = dg_vfail(checkpoint->err, status, format, args);
    va_end(args);
}

void *dg_checkpoint_alloc(dg_checkpoint *checkpoint, size_t count, size_t size)
{
    if (!dg_checkpoint_ok(checkpoint))
        return NULL;
    void *memory = dg_arena_alloc(&checkpoint->temporary, count, size);
    dg_checkpoint_require_memory(checkpoint, memory);
    return memory;
}

const char *dg_checkpoint_printf(dg_checkpoint *checkpoint, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    const char *text = dg_arena_vprintf(&checkpoint->temporary, format, args);
    va_end(args);
    dg_checkpoint_require_memory(checkpoint, text);
    return text ? text : "";
}

json_t *dg_checkpoint_keep(dg_checkpoint *checkpoint, json_t *json)
{
    if (json && DG_LIST_PUSH(&checkpoint->documents, json))
        return json;
    dg_checkpoint_require_memory(checkpoint, false);
    json_decref(json);
    return NULL;
}

/* ---- Files ---- */

const char *dg_folder_path(dg_checkpoint *checkpoint, const char *name)
{
    bool has_slash = dg_folder_length(checkpoint->path) == strlen(checkpoint->path);
    return dg_checkpoint_printf(checkpoint, "%s%s%s", checkpoint->path, has_slash ? "" : "/", name);
}

bool dg_folder_has(dg_checkpoint *checkpoint, const char *name)
{
    struct stat status; /* a broken link counts, so that opening it names it */
    return lstat(dg_folder_path(checkpoint, name), &status) == 0;
}

dg_file *dg_checkpoint_open(dg_checkpoint *checkpoint, const char *path)
{
    dg_file *file = NULL;

    if (dg_checkpoint_ok(checkpoint))
        checkpoint->status = dg_model_open_file(checkpoint->model, path, &file, checkpoint->err);
    return dg_checkpoint_ok(checkpoint) ? file : NULL;
}

void dg_refuse_file(dg_checkpoint *checkpoint, dg_file *file, const char *format_name)
{
    const char *other = dg_onnx_recognise_file(file);

    dg_checkpoint_fail(checkpoint, DG_ERR_MODEL, "not a %s file%s%s", format_name,
                       other ? ": it is " : "", other ? other : "");
}

void dg_blame_file(dg_checkpoint *checkpoint, const dg_file *file)
{
    if (!dg_checkpoint_ok(checkpoint) && strcmp(file->path, checkpoint->path) != 0)
        dg_fail_within(checkpoint->err, "\"%s\"", file->path);
}

/* ---- Tensors ---- */

static dg_status measure(dg_stored *tensor, dg_error *err)
{
    const dg_type *type = &tensor->type;
    const dg_quant_type *quant = tensor->quant;
    dg_source *source = &tensor->source;

    for (int axis = 0; axis < type->rank; axis++) {
        if (type->dims[axis] < 0)
            return dg_fail(err, DG_ERR_MODEL, "it has a dim of %" PRId64, type->dims[axis]);
    }
    if (dg_type_check_size(type, err) != DG_OK)
        return err->status;
    if (quant && (type->rank == 0 || type->dims[type->rank - 1] % quant->elements != 0))
        return dg_fail(err, DG_ERR_MODEL, "its shape is %s, but %s has blocks of %d",
                       dg_shape_text(NULL, type).text, quant->name, quant->elements);

    source->size = quant ? (size_t)(dg_type_count(type) / quant->elements * quant->bytes)
                         : dg_type_bytes(type);
    if (source->file &&
        (source->offset > source->file->size || source->size > source->file->size - source->offset))
        return dg_fail(err, DG_ERR_MODEL,
                       "its %zu bytes start at byte %zu, but the file is truncated: it has %zu",
                       source->size, source->offset, source->file->size);
    return DG_OK;
}

const dg_stored *dg_add_stored(dg_checkpoint *checkpoint, const dg_stored *tensor)
{
    if (dg_find_stored(checkpoint, tensor->name))
        dg_checkpoint_fail(checkpoint, DG_ERR_MODEL, "tensor \"%s\" is there twice", tensor->name);
    if (checkpoint->tensors.count == DG_MOST_TENSORS)
        dg_checkpoint_fail(checkpoint, DG_ERR_UNSUPPORTED, "it has more than %d tensors",
                           DG_MOST_TENSORS);
    dg_stored *copy = dg_checkpoint_alloc(checkpoint, 1, sizeof *copy);
    if (!copy)
        return NULL;

    *copy = *tensor;
    if (measure(copy, checkpoint->err) != DG_OK) {
        checkpoint->status = dg_fail_within(checkpoint->err, "tensor \"%s\"", tensor->name);
        return NULL;
    }
    copy->name = dg_checkpoint_printf(checkpoint, "%s", tensor->name);
    dg_checkpoint_require_memory(checkpoint,
                                 DG_LIST_PUSH(&checkpoint->tensors, copy) &&
                                     dg_map_put_name(&checkpoint->by_name, copy->name, copy));
    return dg_checkpoint_ok(checkpoint) ? copy : NULL;
}

static int by_place(const void *a, const void *b)
{
    const dg_source *x = &(*(dg_stored *const *)a)->source, *y = &(*(dg_stored *const *)b)->source;

    if (x->offset != y->offset)
        return x->offset < y->offset ? -1 : 1;
    return (x->size > y->size) - (x->size < y->size);
}

void dg_refuse_overlaps(dg_checkpoint *checkpoint, size_t first)
{
    size_t count = checkpoint->tensors.count - first;
    if (count < 2)
        return;

    dg_stored **tensors = checkpoint->tensors.at + first;
    qsort(tensors, count, sizeof(dg_stored *), by_place);
    for (size_t i = 1; i < count; i++) {
        if (tensors[i - 1]->source.offset + tensors[i - 1]->source.size > tensors[i]->source.offset)
            dg_checkpoint_fail(checkpoint, DG_ERR_MODEL, "tensors \"%s\" and \"%s\" overlap",
                               tensors[i - 1]->name, tensors[i]->name);
    }
}

dg_stored *dg_find_stored(const dg_checkpoint *checkpoint, const char *name)
{
    return dg_map_get_name(&checkpoint->by_name, name);
}

static dg_dim dim_from_end(const dg_type *type, int distance)
{
    return distance <= type->rank ? type->dims[type->rank - distance] : 1;
}

const dg_stored *dg_take_stored(dg_checkpoint *checkpoint, const char *name, const dg_type *shape)
{
    dg_stored *tensor = dg_find_stored(checkpoint, name);
    if (!tensor) {
        dg_checkpoint_fail(checkpoint, DG_ERR_MODEL, "tensor \"%s\" is missing", name);
        return NULL;
    }

    for (int distance = 1; distance <= DG_MAX_RANK; distance++) {
        if (dim_from_end(&tensor->type, distance) != dim_from_end(shape, distance))
            dg_checkpoint_fail(checkpoint, DG_ERR_MODEL,
                               "tensor \"%s\" has shape %s, but the model's settings call for %s",
                               name, dg_shape_text(NULL, &tensor->type).text,
                               dg_shape_text(NULL, shape).text);
    }
    tensor->is_taken = true;
    return dg_checkpoint_ok(checkpoint) ? tensor : NULL;
}
