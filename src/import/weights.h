/* A checkpoint's tensors as weights: cut, joined and put in the graph without being read. */
#ifndef DG_IMPORT_WEIGHTS_H
#define DG_IMPORT_WEIGHTS_H

#include "graph/edit.h"
#include "import/checkpoint.h"

/* A matrix, or several one after another. It is zeroed after a failure. */
typedef struct dg_file_weight {
    const char *name;
    int64_t rows, depth;
    dg_dtype dtype;
    const dg_quant_type *quant;
    dg_source codes;
    /* If `block` is not 0, each row has a scale for every so many of its codes. */
    int64_t block;
    dg_dtype scale_dtype;
    dg_source scales;
} dg_file_weight;

/* Whether there is one of this name, as one tensor or as MXFP4's two. */
bool dg_has_weight(dg_checkpoint *checkpoint, const char *name);
dg_file_weight dg_take_weight(dg_checkpoint *checkpoint, const char *name, const dg_type *shape);

dg_file_weight dg_weight_rows(const dg_file_weight *weight, int64_t first, int64_t count);
/* Whether their rows are stored in the same way. */
bool dg_weights_are_alike(const dg_file_weight *a, const dg_file_weight *b);
/* Whether they have the same bytes too. It reads them as far as that. */
bool dg_weights_are_equal(const dg_file_weight *a, const dg_file_weight *b);
/* The rows of each part in turn. Fails unless they are alike. */
dg_file_weight dg_join_weights(dg_checkpoint *checkpoint, const char *name,
                               const dg_file_weight *parts, size_t count);

/* Calls a new value, and its node, "<name><suffix>". It gives the value back, which may be NULL. */
dg_value *dg_edit_name(dg_edit *edit, dg_value *value, const char *name, const char *suffix);
/* As float32 [rows, depth]; or, unless `matrices` is 0, [matrices, rows / matrices, depth]. */
dg_value *dg_edit_weight(dg_edit *edit, const dg_file_weight *weight, int64_t matrices);

/* ---- Small tensors, which are read at once ---- */

/* As dg_take_stored, for one of plain floats. */
const dg_stored *dg_take_floats(dg_checkpoint *checkpoint, const char *name, const dg_type *shape);
/* It does nothing for NULL. */
void dg_copy_floats(const dg_stored *tensor, float *to);
/* As a float32 constant of this shape, with `shift` added to each element. */
dg_value *dg_edit_floats(dg_edit *edit, const dg_stored *tensor, const dg_type *shape, float shift);

#endif
