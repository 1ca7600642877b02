/* What the harnesses share, and libFuzzer's interface. */
#ifndef DG_TESTS_FUZZ_H
#define DG_TESTS_FUZZ_H

#include "dougong/dougong.h"

#include <assert.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

/* seeds.py writes it into the folder in which the fuzzers run. */
#define SMALL_MODEL "model.onnx"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t most_size, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t most_size);

/* Any input may be refused, but with a message, and never as a fault of Dougong's own. */
static inline bool accepted(dg_status status, const dg_error *err)
{
    assert(status == DG_OK || (status == err->status && err->message[0]));
    assert(status != DG_ERR_INTERNAL);
    return status == DG_OK;
}

typedef struct memory_file {
    int descriptor; /* for the caller to close */
    char path[32];
} memory_file;

static inline memory_file open_memory_file(const uint8_t *bytes, size_t size)
{
    memory_file file = {memfd_create("input", 0)};
    ssize_t written = write(file.descriptor, bytes, size);

    assert(written == (ssize_t)size);
    snprintf(file.path, sizeof file.path, "/proc/self/fd/%d", file.descriptor);
    return file;
}

/* One thread keeps the coverage of an input the same each time. */
static inline dg_options *create_options(void)
{
    dg_options *options = dg_options_create();
    dg_error err;

    assert(options);
    dg_options_set_threads(options, 1, &err);
    dg_options_set(options, "memory_limit", "4194304", &err);
    return options;
}

#endif
