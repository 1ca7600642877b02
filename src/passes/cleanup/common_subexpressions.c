/* Each node is described by a string of bytes. Two nodes with one description are the same. */
#include "base/map.h"
#include "passes/passes.h"

#include <stdlib.h>
#include <string.h>

/* Enough for shapes, axes and scalars. Weights keep their identity, and with it their names. */
enum { MAX_COMPARED_BYTES = DG_MAX_INTS * sizeof(int64_t) };

/* Every part has a fixed size or follows its length, so different nodes can't share a key. */
struct key {
    DG_LIST(char) bytes;
    bool out_of_memory;
};

static void add_bytes(struct key *key, const void *bytes, size_t size)
{
    if (size == 0)
        return;
    if (!DG_LIST_RESERVE(&key->bytes, size)) {
        key->out_of_memory = true;
        return;
    }
    memcpy(key->bytes.at + key->bytes.count, bytes, size);
    key->bytes.count += size;
}

static void add_int(struct key *key, int64_t value)
{
    add_bytes(key, &value, sizeof value);
}

static void add_address(struct key *key, const void *address)
{
    add_bytes(key, &address, sizeof address);
}

static void add_list(struct key *key, const void *items, size_t count, size_t item_size)
{
    add_int(key, (int64_t)count);
    add_bytes(key, items, count * item_size);
}

/* A small constant counts by its contents, and anything else by which object it is. */
static void add_operand(struct key *key, const void *identity, const dg_constant *constant)
{
    const dg_tensor *tensor = constant ? &constant->tensor : NULL;
    bool by_contents = tensor && tensor->data && tensor->type.format == DG_FORMAT_ND &&
                       dg_type_bytes(&tensor->type) <= MAX_COMPARED_BYTES;

    add_int(key, by_contents);
    if (!by_contents) {
        add_address(key, identity);
        return;
    }
    add_int(key, tensor->type.dtype);
    add_list(key, tensor->type.dims, (size_t)tensor->type.rank, sizeof(dg_dim));
    add_bytes(key, tensor->data, dg_type_bytes(&tensor->type));
}

static void add_attr(struct key *key, const dg_attr *attr)
{
    add_int(key, attr->kind);
    switch (attr->kind) {
    case DG_ATTR_INT:
        add_int(key, attr->i);
        break;
    case DG_ATTR_FLOAT:
        add_bytes(key, &attr->f, sizeof attr->f);
        break;
    case DG_ATTR_STRING:
        add_list(key, attr->s, strlen(attr->s), 1);
        break;
    case DG_ATTR_INTS:
        add_list(key, attr->ints, (size_t)attr->count, sizeof *attr->ints);
        break;
    case DG_ATTR_FLOATS:
        add_list(key, attr->floats, (size_t)attr->count, sizeof *attr->floats);
        break;
    case DG_ATTR_STRINGS:
        add_int(key, attr->count);
        for (int i = 0; i < attr->count; i++)
            add_list(key, attr->strings[i], strlen(attr->strings[i]), 1);
        break;
    case DG_ATTR_TENSOR:
        add_operand(key, attr->tensor, attr->tensor);
        break;
    case DG_ATTR_GRAPH: /* so a node with a subgraph equals no other */
        add_address(key, attr->graph);
        break;
    case DG_ATTR_TYPE:
        add_address(key, attr->type);
        break;
    case DG_ATTR_CHAIN:
        add_address(key, attr->chain);
        break;
    }
}

/* A TransData takes its C0 and its sizes from what the file declares of its output. */
static void add_result(struct key *key, const dg_type *type)
{
    add_int(key, type->c0);
    add_int(key, type->rank);
    for (int axis = 0; axis < type->rank; axis++)
        add_int(key, dg_dim_is_number(type->dims[axis]) ? type->dims[axis] : -1);
}

static void describe(struct key *key, const dg_node *node)
{
    key->bytes.count = 0;
    add_address(key, node->op);
    add_int(key, node->n_outputs);
    add_result(key, &node->outputs[0]->type);

    add_int(key, node->n_inputs);
    for (int i = 0; i < node->n_inputs; i++) {
        const dg_value *value = dg_input(node, i);
        add_int(key, node->inputs[i].mark);
        add_operand(key, value, value ? value->constant : NULL);
    }

    /* In the definition's order, and with its defaults, however the file spelled them. */
    for (int i = 0; i < node->op->attrs.count; i++) {
        const dg_attr_def *def = &node->op->attrs.at[i];
        const dg_attr *attr = dg_find_attr(node, def->fallback.name);
        if (attr || def->presence == DG_HAS_DEFAULT)
            add_attr(key, attr ? attr : &def->fallback);
        else
            add_int(key, 0);
    }
}

struct catalogue {
    dg_map nodes; /* by key */
    dg_arena keys;
    struct key key;
};

/* The first node that was described like this one, which may be itself. NULL if memory is short. */
static dg_node *first_like(struct catalogue *seen, dg_node *node)
{
    describe(&seen->key, node);
    if (seen->key.out_of_memory)
        return NULL;

    size_t size = seen->key.bytes.count;
    dg_node *first = dg_map_get(&seen->nodes, seen->key.bytes.at, size);
    if (first)
        return first;

    const void *kept = dg_arena_copy(&seen->keys, seen->key.bytes.at, size, 1);
    return kept && dg_map_put(&seen->nodes, kept, size, node) ? node : NULL;
}

static void merge_repeats(dg_pass_run *run, struct catalogue *seen)
{
    dg_edit *edit = run->edit;
    dg_node *next;

    for (dg_node *node = edit->graph->first; node; node = next) {
        next = node->next;
        if (dg_has_control_edges(node) || node->stream)
            continue;

        dg_node *first = first_like(seen, node);
        if (!first) {
            edit->cursor = node;
            dg_edit_fail(edit, DG_ERR_MEMORY, "out of memory");
            return;
        }
        if (first == node)
            continue;
        if (!dg_pass_begin_rewrite(run, node, "repeat"))
            return;
        for (int i = 0; i < node->n_outputs; i++)
            dg_edit_replace(edit, node->outputs[i], first->outputs[i]);
        dg_edit_prune(edit, node);
    }
}

static void merge_common_subexpressions(dg_pass_run *run)
{
    struct catalogue seen = {0};

    merge_repeats(run, &seen);
    dg_map_free(&seen.nodes);
    dg_arena_free(&seen.keys);
    free(seen.key.bytes.at);
}

const dg_pass dg_pass_common_subexpressions = {
    .name = "common-subexpressions",
    .summary = "Merges nodes that compute the same value",
    .details = "Two nodes are the same if they have the same operator, attributes and inputs. "
               "Small constants (shapes, axes, scalars) count as the same input when they are "
               "equal bit for bit.",
    .changed = "The readers of a duplicate node read the first such node instead.",
    .kept = "The first node stays, under its own name.",
    .never = "A node is never merged if it has a control edge or a subgraph, or if it draws random "
             "numbers.",
    .run = merge_common_subexpressions,
};
