/* Pad and CenterCropPad. A negative margin crops, and padding then sees only what is left. */
#include "ops/movement.h"

enum { DATA, PADS, CONSTANT_VALUE, AXES };
enum { SHAPE = 1 };

enum mode { CONSTANT, REFLECT, EDGE, WRAP };
static const char *const modes[] = {"constant", "reflect", "edge", "wrap", NULL};

struct margin {
    dg_dim before, after;
};

/* An operator's `variant`. The data's rank is known, and the margins start as unknown. */
struct padding_form {
    dg_status (*read_margins)(const dg_infer *infer, struct margin *margins);
};

/* ---- Inference ---- */

/* `given` may be NULL, for all axes. Then each of the others gets margins of 0. */
static dg_status list_axes(const dg_infer *infer, const int64_t *given, int count, int *axes,
                           struct margin *margins)
{
    int rank = infer->in[DATA].type->rank;
    unsigned mask;

    if (given && dg_resolve_axes(infer, given, count, rank, &mask) != DG_OK)
        return infer->err->status;
    for (int i = 0; i < count; i++)
        axes[i] = given ? dg_wrap_axis(given[i], rank) : i;
    for (int axis = 0; axis < rank; axis++)
        margins[axis] = (struct margin){0, 0};
    return DG_OK;
}

static dg_status check_count(const dg_infer *infer, int input, int wanted, int n_axes)
{
    dg_dim count = dg_operand_count(infer, input);

    if (dg_dims_provably_differ(count, wanted))
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "%s has %" PRId64 " elements, but %d axes need %d",
                             infer->node->op->inputs[input].name, count, n_axes, wanted);
    return dg_check_list(infer, input);
}

static dg_status read_pads(const dg_infer *infer, struct margin *margins)
{
    dg_ints listed = {.known = true, .count = infer->in[DATA].type->rank};
    bool has_axes = infer->in[AXES].type;
    int axes[DG_MAX_RANK] = {0};

    if (has_axes && dg_read_list(infer, AXES, &listed) != DG_OK)
        return infer->err->status;
    if (!dg_ints_are_numbers(&listed))
        return DG_OK;
    if (check_count(infer, PADS, 2 * listed.count, listed.count) != DG_OK ||
        list_axes(infer, has_axes ? listed.at : NULL, listed.count, axes, margins) != DG_OK)
        return infer->err->status;
    for (int i = 0; i < listed.count; i++)
        margins[axes[i]] = (struct margin){dg_operand_int(infer, PADS, i),
                                           dg_operand_int(infer, PADS, listed.count + i)};
    return DG_OK;
}

static dg_status read_centred_margins(const dg_infer *infer, struct margin *margins)
{
    const dg_type *x = infer->in[DATA].type;
    const dg_attr *listed = dg_find_attr(infer->node, "axes");
    int count = listed ? listed->count : x->rank;
    int axes[DG_MAX_RANK] = {0};

    if (check_count(infer, SHAPE, count, count) != DG_OK ||
        list_axes(infer, listed ? listed->ints : NULL, count, axes, margins) != DG_OK)
        return infer->err->status;
    for (int i = 0; i < count; i++) {
        dg_dim size = dg_operand_int(infer, SHAPE, i);
        if (dg_dim_is_number(size) && size < 0)
            return dg_infer_fail(infer, DG_ERR_SHAPE, "shape has a negative element, %" PRId64,
                                 size);

        dg_dim growth = dg_dim_sub(infer->symbols, size, x->dims[axes[i]]);
        dg_dim before = dg_dim_div(infer->symbols, growth, 2);
        margins[axes[i]] = (struct margin){before, dg_dim_sub(infer->symbols, growth, before)};
    }
    return DG_OK;
}

static dg_status read_margins(const dg_infer *infer, struct margin *margins)
{
    const struct padding_form *form = infer->node->op->variant;

    for (int axis = 0; axis < DG_MAX_RANK; axis++)
        margins[axis] = (struct margin){DG_DIM_UNKNOWN, DG_DIM_UNKNOWN};
    return form->read_margins(infer, margins);
}

static enum mode mode_of(const dg_node *node)
{
    return dg_find_attr(node, "mode") ? (enum mode)dg_attr_choice(node, "mode", modes) : CONSTANT;
}

/* Negative if more is cropped than there is. */
static int64_t count_kept(int64_t size, struct margin margin)
{
    return size + dg_min(margin.before, 0) + dg_min(margin.after, 0);
}

/* NULL if these numbers can be padded with. */
static const char *find_fault(enum mode mode, int64_t size, struct margin margin)
{
    int64_t widest = dg_max(margin.before, margin.after);

    if (widest > DG_MAX_ELEMENTS || dg_min(margin.before, margin.after) < -DG_MAX_ELEMENTS)
        return "no tensor is that large";
    if (size + margin.before + margin.after < 0)
        return "that crops more than there is";
    if (mode == CONSTANT || widest <= 0)
        return NULL;
    if (count_kept(size, margin) <= 0)
        return "no element is left to repeat";
    if (mode == REFLECT && widest >= count_kept(size, margin))
        return "a reflection must be shorter than what it reflects";
    return NULL;
}

static dg_status infer_padded(const dg_infer *infer)
{
    const dg_type *x = infer->in[DATA].type;
    dg_type *y = &infer->out[0].type;
    struct margin margins[DG_MAX_RANK];

    if (x->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (read_margins(infer, margins) != DG_OK)
        return infer->err->status;

    *y = *x;
    for (int axis = 0; axis < x->rank; axis++) {
        struct margin margin = margins[axis];
        dg_dim size = x->dims[axis];
        bool are_numbers = dg_dim_is_number(size) && dg_dim_is_number(margin.before) &&
                           dg_dim_is_number(margin.after);
        const char *fault = are_numbers ? find_fault(mode_of(infer->node), size, margin) : NULL;
        if (fault)
            return dg_infer_fail(infer, DG_ERR_SHAPE,
                                 "cannot pad axis %d of size %" PRId64 " by %" PRId64
                                 " and %" PRId64 ": %s",
                                 axis, size, margin.before, margin.after, fault);
        y->dims[axis] = dg_dim_add(infer->symbols, size,
                                   dg_dim_add(infer->symbols, margin.before, margin.after));
    }
    return DG_OK;
}

static dg_status pad_infer(const dg_infer *infer)
{
    if (dg_check_choice(infer, "mode", modes) != DG_OK ||
        dg_check_one_element(infer, CONSTANT_VALUE) != DG_OK)
        return infer->err->status;
    return infer_padded(infer);
}

static void pad_upgrade(dg_edit *edit, dg_node *node, int opset)
{
    const dg_attr *value = dg_find_attr(node, "value");
    const dg_value *x = dg_input(node, DATA);

    (void)opset;
    dg_upgrade_attr_to_input(edit, node, "pads", PADS);
    if (value && value->kind == DG_ATTR_FLOAT && x && dg_dtype_in(x->type.dtype, DG_TYPES_NUMBER)) {
        dg_edit_set_input(edit, node, CONSTANT_VALUE,
                          dg_edit_scalar(edit, x->type.dtype, value->f));
        dg_edit_remove_attr(edit, node, "value");
    }
}

/* ---- Execution: the kept elements are copied, and that box then grows one axis at a time ---- */

struct padder {
    const dg_team *team;
    enum mode mode;
    const void *constant;
    dg_copy box; /* its destination is the part of the output that is finished */
};

/* Fills `count` positions of an axis from `to` on. Like `from`, that counts from the box's start.
 */
static void fill_strip(const struct padder *padder, int axis, int64_t to, int64_t count,
                       int64_t from, int64_t step)
{
    dg_copy strip = padder->box;
    int64_t stride = strip.walk.axes[axis].strides[DG_COPY_TO];
    bool is_constant = padder->mode == CONSTANT;

    strip.from = is_constant ? padder->constant : strip.to;
    strip.from_offset = is_constant ? 0 : strip.to_offset + from * stride;
    strip.to_offset += to * stride;
    for (dg_walk_axis *each = strip.walk.axes; each < strip.walk.axes + strip.walk.rank; each++)
        each->strides[DG_COPY_FROM] = is_constant ? 0 : each->strides[DG_COPY_TO];
    strip.walk.axes[axis].extent = count;
    strip.walk.axes[axis].strides[DG_COPY_FROM] *= step;
    if (count > 0)
        dg_copy_strided(padder->team, &strip);
}

/* Each strip copies all the whole periods that there are, so their number doubles. */
static void wrap_around(const struct padder *padder, int axis, int64_t before, int64_t after)
{
    int64_t period = padder->box.walk.axes[axis].extent;

    for (int64_t done = 0; done < before; done += done + period) {
        int64_t count = dg_min(before - done, done + period);
        fill_strip(padder, axis, -done - count, count, period - count, 1);
    }
    for (int64_t done = 0; done < after; done += done + period)
        fill_strip(padder, axis, period + done, dg_min(after - done, done + period), 0, 1);
}

static void grow_box(struct padder *padder, int axis, int64_t before, int64_t after)
{
    dg_walk_axis *along = &padder->box.walk.axes[axis];
    int64_t kept = along->extent;

    if (padder->mode == WRAP) {
        wrap_around(padder, axis, before, after);
    } else if (padder->mode == REFLECT) {
        fill_strip(padder, axis, -before, before, before, -1);
        fill_strip(padder, axis, kept, after, kept - 2, -1);
    } else {
        fill_strip(padder, axis, -before, before, 0, 0);
        fill_strip(padder, axis, kept, after, kept - 1, 0);
    }
    padder->box.to_offset -= before * along->strides[DG_COPY_TO];
    along->extent += before + after;
}

static dg_status pad_reference(const dg_run *run)
{
    static const double zero[2]; /* as wide as any element */
    const dg_tensor *x = run->in[DATA];
    dg_operand in[DG_MAX_PORTS];
    dg_infer infer = dg_run_inference(run, in);
    struct margin margins[DG_MAX_RANK];

    if (read_margins(&infer, margins) != DG_OK)
        return run->err->status;

    const dg_tensor *given = in[CONSTANT_VALUE].tensor;
    struct padder padder = {&run->machine->team, mode_of(run->node), given ? given->data : zero,
                            dg_copy_filling(run->out[0], x->data)};
    int64_t strides[DG_MAX_RANK];
    dg_type_strides(&x->type, strides);
    for (int axis = 0; axis < x->type.rank; axis++) {
        dg_walk_axis *along = &padder.box.walk.axes[axis];
        along->extent = count_kept(x->type.dims[axis], margins[axis]);
        if (along->extent <= 0) {
            dg_copy fill = dg_copy_filling(run->out[0], padder.constant);
            dg_copy_strided(padder.team, &fill);
            return DG_OK;
        }
        along->strides[DG_COPY_FROM] = strides[axis];
        padder.box.from_offset -= dg_min(margins[axis].before, 0) * strides[axis];
        padder.box.to_offset += dg_max(margins[axis].before, 0) * along->strides[DG_COPY_TO];
    }

    dg_copy_strided(padder.team, &padder.box);
    for (int axis = x->type.rank - 1; axis >= 0; axis--)
        grow_box(&padder, axis, dg_max(margins[axis].before, 0), dg_max(margins[axis].after, 0));
    return DG_OK;
}

static void build_rule(dg_sharding_rule *rule)
{
    dg_operand in[DG_MAX_PORTS];
    dg_error err;
    dg_infer infer = dg_rule_inference(rule, in, &err);
    struct margin margins[DG_MAX_RANK];
    unsigned padded = 0;

    if (read_margins(&infer, margins) != DG_OK)
        return;
    for (int axis = 0; axis < rule->in[DATA].rank; axis++)
        padded |= (unsigned)(margins[axis].before != 0 || margins[axis].after != 0) << axis;
    dg_rule_pass_other_axes(rule, padded);
}

static const dg_sharding_def sharding = {
    .summary = "abc -> a1c. An axis is whole unless both its pads are known to be 0.",
    .own_axes = "padded",
    .build = build_rule,
    .parameters = DG_INPUT_BIT(PADS) | DG_INPUT_BIT(CONSTANT_VALUE) | DG_INPUT_BIT(AXES),
    .depends_on = {"pads", "axes"},
};

const dg_op_def dg_op_pad = {
    .name = "Pad",
    .summary = "Pads axes with a constant, or by reflecting, repeating the edge or wrapping "
               "around; negative pads crop",
    .since_opset = 11,
    .oldest_opset = 2,
    .inputs = DG_PORTS({"data", DG_TYPES_BYTES, 'T'}, {"pads", DG_TYPE(DG_INT64)},
                       {"constant_value", DG_TYPES_BYTES, 'T', DG_OPTIONAL},
                       {"axes", DG_TYPES_INDEX, .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"output", DG_TYPES_BYTES}),
    .attrs = DG_ATTRS({DG_STRING("mode", "constant")}),
    .variant = &(const struct padding_form){read_pads},
    .upgrade = pad_upgrade,
    .sharding = &sharding,
    .infer = pad_infer,
    .reference = pad_reference,
};

static void build_centred_rule(dg_sharding_rule *rule)
{
    const dg_attr *axes = dg_find_attr(rule->node, "axes");
    unsigned listed = axes ? 0 : dg_axes_from(0, rule->in[DATA].rank);

    for (int i = 0; axes && i < axes->count; i++)
        listed |= 1U << dg_wrap_axis(axes->ints[i], rule->in[DATA].rank);
    dg_rule_pass_other_axes(rule, listed);
}

static const dg_sharding_def centred_sharding = {
    .summary = "abc -> 11c. The listed axes are whole.",
    .own_axes = "resized",
    .build = build_centred_rule,
    .parameters = DG_INPUT_BIT(SHAPE),
    .depends_on = {"axes"},
};

const dg_op_def dg_op_center_crop_pad = {
    .name = "CenterCropPad",
    .summary = "Crops axes, or pads them with zeros, equally at both ends",
    .since_opset = 18,
    .inputs = DG_PORTS({"input_data", DG_TYPES_BYTES}, {"shape", DG_TYPES_INDEX}),
    .outputs = DG_PORTS({"output_data", DG_TYPES_BYTES}),
    .attrs = DG_ATTRS(DG_LIST_ATTR("axes")),
    .variant = &(const struct padding_form){read_centred_margins},
    .sharding = &centred_sharding,
    .infer = infer_padded,
    .reference = pad_reference,
};
