/* What a model's file says about itself. An OrtModelMetadata is Dougong's description, parsed. */
#include "memory.h"
#include "session.h"

#include <jansson.h>

static json_t *field(const OrtModelMetadata *metadata, const char *name)
{
    return json_object_get((const json_t *)metadata, name);
}

OrtStatus *SessionGetModelMetadata(const OrtSession *session, OrtModelMetadata **metadata)
{
    char *text;
    dg_error err;

    if (dg_session_describe(session->compiled, DG_DESCRIBE_MODEL_JSON, &text, &err) != DG_OK)
        return failure_to_run(&err);
    *metadata = (OrtModelMetadata *)json_loads(text, 0, NULL);
    dg_free(text);
    return check_allocated(*metadata);
}

void ReleaseModelMetadata(OrtModelMetadata *metadata)
{
    json_decref((json_t *)metadata);
}

static OrtStatus *give_field(const OrtModelMetadata *metadata, const char *name,
                             OrtAllocator *allocator, char **text)
{
    const char *value = json_string_value(field(metadata, name));
    return give_text(allocator, value ? value : "", text);
}

OrtStatus *ModelMetadataGetProducerName(const OrtModelMetadata *metadata, OrtAllocator *allocator,
                                        char **text)
{
    return give_field(metadata, "producer_name", allocator, text);
}

OrtStatus *ModelMetadataGetGraphName(const OrtModelMetadata *metadata, OrtAllocator *allocator,
                                     char **text)
{
    return give_field(metadata, "graph_name", allocator, text);
}

OrtStatus *ModelMetadataGetDomain(const OrtModelMetadata *metadata, OrtAllocator *allocator,
                                  char **text)
{
    return give_field(metadata, "domain", allocator, text);
}

OrtStatus *ModelMetadataGetDescription(const OrtModelMetadata *metadata, OrtAllocator *allocator,
                                       char **text)
{
    return give_field(metadata, "description", allocator, text);
}

OrtStatus *ModelMetadataGetGraphDescription(const OrtModelMetadata *metadata,
                                            OrtAllocator *allocator, char **text)
{
    return give_field(metadata, "graph_description", allocator, text);
}

OrtStatus *ModelMetadataGetVersion(const OrtModelMetadata *metadata, int64_t *version)
{
    *version = json_integer_value(field(metadata, "version"));
    return NULL;
}

OrtStatus *ModelMetadataLookupCustomMetadataMap(const OrtModelMetadata *metadata,
                                                OrtAllocator *allocator, const char *key,
                                                char **text)
{
    const char *value = json_string_value(json_object_get(field(metadata, "metadata"), key));

    *text = NULL;
    return value ? give_text(allocator, value, text) : NULL;
}

OrtStatus *ModelMetadataGetCustomMetadataMapKeys(const OrtModelMetadata *metadata,
                                                 OrtAllocator *allocator, char ***keys,
                                                 int64_t *count)
{
    json_t *custom = field(metadata, "metadata");
    char **given;
    size_t n_given = 0;
    OrtStatus *status =
        AllocatorAlloc(allocator, json_object_size(custom) * sizeof *given, (void **)&given);

    for (void *entry = json_object_iter(custom); !status && entry;
         entry = json_object_iter_next(custom, entry))
        status = give_text(allocator, json_object_iter_key(entry), &given[n_given++]);
    if (status) {
        while (n_given > 0)
            AllocatorFree(allocator, given[--n_given]);
        AllocatorFree(allocator, given);
        return status;
    }
    *keys = given;
    *count = (int64_t)n_given;
    return NULL;
}
