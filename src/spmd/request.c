#include "spmd/request.h"

#include "graph/model.h"

#include "base/suggest.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_" DIGITS

bool dg_cluster_is_described(const dg_cluster *cluster)
{
    return cluster->ranks > 0 || cluster->memory > 0 || cluster->bandwidth > 0 ||
           cluster->flops > 0 || cluster->link_bits > 0 || cluster->latency > 0;
}

bool dg_sharding_is_requested(const dg_sharding_request *request)
{
    return request->mesh.n_axes > 0 || request->globs.count > 0 || request->is_automatic ||
           request->is_strict || dg_cluster_is_described(&request->cluster);
}

bool dg_sharding_is_automatic(const dg_sharding_request *request, const dg_graph *graph)
{
    return request->is_automatic || (graph->model->language && request->globs.count == 0);
}

bool dg_glob_matches(const char *glob, const char *name)
{
    return strcmp(glob, name) == 0 || fnmatch(glob, name, 0) == 0;
}

/* Takes the next item of a list with commas, without the spaces around it. NULL ends the list. */
static dg_text take_item(const char **rest)
{
    const char *start = *rest + strspn(*rest, " ");
    size_t length = strcspn(start, ",");
    dg_text item = {0};

    *rest = start[length] ? start + length + 1 : NULL;
    while (length > 0 && start[length - 1] == ' ')
        length--;
    dg_text_append(&item, "%.*s", (int)dg_min((int64_t)length, sizeof item.text), start);
    return item;
}

static dg_status parse_mesh_axis(char *item, dg_mesh *mesh, dg_error *err)
{
    char *equals = item + strspn(item, NAME_CHARACTERS);
    const char *size = equals + 1;

    if (equals == item || *equals != '=' || !*size || size[strspn(size, DIGITS)])
        return dg_fail(err, DG_ERR_ARGUMENT, "an axis is NAME=SIZE, as in dp=2,tp=4, not \"%s\"",
                       item);
    *equals = '\0';
    return dg_mesh_add_axis(mesh, item, strtoll(size, NULL, 10), err);
}

dg_status dg_parse_mesh(const char *text, dg_mesh *mesh, dg_error *err)
{
    dg_mesh parsed = {0};

    for (const char *rest = text; rest;) {
        dg_text item = take_item(&rest);
        if (parse_mesh_axis(item.text, &parsed, err) != DG_OK)
            return dg_fail_within(err, "mesh \"%s\"", text);
    }
    *mesh = parsed;
    return DG_OK;
}

dg_text dg_mesh_text(const dg_mesh *mesh)
{
    dg_text text = {0};

    for (int axis = 0; axis < mesh->n_axes; axis++)
        dg_text_append(&text, "%s%s=%d", axis ? "," : "", mesh->names[axis], mesh->sizes[axis]);
    return text;
}

static dg_status find_mesh_axis(const dg_mesh *mesh, const char *name, int64_t *axis, dg_error *err)
{
    dg_suggestion suggestion = {.typed = name};

    *axis = dg_mesh_find_axis(mesh, name);
    if (*axis >= 0)
        return DG_OK;
    for (int i = 0; i < mesh->n_axes; i++)
        dg_suggestion_offer(&suggestion, mesh->names[i]);
    return dg_suggestion_fail(&suggestion, "mesh axis", err);
}

dg_status dg_parse_mapping(const char *text, const dg_mesh *mesh, dg_sharding *sharding,
                           unsigned *open_axes, dg_error *err)
{
    int64_t mapping[DG_MAX_RANK] = {0};
    int rank = 0;

    *open_axes = 0;
    for (const char *rest = *text ? text : NULL; rest; rank++) {
        dg_text item = take_item(&rest);
        if (rank == DG_MAX_RANK)
            return dg_fail(err, DG_ERR_ARGUMENT, "a tensor has at most %d axes", DG_MAX_RANK);
        mapping[rank] = DG_UNCUT;
        if (strcmp(item.text, "?") == 0)
            *open_axes |= 1U << rank;
        else if (strcmp(item.text, "-") != 0 &&
                 find_mesh_axis(mesh, item.text, &mapping[rank], err) != DG_OK)
            return err->status;
    }
    if (dg_sharding_from_mapping(mesh, rank, mapping, (size_t)rank, sharding, err) != DG_OK)
        return err->status;
    for (int axis = 0; axis < rank; axis++) {
        if (mapping[axis] != DG_UNCUT && mesh->sizes[mapping[axis]] == 1)
            sharding->dims_mapping[axis] = DG_UNCUT;
    }
    return DG_OK;
}
