#include "spmd/reshard.h"

static const struct {
    const char *name;
    bool is_collective;
} kinds[DG_N_STEP_KINDS] = {
    [DG_STEP_CUT] = {"cut", false},
    [DG_STEP_REDUCE_SCATTER] = {"reduce-scatter", true},
    [DG_STEP_ALL_TO_ALL] = {"all-to-all", true},
    [DG_STEP_SWAP] = {"all-to-all", true},
    [DG_STEP_ALL_REDUCE] = {"all-reduce", true},
    [DG_STEP_ALL_GATHER] = {"all-gather", true},
    [DG_STEP_PAD] = {"pad", false},
    [DG_STEP_KEEP_FIRST] = {"keep-first", false},
    [DG_STEP_DISPATCH] = {"dispatch", true},
    [DG_STEP_COMBINE] = {"combine", true},
    [DG_STEP_REBALANCE] = {"rebalance", true},
};

const char *dg_step_name(dg_step_kind kind)
{
    return kinds[kind].name;
}

bool dg_step_is_collective(dg_step_kind kind)
{
    return kinds[kind].is_collective;
}

#define NO_STEP DG_N_STEP_KINDS

static bool is_partial(const dg_sharding *sharding, int mesh_axis)
{
    return sharding->partial >> mesh_axis & 1;
}

/* A tensor is partial in one way at a time. */
static bool may_become_partial(const dg_sharding *now)
{
    return !now->partial || now->kind == DG_PARTIAL_SUM;
}

/* Towards blocks of `step->to_axis`. If another mesh axis cuts that, this one waits, or makes room
 * for the others by gathering. */
static dg_step_kind kind_towards_blocks(const dg_reshard_step *step, const dg_sharding *goal)
{
    int occupant = (int)step->before.dims_mapping[step->to_axis];

    if (occupant == DG_UNCUT && step->from_axis >= 0)
        return DG_STEP_ALL_TO_ALL;
    if (occupant == DG_UNCUT)
        return is_partial(&step->before, step->mesh_axis) ? DG_STEP_REDUCE_SCATTER : DG_STEP_CUT;
    if (occupant == step->mesh_axis || step->from_axis < 0)
        return NO_STEP;
    return goal->dims_mapping[step->from_axis] == occupant ? DG_STEP_SWAP : DG_STEP_ALL_GATHER;
}

static dg_step_kind kind_of(const dg_reshard_step *step, const dg_sharding *goal)
{
    const dg_sharding *now = &step->before;
    bool ends_partial = is_partial(goal, step->mesh_axis);

    if (step->to_axis >= 0)
        return kind_towards_blocks(step, goal);
    if (is_partial(now, step->mesh_axis))
        return ends_partial && now->kind == goal->kind ? NO_STEP : DG_STEP_ALL_REDUCE;
    if (ends_partial && may_become_partial(now))
        return step->from_axis >= 0 ? DG_STEP_PAD : DG_STEP_KEEP_FIRST;
    return step->from_axis >= 0 ? DG_STEP_ALL_GATHER : NO_STEP;
}

/* The lowest goes first. Of the steps that grow the tensor, those that free an axis for another
 * mesh axis lead, and a gather that must be undone is the last resort. */
static int cost_of(const dg_reshard_step *step, const dg_sharding *goal)
{
    bool grows = step->kind == DG_STEP_ALL_GATHER || step->kind == DG_STEP_PAD;

    if (step->kind == DG_STEP_KEEP_FIRST)
        return 4 * DG_N_STEP_KINDS;
    if (!grows)
        return (int)step->kind;
    if (step->to_axis >= 0)
        return 3 * DG_N_STEP_KINDS;
    bool frees = goal->dims_mapping[step->from_axis] != DG_UNCUT;
    return (int)step->kind + (frees ? 0 : DG_N_STEP_KINDS);
}

static void complete(dg_reshard_step *step)
{
    dg_sharding *after = &step->after;

    *after = step->before;
    if (step->kind == DG_STEP_ALL_GATHER)
        step->to_axis = -1;
    if (step->kind == DG_STEP_SWAP)
        step->other_mesh_axis = (int)after->dims_mapping[step->to_axis];
    if (step->from_axis >= 0)
        after->dims_mapping[step->from_axis] =
            (int8_t)(step->kind == DG_STEP_SWAP ? step->other_mesh_axis : DG_UNCUT);
    if (step->to_axis >= 0)
        after->dims_mapping[step->to_axis] = (int8_t)step->mesh_axis;

    after->partial &= ~(1U << step->mesh_axis);
    if (step->kind == DG_STEP_PAD || step->kind == DG_STEP_KEEP_FIRST) {
        after->partial |= 1U << step->mesh_axis;
        after->kind = DG_PARTIAL_SUM;
    }
    if (!after->partial)
        after->kind = DG_PARTIAL_NONE;
}

static bool find_next_step(const dg_sharding *now, const dg_sharding *goal, dg_reshard_step *best)
{
    best->kind = NO_STEP;
    for (int mesh_axis = 0; mesh_axis < DG_MAX_MESH_AXES; mesh_axis++) {
        dg_reshard_step step = {
            .mesh_axis = mesh_axis,
            .from_axis = dg_axis_cut_by(now, mesh_axis),
            .to_axis = dg_axis_cut_by(goal, mesh_axis),
            .other_mesh_axis = -1,
            .before = *now,
        };
        step.kind = kind_of(&step, goal);
        if (step.kind != NO_STEP &&
            (best->kind == NO_STEP || cost_of(&step, goal) < cost_of(best, goal)))
            *best = step;
    }
    return best->kind != NO_STEP;
}

dg_reshard_steps dg_steps_between(const dg_sharding *from, const dg_sharding *to)
{
    dg_reshard_steps steps = {0};
    dg_sharding now = *from;
    dg_reshard_step step;

    while (steps.count < (int)DG_COUNT(steps.at) && find_next_step(&now, to, &step)) {
        complete(&step);
        steps.at[steps.count++] = step;
        now = step.after;
    }
    return steps;
}

int dg_count_step_ranks(const dg_mesh *mesh, const dg_reshard_step *step)
{
    return mesh->sizes[step->mesh_axis] *
           (step->other_mesh_axis < 0 ? 1 : mesh->sizes[step->other_mesh_axis]);
}

/* One sends fewer bytes than two, but each rank talks to all others. Above this many, those
 * messages take longer to start than a second all-reduce. */
enum { MOST_JOINED_RANKS = 16 };

static bool can_join(const dg_mesh *mesh, const dg_reshard_step *a, const dg_reshard_step *b)
{
    return a->kind == DG_STEP_ALL_REDUCE && b->kind == DG_STEP_ALL_REDUCE &&
           a->other_mesh_axis < 0 &&
           mesh->sizes[a->mesh_axis] * mesh->sizes[b->mesh_axis] <= MOST_JOINED_RANKS;
}

void dg_join_all_reduces(const dg_mesh *mesh, dg_reshard_steps *steps)
{
    int kept = steps->count > 0;

    for (const dg_reshard_step *step = steps->at + 1; step < steps->at + steps->count; step++) {
        dg_reshard_step *last = &steps->at[kept - 1];
        if (can_join(mesh, last, step)) {
            last->other_mesh_axis = step->mesh_axis;
            last->after = step->after;
        } else {
            steps->at[kept++] = *step;
        }
    }
    steps->count = kept;
}
