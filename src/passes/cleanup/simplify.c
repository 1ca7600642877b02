/* Nodes that do nothing, and pairs of nodes that one can stand for. */
#include "passes/common.h"
#include "passes/passes.h"

/* ---- Nodes that do nothing ---- */

static bool keeps_dtype(dg_match *match)
{
    return dg_bound_type(match, "x")->dtype == dg_bound_type(match, "y")->dtype;
}

/* A Reshape or Transpose of a tiled value gives a plain one. */
static bool keeps_shape(dg_match *match)
{
    const dg_type *x = dg_bound_type(match, "x"), *y = dg_bound_type(match, "y");
    return dg_shapes_provably_equal(x, y) && dg_formats_equal(x, y);
}

/* A negative step keeps the shape and reverses the elements. */
static bool steps_forwards(dg_match *match)
{
    const dg_value *steps = dg_bound(match, "steps");

    for (int i = 0; steps && i < steps->ints.count; i++) {
        if (!dg_dim_at_least(dg_match_symbols(match), steps->ints.at[i], 1))
            return false;
    }
    return !steps || steps->ints.known;
}

static bool keeps_axes(dg_match *match)
{
    dg_perm perm = dg_perm_of_transpose(dg_match_root(match));
    dg_perm identity = dg_perm_identity(perm.rank);
    return dg_perms_equal(&perm, &identity) &&
           !dg_format_is_tiled(dg_bound_type(match, "x")->format);
}

static bool is_inference(dg_match *match)
{
    const dg_value *training = dg_bound(match, "training_mode");
    double value;

    if (training && !(dg_value_scalar(training, &value) && value == 0))
        return dg_refuse(match, "training_mode \"%s\" is not a constant false", training->name);
    return true;
}

static bool mask_is_unread(dg_match *match)
{
    const dg_value *mask = dg_output(dg_match_root(match), 1);
    return !mask || dg_require_private(match, mask);
}

static const dg_guard same_dtype = {NULL, keeps_dtype, "y has x's dtype."};
static const dg_guard same_shape = {NULL, keeps_shape, "y provably has x's shape."};
static const dg_guard forwards = {NULL, steps_forwards, "Every step is positive."};
static const dg_guard same_axes = {NULL, keeps_axes, "Every axis stays in its place."};
static const dg_guard inference = {"inference", is_inference,
                                   "training_mode is absent or a constant false."};
static const dg_guard unread_mask = {"unread-mask", mask_is_unread, "Nothing reads the mask."};

/* ---- A Cast and its inverse ---- */

#define FROM_16_BITS (DG_TYPE(DG_INT32) | DG_TYPE(DG_FLOAT32) | FROM_32_BITS)
#define FROM_32_BITS (DG_TYPE(DG_INT64) | DG_TYPE(DG_FLOAT64))

/* The other dtypes that hold every value of a dtype. */
static const dg_dtype_set wider_dtypes[DG_DTYPE_LIMIT] = {
    [DG_BOOL] = DG_TYPES_NUMBER,
    [DG_INT8] = DG_TYPES_SIGNED | DG_TYPES_FLOAT,
    [DG_UINT8] = DG_TYPES_NUMBER & ~DG_TYPE(DG_INT8),
    [DG_INT16] = FROM_16_BITS,
    [DG_UINT16] = FROM_16_BITS | DG_TYPE(DG_UINT32) | DG_TYPE(DG_UINT64),
    [DG_INT32] = FROM_32_BITS,
    [DG_UINT32] = FROM_32_BITS | DG_TYPE(DG_UINT64),
    [DG_FLOAT16] = DG_TYPE(DG_FLOAT32) | DG_TYPE(DG_FLOAT64),
    [DG_BFLOAT16] = DG_TYPE(DG_FLOAT32) | DG_TYPE(DG_FLOAT64),
    [DG_FLOAT32] = DG_TYPE(DG_FLOAT64),
};

static bool cast_is_lossless(dg_match *match)
{
    dg_dtype from = dg_bound_type(match, "x")->dtype;
    dg_dtype through = dg_bound_type(match, "wide")->dtype;

    if (!dg_dtype_in(through, wider_dtypes[from]))
        return dg_refuse(match, "%s does not hold every %s", dg_dtype_name(through),
                         dg_dtype_name(from));
    return true;
}

static const dg_guard lossless = {"lossless", cast_is_lossless,
                                  "The intermediate dtype can represent every value of x's dtype."};

/* ---- A Reshape of a view ---- */

/* A size of 0 in the target stands for the input's, and the input is about to change. */
static bool target_ignores_view(dg_match *match)
{
    const dg_type *x = dg_bound_type(match, "x"), *view = dg_bound_type(match, "view");
    const dg_ints *target = &dg_bound(match, "shape")->ints;

    if (dg_attr_int(dg_match_root(match), "allowzero"))
        return true;
    if (!target->known)
        return dg_refuse(match, "the target is not known, and a 0 in it would copy a dim of %s",
                         dg_bound_shape_text(match, "view").text);

    for (int axis = 0; axis < target->count; axis++) {
        dg_dim dim = target->at[axis];
        if (dim == -1 || dg_dim_at_least(dg_match_symbols(match), dim, 1))
            continue;
        if (axis >= x->rank || axis >= view->rank ||
            !dg_dims_provably_equal(x->dims[axis], view->dims[axis]))
            return dg_refuse(match, "the target may copy axis %d, where %s and %s may differ", axis,
                             dg_bound_shape_text(match, "view").text,
                             dg_bound_shape_text(match, "x").text);
    }
    return true;
}

static const dg_guard copied_dims = {
    "copied-dims", target_ignores_view,
    "Wherever the target shape may hold a 0, which copies a dimension of the input, x and `view` "
    "have the same dimension."};

/* ---- Transposes ---- */

static void replace_with_transpose(dg_edit *edit, const dg_match *match, const dg_perm *perm)
{
    dg_value *x = dg_bound(match, "x");
    dg_replace_root(
        edit, match,
        &(dg_node_spec){&dg_op_transpose, {x}, {DG_INTS("perm", perm->at, perm->rank)}});
}

static bool transposed_rank_is_known(dg_match *match)
{
    return dg_bound_type(match, "moved")->rank != DG_RANK_UNKNOWN;
}

static const dg_guard known_rank = {NULL, transposed_rank_is_known, "The rank is known."};

static void merge_transposes(dg_edit *edit, const dg_match *match)
{
    dg_perm first = dg_perm_of_transpose(dg_bound_node(match, "moved"));
    dg_perm second = dg_perm_of_transpose(dg_match_root(match));
    dg_perm both = dg_perm_compose(&first, &second);

    replace_with_transpose(edit, match, &both);
}

static bool lowers_rank_and_restores_it(dg_match *match)
{
    int rank = dg_bound_type(match, "x")->rank, merged = dg_bound_type(match, "merged")->rank;
    return merged > 0 && merged < rank && dg_bound_type(match, "y")->rank == rank;
}

static const dg_guard same_rank = {
    NULL, lowers_rank_and_restores_it,
    "The first Reshape lowers the rank, and the second restores it."};

/* Axis g of `merged` is made of the axes starts[g] to starts[g + 1] - 1 of x. False if the Reshape
 * between them does more than merge neighbours. */
static bool group_axes(dg_symbols *symbols, const dg_type *x, const dg_type *merged, int *starts)
{
    int axis = 0;

    for (int group = 0; group < merged->rank; group++) {
        dg_dim size = 1;
        starts[group] = axis;
        while (!dg_dims_provably_equal(size, merged->dims[group])) {
            if (axis >= x->rank)
                return false;
            size = dg_dim_mul(symbols, size, x->dims[axis++]);
        }
    }
    starts[merged->rank] = x->rank;
    return true;
}

/* Gives each axis of y the first unused axis of x in `order` that is, like it, 1 or not 1: axes of
 * size 1 can go anywhere. False unless that gives y's shape. */
static bool place_axes(const dg_type *x, const dg_type *y, const dg_perm *order, dg_perm *perm)
{
    int next[2] = {0, 0};

    perm->rank = y->rank;
    for (int axis = 0; axis < y->rank; axis++) {
        bool is_one = y->dims[axis] == 1;
        int *i = &next[is_one];
        while (*i < order->rank && (x->dims[order->at[*i]] == 1) != is_one)
            ++*i;
        if (*i == order->rank || !dg_dims_provably_equal(x->dims[order->at[*i]], y->dims[axis]))
            return false;
        perm->at[axis] = order->at[(*i)++];
    }
    return true;
}

/* The Transpose of x that Reshape, Transpose, Reshape amounts to, if there provably is one. */
static bool find_whole_perm(const dg_match *match, dg_perm *perm)
{
    const dg_type *x = dg_bound_type(match, "x"), *y = dg_bound_type(match, "y");
    const dg_type *merged = dg_bound_type(match, "merged");
    int starts[DG_MAX_RANK + 1];

    if (!group_axes(dg_match_symbols(match), x, merged, starts))
        return false;

    dg_perm groups = dg_perm_of_transpose(dg_bound_node(match, "moved"));
    dg_perm order = {0};
    for (int i = 0; i < groups.rank; i++) {
        for (int axis = starts[groups.at[i]]; axis < starts[groups.at[i] + 1]; axis++)
            order.at[order.rank++] = axis;
    }
    return place_axes(x, y, &order, perm);
}

static bool moves_whole_axes(dg_match *match)
{
    dg_perm perm;

    if (!find_whole_perm(match, &perm))
        return dg_refuse(match, "going from %s through %s to %s does not provably move whole axes",
                         dg_bound_shape_text(match, "x").text,
                         dg_bound_shape_text(match, "merged").text,
                         dg_bound_shape_text(match, "y").text);
    return true;
}

static const dg_guard whole_axes = {
    "whole-axes", moves_whole_axes,
    "The first Reshape only merges neighbouring axes, and the second splits them as they were."};

static void transpose_without_reshapes(dg_edit *edit, const dg_match *match)
{
    dg_perm perm = {0};

    find_whole_perm(match, &perm);
    replace_with_transpose(edit, match, &perm);
}

static const dg_rule rules[] = {
    {
        .name = "identity",
        .pattern = "y = Identity|Concat(x)",
        .result = "y = x",
        .guards = {&dg_guard_no_control_edges},
    },
    {
        .name = "dropout",
        .pattern = "y = Dropout(x, _, training_mode?)",
        .result = "y = x",
        .guards = {&inference, &unread_mask, &dg_guard_no_control_edges},
    },
    {
        .name = "same-dtype",
        .pattern = "y = Cast(x)",
        .result = "y = x",
        .guards = {&same_dtype, &dg_guard_no_control_edges},
    },
    {
        .name = "cast-and-back",
        .pattern = "wide = Cast(x); y = Cast(wide)",
        .result = "y = x",
        .guards = {&same_dtype, &lossless, &dg_guard_no_control_edges},
    },
    {
        .name = "same-shape",
        .pattern = "y = Reshape|Flatten|Expand(x, ...)",
        .result = "y = x",
        .guards = {&same_shape, &dg_guard_no_control_edges},
    },
    {
        .name = "whole-slice",
        .pattern = "y = Slice(x, _, _, _, steps?)",
        .result = "y = x",
        .guards = {&same_shape, &forwards, &dg_guard_no_control_edges},
    },
    {
        .name = "same-axes",
        .pattern = "y = Transpose(x)",
        .result = "y = x",
        .guards = {&same_axes, &dg_guard_no_control_edges},
    },
    {
        .name = "times-one",
        .pattern = "y = Mul|Div(x, 1)",
        .result = "y = x",
        .guards = {&dg_guard_no_control_edges},
    },
    {
        .name = "reshape-of-view",
        .pattern = "view = Reshape|Flatten|Squeeze|Unsqueeze(x, ...);"
                   "y = Reshape<allowzero=$zero>(view, shape)",
        .result = "y = Reshape<allowzero=$zero>(x, shape)",
        .guards = {&copied_dims, &dg_guard_no_control_edges},
    },
    {
        .name = "two-transposes",
        .pattern = "moved = Transpose(x); y = Transpose(moved)",
        .result = "y = Transpose(x)",
        .guards = {&known_rank, &dg_guard_no_control_edges},
        .rewrite = merge_transposes,
    },
    {
        .name = "reshaped-transpose",
        .pattern = "merged = Reshape(x, _); moved = Transpose(merged); y = Reshape(moved, _)",
        .result = "y = Transpose(x)",
        .guards = {&same_rank, &whole_axes, &dg_guard_private, &dg_guard_no_control_edges},
        .rewrite = transpose_without_reshapes,
    },
};

const dg_pass dg_pass_simplify = {
    .name = "simplify",
    .summary = "Removes nodes that change nothing, and merges Reshapes and Transposes",
    .changed = "The readers of a removed node read that node's input instead.",
    .kept = "The results are the same bit for bit.",
    .never = "A pair of Casts stays if it rounds or wraps. So does a Slice that reverses an axis, "
             "and a Mul by ones that broadcasts its other input.",
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};
