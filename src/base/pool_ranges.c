/* Divides a loop into ranges, which become the tasks of one job of the pool. */
#include "base/pool.h"

#include "base/util.h"
#include "base/watch.h"

enum { RANGES_PER_WORKER = 4, GRAINS_PER_LOOK = 32 };
/* Where one element is worth a task, the last range is long enough to be waited for. */
enum { HEAVY_RANGES_PER_WORKER = 16 };

struct ranges {
    int64_t count, grain, n_grains, n_ranges;
    int64_t piece; /* the watch gets a look after each */
    dg_watch *watch;
    dg_range_fn *fn;
    void *context;
};

static int64_t start_of_range(const struct ranges *ranges, int64_t task)
{
    return dg_min(ranges->n_grains * task / ranges->n_ranges * ranges->grain, ranges->count);
}

static void do_range(void *context, int64_t task, int worker)
{
    const struct ranges *ranges = context;
    int64_t begin = start_of_range(ranges, task), end = start_of_range(ranges, task + 1);

    do {
        ranges->fn(ranges->context, begin, dg_min(begin + ranges->piece, end), worker);
        begin += ranges->piece;
    } while (begin < end && !dg_watch_has_stopped(ranges->watch, worker));
}

void dg_parallel_ranges(const dg_team *team, int64_t count, int64_t grain, dg_range_fn *fn,
                        void *context)
{
    if (count <= 0)
        return;

    grain = dg_max(grain, 1);

    /* Each thread gets as many, so it keeps its part of a tensor from one job to the next. */
    int64_t n_grains = dg_ceil_div(count, grain);
    int64_t most = grain == 1 ? HEAVY_RANGES_PER_WORKER : RANGES_PER_WORKER;
    int64_t each = team->size > 1 ? dg_min(n_grains / team->size, most) : 1;
    /* With a grain of 1, nothing says that an element is not a great deal of work. */
    int64_t piece = !team->watch ? count : grain > 1 ? grain * GRAINS_PER_LOOK : 1;
    struct ranges ranges = {count, grain,       n_grains, each ? each * team->size : n_grains,
                            piece, team->watch, fn,       context};
    dg_parallel_for(team, ranges.n_ranges, do_range, &ranges);
}
