/* The butterflies. The inner loops run across transforms, so they need no shuffles. */
#include "kernels/signal/fourier.h"

#include "kernels/simd/isa.h"
#include "kernels/simd/loop.h"

DG_INLINE dg_complex add(dg_complex a, dg_complex b)
{
    return (dg_complex){a.re + b.re, a.im + b.im};
}

DG_INLINE dg_complex sub(dg_complex a, dg_complex b)
{
    return (dg_complex){a.re - b.re, a.im - b.im};
}

DG_INLINE dg_complex times_i(dg_complex a)
{
    return (dg_complex){-a.im, a.re};
}

/* These are functions because GCC vectorises no `omp simd` loop that declares a struct. */

DG_INLINE void butterfly_of_4(const dg_fourier_pass *pass, const dg_complex *turns, int64_t from,
                              int64_t to)
{
    int64_t quarter = pass->count * pass->width;
    dg_complex a = dg_complex_at(pass->in, from), b = dg_complex_at(pass->in, from + quarter),
               c = dg_complex_at(pass->in, from + 2 * quarter),
               d = dg_complex_at(pass->in, from + 3 * quarter);
    dg_complex even = add(a, c), odd = add(b, d), cosine = sub(a, c), sine = times_i(sub(b, d));

    dg_complex_put(pass->out, to, add(even, odd));
    dg_complex_put(pass->out, to + pass->width, dg_complex_mul(sub(cosine, sine), turns[0]));
    dg_complex_put(pass->out, to + 2 * pass->width, dg_complex_mul(sub(even, odd), turns[1]));
    dg_complex_put(pass->out, to + 3 * pass->width, dg_complex_mul(add(cosine, sine), turns[2]));
}

DG_INLINE void put_term(const dg_fourier_pass *pass, const dg_complex *turn, int64_t from,
                        int64_t to, bool adds)
{
    dg_complex term = dg_complex_mul(dg_complex_at(pass->in, from), *turn);
    dg_complex_put(pass->out, to, adds ? add(dg_complex_at(pass->out, to), term) : term);
}

static void pass_of_4(dg_fourier_pass pass)
{
    for (int64_t p = 0; p < pass.count; p++) {
        const int64_t turn = p * pass.root_stride;
        const dg_complex turns[] = {dg_complex_at(pass.roots, turn),
                                    dg_complex_at(pass.roots, 2 * turn),
                                    dg_complex_at(pass.roots, 3 * turn)};
        DG_VECTORISE
        for (int64_t i = 0; i < pass.width; i++)
            butterfly_of_4(&pass, turns, p * pass.width + i, 4 * p * pass.width + i);
    }
}

/* Result k of butterfly p, by the definition. */
DG_INLINE void sum_terms(const dg_fourier_pass *pass, int64_t p, int64_t k)
{
    const int64_t length = pass->radix * pass->count, to = (pass->radix * p + k) * pass->width;
    int64_t power = p * k;
    dg_complex turn = dg_complex_at(pass->roots, power * pass->root_stride);

    DG_VECTORISE
    for (int64_t i = 0; i < pass->width; i++)
        put_term(pass, &turn, p * pass->width + i, to + i, false);
    for (int64_t j = 1; j < pass->radix; j++) {
        power += k * pass->count;
        power -= power >= length ? length : 0;
        turn = dg_complex_at(pass->roots, power * pass->root_stride);
        DG_VECTORISE
        for (int64_t i = 0; i < pass->width; i++)
            put_term(pass, &turn, (p + j * pass->count) * pass->width + i, to + i, true);
    }
}

static void any_pass(const dg_fourier_pass *given)
{
    const dg_fourier_pass pass = *given;

    if (pass.radix == 4) {
        pass_of_4(pass);
        return;
    }
    for (int64_t p = 0; p < pass.count; p++) {
        for (int64_t k = 0; k < pass.radix; k++)
            sum_terms(&pass, p, k);
    }
}

const dg_fourier_kernels DG_PER_ISA(dg_fourier_kernels) = {any_pass};
