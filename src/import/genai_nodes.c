#include "import/genai_nodes.h"

#include "ops/sharding.h"

static bool is_one_of(const dg_op_def *op, const dg_op_def *const *list)
{
    while (*list && *list != op)
        list++;
    return *list;
}

bool dg_keeps_tokens_apart(const dg_node *node, bool first_varies, bool second_varies)
{
    static const dg_op_def *const always[] = {&dg_op_cast, &dg_op_identity, &dg_op_reshape,
                                              &dg_op_microsoft_rotary_embedding, NULL};
    static const dg_op_def *const with_weights[] = {&dg_op_matmul, &dg_op_matmul_nbits, NULL};
    static const dg_op_def *const with_tables[] = {&dg_op_gather, &dg_op_gather_block_quantized,
                                                   NULL};
    static const dg_op_def *const along_axis[] = {&dg_op_rms_normalization,
                                                  &dg_op_layer_normalization,
                                                  &dg_op_softmax,
                                                  &dg_op_split,
                                                  &dg_op_concat,
                                                  &dg_op_top_k,
                                                  &dg_op_gather_elements,
                                                  NULL};
    const dg_op_def *op = node->op;

    if (node->part_of == &dg_op_moe || node->part_of == &dg_op_qmoe)
        return true;
    if (is_one_of(op, with_weights))
        return !second_varies;
    if (is_one_of(op, with_tables))
        return !first_varies;
    if (is_one_of(op, along_axis)) {
        int rank = dg_input(node, 0)->type.rank;
        return dg_wrap_axis(dg_attr_int(node, "axis"), rank) == rank - 1;
    }
    return op->sharding == &dg_elementwise_sharding || is_one_of(op, always);
}

bool dg_keeps_last_token(const dg_node *node)
{
    double index;

    if (node->op == &dg_op_unsqueeze)
        return dg_produced_by(dg_input(node, 0), &dg_op_gather) &&
               dg_keeps_last_token(dg_input(node, 0)->producer);
    return node->op == &dg_op_gather && dg_attr_int(node, "axis") == 1 &&
           dg_value_scalar(dg_input(node, 1), &index) && index == -1;
}

int64_t dg_rope_switch_of(const dg_node *node)
{
    const dg_value *condition = node->op == &dg_op_if ? dg_input(node, 0) : NULL;
    double length;

    if (!condition || !dg_produced_by(condition, &dg_op_greater) ||
        !dg_value_scalar(dg_input(condition->producer, 1), &length))
        return 0;
    return length >= 1 && length <= INT32_MAX ? (int64_t)length : 0;
}
