/* Running sums and products. Floats run in double, and integers wrap around. Each line is one
 * chain, so every instruction set gives the same results. */
#ifndef DG_KERNELS_ROWS_SCAN_H
#define DG_KERNELS_ROWS_SCAN_H

#include "kernels/machine.h"
#include "tensor/dtype.h"

/* Along the middle axis of [outer, length, inner], which has elements. */
typedef struct dg_scan {
    dg_dtype dtype;
    const void *x;
    void *y; /* may be x */
    int64_t outer, length, inner;
    bool multiplies, is_exclusive, is_reversed;
} dg_scan;

void dg_run_scan(const dg_machine *machine, const dg_scan *scan);

enum { DG_SCAN_MAX_WIDTH = 2048 };

typedef struct dg_scan_kernels {
    /* For each of `count` outer positions, `width` neighbouring lines, which run together so that
     * memory is read in order. The first of all these lines starts at element `at`. */
    void (*scan_lines)(const dg_scan *scan, int64_t at, int64_t count, int64_t width);
} dg_scan_kernels;

#endif
