/* Exporters spell attention in many ways, but all share one core: MatMul, Softmax, MatMul. That is
 * fused first. Further rules then absorb what surrounds it, a node at a time and in any order. */
#include "kernels/attention/attention.h"
#include "passes/common.h"
#include "passes/passes.h"

#include <math.h>

enum { N_OPERANDS = 3 };

static const char *const operands[N_OPERANDS] = {"q", "k", "v"};
static const char *const perm_attrs[N_OPERANDS] = {"q_perm", "k_perm", "v_perm"};
static const char *const repeats_attrs[N_OPERANDS] = {NULL, "k_repeats", "v_repeats"};

/* ---- The core ---- */

static bool operands_have_one_rank(dg_match *match)
{
    int rank = dg_bound_type(match, "q")->rank;

    for (int i = 0; i < N_OPERANDS; i++) {
        if (rank < 2 || dg_bound_type(match, operands[i])->rank != rank)
            return dg_refuse(
                match, "q, k and v have shapes %s, %s and %s", dg_bound_shape_text(match, "q").text,
                dg_bound_shape_text(match, "k").text, dg_bound_shape_text(match, "v").text);
    }
    return true;
}

static bool softmax_is_over_keys(dg_match *match)
{
    int rank = dg_bound_type(match, "scores")->rank;
    int64_t axis = dg_attr_int(dg_bound_node(match, "weights"), "axis");

    if (dg_wrap_axis(axis, rank) != rank - 1)
        return dg_refuse(match, "Softmax is over axis %" PRId64 ", not the last of %d", axis, rank);
    return true;
}

static bool masks_keep_rank(dg_match *match)
{
    static const char *const masks[] = {"mask", "bias", "kept", "hidden"};
    int rank = dg_bound_type(match, "scores")->rank;

    for (size_t i = 0; i < DG_COUNT(masks); i++) {
        const dg_value *mask = dg_bound(match, masks[i]);
        if (mask && (mask->type.rank == DG_RANK_UNKNOWN || mask->type.rank > rank))
            return dg_refuse(match, "a mask has shape %s, which may add axes to the scores' %s",
                             dg_bound_shape_text(match, masks[i]).text,
                             dg_bound_shape_text(match, "scores").text);
    }
    return !dg_bound(match, "fill") || dg_require_scalar(match, "fill", "scores");
}

static double core_scale(const dg_match *match)
{
    const dg_node *scaling = dg_bound_node(match, "scaled");
    return scaling ? dg_scale_factor(scaling, dg_bound(match, "scale")) : 1;
}

static bool core_scale_is_scalar(dg_match *match)
{
    return !dg_bound_node(match, "scaled") || (dg_require_scalar(match, "scale", "scores") &&
                                               dg_require_normal_scale(match, core_scale(match)));
}

static const dg_guard one_rank = {"one-rank", operands_have_one_rank,
                                  "q, k and v have one known rank, of at least 2."};
static const dg_guard last_axis = {"last-axis", softmax_is_over_keys,
                                   "Softmax is over the last axis."};
static const dg_guard mask_shape = {
    "mask-shape", masks_keep_rank,
    "No mask has more axes than the scores, and a fill value is a scalar."};
static const dg_guard scalar_scale = {"scalar-scale", core_scale_is_scalar,
                                      "The scale is a finite scalar other than 0."};

static void fuse_core(dg_edit *edit, const dg_match *match)
{
    dg_value *hidden = dg_bound(match, "hidden");
    dg_node_spec spec = {
        .op = &dg_op_fused_attention,
        .in = {dg_bound(match, "q"), dg_bound(match, "k"), dg_bound(match, "v"),
               dg_bound(match, "mask"), dg_bound(match, "bias"),
               hidden ? hidden : dg_bound(match, "kept")},
        .attrs = {DG_FLOAT("scale", (float)core_scale(match)),
                  DG_INT("zeroed_rows",
                         dg_bound_node(match, "safe") ? DG_ZERO_NAN_ROWS : DG_ZERO_NO_ROWS)},
    };
    double fill;

    if (dg_bound(match, "fill") && dg_value_scalar(dg_bound(match, "fill"), &fill)) {
        dg_spec_set_attr(&spec, (dg_attr)DG_FLOAT("fill", (float)fill));
        dg_spec_set_attr(&spec, (dg_attr)DG_INT("fills_on", hidden != NULL));
    }
    dg_replace_root(edit, match, &spec);
}

/* ---- ONNX's Attention, where it does no more than the core ---- */

enum { HEAD_RANK = 4 };

static bool has_fixed_heads(const dg_type *type)
{
    return type->rank == HEAD_RANK && dg_dim_is_number(type->dims[1]) && type->dims[1] > 0 &&
           dg_dim_is_number(type->dims[3]) && type->dims[3] > 0;
}

static bool has_no_options(const dg_node *node)
{
    for (int i = 1; i < node->n_outputs; i++) {
        if (node->outputs[i]->uses)
            return false;
    }
    return !dg_attr_int(node, "is_causal") && dg_attr_int(node, "left_window_size") < 0 &&
           dg_attr_int(node, "right_window_size") < 0 && dg_attr_float(node, "softcap") == 0 &&
           dg_attr_int(node, "softmax_precision") != DG_FLOAT64;
}

static bool is_flat(const dg_match *match)
{
    return dg_bound_type(match, "q")->rank == HEAD_RANK - 1;
}

/* An operand's type as [batch, heads, length, depth]. */
static dg_type heads_of(const dg_match *match, int index)
{
    const dg_type *x = dg_bound_type(match, operands[index]);

    if (!is_flat(match) || x->rank != HEAD_RANK - 1)
        return is_flat(match) ? (dg_type){0} : *x;

    int64_t count = dg_attr_int(dg_match_root(match), index ? "kv_num_heads" : "q_num_heads");
    dg_dim dims[] = {x->dims[0], count, x->dims[1], dg_dim_div(NULL, x->dims[2], count)};
    return dg_type_make(x->dtype, HEAD_RANK, dims);
}

static bool is_like_core(dg_match *match)
{
    const dg_value *mask = dg_bound(match, "mask");

    for (int i = 0; i < N_OPERANDS; i++) {
        dg_type heads = heads_of(match, i);
        if (!has_fixed_heads(&heads))
            return false;
    }
    /* The operator would pad a shorter mask. */
    if (mask &&
        (mask->type.rank < 1 || (mask->type.dtype != DG_FLOAT32 && mask->type.dtype != DG_BOOL) ||
         !dg_dims_provably_equal(mask->type.dims[mask->type.rank - 1], heads_of(match, 1).dims[2])))
        return false;
    return dg_bound_type(match, "q")->dtype == DG_FLOAT32 && has_no_options(dg_match_root(match));
}

static const dg_guard like_core = {
    NULL, is_like_core,
    "q is float32. q, k and v have a fixed number of heads and a fixed head size. The mask spans "
    "the keys. The node is not causal, has no window or softcap, and only its first output is "
    "read."};

/* Heads and tokens change places. */
static const int64_t split_perm[HEAD_RANK] = {0, 2, 1, 3};

static dg_value *split_operand(dg_edit *edit, const dg_match *match, int index)
{
    dg_value *x = dg_bound(match, operands[index]);
    dg_type heads = heads_of(match, index);
    const int64_t shape[] = {0, 0, heads.dims[1], heads.dims[3]};

    if (!is_flat(match))
        return x;
    x = dg_edit_with_list(edit, &dg_op_reshape, x, shape, HEAD_RANK);
    return dg_edit_transpose(edit, x, split_perm, HEAD_RANK);
}

static void lower_operator(dg_edit *edit, const dg_match *match)
{
    static const int64_t k_perm[HEAD_RANK] = {0, 1, 3, 2};
    const dg_attr *scale = dg_find_attr(dg_match_root(match), "scale");
    dg_type q = heads_of(match, 0);
    int64_t repeats = dg_dim_div(NULL, q.dims[1], heads_of(match, 1).dims[1]);
    dg_node_spec spec = {
        .op = &dg_op_fused_attention,
        .in[N_OPERANDS] = dg_bound(match, "mask"),
        .attrs = {DG_FLOAT("scale", scale ? scale->f : 1 / sqrtf((float)q.dims[3])),
                  DG_INT("zeroed_rows", DG_ZERO_HIDDEN_ROWS), DG_INTS("k_perm", k_perm, HEAD_RANK),
                  DG_INT("k_repeats", repeats), DG_INT("v_repeats", repeats)},
    };

    for (int i = 0; i < N_OPERANDS; i++)
        spec.in[i] = split_operand(edit, match, i);
    if (is_flat(match)) {
        const int64_t flat[] = {0, 0, q.dims[1] * heads_of(match, 2).dims[3]};
        dg_spec_set_attr(&spec, (dg_attr)DG_INTS("out_perm", split_perm, HEAD_RANK));
        dg_value *heads = dg_edit_add(edit, &spec);
        spec = (dg_node_spec){&dg_op_reshape, {heads, dg_edit_int64s(edit, flat, DG_COUNT(flat))}};
    }
    dg_replace_root(edit, match, &spec);
}

/* ---- What surrounds it ---- */

/* Which of q, k and v the matched node makes. If it makes several, each is absorbed in turn. */
static int operand_index(const dg_match *match)
{
    int index = 0;
    while (index < N_OPERANDS - 1 &&
           dg_input(dg_match_root(match), index) != dg_bound(match, "operand"))
        index++;
    return index;
}

static void absorb_operand_transpose(dg_edit *edit, const dg_match *match)
{
    int index = operand_index(match);
    dg_absorb_transpose(edit, dg_match_root(match), index, perm_attrs[index]);
}

static bool widens_keys_or_values(dg_match *match)
{
    return operand_index(match) > 0 &&
           dg_dtype_in(dg_bound_type(match, "x")->dtype, DG_TYPES_HALF) &&
           dg_bound_type(match, "operand")->dtype == DG_FLOAT32;
}

static const dg_guard half_cache = {
    NULL, widens_keys_or_values,
    "The Cast widens float16 or bfloat16, and its result is used only as k or v."};

static void absorb_operand_cast(dg_edit *edit, const dg_match *match)
{
    dg_edit_set_input(edit, dg_match_root(match), operand_index(match), dg_bound(match, "x"));
}

static void absorb_result_transpose(dg_edit *edit, const dg_match *match)
{
    const dg_node *attention = dg_bound_node(match, "result");
    dg_perm first = dg_perm_of_attr(attention, "out_perm");
    dg_perm second = dg_perm_of_transpose(dg_match_root(match));
    dg_perm both = dg_perm_compose(&first, &second);
    dg_node_spec spec = dg_spec_of(attention);

    dg_spec_set_attr(&spec, (dg_attr)DG_INTS("out_perm", both.at, both.rank));
    dg_replace_root(edit, match, &spec);
}

static double combined_scale(const dg_match *match)
{
    const dg_node *scaling = dg_bound_node(match, "scaled");

    return dg_attr_float(dg_match_root(match), "scale") *
           dg_scale_factor(scaling, dg_bound(match, "scale"));
}

static bool operand_scale_is_scalar(dg_match *match)
{
    return dg_require_scalar(match, "scale", "x") &&
           dg_require_normal_scale(match, combined_scale(match));
}

static const dg_guard scalar_operand_scale = {
    "scalar-scale", operand_scale_is_scalar,
    "The scale is a scalar. Multiplied by the node's current scale, it is finite and not 0."};

static void absorb_operand_scale(dg_edit *edit, const dg_match *match)
{
    dg_node *attention = dg_match_root(match);
    dg_value *unscaled = dg_bound(match, "x");
    float scale = (float)combined_scale(match);

    if (dg_bound_node(match, "operand")) {
        dg_node_spec view = dg_spec_of(dg_bound_node(match, "operand"));
        view.in[0] = unscaled;
        unscaled = dg_edit_add(edit, &view);
    }
    dg_edit_set_input(edit, attention, operand_index(match), unscaled);
    dg_edit_set_attr(edit, attention, (dg_attr)DG_FLOAT("scale", scale));
}

/* ---- Heads that share keys and values ---- */

/* The axis of the operand that FusedAttention takes as its last batch axis. */
static int head_axis(const dg_match *match)
{
    dg_perm perm = dg_perm_of_attr(dg_match_root(match), perm_attrs[operand_index(match)]);
    return perm.rank > 2 ? (int)perm.at[perm.rank - 3] : -1;
}

/* The type with one more axis, after `axis`. */
static dg_type with_axis_after(const dg_type *type, int axis, dg_dim extent)
{
    dg_type longer = *type;

    longer.rank++;
    for (int i = axis + 1; i < longer.rank; i++)
        longer.dims[i] = i == axis + 1 ? extent : type->dims[i - 1];
    return longer;
}

static bool repeats_each_head(const dg_match *match)
{
    const dg_type *x = dg_bound_type(match, "x"), *copies = dg_bound_type(match, "copies");
    int axis = head_axis(match);

    if (operand_index(match) == 0 || axis < 0 || x->rank != dg_bound_type(match, "operand")->rank ||
        copies->rank != x->rank + 1)
        return false;

    dg_dim repeats = copies->dims[axis + 1];
    dg_type spread = with_axis_after(x, axis, 1), repeated = with_axis_after(x, axis, repeats);
    dg_type merged = *x;
    merged.dims[axis] = dg_dim_mul(dg_match_symbols(match), x->dims[axis], repeats);
    return dg_dim_is_number(repeats) && repeats > 0 &&
           dg_shapes_provably_equal(dg_bound_type(match, "spread"), &spread) &&
           dg_shapes_provably_equal(copies, &repeated) &&
           dg_shapes_provably_equal(dg_bound_type(match, "operand"), &merged);
}

static bool heads_are_repeated(dg_match *match)
{
    return repeats_each_head(match) ||
           dg_refuse(match, "going from %s through %s to %s may do more than repeat each head",
                     dg_bound_shape_text(match, "x").text,
                     dg_bound_shape_text(match, "copies").text,
                     dg_bound_shape_text(match, "operand").text);
}

static const dg_guard repeated_heads = {
    "repeated-heads", heads_are_repeated,
    "The three nodes repeat each matrix along the last batch axis a fixed number of times."};

static void absorb_repetition(dg_edit *edit, const dg_match *match)
{
    dg_node *attention = dg_match_root(match);
    int index = operand_index(match);
    const char *name = repeats_attrs[index];
    int64_t repeats = dg_bound_type(match, "copies")->dims[head_axis(match) + 1];

    dg_edit_set_input(edit, attention, index, dg_bound(match, "x"));
    dg_edit_set_attr(
        edit, attention,
        (dg_attr)DG_INT(name, dg_dim_mul(NULL, repeats, dg_attr_int(attention, name))));
}

static const dg_rule rules[] = {
    {
        .name = "core",
        .pattern = "scores = MatMul(q, k);"
                   "scaled = Mul|Div(scores, #scale); scaled = scores;"
                   "filled = Where(kept, scaled, #fill); filled = Where(hidden, #fill, scaled);"
                   "filled = scaled;"
                   "biased = Add(filled, bias);"
                   "masked = Add(filled, mask); masked = Add(biased, mask); masked = filled;"
                   "weights = Softmax(masked);"
                   "undefined = IsNaN(weights);"
                   "safe = Where(undefined, 0, weights); safe = weights;"
                   "y = MatMul(safe, v)",
        .result = "y = FusedAttention(q, k, v, ...)",
        .guards = {&dg_guard_float32, &one_rank, &scalar_scale, &mask_shape, &last_axis,
                   &dg_guard_private, &dg_guard_no_control_edges},
        .rewrite = fuse_core,
        .near_miss = "weights",
    },
    {
        .name = "operator",
        .pattern = "y = Attention(q, k, v, mask?)",
        .result = "y = FusedAttention(q, k, v, mask?)",
        .guards = {&like_core, &dg_guard_no_control_edges},
        .rewrite = lower_operator,
    },
    {
        .name = "transposed-operand",
        .pattern = "operand = Transpose(x);"
                   "y = FusedAttention(operand, ...);"
                   "y = FusedAttention(_, operand, ...);"
                   "y = FusedAttention(_, _, operand, ...)",
        .result = "y = FusedAttention(x, ...)",
        .guards = {&dg_guard_known_rank, &dg_guard_no_control_edges},
        .rewrite = absorb_operand_transpose,
    },
    {
        .name = "scaled-operand",
        .pattern = "scaled = Mul|Div(x, #scale);"
                   "operand = Reshape(scaled, _); operand = scaled;"
                   "y = FusedAttention(operand, ...);"
                   "y = FusedAttention(_, operand, ...)",
        .result = "y = FusedAttention(x, ...)",
        .guards = {&scalar_operand_scale, &dg_guard_no_control_edges},
        .rewrite = absorb_operand_scale,
    },
    {
        .name = "grouped-heads",
        .pattern = "spread = Unsqueeze|Reshape(x, _); copies = Expand(spread, _);"
                   "operand = Reshape(copies, _);"
                   "y = FusedAttention(_, operand, ...);"
                   "y = FusedAttention(_, _, operand, ...)",
        .result = "y = FusedAttention(_, x, ...)",
        .guards = {&repeated_heads, &dg_guard_no_control_edges},
        .rewrite = absorb_repetition,
    },
    {
        .name = "narrow-cache",
        .pattern = "operand = Cast(x);"
                   "y = FusedAttention(_, operand, ...);"
                   "y = FusedAttention(_, _, operand, ...)",
        .result = "y = FusedAttention(_, x, ...)",
        .guards = {&half_cache, &dg_guard_no_control_edges},
        .rewrite = absorb_operand_cast,
    },
    {
        .name = "transposed-result",
        .pattern = "result = FusedAttention(q, k, v, ...); y = Transpose(result)",
        .result = "y = FusedAttention(q, k, v, ...)",
        .guards = {&dg_guard_private, &dg_guard_no_control_edges},
        .rewrite = absorb_result_transpose,
    },
};

const dg_pass dg_pass_attention = {
    .name = "attention",
    .summary =
        "Fuses MatMul, Softmax and MatMul into attention, with their scales, masks and Transposes",
    .changed =
        "The full matrix of scores is never stored, and the Transposes of q, k, v and the result "
        "become strides. Scales on q, on k and on the scores are combined into one. Query heads "
        "that share keys and values read them without a copy, and read them together when there is "
        "a single query. Keys and values that were cast from float16 or bfloat16 are read as they "
        "are stored. Keys that the masks hide from a whole block of queries are skipped.",
    .kept = "A row that is masked with -inf throughout still gives NaN, or zeros if IsNaN and "
            "Where followed the Softmax. Masked keys are skipped only if the data shows that their "
            "attention weights are exactly 0, so a NaN among them still propagates.",
    .never = "Attention is not fused if another node reads its scores or its attention weights, or "
             "if it is not float32.",
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};
