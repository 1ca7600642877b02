#include "kernels/rows/softmax.h"

enum {
    ELEMENTS_PER_TASK = 16384,
    LINE_COST = 32,    /* in elements */
    COLUMN_GROUP = 32, /* whole vectors and cache lines, in every dtype */
    SHORT_ROW = 12,
    SHORT_ROWS_AT_ONCE = 64,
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

/* Between rows [count][length] and columns [length][SHORT_ROWS_AT_ONCE]. */
DG_INLINE void transpose(size_t size, char *rows, char *columns, int64_t count, int64_t length,
                         bool is_back)
{
    for (int64_t j = 0; j < length; j++) {
#pragma GCC unroll 4
        for (int64_t i = 0; i < count; i++) {
            char *in_row = rows + (i * length + j) * size;
            char *in_column = columns + (j * SHORT_ROWS_AT_ONCE + i) * size;
            memcpy(is_back ? in_row : in_column, is_back ? in_column : in_row, size);
        }
    }
}

/* Short rows become columns for the while, so that each has a lane. */
DG_INLINE void do_short_rows_of(const struct job *job, int64_t begin, int64_t end, size_t size)
{
    const dg_softmax *rows = job->softmax;
    float buffer[SHORT_ROW * SHORT_ROWS_AT_ONCE];
    dg_softmax columns = {rows->kind,         rows->dtype, 1,     rows->length,
                          SHORT_ROWS_AT_ONCE, buffer,      buffer};

    for (int64_t row = begin; row < end; row += SHORT_ROWS_AT_ONCE) {
        int64_t count = dg_min(end - row, SHORT_ROWS_AT_ONCE), start = row * rows->length * size;

        transpose(size, (char *)rows->x + start, columns.y, count, rows->length, false);
        job->kernels->columns(&columns, 0, count);
        transpose(size, (char *)rows->y + start, columns.y, count, rows->length, true);
    }
}

static void do_short_rows(void *context, int64_t begin, int64_t end, int worker)
{
    const struct job *job = context;

    (void)worker;
    if (job->softmax->dtype == DG_FLOAT32)
        do_short_rows_of(job, begin, end, sizeof(float));
    else
        do_short_rows_of(job, begin, end, sizeof(uint16_t));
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
    dg_range_fn *fn = softmax->inner > 1            ? do_column_groups
                      : softmax->length > SHORT_ROW ? do_rows
                                                    : do_short_rows;

    dg_parallel_ranges(&machine->team, groups,
                       dg_ceil_div(ELEMENTS_PER_TASK, group_size + LINE_COST), fn, &job);
}
