/* DynamicQuant, its V2 and DynamicMxQuant: quantising with scales that come from the data. */
#include "ops/quant/dynamic_quant.h"

#include "kernels/move/convert.h"
#include "ops/cann.h"
#include "ops/sharding.h"
#include "tensor/element.h"

#include <math.h>

enum { X, SMOOTH_SCALES, GROUP_INDEX };
enum { Y, SCALE, OFFSET };
enum { ELEMENTS_PER_TASK = 16384 };

/* ---- Rows ---- */

struct job {
    dg_quantisation q;
    const dg_kernels *kernels;
    int64_t width;
    float *buffers; /* a row for each worker */
    int64_t buffer_stride;
};

static const float *row_as_floats(const struct job *job, int64_t row, int64_t group, int worker)
{
    dg_dtype dtype = job->q.x->type.dtype;
    const void *stored = (const char *)job->q.x->data + dg_dtype_bytes(dtype, row * job->width);
    if (dtype == DG_FLOAT32 && !job->q.smoothing)
        return stored;

    float *values = job->buffers + worker * job->buffer_stride;
    dg_convert(job->kernels, dtype, stored, DG_FLOAT32, values, job->width);
    if (job->q.smoothing)
        job->q.kernels->smooth(values, job->q.smoothing + group * job->width, job->width);
    return values;
}

void dg_store_code(dg_dtype dtype, void *codes, int64_t index, float value, float (*round)(float))
{
    bool is_integer = dtype == DG_INT8 || dtype == DG_INT4;
    dg_store_double(dtype, codes, index, is_integer ? round(value) : value);
}

/* What the kernels lack: offsets, and int4. A NaN in the row makes its scale NaN. */
static void quantise_plainly(const dg_quantisation *q, const float *values, int64_t width,
                             int64_t row)
{
    const float least_scale = 1e-12F; /* CANN's, for a row of equal values */
    float limit = q->dtype == DG_INT4 ? 7 : dg_narrow_limit(q->dtype);
    float steps = 2 * limit + (q->dtype == DG_INT4 || q->dtype == DG_INT8 ? 1.0F : 0);
    float low = width > 0 ? values[0] : 0, high = low;

    for (int64_t i = 0; i < width; i++) {
        low = values[i] < low || isnan(values[i]) ? values[i] : low;
        high = values[i] > high || isnan(values[i]) ? values[i] : high;
    }

    float scale = q->offsets ? (high - low) / steps : fmaxf(high, -low) / limit;
    scale = scale < least_scale ? least_scale : scale;
    float offset = q->offsets ? limit - high / scale : 0;

    for (int64_t i = 0; i < width; i++)
        dg_store_code(q->dtype, q->y, row * width + i, values[i] / scale + offset, rintf);
    ((float *)q->scales)[row] = scale;
    if (q->offsets)
        q->offsets[row] = offset;
}

static void quantise_range(void *context, int64_t begin, int64_t end, int worker)
{
    const struct job *job = context;
    const dg_quantisation *q = &job->q;
    int64_t width = job->width;
    int64_t group = 0;

    for (int64_t row = begin; row < end; row++) {
        while (q->group_ends && row >= q->group_ends[group])
            group++;
        const float *values = row_as_floats(job, row, group, worker);
        if (q->is_mx)
            q->kernels->mx(q->dtype, values, width, q->y, row * width,
                           (uint8_t *)q->scales + row * dg_mx_scale_count(width));
        else if (q->offsets || q->dtype == DG_INT4)
            quantise_plainly(q, values, width, row);
        else
            ((float *)q->scales)[row] =
                q->kernels->row(q->dtype, values, width, (uint8_t *)q->y + row * width);
    }
}

dg_status dg_quantise_rows(const dg_run *run, const dg_quantisation *quantisation)
{
    const dg_type *x = &quantisation->x->type;
    const dg_team *team = &run->machine->team;
    struct job job = {*quantisation, run->machine->kernels, x->dims[x->rank - 1]};
    int64_t n_rows = job.q.group_ends ? job.q.group_ends[job.q.n_groups - 1]
                                      : dg_type_count_axes(x, 0, x->rank - 1);

    job.buffer_stride = dg_round_up(job.width + 1, DG_CACHE_LINE / sizeof(float));
    job.buffers = dg_run_scratch(run, dg_dtype_bytes(DG_FLOAT32, team->size * job.buffer_stride));
    if (!job.buffers)
        return run->err->status;

    /* An even number, so that no two tasks share a byte of nibbles. */
    int64_t grain = 2 * dg_ceil_div(ELEMENTS_PER_TASK / 2, job.buffer_stride);
    dg_parallel_ranges(team, n_rows, grain, quantise_range, &job);
    return DG_OK;
}

dg_type dg_type_of_row_scales(const dg_type *x)
{
    return dg_type_make(DG_FLOAT32, x->rank > 0 ? x->rank - 1 : DG_RANK_UNKNOWN, x->dims);
}

dg_status dg_check_pairs_of_nibbles(const dg_infer *infer, const dg_type *codes)
{
    dg_dim width = codes->rank > 0 ? codes->dims[codes->rank - 1] : DG_DIM_UNKNOWN;

    if (codes->dtype != DG_INT4 || !dg_dim_is_number(width) || width % 2 == 0)
        return DG_OK;
    return dg_infer_fail(infer, DG_ERR_SHAPE, "int4 needs an even last axis, not one of %" PRId64,
                         width);
}

static dg_status infer_quantised(const dg_infer *infer, dg_dtype_set allowed)
{
    const dg_type *x = infer->in[X].type;
    dg_dtype dtype;

    if (dg_read_cann_dtype(infer, "dst_type", allowed, &dtype) != DG_OK)
        return infer->err->status;
    if (x->rank == 0)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "x is a scalar, but must have rows");
    infer->out[Y].type = dg_type_make(dtype, x->rank, x->dims);
    return DG_OK;
}

static dg_quantisation describe(const dg_run *run, const dg_quantize_kernels *kernels)
{
    return (dg_quantisation){.kernels = kernels,
                             .x = run->in[X],
                             .dtype = run->out[Y]->type.dtype,
                             .is_mx = run->out[SCALE]->type.dtype == DG_FLOAT8_E8M0,
                             .y = run->out[Y]->data,
                             .scales = run->out[SCALE]->data};
}

/* ---- DynamicQuant ---- */

static dg_status check_smoothing(const dg_infer *infer)
{
    const dg_type *x = infer->in[X].type, *groups = infer->in[GROUP_INDEX].type;
    dg_dim width = x->rank > 0 ? x->dims[x->rank - 1] : DG_DIM_UNKNOWN;

    if (!groups)
        return dg_require_shape(infer, SMOOTH_SCALES, 1, &width);
    if (!infer->in[SMOOTH_SCALES].type)
        return dg_infer_fail(infer, DG_ERR_VALUE, "group_index needs smooth_scales");

    dg_dim dims[] = {groups->rank == 1 ? groups->dims[0] : DG_DIM_UNKNOWN, width};
    if (dims[0] == 0)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "group_index is empty");
    if (dg_require_shape(infer, GROUP_INDEX, 1, dims) != DG_OK)
        return infer->err->status;
    return dg_require_shape(infer, SMOOTH_SCALES, 2, dims);
}

static dg_status dynamic_quant_infer(const dg_infer *infer)
{
    const dg_type *x = infer->in[X].type;

    if (infer_quantised(infer, infer->node->op->outputs[Y].dtypes) != DG_OK)
        return infer->err->status;
    infer->out[SCALE].type = dg_type_of_row_scales(x);
    return check_smoothing(infer);
}

static dg_status dynamic_quant_v2_infer(const dg_infer *infer)
{
    if (dynamic_quant_infer(infer) != DG_OK || dg_require_default(infer, "quant_mode") != DG_OK)
        return infer->err->status;
    if (dg_attr_float(infer->node, "dst_type_max") != 0)
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED, "dst_type_max is %g, but must be 0",
                             dg_attr_float(infer->node, "dst_type_max"));
    infer->out[OFFSET].type = infer->out[SCALE].type;
    return dg_check_pairs_of_nibbles(infer, &infer->out[Y].type);
}

/* The rows past the last group, and their scales, become zero. */
static dg_status read_groups(const dg_run *run, dg_quantisation *q)
{
    const dg_type *y = &run->out[Y]->type;
    int64_t n_rows = dg_type_count(&run->out[SCALE]->type), width = y->dims[y->rank - 1];
    int64_t end = 0;

    q->group_ends = run->in[GROUP_INDEX]->data;
    q->n_groups = dg_type_count(&run->in[GROUP_INDEX]->type);
    for (int64_t group = 0; group < q->n_groups; end = q->group_ends[group++]) {
        if (q->group_ends[group] < end || q->group_ends[group] > n_rows)
            return dg_run_fail(run, DG_ERR_VALUE,
                               "group_index[%" PRId64 "] is %" PRId32 ", but the group starts at "
                               "row %" PRId64 " and x has %" PRId64 " rows",
                               group, q->group_ends[group], end, n_rows);
    }
    memset((uint8_t *)q->y + dg_dtype_bytes(q->dtype, end * width), 0,
           dg_dtype_bytes(q->dtype, (n_rows - end) * width));
    memset((float *)q->scales + end, 0, dg_dtype_bytes(DG_FLOAT32, n_rows - end));
    return DG_OK;
}

static dg_status dynamic_quant(const dg_run *run, const dg_quantize_kernels *kernels)
{
    dg_quantisation quantisation = describe(run, kernels);

    if (run->node->op == &dg_op_dynamic_quant_v2) {
        memset(run->out[OFFSET]->data, 0, dg_type_bytes(&run->out[OFFSET]->type));
        if (!dg_attr_int(run->node, "is_symmetrical"))
            quantisation.offsets = run->out[OFFSET]->data;
    }
    if (run->in[GROUP_INDEX] && read_groups(run, &quantisation) != DG_OK)
        return run->err->status;
    if (dg_input_as_float32(run, SMOOTH_SCALES, &quantisation.smoothing) != DG_OK)
        return run->err->status;
    return dg_quantise_rows(run, &quantisation);
}

static dg_status dynamic_quant_reference(const dg_run *run)
{
    return dynamic_quant(run, &dg_quantize_reference);
}

static dg_status dynamic_quant_tuned(const dg_run *run)
{
    return dynamic_quant(run, run->machine->kernels->quantize);
}

/* ---- DynamicMxQuant ---- */

static dg_status dynamic_mx_quant_infer(const dg_infer *infer)
{
    const dg_type *x = infer->in[X].type;
    dg_type *scale = &infer->out[SCALE].type;
    int64_t axis = dg_attr_int(infer->node, "axis");

    if (infer_quantised(infer, DG_TYPES_MX) != DG_OK ||
        dg_require_default(infer, "round_mode") != DG_OK ||
        dg_require_default(infer, "blocksize") != DG_OK ||
        dg_check_rank_limit(infer, x->rank + 1) != DG_OK)
        return infer->err->status;

    *scale = dg_type_make(DG_FLOAT8_E8M0, x->rank, x->dims);
    if (x->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (axis != -1 && axis != x->rank - 1)
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED,
                             "axis %" PRId64 " is not supported; it must be the last", axis);
    scale->dims[x->rank - 1] = dg_dim_ceil_div(infer->symbols, x->dims[x->rank - 1], DG_MX_BLOCK);
    scale->dims[scale->rank++] = 2;
    return DG_OK;
}

static dg_status dynamic_mx_quant_reference(const dg_run *run)
{
    dg_quantisation quantisation = describe(run, &dg_quantize_reference);
    return dg_quantise_rows(run, &quantisation);
}

static dg_status dynamic_mx_quant_tuned(const dg_run *run)
{
    dg_quantisation quantisation = describe(run, run->machine->kernels->quantize);
    return dg_quantise_rows(run, &quantisation);
}

static void build_rule(dg_sharding_rule *rule)
{
    int rank = rule->in[X].rank;
    bool counts_rows = dg_input(rule->node, GROUP_INDEX);

    dg_rule_pass_other_axes(rule, dg_axes_from(counts_rows ? 0 : rank - 1, rank));
}

static const dg_sharding_def sharding = {
    .summary = "ab -> a1, and the scales are sharded as the rows are. Each row is whole; with "
               "groups of rows, everything is.",
    .own_axes = "quantised",
    .build = build_rule,
};

const dg_op_def dg_op_dynamic_quant = {
    .name = "DynamicQuant",
    .domain = DG_DOMAIN_DOUGONG,
    .summary = "Quantises each row with a scale of its own",
    .since_opset = 1,
    .inputs = DG_PORTS({"x", DG_TYPES_AS_FLOAT32},
                       {"smooth_scales", DG_TYPES_AS_FLOAT32, .flags = DG_OPTIONAL},
                       {"group_index", DG_TYPE(DG_INT32), .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"y", DG_TYPES_ROW_QUANT}, {"scale", DG_TYPE(DG_FLOAT32)}),
    .attrs = DG_ATTRS({DG_INT("dst_type", 2)}),
    .sharding = &sharding,
    .infer = dynamic_quant_infer,
    .reference = dynamic_quant_reference,
    .tuned = dynamic_quant_tuned,
};

const dg_op_def dg_op_dynamic_quant_v2 = {
    .name = "DynamicQuantV2",
    .domain = DG_DOMAIN_DOUGONG,
    .summary = "Quantises each row with a scale and an offset of its own",
    .since_opset = 1,
    .inputs = DG_PORTS({"x", DG_TYPES_AS_FLOAT32},
                       {"smooth_scales", DG_TYPES_AS_FLOAT32, .flags = DG_OPTIONAL},
                       {"group_index", DG_TYPE(DG_INT32), .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"y", DG_TYPES_ROW_QUANT | DG_TYPE(DG_INT4)},
                        {"scale", DG_TYPE(DG_FLOAT32)}, {"offset", DG_TYPE(DG_FLOAT32)}),
    .attrs = DG_ATTRS({DG_INT("dst_type", 2)}, {DG_INT("is_symmetrical", 0)},
                      {DG_STRING("quant_mode", "pertoken")}, {DG_FLOAT("dst_type_max", 0)}),
    .sharding = &sharding,
    .infer = dynamic_quant_v2_infer,
    .reference = dynamic_quant_reference,
    .tuned = dynamic_quant_tuned,
};

const dg_op_def dg_op_dynamic_mx_quant = {
    .name = "DynamicMxQuant",
    .domain = DG_DOMAIN_DOUGONG,
    .summary = "Quantises each block of 32 elements with a power-of-two scale",
    .since_opset = 1,
    .inputs = DG_PORTS({"x", DG_TYPES_AS_FLOAT32}),
    .outputs = DG_PORTS({"y", DG_TYPES_MX}, {"mxscale", DG_TYPE(DG_FLOAT8_E8M0)}),
    .attrs = DG_ATTRS({DG_INT("axis", -1)}, {DG_STRING("round_mode", "rint")},
                      {DG_INT("dst_type", 40)}, {DG_INT("blocksize", 32)}),
    .sharding = &sharding,
    .infer = dynamic_mx_quant_infer,
    .reference = dynamic_mx_quant_reference,
    .tuned = dynamic_mx_quant_tuned,
};
