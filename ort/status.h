/* Failures, with ONNX Runtime's codes. A NULL status is success. */
#ifndef DOUGONG_ORT_STATUS_H
#define DOUGONG_ORT_STATUS_H

#include "served.h"

#include <dougong/dougong.h>

#define FAILURE __attribute__((returns_nonnull, warn_unused_result)) OrtStatus *

FAILURE fail(OrtErrorCode code, const char *format, ...) __attribute__((format(printf, 2, 3)));
FAILURE out_of_memory(void);

/* Dougong's message, with the code that ONNX Runtime has for such a failure at that stage. */
FAILURE failure_to_load(const dg_error *err);
FAILURE failure_to_run(const dg_error *err);

/* For a function that ends by allocating its result. */
static inline OrtStatus *check_allocated(const void *memory)
{
    return memory ? NULL : out_of_memory();
}

#endif
