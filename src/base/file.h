/* Reading a file by mapping it. */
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

/* Records that the action failed, for the reason in errno. */
dg_status dg_fail_on_file(dg_error *err, const char *action, const char *path);
/* The length of the part up to and including the last slash. */
size_t dg_folder_length(const char *path);

#endif
