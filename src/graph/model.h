/* A model owns its graphs, and what they share: memory, symbols, constants and open files. */
#ifndef DG_GRAPH_MODEL_H
#define DG_GRAPH_MODEL_H

#include "base/file.h"
#include "base/slabs.h"
#include "graph/device_spec.h"
#include "graph/graph.h"
#include "graph/language.h"
#include "target/target.h"

typedef struct dg_property {
    const char *key, *value;
} dg_property;

/* What the file says of itself. A text that it lacks is NULL. */
typedef struct dg_model_info {
    const char *producer_name, *producer_version, *domain, *description, *graph_description;
    int64_t version;
    int opset;                 /* of ONNX's own domain */
    bool has_int8_activations; /* the option `quantize` stored its int8 weights for them */
    dg_property *properties;
    int n_properties;
} dg_model_info;

struct dg_model {
    dg_arena arena;
    dg_budget budget; /* counts the arena and the constants; each run starts from a copy */
    dg_symbols *symbols;
    dg_graph *graph;
    bool is_specialised;          /* `graph` itself has conditions; see graph/conditions.h */
    const char *saved_conditions; /* those that the file lists, or NULL */
    dg_graph *device_graph;       /* specialised, and saved in the place of `graph`; or NULL */
    dg_target *target;            /* released with the model; NULL until a session gives it one */
    struct dg_ranks *ranks;       /* borrowed; NULL unless `graph` is one rank's local graph */
    dg_model_info info;
    const dg_language_info *language; /* NULL unless it was built from a checkpoint */
    dg_device_specs device_specs;
    uint64_t seed; /* of the random nodes that have none of their own; 0 if there are none */
    int n_streams;
    dg_constant *constants;
    dg_slabs packed_weights; /* the data of their packings */
    DG_LIST(dg_file *) files;
};

static inline const dg_graph *dg_saved_graph(const dg_model *model)
{
    return model->device_graph ? model->device_graph : model->graph;
}

/* Its budget has no limit yet. NULL if memory is short. */
dg_model *dg_model_create(void);
void dg_model_free(dg_model *model);

/* Opens a file until dg_model_close_files. */
dg_status dg_model_open_file(dg_model *model, const char *path, dg_file **file, dg_error *err);
/* Gives back `status`, the outcome of work that read the files, unless one of them has changed.
 * That is then the failure, since it may have caused any other. */
dg_status dg_model_check_files(const dg_model *model, dg_status status, dg_error *err);
/* For when no constant needs its source any more. */
void dg_model_close_files(dg_model *model);

/* These need a static type whose size has been checked, and give NULL if memory is short. */

/* A constant whose data the caller fills in. */
dg_constant *dg_constant_create(dg_model *model, const dg_type *type);
/* A constant that takes over `tensor->data`, which came from malloc, even if it fails. */
dg_constant *dg_constant_adopt(dg_model *model, const dg_tensor *tensor);
/* A constant that reads `source` when it must. A small one is loaded at once. */
dg_constant *dg_constant_refer(dg_model *model, const dg_type *type, const dg_source *source);
/* A constant whose bytes are computed as they are read; or now, on `at_once` if that is given. */
dg_constant *dg_constant_derive(dg_model *model, const dg_type *type,
                                const dg_derivation *derivation, const dg_team *at_once);

/* The block of `whole` that has this type and starts at the index `begin`. A large one stays in the
 * file, as its whole does. */
dg_constant *dg_constant_block(dg_model *model, const dg_constant *whole, const dg_type *type,
                               const int64_t *begin);

/* Releases the data of the constants that neither the model's graphs nor `other` reaches. `other`
 * may be NULL. No transaction may be open. */
void dg_model_sweep(dg_model *model, const dg_graph *other);

#endif
