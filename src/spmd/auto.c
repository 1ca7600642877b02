/* The usual plan, found from the rules alone: what each axis of the mesh is for. */
#include "spmd/strands.h"

#include <strings.h>

/* ---- The mesh's axes ---- */

static int find_useful_axis(const dg_mesh *mesh, const char *name)
{
    int axis = dg_mesh_find_axis(mesh, name);
    return axis >= 0 && mesh->sizes[axis] > 1 ? axis : DG_NO_AXIS;
}

/* The name with a role of its own that `name` spells in any letter case; or NULL. */
static const char *role_like(const char *name)
{
    static const char *const roles[] = {"dp", "ep", "pp"};

    for (size_t i = 0; i < DG_COUNT(roles); i++) {
        if (strcasecmp(name, roles[i]) == 0)
            return roles[i];
    }
    return NULL;
}

static bool has_own_role(const char *name)
{
    return role_like(name) && strcmp(name, role_like(name)) == 0;
}

int dg_tensor_parallel_axis(const dg_mesh *mesh, const dg_graph *graph)
{
    int found = find_useful_axis(mesh, "tp");

    for (int axis = 0; found == DG_NO_AXIS && axis < mesh->n_axes; axis++) {
        if (mesh->sizes[axis] > 1 && !has_own_role(mesh->names[axis]))
            found = axis;
    }
    /* Else each rank would hold all of the KV cache. */
    return found == DG_NO_AXIS && graph->model->language ? find_useful_axis(mesh, "ep") : found;
}

static void assign_mesh_axes(dg_finder *work)
{
    const dg_mesh *mesh = work->planner->mesh;

    work->batch_axis = find_useful_axis(mesh, "dp");
    work->expert_axis = find_useful_axis(mesh, "ep");
    work->model_axis = dg_tensor_parallel_axis(mesh, work->planner->plan->graph);
    for (int axis = 0; axis < mesh->n_axes; axis++) {
        const char *name = mesh->names[axis];
        if (mesh->sizes[axis] == 1 || has_own_role(name))
            continue;
        if (role_like(name))
            dg_planner_note(work->planner, DG_NOTE_IGNORED, NULL,
                            "mesh axis \"%s\" is %s; did you mean \"%s\"?", name,
                            axis == work->model_axis ? "used as tp" : "given no role",
                            role_like(name));
        if (axis != work->model_axis)
            dg_planner_note(work->planner, DG_NOTE_AUTO, NULL, "nothing is cut along %s", name);
    }
}

void dg_shard_automatically(dg_planner *planner)
{
    dg_finder work = {planner};

    assign_mesh_axes(&work);
    if (!dg_find_strands(&work))
        return;

    dg_cut_batch(&work);
    dg_deal_out_experts(&work);
    if (work.model_axis == DG_NO_AXIS)
        return;
    dg_cut_inside_layers(&work);
    if (work.expert_axis == DG_NO_AXIS) { /* for those that could not be cut inside */
        work.expert_axis = work.model_axis;
        dg_deal_out_experts(&work);
    }
}
