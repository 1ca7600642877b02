/* Resize and Upsample: their forms and the sizes of their results. */
#include "ops/image/resize.h"

#include "tensor/element.h"

#include <math.h>
#include <string.h>

enum policy { STRETCH, NOT_LARGER, NOT_SMALLER };
static const char *const policies[] = {"stretch", "not_larger", "not_smaller", NULL};

/* The axes that roi, scales and sizes speak of. */
struct listed_axes {
    int count;
    int at[DG_MAX_RANK];
};

static dg_status list_axes(const dg_infer *infer, struct listed_axes *listed)
{
    const dg_attr *given = dg_find_attr(infer->node, "axes");
    int rank = infer->in[DG_RESIZE_X].type->rank;
    unsigned mask;

    if (given && dg_resolve_axes(infer, given->ints, given->count, rank, &mask) != DG_OK)
        return infer->err->status;
    listed->count = given ? given->count : rank;
    for (int i = 0; i < listed->count; i++)
        listed->at[i] = given ? dg_wrap_axis(given->ints[i], rank) : i;
    return DG_OK;
}

/* An empty input counts as left out. */
static dg_dim count_given(const dg_infer *infer, int input)
{
    return infer->in[input].type ? dg_operand_count(infer, input) : 0;
}

static dg_status check_counts(const dg_infer *infer, int n_axes)
{
    dg_dim n_scales = count_given(infer, DG_RESIZE_SCALES),
           n_sizes = count_given(infer, DG_RESIZE_SIZES);
    dg_dim n_roi = count_given(infer, DG_RESIZE_ROI);

    if (dg_resize_crops(infer->node) && dg_dims_provably_differ(n_roi, 2 * (int64_t)n_axes))
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "roi has %" PRId64 " elements, but %d axes need %d", n_roi, n_axes,
                             2 * n_axes);
    if (dg_dim_is_number(n_scales) && dg_dim_is_number(n_sizes) &&
        (dg_min(n_scales, n_sizes) != 0 || dg_max(n_scales, n_sizes) != n_axes))
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "scales has %" PRId64 " elements and sizes %" PRId64
                             ", but one must have %d and the other none",
                             n_scales, n_sizes, n_axes);
    return DG_OK;
}

static dg_status set_size(const dg_infer *infer, int index, double size, dg_resized_axis *axis)
{
    if (size > (double)DG_MAX_ELEMENTS)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "axis %d would get %g elements", index, size);
    axis->size = (dg_dim)size;
    return DG_OK;
}

static dg_status read_scale(const dg_infer *infer, int index, float scale, dg_resized_axis *axis)
{
    dg_dim size = infer->in[DG_RESIZE_X].type->dims[index];
    bool is_whole = scale == floorf(scale);

    if (!(scale > 0) || scale > (float)DG_MAX_ELEMENTS)
        return dg_infer_fail(infer, DG_ERR_VALUE, "axis %d cannot be scaled by %g", index, scale);
    axis->new_length = scale;
    if (!dg_dim_is_number(size)) {
        axis->size = is_whole ? dg_dim_mul(infer->symbols, size, (int64_t)scale) : DG_DIM_UNKNOWN;
        return DG_OK;
    }
    /* Rounded to float32, as in ONNX Runtime: 10 * 0.7F is 7, though 0.7F is below 0.7. */
    double product = (double)size * scale;
    return set_size(infer, index, is_whole ? product : (float)product, axis);
}

static dg_status read_sizes(const dg_infer *infer, const struct listed_axes *listed,
                            dg_resized_axis *axes)
{
    for (int i = 0; i < listed->count; i++) {
        dg_dim size = dg_operand_int(infer, DG_RESIZE_SIZES, i);
        dg_dim old = infer->in[DG_RESIZE_X].type->dims[listed->at[i]];
        if (dg_dim_is_number(size) && (size < 0 || (size > 0 && old == 0)))
            return dg_infer_fail(infer, DG_ERR_SHAPE, "axis %d of size %s cannot get size %" PRId64,
                                 listed->at[i], dg_dim_text(infer->symbols, old).text, size);
        axes[listed->at[i]] = (dg_resized_axis){size, (double)size, (double)old, 0, 1};
    }
    return DG_OK;
}

/* Every listed axis takes the scale of the one that shrinks or grows most. */
static dg_status keep_aspect_ratio(const dg_infer *infer, const struct listed_axes *listed,
                                   enum policy policy, dg_resized_axis *axes)
{
    const dg_dim *dims = infer->in[DG_RESIZE_X].type->dims;
    dg_resized_axis chosen = {0};
    bool is_known = true;

    for (int i = 0; i < listed->count; i++) {
        dg_resized_axis *axis = &axes[listed->at[i]];
        double excess = axis->new_length * chosen.old_length - chosen.new_length * axis->old_length;
        if (chosen.old_length == 0 || (policy == NOT_LARGER ? excess < 0 : excess > 0))
            chosen = *axis;
        is_known =
            is_known && dg_dim_is_number(axis->size) && dg_dim_is_number(dims[listed->at[i]]);
        axis->size = DG_DIM_UNKNOWN;
    }
    for (int i = 0; is_known && i < listed->count; i++) {
        int index = listed->at[i];
        double size =
            dims[index] > 0 ? (double)dims[index] * chosen.new_length / chosen.old_length : 0;
        axes[index] = chosen;
        if (set_size(infer, index, size + 0.5, &axes[index]) != DG_OK)
            return infer->err->status;
    }
    return DG_OK;
}

static dg_status read_lengths(const dg_infer *infer, const struct listed_axes *listed,
                              dg_resized_axis *axes)
{
    const dg_tensor *scales = infer->in[DG_RESIZE_SCALES].tensor;
    enum policy policy =
        (enum policy)dg_attr_choice(infer->node, "keep_aspect_ratio_policy", policies);

    if (count_given(infer, DG_RESIZE_SIZES) == listed->count) {
        if (read_sizes(infer, listed, axes) != DG_OK)
            return infer->err->status;
        return policy == STRETCH ? DG_OK : keep_aspect_ratio(infer, listed, policy, axes);
    }

    bool is_known = scales && dg_type_count(&scales->type) == listed->count;
    for (int i = 0; i < listed->count; i++) {
        int index = listed->at[i];
        axes[index].size = DG_DIM_UNKNOWN;
        if (is_known &&
            read_scale(infer, index, ((const float *)scales->data)[i], &axes[index]) != DG_OK)
            return infer->err->status;
    }
    return DG_OK;
}

dg_status dg_read_resized_axes(const dg_infer *infer, dg_resized_axis *axes)
{
    const dg_type *x = infer->in[DG_RESIZE_X].type;
    const dg_tensor *roi = dg_resize_crops(infer->node) ? infer->in[DG_RESIZE_ROI].tensor : NULL;
    struct listed_axes listed = {0};

    for (int axis = 0; axis < x->rank; axis++)
        axes[axis] = (dg_resized_axis){x->dims[axis], 1, 1, 0, 1};
    if (list_axes(infer, &listed) != DG_OK || check_counts(infer, listed.count) != DG_OK ||
        read_lengths(infer, &listed, axes) != DG_OK)
        return infer->err->status;
    for (int i = 0; roi && i < listed.count; i++) {
        axes[listed.at[i]].roi_start = dg_load_double(roi->type.dtype, roi->data, i);
        axes[listed.at[i]].roi_end = dg_load_double(roi->type.dtype, roi->data, listed.count + i);
    }
    return DG_OK;
}

static dg_status resize_infer(const dg_infer *infer)
{
    const dg_type *x = infer->in[DG_RESIZE_X].type;
    dg_resized_axis axes[DG_MAX_RANK] = {0};

    if (dg_check_resize_modes(infer) != DG_OK ||
        dg_check_choice(infer, "keep_aspect_ratio_policy", policies) != DG_OK)
        return infer->err->status;
    if (x->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (dg_read_resized_axes(infer, axes) != DG_OK)
        return infer->err->status;

    infer->out[0].type = *x;
    for (int axis = 0; axis < x->rank; axis++)
        infer->out[0].type.dims[axis] = axes[axis].size;
    return DG_OK;
}

/* ---- The old forms, which have only scales and a mode ---- */

static dg_value *add_old_resize(dg_edit *edit, dg_value *x, dg_value *scales, const dg_attr *mode,
                                const char *rounding)
{
    return dg_edit_add(
        edit, &(dg_node_spec){&dg_op_resize,
                              {x, NULL, scales},
                              {*mode, DG_STRING("coordinate_transformation_mode", "asymmetric"),
                               DG_STRING("nearest_mode", rounding)}});
}

static bool never_shrinks(const dg_value *scales)
{
    const dg_tensor *known = dg_value_tensor(scales);

    for (int64_t i = 0; known && i < dg_type_count(&known->type); i++) {
        if (((const float *)known->data)[i] < 1)
            return false;
    }
    return known;
}

/* In opset 10, the nearest element is the one above where an axis shrinks, and else the one below.
 */
static void resize_upgrade(dg_edit *edit, dg_node *node, int opset)
{
    const dg_attr *mode = dg_get_attr(node, "mode");
    dg_value *x = dg_input(node, 0), *scales = dg_input(node, 1);

    (void)opset;
    if (dg_check_node(node, &(dg_error){0}) != DG_OK || !scales || scales->type.dtype != DG_FLOAT32)
        return; /* it stays as it is, to be refused */
    if (strcmp(mode->s, "nearest") == 0 && !never_shrinks(scales)) {
        dg_value *one = dg_edit_scalar(edit, DG_FLOAT32, 1);
        dg_value *shrinking = dg_edit_add(edit, &(dg_node_spec){&dg_op_min, {scales, one}});
        x = add_old_resize(edit, x, shrinking, mode, "ceil");
        scales = dg_edit_add(edit, &(dg_node_spec){&dg_op_max, {scales, one}});
    }

    dg_value *y = add_old_resize(edit, x, scales, mode, "floor");
    dg_edit_replace(edit, dg_output(node, 0), y);
    dg_edit_move_control_edges(edit, node, y ? y->producer : NULL);
}

static void upsample_upgrade(dg_edit *edit, dg_node *node, int opset)
{
    const dg_attr *scales = dg_find_attr(node, "scales");

    (void)opset;
    if (scales && scales->kind == DG_ATTR_FLOATS) {
        dg_edit_set_input(
            edit, node, 1,
            dg_edit_tensor(edit, &(dg_type){DG_FLOAT32, 1, {scales->count}}, scales->floats));
        dg_edit_remove_attr(edit, node, "scales");
    }
}

static dg_value *expand_upsample(dg_edit *edit, const dg_node *node)
{
    return add_old_resize(edit, dg_input(node, 0), dg_input(node, 1), dg_get_attr(node, "mode"),
                          "floor");
}

/* Sizes are those of the whole tensor, so an axis that they list is never cut. */
static void build_rule(dg_sharding_rule *rule)
{
    dg_operand in[DG_MAX_PORTS];
    dg_error err;
    dg_infer infer = dg_rule_inference(rule, in, &err);
    dg_resized_axis axes[DG_MAX_RANK] = {0};
    unsigned resized = 0;

    if (dg_resize_crops(rule->node) || dg_read_resized_axes(&infer, axes) != DG_OK)
        return;
    for (int axis = 0; axis < rule->in[DG_RESIZE_X].rank; axis++) {
        const dg_resized_axis *its = &axes[axis];
        if (its->size == DG_DIM_UNKNOWN || its->new_length != 1 || its->old_length != 1)
            resized |= 1U << axis;
    }
    dg_rule_pass_other_axes(rule, resized | dg_unit_axes(rule->in[DG_RESIZE_X].type));
}

static const dg_sharding_def sharding = {
    .summary = "abcd -> ab11. An axis can be sharded if it is not listed, or has a constant scale "
               "of 1. None can with tf_crop_and_resize.",
    .own_axes = "resized",
    .build = build_rule,
    .parameters = DG_INPUT_BIT(DG_RESIZE_ROI) | DG_INPUT_BIT(DG_RESIZE_SCALES) |
                  DG_INPUT_BIT(DG_RESIZE_SIZES),
    .depends_on = {"scales", "sizes", "axes", "coordinate_transformation_mode"},
};

const dg_op_def dg_op_resize = {
    .name = "Resize",
    .summary =
        "Changes the sizes of axes, by the nearest element or by linear or cubic interpolation",
    .since_opset = 11,
    .oldest_opset = 10,
    .inputs = DG_PORTS({"X", DG_TYPES_ORDINARY}, {"roi", DG_TYPES_FLOAT, .flags = DG_OPTIONAL},
                       {"scales", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL},
                       {"sizes", DG_TYPE(DG_INT64), .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"Y", DG_TYPES_ORDINARY}),
    .attrs = DG_ATTRS({DG_STRING("mode", "nearest")},
                      {DG_STRING("coordinate_transformation_mode", "half_pixel")},
                      {DG_STRING("nearest_mode", "round_prefer_floor")},
                      {DG_STRING("keep_aspect_ratio_policy", "stretch")}, DG_LIST_ATTR("axes"),
                      {DG_INT("antialias", 0)}, {DG_INT("exclude_outside", 0)},
                      {DG_FLOAT("cubic_coeff_a", -0.75F)}, {DG_FLOAT("extrapolation_value", 0)}),
    .upgrade = resize_upgrade,
    .sharding = &sharding,
    .infer = resize_infer,
    .reference = dg_resize_reference,
    .tuned = dg_resize_tuned,
};

const dg_op_def dg_op_upsample = {
    .name = "Upsample",
    .summary = "The deprecated predecessor of Resize",
    .since_opset = 9,
    .oldest_opset = 7,
    .inputs = DG_PORTS({"X", DG_TYPES_ORDINARY}, {"scales", DG_TYPE(DG_FLOAT32)}),
    .outputs = DG_PORTS({"Y", DG_TYPES_ORDINARY}),
    .attrs = DG_ATTRS({DG_STRING("mode", "nearest")}),
    .upgrade = upsample_upgrade,
    .expand = expand_upsample,
};
