/* Device memory is the host's, in blocks whose bounds the registry knows. */
#include "registry.h"
#include "status.h"
#include "target.h"

#include <stdlib.h>
#include <string.h>

/* Programs that run on a device get away with overrunning a small block. */
enum { PAGE = 4096 };

static aclError allocate(const char *function, enum kind kind, const char *name, void **block,
                         size_t size)
{
    size_t n_pages = size == 0 ? 1 : (size - 1) / PAGE + 1;

    if (!block)
        return fail_on_null(function, ACL_ERROR_INVALID_PARAM, name);
    if (size == 0 && targets_ascend())
        return fail(function, ACL_ERROR_INVALID_PARAM, "size is 0, but must be positive");
    *block = size <= PTRDIFF_MAX ? calloc(n_pages, PAGE) : NULL;
    if (*block && registry_add_block(kind, *block, n_pages * PAGE))
        return ACL_SUCCESS;
    free(*block);
    *block = NULL;
    return fail(function, ACL_ERROR_BAD_ALLOC, "out of memory for a size of %zu bytes", size);
}

static aclError release(const char *function, enum kind kind, const char *name, void *block)
{
    if (!block && targets_ascend())
        return fail_on_null(function, ACL_ERROR_INVALID_PARAM, name);
    if (block && !registry_remove_block(kind, block))
        return fail(function, ACL_ERROR_INVALID_PARAM, "%s is not from %s, or has been freed", name,
                    kind == KIND_HOST_MEMORY ? "aclrtMallocHost" : "aclrtMalloc");
    free(block);
    return ACL_SUCCESS;
}

aclError aclrtMalloc(void **devPtr, size_t size, aclrtMemMallocPolicy policy)
{
    (void)policy;
    return allocate(__func__, KIND_DEVICE_MEMORY, "devPtr", devPtr, size);
}

aclError aclrtFree(void *devPtr)
{
    return release(__func__, KIND_DEVICE_MEMORY, "devPtr", devPtr);
}

aclError aclrtMallocHost(void **hostPtr, size_t size)
{
    return allocate(__func__, KIND_HOST_MEMORY, "hostPtr", hostPtr, size);
}

aclError aclrtFreeHost(void *hostPtr)
{
    return release(__func__, KIND_HOST_MEMORY, "hostPtr", hostPtr);
}

/* The bounds of the program's own memory are not known, so it passes unless a block is needed. */
static aclError check_range(const char *function, const char *name, const void *address,
                            size_t count, bool needs_block)
{
    size_t room = registry_room(address);

    if (!address)
        return fail_on_null(function, ACL_ERROR_INVALID_PARAM, name);
    if (room == 0 && needs_block)
        return fail(function, ACL_ERROR_INVALID_PARAM,
                    "%s is not from aclrtMalloc, or has been freed", name);
    if (room > 0 && count > room)
        return fail(function, ACL_ERROR_INVALID_PARAM,
                    "count is %zu, but the allocation at %s has %zu bytes", count, name, room);
    return ACL_SUCCESS;
}

static aclError check_capacity(const char *function, const char *name, size_t capacity,
                               size_t count)
{
    if (count > capacity)
        return fail(function, ACL_ERROR_INVALID_PARAM, "count is %zu, but %s is %zu", count, name,
                    capacity);
    return ACL_SUCCESS;
}

aclError aclrtMemcpy(void *dst, size_t destMax, const void *src, size_t count, aclrtMemcpyKind kind)
{
    bool to_device = kind == ACL_MEMCPY_HOST_TO_DEVICE || kind == ACL_MEMCPY_DEVICE_TO_DEVICE;
    bool from_device = kind == ACL_MEMCPY_DEVICE_TO_HOST || kind == ACL_MEMCPY_DEVICE_TO_DEVICE;

    if (count == 0)
        return ACL_SUCCESS;
    if ((unsigned)kind > ACL_MEMCPY_DEFAULT)
        return fail(__func__, ACL_ERROR_INVALID_PARAM, "kind %d is not from 0 to %d", (int)kind,
                    ACL_MEMCPY_DEFAULT);
    if (check_capacity(__func__, "destMax", destMax, count) ||
        check_range(__func__, "dst", dst, count, to_device) ||
        check_range(__func__, "src", src, count, from_device))
        return ACL_ERROR_INVALID_PARAM;
    memmove(dst, src, count);
    return ACL_SUCCESS;
}

aclError aclrtMemset(void *devPtr, size_t maxCount, int32_t value, size_t count)
{
    if (count == 0)
        return ACL_SUCCESS;
    if (check_capacity(__func__, "maxCount", maxCount, count) ||
        check_range(__func__, "devPtr", devPtr, count, true))
        return ACL_ERROR_INVALID_PARAM;
    memset(devPtr, value, count);
    return ACL_SUCCESS;
}

aclError aclrtMemcpyAsync(void *dst, size_t destMax, const void *src, size_t count,
                          aclrtMemcpyKind kind, aclrtStream stream)
{
    aclError status = aclrtSynchronizeStream(stream);
    return status != ACL_SUCCESS ? status : aclrtMemcpy(dst, destMax, src, count, kind);
}

aclError aclrtMemsetAsync(void *devPtr, size_t maxCount, int32_t value, size_t count,
                          aclrtStream stream)
{
    aclError status = aclrtSynchronizeStream(stream);
    return status != ACL_SUCCESS ? status : aclrtMemset(devPtr, maxCount, value, count);
}
