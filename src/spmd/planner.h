/* What the phases of planning share. plan.c runs them in order. */
#ifndef DG_SPMD_PLANNER_H
#define DG_SPMD_PLANNER_H

#include "graph/model.h"
#include "spmd/plan.h"

/* An annotation, on a value of the graph that is planned. */
typedef struct dg_seed {
    const dg_value *value;
    const dg_use *use; /* if it binds only this reader; else NULL */
    dg_sharding sharding;
    unsigned open_axes;
    size_t priority; /* 0 is the highest */
    const char *origin;
} dg_seed;

/* How propagation would have a value lie. It only ever gains cuts. */
typedef struct dg_wish {
    dg_sharding sharding;
    unsigned closed_axes;
    unsigned taken_mesh_axes; /* also by an annotation whose turn has not come */
    unsigned needed_whole;    /* the axes that something further on would have to gather */
    bool is_annotated;
} dg_wish;

/* A node while it is planned. */
typedef struct dg_site {
    dg_node_plan plan; /* first, so that the plan's pointer leads here */
    const dg_node *node;
    size_t position;
    const dg_seed **bound_inputs;  /* for each input: the annotation of that use, or NULL */
    const int64_t *declared_stage; /* by the model's own fields; or NULL */
    dg_sharding *operands;         /* room for a merge */
    bool is_queued[2];             /* forward, and in reverse */
} dg_site;

typedef struct dg_planner {
    dg_sharding_plan *plan;
    const dg_mesh *mesh;
    dg_site *sites; /* in the graph's order */
    size_t n_sites;
    dg_wish *wishes; /* by value id */
    DG_LIST(dg_seed) seeds;
    dg_layer_plan *layers; /* of experts: the first */
    uint64_t *queue;       /* a heap of visits, with room for two to each node */
    size_t n_queued;
    bool out_of_memory; /* it sticks, and fails the plan when the phase is over */
} dg_planner;

static inline dg_site *dg_site_of(const dg_planner *planner, const dg_node *node)
{
    return (dg_site *)dg_plan_of_node(planner->plan, node);
}

static inline dg_wish *dg_wish_of(const dg_planner *planner, const dg_value *value)
{
    return &planner->wishes[value->id];
}

static inline bool dg_has_bit(unsigned set, int bit)
{
    return set >> bit & 1;
}

/* DG_UNCUT unless the node is a grouped product whose experts are cut. */
static inline int dg_mesh_axis_of_experts(const dg_site *site)
{
    const dg_expert_groups *groups = &site->plan.rule.groups;
    return groups->list ? site->plan.merged.mesh_axes[dg_factor_index(groups->letter)] : DG_UNCUT;
}

/* ---- plan.c. Each of these records a lack of memory in the planner. ---- */

/* Gives each node its rule, and leaves every value whole. */
bool dg_prepare_planner(dg_planner *planner, dg_rule_scope scope);
void *dg_planner_alloc(dg_planner *planner, size_t count, size_t size);
/* Lives as long as the plan, and is never NULL. */
const char *dg_planner_text(dg_planner *planner, const char *format, ...) DG_PRINTF(2, 3);
void dg_planner_note(dg_planner *planner, dg_note_kind kind, const char *subject,
                     const char *format, ...) DG_PRINTF(4, 5);
/* The graph's values by id, with NULL for the ids that it no longer has. */
const dg_value **dg_list_values(dg_planner *planner, const dg_graph *graph);

/* ---- annotate.c and device_spec.c ---- */

/* Fills in `seeds`, from the request's globs and then from the model's own fields. */
dg_status dg_find_seeds(dg_planner *planner, const dg_graph *original,
                        const dg_sharding_request *request, dg_error *err);
/* Why the spec can't be said in terms of the mesh; or NULL, and the sharding that says it. */
const char *dg_match_device_spec(const dg_device_spec *spec, const dg_mesh *mesh, int rank,
                                 dg_sharding *sharding);

/* ---- propagate.c ---- */

/* Plants the seeds, a priority at a time, and spreads each as far as it goes. */
void dg_propagate_seeds(dg_planner *planner);
/* Whether the axis is open and whole, and the value does not use the mesh axis yet. */
bool dg_may_cut(const dg_planner *planner, const dg_value *value, int axis, int mesh_axis);
/* Makes the cut if it may, and queues the nodes around the value for dg_propagate. */
void dg_propose_cut(dg_planner *planner, const dg_value *value, int axis, int mesh_axis,
                    dg_cut_cause cause);
void dg_propagate(dg_planner *planner);
/* Merges the wishes of the node's inputs and then, if asked, those of its outputs. */
dg_merged dg_merge_wishes(const dg_planner *planner, dg_site *site, bool with_outputs);
/* What brought the merged cut of this factor to the node. */
dg_cut_cause dg_cause_of_factor(const dg_planner *planner, const dg_site *site,
                                const dg_merged *merged, char letter);

/* ---- auto.c ---- */

void dg_shard_automatically(dg_planner *planner);

/* ---- partial.c, once every node's cuts are settled ---- */

/* Spares the reduction of experts' rows that only the same experts read. */
void dg_keep_rows_with_their_experts(dg_planner *planner);
/* Chooses the dtype of each partial result's parts, and lets partial sums pass through the linear
 * nodes that are proved to keep their value, to be reduced later and once. */
void dg_plan_partial_results(dg_planner *planner);

/* ---- settle.c ---- */

/* Fixes what each node requires and produces. */
void dg_settle_nodes(dg_planner *planner);
/* Fixes how each value is held, and lists the reshards. */
void dg_settle_values(dg_planner *planner);
/* Adds one to the plan's list. NULL if memory is short. */
dg_reshard *dg_add_reshard(dg_planner *planner, dg_reshard content);

/* ---- stages.c ---- */

/* Once the seeds are known: `pp` is an axis like any other if an annotation cuts along it. */
void dg_find_stage_axis(dg_planner *planner);
/* Once all else is settled. Fails if the model cannot give that many stages. */
dg_status dg_plan_stages(dg_planner *planner, dg_error *err);

#endif
