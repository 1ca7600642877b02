#include "kernels/rows/softmax.h"

enum {
    ELEMENTS_PER_TASK = 4096,
    COLUMN_GROUP = 32, /* whole vectors and cache lines, in every dtype */
};

struct job {
    const dg_softmax *softmax;
    const dg_softmax_kernels *kernels;
};

static void do_rows(void *context, int64_t begin, int64_t end, int worker)
{
    const struct job *job = context;

    (void)worker;
    job->kernels->rows(job->softmax, begin, end);
}

static void do_column_groups(void *context, int64_t begin, int64_t end, int worker)
{
    const struct job *job = context;
    const dg_softmax *softmax = job->softmax;
    int64_t groups = dg_ceil_div(softmax->inner, COLUMN_GROUP);

    (void)worker;
    for (int64_t group = begin; group < end; group++) {
        int64_t column = group % groups * COLUMN_GROUP;
        int64_t start = group / groups * softmax->length * softmax->inner + column;
        job->kernels->columns(softmax, start, dg_min(COLUMN_GROUP, softmax->inner - column));
    }
}

void dg_softmax_run(const dg_machine *machine, const dg_softmax *softmax)
{
    struct job job = {softmax, machine->kernels->softmax};
    int64_t groups = softmax->outer * dg_ceil_div(softmax->inner, COLUMN_GROUP);
    int64_t group_size = softmax->length * dg_min(softmax->inner, COLUMN_GROUP);

    dg_parallel_ranges(&machine->team, groups, dg_ceil_div(ELEMENTS_PER_TASK, group_size),
                       softmax->inner == 1 ? do_rows : do_column_groups, &job);
}
