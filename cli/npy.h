/* NumPy's .npy format, versions 1 to 3.
 *
 * The format cannot name bfloat16 or the 8- and 4-bit types. np.save writes them as raw bytes, an
 * element of 4 bits taking a whole byte. They are written so here too, and read as unsigned
 * integers. */
#ifndef DG_CLI_NPY_H
#define DG_CLI_NPY_H

#include "message.h"

/* Each fills in all but the array's name. `origin` names the bytes in messages. */
bool npy_read(const char *path, dg_array *array);
bool npy_decode(const char *origin, const uint8_t *bytes, size_t size, dg_array *array);

/* Takes an unsigned array for the bit patterns of `dtype`, if the format cannot name that dtype and
 * the widths agree. Else leaves it alone. */
void npy_reinterpret(dg_array *array, dg_dtype dtype);

/* A whole file, for the caller to free; NULL on failure. */
uint8_t *npy_encode(const dg_array *array, size_t *size);

#endif
