#include "ops/random/generator.h"

#include "base/random.h"
#include "graph/model.h"
#include "graph/stream.h"

#include <math.h>

enum { MULTIPLIER = 16807, MODULUS = INT32_MAX, N_WORDS = MODULUS - 1 };

static double rounded(double x, bool is_wide)
{
    return is_wide ? x : (float)x;
}

/* From 0 to N_WORDS - 1. */
static double next_word(dg_generator *generator)
{
    generator->engine = generator->engine * MULTIPLIER % MODULUS;
    return (double)(generator->engine - 1);
}

DG_INLINE double next_unit(dg_generator *generator, bool is_wide)
{
    if (!generator->engine) {
        int64_t bits = (int64_t)(dg_random_bits(&generator->counter) >> 11);
        return is_wide ? (double)bits * 0x1p-53 : (double)(bits >> 29) * 0x1p-24;
    }

    double low = next_word(generator);
    double unit = is_wide ? (low + next_word(generator) * N_WORDS) / ((double)N_WORDS * N_WORDS)
                          : (float)low / (float)N_WORDS;
    return unit < 1 ? unit : 1 - (is_wide ? 0x1p-53 : 0x1p-24);
}

void dg_draw_units(dg_generator *generator, bool is_wide, double *units, int64_t count)
{
    dg_generator own = *generator;

    for (int64_t i = 0; i < count; i++)
        units[i] = next_unit(&own, is_wide);
    *generator = own;
}

DG_INLINE double square_of(const double *point, bool is_wide)
{
    return rounded(rounded(point[1] * point[1], is_wide) + rounded(point[0] * point[0], is_wide),
                   is_wide);
}

/* Marsaglia's polar method. Rounding decides which points lie in the circle. They are all found
 * first, by a loop that has no branch to guess. */
DG_INLINE void draw_normals(dg_generator *generator, bool is_wide, double *normals, int64_t count)
{
    dg_generator own = *generator;

    for (int64_t i = 0; i < count;) {
        double x = rounded(2 * next_unit(&own, is_wide) - 1, is_wide);
        double y = rounded(2 * next_unit(&own, is_wide) - 1, is_wide);
        double square = square_of((double[]){y, x}, is_wide);

        normals[i] = y;
        normals[i + 1] = x;
        i += 2 * ((square <= 1) & (square > 0));
    }
    *generator = own;
    for (double *point = normals; point < normals + count; point += 2) {
        double square = square_of(point, is_wide);
        double factor = is_wide ? sqrt(-2 * log(square) / square)
                                : sqrtf(-2 * logf((float)square) / (float)square);
        point[0] *= factor;
        point[1] *= factor;
    }
}

void dg_draw_normals(dg_generator *generator, bool is_wide, double *normals, int64_t count)
{
    if (is_wide)
        draw_normals(generator, true, normals, count);
    else
        draw_normals(generator, false, normals, count);
}

/* ONNX Runtime takes the lowest 32 bits of the seed's whole part. */
static uint64_t first_state(float seed)
{
    uint64_t state = fabsf(seed) < 0x1p63F ? (uint32_t)(int64_t)seed % MODULUS : 0;
    return state ? state : 1;
}

struct pieces {
    const dg_run *run;
    uint64_t stream;
    dg_fill_fn *fill;
    void *context;
};

static void fill_pieces(void *context, int64_t begin, int64_t end, int worker)
{
    const struct pieces *pieces = context;

    for (int64_t piece = begin; piece < end; piece++) {
        dg_generator generator = {.counter = dg_random_stream(pieces->stream, (uint64_t)piece)};
        pieces->fill(pieces->run, &generator, piece, pieces->context, worker);
    }
}

void dg_draw(const dg_run *run, int64_t n_pieces, int64_t grain, dg_fill_fn *fill, void *context)
{
    dg_stream *stream = run->node->stream;
    const dg_attr *seed = dg_find_attr(run->node, "seed");
    dg_generator generator = {0};

    if (!seed) {
        uint64_t own = dg_random_stream(stream->model->seed, (uint64_t)stream->number);
        struct pieces pieces = {run, dg_random_stream(own, atomic_fetch_add(&stream->position, 1)),
                                fill, context};
        dg_parallel_ranges(&run->machine->team, n_pieces, grain, fill_pieces, &pieces);
        return;
    }

    /* How far the engine moves is known only afterwards, and a fork could leave a lock held. */
    uint64_t position = atomic_load(&stream->position);
    do {
        generator.engine = position ? position : first_state(seed->f);
        for (int64_t piece = 0; piece < n_pieces; piece++)
            fill(run, &generator, piece, context, 0);
    } while (!atomic_compare_exchange_strong(&stream->position, &position, generator.engine));
}
