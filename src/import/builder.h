/* What the parts of the decoder's builder share. After a failure, each function gives NULL. */
#ifndef DG_IMPORT_BUILDER_H
#define DG_IMPORT_BUILDER_H

#include "import/architecture.h"
#include "import/weights.h"
#include "ops/common.h"

typedef struct dg_angles {
    dg_value *cos, *sin;
} dg_angles;

typedef struct dg_builder {
    dg_checkpoint *checkpoint;
    const dg_architecture *model;
    dg_edit edit;
    dg_dtype cache_dtype;
    dg_angles angles, sliding_angles;
    int layer;
    const char *prefix; /* of the layer's tensors, such as "model.layers.3." */
    const char *scope;  /* the module that names the nodes without a tensor */
} dg_builder;

/* The full name of one of the layer's modules or tensors. */
const char *dg_layer_name(dg_builder *builder, const char *in_folder, const char *in_gguf);
/* "<module>.weight" */
const char *dg_module_weight(dg_builder *builder, const char *module);

/* ---- Nodes. One without a name is called "<scope>/<operator>". ---- */

dg_node *dg_build_node(dg_builder *builder, dg_node_spec *spec);
#define DG_BUILD_NODE(builder, ...) dg_build_node(builder, &(dg_node_spec){__VA_ARGS__})
#define DG_BUILD(builder, ...) dg_output(DG_BUILD_NODE(builder, __VA_ARGS__), 0)

dg_value *dg_build_float(dg_builder *builder, double number);
/* It adds no node for a factor of 1. */
dg_value *dg_build_scaled(dg_builder *builder, dg_value *x, double factor);
dg_value *dg_build_reshape(dg_builder *builder, dg_value *x, const dg_type *shape);
/* These two work along the last axis. */
dg_value *dg_build_concat(dg_builder *builder, dg_value *first, dg_value *second);
dg_node *dg_build_split(dg_builder *builder, dg_value *x, int64_t first, int64_t second);
/* To the range from -limit to limit. */
dg_value *dg_build_clip(dg_builder *builder, dg_value *x, double limit);

/* ---- Modules ---- */

dg_value *dg_build_floats(dg_builder *builder, const char *name, const dg_type *shape);
dg_value *dg_build_norm(dg_builder *builder, dg_value *x, const char *module, int64_t size,
                        double epsilon);

/* scale * (x @ weight' + bias) */
dg_value *dg_build_product(dg_builder *builder, dg_value *x, const char *module, dg_value *weight,
                           dg_value *bias, double scale);

typedef struct dg_linear {
    const char *module;
    int64_t rows, depth;
    bool has_bias; /* GGUF does not say, so there it also has one if the file does */
    double scale;  /* 0 means 1 */
} dg_linear;

dg_value *dg_build_linear(dg_builder *builder, dg_value *x, const dg_linear *linear);
/* The products with consecutive rows of one module's weight. */
void dg_build_fused(dg_builder *builder, dg_value *x, const char *module, const int64_t *rows,
                    int count, dg_value **products);

/* Rows in groups, each with a matrix of its own. */
typedef struct dg_groups {
    int64_t count;
    dg_value *sizes;
} dg_groups;

/* A matrix is [N, K], unless the weight `is_k_by_n`. `bias` is [groups, N] or NULL. */
dg_value *dg_build_grouped(dg_builder *builder, dg_value *x, dg_groups groups,
                           const dg_file_weight *weight, bool is_k_by_n, dg_value *bias);

/* activation(gate) * up */
dg_value *dg_build_gated(dg_builder *builder, dg_value *gate, dg_value *up);
/* The modules' names start with the one, or end with the other. */
dg_value *dg_build_mlp(dg_builder *builder, dg_value *x, const char *folder_prefix,
                       const char *gguf_suffix, int64_t width);

/* ---- The halves of a layer ---- */

/* Sets the angles, for all layers. */
void dg_build_angles(dg_builder *builder);
/* [tokens, heads * value size], before the output's projection. */
dg_value *dg_build_attention(dg_builder *builder, dg_value *x);

/* Both are [tokens, chosen experts]. */
typedef struct dg_choice {
    dg_value *experts, *factors;
} dg_choice;

dg_choice dg_build_router(dg_builder *builder, dg_value *x, const char *module);
dg_value *dg_build_experts(dg_builder *builder, dg_value *x);

#endif
