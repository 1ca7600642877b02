#include "kernels/attention/rotary.h"

#include <string.h>

enum { ELEMENTS_PER_RANGE = 1 << 14 };

static void rotate_plainly(dg_pairing pairing, int64_t pairs, const dg_rotary_row *row)
{
    bool are_neighbours = pairing == DG_PAIR_NEIGHBOURS;
    int64_t step = are_neighbours ? 2 : 1;
    int64_t distance = are_neighbours ? 1 : pairs;
    int64_t second_angle = pairing == DG_PAIR_WIDE_HALVES ? pairs : 0;

    for (int64_t i = 0; i < pairs; i++) {
        float a = row->x[i * step], b = row->x[i * step + distance];
        row->y[i * step] = a * row->cos[i] - b * row->sin[i];
        row->y[i * step + distance] =
            b * row->cos[second_angle + i] + a * row->sin[second_angle + i];
    }
}

struct job {
    const dg_rotary *rotary;
    dg_rotate_fn *rotate;
    dg_walk rows;
};

static void rotate_rows(void *context, const int64_t *offsets, int64_t count, int worker)
{
    const struct job *job = context;
    const dg_rotary *rotary = job->rotary;
    const int64_t *step = job->rows.axes[job->rows.rank - 1].strides;
    int64_t turned = 2 * rotary->pairs;

    (void)worker;
    for (int64_t i = 0; i < count; i++) {
        dg_rotary_row row = {
            .x = rotary->x + offsets[DG_ROTARY_X] + i * step[DG_ROTARY_X],
            .cos = rotary->cos + offsets[DG_ROTARY_COS] + i * step[DG_ROTARY_COS],
            .sin = rotary->sin + offsets[DG_ROTARY_SIN] + i * step[DG_ROTARY_SIN],
            .y = rotary->y + offsets[DG_ROTARY_Y] + i * step[DG_ROTARY_Y],
        };
        job->rotate(rotary->pairing, rotary->pairs, &row);
        if (turned < rotary->width)
            memcpy(row.y + turned, row.x + turned,
                   (size_t)(rotary->width - turned) * sizeof(float));
    }
}

static void rotate_all(const dg_machine *machine, const dg_rotary *rotary, dg_rotate_fn *rotate)
{
    struct job job = {rotary, rotate, rotary->rows};

    if (rotary->width == 0 || dg_walk_count(&job.rows) == 0)
        return;
    dg_walk_simplify(&job.rows);
    dg_walk_parallel(&job.rows, &machine->team, dg_ceil_div(ELEMENTS_PER_RANGE, rotary->width),
                     rotate_rows, &job);
}

void dg_rotary_reference(const dg_machine *machine, const dg_rotary *rotary)
{
    rotate_all(machine, rotary, rotate_plainly);
}

void dg_rotary_run(const dg_machine *machine, const dg_rotary *rotary)
{
    rotate_all(machine, rotary, dg_rotate_fn_of(machine->kernels->rotary, rotary->pairing));
}
