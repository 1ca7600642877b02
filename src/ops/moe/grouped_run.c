/* Executing a grouped operator: its product gets the data, the groups and the row index. */
#include "ops/moe/grouped.h"

#include "graph/model.h"
#include "ops/moe/routing.h"
#include "tensor/element.h"

/* ---- The group list ---- */

static bool splits_depth(const dg_grouped *product)
{
    return product->epilogue == DG_GROUPED_ACCUMULATE;
}

/* `first_row` is set, and is at most the size of the axis that is split. */
static dg_status read_group(const dg_run *run, const dg_grouped *product, dg_group_list_type type,
                            const int64_t *list, int64_t index, dg_group *group)
{
    int64_t total = splits_depth(product) ? product->k : product->m;
    int64_t value = type == DG_LIST_OF_PAIRS ? list[2 * index + 1] : list[index];
    int64_t origin = type == DG_LIST_OF_ENDS ? 0 : group->first_row; /* what `value` counts from */
    int64_t experts = dg_count_listed_experts(run->node, product);
    const char *meaning = type == DG_LIST_OF_ENDS ? "ends at" : "has size";

    group->expert = type == DG_LIST_OF_PAIRS ? list[2 * index] : index;
    if (group->expert < 0 || group->expert >= experts)
        return dg_run_fail(run, DG_ERR_VALUE,
                           "group_list[%" PRId64 "] names expert %" PRId64
                           ", but there are %" PRId64 " experts",
                           index, group->expert, experts);
    if (value < group->first_row - origin || value > total - origin)
        return dg_run_fail(run, DG_ERR_VALUE,
                           "group_list[%" PRId64 "] %s %" PRId64
                           ", but the group starts at %" PRId64 " and there are %" PRId64
                           " rows (group_list_type is %d)",
                           index, meaning, value, group->first_row, total, type);
    group->rows = origin + value - group->first_row;
    return DG_OK;
}

/* `group` counts the experts of all ranks. */
static void add_if_own(const dg_run *run, dg_group group, dg_group *groups, dg_grouped *product)
{
    group.expert -= dg_first_own_expert(run->node);
    if (group.rows > 0 && group.expert >= 0 && group.expert < product->experts)
        groups[product->n_groups++] = group;
}

/* Checks a group list, of the right shape, and gives the product its groups, in scratch memory. */
static dg_status read_groups(const dg_run *run, const dg_tensor *list, dg_group_list_type type,
                             dg_grouped *product)
{
    int64_t n_listed = dg_count_listed_experts(run->node, product);
    dg_group *groups = dg_run_scratch(run, (size_t)n_listed * sizeof *groups);
    int64_t next_row = 0;

    if (!groups)
        return run->err->status;
    product->groups = groups;
    product->n_groups = 0;
    for (int64_t index = 0; index < n_listed; index++) {
        dg_group group = {.first_row = next_row};
        if (read_group(run, product, type, list->data, index, &group) != DG_OK)
            return run->err->status;
        add_if_own(run, group, groups, product);
        next_row += group.rows;
    }
    return DG_OK;
}

/* ---- Data ---- */

static const dg_tensor *tensor_of(const dg_run *run, dg_grouped_role role)
{
    int port = dg_grouped_port(run->node->op, role);
    return port < 0 ? NULL : run->in[port];
}

static const void *data_of(const dg_run *run, dg_grouped_role role)
{
    const dg_tensor *tensor = tensor_of(run, role);
    return tensor ? tensor->data : NULL;
}

/* The entries of rows in no group are never read, so they may hold anything. */
static dg_status read_row_index(const dg_run *run, dg_grouped *product)
{
    const dg_tensor *given = tensor_of(run, DG_ROLE_ROW_INDEX);
    int64_t n_rows = dg_grouped_rows(product);
    int64_t *row_index = dg_run_scratch(run, (size_t)n_rows * sizeof *row_index);

    if (!row_index)
        return run->err->status;
    for (int64_t row = 0; row < n_rows; row++) {
        row_index[row] = dg_load_int(given->type.dtype, given->data, row);
        if (row_index[row] < 0 || row_index[row] >= product->combine.rows)
            return dg_run_fail(run, DG_ERR_VALUE,
                               "row_index[%" PRId64 "] is %" PRId64 ", but the output has %" PRId64
                               " rows",
                               row, row_index[row], product->combine.rows);
    }
    product->combine.row_index = row_index;
    return DG_OK;
}

/* From the tokens' choices: the groups, each row's token and, for a sum, its factor. */
static dg_status route(const dg_run *run, const dg_tensor *choices, dg_grouped *product)
{
    int64_t n_listed = dg_count_listed_experts(run->node, product);
    dg_group *groups = dg_run_scratch(run, (size_t)n_listed * sizeof *groups);
    int64_t *tokens = dg_run_scratch(run, (size_t)product->m * sizeof *tokens);
    dg_routing routing;

    if (!groups || !tokens || dg_sort_by_expert(run, choices, n_listed, &routing) != DG_OK)
        return run->err->status;
    product->groups = groups;
    for (int64_t expert = 0, start = 0; expert < n_listed; start = routing.ends[expert++])
        add_if_own(run, (dg_group){expert, start, routing.ends[expert] - start}, groups, product);
    for (int64_t row = 0; row < product->m; row++)
        tokens[row] = routing.order[row] / routing.k;
    if (product->epilogue != DG_GROUPED_COMBINE) {
        product->x_rows = tokens;
        return DG_OK;
    }

    float *factors = dg_run_scratch(run, (size_t)product->m * sizeof *factors);
    if (!factors)
        return run->err->status;
    for (int64_t row = 0; row < product->m; row++)
        factors[row] = product->combine.factors[routing.order[row]];
    product->combine.row_index = tokens;
    product->combine.factors = factors;
    return DG_OK;
}

static void point_at_data(const dg_run *run, dg_grouped *product)
{
    for (int role = 0; role < DG_FORM_ROLES; role++) {
        dg_matrices *array = dg_grouped_array_of(product, role);
        if (array && array->dtype != DG_UNDEFINED) {
            array->data = tensor_of(run, role)->data;
            if (tensor_of(run, role)->packed)
                dg_grouped_set_packed(array, tensor_of(run, role)->packed);
        }
    }
    product->y = run->out[0]->data;
    product->addend = data_of(run, DG_ROLE_ADDEND);
    product->combine.factors = data_of(run, DG_ROLE_FACTORS);
    product->combine.shared = data_of(run, DG_ROLE_SHARED);
    if (product->epilogue == DG_GROUPED_SWIGLU && product->swiglu.output != DG_SWIGLU_FLOAT)
        product->swiglu.y_scale = run->out[1]->data;
}

static dg_status prepare(const dg_run *run, dg_grouped *product)
{
    const dg_node *node = run->node;
    dg_operand in[DG_MAX_PORTS] = {0};

    for (int port = 0; port < node->n_inputs; port++) {
        if (run->in[port])
            in[port] = (dg_operand){.type = &run->in[port]->type, .tensor = run->in[port]};
    }
    if (dg_grouped_describe(&(dg_infer){node, NULL, in, NULL, run->err}, product) != DG_OK)
        return run->err->status;
    point_at_data(run, product);
    if (tensor_of(run, DG_ROLE_CHOICES))
        return route(run, tensor_of(run, DG_ROLE_CHOICES), product);

    dg_group_list_type list_type = (dg_group_list_type)dg_attr_int(node, "group_list_type");
    if (read_groups(run, tensor_of(run, DG_ROLE_GROUP_LIST), list_type, product) != DG_OK)
        return run->err->status;
    return product->epilogue == DG_GROUPED_COMBINE ? read_row_index(run, product) : DG_OK;
}

static dg_status execute(const dg_run *run, bool (*driver)(const dg_machine *, const dg_grouped *))
{
    dg_grouped product;

    if (prepare(run, &product) != DG_OK)
        return run->err->status;
    if (product.n == 0) /* only SwiGLU's scales are left, and they are zeros */
        product.n_groups = 0;
    if (product.n_groups == 0)
        dg_grouped_start_output(&product);
    else if (!driver(run->machine, &product))
        return dg_run_lacks_scratch(run);
    return DG_OK;
}

dg_status dg_grouped_op_reference(const dg_run *run)
{
    return execute(run, dg_grouped_reference);
}

dg_status dg_grouped_op_tuned(const dg_run *run)
{
    return execute(run, dg_grouped_run);
}

void dg_count_grouped(const dg_run *run, dg_work *work)
{
    dg_grouped product;

    if (prepare(run, &product) != DG_OK || product.experts == 0)
        return;

    double per_row =
        2 * (double)product.n * (double)(splits_depth(&product) ? product.m : product.k);
    for (int64_t i = 0; i < product.n_groups; i++)
        work->operations += per_row * (double)product.groups[i].rows;
    if (splits_depth(&product))
        return;

    int64_t idle_experts = dg_max(product.experts - product.n_groups, 0);
    double weight_bytes = (double)dg_type_bytes(&tensor_of(run, DG_ROLE_WEIGHT)->type);
    work->bytes -= weight_bytes * (double)idle_experts / (double)product.experts;
}

bool dg_grouped_weight_layout(const dg_node *node, int input, const dg_kernels *kernels,
                              dg_layout *layout)
{
    const dg_grouped_variant *variant = node->op->variant;
    dg_grouped_role role = variant->roles[input];
    dg_operand in[DG_MAX_PORTS] = {0};
    dg_grouped product;
    dg_error err;

    if (role != DG_ROLE_WEIGHT && role != DG_ROLE_WEIGHT_SCALE && role != DG_ROLE_OFFSET)
        return false;
    for (int port = 0; port < node->n_inputs; port++)
        in[port] = dg_operand_of(dg_input(node, port));
    const dg_infer infer = {node, node->graph->model->symbols, in, NULL, &err};
    /* Only N and K tell whether a float4 weight is K-paired. */
    if (dg_grouped_describe(&infer, &product) != DG_OK || !dg_dim_is_number(product.n) ||
        !dg_dim_is_number(product.k))
        return false;
    if (role == DG_ROLE_OFFSET && product.scaling != DG_SCALE_BLOCKS)
        return false;
    return dg_grouped_layout(kernels, &product,
                             role == DG_ROLE_WEIGHT ? DG_GROUPED_WEIGHT : DG_GROUPED_BLOCK_TERMS,
                             &dg_input(node, input)->type, layout);
}
