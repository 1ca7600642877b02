/* CANN's fusion switch file: {"Switch": {"GraphFusion": {"ALL": "off", "PassName": "on"}}} */
#include "api/options.h"
#include "target/document.h"

#include <strings.h>

static const char all_passes[] = "ALL";

static bool says(const json_t *state, const char *word)
{
    return json_is_string(state) && strcasecmp(json_string_value(state), word) == 0;
}

/* NULL if there is none. */
static const json_t *find_switch(json_t *switches, const char *name)
{
    const char *key;
    json_t *state;

    json_object_foreach(switches, key, state) {
        if (strcasecmp(key, name) == 0)
            return state;
    }
    return NULL;
}

static dg_status warn(dg_options *options, const char *path, const char *text, dg_error *err)
{
    const char *warning = dg_arena_printf(&options->texts, "%s: %s", path, text);
    return warning && DG_LIST_PUSH(&options->warnings, warning) ? DG_OK : dg_out_of_memory(err);
}

/* A file written for CANN names passes that Dougong lacks, so those only warn. */
static dg_status check_switches(dg_options *options, const char *path, json_t *switches,
                                dg_error *err)
{
    const char *name;
    json_t *state;

    json_object_foreach(switches, name, state) {
        const dg_pass *pass;
        dg_error unknown;

        if (!says(state, "on") && !says(state, "off"))
            return dg_fail(err, DG_ERR_ARGUMENT, "\"%s\" must be \"on\" or \"off\"", name);
        if (strcasecmp(name, all_passes) != 0 &&
            dg_find_pass(options->pipeline, name, &pass, &unknown) != DG_OK &&
            warn(options, path, unknown.message, err) != DG_OK)
            return err->status;
    }
    return DG_OK;
}

static dg_status apply_switches(dg_options *options, const char *path, const json_t *file,
                                dg_error *err)
{
    const json_t *sections = json_object_get(file, "Switch");
    json_t *switches = json_object_get(sections, "GraphFusion");

    if (!json_is_object(sections) || (switches && !json_is_object(switches)))
        return dg_fail(err, DG_ERR_ARGUMENT,
                       "expected {\"Switch\": {\"GraphFusion\": {\"PassName\": \"off\", ...}}}");
    if (!switches)
        return warn(options, path, "\"Switch\" has no \"GraphFusion\", so no pass changes", err);
    if (check_switches(options, path, switches, err) != DG_OK)
        return err->status;

    for (const dg_pass *pass = dg_next_pass(options->pipeline, NULL); pass;
         pass = dg_next_pass(options->pipeline, pass)) {
        const json_t *own = find_switch(switches, pass->name);
        if (says(own ? own : find_switch(switches, all_passes), "off") &&
            !DG_LIST_PUSH(&options->passes.disabled, pass))
            return dg_out_of_memory(err);
    }
    return DG_OK;
}

dg_status dg_read_switch_file(dg_options *options, const char *path, dg_error *err)
{
    json_t *file;

    if (dg_json_read_file(path, &file, err) != DG_OK)
        return err->status;
    dg_status status = apply_switches(options, path, file, err);
    json_decref(file);
    return status == DG_OK ? DG_OK : dg_fail_within(err, "%s", path);
}
