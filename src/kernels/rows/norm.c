#include "kernels/rows/norm.h"

#include "tensor/element.h"

enum { ELEMENTS_PER_TASK = 4096 };

dg_walk dg_norm_walk(const dg_norm *norm)
{
    const dg_tensor *operands[] = {
        [DG_NORM_X] = norm->x1,
        [DG_NORM_BIAS] = norm->bias,
        [DG_NORM_GAMMA] = norm->gamma,
        [DG_NORM_BETA] = norm->beta,
    };
    dg_walk walk = dg_walk_over(&norm->x1->type);

    for (int i = 0; i < (int)DG_COUNT(operands); i++) {
        if (operands[i])
            dg_walk_set_dense(&walk, i, &operands[i]->type);
    }
    return walk;
}

static int64_t row_width(const dg_norm *norm)
{
    return dg_type_count_axes(&norm->x1->type, norm->axis, norm->x1->type.rank);
}

static int64_t count_per_row(const dg_norm *norm, const dg_tensor *parameter)
{
    int rank = parameter->type.rank;
    int first = (int)dg_max(rank - (norm->x1->type.rank - norm->axis), 0);
    return dg_type_count_axes(&parameter->type, first, rank);
}

static bool has_whole_rows(const dg_norm *norm, const dg_tensor *parameter)
{
    return !parameter || count_per_row(norm, parameter) == row_width(norm);
}

static int64_t last_extent(const dg_tensor *tensor)
{
    return tensor->type.rank > 0 ? tensor->type.dims[tensor->type.rank - 1] : 1;
}

static bool repeats_along_last_axis(const dg_norm *norm, const dg_tensor *parameter)
{
    return parameter && last_extent(parameter) < last_extent(norm->x1) &&
           count_per_row(norm, parameter) * last_extent(norm->x1) == row_width(norm);
}

/* See dg_norm_row. */
static int64_t parameter_span(const dg_norm *norm)
{
    bool repeat =
        repeats_along_last_axis(norm, norm->gamma) && repeats_along_last_axis(norm, norm->beta);
    return repeat ? last_extent(norm->x1) : 0;
}

bool dg_norm_is_supported(const dg_norm *norm)
{
    const dg_tensor *tensors[] = {norm->x1, norm->x2,  norm->bias, norm->gamma, norm->beta,
                                  norm->y,  norm->sum, norm->mean, norm->rstd};

    for (size_t i = 0; i < DG_COUNT(tensors); i++) {
        if (tensors[i] && tensors[i]->type.dtype == DG_FLOAT64)
            return false;
    }
    return row_width(norm) > 0 && has_whole_rows(norm, norm->bias) &&
           (parameter_span(norm) ||
            (has_whole_rows(norm, norm->gamma) && has_whole_rows(norm, norm->beta)));
}

struct job {
    const dg_norm *norm;
    const dg_norm_kernels *kernels;
    dg_walk rows;
    int64_t n_rows, width, span;
    float *buffers; /* one for each worker */
    int64_t buffer_floats;
};

static dg_norm_operand operand_at(const dg_tensor *tensor, int64_t offset)
{
    if (!tensor)
        return (dg_norm_operand){0};

    dg_dtype dtype = tensor->type.dtype;
    int64_t size = dtype == DG_FLOAT32 ? sizeof(float) : sizeof(uint16_t);
    return (dg_norm_operand){(char *)tensor->data + offset * size, dtype};
}

static void normalise_row(const struct job *job, int64_t index, const int64_t *offsets, int worker)
{
    const dg_norm *norm = job->norm;
    dg_norm_row row = {
        .centred = norm->centred,
        .epsilon = norm->epsilon,
        .width = job->width,
        .span = job->span,
        .ahead = index + 1 < job->n_rows ? job->width : 0,
        .x1 = operand_at(norm->x1, offsets[DG_NORM_X]),
        .x2 = operand_at(norm->x2, offsets[DG_NORM_X]),
        .bias = operand_at(norm->bias, offsets[DG_NORM_BIAS]),
        .gamma = operand_at(norm->gamma, offsets[DG_NORM_GAMMA]),
        .beta = operand_at(norm->beta, offsets[DG_NORM_BETA]),
        .y = operand_at(norm->y, offsets[DG_NORM_X]),
        .sum = operand_at(norm->sum, offsets[DG_NORM_X]),
        .buffer = job->buffers + worker * job->buffer_floats,
    };
    dg_norm_statistics statistics = job->kernels->row(&row);

    if (norm->mean)
        dg_store_double(norm->mean->type.dtype, norm->mean->data, index, statistics.mean);
    if (norm->rstd)
        dg_store_double(norm->rstd->type.dtype, norm->rstd->data, index, statistics.rstd);
}

static void normalise_rows(void *context, const int64_t *first_offsets, int64_t count, int worker)
{
    const struct job *job = context;
    const int64_t *strides = job->rows.axes[job->rows.rank - 1].strides;
    int64_t first_row = first_offsets[DG_NORM_X] / job->width;

    for (int64_t row = 0; row < count; row++) {
        int64_t offsets[DG_WALK_OPERANDS];
        for (int i = 0; i < DG_WALK_OPERANDS; i++)
            offsets[i] = first_offsets[i] + row * strides[i];
        normalise_row(job, first_row + row, offsets, worker);
    }
}

bool dg_norm_run(const dg_machine *machine, const dg_norm *norm)
{
    struct job job = {norm, machine->kernels->norm, dg_norm_walk(norm), .width = row_width(norm)};

    job.span = parameter_span(norm);
    job.rows.rank = norm->axis;
    dg_walk_simplify(&job.rows);
    job.n_rows = dg_walk_count(&job.rows);

    job.buffer_floats = dg_round_up(job.width, DG_CACHE_LINE / sizeof(float));
    job.buffers = dg_scratch_take(machine->scratch,
                                  (size_t)(machine->team.size * job.buffer_floats) * sizeof(float));
    if (!job.buffers)
        return false;

    dg_walk_parallel(&job.rows, &machine->team, dg_ceil_div(ELEMENTS_PER_TASK, job.width),
                     normalise_rows, &job);
    return true;
}
