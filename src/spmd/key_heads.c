#include "spmd/key_heads.h"

#include "graph/model.h"
#include "graph/transaction.h"
#include "ops/attention/paged_attention.h"
#include "passes/common.h"
#include "passes/splice.h"

/* Where the heads are no blocks of a weight's columns, every rank computes all, and picks its own.
 */
static dg_value *pick_heads(dg_edit *edit, const dg_splice *heads)
{
    int64_t size = heads->first->type.dims[1] / heads->units, count = heads->units * heads->repeats;
    int64_t *picks = dg_arena_alloc(&edit->graph->model->arena, (size_t)count, sizeof *picks);

    if (!dg_edit_require_memory(edit, picks))
        return NULL;
    for (int64_t i = 0; i < count; i++)
        picks[i] = i / heads->repeats;

    dg_node_spec gather = {&dg_op_gather, .attrs = {DG_INT("axis", 1)}};
    gather.in[0] = dg_edit_with_list(edit, &dg_op_reshape, heads->first,
                                     (const int64_t[]){0, heads->units, size}, 3);
    gather.in[1] = dg_edit_tensor(edit, &(dg_type){DG_INT64, 1, {count}}, picks);
    return dg_edit_with_list(edit, &dg_op_reshape, dg_edit_add(edit, &gather),
                             (const int64_t[]){0, count * size}, 2);
}

static void repeat_input(dg_edit *edit, dg_node *attention, int input, int64_t repeats)
{
    dg_value *old = attention->inputs[input].value;
    int64_t kv_heads = dg_attr_int(attention, "kv_heads");
    dg_splice heads = {old, .axis = 1, .units = kv_heads, .count = kv_heads, .repeats = repeats};
    bool is_in_weights = dg_has_one_use(old) && dg_can_splice(edit, &heads);

    dg_edit_set_input(edit, attention, input,
                      (is_in_weights ? dg_edit_splice : pick_heads)(edit, &heads));
    dg_edit_prune(edit, old->producer);
}

int dg_key_head_parts(const dg_mesh *mesh, const dg_graph *graph)
{
    int axis = dg_tensor_parallel_axis(mesh, graph);
    return axis >= 0 && graph->model->language ? mesh->sizes[axis] : 1;
}

dg_status dg_repeat_key_heads(dg_graph *graph, int parts, dg_error *err)
{
    if (parts == 1)
        return DG_OK;

    dg_edit edit = dg_edit_begin(graph, err);
    for (dg_node *node = graph->first; node && edit.status == DG_OK; node = node->next) {
        if (node->op != &dg_op_paged_attention || dg_attr_int(node, "heads") % parts != 0)
            continue;
        int64_t kv_heads = dg_attr_int(node, "kv_heads");
        int64_t repeats = parts / dg_gcd(parts, kv_heads);
        if (repeats == 1)
            continue;

        edit.cursor = node;
        repeat_input(&edit, node, DG_PAGED_KEY, repeats);
        repeat_input(&edit, node, DG_PAGED_VALUE, repeats);
        dg_edit_set_attr(&edit, node, (dg_attr)DG_INT("kv_heads", kv_heads * repeats));
        /* This is not rolled back: the graph is of no use after a failure. */
        dg_input(node, DG_PAGED_CACHE)->type.dims[1] = kv_heads * repeats;
        node->outputs[DG_PAGED_NEXT_CACHE]->type = dg_input(node, DG_PAGED_CACHE)->type;
    }
    return dg_edit_commit_and_infer(&edit);
}
