#include "overrides.h"

#include "options.h"
#include "value.h"

#include <stdlib.h>
#include <string.h>

struct override {
    enum { NAMED_DIM, DENOTED_DIM, INITIALIZER, DATA_FILE } kind;
    const char *name;
    int64_t size;          /* of a dim or a file */
    const OrtValue *value; /* of an initializer */
    const void *bytes;     /* of a file; they stay the caller's */
};

/* The list has its own name and its own reference to the value. */
static OrtStatus *add(struct overrides *overrides, struct override entry)
{
    if (!entry.name || (entry.kind == INITIALIZER && !entry.value))
        return fail(ORT_INVALID_ARGUMENT, "an override needs a name and a value");

    struct override *grown = reallocarray(overrides->at, overrides->count + 1, sizeof *grown);
    if (grown)
        overrides->at = grown;
    if (!grown || !(entry.name = strdup(entry.name)))
        return out_of_memory();
    share_value(entry.value);
    grown[overrides->count++] = entry;
    return NULL;
}

OrtStatus *copy_overrides(struct overrides *overrides, const struct overrides *from)
{
    OrtStatus *status = NULL;

    for (size_t i = 0; !status && i < from->count; i++)
        status = add(overrides, from->at[i]);
    return status;
}

void free_overrides(struct overrides *overrides)
{
    for (size_t i = 0; i < overrides->count; i++) {
        free((char *)overrides->at[i].name);
        ReleaseValue((OrtValue *)overrides->at[i].value);
    }
    free(overrides->at);
}

static dg_status apply(const struct override *entry, dg_options *options, dg_error *err)
{
    if (entry->kind == INITIALIZER) {
        dg_array array = entry->value->array;
        array.name = entry->name;
        return dg_options_override_initializer(options, &array, err);
    }
    if (entry->kind == DATA_FILE)
        return dg_options_override_data_file(options, entry->name, entry->bytes,
                                             (size_t)entry->size, err);
    return dg_options_override_dim(options, entry->name, entry->kind == DENOTED_DIM, entry->size,
                                   err);
}

dg_status apply_overrides(const struct overrides *overrides, dg_options *options, dg_error *err)
{
    for (size_t i = 0; i < overrides->count; i++) {
        if (apply(&overrides->at[i], options, err) != DG_OK)
            return err->status;
    }
    return DG_OK;
}

OrtStatus *AddFreeDimensionOverrideByName(OrtSessionOptions *options, const char *name,
                                          int64_t size)
{
    return add(&options->overrides, (struct override){NAMED_DIM, name, size});
}

OrtStatus *AddFreeDimensionOverride(OrtSessionOptions *options, const char *denotation,
                                    int64_t size)
{
    return add(&options->overrides, (struct override){DENOTED_DIM, denotation, size});
}

OrtStatus *AddInitializer(OrtSessionOptions *options, const char *name, const OrtValue *value)
{
    return add(&options->overrides, (struct override){INITIALIZER, name, .value = value});
}

OrtStatus *AddExternalInitializers(OrtSessionOptions *options, const char *const *names,
                                   const OrtValue *const *values, size_t count)
{
    OrtStatus *status = NULL;

    for (size_t i = 0; !status && i < count; i++)
        status = AddInitializer(options, names[i], values[i]);
    return status;
}

OrtStatus *AddExternalInitializersFromFilesInMemory(OrtSessionOptions *options,
                                                    const char *const *names, char *const *files,
                                                    const size_t *sizes, size_t count)
{
    OrtStatus *status = NULL;

    for (size_t i = 0; !status && i < count; i++)
        status = add(&options->overrides,
                     (struct override){DATA_FILE, names[i], (int64_t)sizes[i], .bytes = files[i]});
    return status;
}
