/* The multi-device fields. They are hints, so what is wrong with one is recorded, not refused. */
#include "onnx/reader.h"

#include <string.h>

static bool read_configurations(dg_arena *arena, dg_span model, dg_device_specs *specs)
{
    dg_repeated each = dg_wire_spans(model, MODEL_CONFIGURATION);

    specs->n_configurations = dg_wire_count(each);
    specs->configurations =
        dg_arena_alloc(arena, (size_t)specs->n_configurations, sizeof *specs->configurations);
    while (specs->configurations && dg_wire_next(&each)) {
        const char *name = dg_span_text(dg_wire_span(each.span, CONFIGURATION_NAME), arena);
        if (!name)
            return false;
        specs->configurations[each.index] =
            (dg_device_configuration){name, dg_wire_int(each.span, CONFIGURATION_NUM_DEVICES)};
    }
    return specs->configurations;
}

static bool read_devices(dg_arena *arena, dg_span message, uint32_t field, dg_device_group *group)
{
    dg_repeated each = dg_wire_numbers(message, field, PB_WT_VARINT);
    int count = dg_wire_count(each);
    int64_t *devices = dg_arena_alloc(arena, (size_t)count, sizeof *devices);

    while (devices && dg_wire_next(&each))
        devices[each.index] = (int64_t)each.bits;
    *group = (dg_device_group){devices, count};
    return devices;
}

static bool read_groups(dg_arena *arena, dg_span message, dg_map *groups)
{
    for (dg_repeated each = dg_wire_spans(message, SPEC_GROUP); dg_wire_next(&each);) {
        struct {
            int64_t key;
            dg_device_group group;
        } *entry = dg_arena_alloc(arena, 1, sizeof *entry);

        if (!entry || !read_devices(arena, each.span, ENTRY_VALUE, &entry->group))
            return false;
        entry->key = dg_wire_int(each.span, ENTRY_KEY);
        if (!dg_map_put(groups, &entry->key, sizeof entry->key, &entry->group))
            return false;
    }
    return true;
}

/* An entry of the list is a group's key, or else a device. */
static bool read_owners(dg_arena *arena, dg_span message, dg_device_spec *spec)
{
    dg_device_group listed;
    dg_map groups = {0};

    if (read_devices(arena, message, SPEC_DEVICE, &listed) && read_groups(arena, message, &groups))
        spec->owners = dg_arena_alloc(arena, (size_t)listed.count, sizeof *spec->owners);
    for (int i = 0; spec->owners && i < listed.count; i++) {
        const dg_device_group *group = dg_map_get(&groups, &listed.devices[i], sizeof(int64_t));
        spec->owners[spec->n_owners++] = group ? *group : (dg_device_group){&listed.devices[i], 1};
    }
    dg_map_free(&groups);
    return spec->owners;
}

static bool read_axes(dg_arena *arena, dg_span message, dg_device_spec *spec)
{
    dg_repeated each = dg_wire_spans(message, SPEC_SHARDED_DIM);

    spec->axes = dg_arena_alloc(arena, (size_t)dg_wire_count(each), sizeof *spec->axes);
    while (spec->axes && dg_wire_next(&each)) {
        dg_span simple = dg_wire_span(each.span, SHARDED_DIM_SIMPLE);
        if (dg_wire_count(dg_wire_spans(each.span, SHARDED_DIM_SIMPLE)) > 1)
            spec->problem = "several shardings of one axis are not supported";
        spec->axes[spec->n_axes++] = (dg_sharded_axis){dg_wire_int(each.span, SHARDED_DIM_AXIS),
                                                       dg_wire_int(simple, SIMPLE_NUM_SHARDS)};
    }
    return spec->axes;
}

static bool lists_name(dg_span node, uint32_t list, dg_span name)
{
    for (dg_repeated each = dg_wire_spans(node, list); name.size && dg_wire_next(&each);) {
        if (each.span.size == name.size && memcmp(each.span.bytes, name.bytes, name.size) == 0)
            return true;
    }
    return false;
}

static bool read_spec(dg_arena *arena, dg_span node, dg_span message, dg_device_spec *spec)
{
    dg_span tensor = dg_wire_span(message, SPEC_TENSOR_NAME);

    spec->tensor = dg_span_text(tensor, arena);
    spec->is_input = lists_name(node, NODE_INPUT, tensor);
    if (!spec->is_input && !lists_name(node, NODE_OUTPUT, tensor))
        spec->problem = "the tensor is no input or output of the node that has the spec";
    return spec->tensor && read_axes(arena, message, spec) && read_owners(arena, message, spec);
}

/* `end` is where the list's next spec goes. */
static dg_device_spec *append(dg_arena *arena, dg_device_spec ***end, const dg_device_spec *content)
{
    dg_device_spec *spec = dg_arena_copy(arena, content, 1, sizeof *content);

    if (spec) {
        **end = spec;
        *end = &spec->next;
    }
    return spec;
}

static bool read_node_configuration(dg_arena *arena, dg_span node, dg_span message,
                                    dg_device_spec ***end)
{
    dg_device_spec common = {dg_span_text(dg_wire_span(message, NODE_CONFIGURATION_ID), arena),
                             dg_span_text(dg_node_name(node), arena)};
    if (!common.configuration || !common.node)
        return false;

    for (dg_repeated each = dg_wire_spans(message, NODE_CONFIGURATION_SPEC); dg_wire_next(&each);) {
        dg_device_spec *spec = append(arena, end, &common);
        if (!spec || !read_spec(arena, node, each.span, spec))
            return false;
    }
    common.stage = dg_wire_int(message, NODE_CONFIGURATION_STAGE);
    return !dg_wire_has(message, NODE_CONFIGURATION_STAGE) || append(arena, end, &common);
}

dg_status dg_read_device_specs(dg_reader *reader, dg_span model)
{
    dg_arena *arena = &reader->model->arena;
    dg_device_specs *specs = &reader->model->device_specs;
    dg_device_spec **end = &specs->first;
    dg_repeated node = dg_wire_spans(dg_wire_span(model, MODEL_GRAPH), GRAPH_NODE);
    bool ok = read_configurations(arena, model, specs);

    while (ok && dg_wire_next(&node)) {
        dg_repeated each = dg_wire_spans(node.span, NODE_DEVICE_CONFIGURATION);
        while (ok && dg_wire_next(&each))
            ok = read_node_configuration(arena, node.span, each.span, &end);
    }
    return ok ? DG_OK : dg_out_of_memory(reader->err);
}
