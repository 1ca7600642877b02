/* What the parts of the driver share.
 *
 *   plan.c     cuts a job into strips and tasks, by the sizes of blocking.c
 *   driver.c   takes each task through its strips, and each strip through its blocks
 *   rows.c     brings a band of a into the form that the kernel reads
 *   panels.c   finds or makes a panel of b, and its scales
 *   small.c    takes the jobs that are too small for all that
 *   overflow.c takes again the sums that an MX scale took out of range
 *   finish.c   says where a strip's sums go, and how they become results */
#ifndef DG_KERNELS_MATMUL_PLAN_H
#define DG_KERNELS_MATMUL_PLAN_H

#include "kernels/matmul/blocking.h"
#include "kernels/matmul/formats.h"

/* How one product's columns are cut. */
typedef struct dg_columns {
    const dg_product *product;
    const dg_weight_format *format;
    int64_t panel_width, strip_width, n_strips;
} dg_columns;

/* The bytes of so many of its weights. */
static inline int64_t dg_weight_bytes(const dg_columns *columns, int64_t count)
{
    const dg_quant_type *quant = columns->product->weight.codes.quant;

    if (!quant)
        return count * columns->format->bits / 8;
    return count * quant->bytes >> __builtin_ctz((unsigned)quant->elements);
}

typedef struct dg_matmul_plan {
    const dg_matmul *job;
    const dg_kernels *kernels;
    dg_caches caches;
    dg_columns columns[DG_MAX_PRODUCTS];
    const dg_weight_format *format;      /* the first product's; all take their rows alike */
    const dg_weight_format *wide_format; /* of the rows' own dtype, for what is widened */
    int64_t element_bytes;               /* of those rows */
    int64_t strip_width, n_strips;       /* the widest, and those of all products */
    int64_t band_rows, depth;            /* the most */
    bool rescales;                       /* whether the sums have scales or terms to meet */
    bool results_are_far;
    char *rounded_lines;        /* of a, if many rows read each; or NULL */
    int64_t *cost_before;       /* each part, and after the last */
    int64_t n_units, unit_cost; /* a task takes whole units, and each thread has a share of them */
    int64_t n_tasks, tasks_per_share;
} dg_matmul_plan;

/* Strips are ordered by part, then band, then `index`, so a thread's rows stay in its cache while b
 * streams past. A gate and the strip that it gates are neighbours. */
typedef struct dg_cursor {
    int64_t part, band, index;
} dg_cursor;

/* The strips from `begin` to `end` whose index is in this range. */
typedef struct dg_task {
    dg_cursor begin, end;
    int64_t first_index, end_index;
} dg_task;

typedef struct dg_strip {
    const dg_matmul_part *part; /* NULL past the last strip */
    const dg_columns *columns;
    int64_t row, rows; /* within the part */
    int64_t column, width;
} dg_strip;

/* ---- plan.c ---- */

/* False if there is no scratch memory. */
bool dg_plan_matmul(dg_matmul_plan *plan, const dg_machine *machine, const dg_matmul *job);
dg_task dg_task_at(const dg_matmul_plan *plan, int64_t number);
void dg_advance(const dg_matmul_plan *plan, const dg_task *task, dg_cursor *cursor);
dg_strip dg_strip_at(const dg_matmul_plan *plan, dg_cursor cursor);
dg_blocking dg_blocking_of(const dg_matmul_plan *plan, const dg_strip *strip);

/* ---- A worker's buffers. Each file reserves its own. ---- */

typedef struct dg_worker {
    _Alignas(DG_CACHE_LINE) const dg_matmul_plan *plan;

    dg_strip band; /* whose rows these are */
    dg_blocking blocking;
    const void *a;
    const int64_t *a_rows;
    int64_t a_stride;
    void *row_buffer, *spare_row;
    int64_t *lines;
    float *row_scales, *block_scales;
    int32_t *row_totals;

    void *panel, *widened;
    float *scales, *zero_points;

    void *sums, *gate;
    dg_finish finish;
    dg_rescale rescale;
    float bias[DG_MAX_PANEL_WIDTH];
} dg_worker;

/* Hands out parts of one allocation. Without `base` it only counts. */
typedef struct dg_carver {
    char *base;
    int64_t used;
} dg_carver;

static inline void *dg_carve(dg_carver *carver, int64_t bytes)
{
    void *part = carver->base ? carver->base + carver->used : NULL;

    carver->used += dg_round_up(bytes, DG_CACHE_LINE);
    return part;
}

static inline const void *dg_element_at(dg_dtype dtype, const void *data, int64_t index)
{
    return (const char *)data + index * dg_dtype_bits(dtype) / 8;
}

static inline bool dg_has_mx_scales(const dg_rows *a)
{
    return a->scales.dtype == DG_FLOAT8_E8M0;
}

/* The line of a that a row of a band reads. */
static inline int64_t dg_line_of(const dg_rows *a, const dg_strip *band, int64_t row)
{
    int64_t in_a = band->part->a_row + band->row + row;
    return a->lines ? a->lines[in_a] : in_a;
}

/* ---- rows.c ---- */

/* dg_convert, but with the rows' format's own rounding where it applies. */
void dg_convert_line(const dg_matmul_plan *plan, dg_dtype from, const void *in, dg_dtype to,
                     void *out, int64_t count);
/* Sets `rounded_lines`, where that pays. False if memory is short. */
bool dg_round_shared_lines(dg_matmul_plan *plan, const dg_machine *machine);
void dg_reserve_rows(dg_worker *worker, dg_carver *carver);
/* Sets the worker's `a`, and its rows' scales and totals. */
void dg_provide_rows(dg_worker *worker, const dg_strip *strip);
/* Points the block at the rows from its first depth on, and ends it where they do not go on. */
void dg_point_at_rows(const dg_worker *worker, dg_matmul_block *block);

/* ---- panels.c ---- */

void dg_reserve_panels(dg_worker *worker, dg_carver *carver);
/* Where the strip's columns are stored; without data if the kernel cannot read them there. */
dg_matrix dg_stored_panel(const dg_strip *strip);
/* Gives the block, whose b is the stored panel, one that can be read, and its terms. */
void dg_provide_panel(const dg_worker *worker, const dg_strip *strip, dg_matmul_block *block);
/* The strip's entries of an array at one depth, as float32 or int32, padded with zeros. */
void dg_load_columns(const dg_worker *worker, const dg_strip *strip, const dg_matrices *array,
                     int64_t depth, dg_dtype dtype, void *to);

/* ---- small.c ---- */

bool dg_is_small(const dg_kernels *kernels, const dg_matmul *job);
void dg_run_small(const dg_machine *machine, const dg_matmul *job);

/* ---- overflow.c ---- */

/* For a strip with MX scales, whose sums are complete. */
void dg_mend_overflows(const dg_worker *worker, const dg_strip *strip,
                       const dg_matmul_block *block);

/* ---- finish.c ---- */

void dg_reserve_sums(dg_worker *worker, dg_carver *carver);
/* Whether the product's sums are int32, and exact. */
bool dg_has_exact_sums(const dg_matmul *job, const dg_product *product);
bool dg_needs_rescaling(const dg_matmul *job, const dg_product *product);
/* Sets the block's sums, and gives what finishes them; NULL if nothing need. */
const dg_finish *dg_begin_strip(dg_worker *worker, const dg_strip *strip, dg_matmul_block *block);
/* Stores the results, if they are still in the worker's buffer. */
void dg_end_strip(const dg_worker *worker, const dg_strip *strip);

#endif
