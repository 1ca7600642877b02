/* The plain matrix products. cubeMathType lets a device trade precision for speed, and a reference
 * takes no such liberty. */
#include "aclnnop/aclnn_matmul.h"
#include "aclnnop/aclnn_mm.h"
#include "plan.h"
#include "promotion.h"

static struct tensor multiply(struct plan *plan, struct tensor a, struct tensor b,
                              struct tensor out)
{
    return plan_add(plan, &(struct step){"MatMul", {{"A", a}, {"B", b}}, {{"Y", out}}});
}

static void check_cube_math_type(struct plan *plan, dg_dtype dtype, int8_t cubeMathType)
{
    enum { ALLOW_FP32_DOWN_PRECISION = 1, USE_FP16 = 2 };
    bool may_narrow = cubeMathType == ALLOW_FP32_DOWN_PRECISION || cubeMathType == USE_FP16;

    plan_require(plan,
                 dtype != DG_FLOAT32 || may_narrow ||
                     !dg_options_follows(plan->options, "aclnn-cube-lacks-float32"),
                 "cubeMathType is %d, but %s multiplies float32 only with 1 or 2", cubeMathType,
                 dg_options_chip(plan->options));
}

/* On a chip the dtypes may be mixed, and a float32 `out` gets the sums unrounded. */
static void multiply_on_cube(struct plan *plan, struct tensor a, struct tensor b, struct tensor out,
                             int8_t cubeMathType)
{
    dg_dtype dtype = promote(a.descriptor.dtype, b.descriptor.dtype);

    check_cube_math_type(plan, dtype, cubeMathType);
    if (plan->is_ascend) {
        dtype = out.descriptor.dtype == DG_FLOAT32 ? DG_FLOAT32 : dtype;
        if (b.descriptor.dtype != dtype && is_nz(b.descriptor.format))
            b = plan_convert(plan, b, b.descriptor.format, (struct tensor){b.name}, DG_FORMAT_ND);
        a = plan_cast(plan, a, dtype);
        b = plan_cast(plan, b, dtype);
    }
    if (plan->is_ascend && out.descriptor.dtype != dtype)
        plan_store(plan, multiply(plan, a, b, (struct tensor){out.name}), out);
    else
        multiply(plan, a, b, out);
}

static struct tensor require_matrix(struct plan *plan, struct tensor tensor)
{
    plan_require(plan, tensor.descriptor.rank == 2, "%s has rank %d, but must have rank 2",
                 tensor.name, tensor.descriptor.rank);
    return tensor;
}

aclnnStatus aclnnMatmulGetWorkspaceSize(const aclTensor *self, const aclTensor *mat2,
                                        aclTensor *out, int8_t cubeMathType,
                                        uint64_t *workspaceSize, aclOpExecutor **executor)
{
    struct plan plan;

    plan_begin(&plan, __func__);
    plan.max_rank = 6;
    struct tensor left = TENSOR(&plan, self, REQUIRED);
    struct tensor right = TENSOR(&plan, mat2, REQUIRED);
    multiply_on_cube(&plan, left, right, TENSOR(&plan, out, REQUIRED), cubeMathType);
    return plan_end(&plan, workspaceSize, executor);
}

SECOND_PHASE(aclnnMatmul)

aclnnStatus aclnnMmGetWorkspaceSize(const aclTensor *a, const aclTensor *b, aclTensor *out,
                                    int8_t cubeMathType, uint64_t *workspaceSize,
                                    aclOpExecutor **executor)
{
    struct plan plan;

    plan_begin(&plan, __func__);
    struct tensor left = require_matrix(&plan, TENSOR(&plan, a, REQUIRED));
    struct tensor right = require_matrix(&plan, TENSOR(&plan, b, REQUIRED));
    multiply_on_cube(&plan, left, right, TENSOR(&plan, out, REQUIRED), cubeMathType);
    return plan_end(&plan, workspaceSize, executor);
}

SECOND_PHASE(aclnnMm)
