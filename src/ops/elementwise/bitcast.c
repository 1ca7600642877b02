/* CANN's Bitcast, in which the elements that make up a wider one lie along a last axis of their
 * own, and ONNX's BitCast, which keeps their width. */
#include "ops/cann.h"
#include "ops/sharding.h"

/* A byte that is neither 0 nor 1 would not be a bool. */
#define TARGET_TYPES (DG_TYPES_ALL & ~DG_TYPE(DG_BOOL))

static dg_status append_axis(const dg_infer *infer, int size)
{
    dg_type *y = &infer->out[0].type;

    if (dg_check_rank_limit(infer, y->rank + 1) != DG_OK)
        return infer->err->status;
    y->dims[y->rank++] = size;
    return DG_OK;
}

static dg_status consume_axis(const dg_infer *infer, int size)
{
    const dg_type *x = infer->in[0].type;
    dg_type *y = &infer->out[0].type;

    if (x->rank == 0 || dg_dims_provably_differ(x->dims[x->rank - 1], size))
        return dg_infer_fail(infer, DG_ERR_SHAPE, "x is %s, but %s needs a last axis of size %d",
                             dg_type_text(infer->symbols, x).text, dg_dtype_name(y->dtype), size);
    *y = dg_type_make(y->dtype, x->rank - 1, x->dims);
    return DG_OK;
}

static dg_status bitcast_infer(const dg_infer *infer)
{
    const dg_type *x = infer->in[0].type;
    dg_dtype dtype;

    if (dg_read_cann_dtype(infer, "type", TARGET_TYPES, &dtype) != DG_OK ||
        dg_require_default(infer, "keep_dim") != DG_OK)
        return infer->err->status;

    int from = dg_dtype_bits(x->dtype), to = dg_dtype_bits(dtype);
    infer->out[0].type = dg_type_make(dtype, x->rank, x->dims);
    if (x->rank == DG_RANK_UNKNOWN || from == to)
        return DG_OK;
    return to < from ? append_axis(infer, from / to) : consume_axis(infer, to / from);
}

static void build_rule(dg_sharding_rule *rule)
{
    dg_rule_pass_other_axes(rule, dg_axes_from(rule->out->rank, rule->in->rank));
}

static const dg_sharding_def sharding = {
    .summary = "ab -> ab1 to a smaller dtype, and abc -> ab to a larger one. The parts of one "
               "large element stay together.",
    .build = build_rule,
    .depends_on = {"type"},
    .is_light = true,
};

const dg_op_def dg_op_bitcast = {
    .name = "Bitcast",
    .domain = DG_DOMAIN_DOUGONG,
    .summary = "The same bytes as another dtype",
    .since_opset = 1,
    .inputs = DG_PORTS({"x", DG_TYPES_ALL, .flags = DG_TAKES_NZ}),
    .outputs = DG_PORTS({"y", TARGET_TYPES}),
    .attrs = DG_ATTRS({DG_INT("type", 0), DG_REQUIRED}, {DG_INT("keep_dim", 0)}),
    .flags = DG_OP_VIEW,
    .sharding = &sharding,
    .infer = bitcast_infer,
};

static dg_status same_width_infer(const dg_infer *infer)
{
    const dg_type *x = infer->in[0].type;
    dg_dtype dtype;

    if (dg_read_dtype(infer, "to", TARGET_TYPES, &dtype) != DG_OK)
        return infer->err->status;
    if (dg_dtype_bits(dtype) != dg_dtype_bits(x->dtype))
        return dg_infer_fail(infer, DG_ERR_DTYPE, "%s and %s are not equally wide",
                             dg_dtype_name(x->dtype), dg_dtype_name(dtype));
    infer->out[0].type = dg_type_make(dtype, x->rank, x->dims);
    return DG_OK;
}

const dg_op_def dg_op_bit_cast = {
    .name = "BitCast",
    .summary = "The same bits as another dtype of the same width",
    .since_opset = 26,
    .inputs = DG_PORTS({"input", DG_TYPES_ALL}),
    .outputs = DG_PORTS({"output", TARGET_TYPES}),
    .attrs = DG_ATTRS({DG_INT("to", 0), DG_REQUIRED}),
    .flags = DG_OP_VIEW,
    .sharding = &dg_elementwise_sharding,
    .infer = same_width_infer,
};
