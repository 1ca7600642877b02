#include "graph/attr.h"

#include <string.h>

const char *dg_attr_kind_name(dg_attr_kind kind)
{
    static const char *const names[] = {
        [DG_ATTR_INT] = "an int",
        [DG_ATTR_FLOAT] = "a float",
        [DG_ATTR_STRING] = "a string",
        [DG_ATTR_INTS] = "a list of ints",
        [DG_ATTR_FLOATS] = "a list of floats",
        [DG_ATTR_TENSOR] = "a tensor",
        [DG_ATTR_GRAPH] = "a graph",
    };
    return names[kind];
}

static bool same_bytes(const void *a, const void *b, int count, size_t size)
{
    return count == 0 || memcmp(a, b, (size_t)count * size) == 0;
}

bool dg_attrs_equal(const dg_attr *a, const dg_attr *b)
{
    if (a->kind != b->kind || strcmp(a->name, b->name) != 0)
        return false;

    switch (a->kind) {
    case DG_ATTR_INT:
        return a->i == b->i;
    case DG_ATTR_FLOAT:
        return same_bytes(&a->f, &b->f, 1, sizeof a->f);
    case DG_ATTR_STRING:
        return strcmp(a->s, b->s) == 0;
    case DG_ATTR_INTS:
        return a->count == b->count && same_bytes(a->ints, b->ints, a->count, sizeof *a->ints);
    case DG_ATTR_FLOATS:
        return a->count == b->count &&
               same_bytes(a->floats, b->floats, a->count, sizeof *a->floats);
    case DG_ATTR_TENSOR:
        return a->tensor == b->tensor;
    case DG_ATTR_GRAPH:
        return a->graph == b->graph;
    }
    return false;
}

bool dg_attr_own(dg_attr *attr, dg_arena *arena)
{
    attr->name = dg_arena_strndup(arena, attr->name, strlen(attr->name));
    if (!attr->name)
        return false;

    switch (attr->kind) {
    case DG_ATTR_STRING:
        attr->s = dg_arena_strndup(arena, attr->s, strlen(attr->s));
        return attr->s;
    case DG_ATTR_INTS:
        attr->ints = dg_arena_copy(arena, attr->ints, (size_t)attr->count, sizeof *attr->ints);
        return attr->ints;
    case DG_ATTR_FLOATS:
        attr->floats =
            dg_arena_copy(arena, attr->floats, (size_t)attr->count, sizeof *attr->floats);
        return attr->floats;
    default:
        return true;
    }
}
