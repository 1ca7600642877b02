#include "spmd/mesh.h"

#include <string.h>

dg_status dg_mesh_add_axis(dg_mesh *mesh, const char *name, int64_t size, dg_error *err)
{
    size_t length = strlen(name);

    if (length == 0 || length >= DG_MESH_NAME_SIZE)
        return dg_fail(err, DG_ERR_ARGUMENT, "the mesh axis name \"%s\" must have 1 to %d bytes",
                       name, DG_MESH_NAME_SIZE - 1);
    if (dg_mesh_find_axis(mesh, name) >= 0)
        return dg_fail(err, DG_ERR_ARGUMENT, "the mesh has two axes named \"%s\"", name);
    if (size < 1)
        return dg_fail(err, DG_ERR_ARGUMENT,
                       "mesh axis \"%s\" has size %" PRId64 ", but needs at least 1", name, size);
    if (mesh->n_axes == DG_MAX_MESH_AXES || size > DG_MAX_MESH_RANKS / dg_mesh_count_ranks(mesh))
        return dg_fail(err, DG_ERR_ARGUMENT, "a mesh may have at most %d axes and %d ranks",
                       DG_MAX_MESH_AXES, DG_MAX_MESH_RANKS);
    memcpy(mesh->names[mesh->n_axes], name, length + 1);
    mesh->sizes[mesh->n_axes++] = (int)size;
    return DG_OK;
}

int dg_mesh_find_axis(const dg_mesh *mesh, const char *name)
{
    for (int m = 0; m < mesh->n_axes; m++) {
        if (strcmp(mesh->names[m], name) == 0)
            return m;
    }
    return -1;
}

int dg_mesh_count_ranks(const dg_mesh *mesh)
{
    int count = 1;
    for (int m = 0; m < mesh->n_axes; m++)
        count *= mesh->sizes[m];
    return count;
}

int dg_mesh_coordinate(const dg_mesh *mesh, int rank, int mesh_axis)
{
    for (int m = mesh->n_axes - 1; m > mesh_axis; m--)
        rank /= mesh->sizes[m];
    return rank % mesh->sizes[mesh_axis];
}

dg_sharding dg_sharding_whole(int rank)
{
    dg_sharding sharding = {.rank = (int)dg_max(rank, 0)};
    memset(sharding.dims_mapping, DG_UNCUT, sizeof sharding.dims_mapping);
    return sharding;
}

dg_status dg_sharding_from_mapping(const dg_mesh *mesh, int rank, const int64_t *dims_mapping,
                                   size_t length, dg_sharding *sharding, dg_error *err)
{
    *sharding = dg_sharding_whole(rank);
    if (rank == DG_RANK_UNKNOWN)
        return dg_fail(err, DG_ERR_ARGUMENT, "the tensor's rank is not known");
    if (length != (size_t)rank)
        return dg_fail(err, DG_ERR_ARGUMENT,
                       "the mapping has length %zu, but the tensor has rank %d", length, rank);

    for (int axis = 0; axis < rank; axis++) {
        int64_t m = dims_mapping[axis];
        if (m == DG_UNCUT)
            continue;
        if (m < 0 || m >= mesh->n_axes)
            return dg_fail(err, DG_ERR_ARGUMENT,
                           "there is no mesh axis %" PRId64 ": the mesh has %d", m, mesh->n_axes);
        if (dg_axis_cut_by(sharding, (int)m) >= 0)
            return dg_fail(err, DG_ERR_ARGUMENT, "mesh axis %s cuts both axis %d and axis %d",
                           mesh->names[m], dg_axis_cut_by(sharding, (int)m), axis);
        sharding->dims_mapping[axis] = (int8_t)m;
    }
    return DG_OK;
}

bool dg_shardings_equal(const dg_sharding *a, const dg_sharding *b)
{
    return a->rank == b->rank && a->partial == b->partial && a->kind == b->kind &&
           memcmp(a->dims_mapping, b->dims_mapping, (size_t)a->rank) == 0;
}

bool dg_sharding_is_whole(const dg_sharding *sharding)
{
    dg_sharding whole = dg_sharding_whole(sharding->rank);
    return dg_shardings_equal(sharding, &whole);
}

int dg_axis_cut_by(const dg_sharding *sharding, int mesh_axis)
{
    for (int axis = 0; axis < sharding->rank; axis++) {
        if (sharding->dims_mapping[axis] == mesh_axis)
            return axis;
    }
    return -1;
}

dg_text dg_sharding_text(const dg_mesh *mesh, const dg_sharding *sharding)
{
    dg_text text = {"["};

    for (int axis = 0; axis < sharding->rank; axis++) {
        int8_t m = sharding->dims_mapping[axis];
        dg_text_append(&text, "%s%s", axis ? ", " : "", m == DG_UNCUT ? "-" : mesh->names[m]);
    }
    dg_text_append(&text, "]");
    for (int m = 0; m < mesh->n_axes; m++) {
        if (sharding->partial & 1U << m)
            dg_text_append(&text, " %s(%s)", dg_partial_kind_name(sharding->kind), mesh->names[m]);
    }
    return text;
}

dg_block_bounds dg_bounds_of_units(int64_t extent, int64_t n_units, int n_parts, int part)
{
    dg_block_bounds units = dg_block_of(n_units, n_parts, part);
    int64_t length = n_units > 0 ? extent / n_units : 0;

    return (dg_block_bounds){units.begin * length, units.end * length};
}

dg_dim dg_block_of_units(dg_symbols *symbols, dg_dim extent, dg_dim n_units, int n_parts, int part)
{
    dg_dim units = dg_dim_block(symbols, n_units, n_parts, part);

    if (n_units == extent || n_units == 0)
        return units;
    return dg_dim_mul(symbols, units, dg_dim_div(symbols, extent, n_units));
}
