/* Cast and CastLike. Their other attributes concern only float8, which they do not take. */
#include "ops/elementwise.h"

#include "kernels/convert.h"

static void infer_cast_to(const dg_infer *infer, dg_dtype dtype)
{
    const dg_ints *ints = infer->in[0].ints;
    dg_inferred *out = &infer->out[0];

    out->type = *infer->in[0].type;
    out->type.dtype = dtype;
    if (!ints || dg_dtype_in(dtype, DG_TYPES_FLOAT))
        return;
    out->ints = *ints;
    for (int i = 0; i < ints->count; i++)
        out->ints.at[i] = dg_follow_cast(infer->symbols, ints->at[i], dtype);
}

static dg_status infer_cast(const dg_infer *infer)
{
    int64_t to = dg_attr_int(infer->node, "to");
    bool exists = (uint64_t)to < DG_DTYPE_LIMIT && dg_dtype_in((dg_dtype)to, DG_TYPES_ALL);
    const char *name = exists ? dg_dtype_name((dg_dtype)to) : dg_foreign_dtype_name(to);

    if (!name)
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED, "dtype number %" PRId64 " is unknown", to);
    if (!dg_dtype_in((dg_dtype)to, DG_TYPES_ORDINARY))
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED, "casting to %s is not supported", name);
    infer_cast_to(infer, (dg_dtype)to);
    return DG_OK;
}

static dg_status infer_cast_like(const dg_infer *infer)
{
    infer_cast_to(infer, infer->in[1].type->dtype);
    return DG_OK;
}

static dg_status cast_reference(const dg_run *run)
{
    const dg_tensor *in = run->in[0], *out = run->out[0];
    dg_convert_reference(in->type.dtype, in->data, out->type.dtype, out->data,
                         dg_type_count(&out->type));
    return DG_OK;
}

static dg_status cast_tuned(const dg_run *run)
{
    const dg_tensor *in = run->in[0], *out = run->out[0];
    dg_convert_parallel(run->machine, in->type.dtype, in->data, out->type.dtype, out->data,
                        dg_type_count(&out->type));
    return DG_OK;
}

const dg_op_def dg_op_cast = {
    .name = "Cast",
    .summary = "Converts to another dtype",
    .since_opset = 6,
    .inputs = {{"input", DG_TYPES_ORDINARY}},
    .outputs = {{"output", DG_TYPES_ORDINARY, .flags = DG_MAY_REUSE_0}},
    .attrs = {{DG_INT("to", 0), DG_REQUIRED},
              {DG_INT("saturate", 1)},
              {DG_STRING("round_mode", "up")}},
    .infer = infer_cast,
    .reference = cast_reference,
    .tuned = cast_tuned,
};

const dg_op_def dg_op_cast_like = {
    .name = "CastLike",
    .summary = "Converts to the dtype of another tensor",
    .since_opset = 15,
    .inputs = {{"input", DG_TYPES_ORDINARY}, {"target_type", DG_TYPES_ORDINARY}},
    .outputs = {{"output", DG_TYPES_ORDINARY, .flags = DG_MAY_REUSE_0}},
    .attrs = {{DG_INT("saturate", 1)}, {DG_STRING("round_mode", "up")}},
    .infer = infer_cast_like,
    .reference = cast_reference,
    .tuned = cast_tuned,
};
