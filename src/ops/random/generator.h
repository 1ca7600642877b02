/* Where a random operator gets its numbers.
 *
 * A node with a `seed` draws from the engine that ONNX Runtime has on Linux, C++'s minstd_rand0,
 * and turns its words into numbers as GNU's C++ library does. So the two give the same results, run
 * after run. Any other node counts through a sequence of its own in each execution. */
#ifndef DG_OPS_RANDOM_GENERATOR_H
#define DG_OPS_RANDOM_GENERATOR_H

#include "graph/op.h"

typedef struct dg_generator {
    uint64_t engine; /* its state; 0 if the node has no seed */
    uint64_t counter;
} dg_generator;

/* Uniform in [0, 1). Unless `is_wide`, a float holds it. */
double dg_draw_unit(dg_generator *generator, bool is_wide);
/* Two independent numbers of the standard normal distribution. */
void dg_draw_normals(dg_generator *generator, bool is_wide, double pair[2]);

/* Fills the run's outputs from the next numbers of its node's stream. `fill` is called again if a
 * concurrent run has taken the same numbers. */
void dg_draw(const dg_run *run, void (*fill)(const dg_run *run, dg_generator *, void *context),
             void *context);

#endif
