/* The weights of a Hugging Face folder: one safetensors file, or shards with an index. */
#ifndef DG_IMPORT_SAFETENSORS_H
#define DG_IMPORT_SAFETENSORS_H

#include "import/config.h"

/* Reads "quantization_config", and refuses the methods whose tensors are not understood. */
void dg_read_quantisation(const dg_config *config);
void dg_read_safetensors(dg_checkpoint *checkpoint);
bool dg_has_safetensors(dg_checkpoint *checkpoint);

#endif
