#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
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

bool read_raw(const char *path, dg_array *raw)
{
    size_t size;
    dg_error err;
    uint8_t *bytes = read_file(path, &size);

    if (!bytes)
        return false;
    *raw = (dg_array){.dtype = DG_UINT8, .rank = 1, .dims = {(int64_t)size}};
    bool ok = succeeded(dg_array_allocate(raw, &err), &err);
    if (ok)
        memcpy(raw->data, bytes, size);
    free(bytes);
    return ok;
}

char *path_in(const char *folder, const char *name, const char *suffix)
{
    char *path;

    if (asprintf(&path, "%s%s%s%s", folder, has_suffix(folder, "/") ? "" : "/", name, suffix) < 0)
        path = NULL;
    return allocated(path) ? path : NULL;
}

bool make_folder(const char *path)
{
    char *made = strdup(path);
    bool ok = allocated(made);
    struct stat info;

    for (size_t i = 1; ok && i <= strlen(path); i++) {
        if (path[i] != '/' && path[i] != '\0')
            continue;
        made[i] = '\0';
        ok = mkdir(made, ACCESSPERMS) == 0 || errno == EEXIST ||
             fail("cannot make the folder \"%s\": %s", made, strerror(errno));
        made[i] = path[i];
    }
    free(made);
    return ok && ((stat(path, &info) == 0 && S_ISDIR(info.st_mode)) ||
                  fail("\"%s\" is not a folder", path));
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
