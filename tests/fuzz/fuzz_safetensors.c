/* A Hugging Face folder, through compiling and two steps. The input is its files, with a zero byte
 * after each of the first two. */
#include "checkpoint.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define FOLDER "folder"

static void write_file(const char *path, const uint8_t *bytes, size_t size)
{
    remove(path); /* on ext4, overwriting would wait for the disk */
    FILE *file = fopen(path, "wb");

    assert(file);
    fwrite(bytes, 1, size, file);
    fclose(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static const char *const texts[] = {FOLDER "/config.json",
                                        FOLDER "/model.safetensors.index.json"};

    mkdir(FOLDER, S_IRWXU);
    for (int i = 0; i < 2; i++) {
        size_t length = strnlen((const char *)bytes, size);
        size_t used = length + (length < size);

        write_file(texts[i], bytes, length);
        bytes += used;
        size -= used;
    }
    write_file(FOLDER "/shard", bytes, size);
    use_checkpoint(FOLDER);
    return 0;
}
