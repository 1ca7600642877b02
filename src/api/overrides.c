/* The options that replace parts of an ONNX file. */
#include "api/descriptor.h"
#include "api/options.h"
#include "graph/source.h"

/* Copies the name and the entry. */
static dg_status put(dg_options *options, dg_map *map, const char *name, const void *entry,
                     size_t size, dg_error *err)
{
    if (!name)
        return dg_fail(err, DG_ERR_ARGUMENT, "an override has no name");

    const char *key = dg_arena_printf(&options->texts, "%s", name);
    void *copy = dg_arena_copy(&options->texts, entry, 1, size);
    return key && copy && dg_map_put_name(map, key, copy) ? DG_OK : dg_out_of_memory(err);
}

dg_status dg_options_override_initializer(dg_options *options, const dg_array *array, dg_error *err)
{
    dg_tensor tensor = {.data = array->data};

    if (dg_checked_type(array->dtype, array->rank, array->dims, &tensor.type, err) != DG_OK)
        return err->status;
    if (!tensor.data && dg_type_count(&tensor.type) > 0)
        return dg_fail(err, DG_ERR_ARGUMENT, "an initializer's data is NULL");
    return put(options, &options->overrides.initializers, array->name, &tensor, sizeof tensor, err);
}

dg_status dg_options_override_data_file(dg_options *options, const char *location,
                                        const void *bytes, size_t size, dg_error *err)
{
    dg_source source = {bytes, .size = size};

    if (!bytes)
        return dg_fail(err, DG_ERR_ARGUMENT, "a data file's bytes are NULL");
    return put(options, &options->overrides.data_files, location, &source, sizeof source, err);
}

dg_status dg_options_override_data_folder(dg_options *options, const char *folder, dg_error *err)
{
    const char *copy = dg_arena_printf(&options->texts, "%s/", *folder ? folder : ".");

    if (!copy)
        return dg_out_of_memory(err);
    options->overrides.data_folder = copy;
    return DG_OK;
}

dg_status dg_options_override_dim(dg_options *options, const char *name, bool is_denotation,
                                  int64_t size, dg_error *err)
{
    dg_overrides *overrides = &options->overrides;

    if (size < 0 || size > DG_MAX_ELEMENTS)
        return dg_fail(err, DG_ERR_ARGUMENT, "dim \"%s\" cannot be %" PRId64, name, size);
    return put(options, is_denotation ? &overrides->denoted_dims : &overrides->named_dims, name,
               &size, sizeof size, err);
}
