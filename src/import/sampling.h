/* A checkpoint's stop tokens, and its defaults for sampling. */
#ifndef DG_IMPORT_SAMPLING_H
#define DG_IMPORT_SAMPLING_H

#include "import/architecture.h"
#include "import/gguf.h"

/* `whole` is config.json, and `text` its text model's settings. */
void dg_read_folder_sampling(const dg_config *whole, const dg_config *text,
                             const dg_architecture *architecture, dg_language_info *info);
/* From those two parts of genai_config.json. `info` has its vocabulary. */
void dg_read_genai_sampling(const dg_config *model, const dg_config *search,
                            dg_language_info *info);
void dg_read_gguf_sampling(dg_checkpoint *checkpoint, dg_gguf *gguf,
                           const dg_architecture *architecture, dg_language_info *info);

#endif
