/* How a whole graph lies on a mesh. It depends on the graph and the request alone, so every rank
 * derives the same plan.
 *
 * A value comes to be as `produced`, is resharded once to `held`, and from there to each different
 * sharding that a reader requires. The graph's inputs are produced whole and its outputs are
 * required whole. A constant is produced as it is held: a rank loads its own block. So is state,
 * such as a KV cache, and the output that replaces it is required in the same way.
 *
 * A node whose `required` is partial is linear in those inputs. It runs on the local values as on
 * any others, and its outputs are partial in turn.
 *
 * Along the mesh axis `pp`, the nodes are dealt out to pipeline stages. A value goes from each
 * stage to the next as it is held, block to block, until the last that reads it. An output is made
 * whole in its own stage, and then broadcast to the others. */
#ifndef DG_SPMD_PLAN_H
#define DG_SPMD_PLAN_H

#include "graph/model.h"
#include "spmd/merge.h"
#include "spmd/request.h"
#include "spmd/reshard.h"

typedef struct dg_layer_plan dg_layer_plan; /* in spmd/experts.h */

typedef struct dg_reshard {
    const dg_value *value;
    dg_sharding from, to;
    const dg_use *use;          /* the first that needs it; NULL from `produced` to `held` */
    size_t index;               /* among the plan's */
    struct dg_reshard *next;    /* of the same value */
    const dg_layer_plan *layer; /* if it takes tokens to the layer's experts, or brings them back */
    bool is_rebalancing;
    dg_dim n_units[2]; /* of a rebalancing: those of axis 0, before it and after */
} dg_reshard;

dg_reshard_steps dg_steps_of_reshard(const dg_mesh *mesh, const dg_reshard *reshard);

/* Why an axis of a value is cut: by an annotation, or through a node from another operand. */
typedef struct dg_cut_cause {
    const char *annotation; /* at the start of the chain; NULL if the axis was never cut */
    const dg_node *node;    /* NULL at the start */
    const dg_value *source;
    int source_axis;
} dg_cut_cause;

enum { DG_ANY_STAGE = -1 }; /* each stage that needs the value has it without being sent it */

typedef struct dg_value_plan {
    const dg_value *value; /* NULL if the graph no longer has a value of this id */
    dg_sharding produced, held;
    dg_reshard *to_held;  /* NULL if those are equal */
    dg_reshard *reshards; /* from `held` */
    bool is_weight;       /* a constant, or computed from constants alone */
    bool is_state;        /* an input of which a rank is fed only its own block */
    int stage;            /* that computes it, or DG_ANY_STAGE */
    /* Of a grouped product's result: mesh axes along which only the rows of a rank's own experts
     * are right. No reader looks at the others, so the value is not partial, and nothing is sent.
     */
    unsigned own_rows_only;
    unsigned combined_axes; /* of a layer's result: its sum along these is cheapest right here */
    /* Of rows of which each token has several: a cut of axis 0 falls between this many tokens. Else
     * 0. */
    dg_dim n_units;
    dg_dtype
        part_dtype; /* in which it is computed, kept and reduced, for as long as it is partial */
    bool has_disjoint_parts; /* of a partial sum: each element is zero on all ranks but one */
    /* Of a partial sum on its way from the experts' rows to their layer's result. That is one long
     * product, of which each rank adds some terms. */
    bool sums_experts;
    dg_cut_cause *causes; /* for each axis */
} dg_value_plan;

typedef struct dg_node_plan {
    dg_sharding_rule rule;
    dg_merged merged; /* the mesh axis that cuts each of the rule's factors */
    /* For each input. One whose role is DG_OPERAND_TYPE_ONLY is required as it is held. */
    dg_sharding *required;
    dg_reshard **reshards; /* likewise; NULL where it is held as required */
    /* In a layer of experts: the mesh axis, as a bit, along which each rank sorts its own tokens.
     * The node takes them for all that there are. */
    unsigned own_tokens_only;
    const dg_reshard *rebalancing; /* of a view: of its input, or else of its output; or NULL */
} dg_node_plan;

typedef enum dg_note_kind {
    DG_NOTE_AUTO,     /* what automatic sharding cut, or left whole and why */
    DG_NOTE_CONFLICT, /* two shardings met, and one gave way */
    DG_NOTE_FALLBACK, /* a node without a rule, which works on whole tensors */
    DG_NOTE_IGNORED,  /* an annotation that could not be followed */
    DG_N_NOTE_KINDS,
} dg_note_kind;

typedef struct dg_note {
    dg_note_kind kind;
    const char *subject; /* the name of a node or tensor; or NULL */
    const char *text;
    bool is_misfit; /* a mesh axis does not divide a size, so a layer stays whole */
} dg_note;

typedef struct dg_pipeline_stage {
    const dg_node *first, *last; /* of the nodes that it alone computes */
    bool *has;                   /* by value id: it loads, is fed, computes or receives the value */
} dg_pipeline_stage;

typedef struct dg_sharding_plan {
    const dg_graph *graph; /* which must not change while the plan is read */
    dg_mesh mesh;
    dg_value_plan *values;          /* by id */
    dg_node_plan **nodes;           /* by the id of the first output */
    dg_reshard **outputs;           /* for each of the graph's; NULL where it is held whole */
    DG_LIST(dg_reshard *) reshards; /* in the order in which they are first needed */
    DG_LIST(dg_note) notes;
    int stage_axis, n_stages;  /* -1 and 1 without a pipeline */
    dg_pipeline_stage *stages; /* NULL if there is only one */
    dg_arena arena;
} dg_sharding_plan;

static inline dg_value_plan *dg_plan_of_value(const dg_sharding_plan *plan, const dg_value *value)
{
    return &plan->values[value->id];
}

/* The state that an output of the graph replaces; or NULL. */
static inline const dg_value *dg_state_of_output(const dg_graph *graph, int output)
{
    bool is_cache = graph->model->language && output > 0;
    return is_cache ? graph->inputs[graph->n_inputs - graph->n_outputs + output].value : NULL;
}

/* Of a rank's block of the value, when it lies like this. */
static inline dg_dtype dg_block_dtype(const dg_sharding_plan *plan, const dg_value *value,
                                      const dg_sharding *sharding)
{
    return sharding->partial ? dg_plan_of_value(plan, value)->part_dtype : value->type.dtype;
}

static inline dg_node_plan *dg_plan_of_node(const dg_sharding_plan *plan, const dg_node *node)
{
    return plan->nodes[node->outputs[0]->id];
}

static inline bool dg_stage_has(const dg_sharding_plan *plan, int stage, const dg_value *value)
{
    return !plan->stages || plan->stages[stage].has[value->id];
}

static inline bool dg_stage_computes(const dg_sharding_plan *plan, int stage, const dg_node *node)
{
    int owner = dg_plan_of_value(plan, node->outputs[0])->stage;
    return owner == DG_ANY_STAGE ? dg_stage_has(plan, stage, node->outputs[0]) : owner == stage;
}

/* To the next stage. False for a stage of -1. */
static inline bool dg_stage_sends(const dg_sharding_plan *plan, int stage, const dg_value *value)
{
    int owner = dg_plan_of_value(plan, value)->stage;
    return owner != DG_ANY_STAGE && owner <= stage && stage + 1 < plan->n_stages &&
           dg_stage_has(plan, stage + 1, value);
}

/* State stays in its stage, and is empty in the others. */
static inline bool dg_output_is_broadcast(const dg_sharding_plan *plan, int output)
{
    return dg_plan_of_value(plan, plan->graph->outputs[output].use.value)->stage != DG_ANY_STAGE &&
           !dg_state_of_output(plan->graph, output);
}

/* Whether it follows from the shapes of the graph's inputs. */
bool dg_every_stage_knows_shape(const dg_sharding_plan *plan, const dg_value *value);

/* The mesh axis along which automatic sharding cuts inside layers; -1 if there is none. */
int dg_tensor_parallel_axis(const dg_mesh *mesh, const dg_graph *graph);

/* Plans for `graph`, which is sorted and inferred. Annotations name the tensors of `original`, a
 * copy of it from before the passes. Free the plan even if this fails. */
dg_status dg_plan_sharding(dg_sharding_plan *plan, const dg_graph *graph, const dg_graph *original,
                           const dg_sharding_request *request, dg_error *err);
/* A zeroed plan is allowed. */
void dg_sharding_plan_free(dg_sharding_plan *plan);

#endif
