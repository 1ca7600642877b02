/* What the user asks of sharding. */
#ifndef DG_SPMD_REQUEST_H
#define DG_SPMD_REQUEST_H

#include "spmd/mesh.h"

/* The tensors whose names match `glob` are cut as `mapping` says: "dp,-,tp". */
typedef struct dg_shard_glob {
    const char *glob, *mapping;
} dg_shard_glob;

enum { DG_MOST_CHOSEN_RANKS = 4096 };

/* The ranks for which a mesh is chosen, or its speed estimated. Zero leaves each to its default. */
typedef struct dg_cluster {
    int64_t ranks;
    int64_t memory;          /* of a rank, like the next two */
    double bandwidth, flops; /* bytes read from memory and operations of matmuls, a second */
    double link_bits;        /* that a rank can send in a second */
    double latency;          /* of a message, in seconds */
    bool is_one_machine;     /* which changes the defaults of those two */
} dg_cluster;

/* What a language model is planned for: so many sequences, each a prompt and then its new tokens.
 */
typedef struct dg_workload {
    int64_t sequences, prompt_tokens, new_tokens;
} dg_workload;

typedef struct dg_sharding_request {
    dg_mesh mesh;                 /* without axes, the model's own if it has one */
    DG_LIST(dg_shard_glob) globs; /* the first has the highest priority */
    bool is_automatic, is_strict;
    dg_cluster cluster;
    dg_workload workload;
} dg_sharding_request;

/* Whether it asks for anything at all. */
bool dg_sharding_is_requested(const dg_sharding_request *request);

/* Whether it says anything of the cluster. */
bool dg_cluster_is_described(const dg_cluster *cluster);

/* A checkpoint has no annotations of its own, so a mesh alone asks for the usual plan. */
bool dg_sharding_is_automatic(const dg_sharding_request *request, const dg_graph *graph);

/* As the shell matches. A name also matches itself, whatever its characters. */
bool dg_glob_matches(const char *glob, const char *name);

/* Reads "dp=2,tp=4". */
dg_status dg_parse_mesh(const char *text, dg_mesh *mesh, dg_error *err);
/* The inverse. */
dg_text dg_mesh_text(const dg_mesh *mesh);

/* Reads "dp,-,?": for each tensor axis a mesh axis, `-` for whole, or `?`, which leaves the axis to
 * propagation and sets its bit in `open_axes`. A mesh axis of size 1 cuts nothing. */
dg_status dg_parse_mapping(const char *text, const dg_mesh *mesh, dg_sharding *sharding,
                           unsigned *open_axes, dg_error *err);

#endif
