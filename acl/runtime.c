/* Devices, contexts and streams. On the CPU they do nothing, but their misuse is reported. */
#include "dougong/operator.h"
#include "registry.h"
#include "status.h"
#include "target.h"

aclError aclInit(const char *configPath)
{
    (void)configPath;
    if (!open_target(__func__))
        return ACL_ERROR_INVALID_PARAM;
    if (registry_set_initialised(true))
        return fail(__func__, ACL_ERROR_REPEAT_INITIALIZE, "it has been called already");
    return ACL_SUCCESS;
}

aclError aclFinalize(void)
{
    registry_set_initialised(false);
    return ACL_SUCCESS;
}

aclnnStatus aclnnInit(const char *configPath)
{
    (void)configPath;
    return open_target(__func__) ? ACLNN_SUCCESS : ACLNN_ERR_RUNTIME_ERROR;
}

aclnnStatus aclnnFinalize(void)
{
    return ACLNN_SUCCESS;
}

static aclError check_device(const char *function, int32_t device)
{
    if (device < 0)
        return fail(function, ACL_ERROR_INVALID_PARAM, "deviceId %d is negative", device);
    return ACL_SUCCESS;
}

aclError aclrtSetDevice(int32_t deviceId)
{
    return check_device(__func__, deviceId);
}

aclError aclrtResetDevice(int32_t deviceId)
{
    return check_device(__func__, deviceId);
}

/* ---- Contexts and streams ---- */

static aclError create(const char *function, enum kind kind, const char *name, void **handle)
{
    if (!handle)
        return fail_on_null(function, ACL_ERROR_INVALID_PARAM, name);
    *handle = registry_add(kind, NULL, 0);
    return *handle ? ACL_SUCCESS : fail(function, ACL_ERROR_BAD_ALLOC, "out of memory");
}

static aclError destroy(const char *function, enum kind kind, const char *name, const void *handle)
{
    if (!handle && targets_ascend())
        return fail_on_null(function, ACL_ERROR_INVALID_PARAM, name);
    if (handle && !registry_remove(kind, handle, NULL))
        return fail_on_handle(function, ACL_ERROR_INVALID_PARAM, name);
    return ACL_SUCCESS;
}

aclError aclrtCreateContext(aclrtContext *context, int32_t deviceId)
{
    aclError status = check_device(__func__, deviceId);
    return status != ACL_SUCCESS ? status : create(__func__, KIND_CONTEXT, "context", context);
}

aclError aclrtSetCurrentContext(aclrtContext context)
{
    if (!registry_read(KIND_CONTEXT, context, NULL))
        return fail_on_handle(__func__, ACL_ERROR_INVALID_PARAM, "context");
    return ACL_SUCCESS;
}

aclError aclrtDestroyContext(aclrtContext context)
{
    return destroy(__func__, KIND_CONTEXT, "context", context);
}

aclError aclrtCreateStream(aclrtStream *stream)
{
    return create(__func__, KIND_STREAM, "stream", stream);
}

/* A null stream is the default one. */
aclError aclrtSynchronizeStream(aclrtStream stream)
{
    if (stream && !registry_read(KIND_STREAM, stream, NULL))
        return fail_on_handle(__func__, ACL_ERROR_INVALID_PARAM, "stream");
    return ACL_SUCCESS;
}

aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream, int32_t timeout)
{
    (void)timeout;
    return aclrtSynchronizeStream(stream);
}

aclError aclrtSynchronizeDevice(void)
{
    return ACL_SUCCESS;
}

aclError aclrtDestroyStream(aclrtStream stream)
{
    return destroy(__func__, KIND_STREAM, "stream", stream);
}

/* ---- Dtypes ---- */

float aclFloat16ToFloat(aclFloat16 value)
{
    double wide;

    dg_array_get(&(dg_array){.dtype = DG_FLOAT16, .data = &value}, 0, &wide);
    return (float)wide;
}

aclFloat16 aclFloatToFloat16(float value)
{
    aclFloat16 narrow = 0;

    dg_array_set(&(dg_array){.dtype = DG_FLOAT16, .data = &narrow}, 0, value);
    return narrow;
}

size_t aclDataTypeSize(aclDataType dataType)
{
    return dg_array_bytes(&(dg_array){.dtype = dg_dtype_from_code(dataType)});
}
