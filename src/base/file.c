#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
enum { READ_FLAGS = O_RDONLY | O_CLOEXEC | O_NONBLOCK };
enum { HAS_CHANGED = -1, MILLISECOND = 1000000, LONGEST_TICK_MS = 10 };

dg_status dg_fail_on_file(dg_error *err, const char *action, const char *path)
{
    dg_status status = errno == ENOMEM ? DG_ERR_MEMORY : DG_ERR_IO;
    return dg_fail(err, status, "cannot %s \"%s\": %s", action, path, strerror(errno));
}

size_t dg_folder_length(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash - path) + 1 : 0;
}

/* ---- Noticing a change ---- */

static double ms_between(struct timespec from, struct timespec to)
{
    return ((double)to.tv_sec - (double)from.tv_sec) * 1000 +
           (double)(to.tv_nsec - from.tv_nsec) / MILLISECOND;
}

static bool is_this_tick(struct timespec time)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    return ms_between(now, time) >= 0 && ms_between(now, time) <= LONGEST_TICK_MS;
}

/* Lets those writes pass that would leave the file's times as they are: any in the same tick of the
 * clock as the last, and one that is under way, since a write sets the times as it starts. */
static void await_unstamped_writes(const dg_file *file)
{
    while (is_this_tick(file->opened.st_ctim))
        nanosleep(&(struct timespec){.tv_nsec = MILLISECOND / 2}, NULL);
    lseek(file->fd, 0, SEEK_DATA); /* unlike a read, this waits for the writer's lock */
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool is_at_its_path(const dg_file *file)
{
    struct stat named;
    return stat(file->path, &named) == 0 && is_same_file(&named, &file->opened);
}

/* Whether the file has new links, permissions or owners, or another name. */
static bool is_relabelled(const dg_file *file, const struct stat *now)
{
    const struct stat *then = &file->opened;

    return now->st_nlink != then->st_nlink || now->st_mode != then->st_mode ||
           now->st_uid != then->st_uid || now->st_gid != then->st_gid || !is_at_its_path(file);
}

/* A writer may put the modification time back, as `cp -p` does, but not the change time. */
static bool has_changed(const dg_file *file, const struct stat *now)
{
    const struct stat *then = &file->opened;

    return !is_same_file(then, now) || now->st_size != then->st_size ||
           ms_between(then->st_mtim, now->st_mtim) != 0 ||
           (ms_between(then->st_ctim, now->st_ctim) != 0 && !is_relabelled(file, now));
}

static dg_status refuse_changed(const dg_file *file, dg_error *err)
{
    return dg_fail(err, DG_ERR_IO, "\"%s\" changed while it was being read", file->path);
}

dg_status dg_file_check_path(const dg_file *file, dg_error *err)
{
    return is_at_its_path(file) ? DG_OK : refuse_changed(file, err);
}

dg_status dg_file_check(const dg_file *file, dg_error *err)
{
    struct stat now;
    int failure = file->failure;

    if ((file->fd < 0 ? stat(file->path, &now) : fstat(file->fd, &now)) != 0)
        return dg_fail_on_file(err, "read", file->path);
    if (failure == HAS_CHANGED || has_changed(file, &now))
        return refuse_changed(file, err);
    if (!failure)
        return DG_OK;
    errno = failure;
    return dg_fail_on_file(err, "read", file->path);
}

/* ---- Reading ---- */

static dg_status examine(dg_file *file, dg_error *err)
{
    if (fstat(file->fd, &file->opened) != 0)
        return dg_fail_on_file(err, "read", file->path);
    if (!S_ISREG(file->opened.st_mode))
        return dg_fail(err, DG_ERR_IO, "cannot read \"%s\": it is %s", file->path,
                       S_ISDIR(file->opened.st_mode) ? "a folder" : "not a regular file");
    file->size = (size_t)file->opened.st_size;
    await_unstamped_writes(file);
    return DG_OK;
}

dg_status dg_file_open(dg_file *file, const char *path, dg_error *err)
{
    *file = (dg_file){.path = path, .fd = open(path, READ_FLAGS)};
    dg_status status = file->fd < 0 ? dg_fail_on_file(err, "open", path) : examine(file, err);
    if (status != DG_OK)
        dg_file_close(file);
    return status;
}

void dg_file_close(dg_file *file)
{
    if (file->fd >= 0)
        close(file->fd);
    file->fd = -1;
}

/* These two give a value for dg_file's `failure`. */
static int read_fully(int fd, size_t offset, size_t size, char *to)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(fd, to + done, size - done, (off_t)(offset + done));
        if (count > 0)
            done += (size_t)count;
        else if (count == 0 || errno != EINTR)
            return count == 0 ? HAS_CHANGED : errno;
    }
    return 0;
}

static int read_by_path(const dg_file *file, size_t offset, size_t size, char *to)
{
    struct stat now;
    int fd = open(file->path, READ_FLAGS);
    if (fd < 0)
        return errno;

    bool is_same = fstat(fd, &now) == 0 && is_same_file(&file->opened, &now);
    int failure = is_same ? read_fully(fd, offset, size, to) : HAS_CHANGED;
    close(fd);
    return failure;
}

void dg_file_read(dg_file *file, size_t offset, size_t size, void *to)
{
    int failure = file->fd < 0 ? read_by_path(file, offset, size, to)
                               : read_fully(file->fd, offset, size, to);
    if (failure) {
        file->failure = failure;
        memset(to, 0, size);
    }
}

dg_status dg_file_read_whole(const char *path, void **bytes, size_t *size, dg_error *err)
{
    dg_file file;

    *bytes = NULL;
    if (dg_file_open(&file, path, err) != DG_OK)
        return err->status;

    void *content = malloc(file.size + 1);
    if (content)
        dg_file_read(&file, 0, file.size, content);
    dg_status status = content ? dg_file_check(&file, err) : dg_out_of_memory(err);
    dg_file_close(&file);
    if (status != DG_OK) {
        free(content);
        return status;
    }
    *bytes = content;
    *size = file.size;
    return DG_OK;
}
