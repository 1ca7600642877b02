/* The functions that a kernel can apply to its result before storing it. */
#ifndef DG_KERNELS_ELEMENTWISE_ACTIVATION_H
#define DG_KERNELS_ELEMENTWISE_ACTIVATION_H

#include "base/status.h"

typedef enum dg_activation {
    DG_ACTIVATION_NONE,
    DG_ACTIVATION_RELU,
    DG_ACTIVATION_GELU,
    DG_ACTIVATION_GELU_TANH,
    DG_ACTIVATION_SILU,
    DG_ACTIVATION_TANH,
    DG_ACTIVATION_SIGMOID,
    DG_ACTIVATION_RELU6,
    DG_ACTIVATION_COUNT,
} dg_activation;

/* The name is "none", "relu", "gelu", "gelu_tanh", "silu", "tanh", "sigmoid" or "relu6". */
dg_status dg_activation_find(const char *name, dg_activation *activation, dg_error *err);

/* The definition, through libm: what reference paths use. */
double dg_activate(dg_activation activation, double x);

#endif
