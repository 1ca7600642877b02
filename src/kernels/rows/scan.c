#include "kernels/rows/scan.h"

#include "base/util.h"

enum { ELEMENTS_PER_TASK = 8192, LEAST_WIDTH = 64, BRIEF_ELEMENTS = 96 << 10 };

typedef struct scan_job {
    const dg_scan *scan;
    const dg_scan_kernels *kernels;
    int64_t width, tiles_across;
} scan_job;

static void scan_tiles(void *context, int64_t begin, int64_t end, int worker)
{
    const scan_job *job = context;
    const dg_scan *scan = job->scan;
    int64_t first = scan->is_reversed ? scan->length - 1 : 0;
    int64_t count = job->tiles_across == 1 ? end - begin : 1;

    (void)worker;
    for (int64_t tile = begin; tile < end; tile += count) {
        int64_t line = tile % job->tiles_across * job->width;
        int64_t at = (tile / job->tiles_across * scan->length + first) * scan->inner + line;
        job->kernels->scan_lines(scan, at, count, dg_min(job->width, scan->inner - line));
    }
}

void dg_run_scan(const dg_machine *machine, const dg_scan *scan)
{
    bool is_brief =
        scan->inner >= LEAST_WIDTH && scan->outer * scan->length * scan->inner < BRIEF_ELEMENTS;
    const dg_team *team = dg_team_for_job(&machine->team, is_brief);
    /* Tiles are as wide as leaves one for each thread, and the threads get equally many. */
    int64_t shares = dg_ceil_div(team->size, scan->outer);
    int64_t wanted = dg_round_up(dg_ceil_div(scan->inner, DG_SCAN_MAX_WIDTH), shares);
    scan_job job = {scan, machine->kernels->scan,
                    dg_round_up(dg_ceil_div(scan->inner, wanted), LEAST_WIDTH)};

    job.tiles_across = dg_ceil_div(scan->inner, job.width);
    dg_parallel_ranges(
        team, scan->outer * job.tiles_across,
        dg_ceil_div(ELEMENTS_PER_TASK, scan->length * dg_min(scan->inner, job.width)), scan_tiles,
        &job);
}
