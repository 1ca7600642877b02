/* Einsum is read as Transposes, Reshapes, ReduceSums and MatMuls. So it runs on the matmul kernels
 * with packed weights, and the passes and the sharding rules see through it. The operands are
 * multiplied from left to right, and an axis is summed as soon as nothing further needs it. */
#include "ops/matmul/einsum.h"

#include "ops/matmul/product.h"

typedef dg_einsum_term term;

/* Its value is NULL once the edit has failed. */
struct operand {
    dg_value *value;
    term axes;
};

/* ---- Terms ---- */

static term only(const term *axes, dg_label_set labels)
{
    term result = {0};

    for (int axis = 0; axis < axes->rank; axis++) {
        if (labels & dg_label_bit(axes->labels[axis]))
            result.labels[result.rank++] = axes->labels[axis];
    }
    return result;
}

static term joined(term first, term second)
{
    for (int axis = 0; axis < second.rank; axis++)
        first.labels[first.rank++] = second.labels[axis];
    return first;
}

/* The first with this label. */
static int axis_of(const term *axes, int label)
{
    int axis = 0;

    while (axis < axes->rank && axes->labels[axis] != label)
        axis++;
    return axis;
}

/* ---- Shapes, made of lists of one size ---- */

struct shape {
    dg_node_spec concat;
    int rank;
};

static void add_axis(dg_edit *edit, struct shape *shape, dg_value *size)
{
    if (shape->rank == DG_MAX_RANK)
        dg_edit_fail(edit, DG_ERR_UNSUPPORTED, "it needs a rank above the limit of %d",
                     DG_MAX_RANK);
    else
        shape->concat.in[shape->rank++] = size;
}

static dg_value *size_of(dg_edit *edit, const struct operand *x, int label)
{
    return dg_edit_size(edit, x->value, axis_of(&x->axes, label));
}

static void add_axes(dg_edit *edit, struct shape *shape, const struct operand *x, const term *axes)
{
    for (int i = 0; i < axes->rank; i++)
        add_axis(edit, shape, size_of(edit, x, axes->labels[i]));
}

static void add_merged_axes(dg_edit *edit, struct shape *shape, const struct operand *x,
                            const term *axes)
{
    dg_value *size = axes->rank > 0 ? size_of(edit, x, axes->labels[0]) : dg_edit_int64(edit, 1);

    for (int i = 1; i < axes->rank; i++)
        size = dg_edit_add(edit,
                           &(dg_node_spec){&dg_op_mul, {size, size_of(edit, x, axes->labels[i])}});
    add_axis(edit, shape, size);
}

static dg_value *list_of(dg_edit *edit, struct shape *shape)
{
    if (shape->rank == 0)
        return dg_edit_int64s(edit, NULL, 0);
    shape->concat.op = &dg_op_concat;
    shape->concat.attrs[0] = (dg_attr)DG_INT("axis", 0);
    return dg_edit_add(edit, &shape->concat);
}

static dg_value *reshaped(dg_edit *edit, dg_value *value, struct shape *shape)
{
    return dg_edit_add(
        edit,
        &(dg_node_spec){&dg_op_reshape, {value, list_of(edit, shape)}, {DG_INT("allowzero", 1)}});
}

/* ---- One operand ---- */

static void permute(dg_edit *edit, struct operand *x, const int64_t *perm)
{
    term before = x->axes;
    bool moves = false;

    for (int axis = 0; axis < before.rank; axis++) {
        x->axes.labels[axis] = before.labels[perm[axis]];
        moves |= perm[axis] != axis;
    }
    if (moves)
        x->value = dg_edit_transpose(edit, x->value, perm, before.rank);
}

static void arrange(dg_edit *edit, struct operand *x, term order)
{
    int64_t perm[DG_COUNT(order.labels)] = {0};

    for (int axis = 0; axis < order.rank; axis++)
        perm[axis] = axis_of(&x->axes, order.labels[axis]);
    permute(edit, x, perm);
}

/* With the two axes last and joined, the diagonal is every (n + 1)th element. */
static void take_diagonal(dg_edit *edit, struct operand *x, int first, int second)
{
    int64_t perm[DG_MAX_RANK] = {0};
    int last = 0;
    struct shape shape = {0};

    for (int axis = 0; axis < x->axes.rank; axis++) {
        if (axis != first && axis != second) {
            add_axis(edit, &shape, dg_edit_size(edit, x->value, axis));
            perm[last++] = axis;
        }
    }
    perm[last] = first;
    perm[last + 1] = second;

    dg_value *n = dg_edit_size(edit, x->value, first);
    dg_value *square = dg_edit_add(edit, &(dg_node_spec){&dg_op_mul, {n, n}});
    dg_value *step = dg_edit_add(edit, &(dg_node_spec){&dg_op_add, {n, dg_edit_int64(edit, 1)}});
    add_axis(edit, &shape, square);
    permute(edit, x, perm);
    x->value =
        dg_edit_add(edit, &(dg_node_spec){&dg_op_slice,
                                          {reshaped(edit, x->value, &shape), dg_edit_int64(edit, 0),
                                           square, dg_edit_int64(edit, last), step}});
    x->axes.rank--;
}

static void take_diagonals(dg_edit *edit, struct operand *x)
{
    for (int axis = 0; axis < x->axes.rank; axis++) {
        int first = axis_of(&x->axes, x->axes.labels[axis]);
        if (first < axis) {
            take_diagonal(edit, x, first, axis);
            axis = 0; /* the axes have moved */
        }
    }
}

/* The places in `axes` of all but these labels; NULL if there are none. */
static dg_value *other_axes(dg_edit *edit, const term *axes, dg_label_set labels)
{
    int64_t list[DG_COUNT(axes->labels)];
    int count = 0;

    for (int axis = 0; axis < axes->rank; axis++) {
        if (!(labels & dg_label_bit(axes->labels[axis])))
            list[count++] = axis;
    }
    return count > 0 ? dg_edit_int64s(edit, list, count) : NULL;
}

static void sum_all_but(dg_edit *edit, struct operand *x, dg_label_set kept)
{
    dg_value *axes = other_axes(edit, &x->axes, kept);

    if (axes)
        x->value = dg_edit_add(
            edit, &(dg_node_spec){&dg_op_reduce_sum, {x->value, axes}, {DG_INT("keepdims", 0)}});
    x->axes = only(&x->axes, kept);
}

/* ---- Two operands ---- */

/* With an axis of size 1 for each label of `order` that it lacks. */
static dg_value *aligned(dg_edit *edit, struct operand x, const term *order)
{
    dg_label_set own = dg_labels_of(&x.axes);
    dg_value *axes = other_axes(edit, order, own);

    arrange(edit, &x, only(order, own));
    return axes ? dg_edit_add(edit, &(dg_node_spec){&dg_op_unsqueeze, {x.value, axes}}) : x.value;
}

static dg_dim dim_of(const struct operand *x, int label)
{
    bool is_known = x->value && x->value->type.rank != DG_RANK_UNKNOWN;
    return is_known ? x->value->type.dims[axis_of(&x->axes, label)] : DG_DIM_UNKNOWN;
}

/* MatMul checks a single summed axis itself. But it does not broadcast one, and would not notice
 * that several differ if their product is the same. */
static void match_summed_axes(dg_edit *edit, struct operand *x, const struct operand *other,
                              const term *summed)
{
    bool may_grow = false;
    struct shape shape = {0};

    for (int i = 0; i < summed->rank; i++) {
        dg_dim own = dim_of(x, summed->labels[i]);
        dg_dim others = dim_of(other, summed->labels[i]);
        bool may_be_one = own == 1 || !dg_dim_is_number(own);
        if (!dg_dims_provably_equal(own, others) && others != 1)
            may_grow |= may_be_one || summed->rank > 1;
    }
    if (!may_grow)
        return;
    for (int axis = 0; axis < x->axes.rank; axis++) {
        int label = x->axes.labels[axis];
        bool is_summed = dg_labels_of(summed) & dg_label_bit(label);
        add_axis(edit, &shape, is_summed ? size_of(edit, other, label) : dg_edit_int64(edit, 1));
    }
    x->value = dg_edit_add(edit, &(dg_node_spec){&dg_op_expand, {x->value, list_of(edit, &shape)}});
}

static dg_value *as_matrices(dg_edit *edit, struct operand x, const term *batch, const term *rows,
                             const term *columns)
{
    struct shape shape = {0};

    arrange(edit, &x, joined(joined(*batch, *rows), *columns));
    if (rows->rank == 1 && columns->rank == 1)
        return x.value;
    add_axes(edit, &shape, &x, batch);
    add_merged_axes(edit, &shape, &x, rows);
    add_merged_axes(edit, &shape, &x, columns);
    return reshaped(edit, x.value, &shape);
}

static struct operand contract(dg_edit *edit, struct operand a, struct operand b,
                               dg_label_set needed)
{
    dg_label_set shared = dg_labels_of(&a.axes) & dg_labels_of(&b.axes);
    term batch = only(&a.axes, shared & needed), summed = only(&b.axes, shared & ~needed);
    term rows = only(&a.axes, ~shared), columns = only(&b.axes, ~shared);
    term outer = batch; /* the axes of the product before its last two */
    struct operand product = {.axes = joined(joined(batch, rows), columns)};

    if (batch.rank == 0 && rows.rank > 1) { /* then MatMul takes any number of row axes */
        dg_label_set last = dg_label_bit(rows.labels[rows.rank - 1]);
        outer = only(&rows, ~last);
        rows = only(&rows, last);
    }
    match_summed_axes(edit, &a, &b, &summed);
    match_summed_axes(edit, &b, &a, &summed);
    dg_value *left = as_matrices(edit, a, &outer, &rows, &summed);
    dg_value *right = as_matrices(edit, b, &batch, &summed, &columns);
    product.value = dg_edit_add(edit, &(dg_node_spec){&dg_op_matmul, {left, right}});
    if (rows.rank == 1 && columns.rank == 1)
        return product;

    struct shape shape = {0};
    add_axes(edit, &shape, &product, &outer);
    add_axes(edit, &shape, &a, &rows);
    add_axes(edit, &shape, &b, &columns);
    product.value = reshaped(edit, product.value, &shape);
    return product;
}

static struct operand multiply(dg_edit *edit, struct operand a, struct operand b,
                               dg_label_set needed)
{
    dg_label_set in_a = dg_labels_of(&a.axes), in_b = dg_labels_of(&b.axes);

    sum_all_but(edit, &a, needed | in_b);
    sum_all_but(edit, &b, needed | in_a);
    if (in_a & in_b & ~needed) {
        /* Only a weight on the right is packed. */
        bool swaps = a.value && b.value && a.value->constant && !b.value->constant;
        return swaps ? contract(edit, b, a, needed) : contract(edit, a, b, needed);
    }

    term order = joined(a.axes, only(&b.axes, ~in_a));
    dg_value *left = aligned(edit, a, &order), *right = aligned(edit, b, &order);
    return (struct operand){dg_edit_add(edit, &(dg_node_spec){&dg_op_mul, {left, right}}), order};
}

static dg_value *expand_einsum(dg_edit *edit, const dg_node *node)
{
    dg_dtype dtype = dg_input(node, 0)->type.dtype;
    dg_dtype computed = dg_dtype_in(dtype, DG_TYPES_PRODUCT) ? dtype : DG_INT32;
    struct operand result = {0};
    dg_equation equation;

    if (!dg_read_equation(edit, node, &equation))
        return NULL;
    for (int i = 0; i < node->n_inputs && edit->status == DG_OK; i++) {
        struct operand x = {dg_edit_as_dtype(edit, dg_input(node, i), computed),
                            equation.inputs[i]};
        dg_label_set needed = dg_labels_of(&equation.output);
        for (int later = i + 1; later < node->n_inputs; later++)
            needed |= dg_labels_of(&equation.inputs[later]);

        take_diagonals(edit, &x);
        result = i == 0 ? x : multiply(edit, result, x, needed);
        sum_all_but(edit, &result, needed);
    }
    if (edit->status != DG_OK)
        return NULL;
    arrange(edit, &result, equation.output);
    if (result.value == dg_input(node, 0))
        return dg_edit_add(edit, &(dg_node_spec){&dg_op_identity, {result.value}});
    return dg_edit_as_dtype(edit, result.value, dtype);
}

const dg_op_def dg_op_einsum = {
    .name = "Einsum",
    .summary = "Sums of products, in Einstein's notation",
    .since_opset = 12,
    .inputs = DG_PORTS({"Inputs", DG_TYPES_NUMBER, 'T', DG_VARIADIC}),
    .outputs = DG_PORTS({"Output", DG_TYPES_NUMBER}),
    .attrs = DG_ATTRS({DG_STRING("equation", ""), DG_REQUIRED}),
    .expand = expand_einsum,
};
