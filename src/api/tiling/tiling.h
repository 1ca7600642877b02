#ifndef DG_API_TILING_TILING_H
#define DG_API_TILING_TILING_H

#include "dougong/layout.h"
#include "tensor/format.h"

/* The tiled type that a resolved tiling describes, checked: a caller may have changed any field. */
dg_status dg_tiling_type(const dg_tiling *tiling, dg_type *tiled, dg_error *err);

#endif
