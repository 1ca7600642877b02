/* One node's sharding rule, applied once. */
#include "dougong/spmd.h"

#include "base/page.h"
#include "base/suggest.h"
#include "describe/describe.h"
#include "graph/edit.h"
#include "onnx/onnx.h"

#include <string.h>

static dg_status make_mesh(const dg_rule_query *query, dg_mesh *mesh, dg_error *err)
{
    for (size_t m = 0; m < query->n_mesh_axes; m++) {
        dg_text name = {0};
        dg_text_append(&name, "%zu", m);
        if (dg_mesh_add_axis(mesh, name.text, query->mesh[m], err) != DG_OK)
            return err->status;
    }
    return DG_OK;
}

/* A value may be several of the node's operands. */
static dg_status take_mapping(const dg_node *node, const dg_mesh *mesh,
                              const dg_dims_mapping *given, dg_sharding *operands, dg_error *err)
{
    dg_suggestion suggestion = {.typed = given->tensor};
    bool found = false;

    for (int i = 0; i < node->n_inputs + node->n_outputs; i++) {
        const dg_value *value = dg_operand_value(node, i);
        if (!value)
            continue;
        dg_suggestion_offer(&suggestion, value->name);
        if (strcmp(value->name, given->tensor) != 0)
            continue;
        found = true;
        if (dg_sharding_from_mapping(mesh, value->type.rank, given->mesh_axes, given->rank,
                                     &operands[i], err) != DG_OK)
            return dg_fail_within(err, "tensor \"%s\"", value->name);
    }
    return found ? DG_OK : dg_suggestion_fail(&suggestion, "tensor", err);
}

static dg_status apply_rule(const dg_rule_query *query, const dg_mesh *mesh, const dg_node *node,
                            char **json, dg_error *err)
{
    dg_arena *arena = &node->graph->model->arena;
    int n_operands = node->n_inputs + node->n_outputs;
    dg_sharding *held = dg_arena_alloc(arena, (size_t)n_operands, sizeof *held);
    dg_sharding_rule rule;
    dg_page page;

    if (!held || !dg_sharding_rule_of(node, DG_ONE_NODE, arena, &rule))
        return dg_out_of_memory(err);
    for (int i = 0; i < n_operands; i++)
        held[i] = dg_sharding_whole(rule.in[i].rank);
    for (size_t i = 0; i < query->n_given; i++) {
        if (take_mapping(node, mesh, &query->given[i], held, err) != DG_OK)
            return err->status;
    }

    dg_merged merged = query->reverse ? dg_merge(&rule, mesh, NULL, held + node->n_inputs)
                                      : dg_merge(&rule, mesh, held, NULL);
    if (merged.n_conflicts > 0)
        return dg_node_fail(err, DG_ERR_ARGUMENT, node, "in %s, %s", dg_rule_notation(&rule).text,
                            dg_conflict_text(&rule, mesh, merged.conflicts).text);
    for (int i = 0; i < n_operands; i++) {
        if (rule.in[i].role != DG_OPERAND_TYPE_ONLY)
            held[i] = dg_merged_sharding(&rule, &merged, i);
    }
    if (!dg_page_open(&page))
        return dg_out_of_memory(err);
    return dg_page_close(&page, dg_print_rule_json(&rule, held, page.out), json, err);
}

static dg_status infer_single_node(dg_model *model, dg_error *err)
{
    int n_read = dg_count_nodes(model->graph);

    if (n_read != 1)
        return dg_fail(err, DG_ERR_ARGUMENT, "the model has %d nodes, but must have one", n_read);
    if (dg_target_open(NULL, &model->target, err) != DG_OK ||
        dg_graph_infer(model->graph, err) != DG_OK)
        return err->status;
    if (dg_count_nodes(model->graph) != 1)
        return dg_fail(err, DG_ERR_UNSUPPORTED,
                       "the node of opset %d becomes %d nodes of today's operators, each with a "
                       "rule of its own",
                       model->info.opset, dg_count_nodes(model->graph));
    return DG_OK;
}

dg_status dg_infer_sharding(const dg_rule_query *query, char **json, dg_error *err)
{
    dg_mesh mesh = {0};
    dg_model *model;

    *json = NULL;
    if (make_mesh(query, &mesh, err) != DG_OK ||
        dg_onnx_read_bytes(query->model, query->model_size, dg_cpu_memory_bytes(), NULL, &model,
                           err) != DG_OK)
        return err->status;

    dg_status status = infer_single_node(model, err);
    if (dg_symbols_lost_a_dim(model->symbols))
        status = dg_out_of_memory(err);
    if (status == DG_OK)
        status = apply_rule(query, &mesh, model->graph->first, json, err);
    dg_model_free(model);
    return status;
}
