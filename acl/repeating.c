/* Executors that run more than once, and giving their tensors other memory in between. */
#include "descriptors.h"
#include "executor.h"

#include <stdlib.h>

aclnnStatus aclSetAclOpExecutorRepeatable(aclOpExecutor *executor)
{
    struct executor taken;
    aclnnStatus status = executor_take(__func__, executor, ACLNN_ERR_INNER_NULLPTR, &taken);

    taken.is_repeatable = true;
    if (status == ACLNN_SUCCESS)
        registry_write(KIND_EXECUTOR, executor, &taken);
    return status;
}

aclnnStatus aclDestroyAclOpExecutor(aclOpExecutor *executor)
{
    struct executor taken;
    aclnnStatus status = executor_take(__func__, executor, ACLNN_ERR_INNER_NULLPTR, &taken);

    if (status == ACLNN_SUCCESS) {
        registry_remove(KIND_EXECUTOR, executor, NULL);
        executor_release(&taken);
    }
    return status;
}

static aclnnStatus set_address(const char *function, const aclTensor *handle, void *address)
{
    struct tensor tensor;

    if (!handle)
        return fail_on_null(function, ACLNN_ERR_INNER_NULLPTR, "tensor");
    if (!registry_read(KIND_TENSOR, handle, &tensor))
        return fail_on_handle(function, ACLNN_ERR_PARAM_INVALID, "tensor");
    tensor.data = address;
    registry_write(KIND_TENSOR, handle, &tensor);
    return ACLNN_SUCCESS;
}

aclnnStatus aclSetRawTensorAddr(aclTensor *tensor, void *addr)
{
    return set_address(__func__, tensor, addr);
}

static bool has_tensor(const struct executor *executor, const aclTensor *handle)
{
    const struct span *span = executor->spans;

    while (span && span->handle != handle)
        span = span->next;
    return span != NULL;
}

/* As for CANN's built-in operators, the handle says which tensor is meant, and not the index. */
static aclnnStatus move_tensor(const char *function, const aclOpExecutor *executor, size_t index,
                               const aclTensor *tensor, void *address)
{
    struct executor taken;
    aclnnStatus status = executor_take(function, executor, ACLNN_ERR_INNER_NULLPTR, &taken);

    if (status != ACLNN_SUCCESS)
        return status;
    if (tensor && !has_tensor(&taken, tensor))
        status = fail(function, ACLNN_ERR_PARAM_INVALID,
                      "the tensor for index %zu is none that the first phase was given", index);
    else
        status = set_address(function, tensor, address);
    executor_follow_tensors(&taken);
    registry_write(KIND_EXECUTOR, executor, &taken);
    return status;
}

static aclnnStatus move_member(const char *function, const aclOpExecutor *executor, size_t index,
                               size_t position, const aclTensorList *list, void *address)
{
    size_t size = 0;

    if (!list)
        return fail_on_null(function, ACLNN_ERR_INNER_NULLPTR, "tensors");
    registry_size(KIND_TENSOR_LIST, list, &size);

    const aclTensor **members = malloc(size + 1);
    aclnnStatus status;
    if (!members)
        status = fail(function, ACLNN_ERR_INNER, "out of memory");
    else if (!registry_read(KIND_TENSOR_LIST, list, members))
        status = fail_on_handle(function, ACLNN_ERR_PARAM_INVALID, "tensors");
    else if (position >= size / sizeof *members)
        status = fail(function, ACLNN_ERR_PARAM_INVALID,
                      "relativeIndex is %zu, but the list has %zu tensors", position,
                      size / sizeof *members);
    else
        status = move_tensor(function, executor, index, members[position], address);
    free(members);
    return status;
}

aclnnStatus aclSetTensorAddr(aclOpExecutor *executor, size_t index, aclTensor *tensor, void *addr)
{
    return move_tensor(__func__, executor, index, tensor, addr);
}

aclnnStatus aclSetInputTensorAddr(aclOpExecutor *executor, size_t index, aclTensor *tensor,
                                  void *addr)
{
    return move_tensor(__func__, executor, index, tensor, addr);
}

aclnnStatus aclSetOutputTensorAddr(aclOpExecutor *executor, size_t index, aclTensor *tensor,
                                   void *addr)
{
    return move_tensor(__func__, executor, index, tensor, addr);
}

aclnnStatus aclSetDynamicTensorAddr(aclOpExecutor *executor, size_t index, size_t relativeIndex,
                                    aclTensorList *tensors, void *addr)
{
    return move_member(__func__, executor, index, relativeIndex, tensors, addr);
}

aclnnStatus aclSetDynamicInputTensorAddr(aclOpExecutor *executor, size_t index,
                                         size_t relativeIndex, aclTensorList *tensors, void *addr)
{
    return move_member(__func__, executor, index, relativeIndex, tensors, addr);
}

aclnnStatus aclSetDynamicOutputTensorAddr(aclOpExecutor *executor, size_t index,
                                          size_t relativeIndex, aclTensorList *tensors, void *addr)
{
    return move_member(__func__, executor, index, relativeIndex, tensors, addr);
}
