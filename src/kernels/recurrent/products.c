/* The input's product is the matmul driver's. So is the recurrent one, unless its weight is packed
 * float32: a step is then too short to plan, and the microkernel is called directly. */
#include "kernels/matmul/blocking.h"
#include "kernels/matmul/formats.h"
#include "kernels/recurrent/lane.h"

/* ---- On the driver ---- */

struct rows {
    const void *data;
    int64_t count, depth;
    dg_linear_code code; /* if they are to be quantised */
};

static void multiply(dg_lane *lane, struct rows rows, const dg_weight *weight, int matrix, void *c)
{
    const uint8_t zero_point = (uint8_t)rows.code.zero_point;
    dg_matmul job = {
        .arithmetic = lane->dtype,
        .a = {dg_dense_matrices(rows.data, lane->dtype, rows.count, rows.depth, true)},
        .products = {{*weight, .epilogue.alpha = 1, .c = c, .c_code = {lane->dtype},
                      .c_stride = lane->width}},
        .n_products = 1,
        .parts = &(dg_matmul_part){.b_matrix = matrix, .rows = rows.count, .depth = rows.depth},
        .n_parts = 1,
    };

    if (dg_is_quantised(lane->job)) {
        job.arithmetic = DG_INT8;
        job.a.scales = (dg_matrices){&rows.code.scale, DG_FLOAT32};
        job.a.zero_points = (dg_matrices){&zero_point, DG_UINT8};
    }
    dg_scratch_reset(&lane->scratch);
    if (!(lane->is_reference ? dg_matmul_reference : dg_matmul_run)(&lane->machine, &job))
        lane->lacks_memory = true;
}

void dg_project_inputs(dg_lane *lane, int64_t count)
{
    multiply(lane, (struct rows){lane->x, count, lane->job->input_size, lane->x_code},
             &lane->job->input_weight, lane->direction, lane->projected);
}

/* ---- On the microkernel ---- */

struct sweep {
    const dg_lane *lane;
    const dg_weight_format *format;
    const void *state;
    const float *panels;
    float *gates;
    int64_t panel_width, panels_per_matrix, n_panels, n_shares;
    bool prefetches;
};

/* Every other step takes the panels backwards, and so starts with those that are still cached. */
static void sweep_share(void *context, int64_t share, int worker)
{
    const struct sweep *sweep = context;
    const dg_lane *lane = sweep->lane;
    const int64_t n = lane->job->recurrent_weight.n, depth = lane->job->hidden_size;
    const int64_t stride = lane->job->recurrent_weight.codes.panel_stride;
    const int64_t begin = sweep->n_panels * share / sweep->n_shares,
                  end = sweep->n_panels * (share + 1) / sweep->n_shares;
    const int64_t way = lane->step % 2 ? -1 : 1, last = way > 0 ? end - 1 : begin;
    dg_matmul_block block = {
        .rows = lane->rows,
        .depth = depth,
        .whole_depth = depth,
        .a = sweep->state,
        .a_stride = depth,
        .b = {NULL, DG_FLOAT32, sweep->panel_width, 1},
        .is_packed = true,
        .sums_stride = lane->width,
    };

    (void)worker;
    for (int64_t panel = way > 0 ? begin : end - 1; panel != last + way; panel += way) {
        int64_t column = panel % sweep->panels_per_matrix * sweep->panel_width;

        block.b.data = sweep->panels + panel * stride;
        block.columns = dg_min(sweep->panel_width, n - column);
        block.sums = sweep->gates + panel / sweep->panels_per_matrix * n + column;
        block.upcoming = sweep->prefetches && panel != last
                             ? (dg_upcoming){sweep->panels + (panel + way) * stride, 1,
                                             stride * (int64_t)sizeof(float)}
                             : (dg_upcoming){0};
        sweep->format->multiply(&block);
    }
}

static void sweep_panels(const dg_lane *lane, const void *state, int matrix, int count, void *gates)
{
    enum { LEAST_SHARE_COST = 1 << 20 };
    const dg_weight *weight = &lane->job->recurrent_weight;
    struct sweep sweep = {
        lane,  dg_find_weight_format(lane->machine.kernels, DG_FLOAT32, &weight->codes),
        state, (const float *)weight->codes.data + matrix * weight->codes.matrix_stride,
        gates,
    };
    int64_t cost = dg_strip_cost(lane->rows, count * weight->n, lane->job->hidden_size);

    sweep.panel_width = dg_panel_width(sweep.format, weight->n);
    sweep.panels_per_matrix = dg_ceil_div(weight->n, sweep.panel_width);
    sweep.n_panels = count * sweep.panels_per_matrix;
    sweep.n_shares =
        dg_min(dg_min(lane->machine.team.size, sweep.n_panels), dg_max(cost / LEAST_SHARE_COST, 1));
    sweep.prefetches = lane->rows > sweep.format->tile_rows &&
                       dg_recurrent_bytes(lane->job) / sweep.n_shares > dg_this_core().second / 2;
    dg_parallel_for(&lane->machine.team, sweep.n_shares, sweep_share, &sweep);
}

void dg_project_state(dg_lane *lane, int state, int first_matrix, int count)
{
    const dg_recurrence *job = lane->job;
    const dg_weight *weight = &job->recurrent_weight;
    const int matrix = lane->direction * dg_count_recurrent_matrices(job->cell) + first_matrix;
    char *gates = lane->gates + first_matrix * weight->n * lane->size;
    struct rows rows = {lane->states[state], lane->rows, job->hidden_size};

    if (weight->codes.panel_stride && weight->codes.dtype == DG_FLOAT32) {
        sweep_panels(lane, rows.data, matrix, count, gates);
        return;
    }
    if (dg_is_quantised(job))
        rows.code = dg_dynamic_code(&lane->machine.team, lane->machine.kernels->quantize, rows.data,
                                    rows.count * rows.depth);
    for (int i = 0; i < count; i++)
        multiply(lane, rows, weight, matrix + i, gates + i * weight->n * lane->size);
}
