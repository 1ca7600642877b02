/* Choosing each token's experts, and their factors. */
#include "import/builder.h"

#include <math.h>

static dg_node *top(dg_builder *builder, dg_value *x, int64_t count)
{
    return DG_BUILD_NODE(builder, &dg_op_top_k, {x, dg_edit_int64(&builder->edit, count)},
                         .n_outputs = 2);
}

static dg_value *row_sums(dg_builder *builder, dg_value *x)
{
    return DG_BUILD(builder, &dg_op_reduce_sum, {x, dg_edit_int64(&builder->edit, -1)});
}

static dg_choice route_by_softmax(dg_builder *builder, dg_value *logits)
{
    const dg_expert_shape *experts = &builder->model->experts;

    /* Normalising the chosen probabilities equals a softmax over the chosen logits. */
    if (!experts->is_normalised)
        logits = DG_BUILD(builder, &dg_op_softmax, {logits});
    const dg_node *best = top(builder, logits, experts->chosen);
    dg_value *factors = dg_output(best, 0);
    if (experts->is_normalised)
        factors = DG_BUILD(builder, &dg_op_softmax, {factors});
    return (dg_choice){dg_output(best, 1), factors};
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

static dg_choice route_by_sigmoid(dg_builder *builder, dg_value *logits)
{
    const dg_expert_shape *experts = &builder->model->experts;
    dg_value *scores = DG_BUILD(builder, &dg_op_sigmoid, {logits});
    dg_value *bias = dg_build_floats(
        builder, dg_layer_name(builder, "mlp.gate.e_score_correction_bias", "exp_probs_b.bias"),
        DG_SHAPE(experts->count));
    dg_value *biased = DG_BUILD(builder, &dg_op_add, {scores, bias});

    if (experts->groups > 1 && experts->chosen_groups < experts->groups)
        biased = mask_groups(builder, biased);
    dg_value *choice = dg_output(top(builder, biased, experts->chosen), 1);
    dg_value *factors =
        DG_BUILD(builder, &dg_op_gather_elements, {scores, choice}, {DG_INT("axis", 1)});
    if (experts->is_normalised) {
        dg_value *total = DG_BUILD(builder, &dg_op_add,
                                   {row_sums(builder, factors), dg_build_float(builder, 1e-20)});
        factors = DG_BUILD(builder, &dg_op_div, {factors, total});
    }
    return (dg_choice){choice, factors};
}

dg_choice dg_build_router(dg_builder *builder, dg_value *x, const char *module)
{
    const dg_architecture *model = builder->model;
    bool has_bias = dg_has_trait(model, DG_CLAMPED_EXPERTS);
    dg_value *logits = dg_build_linear(
        builder, x, &(dg_linear){module, model->experts.count, model->hidden, has_bias});
    dg_choice choice = dg_has_trait(model, DG_GROUPED_ROUTING) ? route_by_sigmoid(builder, logits)
                                                               : route_by_softmax(builder, logits);

    choice.experts = DG_BUILD(builder, &dg_op_cast, {choice.experts}, {DG_INT("to", DG_INT32)});
    choice.factors =
        dg_build_scaled(builder, choice.factors, model->experts.scale * model->residual_scale);
    return choice;
}
