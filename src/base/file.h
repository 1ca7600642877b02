/* Reading a file that another process may change meanwhile. Nothing is mapped, since touching a
 * mapping of a truncated file raises SIGBUS. Reads give whatever is there, and one check after the
 * last of them says whether they all saw the file as it was opened. */
#ifndef DG_BASE_FILE_H
#define DG_BASE_FILE_H

#include "base/status.h"

#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>

typedef struct dg_file {
    const char *path; /* borrowed */
    size_t size;
    int fd; /* -1 once it is closed */
    struct stat opened;
    atomic_int failure; /* of some read: an errno, or -1 if the file had changed; else 0 */
} dg_file;

dg_status dg_file_open(dg_file *file, const char *path, dg_error *err);
/* It can still be read and checked, by its path. */
void dg_file_close(dg_file *file);

/* From any thread. What cannot be read becomes zeros, and fails the check. */
void dg_file_read(dg_file *file, size_t offset, size_t size, void *to);
/* Fails if a read did, or if the file has been written since it was opened. */
dg_status dg_file_check(const dg_file *file, dg_error *err);
/* Fails if its path no longer leads to it. */
dg_status dg_file_check_path(const dg_file *file, dg_error *err);

/* Opens, reads and checks it. The caller frees the bytes. */
dg_status dg_file_read_whole(const char *path, void **bytes, size_t *size, dg_error *err);

/* Records that the action failed, for the reason in errno. */
dg_status dg_fail_on_file(dg_error *err, const char *action, const char *path);
/* The length of the part up to and including the last slash. */
size_t dg_folder_length(const char *path);

#endif
