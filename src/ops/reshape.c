/* Reshape. In the requested shape, -1 stands for what is left, and 0 for the input's own dim. */
#include "ops/movement.h"

static dg_status refuse(const dg_infer *infer, const dg_ints *request, const char *reason)
{
    return dg_infer_fail(infer, DG_ERR_SHAPE, "cannot reshape %s to %s: %s",
                         dg_shape_text(infer->symbols, infer->in[0].type).text,
                         dg_dims_text(infer->symbols, request->at, request->count).text, reason);
}

static bool divides(dg_symbols *symbols, dg_dim divisor, dg_dim dim)
{
    dg_dim quotient = dg_dim_div(symbols, dim, divisor);
    return dg_dims_provably_equal(dg_dim_mul(symbols, quotient, divisor), dim);
}

/* Whether a symbolic element of the request is the size itself, and not a 0 or -1 in disguise.
 *
 * A factor of the input's own size is taken at its word, as its exporter meant it. It can be 0 only
 * if there are no elements to misplace, and binding then works the shape out from the numbers. */
static bool is_literal(const dg_infer *infer, dg_dim size, bool allow_zero)
{
    const dg_type *x = infer->in[0].type;

    if (dg_dim_at_least(infer->symbols, size, allow_zero ? 0 : 1))
        return true;
    for (int axis = 0; axis < x->rank; axis++) {
        if (dg_dims_provably_equal(x->dims[axis], size))
            return true;
    }
    return dg_dim_at_least(infer->symbols, size, 0) &&
           divides(infer->symbols, size, dg_operand_count(infer, 0));
}

/* Sets every dim of the output but the one marked -1, whose axis it gives; -1 if there is none. */
static dg_status read_request(const dg_infer *infer, const dg_ints *request, int *open_axis)
{
    const dg_type *x = infer->in[0].type;
    dg_type *y = &infer->out[0].type;
    bool allow_zero = dg_attr_int(infer->node, "allowzero") != 0;
    bool has_literal_zero = false;

    *y = dg_type_of_rank(x->dtype, request->count);
    *open_axis = -1;
    for (int axis = 0; axis < y->rank; axis++) {
        dg_dim size = request->at[axis];
        if (!dg_dim_is_number(size)) {
            y->dims[axis] = is_literal(infer, size, allow_zero) ? size : DG_DIM_UNKNOWN;
        } else if (size < -1 || (size == -1 && *open_axis >= 0)) {
            return refuse(infer, request, "the only negative size allowed is a single -1");
        } else if (size == -1) {
            *open_axis = axis;
        } else if (size > 0 || allow_zero) {
            y->dims[axis] = size;
            has_literal_zero |= size == 0;
        } else if (x->rank != DG_RANK_UNKNOWN) {
            if (axis >= x->rank)
                return refuse(infer, request, "a 0 copies a dim that the input does not have");
            y->dims[axis] = x->dims[axis];
        }
    }
    if (has_literal_zero && *open_axis >= 0)
        return refuse(infer, request, "with allowzero, a 0 leaves the -1 undetermined");
    return DG_OK;
}

/* Dims that both shapes have are cancelled first. That divides by sums such as past + sequence,
 * and lets an empty batch through. */
static dg_status solve_open_axis(const dg_infer *infer, const dg_ints *request, int open_axis)
{
    dg_type left = *infer->in[0].type;
    dg_type *y = &infer->out[0].type;
    dg_dim divisor = 1;

    for (int axis = 0; axis < y->rank; axis++) {
        if (axis == open_axis)
            continue;
        int twin = 0;
        while (twin < left.rank && !dg_dims_provably_equal(left.dims[twin], y->dims[axis]))
            twin++;
        if (twin < left.rank)
            left.dims[twin] = 1;
        else
            divisor = dg_dim_mul(infer->symbols, divisor, y->dims[axis]);
    }

    dg_dim count = dg_dim_product(infer->symbols, left.dims, left.rank);
    if (divisor == 0)
        return refuse(infer, request, "a dim of 0 leaves the -1 undetermined");
    y->dims[open_axis] = dg_dim_div(infer->symbols, count, divisor);
    return DG_OK;
}

static dg_status reshape_infer(const dg_infer *infer)
{
    const dg_type *y = &infer->out[0].type;
    dg_ints request;
    int open_axis;

    if (dg_read_list(infer, 1, &request) != DG_OK)
        return infer->err->status;
    if (!request.known)
        return DG_OK;
    if (read_request(infer, &request, &open_axis) != DG_OK)
        return infer->err->status;
    if (infer->in[0].type->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (open_axis >= 0 && solve_open_axis(infer, &request, open_axis) != DG_OK)
        return infer->err->status;

    dg_dim count = dg_dim_product(infer->symbols, y->dims, y->rank);
    if (dg_dims_provably_differ(count, dg_operand_count(infer, 0)))
        return refuse(infer, &request, "the numbers of elements differ");
    dg_keep_ints(infer);
    return DG_OK;
}

const dg_op_def dg_op_reshape = {
    .name = "Reshape",
    .summary = "The same elements in another shape",
    .since_opset = 14,
    .oldest_opset = 5,
    .inputs = {{"data", DG_TYPES_ALL, .flags = DG_TAKES_NZ}, {"shape", DG_TYPE(DG_INT64)}},
    .outputs = {{"reshaped", DG_TYPES_ALL}},
    .attrs = {{DG_INT("allowzero", 0)}},
    .flags = DG_OP_VIEW,
    .infer = reshape_infer,
};
