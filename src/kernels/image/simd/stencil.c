/* A stencil's samples, in vectors of channels. */
#include "kernels/image/stencil.h"

#include "kernels/simd/vec.h"

enum { VECTORS = 4, GROUP = VECTORS * DG_LANES };

/* Each of the vectors has at most `lanes` channels. */
DG_INLINE void sample_vectors(const dg_stencil *stencil, const float *x, int vectors, int64_t lanes,
                              float *y)
{
    dg_vec results[VECTORS];

    DG_EACH_VECTOR(v, vectors)
        results[v] = dg_vec_broadcast((float)stencil->start);
    for (int64_t r = 0; r < stencil->rows.count; r++) {
        for (int64_t c = 0; c < stencil->columns.count; c++) {
            const dg_stencil_term row = stencil->rows.at[r], column = stencil->columns.at[c];
            const float *pixel = x + row.offset + column.offset;
            dg_vec weight = dg_vec_broadcast((float)(row.weight * column.weight));

            DG_EACH_VECTOR(v, vectors) {
                dg_vec values = dg_vec_load_upto(pixel + v * DG_LANES, lanes, 0);
                results[v] = stencil->takes_largest
                                 ? dg_vec_max(dg_vec_mul(weight, values), results[v])
                                 : dg_vec_fma(weight, values, results[v]);
            }
        }
    }
    DG_EACH_VECTOR(v, vectors)
        dg_vec_store_upto(y + v * DG_LANES, results[v], lanes);
}

static void sample(const dg_stencil *stencil, const float *x, int64_t channels, float *y)
{
    int64_t done = 0;

    for (; done + GROUP <= channels; done += GROUP)
        sample_vectors(stencil, x + done, VECTORS, DG_LANES, y + done);
    for (; done < channels; done += DG_LANES)
        sample_vectors(stencil, x + done, 1, channels - done, y + done);
}

const dg_stencil_kernels DG_PER_ISA(dg_stencil_kernels) = {sample};
