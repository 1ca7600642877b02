/* Slice. One piece of arithmetic on dims serves inference with symbols and execution with numbers.
 */
#include "ops/movement.h"

enum { DATA, STARTS, ENDS, AXES, STEPS, N_INPUTS };

/* What is taken along one axis. */
struct cut {
    dg_dim first, length;
    int64_t step;
};

/* A bound counted from the front, and not yet clamped. One that lies beyond every possible size is
 * brought to the edge, which keeps exporters' INT64_MAX out of the arithmetic. */
static dg_dim from_front(dg_symbols *symbols, dg_dim bound, dg_dim size)
{
    if (dg_dim_is_number(bound) && bound >= DG_MAX_ELEMENTS)
        return size;
    if (dg_dim_is_number(bound) && bound < -DG_MAX_ELEMENTS)
        return -1;
    if (dg_dim_at_least(symbols, bound, 0))
        return bound;
    if (dg_dim_at_least(symbols, dg_dim_sub(symbols, 0, bound), 1))
        return dg_dim_add(symbols, size, bound);
    return DG_DIM_UNKNOWN;
}

static dg_dim distance(dg_symbols *symbols, dg_dim from, dg_dim to)
{
    return dg_dim_max(symbols, dg_dim_sub(symbols, to, from), 0);
}

static struct cut cut_axis(dg_symbols *symbols, dg_dim size, dg_dim start, dg_dim end, dg_dim step)
{
    if (!dg_dim_is_number(step))
        return (struct cut){DG_DIM_UNKNOWN, DG_DIM_UNKNOWN};

    struct cut cut = {.step = dg_max(-DG_MAX_ELEMENTS, dg_min(step, DG_MAX_ELEMENTS))};
    dg_dim span;

    start = from_front(symbols, start, size);
    end = from_front(symbols, end, size);
    if (step > 0) {
        cut.first = dg_dim_max(symbols, start, 0);
        span = dg_dim_min(symbols, distance(symbols, cut.first, end),
                          distance(symbols, cut.first, size));
    } else {
        dg_dim past_start = dg_dim_max(symbols, dg_dim_add(symbols, start, 1), 1);
        dg_dim past_first = dg_dim_min(symbols, past_start, size);
        dg_dim last = dg_dim_max(symbols, dg_dim_add(symbols, end, 1), 0);
        cut.first = dg_dim_sub(symbols, past_first, 1);
        span = distance(symbols, last, past_first);
    }
    cut.length = dg_dim_ceil_div(symbols, span, step > 0 ? cut.step : -cut.step);
    return cut;
}

/* Reads the lists, and fills in those that are left out. If one is not `known`, none is. */
static dg_status read_lists(const dg_infer *infer, dg_ints lists[N_INPUTS])
{
    const dg_ints *starts = &lists[STARTS];
    bool known = true;

    for (int input = STARTS; input < N_INPUTS; input++) {
        dg_ints *list = &lists[input];
        if (dg_read_list(infer, input, list) != DG_OK)
            return infer->err->status;
        if (!infer->in[input].type) {
            for (; list->count < starts->count; list->count++)
                list->at[list->count] = input == AXES ? list->count : 1;
            continue;
        }
        known &= list->known;
        if (known && list->count != starts->count)
            return dg_infer_fail(infer, DG_ERR_SHAPE, "starts has %d elements, but %s has %d",
                                 starts->count, infer->node->op->inputs[input].name, list->count);
    }
    for (int input = STARTS; input < N_INPUTS; input++)
        lists[input].known = known;
    return DG_OK;
}

/* A cut for each axis of the data, whose rank is known. */
static dg_status find_cuts(const dg_infer *infer, struct cut *cuts)
{
    const dg_type *x = infer->in[DATA].type;
    dg_ints lists[N_INPUTS];
    const dg_ints *axes = &lists[AXES];
    unsigned mask;

    for (int axis = 0; axis < DG_MAX_RANK; axis++)
        cuts[axis] = (struct cut){0, DG_DIM_UNKNOWN, 1};
    if (read_lists(infer, lists) != DG_OK)
        return infer->err->status;
    if (!dg_ints_are_numbers(axes))
        return DG_OK;
    if (dg_resolve_axes(infer, axes->at, axes->count, x->rank, &mask) != DG_OK)
        return infer->err->status;

    for (int axis = 0; axis < x->rank; axis++)
        cuts[axis].length = x->dims[axis];
    for (int i = 0; i < axes->count; i++) {
        int axis = dg_wrap_axis(axes->at[i], x->rank);
        if (lists[STEPS].at[i] == 0)
            return dg_infer_fail(infer, DG_ERR_VALUE, "the step along axis %d is 0", axis);
        cuts[axis] = cut_axis(infer->symbols, x->dims[axis], lists[STARTS].at[i], lists[ENDS].at[i],
                              lists[STEPS].at[i]);
    }
    return DG_OK;
}

static dg_status slice_infer(const dg_infer *infer)
{
    dg_type *y = &infer->out[0].type;
    struct cut cuts[DG_MAX_RANK];

    y->rank = infer->in[DATA].type->rank;
    if (y->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (find_cuts(infer, cuts) != DG_OK)
        return infer->err->status;
    for (int axis = 0; axis < y->rank; axis++)
        y->dims[axis] = cuts[axis].length;
    return dg_move_ints(infer);
}

static dg_status slice_reference(const dg_run *run)
{
    const dg_tensor *x = run->in[DATA];
    dg_operand operands[DG_MAX_PORTS];
    dg_infer infer = dg_run_inference(run, operands);
    struct cut cuts[DG_MAX_RANK];
    int64_t strides[DG_MAX_RANK];

    if (find_cuts(&infer, cuts) != DG_OK)
        return run->err->status;

    dg_copy copy = dg_copy_filling(run->out[0], x->data);
    dg_type_strides(&x->type, strides);
    for (int axis = 0; axis < x->type.rank; axis++) {
        copy.from_offset += cuts[axis].first * strides[axis];
        if (cuts[axis].length > 1) /* else the step may be huge */
            copy.walk.axes[axis].strides[DG_COPY_FROM] = cuts[axis].step * strides[axis];
    }
    dg_copy_strided(&run->machine->team, &copy);
    return DG_OK;
}

static void slice_upgrade(dg_edit *edit, dg_node *node, int opset)
{
    if (opset >= 10)
        return;
    dg_upgrade_attr_to_input(edit, node, "starts", STARTS);
    dg_upgrade_attr_to_input(edit, node, "ends", ENDS);
    dg_upgrade_attr_to_input(edit, node, "axes", AXES);
}

static unsigned sliced_axes(const dg_sharding_rule *rule, const dg_infer *infer)
{
    int rank = rule->in[DATA].rank;
    dg_dim n_starts = dg_operand_count(infer, STARTS);

    if (infer->in[AXES].type)
        return dg_rule_listed_axes(rule, AXES, rank);
    return dg_axes_from(0, dg_dim_is_number(n_starts) ? (int)dg_min(n_starts, rank) : rank);
}

/* Bounds that take in a whole axis also take in any block of it. */
static unsigned axes_kept_in_order(const dg_infer *infer)
{
    const dg_type *x = infer->in[DATA].type;
    struct cut cuts[DG_MAX_RANK];
    unsigned kept = 0;

    if (find_cuts(infer, cuts) != DG_OK)
        return 0;
    for (int axis = 0; axis < x->rank; axis++) {
        if (cuts[axis].step == 1 && dg_dims_provably_equal(cuts[axis].length, x->dims[axis]))
            kept |= 1U << axis;
    }
    return kept;
}

/* The axis of which it takes the same element of every `step`, as from gates and ups that
 * alternate. An even block of the result comes from an even block of the input. */
static unsigned keep_strided_axis(dg_sharding_rule *rule, const dg_infer *infer)
{
    const dg_type *x = infer->in[DATA].type;
    const dg_ints *starts = infer->in[STARTS].ints;
    struct cut cuts[DG_MAX_RANK];

    if (!dg_ints_are_numbers(starts) || starts->count != 1 || starts->at[0] < 0 ||
        find_cuts(infer, cuts) != DG_OK)
        return 0;
    for (int axis = 0; axis < x->rank; axis++) {
        const struct cut *cut = &cuts[axis];
        if (cut->step > 1 && starts->at[0] < cut->step && dg_dim_is_number(x->dims[axis]) &&
            x->dims[axis] % cut->step == 0 && cut->length == x->dims[axis] / cut->step) {
            dg_factor *factor = dg_rule_factor(rule, (char)('a' + axis));
            factor->must_divide[0] = cut->length;
            factor->counts = DG_COUNTS_ELEMENTS;
            return 1U << axis;
        }
    }
    return 0;
}

static void build_rule(dg_sharding_rule *rule)
{
    dg_operand in[DG_MAX_PORTS];
    dg_error err;
    dg_infer infer = dg_rule_inference(rule, in, &err);
    unsigned axes = sliced_axes(rule, &infer);

    if (rule->scope == DG_WHOLE_GRAPH)
        axes &= ~(axes_kept_in_order(&infer) | keep_strided_axis(rule, &infer));
    dg_rule_pass_other_axes(rule, axes);
}

static const dg_sharding_def sharding = {
    .summary = "abcd -> abc1, if the last axis is sliced. Each listed axis is whole; all are, if "
               "axes is not constant. In the plan of a whole graph, an axis that provably keeps "
               "all its elements in order, or one of every few, does not count as sliced.",
    .own_axes = "sliced",
    .build = build_rule,
    .parameters =
        DG_INPUT_BIT(STARTS) | DG_INPUT_BIT(ENDS) | DG_INPUT_BIT(AXES) | DG_INPUT_BIT(STEPS),
    .depends_on = {"axes"},
    .is_light = true,
};

const dg_op_def dg_op_slice = {
    .name = "Slice",
    .summary = "A range of positions along each of the given axes",
    .since_opset = 11,
    .oldest_opset = 1,
    .inputs = DG_PORTS({"data", DG_TYPES_BYTES}, {"starts", DG_TYPES_INDEX, 'I'},
                       {"ends", DG_TYPES_INDEX, 'I'}, {"axes", DG_TYPES_INDEX, 'I', DG_OPTIONAL},
                       {"steps", DG_TYPES_INDEX, 'I', DG_OPTIONAL}),
    .outputs = DG_PORTS({"output", DG_TYPES_BYTES}),
    .upgrade = slice_upgrade,
    .flags = DG_OP_LINEAR,
    .sharding = &sharding,
    .infer = slice_infer,
    .reference = slice_reference,
    .count_work = dg_count_selection,
};
