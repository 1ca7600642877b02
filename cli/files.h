/* Whole files, and their names. */
#ifndef DG_CLI_FILES_H
#define DG_CLI_FILES_H

#include "message.h"

bool has_suffix(const char *path, const char *suffix);

/* For the caller to free; NULL on failure. */
uint8_t *read_file(const char *path, size_t *size);
/* Tells before long work what would keep its result from being written. `path` may be NULL. */
bool check_writable(const char *path);

#endif
