/* What the parts of the writer share. */
#ifndef DG_ONNX_WRITER_H
#define DG_ONNX_WRITER_H

#include "base/map.h"
#include "graph/model.h"
#include "graph/op.h"
#include "onnx/encoder.h"
#include "onnx/schema.h"
#include "rewrite/function.h"
#include "spmd/plan.h"

/* Whoever finds memory short sets `encoder.out_of_memory`, and the pass's output is discarded. */
typedef struct dg_writer {
    const dg_model *model;
    const dg_machine *machine;
    const dg_sharding_plan *sharding; /* of the main graph; or NULL */
    dg_encoder encoder;

    /* What the graph needs, as far as it has been seen. */
    int opset;
    bool uses_dougong_domain, uses_microsoft_domain;
    DG_LIST(const dg_defined_op *) functions;

    const char *data_location; /* NULL while the weights go into the model's own file */
    FILE *data_file;
    size_t data_size;

    /* For one pass. */
    dg_map value_names, node_names;
    dg_map weight_names; /* by the address of a large constant, which is written once */
    DG_LIST(const dg_value *) inner_weights; /* those that only subgraphs read */
    dg_arena arena;
} dg_writer;

/* ---- write_model.c ---- */

dg_writer dg_writer_make(const dg_model *model, const dg_sharding_plan *sharding,
                         const dg_machine *machine);
void dg_writer_free(dg_writer *writer);
/* One pass over the model, which only measures it if `file` is NULL. */
dg_status dg_write_model(dg_writer *writer, FILE *file, dg_error *err);
void dg_write_opsets(dg_writer *writer, uint32_t field);

/* ---- write_names.c: labels become names that are unique in the whole model ---- */

typedef struct dg_graph_names {
    bool is_main;
    const char **values; /* by id */
    const char **nodes;  /* by the id of the first output */
    const char **outputs;
    const char **copiers; /* for each output: the name of the Identity that it needs, or NULL */
    const dg_value **constants; /* those that the graph itself must hold */
    int n_constants;
} dg_graph_names;

/* For a subgraph, `owner` is its node and `outer` holds the names around it; else they are NULL.
 * False if memory is short. */
bool dg_name_graph(dg_writer *writer, const dg_graph *graph, const dg_node *owner,
                   const dg_graph_names *outer, dg_graph_names *names);

/* The name of a large constant that has been given one; else NULL. */
const char *dg_weight_name(const dg_writer *writer, const dg_value *value);

/* ---- write_tensor.c ---- */

/* `name` may be NULL. */
void dg_write_tensor(dg_writer *writer, uint32_t field, const char *name,
                     const dg_constant *constant);
void dg_write_type(dg_writer *writer, uint32_t field, const dg_type *type);
void dg_write_value_info(dg_writer *writer, uint32_t field, const char *name, const dg_type *type);

/* ---- write_devices.c ---- */

void dg_write_device_configuration(dg_writer *writer);
void dg_write_node_sharding(dg_writer *writer, const dg_node *node, const dg_graph_names *names);

/* ---- write_graph.c ---- */

void dg_write_main_graph(dg_writer *writer);
/* Any but a graph. */
void dg_write_attr(dg_writer *writer, uint32_t field, const dg_attr *attr);
int dg_attr_type_code(dg_attr_kind kind);

/* ---- write_functions.c ---- */

void dg_write_function(dg_writer *writer, const dg_defined_op *function);

#endif
