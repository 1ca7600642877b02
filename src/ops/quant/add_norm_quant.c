/* AddRmsNormDynamicQuantV2 and MultiAddRmsNormDynamicQuant: a residual sum, its RMS norm, and one
 * or two quantised copies of that.
 *
 * They round wherever the Adds, AddRmsNorm and DynamicQuant that they stand for do, so fusing
 * changes no bit. CANN's kernels stay in float32, and their codes may differ by one. */
#include "kernels/move/convert.h"
#include "ops/cann.h"
#include "ops/norm/norm.h"
#include "ops/quant/dynamic_quant.h"

#define F32 DG_TYPE(DG_FLOAT32)
#define HALF DG_TYPES_HALF

enum { NO_PORT = -1, N_QUANTISED = 2, MAX_ADDENDS = 5 };

/* The `variant`: where each operand is. The codes are outputs 0 and 1. */
struct ports {
    int x1, x2, gamma, first_smoothing, beta;
    int sum, normed, widened, first_scale;
};

static bool has_many_addends(const dg_node *node)
{
    return node->op == &dg_op_multi_add_rms_norm_dynamic_quant;
}

/* One past the last of the inputs that x1 stands for. */
static int end_of_x1(const dg_node *node)
{
    return has_many_addends(node) ? node->n_inputs : 1;
}

/* ---- Inference ---- */

static dg_status check_shapes(const dg_infer *infer, const struct ports *ports, const dg_type *x)
{
    const int rows[] = {ports->gamma, ports->first_smoothing, ports->first_smoothing + 1,
                        ports->beta};

    for (int i = ports->x1; i < end_of_x1(infer->node); i++) {
        if (dg_shapes_provably_differ(infer->in[i].type, x))
            return dg_infer_fail(infer, DG_ERR_SHAPE, "x1 has shape %s, but x2 has shape %s",
                                 dg_shape_text(infer->symbols, infer->in[i].type).text,
                                 dg_shape_text(infer->symbols, x).text);
    }
    for (size_t i = 0; x->rank > 0 && i < DG_COUNT(rows); i++) {
        if (rows[i] != NO_PORT &&
            dg_require_shape(infer, rows[i], 1, &x->dims[x->rank - 1]) != DG_OK)
            return infer->err->status;
    }
    return DG_OK;
}

static dg_status add_norm_quant_infer(const dg_infer *infer)
{
    const struct ports *ports = infer->node->op->variant;
    const dg_type *x = infer->in[ports->x2].type;
    int n_addends = end_of_x1(infer->node) - ports->x1;
    dg_dtype codes = DG_INT8;

    if (x->rank == 0)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "x2 is a scalar, but must have rows");
    if (n_addends > MAX_ADDENDS)
        return dg_infer_fail(infer, DG_ERR_MODEL, "x1 has %d tensors, but may have at most %d",
                             n_addends, MAX_ADDENDS);
    if (!has_many_addends(infer->node) &&
        dg_read_cann_dtype(infer, "dst_type", DG_TYPES_ROW_QUANT, &codes) != DG_OK)
        return infer->err->status;

    infer->out[ports->sum].type = infer->out[ports->normed].type = *x;
    if (ports->widened != NO_PORT)
        infer->out[ports->widened].type = dg_type_make(DG_FLOAT32, x->rank, x->dims);
    for (int i = 0; i < N_QUANTISED; i++) {
        infer->out[i].type = dg_type_make(codes, x->rank, x->dims);
        infer->out[ports->first_scale + i].type = dg_type_of_row_scales(x);
    }
    return check_shapes(infer, ports, x);
}

/* ---- Execution. A function that gives a tensor gives NULL if scratch memory is short. ---- */

/* `given` if it is not NULL, or else `spare` with room for a tensor of this type. */
static dg_tensor *or_scratch(const dg_run *run, dg_tensor *given, dg_type type, dg_tensor *spare)
{
    if (given)
        return given;
    *spare = (dg_tensor){type, dg_run_scratch(run, dg_type_bytes(&type))};
    return spare->data ? spare : NULL;
}

struct summing {
    const dg_run *run;
    int first, end; /* the inputs */
    const dg_tensor *sum;
};

static void add_chunks(void *context, int64_t begin, int64_t end, int worker)
{
    enum { CHUNK = 1024 };
    const struct summing *job = context;
    const dg_kernels *kernels = job->run->machine->kernels;
    dg_dtype dtype = job->sum->type.dtype;
    float sums[CHUNK], addends[CHUNK];

    (void)worker;
    for (int64_t at = begin; at < end; at += CHUNK) {
        int64_t count = dg_min(CHUNK, end - at);
        const uint16_t *so_far = (const uint16_t *)job->run->in[job->first]->data + at;
        uint16_t *rounded = (uint16_t *)job->sum->data + at;

        for (int input = job->first + 1; input < job->end; input++, so_far = rounded) {
            dg_convert(kernels, dtype, so_far, DG_FLOAT32, sums, count);
            dg_convert(kernels, dtype, (const uint16_t *)job->run->in[input]->data + at, DG_FLOAT32,
                       addends, count);
            for (int64_t i = 0; i < count; i++)
                sums[i] += addends[i];
            dg_convert(kernels, DG_FLOAT32, sums, dtype, rounded, count);
        }
    }
}

static const dg_tensor *sum_of_x1(const dg_run *run, int first, dg_tensor *spare)
{
    enum { GRAIN = 16384 };
    const dg_type *type = &run->in[first]->type;
    struct summing job = {run, first, end_of_x1(run->node)};

    if (job.end == first + 1)
        return run->in[first];
    job.sum = or_scratch(run, NULL, *type, spare);
    if (job.sum)
        dg_parallel_ranges(&run->machine->team, dg_type_count(type), GRAIN, add_chunks, &job);
    return job.sum;
}

static dg_status quantise_copy(const dg_run *run, int index, dg_quantisation q)
{
    const struct ports *ports = run->node->op->variant;
    const dg_type *x = &q.x->type;
    dg_tensor *codes = run->out[index], *scales = run->out[ports->first_scale + index];
    dg_tensor spares[2];

    if (!codes && !scales)
        return DG_OK;
    codes = or_scratch(run, codes, dg_type_make(q.dtype, x->rank, x->dims), &spares[0]);
    scales = or_scratch(run, scales, dg_type_of_row_scales(x), &spares[1]);
    if (!codes || !scales ||
        dg_input_as_float32(run, ports->first_smoothing + index, &q.smoothing) != DG_OK)
        return run->err->status;
    q.y = codes->data;
    q.scales = scales->data;
    return dg_quantise_rows(run, &q);
}

static dg_status compute(const dg_run *run, bool use_reference)
{
    const struct ports *ports = run->node->op->variant;
    const dg_type *type = &run->in[ports->x2]->type;
    dg_tensor *widened = ports->widened == NO_PORT ? NULL : run->out[ports->widened];
    dg_tensor spares[3];
    dg_norm norm = {.axis = type->rank - 1,
                    .epsilon = dg_attr_float(run->node, "epsilon"),
                    .x1 = sum_of_x1(run, ports->x1, &spares[0]),
                    .x2 = run->in[ports->x2],
                    .gamma = run->in[ports->gamma],
                    .y = or_scratch(run, run->out[ports->normed], *type, &spares[1]),
                    .sum = run->out[ports->sum]};

    if (!norm.x1 || !norm.y || dg_compute_norm(run, &norm, use_reference) != DG_OK)
        return run->err->status;
    if (widened)
        dg_convert_parallel(run->machine, type->dtype, norm.y->data, DG_FLOAT32, widened->data,
                            dg_type_count(type));

    /* Only what is quantised has beta in it. */
    if (ports->beta != NO_PORT && (norm.beta = run->in[ports->beta])) {
        norm.y =
            or_scratch(run, NULL, dg_type_make(DG_FLOAT32, type->rank, type->dims), &spares[2]);
        if (!norm.y || dg_compute_norm(run, &norm, use_reference) != DG_OK)
            return run->err->status;
    }

    dg_quantisation q = {use_reference ? &dg_quantize_reference : run->machine->kernels->quantize,
                         norm.y, run->out[0]->type.dtype};
    return quantise_copy(run, 0, q) != DG_OK ? run->err->status : quantise_copy(run, 1, q);
}

static dg_status add_norm_quant_reference(const dg_run *run)
{
    return compute(run, true);
}

static dg_status add_norm_quant_tuned(const dg_run *run)
{
    return compute(run, false);
}

/* ---- Definitions ---- */

static void build_rule(dg_sharding_rule *rule)
{
    const struct ports *ports = rule->node->op->variant;

    dg_rule_pass_other_axes(rule, 1U << (rule->in->rank - 1));
    dg_name_axes(&rule->in[ports->x2], 0);
    for (int i = ports->x1; i < end_of_x1(rule->node); i++)
        dg_name_axes(&rule->in[i], 0);
}

static const dg_sharding_def sharding = {
    .summary = "abc,abc,1 -> ab1, and the scales are sharded as the rows are. Each row is whole.",
    .own_axes = "normalised",
    .build = build_rule,
};

#define FAMILY(...)                                                       \
    .domain = DG_DOMAIN_DOUGONG, .since_opset = 1, .sharding = &sharding, \
    .infer = add_norm_quant_infer, .reference = add_norm_quant_reference, \
    .tuned = add_norm_quant_tuned, .variant = &(const struct ports)       \
    {                                                                     \
        __VA_ARGS__                                                       \
    }

/* Every output is written if it is read, whatever `output_mask` says. */
const dg_op_def dg_op_add_rms_norm_dynamic_quant_v2 = {
    .name = "AddRmsNormDynamicQuantV2",
    .summary =
        "AddRmsNorm that also gives its result in float32, and quantised per row once or twice",
    .inputs = DG_PORTS({"x1", HALF, 'T'}, {"x2", HALF, 'T'}, {"gamma", HALF, 'T'},
                       {"smooth_scale1", HALF, 'T', DG_OPTIONAL},
                       {"smooth_scale2", HALF, 'T', DG_OPTIONAL}, {"beta", HALF, 'T', DG_OPTIONAL}),
    .outputs =
        DG_PORTS({"y1", DG_TYPES_ROW_QUANT}, {"y2", DG_TYPES_ROW_QUANT, .flags = DG_OPTIONAL},
                 {"y3", F32, .flags = DG_OPTIONAL}, {"y4", HALF, .flags = DG_OPTIONAL},
                 {"x", HALF, .flags = DG_OPTIONAL}, {"scale1", F32, .flags = DG_OPTIONAL},
                 {"scale2", F32, .flags = DG_OPTIONAL}),
    .attrs = DG_ATTRS({DG_FLOAT("epsilon", 1e-6F)}, DG_LIST_ATTR("output_mask"),
                      {DG_INT("dst_type", 2)}),
    FAMILY(.x1 = 0, .x2 = 1, .gamma = 2, .first_smoothing = 3, .beta = 5, .widened = 2, .normed = 3,
           .sum = 4, .first_scale = 5),
};

/* CANN lists x1 first, but in ONNX only the last input may be a list. */
const dg_op_def dg_op_multi_add_rms_norm_dynamic_quant = {
    .name = "MultiAddRmsNormDynamicQuant",
    .summary = "The sum of up to six tensors, and its RMS norm, quantised per row once or twice",
    .inputs =
        DG_PORTS({"x2", HALF, 'T'}, {"gamma", HALF, 'T'}, {"smooth_scale1", HALF, 'T', DG_OPTIONAL},
                 {"smooth_scale2", HALF, 'T', DG_OPTIONAL}, {"x1", HALF, 'T', DG_VARIADIC}),
    .outputs =
        DG_PORTS({"y1", DG_TYPE(DG_INT8)}, {"y2", DG_TYPE(DG_INT8), .flags = DG_OPTIONAL},
                 {"x", HALF, .flags = DG_OPTIONAL}, {"y", HALF, .flags = DG_OPTIONAL},
                 {"scale1", F32, .flags = DG_OPTIONAL}, {"scale2", F32, .flags = DG_OPTIONAL}),
    .attrs = DG_ATTRS({DG_FLOAT("epsilon", 1e-6F)}),
    FAMILY(.x2 = 0, .gamma = 1, .first_smoothing = 2, .x1 = 4, .beta = NO_PORT, .sum = 2,
           .normed = 3, .widened = NO_PORT, .first_scale = 4),
};
