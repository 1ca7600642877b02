/* Exporters spell attention in many ways, but all share one core: MatMul, Softmax, MatMul. That is
 * fused first. Further rules then absorb what surrounds it, a node at a time and in any order. */
#include "passes/common.h"
#include "passes/passes.h"

enum { N_OPERANDS = 3 };

static const char *const operands[N_OPERANDS] = {"q", "k", "v"};
static const char *const perm_attrs[N_OPERANDS] = {"q_perm", "k_perm", "v_perm"};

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

static bool mask_fits_scores(dg_match *match)
{
    if (!dg_bound(match, "mask"))
        return true;

    const dg_type *mask = dg_bound_type(match, "mask"), *scores = dg_bound_type(match, "scores");
    bool fits = mask->rank != DG_RANK_UNKNOWN && mask->rank <= scores->rank;
    for (int axis = 0; fits && axis < mask->rank; axis++) {
        dg_dim size = scores->dims[scores->rank - mask->rank + axis];
        dg_dim sum = dg_dim_broadcast(dg_match_symbols(match), size, mask->dims[axis]);
        fits = mask->dims[axis] == 1 || dg_dims_provably_equal(size, sum);
    }
    if (!fits)
        return dg_refuse(match, "the mask has shape %s, which may enlarge the scores' %s",
                         dg_bound_shape_text(match, "mask").text,
                         dg_bound_shape_text(match, "scores").text);
    return true;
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
static const dg_guard mask_shape = {"mask-shape", mask_fits_scores,
                                    "The mask broadcasts to the scores without enlarging them."};
static const dg_guard scalar_scale = {"scalar-scale", core_scale_is_scalar,
                                      "The scale is one finite number other than 0."};

static void fuse_core(dg_edit *edit, const dg_match *match)
{
    dg_replace_root(edit, match,
                    &(dg_node_spec){
                        .op = &dg_op_fused_attention,
                        .in = {dg_bound(match, "q"), dg_bound(match, "k"), dg_bound(match, "v"),
                               dg_bound(match, "mask")},
                        .attrs = {DG_FLOAT("scale", (float)core_scale(match)),
                                  DG_INT("zero_nan_rows", dg_bound_node(match, "safe") != NULL)},
                    });
}

/* ---- What surrounds it ---- */

/* Which of q, k and v the matched node makes. If it makes several, each is absorbed in turn. */
static int operand_index(const dg_match *match)
{
    int index = 0;
    while (dg_input(dg_match_root(match), index) != dg_bound(match, "operand"))
        index++;
    return index;
}

static dg_perm perm_attr(const dg_node *attention, const char *name)
{
    const dg_attr *attr = dg_find_attr(attention, name);
    dg_perm perm = dg_perm_identity(dg_output(attention, 0)->type.rank);

    for (int axis = 0; attr && axis < perm.rank; axis++)
        perm.at[axis] = attr->ints[axis];
    return perm;
}

/* A Transpose knows its rank from its perm, where FusedAttention needs its operands'. */
static bool source_rank_is_known(dg_match *match)
{
    const dg_value *x = dg_bound(match, "x");

    return x->type.rank != DG_RANK_UNKNOWN ||
           dg_refuse(match, "the rank of \"%s\" is not known", x->name);
}

static const dg_guard known_rank = {"known-rank", source_rank_is_known, "x's rank is known."};

static void absorb_operand_transpose(dg_edit *edit, const dg_match *match)
{
    dg_node *attention = dg_match_root(match);
    int index = operand_index(match);
    dg_perm first = dg_perm_of_transpose(dg_bound_node(match, "operand"));
    dg_perm second = perm_attr(attention, perm_attrs[index]);
    dg_perm both = dg_perm_compose(&first, &second);

    dg_edit_set_input(edit, attention, index, dg_bound(match, "x"));
    dg_edit_set_attr(edit, attention, (dg_attr)DG_INTS(perm_attrs[index], both.at, both.rank));
}

static void absorb_result_transpose(dg_edit *edit, const dg_match *match)
{
    const dg_node *attention = dg_bound_node(match, "result");
    dg_perm first = perm_attr(attention, "out_perm");
    dg_perm second = dg_perm_of_transpose(dg_match_root(match));
    dg_perm both = dg_perm_compose(&first, &second);
    dg_node_spec spec = dg_spec_of(attention);

    dg_spec_set_attr(&spec, (dg_attr)DG_INTS("out_perm", both.at, both.rank));
    dg_replace_root(edit, match, &spec);
}

static double combined_scale(const dg_match *match)
{
    return dg_attr_float(dg_match_root(match), "scale") *
           dg_scale_factor(dg_bound_node(match, "operand"), dg_bound(match, "scale"));
}

static bool operand_scale_is_scalar(dg_match *match)
{
    return dg_require_scalar(match, "scale", "x") &&
           dg_require_normal_scale(match, combined_scale(match));
}

static const dg_guard scalar_operand_scale = {
    "scalar-scale", operand_scale_is_scalar,
    "The scale is one number, and its product with the scale so far is finite and not 0."};

static void absorb_operand_scale(dg_edit *edit, const dg_match *match)
{
    dg_node *attention = dg_match_root(match);
    float scale = (float)combined_scale(match);

    dg_edit_set_input(edit, attention, operand_index(match), dg_bound(match, "x"));
    dg_edit_set_attr(edit, attention, (dg_attr)DG_FLOAT("scale", scale));
}

static const dg_rule rules[] = {
    {
        .name = "core",
        .pattern = "scores = MatMul(q, k);"
                   "scaled = Mul|Div(scores, #scale); scaled = scores;"
                   "masked = Add(scaled, mask); masked = scaled;"
                   "weights = Softmax(masked);"
                   "undefined = IsNaN(weights);"
                   "safe = Where(undefined, 0, weights); safe = weights;"
                   "y = MatMul(safe, v)",
        .result = "y = FusedAttention(q, k, v, mask?)",
        .guards = {&dg_guard_float32, &one_rank, &scalar_scale, &mask_shape, &last_axis,
                   &dg_guard_private, &dg_guard_no_control_edges},
        .rewrite = fuse_core,
        .near_miss = "weights",
    },
    {
        .name = "transposed-operand",
        .pattern = "operand = Transpose(x);"
                   "y = FusedAttention(operand, ...);"
                   "y = FusedAttention(_, operand, ...);"
                   "y = FusedAttention(_, _, operand, ...)",
        .result = "y = FusedAttention(x, ...)",
        .guards = {&known_rank, &dg_guard_no_control_edges},
        .rewrite = absorb_operand_transpose,
    },
    {
        .name = "scaled-operand",
        .pattern = "operand = Mul|Div(x, #scale);"
                   "y = FusedAttention(operand, ...);"
                   "y = FusedAttention(_, operand, ...)",
        .result = "y = FusedAttention(x, ...)",
        .guards = {&scalar_operand_scale, &dg_guard_no_control_edges},
        .rewrite = absorb_operand_scale,
    },
    {
        .name = "transposed-result",
        .pattern = "result = FusedAttention(q, k, v, mask?); y = Transpose(result)",
        .result = "y = FusedAttention(q, k, v, mask?)",
        .guards = {&dg_guard_private, &dg_guard_no_control_edges},
        .rewrite = absorb_result_transpose,
    },
};

const dg_pass dg_pass_attention = {
    .name = "attention",
    .summary = "Fuses MatMul, Softmax and MatMul, with their scales, mask and Transposes",
    .changed = "The scores are never stored whole, and the Transposes of q, k, v and the result "
               "become strides. Scales on q, on k and on the scores are multiplied into one.",
    .kept = "A row that is masked with -inf throughout still gives NaN, or zeros if IsNaN and "
            "Where followed the Softmax.",
    .never = "Attention whose scores or weights are read elsewhere, and any dtype but float32.",
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};
