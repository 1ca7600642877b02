/* Giving a tensor other memory. */
#include "descriptors.h"
#include "status.h"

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
