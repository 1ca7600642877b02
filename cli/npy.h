/* NumPy's .npy format, versions 1 to 3.
 *
 * The format cannot name bfloat16 or the 8- and 4-bit types. np.save writes them as raw bytes, an
 * element of 4 bits taking a whole byte. They are written so here too. Its "f1" is float8_e5m2,
 * which np.load refuses, so that is only read. */
#ifndef DG_CLI_NPY_H
#define DG_CLI_NPY_H

#include "message.h"

/* Each fills in all but the array's name. `origin` names the bytes in messages. If the format
 * cannot name the `expected` dtype, raw bytes or unsigned integers of its width are its bit
 * patterns. If that is DG_UNDEFINED, raw bytes are unsigned integers. */
bool npy_read(const char *path, dg_dtype expected, dg_array *array);
bool npy_decode(const char *origin, const uint8_t *bytes, size_t size, dg_dtype expected,
                dg_array *array);

/* `path` is replaced whole, or not at all. */
bool npy_write(const char *path, const dg_array *array);
/* Whether it has the header that npy_write gives every file, which is longer than np.save's. */
bool npy_is_ours(const char *path);
/* A whole file, for the caller to free; NULL on failure. */
uint8_t *npy_encode(const dg_array *array, size_t *size);

#endif
