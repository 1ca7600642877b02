#include "api/options.h"

#include "base/suggest.h"
#include "check/check.h"
#include "dougong/operator.h"
#include "graph/support.h"
#include "ops/ops.h"

#include <stdlib.h>
#include <string.h>

dg_options dg_default_options(void)
{
    return (dg_options){
        .settings = {.fold_budget = DG_DEFAULT_FOLD_BUDGET, .l2_bytes = -1},
        .pipeline = dg_pipeline,
        .most_rewrites = INT64_MAX,
        .most_tuned_nodes = INT64_MAX,
        .sharding.workload = {.sequences = 1, .prompt_tokens = 2048, .new_tokens = 256},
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
    if (strcmp(mesh, "auto") != 0)
        return dg_parse_mesh(mesh, &options->sharding.mesh, err);
    options->sharding.mesh = (dg_mesh){0};
    options->sharding.is_automatic = true;
    return DG_OK;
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
