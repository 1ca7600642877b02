/* If: runs one of two subgraphs. */
#include "ops/sequence/sequence.h"
#include "tensor/element.h"

static dg_status check_branch(const dg_infer *infer, const char *name)
{
    const dg_node *node = infer->node;
    const dg_graph *branch = dg_get_attr(node, name)->graph;

    if (branch->n_inputs != node->n_captured)
        return dg_infer_fail(infer, DG_ERR_MODEL, "%s must have no inputs", name);
    if (branch->n_outputs != node->n_outputs)
        return dg_infer_fail(infer, DG_ERR_MODEL, "%s has %d outputs, but the node has %d", name,
                             branch->n_outputs, node->n_outputs);
    return DG_OK;
}

/* What holds whichever branch is taken. After load, a symbol says nothing. */
static dg_type common_type(const dg_infer *infer, const dg_type *a, const dg_type *b)
{
    if (dg_is_container(a)) {
        dg_type type = dg_container_type(a->dtype, a->contents.dtype,
                                         dg_common_rank(a->contents.rank, b->contents.rank));
        type.contents.is_optional = a->contents.is_optional || b->contents.is_optional;
        return type;
    }

    dg_type type = dg_type_of_rank(a->dtype, a->rank == b->rank ? a->rank : DG_RANK_UNKNOWN);

    for (int axis = 0; axis < type.rank; axis++) {
        if (a->dims[axis] == b->dims[axis] && (infer->symbols || dg_dim_is_number(a->dims[axis])))
            type.dims[axis] = a->dims[axis];
    }
    return type;
}

static dg_status if_infer(const dg_infer *infer)
{
    const dg_type *condition = infer->in[0].type;

    if (check_branch(infer, "then_branch") != DG_OK || check_branch(infer, "else_branch") != DG_OK)
        return infer->err->status;
    if (dg_type_is_static(condition) && dg_type_count(condition) != 1)
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "the condition must have one element, not shape %s",
                             dg_shape_text(NULL, condition).text);

    for (int i = 0; i < infer->node->n_outputs; i++) {
        const dg_type *a =
            &dg_get_attr(infer->node, "then_branch")->graph->outputs[i].use.value->type;
        const dg_type *b =
            &dg_get_attr(infer->node, "else_branch")->graph->outputs[i].use.value->type;
        if (!dg_same_dtypes(a, b))
            return dg_infer_fail(infer, DG_ERR_DTYPE,
                                 "output %d is %s in one branch and %s in the other", i,
                                 dg_dtypes_text(a).text, dg_dtypes_text(b).text);
        if (dg_format_is_tiled(a->format) || dg_format_is_tiled(b->format))
            return dg_infer_fail(infer, DG_ERR_UNSUPPORTED, "output %d is in a tiled format", i);
        infer->out[i].type = common_type(infer, a, b);
    }
    return DG_OK;
}

static dg_status if_reference(const dg_run *run)
{
    const dg_node *node = run->node;
    bool condition = dg_load_int(DG_BOOL, run->in[0]->data, 0);
    const dg_graph *branch = dg_get_attr(node, condition ? "then_branch" : "else_branch")->graph;

    return run->run_subgraph(run, branch, run->in + 1, run->out);
}

const dg_op_def dg_op_if = {
    .name = "If",
    .summary = "Runs one of two subgraphs",
    .since_opset = 1,
    .inputs = DG_PORTS({"cond", DG_TYPE(DG_BOOL)}),
    .outputs = DG_PORTS({"outputs", DG_TYPES_ANY_VALUE, .flags = DG_VARIADIC}),
    .attrs = DG_ATTRS({{"then_branch", DG_ATTR_GRAPH}, DG_REQUIRED},
                      {{"else_branch", DG_ATTR_GRAPH}, DG_REQUIRED}),
    .why_no_sharding = DG_SUBGRAPHS_ARE_WHOLE,
    .infer = if_infer,
    .reference = if_reference,
};
