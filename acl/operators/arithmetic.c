/* aclnnCast, aclnnAdd, aclnnMaxDim and aclnnMinDim. */
#include "aclnnop/aclnn_add.h"
#include "aclnnop/aclnn_cast.h"
#include "aclnnop/aclnn_max_dim.h"
#include "aclnnop/aclnn_min_dim.h"
#include "plan.h"

#include <string.h>

aclnnStatus aclnnCastGetWorkspaceSize(const aclTensor *self, aclDataType dtype, aclTensor *out,
                                      uint64_t *workspaceSize, aclOpExecutor **executor)
{
    struct plan plan;

    plan_begin(&plan, __func__);
    struct tensor input = TENSOR(&plan, self, REQUIRED);
    struct tensor output = TENSOR(&plan, out, REQUIRED);
    plan_require(&plan, output.dtype_code == dtype, "dtype is %d, but out has dtype %d", (int)dtype,
                 output.dtype_code);
    plan_store(&plan, input, output);
    return plan_end(&plan, workspaceSize, executor);
}

SECOND_PHASE(aclnnCast)

/* ---- Add ---- */

/* From the narrowest kind of number to the widest. */
enum category { NO_NUMBER, INTEGER, SINGLE, DOUBLE };

static enum category category_of(struct plan *plan, const struct tensor *tensor)
{
    dg_dtype dtype = tensor->descriptor.dtype;

    switch (dtype) {
    case DG_BOOL:
    case DG_INT8:
    case DG_UINT8:
    case DG_INT16:
    case DG_UINT16:
    case DG_INT32:
    case DG_UINT32:
    case DG_INT64:
    case DG_UINT64:
        return INTEGER;
    case DG_FLOAT16:
    case DG_BFLOAT16:
    case DG_FLOAT32:
        return SINGLE;
    case DG_FLOAT64:
        return DOUBLE;
    default:
        plan_fail(plan, ACLNN_ERR_PARAM_INVALID,
                  "%s is %s, but must be bool, an integer of 8 bits or more, or a float of 16 "
                  "bits or more",
                  tensor->name, dg_dtype_name(dtype));
        return NO_NUMBER;
    }
}

/* Wide enough that only the result is rounded to half precision. */
static dg_dtype dtype_of_sum(struct plan *plan, const struct tensor *self,
                             const struct tensor *other, const struct tensor *alpha,
                             const struct tensor *out)
{
    enum category first = category_of(plan, self), second = category_of(plan, other);
    enum category sum = first > second ? first : second;

    plan_require(plan, category_of(plan, alpha) == INTEGER || sum != INTEGER,
                 "alpha is %s, but self and other hold integers",
                 dg_dtype_name(alpha->descriptor.dtype));
    plan_require(plan, category_of(plan, out) != INTEGER || sum == INTEGER,
                 "out is %s, which cannot hold a sum of floats",
                 dg_dtype_name(out->descriptor.dtype));
    if (sum == INTEGER)
        return DG_INT64;
    return sum == DOUBLE ? DG_FLOAT64 : DG_FLOAT32;
}

aclnnStatus aclnnAddGetWorkspaceSize(const aclTensor *self, const aclTensor *other,
                                     const aclScalar *alpha, aclTensor *out,
                                     uint64_t *workspaceSize, aclOpExecutor **executor)
{
    struct plan plan;

    plan_begin(&plan, __func__);
    struct tensor first = TENSOR(&plan, self, REQUIRED);
    struct tensor second = TENSOR(&plan, other, REQUIRED);
    struct tensor factor = read_scalar(&plan, "alpha", alpha);
    struct tensor result = TENSOR(&plan, out, REQUIRED);
    dg_dtype dtype = dtype_of_sum(&plan, &first, &second, &factor, &result);

    first = plan_cast(&plan, first, dtype);
    second = plan_cast(&plan, second, dtype);
    factor = plan_cast(&plan, factor, dtype);
    struct step scale = {"Mul", {{"A", second}, {"B", factor}}, {{"C", {"other"}}}};
    struct step add = {"Add", {{"A", first}, {"B", plan_add(&plan, &scale)}}, {{"C"}}};
    plan_store(&plan, plan_add(&plan, &add), result);
    return plan_end(&plan, workspaceSize, executor);
}

SECOND_PHASE(aclnnAdd)

/* ---- MaxDim and MinDim ---- */

static bool has_one_element(const dg_descriptor *descriptor)
{
    for (int axis = 0; axis < descriptor->rank; axis++) {
        if (descriptor->dims[axis] != 1)
            return false;
    }
    return true;
}

/* Any shape of one element matches any other. */
static void store_found(struct plan *plan, struct tensor found, struct tensor out)
{
    if (has_one_element(&found.descriptor) && has_one_element(&out.descriptor)) {
        found.descriptor.rank = out.descriptor.rank;
        memcpy(found.descriptor.dims, out.descriptor.dims, sizeof out.descriptor.dims);
    }
    plan_store(plan, found, out);
}

/* The indices go through a temporary, since most targets' operators give only int32. */
static aclnnStatus search(const char *function, const char *op, const aclTensor *self, int64_t dim,
                          bool keepdim, aclTensor *out, aclTensor *indices, uint64_t *workspaceSize,
                          aclOpExecutor **executor)
{
    enum { MAX_RANK = 8 };
    struct plan plan;

    plan_begin(&plan, function);
    struct tensor x = TENSOR(&plan, self, REQUIRED);
    struct tensor values = TENSOR(&plan, out, REQUIRED);
    struct tensor places = TENSOR(&plan, indices, REQUIRED);
    dg_dtype dtype = x.descriptor.dtype;

    plan_require(&plan, x.descriptor.rank <= MAX_RANK, "self has rank %d, but may have %d",
                 x.descriptor.rank, MAX_RANK);
    plan_require(&plan, values.descriptor.dtype == dtype, "out is %s, but self is %s",
                 dg_dtype_name(values.descriptor.dtype), dg_dtype_name(dtype));
    plan_require(&plan, places.dtype_code == ACL_INT32 || places.dtype_code == ACL_INT64,
                 "indices is %s, but must be int32 or int64",
                 dg_dtype_name(places.descriptor.dtype));
    if (is_empty(&x.descriptor))
        return plan_end(&plan, workspaceSize, executor);

    struct step step = {
        op,
        .inputs = {{"x", dtype == DG_BOOL ? plan_cast(&plan, x, DG_FLOAT32) : x}},
        .outputs = {{"values"}, {"indice"}},
        .attributes = {INT_ATTRIBUTE("dimension", dim),
                       {NULL, {"keep_dims", .i = keepdim}},
                       {NULL, {"indice_dtype", .i = places.dtype_code}}},
    };
    store_found(&plan, plan_add(&plan, &step), values);
    store_found(&plan, step.outputs[1].tensor, places);
    return plan_end(&plan, workspaceSize, executor);
}

aclnnStatus aclnnMaxDimGetWorkspaceSize(const aclTensor *self, int64_t dim, bool keepdim,
                                        aclTensor *out, aclTensor *indices, uint64_t *workspaceSize,
                                        aclOpExecutor **executor)
{
    return search(__func__, "ArgMaxWithValue", self, dim, keepdim, out, indices, workspaceSize,
                  executor);
}

SECOND_PHASE(aclnnMaxDim)

aclnnStatus aclnnMinDimGetWorkspaceSize(const aclTensor *self, int64_t dim, bool keepdim,
                                        aclTensor *out, aclTensor *indices, uint64_t *workspaceSize,
                                        aclOpExecutor **executor)
{
    return search(__func__, "ArgMinWithValue", self, dim, keepdim, out, indices, workspaceSize,
                  executor);
}

SECOND_PHASE(aclnnMinDim)
