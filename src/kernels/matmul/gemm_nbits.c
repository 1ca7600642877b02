/* There are three ways. Quantised rows take the integer kernel. A few float rows meet the codes in
 * registers, as fast as memory delivers them. For more, b is widened a part at a time, and the
 * float kernel does the rest. */
#include "kernels/matmul/gemm_nbits.h"

#include "kernels/move/convert.h"
#include "kernels/quant/quantize.h"

struct plan {
    dg_gemm_nbits gemm;
    const dg_kernels *kernels;
    dg_strips strips;
    int64_t n_blocks;
    int64_t part_depth; /* what is multiplied at a time, while the next part is fetched */
    dg_int_shape shape;
    dg_streamed_rows streamed;
    const float *common_zero_points;
    dg_int_band *bands;
    struct buffers *buffers;
};

/* A worker's own. */
struct buffers {
    float *scales, *zero_points; /* of a panel */
    float *floats;               /* a widened part of b, or the scales of a row of a */
    int8_t *row;
};

static int64_t bytes_of(const struct plan *plan, int64_t depth)
{
    return depth * plan->strips.panel_width * plan->gemm.bits / 8;
}

static const float *provide_terms(const struct plan *plan, const dg_block_terms *terms,
                                  int64_t panel, float *buffer)
{
    int64_t n_rows =
        terms->packed_bits ? dg_ceil_div(plan->n_blocks * terms->packed_bits, 8) : plan->n_blocks;
    int64_t count = n_rows * plan->strips.panel_width;
    const void *data = (const char *)terms->data + dg_dtype_bytes(terms->dtype, panel * count);

    if (terms->dtype == DG_FLOAT32)
        return data;
    if (terms->packed_bits)
        plan->kernels->gemm_int->unpack_terms(data, terms->packed_bits, plan->n_blocks, buffer);
    else
        dg_convert(plan->kernels, terms->dtype, data, DG_FLOAT32, buffer, count);
    return buffer;
}

static dg_nbits_panel provide_panel(const struct plan *plan, int64_t panel,
                                    const struct buffers *buffers)
{
    const dg_gemm_nbits *gemm = &plan->gemm;

    return (dg_nbits_panel){
        .codes = (const char *)gemm->codes + panel * bytes_of(plan, gemm->stored_depth),
        .bits = gemm->bits,
        .is_signed = gemm->is_signed,
        .block_depth = gemm->block_depth,
        .scales = provide_terms(plan, &gemm->scales, panel, buffers->scales),
        .zero_points = gemm->zero_points.data
                           ? provide_terms(plan, &gemm->zero_points, panel, buffers->zero_points)
                           : plan->common_zero_points,
    };
}

/* The part of b that starts at depth `first`, which may be in the next panel. */
static dg_upcoming part_at(const struct plan *plan, const dg_nbits_panel *panel, int64_t first)
{
    int64_t depth = dg_min(plan->part_depth, plan->gemm.stored_depth);
    const char *start = (const char *)panel->codes + bytes_of(plan, dg_min(first, plan->gemm.k));

    return (dg_upcoming){start, 1, bytes_of(plan, depth)};
}

static void quantise_band(const struct plan *plan, const dg_strip *strip, dg_int_band *band,
                          const struct buffers *buffers)
{
    const dg_gemm_nbits *gemm = &plan->gemm;

    for (int64_t row = 0; row < strip->rows; row++) {
        plan->kernels->quantize->blocks(gemm->a + (strip->row + row) * gemm->k, gemm->k,
                                        gemm->block_depth, buffers->row, buffers->floats);
        plan->kernels->gemm_int->prepare(&plan->shape, DG_INT8, buffers->row, 0, band->rows[row]);
        for (int64_t block = 0; block < plan->n_blocks; block++)
            band->rows[row]->runs[block].scale = buffers->floats[block];
    }
    band->band = strip->band;
}

static void sum_integers(const struct plan *plan, const dg_strip *strip,
                         const dg_nbits_panel *panel, const dg_int_band *band)
{
    int64_t runs_per_part = dg_ceil_div(plan->part_depth, plan->gemm.block_depth);
    dg_int_block block = {
        .shape = &plan->shape,
        .rows = strip->rows,
        .a = (const dg_int_row *const *)band->rows,
        .b = panel->codes,
        .b_scales = panel->scales,
        .b_zero_points = panel->zero_points,
        .c = band->sums,
        .c_stride = plan->strips.panel_width,
    };

    while (block.end_run < plan->n_blocks) {
        block.first_run = block.end_run;
        block.end_run = dg_min(block.first_run + runs_per_part, plan->n_blocks);
        block.upcoming = part_at(plan, panel, block.end_run * plan->gemm.block_depth);
        plan->kernels->gemm_int->multiply(&block);
    }
}

static void sum_widened(const struct plan *plan, const dg_strip *strip, const dg_nbits_panel *panel,
                        float *widened, float *sums)
{
    const dg_gemm_nbits *gemm = &plan->gemm;
    dg_gemm_block block = {
        .rows = strip->rows,
        .columns = plan->strips.panel_width,
        .b = widened,
        .c = sums,
        .a_stride = gemm->k,
        .b_stride = plan->strips.panel_width,
        .c_stride = plan->strips.panel_width,
    };

    for (int64_t first = 0; first < gemm->k; first += plan->part_depth) {
        block.a = gemm->a + strip->row * gemm->k + first;
        block.depth = dg_min(plan->part_depth, gemm->k - first);
        block.accumulate = first > 0;
        block.upcoming = part_at(plan, panel, first + block.depth);
        plan->kernels->gemm_int->widen(panel, first, block.depth, widened);
        plan->kernels->gemm->multiply(&block);
    }
}

static void compute_strip(void *context, const dg_strip *strip, int worker)
{
    const struct plan *plan = context;
    const dg_gemm_nbits *gemm = &plan->gemm;
    const struct buffers *buffers = &plan->buffers[worker];
    dg_int_band *band = &plan->bands[worker];
    dg_nbits_panel panel = provide_panel(plan, strip->panel, buffers);

    if (gemm->quantises_a) {
        if (band->band != strip->band)
            quantise_band(plan, strip, band, buffers);
        sum_integers(plan, strip, &panel, band);
    } else if (plan->streamed.count > 0) {
        plan->kernels->gemm_int->stream(&plan->streamed, &panel, band->sums);
    } else {
        sum_widened(plan, strip, &panel, buffers->floats, band->sums);
    }
    plan->kernels->gemm_int->finish(&(dg_int_sums){
        .rows = strip->rows,
        .columns = strip->columns,
        .sums = band->sums,
        .epilogue = dg_epilogue_from(&gemm->epilogue, strip->row, strip->column),
        .c = gemm->c + strip->row * gemm->n + strip->column,
        .c_stride = gemm->n,
    });
}

/* ---- Planning ---- */

static float *take_floats(const dg_machine *machine, int64_t count)
{
    return dg_scratch_take(machine->scratch, (size_t)count * sizeof(float));
}

static bool prepare_streamed_rows(const dg_machine *machine, struct plan *plan)
{
    const dg_gemm_nbits *gemm = &plan->gemm;
    dg_streamed_rows *rows = &plan->streamed;

    *rows = (dg_streamed_rows){.count = gemm->m, .depth = dg_round_up(gemm->k, 32 / gemm->bits)};
    rows->factors = take_floats(machine, gemm->m * rows->depth);
    rows->totals = take_floats(machine, gemm->m * plan->n_blocks);
    if (!rows->factors || !rows->totals)
        return false;
    machine->kernels->gemm_int->prepare_stream(gemm->a, gemm->k, gemm->bits, gemm->block_depth,
                                               rows);
    return true;
}

static bool take_buffers(const dg_machine *machine, struct plan *plan)
{
    int64_t n_terms = plan->n_blocks * plan->strips.panel_width;
    int64_t n_floats =
        plan->gemm.quantises_a ? plan->n_blocks : plan->part_depth * plan->strips.panel_width;
    float *common = take_floats(machine, n_terms);

    plan->bands =
        dg_take_int_bands(machine, &plan->strips, plan->gemm.quantises_a ? &plan->shape : NULL);
    plan->buffers =
        dg_scratch_take(machine->scratch, (size_t)machine->team.size * sizeof *plan->buffers);
    if (!common || !plan->bands || !plan->buffers)
        return false;
    for (int64_t i = 0; !plan->gemm.zero_points.data && i < n_terms; i++)
        common[i] = plan->gemm.common_zero_point;
    plan->common_zero_points = common;

    for (int worker = 0; worker < machine->team.size; worker++) {
        struct buffers *own = &plan->buffers[worker];

        own->scales = take_floats(machine, n_terms);
        own->zero_points = take_floats(machine, n_terms);
        own->floats = take_floats(machine, n_floats);
        own->row = dg_scratch_take(machine->scratch, (size_t)plan->gemm.k);
        if (!own->scales || !own->zero_points || !own->floats || !own->row)
            return false;
    }
    return true;
}

/* As much as stays in the first cache. */
static int64_t choose_part_depth(const struct plan *plan)
{
    enum { WHOLE_STEPS = 16 };
    int64_t row_bytes = plan->gemm.quantises_a ? bytes_of(plan, 1)
                                               : plan->strips.panel_width * (int64_t)sizeof(float);
    int64_t n_parts = dg_ceil_div(plan->gemm.k * row_bytes, dg_cpu_cache_bytes(1) * 3 / 4);

    return dg_round_up(dg_ceil_div(plan->gemm.k, n_parts), WHOLE_STEPS);
}

bool dg_gemm_nbits_run(const dg_machine *machine, const dg_gemm_nbits *gemm)
{
    struct plan plan = {
        .gemm = *gemm,
        .kernels = machine->kernels,
        .strips = dg_cut_into_strips(machine, 1, gemm->m, gemm->n, gemm->k),
        .n_blocks = dg_ceil_div(gemm->k, gemm->block_depth),
    };
    bool streams = !gemm->quantises_a && gemm->m <= DG_MAX_STREAMED_ROWS;

    plan.part_depth = choose_part_depth(&plan);
    plan.shape = (dg_int_shape){gemm->is_signed ? DG_INT4 : DG_UINT4, gemm->k, plan.n_blocks,
                                gemm->block_depth};
    if (!take_buffers(machine, &plan) || (streams && !prepare_streamed_rows(machine, &plan)))
        return false;
    dg_for_each_strip(machine, &plan.strips, compute_strip, &plan);
    return true;
}
