/* The sharding rules of the grouped products. The group list is whole on every rank, and so is the
 * axis that it splits. */
#include "ops/moe/grouped.h"

/* Gives the input, or NULL if the node lacks it. */
static dg_rule_operand *spell(dg_sharding_rule *rule, dg_grouped_role role, const char *letters)
{
    int port = dg_grouped_port(rule->node->op, role);

    if (port < 0 || !dg_input(rule->node, port))
        return NULL;
    dg_spell_axes(&rule->in[port], 0, letters);
    return &rule->in[port];
}

/* A scale with an axis of experts, and perhaps one of columns: its last that is not of extent 1. */
static void spell_channel_scale(dg_sharding_rule *rule, dg_rule_operand *scale, dg_dim n)
{
    for (int axis = scale->rank - 1; axis > 0; axis--) {
        dg_dim extent = scale->type->dims[axis];
        if (extent == 1 && n != 1)
            continue;
        scale->letters[axis] = 'n';
        if (!dg_dims_provably_equal(extent, n))
            dg_rule_pin(rule, 'n');
        return;
    }
}

static void spell_weights(dg_sharding_rule *rule, const dg_grouped *product)
{
    bool is_transposed = product->weight_order == DG_WEIGHT_NK;

    spell(rule, DG_ROLE_WEIGHT, is_transposed ? "enk" : "ekn");
    spell(rule, DG_ROLE_BIAS, "en");
    spell(rule, DG_ROLE_OFFSET, "e1n");
    if (product->weight_order == DG_WEIGHT_K_PAIRED)
        dg_rule_pin(rule, 'n');
    if (product->scaling == DG_SCALE_MX)
        spell(rule, DG_ROLE_WEIGHT_SCALE, is_transposed ? "en11" : "e1n1");
    else if (product->scaling != DG_SCALE_NONE)
        spell_channel_scale(rule, spell(rule, DG_ROLE_WEIGHT_SCALE, "e"), product->n);
}

/* Whether the result is the sum of those for the parts of k. A scale, or a row's weight, would
 * meet each part, and might overflow it. */
static bool is_linear_in_depth(const dg_grouped *product)
{
    return product->scaling == DG_SCALE_NONE && product->epilogue == DG_GROUPED_STORE;
}

static void describe_groups(dg_sharding_rule *rule, const dg_grouped *product)
{
    const dg_node *node = rule->node;

    rule->groups = (dg_expert_groups){
        .list = dg_input(node, dg_grouped_port(node->op, DG_ROLE_GROUP_LIST)),
        .list_type = dg_attr_int(node, "group_list_type"),
        .n_experts = product->experts,
        .letter = 'e',
        .weight_input = dg_grouped_port(node->op, DG_ROLE_WEIGHT),
        .row_inputs = DG_INPUT_BIT(dg_grouped_port(node->op, DG_ROLE_X)) |
                      DG_INPUT_BIT(dg_grouped_port(node->op, DG_ROLE_X_SCALE)),
        .keeps_rows = product->epilogue != DG_GROUPED_COMBINE,
    };
}

static void build_for_groups_of_rows(dg_sharding_rule *rule, const dg_grouped *product)
{
    describe_groups(rule, product);
    spell(rule, DG_ROLE_X, "tk");
    spell_weights(rule, product);
    if (product->epilogue != DG_GROUPED_SWIGLU) /* which pairs columns, and scales whole rows */
        dg_spell_axes(rule->out, 0, "1n");
    spell(rule, DG_ROLE_SHARED, "1n");
    if (rule->groups.keeps_rows)
        dg_rule_select(rule, 'e');
    else
        dg_rule_reduce(rule, 'e', DG_PARTIAL_SUM);
    if (is_linear_in_depth(product))
        dg_rule_reduce(rule, 'k', DG_PARTIAL_SUM);
}

/* The one size that a list repeats; else DG_DIM_UNKNOWN. */
static dg_dim repeated_size(const dg_value *list)
{
    if (dg_produced_by(list, &dg_op_expand))
        list = dg_input(list->producer, 0);

    const dg_tensor *data = dg_value_tensor(list);
    const dg_dim *sizes = list->ints.known ? list->ints.at : data ? data->data : NULL;
    int64_t count = sizes ? dg_type_count(&list->type) : 0;
    for (int64_t i = 1; i < count; i++) {
        if (sizes[i] != sizes[0])
            return DG_DIM_UNKNOWN;
    }
    return count > 0 ? sizes[0] : DG_DIM_UNKNOWN;
}

/* As where latent attention has a matrix for each head. No row is left over. */
static bool has_equal_groups(const dg_sharding_rule *rule, const dg_grouped *product)
{
    const dg_node *node = rule->node;
    const dg_model *model = node->graph->model;
    dg_dim size = repeated_size(dg_input(node, dg_grouped_port(node->op, DG_ROLE_GROUP_LIST)));

    return model->language && is_linear_in_depth(product) &&
           dg_attr_int(node, "group_list_type") == DG_LIST_OF_SIZES &&
           dg_dims_provably_equal(dg_dim_mul(model->symbols, product->experts, size), product->m);
}

/* It is a batched product, whose rows and list are cut with their matrices. */
static void build_for_equal_groups(dg_sharding_rule *rule, const dg_grouped *product)
{
    spell(rule, DG_ROLE_X, "e1");
    spell(rule, DG_ROLE_GROUP_LIST, "e")->role = DG_OPERAND_DATA;
    spell(rule, DG_ROLE_WEIGHT, "e11");
    spell(rule, DG_ROLE_BIAS, "e1");
    dg_spell_axes(rule->out, 0, "e1");
    dg_rule_factor(rule, 'e')->must_divide[0] = product->experts;
}

static bool has_m_first(const dg_node *node, dg_grouped_role role)
{
    return node->inputs[dg_grouped_port(node->op, role)].mark == DG_M_FIRST;
}

static void build_for_groups_of_depths(dg_sharding_rule *rule, const dg_grouped *product)
{
    spell(rule, DG_ROLE_X, has_m_first(rule->node, DG_ROLE_X) ? "mk" : "km");
    spell(rule, DG_ROLE_WEIGHT, "kn");
    spell(rule, DG_ROLE_ADDEND, "emn");
    dg_spell_axes(rule->out, 0, "emn");
    if (product->scaling == DG_SCALE_MX) {
        spell(rule, DG_ROLE_X_SCALE, has_m_first(rule->node, DG_ROLE_X_SCALE) ? "m11" : "1m1");
        spell(rule, DG_ROLE_WEIGHT_SCALE, "1n1");
        dg_rule_pin(rule, 'e'); /* where a group's scales lie depends on the number of its expert */
    } else {
        spell(rule, DG_ROLE_X_SCALE, "e");
        spell_channel_scale(rule, spell(rule, DG_ROLE_WEIGHT_SCALE, "e"), product->n);
    }
}

void dg_build_grouped_rule(dg_sharding_rule *rule)
{
    dg_operand in[DG_MAX_PORTS];
    dg_error err;
    dg_infer infer = dg_rule_inference(rule, in, &err);
    dg_grouped product;

    if (dg_grouped_describe(&infer, &product) != DG_OK)
        return;
    if (product.epilogue == DG_GROUPED_ACCUMULATE)
        build_for_groups_of_depths(rule, &product);
    else if (has_equal_groups(rule, &product))
        build_for_equal_groups(rule, &product);
    else
        build_for_groups_of_rows(rule, &product);
    if (!dg_dim_is_number(product.experts) || product.experts > INT32_MAX) /* a mark holds it */
        dg_rule_pin(rule, 'e');
}

/* ---- A block of the experts ---- */

/* A product that adds its rows to their tokens must be told how many of those the rank has. */
static void count_own_tokens(dg_local_node *local)
{
    int port = dg_grouped_port(local->node->op, DG_ROLE_OUTPUT_ROWS);

    if (port < 0 || local->out.dims[0] == local->global->outputs[0]->type.dims[0])
        return;
    dg_edit_set_attr(local->edit, local->node, (dg_attr)DG_INT("output_bs", 0));
    local->in[port] =
        dg_edit_binary(local->edit, &dg_op_squeeze, local->sizes(local, local->out.dims, 1), NULL);
    dg_edit_set_input(local->edit, local->node, port, local->in[port]);
}

void dg_localise_grouped(dg_local_node *local)
{
    const dg_op_def *op = local->node->op;
    int weight = dg_grouped_port(op, DG_ROLE_WEIGHT), addend = dg_grouped_port(op, DG_ROLE_ADDEND);
    int stack = addend >= 0 ? addend : weight; /* its first axis is the experts' */
    dg_part part = local->part_of(local, stack, 0);
    dg_dim experts = dg_input(local->global, stack)->type.dims[0];
    int shared = dg_grouped_port(op, DG_ROLE_SHARED), bias = dg_grouped_port(op, DG_ROLE_BIAS);

    if (shared >= 0)
        dg_add_input_once(local, shared);
    if (local->part_of(local, dg_grouped_port(op, DG_ROLE_X), 1).index > 0 && addend < 0 &&
        bias >= 0)
        dg_leave_out_addend(local, bias); /* the first part of k has it */
    count_own_tokens(local);
    if (part.count == 1 ||
        local->part_of(local, dg_grouped_port(op, DG_ROLE_GROUP_LIST), 0).count > 1)
        return;

    int64_t first = dg_min(part.index * dg_ceil_div(experts, part.count), experts);
    dg_edit_set_mark(local->edit, local->node, weight, (int)first);
    dg_edit_set_mark(local->edit, local->node, dg_grouped_port(op, DG_ROLE_GROUP_LIST),
                     (int)experts);
}

int64_t dg_first_own_expert(const dg_node *node)
{
    return node->inputs[dg_grouped_port(node->op, DG_ROLE_WEIGHT)].mark;
}

dg_dim dg_count_listed_experts(const dg_node *node, const dg_grouped *product)
{
    int port = dg_grouped_port(node->op, DG_ROLE_GROUP_LIST);
    int all = port < node->n_inputs ? node->inputs[port].mark : 0;

    return all > 0 ? all : product->experts;
}
