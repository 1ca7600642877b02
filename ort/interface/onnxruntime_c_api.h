/* Dougong's own declarations of as much of ONNX Runtime's C interface as it serves. They are not
 * installed: programs are compiled with ONNX Runtime's header. This file has that one's name so
 * that the example and the tests compile with either. */
#ifndef DOUGONG_ORT_INTERFACE_H
#define DOUGONG_ORT_INTERFACE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ORT_API_VERSION 32
#define ORT_API __attribute__((visibility("default")))

typedef struct OrtArenaCfg OrtArenaCfg;
typedef struct OrtEnv OrtEnv;
typedef struct OrtEpDevice OrtEpDevice;
typedef struct OrtHardwareDevice OrtHardwareDevice;
typedef struct OrtIoBinding OrtIoBinding;
typedef struct OrtKeyValuePairs OrtKeyValuePairs;
typedef struct OrtMemoryInfo OrtMemoryInfo;
typedef struct OrtModelMetadata OrtModelMetadata;
typedef struct OrtOptionalTypeInfo OrtOptionalTypeInfo;
typedef struct OrtPrepackedWeightsContainer OrtPrepackedWeightsContainer;
typedef struct OrtRunOptions OrtRunOptions;
typedef struct OrtSequenceTypeInfo OrtSequenceTypeInfo;
typedef struct OrtSession OrtSession;
typedef struct OrtSessionOptions OrtSessionOptions;
typedef struct OrtStatus OrtStatus;
typedef struct OrtTensorTypeAndShapeInfo OrtTensorTypeAndShapeInfo;
typedef struct OrtThreadingOptions OrtThreadingOptions;
typedef struct OrtTypeInfo OrtTypeInfo;
typedef struct OrtValue OrtValue;

typedef enum OrtErrorCode {
    ORT_OK = 0,
    ORT_FAIL = 1,
    ORT_INVALID_ARGUMENT = 2,
    ORT_NO_SUCHFILE = 3,
    ORT_INVALID_PROTOBUF = 7,
    ORT_NOT_IMPLEMENTED = 9,
    ORT_INVALID_GRAPH = 10,
    ORT_MODEL_LOAD_CANCELED = 12,
} OrtErrorCode;

/* Those that are not listed have ONNX's numbers, as dg_dtype does. */
typedef enum ONNXTensorElementDataType {
    ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT = 1,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64 = 7,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING = 8,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT4E2M1 = 23,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E8M0 = 26,
} ONNXTensorElementDataType;

typedef enum ONNXType {
    ONNX_TYPE_UNKNOWN = 0,
    ONNX_TYPE_TENSOR = 1,
    ONNX_TYPE_SEQUENCE = 2,
    ONNX_TYPE_OPTIONAL = 6,
} ONNXType;

typedef enum ExecutionMode { ORT_SEQUENTIAL = 0, ORT_PARALLEL = 1 } ExecutionMode;
typedef enum OrtLoggingLevel {
    ORT_LOGGING_LEVEL_WARNING = 2,
    ORT_LOGGING_LEVEL_FATAL = 4,
} OrtLoggingLevel;
typedef enum OrtAllocatorType { OrtDeviceAllocator = 0, OrtArenaAllocator = 1 } OrtAllocatorType;
typedef enum OrtMemType { OrtMemTypeCPUOutput = -1, OrtMemTypeDefault = 0 } OrtMemType;
typedef enum OrtMemoryInfoDeviceType { OrtMemoryInfoDeviceType_CPU = 0 } OrtMemoryInfoDeviceType;

typedef enum GraphOptimizationLevel {
    ORT_DISABLE_ALL = 0,
    ORT_ENABLE_LAYOUT = 3,
    ORT_ENABLE_ALL = 99,
} GraphOptimizationLevel;

/* Programs call these members, and may bring allocators of their own. */
typedef struct OrtAllocator OrtAllocator;
struct OrtAllocator {
    uint32_t version;
    void *(*Alloc)(OrtAllocator *allocator, size_t size);
    void (*Free)(OrtAllocator *allocator, void *memory);
    const OrtMemoryInfo *(*Info)(const OrtAllocator *allocator);
    void *(*Reserve)(OrtAllocator *allocator, size_t size);
    void (*optional[3])(void); /* for statistics, streams and shrinking */
};

typedef void (*OrtLoggingFunction)(void *context, OrtLoggingLevel severity, const char *category,
                                   const char *log_id, const char *location, const char *message);
typedef void (*RunAsyncCallbackFn)(void *context, OrtValue **outputs, size_t n_outputs,
                                   OrtStatus *status);

typedef struct OrtEnvCreationOptions {
    uint32_t version;
    OrtLoggingLevel severity;
    const char *log_id;
    OrtLoggingFunction log;
    void *log_context;
    const OrtThreadingOptions *threading;
    const OrtKeyValuePairs *entries;
} OrtEnvCreationOptions;

typedef struct OrtApi {
#define SERVED(type, name, ...) type (*name)(__VA_ARGS__);
#define UNSERVED(name, answer) void (*(name))(void);
#include "slots.h"
} OrtApi;

typedef struct OrtApiBase {
    const OrtApi *(*GetApi)(uint32_t version);
    const char *(*GetVersionString)(void);
} OrtApiBase;

ORT_API const OrtApiBase *OrtGetApiBase(void);
ORT_API OrtStatus *OrtSessionOptionsAppendExecutionProvider_CPU(OrtSessionOptions *options,
                                                                int uses_arena);

#endif
