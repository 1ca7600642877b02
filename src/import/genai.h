/* A folder of ONNX Runtime GenAI: genai_config.json, and the ONNX file that it names. */
#ifndef DG_IMPORT_GENAI_H
#define DG_IMPORT_GENAI_H

#include "import/checkpoint.h"

#define DG_GENAI_CONFIG "genai_config.json"

/* Replaces `checkpoint->model`. */
void dg_import_genai(dg_checkpoint *checkpoint, const dg_language_request *request);

/* Replaces the model's graph, which has been inferred, by a decoder graph that computes `logits`
 * from `input_ids`. `info` lacks only its `rope_switch`. Without a `cache_dtype`, the cache is
 * float16 unless the model is float32. */
dg_status dg_convert_genai_graph(dg_model *model, const dg_value *input_ids, const dg_value *logits,
                                 dg_language_info *info, dg_dtype cache_dtype, dg_error *err);

#endif
