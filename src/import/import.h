/* Opening a path: an ONNX file, a GGUF file, or a folder of Hugging Face or of GenAI. */
#ifndef DG_IMPORT_IMPORT_H
#define DG_IMPORT_IMPORT_H

#include "graph/model.h"
#include "onnx/overrides.h"

/* Gives a model as dg_onnx_read_file does. That of a checkpoint has a decoder graph. */
dg_status dg_import(const char *path, int64_t memory_limit, const dg_language_request *request,
                    const dg_overrides *overrides, dg_model **model, dg_error *err);

#endif
