/* Sharding: how a model's tensors are cut over a mesh of ranks. Nothing here needs MPI. */
#ifndef DOUGONG_SPMD_H
#define DOUGONG_SPMD_H

#include "dougong.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Plans the sharding that `options` ask for, on a mesh of any size, and reports it as text or as
 * JSON. The caller releases `text` with dg_free. */
DG_API dg_status dg_describe_sharding(const char *path, const dg_options *options, bool as_json,
                                      char **text, dg_error *err);
DG_API dg_status dg_describe_sharding_bytes(const void *bytes, size_t size,
                                            const dg_options *options, bool as_json, char **text,
                                            dg_error *err);

/* Writes the whole rewritten graph, with that plan in ONNX's multi-device fields. */
DG_API dg_status dg_save_sharding(const char *path, const dg_options *options,
                                  const char *saved_path, dg_error *err);

/* For each axis of a tensor, the number of the mesh axis that cuts it, or -1. */
typedef struct dg_dims_mapping {
    const char *tensor;
    const int64_t *mesh_axes;
    size_t rank;
} dg_dims_mapping;

typedef struct dg_rule_query {
    const void *model; /* the bytes of an ONNX model that has one node */
    size_t model_size;
    const int64_t *mesh; /* the size of each mesh axis */
    size_t n_mesh_axes;
    const dg_dims_mapping *given; /* a tensor that is not listed is whole */
    size_t n_given;
    bool reverse; /* merge the outputs' mappings, and not the inputs' */
} dg_rule_query;

/* Applies the node's sharding rule once. The caller releases `json` with dg_free:
 *
 *     {"notation": "mk,kn -> mn sum(k)", "mappings": {"A": [-1, 0], "B": [0, -1], "Y": [-1, -1]},
 *      "partial": {"Y": [0]}, "log": "..."} */
DG_API dg_status dg_infer_sharding(const dg_rule_query *query, char **json, dg_error *err);

#ifdef __cplusplus
}
#endif
#endif
