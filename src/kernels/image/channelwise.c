#include "kernels/image/channelwise.h"

enum { MIN_TERMS_PER_TASK = 1 << 15 };

struct plan {
    const dg_channelwise *job;
    const dg_channelwise_kernels *kernels;
    dg_tap *taps; /* a list for each worker */
    int64_t taps_per_worker;
};

static int64_t list_taps(const dg_window *window, const dg_place *place, dg_tap *list)
{
    int64_t first_pixel = place->image * dg_window_pixels(window);
    int64_t count = 0;

    for (dg_taps taps = dg_taps_inside(window, place); taps.left > 0; dg_taps_next(&taps))
        list[count++] = (dg_tap){taps.tap.index, first_pixel + taps.tap.pixel};
    return count;
}

static void compute_places(void *context, int64_t begin, int64_t end, int worker)
{
    const struct plan *plan = context;
    const dg_window *window = &plan->job->window;
    dg_tap *taps = plan->taps + worker * plan->taps_per_worker;
    dg_stretch stretch = {.job = plan->job, .first_place = begin, .taps = taps};
    dg_place place = dg_place_at(window, begin);

    while (stretch.first_place < end) {
        stretch.n_places = dg_min(dg_count_alike_places(window, &place), end - stretch.first_place);
        stretch.n_taps = list_taps(window, &place, taps);
        stretch.divisor = (float)(plan->job->counts_padding ? dg_taps_within_padding(window, &place)
                                                            : stretch.n_taps);
        plan->kernels->compute(&stretch);

        stretch.first_place += stretch.n_places;
        dg_place_skip(window, &place, stretch.n_places);
    }
}

bool dg_channelwise_run(const dg_machine *machine, const dg_channelwise *job)
{
    const dg_window *window = &job->window;
    int64_t most_taps = dg_max(dg_min(dg_window_taps(window), dg_window_pixels(window)), 1);
    struct plan plan = {
        .job = job,
        .kernels = machine->kernels->channelwise,
        .taps_per_worker = dg_round_up(most_taps, DG_CACHE_LINE / sizeof(dg_tap)),
    };

    plan.taps = dg_scratch_take(
        machine->scratch, (size_t)(machine->team.size * plan.taps_per_worker) * sizeof(dg_tap));
    if (!plan.taps)
        return false;
    dg_parallel_ranges(&machine->team, window->images * dg_window_places(window),
                       MIN_TERMS_PER_TASK / most_taps / job->channels, compute_places, &plan);
    return true;
}
