#include "measure.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

double now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

/* getrusage's peak survives exec, so it may be that of whichever program started this one. */
bool read_peak_rss(double *mib)
{
    static const char key[] = "VmHWM:";
    FILE *status = fopen("/proc/self/status", "r");
    char line[256];

    if (!status)
        return fail("cannot read the peak memory from /proc/self/status");
    while (fgets(line, sizeof line, status)) {
        if (strncmp(line, key, strlen(key)) == 0)
            *mib = strtod(line + strlen(key), NULL) / 1024;
    }
    fclose(status);
    return true;
}

static int compare_doubles(const void *a, const void *b)
{
    double x = *(const double *)a;
    double y = *(const double *)b;
    return (x > y) - (x < y);
}

void sort_timings(timings *runs)
{
    qsort(runs->ms, runs->count, sizeof *runs->ms, compare_doubles);
}

/* Interpolates between the two nearest runs. */
double percentile(const timings *runs, int percent)
{
    double position = (double)(runs->count - 1) * percent / 100;
    size_t below = (size_t)position;
    size_t above = below + 1 < runs->count ? below + 1 : below;

    return runs->ms[below] + (runs->ms[above] - runs->ms[below]) * (position - (double)below);
}

bool print_figures(size_t n_runs, const figure *figures, size_t n_figures)
{
    json_t *object = json_pack("{s:I}", "runs", (json_int_t)n_runs);
    int failures = 0;

    for (const figure *one = figures; one < figures + n_figures; one++)
        failures |= json_object_set_new(object, one->key,
                                        isnan(one->value) ? json_null() : json_real(one->value));
    char *text = failures ? NULL : json_dumps(object, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
    json_decref(object);
    if (!allocated(text))
        return false;
    puts(text);
    free(text);
    return true;
}
