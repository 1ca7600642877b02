/* The attention of a layer, and the angles that all layers share. */
#include "import/builder.h"
#include "import/decoder_graph.h"
#include "ops/attention/paged_attention.h"

enum { Q, K, V };

/* ---- Angles ---- */

static dg_angles build_angles(dg_builder *builder, const dg_rope *rope, dg_value *positions)
{
    dg_edit *edit = &builder->edit;
    dg_type type = dg_type_make(DG_FLOAT32, 1, &rope->pairs);
    dg_value *frequencies = dg_edit_tensor(edit, &type, rope->frequencies);

    if (rope->long_frequencies && edit->graph->model->language->rope_switch > 0)
        frequencies = DG_BUILD(builder, &dg_op_where,
                               {dg_decoder_is_long(edit->graph),
                                dg_edit_tensor(edit, &type, rope->long_frequencies), frequencies});

    dg_value *angles = DG_BUILD(builder, &dg_op_mul, {positions, frequencies});
    dg_value *cos = dg_build_scaled(builder, DG_BUILD(builder, &dg_op_cos, {angles}), rope->gain);
    dg_value *sin = dg_build_scaled(builder, DG_BUILD(builder, &dg_op_sin, {angles}), rope->gain);
    return (dg_angles){cos, sin};
}

void dg_build_angles(dg_builder *builder)
{
    const dg_attention_shape *attention = &builder->model->attention;

    builder->scope = "rotary";
    dg_value *positions = DG_BUILD(builder, &dg_op_cast,
                                   {dg_decoder_input(builder->edit.graph, DG_DECODER_POSITIONS)},
                                   {DG_INT("to", DG_FLOAT32)});
    positions = dg_build_reshape(builder, positions, DG_SHAPE(-1, 1));
    builder->angles = builder->sliding_angles = build_angles(builder, &attention->rope, positions);
    if (attention->sliding_rope.pairs > 0)
        builder->sliding_angles = build_angles(builder, &attention->sliding_rope, positions);
}

/* ---- Over the cache ---- */

static dg_value *attend(dg_builder *builder, dg_value *const qkv[3], int64_t head_size,
                        int64_t value_size)
{
    const dg_attention_shape *attention = &builder->model->attention;
    dg_graph *graph = builder->edit.graph;
    bool slides = builder->model->is_sliding[builder->layer];
    dg_angles angles = slides ? builder->sliding_angles : builder->angles;
    dg_node_spec spec = {
        &dg_op_paged_attention,
        {qkv[Q], qkv[K], qkv[V],
         dg_decoder_cache(graph, builder->layer, builder->cache_dtype, attention->kv_heads,
                          head_size, value_size),
         dg_decoder_input(graph, DG_DECODER_POSITIONS),
         dg_decoder_input(graph, DG_DECODER_SEQUENCES),
         dg_decoder_input(graph, DG_DECODER_PAGE_TABLE), angles.cos, angles.sin},
        {DG_INT("heads", attention->heads), DG_INT("kv_heads", attention->kv_heads),
         DG_FLOAT("scale", (float)attention->scale),
         DG_INT("window", slides ? attention->window : 0),
         DG_INT("interleaved", attention->is_interleaved)},
        .n_outputs = 2,
        .name = builder->scope,
    };

    if (dg_has_trait(builder->model, DG_SINKS))
        spec.in[DG_PAGED_SINKS] =
            dg_build_floats(builder, dg_layer_name(builder, "self_attn.sinks", "attn_sinks.weight"),
                            DG_SHAPE(attention->heads));
    const dg_node *node = dg_build_node(builder, &spec);
    if (node)
        dg_decoder_set_next_cache(graph, builder->layer, dg_output(node, DG_PAGED_NEXT_CACHE));
    return dg_output(node, DG_PAGED_OUTPUT);
}

/* ---- Plain and grouped-query attention ---- */

static dg_value *normalise(dg_builder *builder, dg_value *x, const char *module, int64_t heads)
{
    const dg_architecture *model = builder->model;
    int64_t size = model->attention.head_size;

    if (dg_has_trait(model, DG_WHOLE_NORMS))
        return dg_build_norm(builder, x, module, heads * size, model->epsilon);
    x = dg_build_reshape(builder, x, DG_SHAPE(-1, heads, size));
    x = dg_build_norm(builder, x, module, size, model->epsilon);
    return dg_build_reshape(builder, x, DG_SHAPE(-1, heads * size));
}

static dg_value *build_plain(dg_builder *builder, dg_value *x)
{
    static const char *const modules[][2] = {{"self_attn.q_proj", "attn_q"},
                                             {"self_attn.k_proj", "attn_k"},
                                             {"self_attn.v_proj", "attn_v"}};
    const dg_architecture *model = builder->model;
    const dg_attention_shape *attention = &model->attention;
    int64_t rows[] = {attention->heads * attention->head_size,
                      attention->kv_heads * attention->head_size,
                      attention->kv_heads * attention->value_size};
    dg_value *qkv[3];

    if (dg_has_trait(model, DG_FUSED)) {
        dg_build_fused(builder, x, dg_layer_name(builder, "self_attn.qkv_proj", "attn_qkv"), rows,
                       3, qkv);
    } else {
        for (int i = Q; i <= V; i++)
            qkv[i] =
                dg_build_linear(builder, x,
                                &(dg_linear){dg_layer_name(builder, modules[i][0], modules[i][1]),
                                             rows[i], model->hidden, attention->has_qkv_bias});
    }
    if (dg_has_trait(model, DG_HEAD_NORMS | DG_WHOLE_NORMS)) {
        qkv[Q] =
            normalise(builder, qkv[Q], dg_layer_name(builder, "self_attn.q_norm", "attn_q_norm"),
                      attention->heads);
        qkv[K] =
            normalise(builder, qkv[K], dg_layer_name(builder, "self_attn.k_norm", "attn_k_norm"),
                      attention->kv_heads);
    }
    for (int i = Q; attention->clip > 0 && i <= V; i++)
        qkv[i] = dg_build_clip(builder, qkv[i], attention->clip);
    return attend(builder, qkv, attention->head_size, attention->value_size);
}

/* ---- Latent attention ----
 *
 * Each head's key and value are products of one latent vector. The first product moves to the
 * query and the second to the result, so that the cache holds that vector alone, for all heads. */

static const double latent_epsilon = 1e-6; /* whatever the model's other norms have */

/* A matrix for each head. */
struct expansions {
    dg_file_weight keys, values;
    bool keys_are_k_by_n;
};

static struct expansions take_expansions(dg_builder *builder, int64_t unrotated)
{
    dg_checkpoint *checkpoint = builder->checkpoint;
    const dg_attention_shape *attention = &builder->model->attention;
    int64_t heads = attention->heads, rank = attention->kv_rank, size = attention->value_size;
    const char *name = dg_layer_name(builder, "self_attn.kv_b_proj.weight", "attn_kv_b.weight");

    if (checkpoint->is_gguf && !dg_find_stored(checkpoint, name)) {
        dg_file_weight keys =
            dg_take_weight(checkpoint, dg_layer_name(builder, NULL, "attn_k_b.weight"),
                           DG_SHAPE(heads, rank, unrotated));
        return (struct expansions){
            keys, dg_take_weight(checkpoint, dg_layer_name(builder, NULL, "attn_v_b.weight"),
                                 DG_SHAPE(heads, size, rank))};
    }

    dg_file_weight both =
        dg_take_weight(checkpoint, name, DG_SHAPE(heads * (unrotated + size), rank));
    dg_file_weight *parts = dg_checkpoint_alloc(checkpoint, 2 * (size_t)heads, sizeof *parts);
    if (!parts)
        return (struct expansions){0};
    for (int64_t head = 0; head < heads; head++) {
        parts[head] = dg_weight_rows(&both, head * (unrotated + size), unrotated);
        parts[heads + head] = dg_weight_rows(&both, head * (unrotated + size) + unrotated, size);
    }
    dg_file_weight keys = dg_join_weights(
        checkpoint, dg_checkpoint_printf(checkpoint, "%s.keys", name), parts, (size_t)heads);
    return (struct expansions){keys,
                               dg_join_weights(checkpoint,
                                               dg_checkpoint_printf(checkpoint, "%s.values", name),
                                               parts + heads, (size_t)heads),
                               true};
}

/* From [tokens, heads, depth] to [tokens, heads, width]. */
static dg_value *multiply_by_head(dg_builder *builder, dg_value *x, const dg_file_weight *weight,
                                  bool is_k_by_n, int64_t depth, int64_t width)
{
    static const int64_t swap[] = {1, 0, 2};
    int64_t heads = builder->model->attention.heads;
    dg_value *tokens = DG_BUILD(builder, &dg_op_shape, {x}, {DG_INT("end", 1)});
    dg_value *counts =
        DG_BUILD(builder, &dg_op_expand, {tokens, dg_edit_int64(&builder->edit, heads)});

    x = DG_BUILD(builder, &dg_op_transpose, {x}, {DG_INTS("perm", swap, 3)});
    x = dg_build_reshape(builder, x, DG_SHAPE(-1, depth));
    x = dg_build_grouped(builder, x, (dg_groups){heads, counts}, weight, is_k_by_n, NULL);
    x = dg_build_reshape(builder, x, DG_SHAPE(heads, -1, width));
    return DG_BUILD(builder, &dg_op_transpose, {x}, {DG_INTS("perm", swap, 3)});
}

static dg_value *build_latent_query(dg_builder *builder, dg_value *x)
{
    const dg_attention_shape *attention = &builder->model->attention;
    int64_t hidden = builder->model->hidden, rank = attention->q_rank;
    int64_t rows = attention->heads * attention->head_size;

    if (rank == 0)
        return dg_build_linear(
            builder, x,
            &(dg_linear){dg_layer_name(builder, "self_attn.q_proj", "attn_q"), rows, hidden});
    x = dg_build_linear(builder, x,
                        &(dg_linear){dg_layer_name(builder, "self_attn.q_a_proj", "attn_q_a"), rank,
                                     hidden, attention->has_qkv_bias});
    x = dg_build_norm(builder, x,
                      dg_layer_name(builder, "self_attn.q_a_layernorm", "attn_q_a_norm"), rank,
                      latent_epsilon);
    return dg_build_linear(
        builder, x,
        &(dg_linear){dg_layer_name(builder, "self_attn.q_b_proj", "attn_q_b"), rows, rank});
}

static dg_value *build_latent(dg_builder *builder, dg_value *x)
{
    const dg_attention_shape *attention = &builder->model->attention;
    int64_t heads = attention->heads, rank = attention->kv_rank;
    int64_t rotated = 2 * attention->rope.pairs, unrotated = attention->head_size - rotated;
    struct expansions expansions = take_expansions(builder, unrotated);
    dg_value *qkv[3];

    dg_value *query = dg_build_reshape(builder, build_latent_query(builder, x),
                                       DG_SHAPE(-1, heads, attention->head_size));
    const dg_node *query_parts = dg_build_split(builder, query, unrotated, rotated);
    query = multiply_by_head(builder, dg_output(query_parts, 0), &expansions.keys,
                             expansions.keys_are_k_by_n, unrotated, rank);
    /* PagedAttention rotates the start of a head. */
    query = dg_build_concat(builder, dg_output(query_parts, 1), query);
    qkv[Q] = dg_build_reshape(builder, query, DG_SHAPE(-1, heads * (rotated + rank)));

    dg_value *key = dg_build_linear(
        builder, x,
        &(dg_linear){dg_layer_name(builder, "self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa"),
                     rank + rotated, builder->model->hidden, attention->has_qkv_bias});
    const dg_node *key_parts = dg_build_split(builder, key, rank, rotated);
    qkv[V] = dg_build_norm(builder, dg_output(key_parts, 0),
                           dg_layer_name(builder, "self_attn.kv_a_layernorm", "attn_kv_a_norm"),
                           rank, latent_epsilon);
    qkv[K] = dg_build_concat(builder, dg_output(key_parts, 1), qkv[V]);

    x = dg_build_reshape(builder, attend(builder, qkv, rotated + rank, rank),
                         DG_SHAPE(-1, heads, rank));
    x = multiply_by_head(builder, x, &expansions.values, false, rank, attention->value_size);
    return dg_build_reshape(builder, x, DG_SHAPE(-1, heads * attention->value_size));
}

dg_value *dg_build_attention(dg_builder *builder, dg_value *x)
{
    builder->scope = dg_layer_name(builder, "self_attn", "attn");
    return (dg_has_trait(builder->model, DG_LATENT) ? build_latent : build_plain)(builder, x);
}
