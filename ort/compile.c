#include "compile.h"

#include "environment.h"
#include "options.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_THREADS = 256 }; /* that dg_options_set_threads takes */

static char *trim(char *text)
{
    text += strspn(text, " ");
    for (char *end = text + strlen(text); end > text && end[-1] == ' '; end--)
        end[-1] = '\0';
    return text;
}

static OrtStatus *apply_setting(dg_options *options, char *setting)
{
    const char *key = trim(strsep(&setting, "="));
    dg_error err;

    if (!setting)
        return fail(ORT_INVALID_ARGUMENT, "DOUGONG_OPTIONS: \"%s\" is not KEY=VALUE", key);
    if (dg_options_set(options, key, trim(setting), &err) != DG_OK)
        return fail(ORT_INVALID_ARGUMENT, "DOUGONG_OPTIONS: %s", err.message);
    return NULL;
}

/* An unedited program has no other way to ask for Dougong's own options. */
static OrtStatus *apply_variable(dg_options *options)
{
    const char *variable = getenv("DOUGONG_OPTIONS");
    char *settings = strdup(variable ? variable : ""), *rest = settings;
    OrtStatus *status = check_allocated(settings);

    while (!status && rest) {
        char *setting = trim(strsep(&rest, ","));
        if (*setting)
            status = apply_setting(options, setting);
    }
    free(settings);
    return status;
}

static dg_status apply_entry(dg_options *options, const char *key, const char *value, dg_error *err)
{
    static const char own[] = "dougong.";

    if (strncmp(key, own, strlen(own)) == 0)
        return dg_options_set(options, key + strlen(own), value, err);
    if (strcmp(key, "session.model_external_initializers_file_folder_path") == 0 && *value)
        return dg_options_override_data_folder(options, value, err);
    return DG_OK;
}

/* Programs pass -1 for the default, and the number of cores on any machine. */
static int count_threads(const OrtEnv *env, const OrtSessionOptions *asked)
{
    int threads = asked->uses_global_threads ? env->threads : asked->threads;
    return threads < 0 ? 0 : threads < MOST_THREADS ? threads : MOST_THREADS;
}

static dg_status apply_options(dg_options *options, const OrtEnv *env,
                               const OrtSessionOptions *asked, dg_error *err)
{
    const OrtKeyValuePairs *entries = &asked->entries;

    for (size_t i = 0; i < entries->count; i++) {
        if (apply_entry(options, entries->keys[i], entries->values[i], err) != DG_OK)
            return err->status;
    }
    if (apply_overrides(&asked->overrides, options, err) != DG_OK)
        return err->status;
    dg_options_set_optimize(options, !asked->skips_passes);
    dg_options_set_progress(options, goes_on, (void *)&asked->is_cancelled);
    return dg_options_set_threads(options, count_threads(env, asked), err);
}

static OrtStatus *open_model(const struct model *model, const dg_options *options,
                             dg_session **compiled)
{
    dg_error err;
    dg_status status =
        model->path ? dg_session_open(model->path, options, compiled, &err)
                    : dg_session_open_bytes(model->bytes, model->size, options, compiled, &err);

    return status == DG_OK ? NULL : failure_to_load(&err);
}

/* Frees the session if that fails. */
static OrtStatus *save_model(const struct model *model, const dg_options *options, const char *path,
                             dg_session **compiled)
{
    dg_error err;
    dg_status status = model->path
                           ? dg_save_portable(model->path, options, path, &err)
                           : dg_save_portable_bytes(model->bytes, model->size, options, path, &err);

    if (status == DG_OK)
        return NULL;
    dg_session_free(*compiled);
    *compiled = NULL;
    return status == DG_ERR_IO ? CreateStatus(ORT_FAIL, err.message) : failure_to_load(&err);
}

OrtStatus *compile(const OrtEnv *env, const struct model *model, const OrtSessionOptions *asked,
                   dg_session **compiled)
{
    if (atomic_load(&asked->is_cancelled))
        return fail(ORT_MODEL_LOAD_CANCELED, "stopped on request, before loading");

    dg_options *options = dg_options_create();
    OrtStatus *status = options ? apply_variable(options) : out_of_memory();
    dg_error err;

    if (!status && apply_options(options, env, asked, &err) != DG_OK)
        status = failure_to_load(&err);
    if (!status)
        status = open_model(model, options, compiled);
    if (!status && asked->optimized_path)
        status = save_model(model, options, asked->optimized_path, compiled);
    dg_options_free(options);
    return status;
}
