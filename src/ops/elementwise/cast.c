/* Cast and CastLike. */
#include "ops/elementwise/elementwise.h"
#include "ops/sharding.h"

#include "kernels/move/convert.h"
#include "tensor/element.h"
#include "tensor/narrow.h"

#define CAST_TYPES (DG_TYPES_ORDINARY | (DG_TYPES_NARROW & ~DG_TYPE(DG_HIFLOAT8)))

/* False if round_mode is none of ONNX's. */
static bool read_rounding(const dg_node *node, dg_rounding *rounding)
{
    static const char *const names[] = {
        [DG_ROUND_UP] = "up", [DG_ROUND_DOWN] = "down", [DG_ROUND_NEAREST] = "nearest"};

    for (size_t i = 0; i < DG_COUNT(names); i++) {
        *rounding = (dg_rounding)i;
        if (strcmp(dg_attr_string(node, "round_mode"), names[i]) == 0)
            return true;
    }
    return false;
}

static dg_status infer_cast_to(const dg_infer *infer, dg_dtype dtype)
{
    const dg_ints *ints = infer->in[0].ints;
    dg_inferred *out = &infer->out[0];
    dg_rounding rounding;

    if (dtype == DG_FLOAT8_E8M0 && !read_rounding(infer->node, &rounding))
        return dg_infer_fail(infer, DG_ERR_VALUE, "round_mode \"%s\" is not up, down or nearest",
                             dg_attr_string(infer->node, "round_mode"));
    out->type = *infer->in[0].type;
    out->type.dtype = dtype;
    if (!ints || !dg_type_holds_ints(&out->type))
        return DG_OK;
    out->ints = *ints;
    for (int i = 0; i < ints->count; i++)
        out->ints.at[i] = dg_follow_cast(infer->symbols, ints->at[i], dtype);
    return DG_OK;
}

static dg_status infer_cast(const dg_infer *infer)
{
    dg_dtype to;

    if (dg_read_dtype(infer, "to", CAST_TYPES, &to) != DG_OK)
        return infer->err->status;
    return infer_cast_to(infer, to);
}

static dg_status infer_cast_like(const dg_infer *infer)
{
    return infer_cast_to(infer, infer->in[1].type->dtype);
}

/* Whether the attributes may ask for something other than what dg_convert does. */
static bool follows_attributes(const dg_run *run)
{
    dg_dtype to = run->out[0]->type.dtype;
    return to == DG_FLOAT8_E8M0 ||
           (dg_dtype_in(to, DG_TYPES_FP8) && !dg_attr_int(run->node, "saturate"));
}

static dg_status cast_by_attributes(const dg_run *run)
{
    const dg_tensor *in = run->in[0];
    dg_dtype to = run->out[0]->type.dtype;
    uint8_t *codes = run->out[0]->data;
    int64_t count = dg_type_count(&in->type);
    bool saturate = dg_attr_int(run->node, "saturate") != 0;
    dg_rounding rounding;

    read_rounding(run->node, &rounding);
    for (int64_t i = 0; i < count; i++) {
        float value = dg_round_to_odd(dg_load_double(in->type.dtype, in->data, i));
        if (to == DG_FLOAT8_E8M0)
            codes[i] = dg_float_to_e8m0(value, rounding, saturate);
        else if (to == DG_FLOAT8_E5M2)
            codes[i] = (uint8_t)dg_float_to_e5m2(value, saturate);
        else
            codes[i] = (uint8_t)dg_float_to_e4m3(value, saturate);
    }
    return DG_OK;
}

static dg_status cast_reference(const dg_run *run)
{
    const dg_tensor *in = run->in[0], *out = run->out[0];

    if (follows_attributes(run))
        return cast_by_attributes(run);
    dg_convert_reference(in->type.dtype, in->data, out->type.dtype, out->data,
                         dg_type_count(&out->type));
    return DG_OK;
}

static dg_status cast_tuned(const dg_run *run)
{
    const dg_tensor *in = run->in[0], *out = run->out[0];

    if (follows_attributes(run))
        return cast_by_attributes(run);
    dg_convert_parallel(run->machine, in->type.dtype, in->data, out->type.dtype, out->data,
                        dg_type_count(&out->type));
    return DG_OK;
}

const dg_op_def dg_op_cast = {
    .name = "Cast",
    .summary = "Converts to another dtype",
    .since_opset = 6,
    .inputs = DG_PORTS({"input", CAST_TYPES}),
    .outputs = DG_PORTS({"output", CAST_TYPES, .flags = DG_MAY_REUSE_0}),
    .attrs = DG_ATTRS({DG_INT("to", 0), DG_REQUIRED}, {DG_INT("saturate", 1)},
                      {DG_STRING("round_mode", "up")}),
    .sharding = &dg_elementwise_sharding,
    .infer = infer_cast,
    .reference = cast_reference,
    .tuned = cast_tuned,
};

static const dg_sharding_def cast_like_sharding = {
    .summary = "ab -> ab. Only the dtype of target_type is read.",
    .build = dg_build_elementwise_rule,
    .type_only = DG_INPUT_BIT(1),
    .is_light = true,
};

const dg_op_def dg_op_cast_like = {
    .name = "CastLike",
    .summary = "Converts to the dtype of another tensor",
    .since_opset = 15,
    .inputs = DG_PORTS({"input", CAST_TYPES}, {"target_type", CAST_TYPES}),
    .outputs = DG_PORTS({"output", CAST_TYPES, .flags = DG_MAY_REUSE_0}),
    .attrs = DG_ATTRS({DG_INT("saturate", 1)}, {DG_STRING("round_mode", "up")}),
    .sharding = &cast_like_sharding,
    .infer = infer_cast_like,
    .reference = cast_reference,
    .tuned = cast_tuned,
};
