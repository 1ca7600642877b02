/* Also ONNX's GroupedMatMul, which is shorthand for one such product. */
#include "ops/moe/routed.h"

dg_routed dg_edit_route(dg_edit *edit, dg_value *tokens, dg_value *choice, int64_t experts)
{
    dg_node_spec spec = {
        .op = &dg_op_moe_init_routing_v3,
        .in = {tokens, dg_edit_as_dtype(edit, choice, DG_INT32)},
        .attrs = {DG_INT("expert_num", experts), DG_INT("expert_tokens_num_type", 1),
                  DG_INT("expert_tokens_num_flag", 1)},
        .n_outputs = 4,
    };
    const dg_node *routing = dg_edit_add_node(edit, &spec);

    return (dg_routed){choice, dg_output(routing, 0), dg_output(routing, 1), dg_output(routing, 2)};
}

dg_value *dg_edit_routed_product(dg_edit *edit, const dg_routed *routed, dg_value *rows,
                                 dg_value *weight, bool is_transposed, dg_value *bias)
{
    dg_node_spec spec = {
        .op = &dg_op_grouped_matmul,
        .in = {rows, weight, dg_edit_widened(edit, bias), [7] = routed->counts},
        .attrs = {DG_INT("split_item", 3), DG_INT("group_type", 0), DG_INT("group_list_type", 1),
                  DG_INT("transpose_weight", is_transposed)},
    };
    return dg_edit_add(edit, &spec);
}

dg_value *dg_edit_unroute(dg_edit *edit, const dg_routed *routed, dg_value *rows)
{
    dg_value *unsorted = dg_edit_add(edit, &(dg_node_spec){&dg_op_gather, {rows, routed->inverse}});
    dg_node_spec sizes = {&dg_op_concat,
                          {dg_edit_size(edit, routed->choice, 0),
                           dg_edit_size(edit, routed->choice, 1), dg_edit_size(edit, rows, 1)},
                          {DG_INT("axis", 0)}};
    dg_value *shape = dg_edit_add(edit, &sizes);

    return dg_edit_add(
        edit, &(dg_node_spec){&dg_op_reshape, {unsorted, shape}, {DG_INT("allowzero", 1)}});
}

/* ---- GroupedMatMul ---- */

enum { INPUT, WEIGHTS, INDICES, BIAS };

static dg_status grouped_infer(const dg_infer *infer)
{
    const dg_type *weights = infer->in[WEIGHTS].type, *input = infer->in[INPUT].type;
    bool is_transposed = dg_attr_int(infer->node, "transB");

    if (weights->rank != 3 || !dg_dim_is_number(weights->dims[0]))
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED,
                             "weights has shape %s, but needs rank 3 and a fixed number of groups",
                             dg_shape_text(infer->symbols, weights).text);

    dg_dim rows = input->rank == 2 ? input->dims[0] : DG_DIM_UNKNOWN;
    dg_dim depth = weights->dims[is_transposed ? 2 : 1];
    dg_dim columns = weights->dims[is_transposed ? 1 : 2];
    if (dg_require_shape(infer, INPUT, 2, (dg_dim[]){rows, depth}) != DG_OK ||
        dg_require_shape(infer, INDICES, 2, (dg_dim[]){rows, DG_DIM_UNKNOWN}) != DG_OK)
        return infer->err->status;
    return dg_require_shape(infer, BIAS, 2, (dg_dim[]){weights->dims[0], columns});
}

static dg_value *expand_grouped(dg_edit *edit, const dg_node *node)
{
    dg_value *weights = dg_input(node, WEIGHTS);
    dg_routed routed =
        dg_edit_route(edit, dg_input(node, INPUT), dg_input(node, INDICES), weights->type.dims[0]);
    dg_value *product = dg_edit_routed_product(edit, &routed, routed.rows, weights,
                                               dg_attr_int(node, "transB"), dg_input(node, BIAS));

    return dg_edit_unroute(edit, &routed, product);
}

const dg_op_def dg_op_onnx_grouped_matmul = {
    .name = "GroupedMatMul",
    .summary = "Multiplies each row by each of the matrices that its indices select",
    .since_opset = 29,
    .inputs = DG_PORTS({"input", DG_TYPES_AS_FLOAT32, 'T'}, {"weights", DG_TYPES_AS_FLOAT32, 'T'},
                       {"group_indices", DG_TYPES_INDEX},
                       {"bias", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL}),
    .outputs = DG_PORTS({"output", DG_TYPES_AS_FLOAT32}),
    .attrs = DG_ATTRS({DG_INT("transB", 0)}),
    .infer = grouped_infer,
    .expand = expand_grouped,
};
