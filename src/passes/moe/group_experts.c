/* Exporters write a mixture of experts as a copy of one expert's matrix for each row, and a batch
 * of products with vectors. Each such product becomes a grouped one between a sort and an unsort.
 * The other rules move the unsort down, until the next product's sort cancels it. */
#include "passes/moe/experts.h"
#include "passes/passes.h"

enum { MOST_EXPERTS = 1024 };
enum { BIAS = 2, GROUP_LIST = 7 }; /* of GroupedMatmul's inputs */

/* ---- A product with gathered matrices ---- */

/* Otherwise x is the left operand, and a batch of rows. */
static bool x_is_column(const dg_match *match)
{
    return dg_input(dg_match_root(match), 0) == dg_bound(match, "matrices");
}

/* Whether the weights are [experts, N, K]. */
static bool weights_are_transposed(const dg_match *match)
{
    return x_is_column(match) != (dg_bound(match, "matrices") != dg_bound(match, "chosen"));
}

static dg_dim depth_of(const dg_match *match)
{
    return dg_bound_type(match, "weights")->dims[weights_are_transposed(match) ? 2 : 1];
}

/* Of a Gather or a GatherND. */
static bool picks_along_first_axis(const dg_node *gather)
{
    const dg_type *ids = &dg_input(gather, 1)->type;

    if (gather->op == &dg_op_gather)
        return dg_wrap_axis(dg_attr_int(gather, "axis"), dg_input(gather, 0)->type.rank) == 0;
    return dg_attr_int(gather, "batch_dims") == 0 && ids->dims[ids->rank - 1] == 1;
}

static bool picks_whole_matrices(dg_match *match)
{
    return dg_bound_type(match, "weights")->rank == 3 &&
           dg_bound_type(match, "chosen")->rank >= 3 &&
           picks_along_first_axis(dg_bound_node(match, "chosen"));
}

static bool weights_can_be_grouped(dg_match *match)
{
    const dg_type *weights = dg_bound_type(match, "weights");

    if (!dg_require_dtype(match, "weights", DG_TYPES_AS_FLOAT32))
        return false;
    if (!dg_type_is_static(weights) || dg_type_count(weights) == 0)
        return dg_refuse(match, "the weights have shape %s, which is empty or not fixed",
                         dg_bound_shape_text(match, "weights").text);
    if (weights->dims[0] > MOST_EXPERTS)
        return dg_refuse(match, "there are %" PRId64 " experts, above the limit of %d",
                         weights->dims[0], MOST_EXPERTS);
    return true;
}

static bool transpose_swaps_matrices(dg_match *match)
{
    return dg_bound(match, "matrices") == dg_bound(match, "chosen") ||
           dg_require_swap_of_last_axes(match, "matrices");
}

/* How many products along the last batch axis read the same vector of x; 0 if x is not a batch of
 * vectors that suits the matrices. */
static int64_t count_sharers(const dg_match *match)
{
    const dg_type *x = dg_bound_type(match, "x");
    dg_type wanted = *dg_bound_type(match, "matrices");
    int rank = wanted.rank;

    wanted.dims[rank - 2] = x_is_column(match) ? depth_of(match) : 1;
    wanted.dims[rank - 1] = x_is_column(match) ? 1 : depth_of(match);
    if (dg_shapes_provably_equal(x, &wanted))
        return 1;

    dg_dim sharers = wanted.dims[rank - 3];
    wanted.dims[rank - 3] = 1;
    return dg_dim_is_number(sharers) && dg_shapes_provably_equal(x, &wanted) ? sharers : 0;
}

static bool x_is_vectors(dg_match *match)
{
    if (count_sharers(match) == 0)
        return dg_refuse(match, "x has shape %s, which is not provably a vector for each of %s",
                         dg_bound_shape_text(match, "x").text,
                         dg_bound_shape_text(match, "matrices").text);
    if (!dg_has_fixed_rows(dg_bound_type(match, "y")))
        return dg_refuse(match, "the product has shape %s, where only the first dim may vary",
                         dg_bound_shape_text(match, "y").text);
    return true;
}

static const dg_guard whole_matrices = {
    NULL, picks_whole_matrices, "`weights` has rank 3, and `ids` indexes only its first axis."};
static const dg_guard groupable = {
    "weights", weights_can_be_grouped,
    "`weights` is float32, float16 or bfloat16, with a fixed shape and 1 to 1024 experts."};
static const dg_guard last_two_axes = {"last-two-axes", transpose_swaps_matrices,
                                       "A Transpose swaps the last two axes and moves no other."};
static const dg_guard vectors = {
    "vectors", x_is_vectors,
    "x has one vector per matrix, or one vector for all the matrices along the last batch axis. "
    "Only the first batch dimension may be dynamic."};

/* The rows that are multiplied: each row of `tokens`, `copies` times in turn. */
struct rows {
    dg_value *tokens;
    int64_t copies;
};

/* Looks through the Expand or Tile that repeats each token for its experts. */
static struct rows find_rows(const dg_match *match)
{
    struct rows rows = {dg_bound(match, "x"), count_sharers(match)};
    const dg_value *source = dg_behind_views(rows.tokens);
    bool repeats = dg_produced_by(source, &dg_op_expand) || dg_produced_by(source, &dg_op_tile);

    if (rows.copies > 1 || !repeats || dg_has_control_edges(source->producer) ||
        source->type.rank != 3 || !dg_has_fixed_rows(&source->type))
        return rows;

    dg_value *once = dg_input(source->producer, 0);
    dg_type wanted =
        dg_type_make(once->type.dtype, 3, (dg_dim[]){source->type.dims[0], 1, depth_of(match)});
    if (source->type.dims[2] == depth_of(match) && dg_shapes_provably_equal(&once->type, &wanted))
        return (struct rows){once, source->type.dims[1]};
    return rows;
}

/* Routing takes int32 from 0 up. Gathering the ids from 0, 1, 2... gives that, and treats a
 * negative id, or one out of range, just as gathering the weights did. */
static dg_value *add_choice(dg_edit *edit, const dg_match *match, int64_t experts)
{
    int32_t numbers[MOST_EXPERTS];
    dg_type type = dg_type_make(DG_INT32, 1, &experts);

    for (int i = 0; i < experts; i++)
        numbers[i] = i;
    dg_node_spec spec = {
        .op = &dg_op_gather,
        .in = {dg_edit_tensor(edit, &type, numbers), dg_behind_views(dg_bound(match, "ids"))},
        .name = dg_bound_node(match, "chosen")->name,
    };
    return dg_edit_add(edit, &spec);
}

/* Whether the routing is like the one that `route` would add for this Gather of a table that has an
 * entry for each expert, whatever its rows. */
static bool sorts_by_same_ids(const dg_node *routing, const dg_node *gather)
{
    const dg_value *choice = dg_behind_views(dg_input(routing, 1));

    if (!dg_produced_by(choice, &dg_op_gather) || routing->made_by != dg_pass_group_experts.name)
        return false;
    return dg_attr_int(routing, "expert_num") == dg_input(gather, 0)->type.dims[0] &&
           dg_input(choice->producer, 1) == dg_behind_views(dg_input(gather, 1));
}

/* Gate and up may be products of their own, which then share a sort. */
static dg_node *find_routing(const dg_match *match, struct rows rows)
{
    dg_node *node = dg_match_root(match);

    while (node && node->op != &dg_op_moe_init_routing_v3)
        node = node->previous;
    bool is_same = node && sorts_by_same_ids(node, dg_bound_node(match, "chosen")) &&
                   dg_behind_views(dg_input(node, 0)) == dg_behind_views(rows.tokens) &&
                   dg_input(node, 0)->type.dims[1] == depth_of(match) &&
                   dg_input(node, 1)->type.dims[1] == rows.copies;
    return is_same ? node : NULL;
}

static dg_node *route(dg_edit *edit, const dg_match *match, struct rows rows)
{
    int64_t experts = dg_bound_type(match, "weights")->dims[0];
    dg_dim depth = depth_of(match);
    dg_value *tokens = dg_edit_as_rows(edit, rows.tokens, &depth, 1);
    dg_value *choice = add_choice(edit, match, experts);

    return dg_edit_add_node(
        edit, &(dg_node_spec){
                  .op = &dg_op_moe_init_routing_v3,
                  .in = {tokens, dg_edit_as_rows(edit, choice, &rows.copies, 1)},
                  .attrs = {DG_INT("expert_num", experts), DG_INT("expert_tokens_num_type", 1),
                            DG_INT("expert_tokens_num_flag", 1)},
                  .n_outputs = 4,
              });
}

/* Gives the rows in the order of their experts, and the routing that says which that is. */
static dg_value *sort_rows(dg_edit *edit, const dg_match *match, dg_node **routing)
{
    struct rows rows = find_rows(match);
    const dg_value *source = dg_behind_views(rows.tokens);

    *routing = dg_undone_routing(source);
    if (*routing && rows.copies == 1 && source->type.dims[1] == depth_of(match) &&
        sorts_by_same_ids(*routing, dg_bound_node(match, "chosen")))
        return dg_input(source->producer, 0);

    *routing = find_routing(match, rows);
    if (!*routing)
        *routing = route(edit, match, rows);
    return dg_output(*routing, DG_ROUTED_ROWS);
}

static dg_value *unsort(dg_edit *edit, dg_value *sorted, dg_value *inverse)
{
    return dg_edit_add(edit, &(dg_node_spec){&dg_op_gather, {sorted, inverse}});
}

static void replace_root_with_rows(dg_edit *edit, const dg_match *match, dg_value *rows)
{
    dg_value *y = dg_bound(match, "y");
    dg_edit_replace(edit, y, dg_edit_as_rows(edit, rows, y->type.dims + 1, y->type.rank - 1));
}

static void group_product(dg_edit *edit, const dg_match *match)
{
    dg_node *routing;
    dg_value *sorted = sort_rows(edit, match, &routing);
    dg_node_spec product = {
        .op = &dg_op_grouped_matmul,
        .in = {sorted,
               dg_bound(match, "weights"), [GROUP_LIST] = dg_output(routing, DG_ROUTED_COUNTS)},
        .attrs = {DG_INT("split_item", 3), DG_INT("group_type", 0), DG_INT("group_list_type", 1),
                  DG_INT("transpose_weight", weights_are_transposed(match))},
    };

    replace_root_with_rows(
        edit, match,
        unsort(edit, dg_edit_add(edit, &product), dg_output(routing, DG_ROUTED_INDEX)));
}

/* ---- What follows the unsort ---- */

static bool rows_are_unsorted(dg_match *match)
{
    return dg_undone_routing(dg_bound(match, "rows"));
}

static bool result_has_fixed_rows(dg_match *match)
{
    return dg_has_fixed_rows(dg_bound_type(match, "y"));
}

static bool is_unsorted_alike(const dg_value *value, const dg_match *match)
{
    return dg_undone_routing(value) == dg_bound_node(match, "inverse");
}

/* If the root adds each row's own expert's bias to a product that has none: all the biases. */
static dg_value *find_biases(const dg_match *match)
{
    const dg_node *add = dg_match_root(match), *routing = dg_bound_node(match, "inverse");
    const dg_value *rows = dg_bound(match, "rows"), *sorted = dg_bound(match, "sorted");

    if (add->op != &dg_op_add || !dg_produced_by(sorted, &dg_op_grouped_matmul) ||
        sorted->producer->made_by != dg_pass_group_experts.name ||
        dg_input(sorted->producer, BIAS) ||
        dg_input(sorted->producer, GROUP_LIST)->producer != routing || !dg_has_one_use(sorted) ||
        !dg_has_one_use(rows) || dg_has_control_edges(sorted->producer))
        return NULL;

    const dg_value *picked = dg_input(add, dg_input(add, 0) == rows);
    const dg_node *gather = picked->producer;
    bool is_bias =
        (dg_produced_by(picked, &dg_op_gather) || dg_produced_by(picked, &dg_op_gather_nd)) &&
        !dg_has_control_edges(gather) && dg_input(gather, 0)->type.rank == 2 &&
        dg_shapes_provably_equal(&picked->type, &rows->type) && picks_along_first_axis(gather) &&
        sorts_by_same_ids(routing, gather);
    return is_bias ? dg_input(gather, 0) : NULL;
}

static bool treats_rows_alike(dg_match *match)
{
    const dg_node *node = dg_match_root(match);

    if (node->op == &dg_op_split || node->op == &dg_op_slice)
        return dg_cuts_columns(node);
    if (find_biases(match))
        return true;
    for (int i = 0; i < node->n_inputs; i++) {
        const dg_value *operand = dg_input(node, i);
        if (!operand || is_unsorted_alike(operand, match))
            continue;
        int rank = operand->type.rank;
        if (rank != 0 && rank != 1 && !(rank == 2 && operand->type.dims[0] == 1))
            return false;
    }
    return true;
}

static const dg_guard undoes_sort = {
    NULL, rows_are_unsorted, "The Gather puts the sorted rows back in their original order."};
static const dg_guard fixed_rows = {NULL, result_has_fixed_rows,
                                    "Only y's first dimension may be dynamic."};
static const dg_guard row_wise = {
    NULL, treats_rows_alike,
    "A Split or Slice divides only the columns. Any other operand is put back in order by the same "
    "Gather indices, is the same for all rows, or is the bias of each row's expert."};

static void view_rows_directly(dg_edit *edit, const dg_match *match)
{
    replace_root_with_rows(edit, match, dg_bound(match, "rows"));
}

static void work_on_sorted_rows(dg_edit *edit, const dg_match *match)
{
    const dg_node *node = dg_match_root(match);
    dg_value *biases = find_biases(match);
    dg_node_spec spec = dg_spec_of(biases ? dg_bound(match, "sorted")->producer : node);

    spec.n_outputs = node->n_outputs;
    if (biases)
        spec.in[BIAS] = dg_edit_widened(edit, biases);
    for (int i = 0; !biases && i < node->n_inputs; i++) {
        if (is_unsorted_alike(spec.in[i], match))
            spec.in[i] = dg_input(spec.in[i]->producer, 0);
    }

    const dg_node *moved = dg_edit_add_node(edit, &spec);
    for (int i = 0; i < node->n_outputs; i++) {
        if (node->outputs[i]->uses)
            dg_edit_replace(edit, node->outputs[i],
                            unsort(edit, dg_output(moved, i), dg_bound(match, "inverse")));
    }
}

#define UNSORT "inverse = MoeInitRoutingV3(_, _).1; rows = Gather(sorted, inverse);"

static const dg_rule rules[] = {
    {
        .name = "product",
        .pattern = "chosen = Gather|GatherND(weights, ids);"
                   "matrices = Transpose(chosen); matrices = chosen;"
                   "y = MatMul(matrices, x); y = MatMul(x, matrices)",
        .result = "sorted = MoeInitRoutingV3(x, ids); inverse = MoeInitRoutingV3(x, ids).1;"
                  "counts = MoeInitRoutingV3(x, ids).2;"
                  "product = GroupedMatmul(sorted, weights, _, _, _, _, _, counts);"
                  "rows = Gather(product, inverse); y = Reshape(rows, _)",
        .guards = {&whole_matrices, &groupable, &last_two_axes, &vectors,
                   &dg_guard_no_control_edges},
        .rewrite = group_product,
    },
    {
        .name = "view",
        .pattern = UNSORT
        "vectors = Reshape|Unsqueeze(rows, _); y = Squeeze|Reshape|Flatten(vectors, ...)",
        .result = "y = Reshape(rows, _); y = rows",
        .guards = {&undoes_sort, &fixed_rows, &dg_guard_no_control_edges},
        .rewrite = view_rows_directly,
    },
    {
        .name = "row-wise",
        .pattern = UNSORT "y = Split|Slice(rows, ...);"
                          "y = Sigmoid|Swish|Gelu|Relu|Tanh|Erf|Clip(rows, ...);"
                          "y = Add|Sub|Mul|Div|Pow(rows, _)",
        .result = "worked = Mul(sorted, _); y = Gather(worked, inverse)",
        .guards = {&undoes_sort, &row_wise, &dg_guard_no_control_edges},
        .rewrite = work_on_sorted_rows,
    },
};

const dg_pass dg_pass_group_experts = {
    .name = "group-experts",
    .summary = "Turns matmuls with gathered expert weights into routing and grouped matmuls",
    .details = "A mixture of experts that PyTorch exports copies a whole weight matrix for each "
               "token and each expert that the token chose. A grouped matmul reads each chosen "
               "matrix once, without a copy.",
    .changed = "MoeInitRoutingV3 sorts the rows by expert, GroupedMatmul multiplies them, and a "
               "Gather restores their order. A gathered bias is fused into its matmul. An "
               "activation between two matmuls works on the sorted rows, so each layer sorts only "
               "once. Tokens are no longer repeated for their experts beforehand.",
    .kept = "The weights are neither copied nor transposed. A negative expert id still counts from "
            "the end, and an id that is out of range is still an error.",
    .never = "Gathered matrices are not grouped if they multiply anything but vectors, or if they "
             "are float64 or integers.",
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};
