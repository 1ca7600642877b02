#include "kernels/matmul/gemm_int.h"

#include "kernels/matmul/strips.h"
#include "kernels/move/relayout.h"
#include "tensor/element.h"

#include <string.h>

enum {
    DEPTHS_PER_STEP = 4,
    /* An offset is worth its further row only from here on. */
    MIN_OFFSET = 12,
    MIN_ROWS_FOR_OFFSET = 16,
    MAX_OFFSET = 64,
};

/* Divides only if it must: this is asked for every line of every strip. */
static int64_t entry_of_line(int64_t line, int64_t count)
{
    if (count == 1)
        return 0;
    return line < count ? line : line % count;
}

static int32_t zero_point_of_line(const dg_int_operand *operand, int64_t line)
{
    if (operand->n_zero_points == 0)
        return 0;

    int64_t entry = entry_of_line(line, operand->n_zero_points);
    return operand->dtype == DG_INT8 ? ((const int8_t *)operand->zero_points)[entry]
                                     : ((const uint8_t *)operand->zero_points)[entry];
}

static float scale_of_line(const dg_int_operand *operand, int64_t line)
{
    return operand->n_scales == 0 ? 1 : operand->scales[entry_of_line(line, operand->n_scales)];
}

dg_layout dg_gemm_int_weight_layout(const dg_kernels *kernels, const dg_type *b, bool is_transposed)
{
    dg_layout layout = dg_layout_begin(b);

    for (int axis = 0; axis < b->rank - 2; axis++)
        dg_layout_add_blocks(&layout, axis, 1);
    dg_layout_add_panels(&layout, kernels, b->rank - (is_transposed ? 1 : 2),
                         b->rank - (is_transposed ? 2 : 1), DEPTHS_PER_STEP);
    return layout;
}

/* ---- One strip ---- */

struct plan {
    dg_gemm_int gemm; /* with b packed */
    const dg_kernels *kernels;
    dg_strips strips;
    dg_int_shape shape;
    dg_int_band *bands;
    const int8_t *zeros; /* [k] */
};

/* The first lines of a strip's operands. */
struct lines {
    int64_t a, b;
};

static void prepare_line(const struct plan *plan, int64_t line, int32_t offset, dg_int_row *row)
{
    const dg_int_operand *a = &plan->gemm.a;

    plan->kernels->gemm_int->prepare(&plan->shape, a->dtype,
                                     (const char *)a->data + line * plan->gemm.k,
                                     zero_point_of_line(a, line) + offset, row);
}

/* What comes out of ReLU or GELU lies above its zero point, with a long tail. Far fewer elements
 * spill if somewhat more than the mean is taken off. `sample` has been prepared without that. */
static int32_t choose_offset(const struct plan *plan, const dg_int_row *sample)
{
    const dg_int_operand *a = &plan->gemm.a;
    int64_t room = dg_lowest_byte(a->dtype) + UINT8_MAX - zero_point_of_line(a, 0);
    int64_t offset = dg_min(3 * sample->total / (2 * plan->gemm.k), dg_min(room, MAX_OFFSET));

    return offset >= MIN_OFFSET ? (int32_t)offset : 0;
}

static void prepare_band(const struct plan *plan, const dg_strip *strip, int64_t first_line,
                         dg_int_band *band)
{
    band->band = strip->band;
    band->offset = 0;
    if (strip->rows >= MIN_ROWS_FOR_OFFSET && plan->gemm.a.n_zero_points <= 1 && plan->gemm.k > 0) {
        prepare_line(plan, first_line + strip->rows / 2, 0, band->rows[0]);
        band->offset = choose_offset(plan, band->rows[0]);
    }
    for (int64_t row = 0; row < strip->rows; row++)
        prepare_line(plan, first_line + row, band->offset, band->rows[row]);
    if (band->offset != 0)
        plan->kernels->gemm_int->prepare(&plan->shape, DG_INT8, plan->zeros, -band->offset,
                                         band->rows[strip->rows]);
}

/* A run at a time, while the next one's part of b is fetched. */
static void sum_strip(const struct plan *plan, const dg_strip *strip, int64_t b_matrix,
                      const dg_int_band *band)
{
    const dg_int_shape *shape = &plan->shape;
    int64_t width = plan->strips.panel_width;
    int64_t depth = dg_round_up(shape->depth, DEPTHS_PER_STEP);
    const char *panel = (const char *)plan->gemm.b.data +
                        (b_matrix * plan->strips.n_panels + strip->panel) * depth * width;
    bool is_last_panel = strip->panel == plan->strips.n_panels - 1;
    dg_int_block block = {
        .shape = shape,
        .rows = strip->rows + (band->offset != 0),
        .a = (const dg_int_row *const *)band->rows,
        .b = panel,
        .c = band->sums,
        .c_stride = width,
    };

    if (shape->n_runs == 0)
        memset(band->sums, 0, (size_t)(strip->rows * width) * sizeof(int32_t));
    while (block.end_run < shape->n_runs) {
        block.first_run = block.end_run++;
        int64_t end = dg_min(block.end_run * shape->run_depth, depth);
        int64_t ahead = is_last_panel && end == depth ? 0 : shape->run_depth;
        block.upcoming = (dg_upcoming){panel + end * width, ahead, width};
        plan->kernels->gemm_int->multiply(&block);
    }
}

static void load_column_terms(const dg_gemm_int *gemm, int64_t first_line, dg_int_sums *sums)
{
    int32_t already_taken_off = gemm->b.dtype == DG_UINT8 ? 128 : 0;

    for (int64_t i = 0; i < sums->columns; i++) {
        sums->b_zero_points[i] = zero_point_of_line(&gemm->b, first_line + i) - already_taken_off;
        sums->b_scales[i] = scale_of_line(&gemm->b, first_line + i);
        sums->bias[i] = gemm->bias ? gemm->bias[first_line + i] : 0;
    }
}

/* The product of the further row, which every row lacks. */
static void restore_offset(const dg_int_band *band, int64_t width, dg_int_sums *sums)
{
    const uint32_t *lacking = (const uint32_t *)band->sums + sums->rows * width;
    uint32_t total = (uint32_t)band->rows[sums->rows]->total;

    for (int64_t i = 0; i < sums->columns; i++)
        sums->bias[i] = (int32_t)((uint32_t)sums->bias[i] + lacking[i] -
                                  (uint32_t)sums->b_zero_points[i] * total);
}

static void finish_strip(const struct plan *plan, const dg_strip *strip, struct lines first,
                         const dg_int_band *band)
{
    const dg_gemm_int *gemm = &plan->gemm;
    int64_t width = plan->strips.panel_width;
    int64_t c_row = strip->matrix * gemm->m + strip->row;
    int64_t c_offset = c_row * gemm->n + strip->column;
    bool is_quantised = dg_dtype_in(gemm->c_code.dtype, DG_TYPES_8BIT_INT);
    float a_scales[DG_MAX_STRIP_ROWS];
    dg_int_sums sums = {
        .rows = strip->rows,
        .columns = strip->columns,
        .sums = band->sums,
        .a = (const dg_int_row *const *)band->rows,
        .a_scales = gemm->c_code.dtype == DG_INT32 ? NULL : a_scales,
        .epilogue = dg_epilogue_from(&gemm->epilogue, c_row, strip->column),
        .c = is_quantised ? band->sums : (uint32_t *)gemm->c + c_offset,
        .c_stride = is_quantised ? width : gemm->n,
    };

    for (int64_t row = 0; row < strip->rows; row++)
        a_scales[row] = scale_of_line(&gemm->a, first.a + row);
    load_column_terms(gemm, first.b, &sums);
    if (band->offset != 0)
        restore_offset(band, width, &sums);
    plan->kernels->gemm_int->finish(&sums);
    for (int64_t row = 0; is_quantised && row < strip->rows; row++)
        plan->kernels->quantize->encode(gemm->c_code, (const float *)band->sums + row * width,
                                        strip->columns, (char *)gemm->c + c_offset + row * gemm->n);
}

static void compute_strip(void *context, const dg_strip *strip, int worker)
{
    const struct plan *plan = context;
    dg_int_band *band = &plan->bands[worker];
    int64_t matrices[DG_WALK_OPERANDS];

    dg_walk_offsets(&plan->gemm.batch, strip->matrix, matrices);
    struct lines first = {matrices[DG_GEMM_A] * plan->gemm.m + strip->row,
                          matrices[DG_GEMM_B] * plan->gemm.n + strip->column};
    if (band->band != strip->band)
        prepare_band(plan, strip, first.a, band);
    sum_strip(plan, strip, matrices[DG_GEMM_B], band);
    finish_strip(plan, strip, first, band);
}

/* ---- Planning ---- */

static int64_t count_matrices_of_b(const dg_walk *batch)
{
    int64_t count = 1;

    for (int axis = 0; axis < batch->rank; axis++)
        count += (batch->axes[axis].extent - 1) * batch->axes[axis].strides[DG_GEMM_B];
    return count;
}

static bool pack_b(const dg_machine *machine, dg_gemm_int *gemm)
{
    const dg_dim dims[] = {count_matrices_of_b(&gemm->batch),
                           gemm->b_is_transposed ? gemm->n : gemm->k,
                           gemm->b_is_transposed ? gemm->k : gemm->n};
    dg_type type = dg_type_make(gemm->b.dtype, DG_COUNT(dims), dims);
    dg_layout layout = dg_gemm_int_weight_layout(machine->kernels, &type, gemm->b_is_transposed);
    void *packed = dg_scratch_take(machine->scratch, dg_layout_bytes(&layout));

    if (packed && gemm->k > 0)
        dg_layout_pack(machine, &layout, gemm->b.data, NULL, packed);
    gemm->b.data = packed;
    return packed != NULL;
}

/* Runs of one depth, which keep a block of b in the cache. */
static dg_int_shape shape_of(const dg_gemm_int *gemm, const dg_strips *strips)
{
    bool has_few_rows = strips->band_rows <= DG_MAX_STREAMED_ROWS;
    dg_int_shape shape = {gemm->b.dtype, gemm->k, .b_bound = has_few_rows ? 0 : gemm->b_bound};
    int64_t deepest =
        shape.b_bound ? DG_MAX_BOUNDED_RUN : dg_cpu_cache_bytes(2) / 8 / strips->panel_width;

    if (gemm->k == 0)
        return shape;
    shape.run_depth =
        dg_round_up(dg_ceil_div(gemm->k, dg_ceil_div(gemm->k, deepest)), DG_INT8_RUN_MULTIPLE);
    shape.n_runs = dg_ceil_div(gemm->k, shape.run_depth);
    return shape;
}

bool dg_gemm_int_run(const dg_machine *machine, const dg_gemm_int *gemm)
{
    struct plan plan = {.gemm = *gemm, .kernels = machine->kernels};

    if (count_matrices_of_b(&gemm->batch) == 1) { /* a is one tall matrix */
        plan.gemm.m *= dg_walk_count(&gemm->batch);
        plan.gemm.batch = (dg_walk){0};
    }
    if (!gemm->b_is_packed && !pack_b(machine, &plan.gemm))
        return false;
    plan.strips =
        dg_cut_into_strips(machine, dg_walk_count(&plan.gemm.batch), plan.gemm.m, gemm->n, gemm->k);
    plan.shape = shape_of(gemm, &plan.strips);
    plan.bands = dg_take_int_bands(machine, &plan.strips, &plan.shape);

    int8_t *zeros = dg_scratch_take(machine->scratch, (size_t)gemm->k);
    if (!plan.bands || !zeros)
        return false;
    plan.zeros = memset(zeros, 0, (size_t)gemm->k);
    dg_for_each_strip(machine, &plan.strips, compute_strip, &plan);
    return true;
}

/* ---- The reference ---- */

static int32_t reference_sum(const dg_gemm_int *gemm, struct lines at)
{
    int64_t matrix = at.b / gemm->n, column = at.b % gemm->n;
    int64_t b_step = gemm->b_is_transposed ? 1 : gemm->n;
    int64_t b_start = matrix * gemm->k * gemm->n + column * (gemm->b_is_transposed ? gemm->k : 1);
    int32_t a_zero = zero_point_of_line(&gemm->a, at.a);
    int32_t b_zero = zero_point_of_line(&gemm->b, at.b);
    uint32_t sum = gemm->bias ? (uint32_t)gemm->bias[at.b] : 0;

    for (int64_t k = 0; k < gemm->k; k++)
        sum +=
            (uint32_t)((dg_load_int(gemm->a.dtype, gemm->a.data, at.a * gemm->k + k) - a_zero) *
                       (dg_load_int(gemm->b.dtype, gemm->b.data, b_start + k * b_step) - b_zero));
    return (int32_t)sum;
}

static void reference_element(const dg_gemm_int *gemm, int64_t index)
{
    int64_t row = index / gemm->n, column = index % gemm->n;
    int64_t matrices[DG_WALK_OPERANDS];

    dg_walk_offsets(&gemm->batch, row / gemm->m, matrices);
    struct lines at = {matrices[DG_GEMM_A] * gemm->m + row % gemm->m,
                       matrices[DG_GEMM_B] * gemm->n + column};
    int32_t sum = reference_sum(gemm, at);
    if (gemm->c_code.dtype == DG_INT32) {
        ((int32_t *)gemm->c)[index] = sum;
        return;
    }

    float scale = scale_of_line(&gemm->a, at.a) * scale_of_line(&gemm->b, at.b);
    float y = (float)dg_apply_epilogue(&gemm->epilogue, (float)sum * scale, row, column);
    if (gemm->c_code.dtype == DG_FLOAT32)
        ((float *)gemm->c)[index] = y;
    else
        dg_quantize_reference.encode(gemm->c_code, &y, 1, (char *)gemm->c + index);
}

static void reference_elements(void *context, int64_t begin, int64_t end, int worker)
{
    (void)worker;
    for (int64_t index = begin; index < end; index++)
        reference_element(context, index);
}

void dg_gemm_int_reference(const dg_team *team, const dg_gemm_int *gemm)
{
    enum { GRAIN = 64 };
    dg_gemm_int shared = *gemm;

    dg_parallel_ranges(team, dg_walk_count(&gemm->batch) * gemm->m * gemm->n, GRAIN,
                       reference_elements, &shared);
}
