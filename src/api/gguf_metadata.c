#include "api/options.h"
#include "import/gguf.h"

#include <stdlib.h>

dg_status dg_gguf_metadata(const char *path, char **json, dg_error *err)
{
    dg_checkpoint checkpoint;
    dg_gguf gguf = {0};
    dg_model *model;

    *json = NULL;
    if (dg_checkpoint_begin(&checkpoint, path, dg_options_memory_limit(NULL), err)) {
        dg_gguf_read_header(&checkpoint, path, &gguf);
        const json_t *metadata = dg_gguf_json(&checkpoint, &gguf);
        *json = dg_checkpoint_ok(&checkpoint) ? json_dumps(metadata, JSON_COMPACT) : NULL;
        dg_checkpoint_require_memory(&checkpoint, *json);
    }
    dg_gguf_free(&gguf);

    dg_status status = dg_checkpoint_end(&checkpoint, &model);
    dg_model_free(model);
    if (status != DG_OK) {
        free(*json);
        *json = NULL;
    }
    return status;
}
