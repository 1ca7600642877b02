/* What the parts of the reader share. */
#ifndef DG_ONNX_READER_H
#define DG_ONNX_READER_H

#include "base/map.h"
#include "graph/model.h"
#include "graph/op.h"
#include "onnx/overrides.h"
#include "onnx/schema.h"
#include "onnx/wire.h"

/* What a model or a function imports. */
typedef struct dg_opsets {
    int onnx; /* 0 if it does not */
    dg_repeated imports;
} dg_opsets;

typedef struct dg_local_function {
    dg_span message;
    /* The survey fills in the rest, if the function is called. */
    enum { DG_NOT_SURVEYED, DG_BEING_SURVEYED, DG_SURVEYED } state;
    dg_opsets opsets;
    int64_t n_nodes; /* that a call of it stands for */
} dg_local_function;

/* One call of a local function. */
typedef struct dg_call {
    const dg_local_function *function;
    dg_span node;
    const char *caller;          /* that node's name, after those of the outer calls */
    const struct dg_call *outer; /* NULL unless the node is itself in a function */
    struct dg_scope *body;
    int depth;
    dg_map omitted; /* the names of the inputs that it leaves out */
} dg_call;

typedef struct dg_reader {
    dg_model *model;
    dg_error *err;
    const char *path; /* NULL when reading from memory */
    dg_file *file;    /* likewise */
    dg_span outline;  /* of that file: what the spans point into */
    const dg_overrides *overrides;
    int64_t ir_version;
    dg_opsets opsets;
    dg_map functions;        /* by domain, name and overload */
    dg_map function_tensors; /* the address of a tensor in a function to its one constant */
    dg_map data_files;       /* a location to its dg_file */
    dg_arena temporary;
    bool has_lost_label;
} dg_reader;

/* A text that lives as long as the reader. If memory is short it is "?", and the reading fails for
 * that reason, whatever else comes of it. */
const char *dg_reader_label(dg_reader *reader, dg_span text);

/* ---- check.c: is it protobuf of the right kind, and if not, what is it? ---- */

dg_status dg_onnx_check_model(dg_span file, dg_error *err);
dg_status dg_onnx_check_tensor(dg_span file, dg_error *err);
/* No check descends into subgraphs, so that the caller can limit their nesting. */
dg_status dg_onnx_check_graph(dg_span graph, dg_error *err);
/* "a Git LFS pointer...", for a file that is often mistaken for a model; else NULL. */
const char *dg_onnx_recognise_file(dg_file *file);

/* ---- read_format.c ---- */

/* If the metadata in field `metadata` of `owner` names a tiled format, `type` is the storage, and
 * becomes the tiled type. Its logical dims that are not fixed are DG_DIM_UNKNOWN. */
dg_status dg_read_format(dg_reader *reader, dg_span owner, uint32_t metadata, dg_type *type);

/* ---- read_ops.c: operators and opsets ---- */

bool dg_is_default_domain(dg_span domain);
dg_status dg_read_opsets(dg_reader *reader, dg_repeated imports, dg_opsets *opsets);
bool dg_is_constant_node(dg_span node);
/* NULL if Dougong has no such operator. */
const dg_op_def *dg_node_operator(dg_span node);
/* Gives the node the opset of its domain. Fails if Dougong lacks that opset's form of it. */
dg_status dg_resolve_opset(const dg_reader *reader, const dg_call *call, dg_span message,
                           dg_node *node);
/* The node's name, or else that of its first output. */
dg_span dg_node_name(dg_span node);
/* Puts the node's name and operator in front of the recorded failure. */
dg_status dg_reader_blame_node(dg_reader *reader, dg_span node);

/* ---- read_functions.c. Wherever a `call` is taken, it is NULL outside functions. ---- */

dg_status dg_list_functions(dg_reader *reader, dg_span model);
/* The function that the node calls, or NULL. Dougong's own operators come first. */
dg_status dg_find_function(dg_reader *reader, dg_span node, dg_local_function **function);
/* The attribute that has this one's value: itself, the calling node's or the function's default.
 * It is absent if there is none. */
dg_span dg_follow_reference(const dg_call *call, dg_span attribute);

/* ---- survey.c ---- */

/* Checks the subgraphs and the calls, and lists every operator that Dougong lacks. */
dg_status dg_survey_operators(dg_reader *reader, dg_span model);
dg_status dg_check_nesting(int subgraph_depth, int call_depth, dg_error *err);

/* ---- read_devices.c ---- */

dg_status dg_read_device_specs(dg_reader *reader, dg_span model);

/* ---- read_type.c ---- */

/* Sets the rank and the dims, from a field that lists numbers. */
dg_status dg_read_dims(dg_span message, uint32_t field, dg_type *type, dg_error *err);
dg_status dg_read_tensor_type(dg_reader *reader, dg_span tensor, dg_type *type);
dg_status dg_read_input_type(dg_reader *reader, dg_span value_info, dg_type *type);
dg_status dg_read_type_attr(dg_reader *reader, dg_span attribute, const dg_type **type);
dg_status dg_read_placeholders(dg_reader *reader, dg_span value_info, dg_graph_input *input);
/* A hint, in the model's arena; NULL if it says nothing that Dougong can use. */
dg_status dg_read_declared_type(dg_reader *reader, dg_span value_info, const dg_type **type);

/* ---- read_tensor.c, read_sparse.c and read_external.c ---- */

dg_status dg_read_tensor(dg_reader *reader, dg_span tensor, dg_constant **constant);
/* The same, unless the caller overrides it. */
dg_status dg_read_initializer(dg_reader *reader, dg_span tensor, dg_constant **constant);
dg_status dg_read_sparse_tensor(dg_reader *reader, dg_span sparse, dg_constant **constant);
/* Finds the bytes of a tensor that is stored in another file, which stays open. */
dg_status dg_read_external_data(dg_reader *reader, dg_span tensor, size_t expected_size,
                                dg_source *data);

/* ---- read_attr.c ---- */

/* ONNX leaves names that start with two underscores to tools, for their own notes. */
bool dg_is_private_attr(dg_span attribute);
/* Of a graph, it reads only the name and kind. */
dg_status dg_read_attr(dg_reader *reader, const dg_call *call, dg_span attribute, dg_attr *attr);
dg_status dg_read_constant_node(dg_reader *reader, const dg_call *call, dg_span node,
                                dg_constant **constant);

/* ---- read_graph.c, read_control.c and read_marks.c ---- */

/* A node, and the message that it came from. */
typedef struct dg_read_node {
    dg_span message;
    dg_node *node; /* NULL for a Constant and for a call */
    dg_call *call;
    const dg_span *captured; /* the names of its last `n_captured` inputs */
} dg_read_node;

dg_status dg_read_main_graph(dg_reader *reader, dg_span graph);
dg_status dg_read_control_edges(dg_reader *reader, dg_read_node *nodes, int count);
dg_status dg_read_marks(dg_reader *reader, const dg_read_node *read);

#endif
