/* GatherBlockQuantized: Gather from a table of codes, dequantising only what is gathered. */
#include "ops/index/indexing.h"

#include "tensor/element.h"
#include "tensor/narrow.h"

#define INTEGER_CODES (DG_TYPES_NIBBLE_INT | DG_TYPE(DG_UINT8))
#define FLOAT_CODES (DG_TYPES_FP8 | DG_TYPE(DG_FLOAT4_E2M1))

enum { IN_SCALES = 2, IN_ZERO_POINTS, GRAIN_ELEMENTS = 4096, N_NIBBLES = 16 };

/* uint8 data holds 8 / bits codes a byte along its last axis, and so do its zero points. */
struct table {
    dg_type codes; /* with an element for each code */
    dg_type scales, zero_points;
    int gather_axis, block_axis;
    int64_t block_size, per_byte;
};

/* Code number `index` of 2, 4 or 8 bits, the earlier in the lower bits of a byte. */
static uint32_t load_bits(const void *data, int64_t index, int bits)
{
    return ((const uint8_t *)data)[index * bits >> 3] >> (index * bits & 7) & ((1U << bits) - 1);
}

/* Float codes may have one block along their axis, and share their scales along any other. */
static void describe_scales(const dg_infer *infer, struct table *table)
{
    const dg_type *given = infer->in[IN_SCALES].type;
    bool may_share =
        dg_dtype_in(table->codes.dtype, FLOAT_CODES) && given->rank == table->codes.rank;
    dg_dim length = table->codes.dims[table->block_axis];

    table->scales = table->codes;
    for (int axis = 0; may_share && axis < given->rank; axis++) {
        if (!dg_dims_provably_differ(given->dims[axis], 1))
            table->scales.dims[axis] = given->dims[axis];
    }
    table->scales.dims[table->block_axis] =
        table->block_size ? dg_dim_ceil_div(infer->symbols, length, table->block_size) : 1;
}

static dg_status describe(const dg_infer *infer, struct table *table)
{
    const dg_node *node = infer->node;
    dg_type *codes = &table->codes;
    int64_t bits = dg_attr_int(node, "bits");

    *codes = *infer->in[DG_DATA].type;
    table->block_size = dg_attr_int(node, "block_size");

    bool has_floats = dg_dtype_in(codes->dtype, FLOAT_CODES);
    if (!has_floats && bits != 2 && bits != 4 && bits != 8)
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED, "bits %" PRId64 " is not 2, 4 or 8", bits);
    if (table->block_size < (has_floats ? 0 : 1))
        return dg_infer_fail(infer, DG_ERR_VALUE, "block_size %" PRId64 " is not positive",
                             table->block_size);
    if (dg_resolve_axis(infer, dg_attr_int(node, "gather_axis"), codes->rank,
                        &table->gather_axis) != DG_OK ||
        dg_resolve_axis(infer, dg_attr_int(node, "quantize_axis"), codes->rank,
                        &table->block_axis) != DG_OK)
        return infer->err->status;

    int last = codes->rank - 1;
    table->per_byte = codes->dtype == DG_UINT8 ? 8 / bits : 1;
    if (table->per_byte > 1 && table->block_axis != last)
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED,
                             "quantize_axis %d is not supported: codes of %" PRId64
                             " bits in uint8 must be quantised along the last axis",
                             table->block_axis, bits);
    codes->dims[last] = dg_dim_mul(infer->symbols, codes->dims[last], table->per_byte);
    describe_scales(infer, table);
    table->zero_points = table->scales;
    table->zero_points.dims[last] =
        dg_dim_ceil_div(infer->symbols, table->scales.dims[last], table->per_byte);
    return DG_OK;
}

static dg_status infer_gather(const dg_infer *infer)
{
    const dg_type *indices = infer->in[DG_INDICES].type;
    dg_type *y = &infer->out[0].type;
    struct table table;

    y->dtype = infer->in[IN_SCALES].type->dtype;
    if (infer->in[DG_DATA].type->rank == DG_RANK_UNKNOWN || indices->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (describe(infer, &table) != DG_OK ||
        dg_require_shape(infer, IN_SCALES, table.scales.rank, table.scales.dims) != DG_OK ||
        dg_require_shape(infer, IN_ZERO_POINTS, table.zero_points.rank, table.zero_points.dims) !=
            DG_OK ||
        dg_check_rank_limit(infer, table.codes.rank - 1 + indices->rank) != DG_OK)
        return infer->err->status;
    y->rank = 0;
    dg_append_dims(y, &table.codes, 0, table.gather_axis);
    dg_append_dims(y, indices, 0, indices->rank);
    dg_append_dims(y, &table.codes, table.gather_axis + 1, table.codes.rank);
    return DG_OK;
}

/* A *line* of the output lies along the table's last axis. */
struct job {
    const dg_run *run;
    struct table table;
    dg_type gathered; /* the table's shape, with the indices in place of their axis */
    bool has_nibbles;
    float nibbles[N_NIBBLES]; /* what each stands for */
};

/* The table's position along an axis, for the output's; -1 for an index that is out of range. */
static int64_t source_of(const struct job *job, int axis, int64_t position)
{
    if (axis != job->table.gather_axis)
        return position;

    int64_t index = dg_index_at(job->run->in[DG_INDICES], position);
    int64_t extent = job->table.codes.dims[axis];
    return index >= -extent && index < extent ? dg_wrap_index(index, extent) : -1;
}

/* How many neighbours along an axis have one scale. */
static int64_t block_along(const struct table *table, int axis)
{
    if (table->scales.dims[axis] == 1)
        return table->codes.dims[axis];
    return axis == table->block_axis ? table->block_size : 1;
}

static float load_code(const struct table *table, const dg_tensor *tensor, int64_t index)
{
    if (table->per_byte > 1)
        return (float)load_bits(tensor->data, index, (int)(8 / table->per_byte));
    return (float)dg_load_double(tensor->type.dtype, tensor->data, index);
}

/* Codes of one block. Nibbles have few enough values to look up. */
static void dequantise(const struct job *job, int64_t from, int64_t to, int64_t count,
                       float zero_point, float scale)
{
    const dg_tensor *codes = job->run->in[DG_DATA], *y = job->run->out[0];
    int64_t done = 0;

    if (job->has_nibbles && y->type.dtype == DG_FLOAT32 && from % 2 == 0 && count > 1) {
        const uint8_t *pairs = (const uint8_t *)codes->data + from / 2;
        float values[N_NIBBLES], *out = (float *)y->data + to;

        for (int i = 0; i < N_NIBBLES; i++)
            values[i] = (job->nibbles[i] - zero_point) * scale;
        for (; done + 2 <= count; done += 2, pairs++) {
            out[done] = values[*pairs & 15];
            out[done + 1] = values[*pairs >> 4];
        }
    }
    for (; done < count; done++)
        dg_store_double(y->type.dtype, y->data, to + done,
                        (load_code(&job->table, codes, from + done) - zero_point) * scale);
}

/* An index that is out of range gives zeros. */
static void gather_line(const struct job *job, int64_t line)
{
    const struct table *table = &job->table;
    const dg_tensor *const *in = job->run->in, *y = job->run->out[0];
    int last = table->codes.rank - 1;
    int64_t code_line = 0, scale_line = 0, length = job->gathered.dims[last];
    bool is_outside = false;
    float zero_point = table->codes.dtype == DG_UINT8 ? (float)(1 << (8 / table->per_byte - 1)) : 0;

    for (int axis = 0; axis < last && !is_outside; axis++) {
        int64_t inner = dg_type_count_axes(&job->gathered, axis + 1, last);
        int64_t source = source_of(job, axis, line / inner % job->gathered.dims[axis]);
        is_outside = source < 0;
        code_line = code_line * table->codes.dims[axis] + source;
        scale_line = scale_line * table->scales.dims[axis] +
                     (is_outside ? 0 : source / block_along(table, axis));
    }

    int64_t block_size = block_along(table, last);
    int64_t first_zero_point = scale_line * table->zero_points.dims[last] * table->per_byte;
    for (int64_t i = 0, count; i < length; i += count) {
        int64_t source = source_of(job, last, i), block = source / block_size;

        count = table->gather_axis == last ? 1 : dg_min(block_size, length - i);
        if (is_outside || source < 0) {
            memset((char *)y->data + dg_dtype_bytes(y->type.dtype, line * length + i), 0,
                   dg_dtype_bytes(y->type.dtype, count));
            continue;
        }
        float scale = (float)dg_load_double(y->type.dtype, in[IN_SCALES]->data,
                                            scale_line * table->scales.dims[last] + block);
        if (in[IN_ZERO_POINTS])
            zero_point = load_code(table, in[IN_ZERO_POINTS], first_zero_point + block);
        dequantise(job, code_line * table->codes.dims[last] + source, line * length + i, count,
                   zero_point, scale);
    }
}

static void gather_lines(void *context, int64_t begin, int64_t end, int worker)
{
    (void)worker;
    for (int64_t line = begin; line < end; line++)
        gather_line(context, line);
}

static dg_status gather_reference(const dg_run *run)
{
    const dg_operand in[] = {
        [DG_DATA] = {&run->in[DG_DATA]->type}, [IN_SCALES] = {&run->in[IN_SCALES]->type}};
    const dg_tensor *indices = run->in[DG_INDICES];
    struct job job = {run};

    if (describe(&(dg_infer){run->node, .in = in, .err = run->err}, &job.table) != DG_OK)
        return run->err->status;

    int axis = job.table.gather_axis, last = job.table.codes.rank - 1;
    uint8_t all_nibbles[] = {0x10, 0x32, 0x54, 0x76, 0x98, 0xba, 0xdc, 0xfe};
    job.has_nibbles = dg_dtype_bits(job.table.codes.dtype) == 4 * job.table.per_byte;
    for (int i = 0; job.has_nibbles && i < N_NIBBLES; i++)
        job.nibbles[i] = load_code(&job.table, &(dg_tensor){job.table.codes, all_nibbles}, i);
    job.gathered = job.table.codes;
    job.gathered.dims[axis] = dg_type_count(&indices->type);
    dg_parallel_ranges(&run->machine->team, dg_type_count_axes(&job.gathered, 0, last),
                       dg_ceil_div(GRAIN_ELEMENTS, job.gathered.dims[last]), gather_lines, &job);
    return DG_OK;
}

/* Only what is gathered is read. */
static void count_gathered(const dg_run *run, dg_work *work)
{
    work->bytes =
        (double)dg_type_bytes(&run->out[0]->type) + (double)dg_type_count(&run->out[0]->type);
}

/* ---- Sharding ---- */

static int axis_of(const dg_node *node, const char *name)
{
    return dg_wrap_axis(dg_attr_int(node, name), dg_input(node, DG_DATA)->type.rank);
}

static void build_rule(dg_sharding_rule *rule)
{
    dg_rule_operand *data = &rule->in[DG_DATA];
    int axis = axis_of(rule->node, "gather_axis");

    dg_name_gathered_axes(rule, axis);
    for (int other = 0; other < data->rank; other++) {
        if (other != axis)
            dg_rule_pin(rule, data->letters[other]);
    }
    if (axis == axis_of(rule->node, "quantize_axis") || axis == data->rank - 1)
        return;
    for (int i = IN_SCALES; i < rule->node->n_inputs; i++) {
        if (rule->in[i].type && rule->in[i].type->dims[axis] != 1)
            rule->in[i].letters[axis] = 'v';
    }
    dg_rule_select(rule, 'v');
}

static void localise(dg_local_node *local)
{
    dg_localise_indices(local, axis_of(local->global, "gather_axis"), true);
}

static const dg_sharding_def sharding = {
    .summary = "vb,i,v1,v1 -> ib sum(v), with b whole. So is v, if it is quantised or packed.",
    .own_axes = "indexed",
    .build = build_rule,
    .depends_on = {"gather_axis", "quantize_axis"},
    .localise = localise,
};

const dg_op_def dg_op_gather_block_quantized = {
    .name = "GatherBlockQuantized",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "Gather from a table that is quantised in blocks",
    .since_opset = 1,
    .inputs =
        DG_PORTS({"data", INTEGER_CODES | FLOAT_CODES, 'T'}, {"indices", DG_TYPES_INDEX},
                 {"scales", DG_TYPES_AS_FLOAT32}, {"zero_points", INTEGER_CODES, 'T', DG_OPTIONAL}),
    .outputs = DG_PORTS({"output", DG_TYPES_AS_FLOAT32}),
    .attrs = DG_ATTRS({DG_INT("gather_axis", 0)}, {DG_INT("quantize_axis", 1)},
                      {DG_INT("block_size", 128)}, {DG_INT("bits", 4)}),
    .sharding = &sharding,
    .infer = infer_gather,
    .reference = gather_reference,
    .count_work = count_gathered,
};
