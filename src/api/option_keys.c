/* Options by key. Each setter returns false for a value that it does not take. */
#include "api/options.h"
#include "api/units.h"
#include "base/suggest.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool set_fold_budget(dg_options *options, const char *value)
{
    return dg_parse_bytes(value, &options->settings.fold_budget);
}

static bool set_l2_size(dg_options *options, const char *value)
{
    return dg_parse_bytes(value, &options->settings.l2_bytes);
}

static bool set_memory_limit(dg_options *options, const char *value)
{
    return dg_parse_bytes(value, &options->memory_limit);
}

static bool set_run_mode(dg_options *options, const char *value)
{
    char *end;
    options->settings.is_training = strtoll(value, &end, 10) == 1 && !*end;
    return true;
}

static bool set_kernels(dg_options *options, const char *value)
{
    bool is_reference = strcasecmp(value, "reference") == 0;
    if (!is_reference && strcasecmp(value, "tuned") != 0)
        return false;
    options->most_tuned_nodes = is_reference ? 0 : INT64_MAX;
    return true;
}

static bool set_precision(dg_options *options, const char *value)
{
    dg_dtype dtype = dg_dtype_from_name(value);
    if (dtype != DG_FLOAT32 && dtype != DG_BFLOAT16)
        return false;
    options->settings.precision = dtype;
    return true;
}

static bool set_skip_padding(dg_options *options, const char *value)
{
    if (strcmp(value, "0") != 0 && strcmp(value, "1") != 0)
        return false;
    options->settings.skips_padding = *value == '1';
    return true;
}

static bool set_quantize(dg_options *options, const char *value)
{
    int bits = strcasecmp(value, "int8") == 0 ? 8 : strcasecmp(value, "int4") == 0 ? 4 : 0;
    if (bits == 0 && strcasecmp(value, "none") != 0)
        return false;
    options->settings.weight_bits = bits;
    return true;
}

static bool set_quantize_experts(dg_options *options, const char *value)
{
    static const struct {
        const char *name;
        dg_dtype dtype;
    } choices[] = {
        {"none"}, {"int8", DG_INT8}, {"mxfp8", DG_FLOAT8_E4M3FN}, {"mxfp4", DG_FLOAT4_E2M1}};

    for (size_t i = 0; i < DG_COUNT(choices); i++) {
        if (strcasecmp(value, choices[i].name) == 0) {
            options->settings.expert_dtype = choices[i].dtype;
            return true;
        }
    }
    return false;
}

static bool set_cache(dg_options *options, const char *value)
{
    static const dg_dtype choices[] = {DG_FLOAT32, DG_FLOAT16, DG_INT8};

    for (size_t i = 0; i < DG_COUNT(choices); i++) {
        if (strcasecmp(value, dg_dtype_name(choices[i])) == 0) {
            options->language.cache_dtype = choices[i];
            return true;
        }
    }
    return false;
}

static bool set_context(dg_options *options, const char *value)
{
    return dg_parse_count(value, 1, DG_MOST_CONTEXT, &options->language.context);
}

static bool set_seed(dg_options *options, const char *value)
{
    int64_t seed;
    if (!dg_parse_count(value, 0, UINT32_MAX, &seed))
        return false;
    options->seed = (uint64_t)seed + 1; /* 0 means a fresh one */
    return true;
}

static bool set_unsupported(dg_options *options, const char *value)
{
    bool allows = strcasecmp(value, "report") == 0;
    if (!allows && strcasecmp(value, "error") != 0)
        return false;
    options->allows_unsupported = allows;
    return true;
}

static bool set_verify_tolerance(dg_options *options, const char *value)
{
    const char *end;
    double tolerance = dg_parse_double(value, &end);
    if (*end || !(tolerance > 0))
        return false;
    options->verify_tolerance = tolerance;
    return true;
}

static dg_status read_pass_file(dg_options *options, const char *path, dg_error *err)
{
    dg_pass_file *file;

    if (dg_pass_file_open(path, options->pass_file, &file, err) != DG_OK)
        return err->status;
    dg_pass_file_release(options->pass_file);
    options->pass_file = file;
    options->pipeline = file->pipeline;
    return DG_OK;
}

/* ---- What a mesh is chosen for ---- */

static bool set_ranks(dg_options *options, const char *value)
{
    return dg_parse_count(value, 1, DG_MOST_CHOSEN_RANKS, &options->sharding.cluster.ranks);
}

static bool set_rank_memory(dg_options *options, const char *value)
{
    return dg_parse_bytes(value, &options->sharding.cluster.memory);
}

static bool set_rank_bandwidth(dg_options *options, const char *value)
{
    static const dg_unit units[] = {{"", 1}, {"B", 1}, {"B/s", 1}, {NULL}};
    return dg_parse_rate(value, units, &options->sharding.cluster.bandwidth);
}

static bool set_rank_flops(dg_options *options, const char *value)
{
    static const dg_unit units[] = {{"", 1}, {"FLOPS", 1}, {"FLOP/s", 1}, {NULL}};
    return dg_parse_rate(value, units, &options->sharding.cluster.flops);
}

static bool set_link_speed(dg_options *options, const char *value)
{
    static const dg_unit units[] = {{"", 1},    {"bit", 1}, {"bit/s", 1}, {"b/s", 1},
                                    {"bps", 1}, {"B/s", 8}, {NULL}};
    return dg_parse_rate(value, units, &options->sharding.cluster.link_bits);
}

static bool set_link_latency(dg_options *options, const char *value)
{
    return dg_parse_seconds(value, &options->sharding.cluster.latency);
}

static bool set_sequences(dg_options *options, const char *value)
{
    return dg_parse_count(value, 1, INT32_MAX, &options->sharding.workload.sequences);
}

static bool set_prompt_tokens(dg_options *options, const char *value)
{
    return dg_parse_count(value, 0, INT32_MAX, &options->sharding.workload.prompt_tokens);
}

static bool set_new_tokens(dg_options *options, const char *value)
{
    return dg_parse_count(value, 0, INT32_MAX, &options->sharding.workload.new_tokens);
}

/* ---- The table ---- */

static const char takes_bytes[] = "a number of bytes, such as 4096 or 2G";

static const struct {
    const char *key;
    const char *takes;
    bool (*set)(dg_options *options, const char *value);
    /* Instead, for a value that is a path. */
    dg_status (*read)(dg_options *options, const char *path, dg_error *err);
} keyed_options[] = {
    {"cache", "float32, float16 or int8", set_cache},
    {"context", "a number of tokens from 1 to 16777216", set_context},
    {"fold_budget", takes_bytes, set_fold_budget},
    {"fusion_switch_file", .read = dg_read_switch_file},
    {"ge.graphRunMode", "any value", set_run_mode},
    {"kernels", "tuned or reference", set_kernels},
    {"l2_size", takes_bytes, set_l2_size},
    {"link_latency", "a time, such as 50us or 0.2ms", set_link_latency},
    {"link_speed", "bits a second, such as 10G or 400Mbit/s", set_link_speed},
    {"memory_limit", takes_bytes, set_memory_limit},
    {"new_tokens", "a number of tokens", set_new_tokens},
    {"pass_file", .read = read_pass_file},
    {"precision", "float32 or bfloat16", set_precision},
    {"prompt_tokens", "a number of tokens", set_prompt_tokens},
    {"quantize", "int8, int4 or none", set_quantize},
    {"quantize_experts", "int8, mxfp8, mxfp4 or none", set_quantize_experts},
    {"rank_bandwidth", "bytes a second, such as 100G", set_rank_bandwidth},
    {"rank_flops", "operations a second, such as 2T", set_rank_flops},
    {"rank_memory", takes_bytes, set_rank_memory},
    {"ranks", "a number from 1 to 4096", set_ranks},
    {"seed", "a number from 0 to 4294967295", set_seed},
    {"sequences", "a number from 1", set_sequences},
    {"skip_padding", "0 or 1", set_skip_padding},
    {"unsupported", "error or report", set_unsupported},
    {"verify_tolerance", "a number above 0", set_verify_tolerance},
};

dg_status dg_options_set(dg_options *options, const char *key, const char *value, dg_error *err)
{
    dg_suggestion suggestion = {.typed = key};

    for (size_t i = 0; i < DG_COUNT(keyed_options); i++) {
        dg_suggestion_offer(&suggestion, keyed_options[i].key);
        if (strcasecmp(keyed_options[i].key, key) != 0)
            continue;
        if (keyed_options[i].read)
            return keyed_options[i].read(options, value, err);
        if (keyed_options[i].set(options, value))
            return DG_OK;
        return dg_fail(err, DG_ERR_ARGUMENT, "option %s takes %s, not \"%s\"", keyed_options[i].key,
                       keyed_options[i].takes, value);
    }
    return dg_suggestion_fail(&suggestion, "option", err);
}
