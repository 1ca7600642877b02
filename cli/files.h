/* Whole files, and their names. */
#ifndef DG_CLI_FILES_H
#define DG_CLI_FILES_H

#include "message.h"

bool has_suffix(const char *path, const char *suffix);

/* For the caller to free; NULL on failure. */
uint8_t *read_file(const char *path, size_t *size);
/* The same, as a list of uint8. */
bool read_raw(const char *path, dg_array *raw);
/* With its parents, unless it exists. */
bool make_folder(const char *path);
/* Tells before long work what would keep its result from being written. `path` may be NULL. */
bool check_writable(const char *path);

#endif
