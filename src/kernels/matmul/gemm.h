/* Batched matrix products, on threads: c = a * b, computed in float32, and then an epilogue.
 * A result depends neither on the number of threads nor on how the operands are stored. */
#ifndef DG_KERNELS_MATMUL_GEMM_H
#define DG_KERNELS_MATMUL_GEMM_H

#include "kernels/machine.h"
#include "kernels/matmul/gemm_kernel.h"
#include "kernels/walk.h"

/* The operands of a product's walk over its batch. */
enum { DG_GEMM_A, DG_GEMM_B };

enum { DG_MAX_MERGED_PRODUCTS = 3 };

/* Every matrix is dense, and those of one operand follow each other. */
typedef struct dg_gemm {
    dg_dtype dtype; /* of a, b and c: float32, float16 or bfloat16 */
    int64_t m, n, k;
    dg_walk batch; /* for each matrix of c, the number of a's matrix and of b's */
    const void *a; /* [m][k], or [k][m] if it is transposed */
    const void *b; /* [k][n], or [n][k] */
    void *c;       /* [m][n] */
    bool a_is_transposed, b_is_transposed;
    bool b_is_packed;             /* as dg_gemm_weight_layout describes */
    dg_epilogue epilogue;         /* the residual's rows go on through the batch */
    dg_dtype narrow_b;            /* if it is set: b's dtype, though a and c are float32 */
    const dg_tensor *next_weight; /* packed, not empty, and worth prefetching; or NULL */
} dg_gemm;

static inline dg_dtype dg_gemm_b_dtype(const dg_gemm *gemm)
{
    return gemm->narrow_b == DG_UNDEFINED ? gemm->dtype : gemm->narrow_b;
}

/* The layout in which `b`, of rank 2 or more, is read fastest: panels of columns. False if packing
 * is not worth the padding. */
bool dg_gemm_weight_layout(const dg_kernels *kernels, const dg_type *b, bool is_transposed,
                           dg_layout *layout);

/* c must not be empty. False if there is no scratch memory. */
bool dg_gemm_run(const dg_machine *machine, const dg_gemm *gemm);
/* The same for several products as one job. They differ only in b, n, c and the epilogue. */
bool dg_gemm_run_merged(const dg_machine *machine, const dg_gemm *gemms, int count);
/* For two such float32 products with the same n: the first is not stored, but is the gate of the
 * second. */
bool dg_gemm_run_gated(const dg_machine *machine, const dg_gemm pair[2]);

#endif
