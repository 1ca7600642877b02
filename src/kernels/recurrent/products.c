/* A lane's products. A step is too short for the matmul driver to plan, so few rows that meet
 * packed float32 go straight to its microkernel, which gives the same sums. */
#include "kernels/matmul/blocking.h"
#include "kernels/matmul/formats.h"
#include "kernels/recurrent/lane.h"

enum { LEAST_SHARE_COST = 1 << 20 };

struct rows {
    const void *data;
    int64_t count, depth;
    dg_linear_code code; /* if they are to be quantised */
};

/* ---- On the driver ---- */

static void drive(dg_lane *lane, struct rows rows, const dg_weight *weight, int matrix, void *c)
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

    dg_machine machine = lane->machine;
    if (dg_strip_cost(rows.count, weight->n, rows.depth) < 2 * (int64_t)LEAST_SHARE_COST)
        machine.team.size = 1;
    dg_scratch_reset(&lane->scratch);
    if (!(lane->is_reference ? dg_matmul_reference : dg_matmul_run)(&machine, &job))
        lane->lacks_memory = true;
}

/* ---- On the microkernel ---- */

struct sweep {
    const dg_weight_format *format;
    dg_matmul_block block; /* at the first panel */
    int64_t n, panel_stride;
    int64_t panels_per_matrix, n_panels, n_shares;
    bool goes_backwards, prefetches;
};

static void sweep_share(void *context, int64_t share, int worker)
{
    const struct sweep *sweep = context;
    const int64_t begin = sweep->n_panels * share / sweep->n_shares,
                  end = sweep->n_panels * (share + 1) / sweep->n_shares;
    const int64_t way = sweep->goes_backwards ? -1 : 1, last = way > 0 ? end - 1 : begin;
    const int64_t width = sweep->block.b.row_stride, stride = sweep->panel_stride;
    const float *panels = sweep->block.b.data;
    dg_matmul_block block = sweep->block;

    (void)worker;
    for (int64_t panel = way > 0 ? begin : end - 1; panel != last + way; panel += way) {
        int64_t column = panel % sweep->panels_per_matrix * width;

        block.b.data = panels + panel * stride;
        block.columns = dg_min(width, sweep->n - column);
        block.sums =
            (float *)sweep->block.sums + panel / sweep->panels_per_matrix * sweep->n + column;
        block.upcoming = (dg_upcoming){0};
        if (sweep->prefetches && panel != last)
            block.upcoming =
                (dg_upcoming){panels + (panel + way) * stride, 1, stride * (int64_t)sizeof(float)};
        sweep->format->multiply(&block);
    }
}

/* Every other step takes the panels backwards, and so starts with those that are still cached. */
static void sweep_panels(const dg_lane *lane, struct rows rows, const dg_weight *weight, int matrix,
                         int n_matrices, void *c)
{
    const dg_matrices *codes = &weight->codes;
    const dg_weight_format *format =
        dg_find_weight_format(lane->machine.kernels, DG_FLOAT32, codes);
    const int64_t width = dg_panel_width(format, weight->n);
    const int64_t cost = dg_strip_cost(rows.count, n_matrices * weight->n, rows.depth);
    struct sweep sweep = {
        format,
        {
            .rows = rows.count,
            .depth = rows.depth,
            .whole_depth = rows.depth,
            .a = rows.data,
            .a_stride = rows.depth,
            .b = {(const float *)codes->data + matrix * codes->matrix_stride, DG_FLOAT32, width, 1},
            .is_packed = true,
            .sums = c,
            .sums_stride = lane->width,
        },
        weight->n,
        codes->panel_stride,
        dg_ceil_div(weight->n, width),
        .goes_backwards = lane->step % 2,
    };

    sweep.n_panels = n_matrices * sweep.panels_per_matrix;
    sweep.n_shares =
        dg_min(dg_min(lane->machine.team.size, sweep.n_panels), dg_max(cost / LEAST_SHARE_COST, 1));
    sweep.prefetches = rows.count > format->tile_rows &&
                       dg_outgrows_cache(dg_this_core(), lane->width * rows.depth / sweep.n_shares);
    dg_parallel_for(&lane->machine.team, sweep.n_shares, sweep_share, &sweep);
}

/* ---- Either ---- */

/* The results of consecutive matrices lie side by side. */
static void multiply(dg_lane *lane, struct rows rows, const dg_weight *weight, int matrix,
                     int n_matrices, char *c)
{
    if (weight->codes.panel_stride && weight->codes.dtype == DG_FLOAT32 &&
        rows.count < DG_AMPLE_ROWS) {
        sweep_panels(lane, rows, weight, matrix, n_matrices, c);
        return;
    }
    for (int i = 0; i < n_matrices; i++)
        drive(lane, rows, weight, matrix + i, c + i * weight->n * lane->size);
}

void dg_project_inputs(dg_lane *lane, int64_t count)
{
    multiply(lane, (struct rows){lane->x, count, lane->job->input_size, lane->x_code},
             &lane->job->input_weight, lane->direction, 1, lane->projected);
}

void dg_project_state(dg_lane *lane, int state, int first_matrix, int count)
{
    const dg_recurrence *job = lane->job;
    struct rows rows = {lane->states[state], lane->rows, job->hidden_size, lane->hidden_code};

    multiply(lane, rows, &job->recurrent_weight,
             lane->direction * dg_count_recurrent_matrices(job->cell) + first_matrix, count,
             lane->gates + first_matrix * job->recurrent_weight.n * lane->size);
}
