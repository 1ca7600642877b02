/* SequenceMap: runs a subgraph on each tensor of some sequences, and on the other inputs whole. */
#include "graph/subgraphs.h"
#include "ops/control/iteration.h"

static dg_graph *body_of(const dg_node *node)
{
    return dg_get_attr(node, "body")->graph;
}

static bool is_mapped(const dg_node *node, int input)
{
    return input < dg_count_own_inputs(node) && dg_input(node, input) &&
           dg_loaded_type(node, input)->dtype == DG_SEQUENCE;
}

static dg_status map_infer_subgraph(const dg_node *node, dg_error *err)
{
    dg_graph *body = body_of(node);
    int n_inputs = dg_count_own_inputs(node);

    if (dg_check_body(node, &(dg_body){body}, n_inputs, err) != DG_OK)
        return err->status;
    for (int i = 0; i < n_inputs; i++) {
        if (!dg_input(node, i))
            return dg_fail(err, DG_ERR_MODEL, "input %d is missing", i);

        const dg_type *given = dg_loaded_type(node, i);
        dg_type *type = &body->inputs[i].value->type;
        *type = is_mapped(node, i) ? dg_element_type(given) : *given;
        if (body->ignores_outer_shapes)
            type->rank = DG_RANK_UNKNOWN;
    }
    return dg_graph_infer(body, err);
}

static dg_status map_infer(const dg_infer *infer)
{
    for (int i = 0; i < infer->node->n_outputs; i++) {
        const dg_type *result = &body_of(infer->node)->outputs[i].use.value->type;
        if (!dg_dtype_in(result->dtype, DG_TYPES_BYTES) || dg_format_is_tiled(result->format))
            return dg_infer_fail(infer, DG_ERR_UNSUPPORTED, "a sequence cannot hold output %d, %s",
                                 i, dg_type_text(NULL, result).text);
        infer->out[i].type = dg_container_type(DG_SEQUENCE, result->dtype, result->rank);
    }
    return DG_OK;
}

static dg_status check_lengths(const dg_run *run, int64_t length)
{
    for (int i = 1; i < run->node->n_inputs; i++) {
        if (is_mapped(run->node, i) && dg_container_count(run->in[i]) != length)
            return dg_run_fail(run, DG_ERR_SHAPE,
                               "\"%s\" has %" PRId64 " tensors, but \"%s\" has %" PRId64,
                               dg_input(run->node, i)->name, dg_container_count(run->in[i]),
                               dg_input(run->node, 0)->name, length);
    }
    return DG_OK;
}

static dg_status map_reference(const dg_run *run)
{
    const dg_node *node = run->node;
    int64_t length = dg_container_count(run->in[0]);
    dg_tensor *elements = dg_run_scratch(run, (size_t)node->n_inputs * sizeof *elements);
    dg_iteration map;
    if (!elements || check_lengths(run, length) != DG_OK ||
        dg_iteration_begin(&map, run, &(dg_body){body_of(node)}) != DG_OK)
        return run->err->status;

    dg_status status = DG_OK;
    while (status == DG_OK && map.count < length) {
        for (int i = 0; i < node->n_inputs; i++) {
            if (!is_mapped(node, i))
                continue;
            elements[i] = dg_container_at(run->in[i], map.count);
            map.in[i] = &elements[i];
        }
        status = dg_iterate(&map);
    }
    return dg_iteration_end(&map, status);
}

const dg_op_def dg_op_sequence_map = {
    .name = "SequenceMap",
    .summary = "Runs a subgraph on each tensor of some sequences",
    .since_opset = 17,
    .inputs = DG_PORTS({"input_sequence", DG_TYPES_SEQUENCE},
                       {"additional_inputs", DG_TYPES_BYTES | DG_TYPES_SEQUENCE,
                        .flags = DG_OPTIONAL | DG_VARIADIC}),
    .outputs = DG_PORTS({"out_sequence", DG_TYPES_SEQUENCE, .flags = DG_VARIADIC}),
    .attrs = DG_ATTRS({{"body", DG_ATTR_GRAPH}, DG_REQUIRED}),
    .why_no_sharding = DG_CONTAINERS_ARE_WHOLE,
    .infer_subgraph = map_infer_subgraph,
    .infer = map_infer,
    .reference = map_reference,
};
