#include "import/architecture.h"

#include "target/document.h"

#include <math.h>

/* A setting's key in config.json, and in GGUF's metadata. */
#define KEY(in_folder, in_gguf) dg_spelled(config->checkpoint, in_folder, in_gguf)

/* Settings that would change results, with the values that are supported. */
static void refuse_other_settings(const dg_config *config, const dg_architecture *model)
{
    if (config->checkpoint->is_gguf) {
        dg_config_require(config, "{'attention.causal': [true], 'attention.max_alibi_bias': [0],"
                                  " 'attention.temperature_scale': [0],"
                                  " 'attn_logit_softcapping': [0]}");
        if (dg_has_trait(model, DG_MULTIPLIERS)) /* false means that nothing is rotated */
            dg_config_require(config, "{'rope.scaling.finetuned': [true]}");
        if (dg_has_trait(model, DG_GROUPED_ROUTING) &&
            dg_config_count(config, "expert_gating_func", 0, INT32_MAX) != 2)
            dg_config_refuse(config, "expert_gating_func", DG_ERR_UNSUPPORTED,
                             "only DeepSeek-V3's sigmoid, 2, is supported");
        return;
    }
    dg_config_require(config, "{'is_causal': [true], 'per_layer_config': [{}]}");
    if (dg_has_trait(model, DG_GEMMA))
        dg_config_require(config, "{'hidden_activation': ['gelu_pytorch_tanh'],"
                                  " 'use_bidirectional_attention': [false],"
                                  " 'attn_logit_softcapping': [null]}");
    else
        dg_config_require(config, "{'hidden_act': ['silu', 'swish']}");
    if (dg_has_trait(model, DG_GROUPED_ROUTING))
        dg_config_require(config, "{'scoring_func': ['sigmoid'], 'topk_method': ['noaux_tc'],"
                                  " 'moe_layer_freq': [1]}");
}

/* ---- The whole model ---- */

/* GGUF need not state it. */
static int64_t read_vocabulary(const dg_config *config)
{
    if (!config->checkpoint->is_gguf)
        return dg_config_count(config, "vocab_size", DG_NO_FALLBACK, DG_MOST_WIDTH);

    const dg_stored *table = dg_find_stored(config->checkpoint, "token_embd.weight");
    return table && table->type.rank == 2 ? dg_min(dg_max(table->type.dims[0], 1), DG_MOST_WIDTH)
                                          : 1;
}

static void read_sizes(const dg_config *config, dg_architecture *model)
{
    model->vocabulary = read_vocabulary(config);
    model->hidden = dg_config_count(config, KEY("hidden_size", "embedding_length"), DG_NO_FALLBACK,
                                    DG_MOST_WIDTH);
    model->layers = dg_config_count(config, KEY("num_hidden_layers", "block_count"), DG_NO_FALLBACK,
                                    DG_MOST_LAYERS);
    model->mlp_width = dg_config_count(config, KEY("intermediate_size", "feed_forward_length"),
                                       DG_NO_FALLBACK, DG_MOST_WIDTH);
    model->context =
        dg_min(dg_config_count(config, KEY("max_position_embeddings", "context_length"),
                               DG_NO_FALLBACK, UINT32_MAX),
               DG_MOST_CONTEXT);
    model->epsilon = dg_config_number(
        config, KEY("rms_norm_eps", "attention.layer_norm_rms_epsilon"), DG_NO_FALLBACK);
    model->is_tied =
        dg_config_flag(config, KEY("tie_word_embeddings", NULL), config->checkpoint->is_gguf);
    model->has_mlp_bias =
        dg_has_trait(model, DG_MLP_BIAS) && dg_config_flag(config, KEY("mlp_bias", NULL), false);
    if (dg_has_trait(model, DG_LATENT) && !config->checkpoint->is_gguf)
        model->extra_layers =
            dg_config_get(config, "num_nextn_predict_layers")
                ? dg_config_count(config, "num_nextn_predict_layers", 0, DG_MOST_LAYERS)
                : 1;
}

static void read_scales(const dg_config *config, dg_architecture *model)
{
    model->embedding_scale = model->residual_scale = model->logit_scale = 1;
    if (dg_has_trait(model, DG_GEMMA)) {
        model->embedding_scale = sqrt((double)model->hidden);
        model->logit_cap = dg_config_number(config, "final_logit_softcapping", 0);
    }
    if (dg_has_trait(model, DG_MULTIPLIERS)) {
        model->embedding_scale =
            dg_config_number(config, KEY("embedding_multiplier", "embedding_scale"), 1);
        model->residual_scale =
            dg_config_number(config, KEY("residual_multiplier", "residual_scale"), 1);
        model->logit_scale = 1 / dg_config_number(config, KEY("logits_scaling", "logit_scale"), 1);
    }
}

/* ---- Attention ---- */

/* This and the next give how many elements of a head are rotated. */
static int64_t read_heads(const dg_config *config, dg_architecture *model)
{
    dg_attention_shape *attention = &model->attention;
    const char *kv_key = KEY("num_key_value_heads", "attention.head_count_kv");
    const char *size_key = KEY("head_dim", "attention.key_length");

    attention->kv_heads = dg_config_count(config, kv_key, attention->heads, DG_MOST_HEADS);
    if (attention->heads % attention->kv_heads != 0)
        dg_config_refuse(config, kv_key, DG_ERR_MODEL, "must divide the %" PRId64 " heads",
                         attention->heads);

    int64_t share = model->hidden / attention->heads;
    attention->head_size = dg_config_count(
        config, size_key, share > 0 && share <= DG_MOST_HEAD_SIZE ? share : DG_NO_FALLBACK,
        DG_MOST_HEAD_SIZE);
    attention->value_size = dg_config_count(config, KEY(NULL, "attention.value_length"),
                                            attention->head_size, DG_MOST_HEAD_SIZE);
    return dg_config_count(config, KEY(NULL, "rope.dimension_count"), attention->head_size,
                           attention->head_size);
}

static int64_t read_latent_heads(const dg_config *config, dg_architecture *model)
{
    dg_attention_shape *attention = &model->attention;
    /* Files from before llama.cpp cached the latent vector have the plain keys alone. */
    bool has_mla_keys = dg_config_has(config, "attention.key_length_mla");
    const char *size_key =
        KEY("qk_nope_head_dim", has_mla_keys ? "attention.key_length_mla" : "attention.key_length");
    const char *value_key =
        KEY("v_head_dim", has_mla_keys ? "attention.value_length_mla" : "attention.value_length");
    int64_t rotated = dg_config_count(config, KEY("qk_rope_head_dim", "rope.dimension_count"),
                                      DG_NO_FALLBACK, DG_MOST_HEAD_SIZE);

    attention->kv_heads = 1;
    attention->head_size = dg_config_count(config, size_key, DG_NO_FALLBACK, DG_MOST_HEAD_SIZE) +
                           (config->checkpoint->is_gguf ? 0 : rotated);
    if (attention->head_size <= rotated)
        dg_config_refuse(config, size_key, DG_ERR_MODEL, "must exceed the %" PRId64 " that rotate",
                         rotated);
    attention->value_size = dg_config_count(config, value_key, DG_NO_FALLBACK, DG_MOST_HEAD_SIZE);
    attention->q_rank =
        dg_config_count(config, KEY("q_lora_rank", "attention.q_lora_rank"), 0, DG_MOST_WIDTH);
    attention->kv_rank = dg_config_count(config, KEY("kv_lora_rank", "attention.kv_lora_rank"),
                                         DG_NO_FALLBACK, DG_MOST_HEAD_SIZE);
    attention->is_interleaved |= dg_config_flag(config, KEY("rope_interleave", NULL), false);
    return rotated;
}

static double read_attention_scale(const dg_config *config, const dg_architecture *model)
{
    enum { GEMMA_27B_LAYERS = 62 };
    const dg_attention_shape *attention = &model->attention;
    double size = (double)attention->head_size;

    if (dg_has_trait(model, DG_MULTIPLIERS))
        return dg_config_number(config, KEY("attention_multiplier", "attention.scale"),
                                1 / sqrt(size));
    if (dg_has_trait(model, DG_LATENT))
        return attention->rope.score_gain / sqrt(size);
    if (!dg_has_trait(model, DG_GEMMA))
        return 1 / sqrt(size);
    /* GGUF has no key for it: llama.cpp knows the one model that differs by its layers. */
    if (model->layers == GEMMA_27B_LAYERS)
        size = (double)model->hidden / (double)attention->heads;
    return 1 / sqrt(dg_config_number(config, KEY("query_pre_attn_scalar", NULL), size));
}

static void read_attention(const dg_config *config, dg_architecture *model)
{
    dg_attention_shape *attention = &model->attention;

    attention->heads = dg_config_count(config, KEY("num_attention_heads", "attention.head_count"),
                                       DG_NO_FALLBACK, DG_MOST_HEADS);
    attention->is_interleaved =
        config->checkpoint->is_gguf && dg_has_trait(model, DG_GGUF_INTERLEAVES);
    dg_read_rope(config, model,
                 (dg_has_trait(model, DG_LATENT) ? read_latent_heads : read_heads)(config, model));
    attention->scale = read_attention_scale(config, model);
    if (dg_has_trait(model, DG_WHOLE_NORMS))
        attention->clip = dg_config_number(config, KEY("clip_qkv", "attention.clamp_kqv"), 0);

    if (dg_has_trait(model, DG_QKV_BIAS))
        attention->has_qkv_bias = dg_config_flag(config, KEY("qkv_bias", NULL), true);
    else if (!dg_has_trait(model, DG_FUSED))
        attention->has_qkv_bias = attention->has_output_bias =
            dg_config_flag(config, KEY("attention_bias", NULL), false);
}

/* ---- Sliding windows ---- */

static bool slides_by_default(const dg_config *config, dg_windows windows, int64_t layer)
{
    const char *period_key = KEY("sliding_window_pattern", "attention.sliding_window_pattern");

    switch (windows) {
    case DG_LATER_WINDOWS:
        return layer >= dg_config_count(config, KEY("max_window_layers", NULL), 0, INT32_MAX);
    case DG_EARLIER_WINDOWS:
        return layer % 2 == 0 &&
               layer < dg_config_count(config, KEY("max_window_layers", NULL), 0, INT32_MAX);
    case DG_ALTERNATE_WINDOWS:
        return (layer + 1) % dg_config_count(config, KEY(NULL, period_key), 2, INT32_MAX) != 0;
    case DG_PATTERN_WINDOWS:
        return (layer + 1) % dg_config_count(config, period_key, 6, INT32_MAX) != 0;
    default:
        return true;
    }
}

static bool slides_by_list(const dg_config *config, const char *key, const json_t *item)
{
    const char *type = json_is_string(item) ? json_string_value(item) : "";
    bool slides = json_is_true(item) || strcmp(type, "sliding_attention") == 0;

    if (!slides && !json_is_false(item) && strcmp(type, "full_attention") != 0)
        dg_config_refuse(config, key, DG_ERR_UNSUPPORTED,
                         "only full_attention and sliding_attention are supported, not \"%s\"",
                         type);
    return slides;
}

static void read_windows(const dg_config *config, dg_architecture *model)
{
    const char *list_key = KEY("layer_types", "attention.sliding_window_pattern");
    const json_t *list = json_is_number(dg_config_get(config, list_key))
                             ? NULL
                             : dg_config_list(config, list_key, model->layers);
    dg_windows windows = model->family->windows;
    bool has_switch = json_object_get(config->defaults, "use_sliding_window");

    if (windows != DG_NO_WINDOWS &&
        (!has_switch || dg_config_flag(config, "use_sliding_window", false)))
        model->attention.window = dg_config_count(
            config, KEY("sliding_window", "attention.sliding_window"), 0, INT32_MAX);

    bool has_window = model->attention.window > 0;
    for (int64_t layer = 0; layer < model->layers; layer++) {
        model->is_sliding[layer] =
            list ? slides_by_list(config, list_key, json_array_get(list, (size_t)layer))
                 : has_window && slides_by_default(config, windows, layer);
        if (model->is_sliding[layer] && !has_window)
            dg_config_refuse(config, list_key, DG_ERR_MODEL, "the model has no sliding window");
    }
}

/* ---- Experts ---- */

/* transformers takes these for one another. */
static const char *expert_count_key(const dg_config *config)
{
    if (dg_config_has(config, "num_local_experts"))
        return "num_local_experts";
    return dg_config_has(config, "n_routed_experts") ? "n_routed_experts" : "num_experts";
}

static void read_groups(const dg_config *config, dg_expert_shape *experts)
{
    const char *groups_key = KEY("n_group", "expert_group_count");
    const char *chosen_key = KEY("topk_group", "expert_group_used_count");

    experts->groups = dg_max(dg_config_count(config, groups_key, 0, experts->count), 1);
    if (experts->groups == 1)
        return;
    if (experts->count % experts->groups != 0 || experts->count == experts->groups)
        dg_config_refuse(config, groups_key, DG_ERR_MODEL,
                         "must divide the %" PRId64 " experts into groups of two or more",
                         experts->count);
    experts->chosen_groups = dg_config_count(config, chosen_key, DG_NO_FALLBACK, experts->groups);
    if (experts->chosen_groups * (experts->count / experts->groups) < experts->chosen)
        dg_config_refuse(config, chosen_key, DG_ERR_MODEL, "a token needs %" PRId64 " experts",
                         experts->chosen);
}

static void read_sparse_layers(const dg_config *config, dg_architecture *model)
{
    int64_t first = 0, step = 1;
    const json_t *dense = NULL;

    if (dg_has_trait(model, DG_GROUPED_ROUTING))
        first = dg_config_count(config, KEY("first_k_dense_replace", "leading_dense_block_count"),
                                0, INT32_MAX);
    if (dg_has_trait(model, DG_SPARSE_STEP)) {
        step = dg_config_count(config, KEY("decoder_sparse_step", NULL), 1, INT32_MAX);
        dense = dg_config_get(config, KEY("mlp_only_layers", NULL));
    }
    for (int64_t layer = 0; layer < model->layers; layer++)
        model->is_sparse[layer] = layer >= first && (layer + 1) % step == 0 &&
                                  !dg_json_lists_number(dense, (double)layer);
}

static void read_experts(const dg_config *config, dg_architecture *model)
{
    dg_expert_shape *experts = &model->experts;

    experts->count = dg_config_count(config, KEY(expert_count_key(config), "expert_count"),
                                     DG_NO_FALLBACK, DG_MOST_EXPERTS);
    experts->chosen = dg_config_count(config, KEY("num_experts_per_tok", "expert_used_count"),
                                      DG_NO_FALLBACK, experts->count);
    experts->is_normalised =
        dg_has_trait(model, DG_ALWAYS_NORMALISED) ||
        dg_config_flag(config, KEY("norm_topk_prob", "expert_weights_norm"), false);
    experts->scale = 1;
    experts->width = model->mlp_width;
    if (dg_has_trait(model, DG_SPARSE_STEP | DG_GROUPED_ROUTING))
        experts->width =
            dg_config_count(config, KEY("moe_intermediate_size", "expert_feed_forward_length"),
                            dg_ceil_div(model->mlp_width, experts->chosen), DG_MOST_WIDTH);
    if (dg_has_trait(model, DG_GATED_SHARED))
        experts->shared_width = dg_config_count(
            config, KEY("shared_expert_intermediate_size", "expert_shared_feed_forward_length"),
            model->mlp_width, DG_MOST_WIDTH);
    if (dg_has_trait(model, DG_GROUPED_ROUTING)) {
        read_groups(config, experts);
        experts->scale =
            dg_config_number(config, KEY("routed_scaling_factor", "expert_weights_scale"), 1);
        experts->shared_width =
            experts->width * dg_config_count(config, KEY("n_shared_experts", "expert_shared_count"),
                                             0, DG_MOST_EXPERTS);
    }
    if (dg_has_trait(model, DG_CLAMPED_EXPERTS)) {
        experts->swiglu_alpha = dg_config_number(config, KEY("swiglu_alpha", NULL), 1.702);
        experts->swiglu_limit = dg_config_number(config, KEY("swiglu_limit", NULL), 7);
    }
    read_sparse_layers(config, model);
}

void dg_read_architecture(const dg_config *config, dg_architecture *architecture)
{
    if (!dg_checkpoint_ok(config->checkpoint))
        return;
    refuse_other_settings(config, architecture);
    read_sizes(config, architecture);
    read_scales(config, architecture);
    read_attention(config, architecture);
    read_windows(config, architecture);
    if (dg_has_trait(architecture, DG_EXPERTS))
        read_experts(config, architecture);
}
