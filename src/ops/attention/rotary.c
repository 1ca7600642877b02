/* RotaryEmbedding, as ONNX and as ONNX Runtime define it. */
#include "ops/attention/rotary.h"

#include "kernels/move/convert.h"
#include "ops/movement.h"

enum { X };

/* The `variant`. */
struct form {
    int cos, positions; /* the inputs; the sines follow the cosines */
    /* A single position is the first token's, and without num_heads the angles fill a head. The
     * tables may be wide enough for a whole head even if only a part of it turns. */
    bool is_microsoft;
};

/* ---- For other operators too ---- */

dg_status dg_check_angle_tables(const dg_infer *infer, int cos, dg_dim depth)
{
    const dg_type *table = infer->in[cos].type;
    dg_type any = dg_type_of_rank(table->dtype, 2);

    if (dg_require_shape(infer, cos, any.rank, any.dims) != DG_OK)
        return infer->err->status;
    if (table->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (dg_dim_is_number(depth) && dg_dim_is_number(table->dims[1]) && table->dims[1] > depth / 2)
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "cos_cache has %" PRId64 " angles, for heads of depth %" PRId64,
                             table->dims[1], depth);
    return dg_require_shape(infer, cos + 1, table->rank, table->dims);
}

static const float *take_rows(const dg_run *run, const dg_tensor *table, const int64_t *positions,
                              int64_t tokens, int64_t pairs)
{
    dg_dtype dtype = table->type.dtype;
    int64_t n_consecutive = 0;

    while (n_consecutive < tokens && positions[n_consecutive] == positions[0] + n_consecutive)
        n_consecutive++;
    if (dtype == DG_FLOAT32 && tokens > 0 && n_consecutive == tokens)
        return (const float *)table->data + positions[0] * pairs;

    float *rows = dg_run_scratch(run, (size_t)(tokens * pairs) * sizeof *rows);
    for (int64_t i = 0; rows && pairs > 0 && i < tokens; i++) {
        size_t start = dg_dtype_bytes(dtype, positions[i] * pairs);
        dg_convert(run->machine->kernels, dtype, (const char *)table->data + start, DG_FLOAT32,
                   rows + i * pairs, pairs);
    }
    return rows;
}

dg_status dg_look_up_angles(const dg_run *run, int cos, const int64_t *positions, int64_t tokens,
                            dg_angles *angles)
{
    const dg_type *table = &run->in[cos]->type;
    int64_t limit = dg_type_count_axes(table, 0, table->rank - 1);

    if (!angles->pairs)
        angles->pairs = table->dims[table->rank - 1];
    for (int64_t i = 0; i < tokens; i++) {
        if (positions[i] < 0 || positions[i] >= limit)
            return dg_run_fail(run, DG_ERR_VALUE,
                               "position %" PRId64 " is out of range for the %" PRId64
                               " rows of cos_cache",
                               positions[i], limit);
    }
    angles->cos = take_rows(run, run->in[cos], positions, tokens, angles->pairs);
    angles->sin = take_rows(run, run->in[cos + 1], positions, tokens, angles->pairs);
    return angles->cos && angles->sin ? DG_OK : run->err->status;
}

void dg_rotate_heads(const dg_run *run, dg_heads to, dg_heads from, const dg_angles *angles,
                     bool tuned)
{
    int64_t angle_strides[] = {from.dims[DG_LENGTH] * angles->pairs, 0, angles->pairs};
    dg_rotary rotary = {
        .pairing = angles->pairing,
        .width = from.dims[DG_DEPTH],
        .pairs = angles->pairs,
        .x = from.data,
        .cos = angles->cos,
        .sin = angles->sin,
        .y = to.data,
        .rows.rank = DG_DEPTH,
    };

    for (int axis = 0; axis < DG_DEPTH; axis++)
        rotary.rows.axes[axis] = (dg_walk_axis){from.dims[axis],
                                                {[DG_ROTARY_X] = from.strides[axis],
                                                 [DG_ROTARY_Y] = to.strides[axis],
                                                 [DG_ROTARY_COS] = angle_strides[axis],
                                                 [DG_ROTARY_SIN] = angle_strides[axis]}};
    (tuned ? dg_rotary_run : dg_rotary_reference)(run->machine, &rotary);
}

/* ---- Inference ---- */

static bool counts_heads_by_angles(const dg_node *node)
{
    const struct form *form = node->op->variant;
    return form->is_microsoft && dg_attr_int(node, "num_heads") == 0 &&
           dg_attr_int(node, "rotary_embedding_dim") == 0;
}

/* X at rank 4, as far as it is known. */
static dg_status infer_heads(const dg_infer *infer, dg_type *x)
{
    const struct form *form = infer->node->op->variant;
    const dg_type *cos = infer->in[form->cos].type;
    int64_t count;

    *x = *infer->in[X].type;
    if (x->rank == DG_HEAD_RANK)
        return DG_OK;
    if (x->rank != 3 || !counts_heads_by_angles(infer->node)) {
        if (dg_read_head_count(infer, "num_heads", &count) != DG_OK)
            return infer->err->status;
        return dg_infer_split_heads(infer, X, count, x);
    }

    dg_dim width = x->dims[2];
    dg_dim depth = cos->rank == 2 ? dg_dim_mul(infer->symbols, cos->dims[1], 2) : DG_DIM_UNKNOWN;
    if (dg_dim_is_number(depth) && dg_dim_is_number(width) && (depth == 0 || width % depth != 0))
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "a width of %" PRId64 " does not divide into heads of depth %" PRId64,
                             width, depth);
    *x = (dg_type){x->dtype, DG_HEAD_RANK, {x->dims[0], DG_DIM_UNKNOWN, x->dims[1], depth}};
    return DG_OK;
}

static dg_status infer_pairs(const dg_infer *infer, dg_dim depth, dg_dim *pairs)
{
    dg_dim turned = dg_attr_int(infer->node, "rotary_embedding_dim");

    if (turned < 0)
        return dg_refuse_attr(infer, "rotary_embedding_dim", "at least 0");
    turned = turned ? turned : depth;
    if (dg_dim_is_number(turned) &&
        (turned % 2 != 0 || (dg_dim_is_number(depth) && turned > depth)))
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "cannot rotate %" PRId64 " elements of a head of %s in pairs", turned,
                             dg_dim_text(infer->symbols, depth).text);
    *pairs = dg_dim_div(infer->symbols, turned, 2);
    return DG_OK;
}

static bool is_single_position(const dg_type *positions)
{
    return positions->rank == 0 || positions->rank == 1;
}

/* The angles or their positions may be the same for the whole batch. */
static dg_dim batch_of(const dg_type *operand, dg_dim batch)
{
    return operand->rank > 0 && operand->dims[0] == 1 ? 1 : batch;
}

static dg_status check_angles(const dg_infer *infer, const dg_type *x, dg_dim pairs)
{
    const struct form *form = infer->node->op->variant;
    const dg_type *positions = infer->in[form->positions].type, *cos = infer->in[form->cos].type;
    dg_dim batch = batch_of(positions ? positions : cos, x->dims[DG_BATCH]);
    dg_dim per_token[] = {batch, x->dims[DG_LENGTH], pairs};
    dg_dim table[] = {DG_DIM_UNKNOWN, pairs};
    dg_dim half_head = dg_dim_div(infer->symbols, x->dims[DG_DEPTH], 2);

    if (!positions) {
        if (dg_require_shape(infer, form->cos, 3, per_token) != DG_OK)
            return infer->err->status;
        return dg_require_shape(infer, form->cos + 1, 3, per_token);
    }
    if (form->is_microsoft && cos->rank == 2 && !dg_dims_provably_differ(cos->dims[1], half_head))
        table[1] = half_head;
    if (dg_require_shape(infer, form->cos, 2, table) != DG_OK ||
        dg_check_angle_tables(infer, form->cos, x->dims[DG_DEPTH]) != DG_OK)
        return infer->err->status;
    if (form->is_microsoft && is_single_position(positions))
        return dg_check_one_element(infer, form->positions);
    return dg_require_shape(infer, form->positions, 2, per_token);
}

static dg_status rotary_infer(const dg_infer *infer)
{
    dg_type x;
    dg_dim pairs = DG_DIM_UNKNOWN;

    if (infer->in[X].type->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (infer_heads(infer, &x) != DG_OK || infer_pairs(infer, x.dims[DG_DEPTH], &pairs) != DG_OK ||
        check_angles(infer, &x, pairs) != DG_OK)
        return infer->err->status;
    return dg_infer_like_input(infer);
}

/* ---- Execution ---- */

/* Each token's row in the tables. Tables with a row for each token count as [tokens, pairs]. */
static const int64_t *list_positions(const dg_run *run, int64_t tokens, int64_t length)
{
    const struct form *form = run->node->op->variant;
    const dg_tensor *given = run->in[form->positions];
    const dg_type *source = given ? &given->type : &run->in[form->cos]->type;
    const int64_t *ids = given ? given->data : NULL;
    int64_t period = is_single_position(source) ? length : source->dims[0] * length;
    int64_t *positions = dg_run_scratch(run, (size_t)tokens * sizeof *positions);

    for (int64_t i = 0; positions && i < tokens; i++) {
        if (ids && is_single_position(source))
            positions[i] = dg_min(ids[0], INT64_MAX - length) + i % period;
        else
            positions[i] = ids ? ids[i % period] : i % period;
    }
    return positions;
}

static dg_status compute(const dg_run *run, bool tuned)
{
    const struct form *form = run->node->op->variant;
    dg_angles angles = {
        .pairs = dg_attr_int(run->node, "rotary_embedding_dim") / 2,
        .pairing = dg_attr_int(run->node, "interleaved") ? DG_PAIR_NEIGHBOURS : DG_PAIR_HALVES,
    };
    int64_t count = dg_attr_int(run->node, "num_heads");

    if (counts_heads_by_angles(run->node))
        count = run->in[X]->type.dims[2] / (2 * run->in[form->cos]->type.dims[1]);

    dg_heads x = dg_heads_of(run->in[X], count);
    int64_t tokens = x.dims[DG_BATCH] * x.dims[DG_LENGTH];
    const int64_t *positions = list_positions(run, tokens, x.dims[DG_LENGTH]);
    if (!positions || dg_look_up_angles(run, form->cos, positions, tokens, &angles) != DG_OK)
        return run->err->status;
    dg_rotate_heads(run, dg_heads_of(run->out[0], count), x, &angles, tuned);
    return DG_OK;
}

static dg_status rotary_reference(const dg_run *run)
{
    return dg_run_in_float32(run, ~DG_INPUT_BIT(X), compute, false);
}

static dg_status rotary_tuned(const dg_run *run)
{
    return dg_run_in_float32(run, ~DG_INPUT_BIT(X), compute, true);
}

/* ---- Sharding ---- */

static void build_rule(dg_sharding_rule *rule)
{
    const dg_node *node = rule->node;
    const struct form *form = node->op->variant;
    bool has_positions = dg_input(node, form->positions) != NULL;

    dg_name_heads(&rule->in[X], "");
    dg_name_heads(rule->out, "");
    if (rule->in[X].rank == 3 && counts_heads_by_angles(node))
        dg_rule_pin(rule, 'h');
    else if (rule->in[X].rank == 3)
        dg_rule_factor(rule, 'h')->must_divide[0] = dg_attr_int(node, "num_heads");

    for (int i = X + 1; i < node->n_inputs; i++) {
        if (has_positions ? i == form->positions && rule->in[i].rank == 2 : rule->in[i].rank == 3)
            dg_rule_broadcast(rule, &rule->in[i], 1, rule->out, 1);
    }
}

static void localise(dg_local_node *local)
{
    dg_localise_head_count(local, "num_heads");
}

static const dg_sharding_def sharding = {
    .summary = "bh11,b11,b11 -> bh11. Tables that are read by position are whole.",
    .build = build_rule,
    .depends_on = {"num_heads"},
    .localise = localise,
};

const dg_op_def dg_op_rotary_embedding = {
    .name = "RotaryEmbedding",
    .summary = "Rotates pairs of each head's elements by the angles of its position",
    .since_opset = 23,
    .inputs = DG_PORTS({"X", DG_TYPES_AS_FLOAT32, 'T'}, {"cos_cache", DG_TYPES_AS_FLOAT32, 'T'},
                       {"sin_cache", DG_TYPES_AS_FLOAT32, 'T'},
                       {"position_ids", DG_TYPE(DG_INT64), .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"Y", DG_TYPES_AS_FLOAT32}),
    .attrs = DG_ATTRS({DG_INT("interleaved", 0)}, {DG_INT("num_heads", 0)},
                      {DG_INT("rotary_embedding_dim", 0)}),
    .variant = &(const struct form){.cos = 1, .positions = 3},
    .sharding = &sharding,
    .infer = rotary_infer,
    .reference = rotary_reference,
    .tuned = rotary_tuned,
};

const dg_op_def dg_op_microsoft_rotary_embedding = {
    .name = "RotaryEmbedding",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "ONNX's RotaryEmbedding, with the positions before the tables",
    .since_opset = 1,
    .inputs =
        DG_PORTS({"input", DG_TYPES_AS_FLOAT32, 'T'}, {"position_ids", DG_TYPE(DG_INT64)},
                 {"cos_cache", DG_TYPES_AS_FLOAT32, 'T'}, {"sin_cache", DG_TYPES_AS_FLOAT32, 'T'}),
    .outputs = DG_PORTS({"output", DG_TYPES_AS_FLOAT32}),
    .attrs = DG_ATTRS({DG_INT("interleaved", 0)}, {DG_INT("num_heads", 0)},
                      {DG_INT("rotary_embedding_dim", 0)},
                      /* These two change nothing in ONNX Runtime. */
                      {DG_INT("is_packed_batching", 0)}, {DG_FLOAT("scale", 1)}),
    .variant = &(const struct form){.cos = 2, .positions = 1, .is_microsoft = true},
    .sharding = &sharding,
    .infer = rotary_infer,
    .reference = rotary_reference,
    .tuned = rotary_tuned,
};
