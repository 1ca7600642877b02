/* Tensors and sequences. Only their elements ever change, so they are shared by counting. */
#ifndef DOUGONG_ORT_VALUE_H
#define DOUGONG_ORT_VALUE_H

#include "memory.h"

#include <stdatomic.h>

struct OrtValue {
    atomic_size_t references;
    dg_array array;      /* its name is not used */
    OrtAllocator *owner; /* frees the data; NULL if that is the caller's */
    OrtMemoryInfo memory;
};

/* A value that will own the array that a run gives it; NULL if memory is short. */
OrtValue *create_output(void);
/* ONNX_TYPE_UNKNOWN for NULL, and for an optional without a value. */
ONNXType kind_of(const OrtValue *value);
/* Another reference, for ReleaseValue. NULL is allowed. */
OrtValue *share_value(const OrtValue *value);

#endif
