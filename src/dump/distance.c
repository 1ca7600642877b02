#include "dump/distance.h"

#include "tensor/element.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

/* An attention mask adds -10000 or less. Such an element is measured against itself, or it would
 * hide every error in the others. */
static const double highest_mask = -9000;
static const double most_flips = 0.05;

double dg_tolerance_of(dg_dtype dtype)
{
    switch (dtype) {
    case DG_FLOAT64:
        return 1e-9;
    case DG_FLOAT32:
        return 1e-4;
    case DG_FLOAT16:
        return 1e-2;
    case DG_BFLOAT16:
        return 5e-2;
    default:
        return 0;
    }
}

static double larger(double a, double b)
{
    return a > b ? a : b;
}

static bool sets_the_scale(double element)
{
    return element > highest_mask && element < INFINITY;
}

double dg_magnitude(const dg_tensor *tensor)
{
    double magnitude = 0;

    for (int64_t i = 0, count = dg_type_count(&tensor->type); i < count; i++) {
        double element = dg_load_real(tensor->type.dtype, tensor->data, i);
        if (sets_the_scale(element))
            magnitude = larger(magnitude, fabs(element));
    }
    return magnitude;
}

/* Codes of one sign are in the order of their values. */
static int64_t code_at(const dg_tensor *tensor, int64_t index)
{
    dg_dtype dtype = tensor->type.dtype;

    if (!dg_dtype_in(dtype, DG_TYPES_NARROW_FLOAT))
        return dg_load_int(dtype, tensor->data, index);
    return dg_load_int(dg_dtype_bits(dtype) == 4 ? DG_UINT4 : DG_UINT8, tensor->data, index);
}

static bool has_only_flips(const dg_tensor *dumped, const dg_tensor *expected)
{
    dg_dtype dtype = expected->type.dtype;
    int64_t count = dg_type_count(&expected->type), n_flips = 0;

    if (dumped->type.dtype != dtype || !dg_dtype_in(dtype, DG_TYPES_CODES))
        return false;
    for (int64_t i = 0; i < count; i++) {
        if (dg_load_double(dtype, dumped->data, i) == dg_load_double(dtype, expected->data, i))
            continue;
        if (llabs(code_at(dumped, i) - code_at(expected, i)) > 1)
            return false;
        n_flips++;
    }
    return (double)n_flips <= ceil(most_flips * (double)count);
}

struct tally {
    double magnitude;
    double resolution; /* of the dump's dtype, near zero */
    double lowest;     /* about the least number that it has */
    double products, dumped_squares, expected_squares, difference_squares; /* over `magnitude` */
    dg_distance distance;
};

static struct tally begin_tally(dg_dtype dumped, double magnitude)
{
    struct tally tally = {magnitude > 0 ? magnitude : 1, 0, -3.3e38};

    if (dumped == DG_FLOAT16) {
        tally.resolution = 0x1p-24;
        tally.lowest = -65000;
    }
    return tally;
}

/* Gives the element's relative error. */
static double add_element(struct tally *tally, double dumped, double expected)
{
    double difference = fabs(dumped - expected);

    /* In a narrower dtype, a mask's "minus infinity" is another number. */
    if (expected < -1e8 && expected < tally->lowest && dumped < tally->lowest)
        return 0;
    if (!isfinite(dumped) || !isfinite(expected)) {
        if (dumped == expected || (isnan(dumped) && isnan(expected)))
            return 0;
        tally->distance.n_nans += isnan(dumped) != 0;
        tally->distance.n_infinities += isinf(dumped) != 0;
        return INFINITY;
    }
    tally->distance.absolute = larger(tally->distance.absolute, difference);
    difference = larger(difference - tally->resolution, 0);
    if (!sets_the_scale(expected))
        return difference / larger(tally->magnitude, -expected);

    double scale = 1 / tally->magnitude, a = dumped * scale, e = expected * scale;
    tally->distance.total += difference * scale;
    tally->products += a * e;
    tally->dumped_squares += a * a;
    tally->expected_squares += e * e;
    tally->difference_squares += difference * scale * difference * scale;
    return difference * scale;
}

/* A double cannot tell the widest integers apart. */
static bool bits_differ(const dg_tensor *dumped, const dg_tensor *expected, int64_t index)
{
    return dg_load_int(dumped->type.dtype, dumped->data, index) !=
           dg_load_int(expected->type.dtype, expected->data, index);
}

dg_distance dg_measure_distance(const dg_tensor *dumped, const dg_tensor *expected,
                                double least_magnitude)
{
    dg_dtype from = dumped->type.dtype, to = expected->type.dtype;
    bool are_integers = dg_dtype_in(from, DG_TYPES_INTEGER) && dg_dtype_in(to, DG_TYPES_INTEGER);
    struct tally tally = begin_tally(from, larger(dg_magnitude(expected), least_magnitude));
    dg_distance *distance = &tally.distance;
    int64_t count = dg_type_count(&expected->type);

    for (int64_t i = 0; i < count; i++) {
        double error = add_element(&tally, dg_load_real(from, dumped->data, i),
                                   dg_load_real(to, expected->data, i));
        if (error == 0 && are_integers && bits_differ(dumped, expected, i))
            error = DBL_EPSILON;
        if (error > distance->relative) {
            distance->relative = error;
            distance->worst = i;
        }
    }

    double least_norm = least_magnitude / tally.magnitude * sqrt((double)count);
    double norm = sqrt(tally.expected_squares), dumped_norm = sqrt(tally.dumped_squares);
    bool has_angle = norm > 0 && dumped_norm > 0;
    distance->cosine = has_angle ? tally.products / norm / dumped_norm : norm == dumped_norm;
    distance->norm_ratio = norm > 0 ? dumped_norm / norm : 0;
    distance->overall = norm > 0 ? sqrt(tally.difference_squares) / larger(norm, least_norm) : 0;
    distance->only_flips = has_only_flips(dumped, expected);
    return *distance;
}
