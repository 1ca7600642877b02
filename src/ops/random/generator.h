/* Where a random operator gets its numbers.
 *
 * A node with a `seed` draws from the engine that ONNX Runtime has on Linux, C++'s minstd_rand0,
 * and turns its words into numbers as GNU's C++ library does. So the two give the same results, run
 * after run. Any other node counts through a sequence of its own for each piece of each execution,
 * so threads can share the pieces. */
#ifndef DG_OPS_RANDOM_GENERATOR_H
#define DG_OPS_RANDOM_GENERATOR_H

#include "graph/op.h"

typedef struct dg_generator {
    uint64_t engine; /* its state; 0 if the node has no seed */
    uint64_t counter;
} dg_generator;

/* Uniform in [0, 1). Unless `is_wide`, floats hold them. */
void dg_draw_units(dg_generator *generator, bool is_wide, double *units, int64_t count);
/* Of the standard normal distribution. They come in pairs, so `count` is even. */
void dg_draw_normals(dg_generator *generator, bool is_wide, double *normals, int64_t count);

/* Fills one piece of the run's outputs. */
typedef void dg_fill_fn(const dg_run *run, dg_generator *generator, int64_t piece, void *context,
                        int worker);

/* Fills them all from the next numbers of the node's stream, and again if a concurrent run has
 * taken the same numbers. `grain` is as for dg_parallel_ranges. */
void dg_draw(const dg_run *run, int64_t n_pieces, int64_t grain, dg_fill_fn *fill, void *context);

#endif
