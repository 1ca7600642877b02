/* The sources of a band's rows: in place, by index, as patches, widened or quantised. Each row
 * meets many panels, so a worker prepares its band once. */
#include "kernels/matmul/plan.h"

#include "kernels/move/convert.h"

#include <string.h>

static const void *start_of_line(const dg_matrices *values, const dg_matmul_part *part,
                                 int64_t line)
{
    return dg_element_at(values->dtype, values->data,
                         dg_matrices_index(values, part->a_matrix, part->first_depth, line));
}

/* ---- Floats, and integers of 32 or 64 bits ---- */

static bool are_read_in_place(const dg_matmul_plan *plan)
{
    const dg_rows *a = &plan->job->a;
    dg_dtype wanted = plan->format->row_dtype;
    bool has_bits = a->values.dtype == wanted || dg_dtype_in(wanted, DG_TYPES_INDEX);
    bool ends_within_pair = wanted == DG_BFLOAT16 && plan->depth % 2 != 0;

    return has_bits && !plan->format->prepare && a->values.depth_stride == 1 &&
           !dg_has_mx_scales(a) && !ends_within_pair && !(a->patches && a->patches->gather);
}

void dg_convert_line(const dg_matmul_plan *plan, dg_dtype from, const void *in, dg_dtype to,
                     void *out, int64_t count)
{
    if (from == DG_FLOAT32 && to == DG_BFLOAT16 && plan->wide_format && plan->wide_format->round)
        plan->wide_format->round(in, count, out);
    else
        dg_convert(plan->kernels, from, in, to, out, count);
}

static void copy_line(const dg_worker *worker, const dg_matmul_part *part, int64_t line, char *to)
{
    const dg_matrices *values = &worker->plan->job->a.values;
    const char *from = start_of_line(values, part, line);
    dg_dtype wanted = worker->plan->format->row_dtype;
    size_t size = dg_dtype_bytes(values->dtype, 1);

    if (values->depth_stride != 1) {
        for (int64_t i = 0; i < part->depth; i++)
            memcpy((char *)worker->spare_row + i * size, from + i * values->depth_stride * size,
                   size);
        from = worker->spare_row;
    }
    dg_convert_line(worker->plan, values->dtype, from, wanted, to, part->depth);
    memset(to + dg_dtype_bytes(wanted, part->depth), 0, sizeof(uint16_t)); /* to end a pair */
}

static void load_mx_scales(const dg_worker *worker, const dg_matmul_part *part, int64_t line)
{
    const dg_matrices *scales = &worker->plan->job->a.scales;

    for (int64_t block = 0; block * DG_MX_RUN < part->depth; block++) {
        int64_t index = dg_matrices_index(scales, part->a_matrix, part->first_block + block, line);
        worker->block_scales[block] = dg_e8m0_to_float(((const uint8_t *)scales->data)[index]);
    }
}

static void copy_band(const dg_worker *worker, const dg_strip *band)
{
    const dg_matmul_plan *plan = worker->plan;
    const dg_rows *a = &plan->job->a;
    const dg_matmul_part *part = band->part;

    if (plan->format->row_dtype == DG_FLOAT32 && !a->lines &&
        dg_dtype_in(a->values.dtype, DG_TYPE(DG_FLOAT32) | DG_TYPES_HALF)) {
        dg_matrix from = {start_of_line(&a->values, part, dg_line_of(a, band, 0)), a->values.dtype,
                          a->values.line_stride, a->values.depth_stride};
        plan->kernels->matmul->copy(&from, band->rows, part->depth, worker->row_buffer,
                                    worker->a_stride);
        return;
    }
    for (int64_t row = 0; row < band->rows; row++) {
        void *to = (void *)dg_element_at(plan->format->row_dtype, worker->row_buffer,
                                         row * worker->a_stride);

        copy_line(worker, part, a->patches ? worker->lines[row] : dg_line_of(a, band, row), to);
        if (!dg_has_mx_scales(a))
            continue;
        load_mx_scales(worker, part, dg_line_of(a, band, row));
        for (int64_t i = 0; i < part->depth; i++)
            ((float *)to)[i] *= worker->block_scales[i / DG_MX_RUN];
    }
}

/* ---- For the integer kernels ---- */

static void quantise(const dg_worker *worker, float scale, dg_int_row *row)
{
    const dg_quantize_kernels *kernels = worker->plan->kernels->quantize;
    dg_dtype given = worker->plan->job->a.zero_points.dtype;

    if (given) {
        kernels->encode((dg_linear_code){given, row->zero_point, scale}, row->elements, row->depth,
                        worker->spare_row);
    } else {
        kernels->blocks(row->elements, row->depth, row->block_depth, worker->spare_row,
                        worker->block_scales);
        row->scales = worker->block_scales;
    }
    row->elements = worker->spare_row;
    row->dtype = given ? given : DG_INT8;
}

static int64_t bytes_of_rounded_line(const dg_matmul_plan *plan)
{
    return plan->format->prepared_bytes(plan->depth, DG_QUANT_GROUP);
}

static void round_lines(void *context, int64_t begin, int64_t end, int worker)
{
    const dg_matmul_plan *plan = context;
    const dg_rows *a = &plan->job->a;

    (void)worker;
    for (int64_t line = begin; line < end; line++) {
        dg_int_row row = {
            .elements = start_of_line(&a->values, plan->job->parts, line),
            .upcoming = start_of_line(&a->values, plan->job->parts, dg_min(line + 2, end - 1)),
            .depth = plan->depth,
            .band_rows = 1,
            .refines_outliers = a->refines_outliers,
        };
        plan->format->prepare(&row, plan->rounded_lines + line * bytes_of_rounded_line(plan));
    }
}

/* A token goes to several experts, and a copy of its codes costs less than rounding it again. */
bool dg_round_shared_lines(dg_matmul_plan *plan, const dg_machine *machine)
{
    enum { GRAIN = 32 };
    const dg_matmul *job = plan->job;
    int64_t n_rows = 0, n_lines = 0;

    if (!job->a.lines || !plan->format->piece_bytes || job->a.values.matrix_stride != 0)
        return true;
    for (const dg_matmul_part *part = job->parts; part < job->parts + job->n_parts; part++) {
        for (int64_t row = 0; row < part->rows; row++, n_rows++)
            n_lines = dg_max(n_lines, job->a.lines[part->a_row + row] + 1);
    }
    if (n_rows < 2 * n_lines)
        return true;
    plan->rounded_lines =
        dg_scratch_take(machine->scratch, (size_t)(n_lines * bytes_of_rounded_line(plan)));
    if (plan->rounded_lines)
        dg_parallel_ranges(&machine->team, n_lines, GRAIN, round_lines, plan);
    return plan->rounded_lines != NULL;
}

static void prepare_row(const dg_worker *worker, const dg_strip *band, int64_t index,
                        const void *patch)
{
    const dg_matmul *job = worker->plan->job;
    const dg_weight_format *format = worker->plan->format;
    const dg_rows *a = &job->a;
    const dg_matmul_part *part = band->part;
    int64_t line = dg_line_of(a, band, index);
    dg_int_row row = {
        .elements = patch ? patch : start_of_line(&a->values, part, line),
        .dtype = a->values.dtype,
        .depth = part->depth,
        .block_depth = job->products->weight.block_depth,
        .found_scale = &worker->row_scales[index],
        .band_rows = band->rows,
        .refines_outliers = a->refines_outliers,
    };

    if (row.dtype == DG_FLOAT32)
        row.upcoming =
            start_of_line(&a->values, part, dg_line_of(a, band, dg_min(index + 2, band->rows - 1)));
    if (worker->plan->rounded_lines)
        row.rounded = worker->plan->rounded_lines + line * bytes_of_rounded_line(worker->plan);
    if (format->piece_bytes) {
        format->prepare(&row, (char *)worker->row_buffer + index * format->piece_bytes);
        return;
    }
    if (a->zero_points.dtype)
        row.zero_point = (int32_t)dg_matrices_at(&a->zero_points, part->a_matrix, 0, line);
    if (row.dtype == DG_FLOAT32 && (a->zero_points.dtype || row.block_depth > 0))
        quantise(worker, worker->row_scales[index], &row);
    if (dg_has_mx_scales(a)) {
        load_mx_scales(worker, part, line);
        row.scales = worker->block_scales;
    }

    uint32_t total =
        (uint32_t)format->prepare(&row, (char *)worker->row_buffer + index * worker->a_stride);
    if (dg_has_exact_sums(job, job->products)) /* b's zero point meets a less its own */
        total -= (uint32_t)(row.zero_point * row.depth);
    worker->row_totals[index] = (int32_t)total;
}

/* Patches are gathered a few at a time, into the spare row. */
static void prepare_band(const dg_worker *worker, const dg_strip *band)
{
    enum { AT_ONCE = sizeof(int64_t) };
    const dg_patches *patches = worker->plan->job->a.patches;
    const dg_matmul_part *part = band->part;

    for (int64_t row = 0; row < band->rows; row++) {
        if (patches && row % AT_ONCE == 0)
            patches->gather(patches->context, part->a_matrix, part->a_row + band->row + row,
                            dg_min(band->rows - row, AT_ONCE), worker->spare_row);
        prepare_row(worker, band, row,
                    patches ? (char *)worker->spare_row + row % AT_ONCE * part->depth : NULL);
    }
}

/* ---- Any band ---- */

static void load_row_scales(const dg_worker *worker, const dg_strip *band)
{
    const dg_rows *a = &worker->plan->job->a;
    bool are_given = a->scales.dtype && !dg_has_mx_scales(a);

    for (int64_t row = 0; row < band->rows; row++)
        worker->row_scales[row] = are_given
                                      ? (float)dg_matrices_at(&a->scales, band->part->a_matrix, 0,
                                                              dg_line_of(a, band, row))
                                      : 1;
}

static void point_at_values(dg_worker *worker, const dg_strip *band)
{
    const dg_rows *a = &worker->plan->job->a;
    int64_t first_row = band->part->a_row + band->row;

    worker->a_rows = a->lines ? a->lines + first_row : NULL;
    if (a->patches)
        worker->a_rows = worker->lines;
    worker->a = start_of_line(&a->values, band->part, worker->a_rows ? 0 : first_row);
}

void dg_provide_rows(dg_worker *worker, const dg_strip *strip)
{
    const dg_matmul_plan *plan = worker->plan;
    const dg_patches *patches = plan->job->a.patches;

    if (plan->rescales)
        load_row_scales(worker, strip);
    if (patches && patches->locate)
        patches->locate(patches->context, strip->part->a_row + strip->row, strip->rows,
                        worker->lines);

    if (are_read_in_place(plan)) {
        point_at_values(worker, strip);
    } else if (plan->format->prepare) {
        prepare_band(worker, strip);
    } else if (patches && patches->gather) {
        patches->gather(patches->context, strip->part->a_matrix, strip->part->a_row + strip->row,
                        strip->rows, worker->row_buffer);
    } else {
        copy_band(worker, strip);
    }
}

void dg_point_at_rows(const dg_worker *worker, dg_matmul_block *block)
{
    const dg_weight_format *format = worker->plan->format;
    const dg_patches *patches = worker->plan->job->a.patches;
    int64_t offset = format->prepare ? 0 : block->first;

    if (patches && patches->segment_depth) {
        int64_t within = block->first % patches->segment_depth;

        offset = patches->segment_offsets[block->first / patches->segment_depth] + within;
        block->depth = dg_min(block->depth, patches->segment_depth - within);
    }
    block->a = (const char *)worker->a + offset * worker->plan->element_bytes;
    block->a_rows = worker->a_rows;
    block->a_stride = worker->a_stride;
}

/* An odd number of cache lines apart, copied rows do not evict each other. */
static int64_t choose_stride(const dg_matmul_plan *plan)
{
    const dg_weight_format *format = plan->format;
    int64_t size = plan->element_bytes;
    int64_t bytes =
        format->prepare
            ? format->prepared_bytes(plan->depth, plan->job->products->weight.block_depth)
            : (plan->depth + 1) * size;

    if (!format->prepare && plan->job->a.patches && plan->job->a.patches->gather)
        return plan->depth;
    return (dg_ceil_div(bytes, DG_CACHE_LINE) | 1) * DG_CACHE_LINE / size;
}

void dg_reserve_rows(dg_worker *worker, dg_carver *carver)
{
    const dg_matmul_plan *plan = worker->plan;

    worker->row_scales = dg_carve(carver, plan->band_rows * (int64_t)sizeof(float));
    worker->lines = dg_carve(carver, plan->band_rows * (int64_t)sizeof(int64_t));
    if (are_read_in_place(plan)) {
        worker->a_stride = plan->job->a.values.line_stride;
        return;
    }
    worker->a_rows = NULL;
    worker->a_stride = choose_stride(plan);
    worker->a = worker->row_buffer =
        dg_carve(carver, plan->band_rows * worker->a_stride * plan->element_bytes);
    worker->spare_row = dg_carve(carver, plan->depth * (int64_t)sizeof(int64_t));
    worker->block_scales = dg_carve(carver, plan->depth * (int64_t)sizeof(float));
    worker->row_totals = dg_carve(carver, plan->band_rows * (int64_t)sizeof(int32_t));
}
