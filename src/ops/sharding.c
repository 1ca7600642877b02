#include "ops/sharding.h"

#include <string.h>

#include "graph/model.h"

unsigned dg_rule_attr_axis(const dg_sharding_rule *rule, const char *name)
{
    int rank = rule->in[0].rank;
    return rank > 0 ? 1U << dg_wrap_axis(dg_attr_int(rule->node, name), rank) : 0;
}

unsigned dg_rule_listed_axes(const dg_sharding_rule *rule, int input, int rank)
{
    const dg_ints *list = dg_operand_of(dg_input(rule->node, input)).ints;
    unsigned axes = 0;

    if (!dg_ints_are_numbers(list))
        return dg_axes_from(0, rank);
    for (int i = 0; i < list->count; i++) {
        if (list->at[i] < -rank || list->at[i] >= rank) /* a run will refuse it */
            return dg_axes_from(0, rank);
        axes |= 1U << dg_wrap_axis(list->at[i], rank);
    }
    return axes;
}

dg_infer dg_rule_inference(const dg_sharding_rule *rule, dg_operand in[DG_MAX_PORTS], dg_error *err)
{
    for (int i = 0; i < DG_MAX_PORTS; i++)
        in[i] = dg_operand_of(dg_input(rule->node, i));
    return (dg_infer){rule->node, rule->node->graph->model->symbols, in, .err = err};
}

dg_factor *dg_rule_factor(dg_sharding_rule *rule, char letter)
{
    return &rule->factors[dg_factor_index(letter)];
}

void dg_rule_pin(dg_sharding_rule *rule, char letter)
{
    if (letter != DG_WHOLE)
        dg_rule_factor(rule, letter)->is_pinned = true;
}

void dg_rule_keep_blocks(dg_sharding_rule *rule, char letter, dg_dim extent, int64_t block_size)
{
    dg_rule_factor(rule, letter)->counts = DG_COUNTS_BLOCKS;
    if (dg_dim_is_number(extent) && extent % block_size == 0)
        dg_rule_factor(rule, letter)->must_divide[0] = extent / block_size;
    else
        dg_rule_pin(rule, letter);
}

void dg_rule_reduce(dg_sharding_rule *rule, char letter, dg_partial_kind kind)
{
    dg_rule_factor(rule, letter)->is_reduced = true;
    rule->reduction = kind;
}

void dg_rule_select(dg_sharding_rule *rule, char letter)
{
    dg_rule_reduce(rule, letter, DG_PARTIAL_SUM);
    dg_rule_factor(rule, letter)->is_selected = true;
}

void dg_name_axes(dg_rule_operand *operand, unsigned whole)
{
    for (int axis = 0; axis < operand->rank; axis++)
        operand->letters[axis] = (char)(whole & 1U << axis ? DG_WHOLE : 'a' + axis);
}

void dg_spell_axes(dg_rule_operand *operand, int first, const char *letters)
{
    for (int axis = first; axis < operand->rank && *letters; axis++)
        operand->letters[axis] = *letters++;
}

static void spell_operands(dg_rule_operand *operands, int count, const char *letters)
{
    for (int i = 0, axis = 0; *letters && *letters != ' ' && i < count; letters++) {
        if (*letters == ',') {
            i++;
            axis = 0;
        } else if (axis < operands[i].rank) {
            operands[i].letters[axis++] = *letters;
        }
    }
}

void dg_rule_spell(dg_sharding_rule *rule, const char *notation)
{
    spell_operands(rule->in, rule->node->n_inputs, notation);
    spell_operands(rule->out, rule->node->n_outputs, strrchr(notation, ' ') + 1);
}

void dg_rule_pass_other_axes(dg_sharding_rule *rule, unsigned own)
{
    dg_rule_operand *x = &rule->in[0];

    rule->own_axes = own;
    dg_name_axes(x, 0);
    for (dg_rule_operand *y = rule->out; y < rule->out + rule->node->n_outputs; y++) {
        for (int axis = 0, next = 0; axis < x->rank && next < y->rank; axis++) {
            if (!(own & 1U << axis))
                y->letters[next++] = x->letters[axis];
            else if (y->rank >= x->rank)
                next++;
        }
    }
}

void dg_rule_broadcast(dg_sharding_rule *rule, dg_rule_operand *operand, int rank,
                       const dg_rule_operand *result, int result_rank)
{
    for (int axis = rank - 1; axis >= 0 && axis >= rank - result_rank; axis--) {
        int result_axis = axis + result_rank - rank;
        dg_dim extent = operand->type->dims[axis];
        if (extent == 1)
            continue;
        operand->letters[axis] = result->letters[result_axis];
        if (!dg_dims_provably_equal(extent, result->type->dims[result_axis]))
            dg_rule_pin(rule, result->letters[result_axis]);
    }
}

void dg_rule_broadcast_input(dg_sharding_rule *rule, int input)
{
    if (input < rule->node->n_inputs && rule->in[input].role == DG_OPERAND_DATA)
        dg_rule_broadcast(rule, &rule->in[input], rule->in[input].rank, rule->out, rule->out->rank);
}

unsigned dg_unit_axes(const dg_type *type)
{
    unsigned axes = 0;

    for (int axis = 0; axis < type->rank; axis++)
        axes |= (unsigned)(type->dims[axis] == 1) << axis;
    return axes;
}

bool dg_rule_knows_shape(const dg_sharding_rule *rule)
{
    const dg_ints *shape = &dg_input(rule->node, 1)->ints;
    bool is_known = shape->known;

    for (int i = 0; is_known && i < shape->count; i++)
        is_known = shape->at[i] != DG_DIM_UNKNOWN;
    return is_known || rule->scope == DG_ONE_NODE;
}

void dg_build_elementwise_rule(dg_sharding_rule *rule)
{
    for (int i = 0; i < rule->node->n_outputs; i++)
        dg_name_axes(&rule->out[i], dg_unit_axes(rule->out[i].type));
    for (int i = 0; i < rule->node->n_inputs; i++)
        dg_rule_broadcast_input(rule, i);
}

void dg_build_axis_rule(dg_sharding_rule *rule)
{
    dg_rule_pass_other_axes(rule, dg_rule_attr_axis(rule, "axis"));
}

void dg_build_whole_rule(dg_sharding_rule *rule)
{
    (void)rule;
}

void dg_localise_shape_operand(dg_local_node *local)
{
    if (dg_local_output_is_cut(local))
        local->in[1] = local->sizes(local, local->out.dims, local->out.rank);
}

void dg_localise_as_reshape(dg_local_node *local)
{
    if (!dg_local_output_is_cut(local))
        return;
    dg_value *shape = local->sizes(local, local->out.dims, local->out.rank);
    local->result = dg_edit_add(
        local->edit,
        &(dg_node_spec){&dg_op_reshape, {local->in[0], shape}, {DG_INT("allowzero", 1)}});
}

void dg_leave_out_addend(dg_local_node *local, int input)
{
    dg_value **addend = &local->in[input];

    if (!*addend)
        return;
    if ((*addend)->constant) {
        *addend = NULL;
        return;
    }
    /* It must stay in use: other ranks may count on this one's help in computing it. */
    dg_value *never = dg_edit_scalar(local->edit, DG_BOOL, false);
    dg_value *zero = dg_edit_scalar(local->edit, (*addend)->type.dtype, 0);
    *addend = dg_edit_add(local->edit, &(dg_node_spec){&dg_op_where, {never, *addend, zero}});
}

void dg_add_input_once(dg_local_node *local, int input)
{
    if (!local->is_first_of_partial)
        dg_leave_out_addend(local, input);
}

const dg_sharding_def dg_elementwise_sharding = {
    .summary = "ab,b -> ab. Shapes align on the right, and an axis of extent 1 is 1.",
    .build = dg_build_elementwise_rule,
    .is_light = true,
};

const dg_sharding_def dg_generator_sharding = {
    .summary = "-> 11. Every rank computes the whole result, and a consumer takes its own shard.",
    .build = dg_build_whole_rule,
    .parameters = ~0U,
};
