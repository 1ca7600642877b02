/* What an operator is. src/ops/ fills these definitions in. */
#ifndef DG_GRAPH_OP_H
#define DG_GRAPH_OP_H

#include "graph/graph.h"
#include "kernels/machine.h"

#define DG_DOMAIN_ONNX ""
#define DG_DOMAIN_DOUGONG "dougong"
#define DG_DOMAIN_MICROSOFT "com.microsoft" /* ONNX Runtime's */
#define DG_DOMAIN_CPU "dougong.cpu"         /* made by lowering; never read or saved */

enum { DG_MAX_PORTS = 18, DG_MAX_ATTRS = 17 };

/* Of an output: if it is as large as this input, it may be given that input's buffer. */
#define DG_MAY_REUSE(input) (1U << (16 + (input)))
enum { DG_REUSABLE_INPUTS = 16 };

typedef enum dg_port_flags {
    DG_OPTIONAL = 1 << 0,
    DG_VARIADIC = 1 << 1, /* the last port, once or more */
    DG_MAY_REUSE_0 = DG_MAY_REUSE(0),
    DG_MAY_REUSE_1 = DG_MAY_REUSE(1),
    /* An input is ND unless it has one of these. */
    DG_TAKES_NZ = 1 << 4,   /* inference goes by the logical shape; execution gets it untiled */
    DG_ANY_FORMAT = 1 << 5, /* the operator handles tiled data itself */
    /* A KV cache: it keeps a 16-bit dtype when the node's other operands are widened. */
    DG_STAYS_NARROW = 1 << 6,
    /* Of an output whose unused part is left as it was, in place: only a caller may ask for that.
     */
    DG_REUSES_ONLY_FEEDS = 1 << 7,
} dg_port_flags;

typedef struct dg_port {
    const char *name;
    dg_dtype_set dtypes;
    char same; /* inputs with the same letter must have the same dtype; 0 for none */
    unsigned flags;
} dg_port;

/* At most DG_MAX_PORTS, and then one without a name. NULL is a list without any. */
// clang-format off
#define DG_PORTS(...) (const dg_port[]){__VA_ARGS__, {0}}
// clang-format on

/* A port that the operator has elsewhere, but that Dougong does not implement: it takes no dtype. A
 * node that gives such an input, or whose output there is read, is refused. */
// clang-format off
#define DG_REFUSED_PORT(name) {(name), .flags = DG_OPTIONAL}
// clang-format on

typedef enum dg_attr_presence {
    DG_HAS_DEFAULT,
    DG_REQUIRED,
    DG_NO_DEFAULT, /* optional; the operator asks with dg_find_attr */
} dg_attr_presence;

typedef struct dg_attr_def {
    dg_attr fallback; /* the name, the kind and the default */
    dg_attr_presence presence;
} dg_attr_def;

/* At most DG_MAX_ATTRS. Most operators have one or two, so a definition does not hold them itself.
 */
typedef struct dg_attr_defs {
    const dg_attr_def *at;
    int count;
} dg_attr_defs;

// clang-format off
#define DG_ATTRS(...) \
    {(const dg_attr_def[]){__VA_ARGS__}, sizeof((dg_attr_def[]){__VA_ARGS__}) / sizeof(dg_attr_def)}
// clang-format on

/* ---- Inference: at load with symbols, at bind with numbers, and in a run with data ---- */

typedef struct dg_operand {
    const dg_type *type;     /* NULL if the input is left out */
    const dg_ints *ints;     /* NULL unless `known` */
    const dg_tensor *tensor; /* NULL unless the data is known */
} dg_operand;

typedef struct dg_inferred {
    dg_type type;
    dg_ints ints;
} dg_inferred;

/* Counts, dtypes and attributes have been checked against the definition. Every output starts with
 * input 0's dtype, an unknown rank and no ints; the operator says as much more as it can prove. It
 * fails only on what is certainly wrong, but once every dim is a number it must refuse whatever
 * execution could not survive. An output whose ints are all numbers is not executed. */
typedef struct dg_infer {
    const dg_node *node;
    dg_symbols *symbols;  /* NULL after load */
    const dg_operand *in; /* an entry for every port, even past the node's last input */
    dg_inferred *out;     /* likewise */
    dg_error *err;
} dg_infer;

/* ---- Execution ---- */

/* Inference has passed on these very shapes, and some output has elements. */
typedef struct dg_run {
    const dg_node *node;
    const dg_tensor *const *in; /* an entry for every port; NULL if the input is left out */
    dg_tensor *const *out;      /* likewise; NULL for an optional output that nothing reads */
    const dg_machine *machine;
    dg_error *err;

    /* Runs one of the node's subgraphs. An output that has no data gets some, from malloc. */
    dg_status (*run_subgraph)(const struct dg_run *run, const dg_graph *subgraph,
                              const dg_tensor *const *inputs, dg_tensor *const *outputs);
    void *runner; /* for `run_subgraph` */
    /* The first packed weight that a later step reads, for prefetching; or NULL. */
    const dg_tensor *next_weight;
} dg_run;

/* What a step had to do, for profiles. */
typedef struct dg_work {
    double operations; /* of its products, two for each multiply-add */
    double bytes;      /* read and written, if each is touched once */
} dg_work;

typedef enum dg_op_flags {
    DG_OP_VIEW = 1 << 0,        /* output 0 is input 0's bytes, so there is nothing to execute */
    DG_OP_COMMUTATIVE = 1 << 1, /* in its first two inputs */
    DG_OP_COLLECTIVE = 1 << 2, /* other ranks wait for it, so it runs even if its result is empty */
    DG_OP_LINEAR = 1 << 3,     /* f(a + b, ...) = f(a, ...) + f(b, ...), as holds for any view */
    DG_OP_ADDITIVE = 1 << 4,   /* f(a + b, c + d) = f(a, c) + f(b, d) */
    DG_OP_SUMMING = 1 << 5,    /* linear or additive, and it adds elements to each other */
    DG_OP_RANDOM = 1 << 6,     /* each node has a stream of random numbers; see graph/stream.h */
    /* A dim of output 0 depends on data, but inference without symbols gives a bound for it, which
     * execution lowers. Memory is planned for the bound, so no size may be read from that dim. */
    DG_OP_BOUNDED = 1 << 7,
} dg_op_flags;

struct dg_edit;

/* Unless it is DG_OP_RANDOM, an operator is a pure function of its inputs and attributes. */
struct dg_op_def {
    const char *name;
    const char *domain;  /* NULL means DG_DOMAIN_ONNX */
    const char *summary; /* a line for `dougong ops` */
    int since_opset;     /* the first in which the operator has the form given here */
    int oldest_opset;    /* the first that `upgrade` takes; 0 if there is no older form */
    const dg_port *inputs, *outputs;
    dg_attr_defs attrs;
    unsigned flags;
    const void *variant; /* for the functions that a family shares: which member this is */
    bool is_formula;     /* `variant` is that of ops/elementwise/elementwise.h */
    /* See graph/sharding_rule.h. Without one, every rank needs all operands whole. */
    const struct dg_sharding_def *sharding;
    const char *why_no_sharding; /* completes "It has no sharding rule, since ..." */

    /* Rewrites a node read at `opset`, below `since_opset`, into today's form. Its inputs have
     * types; it has not been checked or inferred itself. It may be replaced by other nodes. */
    void (*upgrade)(struct dg_edit *edit, dg_node *node, int opset);
    /* Optional: marks the inputs of a node from a file, once, while its neighbours are still as the
     * file has them; or replaces a rare form. As for `upgrade`, it has not been checked. */
    void (*on_load)(struct dg_edit *edit, dg_node *node);
    /* For an operator that is only a short way to write others: adds those as the model is read,
     * and gives the new node's output that replaces output 0. It replaces any further outputs
     * itself. The node has been checked, and inferred if there is an `infer`. It is never executed
     * or saved. */
    dg_value *(*expand)(struct dg_edit *edit, const dg_node *node);
    /* The same for one of a device's, with one output, that passes, targets and files must see. It
     * is replaced only in the graph that runs, and needs no `reference` and no `sharding`. */
    dg_value *(*decompose)(struct dg_edit *edit, const dg_node *node);
    /* For an operator whose subgraph has inputs of its own: at load, gives them their types and
     * infers it. The node has been checked, and the captured inputs have their types. */
    dg_status (*infer_subgraph)(const dg_node *node, dg_error *err);
    dg_status (*infer)(const dg_infer *infer);
    /* The plain implementation that `tuned` is tested against. It never sees a packed weight. */
    dg_status (*reference)(const dg_run *run);
    dg_status (*tuned)(const dg_run *run); /* optional */
    /* Optional, for constant folding: faster than `reference`, and as independent of the processor.
     */
    dg_status (*fold)(const dg_run *run);
    /* Optional: true if `tuned` wants this input, which is a constant, packed in `layout`. */
    bool (*weight_layout)(const dg_node *node, int input, const dg_kernels *kernels,
                          dg_layout *layout);
    /* Optional: corrects the work of a step that has run. It arrives with no operations, and with
     * the bytes of all operands. */
    void (*count_work)(const dg_run *run, dg_work *work);
};

const char *dg_op_domain(const dg_op_def *op);
int dg_count_ports(const dg_port *ports);
/* The port that serves this input or output; NULL if there is none. */
const dg_port *dg_port_at(const dg_port *ports, int index);

bool dg_use_takes_nz(const dg_use *use);
/* Whether it does, and its value is tiled. */
bool dg_use_needs_untiling(const dg_use *use);

/* NULL if the operator has no such attribute. */
const dg_attr_def *dg_find_attr_def(const dg_op_def *op, const char *name);
/* The node's own attribute, or NULL. */
const dg_attr *dg_find_attr(const dg_node *node, const char *name);
/* The node's attribute, or else the definition's default. */
const dg_attr *dg_get_attr(const dg_node *node, const char *name);
int64_t dg_attr_int(const dg_node *node, const char *name);
float dg_attr_float(const dg_node *node, const char *name);
const char *dg_attr_string(const dg_node *node, const char *name);

/* Each names the node, as dg_node_fail does. */
dg_status dg_infer_fail(const dg_infer *infer, dg_status status, const char *format, ...)
    DG_PRINTF(3, 4);
dg_status dg_run_fail(const dg_run *run, dg_status status, const char *format, ...) DG_PRINTF(3, 4);

/* Checks the node's counts, dtypes and attributes against its definition. */
dg_status dg_check_node(const dg_node *node, dg_error *err);

/* For whoever supplies a context. The number of entries that `in` and `out` need: */
int dg_input_slots(const dg_node *node);
int dg_output_slots(const dg_node *node);
/* What load time knows of a value, which may be NULL. */
dg_operand dg_operand_of(const dg_value *value);
/* Prepares the outputs, calls the operator's `infer` and checks the sizes that it gives. */
dg_status dg_apply_inference(const dg_infer *infer);
/* Whether inference has given every output's elements, which leaves nothing to execute. */
bool dg_inference_computed(const dg_node *node, const dg_inferred *out);
/* Gives an output of the node, whose type is set, memory that is released with free(). */
dg_status dg_allocate_output(const dg_run *run, dg_tensor *output);
/* False for an optional output that nothing reads, and for one that the node does not have. */
bool dg_output_is_needed(const dg_node *node, int index);
/* An operator that lacks the path takes its reference. */
typedef enum dg_path { DG_TUNED_PATH, DG_REFERENCE_PATH, DG_FOLDING_PATH } dg_path;
/* Calls the operator, unless every output is empty. A view gets its input's data. */
dg_status dg_execute(const dg_run *run, dg_path path);
/* The same for a node whose shapes are not settled: infers from the inputs' data first, and
 * allocates the outputs that have no memory, or have it for another type. The caller frees those,
 * even after a failure. */
dg_status dg_evaluate(const dg_run *run, dg_path path);
/* Before either, if an input is smaller than its bound: gives the outputs that have memory the
 * types that now follow, which are no larger. */
dg_status dg_shrink_outputs(const dg_run *run);
/* After either has succeeded. */
dg_work dg_count_work(const dg_run *run);

#endif
