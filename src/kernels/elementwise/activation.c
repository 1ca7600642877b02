#include "kernels/elementwise/activation.h"

#include "base/suggest.h"

#include <math.h>
#include <string.h>

static double identity(double x)
{
    return x;
}

static double relu(double x)
{
    return x < 0 ? 0 : x;
}

static double relu6(double x)
{
    return x > 6 ? 6 : relu(x);
}

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static double silu(double x)
{
    return x * sigmoid(x);
}

static double gelu(double x)
{
    return 0.5 * x * erfc(-x * M_SQRT1_2);
}

static double gelu_tanh(double x)
{
    return x * sigmoid(2 * sqrt(M_2_PI) * (x + 0.044715 * x * x * x));
}

static const struct {
    const char *name;
    double (*apply)(double x);
} activations[DG_ACTIVATION_COUNT] = {
    [DG_ACTIVATION_NONE] = {"none", identity},
    [DG_ACTIVATION_RELU] = {"relu", relu},
    [DG_ACTIVATION_GELU] = {"gelu", gelu},
    [DG_ACTIVATION_GELU_TANH] = {"gelu_tanh", gelu_tanh},
    [DG_ACTIVATION_SILU] = {"silu", silu},
    [DG_ACTIVATION_TANH] = {"tanh", tanh},
    [DG_ACTIVATION_SIGMOID] = {"sigmoid", sigmoid},
    [DG_ACTIVATION_RELU6] = {"relu6", relu6},
};

dg_status dg_activation_find(const char *name, dg_activation *activation, dg_error *err)
{
    for (int i = 0; i < DG_ACTIVATION_COUNT; i++) {
        if (strcmp(activations[i].name, name) == 0) {
            *activation = (dg_activation)i;
            return DG_OK;
        }
    }

    dg_suggestion suggestion = {.typed = name};
    for (int i = 0; i < DG_ACTIVATION_COUNT; i++)
        dg_suggestion_offer(&suggestion, activations[i].name);
    return dg_suggestion_fail(&suggestion, "activation", err);
}

double dg_activate(dg_activation activation, double x)
{
    return activations[activation].apply(x);
}
