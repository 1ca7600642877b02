/* ONNX Runtime's weights, in the order and the dtype that Dougong's operators take. They are
 * computed from the file's bytes as they are read, so there is no second copy. */
#ifndef DG_OPS_CONTRIB_RECODE_H
#define DG_OPS_CONTRIB_RECODE_H

#include "graph/edit.h"

/* Where a derivation finds the bytes of the constant `stored`. False if memory is short. */
bool dg_keep_source(dg_arena *arena, const dg_value *stored, dg_source *kept);
/* The derivation's result, under the name of `stored`. */
dg_value *dg_edit_derived(dg_edit *edit, const dg_value *stored, const dg_type *type,
                          const dg_derivation *derivation);

/* For a stack of experts' matrices. */
typedef struct dg_recoding {
    dg_type type; /* of the result: [experts, rows, columns] */
    int bits;     /* of an element as it is stored; no more than the result's */
    /* From one stored row to the next. Each expert starts at a whole byte. */
    int64_t row_bits;
    bool deinterleaves; /* each expert's even rows come first, and then its odd ones */
    bool centres;       /* takes 2 ^ (bits - 1) off each code */
} dg_recoding;

/* `stored` is a constant with that many bytes. */
dg_value *dg_edit_recode(dg_edit *edit, const dg_value *stored, const dg_recoding *recoding);

#endif
