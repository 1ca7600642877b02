/* ONNX lists each shard's owners and knows no mesh. A sharded axis is cut by the mesh axis along
 * which every owner's coordinate is the index of its shard. */
#include "spmd/planner.h"

static bool lists_every_shard(const dg_device_spec *spec)
{
    int64_t count = 1;

    for (int i = 0; i < spec->n_axes; i++) {
        if (spec->axes[i].n_shards < 1 || spec->axes[i].n_shards > spec->n_owners / count)
            return false;
        count *= spec->axes[i].n_shards;
    }
    return spec->n_axes == 0 || count == spec->n_owners;
}

/* The shard's index along the axis changes every `stride` owners. */
static bool owners_follow(const dg_device_spec *spec, const dg_mesh *mesh, int mesh_axis,
                          int64_t stride)
{
    int n_ranks = dg_mesh_count_ranks(mesh);

    for (int shard = 0; shard < spec->n_owners; shard++) {
        const dg_device_group *group = &spec->owners[shard];
        for (int i = 0; i < group->count; i++) {
            int64_t device = group->devices[i];
            if (device < 0 || device >= n_ranks ||
                dg_mesh_coordinate(mesh, (int)device, mesh_axis) !=
                    shard / stride % mesh->sizes[mesh_axis])
                return false;
        }
    }
    return true;
}

static int find_mesh_axis(const dg_device_spec *spec, const dg_mesh *mesh, int64_t n_shards,
                          int64_t stride)
{
    for (int mesh_axis = 0; mesh_axis < mesh->n_axes; mesh_axis++) {
        if (mesh->sizes[mesh_axis] == n_shards && owners_follow(spec, mesh, mesh_axis, stride))
            return mesh_axis;
    }
    return -1;
}

const char *dg_match_device_spec(const dg_device_spec *spec, const dg_mesh *mesh, int rank,
                                 dg_sharding *sharding)
{
    int64_t stride = spec->n_owners;

    *sharding = dg_sharding_whole(rank);
    if (!lists_every_shard(spec))
        return "the spec does not list one owner for each shard";
    for (const dg_sharded_axis *each = spec->axes; each < spec->axes + spec->n_axes; each++) {
        if (each->axis < -sharding->rank || each->axis >= sharding->rank)
            return "the spec names an axis that the tensor does not have";
        if (each->n_shards == 1)
            continue;

        stride /= each->n_shards;
        int8_t *cut = &sharding->dims_mapping[each->axis < 0 ? each->axis + rank : each->axis];
        int mesh_axis = find_mesh_axis(spec, mesh, each->n_shards, stride);
        if (*cut != DG_UNCUT)
            return "the spec names an axis twice";
        if (mesh_axis < 0 || dg_axis_cut_by(sharding, mesh_axis) >= 0)
            return "the owners of the shards lie along no axis of the mesh";
        *cut = (int8_t)mesh_axis;
    }
    return NULL;
}
