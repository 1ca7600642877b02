/* From the handles that a first phase is given to operands that have been checked. */
#include "plan.h"

#include "registry.h"

#include <inttypes.h>
#include <string.h>

/* False if the argument is absent, or the plan has failed. */
static bool look_up(struct plan *plan, enum kind kind, const char *name, const void *handle,
                    unsigned flags, void *contents)
{
    if (!(flags & OPTIONAL))
        plan_require_pointer(plan, name, handle);
    if (!handle || !plan_is_ok(plan))
        return false;
    if (!registry_read(kind, handle, contents))
        plan->status = fail_on_handle(plan->function, ACLNN_ERR_PARAM_INVALID, name);
    return plan_is_ok(plan);
}

/* 0 for a handle that look_up will refuse. */
static uint64_t count_of(enum kind kind, const void *handle)
{
    size_t size = 0;

    registry_size(kind, handle, &size);
    return size / element_size(kind);
}

/* The descriptor has been checked, so this cannot overflow. */
static int64_t last_position(const dg_descriptor *view)
{
    int64_t position = view->offset, dense_stride = 1;

    for (int axis = view->rank - 1; axis >= 0; axis--) {
        int64_t stride = view->has_strides ? view->strides[axis] : dense_stride;
        position += stride > 0 ? stride * (view->dims[axis] - 1) : 0;
        dense_stride *= view->dims[axis];
    }
    return position;
}

/* In double, since nothing has checked the storage dims of a plain tensor. */
static double storage_count(const dg_descriptor *descriptor)
{
    double count = 1;

    for (int axis = 0; axis < descriptor->storage_rank; axis++)
        count *= (double)descriptor->storage_dims[axis];
    return count;
}

static void check_view_as_cann_does(struct plan *plan, const char *name, const dg_descriptor *view)
{
    plan_require(plan, view->rank <= CANN_MAX_RANK, "%s has rank %d, but may have %d", name,
                 view->rank, CANN_MAX_RANK);
    if (!plan_is_ok(plan) || view->storage_rank == 0 || is_empty(view))
        return;
    if ((double)last_position(view) >= storage_count(view))
        plan_fail(plan, plan->view_status,
                  "the view of %s reaches element %" PRId64 ", but its storage shape has %.0f",
                  name, last_position(view), storage_count(view));
}

void check_tensor(struct plan *plan, const char *name, const struct tensor *tensor, unsigned flags)
{
    const dg_descriptor *descriptor = &tensor->descriptor;
    struct executor *executor = &plan->executor;
    struct span span = {.name = name, .data = tensor->data, .handle = tensor->handle};
    dg_error err;

    plan_require(plan, descriptor->dtype != DG_UNDEFINED, "%s has dtype %d, which is not supported",
                 name, tensor->dtype_code);
    plan_require(plan, descriptor->format != DG_FORMAT_UNDEFINED,
                 "%s has format %d, which is not supported", name, tensor->format_code);

    /* The view of a convolution format means nothing until a plain format names its axes. */
    struct tensor known = is_nz(descriptor->format) ? *tensor : as_storage(*tensor);
    if (dg_descriptor_bytes(&known.descriptor, &span.bytes, &err) != DG_OK)
        plan_blame(plan, name, &err);
    if (!plan_is_ok(plan) || (flags & WITHOUT_DATA))
        return;

    struct span *kept = plan_allocate(plan, sizeof span);
    if (!kept)
        return;
    *kept = span;
    *(executor->last_span ? &executor->last_span->next : &executor->spans) = kept;
    executor->last_span = kept;
    if (span.data) /* a repeatable executor may be given it later */
        plan->status = check_span(plan->function, &span);
    if (plan->is_ascend && !dg_format_is_tiled(descriptor->format))
        check_view_as_cann_does(plan, name, descriptor);
}

/* The descriptor has been checked, so none of the numbers that count can overflow. */
void see_as_nibbles(struct plan *plan, struct tensor *tensor, dg_dtype dtype)
{
    dg_descriptor *words = &tensor->descriptor;
    int per_word = dg_dtype_bits(words->dtype) / 4;
    int last = words->rank - 1;
    bool is_transposed = words->has_strides && last > 0 && words->strides[last] != 1 &&
                         words->strides[last - 1] == 1;
    int inner = last - is_transposed;
    bool is_tiled = dg_format_is_tiled(words->format);

    plan_require(plan,
                 last >= 0 && (is_tiled || !words->has_strides || words->dims[inner] <= 1 ||
                               words->strides[inner] == 1),
                 "%s holds %s packed in %s, so one of its last two strides must be 1", tensor->name,
                 dg_dtype_name(dtype), dg_dtype_name(words->dtype));
    if (!plan_is_ok(plan))
        return;
    for (int axis = 0; axis <= last && words->has_strides; axis++)
        words->strides[axis] = words->dims[axis] > 1 ? words->strides[axis] * per_word : 0;
    if (is_tiled)
        words->storage_dims[words->storage_rank - 1] *= per_word;
    words->dtype = dtype;
    words->dims[inner] *= per_word;
    words->strides[inner] = 1;
    words->offset *= per_word;
}

struct tensor read_tensor(struct plan *plan, const char *name, const aclTensor *handle,
                          unsigned flags)
{
    struct tensor tensor = {name};
    dg_descriptor *descriptor = &tensor.descriptor;

    if (!look_up(plan, KIND_TENSOR, name, handle, flags, &tensor))
        return (struct tensor){name};
    tensor.handle = handle;
    check_on_chip(plan, name, descriptor);
    if (!(flags & UNCHECKED))
        check_tensor(plan, name, &tensor, flags);
    if (!plan_is_ok(plan))
        return (struct tensor){name};

    tensor.name = name;
    return tensor;
}

struct tensor read_scalar(struct plan *plan, const char *name, const aclScalar *handle)
{
    struct scalar scalar;

    if (!look_up(plan, KIND_SCALAR, name, handle, REQUIRED, &scalar))
        return (struct tensor){name};

    void *copy = plan_allocate(plan, sizeof scalar.bytes);
    if (copy)
        memcpy(copy, scalar.bytes, sizeof scalar.bytes);
    return (struct tensor){name, {.dtype = scalar.dtype}, .data = copy};
}

struct array read_array(struct plan *plan, enum kind kind, const char *name, const void *handle,
                        unsigned flags)
{
    uint64_t count = count_of(kind, handle);
    void *copy = count > 0 ? plan_allocate(plan, count * element_size(kind)) : NULL;

    if (!look_up(plan, kind, name, handle, flags, copy))
        return (struct array){0};
    return (struct array){count, {copy}};
}
