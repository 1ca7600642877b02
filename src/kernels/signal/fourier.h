/* Discrete Fourier transforms of any length, in O(n log n) and in double. Every instruction set
 * gives the same bits, and a line's result does not depend on the other lines. */
#ifndef DG_KERNELS_SIGNAL_FOURIER_H
#define DG_KERNELS_SIGNAL_FOURIER_H

#include "base/util.h"
#include "kernels/machine.h"
#include "tensor/dtype.h"

/* Lines of samples, each real or else a real and an imaginary part. Strides count samples. */
typedef struct dg_signals {
    void *data;
    bool is_complex;
    int64_t count; /* of a line's samples */
    int64_t outer_stride, inner_stride, sample_stride;
} dg_signals;

/* Each line of `in` is cut or padded with zeros to `length`. `out` gets the first of the results.
 */
typedef struct dg_fourier {
    dg_dtype dtype;
    int64_t n_outer, n_inner, length; /* none is 0 */
    dg_signals in, out;
    const void *window; /* a factor for each sample; or NULL */
    bool is_inverse;    /* which also divides by the length */
    bool mirrors;       /* the second half of a line is the conjugate of its first, as for IRFFT */
} dg_fourier;

/* False if there is no scratch memory. */
bool dg_fourier_run(const dg_machine *machine, const dg_fourier *job);

/* ---- What an instruction set supplies ---- */

typedef struct dg_complexes {
    double *re, *im;
} dg_complexes;

/* One pass of Stockham's algorithm. It takes `width` interleaved transforms of length radix * count
 * to radix * width transforms of length count. */
typedef struct dg_fourier_pass {
    dg_complexes in, out;
    int64_t radix, count, width;
    dg_complexes roots; /* at k * root_stride: exp(-2 pi i k / (radix * count)) */
    int64_t root_stride;
} dg_fourier_pass;

typedef struct dg_fourier_kernels {
    void (*pass)(const dg_fourier_pass *pass);
} dg_fourier_kernels;

/* Unlike C's own, its product is plain arithmetic, which the compiler can vectorise. */
typedef struct dg_complex {
    double re, im;
} dg_complex;

DG_INLINE dg_complex dg_complex_at(dg_complexes array, int64_t index)
{
    return (dg_complex){array.re[index], array.im[index]};
}

DG_INLINE void dg_complex_put(dg_complexes array, int64_t index, dg_complex value)
{
    array.re[index] = value.re;
    array.im[index] = value.im;
}

DG_INLINE dg_complex dg_complex_mul(dg_complex a, dg_complex b)
{
    return (dg_complex){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

#endif
