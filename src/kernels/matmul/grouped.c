/* A grouped product as a job with a part for each group. Epilogues that need whole rows get them
 * staged in float32. */
#include "kernels/matmul/grouped.h"

#include "kernels/matmul/blocking.h"
#include "kernels/matmul/formats.h"
#include "kernels/move/convert.h"
#include "kernels/quant/records.h"

static int64_t count_products(const dg_grouped *grouped)
{
    return grouped->epilogue == DG_GROUPED_SWIGLU ? 2 : 1;
}

static int64_t columns_of(const dg_grouped *grouped)
{
    return grouped->n / count_products(grouped);
}

static dg_dtype arithmetic_of(const dg_grouped *grouped)
{
    if (grouped->x_rounded_to)
        return grouped->x_rounded_to;
    if (grouped->x.dtype == DG_INT8 || grouped->x.dtype == DG_FLOAT4_E2M1)
        return DG_INT8;
    return grouped->x.dtype == DG_BFLOAT16 ? DG_BFLOAT16 : DG_FLOAT32;
}

static int64_t block_depth_of(const dg_grouped *grouped)
{
    if (grouped->scaling == DG_SCALE_SLICES)
        return dg_max(grouped->k / grouped->slices, 1);
    if (grouped->weight.quant)
        return DG_QUANT_GROUP;
    return grouped->scaling == DG_SCALE_MX ? DG_MX_RUN : grouped->block_depth;
}

static const dg_weight_format *format_of(const dg_kernels *kernels, const dg_grouped *grouped)
{
    return dg_find_weight_format(kernels, arithmetic_of(grouped), &grouped->weight);
}

/* ---- Packing. SwiGLU's halves get panels of their own. ---- */

bool dg_grouped_layout(const dg_kernels *kernels, const dg_grouped *product,
                       dg_grouped_constant which, const dg_type *type, dg_layout *layout)
{
    const dg_weight_format *format = format_of(kernels, product);
    int64_t columns = columns_of(product);
    bool is_scale = which == DG_GROUPED_BLOCK_TERMS;
    bool is_worth_padding =
        product->weight.quant ||
        (columns > 1 && 2 * columns >= format->panel_width && product->k >= DG_MX_RUN);
    if (product->epilogue == DG_GROUPED_ACCUMULATE || !is_worth_padding || dg_type_count(type) == 0)
        return false;
    if (is_scale && (block_depth_of(product) == 0 || type->rank < 3))
        return false;

    bool has_columns_first =
        product->weight_order == DG_WEIGHT_NK && !(is_scale && product->scaling == DG_SCALE_SLICES);
    dg_panel_axes axes = {has_columns_first ? 1 : 2, has_columns_first ? 2 : 1, DG_NO_AXIS,
                          DG_NO_AXIS};
    if (is_scale && product->scaling == DG_SCALE_MX)
        axes.pair = 3;
    else if (product->weight_order == DG_WEIGHT_K_PAIRED)
        axes.pair = axes.column;

    *layout = dg_layout_begin(type);
    dg_layout_add_blocks(layout, 0, 1);
    dg_layout_add_blocks(layout, axes.column, type->dims[axes.column] / count_products(product));
    if (product->weight.quant)
        dg_layout_add_records(layout, format, product->weight.quant, columns);
    else
        dg_layout_add_panels(layout, format, is_scale ? NULL : &product->weight, axes, columns);
    return true;
}

void dg_grouped_set_packed(dg_matrices *array, const dg_layout *layout)
{
    dg_matrices_set_packed(array, layout, 2);
}

/* ---- The job ---- */

/* The columns of one product. */
static dg_matrices share_of(const dg_grouped *grouped, dg_matrices array, int64_t index)
{
    array.start = index * (array.panel_stride ? array.matrix_stride
                                              : columns_of(grouped) * array.line_stride);
    array.matrix_stride *= array.panel_stride ? count_products(grouped) : 1;
    return array;
}

static dg_product describe_product(const dg_grouped *grouped, int64_t index)
{
    bool bias_joins_sums = grouped->bias.dtype == DG_INT32 || grouped->scaling == DG_SCALE_SLICES;
    bool accumulates = grouped->epilogue == DG_GROUPED_ACCUMULATE;
    bool is_gate = index + 1 < count_products(grouped);
    dg_product product = {
        .weight = {share_of(grouped, grouped->weight, index),
                   share_of(grouped, grouped->weight_scale, index), .n = columns_of(grouped),
                   .block_depth = block_depth_of(grouped)},
        .scale_order = grouped->weight_scale_first ? DG_COLUMN_FIRST : DG_ROW_FIRST,
        .epilogue = {.alpha = 1,
                     .activation = {is_gate ? DG_FN_SWISH : DG_FN_IDENTITY, .alpha = 1},
                     .residual = accumulates ? grouped->y : NULL,
                     .residual_stride = grouped->n},
        .c = grouped->y,
        .c_code = {grouped->y_dtype},
        .c_stride = columns_of(grouped),
    };

    *(bias_joins_sums ? &product.sum_bias : &product.bias) =
        share_of(grouped, grouped->bias, index);
    *(grouped->scaling == DG_SCALE_BLOCKS ? &product.weight.zero_points : &product.offset) =
        share_of(grouped, grouped->offset, index);
    return product;
}

static dg_matmul_part part_of(const dg_grouped *grouped, const dg_group *group)
{
    if (grouped->epilogue != DG_GROUPED_ACCUMULATE)
        return (dg_matmul_part){group->expert, group->expert,    group->first_row,
                                group->rows,   group->first_row, .depth = grouped->k};
    return (dg_matmul_part){
        group->expert,
        group->expert,
        .rows = grouped->m,
        .c_row = group->expert * grouped->m,
        .first_depth = group->first_row,
        .depth = group->rows,
        .first_block = dg_group_first_run(group),
    };
}

static dg_matmul describe_job(const dg_grouped *grouped, dg_matmul_part *parts)
{
    static const int8_t x_offset = DG_INT4_X_OFFSET;
    dg_matmul job = {
        .arithmetic = arithmetic_of(grouped),
        .a = {grouped->x, grouped->x_scale, .lines = grouped->x_rows,
              .refines_outliers = dg_refines_outliers(grouped->weight.quant)},
        .is_gated = grouped->epilogue == DG_GROUPED_SWIGLU,
        .parts = parts,
        .n_parts = grouped->n_groups,
    };

    if (grouped->scaling == DG_SCALE_SLICES)
        job.a.zero_points = (dg_matrices){&x_offset, DG_INT8};
    for (; job.n_products < count_products(grouped); job.n_products++)
        job.products[job.n_products] = describe_product(grouped, job.n_products);
    for (int64_t i = 0; i < grouped->n_groups; i++)
        parts[i] = part_of(grouped, &grouped->groups[i]);
    return job;
}

/* ---- Epilogues on staged rows ---- */

struct staged {
    const dg_grouped *grouped;
    const dg_kernels *kernels;
    float *rows;
};

static void round_through(const dg_kernels *kernels, dg_dtype dtype, float *values, int64_t count)
{
    uint16_t halves[256];

    for (int64_t done = 0, length; done < count; done += length) {
        length = dg_min(count - done, DG_COUNT(halves));
        dg_convert(kernels, DG_FLOAT32, values + done, dtype, halves, length);
        dg_convert(kernels, dtype, halves, DG_FLOAT32, values + done, length);
    }
}

static void quantise_row(const struct staged *staged, int64_t row)
{
    const dg_grouped *grouped = staged->grouped;
    const dg_quantize_kernels *kernels = staged->kernels->quantize;
    int64_t count = columns_of(grouped);
    float *values = staged->rows + row * count;

    if (grouped->swiglu.output == DG_SWIGLU_MX_QUANT) {
        kernels->mx(grouped->y_dtype, values, count, grouped->y, row * count,
                    (uint8_t *)grouped->swiglu.y_scale + row * dg_mx_scale_count(count));
        return;
    }
    if (grouped->swiglu.rounded_to != DG_FLOAT32)
        round_through(staged->kernels, grouped->swiglu.rounded_to, values, count);
    ((float *)grouped->swiglu.y_scale)[row] =
        kernels->row(grouped->y_dtype, values, count, (char *)grouped->y + row * count);
}

/* The range is of y's rows. */
static void finish_rows(void *context, int64_t begin, int64_t end, int worker)
{
    const struct staged *staged = context;
    const dg_grouped *grouped = staged->grouped;
    const int64_t *tokens = grouped->combine.row_index;

    (void)worker;
    for (const dg_group *group = grouped->groups; group < grouped->groups + grouped->n_groups;
         group++) {
        for (int64_t row = group->first_row; row < group->first_row + group->rows; row++) {
            int64_t target = tokens ? tokens[row] : row;
            if (target < begin || target >= end)
                continue;
            if (tokens)
                staged->kernels->matmul->add_scaled(
                    staged->rows + row * grouped->n, grouped->n,
                    grouped->combine.factors ? grouped->combine.factors[row] : 1,
                    (float *)grouped->y + target * grouped->n);
            else
                quantise_row(staged, row);
        }
    }
}

static bool run_staged(const dg_machine *machine, const dg_grouped *grouped, dg_matmul *job)
{
    enum { GRAIN_ELEMENTS = 4096 };
    int64_t n_rows = dg_grouped_rows(grouped), columns = columns_of(grouped);
    struct staged staged = {
        grouped, machine->kernels,
        dg_scratch_take(machine->scratch, (size_t)(n_rows * columns) * sizeof(float))};
    dg_product *last = &job->products[job->n_products - 1];

    last->c = staged.rows;
    last->c_code.dtype = DG_FLOAT32;
    if (!staged.rows || !dg_matmul_run(machine, job))
        return false;
    /* The grain is even, because two rows of 4-bit elements may share a byte. */
    dg_parallel_ranges(&machine->team, job->is_gated ? n_rows : grouped->combine.rows,
                       dg_round_up(dg_ceil_div(GRAIN_ELEMENTS, columns), 2), finish_rows, &staged);
    return true;
}

/* Rows are added to their tokens in order. So either one task owns a column through all the groups,
 * or the rows are staged. That balances better, and is chosen unless they are large. It
 * also rounds each row once, where every sweep would. */
static bool combines_in_sweeps(const dg_machine *machine, const dg_grouped *grouped)
{
    int threads = machine->team.size;
    int64_t n_strips = dg_ceil_div(grouped->n, format_of(machine->kernels, grouped)->panel_width);
    bool is_large =
        dg_grouped_rows(grouped) * grouped->n * (int64_t)sizeof(float) > dg_cpu_cache_bytes(2);

    return threads == 1 ||
           (is_large && !grouped->x_rounded_to && dg_count_sweeps(n_strips, threads) > 0);
}

bool dg_grouped_run(const dg_machine *machine, const dg_grouped *product)
{
    dg_matmul_part *parts =
        dg_scratch_take(machine->scratch, (size_t)product->n_groups * sizeof *parts);
    if (!parts)
        return false;

    dg_grouped_start_output(product);
    if (product->n_groups == 0 || product->m == 0)
        return true;

    dg_matmul job = describe_job(product, parts);
    if (job.is_gated && product->swiglu.output != DG_SWIGLU_FLOAT)
        return run_staged(machine, product, &job);
    if (product->epilogue == DG_GROUPED_COMBINE) {
        if (!combines_in_sweeps(machine, product))
            return run_staged(machine, product, &job);
        job.targets = product->combine.row_index;
        job.factors = product->combine.factors;
    }
    return dg_matmul_run(machine, &job);
}
