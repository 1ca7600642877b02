/* NumPy's .npz format: a zip archive with a NAME.npy for each array. */
#ifndef DG_CLI_NPZ_H
#define DG_CLI_NPZ_H

#include "arrays.h"

/* Appends the archive's arrays. `dtypes` has those that are expected, as npy_read takes them. */
bool npz_read(const char *path, const name_table *dtypes, array_list *arrays);
/* `path` is replaced whole, or not at all. */
bool npz_write(const char *path, const array_list *arrays);

#endif
