#include "files.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

bool has_suffix(const char *path, const char *suffix)
{
    size_t length = strlen(path);
    return length >= strlen(suffix) && strcmp(path + length - strlen(suffix), suffix) == 0;
}

static bool read_stream(const char *path, FILE *stream, uint8_t **bytes, size_t *size)
{
    struct stat status;
    if (fstat(fileno(stream), &status) != 0 || !S_ISREG(status.st_mode))
        return fail("cannot read %s: it is not a regular file", path);

    *bytes = malloc((size_t)status.st_size + 1);
    if (!allocated(*bytes))
        return false;
    *size = fread(*bytes, 1, (size_t)status.st_size, stream);
    return !ferror(stream) || fail("cannot read %s: %s", path, strerror(errno));
}

uint8_t *read_file(const char *path, size_t *size)
{
    FILE *stream = fopen(path, "rb");
    uint8_t *bytes = NULL;

    if (!stream) {
        tell_error("cannot read %s: %s", path, strerror(errno));
        return NULL;
    }
    if (!read_stream(path, stream, &bytes, size)) {
        free(bytes);
        bytes = NULL;
    }
    fclose(stream);
    return bytes;
}
