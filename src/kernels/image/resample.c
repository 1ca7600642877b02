#include "kernels/image/resample.h"

#include "kernels/move/convert.h"
#include "kernels/quant/quantize.h"
#include "tensor/element.h"

#include <math.h>
#include <string.h>

enum { ELEMENTS_PER_TASK = 8192, TERMS_PER_TASK = 1 << 17 };

/* ---- Nearest: row by row, where a row is the last resized axis and all after it ---- */

struct nearest {
    const dg_resampling *resampling;
    int axis;
    int64_t element_bytes, piece_bytes; /* a piece is what one source gives */
    int64_t strides[DG_MAX_RANK];       /* of x */
};

/* The element of x at which the row's source starts, or DG_OUTSIDE. */
static int64_t find_source_row(const struct nearest *job, int64_t row)
{
    const dg_dim *dims = job->resampling->y->type.dims;
    int64_t start = 0;

    for (int axis = job->axis - 1; axis >= 0; row /= dims[axis--]) {
        const dg_resample_taps *taps = &job->resampling->axes[axis];
        int64_t source = taps->n_taps ? taps->sources[row % dims[axis]] : row % dims[axis];
        if (source == DG_OUTSIDE)
            return DG_OUTSIDE;
        start += source * job->strides[axis];
    }
    return start;
}

static void fill_outside(const struct nearest *job, char *to, int64_t bytes)
{
    for (int64_t i = 0; i < bytes / job->element_bytes; i++)
        dg_store_double(job->resampling->y->type.dtype, to, i, job->resampling->outside);
}

DG_INLINE void pick_pieces(const struct nearest *job, const char *from, char *to, int64_t bytes)
{
    const int64_t *sources = job->resampling->axes[job->axis].sources;
    int64_t count = job->resampling->y->type.dims[job->axis];

    for (int64_t i = 0; i < count; i++) {
        if (sources[i] == DG_OUTSIDE)
            fill_outside(job, to + i * bytes, bytes);
        else
            memcpy(to + i * bytes, from + sources[i] * bytes, (size_t)bytes);
    }
}

static void pick_rows(void *context, int64_t begin, int64_t end, int worker)
{
    const struct nearest *job = context;
    const dg_tensor *x = job->resampling->x, *y = job->resampling->y;
    int64_t row_bytes = y->type.dims[job->axis] * job->piece_bytes;
    int64_t previous = DG_OUTSIDE;

    (void)worker;
    for (int64_t row = begin; row < end; row++) {
        int64_t source = find_source_row(job, row);
        const char *from = (const char *)x->data + dg_max(source, 0) * job->element_bytes;
        char *to = (char *)y->data + row * row_bytes;

        if (source == DG_OUTSIDE)
            fill_outside(job, to, row_bytes);
        else if (source == previous)
            memcpy(to, to - row_bytes, (size_t)row_bytes);
        else if (job->piece_bytes == sizeof(float)) /* without a call for each */
            pick_pieces(job, from, to, sizeof(float));
        else
            pick_pieces(job, from, to, job->piece_bytes);
        previous = source;
    }
}

void dg_resample_nearest(const dg_team *team, const dg_resampling *resampling)
{
    const dg_type *y = &resampling->y->type;
    struct nearest job = {resampling, y->rank - 1, dg_dtype_bits(y->dtype) / 8};

    while (job.axis >= 0 && !resampling->axes[job.axis].n_taps)
        job.axis--;
    if (job.axis < 0) {
        memcpy(resampling->y->data, resampling->x->data, dg_type_bytes(y));
        return;
    }
    dg_type_strides(&resampling->x->type, job.strides);
    job.piece_bytes = job.strides[job.axis] * job.element_bytes;
    dg_parallel_ranges(team, dg_type_count_axes(y, 0, job.axis),
                       dg_ceil_div(ELEMENTS_PER_TASK, dg_type_count_axes(y, job.axis, y->rank)),
                       pick_rows, &job);
}

/* ---- Weighted ---- */

static void blend_doubles(void *context, int64_t begin, int64_t end, int worker)
{
    const dg_resample_pass *pass = context;
    int64_t n_taps = pass->taps->n_taps, inner = pass->inner;

    (void)worker;
    for (int64_t row = begin; row < end; row++) {
        const double *from =
            (const double *)pass->from + row / pass->n_positions * pass->n_sources * inner;
        const int64_t *sources = pass->taps->sources + row % pass->n_positions * n_taps;
        const double *weights = pass->taps->weights + row % pass->n_positions * n_taps;
        bool is_outside = sources[0] == DG_OUTSIDE;

        for (int64_t i = 0; i < inner; i++) {
            double sum = is_outside ? pass->outside : 0;
            for (int64_t tap = 0; !is_outside && tap < n_taps; tap++)
                sum += weights[tap] * from[sources[tap] * inner + i];
            ((double *)pass->to)[row * inner + i] = sum;
        }
    }
}

/* The most positions whose results fit one vector, and whose sources fit two. */
static int64_t choose_group(const dg_resample_pass *pass, int64_t lanes)
{
    const int64_t *sources = pass->taps->sources;
    int64_t n_taps = pass->taps->n_taps, longest_step = 1;

    if (2 * pass->inner > lanes || sources[0] == DG_OUTSIDE)
        return 0;
    for (int64_t i = n_taps; i < pass->n_positions * n_taps; i++) {
        if (sources[i] < sources[i - n_taps])
            return 0;
        longest_step = dg_max(longest_step, sources[i] - sources[i - n_taps]);
    }
    return dg_min(lanes / pass->inner, (2 * lanes / pass->inner - 1) / longest_step + 1);
}

static void lay_out_group(const dg_resample_pass *pass, int64_t lanes, int64_t group)
{
    int64_t n_taps = pass->taps->n_taps, first = group * pass->group;
    int64_t count = dg_min(pass->group, pass->n_positions - first);

    for (int64_t tap = 0; tap < n_taps; tap++) {
        const int64_t *sources = pass->taps->sources + first * n_taps + tap;
        const double *weights = pass->taps->weights + first * n_taps + tap;
        int64_t at = (group * n_taps + tap) * lanes;

        for (int64_t i = 0; i < count; i++) {
            for (int64_t j = 0; j < pass->inner; j++, at++) {
                pass->picks[at] = (int32_t)((sources[i * n_taps] - sources[0]) * pass->inner + j);
                pass->weights[at] = (float)weights[i * n_taps];
            }
        }
    }
}

static bool run_in_groups(const dg_machine *machine, dg_resample_pass *pass, int64_t outer)
{
    const dg_resample_kernels *kernels = machine->kernels->resample;
    int64_t n_groups = dg_ceil_div(pass->n_positions, pass->group);
    size_t bytes = (size_t)(n_groups * pass->taps->n_taps * kernels->lanes) * sizeof(float);

    pass->picks = dg_scratch_take(machine->scratch, bytes);
    pass->weights = dg_scratch_take(machine->scratch, bytes);
    if (!pass->picks || !pass->weights)
        return false;
    memset(pass->picks, 0, bytes);
    memset(pass->weights, 0, bytes);
    for (int64_t group = 0; group < n_groups; group++)
        lay_out_group(pass, kernels->lanes, group);
    dg_parallel_ranges(&machine->team, outer * n_groups,
                       TERMS_PER_TASK / kernels->lanes / pass->taps->n_taps, kernels->blend_groups,
                       pass);
    return true;
}

static bool run_pass(const dg_machine *machine, const dg_resampling *resampling, int axis,
                     const dg_tensor *from, const dg_tensor *to)
{
    dg_resample_pass pass = {
        .taps = &resampling->axes[axis],
        .outside = resampling->outside,
        .from = from->data,
        .to = to->data,
        .n_sources = from->type.dims[axis],
        .n_positions = to->type.dims[axis],
        .inner = dg_type_count_axes(&to->type, axis + 1, to->type.rank),
    };
    const dg_resample_kernels *kernels = machine->kernels->resample;
    int64_t outer = dg_type_count_axes(&to->type, 0, axis);
    bool is_wide = to->type.dtype == DG_FLOAT64;

    pass.group = is_wide ? 0 : choose_group(&pass, kernels->lanes);
    if (pass.group > 1)
        return run_in_groups(machine, &pass, outer);
    dg_parallel_ranges(&machine->team, outer * pass.n_positions,
                       TERMS_PER_TASK / dg_max(pass.inner, kernels->lanes) / pass.taps->n_taps,
                       is_wide ? blend_doubles : kernels->blend_positions, &pass);
    return true;
}

/* Axes shrink first, so nothing on the way is larger than both x and y. A pass costs the more for
 * each element the later its axis is, so that comes when the tensor is smallest. */
static int order_passes(const dg_resampling *resampling, int *order)
{
    const dg_type *x = &resampling->x->type, *y = &resampling->y->type;
    int count = 0;

    for (int axis = 0; axis < x->rank; axis++) {
        if (resampling->axes[axis].n_taps && y->dims[axis] < x->dims[axis])
            order[count++] = axis;
    }
    for (int axis = x->rank - 1; axis >= 0; axis--) {
        if (resampling->axes[axis].n_taps && y->dims[axis] >= x->dims[axis])
            order[count++] = axis;
    }
    return count;
}

static void store_result(const dg_machine *machine, const dg_tensor *result, dg_tensor *y)
{
    int64_t count = dg_type_count(&y->type);

    if (dg_dtype_in(y->type.dtype, DG_TYPES_FLOAT)) {
        dg_convert_parallel(machine, result->type.dtype, result->data, y->type.dtype, y->data,
                            count);
        return;
    }
    if (result->type.dtype == DG_FLOAT32) {
        machine->kernels->quantize->encode((dg_linear_code){y->type.dtype, 0, 1}, result->data,
                                           count, y->data);
        return;
    }
    for (int64_t i = 0; i < count; i++)
        dg_store_double(y->type.dtype, y->data, i, rint(((const double *)result->data)[i]));
}

bool dg_resample_weighted(const dg_machine *machine, const dg_resampling *resampling,
                          dg_dtype computed)
{
    const dg_tensor *x = resampling->x;
    dg_tensor *y = resampling->y;
    dg_tensor current = *x;
    int order[DG_MAX_RANK];
    int n_passes = order_passes(resampling, order);

    if (x->type.dtype != computed) {
        current.type.dtype = computed;
        current.data = dg_scratch_take(machine->scratch, dg_type_bytes(&current.type));
        if (!current.data)
            return false;
        dg_convert_parallel(machine, x->type.dtype, x->data, computed, current.data,
                            dg_type_count(&x->type));
    }
    for (int i = 0; i < n_passes; i++) {
        bool writes_y = i + 1 == n_passes && y->type.dtype == computed;
        dg_tensor next = {current.type};
        next.type.dims[order[i]] = y->type.dims[order[i]];
        next.data =
            writes_y ? y->data : dg_scratch_take(machine->scratch, dg_type_bytes(&next.type));
        if (!next.data || !run_pass(machine, resampling, order[i], &current, &next))
            return false;
        current = next;
    }
    if (current.data != y->data)
        store_result(machine, &current, y);
    return true;
}
