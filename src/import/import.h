/* Opening a path: an ONNX file, a GGUF file, a folder of Hugging Face or of GenAI, or a
 * config.json. */
#ifndef DG_IMPORT_IMPORT_H
#define DG_IMPORT_IMPORT_H

#include "graph/model.h"
#include "onnx/overrides.h"

/* Gives a model as dg_onnx_read_file does. That of a checkpoint has a decoder graph. Only if it
 * `may_lack_weights` does a config.json alone give one, which must neither run nor be saved. */
dg_status dg_import(const char *path, int64_t memory_limit, const dg_language_request *request,
                    bool may_lack_weights, const dg_overrides *overrides, dg_model **model,
                    dg_error *err);

#endif
