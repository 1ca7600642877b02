/* The graph: nodes, the values between them, and control edges.
 *
 * Everything lives in its model's arena, so a removed node stays valid memory. Only the reader
 * builds with the functions here; every later change goes through graph/edit.h. */
#ifndef DG_GRAPH_GRAPH_H
#define DG_GRAPH_GRAPH_H

#include "graph/attr.h"
#include "graph/constant.h"

typedef struct dg_node dg_node;
typedef struct dg_value dg_value;
typedef struct dg_graph dg_graph;
typedef struct dg_model dg_model;
typedef struct dg_op_def dg_op_def;

enum { DG_MAX_INTS = 2 * DG_MAX_RANK };

/* The elements of a small integer or bool tensor, as far as inference can follow them. Each is a
 * number, a symbolic dim or DG_DIM_UNKNOWN. */
typedef struct dg_ints {
    bool known; /* false: not even the count is */
    int count;
    dg_dim at[DG_MAX_INTS];
} dg_ints;

/* A data edge: one input of a node, or one output of the graph. */
typedef struct dg_use {
    dg_value *value; /* NULL for an optional input that is left out */
    dg_node *node;   /* NULL for an output of the graph */
    int index;
    int mark; /* the operator's own note on how it reads this input */
    struct dg_use *previous, *next;
} dg_use;

struct dg_value {
    const char *name; /* a label: the writer makes names unique */
    dg_type type;
    dg_ints ints;
    const dg_type *declared; /* the file's hint, or NULL */

    dg_node *producer; /* NULL for a constant and for an input of the graph */
    int port;
    dg_constant *constant; /* never set on an input, even one with a default */
    dg_use *uses;
    int id; /* below the graph's `n_values` */
};

typedef struct dg_node_list {
    dg_node **at;
    int count;
} dg_node_list;

struct dg_node {
    const dg_op_def *op;
    const char *name;         /* the user's; a node that a pass makes inherits it */
    const char *made_by;      /* that pass, or NULL */
    const dg_op_def *part_of; /* the user's operator, if errors name that in place of `op` */
    int opset;                /* the file's, until the node has been upgraded; then 0 */

    dg_use *inputs;
    int n_inputs;
    /* The last inputs are the outer values that the node's subgraphs read. Each subgraph takes all
     * of them as its own last inputs, so a subgraph is closed and passes need not know of it. */
    int n_captured;
    dg_value **outputs; /* never NULL: one that is left out merely has no uses */
    int n_outputs;
    dg_attr *attrs;
    int n_attrs;
    dg_node_list runs_after, runs_before; /* control edges */
    struct dg_stream *stream;             /* NULL unless it draws random numbers */

    dg_graph *graph;
    dg_node *previous, *next;
    int position; /* rises along data edges; a new node shares that of its neighbour */
    bool removed;
};

typedef struct dg_graph_input {
    dg_value *value;
    dg_constant *fallback; /* used when the input is not fed; or NULL */
    unsigned varying_axes; /* of a value that a loop carries: a bit for each that may change */
    bool may_be_dummy;     /* so nothing holds it to the names of its dims; see graph/subgraphs.h */
    const char **placeholders; /* for each axis, a name such as "?" that names nothing; or NULL */
} dg_graph_input;

typedef struct dg_graph_output {
    const char *name; /* stays, whichever value comes to feed it */
    const dg_type *declared;
    dg_use use;
} dg_graph_output;

struct dg_graph {
    dg_model *model;
    const char *name;
    dg_graph_input *inputs;
    int n_inputs;
    dg_graph_output *outputs;
    int n_outputs;
    dg_node *first, *last;
    int n_values;
    bool is_subgraph;
    /* It does not suit the shapes around it, so its checks wait until it runs, if it ever does. */
    bool ignores_outer_shapes;
};

/* ---- Looking ---- */

/* NULL if the node has no such input or output, or is itself NULL. */
static inline dg_value *dg_input(const dg_node *node, int index)
{
    return node && index < node->n_inputs ? node->inputs[index].value : NULL;
}

dg_value *dg_output(const dg_node *node, int index);

/* Its inputs and its outputs. */
static inline int dg_count_operands(const dg_node *node)
{
    return node->n_inputs + node->n_outputs;
}

/* Whether `value` is not NULL and comes from a node of this operator. */
bool dg_produced_by(const dg_value *value, const dg_op_def *op);
/* Exactly one data edge; being an output of the graph counts as one. */
bool dg_has_one_use(const dg_value *value);
bool dg_is_graph_output(const dg_value *value);
bool dg_has_control_edges(const dg_node *node);
/* No output is used and no control edge touches it. */
bool dg_node_is_dead(const dg_node *node);
int dg_count_nodes(const dg_graph *graph);

/* The data of a constant that is loaded, as every small one is; else NULL. */
const dg_tensor *dg_value_tensor(const dg_value *value);
/* True for a constant of one element, of any rank and ordinary dtype. */
bool dg_value_scalar(const dg_value *value, double *scalar);
/* Whether inference follows the elements of a value of this type. */
bool dg_type_holds_ints(const dg_type *type);
/* Whether `ints` is not NULL and all of its elements are numbers. */
bool dg_ints_are_numbers(const dg_ints *ints);
/* Not `known` unless the tensor is small and holds integers or bools. */
dg_ints dg_ints_of_tensor(const dg_tensor *tensor);
/* The inverse, for ints that are all numbers. */
void dg_ints_store(const dg_ints *ints, dg_dtype dtype, void *data);

/* Fails with: node "attn/probs" (Softmax): <text> */
dg_status dg_node_fail(dg_error *err, dg_status status, const dg_node *node, const char *format,
                       ...) DG_PRINTF(4, 5);
/* Puts the same words in front of a failure that is already recorded. */
dg_status dg_node_blame(dg_error *err, const dg_node *node);
/* The operator that those words name. */
const dg_op_def *dg_op_as_written(const dg_node *node);

/* ---- Building. Names are not copied. NULL or false means that memory is short. ---- */

/* The caller fills in each input, and each output with dg_graph_set_output. */
dg_graph *dg_graph_create(dg_model *model, const char *name, int n_inputs, int n_outputs);
void dg_graph_set_output(dg_graph *graph, int index, const char *name, dg_value *value);

/* A value of unknown type, without a producer. */
dg_value *dg_value_create(dg_graph *graph, const char *name);
dg_value *dg_value_of_constant(dg_graph *graph, const char *name, dg_constant *constant);

/* A node with no inputs connected, and outputs named like it; not yet in the graph's list. */
dg_node *dg_node_create(dg_graph *graph, const dg_op_def *op, const char *name, int n_inputs,
                        int n_outputs);
void dg_node_append(dg_node *node);
/* Before `next`, or last if that is NULL. */
void dg_node_insert(dg_node *node, dg_node *next);
void dg_node_connect(dg_node *node, int index, dg_value *value);
bool dg_node_add_control_edge(dg_node *before, dg_node *after);

/* Inputs for the node, not connected. */
dg_use *dg_uses_create(dg_node *node, int count);
/* Takes the edge from its value, if any, and gives it to `value`, if any. */
void dg_use_move(dg_use *use, dg_value *value);

/* A copy that shares the model, and so the constants and symbols. */
dg_graph *dg_graph_clone(const dg_graph *graph);
/* A copy in another model's arena. Its names, constants and symbols are still the original's. */
dg_graph *dg_graph_clone_into(dg_model *model, const dg_graph *graph);

/* ---- Ordering and checking ---- */

typedef enum dg_edges { DG_DATA_EDGES, DG_ALL_EDGES } dg_edges;

/* Puts every node after those it depends on, moving as few as it can. Fails on a cycle. */
dg_status dg_graph_sort(dg_graph *graph, dg_edges edges, dg_error *err);

/* Checks the structure: edges agree at both ends, and nothing refers to a removed node. */
dg_status dg_graph_verify(const dg_graph *graph, dg_error *err);

#endif
