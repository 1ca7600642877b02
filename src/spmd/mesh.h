/* A mesh of ranks, and how a tensor lies on it. */
#ifndef DG_SPMD_MESH_H
#define DG_SPMD_MESH_H

#include "graph/sharding_rule.h"

enum { DG_MAX_MESH_AXES = 8, DG_MAX_MESH_RANKS = 1 << 20, DG_MESH_NAME_SIZE = 32 };

/* Ranks fill it row-major. A zeroed mesh has no axes, and one rank. */
typedef struct dg_mesh {
    int n_axes;
    int sizes[DG_MAX_MESH_AXES];
    char names[DG_MAX_MESH_AXES][DG_MESH_NAME_SIZE];
} dg_mesh;

/* Fails on a name that is too long or taken, on a size below 1, and above the limits. */
dg_status dg_mesh_add_axis(dg_mesh *mesh, const char *name, int64_t size, dg_error *err);
/* -1 if there is none. */
int dg_mesh_find_axis(const dg_mesh *mesh, const char *name);
int dg_mesh_count_ranks(const dg_mesh *mesh);
int dg_mesh_coordinate(const dg_mesh *mesh, int rank, int mesh_axis);

enum { DG_UNCUT = -1 };

/* The mesh axes that neither cut the tensor nor are partial hold copies. */
typedef struct dg_sharding {
    int rank;
    int8_t dims_mapping[DG_MAX_RANK]; /* the mesh axis that cuts each axis, or DG_UNCUT */
    unsigned partial;                 /* bit m: the local values along mesh axis m are partial */
    dg_partial_kind kind;             /* DG_PARTIAL_NONE unless some are */
} dg_sharding;

/* DG_RANK_UNKNOWN counts as 0. */
dg_sharding dg_sharding_whole(int rank);
/* Fails on a length other than `rank`, and on a mesh axis that is unknown or repeated. */
dg_status dg_sharding_from_mapping(const dg_mesh *mesh, int rank, const int64_t *dims_mapping,
                                   size_t length, dg_sharding *sharding, dg_error *err);

bool dg_shardings_equal(const dg_sharding *a, const dg_sharding *b);
/* Neither cut nor partial. */
bool dg_sharding_is_whole(const dg_sharding *sharding);
/* The tensor axis that this mesh axis cuts; -1 if there is none. */
int dg_axis_cut_by(const dg_sharding *sharding, int mesh_axis);
/* "[dp, -, -] sum(tp)" */
dg_text dg_sharding_text(const dg_mesh *mesh, const dg_sharding *sharding);

/* For an axis that consists of `n_units` equal runs, and is cut only between them. Nothing is
 * padded: 5 runs in 4 parts give 2, 2, 1 and 0. Part 0 is never smaller than another. */
dg_block_bounds dg_bounds_of_units(int64_t extent, int64_t n_units, int n_parts, int part);
/* The length of that block. Dims may be symbolic. */
dg_dim dg_block_of_units(dg_symbols *symbols, dg_dim extent, dg_dim n_units, int n_parts, int part);

#endif
