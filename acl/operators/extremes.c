/* aclnnMaxDim and aclnnMinDim. */
#include "calls.h"

#include <inttypes.h>
#include <string.h>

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
static void search(struct plan *plan, const char *op, const aclTensor *self, int64_t dim,
                   bool keepdim, const aclTensor *out, const aclTensor *indices)
{
    plan->view_status = ACLNN_ERR_PARAM_NULLPTR;
    struct tensor x = TENSOR(plan, self, REQUIRED);
    struct tensor values = TENSOR(plan, out, REQUIRED);
    struct tensor places = TENSOR(plan, indices, REQUIRED);
    dg_dtype dtype = x.descriptor.dtype;

    plan_require(plan, x.descriptor.rank <= CANN_MAX_RANK, "self has rank %d, but may have %d",
                 x.descriptor.rank, CANN_MAX_RANK);
    plan_require(plan, values.descriptor.dtype == dtype, "out is %s, but self is %s",
                 dg_dtype_name(values.descriptor.dtype), dg_dtype_name(dtype));
    plan_require(plan, places.dtype_code == ACL_INT32 || places.dtype_code == ACL_INT64,
                 "indices is %s, but must be int32 or int64",
                 dg_dtype_name(places.descriptor.dtype));
    plan_require(plan, !plan->is_ascend || is_axis_of(dim, &x.descriptor),
                 "dim %" PRId64 " is out of range for rank %d", dim, x.descriptor.rank);
    if (is_empty(&x.descriptor))
        return;

    struct step step = {
        op,
        .inputs = {{"x", dtype == DG_BOOL ? plan_cast(plan, x, DG_FLOAT32) : x}},
        .outputs = {{"values"}, {"indice"}},
        .attributes = {INT_ATTRIBUTE("dimension", dim),
                       {NULL, {"keep_dims", .i = keepdim}},
                       {NULL, {"indice_dtype", .i = places.dtype_code}}},
    };
    store_found(plan, plan_add(plan, &step), values);
    store_found(plan, step.outputs[1].tensor, places);
}

void plan_max_dim(struct plan *plan, const aclTensor *self, int64_t dim, bool keepdim,
                  const aclTensor *out, const aclTensor *indices)
{
    search(plan, "ArgMaxWithValue", self, dim, keepdim, out, indices);
}

void plan_min_dim(struct plan *plan, const aclTensor *self, int64_t dim, bool keepdim,
                  const aclTensor *out, const aclTensor *indices)
{
    search(plan, "ArgMinWithValue", self, dim, keepdim, out, indices);
}
