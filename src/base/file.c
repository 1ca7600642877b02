#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

dg_status dg_fail_on_file(dg_error *err, const char *action, const char *path)
{
    dg_status status = errno == ENOMEM ? DG_ERR_MEMORY : DG_ERR_IO;
    return dg_fail(err, status, "cannot %s \"%s\": %s", action, path, strerror(errno));
}

static dg_status map_descriptor(dg_mapping *mapping, int fd, const char *path, dg_error *err)
{
    struct stat info;
    if (fstat(fd, &info) != 0)
        return dg_fail_on_file(err, "read", path);
    if (!S_ISREG(info.st_mode))
        return dg_fail(err, DG_ERR_IO, "cannot read \"%s\": it is %s", path,
                       S_ISDIR(info.st_mode) ? "a folder" : "not a regular file");
    if (info.st_size == 0)
        return DG_OK;

    void *bytes = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (bytes == MAP_FAILED)
        return dg_fail_on_file(err, "map", path);
    *mapping = (dg_mapping){bytes, (size_t)info.st_size};
    return DG_OK;
}

dg_status dg_mapping_open(dg_mapping *mapping, const char *path, dg_error *err)
{
    *mapping = (dg_mapping){0};
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return dg_fail_on_file(err, "open", path);

    dg_status status = map_descriptor(mapping, fd, path, err);
    close(fd);
    return status;
}

void dg_mapping_close(dg_mapping *mapping)
{
    if (mapping->bytes)
        munmap((void *)mapping->bytes, mapping->size);
    *mapping = (dg_mapping){0};
}

void dg_mapping_drop(const void *start, size_t size)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t head = (page - (uintptr_t)start % page) % page;

    if (size >= head + page)
        madvise((char *)start + head, (size - head) / page * page, MADV_DONTNEED);
}

size_t dg_folder_length(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash - path) + 1 : 0;
}
