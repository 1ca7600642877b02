/* Det, by Gaussian elimination with partial pivoting, in float64. */
#include "kernels/move/convert.h"
#include "ops/sharding.h"
#include "tensor/element.h"

#include <math.h>

static dg_status det_infer(const dg_infer *infer)
{
    const dg_type *x = infer->in[0].type;

    if (dg_check_least_rank(infer, 2) != DG_OK)
        return infer->err->status;
    if (x->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (dg_dims_provably_differ(x->dims[x->rank - 2], x->dims[x->rank - 1]))
        return dg_infer_fail(infer, DG_ERR_SHAPE, "the matrices of shape %s are not square",
                             dg_shape_text(infer->symbols, x).text);
    infer->out[0].type = dg_type_make(x->dtype, x->rank - 2, x->dims);
    return DG_OK;
}

/* Swaps the row with the largest element of column k into row k. False if that is there already. */
static bool raise_pivot(double *matrix, int64_t n, int64_t k)
{
    int64_t best = k;

    for (int64_t row = k + 1; row < n; row++) {
        if (fabs(matrix[row * n + k]) > fabs(matrix[best * n + k]) || isnan(matrix[row * n + k]))
            best = row;
    }
    for (int64_t column = k; best != k && column < n; column++) {
        double lowered = matrix[k * n + column];
        matrix[k * n + column] = matrix[best * n + column];
        matrix[best * n + column] = lowered;
    }
    return best != k;
}

/* Overwrites the matrix. */
static double determinant(double *matrix, int64_t n)
{
    double product = 1;

    for (int64_t k = 0; k < n; k++) {
        const double *pivot_row = matrix + k * n;
        if (raise_pivot(matrix, n, k))
            product = -product;
        product *= pivot_row[k];
        for (double *row = matrix + (k + 1) * n; pivot_row[k] != 0 && row < matrix + n * n;
             row += n) {
            double factor = row[k] / pivot_row[k];
            for (int64_t column = k + 1; column < n; column++)
                row[column] -= factor * pivot_row[column];
        }
    }
    return product;
}

static dg_status det_reference(const dg_run *run)
{
    const dg_tensor *x = run->in[0], *y = run->out[0];
    dg_dtype dtype = x->type.dtype;
    int64_t n = x->type.dims[x->type.rank - 1];
    double *matrix = dg_run_scratch(run, (size_t)(n * n) * sizeof *matrix);
    if (!matrix)
        return run->err->status;

    for (int64_t i = 0; i < dg_type_count(&y->type); i++) {
        dg_convert_reference(dtype, (const char *)x->data + dg_dtype_bytes(dtype, i * n * n),
                             DG_FLOAT64, matrix, n * n);
        dg_store_double(dtype, y->data, i, determinant(matrix, n));
    }
    return DG_OK;
}

static void build_rule(dg_sharding_rule *rule)
{
    dg_rule_pass_other_axes(rule, dg_axes_from(rule->in->rank - 2, rule->in->rank));
}

static const dg_sharding_def sharding = {
    .summary = "abcd -> ab. Each matrix is whole.",
    .build = build_rule,
};

const dg_op_def dg_op_det = {
    .name = "Det",
    .summary = "The determinant of each square matrix",
    .since_opset = 11,
    .inputs = DG_PORTS({"X", DG_TYPES_FLOAT}),
    .outputs = DG_PORTS({"Y", DG_TYPES_FLOAT}),
    .sharding = &sharding,
    .infer = det_infer,
    .reference = det_reference,
};
