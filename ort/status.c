#include "status.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct OrtStatus {
    OrtErrorCode code;
    const char *message; /* follows the status in its allocation */
};

static const OrtStatus no_memory = {ORT_FAIL, "out of memory"};

OrtStatus *out_of_memory(void)
{
    return (OrtStatus *)&no_memory;
}

OrtStatus *CreateStatus(OrtErrorCode code, const char *message)
{
    size_t length = message ? strlen(message) : 0;
    OrtStatus *status = calloc(1, sizeof *status + length + 1);

    if (!status)
        return out_of_memory();
    *status = (OrtStatus){code, memcpy(status + 1, message ? message : "", length)};
    return status;
}

void ReleaseStatus(OrtStatus *status)
{
    if (status != &no_memory)
        free(status);
}

OrtErrorCode GetErrorCode(const OrtStatus *status)
{
    return status ? status->code : ORT_OK;
}

const char *GetErrorMessage(const OrtStatus *status)
{
    return status ? status->message : "";
}

OrtStatus *fail(OrtErrorCode code, const char *format, ...)
{
    char message[sizeof(dg_error)];
    va_list args;

    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    return CreateStatus(code, message);
}

static bool starts_with(const dg_error *err, const char *text)
{
    return strncmp(err->message, text, strlen(text)) == 0;
}

/* A dg_error has no field for this. The tests compare each code that depends on a message with
 * ONNX Runtime's. */
static bool blames_a_node(const dg_error *err)
{
    return strstr(err->message, "node ");
}

OrtStatus *failure_to_load(const dg_error *err)
{
    switch (err->status) {
    case DG_ERR_ARGUMENT:
        return CreateStatus(ORT_INVALID_ARGUMENT, err->message);
    case DG_ERR_IO:
        return CreateStatus(ORT_NO_SUCHFILE, err->message);
    case DG_ERR_MODEL:
        return CreateStatus(blames_a_node(err) ? ORT_INVALID_GRAPH : ORT_INVALID_PROTOBUF,
                            err->message);
    case DG_ERR_DTYPE:
        return CreateStatus(ORT_INVALID_GRAPH, err->message);
    case DG_ERR_UNSUPPORTED:
        return CreateStatus(ORT_NOT_IMPLEMENTED, err->message);
    case DG_ERR_STOPPED:
        return CreateStatus(ORT_MODEL_LOAD_CANCELED, err->message);
    default:
        return CreateStatus(ORT_FAIL, err->message);
    }
}

OrtStatus *failure_to_run(const dg_error *err)
{
    switch (err->status) {
    case DG_ERR_ARGUMENT: /* ONNX Runtime misses an input only when a node reads it */
        return CreateStatus(starts_with(err, "missing input") ? ORT_FAIL : ORT_INVALID_ARGUMENT,
                            err->message);
    case DG_ERR_DTYPE:
    case DG_ERR_VALUE:
        return CreateStatus(ORT_INVALID_ARGUMENT, err->message);
    case DG_ERR_SHAPE:
        return CreateStatus(blames_a_node(err) ? ORT_FAIL : ORT_INVALID_ARGUMENT, err->message);
    case DG_ERR_UNSUPPORTED:
        return CreateStatus(ORT_NOT_IMPLEMENTED, err->message);
    default:
        return CreateStatus(ORT_FAIL, err->message);
    }
}
