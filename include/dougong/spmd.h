/* Sharding: how a model's tensors are cut over a mesh of ranks. Nothing here needs MPI. */
#ifndef DOUGONG_SPMD_H
#define DOUGONG_SPMD_H

#include "dougong.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Plans the sharding that `options` ask for, on a mesh of any size, and reports it as text or as
 * JSON. `path` may also be a checkpoint's config.json. The caller releases `text` with dg_free. */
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

typedef struct dg_formula_input {
    const char *tensor;
    const int64_t *dims;
    int rank;
    dg_dtype dtype; /* 0 for the first of float32, int64 and any other that its readers take */
} dg_formula_input;

typedef struct dg_rule_query {
    const void *model; /* the bytes of an ONNX model; NULL for a formula */
    size_t model_size;
    const int64_t *mesh; /* the size of each mesh axis */
    size_t n_mesh_axes;
    const dg_dims_mapping *given; /* an input that is not listed is whole */
    size_t n_given;
    bool reverse; /* start from the outputs' mappings, and not from the inputs' */

    /* Read only without a model: "t = Slice(X, [2], [3], [1]); Y = Squeeze(t, [1])" */
    const char *formula;
    const dg_formula_input *inputs;
    size_t n_inputs;
} dg_rule_query;

/* Propagates the mappings through the sharding rules of the graph's nodes. The caller releases
 * `json` with dg_free:
 *
 *     {"notation": "mk,kn -> mn sum(k)", "mappings": {"A": [-1, 0], "B": [0, -1], "Y": [-1, -1]},
 *      "partial": {"Y": [0]}, "log": "..."}
 *
 * If there are several nodes, "nodes" has those keys and "op" for each. */
DG_API dg_status dg_infer_sharding(const dg_rule_query *query, char **json, dg_error *err);

#ifdef __cplusplus
}
#endif
#endif
