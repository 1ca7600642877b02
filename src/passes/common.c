#include "passes/common.h"

#include <assert.h>
#include <math.h>
#include <string.h>

/* ---- Guards ---- */

const dg_type *dg_bound_type(const dg_match *match, const char *name)
{
    return &dg_bound(match, name)->type;
}

dg_text dg_bound_shape_text(const dg_match *match, const char *name)
{
    return dg_shape_text(dg_match_symbols(match), dg_bound_type(match, name));
}

static bool require_dtype(dg_match *match, const char *name, dg_dtype dtype, dg_dtype_set dtypes)
{
    if (dg_dtype_in(dtype, dtypes))
        return true;
    return dg_refuse(match, "%s is %s, not %s", name, dg_dtype_name(dtype),
                     dg_dtype_set_text(dtypes).text);
}

bool dg_require_dtype(dg_match *match, const char *name, dg_dtype_set dtypes)
{
    return require_dtype(match, name, dg_bound_type(match, name)->dtype, dtypes);
}

bool dg_require_movable(dg_match *match, const dg_node *node, int input, const dg_node *place)
{
    const dg_value *value = dg_input(node, input);

    if (dg_has_control_edges(node))
        return dg_refuse(match, "a control edge orders node \"%s\"", node->name);
    if (value && value->producer && value->producer->position >= place->position)
        return dg_refuse(match, "\"%s\" comes from node \"%s\", which may depend on node \"%s\"",
                         value->name, value->producer->name, place->name);
    return true;
}

static bool result_is_float32(dg_match *match)
{
    const dg_value *result = dg_output(dg_match_root(match), 0);
    return require_dtype(match, "the result", result->type.dtype, DG_TYPE(DG_FLOAT32));
}

const dg_guard dg_guard_float32 = {"float32", result_is_float32, "The result is float32."};

static bool root_is_sole_reader(dg_match *match)
{
    const dg_value *absorbed = dg_output(dg_match_node(match, 1), 0);

    if (!dg_guard_private.holds(match))
        return false;
    if (!dg_has_one_use(absorbed))
        return dg_refuse(match, "\"%s\" is both of the node's operands", absorbed->name);
    return true;
}

const dg_guard dg_guard_sole_reader = {"sole-reader", root_is_sole_reader,
                                       "The last node reads the previous node's result exactly "
                                       "once, and nothing else reads that result."};

static bool source_rank_is_known(dg_match *match)
{
    const dg_value *x = dg_bound(match, "x");

    return x->type.rank != DG_RANK_UNKNOWN ||
           dg_refuse(match, "the rank of \"%s\" is not known", x->name);
}

const dg_guard dg_guard_known_rank = {"known-rank", source_rank_is_known, "x's rank is known."};

bool dg_require_scalar(dg_match *match, const char *name, const char *other)
{
    int rank = dg_bound_type(match, name)->rank;
    double scalar;

    if (!dg_value_scalar(dg_bound(match, name), &scalar))
        return dg_refuse(match, "%s has shape %s, not one element", name,
                         dg_bound_shape_text(match, name).text);
    if (rank > 0 && rank > dg_bound_type(match, other)->rank)
        return dg_refuse(match, "%s has rank %d, which may add axes to the shape %s", name, rank,
                         dg_bound_shape_text(match, other).text);
    return true;
}

bool dg_spans_last_axes(const dg_type *type, const dg_type *like, int axis)
{
    int missing = like->rank - type->rank;

    if (type->rank == DG_RANK_UNKNOWN || missing < 0 || missing > axis)
        return false;
    for (int i = missing; i < like->rank; i++) {
        if (!dg_dims_provably_equal(type->dims[i - missing], i < axis ? 1 : like->dims[i]))
            return false;
    }
    return true;
}

dg_dim dg_only_int(const dg_value *list, dg_dim if_left_out)
{
    if (!list)
        return if_left_out;
    return list->ints.known && list->ints.count == 1 ? list->ints.at[0] : DG_DIM_UNKNOWN;
}

/* ---- Steps that a fused operator absorbs ---- */

double dg_scale_factor(const dg_node *scaling, const dg_value *constant)
{
    double operand = NAN;

    dg_value_scalar(constant, &operand);
    return scaling->op == &dg_op_div ? 1 / operand : operand;
}

bool dg_require_normal_scale(dg_match *match, double scale)
{
    if (!isnormal((float)scale))
        return dg_refuse(match, "the scale would be %g, which is not a normal float32", scale);
    return true;
}

/* ---- Permutations ---- */

dg_perm dg_perm_identity(int rank)
{
    dg_perm perm = {.rank = rank};
    for (int axis = 0; axis < rank; axis++)
        perm.at[axis] = axis;
    return perm;
}

dg_perm dg_perm_of_transpose(const dg_node *transpose)
{
    const dg_attr *attr = dg_find_attr(transpose, "perm");
    dg_perm perm = {.rank = dg_output(transpose, 0)->type.rank};

    for (int axis = 0; axis < perm.rank; axis++)
        perm.at[axis] = attr ? attr->ints[axis] : perm.rank - 1 - axis;
    return perm;
}

dg_perm dg_perm_of_attr(const dg_node *node, const char *name)
{
    const dg_attr *attr = dg_find_attr(node, name);
    dg_perm perm = dg_perm_identity(attr ? attr->count : dg_output(node, 0)->type.rank);

    for (int axis = 0; attr && axis < perm.rank; axis++)
        perm.at[axis] = attr->ints[axis];
    return perm;
}

dg_perm dg_perm_compose(const dg_perm *first, const dg_perm *second)
{
    dg_perm both = {.rank = second->rank};
    for (int axis = 0; axis < both.rank; axis++)
        both.at[axis] = first->at[second->at[axis]];
    return both;
}

bool dg_perms_equal(const dg_perm *a, const dg_perm *b)
{
    return a->rank == b->rank && a->rank != DG_RANK_UNKNOWN &&
           memcmp(a->at, b->at, (size_t)a->rank * sizeof *a->at) == 0;
}

bool dg_require_swap_of_last_axes(dg_match *match, const char *name)
{
    dg_perm perm = dg_perm_of_transpose(dg_bound_node(match, name));
    dg_perm swap = dg_perm_identity(perm.rank);

    swap.at[perm.rank - 2] = perm.rank - 1;
    swap.at[perm.rank - 1] = perm.rank - 2;
    if (!dg_perms_equal(&perm, &swap))
        return dg_refuse(match, "perm is %s, not %s", dg_dims_text(NULL, perm.at, perm.rank).text,
                         dg_dims_text(NULL, swap.at, swap.rank).text);
    return true;
}

/* ---- Rewrites ---- */

dg_node_spec dg_spec_of(const dg_node *node)
{
    dg_node_spec spec = {.op = node->op, .name = node->name};

    assert(node->n_inputs <= DG_MAX_PORTS);
    for (int i = 0; i < node->n_inputs; i++)
        spec.in[i] = dg_input(node, i);
    for (int i = 0; i < node->n_attrs; i++)
        dg_spec_set_attr(&spec, node->attrs[i]);
    return spec;
}

void dg_spec_set_attr(dg_node_spec *spec, dg_attr attr)
{
    int slot = 0;

    while (spec->attrs[slot].name && strcmp(spec->attrs[slot].name, attr.name) != 0) {
        slot++;
        assert(slot < DG_MAX_ATTRS);
    }
    spec->attrs[slot] = attr;
}

void dg_replace_root(dg_edit *edit, const dg_match *match, const dg_node_spec *spec)
{
    dg_edit_replace(edit, dg_output(dg_match_root(match), 0), dg_edit_add(edit, spec));
}

void dg_absorb_transpose(dg_edit *edit, dg_node *node, int input, const char *perm_name)
{
    const dg_node *transpose = dg_input(node, input)->producer;
    dg_perm perm = dg_perm_of_transpose(transpose);

    if (dg_find_attr(node, perm_name)) {
        dg_perm second = dg_perm_of_attr(node, perm_name);
        perm = dg_perm_compose(&perm, &second);
    }
    dg_edit_set_input(edit, node, input, dg_input(transpose, 0));
    dg_edit_set_attr(edit, node, (dg_attr)DG_INTS(perm_name, perm.at, perm.rank));
}

dg_value *dg_edit_shape_ending_in(dg_edit *edit, dg_value *shape, int64_t end, const dg_dim *dims,
                                  int count)
{
    dg_value *first = dg_edit_add(
        edit,
        &(dg_node_spec){&dg_op_slice, {shape, dg_edit_int64(edit, 0), dg_edit_int64(edit, end)}});
    dg_value *last = dg_edit_int64s(edit, dims, count);

    return dg_edit_add(edit, &(dg_node_spec){&dg_op_concat, {first, last}, {DG_INT("axis", 0)}});
}

dg_value *dg_edit_to_nz(dg_edit *edit, dg_value *weight)
{
    dg_node_spec conversion = {
        .op = &dg_op_trans_data,
        .in = {weight},
        .attrs = {DG_STRING("src_format", "ND"), DG_STRING("dst_format", "FRACTAL_NZ")},
    };

    return dg_edit_add(edit, &conversion);
}

dg_status dg_edit_commit_and_infer(dg_edit *edit)
{
    dg_graph *graph = edit->graph;
    dg_error *err = edit->err;

    if (dg_edit_commit(edit) != DG_OK || dg_graph_sort(graph, DG_DATA_EDGES, err) != DG_OK)
        return err->status;
    return dg_graph_infer(graph, err);
}
