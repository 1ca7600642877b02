/* A config.json without its weights. Each tensor is declared as the builder asks for it, in the
 * form in which a checkpoint with these settings would store it. */
#ifndef DG_IMPORT_DECLARE_H
#define DG_IMPORT_DECLARE_H

#include "import/config.h"

/* In the place of reading the tensors, after dg_read_quantisation. `text` has the settings of the
 * text model, which may be the `whole` file's. */
void dg_do_without_weights(const dg_config *whole, const dg_config *text);

/* Of the codes of a matrix: fp8, fp4 for MXFP4, or the dtype of the plain tensors. DG_UNDEFINED if
 * the checkpoint has its weights. */
dg_dtype dg_declared_weight_dtype(dg_checkpoint *checkpoint, const char *name);
void dg_declare_tensor(dg_checkpoint *checkpoint, const char *name, const dg_type *shape,
                       dg_dtype dtype);

#endif
