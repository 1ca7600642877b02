/* QuantizeLinear and DequantizeLinear. */
#include "ops/quant/quantize_linear.h"

#include "kernels/quant/quantize.h"
#include "ops/sharding.h"
#include "tensor/element.h"

#include <math.h>

#define SCALE_TYPES (DG_TYPES_AS_FLOAT32 | DG_TYPE(DG_FLOAT8_E8M0))
#define INTEGER_CODES \
    (DG_TYPES_8BIT_INT | DG_TYPE(DG_INT16) | DG_TYPE(DG_UINT16) | DG_TYPES_NIBBLE_INT)
#define CODE_TYPES (INTEGER_CODES | DG_TYPES_FP8 | DG_TYPE(DG_FLOAT4_E2M1))

enum {
    GRAIN = 8192,     /* even, so that no two threads write to one byte */
    MIN_FAST_RUN = 8, /* of elements with the same scale */
    RUNS_PER_TASK = 256,
    FAST_GRAIN = 64 << 10,
};

/* ---- Inference ---- */

static dg_status refuse_scale(const dg_infer *infer, const char *need)
{
    return dg_infer_fail(infer, DG_ERR_SHAPE, "the scale has shape %s, but x of shape %s needs %s",
                         dg_shape_text(infer->symbols, infer->in[DG_LINEAR_SCALE].type).text,
                         dg_shape_text(infer->symbols, infer->in[DG_LINEAR_X].type).text, need);
}

static dg_status check_granularity(const dg_infer *infer)
{
    const dg_type *x = infer->in[DG_LINEAR_X].type, *scale = infer->in[DG_LINEAR_SCALE].type;
    int64_t block_size = dg_attr_int(infer->node, "block_size");
    int axis;

    if (block_size < 0)
        return dg_infer_fail(infer, DG_ERR_VALUE, "block_size %" PRId64 " is negative", block_size);
    if (x->rank == DG_RANK_UNKNOWN || !dg_type_is_static(scale) || dg_is_one_number(scale))
        return DG_OK;
    if (dg_resolve_axis(infer, dg_attr_int(infer->node, "axis"), x->rank, &axis) != DG_OK)
        return infer->err->status;

    dg_type needed = dg_type_make(scale->dtype, 1, &x->dims[axis]);
    if (block_size > 0) {
        needed = *x;
        needed.dims[axis] = dg_dim_ceil_div(infer->symbols, x->dims[axis], block_size);
    }
    if (dg_shapes_provably_differ(scale, &needed))
        return refuse_scale(infer, dg_shape_text(infer->symbols, &needed).text);
    return DG_OK;
}

static dg_status infer_with_dtype(const dg_infer *infer, dg_dtype dtype)
{
    const dg_type *scale = infer->in[DG_LINEAR_SCALE].type;
    const dg_type *zero_point = infer->in[DG_LINEAR_ZERO_POINT].type;
    bool are_numbers = zero_point && dg_is_one_number(scale) && dg_is_one_number(zero_point);

    infer->out[0].type = *infer->in[DG_LINEAR_X].type;
    infer->out[0].type.dtype = dtype;
    if (zero_point && !are_numbers && dg_shapes_provably_differ(scale, zero_point))
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "the zero point has shape %s, but the scale has shape %s",
                             dg_shape_text(infer->symbols, zero_point).text,
                             dg_shape_text(infer->symbols, scale).text);
    return check_granularity(infer);
}

/* Leaves `dtype` as it is if the attribute is 0. */
static dg_status read_dtype(const dg_infer *infer, const char *name, dg_dtype_set allowed,
                            dg_dtype *dtype)
{
    int64_t code = dg_attr_int(infer->node, name);
    const char *foreign = dg_foreign_dtype_name(code);

    if (code == 0)
        return DG_OK;
    if (foreign)
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED, "%s %s is not supported", name, foreign);
    if ((uint64_t)code >= DG_DTYPE_LIMIT || !dg_dtype_in((dg_dtype)code, allowed))
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED, "%s %" PRId64 " is not supported: only %s",
                             name, code, dg_dtype_set_text(allowed).text);
    *dtype = (dg_dtype)code;
    return DG_OK;
}

static dg_status quantize_infer(const dg_infer *infer)
{
    const dg_type *zero_point = infer->in[DG_LINEAR_ZERO_POINT].type;
    dg_dtype dtype = zero_point ? zero_point->dtype : DG_UINT8, precision;

    if (read_dtype(infer, "output_dtype", CODE_TYPES, &dtype) != DG_OK ||
        read_dtype(infer, "precision", DG_TYPES_FLOAT, &precision) != DG_OK)
        return infer->err->status;
    if (zero_point && zero_point->dtype != dtype)
        return dg_infer_fail(infer, DG_ERR_DTYPE, "output_dtype is %s, but the zero point is %s",
                             dg_dtype_name(dtype), dg_dtype_name(zero_point->dtype));
    return infer_with_dtype(infer, dtype);
}

static dg_status dequantize_infer(const dg_infer *infer)
{
    dg_dtype dtype = infer->in[DG_LINEAR_SCALE].type->dtype;

    if (read_dtype(infer, "output_dtype", DG_TYPES_AS_FLOAT32, &dtype) != DG_OK)
        return infer->err->status;
    if (dtype == DG_FLOAT8_E8M0)
        return dg_infer_fail(infer, DG_ERR_VALUE, "a scale of %s needs an output_dtype",
                             dg_dtype_name(dtype));
    return infer_with_dtype(infer, dtype);
}

/* ---- Execution ---- */

struct job {
    const dg_tensor *x, *scale, *zero_point, *y;
    const dg_quantize_kernels *kernels;
    bool quantises, saturates;
    dg_dtype precision; /* of the division */
    /* x is [outer][extent][inner]. Without blocks, the scales are [extent]. */
    int64_t extent, inner, block_size;
};

static dg_dtype precision_of(const dg_run *run)
{
    dg_dtype given = (dg_dtype)dg_attr_int(run->node, "precision");
    dg_dtype of_scale = run->in[DG_LINEAR_SCALE]->type.dtype;

    if (given != DG_UNDEFINED)
        return given;
    if (of_scale == DG_INT32)
        return DG_FLOAT64;
    return of_scale == DG_FLOAT8_E8M0 ? DG_FLOAT32 : of_scale;
}

static struct job job_of(const dg_run *run)
{
    const dg_type *x = &run->in[DG_LINEAR_X]->type;
    struct job job = {run->in[DG_LINEAR_X],
                      run->in[DG_LINEAR_SCALE],
                      run->in[DG_LINEAR_ZERO_POINT],
                      run->out[0],
                      run->machine->kernels->quantize,
                      .quantises = run->node->op == &dg_op_quantize_linear,
                      .extent = 1,
                      .inner = dg_type_count(x)};

    if (job.quantises) {
        job.saturates = dg_attr_int(run->node, "saturate") != 0;
        job.precision = precision_of(run);
    }
    if (!dg_is_one_number(&job.scale->type)) {
        int axis = dg_wrap_axis(dg_attr_int(run->node, "axis"), x->rank);
        job.extent = x->dims[axis];
        job.inner = dg_type_count_axes(x, axis + 1, x->rank);
        job.block_size = dg_attr_int(run->node, "block_size");
    }
    return job;
}

/* Which scale and zero point serve an element. */
static int64_t entry_of(const struct job *job, int64_t index)
{
    int64_t along = index / job->inner % job->extent, outer = index / job->inner / job->extent;

    if (job->block_size == 0)
        return along;
    int64_t block = outer * dg_ceil_div(job->extent, job->block_size) + along / job->block_size;
    return block * job->inner + index % job->inner;
}

static double load(const dg_tensor *tensor, int64_t index)
{
    return tensor ? dg_load_double(tensor->type.dtype, tensor->data, index) : 0;
}

static double rounded_to(dg_dtype dtype, double value)
{
    union {
        double wide;
        float single;
        uint16_t half;
    } stored;

    dg_store_double(dtype, &stored, 0, value);
    return dg_load_double(dtype, &stored, 0);
}

static void quantise_element(const struct job *job, int64_t index, int64_t entry)
{
    dg_dtype dtype = job->y->type.dtype;
    double quotient =
        rounded_to(job->precision, rounded_to(job->precision, load(job->x, index)) /
                                       rounded_to(job->precision, load(job->scale, entry)));
    double zero_point = load(job->zero_point, entry);

    if (dg_dtype_in(dtype, INTEGER_CODES)) {
        double whole = isnan(quotient) ? -INFINITY : rint(quotient) + zero_point;
        dg_store_double(dtype, job->y->data, index, whole);
        return;
    }

    float value = dg_round_to_odd(zero_point == 0 ? quotient : quotient + zero_point);
    if (dtype == DG_FLOAT8_E4M3FN)
        ((uint8_t *)job->y->data)[index] = (uint8_t)dg_float_to_e4m3(value, job->saturates);
    else if (dtype == DG_FLOAT8_E5M2)
        ((uint8_t *)job->y->data)[index] = (uint8_t)dg_float_to_e5m2(value, job->saturates);
    else
        dg_store_double(dtype, job->y->data, index, value);
}

static void dequantise_element(const struct job *job, int64_t index, int64_t entry)
{
    float steps = (float)(load(job->x, index) - load(job->zero_point, entry));
    dg_store_double(job->y->type.dtype, job->y->data, index,
                    steps * (float)load(job->scale, entry));
}

static void convert_elements(void *context, int64_t begin, int64_t end, int worker)
{
    const struct job *job = context;

    (void)worker;
    for (int64_t index = begin; index < end; index++) {
        if (job->quantises)
            quantise_element(job, index, entry_of(job, index));
        else
            dequantise_element(job, index, entry_of(job, index));
    }
}

static dg_status linear_reference(const dg_run *run)
{
    struct job job = job_of(run);
    int64_t count = dg_type_count(&job.y->type);

    ((uint8_t *)job.y->data)[dg_type_bytes(&job.y->type) - 1] = 0; /* what a last nibble leaves */
    dg_parallel_ranges(&run->machine->team, count, GRAIN, convert_elements, &job);
    return DG_OK;
}

/* How many elements from this one on have its scale. */
static int64_t run_from(const struct job *job, int64_t index)
{
    if (job->block_size == 0)
        return job->inner - index % job->inner;
    if (job->inner > 1)
        return 1;

    int64_t along = index % job->extent;
    return dg_min(job->block_size - along % job->block_size, job->extent - along);
}

/* Between float32 and bytes, a run of elements with one scale at a time. */
static void convert_runs(void *context, int64_t begin, int64_t end, int worker)
{
    const struct job *job = context;

    (void)worker;
    for (int64_t index = begin, count; index < end; index += count) {
        int64_t entry = entry_of(job, index);
        dg_linear_code code = {(job->quantises ? job->y : job->x)->type.dtype,
                               (int32_t)load(job->zero_point, entry),
                               (float)load(job->scale, entry)};

        count = dg_min(run_from(job, index), end - index);
        if (job->quantises)
            job->kernels->encode(code, (const float *)job->x->data + index, count,
                                 (char *)job->y->data + index);
        else
            job->kernels->decode(code, (const char *)job->x->data + index, count,
                                 (float *)job->y->data + index);
    }
}

static dg_status linear_tuned(const dg_run *run)
{
    struct job job = job_of(run);
    const dg_type *real = job.quantises ? &job.x->type : &job.y->type;
    const dg_type *codes = job.quantises ? &job.y->type : &job.x->type;

    if (real->dtype != DG_FLOAT32 || !dg_dtype_in(codes->dtype, DG_TYPES_8BIT_INT) ||
        (job.quantises && job.precision != DG_FLOAT32) || run_from(&job, 0) < MIN_FAST_RUN)
        return linear_reference(run);
    dg_parallel_ranges(&run->machine->team, dg_type_count(real),
                       dg_min(RUNS_PER_TASK * run_from(&job, 0), FAST_GRAIN), convert_runs, &job);
    return DG_OK;
}

/* ---- Sharding ---- */

static void build_rule(dg_sharding_rule *rule)
{
    const dg_rule_operand *x = &rule->in[DG_LINEAR_X];
    const dg_type *scale = rule->in[DG_LINEAR_SCALE].type;
    int64_t block_size = dg_attr_int(rule->node, "block_size");

    if (!dg_type_is_static(scale)) /* it may turn out to be one number */
        return;
    dg_rule_pass_other_axes(rule, 0);
    if (dg_is_one_number(scale))
        return;

    int axis = dg_wrap_axis(dg_attr_int(rule->node, "axis"), x->rank);
    for (int i = DG_LINEAR_SCALE; i < rule->node->n_inputs; i++)
        dg_spell_axes(&rule->in[i], 0, x->letters + (block_size > 0 ? 0 : axis));
    if (block_size > 0)
        dg_rule_keep_blocks(rule, x->letters[axis], x->type->dims[axis], block_size);
}

static const dg_sharding_def sharding = {
    .summary = "ab,b,b -> ab, or in blocks ab,ab,ab -> ab. A mesh axis must divide their number.",
    .build = build_rule,
    .depends_on = {"axis", "block_size"},
    .is_light = true,
};

const dg_op_def dg_op_quantize_linear = {
    .name = "QuantizeLinear",
    .summary = "Computes saturate(round(x / scale) + zero_point), per tensor, axis or block",
    .since_opset = 10,
    .inputs = DG_PORTS({"x", DG_TYPES_AS_FLOAT32 | DG_TYPE(DG_INT32)},
                       {"y_scale", SCALE_TYPES | DG_TYPE(DG_INT32)},
                       {"y_zero_point", CODE_TYPES, .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"y", CODE_TYPES}),
    .attrs = DG_ATTRS({DG_INT("axis", 1)}, {DG_INT("block_size", 0)}, {DG_INT("output_dtype", 0)},
                      {DG_INT("precision", 0)}, {DG_INT("saturate", 1)}),
    .sharding = &sharding,
    .infer = quantize_infer,
    .reference = linear_reference,
    .tuned = linear_tuned,
};

const dg_op_def dg_op_dequantize_linear = {
    .name = "DequantizeLinear",
    .summary = "Computes (x - zero_point) * scale, per tensor, axis or block",
    .since_opset = 10,
    .inputs = DG_PORTS({"x", CODE_TYPES | DG_TYPE(DG_INT32) | DG_TYPE(DG_HIFLOAT8), 'T'},
                       {"x_scale", SCALE_TYPES},
                       {"x_zero_point", CODE_TYPES | DG_TYPE(DG_INT32), 'T', DG_OPTIONAL}),
    .outputs = DG_PORTS({"y", DG_TYPES_AS_FLOAT32}),
    .attrs = DG_ATTRS({DG_INT("axis", 1)}, {DG_INT("block_size", 0)}, {DG_INT("output_dtype", 0)}),
    .sharding = &sharding,
    .infer = dequantize_infer,
    .reference = linear_reference,
    .tuned = linear_tuned,
};
