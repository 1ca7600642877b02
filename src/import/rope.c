/* The frequencies of rotary embeddings, with their scalings. They are rounded to float32 where
 * transformers rounds them, since a position multiplies the difference. */
#include "import/architecture.h"
#include "import/weights.h"

#include <math.h>

static const double turn = 6.283185307179586;

/* Either format's settings. */
struct scaling {
    double theta;
    double factor;          /* how many times slower a scaled pair turns */
    double original_length; /* the context before scaling */
    /* How much of that scaling a pair takes, from 0 to 1; NULL for all of it. */
    double (*share)(const struct scaling *scaling, int64_t pair, int64_t pairs);
    double slow_turns, fast_turns; /* within the original length: all of it, and none */
    bool truncates;
    const float *divisors, *long_divisors; /* one for each pair; or NULL */
};

static float base_frequency(double theta, int64_t pair, int64_t pairs)
{
    return 1 / powf((float)theta, (float)pair / (float)pairs);
}

static double clamped(double share)
{
    return fmin(fmax(share, 0), 1);
}

static double llama3_share(const struct scaling *scaling, int64_t pair, int64_t pairs)
{
    double turns = scaling->original_length * base_frequency(scaling->theta, pair, pairs) / turn;
    return clamped((scaling->fast_turns - turns) / (scaling->fast_turns - scaling->slow_turns));
}

static double pair_that_turns(const struct scaling *scaling, double turns, int64_t pairs)
{
    return (double)pairs * log(scaling->original_length / (turns * turn)) / log(scaling->theta);
}

static double yarn_share(const struct scaling *scaling, int64_t pair, int64_t pairs)
{
    double low = pair_that_turns(scaling, scaling->fast_turns, pairs);
    double high = pair_that_turns(scaling, scaling->slow_turns, pairs);

    low = fmax(scaling->truncates ? floor(low) : low, 0);
    high = fmin(scaling->truncates ? ceil(high) : high, (double)(2 * pairs - 1));
    return clamped(((double)pair - low) / (high == low ? 0.001 : high - low));
}

static double yarn_gain(double factor, double weight)
{
    return factor <= 1 ? 1 : 0.1 * weight * log(factor) + 1;
}

static const float *frequencies(dg_checkpoint *checkpoint, const struct scaling *scaling,
                                int64_t pairs, const float *divisors)
{
    float *all = dg_checkpoint_alloc(checkpoint, (size_t)pairs, sizeof *all);

    for (int64_t pair = 0; all && pair < pairs; pair++) {
        double share = scaling->share ? scaling->share(scaling, pair, pairs) : 1;
        double slowed = share / scaling->factor + (1 - share);

        all[pair] = (float)(base_frequency(scaling->theta, pair, pairs) * slowed /
                            (divisors ? divisors[pair] : 1));
        if (!isfinite(all[pair]))
            dg_checkpoint_fail(checkpoint, DG_ERR_MODEL,
                               "its rope scaling gives a frequency that is not finite");
    }
    return all;
}

static void finish(dg_checkpoint *checkpoint, const struct scaling *scaling, dg_rope *rope)
{
    rope->frequencies = frequencies(checkpoint, scaling, rope->pairs, scaling->divisors);
    if (scaling->long_divisors) {
        rope->long_frequencies =
            frequencies(checkpoint, scaling, rope->pairs, scaling->long_divisors);
        rope->switch_length = (int64_t)scaling->original_length;
    }
}

/* ---- config.json ---- */

static const float *read_divisors(const dg_config *config, const char *key, int64_t pairs)
{
    const json_t *list = dg_config_list(config, key, pairs);
    float *divisors = dg_checkpoint_alloc(config->checkpoint, (size_t)pairs, sizeof *divisors);

    for (int64_t pair = 0; divisors && pair < pairs; pair++) {
        divisors[pair] = (float)json_number_value(json_array_get(list, (size_t)pair));
        if (!(divisors[pair] > 0))
            dg_config_refuse(config, key, DG_ERR_MODEL, "must list %" PRId64 " numbers above 0",
                             pairs);
    }
    return divisors;
}

static void read_yarn(const dg_config *own, struct scaling *scaling, dg_rope *rope)
{
    double weight = dg_config_number(own, "mscale", 0);
    double score_weight = dg_config_number(own, "mscale_all_dim", 0);
    double score_gain = yarn_gain(scaling->factor, score_weight);
    double gain = weight > 0 && score_weight > 0 ? yarn_gain(scaling->factor, weight) / score_gain
                                                 : yarn_gain(scaling->factor, 1);

    scaling->share = yarn_share;
    scaling->fast_turns = dg_config_number(own, "beta_fast", 32);
    scaling->slow_turns = dg_config_number(own, "beta_slow", 1);
    scaling->truncates = dg_config_flag(own, "truncate", true);
    rope->gain = dg_config_number(own, "attention_factor", gain);
    rope->score_gain = score_gain * score_gain;
}

static void read_longrope(const dg_config *own, struct scaling *scaling, dg_rope *rope)
{
    double growth = scaling->factor <= 1 ? 0 : log(scaling->factor) / log(scaling->original_length);

    rope->gain = dg_config_number(own, "attention_factor", sqrt(1 + growth));
    scaling->factor = 1;
    scaling->divisors = read_divisors(own, "short_factor", rope->pairs);
    scaling->long_divisors = read_divisors(own, "long_factor", rope->pairs);
}

/* The rope's own settings override those beside them. */
static const dg_config *holder_of(const char *key, const dg_config *own, const dg_config *config)
{
    return dg_config_has(own, key) ? own : config;
}

static int64_t read_pairs(const dg_config *own, const dg_config *config,
                          const dg_architecture *model, int64_t rotated)
{
    const dg_config *holder = holder_of("partial_rotary_factor", own, config);
    double part = dg_config_number(holder, "partial_rotary_factor", 1);

    if (!dg_has_trait(model, DG_PARTIAL_ROTARY))
        dg_config_require(holder, "{'partial_rotary_factor': [1]}");
    int64_t elements = (int64_t)((double)rotated * fmin(part, 1));
    if (part > 1 || elements == 0 || elements % 2 != 0)
        dg_config_refuse(holder, "partial_rotary_factor", DG_ERR_MODEL,
                         "must leave an even number of a head's %" PRId64 " elements", rotated);
    return elements / 2;
}

static dg_rope read_from_folder(const dg_config *own, const dg_config *config,
                                const char *theta_key, const dg_architecture *model,
                                int64_t rotated)
{
    static const char length_key[] = "original_max_position_embeddings";
    const char *type_key = dg_config_has(own, "rope_type") ? "rope_type" : "type";
    const char *type = dg_config_text(own, type_key, "default");
    dg_rope rope = {read_pairs(own, config, model, rotated), .gain = 1, .score_gain = 1};
    struct scaling scaling = {
        .theta = dg_config_has(own, "rope_theta")
                     ? dg_config_number(own, "rope_theta", DG_NO_FALLBACK)
                     : dg_config_number(config, theta_key, DG_NO_FALLBACK),
        .original_length = (double)dg_config_count(dg_config_get(config, length_key) ? config : own,
                                                   length_key, model->context, INT32_MAX),
    };
    /* Phi-3's first configs have other names for LongRoPE. */
    bool is_longrope =
        strcmp(type, "longrope") == 0 || (dg_has_trait(model, DG_PARTIAL_ROTARY) &&
                                          (strcmp(type, "su") == 0 || strcmp(type, "yarn") == 0));

    if (is_longrope || strcmp(type, "yarn") == 0) {
        scaling.factor =
            dg_config_number(own, "factor", (double)model->context / scaling.original_length);
        (is_longrope ? read_longrope : read_yarn)(own, &scaling, &rope);
    } else if (strcmp(type, "llama3") == 0) {
        scaling.factor = dg_config_number(own, "factor", DG_NO_FALLBACK);
        scaling.share = llama3_share;
        scaling.slow_turns = dg_config_number(own, "low_freq_factor", DG_NO_FALLBACK);
        scaling.fast_turns = dg_config_number(own, "high_freq_factor", DG_NO_FALLBACK);
    } else if (strcmp(type, "linear") == 0) {
        scaling.factor = dg_config_number(own, "factor", DG_NO_FALLBACK);
    } else if (strcmp(type, "default") == 0) {
        scaling.factor = 1;
    } else {
        dg_config_refuse(own, type_key, DG_ERR_UNSUPPORTED,
                         "must be default, linear, llama3, yarn or longrope");
    }
    finish(config->checkpoint, &scaling, &rope);
    return rope;
}

static void read_folder_ropes(const dg_config *config, dg_architecture *model, int64_t rotated)
{
    /* transformers 4 writes the first, and 5 the second. */
    bool is_old = json_object_size(dg_config_get(config, "rope_scaling")) > 0;
    dg_config own = dg_config_within(config, is_old ? "rope_scaling" : "rope_parameters");
    dg_config sliding = dg_config_within(&own, "sliding_attention");

    if (dg_has_trait(model, DG_GEMMA)) {
        if (!is_old)
            own = dg_config_within(&own, "full_attention");
        model->attention.sliding_rope =
            read_from_folder(&sliding, config, "rope_local_base_freq", model, rotated);
    } else {
        dg_config_require(&own, "{'full_attention': [null], 'sliding_attention': [null]}");
    }
    model->attention.rope = read_from_folder(&own, config, "rope_theta", model, rotated);
}

/* ---- GGUF ---- */

static const float *take_divisors(dg_checkpoint *checkpoint, const char *name, int64_t pairs)
{
    float *divisors = dg_checkpoint_alloc(checkpoint, (size_t)pairs, sizeof *divisors);

    dg_copy_floats(dg_take_floats(checkpoint, name, DG_SHAPE(pairs)), divisors);
    return divisors;
}

static void read_gguf_yarn(const dg_config *config, struct scaling *scaling, dg_rope *rope)
{
    /* The converter keeps a tenth of "mscale_all_dim", and takes "mscale" to be the same. */
    double score_weight = 10 * dg_config_number(config, "rope.scaling.yarn_log_multiplier", 0);
    double score_gain = yarn_gain(scaling->factor, score_weight);

    dg_config_require(config, "{'rope.scaling.yarn_ext_factor': [1]}");
    scaling->share = yarn_share;
    scaling->fast_turns = dg_config_number(config, "rope.scaling.yarn_beta_fast", 32);
    scaling->slow_turns = dg_config_number(config, "rope.scaling.yarn_beta_slow", 1);
    scaling->truncates = dg_config_flag(config, "rope.scaling.yarn_truncate", true);
    rope->gain *= dg_config_number(config, "rope.scaling.yarn_attn_factor",
                                   score_weight > 0 ? 1 : yarn_gain(scaling->factor, 1));
    rope->score_gain = score_gain * score_gain;
}

static void read_gguf_ropes(const dg_config *config, dg_architecture *model, int64_t pairs)
{
    dg_checkpoint *checkpoint = config->checkpoint;
    const char *type = dg_config_text(config, "rope.scaling.type", "linear");
    double factor = dg_config_number(
        config,
        dg_config_has(config, "rope.scale_linear") ? "rope.scale_linear" : "rope.scaling.factor",
        0);
    dg_rope *rope = &model->attention.rope;
    struct scaling scaling = {
        .theta = dg_config_number(config, "rope.freq_base", 1e4),
        .factor = factor == 0 || strcmp(type, "none") == 0 ? 1 : factor,
        .original_length = (double)dg_config_count(config, "rope.scaling.original_context_length",
                                                   model->context, INT32_MAX),
    };

    *rope = (dg_rope){pairs, .gain = dg_config_number(config, "rope.scaling.attn_factor", 1),
                      .score_gain = 1};
    dg_config_require(config, "{'rope.scaling.alpha': [0]}");
    if (strcmp(type, "yarn") == 0)
        read_gguf_yarn(config, &scaling, rope);
    else if (strcmp(type, "none") != 0 && strcmp(type, "linear") != 0 &&
             strcmp(type, "longrope") != 0)
        dg_config_refuse(config, "rope.scaling.type", DG_ERR_UNSUPPORTED,
                         "must be none, linear, yarn or longrope");

    if (dg_find_stored(checkpoint, "rope_freqs.weight")) {
        scaling.divisors = take_divisors(checkpoint, "rope_freqs.weight", pairs);
    } else if (strcmp(type, "longrope") == 0 ||
               dg_find_stored(checkpoint, "rope_factors_long.weight")) {
        scaling.divisors = take_divisors(checkpoint, "rope_factors_short.weight", pairs);
        scaling.long_divisors = take_divisors(checkpoint, "rope_factors_long.weight", pairs);
    }
    finish(checkpoint, &scaling, rope);

    if (dg_has_trait(model, DG_GEMMA)) {
        scaling = (struct scaling){dg_config_number(config, "rope.freq_base_swa", 1e4), 1};
        model->attention.sliding_rope = (dg_rope){pairs, .gain = 1};
        finish(checkpoint, &scaling, &model->attention.sliding_rope);
    }
}

void dg_read_rope(const dg_config *config, dg_architecture *architecture, int64_t rotated)
{
    if (rotated % 2 != 0)
        dg_checkpoint_fail(config->checkpoint, DG_ERR_MODEL,
                           "%" PRId64 " elements of a head cannot be rotated in pairs", rotated);
    if (config->checkpoint->is_gguf)
        read_gguf_ropes(config, architecture, rotated / 2);
    else
        read_folder_ropes(config, architecture, rotated);
    if (architecture->attention.sliding_rope.long_frequencies)
        dg_checkpoint_fail(config->checkpoint, DG_ERR_UNSUPPORTED,
                           "longrope is not supported in sliding layers alone");
}
