#include "spmd/bounds.h"

#include "graph/constant.h"
#include "passes/common.h"
#include "tensor/element.h"

#include <math.h>

enum { MAX_DEPTH = 12, FLOAT16_MAX = 65504 };

typedef struct bound {
    double magnitude;
    bool is_non_negative;
} bound;

static const bound unbounded = {INFINITY, false};

static bound bound_of(const dg_value *value, int depth);

static bound bound_of_constant(const dg_value *value)
{
    const void *data = value->constant->tensor.data;
    int64_t count = dg_type_count(&value->type);
    bound found = {0, true};

    /* Whether a larger one is loaded must not sway the plan, which all ranks derive alike. */
    if (!data || dg_type_bytes(&value->type) > DG_SMALL_CONSTANT_BYTES)
        return unbounded;
    for (int64_t i = 0; i < count; i++) {
        double element = dg_load_double(value->type.dtype, data, i);
        found.magnitude = fmax(found.magnitude, fabs(element));
        found.is_non_negative &= !(element < 0);
    }
    return found;
}

/* Each element of the value is one of its producer's first input, at most rounded. */
static bool is_selection(const dg_value *value)
{
    const dg_op_def *op = value->producer->op;

    return value == value->producer->outputs[0] &&
           (op->flags & DG_OP_VIEW || op == &dg_op_transpose || op == &dg_op_slice ||
            op == &dg_op_expand || op == &dg_op_gather || op == &dg_op_gather_elements ||
            op == &dg_op_top_k || op == &dg_op_cast);
}

static bool is_non_negative_constant(const dg_value *value)
{
    return value->constant && dg_dtype_in(value->type.dtype, DG_TYPES_FLOAT) &&
           bound_of_constant(value).is_non_negative;
}

/* A sum of x over some axes that are kept, perhaps plus an epsilon. */
static bool is_total_of(const dg_value *total, const dg_value *x)
{
    if (dg_produced_by(total, &dg_op_add) && is_non_negative_constant(dg_input(total->producer, 1)))
        total = dg_input(total->producer, 0);
    return dg_produced_by(total, &dg_op_reduce_sum) && dg_input(total->producer, 0) == x &&
           dg_attr_int(total->producer, "keepdims");
}

static bound bound_of_result(const dg_value *value, int depth)
{
    const dg_node *node = value->producer;
    const dg_value *x = dg_input(node, 0);

    if (node->op == &dg_op_softmax || node->op == &dg_op_sigmoid)
        return (bound){1, true};
    if (is_selection(value))
        return bound_of(x, depth);
    if (node->op == &dg_op_div && is_total_of(dg_input(node, 1), x))
        return bound_of(x, depth).is_non_negative ? (bound){1, true} : unbounded;
    if (node->op != &dg_op_mul)
        return unbounded;

    bound a = bound_of(x, depth), b = bound_of(dg_input(node, 1), depth);
    return (bound){a.magnitude * b.magnitude, a.is_non_negative && b.is_non_negative};
}

static bound bound_of(const dg_value *value, int depth)
{
    if (value->type.dtype == DG_BOOL)
        return (bound){1, true};
    if (!dg_dtype_in(value->type.dtype, DG_TYPES_FLOAT) || depth == MAX_DEPTH)
        return unbounded;
    if (value->constant)
        return bound_of_constant(value);

    bound found = value->producer ? bound_of_result(value, depth + 1) : unbounded;
    return found.magnitude <= FLOAT16_MAX ? found : unbounded; /* no dtype rounds it to infinity */
}

double dg_magnitude_bound(const dg_value *value)
{
    return bound_of(value, 0).magnitude;
}
