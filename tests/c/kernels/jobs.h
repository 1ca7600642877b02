/* Running a matrix product in the ways that must give the same bits. */
#ifndef DG_TESTS_JOBS_H
#define DG_TESTS_JOBS_H

#include "machines.h"

#include "kernels/matmul/formats.h"
#include "kernels/move/relayout.h"

#include <stdlib.h>

/* A job of one product, with a dense c and no epilogue. It still needs its parts. */
static inline dg_matmul plain_job(dg_dtype arithmetic, dg_matrices a, dg_weight b, dg_dtype dtype,
                                  void *c)
{
    return (dg_matmul){
        .arithmetic = arithmetic,
        .a = {a},
        .products = {{b, .epilogue = {.alpha = 1}, .c = c, .c_code = {dtype}, .c_stride = b.n}},
        .n_products = 1,
    };
}

static inline void run_batch(const dg_machine *machine, dg_matmul job, dg_walk batch, int64_t m,
                             int64_t k, bool (*driver)(const dg_machine *, const dg_matmul *))
{
    assert_true(dg_matmul_set_batch(&job, &batch, m, k, machine->scratch));
    assert_true(driver(machine, &job));
    dg_scratch_reset(machine->scratch);
}

/* Packs the codes of a job's weight, or else its terms: `count` matrices of this depth in elements.
 * The caller frees the new data. */
static inline void *pack_array(const dg_machine *machine, const dg_matmul *job, dg_matrices *array,
                               int64_t count, int64_t depth)
{
    const dg_weight *weight = &job->products->weight;
    const dg_type type = {array->dtype, 3, {count, weight->n, depth}};
    const int64_t strides[] = {array->matrix_stride, array->line_stride, array->depth_stride};
    dg_layout layout = dg_layout_begin(&type);

    dg_layout_add_blocks(&layout, 0, 1);
    dg_layout_add_panels(&layout,
                         dg_find_weight_format(machine->kernels, job->arithmetic, &weight->codes),
                         array == &weight->codes ? array : NULL,
                         (dg_panel_axes){1, 2, DG_NO_AXIS, DG_NO_AXIS}, weight->n);

    void *packed = malloc(dg_layout_bytes(&layout) + 1);
    assert_non_null(packed);
    dg_layout_pack(machine, &layout, array->data, strides, packed);
    array->data = packed;
    dg_matrices_set_packed(array, &layout, 1);
    return packed;
}

#endif
