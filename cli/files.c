#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool has_suffix(const char *path, const char *suffix)
{
    size_t length = strlen(path);
    return length >= strlen(suffix) && strcmp(path + length - strlen(suffix), suffix) == 0;
}

uint8_t *read_file(const char *path, size_t *size)
{
    void *bytes;
    dg_error err;

    return succeeded(dg_read_file(path, &bytes, size, &err), &err) ? bytes : NULL;
}

static bool refuse_to_write(const char *path, const char *reason)
{
    return fail("cannot write \"%s\": %s", path, reason);
}

bool check_writable(const char *path)
{
    struct stat info;
    if (!path)
        return true;

    bool exists = stat(path, &info) == 0;
    if (!exists && errno != ENOENT)
        return refuse_to_write(path, strerror(errno));
    if (exists && !S_ISREG(info.st_mode))
        return refuse_to_write(path, S_ISDIR(info.st_mode) ? "it is a folder"
                                                           : "it is not a regular file");

    /* A file is replaced through its folder, which for a link is that of its target. */
    char *real = exists ? realpath(path, NULL) : strdup(path);
    bool ok = (real && faccessat(AT_FDCWD, dirname(real), W_OK | X_OK, AT_EACCESS) == 0) ||
              refuse_to_write(path, strerror(errno));
    free(real);
    return ok;
}
