/* Describing a job. */
#include "kernels/matmul/matmul.h"

#include "tensor/element.h"

dg_matrices dg_dense_matrices(const void *data, dg_dtype dtype, int64_t lines, int64_t depth,
                              bool depth_is_inner)
{
    return (dg_matrices){data, dtype, lines * depth, depth_is_inner ? 1 : lines,
                         depth_is_inner ? depth : 1};
}

double dg_matrices_at(const dg_matrices *array, int64_t matrix, int64_t depth, int64_t line)
{
    if (array->quant)
        return dg_record_element(
            array->quant, (const char *)array->data + dg_matrices_index(array, matrix, 0, line),
            depth);

    int bits = array->code_bits;
    int64_t index = dg_matrices_index(array, matrix, bits ? depth * bits / 8 : depth, line);

    if (bits)
        return ((const uint8_t *)array->data)[index] >> depth * bits % 8 & ((1U << bits) - 1);
    return dg_load_double(array->dtype, array->data, index);
}

static bool rows_go_on_through_batch(const dg_matrices *array, int64_t m)
{
    return array->matrix_stride == m * array->line_stride;
}

/* Consecutive matrices of a that meet the same matrix of b are one taller matrix. */
static int64_t merge_batch_into_rows(const dg_rows *a, dg_walk *batch, int64_t m)
{
    dg_walk_simplify(batch);

    const dg_walk_axis *inner = &batch->axes[batch->rank - 1];
    if (inner->strides[DG_BATCH_A] != 1 || inner->strides[DG_BATCH_B] != 0 ||
        !rows_go_on_through_batch(&a->values, m) || !rows_go_on_through_batch(&a->scales, m) ||
        !rows_go_on_through_batch(&a->zero_points, m))
        return m;
    batch->rank--;
    return m * inner->extent;
}

bool dg_matmul_set_batch(dg_matmul *job, dg_walk *batch, int64_t m, int64_t k, dg_scratch *scratch)
{
    int64_t rows = merge_batch_into_rows(&job->a, batch, m);
    int64_t count = dg_walk_count(batch);
    dg_matmul_part *parts = dg_scratch_take(scratch, (size_t)count * sizeof *parts);

    for (int64_t i = 0; parts && i < count; i++) {
        int64_t matrices[DG_WALK_OPERANDS];

        dg_walk_offsets(batch, i, matrices);
        parts[i] = (dg_matmul_part){matrices[DG_BATCH_A], matrices[DG_BATCH_B], .rows = rows,
                                    .c_row = i * rows, .depth = k};
    }
    job->parts = parts;
    job->n_parts = count;
    job->is_batch = true;
    return parts != NULL;
}
