/* Reshape. In the requested shape, -1 stands for what is left, and 0 for the input's own dim. */
#include "graph/model.h"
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

/* Whether a symbolic element of the request is the size itself, and not a -1 or a 0 that copies
 * another size. */
static bool is_literal(const dg_infer *infer, dg_dim size, int axis, bool allow_zero)
{
    dg_symbols *symbols = infer->symbols;
    const dg_type *x = infer->in[0].type;
    dg_dim copied = axis < x->rank ? x->dims[axis] : DG_DIM_UNKNOWN;
    bool may_copy = !allow_zero && (axis < x->rank || x->rank == DG_RANK_UNKNOWN);

    if (dg_dims_provably_equal(size, copied) || dg_dim_at_least(symbols, size, may_copy))
        return true;

    /* A 0 that copies a 0 is itself, which lets most empty batches through. */
    if (dg_dim_at_least(symbols, size, 0) && divides(symbols, size, copied))
        return true;
    dg_dim least = may_copy ? dg_dim_min(symbols, copied, 1) : 0;
    return dg_dim_rely_on_range(symbols, dg_dim_sub(symbols, size, least), 0, INT64_MAX) ||
           dg_dim_rely_on_positive(symbols, size);
}

/* Sets every dim of the output but the one marked -1, whose axis it gives; -1 if there is none. */
static dg_status read_request(const dg_infer *infer, const dg_ints *request, int *open_axis)
{
    const dg_type *x = infer->in[0].type;
    dg_type *y = &infer->out[0].type;
    bool allow_zero = dg_attr_int(infer->node, "allowzero") != 0;

    *y = dg_type_of_rank(x->dtype, request->count);
    *open_axis = -1;
    for (int axis = 0; axis < y->rank; axis++) {
        dg_dim size = request->at[axis];
        if (!dg_dim_is_number(size)) {
            y->dims[axis] = is_literal(infer, size, axis, allow_zero) ? size : DG_DIM_UNKNOWN;
        } else if (size < -1 || (size == -1 && *open_axis >= 0)) {
            return refuse(infer, request, "the only negative size allowed is a single -1");
        } else if (size == -1) {
            *open_axis = axis;
        } else if (size > 0 || allow_zero) {
            y->dims[axis] = size;
        } else if (x->rank != DG_RANK_UNKNOWN) {
            if (axis >= x->rank)
                return refuse(infer, request, "a 0 copies a dim that the input does not have");
            y->dims[axis] = x->dims[axis];
        }
    }
    return DG_OK;
}

/* Dims that both shapes have become 1 in each. That divides by sums such as past + sequence, and
 * lets an empty batch through. */
static void cancel_shared_dims(dg_type *x, dg_type *y)
{
    for (int axis = 0; axis < y->rank; axis++) {
        int match = 0;
        while (match < x->rank && !dg_dims_provably_equal(x->dims[match], y->dims[axis]))
            match++;
        if (match < x->rank)
            x->dims[match] = y->dims[axis] = 1;
    }
}

/* Whether there was one. */
static bool ignore_zeros(dg_type *type)
{
    bool has_zero = false;

    for (int axis = 0; axis < type->rank; axis++) {
        has_zero |= type->dims[axis] == 0;
        type->dims[axis] += type->dims[axis] == 0;
    }
    return has_zero;
}

/* With allowzero, ONNX forbids a 0 beside the -1. ONNX Runtime then ignores every 0. */
static dg_status solve_open_axis(const dg_infer *infer, const dg_ints *request, int open_axis)
{
    dg_symbols *symbols = infer->symbols;
    dg_type x = *infer->in[0].type, others = infer->out[0].type;
    bool allow_zero = dg_attr_int(infer->node, "allowzero") != 0;

    others.dims[open_axis] = 1;
    dg_dim rest = dg_dim_product(symbols, others.dims, others.rank);
    bool may_ignore = allow_zero && !dg_dim_at_least(symbols, rest, 1) &&
                      !dg_dim_at_least(symbols, dg_operand_count(infer, 0), 1);
    if (may_ignore && ignore_zeros(&others))
        ignore_zeros(&x);
    cancel_shared_dims(&x, &others);

    dg_dim count = dg_dim_product(symbols, x.dims, x.rank);
    dg_dim divisor = dg_dim_product(symbols, others.dims, others.rank);
    if (divisor == 0)
        return refuse(infer, request, "a dim of 0 leaves the -1 undetermined");
    if (dg_dim_rely_on_positive(symbols, divisor) &&
        (!may_ignore || dg_dim_rely_on_positive(symbols, count)))
        infer->out[0].type.dims[open_axis] = dg_dim_div(symbols, count, divisor);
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

/* ---- Sharding ---- */

/* One shape without its axes of extent 1, and a run of those that are left. */
struct side {
    dg_rule_operand *operand;
    int axes[DG_MAX_RANK];
    dg_dim extents[DG_MAX_RANK];
    int count;
    int first, length;
};

static struct side side_of(dg_rule_operand *operand)
{
    struct side side = {operand};

    for (int axis = 0; axis < operand->rank; axis++) {
        if (operand->type->dims[axis] == 1)
            continue;
        side.axes[side.count] = axis;
        side.extents[side.count++] = operand->type->dims[axis];
    }
    return side;
}

static dg_dim run_product(dg_symbols *symbols, const struct side *side)
{
    return dg_dim_product(symbols, side->extents + side->first, side->length);
}

/* Moves on to the shortest runs whose products are provably equal. */
static bool find_next_runs(dg_symbols *symbols, struct side *x, struct side *y)
{
    x->first += x->length;
    y->first += y->length;
    for (x->length = 1; x->first + x->length <= x->count; x->length++) {
        for (y->length = 1; y->first + y->length <= y->count; y->length++) {
            if (dg_dims_provably_equal(run_product(symbols, x), run_product(symbols, y)))
                return true;
        }
    }
    return false;
}

/* Each of these gives the next free letter. */

/* ab -> (ab), where `whole` has a single axis. */
static char name_parts(dg_sharding_rule *rule, struct side *whole, struct side *parts, char next)
{
    char *inner = whole->operand->inner[whole->axes[whole->first]];

    for (int i = 1; i < parts->length; i++, next++) {
        parts->operand->letters[parts->axes[parts->first + i]] = inner[i - 1] = next;
        dg_rule_pin(rule, next);
    }
    return next;
}

static char name_runs(dg_sharding_rule *rule, struct side *x, struct side *y, char next)
{
    int x_axis = x->axes[x->first], y_axis = y->axes[y->first];
    dg_factor *leading = dg_rule_factor(rule, next);

    x->operand->letters[x_axis] = y->operand->letters[y_axis] = next++;
    if (x->length == 1 && y->length == 1)
        return next;

    /* Only even blocks of the first axes are the same stretch of elements on both sides. */
    leading->must_divide[0] = x->extents[x->first];
    leading->must_divide[1] = y->extents[y->first];
    if (x->length == 1)
        return name_parts(rule, x, y, next);
    if (y->length == 1)
        return name_parts(rule, y, x, next);
    x->operand->inner[x_axis][0] = next++; /* (ab)1 -> (ac)1 */
    y->operand->inner[y_axis][0] = next++;
    return next;
}

void dg_build_reshape_rule(dg_sharding_rule *rule)
{
    struct side x = side_of(rule->in), y = side_of(rule->out);
    char next = 'a';

    while (find_next_runs(rule->node->graph->model->symbols, &x, &y))
        next = name_runs(rule, &x, &y, next);
}

static void build_rule(dg_sharding_rule *rule)
{
    if (dg_rule_knows_shape(rule))
        dg_build_reshape_rule(rule);
}

static const dg_sharding_def sharding = {
    .summary = "ab(cd) -> (ab)cd, from 8x6x10 to 48x2x5. An unchanged axis keeps its sharding. "
               "Where axes are merged or split, only the first on each side can be sharded, by a "
               "mesh axis whose size divides both.",
    .build = build_rule,
    .parameters = DG_INPUT_BIT(1),
    .depends_on = {"shape", "allowzero"},
    .is_light = true,
    .localise = dg_localise_as_reshape,
};

const dg_op_def dg_op_reshape = {
    .name = "Reshape",
    .summary = "The same elements in another shape",
    .since_opset = 14,
    .oldest_opset = 5,
    .inputs = DG_PORTS({"data", DG_TYPES_ALL, .flags = DG_TAKES_NZ}, {"shape", DG_TYPE(DG_INT64)}),
    .outputs = DG_PORTS({"reshaped", DG_TYPES_ALL}),
    .attrs = DG_ATTRS({DG_INT("allowzero", 0)}),
    .flags = DG_OP_VIEW,
    .sharding = &sharding,
    .infer = reshape_infer,
};
