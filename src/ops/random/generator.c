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

double dg_draw_unit(dg_generator *generator, bool is_wide)
{
    return next_unit(generator, is_wide);
}

/* Marsaglia's polar method. Rounding decides which points lie in the circle. */
void dg_draw_normals(dg_generator *generator, bool is_wide, double pair[2])
{
    double x, y, square;

    do {
        x = rounded(2 * next_unit(generator, is_wide) - 1, is_wide);
        y = rounded(2 * next_unit(generator, is_wide) - 1, is_wide);
        square = rounded(rounded(x * x, is_wide) + rounded(y * y, is_wide), is_wide);
    } while (square > 1 || square == 0);

    double factor =
        is_wide ? sqrt(-2 * log(square) / square) : sqrtf(-2 * logf((float)square) / (float)square);
    pair[0] = y * factor;
    pair[1] = x * factor;
}

/* ONNX Runtime takes the lowest 32 bits of the seed's whole part. */
static uint64_t first_state(float seed)
{
    uint64_t state = fabsf(seed) < 0x1p63F ? (uint32_t)(int64_t)seed % MODULUS : 0;
    return state ? state : 1;
}

void dg_draw(const dg_run *run, void (*fill)(const dg_run *run, dg_generator *, void *context),
             void *context)
{
    dg_stream *stream = run->node->stream;
    const dg_attr *seed = dg_find_attr(run->node, "seed");
    dg_generator generator = {0};

    if (!seed) {
        generator.counter =
            dg_random_stream(dg_random_stream(stream->model->seed, (uint64_t)stream->number),
                             atomic_fetch_add(&stream->position, 1));
        fill(run, &generator, context);
        return;
    }

    /* How far the engine moves is known only afterwards, and a fork could leave a lock held. */
    uint64_t position = atomic_load(&stream->position);
    do {
        generator.engine = position ? position : first_state(seed->f);
        fill(run, &generator, context);
    } while (!atomic_compare_exchange_strong(&stream->position, &position, generator.engine));
}
