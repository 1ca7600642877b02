/* CANN's quantising with given scales, and its operators that quantise into a KV cache:
 * AscendQuantV2, QuantUpdateScatter and DynamicQuantUpdateScatterV2. */
#include "kernels/move/convert.h"
#include "ops/cann.h"
#include "ops/index/tensor_scatter.h"
#include "ops/quant/dynamic_quant.h"

#include <math.h>

#define F32 DG_TYPE(DG_FLOAT32)
#define INT4 DG_TYPE(DG_INT4)

/* ---- Quantising with given scales ---- */

enum { CHUNK = 1024 }; /* even, so that no two threads write to one byte */

struct job {
    const dg_kernels *kernels;
    const dg_tensor *x, *y;
    const float *scales, *offsets; /* the second may be NULL */
    int64_t n_scales, inner;       /* x is [...][n_scales][inner] */
    int power;                     /* of the scale: -1, 1 or 2 */
    float (*round)(float);         /* for integer codes */
};

static void quantise_chunks(void *context, int64_t begin, int64_t end, int worker)
{
    const struct job *job = context;
    dg_dtype dtype = job->x->type.dtype;
    float values[CHUNK];

    (void)worker;
    for (int64_t first = begin; first < end; first += CHUNK) {
        int64_t count = dg_min(CHUNK, end - first);

        dg_convert(job->kernels, dtype, (const char *)job->x->data + dg_dtype_bytes(dtype, first),
                   DG_FLOAT32, values, count);
        for (int64_t i = 0; i < count; i++) {
            int64_t entry = (first + i) / job->inner % job->n_scales;
            float scale = job->scales[entry];
            float value = job->power < 0 ? values[i] / scale
                                         : values[i] * (job->power == 2 ? scale * scale : scale);
            dg_store_code(job->y->type.dtype, job->y->data, first + i,
                          job->offsets ? value + job->offsets[entry] : value, job->round);
        }
    }
}

/* The inputs from `x` on are the data, its scales and their offsets. */
static dg_status quantise(const dg_run *run, int x, int axis, struct job job)
{
    const dg_type *type = &run->in[x]->type;

    job.kernels = run->machine->kernels;
    job.x = run->in[x];
    job.n_scales = dg_type_count(&run->in[x + 1]->type);
    job.inner = dg_type_count_axes(type, axis + 1, type->rank);
    if (dg_input_as_float32(run, x + 1, &job.scales) != DG_OK ||
        dg_input_as_float32(run, x + 2, &job.offsets) != DG_OK)
        return run->err->status;
    dg_parallel_ranges(&run->machine->team, dg_type_count(type), CHUNK, quantise_chunks, &job);
    return DG_OK;
}

/* Likewise. There is one scale, or one for each position along the attribute's axis. */
static dg_status check_scales(const dg_infer *infer, int x, const char *axis_name)
{
    const dg_type *type = infer->in[x].type, *scale = infer->in[x + 1].type;
    int axis;

    if (type->rank == DG_RANK_UNKNOWN || scale->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (dg_resolve_axis(infer, dg_attr_int(infer->node, axis_name), type->rank, &axis) != DG_OK ||
        dg_require_shape(infer, x + 2, scale->rank, scale->dims) != DG_OK)
        return infer->err->status;

    dg_dim count = dg_dim_product(infer->symbols, scale->dims, scale->rank);
    if (count == 1 || !dg_dims_provably_differ(count, type->dims[axis]))
        return DG_OK;
    return dg_infer_fail(infer, DG_ERR_SHAPE,
                         "%s has %" PRId64 " elements, but axis %d of %s has %" PRId64,
                         infer->node->op->inputs[x + 1].name, count, axis,
                         infer->node->op->inputs[x].name, type->dims[axis]);
}

/* ---- AscendQuantV2 ---- */

static const char *const round_modes[] = {"round", "floor", "ceil", "trunc", NULL};
static float (*const roundings[])(float) = {rintf, floorf, ceilf, truncf};

static dg_status ascend_quant_infer(const dg_infer *infer)
{
    dg_type *y = &infer->out[0].type;

    *y = *infer->in[0].type;
    if (dg_read_cann_dtype(infer, "dst_type", DG_TYPES_ROW_QUANT | INT4, &y->dtype) != DG_OK ||
        dg_check_pairs_of_nibbles(infer, y) != DG_OK || check_scales(infer, 0, "axis") != DG_OK)
        return infer->err->status;
    return dg_dtype_in(y->dtype, DG_TYPE(DG_INT8) | INT4)
               ? dg_check_choice(infer, "round_mode", round_modes)
               : dg_require_default(infer, "round_mode");
}

static dg_status ascend_quant_reference(const dg_run *run)
{
    const dg_node *node = run->node;

    return quantise(
        run, 0, dg_wrap_axis(dg_attr_int(node, "axis"), run->in[0]->type.rank),
        (struct job){.y = run->out[0],
                     .power = dg_attr_int(node, "sqrt_mode") ? 2 : 1,
                     .round = roundings[dg_attr_choice(node, "round_mode", round_modes)]});
}

static const dg_sharding_def ascend_quant_sharding = {
    .summary = "abc,1,1 -> ab1. The axis of the scales is whole.",
    .own_axes = "scaled",
    .build = dg_build_axis_rule,
    .depends_on = {"axis"},
};

const dg_op_def dg_op_ascend_quant_v2 = {
    .name = "AscendQuantV2",
    .domain = DG_DOMAIN_DOUGONG,
    .summary = "Computes saturate(round(x * scale + offset)), per tensor or along an axis",
    .since_opset = 1,
    .inputs = DG_PORTS({"x", DG_TYPES_AS_FLOAT32}, {"scale", DG_TYPES_AS_FLOAT32},
                       {"offset", DG_TYPES_AS_FLOAT32, .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"y", DG_TYPES_ROW_QUANT | INT4}),
    .attrs = DG_ATTRS({DG_INT("sqrt_mode", 0)}, {DG_STRING("round_mode", "round")},
                      {DG_INT("dst_type", 2)}, {DG_INT("axis", -1)}),
    .sharding = &ascend_quant_sharding,
    .infer = ascend_quant_infer,
    .reference = ascend_quant_reference,
};

/* ---- QuantUpdateScatter ---- */

static dg_status quant_scatter_infer(const dg_infer *infer)
{
    const dg_type *cache = infer->in[DG_SCATTER_CACHE].type;
    /* Both are the dtype's own rounding to nearest. */
    const char *const modes[] = {cache->dtype == DG_HIFLOAT8 ? "round" : "rint", NULL};

    if (dg_infer_cache_scatter(infer) != DG_OK ||
        dg_check_choice(infer, "round_mode", modes) != DG_OK)
        return infer->err->status;
    if (cache->rank > 0 &&
        dg_wrap_axis(dg_attr_int(infer->node, "quant_axis"), cache->rank) != cache->rank - 1)
        return dg_refuse_attr(infer, "quant_axis", "the last axis");
    return check_scales(infer, DG_SCATTER_UPDATE, "quant_axis");
}

static dg_status quant_scatter_reference(const dg_run *run)
{
    const dg_tensor *past = run->in[DG_SCATTER_CACHE];
    dg_tensor codes = {run->in[DG_SCATTER_UPDATE]->type};
    struct job job = {
        .y = &codes, .power = dg_attr_int(run->node, "reciprocal_scale") ? 1 : -1, .round = rintf};

    codes.type.dtype = past->type.dtype;
    codes.data = dg_run_scratch(run, dg_type_bytes(&codes.type));
    if (!codes.data || quantise(run, DG_SCATTER_UPDATE, codes.type.rank - 1, job) != DG_OK)
        return run->err->status;
    return dg_scatter_tokens(run, past, run->in[DG_SCATTER_INDICES], &codes,
                             dg_wrap_axis(dg_attr_int(run->node, "axis"), codes.type.rank),
                             run->out[0]);
}

static void build_quant_scatter_rule(dg_sharding_rule *rule)
{
    dg_build_cache_scatter_rule(rule);
    dg_rule_pin(rule, rule->in->letters[rule->in->rank - 1]);
}

static const dg_sharding_def quant_scatter_sharding = {
    .summary =
        "abcd,a,ab1d,1,1 -> ab1d, as for Scatter. The last axis, of the scales, is whole too.",
    .own_axes = "written",
    .build = build_quant_scatter_rule,
    .depends_on = {"axis"},
};

const dg_op_def dg_op_quant_update_scatter = {
    .name = "QuantUpdateScatter",
    .domain = DG_DOMAIN_DOUGONG,
    .summary = "Quantises updates with given scales, and writes them into a cache as Scatter does",
    .since_opset = 1,
    .inputs = DG_PORTS(
        {"var", DG_TYPES_ROW_QUANT}, {"indices", DG_TYPES_INDEX}, {"updates", DG_TYPES_HALF},
        {"quant_scales", F32 | DG_TYPE(DG_BFLOAT16)},
        {"quant_zero_points", DG_TYPE(DG_BFLOAT16) | DG_TYPE(DG_INT32), .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"y", DG_TYPES_ROW_QUANT, .flags = DG_MAY_REUSE_0}),
    .attrs =
        DG_ATTRS({DG_STRING("reduce", "update")}, {DG_INT("axis", -2)}, {DG_INT("quant_axis", -1)},
                 {DG_INT("reciprocal_scale", 0)}, {DG_STRING("round_mode", "rint")}),
    .sharding = &quant_scatter_sharding,
    .infer = quant_scatter_infer,
    .reference = quant_scatter_reference,
    .count_work = dg_count_cache_update,
};

/* ---- DynamicQuantUpdateScatterV2 ---- */

/* Each cache is an input, and the output of the same order. */
enum { TOKENS, POSITIONS, CODE_CACHE, SCALE_CACHE, OFFSET_CACHE, N_CACHES = 3 };

static dg_status dynamic_scatter_infer(const dg_infer *infer)
{
    const dg_type *x = infer->in[TOKENS].type, *cache = infer->in[CODE_CACHE].type;
    dg_dim batch = x->rank == 3 ? x->dims[0] : DG_DIM_UNKNOWN;
    dg_dim width = x->rank == 3 ? x->dims[2] : DG_DIM_UNKNOWN;
    dg_dim length = cache->rank == 4 ? cache->dims[1] : DG_DIM_UNKNOWN;
    const dg_dim terms[] = {1, batch, length};

    infer->out[0].type = dg_type_make(DG_INT4, 3, (dg_dim[]){batch, length, width});
    infer->out[1].type = infer->out[2].type = dg_type_make(DG_FLOAT32, 3, terms);
    if (dg_require_shape(infer, TOKENS, 3, (dg_dim[]){batch, 1, width}) ||
        dg_require_shape(infer, POSITIONS, 1, &batch) ||
        dg_require_shape(infer, CODE_CACHE, 4, (dg_dim[]){batch, length, 1, width}) ||
        dg_require_shape(infer, SCALE_CACHE, 2, terms + 1) ||
        dg_require_shape(infer, OFFSET_CACHE, 2, terms + 1))
        return infer->err->status;
    return dg_check_pairs_of_nibbles(infer, &infer->out[0].type);
}

/* All three are copied as [batch][tokens][bytes]. */
static dg_status write_cache(const dg_run *run, int index, void *update, int64_t bytes)
{
    const dg_tensor *past = run->in[CODE_CACHE + index];
    dg_type cache =
        dg_type_make(DG_UINT8, 3, (dg_dim[]){past->type.dims[0], past->type.dims[1], bytes});
    dg_type token = cache;

    token.dims[1] = 1;
    return dg_scatter_tokens(run, &(dg_tensor){cache, past->data}, run->in[POSITIONS],
                             &(dg_tensor){token, update}, 1,
                             &(dg_tensor){cache, run->out[index]->data});
}

static dg_status dynamic_scatter_reference(const dg_run *run)
{
    const dg_tensor *x = run->in[TOKENS];
    const int64_t batch = x->type.dims[0];
    const int64_t bytes[N_CACHES] = {x->type.dims[2] / 2, sizeof(float), sizeof(float)};
    void *updates[N_CACHES];

    for (int i = 0; i < N_CACHES; i++) {
        if (!(updates[i] = dg_run_scratch_matrix(run, batch, (size_t)bytes[i])))
            return run->err->status;
    }

    dg_quantisation q = {
        .x = x, .dtype = DG_INT4, .y = updates[0], .scales = updates[1], .offsets = updates[2]};
    if (dg_quantise_rows(run, &q) != DG_OK)
        return run->err->status;
    for (int64_t row = 0; row < batch; row++)
        q.offsets[row] = -q.offsets[row]; /* so that a value is (code + offset) * scale */
    for (int i = 0; i < N_CACHES; i++) {
        if (write_cache(run, i, updates[i], bytes[i]) != DG_OK)
            return run->err->status;
    }
    return DG_OK;
}

static void build_dynamic_scatter_rule(dg_sharding_rule *rule)
{
    for (int i = 0; i <= OFFSET_CACHE; i++)
        dg_spell_axes(&rule->in[i], 0, "a");
    for (int i = 0; i < N_CACHES; i++)
        dg_spell_axes(&rule->out[i], i > 0, "a");
}

static const dg_sharding_def dynamic_scatter_sharding = {
    .summary = "a11,a,a111,a1,a1 -> a11,1a1,1a1. Only the batch is sharded.",
    .build = build_dynamic_scatter_rule,
};

const dg_op_def dg_op_dynamic_quant_update_scatter_v2 = {
    .name = "DynamicQuantUpdateScatterV2",
    .domain = DG_DOMAIN_DOUGONG,
    .summary =
        "Quantises one token of each sequence to int4, and caches its values, scale and offset",
    .since_opset = 1,
    .inputs = DG_PORTS({"x", DG_TYPES_HALF}, {"indices", DG_TYPE(DG_INT32)}, {"var", INT4},
                       {"var_scale", F32}, {"var_offset", F32}),
    .outputs = DG_PORTS({"y", INT4, .flags = DG_MAY_REUSE(CODE_CACHE)},
                        {"y_scale", F32, .flags = DG_MAY_REUSE(SCALE_CACHE)},
                        {"y_offset", F32, .flags = DG_MAY_REUSE(OFFSET_CACHE)}),
    .sharding = &dynamic_scatter_sharding,
    .infer = dynamic_scatter_infer,
    .reference = dynamic_scatter_reference,
};
