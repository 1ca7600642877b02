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

/* The same, if axis 0 is cut only between `n_units` equal runs. */
dg_type dg_block_type_in_units(dg_symbols *symbols, const dg_seat *seat, const dg_type *whole,
                               const dg_sharding *sharding, dg_dim n_units);

typedef struct dg_step_operands {
    dg_value *block;
    dg_value *shape;   /* lists the dims of the whole tensor */
    dg_value *units;   /* those of axis 0, before the step and after; NULL if it has none */
    dg_value *choices; /* of a dispatch or a combine: the experts of its group's tokens */
    int64_t n_experts;
} dg_step_operands;

/* Adds the node of one step, which talks through the model's `ranks`. */
dg_value *dg_edit_reshard_step(dg_edit *edit, const dg_seat *seat, const dg_reshard_step *step,
                               const dg_step_operands *operands);

#endif
