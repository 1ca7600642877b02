#include "api/same_model.h"

#include "base/hash.h"
#include "base/page.h"
#include "comm/agreement.h"
#include "graph/print.h"
#include "tensor/format.h"

#include <stdlib.h>

dg_status dg_keep_common_isas(dg_session *session, dg_ranks *ranks, dg_isa_set *isas, dg_error *err)
{
    dg_text unused = {""};

    for (int bit = 0; bit < DG_N_ISAS; bit++) {
        dg_isa isa = (dg_isa)(1 << bit);
        double has = (*isas & isa) != 0;
        double last_without = has ? -1 : ranks->index;

        if (dg_ranks_keep_largest(ranks, &has, err) != DG_OK ||
            dg_ranks_keep_largest(ranks, &last_without, err) != DG_OK)
            return err->status;
        if (has && last_without >= 0) {
            dg_text_append(&unused, "%s%s (rank %d)", *unused.text ? ", " : "", dg_isa_name(isa),
                           (int)last_without);
            *isas &= ~(dg_isa_set)isa;
        }
    }
    if (*unused.text &&
        !dg_report_warn(&session->report, session->model,
                        "no rank uses the instruction sets that one lacks: %s", unused.text))
        return dg_out_of_memory(err);
    return DG_OK;
}

/* ---- Options ---- */

static const char *dtype_or_default(dg_dtype dtype)
{
    return dtype ? dg_dtype_name(dtype) : "the default";
}

static void state_switch(const char *subject, bool is_on, FILE *out)
{
    fprintf(out, "%s\t%s\n", subject, is_on ? "on" : "off");
}

static void state_sharding(const dg_options *options, const dg_graph *graph, FILE *out)
{
    const dg_sharding_request *request = &options->sharding;

    fprintf(out, "the mesh\t%s\n", dg_mesh_text(&request->mesh).text);
    fputs("the list of annotations\t[", out);
    for (size_t i = 0; i < request->globs.count; i++)
        fprintf(out, "%s%s=%s", i ? " " : "", request->globs.at[i].glob,
                request->globs.at[i].mapping);
    fputs("]\n", out);
    state_switch("automatic sharding", dg_sharding_is_automatic(request, graph), out);
    state_switch("strict sharding", request->is_strict, out);
}

static void state_settings(const dg_options *options, const dg_model *model, FILE *out)
{
    static const char *const weights[] = {[0] = "none", [4] = "int4", [8] = "int8"};
    const dg_settings *settings = &options->settings;

    fprintf(out, "the target\t%s\n", model->target->name);
    fprintf(out, "the option quantize\t%s\n", weights[settings->weight_bits]);
    fprintf(out, "the option quantize_experts\t%s\n", dtype_or_default(settings->expert_dtype));
    fprintf(out, "the option precision\t%s\n", dtype_or_default(settings->precision));
    fprintf(out, "the option cache\t%s\n", dtype_or_default(options->language.cache_dtype));
    fprintf(out, "the option kernels\t%s\n", options->most_tuned_nodes ? "tuned" : "reference");
    fprintf(out, "the option fold_budget\t%" PRId64 "\n", settings->fold_budget);
    state_switch("the option skip_padding", settings->skips_padding, out);
    fprintf(out, options->seed ? "the option seed\t%" PRIu64 "\n" : "the option seed\tnone\n",
            options->seed - 1);
}

static void state_passes(const dg_options *options, FILE *out)
{
    fputs("the list of passes that are off\t[", out);
    for (const dg_stage *stage = options->pipeline; stage->name; stage++) {
        for (const dg_pass *const *pass = stage->passes; *pass; pass++) {
            if (!dg_filter_allows(&options->passes, *pass))
                fprintf(out, " %s", (*pass)->name);
        }
    }
    fputs(" ]\n", out);
}

/* ---- The model ---- */

static void state_language(const dg_language_info *info, FILE *out)
{
    fprintf(out, "the model's family\t%s\n", info ? info->family : "none");
    if (!info)
        return;
    fprintf(out, "the context\t%" PRId64 " tokens\n", info->context);
    fputs("the list of stop tokens\t[", out);
    for (size_t i = 0; i < info->n_stop_tokens; i++)
        fprintf(out, "%s%" PRId32, i ? ", " : "", info->stop_tokens[i]);
    fputs("]\n", out);
}

/* A rank reads only its own part of a large weight, so this reads no more than a few windows: one
 * in each matrix, if it is a stack of experts, since a fine-tune may change only some of them. */
static uint32_t checksum_of(const dg_constant *constant)
{
    enum { WINDOW_BYTES = 256, FEWEST_WINDOWS = 16, MOST_WINDOWS = 1024 };
    const dg_type *type = &constant->tensor.type;
    dg_type storage = dg_type_storage(NULL, type);
    int64_t count = dg_type_count(&storage);
    int64_t window = 8 * WINDOW_BYTES / dg_dtype_bits(type->dtype), step = window;
    uint64_t hash = DG_EMPTY_HASH;
    char bytes[WINDOW_BYTES];

    if (dg_type_bytes(type) > DG_SMALL_CONSTANT_BYTES) {
        int64_t n_matrices = storage.rank > 2 ? dg_min(storage.dims[0], MOST_WINDOWS) : 1;
        step = count / (n_matrices * dg_ceil_div(FEWEST_WINDOWS, n_matrices));
    }
    for (int64_t first = 0; first < count; first += step) {
        dg_element_range range = {first, dg_min(window, count - first)};
        dg_constant_read(constant, range, bytes);
        hash = dg_hash(hash, bytes, dg_dtype_bytes(type->dtype, range.count));
    }
    return dg_short_hash(hash);
}

/* From the address of a constant to a value that has it. */
static bool index_constants(const dg_graph *graph, dg_map *values)
{
    for (const dg_node *node = graph->first; node; node = node->next) {
        for (int i = 0; i < node->n_inputs; i++) {
            dg_value *value = node->inputs[i].value;
            if (value && value->constant &&
                !dg_map_put(values, &value->constant, sizeof(void *), value))
                return false;
        }
    }
    return true;
}

static bool state_weights(const dg_model *model, FILE *out)
{
    dg_map values = {0};
    bool ok = index_constants(model->graph, &values);

    for (const dg_constant *constant = model->constants; constant; constant = constant->next) {
        const dg_value *value = dg_map_get(&values, &constant, sizeof(void *));
        fputs(value ? "the weight \"" : "a constant", out);
        dg_print_name(value ? value->name : "", out);
        fprintf(out, "%s\t%s with the checksum %08" PRIx32 "\n", value ? "\"" : "",
                dg_type_text(NULL, &constant->tensor.type).text, checksum_of(constant));
    }
    dg_map_free(&values);
    return ok;
}

static void state_graph(const char *subject, const dg_graph *graph, FILE *out)
{
    fprintf(out, "%s\t\n", subject);
    dg_graph_print(graph, out);
}

static uint32_t checksum_of_plan(const dg_sharding_plan *plan)
{
    uint64_t hash = DG_EMPTY_HASH;

    for (const dg_node *node = plan->graph->first; node; node = node->next) {
        const dg_value_plan *value = dg_plan_of_value(plan, node->outputs[0]);
        hash = dg_hash(hash, value->held.dims_mapping, (size_t)value->held.rank);
        hash = dg_hash(hash, &value->stage, sizeof value->stage);
    }
    return dg_short_hash(hash);
}

/* ---- Comparing ---- */

static dg_status compare_page(dg_ranks *ranks, dg_page *page, bool printed, dg_error *err)
{
    char *facts;

    if (dg_page_close(page, printed, &facts, err) != DG_OK)
        return err->status;
    dg_status status = dg_ranks_compare(ranks, facts, err);
    free(facts);
    return status;
}

/* Once every rank has opened its files, those that are still in place are the same version for all
 * that share them. A write is left to the check after packing. */
static dg_status check_paths(const dg_model *model, dg_ranks *ranks, dg_error *err)
{
    dg_status status = dg_ranks_meet(ranks, 0, err);

    for (size_t i = 0; status == DG_OK && i < model->files.count; i++)
        status = dg_file_check_path(model->files.at[i], err);
    return status;
}

dg_status dg_require_same_model(const dg_model *model, const dg_options *options, dg_error *err)
{
    dg_page page;

    if (check_paths(model, options->ranks, err) != DG_OK)
        return err->status;
    if (!dg_page_open(&page))
        return dg_out_of_memory(err);
    fprintf(page.out, "Dougong's version\t%s\n", dg_version());
    state_language(model->language, page.out);
    state_sharding(options, model->graph, page.out);
    state_settings(options, model, page.out);
    state_passes(options, page.out);
    state_graph("the model's graph", model->graph, page.out);
    return compare_page(options->ranks, &page, state_weights(model, page.out), err);
}

dg_status dg_require_same_plan(const dg_session *session, dg_ranks *ranks, dg_error *err)
{
    dg_page page;

    if (!dg_page_open(&page))
        return dg_out_of_memory(err);
    fprintf(page.out, "the mesh\t%s\n", dg_mesh_text(&session->sharding.mesh).text);
    state_graph("the graph after the passes", session->model->graph, page.out);
    fprintf(page.out, "the plan\tone with the checksum %08" PRIx32 "\n",
            checksum_of_plan(&session->sharding));
    return compare_page(ranks, &page, true, err);
}
