#include "graph/attr.h"

#include "kernels/elementwise/chain.h"

#include <string.h>

const char *dg_attr_kind_name(dg_attr_kind kind)
{
    static const char *const names[] = {
        [DG_ATTR_INT] = "an int",
        [DG_ATTR_FLOAT] = "a float",
        [DG_ATTR_STRING] = "a string",
        [DG_ATTR_INTS] = "a list of ints",
        [DG_ATTR_FLOATS] = "a list of floats",
        [DG_ATTR_STRINGS] = "a list of strings",
        [DG_ATTR_TENSOR] = "a tensor",
        [DG_ATTR_GRAPH] = "a graph",
        [DG_ATTR_TYPE] = "a type",
        [DG_ATTR_CHAIN] = "a list of steps",
    };
    return names[kind];
}

static bool same_bytes(const void *a, const void *b, int count, size_t size)
{
    return count == 0 || memcmp(a, b, (size_t)count * size) == 0;
}

static bool same_strings(const dg_attr *a, const dg_attr *b)
{
    for (int i = 0; i < a->count; i++) {
        if (strcmp(a->strings[i], b->strings[i]) != 0)
            return false;
    }
    return true;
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
    case DG_ATTR_STRINGS:
        return a->count == b->count && same_strings(a, b);
    case DG_ATTR_TENSOR:
        return a->tensor == b->tensor;
    case DG_ATTR_GRAPH:
        return a->graph == b->graph;
    case DG_ATTR_TYPE:
        return a->type == b->type;
    case DG_ATTR_CHAIN:
        return a->chain == b->chain;
    }
    return false;
}

static bool own_strings(dg_attr *attr, dg_arena *arena)
{
    const char **copies = dg_arena_copy(arena, attr->strings, (size_t)attr->count, sizeof *copies);

    for (int i = 0; copies && i < attr->count; i++) {
        copies[i] = dg_arena_strndup(arena, copies[i], strlen(copies[i]));
        if (!copies[i])
            return false;
    }
    attr->strings = copies;
    return copies;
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
    case DG_ATTR_STRINGS:
        return own_strings(attr, arena);
    case DG_ATTR_CHAIN:
        attr->chain = dg_arena_copy(arena, attr->chain, 1, sizeof *attr->chain);
        return attr->chain;
    default:
        return true;
    }
}
