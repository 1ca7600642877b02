/* What the caller puts in the place of parts of an ONNX file. */
#ifndef DG_ONNX_OVERRIDES_H
#define DG_ONNX_OVERRIDES_H

#include "base/map.h"

/* Zeroed, it overrides nothing. Each map is by name, and the data stays the caller's. */
typedef struct dg_overrides {
    dg_map initializers;     /* to a dg_tensor */
    dg_map data_files;       /* to a dg_source in memory */
    const char *data_folder; /* ends in a slash; NULL for the model's own */
    dg_map named_dims;       /* to an int64_t */
    dg_map denoted_dims;     /* likewise */
} dg_overrides;

#endif
