#include "memory.h"

#include <stdlib.h>
#include <string.h>

static const char cpu_name[] = "Cpu";

const OrtMemoryInfo cpu_memory = {OrtDeviceAllocator, OrtMemTypeDefault};

OrtStatus *CreateCpuMemoryInfo(OrtAllocatorType allocator_type, OrtMemType memory_type,
                               OrtMemoryInfo **info)
{
    *info = malloc(sizeof **info);
    if (*info)
        **info = (OrtMemoryInfo){allocator_type, memory_type};
    return check_allocated(*info);
}

static OrtStatus *refuse_device(const char *name)
{
    return fail(ORT_INVALID_ARGUMENT, "Dougong uses the memory of \"%s\" alone, not of \"%s\"",
                cpu_name, name ? name : "");
}

OrtStatus *CreateMemoryInfo(const char *name, OrtAllocatorType allocator_type, int device_id,
                            OrtMemType memory_type, OrtMemoryInfo **info)
{
    (void)device_id;
    if (!name || strcmp(name, cpu_name) != 0)
        return refuse_device(name);
    return CreateCpuMemoryInfo(allocator_type, memory_type, info);
}

OrtStatus *CreateMemoryInfo_V2(const char *name, OrtMemoryInfoDeviceType device, uint32_t vendor_id,
                               int32_t device_id, int device_memory_type, size_t alignment,
                               OrtAllocatorType allocator_type, OrtMemoryInfo **info)
{
    (void)vendor_id, (void)device_id, (void)device_memory_type, (void)alignment;
    if (device != OrtMemoryInfoDeviceType_CPU)
        return refuse_device(name);
    return CreateCpuMemoryInfo(allocator_type, OrtMemTypeDefault, info);
}

void ReleaseMemoryInfo(OrtMemoryInfo *info)
{
    free(info);
}

OrtStatus *CompareMemoryInfo(const OrtMemoryInfo *a, const OrtMemoryInfo *b, int *difference)
{
    *difference =
        a->allocator_type == b->allocator_type && a->memory_type == b->memory_type ? 0 : -1;
    return NULL;
}

OrtStatus *MemoryInfoGetName(const OrtMemoryInfo *info, const char **name)
{
    (void)info;
    *name = cpu_name;
    return NULL;
}

OrtStatus *MemoryInfoGetId(const OrtMemoryInfo *info, int *device_id)
{
    (void)info;
    *device_id = 0;
    return NULL;
}

OrtStatus *MemoryInfoGetMemType(const OrtMemoryInfo *info, OrtMemType *type)
{
    *type = info->memory_type;
    return NULL;
}

OrtStatus *MemoryInfoGetType(const OrtMemoryInfo *info, OrtAllocatorType *type)
{
    *type = info->allocator_type;
    return NULL;
}

void MemoryInfoGetDeviceType(const OrtMemoryInfo *info, OrtMemoryInfoDeviceType *type)
{
    (void)info;
    *type = OrtMemoryInfoDeviceType_CPU;
}

/* ---- Allocators ---- */

static void *allocate(OrtAllocator *allocator, size_t size)
{
    dg_array bytes = {.dtype = DG_UINT8, .rank = 1, .dims = {(int64_t)size}};
    dg_error err;

    (void)allocator;
    return size > 0 && dg_array_allocate(&bytes, &err) == DG_OK ? bytes.data : NULL;
}

static void release(OrtAllocator *allocator, void *memory)
{
    (void)allocator;
    dg_free(memory);
}

static const OrtMemoryInfo *describe(const OrtAllocator *allocator)
{
    (void)allocator;
    return &cpu_memory;
}

OrtAllocator *default_allocator(void)
{
    static const OrtAllocator allocator = {ORT_API_VERSION, allocate, release, describe, allocate};
    return (OrtAllocator *)&allocator;
}

OrtStatus *GetAllocatorWithDefaultOptions(OrtAllocator **allocator)
{
    *allocator = default_allocator();
    return NULL;
}

OrtStatus *CreateAllocator(const OrtSession *session, const OrtMemoryInfo *info,
                           OrtAllocator **allocator)
{
    (void)session, (void)info;
    return GetAllocatorWithDefaultOptions(allocator);
}

OrtStatus *GetSharedAllocator(OrtEnv *env, const OrtMemoryInfo *info, OrtAllocator **allocator)
{
    (void)env, (void)info;
    return GetAllocatorWithDefaultOptions(allocator);
}

OrtStatus *AllocatorAlloc(OrtAllocator *allocator, size_t size, void **memory)
{
    *memory = size > 0 ? allocator->Alloc(allocator, size) : NULL;
    return size > 0 ? check_allocated(*memory) : NULL;
}

OrtStatus *AllocatorFree(OrtAllocator *allocator, void *memory)
{
    if (memory)
        allocator->Free(allocator, memory);
    return NULL;
}

OrtStatus *AllocatorGetInfo(const OrtAllocator *allocator, const OrtMemoryInfo **info)
{
    *info = allocator->Info(allocator);
    return NULL;
}

OrtStatus *give_text(OrtAllocator *allocator, const char *text, char **copy)
{
    size_t size = strlen(text) + 1;

    *copy = allocator->Alloc(allocator, size);
    if (*copy)
        memcpy(*copy, text, size);
    return check_allocated(*copy);
}

/* ---- Objects that only tune ONNX Runtime's memory. They hold nothing. ---- */

static const max_align_t placeholder;

OrtStatus *CreateArenaCfg(size_t limit, int strategy, int first_bytes, int dead_bytes,
                          OrtArenaCfg **config)
{
    (void)limit, (void)strategy, (void)first_bytes, (void)dead_bytes;
    return CreateArenaCfgV2(NULL, NULL, 0, config);
}

OrtStatus *CreateArenaCfgV2(const char *const *keys, const size_t *values, size_t count,
                            OrtArenaCfg **config)
{
    (void)keys, (void)values, (void)count;
    *config = (OrtArenaCfg *)&placeholder;
    return NULL;
}

OrtStatus *CreatePrepackedWeightsContainer(OrtPrepackedWeightsContainer **container)
{
    *container = (OrtPrepackedWeightsContainer *)&placeholder;
    return NULL;
}

void ReleasePrepackedWeightsContainer(OrtPrepackedWeightsContainer *container)
{
    (void)container;
}
