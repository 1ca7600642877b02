/* The operators that partitioning adds, in DG_DOMAIN_CPU. They are defined here, and not in ops/,
 * because they know the mesh. */
#ifndef DG_SPMD_RESHARD_OPS_H
#define DG_SPMD_RESHARD_OPS_H

#include "comm/redistribute.h"
#include "graph/edit.h"
#include "spmd/reshard.h"

/* One rank's place in a mesh. */
typedef struct dg_seat {
    dg_mesh mesh;
    int rank;
} dg_seat;

/* The type of this rank's block of a tensor. Dims may be symbolic. */
dg_type dg_block_type(dg_symbols *symbols, const dg_seat *seat, const dg_type *whole,
                      const dg_sharding *sharding);
/* Where that block lies in a tensor of static type. */
dg_box dg_block_box(const dg_seat *seat, const dg_type *whole, const dg_sharding *sharding);
/* The ranks that differ from this one only along a mesh axis, and itself. */
dg_rank_line dg_line_along(const dg_mesh *mesh, int rank, int mesh_axis);

/* Adds the node of one step. `shape` lists the dims of the whole tensor. The node talks through the
 * model's `ranks`. */
dg_value *dg_edit_reshard_step(dg_edit *edit, const dg_seat *seat, const dg_reshard_step *step,
                               dg_value *block, dg_value *shape);

#endif
