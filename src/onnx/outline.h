/* A copy of an ONNX file that lacks the raw data of its large tensors. Every byte keeps its offset,
 * so it parses as the file would, and the gaps take no memory. */
#ifndef DG_ONNX_OUTLINE_H
#define DG_ONNX_OUTLINE_H

#include "base/file.h"
#include "onnx/wire.h"

typedef enum dg_message_kind {
    DG_OTHER_MESSAGE,
    DG_MODEL_MESSAGE,
    DG_FUNCTION_MESSAGE,
    DG_GRAPH_MESSAGE,
    DG_NODE_MESSAGE,
    DG_ATTRIBUTE_MESSAGE,
    DG_TENSOR_MESSAGE,
} dg_message_kind;

/* Of a damaged file it holds enough for check.c to find the damage. */
dg_status dg_outline_read(dg_file *file, dg_message_kind kind, dg_span *outline, dg_error *err);
void dg_outline_free(dg_span outline);

#endif
