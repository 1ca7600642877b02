/* Conversions to and from tiled formats. They are not rows of the table: the target's support
 * table says whether a chip has them, and its layout rules say which tensors they take. */
#include "aclnnop/aclnn_npu_format_cast.h"
#include "aclnnop/aclnn_trans_matmul_weight.h"
#include "dougong/layout.h"
#include "plan.h"
#include "registry.h"

#include <inttypes.h>
#include <string.h>

static void begin_interface(struct plan *plan, const char *function, const char *interface,
                            aclnnStatus refusal)
{
    dg_error err;

    plan_begin(plan, function);
    if (dg_options_require(plan->options, interface, &err) != DG_OK)
        plan_fail(plan, refusal, "%s", err.message);
}

/* With the storage shape that the descriptor has. */
static dg_tiling tiling_of(const dg_descriptor *descriptor, dg_format plain, dg_format tiled)
{
    dg_tiling tiling = {descriptor->dtype, descriptor->rank, .plain_format = plain, .format = tiled,
                        .storage_rank = descriptor->storage_rank};

    memcpy(tiling.dims, descriptor->dims, sizeof tiling.dims);
    memcpy(tiling.storage_dims, descriptor->storage_dims, sizeof tiling.storage_dims);
    return tiling;
}

static bool are_equal(int rank, const int64_t *dims, int other_rank, const int64_t *other_dims)
{
    return rank == other_rank && memcmp(dims, other_dims, (size_t)rank * sizeof *dims) == 0;
}

/* ---- NpuFormatCast ---- */

/* CANN judges the dtype first, by one list for all chips. */
static struct tensor read_source(struct plan *plan, const aclTensor *src)
{
    const uint64_t dtypes = 1ULL << DG_INT8 | 1ULL << DG_UINT8 | 1ULL << DG_INT32 |
                            1ULL << DG_UINT32 | 1ULL << DG_FLOAT16 | 1ULL << DG_BFLOAT16 |
                            1ULL << DG_FLOAT32 | 1ULL << DG_HIFLOAT8 | 1ULL << DG_FLOAT8_E4M3FN |
                            1ULL << DG_FLOAT4_E2M1 | 1ULL << DG_FLOAT4_E1M2;
    struct tensor source = TENSOR(plan, src, UNCHECKED);

    if (plan->is_ascend && plan_is_ok(plan))
        require_dtype_on_chip(plan, "src", source.descriptor.dtype, dtypes);
    return source;
}

/* This is judged before the shapes are. */
static void require_one_tiled_side(struct plan *plan, dg_format from, dg_format to)
{
    if (to == DG_FORMAT_UNDEFINED || dg_format_is_tiled(from) == dg_format_is_tiled(to))
        plan_fail(plan, ACLNN_ERR_RUNTIME_ERROR, "src is %s, and there is no conversion to %s",
                  dg_format_name(from),
                  to == DG_FORMAT_UNDEFINED ? "that format" : dg_format_name(to));
}

static dg_tiling resolve_cast(struct plan *plan, const dg_descriptor *src, dg_format format,
                              dg_dtype additional)
{
    bool to_tiled = dg_format_is_tiled(format);
    dg_tiling tiling =
        to_tiled ? tiling_of(src, src->format, format) : tiling_of(src, format, src->format);
    dg_error err;

    if (to_tiled ? dg_tiling_resolve(&tiling, additional, plan->options, &err)
                 : dg_tiling_resolve_stored(&tiling, plan->options, &err))
        plan_blame(plan, "src", &err);
    return tiling;
}

static void hand_out_shape(struct plan *plan, int rank, const int64_t *dims, int64_t **shape,
                           uint64_t *count)
{
    *shape = hand_out_dims(dims, rank);
    *count = (uint64_t)rank;
    if (!*shape)
        plan_fail(plan, ACLNN_ERR_INNER, "out of memory");
}

aclnnStatus aclnnNpuFormatCastCalculateSizeAndFormat(const aclTensor *src, int dstFormat,
                                                     int additionalDtype, int64_t **dstShape,
                                                     uint64_t *dstShapeSize, int *actualFormat)
{
    dg_format format = dg_format_from_code(dstFormat);
    dg_dtype additional = dg_dtype_from_code(additionalDtype);
    struct plan plan;

    begin_interface(&plan, __func__, "aclnnNpuFormatCast", ACLNN_ERR_PARAM_INVALID);
    if (plan.is_ascend)
        plan.null_status = ACLNN_ERR_PARAM_INVALID;
    struct tensor from = read_source(&plan, src);
    plan_require_pointer(&plan, "dstShape", dstShape);
    plan_require_pointer(&plan, "dstShapeSize", dstShapeSize);
    plan_require_pointer(&plan, "actualFormat", actualFormat);
    require_one_tiled_side(&plan, from.descriptor.format, format);
    dg_tiling tiling = resolve_cast(&plan, &from.descriptor, format, additional);
    check_tensor(&plan, "src", &from, WITHOUT_DATA);
    plan_require(&plan, additional != DG_UNDEFINED || additionalDtype == ACL_DT_UNDEFINED,
                 "additionalDtype %d is not supported", additionalDtype);
    if (!plan_is_ok(&plan))
        return plan.status;

    if (dg_format_is_tiled(format)) {
        *actualFormat = dg_format_code(tiling.format);
        hand_out_shape(&plan, tiling.storage_rank, tiling.storage_dims, dstShape, dstShapeSize);
    } else {
        *actualFormat = dstFormat;
        hand_out_shape(&plan, tiling.rank, tiling.dims, dstShape, dstShapeSize);
    }
    return plan.status;
}

/* Whether the query gives this destination, for some additional dtype. */
static bool is_answer_to_query(const dg_options *options, const dg_descriptor *src,
                               const dg_descriptor *dst)
{
    dg_format asked = is_nz(dst->format) ? DG_FORMAT_FRACTAL_NZ : dst->format;

    for (int code = ACL_FLOAT; code <= ACL_FLOAT4_E1M2; code++) {
        dg_tiling answer = tiling_of(src, src->format, asked);
        dg_error err;
        if (dg_tiling_resolve(&answer, dg_dtype_from_code(code), options, &err) == DG_OK &&
            answer.format == dst->format &&
            are_equal(answer.storage_rank, answer.storage_dims, dst->storage_rank,
                      dst->storage_dims))
            return true;
    }
    return false;
}

/* The variants that a query for FRACTAL_NZ may give, on a target that has them. */
static bool may_answer_query(dg_format format)
{
    return format == DG_FORMAT_FRACTAL_NZ_C0_16 || format == DG_FORMAT_FRACTAL_NZ_C0_32;
}

/* Any other C0 will do if the target can convert it back. */
static void check_tiled_destination(struct plan *plan, const dg_descriptor *src,
                                    const dg_descriptor *dst)
{
    dg_tiling back = tiling_of(dst, is_nz(dst->format) ? DG_FORMAT_ND : src->format, dst->format);
    dg_error err;

    if (is_answer_to_query(plan->options, src, dst))
        return;

    dg_status back_status = dg_tiling_resolve_stored(&back, plan->options, &err);
    if (may_answer_query(dst->format) && back_status != DG_ERR_TARGET) {
        /* The target has this format, so only src's own format can rule out the pair. */
        dg_tiling there = tiling_of(src, src->format, dst->format);
        dg_error refusal;
        if (dg_tiling_resolve(&there, DG_UNDEFINED, plan->options, &refusal) != DG_OK) {
            resolve_cast(plan, src, DG_FORMAT_FRACTAL_NZ, DG_UNDEFINED);
            plan_fail(plan, ACLNN_ERR_PARAM_INVALID,
                      "dst is %s, but no additional dtype gives that storage for this %s src",
                      dg_format_name(dst->format), dg_dtype_name(src->dtype));
        }
    }
    resolve_cast(plan, src, dst->format, DG_UNDEFINED);
    if (back_status != DG_OK)
        plan_blame(plan, "dst", &err);
}

aclnnStatus aclnnNpuFormatCastGetWorkspaceSize(const aclTensor *src, aclTensor *dst,
                                               uint64_t *workspaceSize, aclOpExecutor **executor)
{
    struct plan plan;

    begin_interface(&plan, __func__, "aclnnNpuFormatCast", ACLNN_ERR_RUNTIME_ERROR);
    if (plan.is_ascend)
        plan.null_status = ACLNN_ERR_INNER_NULLPTR;
    struct tensor source = read_source(&plan, src);
    struct tensor destination = TENSOR(&plan, dst, UNCHECKED);
    const dg_descriptor *from = &source.descriptor, *to = &destination.descriptor;

    require_one_tiled_side(&plan, from->format, to->format);
    check_tensor(&plan, "src", &source, REQUIRED);
    check_tensor(&plan, "dst", &destination, REQUIRED);
    plan_require(&plan, source.is_contiguous, "src is not contiguous");
    plan_require(&plan, destination.is_contiguous, "dst is not contiguous");
    plan_require(&plan, from->dtype == to->dtype, "dst is %s, but src is %s",
                 dg_dtype_name(to->dtype), dg_dtype_name(from->dtype));
    plan_require(&plan, are_equal(from->rank, from->dims, to->rank, to->dims),
                 "dst must have the view shape of src");
    if (dg_format_is_tiled(to->format))
        check_tiled_destination(&plan, from, to);
    else
        resolve_cast(&plan, from, to->format, DG_UNDEFINED);
    /* As storage arrays, since only the other side says which axes a tiled tensor's view has. */
    plan_convert(&plan, as_storage(source), from->format, as_storage(destination), to->format);
    return plan_end(&plan, workspaceSize, executor);
}

SECOND_PHASE(aclnnNpuFormatCast)

/* ---- Matmul weights ---- */

static aclnnStatus calculate_size(struct plan *plan, const aclIntArray *shape, dg_dtype dtype,
                                  uint64_t *size)
{
    struct array dims = INT_ARRAY(plan, shape, REQUIRED);
    int64_t count = 0;
    dg_error err;

    plan_require_pointer(plan, "size", size);
    plan_require(plan, dims.count <= DG_MAX_RANK, "shape has too many dims: %" PRIu64, dims.count);
    if (plan_is_ok(plan) &&
        dg_matmul_weight_size(dtype, (int)dims.count, dims.ints, plan->options, &count, &err))
        plan_blame(plan, "shape", &err);
    if (plan_is_ok(plan))
        *size = (uint64_t)count;
    executor_release(&plan->executor);
    return plan->status;
}

aclnnStatus aclnnCalculateMatmulWeightSize(const aclIntArray *shape, uint64_t *size)
{
    struct plan plan;

    plan_begin(&plan, __func__);
    return calculate_size(&plan, shape, DG_UNDEFINED, size);
}

aclnnStatus aclnnCalculateMatmulWeightSizeV2(const aclIntArray *shape, aclDataType dataType,
                                             uint64_t *size)
{
    dg_dtype dtype = dg_dtype_from_code(dataType);
    struct plan plan;

    plan_begin(&plan, __func__);
    /* No dtype is refused, and all but the 16-bit floats count as int8 does. */
    return calculate_size(&plan, shape, dtype == DG_UNDEFINED ? DG_INT8 : dtype, size);
}

static struct tensor tile_weight(struct plan *plan, struct tensor weight)
{
    dg_descriptor *descriptor = &weight.descriptor;
    dg_tiling tiling = tiling_of(descriptor, descriptor->format, DG_FORMAT_FRACTAL_NZ);
    dg_error err;

    if (dg_tiling_resolve_weight(&tiling, plan->options, &err) != DG_OK)
        plan_blame(plan, "weight", &err);
    descriptor->format = tiling.format;
    descriptor->storage_rank = tiling.storage_rank;
    memcpy(descriptor->storage_dims, tiling.storage_dims, sizeof tiling.storage_dims);
    descriptor->has_strides = false;
    weight.format_code = dg_format_code(tiling.format);
    weight.is_contiguous = true;
    return weight;
}

aclnnStatus aclnnTransMatmulWeightGetWorkspaceSize(aclTensor *weight, uint64_t *workspaceSize,
                                                   aclOpExecutor **executor)
{
    struct plan plan;

    begin_interface(&plan, __func__, "aclnnTransMatmulWeight", ACLNN_ERR_RUNTIME_ERROR);
    struct tensor plain = TENSOR(&plan, weight, REQUIRED);
    if (is_empty(&plain.descriptor))
        return plan_end(&plan, workspaceSize, executor);

    struct tensor tiled = tile_weight(&plan, plain);
    check_tensor(&plan, "weight in FRACTAL_NZ", &tiled, REQUIRED);
    plan_convert(&plan, plain, DG_FORMAT_ND, tiled, tiled.descriptor.format);

    aclnnStatus status = plan_end(&plan, workspaceSize, executor);
    if (status == ACLNN_SUCCESS)
        registry_write(KIND_TENSOR, weight, &tiled);
    return status;
}

SECOND_PHASE(aclnnTransMatmulWeight)
