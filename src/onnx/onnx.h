/* Reading and writing ONNX. */
#ifndef DG_ONNX_ONNX_H
#define DG_ONNX_ONNX_H

#include "graph/model.h"
#include "kernels/machine.h"
#include "onnx/overrides.h"
#include "spmd/plan.h"

/* Each gives a model whose graphs are sorted by their data edges, with inputs and constants typed
 * and nodes still in the form of their opset: dg_graph_infer comes next. Large constants refer to
 * the file, or to `bytes`, which must stay until they have been loaded or packed. `overrides` may
 * be NULL. */
dg_status dg_onnx_read_file(const char *path, int64_t memory_limit, const dg_overrides *overrides,
                            dg_model **model, dg_error *err);
dg_status dg_onnx_read_bytes(const void *bytes, size_t size, int64_t memory_limit,
                             const dg_overrides *overrides, dg_model **model, dg_error *err);

/* Reads a file that holds one TensorProto. The caller frees the tensor's data. */
dg_status dg_onnx_read_tensor_file(const char *path, dg_tensor *tensor, dg_error *err);

/* Writes the model's graph, which has been inferred. A constant that exists only packed is unpacked
 * on `machine`. Weights that one file cannot hold go into "<path>.<16 random digits>.data".
 * `sharding` may be NULL. */
dg_status dg_onnx_write_file(const dg_model *model, const dg_sharding_plan *sharding,
                             const char *path, const dg_machine *machine, dg_error *err);
/* The same, where one file holds fewer than `most_bytes`. */
dg_status dg_onnx_write_within(const dg_model *model, const dg_sharding_plan *sharding,
                               const char *path, const dg_machine *machine, size_t most_bytes,
                               dg_error *err);

#endif
