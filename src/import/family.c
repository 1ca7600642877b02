#include "import/family.h"

/* The defaults are those of transformers' classes, and of llama.cpp. */
static const char llama_defaults[] =
    "{'vocab_size': 32000, 'hidden_size': 4096, 'intermediate_size': 11008,"
    " 'num_hidden_layers': 32, 'num_attention_heads': 32, 'max_position_embeddings': 2048,"
    " 'rms_norm_eps': 1e-6, 'rope_theta': 1e4, 'eos_token_id': 2}";

#define MISTRAL \
    "'intermediate_size': 14336, 'num_key_value_heads': 8, 'max_position_embeddings': 131072"
#define QWEN                                                                        \
    "'vocab_size': 151936, 'max_position_embeddings': 32768, 'eos_token_id': null," \
    " 'use_sliding_window': false, 'sliding_window': 4096, 'max_window_layers': 28"

static const dg_family families[] = {
    {"llama", "llama", DG_MLP_BIAS | DG_GGUF_INTERLEAVES},
    {"mistral", NULL, 0, DG_ALL_WINDOWS, "{" MISTRAL ", 'sliding_window': 4096}"},
    {"qwen2", "qwen2", DG_QKV_BIAS, DG_LATER_WINDOWS,
     "{" QWEN ", 'intermediate_size': 22016, 'num_key_value_heads': 32}"},
    {"qwen3", "qwen3", DG_HEAD_NORMS, DG_LATER_WINDOWS,
     "{" QWEN ", 'intermediate_size': 22016, 'num_key_value_heads': 32, 'head_dim': 128}"},
    {"granite", "granite", DG_MULTIPLIERS | DG_MLP_BIAS | DG_GGUF_INTERLEAVES, DG_NO_WINDOWS,
     "{'attention_multiplier': 1}"},
    {"gemma3_text", "gemma3", DG_GEMMA | DG_HEAD_NORMS, DG_PATTERN_WINDOWS,
     "{'vocab_size': 262208, 'hidden_size': 2304, 'intermediate_size': 9216,"
     " 'num_hidden_layers': 26, 'num_attention_heads': 8, 'num_key_value_heads': 4,"
     " 'head_dim': 256, 'max_position_embeddings': 131072, 'eos_token_id': 1,"
     " 'tie_word_embeddings': true, 'query_pre_attn_scalar': 256, 'sliding_window': 4096,"
     " 'rope_theta': 1e6, 'rope_local_base_freq': 1e4}"},
    {"phi3", "phi3", DG_FUSED | DG_PARTIAL_ROTARY, DG_ALL_WINDOWS,
     "{'vocab_size': 32064, 'hidden_size': 3072, 'intermediate_size': 8192,"
     " 'max_position_embeddings': 4096, 'original_max_position_embeddings': 4096,"
     " 'rms_norm_eps': 1e-5, 'eos_token_id': 32000}"},

    {"mixtral", "llama", DG_EXPERTS | DG_ALWAYS_NORMALISED | DG_GGUF_INTERLEAVES, DG_ALL_WINDOWS,
     "{" MISTRAL ", 'rms_norm_eps': 1e-5, 'rope_theta': 1e6, 'num_experts': 8,"
     " 'num_experts_per_tok': 2}"},
    {"qwen2_moe", "qwen2moe", DG_EXPERTS | DG_SPARSE_STEP | DG_GATED_SHARED | DG_QKV_BIAS,
     DG_EARLIER_WINDOWS,
     "{" QWEN ", 'hidden_size': 2048, 'intermediate_size': 5632, 'num_hidden_layers': 24,"
     " 'num_attention_heads': 16, 'num_key_value_heads': 16, 'moe_intermediate_size': 1408,"
     " 'shared_expert_intermediate_size': 5632, 'num_experts': 60, 'num_experts_per_tok': 4}"},
    {"qwen3_moe", "qwen3moe", DG_EXPERTS | DG_SPARSE_STEP | DG_HEAD_NORMS, DG_ALL_WINDOWS,
     "{" QWEN ", 'hidden_size': 2048, 'intermediate_size': 6144, 'num_hidden_layers': 24,"
     " 'num_key_value_heads': 4, 'moe_intermediate_size': 768, 'num_experts': 128,"
     " 'num_experts_per_tok': 8}",
     "{'expert_weights_norm': true}"},
    {"granitemoe", "granitemoe",
     DG_EXPERTS | DG_ALWAYS_NORMALISED | DG_MULTIPLIERS | DG_GGUF_INTERLEAVES, DG_NO_WINDOWS,
     "{'attention_multiplier': 1, 'num_experts': 8, 'num_experts_per_tok': 2}"},
    {"olmoe", "olmoe", DG_EXPERTS | DG_WHOLE_NORMS, DG_NO_WINDOWS,
     "{'vocab_size': 50304, 'hidden_size': 2048, 'intermediate_size': 2048,"
     " 'num_hidden_layers': 16, 'num_attention_heads': 16, 'max_position_embeddings': 4096,"
     " 'rms_norm_eps': 1e-5, 'eos_token_id': 50279, 'num_experts': 64, 'num_experts_per_tok': 8}"},
    {"gpt_oss", "gpt-oss", DG_EXPERTS | DG_ALWAYS_NORMALISED | DG_CLAMPED_EXPERTS | DG_SINKS,
     DG_ALTERNATE_WINDOWS,
     "{'vocab_size': 201088, 'hidden_size': 2880, 'intermediate_size': 2880,"
     " 'num_hidden_layers': 36, 'num_attention_heads': 64, 'num_key_value_heads': 8,"
     " 'head_dim': 64, 'max_position_embeddings': 131072, 'rms_norm_eps': 1e-5,"
     " 'eos_token_id': null, 'sliding_window': 128, 'attention_bias': true, 'num_experts': 128,"
     " 'num_experts_per_tok': 4, 'rope_theta': 1.5e5, 'rope_parameters': {'rope_type': 'yarn',"
     " 'factor': 32, 'truncate': false, 'original_max_position_embeddings': 4096}}",
     "{'rope.scaling.yarn_truncate': false}"},
    {"deepseek_v3", "deepseek2", DG_EXPERTS | DG_GROUPED_ROUTING | DG_LATENT | DG_GGUF_INTERLEAVES,
     DG_NO_WINDOWS,
     "{'vocab_size': 129280, 'hidden_size': 7168, 'intermediate_size': 18432,"
     " 'num_hidden_layers': 61, 'num_attention_heads': 128, 'max_position_embeddings': 4096,"
     " 'eos_token_id': 1, 'moe_intermediate_size': 2048, 'num_experts': 256,"
     " 'num_experts_per_tok': 8, 'n_shared_experts': 1, 'n_group': 8, 'topk_group': 4,"
     " 'first_k_dense_replace': 3, 'norm_topk_prob': true, 'routed_scaling_factor': 2.5,"
     " 'q_lora_rank': 1536, 'kv_lora_rank': 512, 'qk_rope_head_dim': 64, 'qk_nope_head_dim': 128,"
     " 'v_head_dim': 128, 'rope_interleave': true}",
     "{'expert_gating_func': 1}"},
};

static const char *name_in(const dg_family *family, const dg_checkpoint *checkpoint)
{
    return checkpoint->is_gguf ? family->gguf_name : family->name;
}

static const dg_family *find_family(const dg_config *config, const char *key, const char *name,
                                    bool has_experts)
{
    const dg_family *found = NULL;
    dg_text names = {""};

    for (size_t i = 0; i < DG_COUNT(families); i++) {
        const char *known = name_in(&families[i], config->checkpoint);
        /* GGUF has one name for Llama and Mixtral. */
        if (known && strcmp(known, name) == 0 && (!found || has_experts))
            found = &families[i];
        if (known && (i == 0 || strcmp(known, "llama") != 0))
            dg_text_append(&names, "%s%s", i > 0 ? ", " : "", known);
    }
    if (!found)
        dg_config_refuse(config, key, DG_ERR_UNSUPPORTED, "must be one of %s", names.text);
    return found;
}

static const dg_family *choose_for_gguf(dg_config *config)
{
    dg_checkpoint *checkpoint = config->checkpoint;
    const dg_config whole = *config;
    const char *name = dg_config_text(config, "general.architecture", "");

    if (dg_config_count(config, "split.no", 0, INT32_MAX) > 0)
        dg_config_refuse(config, "split.no", DG_ERR_ARGUMENT,
                         "a split model is opened by its first file");
    config->key_prefix = dg_checkpoint_printf(checkpoint, "%s.", name);
    const dg_family *family =
        find_family(&whole, "general.architecture", name,
                    dg_config_count(config, "expert_count", 0, INT32_MAX) > 0);
    if (family && family->gguf_defaults)
        config->defaults = dg_config_literal(checkpoint, family->gguf_defaults);
    return family;
}

static const dg_family *choose_for_folder(dg_config *config)
{
    dg_checkpoint *checkpoint = config->checkpoint;
    const char *name = dg_config_text(config, "model_type", "");
    bool is_multimodal = strcmp(name, "gemma3") == 0;
    const dg_family *family =
        find_family(config, "model_type", is_multimodal ? "gemma3_text" : name, false);
    json_t *defaults = dg_config_literal(checkpoint, llama_defaults);

    if (family && family->defaults)
        dg_checkpoint_require_memory(
            checkpoint,
            json_object_update(defaults, dg_config_literal(checkpoint, family->defaults)) == 0);
    if (is_multimodal)
        *config = dg_config_within(config, "text_config");
    config->defaults = defaults;
    return family;
}

const dg_family *dg_choose_family(dg_config *config)
{
    const dg_family *family =
        config->checkpoint->is_gguf ? choose_for_gguf(config) : choose_for_folder(config);
    return dg_checkpoint_ok(config->checkpoint) ? family : NULL;
}
