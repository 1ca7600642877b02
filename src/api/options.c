#include "api/options.h"

#include "base/suggest.h"
#include "check/check.h"
#include "dougong/operator.h"
#include "graph/support.h"
#include "ops/ops.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

dg_options dg_default_options(void)
{
    return (dg_options){
        .settings = {.fold_budget = DG_DEFAULT_FOLD_BUDGET, .l2_bytes = -1},
        .pipeline = dg_pipeline,
        .most_rewrites = INT64_MAX,
        .most_tuned_nodes = INT64_MAX,
        .most_check_seeds = DG_CHECK_SEEDS,
    };
}

dg_options *dg_options_create(void)
{
    dg_options *options = malloc(sizeof *options);
    if (options)
        *options = dg_default_options();
    return options;
}

void dg_options_free(dg_options *options)
{
    if (!options)
        return;
    free(options->passes.selected.at);
    free(options->passes.disabled.at);
    free(options->dims.at);
    free(options->warnings.at);
    free(options->sharding.globs.at);
    dg_map_free(&options->overrides.initializers);
    dg_map_free(&options->overrides.data_files);
    dg_map_free(&options->overrides.named_dims);
    dg_map_free(&options->overrides.denoted_dims);
    dg_target_release(options->target);
    dg_pass_file_release(options->pass_file);
    dg_arena_free(&options->texts);
    free(options);
}

dg_status dg_options_set_threads(dg_options *options, int threads, dg_error *err)
{
    if (threads < 0 || threads > DG_MAX_THREADS)
        return dg_fail(err, DG_ERR_ARGUMENT,
                       "the number of threads must be 1 to %d, or 0 for every core, not %d",
                       DG_MAX_THREADS, threads);
    options->threads = threads;
    return DG_OK;
}

void dg_options_set_progress(dg_options *options, dg_progress_fn *report, void *context)
{
    options->report_progress = report;
    options->progress_context = context;
}

int dg_options_threads(const dg_options *options)
{
    return options && options->threads ? options->threads : dg_cpu_cores();
}

int64_t dg_options_memory_limit(const dg_options *options)
{
    return options && options->memory_limit ? options->memory_limit : dg_cpu_memory_bytes();
}

/* A common row may be about an aclnn interface, which is no operator. */
static dg_status check_row(const dg_target *target, size_t index, dg_error *err)
{
    const dg_support_row *row = &target->rows[index];
    const dg_op_def *op = dg_find_op(NULL, row->name);
    dg_suggestion suggestion = {.typed = row->name};

    if (op)
        return dg_check_support_row(row, op, err);
    if (index < target->n_common_rows)
        return DG_OK;
    for (const dg_op_def *const *known = dg_ops; *known; known++)
        dg_suggestion_offer(&suggestion, (*known)->name);
    for (size_t i = 0; i < target->n_common_rows; i++)
        dg_suggestion_offer(&suggestion, target->rows[i].name);
    return dg_suggestion_fail(&suggestion, "operator", err);
}

dg_status dg_open_checked_target(const char *name, dg_target **target, dg_error *err)
{
    if (dg_target_open(name, target, err) != DG_OK)
        return err->status;
    for (size_t i = 0; i < (*target)->n_rows; i++) {
        if (check_row(*target, i, err) != DG_OK) {
            dg_target_release(*target);
            *target = NULL;
            return dg_fail_within(err, "%s: operators", name);
        }
    }
    return DG_OK;
}

dg_status dg_options_set_target(dg_options *options, const char *target, dg_error *err)
{
    dg_target *opened;

    if (dg_open_checked_target(target, &opened, err) != DG_OK)
        return err->status;
    dg_target_release(options->target);
    options->target = opened;
    return DG_OK;
}

dg_status dg_options_target(const dg_options *options, dg_target **target, dg_error *err)
{
    *target = options ? dg_target_share(options->target) : NULL;
    return *target ? DG_OK : dg_target_open(NULL, target, err);
}

dg_settings dg_options_settings(const dg_options *options, const dg_target *target)
{
    dg_settings settings = options->settings;

    settings.target = target;
    if (settings.l2_bytes < 0)
        settings.l2_bytes = target->l2_bytes;
    return settings;
}

const char *dg_options_chip(const dg_options *options)
{
    return dg_target_chip(options ? options->target : NULL);
}

dg_status dg_options_require(const dg_options *options, const char *name, dg_error *err)
{
    const dg_target *target = options ? options->target : NULL;
    const dg_support_row *row = dg_target_row(target, name);

    if (target && row && row->support == DG_SUPPORT_NO)
        return dg_fail(err, DG_ERR_TARGET, "%s does not have %s", target->name, name);
    return DG_OK;
}

dg_status dg_options_require_dtype(const dg_options *options, const char *interface,
                                   const char *argument, dg_dtype dtype, dg_error *err)
{
    return dg_check_argument_dtype(options ? options->target : NULL, interface, argument, dtype,
                                   err);
}

bool dg_options_follows(const dg_options *options, const char *rule)
{
    return dg_target_follows(options ? options->target : NULL, rule);
}

void dg_options_set_optimize(dg_options *options, bool optimize)
{
    options->passes.none = !optimize;
}

dg_status dg_options_select_pass(dg_options *options, const char *pass, dg_error *err)
{
    const dg_pass *found;

    if (dg_find_pass(options->pipeline, pass, &found, err) != DG_OK)
        return err->status;
    options->passes.only_selected = true;
    return DG_LIST_PUSH(&options->passes.selected, found) ? DG_OK : dg_out_of_memory(err);
}

dg_status dg_options_disable_pass(dg_options *options, const char *pass, dg_error *err)
{
    const dg_pass *found;

    if (dg_find_pass(options->pipeline, pass, &found, err) != DG_OK)
        return err->status;
    return DG_LIST_PUSH(&options->passes.disabled, found) ? DG_OK : dg_out_of_memory(err);
}

dg_status dg_options_set_dim(dg_options *options, const char *name, int64_t size, dg_error *err)
{
    if (size < 0 || size > DG_MAX_ELEMENTS)
        return dg_fail(err, DG_ERR_ARGUMENT, "dim \"%s\" cannot be %" PRId64, name, size);

    for (size_t i = 0; i < options->dims.count; i++) {
        if (strcmp(options->dims.at[i].name, name) == 0) {
            options->dims.at[i].size = size;
            return DG_OK;
        }
    }
    dg_fixed_dim dim = {dg_arena_strndup(&options->texts, name, strlen(name)), size};
    return dim.name && DG_LIST_PUSH(&options->dims, dim) ? DG_OK : dg_out_of_memory(err);
}

dg_status dg_options_set_mesh(dg_options *options, const char *mesh, dg_error *err)
{
    return dg_parse_mesh(mesh, &options->sharding.mesh, err);
}

dg_status dg_options_shard(dg_options *options, const char *glob, const char *mapping,
                           dg_error *err)
{
    dg_shard_glob copy = {dg_arena_strndup(&options->texts, glob, strlen(glob)),
                          dg_arena_strndup(&options->texts, mapping, strlen(mapping))};
    if (!copy.glob || !copy.mapping || !DG_LIST_PUSH(&options->sharding.globs, copy))
        return dg_out_of_memory(err);
    return DG_OK;
}

void dg_options_set_ranks(dg_options *options, dg_ranks *ranks)
{
    options->ranks = ranks;
}

void dg_options_set_auto_sharding(dg_options *options, bool is_automatic)
{
    options->sharding.is_automatic = is_automatic;
}

void dg_options_set_strict_sharding(dg_options *options, bool is_strict)
{
    options->sharding.is_strict = is_strict;
}

/* ---- Options by key. Each setter returns false for a value that it does not take. ---- */

/* As GNU's tools have it: K and KiB are 1024 bytes, and KB is 1000. 0 if it is no unit. */
static double bytes_in_unit(const char *unit)
{
    static const char prefixes[] = "KMGT";
    if (!*unit || strcasecmp(unit, "B") == 0)
        return 1;

    const char *prefix = strchr(prefixes, toupper((unsigned char)*unit++));
    bool is_decimal = strcasecmp(unit, "B") == 0;
    if (!prefix ||
        !(is_decimal || !*unit || strcasecmp(unit, "i") == 0 || strcasecmp(unit, "iB") == 0))
        return 0;
    return pow(is_decimal ? 1000 : 1024, (double)(prefix - prefixes + 1));
}

/* "4096", "2G" or "1.5 GiB" */
static bool parse_bytes(const char *text, int64_t *bytes)
{
    const char *unit;
    double number = dg_parse_double(text, &unit);
    double scale = bytes_in_unit(unit + strspn(unit, " "));
    double size = ceil(number * scale);

    if (unit == text || scale == 0 || (scale == 1 && size != number) ||
        !(number >= 0 && size <= 0x1p63))
        return false;
    *bytes = size < 0x1p63 ? (int64_t)size : INT64_MAX;
    return true;
}

static bool set_fold_budget(dg_options *options, const char *value)
{
    return parse_bytes(value, &options->settings.fold_budget);
}

static bool set_l2_size(dg_options *options, const char *value)
{
    return parse_bytes(value, &options->settings.l2_bytes);
}

static bool set_memory_limit(dg_options *options, const char *value)
{
    return parse_bytes(value, &options->memory_limit);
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
    char *end;
    long long tokens = strtoll(value, &end, 10);
    if (*end || tokens < 1 || tokens > DG_MOST_CONTEXT)
        return false;
    options->language.context = tokens;
    return true;
}

static bool set_seed(dg_options *options, const char *value)
{
    char *end;
    long long seed = strtoll(value, &end, 10);
    if (end == value || *end || seed < 0 || seed > UINT32_MAX)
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
    {"memory_limit", takes_bytes, set_memory_limit},
    {"pass_file", .read = read_pass_file},
    {"precision", "float32 or bfloat16", set_precision},
    {"quantize", "int8, int4 or none", set_quantize},
    {"quantize_experts", "int8, mxfp8, mxfp4 or none", set_quantize_experts},
    {"seed", "a number from 0 to 4294967295", set_seed},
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
