/* Saving a model as ONNX that other runtimes load too. */
#include "api/session.h"
#include "base/file.h"
#include "base/new_file.h"
#include "graph/subgraphs.h"
#include "onnx/onnx.h"
#include "passes/passes.h"

#include <stdlib.h>
#include <string.h>

/* These give only ONNX's operators. Dougong makes the other rewrites when it loads the file. */
static const dg_pass *const standard_passes[] = {
    &dg_pass_common_subexpressions,
    &dg_pass_constant_folding,
    &dg_pass_conv_constants,
    &dg_pass_dead_code,
    &dg_pass_gelu,
    &dg_pass_inline_branches,
    &dg_pass_layer_norm,
    &dg_pass_shape_arithmetic,
    &dg_pass_simplify,
};

/* It borrows from `asked`, and is not freed. */
static dg_options portable_options(const dg_options *asked)
{
    dg_options options = dg_default_options();

    if (asked) {
        options.settings.fold_budget = asked->settings.fold_budget;
        options.passes = asked->passes;
        options.dims = asked->dims;
        options.overrides = asked->overrides;
        options.threads = asked->threads;
        options.memory_limit = asked->memory_limit;
        options.report_progress = asked->report_progress;
        options.progress_context = asked->progress_context;
    }
    options.passes.only_selected = true;
    options.passes.selected.at = (const dg_pass **)standard_passes;
    options.passes.selected.count = DG_COUNT(standard_passes);
    options.most_tuned_nodes = 0; /* the session never runs, so no weight is packed */
    return options;
}

static bool has_own_operators(const dg_graph *graph)
{
    for (const dg_node *node = graph->first; node; node = node->next) {
        if (strcmp(dg_op_domain(node->op), DG_DOMAIN_DOUGONG) == 0)
            return true;
        for (int i = 0; dg_subgraph(node, i); i++) {
            if (has_own_operators(dg_subgraph(node, i)))
                return true;
        }
    }
    return false;
}

/* Takes over the session. Some of ONNX Runtime's operators, such as MoE, become Dougong's own as
 * they are read. Such a model is not saved here, but `needs_copy`. */
static dg_status save_if_standard(dg_session *session, const char *path, bool *needs_copy,
                                  dg_error *err)
{
    *needs_copy = has_own_operators(dg_saved_graph(session->model));
    dg_status status = *needs_copy ? DG_OK : dg_session_save(session, path, err);

    dg_session_free(session);
    return status;
}

static bool stands_alone(const void *bytes, size_t size, const dg_options *options)
{
    dg_model *model = NULL;
    dg_error ignored;

    if (options->overrides.initializers.count > 0 ||
        dg_onnx_read_bytes(bytes, size, dg_options_memory_limit(options), NULL, &model, &ignored))
        return false;
    dg_model_free(model);
    return true;
}

static dg_status copy_model(const void *bytes, size_t size, const dg_options *options,
                            const char *path, dg_error *err)
{
    dg_new_file file;

    if (!stands_alone(bytes, size, options))
        return dg_fail(err, DG_ERR_UNSUPPORTED,
                       "cannot write \"%s\" for other runtimes: the model would have to be copied "
                       "unchanged, but it is not one ONNX file that holds its own weights",
                       path);
    if (dg_new_file_open(&file, path, err) != DG_OK)
        return err->status;
    fwrite(bytes, 1, size, file.stream);
    return dg_new_file_commit(&file, err);
}

dg_status dg_save_portable_bytes(const void *bytes, size_t size, const dg_options *options,
                                 const char *path, dg_error *err)
{
    dg_options portable = portable_options(options);
    dg_session *session;
    bool needs_copy;

    if (dg_session_open_bytes(bytes, size, &portable, &session, err) != DG_OK ||
        save_if_standard(session, path, &needs_copy, err) != DG_OK)
        return err->status;
    return needs_copy ? copy_model(bytes, size, &portable, path, err) : DG_OK;
}

dg_status dg_save_portable(const char *model, const dg_options *options, const char *path,
                           dg_error *err)
{
    dg_options portable = portable_options(options);
    dg_session *session;
    bool needs_copy;
    void *bytes;
    size_t size;

    if (dg_session_open(model, &portable, &session, err) != DG_OK ||
        save_if_standard(session, path, &needs_copy, err) != DG_OK)
        return err->status;
    if (!needs_copy)
        return DG_OK;
    if (dg_file_read_whole(model, &bytes, &size, err) != DG_OK)
        return err->status;

    dg_status status = copy_model(bytes, size, &portable, path, err);
    free(bytes);
    return status;
}
