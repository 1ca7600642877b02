/* Grouped products one element at a time, straight from their definitions. Sums of floats are kept
 * in double; every step after them is a float32 operation. */
#include "kernels/matmul/grouped.h"

#include "base/watch.h"
#include "kernels/quant/records.h"
#include "tensor/element.h"

#include <math.h>

/* ---- What no group writes ---- */

/* A byte that also holds the last nibble of the rows before is written again with them. */
static void clear_rows(dg_dtype dtype, void *data, int64_t row_size, int64_t begin, int64_t end)
{
    size_t first_byte = (size_t)(begin * row_size * dg_dtype_bits(dtype) / 8);

    if (begin < end && row_size > 0)
        memset((char *)data + first_byte, 0, dg_dtype_bytes(dtype, end * row_size) - first_byte);
}

static void clear_output_rows(const dg_grouped *product, int64_t begin, int64_t end)
{
    bool is_swiglu = product->epilogue == DG_GROUPED_SWIGLU;
    int64_t width = is_swiglu ? product->n / 2 : product->n;

    clear_rows(product->y_dtype, product->y, width, begin, end);
    if (is_swiglu && product->swiglu.output == DG_SWIGLU_ROW_QUANT)
        clear_rows(DG_FLOAT32, product->swiglu.y_scale, 1, begin, end);
    if (is_swiglu && product->swiglu.output == DG_SWIGLU_MX_QUANT)
        clear_rows(DG_FLOAT8_E8M0, product->swiglu.y_scale, dg_mx_scale_count(width), begin, end);
}

static void clear_rows_in_no_group(const dg_grouped *product)
{
    int64_t row = 0;

    for (int64_t i = 0; i < product->n_groups; i++) {
        clear_output_rows(product, row, product->groups[i].first_row);
        row = product->groups[i].first_row + product->groups[i].rows;
    }
    clear_output_rows(product, row, product->m);
}

static void start_combining(const dg_grouped *product)
{
    float *shared = (float *)product->y + product->combine.shared_offset * product->n;

    clear_rows(DG_FLOAT32, product->y, product->n, 0, product->combine.rows);
    for (int64_t i = 0; i < product->combine.shared_rows * product->n; i++)
        shared[i] =
            product->combine.shared_weight *
            (float)dg_load_double(product->combine.shared_dtype, product->combine.shared, i);
}

void dg_grouped_start_output(const dg_grouped *product)
{
    switch (product->epilogue) {
    case DG_GROUPED_STORE:
    case DG_GROUPED_SWIGLU:
        clear_rows_in_no_group(product);
        break;
    case DG_GROUPED_COMBINE:
        start_combining(product);
        break;
    case DG_GROUPED_ACCUMULATE:
        if (product->y != product->addend)
            memcpy(product->y, product->addend,
                   dg_dtype_bytes(DG_FLOAT32, product->experts * product->m * product->n));
        break;
    }
}

/* ---- One row of C ---- */

struct row {
    const dg_grouped *product;
    int64_t expert;
    int64_t line;       /* of x and its scale */
    int64_t begin, end; /* the steps of k */
    int64_t first_run;  /* of the MX scales */
    double *x;          /* the line's values, by k */
    float *spare;       /* room for a row of either */
    double *c;          /* float32 or int32 values */
};

static float x_scale(const struct row *row, int64_t depth)
{
    const dg_matrices *scale = &row->product->x_scale;
    return scale->dtype == DG_UNDEFINED
               ? 1
               : (float)dg_matrices_at(scale, row->expert, depth, row->line);
}

/* Of the bias or the offset. */
static double column_term(const struct row *row, const dg_matrices *array, int64_t column)
{
    return array->dtype == DG_UNDEFINED ? 0 : dg_matrices_at(array, row->expert, 0, column);
}

/* Exact for integers. */
static double dot(const struct row *row, int64_t column, int64_t begin, int64_t end, int x_offset)
{
    double sum = 0;

    for (int64_t k = begin; k < end; k++)
        sum +=
            (row->x[k] - x_offset) * dg_matrices_at(&row->product->weight, row->expert, k, column);
    return sum;
}

static double wrap_to_int32(double value)
{
    return (int32_t)(uint32_t)(int64_t)value;
}

static double unscaled(const struct row *row, int64_t column)
{
    double acc = dot(row, column, row->begin, row->end, 0);
    double bias = column_term(row, &row->product->bias, column);

    return row->product->x.dtype == DG_INT8 ? wrap_to_int32(acc + bias) : (float)acc + (float)bias;
}

static float scaled_by_channel(const struct row *row, int64_t column)
{
    const dg_grouped *product = row->product;
    bool bias_joins_acc = product->bias.dtype == DG_INT32;
    double bias = column_term(row, &product->bias, column);
    double acc = dot(row, column, row->begin, row->end, 0);
    float weight_scale = (float)dg_matrices_at(&product->weight_scale, row->expert, 0, column);

    if (product->x.dtype == DG_INT8)
        acc = wrap_to_int32(bias_joins_acc ? acc + bias : acc);
    float c = product->weight_scale_first ? (float)acc * weight_scale * x_scale(row, 0)
                                          : (float)acc * x_scale(row, 0) * weight_scale;
    return bias_joins_acc ? c : c + (float)bias;
}

static float scaled_by_run(const struct row *row, int64_t column)
{
    const dg_grouped *product = row->product;
    int64_t run = row->first_run;
    double sum = 0;

    for (int64_t k = row->begin; k < row->end; k += DG_MX_RUN, run++)
        sum += dot(row, column, k, dg_min(k + DG_MX_RUN, row->end), 0) * x_scale(row, run) *
               dg_matrices_at(&product->weight_scale, row->expert, run, column);
    return (float)sum + (float)column_term(row, &product->bias, column);
}

static double sum_of_x(const struct row *row)
{
    double sum = 0;
    for (int64_t k = row->begin; k < row->end; k++)
        sum += row->x[k];
    return sum;
}

static float scaled_by_slice(const struct row *row, int64_t column)
{
    const dg_grouped *product = row->product;
    const dg_matrices *scales = &product->weight_scale;
    int64_t length = product->k / product->slices;
    double sum = column_term(row, &product->bias, column);

    for (int64_t slice = 0; slice < product->slices; slice++)
        sum += dot(row, column, slice * length, (slice + 1) * length, DG_INT4_X_OFFSET) *
               dg_int4_scale(scales->data, dg_matrices_index(scales, row->expert, slice, column));
    if (product->offset.dtype != DG_UNDEFINED)
        sum += column_term(row, &product->offset, column) * sum_of_x(row);
    return (float)sum * x_scale(row, 0);
}

static float scaled_by_block(const struct row *row, int64_t column)
{
    const dg_grouped *product = row->product;
    double sum = 0;

    for (int64_t k = 0; k < product->k; k++) {
        int64_t block = k / product->block_depth;
        double zero_point = product->offset.dtype
                                ? dg_matrices_at(&product->offset, row->expert, block, column)
                                : 0;
        sum += row->x[k] * (dg_matrices_at(&product->weight, row->expert, k, column) - zero_point) *
               dg_matrices_at(&product->weight_scale, row->expert, block, column);
    }
    return (float)sum + (float)column_term(row, &product->bias, column);
}

static double c_at(const struct row *row, int64_t column)
{
    switch (row->product->scaling) {
    case DG_SCALE_CHANNEL:
        return scaled_by_channel(row, column);
    case DG_SCALE_MX:
        return scaled_by_run(row, column);
    case DG_SCALE_SLICES:
        return scaled_by_slice(row, column);
    case DG_SCALE_BLOCKS:
        return scaled_by_block(row, column);
    default:
        return unscaled(row, column);
    }
}

static void compute_columns(void *context, int64_t begin, int64_t end, int worker)
{
    const struct row *row = context;

    (void)worker;
    for (int64_t column = begin; column < end; column++)
        row->c[column] = c_at(row, column);
}

/* ---- Epilogues, for row `index` of the result ---- */

static float round_to(dg_dtype dtype, float value)
{
    _Alignas(float) char stored[sizeof value];

    dg_store_double(dtype, stored, 0, value);
    return (float)dg_load_double(dtype, stored, 0);
}

static void finish_swiglu(const dg_grouped *product, int64_t index, const double *c, float *s)
{
    int64_t half = product->n / 2;
    int64_t first = index * half;

    for (int64_t j = 0; j < half; j++)
        s[j] = (float)(c[j] / (1 + exp(-c[j])) * c[half + j]);

    switch (product->swiglu.output) {
    case DG_SWIGLU_FLOAT:
        for (int64_t j = 0; j < half; j++)
            dg_store_double(product->y_dtype, product->y, first + j, s[j]);
        break;
    case DG_SWIGLU_ROW_QUANT:
        for (int64_t j = 0; j < half; j++)
            s[j] = round_to(product->swiglu.rounded_to, s[j]);
        ((float *)product->swiglu.y_scale)[index] =
            dg_row_quant_reference(product->y_dtype, s, half, (uint8_t *)product->y + first);
        break;
    case DG_SWIGLU_MX_QUANT:
        dg_mx_quant_reference(product->y_dtype, s, half, product->y, first,
                              (uint8_t *)product->swiglu.y_scale + index * dg_mx_scale_count(half));
        break;
    }
}

static void add_row(const dg_grouped *product, int64_t target, const double *c, float factor)
{
    float *y = (float *)product->y + target * product->n;

    for (int64_t column = 0; column < product->n; column++)
        y[column] += (float)c[column] * factor;
}

static void finish_row(const struct row *row, int64_t index)
{
    const dg_grouped *product = row->product;
    const float *factors = product->combine.factors;

    switch (product->epilogue) {
    case DG_GROUPED_STORE:
        for (int64_t column = 0; column < product->n; column++)
            dg_store_double(product->y_dtype, product->y, index * product->n + column,
                            row->c[column]);
        break;
    case DG_GROUPED_SWIGLU:
        finish_swiglu(product, index, row->c, row->spare);
        break;
    case DG_GROUPED_COMBINE:
        add_row(product, product->combine.row_index[index], row->c, factors ? factors[index] : 1);
        break;
    case DG_GROUPED_ACCUMULATE:
        add_row(product, row->expert * product->m + index, row->c, 1);
        break;
    }
}

static void round_x(const struct row *row, float *floats)
{
    const dg_grouped *product = row->product;
    bool in_groups = product->x_rounded_to == DG_INT8;

    for (int64_t k = 0; k < row->end; k++)
        floats[k] = (float)row->x[k];
    if (in_groups)
        dg_round_in_groups(floats, row->end, dg_refines_outliers(product->weight.quant));
    for (int64_t k = 0; k < row->end; k++)
        row->x[k] = in_groups ? floats[k] : dg_bf16_to_float(dg_float_to_bf16(floats[k]));
}

/* `row` brings the product and the buffers. */
static void compute_group(const dg_team *team, struct row row, const dg_group *group)
{
    enum { GRAIN = 64 };
    const dg_grouped *product = row.product;
    int64_t begin = group->first_row;
    int64_t end = begin + group->rows;

    row.expert = group->expert;
    if (product->epilogue == DG_GROUPED_ACCUMULATE) {
        row.begin = begin;
        row.end = end;
        row.first_run = dg_group_first_run(group);
        begin = 0;
        end = product->m;
    }
    for (int64_t index = begin; index < end && !dg_watch_has_stopped(team->watch, 0); index++) {
        row.line = product->x_rows ? product->x_rows[index] : index;
        for (int64_t k = row.begin; k < row.end; k++)
            row.x[k] = dg_matrices_at(&product->x, row.expert, k, row.line);
        if (product->x_rounded_to)
            round_x(&row, row.spare);
        dg_parallel_ranges(team, product->n, GRAIN, compute_columns, &row);
        finish_row(&row, index);
    }
}

bool dg_grouped_reference(const dg_machine *machine, const dg_grouped *product)
{
    struct row row = {
        .product = product,
        .end = product->k,
        .x = dg_scratch_take(machine->scratch, (size_t)product->k * sizeof *row.x),
        .c = dg_scratch_take(machine->scratch, (size_t)product->n * sizeof *row.c),
        .spare = dg_scratch_take(machine->scratch,
                                 (size_t)dg_max(product->n, product->k) * sizeof *row.spare),
    };

    if (!row.x || !row.c || !row.spare)
        return false;
    dg_grouped_start_output(product);
    for (int64_t i = 0; i < product->n_groups; i++)
        compute_group(&machine->team, row, &product->groups[i]);
    return true;
}
