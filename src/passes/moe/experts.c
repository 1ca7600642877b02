#include "passes/moe/experts.h"

#include <string.h>

/* ---- Views ---- */

/* NULL unless the value is a view that may be bypassed. */
static dg_value *viewed_by(const dg_value *value)
{
    const dg_node *node = value->producer;

    if (!node || !(node->op->flags & DG_OP_VIEW) || value->port != 0 || dg_has_control_edges(node))
        return NULL;

    dg_value *source = dg_input(node, 0);
    bool is_alike =
        source->type.dtype == value->type.dtype && dg_formats_equal(&source->type, &value->type);
    return is_alike ? source : NULL;
}

dg_value *dg_behind_views(dg_value *value)
{
    for (dg_value *source = viewed_by(value); source; source = viewed_by(value))
        value = source;
    return value;
}

bool dg_has_fixed_rows(const dg_type *type)
{
    for (int axis = 1; axis < type->rank; axis++) {
        if (!dg_dim_is_number(type->dims[axis]) || type->dims[axis] == 0)
            return false;
    }
    return type->rank >= 1;
}

dg_value *dg_edit_as_rows(dg_edit *edit, dg_value *value, const dg_dim *row, int row_rank)
{
    int64_t shape[DG_MAX_RANK] = {-1};
    size_t row_bytes = (size_t)row_rank * sizeof *row;

    if (!value)
        return NULL;
    for (dg_value *view = value; view; view = viewed_by(view)) {
        if (view->type.rank == row_rank + 1 && memcmp(view->type.dims + 1, row, row_bytes) == 0)
            return view;
    }
    memcpy(shape + 1, row, row_bytes);
    dg_value *target = dg_edit_int64s(edit, shape, row_rank + 1);
    return dg_edit_add(edit, &(dg_node_spec){&dg_op_reshape, {dg_behind_views(value), target}});
}

dg_node *dg_undone_routing(const dg_value *value)
{
    if (!dg_produced_by(value, &dg_op_gather) || dg_has_control_edges(value->producer))
        return NULL;

    const dg_type *sorted = &dg_input(value->producer, 0)->type;
    const dg_value *index = dg_input(value->producer, 1);
    bool undoes = dg_produced_by(index, &dg_op_moe_init_routing_v3) &&
                  index->port == DG_ROUTED_INDEX &&
                  dg_attr_int(index->producer, "row_idx_type") == 0 && sorted->rank == 2 &&
                  dg_wrap_axis(dg_attr_int(value->producer, "axis"), 2) == 0 &&
                  dg_dims_provably_equal(sorted->dims[0], index->type.dims[0]);
    return undoes ? index->producer : NULL;
}

/* ---- The grouped products ---- */

dg_dim dg_depth_of_product(const dg_node *product)
{
    return dg_input(product, 1)->type.dims[dg_attr_int(product, "transpose_weight") ? 2 : 1];
}

dg_node_spec dg_grouped_linear_spec(const dg_node *product)
{
    int list = dg_grouped_port(product->op, DG_ROLE_GROUP_LIST);
    dg_node_spec spec = {
        .op = &dg_op_grouped_linear,
        .in = {dg_input(product, 0), dg_input(product, 1),
               dg_input(product, list), [DG_GROUPED_BIAS] = dg_input(product, 2)},
        .attrs = {*dg_get_attr(product, "transpose_weight"),
                  *dg_get_attr(product, "group_list_type")},
        .name = product->name,
    };

    if (product->op == &dg_op_grouped_linear)
        spec = dg_spec_of(product);
    spec.marks[DG_GROUPED_B] = product->inputs[1].mark; /* which experts it has */
    spec.marks[DG_GROUPED_LIST] = product->inputs[list].mark;
    return spec;
}

static bool require_plain(dg_match *match, const dg_node *product)
{
    const dg_type *weight = &dg_input(product, 1)->type;

    if (dg_input(product, 2))
        return dg_refuse(match, "node \"%s\" has a bias", product->name);
    if (!dg_dtype_in(weight->dtype, DG_TYPES_FLOAT) || weight->format != DG_FORMAT_ND ||
        !dg_type_is_static(weight) || dg_type_count(weight) == 0)
        return dg_refuse(match, "node \"%s\" has a weight of type %s", product->name,
                         dg_type_text(dg_match_symbols(match), weight).text);
    if (dg_attr_int(product, "group_list_type") != 1)
        return dg_refuse(match, "node \"%s\" has group_list_type %" PRId64 ", not 1", product->name,
                         dg_attr_int(product, "group_list_type"));
    return true;
}

static bool products_are_plain(dg_match *match)
{
    for (int i = 0; dg_match_node(match, i); i++) {
        const dg_node *node = dg_match_node(match, i);
        if (node->op == &dg_op_grouped_matmul && !require_plain(match, node))
            return false;
    }
    return true;
}

const dg_guard dg_guard_plain_products = {
    "plain-products", products_are_plain,
    "Each GroupedMatmul has a float weight of fixed shape in format ND, no bias, and a "
    "group list of sizes."};

/* ---- Gate and up ---- */

static bool is_column_axis(dg_dim axis)
{
    return axis == 1 || axis == -1;
}

bool dg_cuts_columns(const dg_node *node)
{
    if (node->op == &dg_op_split)
        return is_column_axis(dg_attr_int(node, "axis"));
    return is_column_axis(dg_only_int(dg_input(node, 3), DG_DIM_UNKNOWN));
}

/* Where a Slice, or one of a Split's first two parts, starts; unknown unless it is a run of
 * columns. */
static dg_dim first_column(const dg_value *part)
{
    const dg_node *node = part->producer;

    if (part->type.rank != 2 || !dg_cuts_columns(node) || dg_only_int(dg_input(node, 4), 1) != 1)
        return DG_DIM_UNKNOWN;
    if (node->op == &dg_op_slice)
        return dg_only_int(dg_input(node, 1), DG_DIM_UNKNOWN);
    return part->port == 0 ? 0 : node->outputs[0]->type.dims[1];
}

static bool require_half(dg_match *match, const char *name, int half)
{
    const dg_value *part = dg_bound(match, name);
    dg_dim columns = dg_bound_type(match, "both")->dims[1], first = first_column(part);
    dg_symbols *symbols = dg_match_symbols(match);

    if (columns % 2 == 0 && first == half * (columns / 2) && part->type.dims[1] == columns / 2)
        return true;
    return dg_refuse(match,
                     "%s has shape %s and starts at column %s, so it is not the %s half of %s",
                     name, dg_bound_shape_text(match, name).text, dg_dim_text(symbols, first).text,
                     half == 0 ? "first" : "second", dg_bound_shape_text(match, "both").text);
}

static bool gate_comes_first(dg_match *match)
{
    return require_half(match, "gate", 0) && require_half(match, "up", 1);
}

const dg_guard dg_guard_gate_then_up = {
    "halves", gate_comes_first,
    "`gate` is the first half of the columns, and `up` is the second half."};

/* ---- The weighted sum ---- */

static bool sums_each_token(dg_match *match)
{
    const dg_node *routing = dg_undone_routing(dg_bound(match, "rows"));
    const dg_type *per_token = dg_bound_type(match, "per_token");

    if (routing != dg_bound_node(match, "counts") ||
        dg_attr_int(routing, "expert_tokens_num_type") != 1)
        return dg_refuse(match, "the Gather does not undo the sort that gave the groups' sizes");
    if (per_token->rank != 3 || !dg_has_fixed_rows(per_token) ||
        per_token->dims[2] != dg_bound_type(match, "rows")->dims[1])
        return dg_refuse(match, "the rows go from %s to %s, not to [tokens, k, columns]",
                         dg_bound_shape_text(match, "rows").text,
                         dg_bound_shape_text(match, "per_token").text);

    if (dg_bound_node(match, "wide") && !dg_require_dtype(match, "wide", DG_TYPE(DG_FLOAT32)))
        return false;

    dg_type one_per_row = *per_token;
    one_per_row.dims[2] = 1;
    if (!dg_shapes_provably_equal(dg_bound_type(match, "factors"), &one_per_row))
        return dg_refuse(match, "the factors have shape %s, not %s",
                         dg_bound_shape_text(match, "factors").text,
                         dg_shape_text(dg_match_symbols(match), &one_per_row).text);

    dg_dim axis = dg_only_int(dg_bound(match, "axes"), DG_DIM_UNKNOWN);
    if ((axis != 1 && axis != -2) || dg_attr_int(dg_bound_node(match, "y"), "keepdims"))
        return dg_refuse(match, "the sum goes from %s to %s, but should drop axis 1 alone",
                         dg_bound_shape_text(match, "weighted").text,
                         dg_bound_shape_text(match, "y").text);
    return true;
}

const dg_guard dg_guard_sum_per_token = {
    "sum-per-token", sums_each_token,
    "The Gather undoes the sort, any Cast gives float32, each row has one routing weight, and the "
    "sum removes the axis of a token's experts."};
