/* A GGUF file, through its metadata, compiling and two steps. */
#include "checkpoint.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    int file = memfd_create("model", 0);
    ssize_t written = write(file, bytes, size);
    char path[32], *json;
    dg_error err;

    assert(written == (ssize_t)size);
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    if (accepted(dg_gguf_metadata(path, &json, &err), &err)) {
        dg_free(json);
        use_checkpoint(path);
    }
    close(file);
    return 0;
}
