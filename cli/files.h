/* Whole files, and their names. */
#ifndef DG_CLI_FILES_H
#define DG_CLI_FILES_H

#include "message.h"

bool has_suffix(const char *path, const char *suffix);

/* Both are for the caller to free, and NULL on failure. */
char *path_in(const char *folder, const char *name, const char *suffix);
uint8_t *read_file(const char *path, size_t *size);
/* A file as a list of uint8. */
bool read_raw(const char *path, dg_array *raw);
/* With its parents, unless it exists. */
bool make_folder(const char *path);
/* Tells before long work what would keep its result from being written. `path` may be NULL. */
bool check_writable(const char *path);

#endif
