/* Execution providers and their devices. There is one of each, the CPU's. */
#include "pairs.h"

#include <string.h>

static const char *const providers[] = {"CPUExecutionProvider"};

OrtStatus *GetAvailableProviders(char ***names, int *count)
{
    *names = (char **)providers;
    *count = 1;
    return NULL;
}

OrtStatus *ReleaseAvailableProviders(char **names, int count)
{
    (void)names, (void)count;
    return NULL;
}

OrtStatus *SessionOptionsAppendExecutionProvider(OrtSessionOptions *options, const char *name,
                                                 const char *const *keys, const char *const *values,
                                                 size_t count)
{
    (void)options, (void)keys, (void)values, (void)count;
    if (name && (strcmp(name, "CPU") == 0 || strcmp(name, providers[0]) == 0))
        return NULL;
    return fail(ORT_INVALID_ARGUMENT, "Dougong has only the %s, not \"%s\"", providers[0],
                name ? name : "");
}

OrtStatus *OrtSessionOptionsAppendExecutionProvider_CPU(OrtSessionOptions *options, int uses_arena)
{
    (void)options, (void)uses_arena;
    return NULL;
}

/* ---- Devices ---- */

struct OrtHardwareDevice {
    OrtKeyValuePairs metadata;
};

struct OrtEpDevice {
    OrtHardwareDevice hardware;
    OrtKeyValuePairs metadata, options;
};

static const OrtEpDevice cpu;

OrtStatus *GetEpDevices(const OrtEnv *env, const OrtEpDevice *const **devices, size_t *count)
{
    static const OrtEpDevice *const all[] = {&cpu};

    (void)env;
    *devices = all;
    *count = 1;
    return NULL;
}

OrtStatus *SessionOptionsAppendExecutionProvider_V2(OrtSessionOptions *options, OrtEnv *env,
                                                    const OrtEpDevice *const *devices,
                                                    size_t n_devices, const char *const *keys,
                                                    const char *const *values, size_t count)
{
    (void)env, (void)devices;
    if (n_devices == 0)
        return fail(ORT_INVALID_ARGUMENT, "no device is given");
    return SessionOptionsAppendExecutionProvider(options, providers[0], keys, values, count);
}

const char *EpDevice_EpName(const OrtEpDevice *device)
{
    (void)device;
    return providers[0];
}

const char *EpDevice_EpVendor(const OrtEpDevice *device)
{
    (void)device;
    return "Dougong";
}

const OrtKeyValuePairs *EpDevice_EpMetadata(const OrtEpDevice *device)
{
    return &device->metadata;
}

const OrtKeyValuePairs *EpDevice_EpOptions(const OrtEpDevice *device)
{
    return &device->options;
}

const OrtHardwareDevice *EpDevice_Device(const OrtEpDevice *device)
{
    return &device->hardware;
}

const OrtKeyValuePairs *HardwareDevice_Metadata(const OrtHardwareDevice *device)
{
    return &device->metadata;
}
