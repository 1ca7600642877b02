/* Reading a file by mapping it, and replacing one atomically. */
#ifndef DG_BASE_FILE_H
#define DG_BASE_FILE_H

#include "base/status.h"

#include <stdio.h>

typedef struct dg_mapping {
    const uint8_t *bytes; /* NULL for an empty file */
    size_t size;
} dg_mapping;

dg_status dg_mapping_open(dg_mapping *mapping, const char *path, dg_error *err);
void dg_mapping_close(dg_mapping *mapping);
/* Gives back the pages that lie wholly within part of a mapping. They are read again if touched. */
void dg_mapping_drop(const void *start, size_t size);

/* A file that appears under its name only once it is complete. */
typedef struct dg_new_file {
    FILE *stream;
    const char *path;
    char *temporary_path;
} dg_new_file;

dg_status dg_new_file_open(dg_new_file *file, const char *path, dg_error *err);
/* Checks that every write succeeded and renames the file into place; else discards it. */
dg_status dg_new_file_commit(dg_new_file *file, dg_error *err);
/* Does nothing to a zeroed or committed file. */
void dg_new_file_discard(dg_new_file *file);

#endif
