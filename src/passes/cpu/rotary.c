/* Rotary position embedding, as exporters spell it: x * cos + rotate_half(x) * sin. */
#include "passes/common.h"
#include "passes/passes.h"

enum { STARTS = 1, AXES = 3, STEPS };

/* Its last dim; unknown for a scalar. */
static dg_dim width_of(const dg_match *match, const char *name)
{
    const dg_type *type = dg_bound_type(match, name);
    return type->rank > 0 ? type->dims[type->rank - 1] : DG_DIM_UNKNOWN;
}

static bool is_last_axis(dg_dim axis, int rank)
{
    return axis == -1 || axis == rank - 1;
}

/* For an x of even width. */
static bool is_half_of_x(const dg_match *match, const char *name, int half)
{
    const dg_node *cut = dg_bound_node(match, name);
    int rank = dg_bound_type(match, "x")->rank;
    int64_t width = width_of(match, "x");

    if (width_of(match, name) != width / 2)
        return false;
    if (cut->op == &dg_op_split)
        return cut->n_outputs == 2 && is_last_axis(dg_attr_int(cut, "axis"), rank);

    dg_dim start = dg_only_int(dg_input(cut, STARTS), DG_DIM_UNKNOWN);
    return (start == half * width / 2 || start == half * width / 2 - width) &&
           is_last_axis(dg_only_int(dg_input(cut, AXES), 0), rank) &&
           dg_only_int(dg_input(cut, STEPS), 1) == 1;
}

static bool halves_are_swapped(dg_match *match)
{
    dg_dim width = width_of(match, "x");
    int64_t axis = dg_attr_int(dg_bound_node(match, "swapped"), "axis");

    if (dg_dim_is_number(width) && width > 0 && width % 2 == 0 && is_half_of_x(match, "first", 0) &&
        is_half_of_x(match, "second", 1) && is_last_axis(axis, dg_bound_type(match, "x")->rank))
        return true;
    return dg_refuse(match, "the parts %s and %s may not be the halves of the last axis of %s",
                     dg_bound_shape_text(match, "first").text,
                     dg_bound_shape_text(match, "second").text,
                     dg_bound_shape_text(match, "x").text);
}

static bool angles_span_rows(dg_match *match)
{
    if (width_of(match, "cos") == width_of(match, "x") &&
        width_of(match, "sin") == width_of(match, "x"))
        return true;
    return dg_refuse(match, "cos %s and sin %s do not both end like x %s",
                     dg_bound_shape_text(match, "cos").text, dg_bound_shape_text(match, "sin").text,
                     dg_bound_shape_text(match, "x").text);
}

static bool rows_stay_whole(dg_match *match)
{
    dg_perm perm = dg_perm_of_transpose(dg_bound_node(match, "heads"));

    return perm.at[perm.rank - 1] == perm.rank - 1 ||
           dg_refuse(match, "the Transpose moves the last axis");
}

static const dg_guard halves = {"halves", halves_are_swapped,
                                "x's last axis has a fixed even size. The Slices split that axis "
                                "in half, and the Concat joins along it."};
static const dg_guard angle_shape = {"angles", angles_span_rows,
                                     "cos and sin have the same last dimension as x."};
static const dg_guard whole_rows = {"whole-rows", rows_stay_whole,
                                    "The Transpose leaves the last axis in its place."};

static bool turns_whole_heads(dg_match *match)
{
    const dg_node *node = dg_match_root(match);
    const dg_type *x = dg_bound_type(match, "x");
    int64_t turned = dg_attr_int(node, "rotary_embedding_dim");
    dg_dim width = width_of(match, "x");

    return x->dtype == DG_FLOAT32 && x->rank == 4 && dg_dim_is_number(width) &&
           (turned == 0 || turned == width) && !dg_attr_int(node, "interleaved") &&
           width_of(match, "cos") == width / 2 && width_of(match, "sin") == width / 2;
}

static const dg_guard whole_heads = {NULL, turns_whole_heads,
                                     "x is float32 of rank 4, and the rotation pairs the first "
                                     "half of each head with the second half."};

static void absorb_transpose(dg_edit *edit, const dg_match *match)
{
    dg_absorb_transpose(edit, dg_match_root(match), 0, "perm");
}

static const dg_rule rules[] = {
    {
        .name = "rotate-half",
        .pattern = "first = Slice|Split(x, ...);"
                   "second = Slice(x, ...); second = Split(x, ...).1;"
                   "negated = Neg(second); swapped = Concat(negated, first);"
                   "straight = Mul(x, cos); crossed = Mul(swapped, sin);"
                   "y = Add(crossed, straight)",
        .result = "y = FusedRotary(x, cos, sin)",
        .guards = {&dg_guard_float32, &halves, &angle_shape, &dg_guard_private,
                   &dg_guard_no_control_edges},
        .near_miss = "negated",
    },
    {
        .name = "operator",
        .pattern = "y = RotaryEmbedding(x, cos, sin)",
        .result = "cosines = Unsqueeze(cos, [1]); sines = Unsqueeze(sin, [1]);"
                  "y = FusedRotary(x, cosines, sines)",
        .guards = {&whole_heads, &dg_guard_no_control_edges},
    },
    {
        .name = "transposed-operand",
        .pattern = "heads = Transpose(x); y = FusedRotary(heads, cos, sin)",
        .result = "y = FusedRotary(x, cos, sin)",
        .guards = {&dg_guard_known_rank, &whole_rows, &dg_guard_no_control_edges},
        .rewrite = absorb_transpose,
    },
};

const dg_pass dg_pass_rotary = {
    .name = "rotary",
    .summary = "Fuses a rotary embedding's Slice, Neg, Concat, Mul and Add, and its Transpose",
    .changed = "Each row is read once and written once.",
    .kept = "Results are the same bit for bit.",
    .never = "An interleaved rotation, which pairs adjacent elements, is not fused. Neither is any "
             "dtype but float32.",
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};
