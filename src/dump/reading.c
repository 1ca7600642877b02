#include "dump/reading.h"

#include "tensor/element.h"
#include "tensor/format.h"

#include <float.h>
#include <math.h>

/* Each stretch of the tensor gives three samples. */
enum { N_STRETCHES = 32, N_SAMPLES = 3 * N_STRETCHES, MOST_PERMUTED_AXES = 6 };

struct search {
    const dg_tensor *file, *expected;
    struct {
        int64_t position;
        double value;
    } samples[N_SAMPLES];
    int n_samples;
    dg_reading *best;
};

/* ---- Fitting ---- */

static void add_sample(struct search *search, int64_t position)
{
    const dg_tensor *expected = search->expected;

    search->samples[search->n_samples].position = position;
    search->samples[search->n_samples++].value =
        dg_load_real(expected->type.dtype, expected->data, position);
}

/* The extremes tell readings apart even where most elements are alike. */
static void take_samples(struct search *search)
{
    const dg_tensor *expected = search->expected;
    int64_t count = dg_type_count(&expected->type), length = dg_ceil_div(count, N_STRETCHES);

    for (int64_t begin = 0; begin < count; begin += length) {
        int64_t end = dg_min(begin + length, count), highest = begin, lowest = begin;
        double high = -INFINITY, low = INFINITY;
        for (int64_t i = begin; i < end; i++) {
            double value = dg_load_real(expected->type.dtype, expected->data, i);
            highest = value > high ? (high = value, i) : highest;
            lowest = value < low ? (low = value, i) : lowest;
        }
        add_sample(search, highest);
        add_sample(search, lowest);
        add_sample(search, begin + search->n_samples * INT64_C(7919) % (end - begin));
    }
}

/* From 0, if they are equal, to 1. A narrow dtype turns a mask's lowest float into an infinity. */
static double misfit(double a, double b)
{
    if (a == -INFINITY && b <= -FLT_MAX)
        return 0;
    if (a == b || (isnan(a) && isnan(b)))
        return 0;
    return isfinite(a) && isfinite(b) ? fabs(a - b) / (fabs(a) + fabs(b)) : 1;
}

static int64_t offset_of(const dg_layout *layout, int64_t position)
{
    int64_t index[DG_MAX_RANK];

    for (int axis = layout->logical.rank - 1; axis >= 0; axis--) {
        index[axis] = position % layout->logical.dims[axis];
        position /= layout->logical.dims[axis];
    }
    return dg_layout_offset(layout, index);
}

static bool has_shape(const dg_tensor *file, const dg_type *stored)
{
    dg_type storage = dg_type_storage(NULL, stored);
    return file->type.rank <= 1 || dg_shapes_provably_equal(&storage, &file->type);
}

/* An unusual reading must fit much better than the usual one, which chance does not make it do. */
static void offer(const struct search *search, dg_reading reading)
{
    const dg_tensor *file = search->file;
    dg_dtype dtype = reading.stored.dtype;
    double weight = 1, misfits = 1e-3;

    if (dg_is_raw(file) ? dg_layout_bytes(&reading.layout) != dg_type_bytes(&file->type)
                        : dg_layout_count(&reading.layout) != dg_type_count(&file->type))
        return;
    reading.has_its_shape = has_shape(file, &reading.stored);
    weight *= reading.has_its_shape ? 1 : 4;
    weight *= reading.is_permuted ? 3 : dg_format_is_tiled(reading.stored.format) ? 2 : 1;
    weight *= dtype == search->expected->type.dtype ? 1 : 1.5;

    for (int i = 0; i < search->n_samples && weight * misfits < search->best->cost; i++) {
        int64_t offset = offset_of(&reading.layout, search->samples[i].position);
        misfits += misfit(dg_load_real(dtype, file->data, offset), search->samples[i].value);
    }
    reading.cost = weight * misfits;
    reading.is_far_off = misfits > search->n_samples / 3.0;
    if (reading.cost < search->best->cost)
        *search->best = reading;
}

/* ---- The candidates ---- */

static void offer_type(const struct search *search, const dg_type *stored)
{
    offer(search, (dg_reading){dg_type_layout(stored), *stored});
}

static void offer_tiles(const struct search *search, dg_type plain, dg_format format)
{
    int usual = dg_format_c0(format, plain.dtype);
    dg_error ignored;

    for (int c0 = 1; c0 <= DG_MAX_C0; c0 *= 2) {
        dg_type tiled = dg_type_tiled(&plain, format, c0 == 1 ? usual : c0);
        if (dg_type_check_format(&tiled, &ignored) != DG_OK)
            return;
        offer_type(search, &tiled);
    }
}

static void offer_formats(const struct search *search, dg_type plain)
{
    offer_tiles(search, plain, DG_FORMAT_FRACTAL_NZ);
    if (plain.rank > 2) { /* a device's matmul may take the batch for more rows */
        dg_dim matrix[] = {dg_type_count_axes(&plain, 0, plain.rank - 1),
                           plain.dims[plain.rank - 1]};
        offer_tiles(search, dg_type_make(plain.dtype, 2, matrix), DG_FORMAT_FRACTAL_NZ);
    }
    for (dg_format format = DG_FORMAT_NC1HWC0; (int)format < DG_FORMAT_COUNT; format++) {
        for (plain.format = 0; !dg_format_is_tiled(plain.format); plain.format++) {
            if (dg_format_accepts_origin(format, plain.format))
                offer_tiles(search, plain, format);
        }
    }
}

static void offer_order(const struct search *search, const dg_type *plain, const int *order)
{
    dg_reading reading = {dg_layout_begin(plain), *plain};

    for (int axis = 0; axis < plain->rank; axis++) {
        dg_layout_add_blocks(&reading.layout, order[axis], 1);
        reading.stored.dims[axis] = plain->dims[order[axis]];
        reading.is_permuted |= order[axis] != axis;
    }
    if (reading.is_permuted)
        offer(search, reading);
}

static void exchange(int *order, int a, int b)
{
    int first = order[a];
    order[a] = order[b];
    order[b] = first;
}

/* Every order of the axes from `first` on. */
static void offer_orders(const struct search *search, const dg_type *plain, int *order, int first)
{
    if (first == plain->rank)
        offer_order(search, plain, order);
    for (int axis = first; axis < plain->rank; axis++) {
        exchange(order, first, axis);
        offer_orders(search, plain, order, first + 1);
        exchange(order, first, axis);
    }
}

static void offer_dtype(const struct search *search, dg_dtype dtype)
{
    const dg_type *expected = &search->expected->type;
    dg_type plain = dg_type_make(dtype, expected->rank, expected->dims);
    int order[DG_MAX_RANK];

    for (int axis = 0; axis < plain.rank; axis++)
        order[axis] = axis;
    offer_type(search, &plain);
    if (search->n_samples == 0)
        return;
    offer_formats(search, plain);
    offer_orders(search, &plain, order, (int)dg_max(plain.rank - MOST_PERMUTED_AXES, 0));
}

static dg_dtype_set possible_dtypes(const dg_tensor *file, dg_dtype expected)
{
    bool is_float = dg_dtype_in(expected, DG_TYPES_FLOAT);

    if (dg_is_raw(file) && is_float)
        return DG_TYPES_FLOAT;
    if (dg_is_raw(file))
        return DG_TYPE(expected) | (dg_dtype_bits(expected) >= 32 ? DG_TYPES_INDEX : 0);
    if (is_float && file->type.dtype == DG_UINT16) /* .npy has no name for bfloat16 */
        return DG_TYPES_HALF;
    return DG_TYPE(file->type.dtype);
}

void dg_improve_reading(const dg_tensor *file, const dg_tensor *expected, dg_reading *best)
{
    struct search search = {file, expected, .best = best};
    dg_dtype_set dtypes = possible_dtypes(file, expected->type.dtype);

    take_samples(&search);
    for (dg_dtype dtype = 0; (int)dtype < DG_DTYPE_LIMIT; dtype++) {
        if (dg_dtype_in(dtype, dtypes))
            offer_dtype(&search, dtype);
    }
}
