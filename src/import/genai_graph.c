/* GenAI's graph as a decoder graph. What the logits need is copied, with all the tokens of a step
 * as a batch of one. Each GroupQueryAttention becomes a PagedAttention, so nothing needs the
 * attention mask any more. Past the last of them, only the rows of `logit_rows` are computed. */
#include "graph/transaction.h"
#include "import/decoder_graph.h"
#include "import/genai.h"
#include "import/genai_nodes.h"
#include "ops/attention/paged_attention.h"

#include <math.h>
#include <stdlib.h>

/* The ports of GroupQueryAttention, and of ONNX Runtime's RotaryEmbedding. */
enum { QUERY, KEY, VALUE, PAST_KEY, COS = 7, SIN, POSITION_IDS, BIAS, SINKS, QUERY_LENGTHS = 16 };
enum { ROTARY_POSITIONS = 1, ROTARY_COS };

/* Of a value of the file's graph. */
struct state {
    bool is_needed;
    bool is_early; /* it is an attention's result, or leads to one */
    bool varies;   /* with the tokens */
    dg_value *copy, *wanted_rows;
    dg_value *positions; /* of a switched rope table: the int64 [tokens] rows to read */
};

struct conversion {
    struct state *states; /* by id */
    dg_edit edit;
    int n_layers;
    int64_t rope_switch;
    dg_dtype cache_dtype;
};

static struct state *state_of(const struct conversion *c, const dg_value *value)
{
    return &c->states[value->id];
}

static void refuse(struct conversion *c, const dg_node *node, const char *reason)
{
    if (c->edit.status == DG_OK)
        c->edit.status = dg_node_fail(c->edit.err, DG_ERR_UNSUPPORTED, node, "%s", reason);
}

static dg_value *add(struct conversion *c, const dg_op_def *op, dg_value *a, dg_value *b)
{
    return dg_edit_add(&c->edit, &(dg_node_spec){op, {a, b}});
}

static dg_value *as_batch(struct conversion *c, dg_value *rows)
{
    return add(c, &dg_op_unsqueeze, rows, dg_edit_int64(&c->edit, 0));
}

static dg_value *as_rows(struct conversion *c, dg_value *batch)
{
    dg_value *rows =
        dg_edit_add(&c->edit, &(dg_node_spec){&dg_op_flatten, {batch}, {DG_INT("axis", 2)}});
    return dg_edit_as_dtype(&c->edit, rows, DG_FLOAT32);
}

/* ---- What is needed ---- */

static bool is_attention(const dg_node *node)
{
    return node->op == &dg_op_group_query_attention;
}

/* False for the inputs in whose place the decoder graph has its own. */
static bool is_copied(const dg_node *node, int input)
{
    if (is_attention(node))
        return input <= VALUE || input == SINKS ||
               ((input == COS || input == SIN) && dg_attr_int(node, "do_rotary"));
    if (node->op == &dg_op_microsoft_rotary_embedding)
        return input != ROTARY_POSITIONS;
    return node->op != &dg_op_if;
}

/* Gives all outputs of a node one state. */
static void mark_needed(struct conversion *c, const dg_graph *file, const dg_value *logits)
{
    state_of(c, logits)->is_needed = true;
    for (const dg_node *node = file->last; node; node = node->previous) {
        struct state own = {.is_early = is_attention(node)};

        for (int i = 0; i < node->n_outputs; i++) {
            own.is_needed |= state_of(c, node->outputs[i])->is_needed;
            own.is_early |= state_of(c, node->outputs[i])->is_early;
        }
        for (int i = 0; i < node->n_outputs; i++)
            *state_of(c, node->outputs[i]) = own;
        for (int i = 0; own.is_needed && i < node->n_inputs; i++) {
            if (dg_input(node, i) && is_copied(node, i)) {
                state_of(c, dg_input(node, i))->is_needed = true;
                state_of(c, dg_input(node, i))->is_early |= own.is_early;
            }
        }
    }
}

/* ---- Values ---- */

static bool varies(const struct conversion *c, const dg_node *node, int input)
{
    return dg_input(node, input) && state_of(c, dg_input(node, input))->varies;
}

static dg_value *wanted_rows_of(struct conversion *c, const dg_node *reader, struct state *state)
{
    dg_node_spec gather = {&dg_op_gather,
                           {state->copy, dg_decoder_input(c->edit.graph, DG_DECODER_LOGIT_ROWS)},
                           {DG_INT("axis", 1)}};

    if (state->copy->type.rank != 3 || state->copy->type.dims[0] != 1)
        refuse(c, reader,
               "it reads earlier layers' results that are not [batch, sequence, hidden]");
    if (!state->wanted_rows)
        state->wanted_rows = dg_edit_add(&c->edit, &gather);
    return state->wanted_rows;
}

/* NULL if the input is left out. */
static dg_value *copy_of_input(struct conversion *c, const dg_node *node, int input)
{
    const dg_value *value = dg_input(node, input);
    if (!value || c->edit.status != DG_OK)
        return NULL;

    struct state *state = state_of(c, value);
    if (value->constant && !state->copy) {
        state->copy = dg_value_of_constant(c->edit.graph, value->name, value->constant);
        dg_edit_require_memory(&c->edit, state->copy);
    } else if (!state->copy) {
        c->edit.status =
            dg_node_fail(c->edit.err, DG_ERR_UNSUPPORTED, node,
                         "it reads \"%s\", which generation cannot supply", value->name);
    } else if (state->varies && state->is_early && !state_of(c, node->outputs[0])->is_early) {
        return wanted_rows_of(c, node, state);
    }
    return state->copy;
}

/* ---- Rope tables ---- */

static dg_value *plain_positions(struct conversion *c)
{
    return dg_edit_as_dtype(&c->edit, dg_decoder_input(c->edit.graph, DG_DECODER_POSITIONS),
                            DG_INT64);
}

static dg_value *positions_in(struct conversion *c, const dg_value *table)
{
    dg_value *switched = state_of(c, table)->positions;

    return switched ? switched : plain_positions(c);
}

static dg_value *table_of(struct conversion *c, const dg_node *node, const char *branch, int index)
{
    const dg_value *table = dg_get_attr(node, branch)->graph->outputs[index].use.value;

    if (!table->constant || table->type.rank != 2 || dg_rope_switch_of(node) != c->rope_switch ||
        !c->rope_switch)
        refuse(c, node, "an If may only choose between constant rope tables, by the length");
    return c->edit.status == DG_OK ? dg_edit_constant(&c->edit, table->constant) : NULL;
}

/* The If would copy its tables at every step. So each long one is put after its short one. */
static void join_tables(struct conversion *c, const dg_node *node)
{
    for (int i = 0; i < node->n_outputs; i++) {
        struct state *state = state_of(c, node->outputs[i]);
        dg_node_spec both = {&dg_op_concat,
                             {table_of(c, node, "else_branch", i)},
                             {DG_INT("axis", 0)},
                             .name = node->name};

        both.in[1] = table_of(c, node, "then_branch", i);
        state->copy = dg_edit_add(&c->edit, &both);
        if (!state->copy)
            return;

        dg_value *is_long = dg_edit_as_dtype(&c->edit, dg_decoder_is_long(c->edit.graph), DG_INT64);
        dg_value *start = add(c, &dg_op_mul, is_long, dg_edit_size(&c->edit, both.in[0], 0));
        state->positions = add(c, &dg_op_add, plain_positions(c), start);
    }
}

/* ---- Attention ---- */

static bool check_attention(struct conversion *c, const dg_node *node)
{
    const dg_value *past = dg_input(node, PAST_KEY);
    const dg_type *y = &node->outputs[0]->type;

    if (dg_input(node, POSITION_IDS) || dg_input(node, BIAS) || dg_input(node, QUERY_LENGTHS))
        refuse(c, node, "generation takes no position_ids, attention_bias or query_seqlens");
    if (!dg_attr_int(node, "causal") || dg_attr_int(node, "smooth_softmax") == 1 ||
        dg_attr_int(node, "local_window_size") == 0)
        refuse(c, node, "generation needs causal = 1, no smooth_softmax, and no empty window");
    if (!past || past->producer || past->constant || !dg_has_one_use(past))
        refuse(c, node, "its past_key must be an input of the model that nothing else reads");
    if (y->rank != 3 || !dg_dim_is_number(y->dims[2]))
        refuse(c, node, "the size of its heads is not fixed");
    return c->edit.status == DG_OK;
}

static void set_heads(struct conversion *c, const dg_node *node, int64_t keys, dg_node_spec *spec)
{
    int64_t queries = node->outputs[0]->type.dims[2];
    const dg_node *parts = NULL;

    if (!dg_input(node, KEY)) {
        dg_node_spec split = {&dg_op_split,
                              {as_rows(c, copy_of_input(c, node, QUERY)),
                               dg_edit_int64s(&c->edit, (int64_t[]){queries, keys, keys}, 3)},
                              {DG_INT("axis", 1)},
                              .n_outputs = 3,
                              .name = node->name};
        parts = dg_edit_add_node(&c->edit, &split);
    }
    for (int i = QUERY; i <= VALUE; i++)
        spec->in[DG_PAGED_QUERY + i] =
            dg_input(node, KEY) ? as_rows(c, copy_of_input(c, node, i)) : dg_output(parts, i);
}

static dg_value *angles_of(struct conversion *c, const dg_node *node, int input)
{
    dg_value *table = copy_of_input(c, node, input);
    dg_value *rows = add(c, &dg_op_gather, table, positions_in(c, dg_input(node, input)));

    return dg_edit_as_dtype(&c->edit, rows, DG_FLOAT32);
}

static void page_attention(struct conversion *c, const dg_node *node, int layer)
{
    dg_graph *graph = c->edit.graph;
    int64_t heads = dg_attr_int(node, "num_heads"), kv_heads = dg_attr_int(node, "kv_num_heads");
    int64_t head_size = node->outputs[0]->type.dims[2] / heads;
    dg_node_spec spec = {
        .op = &dg_op_paged_attention,
        .attrs = {DG_INT("heads", heads), DG_INT("kv_heads", kv_heads),
                  DG_FLOAT("scale", dg_attr_float(node, "scale")),
                  DG_FLOAT("softcap", fmaxf(dg_attr_float(node, "softcap"), 0)),
                  DG_INT("window", dg_max(dg_attr_int(node, "local_window_size"), 0)),
                  DG_INT("interleaved", dg_attr_int(node, "rotary_interleaved"))},
        .n_outputs = 2,
        .name = node->name,
    };

    set_heads(c, node, kv_heads * head_size, &spec);
    if (dg_attr_int(node, "do_rotary")) {
        spec.in[DG_PAGED_COS] = angles_of(c, node, COS);
        spec.in[DG_PAGED_SIN] = angles_of(c, node, SIN);
    }
    spec.in[DG_PAGED_SINKS] = dg_edit_as_dtype(&c->edit, copy_of_input(c, node, SINKS), DG_FLOAT32);
    spec.in[DG_PAGED_CACHE] =
        dg_decoder_cache(graph, layer, c->cache_dtype, kv_heads, head_size, head_size);
    spec.in[DG_PAGED_POSITIONS] = dg_decoder_input(graph, DG_DECODER_POSITIONS);
    spec.in[DG_PAGED_SEQUENCES] = dg_decoder_input(graph, DG_DECODER_SEQUENCES);
    spec.in[DG_PAGED_TABLE] = dg_decoder_input(graph, DG_DECODER_PAGE_TABLE);

    const dg_node *paged = dg_edit_add_node(&c->edit, &spec);
    dg_value *y = dg_output(paged, DG_PAGED_OUTPUT);
    dg_decoder_set_next_cache(graph, layer, dg_output(paged, DG_PAGED_NEXT_CACHE));

    struct state *state = state_of(c, node->outputs[0]);
    state->copy = as_batch(c, dg_edit_as_dtype(&c->edit, y, node->outputs[0]->type.dtype));
    state->varies = true;
}

/* ---- Other nodes ---- */

static void copy_node(struct conversion *c, const dg_node *node)
{
    dg_value *inputs[DG_MAX_PORTS] = {0};
    bool any_varies = false;

    if (node->n_inputs > DG_MAX_PORTS || node->n_captured || node->op->infer_subgraph)
        refuse(c, node, "generation does not support it");
    for (int i = 0; i < node->n_inputs && c->edit.status == DG_OK; i++) {
        inputs[i] = is_copied(node, i) ? copy_of_input(c, node, i)
                                       : as_batch(c, positions_in(c, dg_input(node, ROTARY_COS)));
        any_varies |= varies(c, node, i);
    }
    if (any_varies && dg_keeps_last_token(node) && !state_of(c, node->outputs[0])->is_early) {
        *state_of(c, node->outputs[0]) = (struct state){.varies = true, .copy = inputs[0]};
        return;
    }
    if (any_varies && !dg_keeps_tokens_apart(node, varies(c, node, 0), varies(c, node, 1)))
        refuse(c, node, "it may mix the tokens of a step, which belong to many sequences");

    dg_node *copy = dg_edit_add_copy(&c->edit, node);
    for (int i = 0; copy && i < node->n_inputs; i++)
        dg_edit_set_input(&c->edit, copy, i, inputs[i]);
    for (int i = 0; copy && i < node->n_outputs; i++) {
        copy->outputs[i]->declared = NULL;
        state_of(c, node->outputs[i])->copy = copy->outputs[i];
        state_of(c, node->outputs[i])->varies = any_varies;
    }
    dg_edit_settle(&c->edit);
}

/* ---- The graph ---- */

static bool is_needed(const struct conversion *c, const dg_node *node)
{
    return node->n_outputs > 0 && state_of(c, node->outputs[0])->is_needed;
}

/* Finds what the decoder graph's inputs depend on. */
static void survey(struct conversion *c, const dg_graph *file)
{
    c->cache_dtype = DG_FLOAT32;
    for (const dg_node *node = file->first; node; node = node->next) {
        if (!is_needed(c, node))
            continue;
        c->n_layers += is_attention(node);
        c->rope_switch = dg_max(c->rope_switch, dg_rope_switch_of(node));
        if (node->op == &dg_op_matmul_nbits || node->op == &dg_op_dequantize_linear ||
            (is_attention(node) && node->outputs[0]->type.dtype != DG_FLOAT32))
            c->cache_dtype = DG_FLOAT16;
    }
}

static void convert_nodes(struct conversion *c, const dg_graph *file)
{
    int layer = 0;

    for (const dg_node *node = file->first; node && c->edit.status == DG_OK; node = node->next) {
        if (!is_needed(c, node))
            continue;
        if (node->op == &dg_op_if)
            join_tables(c, node);
        else if (!is_attention(node))
            copy_node(c, node);
        else if (check_attention(c, node))
            page_attention(c, node, layer++);
    }
}

static dg_status convert(struct conversion *c, const dg_graph *file, const dg_value *input_ids,
                         const dg_value *logits)
{
    dg_value *tokens = dg_decoder_input(c->edit.graph, DG_DECODER_TOKENS);
    struct state *ids = state_of(c, input_ids);

    ids->copy = as_batch(c, dg_edit_as_dtype(&c->edit, tokens, input_ids->type.dtype));
    ids->varies = true;
    convert_nodes(c, file);
    if (state_of(c, logits)->is_early)
        refuse(c, logits->producer, "it gives the logits, with no head after it");
    dg_decoder_set_logits(c->edit.graph, as_rows(c, state_of(c, logits)->copy));
    return dg_edit_commit(&c->edit);
}

dg_status dg_convert_genai_graph(dg_model *model, const dg_value *input_ids, const dg_value *logits,
                                 dg_language_info *info, dg_dtype cache_dtype, dg_error *err)
{
    const dg_graph *file = model->graph;
    struct conversion c = {calloc((size_t)file->n_values, sizeof *c.states)};
    dg_status status;

    if (!c.states)
        return dg_out_of_memory(err);
    mark_needed(&c, file, logits);
    survey(&c, file);
    info->rope_switch = c.rope_switch;
    if (cache_dtype)
        c.cache_dtype = cache_dtype;

    if (c.n_layers == 0) {
        status = dg_fail(
            err, DG_ERR_UNSUPPORTED,
            "its attention is not GroupQueryAttention, the only kind that generation takes");
    } else if (!dg_decoder_graph_create(model, info, c.n_layers)) {
        status = dg_out_of_memory(err);
    } else {
        c.edit = dg_edit_begin(model->graph, err);
        status = convert(&c, file, input_ids, logits);
    }
    free(c.states);
    return status;
}
