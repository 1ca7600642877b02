/* A mixture of experts, spelled as the patterns of passes/moe/experts.h expect. */
#include "passes/moe/experts.h"
#include "import/builder.h"

#include <math.h>

/* ---- The tensors ---- */

enum { GATE, UP, DOWN };

/* How checkpoints name a layer's router and experts. */
static const struct naming {
    const char *router;
    const char *stacked_gate_up, *stacked_down;
    const char *list, *modules[3]; /* of experts that are stored one by one; or NULL */
} folder_namings[] =
    {
        {"mlp.gate",
         "mlp.experts.gate_up_proj",
         "mlp.experts.down_proj",
         "mlp.experts",
         {"gate_proj", "up_proj", "down_proj"}},
        {"mlp.router", "mlp.experts.gate_up_proj", "mlp.experts.down_proj"},
        {"block_sparse_moe.gate",
         "block_sparse_moe.experts.gate_up_proj",
         "block_sparse_moe.experts.down_proj",
         "block_sparse_moe.experts",
         {"w1", "w3", "w2"}},
        {"block_sparse_moe.router", "block_sparse_moe.experts.gate_up_proj",
         "block_sparse_moe.experts.down_proj"},
        {"block_sparse_moe.router.layer", "block_sparse_moe.input_linear.weight",
         "block_sparse_moe.output_linear.weight"},
},
  gguf_naming = {"ffn_gate_inp", "ffn_gate_up_exps.weight", "ffn_down_exps.weight"};

static const char *in_layer(dg_builder *builder, const char *name)
{
    return dg_layer_name(builder, name, name);
}

static const struct naming *find_naming(dg_builder *builder)
{
    dg_text routers = {""};

    if (builder->checkpoint->is_gguf)
        return &gguf_naming;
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
    dg_value *choice;  /* int32 [tokens, chosen] */
    dg_value *factors; /* float32 [tokens, chosen] */
    dg_value *inverse, *counts;
};

/* With one tensor for all experts, whose matrices have `rows` of `depth` elements. */
static dg_value *multiply_stacked(const struct mixture *mixture, dg_value *x, const char *name,
                                  int64_t rows, int64_t depth)
{
    dg_builder *builder = mixture->builder;
    dg_checkpoint *checkpoint = builder->checkpoint;
    int64_t experts = builder->model->experts.count;
    bool is_k_by_n = dg_has_trait(builder->model, DG_CLAMPED_EXPERTS) && !checkpoint->is_gguf &&
                     dg_find_stored(checkpoint, name);
    dg_file_weight weight =
        dg_take_weight(checkpoint, name,
                       is_k_by_n ? DG_SHAPE(experts, depth, rows) : DG_SHAPE(experts, rows, depth));

    return dg_build_grouped(builder, x, &weight, experts, mixture->counts, is_k_by_n);
}

/* GGUF has one tensor for the gates and one for the ups, which may differ in type. */
static dg_value *multiply_halves(const struct mixture *mixture, dg_value *x, const char *name)
{
    dg_builder *builder = mixture->builder;
    dg_checkpoint *checkpoint = builder->checkpoint;
    int64_t experts = builder->model->experts.count, width = builder->model->experts.width;
    const dg_type *shape = DG_SHAPE(experts, width, builder->model->hidden);
    dg_file_weight gates =
        dg_take_weight(checkpoint, in_layer(builder, "ffn_gate_exps.weight"), shape);
    dg_file_weight ups = dg_take_weight(checkpoint, in_layer(builder, "ffn_up_exps.weight"), shape);

    if (!dg_weights_are_alike(&gates, &ups)) {
        dg_value *gate = dg_build_grouped(builder, x, &gates, experts, mixture->counts, false);
        dg_value *up = dg_build_grouped(builder, x, &ups, experts, mixture->counts, false);
        return DG_BUILD(builder, &dg_op_concat, {gate, up}, {DG_INT("axis", 1)});
    }

    dg_file_weight *parts = dg_checkpoint_alloc(checkpoint, 2 * (size_t)experts, sizeof *parts);
    for (int64_t i = 0; parts && i < 2 * experts; i++)
        parts[i] = dg_weight_rows(i % 2 == GATE ? &gates : &ups, i / 2 * width, width);
    dg_file_weight both = dg_join_weights(checkpoint, name, parts, 2 * (size_t)experts);
    return dg_build_grouped(builder, x, &both, experts, mixture->counts, false);
}

static dg_value *multiply_gate_up(const struct mixture *mixture, dg_value *x)
{
    dg_builder *builder = mixture->builder;
    const dg_architecture *model = builder->model;
    const char *name = in_layer(builder, mixture->naming->stacked_gate_up);
    bool is_stacked = dg_has_weight(builder->checkpoint, name);

    if (!is_stacked && builder->checkpoint->is_gguf)
        return multiply_halves(mixture, x, name);
    if (is_stacked || !mixture->naming->list)
        return multiply_stacked(mixture, x, name, 2 * model->experts.width, model->hidden);

    dg_file_weight both = take_listed(builder, mixture->naming, GATE, UP, name,
                                      DG_SHAPE(model->experts.width, model->hidden));
    return dg_build_grouped(builder, x, &both, model->experts.count, mixture->counts, false);
}

static dg_value *multiply_down(const struct mixture *mixture, dg_value *x)
{
    dg_builder *builder = mixture->builder;
    const dg_architecture *model = builder->model;
    const char *name = in_layer(builder, mixture->naming->stacked_down);

    if (!mixture->naming->list || dg_has_weight(builder->checkpoint, name))
        return multiply_stacked(mixture, x, name, model->hidden, model->experts.width);

    dg_file_weight down = take_listed(builder, mixture->naming, DOWN, DOWN, name,
                                      DG_SHAPE(model->hidden, model->experts.width));
    return dg_build_grouped(builder, x, &down, model->experts.count, mixture->counts, false);
}

/* From a row for each token and chosen expert to one for each token. */
static dg_value *weighted_sum(const struct mixture *mixture, dg_value *per_token)
{
    dg_builder *builder = mixture->builder;
    dg_value *factors = dg_build_reshape(builder, mixture->factors,
                                         DG_SHAPE(-1, builder->model->experts.chosen, 1));
    dg_value *weighted = DG_BUILD(builder, &dg_op_mul, {per_token, factors});

    return DG_BUILD(builder, &dg_op_reduce_sum, {weighted, dg_edit_int64(&builder->edit, 1)},
                    {DG_INT("keepdims", 0)});
}

/* ---- gpt-oss. Biases are added apart, so that the products take any narrow weight. ---- */

static dg_value *gate_up_bias(dg_builder *builder)
{
    const dg_expert_shape *experts = &builder->model->experts;

    if (!builder->checkpoint->is_gguf)
        return dg_build_floats(builder, in_layer(builder, "mlp.experts.gate_up_proj_bias"),
                               DG_SHAPE(experts->count, 2 * experts->width));

    const dg_type *shape = DG_SHAPE(experts->count, experts->width);
    dg_value *gate = dg_build_floats(builder, in_layer(builder, "ffn_gate_exps.bias"), shape);
    dg_value *up = dg_build_floats(builder, in_layer(builder, "ffn_up_exps.bias"), shape);
    return DG_BUILD(builder, &dg_op_concat, {gate, up}, {DG_INT("axis", 1)});
}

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

static dg_value *clamped_swiglu(const struct mixture *mixture, dg_value *both)
{
    dg_builder *builder = mixture->builder;
    const dg_expert_shape *experts = &builder->model->experts;
    dg_value *ids = dg_build_reshape(builder, mixture->choice, DG_SHAPE(-1));
    dg_value *sorted_ids = DG_BUILD(builder, &dg_op_scatter_elements, {ids, mixture->inverse, ids});
    dg_value *bias = DG_BUILD(builder, &dg_op_gather, {gate_up_bias(builder), sorted_ids});

    both = DG_BUILD(builder, &dg_op_add, {both, bias});
    dg_value *gate = DG_BUILD(
        builder, &dg_op_clip,
        {half_of(builder, both, GATE), NULL, dg_build_float(builder, experts->swiglu_limit)});
    dg_value *up = dg_build_clip(builder, half_of(builder, both, UP), experts->swiglu_limit);
    gate =
        DG_BUILD(builder, &dg_op_swish, {gate}, {DG_FLOAT("alpha", (float)experts->swiglu_alpha)});
    up = DG_BUILD(builder, &dg_op_add, {up, dg_build_float(builder, 1)});
    return DG_BUILD(builder, &dg_op_mul, {gate, up});
}

static dg_value *add_down_bias(const struct mixture *mixture, dg_value *sum)
{
    dg_builder *builder = mixture->builder;
    dg_value *biases = dg_build_floats(
        builder, dg_layer_name(builder, "mlp.experts.down_proj_bias", "ffn_down_exps.bias"),
        DG_SHAPE(builder->model->experts.count, builder->model->hidden));
    dg_value *chosen = DG_BUILD(builder, &dg_op_gather, {biases, mixture->choice});

    return DG_BUILD(builder, &dg_op_add, {sum, weighted_sum(mixture, chosen)});
}

/* ---- Routing. Each router sets the factors, and gives the choice as int64. ---- */

static dg_node *top(dg_builder *builder, dg_value *x, int64_t count)
{
    return DG_BUILD_NODE(builder, &dg_op_top_k, {x, dg_edit_int64(&builder->edit, count)},
                         .n_outputs = 2);
}

static dg_value *row_sums(dg_builder *builder, dg_value *x)
{
    return DG_BUILD(builder, &dg_op_reduce_sum, {x, dg_edit_int64(&builder->edit, -1)});
}

static dg_value *route_by_softmax(struct mixture *mixture, dg_value *logits)
{
    dg_builder *builder = mixture->builder;
    const dg_expert_shape *experts = &builder->model->experts;

    /* Normalising the chosen probabilities equals a softmax over the chosen logits. */
    if (!experts->is_normalised)
        logits = DG_BUILD(builder, &dg_op_softmax, {logits});
    const dg_node *best = top(builder, logits, experts->chosen);
    mixture->factors = dg_output(best, 0);
    if (experts->is_normalised)
        mixture->factors = DG_BUILD(builder, &dg_op_softmax, {mixture->factors});
    return dg_output(best, 1);
}

/* Keeps the scores of the groups whose best two have the largest sums. */
static dg_value *mask_groups(dg_builder *builder, dg_value *scores)
{
    const dg_expert_shape *experts = &builder->model->experts;
    dg_value *grouped = dg_build_reshape(
        builder, scores, DG_SHAPE(-1, experts->groups, experts->count / experts->groups));
    dg_value *sums = row_sums(builder, dg_output(top(builder, grouped, 2), 0));
    const dg_node *worst = DG_BUILD_NODE(
        builder, &dg_op_top_k,
        {sums, dg_edit_int64(&builder->edit, experts->groups - experts->chosen_groups)},
        {DG_INT("axis", 1), DG_INT("largest", 0)}, .n_outputs = 2);
    dg_value *zeros = dg_build_scaled(builder, sums, 0);
    dg_value *lowest =
        DG_BUILD(builder, &dg_op_add, {dg_output(worst, 0), dg_build_float(builder, -INFINITY)});
    dg_value *mask = DG_BUILD(builder, &dg_op_scatter_elements,
                              {zeros, dg_output(worst, 1), lowest}, {DG_INT("axis", 1)});

    return dg_build_reshape(builder, DG_BUILD(builder, &dg_op_add, {grouped, mask}),
                            DG_SHAPE(-1, experts->count));
}

static dg_value *route_by_sigmoid(struct mixture *mixture, dg_value *logits)
{
    dg_builder *builder = mixture->builder;
    const dg_expert_shape *experts = &builder->model->experts;
    dg_value *scores = DG_BUILD(builder, &dg_op_sigmoid, {logits});
    dg_value *bias = dg_build_floats(
        builder, dg_layer_name(builder, "mlp.gate.e_score_correction_bias", "exp_probs_b.bias"),
        DG_SHAPE(experts->count));
    dg_value *biased = DG_BUILD(builder, &dg_op_add, {scores, bias});

    if (experts->groups > 1 && experts->chosen_groups < experts->groups)
        biased = mask_groups(builder, biased);
    dg_value *choice = dg_output(top(builder, biased, experts->chosen), 1);
    mixture->factors =
        DG_BUILD(builder, &dg_op_gather_elements, {scores, choice}, {DG_INT("axis", 1)});
    if (experts->is_normalised) {
        dg_value *total =
            DG_BUILD(builder, &dg_op_add,
                     {row_sums(builder, mixture->factors), dg_build_float(builder, 1e-20)});
        mixture->factors = DG_BUILD(builder, &dg_op_div, {mixture->factors, total});
    }
    return choice;
}

/* Gives each token's row once for each of its experts, sorted by expert. */
static dg_value *route(struct mixture *mixture, dg_value *x)
{
    dg_builder *builder = mixture->builder;
    const dg_architecture *model = builder->model;
    dg_value *logits = dg_build_linear(builder, x,
                                       &(dg_linear){in_layer(builder, mixture->naming->router),
                                                    model->experts.count, model->hidden,
                                                    dg_has_trait(model, DG_CLAMPED_EXPERTS)});
    dg_value *choice =
        (dg_has_trait(model, DG_GROUPED_ROUTING) ? route_by_sigmoid : route_by_softmax)(mixture,
                                                                                        logits);

    mixture->choice = DG_BUILD(builder, &dg_op_cast, {choice}, {DG_INT("to", DG_INT32)});
    mixture->factors =
        dg_build_scaled(builder, mixture->factors, model->experts.scale * model->residual_scale);
    const dg_node *routing =
        DG_BUILD_NODE(builder, &dg_op_moe_init_routing_v3, {x, mixture->choice},
                      {DG_INT("expert_num", model->experts.count),
                       DG_INT("expert_tokens_num_type", 1), DG_INT("expert_tokens_num_flag", 1)},
                      .n_outputs = 4);
    mixture->inverse = dg_output(routing, DG_ROUTED_INDEX);
    mixture->counts = dg_output(routing, DG_ROUTED_COUNTS);
    return dg_output(routing, DG_ROUTED_ROWS);
}

/* ---- The layer ---- */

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
    const dg_architecture *model = builder->model;
    const dg_expert_shape *experts = &model->experts;
    bool is_clamped = dg_has_trait(model, DG_CLAMPED_EXPERTS);
    struct mixture mixture = {builder, find_naming(builder)};
    dg_value *y = multiply_gate_up(&mixture, route(&mixture, x));

    if (is_clamped) {
        y = clamped_swiglu(&mixture, y);
    } else {
        const dg_node *halves = dg_build_split(builder, y, experts->width, experts->width);
        y = dg_build_gated(builder, dg_output(halves, GATE), dg_output(halves, UP));
    }
    y = DG_BUILD(builder, &dg_op_gather, {multiply_down(&mixture, y), mixture.inverse});
    y = weighted_sum(&mixture,
                     dg_build_reshape(builder, y, DG_SHAPE(-1, experts->chosen, model->hidden)));
    if (is_clamped)
        y = add_down_bias(&mixture, y);
    if (experts->shared_width > 0)
        y = DG_BUILD(builder, &dg_op_add, {y, build_shared(builder, x)});
    return y;
}
