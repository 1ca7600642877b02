/* Control edges: a node's metadata may list, in JSON, the nodes that must run before it. */
#include "onnx/reader.h"
#include "target/document.h"

static dg_span predecessors_of(const dg_read_node *node)
{
    return dg_wire_lookup(node->message, NODE_METADATA, DG_KEY_AFTER);
}

/* A name that several nodes share leads to `ambiguous`. */
typedef struct node_index {
    dg_map by_name;
    dg_read_node ambiguous;
} node_index;

static bool index_nodes(node_index *index, dg_read_node *nodes, int count)
{
    for (int i = 0; i < count; i++) {
        dg_span name = dg_node_name(nodes[i].message);
        if (!name.size)
            continue;
        bool is_taken = dg_map_get(&index->by_name, name.bytes, name.size);
        if (!dg_map_put(&index->by_name, name.bytes, name.size,
                        is_taken ? &index->ambiguous : &nodes[i]))
            return false;
    }
    return true;
}

static dg_status add_edge(const node_index *index, const char *name, dg_node *node, dg_error *err)
{
    if (!name)
        return dg_fail(err, DG_ERR_MODEL, DG_KEY_AFTER " must be a JSON list of node names");

    const dg_read_node *before = dg_map_get_name(&index->by_name, name);
    if (!before || before == &index->ambiguous)
        return dg_fail(err, DG_ERR_MODEL, DG_KEY_AFTER " names \"%s\", but %s that name", name,
                       before ? "several nodes have" : "no node of this graph has");
    if (before->node == node)
        return dg_fail(err, DG_ERR_MODEL, DG_KEY_AFTER " names the node itself, which is a cycle");
    if (before->call)
        return dg_fail(err, DG_ERR_UNSUPPORTED, DG_KEY_AFTER " names \"%s\", a call of a function",
                       name);
    /* A Constant is ready before anything runs. */
    if (before->node && !dg_node_add_control_edge(before->node, node))
        return dg_out_of_memory(err);
    return DG_OK;
}

static dg_status add_edges(const node_index *index, dg_span list, dg_node *node, dg_error *err)
{
    if (!node)
        return dg_fail(err, DG_ERR_UNSUPPORTED,
                       "a Constant or a call of a function cannot wait for other nodes");

    json_t *names;
    if (dg_json_load(list.bytes, list.size, &names, err) == DG_ERR_MEMORY)
        return DG_ERR_MEMORY;

    dg_status status = DG_OK;
    if (!json_is_array(names))
        status = add_edge(index, NULL, node, err);
    for (size_t i = 0; !status && i < json_array_size(names); i++)
        status = add_edge(index, json_string_value(json_array_get(names, i)), node, err);
    json_decref(names);
    return status;
}

dg_status dg_read_control_edges(dg_reader *reader, dg_read_node *nodes, int count)
{
    node_index index = {0};
    dg_status status = DG_OK;

    for (int i = 0; !status && i < count; i++) {
        dg_span list = predecessors_of(&nodes[i]);
        if (!list.bytes)
            continue;
        if (!index.by_name.count && !index_nodes(&index, nodes, count))
            status = dg_out_of_memory(reader->err);
        else if (add_edges(&index, list, nodes[i].node, reader->err))
            status = dg_reader_blame_node(reader, nodes[i].message);
    }
    dg_map_free(&index.by_name);
    return status;
}
