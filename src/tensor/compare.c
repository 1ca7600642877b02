#include "tensor/compare.h"

#include "tensor/container.h"
#include "tensor/element.h"

#include <math.h>

static dg_difference compare_floats(const dg_tensor *actual, const dg_tensor *expected)
{
    dg_dtype dtype = expected->type.dtype;
    int64_t count = dg_type_count(&expected->type);
    dg_difference worst = {0, 0};
    double magnitude = 0;

    for (int64_t i = 0; i < count; i++) {
        double a = dg_load_double(dtype, actual->data, i);
        double e = dg_load_double(dtype, expected->data, i);
        if (isfinite(e))
            magnitude = fmax(magnitude, fabs(e));
        if (a == e || (isnan(a) && isnan(e)))
            continue;
        if (!isfinite(a) || !isfinite(e))
            return (dg_difference){INFINITY, i};
        if (fabs(a - e) > worst.error)
            worst = (dg_difference){fabs(a - e), i};
    }
    if (magnitude > 0)
        worst.error /= magnitude;
    return worst;
}

static dg_difference compare_bits(const dg_tensor *actual, const dg_tensor *expected)
{
    const uint8_t *a = actual->data, *e = expected->data;
    int64_t bits = dg_dtype_bits(expected->type.dtype);
    int64_t total = dg_type_count(&expected->type) * bits;

    for (int64_t bit = 0; bit < total; bit += 4) {
        if ((a[bit / 8] ^ e[bit / 8]) >> bit % 8 & 0xf)
            return (dg_difference){INFINITY, bit / bits};
    }
    return (dg_difference){0, 0};
}

/* Its index is that of the tensor that differs most. */
static dg_difference compare_containers(const dg_tensor *actual, const dg_tensor *expected)
{
    dg_difference worst = {0, 0};

    if (dg_container_count(actual) != dg_container_count(expected))
        return (dg_difference){INFINITY, -1};
    for (int64_t i = 0; i < dg_container_count(expected); i++) {
        dg_tensor a = dg_container_at(actual, i), e = dg_container_at(expected, i);
        double error = dg_compare_tensors(&a, &e).error;
        if (error > worst.error)
            worst = (dg_difference){error, i};
    }
    return worst;
}

dg_difference dg_compare_tensors(const dg_tensor *actual, const dg_tensor *expected)
{
    if (actual->type.dtype != expected->type.dtype ||
        !dg_shapes_provably_equal(&actual->type, &expected->type))
        return (dg_difference){INFINITY, -1};
    if (dg_is_container(&expected->type))
        return compare_containers(actual, expected);
    if (dg_dtype_in(expected->type.dtype, DG_TYPES_FLOAT))
        return compare_floats(actual, expected);
    return compare_bits(actual, expected);
}

dg_text dg_position_text(const dg_type *type, int64_t index)
{
    dg_dim position[DG_MAX_RANK];

    for (int axis = type->rank - 1; axis >= 0; axis--) {
        position[axis] = index % type->dims[axis];
        index /= type->dims[axis];
    }
    return dg_dims_text(NULL, position, type->rank);
}

dg_text dg_difference_text(const dg_tensor *actual, const dg_tensor *expected,
                           dg_difference difference)
{
    const dg_type *type = &expected->type;
    dg_text text = {""};

    if (difference.index < 0) {
        dg_text_append(&text, "it is %s, not %s", dg_type_text(NULL, &actual->type).text,
                       dg_type_text(NULL, type).text);
        return text;
    }
    if (dg_is_container(type)) {
        dg_tensor a = dg_container_at(actual, difference.index);
        dg_tensor e = dg_container_at(expected, difference.index);
        dg_text_append(&text, "in tensor %" PRId64 ", %s", difference.index,
                       dg_difference_text(&a, &e, dg_compare_tensors(&a, &e)).text);
        return text;
    }
    dg_text_append(&text, "element %s", dg_position_text(type, difference.index).text);
    if (dg_dtype_in(type->dtype, DG_TYPES_ORDINARY))
        dg_text_append(&text, " is %.9g, not %.9g",
                       dg_load_double(type->dtype, actual->data, difference.index),
                       dg_load_double(type->dtype, expected->data, difference.index));
    else
        dg_text_append(&text, " has other bits");
    if (isfinite(difference.error))
        dg_text_append(&text, " (relative error %.2g)", difference.error);
    return text;
}

dg_text dg_loss_text(const dg_tensor *actual, const dg_tensor *expected)
{
    dg_dtype dtype = expected->type.dtype;
    dg_difference worst = dg_compare_tensors(actual, expected);
    int64_t count = dg_type_count(&expected->type), n_differing = 0;
    double differences = 0, magnitudes = 0;
    dg_text text = {""};

    if (worst.error == 0)
        return (dg_text){"no difference"};
    if (worst.index < 0 || !dg_dtype_in(dtype, DG_TYPES_ORDINARY))
        return dg_difference_text(actual, expected, worst);
    for (int64_t i = 0; i < count; i++) {
        double a = dg_load_double(dtype, actual->data, i);
        double e = dg_load_double(dtype, expected->data, i);
        if (isfinite(e)) {
            n_differing += a != e;
            differences += fabs(a - e);
            magnitudes += fabs(e);
        }
    }
    if (dg_dtype_in(dtype, DG_TYPES_FLOAT))
        dg_text_append(&text, "relative error %.2g on average, %.2g at most",
                       magnitudes > 0 ? differences / magnitudes : worst.error, worst.error);
    else
        dg_text_append(&text, "%" PRId64 " of %" PRId64 " elements differ", n_differing, count);
    return text;
}
