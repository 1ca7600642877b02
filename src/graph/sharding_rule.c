#include "graph/sharding_rule.h"

#include <string.h>

static dg_operand_role role_of_input(const dg_sharding_def *def, int input)
{
    unsigned bit = def && input < DG_MAX_PORTS ? DG_INPUT_BIT(input) : 0;

    if (bit && def->parameters & bit)
        return DG_OPERAND_PARAMETER;
    return bit && def->type_only & bit ? DG_OPERAND_TYPE_ONLY : DG_OPERAND_DATA;
}

static dg_rule_operand whole_operand(const dg_value *value, dg_operand_role role)
{
    if (!value)
        return (dg_rule_operand){DG_OPERAND_ABSENT};

    dg_rule_operand operand = {role, &value->type, (int)dg_max(value->type.rank, 0)};
    memset(operand.letters, DG_WHOLE, (size_t)operand.rank);
    return operand;
}

static bool ranks_are_known(const dg_sharding_rule *rule)
{
    for (int i = 0; i < dg_count_operands(rule->node); i++) {
        if (rule->in[i].role == DG_OPERAND_DATA && rule->in[i].type->rank == DG_RANK_UNKNOWN)
            return false;
    }
    return true;
}

static void pin_what_cannot_be_cut(dg_sharding_rule *rule)
{
    bool reaches_output[DG_N_FACTORS] = {0};

    for (int i = 0; i < dg_count_operands(rule->node); i++) {
        const dg_rule_operand *operand = &rule->in[i];
        for (int axis = 0; axis < operand->rank; axis++) {
            if (operand->letters[axis] == DG_WHOLE)
                continue;
            int factor = dg_factor_index(operand->letters[axis]);
            reaches_output[factor] |= operand >= rule->out;
            rule->factors[factor].is_pinned |= operand->type->dims[axis] == DG_DIM_UNKNOWN ||
                                               operand->type->format != DG_FORMAT_ND;
        }
    }
    for (int i = 0; i < DG_N_FACTORS; i++) {
        dg_factor *factor = &rule->factors[i];
        factor->is_pinned |= !reaches_output[i] && !factor->is_reduced;
        factor->is_reduced &= !factor->is_pinned;
    }
}

bool dg_sharding_rule_of(const dg_node *node, dg_rule_scope scope, dg_arena *arena,
                         dg_sharding_rule *rule)
{
    const dg_sharding_def *def = node->op->sharding;

    *rule = (dg_sharding_rule){node, scope};
    rule->in = dg_arena_alloc(arena, (size_t)dg_count_operands(rule->node), sizeof *rule->in);
    if (!rule->in)
        return false;
    rule->out = rule->in + node->n_inputs;
    for (int i = 0; i < node->n_inputs; i++)
        rule->in[i] = whole_operand(dg_input(node, i), role_of_input(def, i));
    for (int i = 0; i < node->n_outputs; i++)
        rule->out[i] = whole_operand(node->outputs[i], DG_OPERAND_DATA);

    rule->is_fallback = !def || !ranks_are_known(rule);
    if (!rule->is_fallback)
        def->build(rule);
    pin_what_cannot_be_cut(rule);
    return true;
}

const char *dg_why_no_sharding(const dg_op_def *op)
{
    if (op->sharding || op->why_no_sharding)
        return op->why_no_sharding;
    if (op->expand || op->decompose)
        return "it is sharded as the operators that it stands for";
    return dg_same_name(dg_op_domain(op), DG_DOMAIN_CPU) ? "lowering makes it after sharding"
                                                         : NULL;
}

dg_text dg_fallback_text(const dg_sharding_rule *rule)
{
    const dg_op_def *op = rule->node->op;
    const char *reason = dg_why_no_sharding(op);
    dg_text text = {0};

    dg_text_append(&text, op->sharding ? "has an operand of unknown rank" : "has no rule");
    if (reason)
        dg_text_append(&text, ", since %s", reason);
    return text;
}

const char *dg_partial_kind_name(dg_partial_kind kind)
{
    static const char *const names[] = {"none", "sum", "max", "min", "prod"};
    return names[kind];
}

static void append_operands(dg_text *text, const dg_rule_operand *operands, int count)
{
    const char *separator = "";

    for (const dg_rule_operand *operand = operands; operand < operands + count; operand++) {
        if (operand->role != DG_OPERAND_DATA)
            continue;
        dg_text_append(text, "%s", separator);
        separator = ",";
        for (int axis = 0; axis < operand->rank; axis++) {
            if (operand->inner[axis][0])
                dg_text_append(text, "(%c%s)", operand->letters[axis], operand->inner[axis]);
            else
                dg_text_append(text, "%c", operand->letters[axis]);
        }
    }
}

dg_text dg_rule_notation(const dg_sharding_rule *rule)
{
    dg_text text = {0};
    bool reduces = false;

    append_operands(&text, rule->in, rule->node->n_inputs);
    dg_text_append(&text, " -> ");
    append_operands(&text, rule->out, rule->node->n_outputs);
    for (int i = 0; i < DG_N_FACTORS; i++) {
        if (!rule->factors[i].is_reduced)
            continue;
        if (reduces)
            dg_text_append(&text, ",%c", 'a' + i);
        else
            dg_text_append(&text, " %s(%c", dg_partial_kind_name(rule->reduction), 'a' + i);
        reduces = true;
    }
    if (reduces)
        dg_text_append(&text, ")");
    return text;
}

static void add_unless_it_matters(dg_name_list *names, const dg_sharding_def *def, const char *name)
{
    for (int i = 0; i < DG_MAX_ATTRS && def->depends_on[i]; i++) {
        if (strcmp(def->depends_on[i], name) == 0)
            return;
    }
    names->at[names->count++] = name;
}

dg_name_list dg_names_without_influence(const dg_op_def *op)
{
    dg_name_list names = {0};

    if (!op->sharding)
        return names;
    for (int i = 0; i < dg_count_ports(op->inputs); i++) {
        if (role_of_input(op->sharding, i) == DG_OPERAND_PARAMETER)
            add_unless_it_matters(&names, op->sharding, op->inputs[i].name);
    }
    for (int i = 0; i < op->attrs.count; i++)
        add_unless_it_matters(&names, op->sharding, op->attrs.at[i].fallback.name);
    return names;
}

dg_text dg_name_list_text(const dg_name_list *names)
{
    dg_text text = {0};

    for (int i = 0; i < names->count; i++)
        dg_text_append(&text, "%s%s", i ? ", " : "", names->at[i]);
    return text;
}

dg_text dg_rule_log(const dg_sharding_rule *rule)
{
    const dg_op_def *op = rule->node->op;
    dg_name_list names = dg_names_without_influence(op);
    dg_dim axes[DG_MAX_RANK];
    int n_axes = 0;
    dg_text text = {0};

    for (int axis = 0; axis < DG_MAX_RANK; axis++) {
        if (rule->own_axes & 1U << axis)
            axes[n_axes++] = axis;
    }
    dg_text_append(&text, "%s: %s", op->name, dg_rule_notation(rule).text);
    if (rule->is_fallback)
        dg_text_append(&text, "; all is whole: the operator %s", dg_fallback_text(rule).text);
    else if (op->sharding->own_axes)
        dg_text_append(&text, "; %s axes %s", op->sharding->own_axes,
                       dg_dims_text(NULL, axes, n_axes).text);
    if (names.count > 0)
        dg_text_append(&text, "; without influence: %s", dg_name_list_text(&names).text);
    return text;
}
