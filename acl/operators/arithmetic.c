/* aclnnCast, aclnnAdd, aclnnMaxDim and aclnnMinDim. */
#include "aclnnop/aclnn_add.h"
#include "aclnnop/aclnn_cast.h"
#include "aclnnop/aclnn_max_dim.h"
#include "aclnnop/aclnn_min_dim.h"
#include "plan.h"
#include "promotion.h"

#include <inttypes.h>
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

static void check_addable(struct plan *plan, const struct tensor *tensor)
{
    plan_require(plan, category_of(tensor->descriptor.dtype) != CATEGORY_NONE,
                 "%s is %s, but must be bool, an integer of 8 bits or more, or a float of 16 "
                 "bits or more",
                 tensor->name, dg_dtype_name(tensor->descriptor.dtype));
}

static dg_dtype dtype_of_sum(struct plan *plan, const struct tensor *self,
                             const struct tensor *other, const struct tensor *alpha,
                             const struct tensor *out)
{
    dg_dtype sum = promote(self->descriptor.dtype, other->descriptor.dtype);
    dg_dtype stored = out->descriptor.dtype;
    bool is_float = category_of(sum) == CATEGORY_FLOAT;

    check_addable(plan, self);
    check_addable(plan, other);
    check_addable(plan, alpha);
    check_addable(plan, out);
    plan_require(plan, is_float || category_of(alpha->descriptor.dtype) != CATEGORY_FLOAT,
                 "alpha is %s, but self and other hold integers",
                 dg_dtype_name(alpha->descriptor.dtype));
    plan_require(plan, !is_float || category_of(stored) == CATEGORY_FLOAT,
                 "out is %s, which cannot hold a sum of floats", dg_dtype_name(stored));
    plan_require(plan, !plan->is_ascend || stored != DG_BOOL || sum == DG_BOOL,
                 "out is bool, which cannot hold a sum of integers");
    return sum;
}

/* That in which alpha scales `other`, and the two are added. Integers wrap alike at any width. */
static dg_dtype working_dtype(const struct plan *plan, dg_dtype sum)
{
    if (category_of(sum) != CATEGORY_FLOAT)
        return DG_INT64;
    if (sum == DG_BFLOAT16 &&
        dg_options_follows(plan->options, "aclnn-add-rounds-bfloat16-product"))
        return sum;
    return promote(sum, DG_FLOAT32);
}

static bool is_one(const struct tensor *scalar)
{
    dg_array array = {.dtype = scalar->descriptor.dtype, .data = scalar->data};
    double value;

    return array.data && dg_array_get(&array, 0, &value) && value == 1;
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
    dg_dtype sum = dtype_of_sum(&plan, &first, &second, &factor, &result);
    dg_dtype working = working_dtype(&plan, sum);

    first = plan_cast(&plan, plan_cast(&plan, first, sum), working);
    second = plan_cast(&plan, plan_cast(&plan, second, sum), working);
    if (!is_one(&factor)) {
        factor = plan_cast(&plan, sum == DG_BOOL ? plan_cast(&plan, factor, sum) : factor, working);
        second = plan_add(
            &plan, &(struct step){"Mul", {{"A", second}, {"B", factor}}, {{"C", {"other"}}}});
    }

    bool is_direct = working == sum && sum == result.descriptor.dtype;
    struct step add = {
        "Add", {{"A", first}, {"B", second}}, {{"C", is_direct ? result : (struct tensor){0}}}};
    struct tensor total = plan_add(&plan, &add);
    if (!is_direct)
        plan_store(&plan, plan_cast(&plan, total, sum), result);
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

static bool is_axis_of(int64_t dim, const dg_descriptor *descriptor)
{
    int count = descriptor->rank > 0 ? descriptor->rank : 1;
    return dim >= -count && dim < count;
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
    struct plan plan;

    plan_begin(&plan, function);
    plan.view_status = ACLNN_ERR_PARAM_NULLPTR;
    struct tensor x = TENSOR(&plan, self, REQUIRED);
    struct tensor values = TENSOR(&plan, out, REQUIRED);
    struct tensor places = TENSOR(&plan, indices, REQUIRED);
    dg_dtype dtype = x.descriptor.dtype;

    plan_require(&plan, x.descriptor.rank <= plan.max_rank, "self has rank %d, but may have %d",
                 x.descriptor.rank, plan.max_rank);
    plan_require(&plan, values.descriptor.dtype == dtype, "out is %s, but self is %s",
                 dg_dtype_name(values.descriptor.dtype), dg_dtype_name(dtype));
    plan_require(&plan, places.dtype_code == ACL_INT32 || places.dtype_code == ACL_INT64,
                 "indices is %s, but must be int32 or int64",
                 dg_dtype_name(places.descriptor.dtype));
    plan_require(&plan, !plan.is_ascend || is_axis_of(dim, &x.descriptor),
                 "dim %" PRId64 " is out of range for rank %d", dim, x.descriptor.rank);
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
