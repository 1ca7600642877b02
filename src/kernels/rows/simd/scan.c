#include "kernels/rows/scan.h"

#include "base/util.h"
#include "kernels/simd/isa.h"
#include "kernels/simd/loop.h"
#include "tensor/element.h"

enum { ROWS_AHEAD = 2 };

DG_INLINE double load_real(dg_scan scan, int64_t at)
{
    return scan.dtype == DG_FLOAT64 ? ((const double *)scan.x)[at]
                                    : dg_load_real(scan.dtype, scan.x, at);
}

/* These two take one more element into a total, and store its result. */
DG_INLINE double take_real(dg_scan scan, double before, int64_t at)
{
    double total = scan.multiplies ? before * load_real(scan, at) : before + load_real(scan, at);
    double result = scan.is_exclusive ? before : total;

    if (scan.dtype == DG_FLOAT32)
        ((float *)scan.y)[at] = (float)result;
    else if (scan.dtype == DG_FLOAT64)
        ((double *)scan.y)[at] = result;
    else
        dg_store_double(scan.dtype, scan.y, at, result);
    return total;
}

DG_INLINE uint64_t take_whole(dg_scan scan, uint64_t before, int64_t at)
{
    uint64_t x = scan.dtype == DG_INT64   ? ((const uint64_t *)scan.x)[at]
                 : scan.dtype == DG_INT32 ? ((const uint32_t *)scan.x)[at]
                                          : (uint64_t)dg_load_int(scan.dtype, scan.x, at);
    uint64_t total = scan.multiplies ? before * x : before + x;
    uint64_t result = scan.is_exclusive ? before : total;

    if (scan.dtype == DG_INT64)
        ((uint64_t *)scan.y)[at] = result;
    else if (scan.dtype == DG_INT32)
        ((uint32_t *)scan.y)[at] = (uint32_t)result;
    else
        dg_store_int(scan.dtype, scan.y, at, (int64_t)result);
    return total;
}

/* With its total in a register. */
DG_INLINE void scan_line(dg_scan scan, bool is_real, int64_t at, int64_t step)
{
    double real = scan.multiplies;
    uint64_t whole = scan.multiplies;

    for (int64_t i = 0; i < scan.length; i++, at += step) {
        if (is_real)
            real = take_real(scan, real, at);
        else
            whole = take_whole(scan, whole, at);
    }
}

typedef union totals {
    double reals[DG_SCAN_MAX_WIDTH];
    uint64_t wholes[DG_SCAN_MAX_WIDTH];
} totals;

/* The processor does not foresee the jump from one row of a tile to the next. */
static void prefetch_row(dg_scan scan, int64_t at, int64_t width)
{
    size_t start = dg_dtype_bytes(scan.dtype, at), end = dg_dtype_bytes(scan.dtype, at + width);

    for (size_t byte = start; byte < end; byte += DG_CACHE_LINE) {
        __builtin_prefetch((const char *)scan.x + byte);
        __builtin_prefetch((char *)scan.y + byte, 1);
    }
}

DG_INLINE void scan_tile(dg_scan scan, bool is_real, int64_t at, int64_t step, int64_t width,
                         totals *so_far)
{
    for (int64_t line = 0; line < width; line++) {
        if (is_real)
            so_far->reals[line] = scan.multiplies;
        else
            so_far->wholes[line] = scan.multiplies;
    }
    for (int64_t i = 0; i < scan.length; i++, at += step) {
        if (width < scan.inner && i + ROWS_AHEAD < scan.length)
            prefetch_row(scan, at + ROWS_AHEAD * step, width);
        DG_VECTORISE
        for (int64_t line = 0; line < width; line++) {
            if (is_real)
                so_far->reals[line] = take_real(scan, so_far->reals[line], at + line);
            else
                so_far->wholes[line] = take_whole(scan, so_far->wholes[line], at + line);
        }
    }
}

DG_INLINE void scan_all(dg_scan scan, int64_t at, int64_t count, int64_t width, totals *so_far)
{
    bool is_real = DG_TYPES_FLOAT & DG_TYPE(scan.dtype);
    int64_t step = scan.is_reversed ? -scan.inner : scan.inner;

    for (int64_t i = 0; i < count; i++, at += scan.length * scan.inner) {
        if (width == 1)
            scan_line(scan, is_real, at, step);
        else
            scan_tile(scan, is_real, at, step, width, so_far);
    }
}

/* A choice inside its loop would keep a tile from being vectorised, so only a single line may still
 * be exclusive. */
DG_INLINE void scan_as(dg_scan scan, dg_dtype dtype, bool multiplies, int64_t at, int64_t count,
                       int64_t width, totals *so_far)
{
    scan.dtype = dtype;
    scan.multiplies = multiplies;
    if (width == 1) {
        scan_all(scan, at, count, 1, so_far);
        return;
    }
    scan.is_exclusive = false;
    scan_all(scan, at, count, width, so_far);
}

/* The commonest scans get loops of their own. */
static void scan_lines(const dg_scan *scan, int64_t at, int64_t count, int64_t width)
{
    dg_dtype dtype = scan->is_exclusive && width > 1 ? DG_UNDEFINED : scan->dtype;
    dg_dtype summed = scan->multiplies ? DG_UNDEFINED : dtype;
    _Alignas(DG_CACHE_LINE) totals so_far;

    if (summed == DG_FLOAT32)
        scan_as(*scan, DG_FLOAT32, false, at, count, width, &so_far);
    else if (summed == DG_FLOAT64)
        scan_as(*scan, DG_FLOAT64, false, at, count, width, &so_far);
    else if (summed == DG_INT32)
        scan_as(*scan, DG_INT32, false, at, count, width, &so_far);
    else if (summed == DG_INT64)
        scan_as(*scan, DG_INT64, false, at, count, width, &so_far);
    else if (dtype == DG_FLOAT32)
        scan_as(*scan, DG_FLOAT32, true, at, count, width, &so_far);
    else
        scan_all(*scan, at, count, width, &so_far);
}

const dg_scan_kernels DG_PER_ISA(dg_scan_kernels) = {scan_lines};
