/* A weight, or any other tensor that is known before the model runs. */
#ifndef DG_GRAPH_CONSTANT_H
#define DG_GRAPH_CONSTANT_H

#include "base/budget.h"
#include "base/pool.h"
#include "graph/source.h"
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
    dg_tensor tensor;        /* its `data` is NULL unless loaded */
    const dg_source *source; /* NULL once it is loaded */
    /* If it is a block of a larger source: the element at which it starts, and that source's
     * strides. Else 0 and NULL. Only sharding makes such constants. */
    int64_t source_start;
    const int64_t *source_strides;
    dg_packing *packings;
    bool is_read_plain; /* by some node that runs */
    /* The same in bfloat16, if lowering made that. It may come to be all that is left of it. */
    struct dg_constant *rounded;

    dg_budget *budget;        /* the model's, which counts its data and packings */
    struct dg_constant *next; /* in the model */
    bool reached;             /* for dg_model_sweep */
} dg_constant;

/* These copy out plain elements, as dg_source_read does, of a constant that is loaded or has a
 * source. What comes from a file counts only once dg_model_check_files has passed. */
void dg_constant_read(const dg_constant *constant, dg_element_range range, void *to);
void dg_constant_read_all(const dg_constant *constant, void *to);
/* Whether all its bits are. */
bool dg_constant_is_zero(const dg_constant *constant);

/* Makes `tensor.data` valid, from the source. */
dg_status dg_constant_load(dg_constant *constant, dg_error *err);
/* If the team's watch stops it, the data is unfinished. */
dg_status dg_constant_load_with(const dg_team *team, dg_constant *constant, dg_error *err);

static inline bool dg_is_only_rounded(const dg_constant *constant)
{
    return constant->rounded && !constant->tensor.data && !constant->source && !constant->packings;
}

/* Frees the loaded data and forgets the source, which leaves only the packings. */
void dg_constant_release(dg_constant *constant);

#endif
