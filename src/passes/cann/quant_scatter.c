/* CANN's two passes for tokens that are quantised on their way into a KV cache. */
#include "ops/index/tensor_scatter.h"
#include "passes/cann/samples.h"
#include "passes/common.h"
#include "passes/passes.h"

/* ---- With given scales ---- */

static bool dtypes_fit(dg_match *match)
{
    return dg_require_dtype(match, "x", DG_TYPES_HALF) &&
           dg_require_dtype(match, "scale", DG_TYPE(DG_BFLOAT16) | DG_TYPE(DG_FLOAT32)) &&
           (!dg_bound(match, "offset") || dg_require_dtype(match, "offset", DG_TYPE(DG_BFLOAT16)));
}

static bool rounding_is_plain(dg_match *match)
{
    const dg_node *quantiser = dg_bound_node(match, "codes");
    const char *mode = dg_attr_string(quantiser, "round_mode");

    if (dg_attr_int(quantiser, "sqrt_mode"))
        return dg_refuse(match, "sqrt_mode is %" PRId64, dg_attr_int(quantiser, "sqrt_mode"));
    return strcmp(mode, "round") == 0 || dg_refuse(match, "round_mode is \"%s\"", mode);
}

static bool scales_serve_last_axis(dg_match *match)
{
    const dg_type *x = dg_bound_type(match, "x"), *scale = dg_bound_type(match, "scale");
    int64_t axis = dg_attr_int(dg_bound_node(match, "codes"), "axis");

    if (x->rank > 0 && scale->rank != DG_RANK_UNKNOWN &&
        dg_wrap_axis(axis, x->rank) == x->rank - 1 &&
        dg_dims_provably_equal(dg_dim_product(dg_match_symbols(match), scale->dims, scale->rank),
                               x->dims[x->rank - 1]))
        return true;
    return dg_refuse(match, "the scale has shape %s, for axis %" PRId64 " of %s",
                     dg_bound_shape_text(match, "scale").text, axis,
                     dg_bound_shape_text(match, "x").text);
}

static bool writes_inner_axis(dg_match *match)
{
    int rank = dg_bound_type(match, "x")->rank;
    int64_t axis = dg_attr_int(dg_match_root(match), "axis");

    return dg_wrap_axis(axis, rank) < rank - 1 ||
           dg_refuse(match, "Scatter's axis %" PRId64 " is the last of %d", axis, rank);
}

static bool cache_is_hifloat8(dg_match *match)
{
    return dg_match_root(match)->outputs[0]->type.dtype == DG_HIFLOAT8;
}

static bool cache_is_other(dg_match *match)
{
    return !cache_is_hifloat8(match);
}

static const dg_guard hifloat8 = {NULL, cache_is_hifloat8, "The cache is HiFloat8."};
static const dg_guard not_hifloat8 = {NULL, cache_is_other, "The cache is int8, e4m3 or e5m2."};
static const dg_guard dtypes = {
    "types", dtypes_fit,
    "x is float16 or bfloat16, the scale bfloat16 or float32, and an offset bfloat16."};
static const dg_guard rounding = {"rounding", rounding_is_plain,
                                  "sqrt_mode is 0, and round_mode is \"round\"."};
static const dg_guard channel_scales = {"scale-shape", scales_serve_last_axis,
                                        "There is a scale for each position along x's last axis."};
static const dg_guard inner_axis = {"axis", writes_inner_axis, "Scatter's axis is not the last."};

// clang-format off
#define STATIC_RULE(rule_name, round_mode, filter, dtype, code)                                  \
    {.name = (rule_name),                                                                        \
     .pattern = "codes = AscendQuantV2(x, scale, offset?);"                                      \
                "y = dougong.Scatter<axis=$axis>(cache, indices, codes)",                        \
     .result = "y = QuantUpdateScatter<reduce=update, axis=$axis, reciprocal_scale=1,"           \
               " round_mode=" round_mode ">(cache, indices, x, scale, offset?)",                 \
     .guards = {&(filter), &dtypes, &rounding, &channel_scales, &inner_axis, &dg_guard_private,  \
                &dg_guard_no_control_edges},                                                     \
     .sample = DG_SAMPLE(DG_TYPED("x", "bfloat16", 2,1,8) DG_TYPED("scale", "bfloat16", 8)       \
                         DG_TYPED("offset", "bfloat16", 8) DG_TYPED("cache", dtype, 2,4,8)       \
                         DG_SHAPED("indices", 2) DG_SET("codes.dst_type", code) DG_SET("axis", 1))}
// clang-format on

static const dg_rule static_rules[] = {
    STATIC_RULE("ties-to-even", "rint", not_hifloat8, "int8", 2),
    STATIC_RULE("hifloat8", "round", hifloat8, "hifloat8", 34),
};

const dg_pass dg_pass_ascend_quant_scatter = {
    .name = "AscendQuantV2ScatterFusionPass",
    .summary = "Fuses AscendQuantV2 and the Scatter of its result into QuantUpdateScatter",
    .cann_stage = "AfterInferShape",
    .kept = "Every result is the same bit for bit.",
    .never = "Scales along any axis but the last are not fused. CANN's pass would apply them along "
             "the last axis.",
    .only_with = &dg_op_ascend_quant_v2,
    .preconditions = {&dg_guard_target},
    .rules = static_rules,
    .n_rules = DG_COUNT(static_rules),
};

/* ---- With scales from the data. The scale and the offset have Scatters beside the pattern. ----
 */

enum { SCALE, OFFSET, N_TERMS };
enum { CODES_PER_WORD = 8, WIDEST_TOKEN = 14960 };

/* The way of the scale or the offset into its cache. A node that is not there is NULL. */
struct branch {
    dg_node *scatter, *unsqueeze;
};

static dg_node *sole_reader(const dg_value *value, const dg_op_def *op, int input)
{
    const dg_use *use = value && dg_has_one_use(value) ? value->uses : NULL;
    return use && use->node && use->node->op == op && use->index == input ? use->node : NULL;
}

static struct branch branch_of(const dg_match *match, int term)
{
    const dg_value *value = dg_output(dg_bound_node(match, "codes"), 1 + term);
    struct branch branch;

    if (term == OFFSET)
        value = dg_output(sole_reader(value, &dg_op_neg, 0), 0);
    branch.scatter = sole_reader(value, &dg_op_cache_scatter, DG_SCATTER_UPDATE);
    branch.unsqueeze = sole_reader(dg_output(branch.scatter, 0), &dg_op_unsqueeze, 0);
    return branch;
}

/* Of the three nodes whose results are replaced. */
static dg_node *first_replaced(const dg_match *match)
{
    dg_node *first = dg_match_root(match);

    for (int term = 0; term < N_TERMS; term++) {
        dg_node *unsqueeze = branch_of(match, term).unsqueeze;
        first = unsqueeze && unsqueeze->position < first->position ? unsqueeze : first;
    }
    return first;
}

static bool token_is_int4(dg_match *match)
{
    if (dg_attr_int(dg_bound_node(match, "codes"), "is_symmetrical"))
        return dg_refuse(match, "is_symmetrical is set, so there are no offsets");
    return dg_require_dtype(match, "x", DG_TYPES_HALF) &&
           dg_require_dtype(match, "codes", DG_TYPE(DG_INT4)) &&
           dg_require_dtype(match, "indices", DG_TYPE(DG_INT32)) &&
           dg_require_dtype(match, "cache", DG_TYPE(DG_INT32)) &&
           dg_require_dtype(match, "y", DG_TYPE(DG_INT4));
}

static bool require_shape(dg_match *match, const dg_value *value, int rank, const dg_dim *dims)
{
    dg_type needed = dg_type_make(value->type.dtype, rank, dims);

    return dg_shapes_provably_equal(&value->type, &needed) ||
           dg_refuse(match, "\"%s\" has shape %s, not provably %s", value->name,
                     dg_shape_text(dg_match_symbols(match), &value->type).text,
                     dg_shape_text(dg_match_symbols(match), &needed).text);
}

static bool writes_axis_1(dg_match *match, const dg_node *scatter)
{
    int axis = dg_wrap_axis(dg_attr_int(scatter, "axis"), scatter->outputs[0]->type.rank);
    return axis == 1 ||
           dg_refuse(match, "node \"%s\" writes along axis %d, not 1", scatter->name, axis);
}

static bool shapes_fit(dg_match *match)
{
    const dg_type *x = dg_bound_type(match, "x"), *cache = dg_bound_type(match, "cache");

    if (x->rank != 3 || cache->rank != 4)
        return dg_refuse(match, "x and the cache have ranks %d and %d, not 3 and 4", x->rank,
                         cache->rank);

    dg_dim batch = x->dims[0], length = cache->dims[1], width = x->dims[2];
    if (!dg_dim_is_number(width) || width % CODES_PER_WORD != 0 || width > WIDEST_TOKEN)
        return dg_refuse(match, "a token has %s elements, not a multiple of %d up to %d",
                         dg_dim_text(dg_match_symbols(match), width).text, CODES_PER_WORD,
                         WIDEST_TOKEN);
    return require_shape(match, dg_bound(match, "x"), 3, (dg_dim[]){batch, 1, width}) &&
           require_shape(match, dg_bound(match, "indices"), 1, &batch) &&
           require_shape(match, dg_bound(match, "cache"), 4,
                         (dg_dim[]){batch, length, 1, width / CODES_PER_WORD}) &&
           require_shape(match, dg_bound(match, "y"), 3, (dg_dim[]){batch, length, width}) &&
           writes_axis_1(match, dg_bound_node(match, "written"));
}

static bool terms_are_cached(dg_match *match)
{
    const dg_type *y = dg_bound_type(match, "y");
    const dg_dim dims[] = {1, y->dims[0], y->dims[1]};

    for (int term = 0; term < N_TERMS; term++) {
        struct branch branch = branch_of(match, term);
        if (!branch.scatter || !branch.unsqueeze)
            return dg_refuse(match, "the %s does not go through just %sScatter and Unsqueeze",
                             term == SCALE ? "scale" : "offset", term == SCALE ? "" : "Neg, ");
        if (dg_input(branch.scatter, DG_SCATTER_INDICES) != dg_bound(match, "indices"))
            return dg_refuse(match, "node \"%s\" has other indices than the codes have",
                             branch.scatter->name);
        if (!require_shape(match, dg_input(branch.scatter, DG_SCATTER_CACHE), 2, dims + 1) ||
            !require_shape(match, branch.unsqueeze->outputs[0], 3, dims))
            return false;
    }
    return true;
}

/* dg_guard_private would mind the readers of the scale and the offset. */
static bool codes_are_private(dg_match *match)
{
    const dg_node *node;

    for (int i = 1; (node = dg_match_node(match, i)); i++) {
        if (!dg_require_private(match, node->outputs[0]))
            return false;
    }
    return true;
}

static bool caches_come_first(dg_match *match)
{
    const dg_node *first = first_replaced(match);

    for (int term = 0; term < N_TERMS; term++) {
        struct branch branch = branch_of(match, term);
        const dg_node *update = dg_input(branch.scatter, DG_SCATTER_UPDATE)->producer;
        if (!dg_require_movable(match, branch.scatter, DG_SCATTER_CACHE, first) ||
            !dg_require_movable(match, branch.unsqueeze, 1, first) ||
            !dg_require_movable(match, update, 1, first))
            return false;
    }
    return dg_require_movable(match, dg_bound_node(match, "written"), DG_SCATTER_CACHE, first);
}

static const dg_guard int4_token = {"types", token_is_int4,
                                    "x is float16 or bfloat16, and is quantised to int4 with "
                                    "offsets. The indices and the cache are "
                                    "int32, and y is int4."};
static const dg_guard cache_shapes = {"shapes", shapes_fit,
                                      "x is [B, 1, H], the indices [B], the cache [B, S, 1, H/8] "
                                      "and y [B, S, H]. H is a multiple of 8 "
                                      "up to 14960, and Scatter writes along S."};
static const dg_guard cached_terms = {
    "terms", terms_are_cached,
    "The scale and the negated offset each go only into a Scatter with the same indices. The [B, "
    "S] result of that Scatter goes only into an Unsqueeze to [1, B, S]."};
static const dg_guard private_codes = {
    "private", codes_are_private,
    "Nothing outside the pattern reads the quantised values on their way to the cache."};
static const dg_guard cache_order = {
    "order", caches_come_first,
    "The three caches are computed before the first result, and no control edge orders the nodes "
    "of the scale or the offset."};

static void fuse_three_scatters(dg_edit *edit, const dg_match *match)
{
    const struct branch branches[N_TERMS] = {branch_of(match, SCALE), branch_of(match, OFFSET)};
    const int64_t target[] = {0, 0, 1, dg_bound_type(match, "x")->dims[2]};

    edit->cursor = first_replaced(match);
    dg_value *nibbles =
        dg_edit_add(edit, &(dg_node_spec){&dg_op_bitcast,
                                          {dg_bound(match, "cache")},
                                          {DG_INT("type", dg_dtype_cann_code(DG_INT4))}});
    dg_node_spec spec = {&dg_op_dynamic_quant_update_scatter_v2,
                         {dg_bound(match, "x"), dg_bound(match, "indices"),
                          dg_edit_with_list(edit, &dg_op_reshape, nibbles, target, 4),
                          dg_input(branches[SCALE].scatter, DG_SCATTER_CACHE),
                          dg_input(branches[OFFSET].scatter, DG_SCATTER_CACHE)},
                         .n_outputs = 1 + N_TERMS,
                         .name = dg_bound_node(match, "written")->name};
    const dg_node *fused = dg_edit_add_node(edit, &spec);

    dg_edit_replace(edit, dg_bound(match, "y"), dg_output(fused, 0));
    for (int term = 0; term < N_TERMS; term++) {
        dg_edit_replace(edit, dg_output(branches[term].unsqueeze, 0), dg_output(fused, 1 + term));
        dg_edit_prune(edit, branches[term].unsqueeze);
    }
}

static const dg_rule dynamic_rule = {
    .name = "int4",
    .pattern = "codes = DynamicQuantV2(x); eights = Reshape(codes, _); words = Bitcast(eights);"
               "flat = Reshape(words, _); flat = words; update = Reshape(flat, _); update = flat;"
               "written = dougong.Scatter(cache, indices, update);"
               "rows = Reshape(written, _); rows = written; nibbles = Bitcast(rows);"
               "y = Reshape(nibbles, _)",
    .result = "var = Reshape(Bitcast(cache), shape); y, scales, offsets ="
              " DynamicQuantUpdateScatterV2(x, indices, var, scale_cache, offset_cache)",
    .guards = {&int4_token, &cache_shapes, &cached_terms, &private_codes, &cache_order,
               &dg_guard_no_control_edges},
    .rewrite = fuse_three_scatters,
    .near_miss = "written",
};

const dg_pass dg_pass_dynamic_quant_scatter = {
    .name = "DynamicQuantUpdateScatterV2FusionPass",
    .summary = "Fuses an int4 DynamicQuantV2 with the Scatters of its values, scales and offsets",
    .cann_stage = "AfterInferShape",
    .details =
        "Front ends hold an int4 cache as int32, with eight values in each word. The pattern does "
        "not show the Scatters into `scale_cache` and `offset_cache`, which are fused too.",
    .changed = "The results of the Unsqueezes after those two Scatters become the outputs `scales` "
               "and `offsets`.",
    .kept = "Every result is the same bit for bit.",
    .never = "A DynamicQuantV2 is not fused if it has smoothing scales, or more than one token per "
             "sequence.",
    .only_with = &dg_op_dynamic_quant_v2,
    .preconditions = {&dg_guard_target},
    .rules = &dynamic_rule,
    .n_rules = 1,
};
