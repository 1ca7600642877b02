/* NonZero and Compress, whose results are as long as the data says. */
#include "kernels/move/convert.h"
#include "ops/common.h"

enum { WORD = sizeof(uint64_t) };

static dg_status non_zero_infer(const dg_infer *infer)
{
    int rank = infer->in[0].type->rank;

    infer->out[0].type = dg_type_of_rank(DG_INT64, 2);
    if (rank != DG_RANK_UNKNOWN)
        infer->out[0].type.dims[0] = rank;
    return DG_OK;
}

/* Of a word of flags, which may be any bytes. */
static int64_t count_in_word(const uint8_t *flags)
{
    const uint64_t ones = UINT64_MAX / 0xff, low_bits = 0x7f * ones;
    uint64_t word;

    memcpy(&word, flags, sizeof word);
    return (int64_t)(((((word & low_bits) + low_bits) | word) >> 7 & ones) * ones >> 56);
}

static int64_t count_set(const uint8_t *flags, int64_t count)
{
    int64_t n_set = 0, i = 0;

    for (; i + WORD <= count; i += WORD)
        n_set += count_in_word(flags + i);
    for (; i < count; i++)
        n_set += flags[i] != 0;
    return n_set;
}

/* Gives their number, which is at most `room`. No branch depends on a single flag: the next column
 * overwrites one that does not count. */
static int64_t list_columns(const uint8_t *flags, int64_t length, int64_t *columns, int64_t room)
{
    int64_t found = 0, column = 0;

    for (; column + WORD <= length && found + WORD <= room; column += WORD) {
        if (memcmp(flags + column, &(uint64_t){0}, WORD) == 0)
            continue;
#pragma GCC unroll WORD
        for (int i = 0; i < WORD; i++) {
            columns[found] = column + i;
            found += flags[column + i] != 0;
        }
    }
    for (; column < length && found < room; column++) {
        columns[found] = column;
        found += flags[column] != 0;
    }
    return found;
}

/* Row by row, so that only the last index changes from element to element. */
static void list_indices(const dg_type *shape, const uint8_t *flags, int64_t *indices,
                         int64_t n_found)
{
    int last = shape->rank - 1;
    int64_t *columns = indices + last * n_found;
    int64_t found = 0;

    for (int64_t row = 0; found < n_found; row++, flags += shape->dims[last]) {
        int64_t first = found;
        found += list_columns(flags, shape->dims[last], columns + found, n_found - found);
        int64_t rest = row;
        for (int axis = last - 1; axis >= 0 && first < found; rest /= shape->dims[axis--]) {
            int64_t index = rest % shape->dims[axis];
            for (int64_t i = first; i < found; i++)
                indices[axis * n_found + i] = index;
        }
    }
}

static dg_status non_zero_reference(const dg_run *run)
{
    const dg_tensor *x = run->in[0];
    int64_t count = dg_type_count(&x->type);
    uint8_t *flags = x->data;

    if (x->type.dtype != DG_BOOL && count > 0) {
        flags = dg_run_scratch(run, (size_t)count);
        if (!flags)
            return run->err->status;
        dg_convert_parallel(run->machine, x->type.dtype, x->data, DG_BOOL, flags, count);
    }

    int64_t n_found = count_set(flags, count);
    if (dg_run_size_output(run, 0, &(dg_type){DG_INT64, 2, {x->type.rank, n_found}}) != DG_OK)
        return run->err->status;
    if (x->type.rank > 0 && n_found > 0)
        list_indices(&x->type, flags, run->out[0]->data, n_found);
    return DG_OK;
}

const dg_op_def dg_op_non_zero = {
    .name = "NonZero",
    .summary = "The indices of the elements that are not zero, a row for each axis",
    .since_opset = 9,
    .inputs = DG_PORTS({"X", DG_TYPES_ORDINARY}),
    .outputs = DG_PORTS({"Y", DG_TYPE(DG_INT64)}),
    .why_no_sharding = "the size of its result depends on all the data",
    .infer = non_zero_infer,
    .reference = non_zero_reference,
};

static dg_value *expand_compress(dg_edit *edit, const dg_node *node)
{
    dg_value *x = dg_input(node, 0), *condition = dg_input(node, 1);

    if (condition->type.rank != 1 && condition->type.rank != DG_RANK_UNKNOWN)
        dg_edit_fail(edit, DG_ERR_SHAPE, "condition must have rank 1, not %d",
                     condition->type.rank);
    if (!dg_find_attr(node, "axis"))
        x = dg_edit_add(edit, &(dg_node_spec){&dg_op_reshape, {x, dg_edit_int64(edit, -1)}});

    dg_value *row = dg_edit_add(edit, &(dg_node_spec){&dg_op_non_zero, {condition}});
    dg_value *indices =
        dg_edit_add(edit, &(dg_node_spec){&dg_op_squeeze, {row, dg_edit_int64(edit, 0)}});
    return dg_edit_add(edit,
                       &(dg_node_spec){&dg_op_gather, {x, indices}, {*dg_get_attr(node, "axis")}});
}

const dg_op_def dg_op_compress = {
    .name = "Compress",
    .summary = "The slices along an axis, or the elements, for which a condition holds",
    .since_opset = 9,
    .inputs = DG_PORTS({"input", DG_TYPES_BYTES}, {"condition", DG_TYPE(DG_BOOL)}),
    .outputs = DG_PORTS({"output", DG_TYPES_BYTES}),
    .attrs = DG_ATTRS({DG_INT("axis", 0), DG_NO_DEFAULT}),
    .expand = expand_compress,
};
