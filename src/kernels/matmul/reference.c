/* A job an element at a time, straight from its definition. */
#include "kernels/matmul/matmul.h"

#include "kernels/quant/outliers.h"
#include "kernels/quant/records.h"
#include "tensor/element.h"

struct reference {
    dg_matmul job;
    int product;
};

/* An element of c. */
struct place {
    const dg_matmul_part *part;
    int64_t row, column; /* within the part */
};

static double term(const dg_matrices *array, int64_t matrix, int64_t depth, int64_t line,
                   double missing)
{
    return array->dtype ? dg_matrices_at(array, matrix, depth, line) : missing;
}

/* It wraps around, and so gives the right bits for every width and sign. */
static uint64_t sum_integers(const dg_rows *a, const dg_product *product, struct place at)
{
    const dg_matrices *b = &product->weight.codes;
    int64_t a_matrix = at.part->a_matrix, b_matrix = at.part->b_matrix;
    uint64_t a_zero = (int64_t)term(&a->zero_points, a_matrix, 0, at.row, 0);
    uint64_t b_zero = (int64_t)term(&product->weight.zero_points, b_matrix, 0, at.column, 0);
    uint64_t sum = (int64_t)term(&product->sum_bias, b_matrix, 0, at.column, 0);

    for (int64_t k = 0; k < at.part->depth; k++) {
        uint64_t left = dg_load_int(a->values.dtype, a->values.data,
                                    dg_matrices_index(&a->values, a_matrix, k, at.row));
        uint64_t right =
            dg_load_int(b->dtype, b->data, dg_matrices_index(b, b_matrix, k, at.column));
        sum += (left - a_zero) * (right - b_zero);
    }
    return sum;
}

static double factor(const dg_matmul *job, const dg_matrices *array, int64_t matrix, int64_t depth,
                     int64_t line)
{
    double value = dg_matrices_at(array, matrix, depth, line);
    return job->arithmetic == DG_BFLOAT16 ? dg_bf16_to_float(dg_float_to_bf16((float)value))
                                          : value;
}

static double sum_reals(const dg_matmul *job, const dg_weight *b, struct place at)
{
    int64_t matrix = at.part->b_matrix, depth = at.part->depth;
    int64_t block_depth = b->block_depth ? b->block_depth : depth;
    double sum = 0;

    for (int64_t k = 0, block = 0; k < depth; block++) {
        double scale = term(&b->scales, matrix, block, at.column, 1);
        double zero_point = term(&b->zero_points, matrix, block, at.column, b->common_zero_point);

        for (int64_t end = dg_min(k + block_depth, depth); k < end; k++)
            sum += factor(job, &job->a.values, at.part->a_matrix, k, at.row) *
                   ((factor(job, &b->codes, matrix, k, at.column) - zero_point) * scale);
    }
    return sum;
}

static double real_result(const dg_matmul *job, const dg_product *product, struct place at)
{
    double sum;

    if (job->a.values.dtype != DG_FLOAT32 && job->arithmetic == DG_INT8 &&
        product->weight.block_depth == 0) {
        float scale = (float)term(&job->a.scales, at.part->a_matrix, 0, at.row, 1) *
                      (float)term(&product->weight.scales, at.part->b_matrix, 0, at.column, 1);
        sum = (float)(int32_t)sum_integers(&job->a, product, at) * scale;
    } else {
        sum = sum_reals(job, &product->weight, at);
    }
    if (job->arithmetic == DG_FLOAT64)
        return sum;
    return dg_apply_epilogue(&product->epilogue, sum, at.part->c_row + at.row,
                             at.part->c_column + at.column);
}

static void compute_element(const dg_matmul *job, const dg_product *product, struct place at)
{
    dg_dtype dtype = product->c_code.dtype;
    int64_t index = (at.part->c_row + at.row) * product->c_stride + at.part->c_column + at.column;

    if (dg_dtype_in(dtype, DG_TYPES_INTEGER) && dg_dtype_bits(dtype) > 8) {
        dg_store_int(dtype, product->c, index, (int64_t)sum_integers(&job->a, product, at));
        return;
    }

    double y = real_result(job, product, at);
    if (job->is_gated)
        y *= real_result(job, job->products, at);
    if (dg_dtype_bits(dtype) == 8)
        dg_quantize_reference.encode(product->c_code, &(float){(float)y}, 1,
                                     (char *)product->c + index);
    else
        dg_store_double(dtype, product->c, index, y);
}

static void compute_elements(void *context, int64_t begin, int64_t end, int worker)
{
    const struct reference *reference = context;
    const dg_matmul *job = &reference->job;
    const dg_product *product = &job->products[reference->product];
    int64_t n = product->weight.n, rows = job->parts->rows;

    (void)worker;
    for (int64_t i = begin; i < end; i++)
        compute_element(job, product,
                        (struct place){&job->parts[i / n / rows], i / n % rows, i % n});
}

/* Replaces dense float32 rows by their codes, or by what rounding leaves of them. */
static bool quantise_rows(dg_matmul *job, dg_scratch *scratch)
{
    dg_rows *a = &job->a;
    const dg_matmul_part *last = &job->parts[job->n_parts - 1];
    int64_t k = last->depth, block_depth = job->products->weight.block_depth;
    int64_t count = last->a_matrix * a->values.matrix_stride + last->rows * k;
    const float *values = a->values.data;
    float *rounded = dg_scratch_take(scratch, (size_t)count * sizeof *rounded);
    float *scales = dg_scratch_take(scratch, (size_t)k * sizeof *scales);
    int8_t *codes = dg_scratch_take(scratch, (size_t)k);

    if (!rounded || !scales || !codes)
        return false;
    a->values.data = rounded;
    if (a->zero_points.dtype) {
        dg_linear_code code = {a->zero_points.dtype, (int32_t)term(&a->zero_points, 0, 0, 0, 0),
                               (float)term(&a->scales, 0, 0, 0, 1)};
        dg_quantize_reference.encode(code, values, count, rounded);
        a->values.dtype = code.dtype;
        return true;
    }
    for (int64_t start = 0; start < count; start += k) {
        memcpy(rounded + start, values + start, (size_t)k * sizeof *rounded);
        if (job->products->weight.codes.quant) {
            dg_round_in_groups(rounded + start, k, a->refines_outliers);
        } else if (block_depth == 0) {
            dg_round_with_outliers(rounded + start, k);
        } else {
            dg_quantize_reference.blocks(values + start, k, block_depth, codes, scales);
            for (int64_t i = 0; i < k; i++)
                rounded[start + i] = (float)codes[i] * scales[i / block_depth];
        }
    }
    return true;
}

bool dg_matmul_reference(const dg_machine *machine, const dg_matmul *job)
{
    enum { GRAIN = 64 };
    struct reference reference = {*job, job->is_gated};

    if (job->arithmetic == DG_INT8 && job->a.values.dtype == DG_FLOAT32 &&
        !quantise_rows(&reference.job, machine->scratch))
        return false;
    for (; reference.product < job->n_products; reference.product++) {
        int64_t n = job->products[reference.product].weight.n;
        dg_parallel_ranges(&machine->team, job->n_parts * job->parts->rows * n, GRAIN,
                           compute_elements, &reference);
    }
    return true;
}
