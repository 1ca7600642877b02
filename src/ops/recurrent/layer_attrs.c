/* A recurrent layer's attributes. */
#include "ops/recurrent/layer.h"

#include <math.h>
#include <strings.h>

enum { FORWARD, REVERSE, BIDIRECTIONAL };
static const char *const directions[] = {"forward", "reverse", "bidirectional", NULL};

static const struct activation {
    const char *name;
    dg_formula formula; /* with its defaults */
    int n_parameters;
} activations[] = {
    {"Sigmoid", {DG_FN_SIGMOID}},
    {"Tanh", {DG_FN_TANH}},
    {"Relu", {DG_FN_RELU}},
    {"Softsign", {DG_FN_SOFTSIGN}},
    {"Softplus", {DG_FN_SOFTPLUS}},
    {"LeakyRelu", {DG_FN_LEAKY_RELU, 0.01F}, 1},
    {"ThresholdedRelu", {DG_FN_THRESHOLDED_RELU, 1}, 1},
    {"Elu", {DG_FN_ELU, 1}, 1},
    {"Affine", {DG_FN_AFFINE, 1, 0}, 2},
    {"ScaledTanh", {DG_FN_SCALED_TANH, 1, 1}, 2},
    {"HardSigmoid", {DG_FN_HARD_SIGMOID, 0.2F, 0.5F}, 2},
};

static const struct activation *find_activation(const char *name)
{
    for (size_t i = 0; i < DG_COUNT(activations); i++) {
        if (strcasecmp(name, activations[i].name) == 0)
            return &activations[i];
    }
    return NULL;
}

/* The alphas or the betas. Activations that have such a parameter take the next, while they last.
 */
struct parameters {
    const dg_attr *list;
    int next;
};

static void take_parameter(struct parameters *parameters, float *value)
{
    if (parameters->next < parameters->list->count)
        *value = parameters->list->floats[parameters->next++];
}

static dg_status read_activations(const dg_infer *infer, dg_recurrence *job)
{
    const dg_attr *names = dg_get_attr(infer->node, "activations");
    const int each = job->cell == DG_CELL_LSTM ? 3 : job->cell == DG_CELL_GRU ? 2 : 1;
    const int count = each * job->n_directions;
    struct parameters alphas = {dg_get_attr(infer->node, "activation_alpha")},
                      betas = {dg_get_attr(infer->node, "activation_beta")};

    /* RNN's default has two names, whatever the direction. */
    if (names->count != 0 && names->count != count && !(each == 1 && names->count == 2))
        return dg_infer_fail(infer, DG_ERR_MODEL, "activations has %d names, but must have %d",
                             names->count, count);
    for (int i = 0; i < count; i++) {
        dg_formula *formula = &job->activations[i / each][i % each];
        if (names->count == 0) {
            *formula = (dg_formula){each > 1 && i % each == 0 ? DG_FN_SIGMOID : DG_FN_TANH};
            continue;
        }

        const struct activation *found = find_activation(names->strings[i]);
        if (!found)
            return dg_infer_fail(infer, DG_ERR_MODEL, "activation \"%s\" is unknown",
                                 names->strings[i]);
        *formula = found->formula;
        if (found->n_parameters > 0)
            take_parameter(&alphas, &formula->alpha);
        if (found->n_parameters > 1)
            take_parameter(&betas, &formula->beta);
    }
    return DG_OK;
}

dg_status dg_read_layer_attrs(const dg_infer *infer, dg_recurrence *job)
{
    const dg_node *node = infer->node;
    const dg_cell cell = dg_cell_of(node);
    const dg_attr *clip = dg_find_attr(node, "clip"), *layout = dg_find_attr(node, "layout");
    const int direction = dg_attr_choice(node, "direction", directions);

    *job = (dg_recurrence){
        .cell = cell,
        .n_directions = direction == BIDIRECTIONAL ? 2 : 1,
        .is_reversed = direction != FORWARD,
        .is_batch_first = layout && layout->i == 1,
        .couples_gates = cell == DG_CELL_LSTM && dg_attr_int(node, "input_forget"),
        .resets_after_product = cell == DG_CELL_GRU && dg_attr_int(node, "linear_before_reset"),
        .clip = clip ? clip->f : INFINITY,
    };
    if (direction < 0)
        return dg_check_choice(infer, "direction", directions);
    if (layout && layout->i != job->is_batch_first)
        return dg_refuse_attr(infer, "layout", "0 or 1");
    if (!(job->clip > 0))
        return dg_infer_fail(infer, DG_ERR_MODEL, "clip is %g, but must be positive", job->clip);
    return read_activations(infer, job);
}
