#include "ops/movement.h"

#include "tensor/element.h"

static const char *input_name(const dg_infer *infer, int input)
{
    return dg_port_at(infer->node->op->inputs, input)->name;
}

dg_dim dg_operand_count(const dg_infer *infer, int input)
{
    const dg_type *type = infer->in[input].type;

    if (!type || type->rank == DG_RANK_UNKNOWN)
        return DG_DIM_UNKNOWN;
    return dg_dim_product(infer->symbols, type->dims, type->rank);
}

dg_dim dg_operand_int(const dg_infer *infer, int input, int64_t index)
{
    const dg_operand *operand = &infer->in[input];

    if (!operand->tensor)
        return operand->ints ? operand->ints->at[index] : DG_DIM_UNKNOWN;

    /* Data may fall in the range that symbols occupy. As a size, an axis or a bound, any number so
     * far below zero means the same. */
    int64_t value = dg_load_int(operand->type->dtype, operand->tensor->data, index);
    return dg_dim_is_number(value) ? value : INT64_MIN;
}

dg_status dg_check_list(const dg_infer *infer, int input)
{
    const dg_type *type = infer->in[input].type;

    if (type && type->rank > 1)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "%s must have rank 1, but has shape %s",
                             input_name(infer, input), dg_shape_text(infer->symbols, type).text);
    return DG_OK;
}

dg_status dg_read_list(const dg_infer *infer, int input, dg_ints *list)
{
    dg_dim count = dg_operand_count(infer, input);

    list->known = false;
    list->count = 0;
    if (dg_check_list(infer, input) != DG_OK)
        return infer->err->status;
    if (!dg_dim_is_number(count))
        return DG_OK;
    if (count > DG_MAX_RANK)
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED,
                             "%s has %" PRId64 " elements, but ranks are limited to %d",
                             input_name(infer, input), count, DG_MAX_RANK);
    list->known = true;
    list->count = (int)count;
    for (int i = 0; i < list->count; i++)
        list->at[i] = dg_operand_int(infer, input, i);
    return DG_OK;
}

dg_status dg_read_shape(const dg_infer *infer, int input, dg_type *shape)
{
    dg_ints sizes;

    if (dg_read_list(infer, input, &sizes) != DG_OK)
        return infer->err->status;
    for (int i = 0; i < sizes.count; i++) {
        if (dg_dim_is_number(sizes.at[i]) && sizes.at[i] < 0)
            return dg_infer_fail(infer, DG_ERR_SHAPE, "%s %s has a negative element",
                                 input_name(infer, input),
                                 dg_dims_text(infer->symbols, sizes.at, sizes.count).text);
    }
    *shape = dg_type_make(shape->dtype, sizes.known ? sizes.count : DG_RANK_UNKNOWN, sizes.at);
    return DG_OK;
}

dg_status dg_check_one_element(const dg_infer *infer, int input)
{
    if (dg_dims_provably_differ(dg_operand_count(infer, input), 1))
        return dg_infer_fail(infer, DG_ERR_SHAPE, "%s must be a scalar, but has shape %s",
                             input_name(infer, input),
                             dg_shape_text(infer->symbols, infer->in[input].type).text);
    return DG_OK;
}

/* ---- Moving ints ---- */

void dg_keep_ints(const dg_infer *infer)
{
    if (infer->in[0].ints)
        infer->out[0].ints = *infer->in[0].ints;
}

/* False if the type has no `ints`. */
static bool tensor_of_dims(const dg_type *type, const dg_dim *elements, dg_tensor *tensor)
{
    *tensor = (dg_tensor){dg_type_make(DG_INT64, type->rank, type->dims), (void *)elements};
    return dg_type_holds_ints(type);
}

static bool is_moved(const dg_infer *infer, int input)
{
    return input == 0 || (infer->node->op->inputs[0].flags & DG_VARIADIC);
}

static bool has_ints_to_move(const dg_infer *infer)
{
    for (int i = 0; i < infer->node->n_inputs && is_moved(infer, i); i++) {
        if (infer->in[i].ints)
            return true;
    }
    return false;
}

dg_status dg_move_ints(const dg_infer *infer)
{
    const dg_node *node = infer->node;
    if (!has_ints_to_move(infer) || node->n_inputs > DG_MAX_INTS || node->n_outputs > DG_MAX_INTS)
        return DG_OK;

    dg_dim unknown[DG_MAX_INTS];
    for (int i = 0; i < DG_MAX_INTS; i++)
        unknown[i] = DG_DIM_UNKNOWN;

    dg_tensor inputs[DG_MAX_INTS], outputs[DG_MAX_INTS];
    const dg_tensor *in[DG_MAX_INTS] = {0};
    dg_tensor *out[DG_MAX_INTS] = {0};
    for (int i = 0; i < node->n_inputs; i++) {
        const dg_operand *operand = &infer->in[i];
        if (!operand->type)
            continue;
        if (!is_moved(infer, i) && !dg_ints_are_numbers(operand->ints))
            return DG_OK;
        if (!tensor_of_dims(operand->type, operand->ints ? operand->ints->at : unknown, &inputs[i]))
            return DG_OK;
        in[i] = &inputs[i];
    }

    int64_t n_elements = 0;
    for (int i = 0; i < node->n_outputs; i++) {
        if (dg_type_check_size(&infer->out[i].type, infer->err) != DG_OK)
            return dg_node_blame(infer->err, node);
        if (!tensor_of_dims(&infer->out[i].type, infer->out[i].ints.at, &outputs[i]))
            return DG_OK;
        out[i] = &outputs[i];
        n_elements += dg_type_count(&outputs[i].type);
    }
    for (int i = 0; i < node->n_outputs; i++) {
        infer->out[i].ints.known = true;
        infer->out[i].ints.count = (int)dg_type_count(&outputs[i].type);
    }

    const dg_machine alone = {.team.size = 1};
    return n_elements ? node->op->reference(&(dg_run){node, in, out, &alone, infer->err}) : DG_OK;
}

dg_copy dg_copy_filling(const dg_tensor *to, const void *from)
{
    dg_copy copy = {to->type.dtype, to->data, from, .walk = dg_walk_over(&to->type)};

    dg_walk_set_dense(&copy.walk, DG_COPY_TO, &to->type);
    /* An odd number of 4-bit elements leaves half a byte that the walk does not reach. */
    if (dg_dtype_in(copy.dtype, DG_TYPES_4BIT) && dg_type_count(&to->type) % 2 != 0)
        ((uint8_t *)to->data)[dg_type_count(&to->type) / 2] = 0;
    return copy;
}

int64_t dg_copy_part(const dg_team *team, const dg_tensor *whole, int whole_side, int axis,
                     const dg_tensor *part, int64_t position)
{
    int64_t inner = dg_type_count_axes(&whole->type, axis + 1, whole->type.rank);
    dg_copy copy = {whole->type.dtype, part->data, part->data, .walk = dg_walk_over(&part->type)};

    dg_walk_set_dense(&copy.walk, DG_COPY_TO, &part->type);
    dg_walk_set_dense(&copy.walk, DG_COPY_FROM, &part->type);
    dg_walk_set_dense(&copy.walk, whole_side, &whole->type);
    if (whole_side == DG_COPY_TO) {
        copy.to = whole->data;
        copy.to_offset = position * inner;
    } else {
        copy.from = whole->data;
        copy.from_offset = position * inner;
    }
    dg_copy_strided(team, &copy);
    return position + part->type.dims[axis];
}
