#include "ops/attention/heads.h"

#include "kernels/move/convert.h"
#include "kernels/move/copy.h"

#include <math.h>
#include <string.h>

enum { ROWS_PER_RANGE = 128 };

/* ---- Inference ---- */

dg_status dg_read_head_count(const dg_infer *infer, const char *name, int64_t *count)
{
    *count = dg_attr_int(infer->node, name);
    if (*count < 1 || *count > INT32_MAX)
        return dg_infer_fail(infer, DG_ERR_MODEL,
                             "an input of rank 3 needs a %s from 1 to %d, not %" PRId64, name,
                             INT32_MAX, *count);
    return DG_OK;
}

dg_status dg_infer_split_heads(const dg_infer *infer, int input, int64_t count, dg_type *split)
{
    const dg_type *given = infer->in[input].type;
    const char *name = infer->node->op->inputs[input].name;
    dg_type type = given->rank == DG_RANK_UNKNOWN ? dg_type_of_rank(given->dtype, 3) : *given;

    if (type.rank != 3)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "%s has shape %s, but must have rank 3", name,
                             dg_shape_text(infer->symbols, given).text);
    if (dg_dim_is_number(type.dims[2]) && type.dims[2] % count != 0)
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "the width of %s, %" PRId64 ", does not divide into %" PRId64 " heads",
                             name, type.dims[2], count);

    dg_dim depth = dg_dim_div(infer->symbols, type.dims[2], count);
    *split = (dg_type){type.dtype, DG_HEAD_RANK, {type.dims[0], count, type.dims[1], depth}};
    return DG_OK;
}

dg_status dg_check_head_groups(const dg_infer *infer, dg_dim query_heads, dg_dim key_heads)
{
    if (dg_dims_provably_differ(query_heads, key_heads) &&
        (key_heads == 0 || query_heads % key_heads != 0))
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "%" PRId64 " heads of queries do not divide among %" PRId64 " of keys",
                             query_heads, key_heads);
    return DG_OK;
}

dg_status dg_check_cache_dtype(const dg_infer *infer, int input, int like)
{
    const dg_port *ports = infer->node->op->inputs;
    const dg_type *given = infer->in[input].type;
    dg_dtype wanted = infer->in[like].type->dtype;

    if (!given || given->dtype == wanted || dg_dtype_in(given->dtype, DG_TYPES_8BIT_INT) ||
        wanted == DG_FLOAT32)
        return DG_OK;
    return dg_infer_fail(infer, DG_ERR_DTYPE, "%s is %s, but %s is %s", ports[input].name,
                         dg_dtype_name(given->dtype), ports[like].name, dg_dtype_name(wanted));
}

/* ---- Adding nodes ---- */

dg_value *dg_edit_count_tokens(dg_edit *edit, dg_value *input, dg_value *past)
{
    dg_value *count = dg_edit_add(
        edit, &(dg_node_spec){&dg_op_shape, {input}, {DG_INT("start", -2), DG_INT("end", -1)}});

    if (!past)
        return count;
    return dg_edit_add(
        edit, &(dg_node_spec){&dg_op_add, {dg_edit_count_tokens(edit, past, NULL), count}});
}

/* ---- Sharding ---- */

void dg_name_heads(dg_rule_operand *operand, const char *inner)
{
    int axis = operand->rank == 3 ? 2 : DG_HEADS;

    if (operand->rank < 3)
        return;
    operand->letters[DG_BATCH] = 'b';
    operand->letters[axis] = 'h';
    memcpy(operand->inner[axis], inner, strlen(inner) + 1);
}

void dg_name_scores(dg_sharding_rule *rule, dg_rule_operand *operand, dg_dim heads)
{
    dg_type type = {.rank = 2, .dims = {rule->in[0].type->dims[DG_BATCH], heads}};
    dg_rule_operand scores = {.type = &type, .rank = 2, .letters = "bh"};

    dg_rule_broadcast(rule, operand, operand->rank - 2, &scores, 2);
}

void dg_localise_head_count(dg_local_node *local, const char *name)
{
    const dg_attr *count = dg_find_attr(local->node, name);
    int rank = dg_input(local->global, 0)->type.rank;

    if (count && (rank == 2 || rank == 3))
        dg_edit_set_attr(
            local->edit, local->node,
            (dg_attr)DG_INT(name, count->i / local->part_of(local, 0, rank - 1).count));
}

/* ---- Float32 ---- */

dg_status dg_copy_as_float32(const dg_run *run, const dg_tensor *tensor, dg_tensor *copy)
{
    dg_tensor wide = {tensor->type};

    wide.type.dtype = DG_FLOAT32;
    wide.data = dg_run_scratch(run, dg_type_bytes(&wide.type));
    if (!wide.data)
        return run->err->status;
    if (tensor->data)
        dg_convert_parallel(run->machine, tensor->type.dtype, tensor->data, DG_FLOAT32, wide.data,
                            dg_type_count(&wide.type));
    *copy = wide;
    return DG_OK;
}

dg_status dg_additive_mask(const dg_run *run, const dg_tensor *mask, dg_tensor *addends)
{
    static const float meanings[] = {-INFINITY, 0};

    *addends = *mask;
    if (mask->type.dtype != DG_FLOAT32 && dg_copy_as_float32(run, mask, addends) != DG_OK)
        return run->err->status;

    float *elements = addends->data;
    int64_t count = mask->type.dtype == DG_BOOL ? dg_type_count(&mask->type) : 0;
    for (int64_t i = 0; i < count; i++)
        elements[i] = meanings[elements[i] != 0];
    return DG_OK;
}

static bool needs_widening(const dg_tensor *tensor, const dg_port *port)
{
    return tensor && !(port->flags & DG_STAYS_NARROW) &&
           dg_dtype_in(tensor->type.dtype, DG_TYPES_HALF);
}

dg_status dg_run_in_float32(const dg_run *run, unsigned spared, dg_float32_fn *compute, bool tuned)
{
    const dg_op_def *op = run->node->op;
    int n_outputs = dg_output_slots(run->node);
    dg_tensor wide_in[DG_MAX_PORTS], wide_out[DG_MAX_PORTS];
    const dg_tensor *in[DG_MAX_PORTS];
    dg_tensor *out[DG_MAX_PORTS];
    dg_run wide = *run;

    for (int i = 0; i < dg_input_slots(run->node); i++) {
        in[i] = needs_widening(run->in[i], &op->inputs[i]) && !(spared & DG_INPUT_BIT(i))
                    ? &wide_in[i]
                    : run->in[i];
        if (in[i] != run->in[i] && dg_copy_as_float32(run, run->in[i], &wide_in[i]) != DG_OK)
            return run->err->status;
    }
    for (int i = 0; i < n_outputs; i++) {
        out[i] = needs_widening(run->out[i], &op->outputs[i]) ? &wide_out[i] : run->out[i];
        if (out[i] != run->out[i] &&
            dg_copy_as_float32(run, &(dg_tensor){run->out[i]->type}, out[i]) != DG_OK)
            return run->err->status;
    }

    wide.in = in;
    wide.out = out;
    if (compute(&wide, tuned) != DG_OK)
        return run->err->status;
    for (int i = 0; i < n_outputs; i++) {
        if (out[i] != run->out[i])
            dg_convert_parallel(run->machine, DG_FLOAT32, out[i]->data, run->out[i]->type.dtype,
                                run->out[i]->data, dg_type_count(&out[i]->type));
    }
    return DG_OK;
}

/* ---- Views ---- */

dg_heads dg_heads_of(const dg_tensor *tensor, int64_t count)
{
    const dg_dim *dims = tensor->type.dims;
    int64_t strides[DG_MAX_RANK];

    dg_type_strides(&tensor->type, strides);
    if (tensor->type.rank == DG_HEAD_RANK)
        return (dg_heads){tensor->data,
                          tensor->type.dtype,
                          {dims[0], dims[1], dims[2], dims[3]},
                          {strides[0], strides[1], strides[2], 1}};

    int64_t depth = dims[2] / count;
    return (dg_heads){tensor->data,
                      tensor->type.dtype,
                      {dims[0], count, dims[1], depth},
                      {strides[0], depth, strides[1], 1}};
}

dg_heads dg_broadcast_heads(const dg_tensor *tensor)
{
    dg_walk walk = {.rank = DG_HEAD_RANK};
    dg_heads heads = {tensor->data, tensor->type.dtype};

    dg_walk_set_dense(&walk, 0, &tensor->type);
    for (int axis = 0; axis < DG_HEAD_RANK; axis++)
        heads.strides[axis] = walk.axes[axis].strides[0];
    return heads;
}

void *dg_row_of_heads(const dg_heads *heads, int64_t row)
{
    int64_t offset = 0;

    for (int axis = DG_LENGTH; axis >= 0; row /= heads->dims[axis--])
        offset += row % heads->dims[axis] * heads->strides[axis];
    return (char *)heads->data + dg_dtype_bytes(heads->dtype, offset);
}

dg_heads dg_slice_heads(dg_heads heads, int axis, int64_t first, int64_t count)
{
    if (heads.data)
        heads.data = (char *)heads.data + dg_dtype_bytes(heads.dtype, first * heads.strides[axis]);
    heads.dims[axis] = count;
    return heads;
}

dg_status dg_heads_to_write(const dg_run *run, const dg_tensor *output, dg_heads *heads)
{
    dg_tensor tensor = {dg_type_make(heads->dtype, DG_HEAD_RANK, heads->dims)};

    tensor.data = output ? output->data : dg_run_scratch(run, dg_type_bytes(&tensor.type));
    *heads = dg_heads_of(&tensor, 1);
    return output || tensor.data ? DG_OK : run->err->status;
}

struct conversion {
    const dg_kernels *kernels;
    dg_heads to, from;
};

static void convert_rows(void *context, int64_t begin, int64_t end, int worker)
{
    const struct conversion *job = context;

    (void)worker;
    for (int64_t row = begin; row < end; row++)
        dg_convert(job->kernels, job->from.dtype, dg_row_of_heads(&job->from, row), job->to.dtype,
                   dg_row_of_heads(&job->to, row), job->to.dims[DG_DEPTH]);
}

void dg_copy_heads(const dg_run *run, dg_heads to, dg_heads from)
{
    dg_copy copy = {to.dtype, to.data, from.data, .walk.rank = DG_HEAD_RANK};

    if (to.dtype != from.dtype) {
        dg_parallel_ranges(&run->machine->team, dg_count_rows(&to), ROWS_PER_RANGE, convert_rows,
                           &(struct conversion){run->machine->kernels, to, from});
        return;
    }
    for (int axis = 0; axis < DG_HEAD_RANK; axis++)
        copy.walk.axes[axis] = (dg_walk_axis){
            to.dims[axis], {[DG_COPY_TO] = to.strides[axis], [DG_COPY_FROM] = from.strides[axis]}};
    dg_copy_strided(&run->machine->team, &copy);
}

/* ---- Attention ---- */

static void set_operand(dg_attention *attention, int operand, void *data, const int64_t *strides)
{
    attention->axes[DG_BATCH].strides[operand] = strides[DG_BATCH];
    attention->axes[DG_HEADS].strides[operand] = strides[DG_HEADS];
    attention->first.operands[operand] =
        (dg_strided_matrix){data, strides[DG_LENGTH], strides[DG_DEPTH]};
}

dg_attention dg_attention_of_heads(dg_heads q, dg_heads k, dg_heads v, dg_heads y)
{
    int64_t repeats = k.dims[DG_HEADS] ? q.dims[DG_HEADS] / k.dims[DG_HEADS] : 1;
    dg_attention attention = {
        .first = {.queries = q.dims[DG_LENGTH],
                  .keys = k.dims[DG_LENGTH],
                  .depth = q.dims[DG_DEPTH],
                  .value_depth = v.dims[DG_DEPTH],
                  .scale = 1 / sqrtf((float)dg_max(q.dims[DG_DEPTH], 1)),
                  .zeroed_rows = DG_ZERO_HIDDEN_ROWS},
        .rank = 2,
        .axes = {{q.dims[DG_BATCH]}, {q.dims[DG_HEADS]}},
        .key_repeats = repeats,
        .value_repeats = repeats,
    };

    set_operand(&attention, DG_ATTENTION_Q, q.data, q.strides);
    set_operand(&attention, DG_ATTENTION_KT, k.data, k.strides);
    set_operand(&attention, DG_ATTENTION_V, v.data, v.strides);
    set_operand(&attention, DG_ATTENTION_Y, y.data, y.strides);
    attention.first.kt = (dg_strided_matrix){k.data, k.strides[DG_DEPTH], k.strides[DG_LENGTH]};
    attention.first.kt.narrow = dg_narrow_dtype(k.dtype);
    attention.first.v.narrow = dg_narrow_dtype(v.dtype);
    return attention;
}

void dg_attention_set_per_score(dg_attention *attention, int operand, const dg_tensor *tensor)
{
    if (!tensor)
        return;

    dg_heads scores = dg_broadcast_heads(tensor);
    set_operand(attention, operand, scores.data, scores.strides);
}

dg_status dg_attend(const dg_run *run, const dg_attention *attention, bool tuned)
{
    bool is_done = tuned && !attention->first.scores.data
                       ? dg_attention_run(run->machine, attention)
                       : dg_attention_reference(run->machine, attention);

    return is_done ? DG_OK : dg_run_lacks_scratch(run);
}

void dg_count_attention(const dg_run *run, int64_t query_elements, int64_t keys, dg_work *work)
{
    int64_t elements = query_elements + dg_type_count(&run->out[0]->type);
    work->operations = 2 * (double)elements * (double)keys;
}

void dg_count_used_cache(const dg_tensor *cache, int64_t tokens, dg_work *work)
{
    dg_type unused = cache->type;

    unused.dims[DG_LENGTH] -= dg_min(tokens, unused.dims[DG_LENGTH]);
    work->bytes -= (double)dg_type_bytes(&unused);
}
