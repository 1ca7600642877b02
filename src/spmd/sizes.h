/* The whole graph's sizes, as values of a local graph. A dim is a formula over symbols, and some
 * local value has each symbol as the size of an axis that is not cut. So binding can evaluate the
 * formula, and no data is gathered for the sake of a shape. */
#ifndef DG_SPMD_SIZES_H
#define DG_SPMD_SIZES_H

#include "base/map.h"
#include "graph/edit.h"
#include "spmd/mesh.h"

/* A zeroed one is ready. */
typedef struct dg_size_sources {
    dg_map by_symbol;
    dg_arena arena;
} dg_size_sources;

/* Tells of a local value: a block of a tensor of type `whole`. False if memory is short. */
bool dg_offer_size_source(dg_size_sources *sources, dg_value *block, const dg_type *whole,
                          const dg_sharding *sharding);
/* An int64 list of the dims: a constant if they are numbers. */
dg_value *dg_edit_sizes(dg_edit *edit, const dg_size_sources *sources, const dg_dim *dims,
                        int count);
void dg_size_sources_free(dg_size_sources *sources);

#endif
