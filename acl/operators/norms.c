/* A residual sum and its norm. Each is one operator, so the target's row for it applies too. */
#include "calls.h"

void plan_add_layer_norm(struct plan *plan, const aclTensor *x1, const aclTensor *x2,
                         const aclTensor *gamma, const aclTensor *beta, const aclTensor *bias,
                         double epsilon, bool additionalOutput, const aclTensor *y,
                         const aclTensor *mean, const aclTensor *rstd, const aclTensor *x)
{
    plan->shape_status = ACLNN_ERR_INNER_TILING_ERROR;
    struct step step = {
        "AddLayerNorm",
        .inputs = {{"x1", TENSOR(plan, x1, REQUIRED)},
                   {"x2", TENSOR(plan, x2, REQUIRED)},
                   {"gamma", TENSOR(plan, gamma, REQUIRED)},
                   {"beta", TENSOR(plan, beta, REQUIRED)},
                   {"bias", TENSOR(plan, bias, OPTIONAL)}},
        .outputs = {{"y", TENSOR(plan, y, REQUIRED)},
                    {"mean", TENSOR(plan, mean, REQUIRED)},
                    {"rstd", TENSOR(plan, rstd, REQUIRED)},
                    {"x", TENSOR(plan, x, REQUIRED)}},
        .attributes = {FLOAT_ATTRIBUTE("epsilon", epsilon),
                       INT_ATTRIBUTE("additional_output", additionalOutput)},
    };
    plan_add(plan, &step);
}

void plan_add_rms_norm(struct plan *plan, const aclTensor *x1, const aclTensor *x2,
                       const aclTensor *gamma, double epsilon, const aclTensor *y,
                       const aclTensor *rstd, const aclTensor *x)
{
    struct step step = {
        "AddRmsNorm",
        .inputs = {{"x1", TENSOR(plan, x1, REQUIRED)},
                   {"x2", TENSOR(plan, x2, REQUIRED)},
                   {"gamma", TENSOR(plan, gamma, REQUIRED)}},
        .outputs = {{"y", TENSOR(plan, y, REQUIRED)},
                    {"rstd", TENSOR(plan, rstd, REQUIRED)},
                    {"x", TENSOR(plan, x, REQUIRED)}},
        .attributes = {FLOAT_ATTRIBUTE("epsilon", epsilon)},
    };
    plan_add(plan, &step);
}

void plan_inplace_add_rms_norm(struct plan *plan, const aclTensor *x1, const aclTensor *x2,
                               const aclTensor *gamma, double epsilon, const aclTensor *rstd)
{
    struct tensor first = TENSOR(plan, x1, REQUIRED);
    struct tensor second = TENSOR(plan, x2, REQUIRED);
    struct step step = {
        "InplaceAddRmsNorm",
        .inputs = {{"x1", first}, {"x2", second}, {"gamma", TENSOR(plan, gamma, REQUIRED)}},
        .outputs = {{"y", first}, {"rstd", TENSOR(plan, rstd, REQUIRED)}, {"x", second}},
        .attributes = {FLOAT_ATTRIBUTE("epsilon", epsilon)},
    };
    plan_add(plan, &step);
}
