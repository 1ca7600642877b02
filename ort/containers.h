/* Sequences and optionals. Dougong packs each into one array. ONNX Runtime has no value for an
 * optional tensor: programs give and get the tensor itself. */
#ifndef DOUGONG_ORT_CONTAINERS_H
#define DOUGONG_ORT_CONTAINERS_H

#include "status.h"

/* Makes the tensor an optional that holds a copy of it, whose data is for dg_free. */
OrtStatus *wrap_optional(dg_array *array);
/* Makes an optional that has a value its tensor, in the same memory. Other arrays stay. */
void unwrap_optional(dg_array *array);

#endif
