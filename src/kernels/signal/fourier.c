/* A task interleaves a bundle of lines and transforms them together. A length with a large prime
 * factor becomes a convolution with a chirp (Bluestein), whose size is a power of two. */
#include "kernels/signal/fourier.h"

#include "tensor/element.h"

#include <math.h>

enum {
    LARGEST_RADIX = 19,
    LEAST_WIDTH = 8,
    MOST_WIDTH = 64,
    BUNDLE_SAMPLES = 1 << 10,      /* wider bundles must stay in the first cache */
    MOST_BUNDLE_SAMPLES = 1 << 16, /* longer lines go alone */
    LEAST_TASK_SAMPLES = 1 << 13,
};

struct plan {
    const dg_fourier *job;
    const dg_fourier_kernels *kernels;
    int64_t size;               /* of the transforms that are computed */
    int64_t n_lines, width;     /* the lines of a bundle */
    dg_complexes roots;         /* exp(-2 pi i k / size) */
    dg_complexes chirp, filter; /* only if `size` is not the job's length */
    double *window;             /* or NULL */
    double *buffers;            /* two bundles for each worker */
};

/* Between passes, the samples go back and forth. */
struct bundle {
    dg_complexes samples, spare;
    int64_t width;
};

/* ---- Transforms ---- */

/* 0 if it has no small factor. */
static int64_t radix_of(int64_t size)
{
    if (size % 4 == 0)
        return 4;
    for (int64_t radix = 2; radix <= LARGEST_RADIX; radix++) {
        if (size % radix == 0)
            return radix;
    }
    return 0;
}

static void transform(const struct plan *plan, struct bundle *bundle)
{
    for (int64_t left = plan->size, done = 1; left > 1;) {
        int64_t radix = radix_of(left);
        dg_fourier_pass pass = {bundle->samples,      bundle->spare, radix, left / radix,
                                bundle->width * done, plan->roots,   done};

        plan->kernels->pass(&pass);
        bundle->samples = pass.out;
        bundle->spare = pass.in;
        left = pass.count;
        done *= radix;
    }
}

/* Doing so before and after a transform gives the inverse one, times the size. */
static void swap_parts(struct bundle *bundle)
{
    bundle->samples = (dg_complexes){bundle->samples.im, bundle->samples.re};
}

static void multiply(const struct bundle *bundle, dg_complexes factors, int64_t count)
{
    for (int64_t k = 0; k < count; k++) {
        dg_complex factor = dg_complex_at(factors, k);
        for (int64_t i = k * bundle->width; i < (k + 1) * bundle->width; i++)
            dg_complex_put(bundle->samples, i,
                           dg_complex_mul(dg_complex_at(bundle->samples, i), factor));
    }
}

static void transform_by_chirp(const struct plan *plan, struct bundle *bundle)
{
    multiply(bundle, plan->chirp, plan->job->length);
    transform(plan, bundle);
    multiply(bundle, plan->filter, plan->size);
    swap_parts(bundle);
    transform(plan, bundle);
    swap_parts(bundle);
    multiply(bundle, plan->chirp, plan->job->length);
}

/* ---- Lines ---- */

static int64_t start_of_line(const dg_fourier *job, const dg_signals *signals, int64_t line)
{
    return line / job->n_inner * signals->outer_stride +
           line % job->n_inner * signals->inner_stride;
}

static inline double load(dg_dtype dtype, const void *data, int64_t index)
{
    return dtype == DG_FLOAT32 ? ((const float *)data)[index] : dg_load_double(dtype, data, index);
}

static inline void store(dg_dtype dtype, void *data, int64_t index, double value)
{
    if (dtype == DG_FLOAT32)
        ((float *)data)[index] = (float)value;
    else
        dg_store_double(dtype, data, index, value);
}

/* Into a bundle of zeros. */
static void load_lines(const struct plan *plan, int64_t first_line, const struct bundle *bundle)
{
    const dg_fourier *job = plan->job;
    const dg_signals in = job->in;
    const int64_t count = dg_min(in.count, job->mirrors ? job->length / 2 + 1 : job->length);
    const int64_t width = bundle->width;
    int64_t starts[MOST_WIDTH];

    for (int64_t i = 0; i < width; i++)
        starts[i] = start_of_line(job, &in, first_line + i);
    for (int64_t k = 0; k < count; k++) {
        double factor = plan->window ? plan->window[k] : 1;
        for (int64_t i = 0; i < width; i++) {
            int64_t at = (starts[i] + k * in.sample_stride) * (1 + in.is_complex);
            bundle->samples.re[k * width + i] = factor * load(job->dtype, in.data, at);
            if (in.is_complex)
                bundle->samples.im[k * width + i] = factor * load(job->dtype, in.data, at + 1);
        }
    }
}

static void mirror_lines(int64_t length, const struct bundle *bundle)
{
    for (int64_t k = 1; 2 * k < length; k++) {
        for (int64_t i = 0; i < bundle->width; i++) {
            dg_complex sample = dg_complex_at(bundle->samples, k * bundle->width + i);
            dg_complex_put(bundle->samples, (length - k) * bundle->width + i,
                           (dg_complex){sample.re, -sample.im});
        }
    }
}

static void store_line(const dg_fourier *job, int64_t line, const struct bundle *bundle,
                       int64_t place)
{
    const dg_signals out = job->out;
    const int64_t start = start_of_line(job, &out, line);
    const double scale = job->is_inverse ? 1 / (double)job->length : 1;

    for (int64_t k = 0; k < out.count; k++) {
        dg_complex sample = dg_complex_at(bundle->samples, k * bundle->width + place);
        int64_t at = (start + k * out.sample_stride) * (1 + out.is_complex);

        store(job->dtype, out.data, at, scale * sample.re);
        if (out.is_complex)
            store(job->dtype, out.data, at + 1, scale * sample.im);
    }
}

static struct bundle empty_bundle(const struct plan *plan, int worker, int64_t width)
{
    int64_t count = plan->size * width;
    double *buffer = plan->buffers + 4 * plan->size * plan->width * worker;

    memset(buffer, 0, 2 * (size_t)count * sizeof *buffer);
    return (struct bundle){
        {buffer, buffer + count}, {buffer + 2 * count, buffer + 3 * count}, width};
}

static void transform_lines(void *context, int64_t begin, int64_t end, int worker)
{
    const struct plan *plan = context;
    const dg_fourier *job = plan->job;

    for (int64_t line = begin; line < end; line += plan->width) {
        struct bundle bundle = empty_bundle(plan, worker, dg_min(plan->width, end - line));

        load_lines(plan, line, &bundle);
        if (job->mirrors)
            mirror_lines(job->length, &bundle);
        if (job->is_inverse)
            swap_parts(&bundle);
        (plan->size == job->length ? transform : transform_by_chirp)(plan, &bundle);
        if (job->is_inverse)
            swap_parts(&bundle);
        for (int64_t i = 0; i < bundle.width; i++)
            store_line(job, line + i, &bundle, i);
    }
}

/* ---- Planning ---- */

static int64_t size_for(int64_t length)
{
    int64_t left = length, size = 1;

    while (radix_of(left))
        left /= radix_of(left);
    if (left == 1)
        return length;
    while (size < 2 * length - 1)
        size *= 2;
    return size;
}

static dg_complex root(int64_t k, int64_t size)
{
    double angle = -2 * M_PI * (double)k / (double)size;
    return (dg_complex){cos(angle), sin(angle)};
}

/* Most are the product of two others, which is far cheaper than a sine and almost as exact. */
static void fill_roots(dg_complexes roots, int64_t size)
{
    enum { RUN = 32 };

    for (int64_t k = 0; k < size; k++) {
        int64_t rest = k % RUN;
        dg_complex_put(roots, k,
                       k < RUN || rest == 0 ? root(k, size)
                                            : dg_complex_mul(dg_complex_at(roots, k - rest),
                                                             dg_complex_at(roots, rest)));
    }
}

static void fill_chirp(const struct plan *plan)
{
    const int64_t length = plan->job->length, size = plan->size;
    struct bundle bundle = empty_bundle(plan, 0, 1);

    for (int64_t k = 0, square = 0; k < length; square = (square + 2 * k + 1) % (2 * length), k++) {
        dg_complex turn = root(square, 2 * length);
        dg_complex tap = {turn.re / (double)size, -turn.im / (double)size};

        dg_complex_put(plan->chirp, k, turn);
        dg_complex_put(bundle.samples, k, tap);
        dg_complex_put(bundle.samples, (size - k) % size, tap);
    }
    transform(plan, &bundle);
    for (int64_t k = 0; k < size; k++)
        dg_complex_put(plan->filter, k, dg_complex_at(bundle.samples, k));
}

static double *take(dg_scratch *scratch, int64_t count)
{
    return dg_scratch_take(scratch, (size_t)count * sizeof(double));
}

static bool take_complexes(dg_scratch *scratch, int64_t count, dg_complexes *array)
{
    *array = (dg_complexes){take(scratch, count), take(scratch, count)};
    return array->re && array->im;
}

static bool fill_tables(struct plan *plan, dg_scratch *scratch)
{
    const dg_fourier *job = plan->job;

    if (!take_complexes(scratch, plan->size, &plan->roots))
        return false;
    fill_roots(plan->roots, plan->size);
    if (job->window && !(plan->window = take(scratch, job->length)))
        return false;
    for (int64_t k = 0; job->window && k < job->length; k++)
        plan->window[k] = load(job->dtype, job->window, k);
    if (plan->size == job->length)
        return true;
    if (!take_complexes(scratch, job->length, &plan->chirp) ||
        !take_complexes(scratch, plan->size, &plan->filter))
        return false;
    fill_chirp(plan);
    return true;
}

static int64_t width_for(int64_t size)
{
    if (size * LEAST_WIDTH > MOST_BUNDLE_SAMPLES)
        return 1;
    return dg_min(dg_round_up(dg_ceil_div(BUNDLE_SAMPLES, size), LEAST_WIDTH), MOST_WIDTH);
}

bool dg_fourier_run(const dg_machine *machine, const dg_fourier *job)
{
    struct plan plan = {job, machine->kernels->fourier, size_for(job->length),
                        job->n_outer * job->n_inner};
    dg_team team = machine->team;

    plan.width = dg_min(width_for(plan.size), plan.n_lines);
    int64_t grain = dg_round_up(dg_ceil_div(LEAST_TASK_SAMPLES, plan.size), plan.width);
    if (plan.n_lines <= grain)
        team.size = 1;
    plan.buffers = take(machine->scratch, 4 * plan.size * plan.width * team.size);
    if (!plan.buffers || !fill_tables(&plan, machine->scratch))
        return false;
    dg_parallel_ranges(&team, plan.n_lines, grain, transform_lines, &plan);
    return true;
}
