/* A file that appears under its name only once it is complete. It takes over the permissions of
 * the one that it replaces, and is written through a symbolic link, which stays.
 *
 * Until then it has no name, if the file system allows, so a process that dies leaves nothing.
 * While it has a temporary one, the calling thread holds back the signals that ask a process to
 * end. */
#ifndef DG_BASE_NEW_FILE_H
#define DG_BASE_NEW_FILE_H

#include "base/status.h"

#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>

typedef struct dg_new_file {
    FILE *stream;
    const char *path; /* as it was given */
    char final_path[PATH_MAX], temporary_path[PATH_MAX];
    bool is_named; /* by `temporary_path` */
    sigset_t held; /* meanwhile */
} dg_new_file;

dg_status dg_new_file_open(dg_new_file *file, const char *path, dg_error *err);
/* Gives the file the permissions and, if this process may, the owner of `other`, if that exists. */
void dg_new_file_imitate(dg_new_file *file, const char *other);
/* Checks that every write succeeded and has reached the disk. */
dg_status dg_new_file_sync(dg_new_file *file, dg_error *err);
/* Syncs the file and renames it into place; else discards it. */
dg_status dg_new_file_commit(dg_new_file *file, dg_error *err);
/* Does nothing to a zeroed or committed file. */
void dg_new_file_discard(dg_new_file *file);

/* Random hexadecimal digits, for a file's name that no other writer will choose. */
enum { DG_FILE_TAG_LENGTH = 16 };
typedef struct dg_file_tag {
    char text[DG_FILE_TAG_LENGTH + 1];
} dg_file_tag;

dg_file_tag dg_file_tag_make(void);

#endif
