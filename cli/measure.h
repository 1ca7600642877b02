/* What the two kinds of `dougong bench` share. */
#ifndef DG_CLI_MEASURE_H
#define DG_CLI_MEASURE_H

#include "message.h"

typedef struct timings {
    double *ms; /* ascending, once sorted */
    size_t count;
} timings;

typedef struct figure {
    const char *key;
    double value; /* NaN is null */
} figure;

double now_ms(void);
bool read_peak_rss(double *mib);

void sort_timings(timings *runs);
double percentile(const timings *runs, int percent);

/* Prints one JSON object. */
bool print_figures(size_t n_runs, const figure *figures, size_t n_figures);

#endif
