/* CANN's two passes for an AddRmsNorm whose result is quantised. The norm has several readers that
 * all go, so the guards and the rewrites find those beside the root. */
#include "passes/common.h"
#include "passes/passes.h"

enum { SMOOTHING = 1, GROUP_INDEX }; /* inputs of DynamicQuant */
enum { NORMED, RSTD, SUM };          /* outputs of AddRmsNorm */
enum { N_QUANTISERS = 2, MAX_ADDS = 4 };

/* Those of what the root quantises. */
struct readers {
    dg_node *quantisers[N_QUANTISERS]; /* the root, and one that can share a node with it */
    dg_node *cast;                     /* to float32 */
    const dg_node *other;              /* the first that is none of these */
};

static dg_node *norm_of(const dg_match *match)
{
    return dg_bound_node(match, "normed");
}

/* CANN has a second quantised result only where both are smoothed. */
static bool can_be_second(const dg_use *use, const dg_node *first)
{
    const dg_node *node = use->node;

    return node->op == &dg_op_dynamic_quant && use->index == 0 && !dg_input(node, GROUP_INDEX) &&
           dg_input(first, SMOOTHING) && dg_input(node, SMOOTHING) &&
           node->outputs[0]->type.dtype == first->outputs[0]->type.dtype;
}

static struct readers readers_of(const dg_match *match)
{
    dg_node *root = dg_match_root(match);
    struct readers readers = {{root}};

    for (const dg_use *use = dg_input(root, 0)->uses; use; use = use->next) {
        dg_node *node = use->node;
        if (!node || node == root)
            continue;
        if (!readers.quantisers[1] && can_be_second(use, root))
            readers.quantisers[1] = node;
        else if (!readers.cast && node->op == &dg_op_cast &&
                 node->outputs[0]->type.dtype == DG_FLOAT32)
            readers.cast = node;
        else if (!readers.other)
            readers.other = node;
    }
    return readers;
}

/* ---- Guards ---- */

static bool norm_fits(dg_match *match)
{
    const dg_value *rstd = dg_output(norm_of(match), RSTD);

    if (dg_bound_type(match, "gamma")->rank != 1 || dg_bound_type(match, "normed")->rank < 1)
        return dg_refuse(match, "gamma has shape %s, which is not just the last axis of %s",
                         dg_bound_shape_text(match, "gamma").text,
                         dg_bound_shape_text(match, "normed").text);
    return dg_require_dtype(match, "normed", DG_TYPES_HALF) &&
           (!rstd || !rstd->uses ||
            dg_refuse(match, "rstd (\"%s\") is read, and the fused node has none", rstd->name));
}

static bool quantisers_fit(dg_match *match)
{
    const struct readers readers = readers_of(match);
    dg_dtype dtype = dg_bound_type(match, "normed")->dtype;

    for (int i = 0; i < N_QUANTISERS && readers.quantisers[i]; i++) {
        const dg_value *smoothing = dg_input(readers.quantisers[i], SMOOTHING);
        if (smoothing && smoothing->type.dtype != dtype)
            return dg_refuse(match, "\"%s\" is %s, but the norm is %s", smoothing->name,
                             dg_dtype_name(smoothing->type.dtype), dg_dtype_name(dtype));
    }
    return true;
}

static bool readers_can_move(dg_match *match)
{
    const struct readers readers = readers_of(match);

    for (int i = 0; i < N_QUANTISERS && readers.quantisers[i]; i++) {
        if (!dg_require_movable(match, readers.quantisers[i], SMOOTHING, norm_of(match)))
            return false;
    }
    return !readers.cast || dg_require_movable(match, readers.cast, 1, norm_of(match));
}

static bool has_cast(dg_match *match)
{
    return readers_of(match).cast;
}

static bool has_no_other_reader(dg_match *match)
{
    const dg_node *other = readers_of(match).other;

    return !other || dg_refuse(match, "\"%s\" is also read by node \"%s\" (%s)",
                               dg_bound(match, "normed")->name, other->name, other->op->name);
}

static bool gives_int8(dg_match *match)
{
    return dg_require_dtype(match, "codes", DG_TYPE(DG_INT8));
}

static bool view_keeps_rows(dg_match *match)
{
    const dg_type *from = dg_bound_type(match, "normed"), *to = dg_bound_type(match, "rows");

    if (to->rank > 0 && dg_dims_provably_equal(from->dims[from->rank - 1], to->dims[to->rank - 1]))
        return true;
    return dg_refuse(match, "the Reshape turns %s into %s, whose rows may be others",
                     dg_bound_shape_text(match, "normed").text,
                     dg_bound_shape_text(match, "rows").text);
}

static const char *const sums[MAX_ADDS] = {"sum1", "sum2", "sum3", "sum4"};
static const char *const addends[MAX_ADDS + 1] = {"a0", "a1", "a2", "a3", "a4"};

/* A silent filter, so that the search goes on with fewer Adds. */
static bool adds_can_go(dg_match *match)
{
    const dg_type *x2 = dg_bound_type(match, "x2");

    for (int i = 0; i < MAX_ADDS; i++) {
        const dg_node *add = dg_bound_node(match, sums[i]);
        if (add && (!dg_has_one_use(add->outputs[0]) || dg_has_control_edges(add) ||
                    !dg_shapes_provably_equal(&dg_input(add, 0)->type, x2) ||
                    !dg_shapes_provably_equal(&dg_input(add, 1)->type, x2)))
            return false;
    }
    return true;
}

static const dg_guard norm_form = {
    "norm", norm_fits,
    "The norm is float16 or bfloat16, it is over the last axis, and nothing reads rstd."};
static const dg_guard smoothing_dtype = {"smoothing", quantisers_fit,
                                         "Smoothing scales have the norm's dtype."};
static const dg_guard movable = {
    "order", readers_can_move,
    "Smoothing scales are computed before the norm, and no control edge orders its readers."};
static const dg_guard widened = {NULL, has_cast, "A Cast to float32 also reads `normed`."};
static const dg_guard only_readers = {
    "readers", has_no_other_reader,
    "The only nodes that read `normed` are that Cast and one DynamicQuant, or two DynamicQuants "
    "that both have smoothing scales and the same output dtype. `normed` may be an output of the "
    "graph."};
static const dg_guard int8_codes = {"int8", gives_int8, "The quantised values are int8."};
static const dg_guard same_rows = {"rows", view_keeps_rows, "A Reshape keeps the last axis."};
static const dg_guard private_adds = {NULL, adds_can_go,
                                      "Each fused Add has one reader and does not broadcast. Any "
                                      "other Add stays outside the fused node."};

/* ---- The rewrites ---- */

static dg_node_spec spec_for(const dg_match *match, const dg_op_def *op, int first_smoothing)
{
    const struct readers readers = readers_of(match);
    const dg_node *norm = norm_of(match);
    dg_node_spec spec = {.op = op,
                         .attrs = {DG_FLOAT("epsilon", dg_attr_float(norm, "epsilon"))},
                         .n_outputs = dg_count_ports(op->outputs),
                         .name = norm->name};

    for (int i = 0; i < N_QUANTISERS && readers.quantisers[i]; i++)
        spec.in[first_smoothing + i] = dg_input(readers.quantisers[i], SMOOTHING);
    return spec;
}

/* `view` is the Reshape before the quantiser, which now follows its results; or NULL. */
static void replace_quantiser(dg_edit *edit, dg_node *quantiser, const dg_node *view,
                              dg_value *codes, dg_value *scales)
{
    edit->cursor = quantiser;
    if (view) {
        dg_node_spec same = dg_spec_of(view);
        same.in[0] = codes;
        same.name = NULL;
        codes = dg_edit_add(edit, &same);

        dg_value *shape =
            dg_edit_add(edit, &(dg_node_spec){&dg_op_shape, {codes}, {DG_INT("end", -1)}});
        scales = dg_edit_add(
            edit, &(dg_node_spec){&dg_op_reshape, {scales, shape}, {DG_INT("allowzero", 1)}});
    }
    dg_edit_replace(edit, quantiser->outputs[0], codes);
    dg_edit_replace(edit, quantiser->outputs[1], scales);
    dg_edit_prune(edit, quantiser);
}

/* In both operators the codes are the first outputs, and their scales the last. */
static const dg_node *fuse(dg_edit *edit, const dg_match *match, const dg_node_spec *spec,
                           int normed, int sum)
{
    const struct readers readers = readers_of(match);
    dg_node *norm = norm_of(match);

    edit->cursor = norm;
    const dg_node *fused = dg_edit_add_node(edit, spec);
    for (int i = 0; i < N_QUANTISERS && readers.quantisers[i]; i++)
        replace_quantiser(edit, readers.quantisers[i], dg_bound_node(match, "rows"),
                          dg_output(fused, i),
                          dg_output(fused, spec->n_outputs - N_QUANTISERS + i));
    dg_edit_replace_output(edit, norm, NORMED, dg_output(fused, normed));
    dg_edit_replace_output(edit, norm, SUM, dg_output(fused, sum));
    return fused;
}

static void fuse_with_cast(dg_edit *edit, const dg_match *match)
{
    enum { FIRST_SMOOTHING = 3 };
    enum { Y3 = 2, Y4, X };
    dg_node *cast = readers_of(match).cast;
    dg_node_spec spec = spec_for(match, &dg_op_add_rms_norm_dynamic_quant_v2, FIRST_SMOOTHING);

    for (int i = 0; i < FIRST_SMOOTHING; i++)
        spec.in[i] = dg_input(norm_of(match), i);
    dg_spec_set_attr(&spec, *dg_get_attr(dg_match_root(match), "dst_type"));
    dg_edit_replace(edit, dg_output(cast, 0), dg_output(fuse(edit, match, &spec, Y4, X), Y3));
    dg_edit_prune(edit, cast);
}

static void fuse_with_adds(dg_edit *edit, const dg_match *match)
{
    enum { X2, GAMMA, FIRST_SMOOTHING, FIRST_ADDEND = FIRST_SMOOTHING + N_QUANTISERS };
    enum { X = 2, Y };
    dg_node_spec spec = spec_for(match, &dg_op_multi_add_rms_norm_dynamic_quant, FIRST_SMOOTHING);

    spec.in[X2] = dg_bound(match, "x2");
    spec.in[GAMMA] = dg_bound(match, "gamma");
    for (int i = 0, input = FIRST_ADDEND; i <= MAX_ADDS; i++) {
        if (dg_bound(match, addends[i]))
            spec.in[input++] = dg_bound(match, addends[i]);
    }
    fuse(edit, match, &spec, Y, X);
}

static const dg_rule with_cast = {
    .name = "with-cast",
    .pattern = "normed = AddRmsNorm(x1, x2, gamma); codes = DynamicQuant(normed, smoothing?)",
    .result = "codes, codes2, cast, normed, sum, scale, scale2 ="
              " AddRmsNormDynamicQuantV2(x1, x2, gamma, smoothing?, smoothing2?)",
    .guards = {&widened, &norm_form, &only_readers, &smoothing_dtype, &movable,
               &dg_guard_no_control_edges},
    .rewrite = fuse_with_cast,
};

static const dg_rule with_adds = {
    .name = "with-adds",
    .pattern = "sum1 = Add(a0, a1); sum1 = a0; sum2 = Add(sum1, a2); sum2 = sum1;"
               "sum3 = Add(sum2, a3); sum3 = sum2; sum4 = Add(sum3, a4); sum4 = sum3;"
               "normed = AddRmsNorm(sum4, x2, gamma); rows = Reshape(normed, shape); rows = normed;"
               "codes = DynamicQuant(rows, smoothing?)",
    .result = "codes, codes2, sum, normed, scale, scale2 = MultiAddRmsNormDynamicQuant(x2, gamma,"
              " smoothing?, smoothing2?, a0, a1?, a2?, a3?, a4?)",
    .guards = {&private_adds, &norm_form, &int8_codes, &same_rows, &smoothing_dtype, &movable,
               &dg_guard_no_control_edges},
    .rewrite = fuse_with_adds,
};

#define KEPT                                                                                    \
    "The norm keeps its epsilon, and every result is the same bit for bit. CANN's kernel "      \
    "quantises the norm before it is rounded to 16 bits, so on a device a quantised value may " \
    "differ by one."

const dg_pass dg_pass_add_rms_norm_dynamic_quant = {
    .name = "AddRmsNormDynamicQuantV2FusionPass",
    .summary = "Fuses AddRmsNorm with the Cast and the one or two DynamicQuants that read it",
    .cann_stage = "AfterInferShape",
    .details = "The pattern does not show the Cast, or the optional second DynamicQuant with its "
               "`smoothing2`. Both are fused too.",
    .changed = "The results of the Cast and of the second DynamicQuant become the outputs `cast`, "
               "`codes2` and `scale2`.",
    .kept = KEPT,
    .never = "A DynamicQuant with groups of rows is not fused.",
    .only_with = &dg_op_dynamic_quant,
    .preconditions = {&dg_guard_target},
    .rules = &with_cast,
    .n_rules = 1,
};

const dg_pass dg_pass_multi_add_rms_norm_dynamic_quant = {
    .name = "MultiAddRmsNormDynamicQuantFusionPass",
    .summary = "Fuses up to four Adds, AddRmsNorm and the one or two DynamicQuants that read it",
    .cann_stage = "AfterInferShape",
    .details = "A second per-row DynamicQuant is fused too if both have smoothing scales. Any "
               "other reader of the norm gets the fused node's output `normed`.",
    .changed = "A Reshape moves after the fused node, so the quantised values and the scales keep "
               "their shapes.",
    .kept = KEPT,
    .never = "A DynamicQuant with groups of rows is not fused, and neither are Adds that lead to "
             "the norm's x2.",
    .only_with = &dg_op_dynamic_quant,
    .preconditions = {&dg_guard_target},
    .rules = &with_adds,
    .n_rules = 1,
};
