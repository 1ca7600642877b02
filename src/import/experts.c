/* A mixture of experts, spelled as the patterns of passes/moe/experts.h expect. */
#include "import/builder.h"
#include "import/declare.h"
#include "ops/moe/routed.h"

/* ---- The tensors ---- */

enum { GATE, UP, DOWN };

/* How checkpoints name a layer's router and experts. */
struct naming {
    const char *router;
    const char *stacked_gate_up, *stacked_down;
    const char *list, *modules[3]; /* of experts that are stored one by one; or NULL */
    const char *family;            /* that is published with these names, if it is only one */
};

#define STACKED(experts) experts ".gate_up_proj", experts ".down_proj"

static const struct naming folder_namings[] = {
    {"mlp.gate", STACKED("mlp.experts"), "mlp.experts", {"gate_proj", "up_proj", "down_proj"}},
    {"mlp.router", STACKED("mlp.experts"), .family = "gpt_oss"},
    {"block_sparse_moe.gate",
     STACKED("block_sparse_moe.experts"),
     "block_sparse_moe.experts",
     {"w1", "w3", "w2"},
     "mixtral"},
    {"block_sparse_moe.router", STACKED("block_sparse_moe.experts")},
    {"block_sparse_moe.router.layer", "block_sparse_moe.input_linear.weight",
     "block_sparse_moe.output_linear.weight", .family = "granitemoe"},
};
static const struct naming gguf_naming = {"ffn_gate_inp", "ffn_gate_up_exps.weight",
                                          "ffn_down_exps.weight"};

static const char *in_layer(dg_builder *builder, const char *name)
{
    return dg_layer_name(builder, name, name);
}

static const struct naming *published_naming(const dg_family *family)
{
    for (size_t i = 0; i < DG_COUNT(folder_namings); i++) {
        if (folder_namings[i].family && strcmp(folder_namings[i].family, family->name) == 0)
            return &folder_namings[i];
    }
    return folder_namings;
}

static const struct naming *find_naming(dg_builder *builder)
{
    dg_text routers = {""};

    if (builder->checkpoint->is_gguf)
        return &gguf_naming;
    if (dg_lacks_weights(builder->checkpoint))
        return published_naming(builder->model->family);
    for (size_t i = 0; i < DG_COUNT(folder_namings); i++) {
        const char *name = dg_module_weight(builder, in_layer(builder, folder_namings[i].router));
        if (dg_find_stored(builder->checkpoint, name))
            return &folder_namings[i];
        dg_text_append(&routers, "%s\"%s\"", i > 0 ? ", " : "", name);
    }
    dg_checkpoint_fail(builder->checkpoint, DG_ERR_MODEL,
                       "the router of layer %d is missing: there is none of %s", builder->layer,
                       routers.text);
    return folder_namings;
}

/* Each expert's modules from `first` to `last`, as one weight. */
static dg_file_weight take_listed(dg_builder *builder, const struct naming *naming, int first,
                                  int last, const char *joined_name, const dg_type *shape)
{
    dg_checkpoint *checkpoint = builder->checkpoint;
    int64_t experts = builder->model->experts.count;
    dg_file_weight *parts = dg_checkpoint_alloc(checkpoint, 2 * (size_t)experts, sizeof *parts);
    size_t count = 0;

    for (int64_t expert = 0; parts && expert < experts; expert++) {
        for (int role = first; role <= last; role++)
            parts[count++] = dg_take_weight(
                checkpoint,
                dg_checkpoint_printf(checkpoint, "%s%s.%" PRId64 ".%s.weight", builder->prefix,
                                     naming->list, expert, naming->modules[role]),
                shape);
    }
    return dg_join_weights(checkpoint, joined_name, parts, count);
}

/* ---- The two products ---- */

struct mixture {
    dg_builder *builder;
    const struct naming *naming;
    dg_groups groups;
};

/* NULL for a family that has none. */
static dg_value *build_bias(dg_builder *builder, const char *in_folder, const char *in_gguf,
                            int64_t width)
{
    if (!dg_has_trait(builder->model, DG_CLAMPED_EXPERTS))
        return NULL;
    return dg_build_floats(builder, dg_layer_name(builder, in_folder, in_gguf),
                           DG_SHAPE(builder->model->experts.count, width));
}

/* With the experts' modules from `first` to `last`, each a matrix of this shape. */
static dg_value *multiply(const struct mixture *mixture, dg_value *x, int first, int last,
                          const dg_type *matrix, dg_value *bias)
{
    dg_builder *builder = mixture->builder;
    dg_checkpoint *checkpoint = builder->checkpoint;
    const struct naming *naming = mixture->naming;
    const char *name =
        in_layer(builder, first == DOWN ? naming->stacked_down : naming->stacked_gate_up);
    int64_t experts = mixture->groups.count;
    int64_t rows = (last - first + 1) * matrix->dims[0], depth = matrix->dims[1];
    dg_dtype declared = dg_declared_weight_dtype(checkpoint, name);
    bool is_k_by_n =
        dg_has_trait(builder->model, DG_CLAMPED_EXPERTS) && !checkpoint->is_gguf &&
        (declared ? declared != DG_FLOAT4_E2M1 : dg_find_stored(checkpoint, name) != NULL);
    dg_file_weight weight;

    if (naming->list && !declared && !dg_has_weight(checkpoint, name))
        weight = take_listed(builder, naming, first, last, name, matrix);
    else
        weight = dg_take_weight(checkpoint, name,
                                is_k_by_n ? DG_SHAPE(experts, depth, rows)
                                          : DG_SHAPE(experts, rows, depth));
    return dg_build_grouped(builder, x, mixture->groups, &weight, is_k_by_n, bias);
}

struct halves {
    dg_value *gate, *up;
};

static dg_value *half_of(dg_builder *builder, dg_value *both, int half)
{
    dg_edit *edit = &builder->edit;
    int64_t width = builder->model->experts.width;
    bool alternates = !builder->checkpoint->is_gguf;

    return DG_BUILD(builder, &dg_op_slice,
                    {both, dg_edit_int64(edit, alternates ? half : half * width),
                     dg_edit_int64(edit, alternates ? 2 * width : (half + 1) * width),
                     dg_edit_int64(edit, 1), dg_edit_int64(edit, alternates ? 2 : 1)});
}

static struct halves take_apart(dg_builder *builder, dg_value *both)
{
    int64_t width = builder->model->experts.width;

    if (dg_has_trait(builder->model, DG_CLAMPED_EXPERTS)) {
        dg_value *gate = half_of(builder, both, GATE);
        return (struct halves){gate, half_of(builder, both, UP)};
    }
    const dg_node *split = dg_build_split(builder, both, width, width);
    return (struct halves){dg_output(split, GATE), dg_output(split, UP)};
}

/* GGUF has one tensor for the gates and one for the ups, which may differ in type. */
static struct halves multiply_halves(const struct mixture *mixture, dg_value *x, const char *name)
{
    dg_builder *builder = mixture->builder;
    dg_checkpoint *checkpoint = builder->checkpoint;
    int64_t experts = mixture->groups.count, width = builder->model->experts.width;
    const dg_type *shape = DG_SHAPE(experts, width, builder->model->hidden);
    dg_file_weight gates =
        dg_take_weight(checkpoint, in_layer(builder, "ffn_gate_exps.weight"), shape);
    dg_file_weight ups = dg_take_weight(checkpoint, in_layer(builder, "ffn_up_exps.weight"), shape);
    dg_value *gate_bias = build_bias(builder, NULL, "ffn_gate_exps.bias", width);
    dg_value *up_bias = build_bias(builder, NULL, "ffn_up_exps.bias", width);

    if (!dg_weights_are_alike(&gates, &ups)) {
        dg_value *gate = dg_build_grouped(builder, x, mixture->groups, &gates, false, gate_bias);
        dg_value *up = dg_build_grouped(builder, x, mixture->groups, &ups, false, up_bias);
        return (struct halves){gate, up};
    }

    dg_file_weight *parts = dg_checkpoint_alloc(checkpoint, 2 * (size_t)experts, sizeof *parts);
    for (int64_t i = 0; parts && i < 2 * experts; i++)
        parts[i] = dg_weight_rows(i % 2 == GATE ? &gates : &ups, i / 2 * width, width);
    dg_file_weight both = dg_join_weights(checkpoint, name, parts, 2 * (size_t)experts);
    dg_value *bias = gate_bias ? dg_build_concat(builder, gate_bias, up_bias) : NULL;
    return take_apart(builder, dg_build_grouped(builder, x, mixture->groups, &both, false, bias));
}

static struct halves multiply_gate_up(const struct mixture *mixture, dg_value *x)
{
    dg_builder *builder = mixture->builder;
    int64_t width = builder->model->experts.width;
    const char *name = in_layer(builder, mixture->naming->stacked_gate_up);

    if (builder->checkpoint->is_gguf && !dg_has_weight(builder->checkpoint, name))
        return multiply_halves(mixture, x, name);

    dg_value *bias =
        build_bias(builder, "mlp.experts.gate_up_proj_bias", "ffn_gate_up_exps.bias", 2 * width);
    return take_apart(
        builder, multiply(mixture, x, GATE, UP, DG_SHAPE(width, builder->model->hidden), bias));
}

static dg_value *multiply_down(const struct mixture *mixture, dg_value *x)
{
    dg_builder *builder = mixture->builder;
    int64_t hidden = builder->model->hidden;

    return multiply(
        mixture, x, DOWN, DOWN, DG_SHAPE(hidden, builder->model->experts.width),
        build_bias(builder, "mlp.experts.down_proj_bias", "ffn_down_exps.bias", hidden));
}

/* ---- Between them ---- */

static dg_value *clamped_swiglu(dg_builder *builder, struct halves both)
{
    const dg_expert_shape *experts = &builder->model->experts;
    dg_value *gate = DG_BUILD(builder, &dg_op_clip,
                              {both.gate, NULL, dg_build_float(builder, experts->swiglu_limit)});
    dg_value *up = dg_build_clip(builder, both.up, experts->swiglu_limit);

    gate =
        DG_BUILD(builder, &dg_op_swish, {gate}, {DG_FLOAT("alpha", (float)experts->swiglu_alpha)});
    up = DG_BUILD(builder, &dg_op_add, {up, dg_build_float(builder, 1)});
    return DG_BUILD(builder, &dg_op_mul, {gate, up});
}

static dg_value *activate(dg_builder *builder, struct halves both)
{
    if (dg_has_trait(builder->model, DG_CLAMPED_EXPERTS))
        return clamped_swiglu(builder, both);
    return dg_build_gated(builder, both.gate, both.up);
}

/* ---- The layer ---- */

/* From the sorted rows to one for each token. */
static dg_value *weighted_sum(dg_builder *builder, dg_value *rows, dg_value *inverse,
                              dg_value *factors)
{
    int64_t chosen = builder->model->experts.chosen;

    rows = DG_BUILD(builder, &dg_op_gather, {rows, inverse});
    rows = dg_build_reshape(builder, rows, DG_SHAPE(-1, chosen, builder->model->hidden));
    factors = dg_build_reshape(builder, factors, DG_SHAPE(-1, chosen, 1));
    rows = DG_BUILD(builder, &dg_op_mul, {rows, factors});
    return DG_BUILD(builder, &dg_op_reduce_sum, {rows, dg_edit_int64(&builder->edit, 1)},
                    {DG_INT("keepdims", 0)});
}

static dg_value *build_shared(dg_builder *builder, dg_value *x)
{
    const dg_architecture *model = builder->model;
    bool is_gated = dg_has_trait(model, DG_GATED_SHARED);
    dg_value *y = dg_build_mlp(builder, x, is_gated ? "mlp.shared_expert" : "mlp.shared_experts",
                               "_shexp", model->experts.shared_width);
    if (!is_gated)
        return y;

    dg_value *gate = dg_build_linear(
        builder, x,
        &(dg_linear){dg_layer_name(builder, "mlp.shared_expert_gate", "ffn_gate_inp_shexp"), 1,
                     model->hidden});
    return DG_BUILD(builder, &dg_op_mul, {y, DG_BUILD(builder, &dg_op_sigmoid, {gate})});
}

dg_value *dg_build_experts(dg_builder *builder, dg_value *x)
{
    const dg_expert_shape *experts = &builder->model->experts;
    const struct naming *naming = find_naming(builder);
    dg_choice choice = dg_build_router(builder, x, in_layer(builder, naming->router));
    dg_routed routed = dg_edit_route(&builder->edit, x, choice.experts, experts->count);
    struct mixture mixture = {builder, naming, {experts->count, routed.counts}};
    dg_value *y = dg_edit_name(&builder->edit, routed.rows, builder->scope, "/MoeInitRoutingV3");

    y = multiply_down(&mixture, activate(builder, multiply_gate_up(&mixture, y)));
    y = weighted_sum(builder, y, routed.inverse, choice.factors);
    if (experts->shared_width > 0)
        y = DG_BUILD(builder, &dg_op_add, {y, build_shared(builder, x)});
    return y;
}
