/* A weight, or any other tensor that is known before the model runs. */
#ifndef DG_GRAPH_CONSTANT_H
#define DG_GRAPH_CONSTANT_H

#include "base/budget.h"
#include "tensor/layout.h"

/* A constant up to this size is always loaded, so inference and guards can read it. */
enum { DG_SMALL_CONSTANT_BYTES = 64 << 10 };

/* A copy of a constant in the layout that a kernel asked for. */
typedef struct dg_packing {
    dg_layout layout;
    dg_tensor tensor;
    struct dg_packing *next;
} dg_packing;

/* A large weight stays in the model's file until it is loaded or packed. Once a session is open,
 * it may exist only packed. */
typedef struct dg_constant {
    dg_tensor tensor;   /* its `data` is NULL unless loaded */
    const void *source; /* the bytes in the file, at any alignment; or NULL */
    bool source_is_mapped;
    /* If it is a block of a larger source: the element at which it starts, and that source's
     * strides. Else 0 and NULL. Only sharding makes such constants. */
    int64_t source_start;
    const int64_t *source_strides;
    dg_packing *packings;
    bool is_read_plain; /* by some node that runs */

    dg_budget *budget;        /* the model's, which counts its data and packings */
    struct dg_constant *next; /* in the model */
    bool reached;             /* for dg_model_sweep */
} dg_constant;

/* The plain bytes, at any alignment; NULL if the constant exists only packed. For a block that is
 * not loaded, those of its source. */
const void *dg_constant_bytes(const dg_constant *constant);

/* Makes `tensor.data` valid, from the source. */
dg_status dg_constant_load(dg_constant *constant, dg_error *err);

/* Gives back the file's pages that it lies in. They are read again if touched. */
void dg_constant_drop_pages(const dg_constant *constant);

/* Frees the loaded data and forgets the source, which leaves only the packings. */
void dg_constant_release(dg_constant *constant);

#endif
