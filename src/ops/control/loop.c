/* Loop: an iteration with a trip count and a condition. */
#include "graph/subgraphs.h"
#include "ops/control/iteration.h"
#include "tensor/element.h"

#define TYPES_CARRIED (DG_TYPES_BYTES | DG_TYPES_CONTAINER)

/* The inputs of the node, and in the same places those of the body. */
enum { COUNT, CONDITION, FIRST_CARRIED };

static dg_body body_of(const dg_node *node)
{
    return (dg_body){dg_get_attr(node, "body")->graph, FIRST_CARRIED, 1,
                     dg_count_own_inputs(node) - FIRST_CARRIED};
}

/* The body gets a scalar, unless it declares a list. */
static void type_as_one_element(dg_value *input, dg_dtype dtype)
{
    input->type = (dg_type){dtype, input->type.rank == 1, {1}};
}

static dg_status loop_infer_subgraph(const dg_node *node, dg_error *err)
{
    dg_body body = body_of(node);

    if (dg_check_body(node, &body, FIRST_CARRIED + body.n_carried, err) != DG_OK)
        return err->status;
    type_as_one_element(body.graph->inputs[COUNT].value, DG_INT64);
    type_as_one_element(body.graph->inputs[CONDITION].value, DG_BOOL);
    return dg_infer_body(node, &body, err);
}

static dg_status check_one_element(const dg_node *node, const char *what, const dg_type *type,
                                   dg_error *err)
{
    if (type && dg_type_is_static(type) && dg_type_count(type) != 1)
        return dg_node_fail(err, DG_ERR_SHAPE, node, "%s must have one element, not shape %s", what,
                            dg_shape_text(NULL, type).text);
    return DG_OK;
}

static dg_status loop_infer(const dg_infer *infer)
{
    const dg_node *node = infer->node;
    dg_body body = body_of(node);
    dg_dtype condition = body.graph->outputs[0].use.value->type.dtype;

    if (check_one_element(node, "the trip count", infer->in[COUNT].type, infer->err) != DG_OK ||
        check_one_element(node, "the condition", infer->in[CONDITION].type, infer->err) != DG_OK)
        return infer->err->status;
    if (condition != DG_BOOL)
        return dg_infer_fail(infer, DG_ERR_DTYPE, "the body's condition must be bool, not %s",
                             dg_dtype_name(condition));
    return dg_infer_iteration(infer, &body);
}

static int64_t only_element(const dg_tensor *tensor, int64_t if_left_out)
{
    return tensor ? dg_load_int(tensor->type.dtype, tensor->data, 0) : if_left_out;
}

static dg_status loop_reference(const dg_run *run)
{
    dg_body body = body_of(run->node);
    dg_iteration loop;
    if (dg_iteration_begin(&loop, run, &body) != DG_OK)
        return run->err->status;

    int64_t limit = only_element(run->in[COUNT], INT64_MAX);
    bool goes_on = only_element(run->in[CONDITION], true);
    dg_tensor count = {body.graph->inputs[COUNT].value->type, &loop.count};
    dg_tensor condition = {body.graph->inputs[CONDITION].value->type, &goes_on};
    dg_status status = DG_OK;

    loop.most = only_element(run->in[COUNT], 0);
    loop.in[COUNT] = &count;
    loop.in[CONDITION] = &condition;
    while (goes_on && loop.count < limit) {
        status = dg_iterate(&loop);
        if (status == DG_OK)
            status = check_one_element(run->node, "the body's condition", &loop.results[0].type,
                                       run->err);
        goes_on = status == DG_OK && only_element(&loop.results[0], false);
    }
    return dg_iteration_end(&loop, status);
}

const dg_op_def dg_op_loop = {
    .name = "Loop",
    .summary = "Runs a subgraph until a trip count is reached or its condition is false",
    .since_opset = 1,
    .inputs = DG_PORTS({"M", DG_TYPE(DG_INT64), .flags = DG_OPTIONAL},
                       {"cond", DG_TYPE(DG_BOOL), .flags = DG_OPTIONAL},
                       {"v_initial", TYPES_CARRIED, .flags = DG_OPTIONAL | DG_VARIADIC}),
    .outputs = DG_PORTS({"v_final_and_scan_outputs", TYPES_CARRIED, .flags = DG_VARIADIC}),
    .attrs = DG_ATTRS({{"body", DG_ATTR_GRAPH}, DG_REQUIRED}),
    .why_no_sharding = DG_SUBGRAPHS_ARE_WHOLE,
    .infer_subgraph = loop_infer_subgraph,
    .infer = loop_infer,
    .reference = loop_reference,
};
