/* Converting runs of elements between the ordinary and the narrow dtypes.
 *
 * Floats round to nearest, and an integer that becomes a half is first rounded to float32. A float
 * that becomes an integer rounds towards zero and saturates, and NaN gives 0. Integers wrap around.
 * Whatever is not zero is true.
 *
 * The narrow floats saturate. A float beyond a 4-bit integer's range gives 0, as in ONNX's
 * reference. A run of nibbles starts at a byte, and clears what it leaves of its last one.
 *
 * `in` and `out` may be the same address if the dtypes are equally wide, and must not otherwise
 * overlap. */
#ifndef DG_KERNELS_MOVE_CONVERT_H
#define DG_KERNELS_MOVE_CONVERT_H

#include "kernels/machine.h"
#include "tensor/dtype.h"

/* On the calling thread, so a task may call it. */
void dg_convert(const dg_kernels *kernels, dg_dtype from, const void *in, dg_dtype to, void *out,
                int64_t count);
/* On the machine's threads. */
void dg_convert_parallel(const dg_machine *machine, dg_dtype from, const void *in, dg_dtype to,
                         void *out, int64_t count);
void dg_convert_reference(dg_dtype from, const void *in, dg_dtype to, void *out, int64_t count);

/* Converts between `dtype` and a hub, which is float32 or int64. */
typedef void dg_convert_fn(dg_dtype dtype, const void *in, void *out, int64_t count);

typedef struct dg_convert_kernels {
    dg_convert_fn *to_float32;   /* from any other dtype */
    dg_convert_fn *from_float32; /* to fp8, or any other ordinary one but uint64 */
    dg_convert_fn *to_int64;     /* from any other ordinary integer, or bool */
    dg_convert_fn *from_int64;   /* to the same, or float64 */
} dg_convert_kernels;

#endif
