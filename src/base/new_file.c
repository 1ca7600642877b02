#include "base/new_file.h"

#include "base/file.h"
#include "base/random.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_LINKS = 40 }; /* as Linux has it */

dg_file_tag dg_file_tag_make(void)
{
    dg_file_tag tag;

    snprintf(tag.text, sizeof tag.text, "%016" PRIx64, dg_entropy());
    return tag;
}

/* Makes `path` lead to `name`, as seen from the folder that it lies in. */
static bool replace_name(char path[PATH_MAX], const char *name)
{
    size_t kept = name[0] == '/' ? 0 : dg_folder_length(path);

    if (kept + strlen(name) >= PATH_MAX) {
        errno = ENAMETOOLONG;
        return false;
    }
    memcpy(path + kept, name, strlen(name) + 1);
    return true;
}

/* realpath would not do: the file that a link leads to need not exist yet. */
static bool follow_links(char path[PATH_MAX])
{
    char target[PATH_MAX];

    for (int i = 0; i < MOST_LINKS; i++) {
        ssize_t length = readlink(path, target, sizeof target - 1);
        if (length < 0)
            return true;
        target[length] = '\0';
        if (!replace_name(path, target))
            return false;
    }
    errno = ELOOP;
    return false;
}

static bool choose_paths(dg_new_file *file)
{
    char name[NAME_MAX];

    snprintf(name, sizeof name, "dougong-%s.tmp", dg_file_tag_make().text);
    if (!replace_name(file->final_path, file->path) || !follow_links(file->final_path))
        return false;
    memcpy(file->temporary_path, file->final_path, PATH_MAX);
    return replace_name(file->temporary_path, name);
}

void dg_new_file_imitate(dg_new_file *file, const char *other)
{
    int fd = fileno(file->stream);
    struct stat info;

    if (stat(other, &info) != 0)
        return;
    /* What the old file's group was allowed is not for another group. */
    if (fchown(fd, info.st_uid, info.st_gid) != 0 && fchown(fd, (uid_t)-1, info.st_gid) != 0)
        info.st_mode &= ~(mode_t)S_IRWXG | (info.st_mode & S_IRWXO) << 3;
    fchmod(fd, info.st_mode & ACCESSPERMS); /* some file systems have no permissions */
}

static void hold_signals(dg_new_file *file)
{
    static const int endings[] = {SIGHUP, SIGINT, SIGTERM};
    sigset_t blocked;

    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    for (size_t i = 0; i < DG_COUNT(endings); i++) {
        if (!sigismember(&blocked, endings[i]))
            sigaddset(&file->held, endings[i]);
    }
    pthread_sigmask(SIG_BLOCK, &file->held, NULL);
}

static dg_text path_of_descriptor(int fd)
{
    dg_text path = {""};
    dg_text_append(&path, "/proc/self/fd/%d", fd);
    return path;
}

/* -1 if the file system has no such files, or there is no /proc to give it a name through. */
static int create_unnamed(const dg_new_file *file, mode_t mode)
{
    char folder[PATH_MAX];

    memcpy(folder, file->final_path, PATH_MAX);
    int fd = replace_name(folder, ".") ? open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, mode) : -1;
    if (fd < 0 || access(path_of_descriptor(fd).text, F_OK) == 0)
        return fd;
    close(fd);
    return -1;
}

static int create(dg_new_file *file, mode_t mode)
{
    int fd = create_unnamed(file, mode);
    if (fd >= 0)
        return fd;

    hold_signals(file);
    /* mkstemp would ignore the umask. */
    fd = open(file->temporary_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    file->is_named = fd >= 0;
    return fd;
}

static bool give_temporary_name(dg_new_file *file)
{
    hold_signals(file);
    file->is_named = linkat(AT_FDCWD, path_of_descriptor(fileno(file->stream)).text, AT_FDCWD,
                            file->temporary_path, AT_SYMLINK_FOLLOW) == 0;
    return file->is_named;
}

dg_status dg_new_file_open(dg_new_file *file, const char *path, dg_error *err)
{
    struct stat info;
    bool exists = stat(path, &info) == 0;

    *file = (dg_new_file){.path = path};
    if (!exists && errno != ENOENT)
        return dg_fail_on_file(err, "write", path);
    /* Renaming would put a plain file in the place of a pipe or a device. */
    if (exists && !S_ISREG(info.st_mode))
        return dg_fail(err, DG_ERR_IO, "cannot write \"%s\": it is %s", path,
                       S_ISDIR(info.st_mode) ? "a folder" : "not a regular file");
    if (!choose_paths(file))
        return dg_fail_on_file(err, "write", path);

    int fd = create(file, exists ? S_IRUSR | S_IWUSR : DEFFILEMODE);
    file->stream = fd < 0 ? NULL : fdopen(fd, "wb");
    if (file->stream) {
        dg_new_file_imitate(file, path);
        return DG_OK;
    }

    dg_status status = fd < 0 ? dg_fail_on_file(err, "write", path) : dg_out_of_memory(err);
    if (fd >= 0)
        close(fd);
    dg_new_file_discard(file);
    return status;
}

dg_status dg_new_file_sync(dg_new_file *file, dg_error *err)
{
    bool is_written =
        fflush(file->stream) == 0 && !ferror(file->stream) && fsync(fileno(file->stream)) == 0;
    return is_written ? DG_OK : dg_fail_on_file(err, "write", file->path);
}

dg_status dg_new_file_commit(dg_new_file *file, dg_error *err)
{
    dg_status status = dg_new_file_sync(file, err);

    /* A link cannot replace a file, so even an unnamed one is renamed. */
    if (status == DG_OK && (!(file->is_named || give_temporary_name(file)) ||
                            rename(file->temporary_path, file->final_path) != 0))
        status = dg_fail_on_file(err, "write", file->path);
    dg_new_file_discard(file);
    return status;
}

void dg_new_file_discard(dg_new_file *file)
{
    if (file->stream)
        fclose(file->stream);
    if (file->is_named)
        unlink(file->temporary_path);
    pthread_sigmask(SIG_UNBLOCK, &file->held, NULL);
    *file = (dg_new_file){0};
}
