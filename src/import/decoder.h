/* Building the decoder graph of a checkpoint, whatever its family and format. */
#ifndef DG_IMPORT_DECODER_H
#define DG_IMPORT_DECODER_H

#include "import/architecture.h"

/* `info` has the stop tokens and the defaults for sampling; this adds the rest. It refuses a tensor
 * that the graph has no place for. */
void dg_build_decoder(dg_checkpoint *checkpoint, const dg_architecture *architecture,
                      const dg_language_request *request, dg_language_info *info);

#endif
