#include "import/sampling.h"

enum { MOST_STOP_TOKENS = 256 };

struct stops {
    int32_t tokens[MOST_STOP_TOKENS];
    size_t count;
    int64_t vocabulary;
};

/* A token outside the vocabulary is never sampled, so it stops nothing. */
static void add_stop(struct stops *stops, int64_t token)
{
    for (size_t i = 0; i < stops->count; i++) {
        if (stops->tokens[i] == token)
            return;
    }
    if (token >= 0 && token < stops->vocabulary && stops->count < MOST_STOP_TOKENS)
        stops->tokens[stops->count++] = (int32_t)token;
}

/* The setting is one token or a list. */
static void read_stops(const dg_config *config, const char *key, struct stops *stops)
{
    const json_t *value = dg_config_get(config, key);
    size_t count = json_is_array(value) ? json_array_size(value) : value != NULL;

    for (size_t i = 0; i < count; i++) {
        const json_t *token = json_is_array(value) ? json_array_get(value, i) : value;
        if (!json_is_integer(token) || count > MOST_STOP_TOKENS) {
            dg_config_refuse(config, key, DG_ERR_MODEL, "must be a token, or a list of up to %d",
                             MOST_STOP_TOKENS);
            return;
        }
        add_stop(stops, json_integer_value(token));
    }
}

static void keep_stops(dg_checkpoint *checkpoint, const struct stops *stops, dg_language_info *info)
{
    info->stop_tokens = dg_arena_copy(&checkpoint->model->arena, stops->tokens, stops->count,
                                      sizeof *stops->tokens);
    info->n_stop_tokens = stops->count;
    dg_checkpoint_require_memory(checkpoint, info->stop_tokens);
}

/* Some files switch a setting off with 0 or -1. */
static double read_limit(const dg_config *config, const char *key, double fallback, double most)
{
    const json_t *value = dg_config_get(config, key);

    if (value && (!json_is_number(value) || json_number_value(value) > most))
        dg_config_refuse(config, key, DG_ERR_MODEL, "must be a number up to %.0f", most);
    else if (value)
        return json_number_value(value) > 0 ? json_number_value(value) : 0;
    return fallback;
}

struct sampling_keys {
    const char *temperature, *top_k, *top_p, *min_p, *penalty;
};

static void read_sampling(const dg_config *config, const struct sampling_keys *keys, bool samples,
                          int64_t top_k, dg_language_info *info)
{
    enum { MOST_FACTOR = 1000 };
    double top_p = read_limit(config, keys->top_p, 1, 1);
    double penalty = read_limit(config, keys->penalty, 1, MOST_FACTOR);

    info->temperature = samples ? (float)read_limit(config, keys->temperature, 1, MOST_FACTOR) : 0;
    info->top_k = (int64_t)read_limit(config, keys->top_k, (double)top_k, INT32_MAX);
    info->top_p = top_p > 0 ? (float)top_p : 1;
    info->min_p = (float)read_limit(config, keys->min_p, 0, 1);
    info->repetition_penalty = penalty > 0 ? (float)penalty : 1;
}

static const struct sampling_keys json_keys = {"temperature", "top_k", "top_p", "min_p",
                                               "repetition_penalty"};

void dg_read_folder_sampling(const dg_config *whole, const dg_config *text,
                             const dg_architecture *architecture, dg_language_info *info)
{
    enum { TRANSFORMERS_TOP_K = 50 };
    static const char file[] = "generation_config.json", stop_key[] = "eos_token_id";
    dg_checkpoint *checkpoint = whole->checkpoint;
    dg_config config = dg_folder_has(checkpoint, file) ? dg_config_read(checkpoint, file) : *whole;
    struct stops stops = {.vocabulary = architecture->vocabulary};

    if (dg_config_has(&config, stop_key))
        read_stops(&config, stop_key, &stops);
    else
        read_stops(dg_config_has(whole, stop_key) ? whole : text, stop_key, &stops);
    keep_stops(checkpoint, &stops, info);
    read_sampling(&config, &json_keys, dg_config_flag(&config, "do_sample", false),
                  TRANSFORMERS_TOP_K, info);
}

void dg_read_genai_sampling(const dg_config *model, const dg_config *search, dg_language_info *info)
{
    struct stops stops = {.vocabulary = info->vocabulary};

    read_stops(model, "eos_token_id", &stops);
    keep_stops(model->checkpoint, &stops, info);
    read_sampling(search, &json_keys, dg_config_flag(search, "do_sample", false), 0, info);
}

/* GGUF has room for one token of each kind, so the others are known by their texts. */
static void find_ends_of_turns(dg_checkpoint *checkpoint, dg_gguf *gguf, struct stops *stops)
{
    enum { END, RETURN };
    static const char *const texts[] = {
        [END] = "<|end|>", [RETURN] = "<|return|>", "<|call|>",   "<|eot_id|>",    "<|eom_id|>",
        "<|end_of_text|>", "<|endoftext|>",         "<|im_end|>", "<end_of_turn>", "<eos>",
    };
    int64_t tokens[DG_COUNT(texts)];

    dg_gguf_find_texts(checkpoint, gguf, "tokenizer.ggml.tokens", texts, DG_COUNT(texts), tokens);
    if (tokens[RETURN] >= 0) /* gpt-oss ends its reasoning so, and goes on to the answer */
        tokens[END] = -1;
    for (size_t i = 0; i < DG_COUNT(texts); i++)
        add_stop(stops, tokens[i]);
}

void dg_read_gguf_sampling(dg_checkpoint *checkpoint, dg_gguf *gguf,
                           const dg_architecture *architecture, dg_language_info *info)
{
    static const struct sampling_keys keys = {"temp", "top_k", "top_p", "min_p", "penalty_repeat"};
    dg_config config = {checkpoint, dg_gguf_settings(checkpoint, gguf),
                        .key_prefix = "tokenizer.ggml."};
    struct stops stops = {.vocabulary = architecture->vocabulary};

    read_stops(&config, "eos_token_id", &stops);
    read_stops(&config, "eot_token_id", &stops);
    read_stops(&config, "eom_token_id", &stops);
    find_ends_of_turns(checkpoint, gguf, &stops);
    keep_stops(checkpoint, &stops, info);
    config.key_prefix = "general.sampling.";
    read_sampling(&config, &keys, dg_config_has(&config, keys.temperature), 0, info);
}
