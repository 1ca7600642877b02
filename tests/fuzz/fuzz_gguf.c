/* A GGUF file, through its metadata, compiling and two steps. */
#include "checkpoint.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    memory_file file = open_memory_file(bytes, size);
    char *json;
    dg_error err;

    if (accepted(dg_gguf_metadata(file.path, &json, &err), &err)) {
        dg_free(json);
        use_checkpoint(file.path);
    }
    close(file.descriptor);
    return 0;
}
